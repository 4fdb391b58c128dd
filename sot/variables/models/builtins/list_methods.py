"""The methods of lists and tuples, and sorting."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cmp_to_key, partial
from typing import Any

from sot.graph import BOOL, Block, ObjectType
from sot.graph.nodes import next_id
from sot.graph.trees import leaves
from sot.ops import GraphBreak, NeedsValue, Sym, WouldRaise
from sot.ops.builder import Builder, Commit
from sot.ops.calls import Behaviour, call
from sot.variables.concrete.calls import is_out_of_reach, sorted_by
from sot.variables.containers.sequences import EMPTY_TUPLE, ListVar, TupleVar, index_of, new_list, python_errors
from sot.variables.containers.sets import SetVar
from sot.variables.iterators.base import IteratorVar, is_short
from sot.variables.iterators.sequences import SubclassIterator
from sot.variables.models.builtins.functions import ask_length
from sot.variables.objects import operators
from sot.variables.objects.attributes import discarded
from sot.variables.objects.generators import GeneratorVar
from sot.variables.objects.instances import plain_sequence
from sot.variables.state.base import Outcome, Raised, Var, expect
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.boxes import storable
from sot.variables.values.calls import by_polyfill, pure_call
from sot.variables.values.constants import FALSE, NONE, ConstVar, inherits
from sot.variables.values.graph_values import GraphVar
from sot.variables.values.runtime_collections import RuntimeDict
from sot.variables.values.runtime_objects import RuntimeVar

#: Up to this many items are sorted by a branch for each order that they could have.
_MOST_BRANCHED = 4


def _list(tr: Tracer, var: Var) -> ListVar | RuntimeVar:
    var = plain_sequence(tr, var, list)
    return var if isinstance(var, RuntimeVar) else expect(var, ListVar)


def _itself(tr: Tracer, owner: Var) -> Var:
    """A list as its own source of items. Whether CPython asks a subclass for them differs from method to method."""
    if not inherits(tr, owner.cls, "__iter__", list):
        raise GraphBreak(f"a {owner.cls.__name__} is filled from itself")
    return _list(tr, owner)


@traces(list.__init__)
def initialise(tr: Tracer, owner: Var, items: Var = EMPTY_TUPLE, /) -> Outcome:
    _rearrange(list.clear, tr, owner)
    ask_length(tr, items)
    return extend(tr, owner, items)


@traces(list.append)
def append(tr: Tracer, owner: Var, item: Var, /) -> Var:
    if isinstance(owner := _list(tr, owner), RuntimeVar):
        owner.change(tr, list.append, [storable(tr, item)])
    else:
        owner.extend(tr, [item])
    return NONE


@traces(list.extend)
def extend(tr: Tracer, owner: Var, items: Var, /) -> Outcome:
    items = _itself(tr, owner) if items is owner else items
    if isinstance(owner := _list(tr, owner), ListVar) and isinstance(items, TupleVar | ListVar):
        owner.extend(tr, tr.items(items))
    elif isinstance(owner, RuntimeVar) and isinstance(items, RuntimeVar):
        owner.change(tr, list.extend, [items.passed(tr)])
    elif tr.lookup(items.cls, "__length_hint__") and items.cls.__module__ not in ("builtins", "itertools"):
        raise GraphBreak(f"{items.cls.__name__} has a __length_hint__")
    else:
        return by_polyfill("extend", tr, owner, items)
    return NONE


def _rearrange(method: Any, tr: Tracer, owner: Var, /, *args: Var) -> Var:
    """`insert`, `pop`, `reverse` or `clear`, whose first argument, if any, is an index."""
    position = [index_of(tr, x) for x in args[:1]]
    if isinstance(owner := _list(tr, owner), RuntimeVar):
        python_errors(method, [NONE], *[0] * len(args))
        if method is list.pop:
            # In two steps, so that an item of an unexpected type is still there for CPython to pop.
            key = tr.lift(position[0] if position else -1)
            item = tr.settle(owner.get_item(tr, key))
            owner.del_item(tr, key)
            return item
        owner.change(tr, method, position + [storable(tr, x) for x in args[1:]])
        return NONE
    result = python_errors(method, items := owner.read(tr), *(owner.key(tr, x) for x in args[:1]), *args[1:])
    owner.replace(tr, items)
    if result and owner.original:
        owner.original.claim(tr, result)
    return result or NONE


for _method in (list.insert, list.pop, list.reverse, list.clear):
    traces(_method)(partial(_rearrange, _method))


@traces(list.copy)
def copy_list(tr: Tracer, owner: Var, /) -> Var:
    owner = _list(tr, owner)
    return pure_call(tr, list, [owner]) if isinstance(owner, RuntimeVar) else new_list(tr, owner.read(tr))


def _search(cls: type, name: str, tr: Tracer, owner: Var, item: Var, /, *bounds: Var) -> Outcome:
    if len(bounds) > 2 * (name == "index"):
        raise Raised(TypeError)
    return by_polyfill(name, tr, plain_sequence(tr, owner, cls), item, *(tr.lift(index_of(tr, x)) for x in bounds))


for _cls, _name in ((list, "index"), (list, "count"), (list, "remove"), (tuple, "index"), (tuple, "count")):
    traces(vars(_cls)[_name])(partial(_search, _cls, _name))


def _special(cls: type, function: Any, tr: Tracer, owner: Var, /, *args: Var) -> Outcome:
    if function is operator.setitem and args[1:] == (owner,) and args[0].cls is slice:
        args = args[0], _itself(tr, owner)
    if function is iter and cls is tuple and owner.cls is not tuple and not args:
        return SubclassIterator(tr, plain_sequence(tr, owner, cls), ConstVar(0), owner)
    return ConstVar(function).call(tr, [plain_sequence(tr, owner, cls), *args], {})


for _name, _function in {
    "__len__": len,
    "__iter__": iter,
    "__reversed__": reversed,
    "__getitem__": operator.getitem,
    "__setitem__": operator.setitem,
    "__delitem__": operator.delitem,
    "__contains__": operator.contains,
}.items():
    for _cls in (list, tuple):
        if _name in vars(_cls):
            traces(vars(_cls)[_name])(partial(_special, _cls, _function))


@traces(tuple.__getnewargs__)  # type: ignore[attr-defined]
def new_arguments(tr: Tracer, owner: Var, /) -> Var:
    return TupleVar([plain_sequence(tr, owner, tuple)])


def _is_storable(tr: Tracer, var: Var) -> bool:
    if isinstance(var, TupleVar):
        return var.cls is tuple and all(_is_storable(tr, item.resolve(tr)) for item in var.items)
    return isinstance(var, GraphVar) or (isinstance(var, ConstVar) and var.cls in (bool, int, float, str, type(None)))


def _sort(tr: Tracer, items: list[Var], key: Var, reverse: Var) -> list[Var] | RuntimeVar:
    """The items in order, or a run-time list of them where only the run can tell the order."""
    if reverse.cls not in (bool, int):
        raise GraphBreak(f"a {reverse.cls.__name__} says whether to sort in reverse")
    backwards, items = tr.decide(reverse), [item.resolve(tr) for item in items]
    keys = items if key.cls is type(None) else [tr.call(key, [item]).resolve(tr) for item in items]
    values = [x for x in leaves([x.passed(tr) for x in keys if _is_storable(tr, x)]) if isinstance(x, Sym)]
    few = len(items) <= _MOST_BRANCHED
    # The order of a few sizes or ints from outside is a guard, so that they can go on to serve as sizes and axes.
    if values and not (few and all(x.cls is int and tr.g.hint(x) is not None for x in values)):
        alike = len({each.kind() for each in items}) == 1 and items[0].cls is not tuple
        if (alike or not few) and all(_is_storable(tr, each) for each in (*items, *keys)):
            given = [tuple(storable(tr, each) for each in side) for side in (items, keys)]
            return RuntimeVar(call(tr.g, sorted_by, [*given, backwards], {}, Behaviour(), [ObjectType(list)]).value)
        if not few and any(tr.g.hint(x) is None for x in values):
            raise NeedsValue(f"the order of over {_MOST_BRANCHED} objects,")

    def compare(first: int, second: int) -> int:
        return -tr.decide(tr.settle(operators.binary(tr, operator.lt, keys[first], keys[second])))

    return [items[k] for k in sorted(range(len(items)), key=cmp_to_key(compare), reverse=backwards)]


@traces(sorted)
def make_sorted(tr: Tracer, iterable: Var, /, *, key: Var = NONE, reverse: Var = FALSE) -> Outcome:
    if isinstance(iterable, IteratorVar | GeneratorVar) and not is_short(tr, iterable):
        iterable = tr.settle(by_polyfill("to_list", tr, iterable)).resolve(tr)
    iterable = iterable.keys(tr) if isinstance(iterable, RuntimeDict) else iterable
    if isinstance(iterable, GraphVar):
        if key.cls is type(None):
            return pure_call(tr, sorted, [iterable], {"reverse": reverse})
        return by_polyfill("sorted_with_keys", tr, iterable, key, reverse)
    if isinstance(iterable, SetVar) and key.cls is type(None):
        keys = iterable.value(tr)
        # Such items have one order, whichever the set has.
        if all(type(x) is str for x in keys) or all(type(x) in (int, float) for x in keys):
            iterable = tr.lift(tuple(keys))
    result = _sort(tr, tr.items(iterable), key, reverse)
    return new_list(tr, result) if isinstance(result, list) else result


@contextmanager
def _inserting(g: Builder, position: int, commit: Commit | None) -> Iterator[None]:
    """New nodes go to an earlier position in the block, at which this was the commit point."""
    later, latest, g.commit = g.block.nodes[position:], g.commit, commit
    del g.block.nodes[position:]
    yield
    g.block.nodes += later
    g.commit = latest


@traces(list.sort)
def sort(tr: Tracer, owner: Var, /, *, key: Var = NONE, reverse: Var = FALSE) -> Var:
    owner = _list(tr, owner)
    # To the key function and to the items' comparisons, the list is empty.
    items: Var = owner
    if isinstance(owner, ListVar):
        items = TupleVar(owner.read(tr))
        tr.write(owner, EMPTY_TUPLE)
    elif key.cls is not type(None):
        items = copy_list(tr, owner)
    start, began, commit = len(tr.g.block.nodes), next_id(), tr.g.commit
    try:
        result = tr.settle(make_sorted(tr, items, key=key, reverse=reverse))
    except Raised:
        raise WouldRaise from None  # Only CPython knows how far it had got.
    if isinstance(owner, ListVar) and tr.read(owner) is not EMPTY_TUPLE:
        raise GraphBreak("a list is changed while it is sorted")
    if isinstance(owner, RuntimeVar) and items is not owner:
        used = dict.fromkeys(x for node in Block(nodes=tr.g.block.nodes[start:]).walk() for x in node.reads())
        if owner.operand in used:
            raise GraphBreak("a list is used while it is sorted", "use sorted()")
        others = tuple(Sym(tr.g, x) for x in used if x.type == ObjectType(list) and (x.id < began or tr.g.is_entry(x)))
        with _inserting(tr.g, start, commit):
            tr.g.require(call(tr.g, is_out_of_reach, [owner.sym(tr), others], {}, Behaviour(), [BOOL]))
    if isinstance(owner, ListVar) and isinstance(result, RuntimeVar):
        owner.spill(tr)
    return discarded(tr, owner.set_item(tr, tr.lift(slice(None)), result))
