"""`collections.deque`, where the trace knows its length."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from sot.graph.guards import Attribute, Source, Test
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak, NeedsValue
from sot.variables.containers.edits import Original, extension
from sot.variables.containers.sequences import EMPTY_TUPLE, Appended, TupleVar, index_of, python_errors
from sot.variables.iterators.collections import Collection, CollectionIterator
from sot.variables.state import limits
from sot.variables.state.base import Handle, Outcome, Var, expect
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import by_polyfill
from sot.variables.values.constants import NONE, ZERO, ConstVar


class DequeVar(Handle):
    """Its contents are a count of the changes, which an iterator must notice, and then the items. Or `Appended`."""

    cls = deque

    def __init__(self, most: int | None, source: Source | None = None, real: Sequence[Any] = ()) -> None:
        super().__init__(source)
        self.most = most
        self.real = real
        self.original: Original | None = None
        self._untouched = Appended(())

    def initial(self, tr: Tracer) -> Var:
        return self._untouched

    def opened(self, tr: Tracer, contents: Var) -> Var:
        if not isinstance(contents, Appended):
            return contents
        assert self.source
        if self.original is None:
            if len(self.real) > limits.UNROLLED:
                raise GraphBreak(f"a deque has over {limits.UNROLLED} items (the limit on unrolling)")
            self.original = Original(tr, self, self.real)
            tr.guard(self.source, Test.LENGTH, len(self.original.items))
            tr.guard(Attribute(self.source, "maxlen"), Test.EQUALS, self.most)
        return TupleVar([ConstVar(len(contents.items)), *deque(self.original.items + contents.items, self.most)])

    def read(self, tr: Tracer) -> deque[Var]:
        return deque(self.opened(tr, tr.read(self)).parts()[1:], self.most)

    def apply(self, tr: Tracer, method: Any, *args: Any) -> Var:
        """Changes it as the method changes a real deque."""
        if isinstance(contents := tr.read(self), Appended) and method in (deque.append, deque.extend):
            python_errors(method, items := deque(contents.items), *args)
            tr.write(self, Appended(items))
            return NONE
        result = python_errors(method, items := self.read(tr), *args)
        changes = self.opened(tr, contents).parts()[0]
        tr.write(self, TupleVar([changes if method is deque.__setitem__ else tr.lift(changes.lower(tr) + 1), *items]))
        if result and self.original:
            self.original.claim(tr, result)
        return result or NONE

    def align(self, tr: Tracer, contents: list[Var]) -> list[Var]:
        if len({each.kind() for each in contents}) > 1:
            contents = [self.opened(tr, each) for each in contents]
        if len({len(each.parts()) for each in contents}) > 1:
            raise NeedsValue("the length of a deque")
        return contents

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(deque, out.tuple(()), out.constant(self.most))

    def effects(self, out: Rebuilder, target: Recipe, contents: Var) -> list[Recipe]:
        if self.original and not isinstance(contents, Appended):
            return self.original.replay(out, target, contents.parts()[1:])
        return extension(out, self, target, contents.parts()[not isinstance(contents, Appended) :])

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        self.read(tr)
        return ConstVar(self.most) if name == "maxlen" else super().native_attr(tr, name)

    def lower(self, tr: Tracer) -> Any:
        raise GraphBreak("a deque is passed to compiled code", "convert it with list()")

    def length(self, tr: Tracer) -> Any:
        return len(self.read(tr))

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        return TupleVar(self.read(tr)).get_item(tr, tr.lift(index_of(tr, key)))

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        self.apply(tr, deque.__setitem__, _index(tr, key), value)

    def del_item(self, tr: Tracer, key: Var) -> None:
        self.apply(tr, deque.__delitem__, _index(tr, key))

    def iterate(self, tr: Tracer) -> Var:
        return CollectionIterator.over(tr, _Items([self]))

    def contains(self, tr: Tracer, item: Var) -> Any:
        return self.search(tr, item)


class _Items(Collection):
    specimen: Any = deque(maxlen=0)  # noqa: RUF012

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.of(self.items[0])

    def marks(self, tr: Tracer, contents: Var) -> tuple[Any, ...]:
        changes, *items = expect(self.items[0], DequeVar).opened(tr, contents).parts()
        return tuple((k, getattr(changes, "operand", changes)) for k in range(len(items)))

    def at(self, tr: Tracer, mark: Any) -> Var:
        return expect(self.items[0], DequeVar).read(tr)[int(mark[0])]


def _index(tr: Tracer, var: Var) -> Any:
    return tr.g.specialise(index_of(tr, var))


@traces(deque)
def make_deque(tr: Tracer, iterable: Var = EMPTY_TUPLE, maxlen: Var = NONE) -> Var:
    if maxlen.cls not in (int, type(None)):
        raise GraphBreak(f"the bound of a deque is a {maxlen.cls.__name__}")
    items = python_errors(deque, tr.items(iterable), maxlen.constant(tr))
    tr.write(made := DequeVar(items.maxlen), TupleVar([ZERO, *items]))
    return made


def _change(method: Any, tr: Tracer, owner: Var, /, *args: Var) -> Var:
    given: list[Any] = list(args)
    if args and method in (deque.rotate, deque.insert):
        given[0] = _index(tr, args[0])
    elif args and method in (deque.extend, deque.extendleft):
        given[0] = tr.items(args[0])
    return expect(owner, DequeVar).apply(tr, method, *given)


for _name in "append appendleft pop popleft extend extendleft rotate insert clear reverse".split():
    traces(vars(deque)[_name])(partial(_change, vars(deque)[_name]))


def _search(name: str, tr: Tracer, owner: Var, item: Var, /) -> Outcome:
    return by_polyfill(name, tr, expect(owner, DequeVar), item)


for _name in ("index", "count", "remove"):
    traces(vars(deque)[_name])(partial(_search, _name))


@traces(deque.copy, deque.__copy__)
def copy(tr: Tracer, owner: Var, /) -> Var:
    return make_deque(tr, owner, ConstVar(expect(owner, DequeVar).most))
