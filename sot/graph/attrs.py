"""The attributes of nodes: what a primitive needs besides its operands, in one immutable class for each kind.

`Op` says what each primitive does with them, and `ATTRS` which kind it has.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from sot.graph.immutable import immutable
from sot.graph.trees import map_tree

if TYPE_CHECKING:
    from sot.graph.probes import Probe


@immutable(slots=True)
class Attrs:
    """The base of every kind, and the kind of a primitive that has no attributes."""

    __match_args__: ClassVar[tuple[str, ...]]

    def by_name(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__match_args__}


NO_ATTRS = Attrs()


@immutable(slots=True)
class PythonAttrs(Attrs):
    """A function of Python's numbers."""

    fn: Callable[..., Any]
    #: Tells gradients to take one side's slope at a kink.
    one_sided: bool = False


@immutable(slots=True)
class UfuncAttrs(Attrs):
    """An element-wise function of NumPy's or SciPy's."""

    ufunc: np.ufunc
    #: If given, the node is this Python operator on scalars, which warns of integer overflow.
    operator: Callable[..., Any] | None = None
    #: Tells gradients to take one side's slope at a kink.
    one_sided: bool = False


@immutable(slots=True)
class ChoiceAttrs(Attrs):
    """Of `select` and `where`."""

    #: Tells gradients to take the derivative of the last operand, whichever is chosen.
    straight_through: bool = False


@immutable(slots=True)
class DimAttrs(Attrs):
    """Which size of an array."""

    axis: int


@immutable(slots=True)
class CheckAttrs(Attrs):
    """For a consumer that has no CPython to raise the real error."""

    reason: str = "the sizes or numbers do not fit the operation"


@immutable(slots=True)
class CastAttrs(Attrs):
    """The target of a conversion is its result's type."""

    #: Whether a NumPy scalar must fit, as a Python int must.
    checked: bool = False


@immutable(slots=True, eq=False)
class LiteralAttrs(Attrs):
    """A constant array, which nothing may write."""

    array: np.ndarray[Any, Any]


@immutable(slots=True)
class ReduceAttrs(Attrs):
    """As for `ufunc.reduce`, with no negative axis."""

    ufunc: np.ufunc
    axes: tuple[int, ...]
    keepdims: bool


@immutable(slots=True)
class ArgReduceAttrs(Attrs):
    """As for `argmax` if `largest`, and else for `argmin`."""

    largest: bool
    axis: int
    keepdims: bool


@immutable(slots=True)
class ScanAttrs(Attrs):
    """As for `ufunc.accumulate`."""

    ufunc: np.ufunc
    axis: int


@immutable(slots=True)
class ViewAttrs(Attrs):
    """A basic subscript."""

    #: One letter for each step, which takes its ints from the node's inputs in turn: ":" keeps an axis, "s" slices it
    #: (start, step, length; in range unless the length is 0), "i" drops it (an index in range), and "n" adds one of
    #: size 1.
    axes: str


@immutable(slots=True)
class TransposeAttrs(Attrs):
    """For each axis of the result, the operand's."""

    axes: tuple[int, ...]


@immutable(slots=True)
class PartAttrs(Attrs):
    """Which half of a complex number."""

    name: Literal["real", "imag"]


@immutable(slots=True)
class FieldAttrs(Attrs):
    """Where in each element a field starts, in bytes."""

    offset: int


@immutable(slots=True)
class ScatterAttrs(Attrs):
    """With a ufunc the node is `ufunc.at`, and without one an assignment."""

    ufunc: np.ufunc | None = None


@immutable(slots=True)
class Slot:
    """Where an input goes among the arguments of a call."""

    index: int


@immutable(slots=True, eq=False)
class Outlined:
    """As the function of a call: a compiled graph, which has failed unless it takes the exit `end`."""

    run: Callable[..., Any]
    end: int

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        outcome = self.run(*inputs)
        if not outcome or outcome[0] != self.end:
            raise ArithmeticError("a part of the graph has failed")
        return outcome[1:]  # type: ignore[no-any-return]


@immutable(slots=True, eq=False)
class CallAttrs(Attrs):
    """What Python is to call while the graph runs, and what is known of its effects."""

    fn: Callable[..., Any]
    #: Constants and `Slot`s, in nested tuples, lists, dicts and slices.
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    #: If given, the result must be of this class, and the outputs are its items.
    unpack: type | None = None
    #: Whether the call is seen outside.
    effect: bool = False
    #: The positions of the inputs that it changes.
    writes: tuple[int, ...] = ()
    #: Unless it is set, a result may alias any input, or anything that an object among them holds.
    fresh: bool = False
    #: Wants to see the first result.
    probe: Probe | None = None
    #: In a graph that is to run without Python, so many of the last inputs have the values of the results, or of what
    #: the call writes. It is 0 if other arguments would have given some.
    equivalents: int | None = None

    def arguments(self, inputs: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """`args` and `kwargs`, given something to stand for each input."""
        args, kwargs = map_tree((self.args, self.kwargs), lambda x: inputs[x.index] if type(x) is Slot else x)
        return args, kwargs


@immutable(slots=True)
class CondAttrs(Attrs):
    """Of a `cond`."""

    #: Whether it only counts for a gradient.
    watch: bool = False


@immutable(slots=True)
class LoopAttrs(Attrs):
    """Of a `loop`."""

    #: Whether each iteration starts at a commit point.
    commits: bool = False
