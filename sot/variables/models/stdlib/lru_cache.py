"""`functools.lru_cache`. What a cache holds is an outside value like any other, and its statistics stay exact."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

from sot.graph import ArrayType, Block, Value, constants
from sot.graph.guards import Applied, Attribute, Source, Test
from sot.graph.recipes import Recipe
from sot.graph.trees import leaves
from sot.ops import GraphBreak
from sot.ops.builder import new_size
from sot.ops.calls import Behaviour, call
from sot.ops.signals import Signal
from sot.variables.concrete.lru_cache import CacheKey, cached_result, count_hits, has_room, is_cached
from sot.variables.containers.keys import is_plain_key, key_of
from sot.variables.containers.sequences import TupleVar
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Handle, Var
from sot.variables.state.lessons import Restart
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar
from sot.variables.values.graph_values import NumberVar, TensorVar

_HINT = "call it once before the jitted function, so that its result is cached"


@functools.cache
def _is_readable() -> bool:
    """Whether this interpreter lays its caches out as `cached_result` expects."""
    for most in (None, 2):
        probe = functools.lru_cache(most)(lambda x, y: [x])
        result = probe(1, y=2)
        try:
            if cached_result(probe, CacheKey((1,), (("y", 2),), False, "")) is not result:
                return False
        except (LookupError, ValueError, TypeError, StopIteration):
            return False
    return True


class _Hits(Handle):
    """Its contents are how often one entry has been used. An exit repeats those calls, which only counts them."""

    def __init__(self, wrapper: Source, lookup: CacheKey) -> None:
        super().__init__(wrapper)
        self.lookup = lookup
        self.none = ConstVar(0)

    def initial(self, tr: Tracer) -> Var:
        return self.none

    def repeated(self, tr: Tracer, before: Var, after: Var, count: Any) -> Var | None:
        first, last = (x.resolve(tr).lower(tr) for x in (before, after))
        return tr.lift(first + (last - first) * count) if isinstance(after, ConstVar) else None

    def effects(self, out: Rebuilder, target: Recipe, contents: Var) -> list[Recipe]:
        return [out.call(count_hits, target, out.constant(self.lookup), out.of(contents))]


@dataclass
class _Calls:
    """The trace's calls of cached functions: the counter of each entry, and what each miss gives."""

    hits: dict[Source, _Hits] = field(default_factory=dict)
    misses: dict[tuple[Var, CacheKey], Var] = field(default_factory=dict)


@traces(type(_is_readable).__call__)
def call_cached(tr: Tracer, wrapper: Var, /, *args: Var, **kwargs: Var) -> Var:
    assert isinstance(wrapper, ObjectVar) and wrapper.source
    real: Any = wrapper.real
    values, named = tuple(key_of(tr, x) for x in args), tuple((k, key_of(tr, x)) for k, x in kwargs.items())
    if not (_is_readable() and is_plain_key((values, named)) and "cache_parameters" in vars(real)):
        raise GraphBreak("a cached function is called with an object", "pass it numbers, strings or classes")
    tr.guard(wrapper.source, Test.IS, real)
    spelling = str(
        [constants.spelling(x) if isinstance(x, float | complex) else id(type(x)) for x in leaves((values, named))]
    )
    lookup = CacheKey(values, named, real.cache_parameters()["typed"], spelling)
    source = Applied(wrapper.source, cached_result, f"the cached result of {wrapper.source}", (lookup,))
    try:
        result = cached_result(real, lookup)
    except KeyError:
        return _miss(tr, wrapper, lookup, args, kwargs)
    tr.guard(source, Test.PRESENT)
    hits = tr.notes(_Calls).hits.setdefault(source, _Hits(wrapper.source, lookup))
    tr.heap[hits] = tr.lift(tr.read(hits).resolve(tr).lower(tr) + 1)
    return tr.lazy(result, source)


def _miss(tr: Tracer, wrapper: ObjectVar, lookup: CacheKey, args: tuple[Var, ...], kwargs: dict[str, Var]) -> Var:
    """The graph makes the real call. Tracing the function shows that this is safe, and what comes back."""
    assert wrapper.source
    g, real, key = tr.g, wrapper.real, (wrapper, lookup)
    tr.ask(wrapper.source, real, is_cached, lookup, name=f"that {wrapper.source} has a result cached")
    if has_room(real):
        tr.guard(wrapper.source, Test.SATISFIES, has_room)
    if not has_room(real) or tr.changed:
        raise GraphBreak("a cached function is called for the first time, with a full cache or after a write", _HINT)
    results = tr.notes(_Calls).misses
    if key not in results:
        function = tr.wrap(vars(real)["__wrapped__"], Attribute(wrapper.source, "__wrapped__"))
        results[key] = _dry_run(tr, function, args, kwargs)
    result = results[key]
    kinds = []
    if isinstance(result, TensorVar | NumberVar):
        kind = result.operand.type
        if isinstance(kind, ArrayType):
            shape = tuple(new_size() if isinstance(size, Value) else size for size in kind.shape)
            kind = ArrayType(kind.dtype, shape, kind.layout, kind.writable)
        kinds = [kind]
    elif not _is_constant(result):
        raise GraphBreak(f"a cached function makes a {result.cls.__name__} for the first time", _HINT)
    made = call(g, real, lookup.args, dict(lookup.named), Behaviour(), kinds)  # type: ignore[arg-type]
    # Repeating the call after a side exit only counts a hit, so it ends no commit. But it must not run while tracing.
    g.amend_call(effect=True)
    if made is not None and made.is_array:
        g.measure(made.value, [size for size in made.value.array.shape if isinstance(size, Value)])
    return result if made is None else tr.lift(made)


def _is_constant(var: Var) -> bool:
    return isinstance(var, ConstVar) or (isinstance(var, TupleVar) and all(map(_is_constant, var.items)))


def _dry_run(tr: Tracer, function: Var, args: tuple[Var, ...], kwargs: dict[str, Var]) -> Var:
    """Traces a call for its guards and its result, and drops its nodes. It must have no effects."""
    g, heap = tr.g, tr.heap
    block, commit, effects, known, mark = g.block, g.commit, len(g.effects), g.known.mark(), heap.mark()
    g.block = scratch = Block()
    try:
        result = tr.call(function, [tr.lift(x.constant(tr)) for x in args], kwargs).resolve(tr)
        pure = not tr.changed and -1 not in g.effects[effects:] and not any(node.blocks for node in scratch.nodes)
    except Restart:
        raise
    except Signal:
        pure = False
    finally:
        g.block, g.commit, tr.heap = block, commit, heap
        heap.rewind(mark)
        g.known.rewind(known)
        del g.effects[effects:]
        dropped = set(scratch.walk())
        g.examples.pending = [step for step in g.examples.pending if type(step) is tuple or step not in dropped]
    if not pure:
        raise GraphBreak("a cached function that has effects, raises or loops is called for the first time", _HINT)
    return result
