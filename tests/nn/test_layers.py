import math

import numpy as np
import pytest

import sot
from sot import nn
from sot.nn.initializer import Constant, Normal
from sot.testing import assert_same_as_python


def data(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


CASES = {
    "linear": lambda: (nn.Linear(4, 3, bias_init=Normal()), data(2, 5, 4)),
    "embedding": lambda: (nn.Embedding(10, 3), np.array([[1, 9], [0, 1]])),
    "layer_norm": lambda: (nn.LayerNorm((5, 4)), data(2, 5, 4)),
    "conv": lambda: (nn.Conv2D(4, 6, (3, 2), 2, 1, groups=2), data(2, 4, 9, 11)),
    "wide conv": lambda: (nn.Sequential(nn.Conv2D(1, 2, 5), nn.Flatten()), data(2, 1, 9, 11)),
    "dropout": lambda: (nn.Dropout(0.3), data(20, 4)),
    "attention": lambda: (nn.MultiHeadAttention(8, 2, 0.1), data(2, 3, 8), data(2, 5, 8), None, data(3, 5)),
    **{
        cls.__name__: lambda cls=cls: (cls(), data(3, 10))
        for cls in (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.Sigmoid, nn.SiLU, nn.Softplus, nn.Tanh, nn.GELU, nn.LogSoftmax)
    },
    **{
        cls.__name__: lambda cls=cls: (cls(), data(3, 10), np.abs(data(10, 3).T))
        for cls in (nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.BCEWithLogitsLoss, nn.CrossEntropyLoss)
    },
    "labels": lambda: (nn.CrossEntropyLoss(), data(3, 10), np.array([9, 0, 4])),
}


@pytest.mark.parametrize("case", CASES)
def test_each_layer_is_captured_and_keeps_float32(case, backend):
    result = assert_same_as_python(lambda layer, *args: layer(*args), *CASES[case](), breaks=0, backend=backend)
    assert result.dtype == np.float32


def test_linear():
    layer = nn.Linear(2, 4, weight_init=Constant(2.0), bias_init=Constant(1.0))
    np.testing.assert_array_equal(layer.weight, np.full((2, 4), 2, np.float32), strict=True)
    np.testing.assert_array_equal(layer(np.ones((3, 5, 2))), np.full((3, 5, 4), 5))
    assert nn.Linear(2, 4).weight.std() > 0
    assert list(nn.Linear(2, 4, bias=False).state_dict()) == ["weight"]


def test_an_update_needs_no_new_trace(backend):
    layer, x = nn.Linear(3, 2), data(4, 3)
    jitted = sot.jit(layer, backend=backend)
    jitted(x)
    layer.weight = layer.weight * 2
    layer.bias += 1
    np.testing.assert_allclose(jitted(x), layer(x), rtol=1e-5)
    assert jitted.cache_info().traces == 1


def test_layer_norm():
    y = nn.LayerNorm(50, weight_init=Constant(2), bias_init=Constant(3))(data(4, 50) * 7 + 1)
    np.testing.assert_allclose([y.mean(axis=1), y.std(axis=1)], [[3] * 4, [2] * 4], rtol=1e-5)


@pytest.mark.parametrize(("stride", "padding", "dilation", "groups"), [(1, 0, 1, 1), (2, 1, 1, 2), (3, 2, 2, 4)])
def test_conv_against_its_definition(stride, padding, dilation, groups):
    layer = nn.Conv2D(4, 8, (3, 2), stride, padding, dilation, groups, bias_init=Normal(), dtype=float)
    x = data(2, 4, 7, 8, dtype=float)
    y, padded = layer(x), np.pad(x, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    assert y.shape[2:] == tuple((n + 2 * padding - dilation * k - 1) // stride + 1 for n, k in ((7, 2), (8, 1)))
    for n, out, i, j in np.ndindex(y.shape):
        channels = np.split(padded[n], groups)[out // (8 // groups)]
        window = channels[:, i * stride :: dilation, j * stride :: dilation][:, :3, :2]
        assert y[n, out, i, j] == pytest.approx((window * layer.weight[out]).sum() + layer.bias[out])


def test_dropout():
    model, x = nn.Sequential(nn.Dropout(0.25, seed=1)), np.ones(10_000)
    jitted = sot.check_no_breakgraph(model)
    y = jitted(x)
    assert set(y) == {0, 4 / 3} and y.mean() == pytest.approx(1, abs=0.03)
    np.testing.assert_array_equal(y, nn.Dropout(0.25, seed=1)(x))
    assert (jitted(x) != y).any()
    model.eval()
    assert jitted(x) is x
    assert not nn.Dropout(1)(x).any()


def test_attention_against_its_definition():
    layer, x = nn.MultiHeadAttention(6, 2, bias_init=Normal(), dtype=float), data(5, 6, dtype=float)
    q, k, v = layer.q_proj(x), layer.k_proj(x), layer.v_proj(x)
    mixed = np.empty((5, 6))
    for row in range(5):
        for head in (slice(0, 3), slice(3, 6)):
            weights = np.exp(k[: row + 1, head] @ q[row, head] / math.sqrt(3))
            mixed[row, head] = weights @ v[: row + 1, head] / weights.sum()
    allowed = np.tri(5, dtype=bool)
    for options in ({"causal": True}, {"mask": allowed}, {"mask": np.where(allowed, 0, -np.inf)}):
        np.testing.assert_allclose(layer(x, **options), layer.out_proj(mixed))
    np.testing.assert_allclose(layer(x[3:], x, causal=True), layer.out_proj(mixed)[3:])
    np.testing.assert_allclose(layer(x, mask=np.zeros(5, bool)), [layer.out_proj.bias] * 5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-7), (np.float64, 1e-14)])
def test_activations_against_scipy(dtype, tolerance):
    special = pytest.importorskip("scipy.special")
    x = np.array([*np.linspace(-12, 12, 2001), -1e30, 1e30, -800, 800], dtype)
    exact = x.astype(float)
    for function, want in {
        nn.gelu: exact * special.ndtr(exact),
        nn.sigmoid: special.expit(exact),
        nn.silu: exact * special.expit(exact),
        nn.softplus: np.logaddexp(0, exact),
        nn.elu: exact.clip(0) + np.expm1(exact.clip(None, 0)),
        nn.leaky_relu: np.maximum(exact, exact / 100),
        nn.softmax: special.softmax(exact),
        nn.log_softmax: special.log_softmax(exact),
    }.items():
        np.testing.assert_allclose(function(x), want, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(nn.gelu(x, approximate=True), nn.gelu(x), atol=5e-4)


def test_losses():
    a, b = np.array([0.0, 3.0]), np.array([0.5, 1.0])
    assert (nn.mse_loss(a, b), nn.l1_loss(a, b, "sum")) == (2.125, 2.5)
    assert nn.huber_loss(a, b, "none").tolist() == [0.125, 1.5]
    assert nn.binary_cross_entropy_with_logits(a, b, "sum") == pytest.approx(math.log(2 + 2 * math.exp(-3)))
    logits = np.log([[1, 3.0], [4, 1]])
    for labels in (np.array([1, 0]), np.array([[0, 1.0], [1, 0]])):
        np.testing.assert_allclose(nn.cross_entropy(logits, labels, "none"), -np.log([0.75, 0.8]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.Linear(0, 2), "in_features must be at least 1"),
        (lambda: nn.Linear(2.0, 2), "in_features must be an integer"),
        (lambda: nn.Linear(2, 2, weight_init=Constant), "expected an initializer"),
        (lambda: nn.Linear(2, 2)(np.ones((2, 3))), "takes 2 features"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), r"ends in \(3,\)"),
        (lambda: nn.Embedding(2, 2)(np.ones(2, bool)), "takes integers"),
        (lambda: nn.Conv2D(3, 4, 3, groups=2), "do not divide"),
        (lambda: nn.Conv2D(1, 1, 3)(np.ones((1, 1, 2, 5))), "does not fit"),
        (lambda: nn.MultiHeadAttention(10, 3), "do not divide"),
        (lambda: nn.Dropout(1.5), "from 0 to 1"),
        (lambda: nn.Sequential(nn.ReLU), "expected a layer"),
        (lambda: nn.mse_loss(np.ones((3, 1)), np.ones(3)), "has shape"),
        (lambda: nn.mse_loss(np.ones(3), np.ones(3), "avg"), "reduction must be"),
        (lambda: nn.cross_entropy(np.ones((2, 3)), np.array([0, -1])), "from 0 to 2"),
    ],
)
def test_mistakes_are_named(mistake, message):
    for function in (mistake, sot.jit(mistake)):
        with pytest.raises((TypeError, ValueError), match=message):
            function()
