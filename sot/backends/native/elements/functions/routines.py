"""How a function's formula becomes a shared routine, with its special cases and its way back to NumPy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from sot.backends.native.elements.rules import Use, by_numpy, rule
from sot.backends.native.elements.values import Element, choose, dtype_of, join, parts
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Vec, VecLike, amend, concatenate
from sot.backends.native.support import flags, shared


class Case(NamedTuple):
    """Rare lanes whose result is plain to see, and which are too common in real data to go to NumPy one by one."""

    mask: Vec
    value: VecLike
    flag: int = 0


class Outcome(NamedTuple):
    value: Element
    #: The lanes for which `value` is not the result. They have raised no flags.
    rare: Vec
    #: Writes the cases, which do not overlap. They count only in rare lanes.
    cases: Callable[[], Sequence[Case]] = tuple


_ROUGH = ("log10", "tan", "arcsin", "arctan2", "cbrt")
_Formula = TypeVar("_Formula", bound=Callable[..., Outcome])


def is_worthwhile(use: Use) -> bool:
    """Scalars get the very bits that NumPy gives them, from its own loop. So do halves, which are too coarse to gain.

    With AVX-512, some of NumPy's float32 functions are too far off for ours to be near them.
    """
    is_rough = use.dtypes[0] == np.float32 and use.name in _ROUGH and __cpu_features__.get("AVX512_SKX")
    return use.cpu.has_fma and not (use.on_scalars or use.dtypes[0] == np.float16 or is_rough)


def routine(
    names: str, cost: float, applies: Callable[[Use], bool] = is_worthwhile, kinds: str = "f"
) -> Callable[[_Formula], _Formula]:
    """Registers a formula, which takes the `Use` and the operands."""

    def register(formula: _Formula) -> _Formula:
        rule(names, kinds, cost, applies)(lambda use, *operands: call(use, formula, operands))
        return formula

    return register


def call(use: Use, formula: Callable[..., Outcome], operands: Sequence[Element]) -> Element:
    """Operands beyond the ufunc's own go to the formula alone. It must not depend on `use.constants`.

    A routine exists for one lane and for two or four vectors, whose work overlaps; other widths are made of these.
    """
    pieces = [piece for x in operands for piece in parts(x)]
    lanes = pieces[0].lanes
    pair = 2 * use.cpu.vector_bytes // pieces[0].dtype.itemsize
    width = 1 if lanes == 1 else pair if lanes % (2 * pair) else 2 * pair
    uniform = "".join(str(int(same)) for same in use.uniform)
    name = f"sot.{use.name}.{formula.__name__}.{use.dtypes[0].name}.{uniform}.{width}"
    results = []
    for arguments in zip(*(piece.pieces(width) for piece in pieces)):
        model, count = arguments[0], 1 + (use.dtypes[-1].kind == "c")
        kind = f"[{count} x {model.type}]"
        write = partial(_write, use, formula, model, [len(parts(x)) for x in operands])
        returned = shared.call(model.f, kind, name, [x.argument for x in arguments], write, pure=True)
        results.append([model.let(f"extractvalue {kind} {returned}, {index}") for index in range(count)])
    return join([concatenate(column, lanes) for column in zip(*results)])


def _write(use: Use, formula: Callable[..., Outcome], model: Vec, sizes: list[int], f: Function, *names: Any) -> None:
    parameters = (Vec(f, model.dtype, model.lanes, name) for name in names)
    operands = [join([next(parameters) for _ in range(size)]) for size in sizes]
    outcome = formula(use, *operands)

    def settle() -> Sequence[Vec]:
        value, left, inputs = outcome.value, outcome.rare, operands[: use.ufunc.nin]
        cases = list(outcome.cases())
        if isinstance(value, Vec) and use.ufunc.nin == 1:
            cases.append(Case(parts(inputs[0])[0].isnan(), np.nan))
        for mask, known, flag in cases:
            mask &= outcome.rare
            value, left = choose(mask, parts(value)[0].like(known), value), left & ~mask
            if flag:
                flags.set_if(mask, flag)
        return parts(by_numpy(use, inputs, left, [value])[0])

    assert dtype_of(outcome.value) == use.dtypes[-1]
    leave(amend(outcome.rare, parts(outcome.value), settle))
    f.do("unreachable")


def leave(pieces: Sequence[Vec]) -> None:
    """Returns from the routine."""
    f, kind, result = pieces[0].f, f"[{len(pieces)} x {pieces[0].type}]", "poison"
    for index, piece in enumerate(pieces):
        result = f.let(f"insertvalue {kind} {result}, {piece}, {index}")
    f.do(f"ret {kind} {result}")
    f.start(f.fresh("unreached"))


def spared(x: Vec, rare: Vec, harmless: float) -> Vec:
    """As `Vec.unless`, behind a branch, so that the usual lanes do not wait for the test."""
    return amend(rare, [x], lambda: [x.unless(rare, harmless)])[0]


def within(x: Vec, bound: float, harmless: float = 0) -> tuple[Vec, Vec]:
    """`x` where its magnitude is below the bound, and the mask of the other lanes, NaNs included."""
    rare = ~(abs(x) < bound)
    return spared(x, rare, harmless), rare


def is_double(use: Use) -> bool:
    return is_worthwhile(use) and use.dtypes[0] == np.float64


def is_single(use: Use) -> bool:
    return is_worthwhile(use) and use.dtypes[0] == np.float32


def has_rational_singles(use: Use) -> bool:
    """Whether NumPy's float32 `exp` and `log` are its own rational functions.

    These are up to 2.5 and 3.8 ulp off, so only the same functions with the same coefficients come within 2 ulp.
    """
    numpy_has_them = bool(__cpu_features__.get("AVX2") and __cpu_features__.get("FMA3"))
    return numpy_has_them and use.cpu.has_fma and use.dtypes[0] == np.float32 and not use.on_scalars
