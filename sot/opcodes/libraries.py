"""Which calls into installed packages are left to CPython whole if they break.

To resume inside one costs a trace for each of its breaks, and repays that only on large arrays.
"""

import math
import types
from typing import Any

import numpy as np

from sot.opcodes.decoding.flow import flow_of
from sot.opcodes.frames import Frame, Role
from sot.opcodes.packages import package_of
from sot.ops import GraphBreak
from sot.variables.models.wrappers.libraries import tracker_for
from sot.variables.models.wrappers.trackers import LibraryVar, WrapperVar
from sot.variables.objects.functions import FunctionVar, MethodVar
from sot.variables.state.base import Invoke, Var
from sot.variables.state.tracer import Tracer
from sot.variables.values.graph_values import TensorVar

_LARGE = 20_000
#: The libraries that have models, and what works with devices. Their own code would break at nearly every step.
_SEALED = ("pandas.", "xarray.", "numpy.ma.", "cupy.", "cupyx.", "sot.backends.", "sot.nn.moves.")
#: Other libraries ask these of any array, and they look no further than its attributes.
_QUESTIONS = frozenset({"isMaskedArray", "is_masked", "getmask", "getdata", "filled"})
_SPARSE_PRODUCTS = frozenset(
    """__matmul__ __rmatmul__ __mul__ __rmul__ dot T transpose issparse isspmatrix is_pydata_spmatrix shape get_shape
    ndim dtype nnz size format row col""".split()
)


def _package(frame: Frame) -> str | None:
    return package_of(frame.flow.code.co_filename, frame.globals)


def is_users(frame: Frame, function: types.FunctionType) -> bool:
    *_, root = frame.outwards()
    return package_of(function.__code__.co_filename, function.__globals__) in (None, _package(root), "sot")


def refuse_if_sealed(function: FunctionVar) -> None:
    module, name = f"{function.globals.get('__name__')}.", function.code.co_qualname
    if module.startswith(_SEALED) and not (module == "numpy.ma.core." and name in _QUESTIONS):
        library = next(each for each in _SEALED if module.startswith(each)).rstrip(".")
        name = getattr(getattr(function, "real", None), "__qualname__", name)
        raise GraphBreak(f"{name}() is left to {library}", "the work around it is compiled; call it outside hot loops")


def refuse_sparse_set_up(caller: Frame, function: FunctionVar) -> None:
    """All but the products of sparse matrices ends in compiled code, after thousands of instructions of checks."""
    is_entrance = _is_sparse(function.globals) and not any(_is_sparse(each.globals) for each in caller.outwards())
    if is_entrance and function.code.co_name not in _SPARSE_PRODUCTS:
        name = function.code.co_qualname
        raise GraphBreak(f"{name}() is left to scipy.sparse", "make sparse matrices outside the jitted function")


def _is_sparse(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).startswith("scipy.sparse._")


def is_opaque(tr: Tracer, caller: Frame, call: Invoke) -> bool:
    """The package of the jitted function itself is the user's, but for its helpers that do little with small arrays."""
    *_, root = caller.outwards()
    package = package_of(call.function.code.co_filename, call.function.globals)
    if package is None:
        return False
    if caller.role is Role.TRANSPARENT and _package(caller):
        return True
    given = [_peek(var) for var in (*call.args, *call.kwargs.values())]
    sizes = [size for each in given if (size := _size(tr, each)) is not None]
    is_small = max(sizes, default=0) < _LARGE
    if package == _package(root):
        return bool(sizes) and is_small and not flow_of(call.function.code).loops
    # Little of what SciPy does around its compiled code would gain.
    is_repeated = package == "scipy" and not tr.evaluator.is_outside_loops()
    return is_small or is_repeated or any(map(_is_function, given))


def _peek(var: Var) -> Any:
    """What an outside value is now, with no guard: this steers only speed. `isinstance` would call a proxy."""
    return getattr(var, "real" if isinstance(var, LibraryVar) else "value", var) if var.source else var


def _is_function(given: Any) -> bool:
    return issubclass(type(given), FunctionVar | MethodVar | types.FunctionType)


def _size(tr: Tracer, given: Any) -> int | None:
    """That of an array, as far as it is known."""
    if issubclass(type(given), WrapperVar) and (contents := tr.heap.get(given)) and contents.parts():
        given = contents.parts()[0]
    elif tracker_for(type(given)):
        return math.prod(given.sizes.values() if hasattr(type(given), "sizes") else given.shape)
    if issubclass(type(given), TensorVar) and given.cls is np.ndarray:
        return math.prod(tr.g.hint(size) or 1 for size in given.sym(tr).shape)
    return given.size if type(given) is np.ndarray else None
