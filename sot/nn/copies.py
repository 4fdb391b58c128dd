"""Copies and pickles of layers. NumPy gives each view memory of its own, so views that overlap are tied again.

Beside its state, each layer notes where its arrays lie in which `Memory`. A copier or a pickler makes one new `Memory`
for each old one, and there the arrays of different layers meet, even those of two models in one pickle.
"""

from __future__ import annotations

import copy
import copyreg
import functools
import types
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sot import places
from sot.nn.members import (
    CONTAINERS,
    Member,
    attributes_of,
    captured,
    contents,
    holds_any,
    is_barren,
    is_ours,
    replace,
    role_of,
    search,
)
from sot.nn.ties import Array, Placement, offset_of, root_of

#: By the `id` of the root, for as long as a copier or a pickler has them.
_MEMORIES: weakref.WeakValueDictionary[int, Memory] = weakref.WeakValueDictionary()


class Copied(NamedTuple):
    #: Where its original came in the search of the whole model.
    rank: int
    placement: Placement
    member: Member


class Memory:
    """The memory of one array and its views."""

    def __init__(self, root: Array | None = None) -> None:
        self.root = root
        #: For the original: the order in which its views were first seen.
        self.ranks: dict[Placement, int] = {}
        #: For the copy.
        self.arrived: list[Copied] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, ()

    def __deepcopy__(self, memo: dict[int, Any]) -> Memory:
        return Memory()

    def add(self, new: Copied) -> None:
        group, others = [new], self.arrived
        for one in group:
            meets = [_overlap(one.placement, other.placement) for other in others]
            group += [other for other, met in zip(others, meets) if met]
            others = [other for other, met in zip(others, meets) if not met]
        self.arrived.append(new)
        arrays = [each.member.value for each in group]
        # They may be one array, or whoever copies may have put views of its own in their places.
        if not all(np.may_share_memory(arrays[0], array) for array in arrays[1:]):
            _tie(sorted(group, key=lambda each: each.rank))


def _overlap(a: Placement, b: Placement) -> bool:
    (low, high), (first, last) = a.bounds, b.bounds
    if high <= first or last <= low:
        return False
    if a.contains(b) or b.contains(a):
        return True
    # Nothing touches this memory.
    span = np.empty(max(high, last) - min(low, first), np.uint8)
    x, y = (_view(span, min(low, first), each, np.dtype(f"V{each.itemsize}")) for each in (a, b))
    return np.shares_memory(x, y)


def _view(memory: Array, origin: int, placement: Placement, dtype: Any) -> Array:
    return np.ndarray(placement.shape, dtype, memory, placement.start - origin, placement.strides)


def _tie(group: Sequence[Copied]) -> None:
    """If it can, the array that `parameters()` gives stays itself, since an optimizer may have been copied with it."""
    low, high = min(each.placement.bounds[0] for each in group), max(each.placement.bounds[1] for each in group)
    whole = (each.member.value for each in group if each.placement.bounds == (low, high) and _lies_alike(each))
    kept = next(whole, None)
    memory = np.empty(high - low, np.uint8) if kept is None else kept.ravel("K")
    views: dict[int, Array] = {id(kept): kept} if kept is not None else {}
    for _, placement, member in group:
        if id(member.value) not in views:
            views[id(member.value)] = view = _view(memory, low, placement, member.value.dtype)
            if kept is None:
                view[...] = member.value
            view.flags.writeable &= member.value.flags.writeable and not placement.has_repeats
        replace(member.holder, member.key, views[id(member.value)])


def _lies_alike(copied: Copied) -> bool:
    array, placement = copied.member.value, copied.placement
    strides = zip(array.shape, array.strides, placement.strides)
    return placement.is_dense and all(size == 1 or a == b > 0 for size, a, b in strides)


class Note(NamedTuple):
    #: Of one of the layer's own arrays. A note with no name only keeps the ranks alive for a sublayer.
    name: str | None
    memory: Memory
    rank: int
    placement: Placement

    def __deepcopy__(self, memo: dict[int, Any]) -> Note:
        return Note(self.name, copy.deepcopy(self.memory, memo), self.rank, self.placement)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return tuple, ([self.name, self.memory, self.rank, tuple(self.placement)],)


def notes_on(layer: Any) -> list[Note]:
    own, notes = _own_arrays(layer), []
    for name, array, _, _, _ in search(layer, ("array",), logs=False):
        # Views on a device keep their ties by themselves.
        if array.size and not places.is_on_device(array):
            root, placement = root_of(array), Placement(offset_of(array), array.shape, array.strides, array.itemsize)
            memory = _MEMORIES.get(id(root)) or _MEMORIES.setdefault(id(root), Memory(root))
            rank = memory.ranks.setdefault(placement, len(memory.ranks))
            notes.append(Note(name if name in own else None, memory, rank, placement))
    return [note for note in notes if note.name or len(note.memory.ranks) > 1]


def _own_arrays(layer: Any) -> dict[str, Member]:
    """Its sublayers may be half made, if they refer back to it."""
    return {member.name: member for member in search(layer, ("array",), logs=False, deep=False)}


def reduced(layer: Any, usual: str | tuple[Any, ...]) -> str | tuple[Any, ...]:
    """What `__reduce_ex__` would give, and the notes."""
    if isinstance(usual, str) or len(usual) > 5 or not (notes := notes_on(layer)):
        return usual
    make, args, state, items, pairs = (*usual, None, None, None)[:5]
    return make, args, (state, notes, *_pinned(layer)), items, pairs, restore


