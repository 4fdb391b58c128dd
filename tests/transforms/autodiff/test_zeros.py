"""Zero wins against infinite and NaN factors, and only where that is right."""

import itertools
import math

import numpy as np
import pytest

import sot
from sot.transforms.autodiff.zeros import sum_of_terms
from tests.transforms.autodiff.differences import central_differences, gradient_of, hessian_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

METRIC = np.array([[2.0, 0.0], [0.0, 1.0]])
LENGTHS = {
    "powers": lambda d: np.sqrt(d[..., 0] ** 2 + d[..., 1] ** 2),
    "products": lambda d: (d[..., 0] * d[..., 0] + 2 * d[..., 1] * d[..., 1]) ** 0.5,
    "einsum": lambda d: np.sqrt(np.einsum("ijk,kl,ijl->ij", d, METRIC, d)),
    "matmul": lambda d: np.sqrt(((d @ METRIC) * d).sum(-1)),
    "solve": lambda d: np.sqrt((np.linalg.solve(METRIC, d[..., None])[..., 0] * d).sum(-1)),
    "gram": lambda d: np.sqrt(np.diagonal(d @ d.mT, 0, 1, 2)),
    "cubes": lambda d: np.cbrt((np.abs(d) ** 3).sum(-1)),
    "largest": lambda d: np.sqrt((d * d).max(-1)),
    "complex": lambda d: np.sqrt(((z := d[..., 0] + 1j * d[..., 1]) * z.conj()).real),
    "spread": lambda d: np.nanstd(d, axis=-1),
    "norm": lambda d: np.linalg.vector_norm(d, axis=-1, ord=1.5),
    "loop": lambda d: np.array([math.sqrt(x * x + y * y) for x, y in d.reshape(-1, 2)]),
}


@pytest.mark.parametrize("name", LENGTHS)
def test_a_length_has_the_gradient_zero_at_zero(name):
    def stress(points):
        lengths = LENGTHS[name](points[:, None] - points)
        return np.sum((lengths - 0.3) ** 2 + np.exp(-lengths))

    points = np.random.default_rng(0).random((9, 2))
    np.testing.assert_allclose(gradient_of(stress)(points), central_differences(stress, points), rtol=1e-5)


def test_an_expanded_square_that_is_clipped_at_zero(backend):
    def total(points):
        squares = (points**2).sum(1)
        return np.sqrt(np.maximum(squares[:, None] + squares - 2 * points @ points.T, 0)).sum()

    found = gradient_of(total, backend)(np.array([[0.0, 0], [3, 4]]))
    np.testing.assert_allclose(found, [[-1.2, -1.6], [1.2, 1.6]])


SYSTEM = np.random.default_rng(1).random((12, 12)) + 3 * np.eye(12)
#: Each gives one row of its result for each row of the data.
ROWS = {
    "matmul": lambda x, w: x @ w,
    "matrices": lambda x, w: x @ np.outer(w, w),
    "from the left": lambda x, w: (w @ x.T).T,
    "batched": lambda x, w: x[:, None] @ w[:, None],
    "einsum": lambda x, w: np.einsum("ij,j,k->ik", x, w, w, optimize=True),
    "tensordot": lambda x, w: np.tensordot(x, w, 1),
    "kron": lambda x, w: np.kron(x, w[None]),
    "convolve": lambda x, w: np.convolve(x.ravel(), w, "valid")[::12],
    "correlate": lambda x, w: np.correlate(w, x.ravel(), "valid")[::-12],
    "columns of solve": lambda x, w: np.linalg.solve(SYSTEM * w, x.T).T,
    "stack of solves": lambda x, w: np.linalg.solve(SYSTEM + x[:, None] * w / 9, w),
    "inv": lambda x, w: np.linalg.inv(SYSTEM + x[:, None] * w / 9),
    "det": lambda x, w: np.linalg.det(np.eye(12) + x[:, None] * w / 9),
    "slogdet": lambda x, w: np.linalg.slogdet(SYSTEM + x[:, None] * w)[1],
    "qr": lambda x, w: np.linalg.qr((x * w).reshape(-1, 4, 3))[1],
    "eigh": lambda x, w: np.linalg.eigh((x * w)[:, :4].reshape(-1, 2, 2))[1] ** 2,
    "eigvalsh": lambda x, w: np.linalg.eigvalsh((x * w)[:, :4].reshape(-1, 2, 2)),
    "cumprod": lambda x, w: np.cumprod(x * w, axis=1),
    "prod": lambda x, w: np.prod(x + w / 9, axis=1),
    "max": lambda x, w: np.max(x * w, axis=1),
    "running max": lambda x, w: np.maximum.accumulate(x * w, axis=1),
    "std": lambda x, w: np.std(x * w, axis=1),
    "median": lambda x, w: np.median(x * w, axis=1),
    "logaddexp": lambda x, w: np.logaddexp.reduce(x * w, axis=1),
    "fft": lambda x, w: np.abs(np.fft.rfft(x * w)),
    "norm": lambda x, w: np.linalg.norm(x * w, 3, axis=1),
    "layers": lambda x, w: np.tanh(np.tanh(x @ (SYSTEM * w / 9)) @ (SYSTEM * w / 9)),
}


