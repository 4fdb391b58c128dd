"""SciPy's compiled routines, as calls that the graph makes. Nothing here imports SciPy.

Its other functions are traced like any library's. That is how a sparse product comes down to one of these.
"""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np

from sot.graph import Layout, Op, sparse
from sot.graph.attrs import LiteralAttrs
from sot.graph.guards import Test, fixed
from sot.graph.trees import leaves, map_tree
from sot.ops import GraphBreak, Opaque, Sym, result_shapes
from sot.ops.builder import array_type
from sot.ops.calls import Behaviour, call
from sot.ops.signals import Exited, Unsupported
from sot.ops.silencing import raising
from sot.ops.sketches import Sketch
from sot.ops.sym import is_array
from sot.variables.concrete.questions import transforms_itself
from sot.variables.models import scipy_kernels
from sot.variables.state.base import Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar

_FILTERS = """
    binary_closing binary_dilation binary_erosion binary_fill_holes binary_hit_or_miss binary_opening binary_propagation
    black_tophat convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d gaussian_gradient_magnitude
    gaussian_laplace grey_closing grey_dilation grey_erosion grey_opening laplace maximum_filter maximum_filter1d
    median_filter minimum_filter minimum_filter1d morphological_gradient morphological_laplace percentile_filter prewitt
    rank_filter shift sobel spline_filter spline_filter1d uniform_filter uniform_filter1d white_tophat
"""
#: These make the coefficients of filters. A gradient needs to know how many there are.
_DESIGNS = "bessel butter cheby1 cheby2 ellip firwin iirfilter iirnotch iirpeak savgol_coeffs".split()
#: By module, those that change nothing unless they are given an output, or leave to overwrite an argument.
_ROUTINES = {
    "scipy.linalg": """
        cho_factor cho_solve cho_solve_banded cholesky cholesky_banded coshm cosm det eig eig_banded eigh
        eigh_tridiagonal eigvals eigvals_banded eigvalsh eigvalsh_tridiagonal expm expm_frechet hessenberg inv ldl lstsq
        lu lu_factor lu_solve matmul_toeplitz norm null_space orth orthogonal_procrustes pinv pinvh polar qr qz rq schur
        sinhm sinm solve solve_banded solve_circulant solve_continuous_are solve_continuous_lyapunov solve_discrete_are
        solve_discrete_lyapunov solve_sylvester solve_toeplitz solve_triangular solveh_banded sqrtm svd svdvals
    """,
    "scipy.fft": """
        dct dctn dst dstn fft fft2 fftn hfft hfft2 hfftn idct idctn idst idstn ifft ifft2 ifftn ihfft ihfft2 ihfftn
        irfft irfft2 irfftn rfft rfft2 rfftn next_fast_len
    """,
    "scipy.ndimage": _FILTERS
    + """
        affine_transform center_of_mass distance_transform_cdt distance_transform_edt fourier_gaussian fourier_shift
        fourier_uniform label map_coordinates rotate zoom
    """,
    "scipy.signal": """
        convolve convolve2d correlate correlate2d decimate detrend fftconvolve filtfilt hilbert lfilter lfilter_zi
        medfilt medfilt2d oaconvolve order_filter periodogram resample resample_poly savgol_filter sosfilt sosfilt_zi
        sosfiltfilt spectrogram upfirdn welch wiener
    """
    + " ".join(_DESIGNS),
    "scipy.special": "jn_zeros jnp_zeros spherical_in spherical_jn spherical_kn spherical_yn yn_zeros ynp_zeros",
    "scipy.interpolate": "griddata interpn pchip_interpolate splev splint splrep",
    # Every transpose of a compressed matrix calls it, and it asks for the `base` of a view, which a graph may not know.
    "scipy._lib._util": "_prune_array",
    sparse.MODULE: " ".join(sparse.KERNELS),
}
#: In a loop these are traced down to their `scipy_kernels`, unless an array has this many elements.
_THIN = """
    cho_factor cho_solve cholesky lu_factor lu_solve norm solve_banded solve_triangular solveh_banded
    dct dst fft idct idst ifft irfft rfft
""".split()
_LARGE = 4096
#: The parameters that take an array to write to. `indices` and `distances` are the distance transforms'.
_OUTPUTS = ("output", "out", "distances", "indices")
_PLAIN = (int, float, complex, str, np.number, np.bool_, np.dtype, type, type(None), np.ndarray)


@lru_cache(maxsize=1)
def _table(loaded: tuple[str, ...]) -> dict[int, tuple[Any, str, str]]:
    """By `id`. A function that has been put in the place of SciPy's own is not among them."""
    found = ((vars(sys.modules[home]).get(name), home, name) for home in loaded for name in _ROUTINES[home].split())
    return {id(each[0]): each for each in found if scipy_kernels.is_scipys(each[0])}


