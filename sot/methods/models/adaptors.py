"""`map`, `filter` and `itertools`. One that a loop or a builtin has to itself becomes a generator, and is inlined."""

from __future__ import annotations

import dataclasses
import itertools
import types
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.models.iterators import Forward
from sot.methods.models.sequences import COLLECTIONS, SEQUENCES
from sot.methods.polyfills import iterators as polyfills
from sot.methods.profiling.profiles import Guess
from sot.methods.support import ranges
from sot.methods.translation import kinds, operations
from sot.methods.translation.builder import Builder, hint_of
from sot.methods.translation.control import instruction_of
from sot.methods.translation.registry import MODELS, model
from sot.methods.translation.values import Iterating, Kind, Value
from sot.opcodes.decoding.instructions import Opcode

_POOLS = (*SEQUENCES, *COLLECTIONS)


@dataclass(frozen=True)
class Adaptor(Kind):
    """One that has given no item yet. Its fields are the arguments of both its class and its polyfill."""

    cls: type
    polyfill: Any

    def rebuild(self, *fields: Any) -> Any:
        return self.cls(*fields)

    def build(self, b: Builder, *fields: Value) -> Value:
        return b.make(self.cls, fields, self.cls)

    def unpacked(self, b: Builder, value: Value, count: int) -> list[Value] | None:
        """For the numbers of a line of text."""
        if self.polyfill is not polyfills.mapped or not b.may_guess(Guess.MODEL) or b.holders(value):
            return None
        function, source = b.heap[value].fields
        kind = b.contents(source)[0]
        is_text = isinstance(kind, Forward) and kind.hint == {str} and b.holders(source) == 0
        if not (is_text and (function.const is float or function.const is int)):
            return None
        assert isinstance(kind, Forward)
        texts = [kind.next(b, source, lambda ended: ended.leave(Guess.MODEL)) for _ in range(count)]
        sequence, index = b.heap[source].fields
        b.guard(b.call(p.equal, operations.apply(b, len, sequence), index))
        texts = [b.expect(each, str, Guess.MODEL) for each in texts]
        return [operations.apply(b, function.const, each) for each in texts]


def is_generator(b: Builder, value: Value) -> bool:
    return isinstance(b.contents(value)[0], kinds.Unstarted | kinds.Suspended | kinds.Finished)


def _is_lazy(b: Builder, value: Value) -> bool:
    return is_generator(b, value) or isinstance(b.contents(value)[0], Adaptor)


def as_generator(b: Builder, value: Value, *others: Value) -> Value:
    """For one that is about to be used up. It stays as it is if the frames or the `others` hold it."""
    kind, fields = b.contents(value)
    if not isinstance(kind, Adaptor):
        return value
    b.forget_dead()
    if b.holders(value) or any(b.reaches(each, value) for each in others):
        return value
    profile = b.attempt.program.followed(kind.polyfill.__code__, kind.polyfill.__globals__)
    assert profile
    given = [as_generator(b, each, *others, *fields[:k], *fields[k + 1 :]) for k, each in enumerate(fields)]
    return b.virtual(kinds.Unstarted(profile), b.const(kind.polyfill), *given)


@model(iter)
def over_adaptor(b: Builder, value: Value) -> Value | None:
    if not isinstance(b.contents(value)[0], Adaptor):
        return None
    if instruction_of(b).op is not Opcode.GET_ITER:
        return value
    return b.boxed(value) if (made := as_generator(b, value)) is value else made


def iterator_of(b: Builder, items: Value, position: int) -> Value | None:
    """For that argument of this call, if it can be virtual. It hints at the items that the call's probe has seen."""
    if _is_lazy(b, items):
        return items
    made = operations.modelled(b, iter, [items])
    if not isinstance(made, Value):
        return None
    kind, fields = b.contents(made)
    if isinstance(kind, Forward) and made is not items and (probe := b.profile.calls.get(b.pc)) is not None:
        b.update(made, dataclasses.replace(kind, hint=hint_of(probe.items.get(position, set()))), *fields)
    return made


def knows_items(b: Builder, iterator: Value) -> bool:
    kind, fields = b.contents(iterator)
    if isinstance(kind, Forward) and fields[0].cls is np.ndarray:
        return fields[0].is_virtual or b.attempt.sample(fields[0]) is not None
    return _is_lazy(b, iterator) or (bool(kind.hint) if isinstance(kind, Forward) else isinstance(kind, Iterating))


def is_inlined(b: Builder, function: Value) -> bool:
    """Whether a polyfill's call of it is likely to be."""
    kind = b.contents(function)[0]
    is_known = function.cls in (types.FunctionType, types.MethodType, type(None)) or id(function.const) in MODELS
    return isinstance(kind, kinds.Function | kinds.Method) or (function.is_const and is_known)


