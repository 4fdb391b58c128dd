"""Calls of NumPy's functions. `a` is 3 by 4, `s` is 4 by 4, `v` has 4 elements and `t` is 2 by 4 by 4.

`called` has NumPy run a function that would otherwise be lowered. `sym` mirrors a matrix, `spectral` applies a function
to its eigenvalues, and `shrunk` one to its singular values.
"""

import math
import operator

import numpy as np

import sot
from sot.ops.calls import call
from sot.ops.dispatch import BEHAVIOURS
from sot.variables.state.tables import traces


def weighed(y):
    """A scalar to which each element matters in its own way."""
    return np.sum(np.sin(y + np.arange(np.size(y)).reshape(np.shape(y))))


def called(function, /, *args, **kwargs):
    return function(*args, **kwargs)


@traces(called)
def _trace_called(tr, function, /, *args, **kwargs):
    function, named = function.constant(tr), {key: x.lower(tr) for key, x in kwargs.items()}
    behaviour = BEHAVIOURS.get(function) or BEHAVIOURS[np.ufunc.__call__]
    return tr.lift(call(tr.g, function, [x.lower(tr) for x in args], named, behaviour))


def written(function, *args):
    """The first array among the arguments, after the function has written to a copy of it."""
    k = int(function is np.ufunc.at)
    target = args[k].copy()
    function(*args[:k], target, *args[k + 1 :])
    return target


def stored(a, v):
    """Each way of reading and writing a part."""
    a, mask = a.copy(), np.arange(12).reshape(3, 4) % 5 == 0
    a[0, 1] = v[2] * complex(v[0], v[1]).imag
    a[mask] = a[mask] * v[3]
    a[[1, 1], [2, 2]] = v[:2]
    a[2] *= v
    return a.T.reshape(-1) * (np.complex128(v[0]) * 1j).imag


def sym(m):
    return (m + m.mT) / 2


def spectral(m, function):
    w, vectors = np.linalg.eigh(m)
    return (vectors * function(w)[..., None, :]) @ vectors.mT


def shrunk(m, function, **options):
    u, s, vt = np.linalg.svd(m, full_matrices=False, **options)
    return (u * function(s)[..., None, :]) @ vt


def projection(basis):
    return basis @ basis.T


SHAPES = {"a": (3, 4), "s": (4, 4), "v": (4,), "t": (2, 4, 4)}


def from_expression(expression):
    """A function that gives a scalar, and the names of its parameters."""
    names = [name for name in SHAPES if name in compile(expression, "", "eval").co_names]
    namespace = {**globals(), "math": math, "operator": operator, "sot": sot}
    return eval(f"lambda {', '.join(names)}: weighed({expression})", namespace), names


