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
def test_forty_shapes_need_at_most_three_traces(corner):
    jitted = sot.check_no_breakgraph(sot.jit(corner, backend="numpy"))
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


def test_a_layer_list_is_enumerated_indexed_and_sliced():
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
    np.testing.assert_array_equal(sot.check_no_breakgraph(sot.jit(net, backend="numpy"))(x), net(x))


def test_a_list_of_slices_is_indexed_by_a_loop_variable(captured):
    def differences(x):
        where, total = [slice(None)] * x.ndim, 0.0
        for axis in range(x.ndim):
            where[axis] = slice(1, None)
            total += x[tuple(where)].sum()
            where[axis] = slice(None)
        return total

    captured(differences, GRID)


def test_a_tuple_that_contains_itself_is_made_once(captured):
    def knot():
        whole = ([],)
        whole[0].append(whole)
        return whole

    whole = sot.jit(knot, backend="numpy")()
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
