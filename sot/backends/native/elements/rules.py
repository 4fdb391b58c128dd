"""The table of how each ufunc is computed, and the way back to NumPy for the lanes that a rule does not cover."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sot.backends.native.elements.values import Element, dtype_of, join, load, parts, store, unwrap, wrap
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.llvm.vectors import Vec, amend, i64, offset
from sot.backends.native.support import ufunc_loops
from sot.graph.ufuncs import library_of


class Use(NamedTuple):
    """One use of a ufunc. NumPy's results depend on more than the operands' values."""

    ufunc: np.ufunc
    cpu: Cpu
    #: Those of the inputs, then those of the outputs.
    dtypes: tuple[np.dtype[Any], ...]
    #: For each input, whether NumPy's loop would get it with a stride of 0.
    uniform: tuple[bool, ...]
    #: For each input, its value if that is a constant.
    constants: tuple[Any, ...]
    #: Whether the results are scalars, and whether they come from a Python operator, which has code of its own.
    on_scalars: bool = False
    is_operator: bool = False

    @property
    def name(self) -> str:
        home = library_of(self.ufunc)
        return self.ufunc.__name__ if home == "numpy" else f"{home}.{self.ufunc.__name__}"

    def is_shared(self, position: int) -> bool:
        """Whether all lanes have the same operand there, and it is no constant."""
        return self.uniform[position] and self.constants[position] is None and not self.on_scalars


class Rule(NamedTuple):
    #: Takes the `Use` and an `Element` for each input. Returns an `Element`, or a list with one for each output.
    write: Callable[..., Any]
    #: Rough cycles for an element, in a full vector of float64.
    cost: float
    applies: Callable[[Use], bool]


#: Rough cycles for an element in a loop of NumPy's for which there is no rule.
LOOP_COST = 40.0

#: By the ufunc's name and the kind of its first input. The first rule that applies is taken.
RULES: dict[tuple[str, str], list[Rule]] = {}

_Writer = TypeVar("_Writer", bound=Callable[..., Any])


def rule(
    names: str, kinds: str, cost: float = 0.25, applies: Callable[[Use], bool] = lambda use: True, first: bool = False
) -> Callable[[_Writer], _Writer]:
    def register(write: _Writer) -> _Writer:
        for name in names.split():
            for kind in kinds:
                others = RULES.setdefault((name, kind), [])
                others.insert(0 if first else len(others), Rule(write, cost, applies))
        return write

    return register


def formulas(kinds: str, cost: float = 0.25, **table: Callable[..., Any]) -> None:
    """Registers rules that need only their operands."""
    for name, formula in table.items():
        rule(name, kinds, cost)(lambda use, *operands, formula=formula: formula(*operands))


def find_rule(use: Use) -> Rule | None:
    return next((found for found in RULES.get((use.name, use.dtypes[0].kind), ()) if found.applies(use)), None)


def by_numpy(use: Use, operands: Sequence[Element], rare: Vec, results: Sequence[Element] = ()) -> list[Element]:
    """`results`, with the lanes of `rare` computed by the ufunc's own loop, which also raises the flags for them.

    The rule must have raised no flags for those lanes: see `Vec.unless`.
    """
    f, lanes = rare.f, rare.lanes
    loop = ufunc_loops.find(use.ufunc, [dtype_of(x) for x in operands])
    assert loop is not None
    dtypes = [dtype_of(x) for x in (*operands, *results)] if results else list(use.dtypes)

    def redo() -> list[Element]:
        row = lanes * max(dtype.itemsize for dtype in dtypes)
        rows = f.alloca(f"[{row * len(dtypes)} x i8]", 16)
        buffers = [offset(rows, i64(f, row * position)) for position in range(len(dtypes))]
        for buffer, x in zip(buffers, (*operands, *results)):
            store(f, dtype_of(x), buffer, unwrap(x), lanes)
        chosen = rare.packed() if lanes == 64 else f.let(f"zext i{lanes} {rare.packed()} to i64")
        loop.call_for_lanes(f, rows, row, dtypes, use.uniform, chosen)
        outputs = list(zip(buffers, dtypes))[len(operands) :]
        return [wrap(f, dtype, load(f, dtype, buffer, lanes), lanes) for buffer, dtype in outputs]

    if not results:
        return redo()
    merged = iter(amend(rare, _flatten(results), lambda: _flatten(redo())))
    return [join([next(merged) for _ in parts(x)]) for x in results]


def _flatten(elements: Sequence[Element]) -> list[Vec]:
    return [part for x in elements for part in parts(x)]
