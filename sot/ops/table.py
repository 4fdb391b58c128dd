"""How each function of NumPy's API joins a graph.

A lowering turns a call into primitives. Where there is none, or it does not cover the arguments, NumPy runs the call
inside the graph, and this table says what such a call does. A function that is in neither is a break.
"""

import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from sot.ops import result_shapes as shapes
from sot.ops.calls import Behaviour
from sot.ops.dispatch import BEHAVIOURS, COMPUTE_THEN_WRITE, LOWERINGS, Break, lowers
from sot.ops.operators import IN_PLACE, UFUNCS
from sot.ops.parameters import named
from sot.ops.sym import class_of, is_array, shape_of

#: Functions that call back, and whose Python source is traced together with the callback.
TRACED = frozenset(named("piecewise fromfunction apply_over_axes mask_indices"))

_FRESH = """
    all allclose amax amin angle any append argmax argmin argpartition argsort array2string array_equal array_equiv
    array_repr array_str average bartlett base_repr binary_repr blackman block busday_count busday_offset choose clip
    column_stack concatenate convolve corrcoef correlate count_nonzero cov cross cumprod cumsum cumulative_prod
    cumulative_sum datetime_as_string diag_indices diag_indices_from diagflat digitize dot dstack ediff1d einsum_path
    eye fix format_float_positional format_float_scientific geomspace gradient hamming hanning hstack i0 identity
    indices inner interp is_busday isclose iscomplex isfortran isin in1d isneginf isposinf isreal kaiser kron lexsort
    linspace logspace max may_share_memory mean median min minmax nanargmax nanargmin nancumprod nancumsum nanmax
    nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar outer packbits pad partition
    percentile polyadd polyfit polysub polyval prod ptp quantile ravel_multi_index resize roll row_stack searchsorted
    select shares_memory sinc sort sort_complex stack std sum take take_along_axis tensordot tile top_k trace trapezoid
    trapz tri tril tril_indices tril_indices_from triu triu_indices triu_indices_from unpackbits unravel_index unwrap
    vander var vdot vstack
    linalg.cholesky linalg.cond linalg.cross linalg.det linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh
    linalg.inv linalg.matmul linalg.matrix_norm linalg.matrix_rank linalg.multi_dot linalg.norm linalg.outer
    linalg.pinv linalg.qr linalg.slogdet linalg.solve linalg.svd linalg.svdvals linalg.tensordot linalg.tensorinv
    linalg.tensorsolve linalg.trace linalg.vecdot linalg.vector_norm
    fft.fft fft.fftfreq fft.fftshift fft.hfft fft.ifft fft.ifftshift fft.ihfft fft.irfft fft.irfft2 fft.irfftn fft.rfft
    fft.rfft2 fft.rfftfreq fft.rfftn
    ndarray.argpartition ndarray.argsort ndarray.byteswap ndarray.choose ndarray.dumps ndarray.searchsorted
    ndarray.tobytes ndarray.tolist ndarray.tostring ndarray.trace ufunc.outer ufunc.reduceat
"""
_SIZED_BY_DATA = """
    argwhere bincount compress delete extract flatnonzero fromiter fromstring insert
    intersect1d nonzero poly polydiv polymul repeat roots setdiff1d setxor1d union1d unique unique_all unique_counts
    unique_inverse unique_values linalg.lstsq ndarray.compress ndarray.nonzero ndarray.repeat
"""
#: The result may be an argument, or a view of one.
_ALIASING = """
    around array_split asarray_chkfinite astype atleast_1d atleast_2d atleast_3d broadcast_arrays diag diagonal diff
    dsplit einsum flip fliplr flipud from_dlpack frombuffer hsplit ix_ matrix_transpose meshgrid nan_to_num ndarray
    polyder polyint real_if_close require rollaxis rot90 round split unstack vsplit
    linalg.diagonal linalg.matrix_power linalg.matrix_transpose fft.fft2 fft.fftn fft.ifft2 fft.ifftn
    asmatrix bmat matrix object_ recarray record void
    lib.stride_tricks.as_strided lib.stride_tricks.sliding_window_view
    ndarray.conj ndarray.conjugate ndarray.diagonal ndarray.getfield ndarray.round ndarray.to_device ndarray.view
"""
#: They return the edges that they were given, or part of the array.
_ALIASING_AND_SIZED_BY_DATA = "histogram histogram2d histogramdd histogram_bin_edges trim_zeros"
_IN_PLACE = """
    fill_diagonal place put put_along_axis putmask ndarray.partition ndarray.put ndarray.setfield ndarray.sort
"""
#: They look at types and constants, so the trace usually knows their results.
_OF_TYPES = """
    broadcast_shapes can_cast datetime_data dtype finfo get_include iinfo isdtype issubdtype min_scalar_type
    mintypecode promote_types typename ufunc.resolve_dtypes
    clongdouble datetime64 longdouble timedelta64 str_ bytes_
"""
#: They read a setting or the clock.
_UNFOLDABLE = "array2string array_repr array_str datetime64"

