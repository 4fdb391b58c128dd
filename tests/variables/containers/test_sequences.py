import collections

import numpy as np
import pytest

import sot
from sot import nn
from sot.testing import assert_same_as_python

GRID = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize("container", [list, tuple])
@pytest.mark.parametrize(
    ("where", "count"),
    [(slice(1, 3), 2), (slice(1, 3), 5), (slice(2, 8), 0), (slice(1, 5, 2), 2), (slice(None, None, -4), 3)],
)
def test_slice_assignment_changes_the_callers_list(container, where, count):
    @sot.check_no_breakgraph
    def overwrite(items, new, x):
        items[where.start : where.stop : where.step] = new
        return items[1] + x

    assert_same_as_python(overwrite, list(range(10)), container(range(-count, 0)), np.arange(3), breaks=0)


def test_extended_slice_assignment_of_the_wrong_length_raises(captured):
    def overwrite(items):
        items.append(1)
        items[::2] = [0]

    captured(overwrite, [1, 2, 3])


@pytest.mark.parametrize(
    "subscript",
    [
        lambda x: x[1],
        lambda x: x[..., 0],
        lambda x: x[None, :, None],
        lambda x: x[-1, -2],
        lambda x: x[::-1, 1::2, ::-3],
        lambda x: x[1, 2, -1],
    ],
)
def test_subscripts_of_a_tensor(subscript, backend):
    assert_same_as_python(subscript, GRID, breaks=0, backend=backend)


