"""`itertools`. Most of it has models in `polyfills.iterators`; `tee` and what can be counted are trackers."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from sot.ops import GraphBreak, WouldRaise
from sot.variables.concrete.iterators import product_at, selections_at, tee_of
from sot.variables.containers.dicts import DictVar, Entries, new_dict
from sot.variables.containers.sequences import RangeVar, TupleVar, index_of, python_errors
from sot.variables.iterators.base import Counted, IteratorVar, is_short
from sot.variables.objects.generators import decided
from sot.variables.objects.modelled_iterators import modelled
from sot.variables.polyfills import iterators as models
from sot.variables.state import limits
from sot.variables.state.base import DONE, Raised, Var, expect
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import options_of
from sot.variables.values.calls import apply
from sot.variables.values.constants import ZERO, ConstVar
from sot.variables.values.graph_values import TensorVar

#: How far one iterator of a `tee` may run ahead of another in a long loop.
_MOST_AHEAD = 3


for _model in models.ITERTOOLS:
    traces(_model.original)(partial(modelled, _model))

traces(models.group)(partial(modelled, models.Group))


@traces(itertools.chain)
def chain(tr: Tracer, *iterables: Var) -> Var:
    return modelled(models.Chain, tr, TupleVar(iterables))


@traces(vars(itertools.chain)["from_iterable"])
def chain_from(tr: Tracer, cls: Var, iterables: Var, /) -> Var:
    if cls.constant(tr) is not itertools.chain:
        raise GraphBreak("a subclass of chain is made")
    return modelled(models.Chain, tr, iterables)


class TeeIterator(IteratorVar):
    """Parts: a dict that it shares with its siblings, and its number among them.

    The dict has what has been read ahead of each, by number and position. So after a branch, the length of one queue
    still tells those of the others.
    """

    cls: type = type(itertools.tee(())[0])
    revive = tee_of
    parks = False

    def unrolls(self, tr: Tracer) -> bool:
        entries = options_of(tr.read(expect(self.held(tr)[0], DictVar)))[0]
        return is_short(tr, expect(entries, Entries).stored["source"])

    def next(self, tr: Tracer) -> Var:
        shared, number = expect(self.held(tr)[0], DictVar), self.held(tr)[1].constant(tr)
        stored = shared.read(tr)
        source, count = stored.pop("source"), stored.pop("count")
        queues = [[item for (owner, _), item in stored.items() if owner == k] for k in range(count.constant(tr))]
        if not queues[number]:
            if max(map(len, queues)) >= _MOST_AHEAD and len(options_of(tr.read(shared))) > 1:
                raise WouldRaise  # CPython carries on: the paths that a loop merges would let the queues grow forever.
            if (item := decided(tr, source.resolve(tr).next(tr))) is DONE:
                return DONE
            queues = [[*queue, item] for queue in queues]
        first: Var = queues[number].pop(0)
        ahead = {(owner, k): each for owner, queue in enumerate(queues) for k, each in enumerate(queue)}
        tr.write(shared, Entries({"source": source, "count": count} | ahead))
        return first


@traces(itertools.tee)
def tee(tr: Tracer, iterable: Var, n: Var = ConstVar(2), /) -> Var:  # noqa: B008
    count = tr.g.specialise(index_of(tr, n))
    if not 0 < count <= limits.SMALL_SIZE or tr.lookup((source := iterable.iterate(tr)).cls, "__copy__"):
        raise GraphBreak(f"tee() is asked for {count} iterators, or given one that copies itself", "make a list first")
    shared = new_dict(tr, {"source": source, "count": ConstVar(count)})
    return TupleVar([TeeIterator(tr, shared, ConstVar(number)) for number in range(count)])


class ProductIterator(Counted):
    """Parts: how many tuples have been taken, and the pools, which are tuples, ranges and vectors."""

    cls = itertools.product
    revive = product_at

    def remaining(self, tr: Tracer) -> Any:
        position, *pools = self.held(tr)
        return math.prod(pool.length(tr) for pool in pools) - position.lower(tr)

    def skip(self, tr: Tracer, count: Any) -> None:
        position, *pools = self.held(tr)
        self.keep(tr, tr.lift(position.lower(tr) + count), *pools)

    def unrolls(self, tr: Tracer) -> bool:
        return any(isinstance(pool, TupleVar) for pool in self.held(tr)[1:])

    def take(self, tr: Tracer) -> Var:
        position, *pools = self.held(tr)
        self.skip(tr, 1)
        rest, items = position.lower(tr), []
        for pool in pools[:0:-1]:
            items.append(pool.item_at(tr, rest % pool.length(tr)))
            rest = rest // pool.length(tr)
        return TupleVar([*(pool.item_at(tr, rest) for pool in pools[:1]), *items[::-1]])

    def next(self, tr: Tracer) -> Var:
        return self.take(tr) if self.remaining(tr) > 0 else DONE


@traces(itertools.product)
def product(tr: Tracer, *iterables: Var, repeat: Var | None = None) -> Var:
    times = tr.g.specialise(index_of(tr, repeat)) if repeat else 1
    if not 0 < times <= limits.SHORT_SEQUENCE:
        raise GraphBreak(f"product() is asked to repeat {times} times")
    return ProductIterator(tr, ZERO, *[_pool(tr, each) for each in iterables] * times)


def _is_long(tr: Tracer, iterable: Var) -> bool:
    """Whether it is a range or a vector that is not worth unrolling."""
    if not isinstance(iterable, RangeVar) and not (
        iterable.cls is np.ndarray and isinstance(iterable, TensorVar) and iterable.sym(tr).ndim == 1
    ):
        return False
    hint = tr.g.hint(iterable.length(tr))
    return hint is None or bool(hint > limits.SHORT_SEQUENCE)


def _pool(tr: Tracer, iterable: Var) -> Var:
    """The items as they are now."""
    if isinstance(iterable, RangeVar):
        return iterable
    return apply(tr, np.ndarray.copy, [iterable]) if _is_long(tr, iterable) else TupleVar(tr.items(iterable))


class SelectionIterator(Counted):
    """Combinations or permutations. Parts: the function, the pool, the size of each, and how many have been taken."""

    revive = selections_at
    is_plain = False

    def __init__(self, tr: Tracer, function: Var, pool: Var, size: Var, position: Var) -> None:
        super().__init__(tr, function, pool, size, position)
        self.cls = function.constant(tr)
        found = python_errors(self.cls, range(pool.length(tr)), size.constant(tr))
        self.indices = list(itertools.islice(found, limits.UNROLLED + 1))
        if len(self.indices) > limits.UNROLLED:
            raise GraphBreak(f"{self.cls.__name__}() gives over {limits.UNROLLED} items (the limit on unrolling)")

    def remaining(self, tr: Tracer) -> Any:
        return len(self.indices) - self.held(tr)[-1].constant(tr)

    def unrolls(self, tr: Tracer) -> bool:
        return True

    def take(self, tr: Tracer) -> Var:
        function, pool, size, position = self.held(tr)
        self.keep(tr, function, pool, size, ConstVar(position.constant(tr) + 1))
        return TupleVar([pool.parts()[k] for k in self.indices[position.constant(tr)]])

    def next(self, tr: Tracer) -> Var:
        return self.take(tr) if self.remaining(tr) else DONE


def _select(function: Any, tr: Tracer, /, iterable: Var, r: Var | None = None) -> Var:
    if (
        function is itertools.combinations
        and isinstance(r, ConstVar)
        and r.cls is int
        and r.value == 2
        and _is_long(tr, iterable)
    ):
        return modelled(models.Pairs, tr, _pool(tr, iterable))
    pool = TupleVar(tr.items(iterable))
    if (r is None or r.cls is type(None)) and function is not itertools.permutations:
        raise Raised(TypeError)
    size = len(pool.items) if r is None or r.cls is type(None) else tr.g.specialise(index_of(tr, r))
    return SelectionIterator(tr, ConstVar(function), pool, ConstVar(size), ZERO)


for _function in (itertools.combinations, itertools.combinations_with_replacement, itertools.permutations):
    traces(_function)(partial(_select, _function))