for _names, _behaviour in (
    (_FRESH, Behaviour(fresh=True)),
    (_SIZED_BY_DATA, Behaviour(fresh=True, sized_by_data=True)),
    (_ALIASING, Behaviour()),
    (_ALIASING_AND_SIZED_BY_DATA, Behaviour(sized_by_data=True)),
    (_IN_PLACE, Behaviour(writes=(0,), void=True)),
    (_OF_TYPES, Behaviour(fresh=True)),
    (_UNFOLDABLE, Behaviour(fresh=True, foldable=False)),
):
    BEHAVIOURS.update(dict.fromkeys(named(_names), _behaviour))

BEHAVIOURS[np.busdaycalendar] = Behaviour(fresh=True, foldable=False)
BEHAVIOURS.update(dict.fromkeys((getattr, operator.contains, math.frexp, math.modf, math.fsum), Behaviour()))

_SHAPES = {
    "sort argsort partition argpartition ndarray.argsort ndarray.argpartition": shapes.like(0),
    "digitize interp isin unwrap nan_to_num round around ndarray.round fix sinc i0 angle isreal": shapes.like(0),
    "searchsorted ndarray.searchsorted polyval": shapes.like(1),
    "isclose": shapes.generalised("(),()->()"),
    """median nanmedian percentile quantile nanpercentile nanquantile nanargmax nanargmin nanvar nanstd nanmean nanmax
    nanmin sum prod max min amax amin any all mean var std ndarray.sum ndarray.prod ndarray.max ndarray.min ndarray.any
    ndarray.all ndarray.mean ndarray.var ndarray.std linalg.norm linalg.vector_norm""": shapes.reduced,
    "linalg.inv linalg.cholesky linalg.matrix_power": shapes.generalised("(m,m)->(m,m)"),
    "linalg.det linalg.cond": shapes.generalised("(m,n)->()"),
    "linalg.slogdet": shapes.generalised("(m,m)->(),()"),
    "linalg.eig linalg.eigh": shapes.generalised("(m,m)->(m),(m,m)"),
    "linalg.eigvals linalg.eigvalsh": shapes.generalised("(m,m)->(m)"),
    "linalg.pinv": shapes.generalised("(m,n)->(n,m)"),
    "linalg.solve": shapes.solution,
    "linalg.svd": shapes.singular,
    "fft.fft fft.ifft": shapes.spectrum(1),
    "fft.rfft fft.ihfft": shapes.spectrum(1, 1),
    "fft.irfft fft.hfft": shapes.spectrum(1, -1),
    "fft.fft2 fft.ifft2": shapes.spectrum(2),
    "fft.rfft2": shapes.spectrum(2, 1),
    "fft.irfft2": shapes.spectrum(2, -1),
    "fft.fftn fft.ifftn": shapes.spectrum(None),
    "fft.rfftn": shapes.spectrum(None, 1),
    "fft.irfftn": shapes.spectrum(None, -1),
    "convolve": shapes.sliding("full"),
    "correlate": shapes.sliding("valid"),
    "polyfit": shapes.fitted,
    "histogram": shapes.binned,
    "lib.stride_tricks.sliding_window_view": shapes.windows,
}
for _names, _rule in _SHAPES.items():
    for _function in named(_names):
        _known = BEHAVIOURS[_function]
        assert isinstance(_known, Behaviour)
        BEHAVIOURS[_function] = replace(_known, shapes=_rule)

