"""How tracing one instruction can end, other than with a result."""

from collections.abc import Hashable

from sot.graph import Location, Value


class Signal(BaseException):
    """Not an `Exception`, so that code that catches the errors of what it evaluates lets it pass."""


class GraphBreak(Signal):
    """CPython must run this instruction: after an exit, or in a loop perhaps as an opaque call."""

    #: Whether a break would not let the functions that it is given be compiled either.
    is_final = False
    #: Whether Python's own data is in the way, and so would be in each iteration of a loop.
    is_about_data = False

    def __init__(self, reason: str, hint: str = "move it out of the jitted function") -> None:
        super().__init__(reason)
        self.reason = reason
        self.hint = hint
        #: The innermost line of the user's, filled in by the evaluator.
        self.location: Location | None = None


class Opaque(GraphBreak):
    """In a loop this instruction should be an opaque call, even if it is given functions of the user's."""

    is_final = True


class NeedsValue(GraphBreak):
    """Python needs a value that is only known at run time. Unrolling a loop may give it."""

    is_about_data = True

    def __init__(self, what: str = "a number", value: Value | None = None) -> None:
        self.value = value
        super().__init__(
            f"Python needs the value of {what} that depends on array data or on a loop",
            hint="pass it as an argument, or keep the choice in array operations",
        )


class Unlistable(NeedsValue):
    """An object cannot go into a list whose length only the run knows."""

    def __init__(self, cls: type) -> None:
        super().__init__(f"a list of {cls.__name__} objects with a length")


class ForData(GraphBreak):
    """A loop over Python's objects that only unrolling could serve, or a container where a graph needs a number."""

    is_about_data = True


class UnknownKey(NeedsValue):
    """Something is stored under a key that only the run knows. `origin` is the site that made the dict, if it could
    make a real one instead."""

    def __init__(self, error: NeedsValue, origin: Hashable) -> None:
        GraphBreak.__init__(self, error.reason, error.hint)
        self.value, self.origin = error.value, origin


class WouldRaise(Signal):
    """This instruction raises, so CPython takes over and raises the real exception. That is no break."""


class Untyped(WouldRaise):
    """Only a run can tell the type of a call's result. The nodes so far stay, and the path ends in a side exit."""


class Fork(Signal):
    """The instruction depends on a run-time condition: the evaluator traces it again for each outcome."""

    def __init__(self, condition: Value, question: Hashable) -> None:
        self.condition = condition
        #: How the condition was computed, by which it is recognised the next time.
        self.question = question


class Exited(Signal):
    """Every path through a call has ended in an exit."""


class Unsupported(Signal):
    """A lowering does not cover these arguments, so the call is left to NumPy. It has written nothing."""


class Mismatch(Unsupported):
    """Two sizes that must be equal are not, so NumPy is likely to raise."""
