"""Writes the table of NumPy's API in docs/numpy.md from the tables in the code: `python tools/numpy_table.py`."""

import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import sot.variables.tracer  # noqa: F401 - its models fill `HANDLERS`
from sot.ops.calls import Behaviour
from sot.ops.dispatch import BEHAVIOURS, LOWERINGS, Break
from sot.ops.random import GENERATORS
from sot.ops.table import TRACED
from sot.variables.state.tables import HANDLERS

PAGE = Path(__file__).parent.parent / "docs" / "numpy.md"
MARK = "<!-- The rest of this page is written by tools/numpy_table.py. -->\n"

PRIMITIVE = "Primitives"
COMPOSITE = "Composites"
CALLBACK = "Traced with their callbacks"
STATE = "Traced as state, as an iterator or as a class"
CALL = "Calls"
WRITING_CALL = "Calls that write to an argument"
DRAW = "Draws"
TREATMENTS = (PRIMITIVE, COMPOSITE, CALLBACK, STATE, CALL, WRITING_CALL, DRAW)

_OWNERS = {"": np, "linalg.": np.linalg, "fft.": np.fft, "random.": np.random, "ndarray.": np.ndarray}
_OWNERS |= {"ufunc.": np.ufunc} | {f"{cls.__name__}.": cls for cls in GENERATORS}
#: Classes that programs name but do not call.
_ABSTRACT = (
    *(np.generic, np.number, np.integer, np.signedinteger, np.unsignedinteger, np.inexact, np.floating),
    *(np.complexfloating, np.flexible, np.character, np.flatiter, np.ufunc, np.random.BitGenerator),
)


def public_callables() -> Iterator[tuple[str, Any]]:
    for prefix, owner in _OWNERS.items():
        for name in sorted(getattr(owner, "__all__", None) or dir(owner)):
            value = None if name.startswith("_") else getattr(owner, name)
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            if callable(value) and not is_error and not any(value is cls for cls in _ABSTRACT):
                yield prefix + name, getattr(value, "__func__", value)


def treatment(function: Any) -> str | Break | None:
    """How a call joins a graph, or None if the code does not say."""
    behaviour = BEHAVIOURS.get(function)
    if function in TRACED or function in (np.apply_along_axis, np.fromiter, np.vectorize):
        return CALLBACK
    if function in HANDLERS and function not in BEHAVIOURS:
        return DRAW if function in vars(np.random).values() else STATE
    if isinstance(function, np.ufunc):
        return (
            PRIMITIVE
            if function is np.matmul or not function.signature
            else COMPOSITE
            if function in LOWERINGS
            else CALL
        )
    if not isinstance(behaviour, Behaviour):
        return behaviour
    if behaviour.effect:
        return DRAW
    return COMPOSITE if function in LOWERINGS else WRITING_CALL if behaviour.writes else CALL


def tables() -> str:
    groups: dict[str | Break | None, list[str]] = {}
    for name, function in public_callables():
        groups.setdefault(treatment(function), []).append(f"`{name}`")
    assert None not in groups, f"no table has {', '.join(groups[None])}"
    text = f"\n## Every function of NumPy {'.'.join(np.__version__.split('.')[:2])}\n\n### Breaks\n\n"
    text += "| functions | why | what to do |\n| --- | --- | --- |\n"
    for cause, names in groups.items():
        if isinstance(cause, Break):
            text += f"| {', '.join(names)} | It {cause.reason}. | {cause.hint[0].upper()}{cause.hint[1:]}. |\n"
    for title in TREATMENTS:
        text += f"\n### {title} ({len(groups[title])})\n\n{textwrap.fill(', '.join(groups[title]), 120)}\n"
    return text


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + tables())
