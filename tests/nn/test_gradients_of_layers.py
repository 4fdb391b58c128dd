import collections

import numpy as np
import pytest

import sot
from sot import nn
from sot.runtime.grad import grad
from tests.nn.declarations import slope

X = np.random.default_rng(0).normal(size=(2, 3, 4))
X[0, 0, 0] = 0


@pytest.mark.parametrize("function", [nn.gelu, nn.sigmoid, nn.silu, nn.softplus, nn.elu, nn.log_softmax])
def test_smooth_activations_are_right_at_zero_too(function):
    def loss(x):
        return function(x).sum()

    x = X.copy()
    np.testing.assert_allclose(grad(loss)(x), slope(lambda: loss(x), x), atol=1e-6)


def test_a_model_of_every_layer():
    class Model(nn.Layer):
        def __init__(self):
            self.embed, self.norm = nn.Embedding(5, 4, dtype=float), nn.LayerNorm(4, dtype=float)
            self.attention = nn.MultiHeadAttention(4, 2, dtype=float)
            self.head = nn.Sequential(
                nn.Conv2D(1, 2, 2, 2, 1, dtype=float), nn.Flatten(), nn.Linear(12, 3, dtype=float)
            )

        def forward(self, ids):
            return self.head(self.attention(self.norm(self.embed(ids)), causal=True)[:, None])

    def loss(model):
        return nn.cross_entropy(model(np.array([[0, 1, 1], [4, 2, 0]])), np.array([2, 0]))

    np.random.seed(0)
    model = Model()
    gradients = grad(loss)(model)
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(gradients[name], slope(lambda: loss(model), parameter), atol=1e-6, err_msg=name)


class Tied(nn.Layer):
    def __init__(self):
        self.embed, self.head = nn.Embedding(5, 4, dtype=float), nn.Linear(4, 5, dtype=float)
        self.other = nn.Embedding(5, 4, dtype=float)

    def forward(self, ids):
        return nn.cross_entropy(self.head(self.embed(ids) * self.other(ids[::-1])), ids)


IDS = np.array([0, 3, 3])


@pytest.mark.parametrize("transposed", [False, True])
def test_the_gradient_follows_sharing_that_changes_between_calls(transposed):
    np.random.seed(0)
    model, gradient = Tied(), grad(lambda model: model(IDS))
    for share in (np.copy, np.asarray, np.copy):
        if transposed:
            model.head.weight = share(model.embed.weight).T
        else:
            model.other.weight = share(model.embed.weight)
        gradients = gradient(model)
        for name, parameter in model.state_dict().items():
            np.testing.assert_allclose(gradients[name], slope(lambda: model(IDS), parameter), atol=1e-6, err_msg=name)


def test_a_parameter_that_a_later_call_also_passes_as_an_argument():
    layer, gradient = nn.LayerNorm(3), grad(lambda layer, x: layer.weight @ x)
    assert gradient(layer, layer.weight.copy())["weight"].tolist() == [1, 1, 1]
    assert gradient(layer, layer.weight)["weight"].tolist() == [2, 2, 2]


@pytest.mark.parametrize("inside", [False, True])
def test_a_step_updates_a_transposed_parameter_once(inside):
    @sot.check_no_breakgraph
    def step(model):
        if inside:
            model.head.weight = model.embed.weight.T
        gradients = grad(lambda model: model(IDS))(model)
        for name, parameter in model.named_parameters():
            parameter -= gradients[name]

    np.random.seed(0)
    model = Tied()
    model.head.weight = model.embed.weight.T
    assert [name for name, _ in model.named_parameters()] == ["embed.weight", "head.bias", "other.weight"]
    expected = model.embed.weight - slope(lambda: model(IDS), model.embed.weight)
    step(model)
    np.testing.assert_allclose(model.embed.weight, expected, atol=1e-6)


def test_a_transposed_parameter_loads_from_one_of_its_names():
    model = Tied()
    model.head.weight = model.embed.weight.T
    model.load_state_dict({name: np.ones_like(x) for name, x in model.named_parameters()})
    assert (model.head.weight == 1).all()


@pytest.mark.parametrize("count", [10, 40])
def test_parameters_in_a_list_that_a_loop_indexes(count):
    class Chain(nn.Layer):
        def __init__(self):
            self.factors, self.history = [np.full(2, 2.0) for _ in range(count)], [0.0] * 50

        def forward(self, x):
            for k in range(len(self.factors)):
                x = x * self.factors[k]
            return x.sum()

    gradients = grad(sot.jit(lambda model: model(1.0), backend="numpy"))(Chain())
    assert [gradient.tolist() for gradient in gradients.values()] == [[2.0 ** (count - 1)] * 2] * count


def test_a_layer_may_hold_a_vocabulary():
    layer, gradient = nn.LayerNorm(2), grad(lambda layer: layer.weight.sum())
    layer.vocabulary = {str(k): k for k in range(3000)}
    assert list(gradient(layer)) == ["weight", "bias"]
    layer.vocabulary = {**dict.fromkeys(map(str, range(40)), 0), "late": np.ones(2)}
    assert list(gradient(layer)) == ["weight", "bias", "vocabulary.late"]


def test_parameters_in_a_user_list_have_gradients():
    layer = nn.Layer()
    layer.weights = collections.UserList([np.full(2, 3.0)])
    assert sot.grad(lambda layer: np.sum(layer.weights[0] ** 2))(layer)["weights.0"].tolist() == [6, 6]
