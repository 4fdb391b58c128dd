"""Sets and their methods. The order of a set follows from the calls that made it, so an exit repeats those."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

from sot.graph.guards import Applied, Source, Test
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak, NeedsValue
from sot.variables.containers.dicts import DictVar, DictView, missing
from sot.variables.containers.keys import is_constant_key, is_plain_key, key_of, key_recipe, objects_in, var_of
from sot.variables.containers.sequences import EMPTY_TUPLE, ListVar, TupleVar
from sot.variables.containers.shape_sets import ShapeSet, is_shape
from sot.variables.iterators.collections import Collection, CollectionIterator
from sot.variables.state import limits
from sot.variables.state.base import Handle, Raised, Var, expect
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import pure_call
from sot.variables.values.constants import NONE, ConstVar

#: A function and its arguments: keys, collections of keys, or outside sets that the trace leaves alone.
SetCall: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]


class History(Var):
    """The contents of a set: the call that made it, unless it is an outside one, and the calls that changed it."""

    def __init__(self, origin: SetCall | None, changes: tuple[SetCall, ...] = ()) -> None:
        super().__init__()
        self.origin = origin
        self.changes = changes

    def parts(self) -> Sequence[Var]:
        """Listed only so that a merge keeps what they hold."""
        steps = [*filter(None, [self.origin]), *self.changes]
        return [var for _, args in steps for arg in args for key in _keys_in(arg) for var in objects_in(key)]


def _keys_in(argument: Any) -> Any:
    return argument if type(argument) in (set, list, dict) else [argument]


def _real(arguments: Sequence[Any]) -> list[Any]:
    return [x.real if isinstance(x, SetVar) else x for x in arguments]


class SetVar(Handle):
    cls = set

    def __init__(self, source: Source | None = None, real: Any = None) -> None:
        super().__init__(source)
        self.real = real
        #: Where `set()` has made it, if a `ShapeSet` could be made there instead.
        self.site: Hashable = None
        self._untouched = History(None)
        #: Whether another set's history refers to this outside one.
        self._lent = False

    def initial(self, tr: Tracer) -> Var:
        return self._untouched

    def history(self, tr: Tracer) -> History:
        return expect(tr.read(self).resolve(tr), History)

    def value(self, tr: Tracer, history: History | None = None) -> set[Any]:
        """A real set of the keys, which must not be changed."""
        history = history or self.history(tr)
        if history.origin:
            made: set[Any] = history.origin[0](*_real(history.origin[1]))
        else:
            assert self.source
            if not all(map(is_plain_key, self.real)) or len(self.real) > limits.UNROLLED:
                raise GraphBreak("all of a set is read that holds objects, or more items than the limit on unrolling")
            tr.guard(self.source, Test.KEYS, tuple(self.real))
            tr.guard(Applied(self.source, sys.getsizeof), Test.EQUALS, sys.getsizeof(self.real))
            made = set(self.real) if history.changes else self.real
        for function, args in history.changes:
            function(made, *_real(args))
        return made

    def ordered(self, tr: Tracer, history: History | None = None) -> set[Any]:
        """`value`, where its order is that of the real set."""
        history = history or self.history(tr)
        value = self.value(tr, history)
        if len(value) > 1 and (history.parts() or (self.source and history.changes)):
            raise GraphBreak(
                "the order of a set is needed that holds objects, or is an outside one and has been changed",
                "sort it, or use a dict",
            )
        tr.note_order(value)
        return value

    def argument(self, tr: Tracer) -> Any:
        """The set as an argument of a step."""
        if self.source is None:
            return self.value(tr)
        if self.history(tr).changes:
            raise GraphBreak("an outside set is changed and then combined with another")
        self.value(tr)
        self._lent = True
        return self

    def change(self, tr: Tracer, function: Callable[..., Any], *args: Any) -> None:
        history = self.history(tr)
        if self._lent:
            raise GraphBreak("an outside set is combined with another and then changed")
        if len(history.changes) >= limits.UNROLLED:
            raise GraphBreak(f"a set is changed over {limits.UNROLLED} times (the limit on unrolling)")
        tr.write(self, History(history.origin, (*history.changes, (function, args))))

    def has(self, tr: Tracer, key: Any) -> bool:
        history = self.history(tr)
        if self.source is None or any(function not in (set.add, set.discard) for function, _ in history.changes):
            return key in self.value(tr)
        for function, args in reversed(history.changes):
            if args == (key,):
                return function is set.add
        if not is_constant_key(key):
            return key in self.value(tr)
        name = f"{key!r} in {self.source}" if type(key) in (str, int) else f"a membership in {self.source}"
        return bool(tr.ask(self.source, self.real, operator.contains, key, name=name))

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.by_case(out.contents(self), lambda history: _origin(out, history))

    def effects(self, out: Rebuilder, target: Recipe, contents: Var) -> list[Recipe]:
        assert isinstance(contents, History)
        changes = contents.changes
        if contents.origin and contents.parts():
            # Objects lie in the order of their addresses, and may refer back to the set.
            changes = ((set.update, (self.value(out.tr, contents),)),)
        return [out.call(function, target, *(_argument(out, x) for x in args)) for function, args in changes]

    def lower(self, tr: Tracer) -> Any:
        value = self.ordered(tr)
        for key in value:
            var_of(tr, key).lower(tr)
        if self.source:
            raise GraphBreak("an outside set is passed to compiled code", "pass sorted() of it")
        return value

    def length(self, tr: Tracer) -> Any:
        if self.source and not self.history(tr).changes:
            tr.guard(self.source, Test.LENGTH, len(self.real))
            return len(self.real)
        return len(self.value(tr))

    def contains(self, tr: Tracer, item: Var) -> Any:
        try:
            return self.has(tr, _member(tr, item))
        except NeedsValue:
            return is_among(tr, item, self.value(tr))

    def iterate(self, tr: Tracer) -> Var:
        return CollectionIterator.over(tr, SetItems([self]))


def _origin(out: Rebuilder, history: History) -> Recipe:
    assert history.origin
    function, args = (set, ()) if history.parts() else history.origin
    return out.call(function, *(_argument(out, x) for x in args))


def _argument(out: Rebuilder, x: Any) -> Recipe:
    if isinstance(x, SetVar):
        return out.of(x)
    if type(x) not in (set, list, dict):
        return key_recipe(out, x)
    if all(map(is_constant_key, x)):
        return out.constant(x)
    return out.call(set, out.tuple(key_recipe(out, key) for key in x))


class SetItems(Collection):
    """Its one part is a set."""

    specimen = frozenset[Any]()

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.of(self.items[0])

    def marks(self, tr: Tracer, contents: Var) -> tuple[Any, ...]:
        return tuple(expect(self.items[0], SetVar).ordered(tr, expect(contents, History)))

    def at(self, tr: Tracer, mark: Any) -> Var:
        return var_of(tr, mark)


def new_set(tr: Tracer, function: Callable[..., Any] = set, *args: Any) -> SetVar:
    made = SetVar()
    tr.write(made, History((function, args)))
    return made


def _member(tr: Tracer, item: Var) -> Any:
    """A set may be looked for among frozen ones."""
    return frozenset(item.lower(tr)) if isinstance(item, SetVar) else key_of(tr, item)


def is_among(tr: Tracer, item: Var, keys: set[Any] | frozenset[Any]) -> Any:
    """A number or a string that only the run knows is compared with each."""
    try:
        return _member(tr, item) in keys
    except NeedsValue:
        if item.cls is int and all(type(key) is int for key in keys) and len(keys) <= limits.SHORT_SEQUENCE:
            return reduce(operator.or_, (item.lower(tr) == key for key in keys), False)
        if not all(map(is_constant_key, keys)):
            raise
        return pure_call(tr, operator.contains, [ConstVar(frozenset(keys)), item]).lower(tr)


@traces(frozenset.__contains__)
def frozenset_contains(tr: Tracer, owner: Var, item: Var, /) -> Var:
    if owner.cls is not frozenset or not isinstance(owner, ConstVar):
        return pure_call(tr, frozenset.__contains__, [owner, item])
    return tr.lift(is_among(tr, item, owner.value))


def _collection(tr: Tracer, items: Var, ordered: bool = True) -> Any:
    """An iterable as an argument of a step. CPython has paths of their own for sets and dicts."""
    if isinstance(items, SetVar):
        return items.argument(tr) if ordered else items.value(tr)
    if isinstance(items, DictVar):
        return dict.fromkeys(items.keys(tr))
    return items.constant(tr) if items.cls is frozenset else [key_of(tr, item) for item in tr.items(items)]


def is_set(var: Var) -> bool:
    return isinstance(var, SetVar) or var.cls is frozenset or (isinstance(var, DictView) and var.method == "keys")


def _operand(tr: Tracer, var: Var, ordered: bool) -> Any:
    return dict.fromkeys(var.owner.keys(tr)).keys() if isinstance(var, DictView) else _collection(tr, var, ordered)


def combine(tr: Tracer, function: Callable[..., Any], a: Var, b: Var) -> Var:
    """An operator on two operands that are `is_set`."""
    if function.__name__ in ("eq", "ne", "lt", "le", "gt", "ge"):
        return ConstVar(function(_operand(tr, a, False), _operand(tr, b, False)))
    if function in (operator.ior, operator.iand, operator.isub, operator.ixor):
        if isinstance(a, SetVar) and not isinstance(b, DictView):
            a.change(tr, function, *_others(tr, a, [b]))
            return a
        function = getattr(operator, f"__{function.__name__[1:]}__")
    if function not in (operator.or_, operator.and_, operator.sub, operator.xor):
        raise Raised(TypeError)
    operands = [_operand(tr, x, True) for x in (a, b)]
    if any(isinstance(x, DictView) and not all(map(is_constant_key, keys)) for x, keys in zip((a, b), operands)):
        raise GraphBreak("the keys of a dict that are objects are used as a set")
    if a.cls is frozenset and not isinstance(b, DictView):
        return _frozen(function(*_real(operands)))
    return new_set(tr, function, *operands)


def _others(tr: Tracer, owner: SetVar, others: Sequence[Var]) -> list[Any]:
    if owner in others:
        raise GraphBreak("a set is updated with itself")
    return [_collection(tr, other) for other in others]


def _frozen(keys: frozenset[Any]) -> Var:
    if not all(map(is_constant_key, keys)):
        raise GraphBreak("a frozenset holds objects", "use a set")
    return ConstVar(keys)


@traces(set)
def make_set(tr: Tracer, *items: Var) -> Var:
    if len(items) > 1:
        raise Raised(TypeError)
    site, given = tr.evaluator.site(), items[0] if items else EMPTY_TUPLE
    is_listed = isinstance(given, TupleVar | ListVar)
    if is_listed and (Lesson.SET_OF_SHAPES, site) in tr.lessons:
        return ShapeSet(tr, tr.items(given))
    try:
        made = new_set(tr, set, *(_collection(tr, each) for each in items))
    except NeedsValue:
        if is_listed:
            _try_shapes(tr, site, tr.items(given))
        raise
    made.site = site if is_listed else None
    return made


def _try_shapes(tr: Tracer, site: Hashable, items: Sequence[Var]) -> None:
    """Starts again with a `ShapeSet`, unless a loop could make the items constants, or would add many."""
    is_apt = tr.has_objects and tr.evaluator.is_outside_loops() and len(items) <= limits.SMALL_SIZE
    if site is not None and is_apt and all(is_shape(tr, item) for item in items):
        tr.learn(Lesson.SET_OF_SHAPES, site)


@traces(frozenset)
def make_frozenset(tr: Tracer, items: Var = EMPTY_TUPLE, /) -> Var:
    return items if items.cls is frozenset else _frozen(frozenset(*_real([_collection(tr, items)])))


@traces(set.add)
def add(tr: Tracer, owner: Var, item: Var, /) -> Var:
    if isinstance(owner, ShapeSet):
        owner.add(tr, item)
        return NONE
    items = expect(owner, SetVar)
    try:
        key = key_of(tr, item)
    except NeedsValue:
        _try_shapes(tr, items.site, [item])
        raise
    if not items.has(tr, key):
        items.change(tr, set.add, key)
    return NONE


@traces(set.discard)
def discard(tr: Tracer, owner: Var, item: Var, /) -> Var:
    key = _member(tr, item)
    if (items := expect(owner, SetVar)).has(tr, key):
        items.change(tr, set.discard, key)
    return NONE


@traces(set.remove)
def remove(tr: Tracer, owner: Var, item: Var, /) -> Var:
    return discard(tr, owner, item) if expect(owner, SetVar).has(tr, _member(tr, item)) else missing(tr, item)


@traces(set.pop)
def pop(tr: Tracer, owner: Var, /) -> Var:
    items = expect(owner, SetVar)
    value = items.ordered(tr)
    if not value:
        raise Raised(KeyError)
    if items.source:
        raise GraphBreak("pop() is called on an outside set, whose next item cannot be known")
    items.change(tr, set.pop)
    return var_of(tr, value.pop())


def _check_count(method: Any, others: Sequence[Var]) -> None:
    try:
        method(method.__objclass__(), *[()] * len(others))
    except TypeError:
        raise Raised(TypeError) from None


def _update(method: Any, tr: Tracer, owner: Var, /, *others: Var) -> Var:
    _check_count(method, others)
    items = expect(owner, SetVar)
    items.change(tr, method, *_others(tr, items, others))
    return NONE


def _derive(method: Any, tr: Tracer, owner: Var, /, *others: Var) -> Var:
    _check_count(method, others)
    if owner.cls is not method.__objclass__:
        raise GraphBreak(f"a method of sets is called on a {owner.cls.__name__}")
    if method.__name__.startswith("is"):
        return ConstVar(method(*(_collection(tr, x, ordered=False) for x in (owner, *others))))
    operands = [_collection(tr, x) for x in (owner, *others)]
    return _frozen(method(*_real(operands))) if owner.cls is frozenset else new_set(tr, method, *operands)


for _name in ("clear", "update", "intersection_update", "difference_update", "symmetric_difference_update"):
    traces(getattr(set, _name))(partial(_update, getattr(set, _name)))
for _name in vars(frozenset):
    for _cls in (set, frozenset) if not _name.startswith("_") else ():
        traces(getattr(_cls, _name))(partial(_derive, getattr(_cls, _name)))


@traces(type({}.keys()).isdisjoint)
def keys_are_disjoint(tr: Tracer, view: Var, other: Var, /) -> Var:
    return ConstVar(set(expect(view, DictView).owner.keys(tr)).isdisjoint(_collection(tr, other, ordered=False)))
