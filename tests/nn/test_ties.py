import copy
import pickle

import numpy as np
import pytest

import sot
from sot import nn
from sot.testing import assert_same_as_python
from tests.nn.declarations import OWNERS, VIEWS, Leaf, Tied, X, draw, gradient_of, loss, slope, step, tied, values

each_view = pytest.mark.parametrize("view", VIEWS)
COPIERS = [copy.deepcopy, *(lambda x, k=k: pickle.loads(pickle.dumps(x, k)) for k in (0, 2, 4, 5))]


@each_view
def test_one_parameter_has_the_gradient_of_all_its_uses(view):
    gradient = gradient_of(loss)
    for owner in OWNERS:
        model = tied(owner, view)
        assert [name for name, _ in model.named_parameters()] == ["first"]
        found, expected = gradient(model), slope(lambda: loss(model), model.first)
        np.testing.assert_allclose(found["first"], expected, rtol=1e-5, atol=1e-6, err_msg=owner)
        np.testing.assert_array_equal(found["second.weight"], VIEWS[view](found["first"]), err_msg=owner)


@each_view
@pytest.mark.parametrize("swap", [False, True])
def test_a_step_updates_each_element_once(view, swap):
    model = tied("reshaped", view, swap)
    weight = model.second.weight if swap else model.first
    expected = weight - 0.01 * slope(lambda: loss(model), weight)
    sot.check_no_breakgraph(sot.jit(step, backend="native" if view == "slice" else "numpy"))(model)
    np.testing.assert_allclose(weight, expected, atol=1e-6)


@pytest.mark.parametrize("view", ["transpose", "flipped", "slice", "split axis"])
def test_a_tie_that_the_traced_function_makes(view):
    def tie_and_step(weight):
        weight = weight * 1 if view == "slice" else weight
        step(Tied(weight, VIEWS[view](weight)))
        return weight

    assert_same_as_python(tie_and_step, draw(3, 4), breaks=0, backend="numpy")


def test_a_trace_follows_the_place_of_a_view():
    flat, other, gradient = draw(8), draw(8), gradient_of(loss)
    for second in (other[:3], flat[:3], flat[1:4], other[1:4], flat[:6:2], flat[::3], draw(3)):
        model = Tied(flat, second)
        np.testing.assert_allclose(gradient(model)["first"], slope(lambda: loss(model), flat), rtol=1e-5, atol=1e-6)
    traces = gradient.cache_info().traces
    gradient(Tied(other, other[1:4]))
    assert gradient.cache_info().traces == traces


@pytest.mark.parametrize("parts", [np.s_[:5, 3:], np.s_[::2, 1::2]], ids=["overlapping", "interleaved"])
def test_views_of_which_none_holds_the_other(parts):
    flat = draw(8)
    model = Tied(flat[parts[0]], flat[parts[1]])
    twins, expected = [copier(model) for copier in COPIERS], flat - 0.01 * slope(lambda: loss(model), flat)
    for each in (model, *twins):
        step(each)
        np.testing.assert_allclose(each.first, expected[parts[0]], atol=1e-6)
        np.testing.assert_allclose(each.second.weight, expected[parts[1]], atol=1e-6)


def test_second_derivatives_through_a_tie():
    model = tied("new", "slice")

    def steepness(model):
        return (sot.grad(loss)(model)["first"] ** 2).sum()

    plain = sot.jit(steepness, backend="numpy")
    np.testing.assert_allclose(gradient_of(steepness)(model)["first"], slope(lambda: plain(model), model.first), 1e-4)


@each_view
@pytest.mark.parametrize("swap", [False, True])
def test_ties_survive_copies(view, swap):
    for owner in OWNERS:
        model = tied(owner, view, swap)
        before = values(model)
        for copier in COPIERS:
            twin = copier(copier(model))
            assert values(twin) == before
            (parameter,) = twin.parameters()
            parameter += 1
            assert values(twin) == {name: (np.array(value) + 1).tolist() for name, value in before.items()}
            assert (twin.first is twin.second.weight) == (view == "itself")
        assert values(model) == before


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize("swap", [False, True])
def test_what_is_copied_beside_a_model_keeps_its_parameters(copier, swap):
    model = nn.Sequential(tied("reshaped", "transpose", swap), Leaf(draw(2, 4)[:, :2]))
    model[0].second.owner = model
    twin, parameters = copier((model, model.parameters()))
    assert [id(x) for x in twin.parameters()] == [id(x) for x in parameters]
    assert twin[0].second.owner is twin


@pytest.mark.parametrize("copier", COPIERS)
def test_ties_between_two_models_survive(copier):
    weight = draw(3, 4)
    decoder, encoder = copier([Leaf(weight.T), Leaf(weight)])
    encoder.weight += 1
    assert (decoder.weight == weight.T + 1).all()


class Forgetful(Tied):
    def __getstate__(self):
        return {"state": {**vars(self), "cache": None}}

    def __setstate__(self, state):
        vars(self).update(state["state"])


@pytest.mark.parametrize("copier", COPIERS)
def test_a_state_of_ones_own_is_respected(copier):
    weight = draw(3, 4)
    model = Forgetful(weight, weight.T)
    model.cache = weight[0]
    twin = copier(model)
    assert twin.cache is None and len(twin.parameters()) == 1


def test_equal_models_have_equal_pickles():
    model = tied("new", "transpose")
    assert pickle.dumps(copy.deepcopy(model)) == pickle.dumps(copy.deepcopy(model))


@pytest.mark.parametrize(("view", "breaks"), [("itself", 0), ("transpose", None)])
def test_copies_under_jit(view, breaks):
    def shifted(model):
        twin = copy.deepcopy(copy.copy(model))
        twin.first += 1
        return twin(X), model(X)

    assert_same_as_python(shifted, tied("new", view), breaks=breaks, backend="numpy")


@each_view
def test_a_tie_loads_from_its_owner_alone(view):
    saved, loaded = tied("new", view), tied("columns", view)
    for state in (dict(saved.named_parameters()), saved.state_dict()):
        loaded.first[...] = 0
        loaded.load_state_dict(state)
        assert values(loaded) == values(saved)


def test_a_part_does_not_stand_for_the_whole():
    model = tied("new", "slice")
    with pytest.raises(ValueError, match="'first' is missing"):
        model.load_state_dict({"second.weight": model.second.weight})
