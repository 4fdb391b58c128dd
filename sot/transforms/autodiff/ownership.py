"""Finds out which roots can be treated as buffers of their own, and what the others need."""

from collections.abc import Callable

from sot.graph import Node, Value
from sot.graph.aliasing import is_array, shared_inputs
from sot.graph.interference import Interference, Write
from sot.graph.regions import Region
from sot.transforms.autodiff.refusals import NotDifferentiable


class Ownership:
    def __init__(self, region: Region, may_share: Callable[[Value], bool] = lambda root: False) -> None:
        """`may_share` tells the roots whose sharing the caller can follow although they can have no twin."""
        self.region, self.may_share = region, may_share
        #: The roots whose memory may be written through another after they were last used.
        self.clobbered: set[Value] = set()
        #: The roots that cannot be treated on their own, each with all that it may share memory with.
        self.shared: dict[Value, set[Value]] = {}
        #: Roots from outside that must share no memory, and the write that needs it.
        self.apart: dict[frozenset[Value], Node] = {}
        if not region.writes:
            return
        interference = Interference(region)
        for root in filter(is_array, region.writes):
            self.clobbered |= interference.family([root]) - {root}
        for write in interference.writes():
            if write.conflicts:
                self._share(interference.family([write.target]), write)
            if is_array(write.target):
                origins = [x for x in (write.target, *(link.root for link in write.links)) if region.is_outside(x)]
                others = [x for x in interference.family(write.live) if region.is_outside(x) and is_array(x)]
                self.apart.update({frozenset((a, b)): write.node for a in origins for b in others if a is not b})

    def _share(self, roots: set[Value], write: Write) -> None:
        self.shared.update(dict.fromkeys(roots, roots))
        if not all(self._can_have_twin(root) or self.may_share(root) for root in roots):
            raise NotDifferentiable(
                "this writes to memory that a list, or the result of a call or a reshape, may also refer to, and "
                "that is used afterwards",
                "put a copy in the list, or copy that result",
                write.node.location,
            )

    def _can_have_twin(self, root: Value) -> bool:
        if not is_array(root) or root.array.layout.repeated(root.array.shape):
            return False
        return root not in self.region.makers or not shared_inputs(self.region.makers[root], root)
