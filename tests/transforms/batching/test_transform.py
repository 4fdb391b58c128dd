import functools
import math

import numpy as np
import pytest

import sot
from sot.graph import Op

RNG = np.random.default_rng(0)
W, SQUARE, TABLE = RNG.normal(size=(5, 4)), RNG.normal(size=(5, 5)) + 3 * np.eye(5), RNG.normal(size=(7, 3))
ROWS, MATRICES, SCALARS = RNG.normal(size=(11, 5)), RNG.normal(size=(11, 5, 5)), RNG.uniform(1, 9, 11)
LABELS = RNG.integers(-4, 4, 11)


def graph_of(fn, *args):
    """Calls it in one graph with no side exit, and gives that and the result."""
    graphs = []

    def keep(graph):
        graphs.append(graph)
        return sot.backends.resolve("numpy")(graph)

    jitted = sot.check_no_breakgraph(sot.jit(fn, backend=keep))
    result = jitted(*args)
    assert jitted.cache_info().exits == 0
    return graphs[-1], result


def assert_equals_loop(fn, *args, backend="numpy"):
    mapped = sot.check_no_breakgraph(sot.jit(sot.vmap(fn), backend=backend))
    given, own = [x.copy() for x in args], [x.copy() for x in args]
    got, rows = mapped(*given), [fn(*each) for each in zip(*own)]
    columns = zip(*rows) if type(got) is tuple else [rows]
    for actual, column in zip(got if type(got) is tuple else [got], columns, strict=True):
        np.testing.assert_allclose(actual, np.stack(column), rtol=1e-9, atol=1e-12, strict=True)
        assert actual.flags.c_contiguous and not any(np.shares_memory(actual, x) for x in given)
    for after, expected in zip(given, own):
        np.testing.assert_allclose(after, expected)
    assert mapped.cache_info().exits == 0


def newton(a):
    x = a
    while abs(x * x - a) > 1e-12:
        x = 0.5 * (x + a / x)
    return x


def filled(x):
    out = np.zeros((3, 4))
    out[0] = x @ W
    out[1, ::2] = x[:2]
    out[2, 1] = x.sum()
    first = out[0, 0]
    out *= 2
    return out, first


def recurrent(x):
    h = np.zeros(5)
    for t in range(20):
        h = np.tanh(SQUARE @ h + x * t)
    return h


def history(x):
    out, h, scale = np.empty((9, 5)), x, 1.0
    for t in range(9):
        h, scale = np.tanh(h @ SQUARE), scale / 2
        if h[0] > 0:
            h = h * scale
        out[t] = h
    return out, scale


def between_products(x):
    h = x @ SQUARE
    view = h[1:3]
    while h.sum() < 4:
        h += 1
    y = h @ W
    view[0] = 7
    return y, h @ W


def selected(x):
    h = x @ SQUARE
    kept = h[h > 0]
    return (h @ W) * kept.sum() + len(kept)


def shared_table(x):
    table = np.zeros((5, 5))
    for k in range(5):
        table[k, k] = k
    return table @ x


def table_changed_later(x):
    table = np.ones((5, 5))
    before = table @ x
    table[0] = 3
    return before, table @ x


def in_place(x):
    x *= 2
    return x.sum()


def in_place_with_two_types(x):
    x[0] = 1
    return np.float32(1) if x[1] > ROWS[0, 1] - 0.1 else x[1]


def listed(x):
    items = []
    for k in range(10):
        items.append(x[k % 5] * k)
    return np.array(items)[:5] @ W


def scattered(x, label):
    out = np.zeros(5)
    out[label] = 2.0
    np.add.at(out, np.argsort(x)[:3], x[:3])
    return out @ W


def checked(x):
    h = x @ W
    if h[0] > 1e9:
        raise ValueError("too large")
    return h