def from_sizes(x):
    rows, cols = np.shape(x)
    return x[: rows // 2, cols // 2 : cols]


def from_tensors(x):
    rows, cols = np.array(x.shape)
    return x[: rows // 2, cols // 2 : cols]


@pytest.mark.parametrize("corner", [from_sizes, from_tensors])
def test_forty_shapes_need_at_most_three_traces(corner, backend):
    jitted = sot.check_no_breakgraph(sot.jit(corner, backend=backend))
    for k in range(40):
        x = np.arange((k + 4) * (2 * k + 5)).reshape(k + 4, -1)
        np.testing.assert_array_equal(jitted(x), corner(x), strict=True)
    assert jitted.cache_info().traces <= 3
    assert jitted.cache_info().exits == 0


def test_a_string_is_sliced_indexed_and_joined(captured):
    captured(lambda s: (s[1:4], s[::-2], s[0] + s[-1], "-".join(s), s.join(["<", ">"])), "tensor")


def test_a_slice_argument_is_applied_to_a_new_array(captured):
    for part in (slice(1, 7, 2), slice(None, -2), slice(None, None, -1)):
        captured(lambda where: (np.arange(10) * 2)[where], part)


def test_a_layer_list_is_enumerated_indexed_and_sliced(backend):
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.layers = nn.LayerList([nn.Linear(4, 4) for _ in range(3)])

        def forward(self, x):
            for i, layer in enumerate(self.layers):
                x = self.layers[i // 2](x) + layer(x)
            for layer in self.layers[1:]:
                x = layer(x)
            return x

    net, x = Net(), np.ones((2, 4), np.float32)
    np.testing.assert_array_equal(sot.check_no_breakgraph(sot.jit(net, backend=backend))(x), net(x))


def test_a_list_of_slices_is_indexed_by_a_loop_variable(captured):
    def differences(x):
        where, total = [slice(None)] * x.ndim, 0.0
        for axis in range(x.ndim):
            where[axis] = slice(1, None)
            total += x[tuple(where)].sum()
            where[axis] = slice(None)
        return total

    captured(differences, GRID)


def test_a_tuple_that_contains_itself_is_made_once(captured, backend):
    def knot():
        whole = ([],)
        whole[0].append(whole)
        return whole

    whole = sot.jit(knot, backend=backend)()
    assert whole[0][0] is whole


@pytest.mark.parametrize("stack", [[1, 2.5, *range(40)], [2**70, *range(40)], list(range(40))])
def test_a_pop_loses_no_item_of_another_type(stack, backend):
    def drain(stack):
        total = 0
        while stack:
            total += stack.pop() + stack.pop(len(stack) // 2)
        return total

    assert_same_as_python(drain, stack, backend=backend)


@pytest.mark.parametrize("first", [0.5, np.ones(2)])
@pytest.mark.parametrize("cls", [list, collections.namedtuple("Pair", "x k")._make])
def test_an_item_among_tuples_keeps_its_class(first, cls, backend):
    def last(pairs):
        found = pairs[0]
        for pair in pairs:
            found = pair
        return found

    assert_same_as_python(last, [*((first, k) for k in range(50)), cls((first, 2))], backend=backend)


@pytest.mark.parametrize("items", [[None] * 50 + [1.5, 2], [1.5] * 50 + [None, 2], [None] * 50])
def test_an_item_that_was_none_is_checked(items, backend):
    def total(items):
        found = 0
        for item in items:
            if item is not None:
                found += item
        return found

    assert_same_as_python(total, items, backend=backend)


@pytest.mark.parametrize("width", [3, 50])
def test_tracing_leaves_inner_lists_alone_and_sees_changes_through_them(width, backend):
    def bump(grid, row):
        row[1] = 5.0
        total = 0.0
        for i in range(len(grid)):
            grid[i][0] += 1
            total += row[0] + grid[i][1]
        return total

    row, jitted = [1.0] * width, sot.check_no_breakgraph(sot.jit(bump, backend=backend))
    assert jitted([row] * 50, row) == sum(range(2, 52)) + 250
    assert row[:3] == [51.0, 5.0, 1.0]


def test_a_list_that_the_trace_changed_is_seen_from_inside_another(backend):
    def read(grid, row):
        row[0] = 5.0
        return sum(each[0] for each in grid)

    row, jitted = [1.0] * 3, sot.check_no_breakgraph(sot.jit(read, backend=backend))
    assert jitted([[1.0] * 3] * 50, row) == 50.0
    row[0] = 1.0
    assert jitted([row] * 50, row) == 250.0


def test_tracing_leaves_arrays_inside_tuples_alone(backend):
    def bump(pairs):
        for x, k in pairs:
            x += k
        return pairs[1][1]

    pairs = [(np.zeros(2), k + 1) for k in range(50)]
    assert sot.check_no_breakgraph(sot.jit(bump, backend=backend))(pairs) == 2
    assert [x[0] for x, _ in pairs] == list(range(1, 51))


def test_a_tuple_of_an_unknown_number_of_items(same):
    def pairs(a, b):
        return tuple(zip(a, b))[-1]

    same(pairs, list(range(50)), list(range(60)), breaks=0)


def test_starred_unpacking_of_a_long_list(captured):
    def split(items):
        first, *middle, last = items
        return first, middle, last

    captured(split, list(range(50)))


Row = collections.namedtuple("Row", "step loss")


def test_a_long_loop_may_collect_named_tuples_and_dicts(backend):
    def logged(x):
        rows, history = [], []
        for k, v in enumerate(x):
            rows.append(Row(k, v))
            history.append({"step": k, "loss": v * 2})
        return rows, history, sum(row.loss for row in rows)

    assert_same_as_python(logged, np.arange(50.0), breaks=0, backend=backend)


def test_a_collected_record_holds_the_very_array(backend):
    def logged(x):
        rows, history, state = [], [], x * 2
        for k in range(len(x)):
            rows.append(Row(k, state[k:]))
            history.append({"view": state[:k], "new": state + k})
            state[k] += 1
        return rows[-3:], history[-3:], rows[3].loss.sum()

    assert_same_as_python(logged, np.arange(50.0), breaks=0, backend=backend)


def test_a_dict_that_is_changed_after_it_is_collected_stays_one_object(same):
    def logged(x):
        history = []
        for v in x:
            history.append(entry := {"loss": v})
            entry["loss"] += 1
        return history

    same(logged, np.arange(50.0))


def test_a_long_list_looks_empty_to_a_key_that_reaches_it_through_another(backend):
    def by_distance(items, tables, which):
        items.sort(key=lambda item: abs(item - len(tables[which])))

    def sorted_by(function, which):
        items = [float(k) for k in range(50)]
        function(items, [*[[0.0] * 20] * 40, items], which)
        return items

    jitted = sot.check_no_breakgraph(sot.jit(by_distance, backend=backend))
    for which in (40, 3):
        assert sorted_by(jitted, which) == sorted_by(by_distance, which)
