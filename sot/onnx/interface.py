"""What a model takes and gives, in terms of a graph's values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sot.graph import Operand, Value


@dataclass(frozen=True)
class Input:
    name: str
    value: Value
    #: The label of each dynamic axis.
    labels: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Choice:
    """An output that is one of several, by the value of an int."""

    tag: Value
    options: dict[int, Output]


@dataclass(frozen=True)
class Reshaped:
    array: Value
    sizes: list[Operand]


#: A value, a constant number or array, or one of the above.
Output: TypeAlias = Operand | Choice | Reshaped


@dataclass
class Interface:
    inputs: list[Input]
    #: The graph's other inputs, with their names and contents: arrays, lists and random generators.
    fixed: dict[Value, tuple[str, Any]]
    outputs: list[tuple[str, Output]]
    #: The graph holds only where every dynamic axis has at least this size.
    least_size: int = 0