ON_ROWS = {
    "identity": lambda x: x,
    "constant": lambda x: (1.5, W),
    "twice": lambda x: (lambda y: (y, y))(x + 1),
    "layer": lambda x: np.tanh(x @ W).sum() + (SQUARE @ x).max(),
    "along axes": lambda x: (np.cumsum(x), x.argmax(), x.std(), (x > 0).any()),
    "outer": lambda x: np.outer(x, x).T.reshape(-1)[::2],
    "broadcast": lambda x: np.broadcast_to(x, (2, 5)),
    "joined": lambda x: np.concatenate([x, x @ W])[::-1],
    "complex": lambda x: (np.fft.rfft(x).imag, np.sort(x)),
    "solve": lambda x: np.linalg.solve(SQUARE, x),
    "gather": lambda x: TABLE[(x > 0).astype(int)].T @ W,
    "numbers": lambda x: (x @ W) * (float(x[0]) * 2.0 - 1.0) + math.sin(x[1]),
    "two types": lambda x: 0 if x[0] < 0 else x[0],
    "two layouts": lambda x: np.outer(x, x + 1).T if x[0] < 0 else np.outer(x, x),
    **{fn.__name__: fn for fn in (filled, recurrent, history, between_products, selected, shared_table)},
    **{fn.__name__: fn for fn in (table_changed_later, in_place, in_place_with_two_types, listed, checked)},
}


@pytest.mark.parametrize("name", ON_ROWS)
def test_a_function_of_rows_equals_the_loop(name, backend):
    assert_equals_loop(ON_ROWS[name], ROWS, backend=backend)


@pytest.mark.parametrize("name", ON_ROWS)
def test_a_batch_of_one_equals_the_loop(name):
    assert_equals_loop(ON_ROWS[name], ROWS[:1] ** 2)


ON_MATRICES = {
    "products": lambda a, x: (a @ x, x @ a, a @ a, a @ W, W.T @ a, x @ x, W[:, 0] @ a, a.T @ W[:, 0]),
    "stacks": lambda a, x: (MATRICES @ x, x @ MATRICES, a @ MATRICES, MATRICES @ a),
    "solvers": lambda a, x: (np.linalg.solve(a, x), np.linalg.inv(a), np.linalg.det(a), np.linalg.solve(a, W)),
    "factors": lambda a, x: (*np.linalg.eigh(a + a.T), np.linalg.cholesky(a @ a.T), *np.linalg.slogdet(a)),
    "axes": lambda a, x: (np.sort(a, axis=0), np.fft.fft(a.T, 4, 0), a.max(0), a[[0, 2], [1, 1]], a[:, [3, 0]]),
    "no rule": lambda a, x: (np.linalg.qr(a)[1] @ W, np.median(x @ W)),
}


@pytest.mark.parametrize("name", ON_MATRICES)
def test_a_function_of_matrices_equals_the_loop(name, backend):
    assert_equals_loop(ON_MATRICES[name], MATRICES, ROWS, backend=backend)


def test_indices_may_differ_between_examples(backend):
    assert_equals_loop(lambda x, label: (x @ W)[label] + TABLE[label, 0], ROWS, LABELS, backend=backend)
    assert_equals_loop(scattered, ROWS, LABELS, backend=backend)


def test_a_loop_may_end_by_the_data(backend):
    assert_equals_loop(newton, SCALARS, backend=backend)


def products_in(block):
    return [[x.array.ndim for x in node.inputs] for node in block.walk() if node.op is Op.MATMUL]


def test_a_product_with_a_shared_matrix_is_one_for_all_examples():
    for fn in (ON_ROWS["layer"], recurrent, shared_table, checked):
        graph, _ = graph_of(sot.vmap(fn), ROWS)
        assert products_in(graph.body) and all(ranks == [2, 2] for ranks in products_in(graph.body))


def test_array_work_around_a_product_needs_no_loop():
    graph, _ = graph_of(sot.vmap(lambda x: np.tanh(np.exp(x) @ W).sum()), ROWS)
    assert not any(node.op is Op.LOOP for node in graph.walk())


def test_what_has_no_rule_is_one_loop_with_no_python():
    graph, _ = graph_of(sot.vmap(newton), SCALARS)
    assert [node.op for node in graph.body.nodes].count(Op.LOOP) == 1
    assert not any(node.op in sot.graph.nodes.CALLS for node in graph.walk())


def test_every_primitive_has_a_rule_or_a_reason():
    from sot.transforms.batching.rules import RULES, WITHOUT_RULE

    assert sorted([*RULES, *WITHOUT_RULE], key=str) == sorted(Op, key=str)


def loss(w, x, label):
    h = np.tanh(np.tanh(x @ SQUARE) @ w)
    return np.log(np.exp(h).sum()) - h[label]


def test_gradients_for_each_example(backend):
    each = sot.check_no_breakgraph(sot.jit(sot.vmap(sot.grad(loss), (None, 0, 0)), backend=backend))
    one = sot.grad(sot.jit(loss, backend="numpy"))
    np.testing.assert_allclose(each(W, ROWS, LABELS), np.stack([one(W, *pair) for pair in zip(ROWS, LABELS)]))


