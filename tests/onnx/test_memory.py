"""Views, writes and aliases, through branches and loops."""

import numpy as np
import pytest

from tests.onnx.exported import Exported, check, refusal

X = np.arange(12.0).reshape(3, 4)


def through_views(x, n):
    corner, flat = x.T[1:][::-1, None, :2], x.reshape(-1)
    before, diagonal = corner.copy(), np.diagonal(x, 1)
    corner += n
    flat[n::5] *= -1
    x[n][x[0] > 1] = 7
    return before, corner, flat, diagonal


def overlapping(x, n):
    x[1:] += x[:-1]
    x[:] = x[::-1, ::-1]
    x[x > n] = x[x > n][::-1]


def swapped(x, n):
    front, back = x.copy(), np.zeros_like(x)
    for _ in range(n):
        back[1:] = front[:-1] + front[1:]
        front, back = back, front
    return front, back


def swapped_with_the_argument(x, n):
    front, back = x, np.zeros_like(x)
    for _ in range(n):
        back[1:] = front[:-1] + 1
        front, back = back, front
    return front


def either(x, n):
    y = x * 2
    chosen = x[0] if n > 1 else y[1]
    chosen += 100
    x[0, 0] = -1
    return chosen, y


def copied_on_one_path(x, n):
    if n % 2:
        x = x + 1
    x *= 3
    return x


def shrinking_view(x, n):
    rest = x.reshape(-1)
    while n > 0:
        rest[0] = -n
        rest, n = rest[2:], n - 1
    return rest


def joined_in_a_loop(x, n):
    a, b = x + 1, x + 2
    for i in range(n):
        a[i] += b[0]
        b = a
    return a, b


def kept_from_an_earlier_iteration(x, n):
    best = np.zeros(4)
    for i in range(n):
        row = x[i]
        if row.sum() > best.sum():
            best = row
        x[0] += 20
    return best


def fresh_each_time(x, n):
    y = x + 0
    for i in range(n):
        z = y * 2
        z[i] = y[0]
        y = z
        y += 1
    return y


def growing(x, n):
    y = x[0]
    for _ in range(n):
        y = np.concatenate([y, y[y % 2 == 0] + 1])
    return y


def found_in_a_loop(x, n):
    for row in x:
        if row[0] > n:
            break
    row[1] = -5
    return row


def flattened_copy(x, n):
    flat = x.T.reshape(-1)
    flat[n] = -1
    return flat


@pytest.mark.parametrize(
    "fn",
    [
        *(through_views, overlapping, swapped, swapped_with_the_argument, either, copied_on_one_path, shrinking_view),
        *(joined_in_a_loop, kept_from_an_earlier_iteration, fresh_each_time, growing, found_in_a_loop, flattened_copy),
    ],
)
def test_one_model_serves_every_path(fn):
    model = Exported(fn, X, 2)
    for n in range(3):
        model.check(X, n).check(-X, n)


@pytest.mark.parametrize("fn", [swapped, fresh_each_time])
def test_arrays_that_nothing_else_sees_travel_by_value(fn):
    assert "Range" not in Exported(fn, X, 2, dynamic_axes={"x": {1: "width"}}).ops


def test_a_concatenation_is_one_node():
    assert check(lambda x: np.concatenate([x, -x, x], 1), X).ops == ["Neg", "Concat", "Identity"]


def test_a_write_that_may_reach_a_copy_or_the_original_is_refused():
    def through_a_reshape(x):
        flat = x[:, 1:].reshape(-1)
        flat[0] = 1  # here

    def under_a_reshape(x):
        flat = x[:, ::2].reshape(-1)
        x[0] = 1  # here
        return flat

    assert "a view or a copy" in refusal(through_a_reshape, X)
    assert "a view or a copy" in refusal(under_a_reshape, X)


def test_a_write_to_an_array_in_a_list_is_refused():
    def snapshots(x, n):
        states = []
        for _ in range(n):
            x += 1  # here
            states.append(x)
        return np.stack(states)

    def copies(x, n):
        states = []
        for _ in range(n):
            x += 1
            states.append(x.copy())
        return np.stack(states)

    assert "a list may hold" in refusal(snapshots, X, 9)
    check(copies, X, 9).check(X, 2)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("steps", [(2, 1), (1, 3), (-3, -2), (-1, -2), (2, -1), (3, 2)])
def test_a_copy_between_uneven_strides_reads_what_numpys_does(steps, masked):
    def copied(x, i, j, mask):
        target, source = x[i :: steps[0]][: len(mask)], x[j :: steps[1]][: len(mask)]
        np.copyto(target, source, where=mask if masked else True)

    x, rng = np.arange(60.0), np.random.default_rng(0)
    model = Exported(copied, x, 30, 30, np.ones(4, bool), dynamic_axes={"mask": {0: "n"}})
    for _ in range(60):
        model.check(x, *rng.integers(26, 34, 2).tolist(), rng.random(rng.integers(9)) < 0.8)


@pytest.mark.parametrize("order", "CF")
def test_a_copy_between_a_row_and_a_column(order):
    def crossed(x, i, j):
        x[:, i] = x[j]
        x[i, ::-1] = x[::-1, j]

    x = np.arange(16.0).reshape(4, 4).copy(order)
    model = Exported(crossed, x, 0, 0)
    for i, j in np.ndindex(4, 4):
        model.check(x, i, j)


def test_an_uneven_copy_from_an_array_that_a_branch_chose_is_refused():
    def chosen(x, y):
        x[::2] = (x if x[0] > 0 else y)[:3]  # here

    assert "may overlap" in refusal(chosen, np.arange(6.0), np.arange(6.0))


def test_a_write_that_may_change_its_own_mask_is_refused():
    def marked(x, y):
        mask = y
        for _ in range(int(x.sum())):
            np.copyto(x[1:], False, where=mask[:-1])  # here
            mask = x

    assert "its own mask" in refusal(marked, np.ones(6, bool), np.ones(6, bool))
