"""Random draws: their operators, opsets, distributions and seeds."""

import numpy as np
import pytest

from tests.onnx.exported import Exported, RunFailed, check, onnx, refusal

X = np.zeros((200, 100))
rng = np.random.default_rng(1)
#: A draw in the shape of `x`, its operator, its mean and its deviation.
DRAWS = [
    (lambda x: np.random.normal(2, 0.5, x.shape), "RandomNormal", 2, 0.5),
    (lambda x: np.random.normal(0.1, 0.3, size=[x.shape[0], 100]), "RandomNormal", 0.1, 0.3),
    (lambda x: np.random.randn(len(x), 100), "RandomNormal", 0, 1),
    (lambda x: np.random.standard_normal(x.shape), "RandomNormal", 0, 1),
    (lambda x: rng.normal(-3, 2, x.shape), "RandomNormal", -3, 2),
    (lambda x: rng.standard_normal(x.shape, dtype=np.float32), "RandomNormal", 0, 1),
    (lambda x: np.random.default_rng().normal(x + 4, 2), "RandomNormal", 4, 2),
    (lambda x: np.random.uniform(-1, 5, x.shape), "RandomUniform", 2, 6 / 12**0.5),
    (lambda x: np.random.rand(*x.shape), "RandomUniform", 0.5, 1 / 12**0.5),
    (lambda x: np.random.random(x.shape), "RandomUniform", 0.5, 1 / 12**0.5),
    (lambda x: rng.random(x.shape, np.float32), "RandomUniform", 0.5, 1 / 12**0.5),
    (lambda x: rng.uniform(0.1, 0.7, x.shape), "RandomUniform", 0.4, 0.6 / 12**0.5),
    (lambda x: rng.integers(-1, 2, x.shape), "RandomUniform", 0, (2 / 3) ** 0.5),
    (lambda x: np.random.randint(2, size=x.shape), "RandomUniform", 0.5, 0.5),
]


@pytest.mark.parametrize(("fn", "op", "mean", "deviation"), DRAWS)
@pytest.mark.parametrize(("opset", "dynamic"), [(7, False), (None, False), (9, True), (None, True)])
def test_distribution(fn, op, mean, deviation, opset, dynamic):
    model = Exported(fn, X, opset=opset, seed=0, dynamic_axes={"x": {0: "n"}} if dynamic else None)
    assert {"ConstantOfShape", f"{op}Like"} <= set(model.ops) if dynamic else op in model.ops
    x = X[:150] if dynamic else X
    (drawn,) = model(x)
    assert (drawn.shape, drawn.dtype) == (x.shape, fn(x).dtype)
    assert drawn.mean() == pytest.approx(mean, abs=0.04 * deviation)
    assert drawn.std() == pytest.approx(deviation, rel=0.03)


def test_mean_and_scale_are_attributes():
    (node,) = (n for n in Exported(DRAWS[0][0], X, seed=1).nodes() if n.op_type == "RandomNormal")
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    assert attributes.pop("seed") > 0
    assert attributes == {"mean": 2, "scale": 0.5, "shape": [200, 100], "dtype": onnx.TensorProto.DOUBLE}


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("fn", "shape"),
    [(lambda s: np.random.normal(1, 2, s), (5, 1)), (lambda s: rng.standard_normal([3, s[0]]), (3, 5))],
)
def test_a_shape_from_a_tensor(fn, shape, dtype):
    model = Exported(fn, np.array([2, 3], dtype), opset=9)
    assert model(np.array([5, 1], dtype))[0].shape == shape
    assert "ConstantOfShape gives a draw a shape" in refusal(fn, np.array([2, 3], dtype), opset=8)


def test_parameters_may_be_inputs():
    model = Exported(lambda mean, scale: (np.random.normal(mean, scale, 9000), rng.normal()), 0.0, 1.0, seed=0)
    many, one = model(10.0, 0.1)
    assert (many.mean(), many.std(), one.shape) == (pytest.approx(10, abs=0.01), pytest.approx(0.1, rel=0.05), ())
    with pytest.raises(RunFailed, match="scale < 0"):
        model(0.0, -1.0)