def _calling(cls: type, polyfill: Any, count: int, b: Builder, function: Value, /, *sources: Value) -> Value | None:
    if len(sources) != count or not is_inlined(b, function):
        return None
    inners = [iterator_of(b, each, k) for k, each in enumerate(sources, 1)]
    is_python = function.cls in (types.FunctionType, types.MethodType)
    if all(each and (is_python or knows_items(b, each)) for each in inners):
        return b.virtual(Adaptor(cls, polyfill), function, *inners)  # type: ignore[arg-type]
    return None


for _cls, _polyfill in (
    (map, polyfills.mapped),
    (map, polyfills.mapped_pairs),
    (filter, polyfills.filtered),
    (itertools.takewhile, polyfills.taken_while),
):
    model(_cls)(partial(_calling, _cls, _polyfill, _polyfill.__code__.co_argcount - 1))


@model(itertools.accumulate)
def accumulate(b: Builder, items: Value, /, func: Value | None = None) -> Value | None:
    inner, function = iterator_of(b, items, 0), func or b.const(None)
    is_served = inner and knows_items(b, inner) and is_inlined(b, function)
    return (
        b.virtual(Adaptor(itertools.accumulate, polyfills.accumulated), inner, function)
        if inner and is_served
        else None
    )


@model(zip, is_first=True)
def zip_lazily(b: Builder, first: Value, second: Value, /) -> Value | None:
    if not (_is_lazy(b, first) or _is_lazy(b, second)):
        return None
    one, other = iterator_of(b, first, 0), iterator_of(b, second, 1)
    return one and other and b.virtual(Adaptor(zip, polyfills.zipped), one, other)


@model(enumerate, is_first=True)
def enumerate_lazily(b: Builder, iterable: Value, start: Value | None = None) -> Value | None:
    is_served = _is_lazy(b, iterable) and (start is None or start.cls is int)
    return b.virtual(Adaptor(enumerate, polyfills.enumerated), iterable, start or b.const(0)) if is_served else None


@model(itertools.count)
def count(b: Builder, start: Value | None = None, step: Value | None = None) -> Value | None:
    given = start or b.const(0), step or b.const(1)
    is_served = all(each.cls is int for each in given)
    return b.virtual(Adaptor(itertools.count, polyfills.counted), *given) if is_served else None


@model(next, itertools.count)
def next_count(b: Builder, counter: Value, /) -> Value:
    return b.call(ranges.next_count, counter)


@model(itertools.islice, object, int)
def first_items(b: Builder, items: Value, stop: Value, /) -> Value | None:
    b.guard(b.call(p.at_least, stop, 0))
    inner = iterator_of(b, items, 0)
    return inner and b.virtual(Adaptor(itertools.islice, polyfills.first_items), inner, stop)


@model(itertools.chain)
def chain(b: Builder, first: Value, second: Value, /) -> Value | None:
    is_served = all(_is_lazy(b, each) or each.cls in (list, tuple, range) for each in (first, second))
    return b.virtual(Adaptor(itertools.chain, polyfills.chained), first, second) if is_served else None


@model(itertools.pairwise)
def pairwise(b: Builder, items: Value, /) -> Value | None:
    inner = iterator_of(b, items, 0)
    return inner and b.virtual(Adaptor(itertools.pairwise, polyfills.pairwise), inner)


def _pool(b: Builder, items: Value) -> Value | None:
    made = items if items.cls is range or items.cls is str else operations.modelled(b, tuple, [items])
    return made if isinstance(made, Value) else None


def _drawing(cls: type, polyfill: Any, b: Builder, sources: Sequence[Value], *rest: Value) -> Value | None:
    pools = {each: _pool(b, each) for each in dict.fromkeys(sources)}
    given = [pool for each in sources if (pool := pools[each])]
    return b.virtual(Adaptor(cls, polyfill), *given, *rest) if len(given) == len(sources) else None


@model(itertools.product, _POOLS, _POOLS, _POOLS)
def product(b: Builder, /, *sources: Value, repeat: Value | None = None) -> Value | None:
    if repeat and (repeat.cls is not int or repeat.const not in (1, 2, 3)):
        return None
    sources *= repeat.const if repeat else 1
    polyfill = {2: polyfills.product_of_two, 3: polyfills.product_of_three}.get(len(sources))
    return polyfill and _drawing(itertools.product, polyfill, b, sources)


def _choosing(cls: type, by_size: dict[int, Any], b: Builder, items: Value, /, r: Value) -> Value | None:
    polyfill = by_size.get(r.const) if r.cls is int else None
    return polyfill and _drawing(cls, polyfill, b, [items], r)


for _chooser, _by_size in (
    (itertools.combinations, {2: polyfills.pairs, 3: polyfills.triples}),
    (itertools.combinations_with_replacement, {2: polyfills.pairs_with_replacement}),
    (itertools.permutations, {2: polyfills.ordered_pairs}),
):
    model(_chooser, _POOLS)(partial(_choosing, _chooser, _by_size))
