"""The cotangents of one block's values.

A root's cotangent is an expression for as long as whole arrays are added to it, so that it fuses. It becomes a
*shadow*, a buffer in the root's layout that takes the root's views, once a part or a loop must be added.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import INT, ArrayType, Layout, Node, ObjectType, Op, Operand, Value, type_of
from sot.graph.attrs import ScatterAttrs
from sot.graph.layout import is_one
from sot.graph.nodes import CALLS
from sot.ops import Sym
from sot.ops.sym import dtype_of, is_array, shape_of
from sot.transforms.autodiff.emitter import axis_order
from sot.transforms.autodiff.precision import are_many, doubled, dtype_for
from sot.transforms.autodiff.replay import Replay
from sot.transforms.autodiff.tape import keep, keep_reference

if TYPE_CHECKING:
    from sot.transforms.autodiff.sequels import Sequel


_MOST_COORDINATES = 4


def sizes_of(operand: Operand) -> tuple[Operand, ...]:
    kind = type_of(operand)
    return kind.shape if isinstance(kind, ArrayType) else ()


def blank_list(length: int) -> list[Any]:
    """The shadow of a list, which has None for each item that has no cotangent yet."""
    return [None] * length


def covers_all(view: Node) -> bool:
    """Whether a view has each element of its input once."""
    if view.op is not Op.VIEW:
        return view.op in (Op.TRANSPOSE, Op.RESHAPE)
    letters = view.as_view.axes.replace("n", "")
    return all(letter == ":" or (letter == "i" and is_one(n)) for letter, n in zip(letters, sizes_of(view.inputs[0])))


def _summed(x: Any, axes: tuple[int, ...], dtype: np.dtype[Any] | None, *, keepdims: bool) -> Any:
    """Each coordinate of a table of vectors gets a sum of its own, so that the lanes run along a long axis."""
    *others, last = x.shape
    is_table = sum(not is_one(size) for size in others) > len(axes) and x.ndim - 1 not in axes
    if not (is_table and type(last) is int and 1 < last <= _MOST_COORDINATES):
        return np.sum(x, axis=axes, dtype=dtype, keepdims=keepdims)
    return np.stack([np.sum(x[..., k], axis=axes, dtype=dtype, keepdims=keepdims) for k in range(last)], axis=-1)


class Cotangents:
    """An array's is kept in its root's home. A scalar's is summed where it arises, and handed outwards."""

    def __init__(self, replay: Replay, parent: Cotangents | None) -> None:
        self.replay, self.parent = replay, parent
        self.g, self.region, self.activity = replay.g, replay.region, replay.plan.activity
        #: Each broadcasts to the shape of its value.
        self.sums: dict[Value, Any] = {}
        self.shadows: dict[Value, Sym] = {}
        #: For a value whose cotangent may be 0 only because a later function is flat there: where the result uses it.
        self.uses: dict[Value, Callable[[], Any]] = {}
        #: The values whose cotangent may be the NaN of such a 0 times an infinite slope.
        self.indeterminate: set[Value] = set()
        #: What follows each decomposition of a matrix in this block.
        self.sequels: dict[Node, Sequel] = {}

    def _home_of(self, root: Value) -> Cotangents:
        home, cotangents = self.region.home(root), self
        while cotangents.replay.block is not home:
            assert cotangents.parent
            cotangents = cotangents.parent
        return cotangents

    def shape(self, operand: Operand) -> list[Any]:
        return [self.replay.value(size) for size in sizes_of(operand)]

    def is_wide(self, value: Value) -> bool:
        return self.region.root(value) in self.replay.plan.much_used

    def dtype(self, value: Value) -> np.dtype[Any]:
        """In which the cotangent is summed."""
        return dtype_for(value, is_wide=self.is_wide(value))

    def is_local(self, root: Value) -> bool:
        """Whether only this block, and those inside it, can add to a root's cotangent."""
        return self.region.home(root) is self.replay.block and root not in self.replay.plan.twins

    def is_zero(self, value: Value) -> bool:
        root = self.region.root(value)
        # The shadow of a list follows every change of its length.
        untouched = isinstance(root.type, ArrayType) and root not in self.sums and root not in self.shadows
        return value not in self.activity or (untouched and self.is_local(root))

    def take(self, root: Value) -> Any:
        """Removes the cotangent of a root of this block. None stands for zero."""
        if root in self.replay.plan.twins:
            return self.shadow(root)
        return self.shadows.pop(root) if root in self.shadows else self.sums.pop(root, None)

    def peek(self, root: Value) -> Any:
        """What the cotangent of a root of this block is now."""
        return self.g.copy(self.shadows[root]) if root in self.shadows else self.sums.get(root)

    # Adding.

    def add(self, operand: Operand, cotangent: Any) -> None:
        """Adds something that broadcasts to the operand's shape."""
        if operand not in self.activity:
            return
        g, value = self.g, self.region.same(operand)
        cotangent = g.converted(cotangent, self.dtype(value))
        view = self.region.views.get(value)
        if view and view.op is Op.BROADCAST:
            self.add_summed(view.inputs[0], cotangent, sizes_of(value))
        elif view and covers_all(view):
            self.add(view.inputs[0], self.turned_back(view, cotangent))
        elif not isinstance(value.type, ArrayType) or (not view and self.is_local(value) and value not in self.shadows):
            cotangent = cotangent if isinstance(value.type, ArrayType) else g.scalar(cotangent)
            self.sums[value] = self.sums[value] + cotangent if value in self.sums else cotangent
        else:
            with self.adding_to(value) as shadow:
                g.add(Op.WRITE, [shadow, shadow + cotangent], [])

    def add_summed(self, operand: Operand, cotangent: Any, sizes: Sequence[Operand]) -> None:
        """Adds the cotangent of the operand as it was broadcast to these sizes of the forward code."""
        if operand not in self.activity:
            return
        own = sizes_of(operand)
        spare = len(sizes) - len(own)
        axes = tuple(a for a, size in enumerate(sizes) if not is_one(size) and (a < spare or is_one(own[a - spare])))
        if axes:
            given = (1,) * (len(sizes) - len(shape_of(cotangent))) + shape_of(cotangent)
            shape = [self.replay.value(sizes[a]) if a in axes and is_one(n) else n for a, n in enumerate(given)]
            whole = len(axes) == sum(not is_one(n) for n in sizes)
            cotangent = self.g.spread(cotangent, shape)
            if whole:
                cotangent = np.sum(cotangent)
            else:
                # Down an outer axis the sum is a running one.
                wide = doubled(cotangent.dtype)
                is_long = cotangent.dtype != wide and are_many(self.g, (self.replay.value(sizes[a]) for a in axes))
                # Without the leading axes the sum can be a gradient as it is.
                is_leading = axes == tuple(range(spare))
                cotangent = _summed(cotangent, axes, wide if is_long else None, keepdims=not is_leading)
        if (extra := len(shape_of(cotangent)) - len(own)) > 0:
            cotangent = cotangent[(0,) * extra]
        self.add(operand, cotangent)

    def turned_back(self, view: Node, cotangent: Any) -> Any:
        """The cotangent of the input of a view that covers all of it."""
        if not shape_of(cotangent):
            return cotangent
        if view.op is Op.RESHAPE:
            return self.g.reshaped(self.g.spread(cotangent, self.shape(view.output)), self.shape(view.inputs[0]))
        cotangent = self.g.ranked(cotangent, view.output.array.ndim)
        if view.op is Op.TRANSPOSE:
            return np.transpose(cotangent, np.argsort(view.as_transpose.axes).tolist())
        key = tuple({":": slice(None), "n": 0, "i": None}[letter] for letter in view.as_view.axes)
        return cotangent[key] if set(view.as_view.axes) != {":"} else cotangent

    def adopt(self, operand: Operand, buffer: Any) -> None:
        """Like `add`, for an array that nothing else refers to, and so can be the shadow."""
        value = self.region.same(operand)
        vacant = (
            is_array(buffer) and value in self.activity and self.region.root(value) is value and self.is_zero(value)
        )
        if vacant and self._fits(buffer, value):
            self.shadows[value] = buffer
        else:
            self.add(value, buffer)

    # Shadows.

    def shadow(self, operand: Value) -> Sym:
        """The part of the root's shadow that stands for an array that is no broadcast, or the shadow of a list."""
        g, value = self.g, self.region.same(operand)
        if view := self.region.views.get(value):
            return g.view_like(view, self.shadow(view.inputs[0]), self.replay.value)
        home = self._home_of(value)
        if value not in home.shadows:
            with g.at(home.replay.cursor):
                home.shadows[value] = home._new_shadow(value)
        return home.shadows[value]

    def _new_shadow(self, root: Value) -> Sym:
        g, replay = self.g, self.replay
        if twin := replay.plan.twins.get(root):
            return keep_reference(replay, twin)
        if isinstance(root.type, ArrayType):
            return self._new_array(root, self.dtype(root), self.sums.pop(root, None))
        length = keep(replay, self.region.settled(root), lambda: g.invoke(len, g.wrap(root), gives=INT))
        return g.invoke(blank_list, length, gives=ObjectType(list))  # type: ignore[no-any-return]

    def _new_array(self, like: Value, dtype: np.dtype[Any], contents: Any = None) -> Sym:
        kind = self.g.dense(like.type, self.replay.value, dtype)
        return self.g.filled(kind, dtype.type(0) if contents is None else contents)

    def scatter(self, value: Value, cotangent: Any, key: Sequence[Any]) -> None:
        """Adds to the cotangents of the elements that a `gather` with this key takes."""
        with self.adding_to(value) as shadow:
            self.g.add(Op.SCATTER, [shadow, self.g.converted(cotangent, shadow.dtype), *key], [], ScatterAttrs(np.add))

    @contextmanager
    def adding_to(self, value: Value) -> Iterator[Sym]:
        """An array in the value's shape. What is added to its elements is added to the value's cotangent."""
        base = value = self.region.same(value)
        while (view := self.region.views.get(base)) and view.op is not Op.BROADCAST:
            base = self.region.same(view.inputs[0])
        if view is None:
            yield self.shadow(value)
            return
        spare = self._new_array(base, self.dtype(base))
        yield self._view_of(value, base, spare)
        self.add(base, spare)

    def _view_of(self, value: Value, base: Value, array: Sym) -> Sym:
        if value is base:
            return array
        view = self.region.views[value]
        return self.g.view_like(view, self._view_of(self.region.same(view.inputs[0]), base, array), self.replay.value)

    def finish(self, roots: Sequence[Value]) -> list[Any]:
        """The cotangents of the block's last roots: scalars, and dense arrays that share no memory."""
        g, nodes = self.g, self.replay.cursor.block.nodes
        made = {x for node in nodes if node.op not in CALLS for x in node.outputs if g.roots.get(x) is x}
        results: list[Any] = []
        for root in roots:
            owned, cotangent = root in self.shadows, self.take(root)
            cotangent = self.dtype(root).type(0) if cotangent is None else cotangent
            if isinstance(root.type, ArrayType) and not owned:
                if is_array(cotangent) and cotangent.value in made and self._fits(cotangent, root):
                    made.remove(cotangent.value)
                else:
                    cotangent = self._new_array(root, self.dtype(root), cotangent)
            assert dtype_of(cotangent) == self.dtype(root)
            results.append(cotangent)
        return results

    def _fits(self, array: Sym, root: Value) -> bool:
        """Whether an array has the type of a root's shadow."""
        kind, shape = array.value.array, root.array.shape
        same_ones = [*map(is_one, kind.shape)] == [*map(is_one, shape)]
        return (
            same_ones and kind.dtype == self.dtype(root) and kind.layout == Layout.dense(shape, axis_order(root.array))
        )