def masked_loss(name, bad):
    data = np.random.default_rng(0).random((10, 12))
    data[[2, 7], [2, 0]] = bad
    complete = np.isfinite(data).all(1)
    return lambda w: np.sum(np.sin(ROWS[name](data, w)[complete]))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ROWS)
def test_rows_that_a_mask_leaves_out(name, bad):
    loss, w = masked_loss(name, bad), np.linspace(0.5, 1.5, 12)
    np.testing.assert_allclose(gradient_of(loss)(w), central_differences(loss, w), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", ["matmul", "einsum", "convolve", "columns of solve", "cumprod"])
def test_rows_that_a_mask_leaves_out_in_second_derivatives(name):
    loss, w = masked_loss(name, np.nan), np.linspace(0.5, 1.5, 12)
    expected = central_differences(gradient_of(loss), w)
    np.testing.assert_allclose(hessian_of(loss, w), expected, rtol=1e-5, atol=1e-6)


def test_rows_that_a_mask_leaves_out_in_native_code():
    loss, w = masked_loss("layers", np.nan), np.linspace(0.5, 1.5, 12)
    np.testing.assert_allclose(gradient_of(loss, "native")(w), gradient_of(loss)(w))


def test_rows_that_a_mask_leaves_out_in_a_loop(backend):
    def loss(w, batches):
        total = 0.0
        for batch in batches:
            total += np.sin(batch @ w)[np.isfinite(batch).all(1)].sum()
        return total

    w, batches = np.linspace(0.5, 1.5, 12), np.random.default_rng(0).random((10, 9, 12))
    batches[4, 2, 1] = np.nan
    expected = central_differences(lambda w: loss(w, batches), w)
    np.testing.assert_allclose(gradient_of(loss, backend)(w, batches), expected, rtol=1e-6)


def test_the_end_of_a_running_product_may_be_left_out():
    found = gradient_of(lambda x: np.cumprod(x)[:2].sum())(np.array([2.0, 3, np.nan, np.inf]))
    assert found.tolist() == [4, 2, 0, 0]


def test_what_is_used_and_not_finite_still_shows():
    data = np.ones((20, 12))
    data[3, :4], data[4, 3], data[5] = [np.nan, np.inf, -np.inf, np.inf], -np.inf, np.nan
    found = gradient_of(lambda w: (data @ w)[:5].sum())(np.ones(12))
    np.testing.assert_array_equal(found, [np.nan, np.inf, -np.inf, np.nan, *[5] * 8])


def test_a_sum_of_terms_is_that_of_its_definition():
    numbers = [0.0, 2.0, -1.0, np.inf, -np.inf, np.nan]
    pairs = np.array(list(itertools.product(numbers, repeat=2)))
    with np.errstate(invalid="ignore"):
        terms = np.where((pairs[:, None] == 0) | (pairs == 0), 0, pairs[:, None] * pairs)
        np.testing.assert_array_equal(sum_of_terms(np.matmul, pairs, pairs.T), terms.sum(-1))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: 1 / (1 + np.exp(-x)), [0, 0.25, 0]),
        (lambda x: (1 + 1 / np.exp(x)) ** -1, [0, 0.25, 0]),
        (lambda x: x / (1 + np.exp(-x)), [0, 0.5, 1]),
        (lambda x: 1 - 2 / (np.exp(2 * x) + 1), [0, 1, 0]),
        (lambda x: np.exp(-np.exp(x)), [0, -1 / math.e, 0]),
        (lambda x: 1 / np.cosh(x) ** 2, [0, 0, 0]),
        (lambda x: np.exp(-1 / x**2), [0, 0, 0]),
        (lambda x: np.tanh(np.exp(x)), [0, 1 / math.cosh(1) ** 2, 0]),
    ],
)
def test_saturation(function, expected, dtype):
    found = gradient_of(lambda x: function(x).sum())(np.array([-2000, 0, 2000], dtype))
    np.testing.assert_allclose(found, expected, atol=1e-3 if dtype is np.float16 else 1e-7)


