import collections
import copy
import dataclasses
import functools
import logging
import pickle
import threading
import types
import weakref

import cloudpickle
import numpy as np
import pytest

import sot
from sot import nn
from tests.nn.declarations import (
    DECLARATIONS,
    LOCAL,
    Box,
    Holding,
    X,
    block,
    gradient_of,
    loss,
    scalars,
    slope,
    step,
    values,
)

each_declaration = pytest.mark.parametrize("way", DECLARATIONS)


def make(way):
    return DECLARATIONS[way][0]().eval()


def checked(function):
    return sot.check_no_breakgraph(sot.jit(function, backend="numpy"))


@each_declaration
def test_every_parameter_is_named(way):
    model, names = make(way), DECLARATIONS[way][1]
    assert sorted(model.state_dict()) == sorted(names)
    assert list(checked(lambda model: model.state_dict())(model)) == list(model.state_dict())
    assert [name for name, _ in model.named_parameters()] == list(model.state_dict())


@each_declaration
def test_modes_reach_every_dropout(way):
    np.random.seed(0)
    model = DECLARATIONS[way][0]()
    drops = any("0.weight" in name for name in DECLARATIONS[way][1])
    for switch in (nn.Layer.train, checked(nn.Layer.train)):
        assert len({loss(switch(model, False)) for _ in range(4)}) == 1
        assert (len({loss(switch(model, True)) for _ in range(4)}) > 1) == drops


@each_declaration
def test_saving_and_loading(way, tmp_path):
    pytest.importorskip("safetensors")
    saved, loaded = make(way), make(way)
    kinds = list(map(type, loaded.state_dict().values()))
    saved.save(tmp_path / "model")
    loaded.load(tmp_path / "model")
    assert loss(loaded) == loss(saved)
    assert list(map(type, loaded.state_dict().values())) == kinds


@each_declaration
def test_gradients_and_a_captured_update(way):
    model = make(way)
    gradients, before = gradient_of(loss)(model), model.state_dict()
    assert {name: type(x) for name, x in gradients.items()} == {name: type(x) for name, x in before.items()}
    expected = {name: value - 0.01 * gradients[name] for name, value in before.items()}
    checked(step)(model)
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(parameter, expected[name], atol=1e-12)
        parameter += 0.01 * gradients[name]
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(gradients[name], slope(lambda: loss(model), parameter), rtol=1e-5, atol=1e-6)


@each_declaration
def test_export(way, tmp_path):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model, path = make(way), tmp_path / "model.onnx"
    sot.export_onnx(model, (X,), path)
    assert {each.name for each in onnx.load(path).graph.initializer} >= model.state_dict().keys()
    np.testing.assert_allclose(onnxruntime.InferenceSession(path).run(None, {"x": X})[0], model(X), atol=1e-12)


@pytest.mark.parametrize("way", [way for way in DECLARATIONS if way != "class attributes"])
def test_a_copy_has_parameters_of_its_own(way):
    model = make(way)
    before, pickler = loss(model), cloudpickle if way in LOCAL else pickle
    for twin in (copy.deepcopy(model), pickler.loads(pickler.dumps(model))):
        assert (values(twin), loss(twin)) == (values(model), before)
        for parameter in twin.parameters():
            parameter += 1
        assert loss(twin) != before == loss(model)
    assert loss(copy.copy(model)) == before


def test_a_copy_of_a_closure_over_self_calls_the_copy():
    class Model(nn.Layer):
        def __init__(self):
            self.inner = block()
            self.forward, self.fast = lambda x: self.inner(x), sot.jit(self.inner.forward)

    model = Model().eval()
    twin = copy.deepcopy(model)
    twin.inner[0].weight[...] = twin.inner[0].bias[...] = 0
    assert not twin(X).any() and not twin.fast(X).any() and model(X).all()
    assert [name for name, _ in twin.named_parameters()] == ["inner.0.weight", "inner.0.bias"]


def test_a_copy_of_a_closure_over_a_parameter_uses_the_copy():
    class Model(nn.Layer):
        def __init__(self):
            weight, weights, constant = np.ones(3), [np.ones(3)], np.ones(3)
            self.weight, self.weights, self.constant = weight, weights, lambda: constant
            self.uses = [lambda: weight * 1, lambda w=weight: w * 1, sot.jit(lambda: weights[0] * 1)]

    model = Model()
    twin = copy.deepcopy(model)
    for parameter in twin.parameters():
        parameter += 1
    assert [use()[0] for use in twin.uses + model.uses] == [2, 2, 2, 1, 1, 1]
    assert twin.constant is model.constant


def test_a_scalar_that_is_rebound_in_a_jitted_loop():
    def train(model, steps):
        before = np.exp(model.scale)
        for _ in range(steps):
            model.scale = model.scale - 0.01 * sot.grad(loss)(model)["scale"]
        return before

    model = make("property")
    twin = copy.deepcopy(model)
    for steps in (2, 9):
        assert checked(train)(model, steps) == pytest.approx(train(twin, steps))
        assert model.scale == pytest.approx(twin.scale)


