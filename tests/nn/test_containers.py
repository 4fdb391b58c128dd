import numpy as np

from sot import nn
from sot.testing import assert_same_as_python


class Net(nn.Layer):
    def __init__(self):
        self.layers = nn.LayerList([nn.Linear(3, 3) for _ in range(3)])
        self.heads = nn.LayerDict({"a": nn.Sequential(nn.Dropout(0), nn.Linear(3, 3, bias=False), np.tanh)})
        self.extra = [{"scale": np.ones(3)}]
        self.layers[2].weight = self.layers[0].weight
        self.layers[1].owner = self

    def forward(self, x):
        for i, layer in enumerate(self.layers):
            x = layer(x) + self.layers[i // 2](x)
        for layer in self.layers[1:]:
            x = layer(x)
        return {name: head[1:](x) for name, head in self.heads.items()}, len(self.layers), "a" in self.heads


def test_containers_are_captured(backend):
    assert_same_as_python(lambda net, x: net(x), Net(), np.ones((2, 3), np.float32), breaks=0, backend=backend)


def test_names():
    net = Net()
    names = [f"layers.{k}.{kind}" for k in range(3) for kind in ("weight", "bias")]
    names += ["heads.a.1.weight", "extra.0.scale"]
    assert list(net.state_dict()) == names
    assert [name for name, _ in net.named_parameters()] == [name for name in names if name != "layers.2.weight"]
    assert net.parameters()[0] is net.layers[0].weight


def test_an_update_reaches_a_shared_parameter_once(backend):
    def update(net):
        for _, parameter in net.train().named_parameters():
            parameter += 1
        return net.layers[2].weight

    net = Net()
    updated = assert_same_as_python(update, net, breaks=0, backend=backend)
    np.testing.assert_array_equal(updated, net.layers[0].weight + 1)


def test_modes_reach_every_sublayer():
    net = Net()
    assert len(net.named_sublayers()) == 8
    assert not any(layer.training for _, layer in net.eval().named_sublayers())
    assert all(layer.training for _, layer in net.train().named_sublayers())


def test_editing():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.GELU()
    layers = nn.LayerList().append(a).extend([b])
    layers.insert(0, c)
    layers[1] = b
    del layers[2]
    assert list(reversed(layers)) == [b, c]
    named = nn.LayerDict([("a", a)])
    named["b"] = b
    assert named.pop("a") is a and dict(named.items()) == {"b": b}
