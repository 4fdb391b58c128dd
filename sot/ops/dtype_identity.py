"""Which of several equal dtype objects a result has. `np.asarray(x, dtype)` goes by that, to give `x` or a view.

NumPy's functions differ in whether they keep an operand's object, and a lowering does not. So where an operand has
another than the usual one, as after unpickling, stand-ins show what NumPy's result would have.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sot.graph import Slot
from sot.graph.nodes import CALLS
from sot.graph.trees import leaves, map_tree
from sot.graph.types import is_twin
from sot.ops.builder import Builder
from sot.ops.sym import Sym, is_array


def follow_numpy(
    g: Builder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any, began: int
) -> None:
    """Corrects the types of the arrays that a lowering has made since `began`."""
    given = leaves((tuple(args), dict(kwargs)))
    if g.is_exported or not any(is_twin(x.dtype if is_array(x) else x) for x in given if _has_dtype(x)):
        return
    made = [x if is_array(x) and x.value.id > began else None for x in leaves(result)]
    if not any(x is not None and x.value.node.op not in CALLS for x in made):
        return
    operands = [x.value for x in given if isinstance(x, Sym)]
    slots = map(Slot, range(len(operands)))
    template = map_tree((tuple(args), dict(kwargs)), lambda x: next(slots) if isinstance(x, Sym) else x)
    g.examples.catch_up()
    trial = g.examples.try_out(function, template, operands)
    for x, real in zip(made, leaves(trial.result) if trial else ()):
        if x is not None and type(real) is np.ndarray and real.dtype == x.dtype:
            for value in {x.value, g.roots.get(x.value, x.value)}:
                if value.id > began and value.array.dtype == real.dtype:
                    value.type = replace(value.array, dtype=real.dtype)


def _has_dtype(x: Any) -> bool:
    return is_array(x) or isinstance(x, np.dtype)