EXPRESSIONS = """
np.linalg.solve(s, v)
np.linalg.solve(t, s)
np.linalg.solve(t, v)
np.linalg.solve([[v[0] + 2, v[1]], [1.0, v[2] + 2]], v[2:])
np.linalg.inv(t)
np.linalg.det(s / 4)
np.linalg.det(t / 4)
np.linalg.slogdet(t)[1]
np.linalg.cholesky(t)
np.linalg.cholesky(s, upper=True)
np.linalg.eigvalsh(t)
np.linalg.eigh(s, "U")[0]
np.linalg.eigh(t)[1] ** 2
np.linalg.svd(a, compute_uv=False)
np.linalg.svd(a, full_matrices=False)[0] ** 2
np.linalg.svd(a, full_matrices=False)[2] ** 2
np.linalg.svd(a.T, full_matrices=False)[0] ** 2
np.linalg.svd(s)[2] ** 2
np.linalg.qr(a.T)[0]
np.linalg.qr(t)[1]
np.linalg.pinv(a)
np.linalg.pinv(a.T)
np.linalg.lstsq(a.T, v)[0]
np.linalg.norm(v)
np.linalg.norm(a, axis=1, keepdims=True)
np.linalg.norm(v, 3)
np.linalg.norm(v, 1) * np.linalg.norm(v, np.inf)
np.linalg.norm(a, 2) * np.linalg.norm(a, "nuc") * np.linalg.norm(a, 1) / np.linalg.norm(a, np.inf)
np.linalg.matrix_power(s / 4, 3)
np.linalg.multi_dot([a, s, v])
np.einsum("ij,jk->ik", a, s)
np.einsum("...ij,j", t, v)
np.einsum("ii->i", s)
np.einsum("bii,j->b", t, v)
np.einsum("ij,j,jk->", a, v, s, optimize=True)
np.einsum("ij,ij->j", a[:1], a)
np.tensordot(t, s, 2)
np.tensordot(a, t, ([1], [2]))
np.dot(t, s)
np.inner(a, s)
np.vdot(a, a[::-1])
np.vecdot(a, v)
np.outer(v, a)
np.subtract.outer(v, a) ** 2
np.kron(a[:2], v)
np.cross(a[:, :3], v[1:])
np.trace(s) * np.trace(t, axis1=1, axis2=2)
np.diag(v) + np.diag(s) + np.diagonal(t, 0, 1, 2)[1]
np.tril(a) * np.triu(a, -1)
np.tile(v, (2, 2))
np.repeat(a, 2, axis=1)
np.repeat(v, [1, 0, 3, 2])
np.pad(a, 1)
np.pad(a, 2, "reflect")
np.pad(a, 2, "wrap") * np.pad(a, 2, "edge")
np.roll(a, 1, axis=1) * np.flip(a)
np.delete(v, 1)
np.insert(v, 1, a[0, 0])
np.append(v, a)
np.block([[s, s], [a, a]])
np.vstack([a, v]) * np.column_stack([v, a.T])
np.take_along_axis(a, np.argsort(-a, axis=1), axis=1)
np.choose(np.arange(4) % 2, [v, a[0]])
np.select([a > 0.9, a < 0.6], [a * a, v], 0.5)
np.split(a, 2, axis=1)[1]
np.meshgrid(v, a[0])[1]
np.sort(a)
np.sort(a, axis=None)
np.partition(v, 2)
np.median(a, axis=1) * np.median(v)
np.percentile(a, [10, 65], axis=0)
np.quantile(a, 0.3, keepdims=True)
np.interp(a, np.cumsum(v) - 0.5 * v[0], s[0])
np.convolve(v, a[0, :3])
np.convolve(v[:2], a[0], "same") * np.correlate(v[:2], a[0], "same") * np.correlate(a[1], v[:2], "same")
np.correlate(a.ravel(), v)
np.abs(np.fft.fft(a, 6, axis=0))
np.fft.ifft(a + 1j * v).imag
np.fft.irfft(np.fft.rfft(a) * v[:3])
np.fft.irfft(np.fft.rfft(v[:3]) ** 2, 3)
np.fft.ifft2(np.fft.fft2(a, norm="ortho") ** 2).real
np.fft.irfft2(np.fft.rfft2(s) * a.T) / 10
np.angle(np.fft.fftn(t) + 9)
np.bincount(np.arange(4) % 3, v)
np.nansum(np.where(a > 1, np.nan, a), axis=0) * np.nanmean(np.where(a > 1, np.nan, a))
np.nanstd(np.where(a > 1, np.nan, a)) * np.nanmax(np.where(a > 1, np.nan, a))
np.sum(a, axis=1, where=a > 0.6) * np.max(v, initial=0.1)
np.var(a, axis=0, ddof=1) * np.std(a)
np.average(a, axis=1, weights=v)
np.cov(a)
np.corrcoef(v, a[0])
np.vander(v, 3)
np.polyval(v, a)
np.diff(a) * np.gradient(a, axis=1)[:, 1:]
np.trapezoid(a, np.cumsum(v))
np.linspace(v[0], v[1], 5)
np.sinc(a)
np.clip(a, v[0] - 0.2, 1.0)
np.nan_to_num(a) + np.round(a, 1)
np.divide(a, v, out=a * a, where=v > 0.7)
np.matmul(a, s, out=np.empty((3, 4)))
np.logspace(v[0], v[1], 3)
np.logaddexp.reduce(a, axis=1)
np.cumulative_sum(v)[1:] * np.ediff1d(v) * np.unwrap(v[1:])
np.linalg.cond(s) * np.linalg.matrix_norm(t) / np.linalg.vector_norm(a)
np.linalg.det(s[:3, :3] * np.arange(3))
np.lib.stride_tricks.sliding_window_view(a, 2, axis=1)
sum(x * x for x in v.tolist())
v[v == v.max()] * a
np.add(a, v, order="F") ** 2
np.ptp(a, axis=0)
np.modf(a * 3)[0] * np.divmod(a * 3, v)[1] * np.frexp(a)[0]
a[:, [0, 2, 2]] * a[[2, 0, 1], 1:]
a[np.ix_([0, 2], [1, 1])]
a.reshape(4, 3, order="F")
np.linalg.solve(a=s, b=a.T)
np.linalg.inv(a=s)
np.linalg.tensorinv(s.reshape(2, 2, 4), ind=2)
np.linalg.eigvalsh(s, UPLO="U") ** 2
np.exp(np.linalg.eigvalsh(t) / 4).sum(-1)
np.linalg.eigh(sym(s), UPLO="L")[1][:, -1] ** 2
spectral(sym(s), np.tanh)
spectral(t, lambda w: np.log(w * w + 1))
spectral(a.T @ a, lambda w: 1 / np.sqrt(w + 0.1))
shrunk(a, np.tanh)
shrunk(a.T, lambda x: x / (x * x + 1))
shrunk(t, np.ones_like)
shrunk(s, lambda x: np.maximum(x - 0.05, 0))
shrunk(s, np.sin, hermitian=True)
shrunk(s, lambda x: x * (np.arange(4) < 2))
np.linalg.svd(a)[2][-1] ** 2
np.linalg.svd(a.T)[0][:, :3] ** 2
projection(np.linalg.svd(a[:2])[2][2:].T)
np.linalg.svd(s, compute_uv=False, hermitian=True)
np.sum(np.linalg.svdvals(a) ** 2)
np.linalg.qr(a, mode="r") ** 2
np.linalg.qr(a)[0] ** 2
np.linalg.qr(a.T, "complete")[0] ** 2 + np.linalg.qr(a.T, "complete")[1].sum(1) ** 2
projection(np.linalg.qr(a[:2].T, "complete")[0][:, 2:])
np.linalg.pinv(a, rcond=0.23)
np.linalg.pinv(a.T, rtol=0.23)
np.linalg.pinv(t, np.array([0.61, 1e-3]))
np.linalg.pinv(s, 0.61, hermitian=True)
np.linalg.pinv(a + 1j * a[::-1], 0.31).imag
np.linalg.pinv(a[:2].T @ a[1:], 1e-10)
np.linalg.lstsq(a.T, s, rcond=0.23)[0]
np.linalg.lstsq(a, v[1:], rcond=-1)[0]
np.linalg.lstsq(a.T, v)[1].sum()
np.linalg.norm(x=t, ord=-2, axis=(2, 1), keepdims=True)
np.linalg.norm(a, "nuc")
np.linalg.norm(a, 2)
np.linalg.norm(t, "fro", (0, 2))
np.linalg.norm(a, -1) + np.linalg.norm(a, 0, 1) + np.linalg.norm(a, 1.5, 1) + np.linalg.norm(a, -np.inf)
np.linalg.norm(v) ** 2 + np.std(v) ** 2 + np.hypot(v, a[0]) ** 2 + np.abs(v + 1j * a[1]) ** 2
np.linalg.vector_norm(t, axis=(0, 2), keepdims=True, ord=3)
np.linalg.matrix_norm(t, keepdims=True, ord=1)
np.linalg.cond(s, p="fro") + np.linalg.cond(s, -2) + np.linalg.cond(s, np.inf)
np.linalg.matrix_power(s, n=-2) + np.linalg.matrix_power(s, 0)
np.einsum("ij,kj->ik", a, s, optimize=True, dtype=float)
called(np.tensordot, a, s, axes=1)
called(np.dot, t, s) + called(np.inner, t, s)
called(np.vdot, a, a) + called(np.vecdot, a, a[::-1], axis=0)
called(np.trace, t, offset=1, axis1=2, axis2=1)
called(np.cross, a[:, 1:], v[1:])
called(operator.matmul, t, s) + called(operator.matmul, s, v)
called(np.ufunc.outer, np.multiply, v, a)
called(np.bincount, np.arange(4) % 3, weights=v, minlength=5)
called(np.sum, a, axis=0, dtype=float, keepdims=True, where=a > -5, initial=1.0)
called(np.prod, a, 1) + called(np.mean, a, 1) + called(np.min, a, 1) + called(np.max, a, 1)
called(np.var, a, 0, ddof=1) + called(np.std, a, 0)
called(np.nansum, a, 0) + called(np.nanprod, a, 0) + called(np.nanmean, a, 0) + np.nanvar(a, 0)
called(np.nanmax, a, 0) - called(np.nanmin, a, 0)
called(np.nancumsum, a, axis=1)
called(np.array, a) * called(np.round, a + 0.2)
np.sort(a, axis=0, kind="stable") + np.sort(a, stable=True) ** 2
np.partition(a, kth=1, axis=0)
np.quantile(a, q=[0.25, 0.5], axis=1, method="linear")
np.percentile(a, 50, axis=1, method="linear", keepdims=True) + np.median(a, 1, keepdims=True)
np.interp(v, np.array([-0.5, 0.4, 0.8]), a[0, :3], left=a[1, 0], right=a[1, 1])
np.cov(a, a[::-1] ** 2, rowvar=False, bias=True) + np.cov(s, s, False, ddof=2)
np.corrcoef(a, rowvar=False)
np.vander(v, N=4, increasing=True)
np.logspace(v[0], v[1], num=4, endpoint=False, base=2 + v[2] ** 2)
np.cumulative_sum(a, axis=1)
np.logaddexp2.reduce(a, axis=0, keepdims=True)
np.fft.rfft(a, n=5, axis=0, norm="forward").real
np.fft.irfftn(t, s=(3, 5), axes=(0, 2), norm="ortho")
np.convolve(v, a[0], mode="valid")
np.prod(a, axis=0) + np.cumprod(a, axis=1)
np.maximum.accumulate(a, axis=1) + np.fmin.reduce(a) + np.min(a)
np.i0(a) + np.i0(v[0]) + np.sinc(v[1])
np.sqrt(a[0] ** 2 + a[1] * a[1]) + (a[2] ** 4 + v**4) ** 0.25
np.sqrt(np.maximum(v @ v + a[0] @ a[0] - 2 * (v @ a[0]), 0))
np.maximum(v, 0) + np.log1p(np.exp(-np.abs(v)))
np.exp(np.minimum(0, v)) / (1 + np.exp(-np.abs(v)))
math.fsum([v[0], v[1] * v[2]])
np.ravel(a, order="F") + np.resize(v, 12)
np.pad(v, 1, constant_values=a[0, 0])
np.compress([True, False, True], a, axis=0) + np.atleast_2d(v)
np.concatenate([a, a], axis=None, dtype=float)
np.ascontiguousarray(called(np.broadcast_to, v, (2, 4))) + np.fft.fftshift(v)
called(operator.getitem, a, (slice(1), [0, 0])) + called(np.ndarray.flatten, a[:1, :2])
called(np.take, v, [1, 1]) + called(np.diag, s)[:2] + called(np.hstack, [v[:1], v[3:]])
called(np.where, a > 0.7, a, v) + called(np.atleast_2d, v)
called(np.add, a, v) * called(operator.mul, a, v)
written(np.put, a, [1, 1, 5], v[1:]) + written(np.fill_diagonal, a, v[1:])
written(np.ufunc.at, np.subtract, a, [0, 0], v)
written(np.ufunc.at, np.maximum, a, [0, 0], v)
written(np.ndarray.sort, a)
np.random.default_rng(0).normal(loc=v, scale=1 + a * a, size=(3, 4))
np.random.default_rng(0).uniform(low=v, high=v + 1 + a * a, size=(3, 4))
sot.print_tensor(v, phase="forward")
stored(a, v)
np.fft.ifftn(np.fft.rfftn(t)).real
np.fft.hfft(np.fft.ihfft(a, n=5, axis=0, norm="ortho") ** 2, n=4, axis=0, norm="forward")
np.polyfit(np.arange(4) + v / 9, a.T, 1, rcond=1e-9, full=False, w=2 + np.sin(v), cov=False)
v.view(np.ndarray)
np.array([[v[0], a[0, 1]]] * 150)[:3]
np.bincount((np.arange(4) % 3).astype(np.uint8), weights=v, minlength=5)
np.bincount(np.flatnonzero(v > -99) % 3, weights=v, minlength=5)
called(np.fft.ifftshift, v) + called(np.append, v[:2], a[0, 2:]) + called(np.pad, v[:2], 1, "edge")
np.linspace(v, v**2, num=3, endpoint=False, dtype=float, axis=-1)
""".strip().splitlines()