def test_a_loss_may_sum_over_scalar_parameters(tmp_path):
    def penalty(model):
        return sum((parameter**2).sum() for parameter in model.parameters())

    model = make("property")
    if pytest.importorskip("onnx"):
        sot.export_onnx(lambda x: x * sot.grad(penalty)(model)["scale"], (X,), tmp_path / "model.onnx")
        assert type(model.scale) is np.float64
    assert gradient_of(penalty)(model)["scale"] == 2 * model.scale


def test_integers_are_saved_and_not_trained(tmp_path):
    pytest.importorskip("safetensors")
    model, loaded = block().eval(), block()
    for layer, count in ((model, 7), (loaded, 0)):
        layer.count, layer.mask = np.array(count) + 1, np.arange(3) < count
    checked(step)(model)
    model.save(tmp_path / "model")
    loaded.load(tmp_path / "model")
    assert (loaded.count, loaded.mask.all(), len(loaded.parameters())) == (8, True, 2)


@pytest.mark.parametrize("container", [list, collections.deque])
@pytest.mark.parametrize("inside", [False, True])
def test_a_log_of_losses_is_saved_and_needs_no_traces(container, inside, tmp_path):
    def logged_step(model):
        step(model)
        if inside and container is list:
            model.losses.append(loss(model))

    model, loaded, jitted = block().eval(), block(), checked(logged_step)
    model.losses, model.best, loaded.losses, loaded.best = container(), None, container(), np.inf
    for _ in range(40):
        jitted(model)
        model.losses.append(loss(model))
    assert jitted.cache_info().traces <= 3
    assert {type(each) for each in model.losses} == {np.float64}
    pytest.importorskip("safetensors")
    model.best = min(model.losses)
    model.save(tmp_path / "model")
    loaded.load(tmp_path / "model")
    assert (loaded.losses, loaded.best) == (model.losses, model.best)


def test_a_list_of_scalars_that_is_read_has_gradients_at_any_length():
    model, gradient = nn.Layer(), gradient_of(lambda model: sum(gain**2 for gain in model.gains))
    for count in (1, 2, 3):
        model.gains = [*scalars(), *scalars()][:count]
        assert gradient(model) == {f"gains.{k}": 2 * gain for k, gain in enumerate(model.gains)}


def test_what_is_no_part_of_a_model():
    @dataclasses.dataclass
    class Optimizer:
        model: nn.Layer
        moments: list

    model = block().eval()
    model.optimizer, model.trainer = Optimizer(model, [np.ones(2)]), Box(model)
    model.trainer.teacher = block()
    model.log, model.lock, model.module = logging.getLogger("a"), threading.Lock(), np
    model.options = types.MappingProxyType({"a": 1})
    model.data, model.names = Box([Box(k) for k in range(100)]), {"a", "b"}
    model.table = (lambda table: lambda k: table[k])(np.ones(3))
    assert list(model.state_dict()) == list(gradient_of(loss)(model)) == ["0.weight", "0.bias"]


def test_a_trace_notices_a_new_parameter_wherever_it_comes():
    class Model(nn.Layer):
        late = None

    model, gradient = Model(), gradient_of(lambda model: 1.0)
    model.flat, model.deep, model.long = Box(None), Box({"a": []}), [0] * 50
    names = []
    for name, change in {
        "late": lambda: setattr(Model, "late", np.ones(1)),
        "new": lambda: setattr(Model, "new", np.ones(1)),
        "flat.held.weight": lambda: setattr(model.flat, "held", nn.Embedding(1, 1)),
        "deep.held.a.0.weight": lambda: model.deep.held["a"].append(nn.Embedding(1, 1)),
        "long.50": lambda: model.long.append(np.ones(1)),
    }.items():
        assert sorted(gradient(model)) == sorted(names)
        change()
        names.append(name)
    assert sorted(gradient(model)) == sorted(names)


def test_hooks_that_close_over_all_the_layers_add_no_names():
    layers = [nn.Embedding(1, 1) for _ in range(70)]
    for layer in layers:
        layer.hook = lambda: layers
    model = nn.LayerList(layers)
    assert len(model.state_dict()) == len(checked(lambda model: model.named_sublayers())(model)) == 70


def test_layers_in_an_array_of_objects_and_in_a_set():
    grid = np.empty((1, 1), object)
    grid[0, 0] = block()
    assert list(Holding(grid).state_dict()) == ["part.0.0.weight", "part.0.0.bias"]
    with pytest.raises(ValueError, match="'part' is a set of layers"):
        Holding({block()}).state_dict()


def test_a_proxy_of_a_layer_is_that_layer():
    inner = block()
    model = Holding(weakref.proxy(inner)).eval()
    assert list(model.state_dict()) == ["part.0.weight", "part.0.bias"] and not inner.training


def test_loading_makes_a_cached_property():
    class Lazy(nn.Layer):
        @functools.cached_property
        def inner(self):
            return block()

    saved, loaded = Lazy(), Lazy()
    saved.inner
    loaded.load_state_dict(saved.state_dict())
    assert values(loaded) == values(saved) != {}


def test_a_state_dict_of_ones_own():
    class Renamed(nn.Layer):
        def __init__(self, scale):
            self.scale, self.skipped = np.float64(scale), np.ones(1)

        def state_dict(self):
            return {"gain": self.scale}

    model = Renamed(1)
    model.load_state_dict(Renamed(2).state_dict())
    assert dict(model.named_parameters()) == {"gain": 2} and model.skipped == 1