def test_a_seed_repeats_a_model_and_keeps_its_draws_independent():
    def draws(n):
        rows = np.empty((n, 4000))
        for i in range(n):
            rows[i] = np.random.randn(4000)
        return np.vstack([rows, np.random.randn(4000), np.random.randn(4000), np.random.rand(4000)])

    first, again, other = (Exported(draws, 3, seed=seed)(3)[0] for seed in (7, 7, 8))
    np.testing.assert_array_equal(first, again)
    assert abs(np.corrcoef(np.vstack([first, other])) - np.eye(12)).max() < 0.07


def test_exporting_draws_nothing():
    own = np.random.default_rng(3)
    states = lambda: (str(np.random.get_state()), np.random.get_state()[1].tolist(), own.bit_generator.state)
    before = states()
    Exported(lambda x: np.sort(np.random.normal(x) + own.uniform(x, 1) + own.integers(3, size=100)), X, seed=1)
    assert states() == before


def test_other_distributions_are_refused():
    assert "poisson() has no ONNX form" in refusal(lambda x: rng.poisson(x), X)


def several(x):
    own = np.random.default_rng(7)
    order = np.arange(3)
    own.shuffle(order)
    return (
        x[order] @ own.normal(size=(4, 600)) + own.poisson(3.0),
        own.choice(9, 2),
        own.uniform(x, x + 1),
        own.random(),
    )


def in_each_iteration(x):
    for _ in range(50):
        x = x * 0.5 + np.random.default_rng(1).random(4)
    return x


@pytest.mark.parametrize(
    "fn",
    [
        several,
        in_each_iteration,
        lambda x: np.random.default_rng(5).normal(x + 4, 2),
        lambda x: x + np.random.RandomState(3).randn(*x.shape),
        lambda x: x + np.random.Generator(np.random.Philox(np.random.SeedSequence([1, 2]))).integers(9, size=4),
        lambda x: x + np.random.default_rng(np.random.default_rng(seed=2)).random(),
        lambda x: x + np.random.default_rng(0).random(4) if x.sum() > 0 else x,
    ],
)
def test_a_generator_that_the_function_seeds_gives_numpys_values(fn):
    x = np.arange(12.0).reshape(3, 4)
    check(fn, x).check(x + 1).check(-x)


def test_seeded_draws_that_only_the_run_could_make_are_refused():
    def looped(x):
        own = np.random.default_rng(0)
        for _ in range(50):
            x = x + own.random()  # here
        return x

    def on_one_path(x):
        own = np.random.default_rng(0)
        if x.sum() > 0:
            x = x + own.random()  # here
        return x + own.random()

    def chosen(x):
        own = np.random.default_rng(0) if x.sum() > 0 else np.random.default_rng(1)
        return x + own.random()  # here

    def globally(x):
        np.random.seed(0)  # here
        return x + np.random.rand()

    for fn in (looped, on_one_path, chosen):
        assert "a branch or a loop" in refusal(fn, X)
    assert "seed" in refusal(globally, X)
    assert "a seed that depends" in refusal(lambda seed: np.random.default_rng(seed).random(), 3)
    assert "depend" in refusal(lambda x: np.random.default_rng(0).random(x.shape), X, dynamic_axes={"x": {0: "n"}})
    assert "depend" in refusal(lambda x: np.random.default_rng(0).permutation(x), X)


@pytest.mark.parametrize(
    "make", [np.random.default_rng, lambda: np.random.default_rng(None), lambda: np.random.default_rng(rng)]
)
def test_a_generator_with_no_seed_draws_afresh(make):
    model = Exported(lambda x: x + make().random(x.shape), X)
    assert not np.array_equal(model(X)[0], model(X)[0])