def _pinned(layer: Any) -> list[str]:
    return [name for name, member in _own_arrays(layer).items() if id(member.value) in places.pinned]


def restore(layer: Any, saved: tuple[Any, ...]) -> None:
    """Pickles name this function, and `Memory`."""
    state, notes, *pinned = saved
    _set_state(layer, state)
    own = _own_arrays(layer) if notes else {}
    for name, memory, rank, at in notes:
        placement, member = Placement(*at), own.get(name or "")
        # A `__setstate__` may have put something else there.
        if member and (member.value.shape, member.value.itemsize) == (placement.shape, placement.itemsize):
            memory.add(Copied(rank, placement, member))
    for name, member in _own_arrays(layer).items() if pinned else ():
        if name in pinned:
            places.pinned[id(member.value)] = member.value


def _set_state(layer: Any, state: Any) -> None:
    if state is None:
        return
    if hasattr(layer, "__setstate__"):
        layer.__setstate__(state)
        return
    names, slots = state if isinstance(state, tuple) else (state, {})
    vars(layer).update(names or {})
    for name, value in slots.items():
        object.__setattr__(layer, name, value)


def copy_of(layer: Any, memo: dict[int, Any] | None) -> Any:
    """A deep copy, or with no `memo` a shallow one. The module `copy` takes no function to restore a state with."""
    is_usual = memo is None and type(layer).__reduce_ex__.__module__ == "sot.nn.layer"
    recipe = object.__reduce_ex__(layer, 4) if is_usual else layer.__reduce_ex__(4)
    if isinstance(recipe, str):
        return layer
    padded: tuple[Any, ...] = (*recipe, None, None, None, None)
    make, args, state, items, pairs, setter = padded[:6]
    if memo is None:
        made = make(*args)
        state, setter = (state[0], None) if setter is restore else (state, setter)
    else:
        memo[id(layer)] = made = make(*[copy.deepcopy(x, memo) for x in args])
        state, items, pairs = [copy.deepcopy(x, memo) for x in (state, list(items or ()), list(pairs or ()))]
    (setter or _set_state)(made, state)
    for item in items or ():
        made.append(item)
    for key, value in pairs or ():
        made[key] = value
    if memo is not None:
        copy_closures(made, memo)
    return made


def copy_closures(layer: Any, memo: dict[int, Any]) -> None:
    """`deepcopy` shares functions, which would leave a copy using the layers and arrays of the original."""
    for _, value, _, holder, key in search(layer, ("function", "bound", "callable"), logs=False, deep=False):
        if holder and holder.role in ("layer", *CONTAINERS) and (made := _with_new_closures(value, memo)) is not value:
            replace(holder, key, made)


def recipe_of(value: Any) -> Any:
    """What pickle would store for it."""
    reduce = copyreg.dispatch_table.get(type(value))
    return reduce(value) if reduce else value.__reduce_ex__(4)


def _holds_model(value: Any, memo: dict[int, Any]) -> bool:
    """Whether it holds a layer, or captures arrays that have been copied with one."""
    pending, seen = [value], {id(value)}
    for each in pending:
        role = role_of(type(each))
        if role in ("array", *CONTAINERS) and memo.get(id(each), each) is not each and not is_barren(each):
            return True
        if role in ("function", "bound") or (role and is_ours(type(each))):
            pending += [x for x in contents(each, role).values() if id(x) not in seen]
            seen.update(map(id, pending))
    return holds_any(value, ("layer",))


def _with_new_closures(value: Any, memo: dict[int, Any]) -> Any:
    """For something that `deepcopy` has made, or has left as it is."""
    if not _holds_model(value, memo):
        return value
    if type(value) is types.FunctionType:
        return _copy_function(value, memo)
    if type(value) is functools.partial:
        function, *args = [_with_new_closures(x, memo) for x in (value.func, *value.args)]
        keywords = {name: _with_new_closures(x, memo) for name, x in value.keywords.items()}
        return functools.partial(function, *args, **keywords)
    if is_ours(type(value)) and not isinstance(recipe := recipe_of(value), str):
        make, function, options = recipe[0], recipe[1][0], recipe[1][1:]
        return value if (made := _with_new_closures(function, memo)) is function else make(made, *options)
    if role_of(type(value)) == "callable" and id(value) not in memo:
        memo[id(value)] = value
        for name, held in list(attributes_of(value).items()):
            if (made := _with_new_closures(held, memo)) is not held:
                object.__setattr__(value, name, made)
    return value


def _copy_function(function: Any, memo: dict[int, Any]) -> Any:
    if id(function) in memo:
        return memo[id(function)]

    def copied(value: Any) -> Any:
        return _with_new_closures(copy.deepcopy(value, memo), memo) if _holds_model(value, memo) else value

    wanted = {name for name, value in captured(function).items() if _holds_model(value, memo)}
    old = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    cells = {name: types.CellType() if name in wanted else cell for name, cell in old.items()}
    made = types.FunctionType(function.__code__, function.__globals__, function.__name__, None, tuple(cells.values()))
    memo[id(function)] = memo[id(made)] = made
    memo.setdefault(id(memo), []).append(function)
    for name in old.keys() & wanted:
        cells[name].cell_contents = copied(old[name].cell_contents)
    made.__defaults__ = function.__defaults__ and tuple(map(copied, function.__defaults__))
    made.__kwdefaults__ = function.__kwdefaults__ and {name: copied(x) for name, x in function.__kwdefaults__.items()}
    made.__qualname__, made.__doc__ = function.__qualname__, function.__doc__
    vars(made).update({name: copied(value) for name, value in vars(function).items()})
    return made
