"""How far the loops around an exit have come, from which it tells what the graph has saved."""

from dataclasses import dataclass

from sot.graph import Value


@dataclass
class Pace:
    """A loop that is being traced: its index, and the work of one iteration once that is known."""

    index: Value
    work: int = 0
