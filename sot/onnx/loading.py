"""Makes sure that the onnxruntime which is installed, if any, can load a model. ONNX's checker passes more."""

import importlib.util
import re

import onnx

from sot.onnx.errors import ExportError, OpsetError


def require_loadable(model: onnx.ModelProto) -> None:
    if importlib.util.find_spec("onnxruntime") is None:
        return
    import onnxruntime

    errors = onnxruntime.capi.onnxruntime_pybind11_state
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except (errors.Fail, errors.NotImplemented, errors.InvalidGraph, errors.InvalidArgument) as error:
        runtime, opset = f"onnxruntime {onnxruntime.__version__}", model.opset_import[0].version
        if limit := re.search(r"till opset (\d+)|max supported IR version", str(error)):
            most = f", only those up to {limit[1]}" if limit[1] else ""
            raise OpsetError(
                f"{runtime} cannot load opset {opset}{most}", hint="lower opset, or leave it out"
            ) from None
        hint = "leave opset out, try another, or upgrade onnxruntime"
        raise ExportError(f"{runtime} cannot load this model at opset {opset}: {error}", hint=hint) from None
