"""Parameters have a place."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sot
from sot import nn, places
from sot.backends import cuda
from sot.nn.initializer import Constant, Normal
from tests.backends.cuda.on_device import count, to_device, watching

rng = np.random.default_rng(0)


def places_of(layer):
    return {name: places.place_of(x) for name, x in layer.state_dict().items()}


def assert_same_state(a, b):
    assert a.state_dict().keys() == b.state_dict().keys()
    for x, y in zip(a.state_dict().values(), b.state_dict().values()):
        assert_allclose(places.to_host(x), places.to_host(y), rtol=1e-4, atol=1e-6)


LAYERS = {
    "linear": (lambda **at: nn.Linear(4, 3, **at), rng.random((2, 5, 4), "f")),
    "embedding": (lambda **at: nn.Embedding(9, 3, **at), rng.integers(9, size=(2, 5))),
    "norm": (lambda **at: nn.LayerNorm(4, **at), rng.random((5, 4), "f")),
    "conv": (lambda **at: nn.Conv2D(2, 3, 2, padding=1, **at), rng.random((2, 2, 5, 5), "f")),
    "attention": (lambda **at: nn.MultiHeadAttention(4, 2, 0.25, **at), rng.random((2, 5, 4), "f")),
}


def seeded(make, **options):
    np.random.seed(0)
    return make(**options)


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer(name):
    make, x = LAYERS[name]
    want = seeded(make)(x)
    for call in (
        lambda layer: layer(x),
        lambda layer: layer(to_device(x)),
        lambda layer: sot.check_no_breakgraph(layer)(x),
    ):
        layer = seeded(make, device="cuda")
        assert set(places_of(layer).values()) == {"gpu:0"}
        got = call(layer)
        assert places.place_of(got) == "gpu:0"
        assert_allclose(got.get(), want, rtol=1e-4, atol=1e-6)


class Tied(nn.Layer):
    def __init__(self, device=None):
        self.embed = nn.Embedding(7, 4, weight_init=Normal(seed=1), device=device)
        self.out = nn.Linear(4, 7, bias_init=Constant(0.5, force_cpu=True), device=device)
        self.out.weight = self.embed.weight.T
        self.others = (self.embed.weight, {"rows": self.embed.weight[:1:-2]})
        self.norm = nn.LayerNorm(4, device=device)

    def forward(self, ids):
        return self.out(nn.gelu(self.norm(self.embed(ids))))


def assert_tied(model, place):
    assert places_of(model) == dict.fromkeys(Tied().state_dict(), place) | {"out.bias": "cpu"}
    assert model.others[0] is model.embed.weight
    assert [name for name, _ in model.named_parameters()] == ["embed.weight", "out.bias", "norm.weight", "norm.bias"]
    model.embed.weight[6, 1] += 1
    assert model.out.weight[1, 6] == model.others[1]["rows"][0, 1] == model.embed.weight[6, 1]
    model.embed.weight[6, 1] -= 1


def test_to_keeps_ties_and_values():
    model = Tied()
    for device, place in [("cuda", "gpu:0"), ("cuda", "gpu:0"), ("cpu", "cpu"), ("cpu", "cpu"), ("cuda", "gpu:0")]:
        assert model.to(device) is model
        assert_tied(model, place)
        assert_same_state(model, Tied())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_ties_and_places(duplicate):
    assert_tied(duplicate(Tied("cuda")), "gpu:0")
    assert_tied(duplicate(Tied()).to("cuda"), "gpu:0")


def test_to_reaches_closures_and_leaves_what_no_device_holds():
    layer, w = nn.Layer(), np.ones(3)
    layer.w, layer.get, layer.names = w, lambda: w, np.array(["a"])
    layer.to("cuda")
    assert layer.get() is layer.w and places_of(layer) == {"w": "gpu:0", "names": "cpu"}


def test_to_inside_a_jitted_function():
    model = Tied("cuda")
    assert sot.jit(lambda: (model.to("cpu").norm.weight * 2).sum())() == 8
    assert_tied(model, "cpu")


def test_a_layer_that_finds_no_room_stays_as_it_was(monkeypatch):
    model, allocate, room = Tied(), cuda.require().allocate, [0, 0]

    def scarce(size):
        if not room:
            raise MemoryError
        return allocate(size + room.pop())

    monkeypatch.setattr(cuda.require(), "allocate", scarce)
    with pytest.raises(MemoryError):
        model.to("cuda")
    assert_tied(model, "cpu")


def test_devices_that_are_unknown_or_the_default(monkeypatch):
    for make in (lambda: nn.Linear(1, 1, device="tpu"), lambda: nn.ReLU().to("tpu")):
        with pytest.raises(ValueError, match="unknown device 'tpu'"):
            make()
    made = sot.jit(lambda: nn.LayerNorm(2))
    assert places_of(made())["bias"] == "cpu"
    monkeypatch.setenv("SOT_DEVICE", "cuda")
    assert [places_of(x)["bias"] for x in (made(), nn.LayerNorm(2), nn.LayerNorm(2, device="cpu"))] == [
        "gpu:0",
        "gpu:0",
        "cpu",
    ]


@pytest.mark.parametrize("source", ["cpu", "cuda"])
@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_save_and_load(source, target, tmp_path):
    pytest.importorskip("safetensors")
    saved, loaded, given = Tied(source), Tied(target), Tied(target)
    for parameter in saved.parameters():
        parameter += 1
    saved.save(tmp_path / "there")
    before = loaded.embed.weight
    loaded.load(tmp_path / "there")
    given.load_state_dict(saved.state_dict())
    for model in (loaded, given):
        assert_same_state(model, saved)
        assert_tied(model, places.place_of(before))
    assert loaded.embed.weight is before


def test_a_load_that_fails_changes_nothing():
    model = Tied("cuda")
    with pytest.raises(ValueError, match="are shared, but their values differ"):
        model.load_state_dict(Tied().state_dict() | {"out.weight": np.zeros((4, 7))})
    assert_same_state(model, Tied())


def test_an_initializer_fills_where_the_array_lives():
    there = to_device(np.zeros((4, 3), "f"))
    assert Normal(seed=3)(there) is there
    Constant(2, force_cpu=True)(there[::2, 1])
    want = Normal(seed=3)(np.zeros((4, 3), "f"))
    want[::2, 1] = 2
    assert_array_equal(there.get(), want)


def loss(model, ids, labels):
    return nn.cross_entropy(model(ids), labels)


def step(model, ids, labels, gradient=sot.value_and_grad(loss)):
    value, gradients = gradient(model, ids, labels)
    for name, parameter in model.named_parameters():
        parameter -= 0.1 * gradients[name]
    return value


@pytest.mark.parametrize("wrap", [lambda f: f, sot.check_no_breakgraph, lambda f: sot.jit(f, device="cuda")])
def test_training(wrap):
    ids, labels = rng.integers(7, size=(2, 20))
    here, there, train = Tied(), Tied().to("cuda"), wrap(step)
    for _ in range(3):
        with watching() as placed:
            got = train(there, ids, labels)
        assert got == pytest.approx(step(here, ids, labels), rel=1e-5)
        # Only the batch, the loss and what belongs to the bias on the host go back and forth.
        assert count(placed, "kernel") and not [x for x in placed if x.kind == "download" and x.bytes > 7 * 8 * x.count]
    assert loss(there, ids, labels) == pytest.approx(loss(here, ids, labels), rel=1e-5)
    assert_same_state(here, there)
    assert_tied(there, "gpu:0")


@pytest.mark.parametrize("wrap", [lambda f: f, sot.jit])
def test_ragged_rows(wrap):
    ids = sot.Ragged(np.arange(6), [[0, 1, 4, 6]])
    want, got = Tied()(ids), wrap(Tied("cuda"))(ids)
    assert places.place_of(got.values) == "gpu:0"
    assert_allclose(got.values.get(), want.values, rtol=1e-4)


def test_a_device_can_be_named_as_an_array_reports_it():
    place = nn.Linear(2, 2, device="cuda").weight.device
    assert nn.Linear(2, 2).to(place).weight.device == nn.Linear(2, 2, device=place).weight.device == place
    with pytest.raises(ValueError, match="unknown device 'gpu:99'"):
        nn.Linear(2, 2).to("gpu:99")
