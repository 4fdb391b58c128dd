"""How much a function may spend on tracing the same code again. A fragment that keeps changing never repays that."""

from collections import defaultdict
from collections.abc import Sequence

from sot.graph import Op
from sot.graph.guards import Guard
from sot.opcodes.decoding.flow import Flow
from sot.opcodes.results import Trace

#: In instructions followed: what any trace takes besides those, what a node and a loop take to compile, and what an
#: instruction earns when it is first met.
_TRACE, _NODE, _LOOP, _EARNED = 200, 8, 1200, 12
#: The most that may be spent beyond that, and how many times as much while runs are showing the types of results.
_MOST, _LEARNING = 10_000, 3
#: How many times as much for the first two traces from the head of a loop, which CPython would otherwise have to run.
_FOR_LOOPS = 2


class Allowance:
    def __init__(self) -> None:
        self._visited: set[tuple[Flow, int]] = set()
        self._spent = 0
        self._wrong_guesses: Sequence[object] | None = None
        #: By name, the local classes that traces have outlived.
        self._classes = defaultdict[str, set[int]](set)

    def permits(self, start: tuple[Flow, int], failed: Sequence[Guard]) -> bool:
        """Whether a fragment gets a trace, where these guards of its others have failed."""
        classes = [x for guard in failed if isinstance(x := guard.expected, type) and "<locals>" in x.__qualname__]
        for cls in classes:
            self._classes[cls.__qualname__].add(id(cls))
        if any(len(self._classes[cls.__qualname__]) > 1 for cls in classes):
            # Each call defines its own, and would reuse no trace.
            return False
        flow, pc = start
        factor = _LEARNING if self._wrong_guesses else _FOR_LOOPS if pc in flow.loops and len(failed) < 2 else 1
        return start not in self._visited or self._spent <= _MOST * factor

    def charge(self, trace: Trace, *, starts_call: bool) -> None:
        if starts_call and not self._wrong_guesses:
            self._spent = 0
            self._visited.clear()
        known = len(self._visited)
        self._visited.update(trace.visited)
        nodes = list(trace.graph.walk()) if trace.graph else []
        compiling = _NODE * len(nodes) + _LOOP * any(node.op is Op.LOOP for node in nodes)
        cost = _TRACE + trace.steps + 2 * len(trace.guards) + compiling
        self._spent += 0 if starts_call and not known else max(cost - _EARNED * (len(self._visited) - known), 0)
        self._wrong_guesses = trace.wrong_guesses
