"""What the trackers need of the frame evaluator, which lies in the room above."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from sot.graph import Location
from sot.graph.recipes import Recipe
from sot.variables.state.base import Invoke, Var

if TYPE_CHECKING:
    from sot.variables.objects.generators import GeneratorVar, Suspended
    from sot.variables.state.rebuild import Rebuilder


class Evaluator(Protocol):
    #: The current frame, for the few calls that rebind its variables.
    frame: Any

    @property
    def is_thrifty(self) -> bool:
        """Whether it would rather break than take long to compile."""

    def callers(self) -> list[tuple[Location, dict[str, Any]]]:
        """The line and the globals of each frame that Python would have, innermost first."""

    def site(self) -> Hashable:
        """Names the current instruction, together with the calls that led to it."""

    def handled(self) -> Var:
        """The exception that the innermost `except` block is handling, or `NULL`."""

    def still_needed(self) -> list[Var]:
        """What the frames may read after the current instruction."""

    def operands(self) -> Sequence[Var]:
        """The stack as it was before the current instruction."""

    def refuse_if_volatile(self, name: str) -> None:
        """Raises `Opaque` if the trace should not hold an attribute or a global of this name."""

    def keeps_calls(self) -> bool:
        """Whether the current instruction lies in a loop whose graph should make a call that would be a break."""

    def call_pure(self, declared: Var, function: Var, args: Sequence[Var], kwargs: dict[str, Var]) -> Var:
        """Has CPython call a function that has no effects, as the graph runs. The program has called `declared`."""

    def is_outside_loops(self) -> bool:
        """Whether the current instruction lies in no loop of the graph."""

    def is_differentiating(self) -> bool:
        """Whether the current instruction is part of a function whose gradient is being taken."""

    def is_unconditional(self) -> bool:
        """Whether the current instruction lies in no branch or loop of the graph, and a commit point can follow it."""

    def may_unroll(self) -> bool:
        """Whether `NeedsValue` here would change how a loop around it is traced."""

    def give_up(self, reason: str, hint: str) -> NoReturn:
        """Leaves to CPython all that the trace would have run."""

    def run_call(self, call: Invoke) -> Var:
        """Traces a call from inside which CPython cannot resume."""

    def run_generator(self, generator: GeneratorVar, state: Suspended, sent: Var) -> Var:
        """Traces a generator up to its next `yield`, and returns the item or `DONE`."""

    def generator_recipe(self, out: Rebuilder, generator: GeneratorVar, state: Suspended) -> Recipe: ...

    def implicit_super(self) -> tuple[Var, Var]:
        """The class and the instance that `super()` means in the current frame."""
