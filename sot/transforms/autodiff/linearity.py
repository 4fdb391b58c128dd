"""Whether a user's rule is linear in the derivatives that it is given. Only then can the other mode transpose it."""

from __future__ import annotations

import numpy as np

from sot.graph import Node, Op, Value
from sot.graph.regions import Region
from sot.transforms.autodiff.activity import Activity, sources_of
from sot.transforms.autodiff.emitter import is_emitted
from sot.transforms.autodiff.singularities import function_name
from sot.transforms.autodiff.staging import Staged

_SUMS = frozenset("add sub subtract neg negative pos positive conjugate float complex deg2rad rad2deg".split())


def is_linear(rule: Staged) -> bool:
    region = Region(rule.block.nodes)
    varied = Activity(region, rule.given, rule.block.results, (), steep=False).varied

    def keeps_it_linear(node: Node) -> bool:
        places = [k for k, x in enumerate(sources_of(node)) if isinstance(x, Value) and region.root(x) in varied]
        name = function_name(node)
        if not places or is_emitted(node) or name in _SUMS:
            return True
        if name in ("multiply", "mul") or node.op is Op.MATMUL:
            return len(places) == 1
        return places == [0] if name in ("divide", "truediv", "ldexp") else not name and node.ufunc in (None, np.add)

    return all(map(keeps_it_linear, region.nodes))
