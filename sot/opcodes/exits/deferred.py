"""Finds the work that a call leaves for later, which CPython runs and no trace has seen."""

import itertools
from collections.abc import Iterator

from sot.graph import Location
from sot.variables.iterators.base import Counted
from sot.variables.objects.generators import GeneratorVar, Suspended
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Handle, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import options_of

#: The iterators written in C that compute or call back. The last two are `iter(function, sentinel)` and one by index.
_COMPUTING = (
    *(map, filter, itertools.accumulate, itertools.starmap, itertools.groupby),
    *(itertools.dropwhile, itertools.takewhile, itertools.filterfalse),
    *(type(iter(int, 0)), type(iter(type("Sequence", (), {"__getitem__": None})()))),
)
_PROTOCOLS = ("__next__", "__anext__", "__await__")


def _is_lazy(tr: Tracer, var: Var) -> bool:
    if not isinstance(var, Handle) or var.source is not None:
        return False
    if isinstance(var, GeneratorVar):
        return any(isinstance(state, Suspended) for state in options_of(tr.read(var)))
    if isinstance(var, ObjectVar):
        return any(hasattr(var.cls, name) for name in _PROTOCOLS)
    return var.cls in _COMPUTING and not isinstance(var, Counted)


def lazy_objects(out: Rebuilder, result: Var) -> Iterator[tuple[str, Location | None]]:
    """What each is that an exit returns or stores, with the place of its code. One that is dropped does not count."""
    tr = out.tr
    if not any(_is_lazy(tr, var) for var in out.recipes):
        return
    kept = Rebuilder(tr, tr.heap.entries)
    kept.of(result)
    for handle, contents in tr.heap.entries.items():
        if handle.source is not None:
            kept.filling(handle, kept.of(handle), contents)
    for var in kept.recipes:
        if _is_lazy(tr, var):
            code = var.function.code if isinstance(var, GeneratorVar) else None
            yield var.cls.__name__, code and Location(code.co_filename, code.co_firstlineno, code.co_name)
