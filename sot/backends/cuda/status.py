"""The words in which a graph's kernels say that they have failed, or met a floating-point error."""

from collections.abc import Hashable
from typing import NamedTuple

from sot.graph import Exit, Node
from sot.loops.analysis.fp_errors import heeded
from sot.loops.ir.terms import origin_of

#: The word for an index out of range, or an integer to a negative power.
FAILURE = 0


class Site(NamedTuple):
    node: Node
    #: NumPy's, for the kind of error.
    bit: int
    #: That of the kernel.
    exit: Exit | None


class Sites:
    def __init__(self) -> None:
        #: From word 1 on.
        self.listed: list[Site] = []
        self._words: dict[Hashable, int] = {}

    def word(self, node: Node, bit: int, exit: Exit | None) -> int | None:
        """None for an error that the user's `np.errstate` ignores."""
        node = origin_of(node)
        if not bit & heeded(node.errors):
            return None
        key = node.op, node.attrs, node.location, node.errors, bit, exit
        if key not in self._words:
            self.listed.append(Site(node, bit, exit))
            self._words[key] = len(self.listed)
        return self._words[key]