def call_routine(tr: Tracer, function: Var, args: Sequence[Var], kwargs: dict[str, Var]) -> Var | None:
    """None unless it is one, and is given nothing but arrays and plain values."""
    if "scipy" not in sys.modules or tr.g.is_exported:
        return None
    real = function.value if isinstance(function, ConstVar) else function.source and tr.real.get(function.source)
    found = _table(tuple(filter(sys.modules.__contains__, _ROUTINES))).get(id(real))
    kernel = scipy_kernels.kernel_for(real) if tr.g.runs_as_traced and tr.has_objects else None
    if not (found or kernel):
        return None
    try:
        values = [x.resolve(tr).lower(tr) for x in args]
        named = {key: x.resolve(tr).lower(tr) for key, x in kwargs.items()}
    except GraphBreak:
        return None
    if not all(issubclass(x.cls if isinstance(x, Sym) else type(x), (*_PLAIN, list)) for x in leaves((values, named))):
        return None
    tr.guard(function.source, Test.IS, real)
    if not found:
        assert kernel
        roll_back = tr.g.savepoint()
        with suppress(Unsupported):
            return kernel(tr, real, values, named)
        roll_back()
        return None
    is_thin = _is_worth_tracing(tr, real, found[2], values, named)
    if not (source := is_thin and (_transform(tr, found[2]) if found[1] == "scipy.fft" else function)):
        return _call_whole(tr, found, args, values, named)
    wrapper = tr.notes(scipy_kernels.Wrapper)
    was_open, wrapper.is_open = wrapper.is_open, True
    try:
        return tr.settle(source.call(tr, args, kwargs))
    except (GraphBreak, Exited):
        tr.learn(Lesson.WHOLE_ROUTINE, found[2])
    finally:
        wrapper.is_open = was_open


def _transform(tr: Tracer, name: str) -> Var | None:
    """The Python function to which C code sends a call of `scipy.fft`, unless another backend has a say."""
    home = sys.modules.get(f"scipy.fft._{'basic' if name.endswith('fft') else 'realtransforms'}_backend")
    uarray = sys.modules.get("scipy._lib._uarray")
    if home and uarray and tr.ask(fixed(uarray, "uarray"), uarray, transforms_itself, name="that scipy.fft is SciPy's"):
        return tr.call(ConstVar(getattr), [tr.wrap(home, fixed(home, home.__name__)), ConstVar(name)]).resolve(tr)
    return None


def _is_worth_tracing(tr: Tracer, routine: Any, name: str, values: list[Any], named: dict[str, Any]) -> bool:
    if name not in _THIN or any(_is_written(*pair) for pair in (*zip(_parameters(routine), values), *named.items())):
        return False
    arrays = [x for x in leaves((values, named)) if is_array(x)]
    is_small = all(math.prod(tr.g.hint(size) or 1 for size in x.shape) < _LARGE for x in arrays)
    is_repeated = tr.g.runs_as_traced and tr.has_objects and not tr.evaluator.is_outside_loops()
    return is_small and is_repeated and (Lesson.WHOLE_ROUTINE, name) not in tr.lessons


def _call_whole(tr: Tracer, found: Any, args: Sequence[Var], values: list[Any], named: dict[str, Any]) -> Var:
    routine, home, name = found
    if home == sparse.MODULE:
        return tr.lift(call(tr.g, routine, values, named, Behaviour(writes=(len(values) - 1,), void=True)))
    given = dict(zip(_parameters(routine), values)) | named
    if not tr.has_objects:
        # Leave to overwrite an argument need not be taken.
        given = {key: x for key, x in given.items() if not key.startswith("overwrite")}
    if any(_is_written(key, x) for key, x in given.items()):
        raise Opaque(f"{home}.{name}() is given an array to write to", "let it return a new one")
    is_filter = home == "scipy.ndimage" and name in _FILTERS.split() and "axis" not in named
    behaviour = Behaviour(foldable=False, shapes=result_shapes.like(0) if is_filter and values else None)
    # LAPACK trusts its pivots, so it must see none that are made up.
    example = tr.g.examples.sketch(_right_side(given)) if name == "lu_solve" else None
    if name == "_prune_array" and not tr.has_objects:
        return args[0]
    # Batching needs to know the shapes of results too.
    if (tr.has_objects and (name == "_prune_array" or not tr.g.defers_writes)) or len(values) > len(
        _parameters(routine)
    ):
        return tr.lift(call(tr.g, routine, values, named, behaviour, example=example))
    return tr.lift(_call_by_name(tr, home.removeprefix("scipy.") + "." + name, routine, given, example))


def _call_by_name(tr: Tracer, name: str, function: Any, given: dict[str, Any], example: Any) -> Any:
    from sot.ops.routines import Routine

    routine = Routine(name, function)
    if name.removeprefix("signal.") in _DESIGNS and not any(isinstance(x, Sym) for x in leaves(given)):
        with suppress(ValueError, TypeError, Warning), raising():
            return map_tree(routine(**given), lambda x: _literal(tr, x))
    if name == "linalg.lu_solve":
        dtypes = (x.dtype for x in leaves((given["lu_and_piv"][:1], given["b"])))
        example = Sketch(np.result_type(*dtypes, np.float32), example.shape, Layout.dense(example.shape), True)
    result = call(tr.g, routine, [], given, routine.behaviour, example=example)
    # A rule must know which triangle holds the factor.
    return (result[0], given.get("lower", False)) if name == "linalg.cho_factor" else result


def _literal(tr: Tracer, x: Any) -> Any:
    return tr.g.emit(Op.LITERAL, [], array_type(x.dtype, x.shape), LiteralAttrs(x)) if type(x) is np.ndarray else x


def _right_side(given: dict[str, Any]) -> Any:
    if not (isinstance(b := given.get("b"), Sym) and b.is_array):
        raise GraphBreak("lu_solve() is given no array to solve for", "pass an array")
    return b.value


@cache
def _parameters(function: Any) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        return []


def _is_written(parameter: str, value: Any) -> bool:
    if parameter.startswith("overwrite"):
        return isinstance(value, Sym) or bool(value)
    return parameter in _OUTPUTS and isinstance(value, Sym)
