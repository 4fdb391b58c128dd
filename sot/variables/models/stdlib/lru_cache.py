"""`functools.lru_cache`. What a cache holds is an outside value like any other, and its statistics stay exact."""

from __future__ import annotations

import functools
import gc
from dataclasses import dataclass, field
from typing import Any

from sot.graph import ArrayType, Block, Value, constants
from sot.graph.guards import Applied, Attribute, Source, Test
from sot.graph.trees import leaves
from sot.ops import GraphBreak
from sot.ops.builder import new_size
from sot.ops.calls import Behaviour, call
from sot.ops.signals import Signal
from sot.variables.containers.keys import is_plain_key, key_of
from sot.variables.containers.sequences import TupleVar
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Handle, Var
from sot.variables.state.lessons import Restart
from sot.variables.state.rebuild import Fill, Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar
from sot.variables.values.graph_values import NumberVar, TensorVar

_HINT = "call it once before the jitted function, so that its result is cached"


@dataclass(frozen=True)
class _Lookup:
    """Reads what a cache holds for one call, without counting as a use. Raises `KeyError` if there is nothing."""

    args: tuple[Any, ...]
    named: tuple[tuple[str, Any], ...]
    typed: bool
    #: Keeps `f(1)` and `f(1.0)` apart.
    spelling: str = field(repr=False)

    def __call__(self, wrapper: Any) -> Any:
        # No attribute gives the entries, but the collector is shown them: the class; for a bounded cache each key,
        # result and class of link; then the table, the function, the mark before keywords, and three more.
        _, *links, table, _, mark, _, _, _ = gc.get_referents(wrapper)
        key: Any = self.args + ((mark, *(x for pair in self.named for x in pair)) if self.named else ())
        if self.typed:
            key += tuple(map(type, (*self.args, *dict(self.named).values())))
        elif len(key) == 1 and type(key[0]) in (int, str):
            (key,) = key
        found = table[key]
        return links[3 * _position(table, links, found) + 1] if links else found

    def can_add(self, wrapper: Any) -> bool:
        """Whether the call is a miss that evicts nothing."""
        try:
            self(wrapper)
        except KeyError:
            _, _, most, size = wrapper.cache_info()
            return most is None or bool(size < most)
        return False


def _position(table: dict[Any, Any], links: list[Any], link: object) -> int:
    key = next(key for key, each in reversed(table.items()) if each is link)
    return next(k for k in reversed(range(len(links) // 3)) if links[3 * k] is key)


@functools.cache
def _is_readable() -> bool:
    """Whether this interpreter lays its caches out as `_Lookup` expects."""
    for most in (None, 2):
        probe = functools.lru_cache(most)(lambda x, y: [x])
        result = probe(1, y=2)
        try:
            if _Lookup((1,), (("y", 2),), False, "")(probe) is not result:
                return False
        except (LookupError, ValueError, TypeError, StopIteration):
            return False
    return True


class _Hits(Handle):
    """Its contents are how often one entry has been used. An exit repeats those calls, which only counts them."""

    def __init__(self, wrapper: Source, lookup: _Lookup) -> None:
        super().__init__(wrapper)
        self.lookup = lookup
        self.none = ConstVar(0)

    def initial(self, tr: Tracer) -> Var:
        return self.none

    def effect(self, out: Rebuilder, contents: Var) -> Fill:
        times, args, named = out.of(contents), self.lookup.args, dict(self.lookup.named)

        def fill(run: Any, wrapper: Any) -> None:
            for _ in range(times(run)):
                wrapper(*args, **named)

        return fill


@dataclass
class _Calls:
    """The trace's calls of cached functions: the counter of each entry, and what each miss gives."""

    hits: dict[Source, _Hits] = field(default_factory=dict)
    misses: dict[tuple[Var, _Lookup], Var] = field(default_factory=dict)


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
    lookup = _Lookup(values, named, real.cache_parameters()["typed"], spelling)
    source = Applied(wrapper.source, lookup, f"the cached result of {wrapper.source}")
    try:
        result = lookup(real)
    except KeyError:
        return _miss(tr, wrapper, lookup, args, kwargs)
    tr.guard(source, Test.PRESENT)
    hits = tr.notes(_Calls).hits.setdefault(source, _Hits(wrapper.source, lookup))
    tr.heap[hits] = tr.lift(tr.read(hits).resolve(tr).lower(tr) + 1)
    return tr.lazy(result, source)


def _miss(tr: Tracer, wrapper: ObjectVar, lookup: _Lookup, args: tuple[Var, ...], kwargs: dict[str, Var]) -> Var:
    """The graph makes the real call. Tracing the function shows that this is safe, and what comes back."""
    assert wrapper.source
    g, real, key = tr.g, wrapper.real, (wrapper, lookup)
    tr.guard(wrapper.source, Test.SATISFIES, lookup.can_add if lookup.can_add(real) else _Lacks(lookup))
    if not lookup.can_add(real) or tr.changed:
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


@dataclass(frozen=True)
class _Lacks:
    lookup: _Lookup

    def __call__(self, wrapper: Any) -> bool:
        try:
            self.lookup(wrapper)
        except KeyError:
            return True
        return False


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
