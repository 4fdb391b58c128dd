"""Which opset a node needs, and why."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx

#: Before this one, operators did not broadcast as NumPy does.
LOWEST = 7
DEFAULT = 18


class Need(NamedTuple):
    opset: int
    why: str


def highest() -> int:
    return onnx.defs.onnx_opset_version()


def element_type(dtype: np.dtype[Any]) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


@cache
def schema_need(op: str, dtypes: tuple[np.dtype[Any] | None, ...]) -> Need:
    """The first opset in which the operator exists and takes inputs of these dtypes, by ONNX's own schemas."""
    why = f"ONNX has {op}"
    for opset in range(LOWEST, highest() + 1):
        if not onnx.defs.has(op, opset):
            continue
        formals = onnx.defs.get_schema(op, opset).inputs
        refused = [d for formal, d in zip(formals, dtypes) if d is not None and _spelling(d) not in formal.types]
        if not refused:
            return Need(opset, why)
        why = f"{op} takes {refused[0]}"
    raise AssertionError(f"no opset has {op} for {dtypes}")


def _spelling(dtype: np.dtype[Any]) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})"
