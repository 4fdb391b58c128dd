"""Strides, memory order, byte order, writability and array subclasses."""

import numpy as np

from tests.conformance.observing import outcome_of


def _order(a):
    """The array with its contiguity flags and strides."""
    return a, a.flags.c_contiguous, a.flags.f_contiguous, a.strides


def case_strided_and_reversed_after_contiguous(jit):
    """Arrays of one shape and type may have any stride, including a negative one."""

    def f(x):
        return x * 2.0 + np.arange(x.size), x.argmax()

    g = jit(f)
    base = np.arange(3003.0)
    return [g(x) for x in (base[:1001], base[1:1002], base[::3], base[1000::-1], base[::-3])]


def case_writes_through_a_strided_view_touch_nothing_else(jit):
    """An in-place update of a view leaves the gaps and margins of its base alone."""

    def f(v):
        v *= -1
        v += 7

    g = jit(f)
    seen = []
    for rows, cols in ((slice(1, 34), slice(1, 32)),) * 2 + ((slice(65, 0, -2), slice(3, 65, 2)),):
        base = np.arange(67 * 67, dtype=np.int32).reshape(67, 67)
        g(base[rows, cols])
        seen.append(base)
    return seen


def case_fortran_input_gives_fortran_output(jit):
    """An elementwise result follows the memory order of its input."""

    def f(m):
        return np.sqrt(m) * 2.0 + 1.0

    g = jit(f)
    c = np.arange(20.0).reshape(4, 5)
    inputs = (c, c, np.asfortranarray(c), np.asfortranarray(c), c.T, c.T[::2], c[::-1])
    return [_order(g(m)) for m in inputs]


def case_result_order_for_mixed_and_permuted_inputs(jit):
    """Mixed C and F operands give C order, and a shared axis permutation is kept."""

    def f(a, b):
        return a + b

    g = jit(f)
    c = np.arange(24.0).reshape(2, 3, 4)
    fortran = np.asfortranarray(c)
    permuted = np.arange(24.0).reshape(3, 4, 2).transpose(2, 0, 1)
    pairs = ((c, fortran), (fortran, c), (permuted, permuted), (fortran, np.arange(4.0)))
    return [_order(g(a, b)) for a, b in pairs + pairs]


def case_copies_and_like_constructors_choose_their_order(jit):
    """The copy method gives C order, while np.copy, astype and zeros_like keep the input's."""

    def f(m):
        return m.copy(), np.copy(m), m.astype(np.float32), np.zeros_like(m), m.copy(order="F")

    g = jit(f)
    c = np.arange(6.0).reshape(2, 3)
    return [[_order(r) for r in g(m)] for m in (c, c, np.asfortranarray(c), np.asfortranarray(c))]


def case_reshape_is_a_view_only_when_the_layout_allows(jit):
    """A write through reshape reaches a C-ordered input but not an F-ordered one."""

    def f(m):
        flat = m.reshape(-1)
        flat[1] = -1.0
        return flat, m.ravel(order="K") + 0, m.reshape(2, 6, order="F") + 0

    g = jit(f)
    seen = []
    for order in "CCFFC":
        m = np.arange(12.0).reshape(3, 4).copy(order=order)
        result = g(m)
        seen.append((result, m, np.shares_memory(result[0], m)))
    return seen


def case_unaligned_input(jit):
    """Arrays that start at a misaligned address are read and written correctly."""

    def f(x):
        x += 1.0
        return x * x, x.sum()

    g = jit(f)
    seen = []
    for offset in (0, 0, 1, 3, 4):
        raw = np.zeros(1002).view(np.uint8)
        x = raw[offset : offset + 8 * 1001].view(np.float64)
        x[:] = np.arange(1001)
        seen.append((g(x), raw))
    return seen


def case_byte_swapped_input(jit):
    """Non-native byte order is honoured on reads and kept on in-place writes."""

    def f(x):
        x += 2
        return x * 3, x.max(), x[1], x.copy()

    g = jit(f)
    seen = []
    for dtype in ("<f8", "<f8", ">f8", ">f8", "<i4", ">i4", ">u2"):
        x = np.arange(1001).astype(dtype)
        result = g(x)
        seen.append((result, x.tobytes(), result[0].dtype.str, result[3].dtype.str))
    return seen


def case_read_only_input(jit):
    """A read-only array can be read, refuses writes, and its views stay read-only."""

    def f(x, write):
        y = x + 1.0
        if write:
            x[:] = y
        return y, x[1:]

    g = jit(f)
    seen = []
    for writeable, write in ((True, True), (True, True), (False, True), (True, False), (False, False)):
        x = np.arange(4.0)
        x.flags.writeable = writeable
        r = outcome_of(g, x, write)
        seen.append((r, x, isinstance(r, tuple) and [a.flags.writeable for a in r]))
    return seen


def case_zero_stride_and_windowed_inputs(jit):
    """Broadcast and sliding-window views are read like the arrays they stand for."""

    def f(m):
        return m * 2 + 1, m.sum(axis=0), m.sum(), m.size

    g = jit(f)
    dense = np.arange(1001 * 3).reshape(1001, 3)
    inputs = (
        dense,
        dense,
        np.broadcast_to(np.arange(3), (1001, 3)),
        np.broadcast_to(np.arange(1001)[:, None], (1001, 3)),
        np.broadcast_to(7, (1001, 3)),
        np.lib.stride_tricks.sliding_window_view(np.arange(1003), 3),
    )
    results = [g(m) for m in inputs]
    return results, [r[0].flags.writeable for r in results]


def case_masked_array_after_plain_array(jit):
    """A masked array keeps its mask, and masked items stay out of reductions."""

    def f(x):
        y = x * 2.0 + 1.0
        return y, y.sum(), y.max()

    g = jit(f)
    data = np.array([1.0, 1e6, 3.0, 4.0])
    masked = np.ma.array(data, mask=[False, True, False, False])
    seen = []
    for x in (data, data, masked, masked, data):
        y, total, top = g(x)
        seen.append((type(y).__name__, np.ma.filled(y, -1.0), np.ma.getmaskarray(y), total, top))
    return seen


def case_subclass_overrides_are_honoured(jit):
    """A subclass keeps its type, its attributes and its own operators."""

    class Tagged(np.ndarray):
        def __array_finalize__(self, source):
            self.tag = getattr(source, "tag", None)

        def __sub__(self, other):
            return np.abs(np.subtract(self, other))

    def f(x):
        return (x - 2.0) * 3.0

    g = jit(f)
    plain = np.arange(4.0)
    tagged = plain.view(Tagged)
    tagged.tag = "metres"
    results = [g(x) for x in (plain, plain, tagged, tagged, plain)]
    return [(type(r).__name__, getattr(r, "tag", "none"), np.asarray(r)) for r in results]


def case_non_numeric_and_non_array_inputs(jit):
    """Lists, strings, objects and time spans follow their own rules for + and slicing."""

    def f(x):
        return x[1:] + x[:-1]

    g = jit(f)
    inputs = (
        np.array([1, 2, 3]),
        [1, 2, 3],
        (1, 2, 3),
        np.array(["a", "bc", "d"]),
        np.array([2**63, 2**63, 0.5], dtype=object),
        np.array([1, "NaT", 3], dtype="m8[s]"),
    )
    results = [g(x) for x in inputs + inputs]
    return [(type(r).__name__, str(np.asarray(r).dtype), np.asarray(r).tolist()) for r in results]