for _function in named("linalg.eig linalg.eigvals poly roots"):
    _known = BEHAVIOURS[_function]
    assert isinstance(_known, Behaviour)
    BEHAVIOURS[_function] = replace(_known, typed_by_data=True)

BEHAVIOURS[np.einsum] = Behaviour(fresh_if=lambda args: sum(map(is_array, args)) > 1)
BEHAVIOURS[np.diag] = Behaviour(fresh_if=lambda args: len(shape_of(args[0])) == 1)
for _function in named("array asarray asanyarray ascontiguousarray asfortranarray"):
    BEHAVIOURS[_function] = Behaviour(fresh_if=lambda args: class_of(args[0]) in (list, tuple))

for _function in named("diff linalg.matrix_power polyder polyint rot90"):
    BEHAVIOURS[_function] = Behaviour(fixed=("k", "m", "n"))

COMPUTE_THEN_WRITE.update(
    named(
        """all any amax amin argmax argmin cumprod cumsum matmul max mean min outer prod round std sum take var
        ndarray.all ndarray.any ndarray.max ndarray.mean ndarray.min ndarray.prod ndarray.sum ufunc.reduce"""
    )
)

_BREAKS = {
    """fromfile fromregex genfromtxt load loadtxt memmap save savetxt savez savez_compressed ndarray.dump
    ndarray.tofile""": Break("reads or writes a file"),
    "info show_config show_runtime test": Break("writes a report"),
    "printoptions set_printoptions setbufsize seterrcall": Break("changes a global setting"),
    "frompyfunc": Break("makes a ufunc that calls Python from C", "use np.vectorize, whose callback is traced"),
    "nested_iters": Break("makes iterators that hold buffers in C", "loop over np.ndindex or over the array"),
}
for _names, _break in _BREAKS.items():
    BEHAVIOURS.update(dict.fromkeys(named(_names), _break))


_scalar_method = vars(np.generic).get

# A scalar's method does what the array's does on a copy.
for _name, _method in vars(np.ndarray).items():
    if callable(_scalar_method(_name)) and _method in BEHAVIOURS and not _name.startswith("_"):
        _inherited = BEHAVIOURS[_method]
        BEHAVIOURS[_scalar_method(_name)] = _inherited if isinstance(_inherited, Break) else Behaviour(fresh=True)

for _name in "all any astype clip conj conjugate copy item max mean min prod round sum".split():
    if _scalar_method(_name):
        LOWERINGS[_scalar_method(_name)] = LOWERINGS[getattr(np.ndarray, _name)]

# These are written in Python over ufuncs, and look at nothing but their arguments.
for _function in named(" ".join(f"strings.{name}" for name in np.strings.__all__)):
    if not isinstance(_function, np.ufunc):
        BEHAVIOURS[_function] = Behaviour()

# Their dtype depends on the signs in the data.
BEHAVIOURS.update(dict.fromkeys((getattr(np.emath, name) for name in np.emath.__all__), Behaviour(fresh=True)))

# An array's special methods, called by name, do what the operators do.
_SPECIAL: list[Any] = [*UFUNCS, *IN_PLACE, operator.matmul, operator.getitem, operator.setitem, len, bool, int, float]
for _function in _SPECIAL:
    _method = getattr(np.ndarray, f"__{_function.__name__.rstrip('_')}__")
    BEHAVIOURS[_method], LOWERINGS[_method] = BEHAVIOURS[_function], LOWERINGS[_function]

lowers(np.ndarray.__array__)(lambda g, a, /: a)
lowers(np.ndarray.__array_namespace__)(lambda g, a, /: np)
lowers(np.ndarray.__copy__)(lambda g, a, /: a.copy("K"))
