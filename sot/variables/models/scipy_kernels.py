"""The compiled functions in which some of SciPy's Python code ends. On small arrays that code takes the longer."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from sot.graph import Layout
from sot.graph.guards import fixed
from sot.graph.trees import map_tree
from sot.ops import Sym, distances, views
from sot.ops.calls import Behaviour, call
from sot.ops.creation import axis_index
from sot.ops.result_shapes import extents
from sot.ops.signals import Unsupported
from sot.ops.sketches import Sketch
from sot.ops.sym import is_array
from sot.variables.containers.sequences import TupleVar
from sot.variables.state.base import Var
from sot.variables.state.tracer import Tracer

#: From the tracer, the function and its arguments to the result.
Kernel = Callable[[Tracer, Any, list[Any], dict[str, Any]], Var]

#: For each result, the argument whose shape it has. A dash stands for a number, and a star for the pivots.
_LAPACK = {
    "potrf": "a -",
    "potrs": "b -",
    "trtrs": "b -",
    "getrf": "a * -",
    "getrs": "b -",
    "gtsv": "dl d du b -",
    "gbsv": "ab * b -",
    "ptsv": "d e b -",
    "pbsv": "ab b -",
}
_SIGNATURE = re.compile(r"\((.*?)\)")


class Wrapper:
    """Whether the trace is inside a function of SciPy's that has not been allowed to overwrite anything."""

    is_open = False


def _lapack(results: list[str], tr: Tracer, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Var:
    """Such a wrapper lets LAPACK overwrite only copies of its own, which it does not look at again."""
    if not (tr.notes(Wrapper).is_open and (signature := _SIGNATURE.search(function.__doc__ or ""))):
        raise Unsupported
    given = dict(zip(re.findall(r"\w+", signature[1]), args)) | kwargs
    given = {name: x for name, x in given.items() if not name.startswith("overwrite")}
    if not all(name in "-*" or is_array(given.get(name)) for name in results):
        raise Unsupported

    def shapes(g: Any, given: Any) -> Any:
        return [() if name == "-" else [None] if name == "*" else extents(given[name]) for name in results]

    def example(name: str) -> Any:
        """LAPACK trusts its pivots and its widths, so it must see none that are made up."""
        if name == "-":
            return 0
        shape = (3,) if name == "*" else tr.g.examples.sketch(given[name].value).shape
        dtype: Any = np.dtype(np.intc) if name == "*" else function.dtype
        dtype = np.finfo(dtype).dtype if (results[0], name) == ("d", "d") else dtype
        return Sketch(dtype, shape, Layout.dense(shape, range(len(shape))[::-1]), True)

    behaviour = Behaviour(fresh=True, foldable=False, shapes=shapes)
    return tr.lift(call(tr.g, function, [], given, behaviour, example=tuple(map(example, results))))


def _look_up(tr: Tracer, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Var:
    """`get_lapack_funcs` or `get_blas_funcs`, which remember their answers by dtypes and orders."""

    def specimen(x: Any) -> Any:
        if not isinstance(x, Sym):
            return x
        tr.g.require(is_array(x))
        return np.empty((2, 2), x.dtype, "F" if views.is_contiguous(x, range(x.ndim)[::-1]) else "C")

    tr.g.require(tr.notes(Wrapper).is_open)
    args, kwargs = map_tree((args, kwargs), specimen)
    found = function(*args, **kwargs)
    routines = [tr.wrap(x, fixed(x, x.__name__)) for x in (found if type(found) is list else [found])]
    return TupleVar(routines) if type(found) is list else routines[0]


def _pocketfft(tr: Tracer, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Var:
    """Along one axis. An `out` must be the input itself, whose order in memory the result then has."""
    name, (x, *rest) = function.__name__, args
    tr.g.require(tr.notes(Wrapper).is_open and not kwargs and is_array(x))
    tr.g.require(all(not is_array(each) or each.value is x.value for each in rest))
    (axis,) = next(each for each in rest if type(each) is tuple)
    axis = axis_index(tr.g, axis, x.ndim)

    def shapes(g: Any, given: Any) -> Any:
        shape = list(extents(given[0]))
        shape[axis] = shape[axis] // 2 + 1 if name == "r2c" else given[2] if name == "c2r" else shape[axis]
        return [shape]

    behaviour = Behaviour(fresh=True, foldable=False, shapes=shapes)
    result = call(tr.g, function, [x, *(None if is_array(each) else each for each in rest)], {}, behaviour)
    if not any(map(is_array, rest)):
        return tr.lift(result)
    x[...] = result
    return tr.lift(x)


def _cdist(metric: str, tr: Tracer, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Var:
    if len(args) != 2 or any(x is not None for x in kwargs.values()) or not kwargs.keys() <= {"out", "w"}:
        raise Unsupported
    tr.g.require(all(is_array(x) and x.ndim == 2 and x.dtype == np.float64 for x in args))
    if distances.unrolled_columns(*args):
        return tr.lift(distances.cdist(tr.g, metric, *args))
    behaviour = Behaviour(fresh=True, foldable=False, shapes=lambda g, given: [[extents(given[k])[0] for k in (0, 1)]])
    return tr.lift(call(tr.g, function, args, {}, behaviour))


def _pure(tr: Tracer, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Var:
    if kwargs.get("out") is not None or not (len(args) == 1 and isinstance(args[0], Sym)):
        raise Unsupported
    return tr.lift(call(tr.g, function, args, kwargs, Behaviour(fresh=True, foldable=False)))


#: By module and name.
_KERNELS: dict[str, dict[str, Kernel]] = {
    "scipy.linalg._flapack": {
        kind + name: partial(_lapack, results.split()) for name, results in _LAPACK.items() for kind in "sdcz"
    },
    "scipy.linalg.lapack": {"get_lapack_funcs": _look_up},
    "scipy.linalg.blas": {"get_blas_funcs": _look_up},
    "scipy.linalg._fblas": dict.fromkeys(("snrm2", "dnrm2", "scnrm2", "dznrm2"), _pure),
    "scipy.fft._pocketfft.pypocketfft": dict.fromkeys(("c2c", "r2c", "c2r", "dct", "dst"), _pocketfft),
    "scipy.spatial._distance_pybind": {f"cdist_{name}": partial(_cdist, name) for name in distances.METRICS},
}


@lru_cache(maxsize=1)
def _table(loaded: tuple[str, ...]) -> dict[int, tuple[Any, Kernel]]:
    """By `id`."""
    pairs = ((getattr(sys.modules[home], name, None), rule) for home in loaded for name, rule in _KERNELS[home].items())
    return {id(each[0]): each for each in pairs if is_scipys(each[0])}


def is_scipys(function: Any) -> bool:
    """One that has been put in the place of SciPy's own is not. `functools.wraps` copies no globals."""
    home = getattr(function, "__globals__", {}).get("__name__") or getattr(function, "__module__", "")
    return str(home).startswith("scipy.") or type(function).__name__ == "fortran"


def kernel_for(function: Any) -> Kernel | None:
    found = _table(tuple(filter(sys.modules.__contains__, _KERNELS))).get(id(function))
    return found and found[1]
