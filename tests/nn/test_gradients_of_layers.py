import numpy as np
import pytest

from sot import nn
from sot.runtime.grad import grad

X = np.random.default_rng(0).normal(size=(2, 3, 4))
X[0, 0, 0] = 0


def slope(loss, array, step=1e-6):
    """Central differences, by changing the array in place."""
    found = np.empty_like(array)
    for index in np.ndindex(array.shape):
        before, ends = array[index], []
        for change in (step, -step):
            array[index] = before + change
            ends.append(loss())
        array[index], found[index] = before, (ends[0] - ends[1]) / (2 * step)
    return found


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
