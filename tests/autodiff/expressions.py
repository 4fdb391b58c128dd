"""Calls of NumPy's functions. `a` is 3 by 4, `s` is 4 by 4, `v` has 4 elements and `t` is 2 by 4 by 4."""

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
""".strip().splitlines()
