import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sot.graph import Layout
from sot.graph.layout import is_writable, shared_order


@st.composite
def views(draw):
    """A 2 x 3 x 4 array in any order, with some axes stepped, reversed or of size 1."""
    order = draw(st.permutations(range(3)))
    base = np.zeros([(4, 6, 8)[axis] for axis in order]).transpose(np.argsort(order))
    keys = [draw(st.sampled_from([slice(n), slice(None, None, 2), slice(None, None, -2), slice(1)])) for n in (2, 3, 4)]
    return base[tuple(keys)]


@given(st.lists(views(), min_size=2, max_size=2))
def test_the_shared_order_is_numpys(operands):
    result = np.add(*operands)
    order = shared_order(3, [Layout.of(x).order for x in operands])
    assert Layout.dense(result.shape, order) == Layout.of(result)


@given(views())
def test_a_layout_describes_its_array_and_a_plain_view_is_writable(array):
    assert Layout.of(array).describes(array)
    assert is_writable(array)


def test_an_array_that_overlaps_itself_is_not_writable():
    assert not is_writable(np.lib.stride_tricks.as_strided(np.zeros(9), (4, 3), (8, 8)))