def test_the_second_derivative_of_a_saturated_sigmoid():
    found = hessian_of(lambda x: np.sum(1 / (1 + np.exp(-x))), np.array([-2000.0, 2000]))
    assert found.tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x * np.sqrt(x), 0),
        (lambda x: np.zeros(1) * (np.sqrt(x) - 1) ** 2, 0),
        (lambda x: np.zeros(1) / (1 + np.sqrt(x)), 0),
        (lambda x: np.where(x > 0, np.cos(np.sqrt(x)), 0), 0),
        (lambda x: np.sqrt(x) ** 2, 1),
        (lambda x: np.sqrt(x), np.inf),
        (lambda x: np.cos(np.sqrt(x)), -0.5),
        (lambda x: (2 * np.sqrt(x)) ** 2, 4),
        (lambda x: np.sqrt(x) * np.sqrt(x), 1),
        (lambda x: np.sqrt(x) @ np.sqrt(x), 1),
        (lambda x: x**0.25 * x**0.75, 1),
        (lambda x: np.cbrt(x) ** 3, 1),
        (lambda x: np.cbrt(x**3), 1),
        (lambda x: np.arccos(1 - x) * np.arccos(1 - x), 2),
        (lambda x: np.exp(np.log(x)), 1),
        (lambda x: np.exp(np.log(x).sum()), 1),
        (lambda x: 1 / (1 / x + 1), 1),
        (lambda x: np.where(x >= 0, np.sqrt(x) * np.sqrt(x), x), 1),
        (lambda x: np.maximum(np.log(x), -100), 0),
        (lambda x: np.sqrt(x) * np.cbrt(x), np.nan),
        (lambda x: np.sqrt(x) @ np.cbrt(x), np.nan),
        (lambda x: np.log(np.exp(x - 1000)), np.nan),
        (lambda x: np.log(1 + np.exp(x + 1000)), np.nan),
        (lambda x: x * np.tanh(np.log1p(np.exp(x + 1000))), 1),
    ],
)
def test_zero_against_a_pole_gives_the_limit_or_nan(function, expected):
    np.testing.assert_allclose(gradient_of(lambda x: function(x).sum())(np.zeros(1)), [expected], rtol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.linalg.norm(x) ** 2,
        lambda x: np.sum(np.abs(x) ** 2),
        lambda x: np.sum(np.abs(np.fft.fft(x)) ** 2) / 2,
        lambda x: np.linalg.norm(x) * np.linalg.norm(x),
        lambda x: -2 * np.cos(np.linalg.norm(x)),
        lambda x: np.sum(np.sqrt(x**4)),
        lambda x: np.square(np.hypot(x[0], x[1])),
        lambda x: np.sum(2 * np.abs(x) * np.abs(x) / 2),
    ],
)
def test_a_squared_length_has_its_curvature_at_zero(function):
    np.testing.assert_allclose(hessian_of(function, np.zeros(2)), 2 * np.eye(2), atol=1e-14)


def test_a_draw_without_width_is_refused():
    gradient = gradient_of(lambda scale, rng: rng.normal(1.0, scale))
    with pytest.raises(sot.GradientError, match="no width"):
        gradient(0.0, np.random.default_rng(0))
