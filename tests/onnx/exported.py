"""Exports a function, runs it under onnxruntime, and compares it with NumPy."""

import copy
import inspect
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

from sot import ExportError, export_onnx

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
onnxruntime.set_default_logger_severity(4)

_errors = onnxruntime.capi.onnxruntime_pybind11_state
RunFailed = (_errors.Fail, _errors.InvalidArgument, _errors.RuntimeException)
_TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


def leaves(tree):
    if isinstance(tree, dict | tuple | list):
        return [leaf for item in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(item)]
    return [] if tree is None else [np.asarray(tree)]


def assert_close(got, want, slack=1, name=""):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), name
    if want.dtype.kind != "f":
        return np.testing.assert_array_equal(got, want, err_msg=name)
    tolerance = _TOLERANCES[want.dtype.name] * slack
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=name)


class Exported:
    def __init__(self, fn, *args, **options):
        self.fn = fn
        with tempfile.TemporaryDirectory() as folder:
            export_onnx(fn, args, Path(folder, "model.onnx"), **options)
            self.model = onnx.load(Path(folder, "model.onnx"))
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(self.model.SerializeToString(), settings)
        self.inputs = [each.name for each in self.session.get_inputs()]
        self.outputs = [each.name for each in self.session.get_outputs()]
        self.opset = self.model.opset_import[0].version

    def __call__(self, *args):
        return self.session.run(None, dict(zip(self.inputs, leaves(args), strict=True)))

    def nodes(self, graph=None):
        for node in (graph or self.model.graph).node:
            yield node
            for attribute in node.attribute:
                yield from self.nodes(attribute.g) if attribute.HasField("g") else ()

    @property
    def ops(self):
        return [node.op_type for node in self.nodes()]

    def check(self, *args, slack=1):
        """The result must be NumPy's, and so must every argument afterwards."""
        after = copy.deepcopy(args)
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            wanted = leaves(self.fn(*after))
        got = self(*args)
        for name, x, want in zip(self.outputs, got[: len(wanted)], wanted[: len(got)]):
            assert_close(x, want, slack, name)
        changed = dict(zip(self.outputs[len(wanted) :], got[len(wanted) :]))
        for name, before, want in zip(self.inputs, leaves(args), leaves(after)):
            assert_close(changed.pop(f"{name}_out", before), want, slack, name)
        assert not changed
        assert len(got) >= len(wanted)
        return self


def check(fn, *args, slack=1, **options):
    return Exported(fn, *args, **options).check(*args, slack=slack)


def check_at_both_opsets(fn, *args, slack=1, **options):
    """At the default opset, and at the lowest one, which an export at 7 names. Returns the model of the lowest."""
    assert check(fn, *args, slack=slack, **options).opset == 18
    try:
        lowest = Exported(fn, *args, opset=7, **options)
    except ExportError as error:
        lowest = Exported(fn, *args, opset=int(re.search(r"which needs opset (\d+)", str(error))[1]), **options)
    return lowest.check(*args, slack=slack)


def refusal(fn, *args, **options):
    """The error of an export, which must point to the line that ends in `# here`, if `fn` has one."""
    with pytest.raises(ExportError) as caught:
        Exported(fn, *args, **options)
    lines, first = inspect.getsourcelines(fn)
    marked = [first + k for k, line in enumerate(lines) if line.rstrip().endswith("# here")] or [first]
    assert (caught.value.filename, caught.value.lineno) == (inspect.getsourcefile(fn), marked[0])
    assert lines[marked[0] - first].strip() in str(caught.value)
    return str(caught.value)
