"""A value whose kind depends on the path that the run took."""

from __future__ import annotations

from sot.graph import Value
from sot.variables.state.base import Marker, Var
from sot.variables.state.tracer import Tracer


class UnionVar(Var):
    """`tag` is an int of the graph, and a key of `options`. Using the value branches on it."""

    def __init__(self, tag: Value, options: dict[int, Var]) -> None:
        super().__init__()
        self.tag = tag
        self.options = options

    def __repr__(self) -> str:
        return " | ".join(map(repr, self.options.values()))

    def resolve(self, tr: Tracer) -> Var:
        *others, last = self.options
        return self.options[next((k for k in others if self._is(tr, k)), last)].resolve(tr)

    def _is(self, tr: Tracer, key: int) -> bool:
        """It asks by position, since an instruction that is traced again makes new handles, which have new tags."""
        return tr.g.decide(tr.g.wrap(self.tag) == key, (UnionVar, list(self.options).index(key)))

    def may_be(self, marker: Marker) -> bool:
        return marker in self.options.values()

    def without(self, tr: Tracer, marker: Marker) -> Var:
        """The marker on the paths where the value is that; on the others, a union that cannot be."""
        rest = {k: option for k, option in self.options.items() if option is not marker}
        for k in self.options.keys() - rest.keys():
            if self._is(tr, k):
                return marker
        return UnionVar(self.tag, rest) if len(rest) > 1 else next(iter(rest.values()))


def options_of(var: Var) -> list[Var]:
    """What it may be."""
    return list(var.options.values()) if isinstance(var, UnionVar) else [var]
