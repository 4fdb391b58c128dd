"""Layers, gradients and MiniLM."""

import numpy as np
import pytest

from examples import minilm
from sot import grad, nn, value_and_grad
from tests.onnx.exported import Exported, check

X = np.random.default_rng(0).normal(size=(5, 4))
TOKENS = {name: {0: "batch", 1: "length"} for name in ("ids", "mask")}


def perceptron():
    np.random.seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.GELU(), nn.Dropout(0.5), nn.LayerNorm(6), nn.Linear(6, 2)).eval()


def named(model):
    return {each.name for each in model.model.graph.initializer if not each.name.startswith("/")}


def test_parameters_are_named_initializers():
    first, second, x = perceptron(), nn.Linear(2, 2), X.astype(np.float32)
    for fn in (first, first.forward, lambda x: first(x) + 1):
        assert named(check(fn, x)) == first.state_dict().keys()
    both = named(check(lambda x: second(first(x)), x))
    assert both == {f"first.{name}" for name in first.state_dict()} | {"second.weight", "second.bias"}


def looped(w, x, n):
    for i in range(n):
        x = np.tanh(x @ w) if i % 2 else x * w[0]
    return (x[1:] ** 2).sum()


def until_small(w, x, n):
    while abs(x).max() > 0.1 * n:
        x = np.sin(x) * w[0] * 0.3
    return x[[0, 0, 2]].sum()


def masked(w, x, n):
    y = x @ w
    y[y < 0] *= 0.1
    return y.max(1).mean() * n


@pytest.mark.parametrize("loss", [looped, until_small, masked])
def test_gradients(loss):
    model = check(value_and_grad(loss, argnums=(0, 1)), X[:4].copy(), X, 3, slack=100)
    assert model.inputs == ["w", "x", "n"]
    model.check(X[1:], -X, 6, slack=100)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_gradient_leaves_out_what_is_masked():
    def loss(w, x):
        return np.sum(np.where(np.isfinite(x).all(1), np.sinc(x @ w), 0))

    w, x = np.linspace(0, 0.1, 10), np.random.default_rng(0).random((12, 10))
    model = check(grad(loss), w, x, dynamic_axes={"x": {0: "batch"}}, slack=100)
    x[3, 2] = np.nan
    assert np.isfinite(grad(loss)(w, x)).all()
    model.check(w, x, slack=100)


def test_a_gradient_with_a_dynamic_batch():
    gradient = grad(lambda params, x: np.tanh(x @ params["w"] + params["b"]).mean())
    params = {"w": X[:4] / 2, "b": X[4]}
    model = check(gradient, params, X, dynamic_axes={"x": {0: "batch"}}).check(params, X[:1])
    assert model.outputs == ["w", "b"]


def test_a_small_minilm_takes_any_batch_and_length():
    np.random.seed(0)
    model, rng = minilm.MiniLM(vocabulary=50, positions=20, width=12, depth=1, heads=2, hidden=16).eval(), np.random
    exported = Exported(model, np.ones((1, 5), int), np.ones((1, 5), int), dynamic_axes=TOKENS)
    assert named(exported) == dict(model.named_parameters()).keys()
    for batch, length in ((1, 1), (1, 20), (3, 1), (4, 7)):
        exported.check(
            rng.randint(50, size=(batch, length)), (np.arange(length) <= rng.randint(9, size=(batch, 1))) * 1
        )


@pytest.mark.network
def test_the_published_minilm_matches_at_other_sizes():
    for package in ("huggingface_hub", "tokenizers", "safetensors"):
        pytest.importorskip(package)
    model, tokenize = minilm.load_model(), minilm.load_tokenizer()
    exported = Exported(model, *tokenize(minilm.SENTENCES[:2]), dynamic_axes=TOKENS)
    for texts in (["Hi"], minilm.SENTENCES, [" ".join(minilm.SENTENCES * 3), ""]):
        ids, mask = tokenize(texts)
        np.testing.assert_allclose(exported(ids, mask)[0], model(ids, mask), rtol=0, atol=1e-4)