@pytest.mark.parametrize("name", ["layer", "recurrent", "between_products", "selected", "filled", "history", "solve"])
def test_the_gradient_of_a_batch_is_that_of_its_examples(name):
    def first(x):
        result = ON_ROWS[name](x)
        return np.sum(np.sin(result[0] if type(result) is tuple else result))

    one = sot.grad(sot.jit(first, backend="numpy"))
    expected = np.stack([one(x) for x in ROWS])
    whole = sot.grad(sot.jit(lambda xs: sot.vmap(first)(xs).sum(), backend="numpy"))
    np.testing.assert_allclose(whole(ROWS), expected, atol=1e-10)
    np.testing.assert_allclose(graph_of(sot.vmap(one), ROWS)[1], expected, atol=1e-10)


@pytest.mark.parametrize("name", ["layer", "recurrent", "between_products", "selected", "two types", "in_place"])
def test_it_nests_with_itself(name, backend):
    fn = ON_ROWS[name]

    def first(x):
        result = fn(x)
        return result[0] if type(result) is tuple else result

    expected = np.stack([np.stack([first(x) for x in rows]) for rows in MATRICES.copy()])
    nested = sot.check_no_breakgraph(sot.jit(sot.vmap(sot.vmap(first)), backend=backend))
    np.testing.assert_allclose(nested(MATRICES.copy()), expected, atol=1e-10)


@sot.custom_jvp
def doubled_slope(x):
    return np.sin(x)


doubled_slope.defjvp(lambda xs, dxs: (np.sin(xs[0]), 2 * np.cos(xs[0]) * dxs[0]))


def guarded(x):
    h = doubled_slope(x @ W) * sot.stop_gradient(x[0])
    while (h * h).sum() > 0.1:
        h = h / 2
    return np.sum(np.where(x == 0, 1, np.sin(x) / x)) * np.sum(h**3)


@pytest.mark.parametrize("fn", [ON_ROWS["layer"], guarded])
def test_it_nests_with_every_derivative(fn, backend):
    def on(function):
        return sot.jit(function, backend=backend)

    rows = ROWS[:9]
    gradient, hessian = (transform(sot.jit(fn, backend="numpy")) for transform in (sot.grad, sot.hessian))
    gradients, hessians = (np.stack([each(x) for x in rows]) for each in (gradient, hessian))
    slopes = np.sum(gradients * rows[::-1], axis=1)
    close = functools.partial(np.testing.assert_allclose, atol=1e-9)
    close(sot.check_no_breakgraph(on(sot.vmap(hessian)))(rows), hessians)
    close(sot.check_no_breakgraph(on(sot.vmap(lambda x, dx: sot.jvp(fn, (x,), (dx,))[1])))(rows, rows[::-1]), slopes)
    close(sot.check_no_breakgraph(on(sot.vmap(lambda x: sot.vjp(fn, x)[1](1.0)[0])))(rows), gradients)
    close(sot.jvp(sot.vmap(on(fn)), (rows,), (rows[::-1].copy(),))[1], slopes)
    close(np.einsum("iij->ij", sot.jacobian(sot.vmap(on(fn)))(rows)), gradients)
    close(np.einsum("ijik->ijk", sot.hessian(on(lambda xs: sot.vmap(fn)(xs).sum()))(rows)), hessians)
    close(sot.vmap(sot.vjp(on(fn), rows[0])[1])(SCALARS)[0], np.outer(SCALARS, gradients[0]))


def test_scipy_solves_for_all_examples_at_once(backend):
    linalg = pytest.importorskip("scipy.linalg")

    def solved(x):
        y = linalg.lu_solve(linalg.lu_factor(SQUARE), linalg.solve_triangular(SQUARE, x, trans=1))
        return linalg.solve(SQUARE + y[0], linalg.cho_solve(linalg.cho_factor(SQUARE @ SQUARE.T), y))

    assert_equals_loop(solved, ROWS, backend=backend)
    graph, _ = graph_of(sot.vmap(solved), ROWS)
    outside_loops = {node.fn.__name__.split(".")[-1] for node in graph.body.nodes if node.op is Op.CALL}
    assert outside_loops == {"lu_factor", "lu_solve", "solve_triangular", "cho_factor", "cho_solve"}
