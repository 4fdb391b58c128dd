"""Batching: from the nodes that compute one example to nodes that compute all of them.

`variance` finds what differs between examples, and the rest runs once. `schedule` says which of the other nodes go
through `rules`, to work on `stacks` with the examples along a first axis, and which run in a loop over the examples.
"""

from sot.transforms.batching.lockstep import in_lockstep
from sot.transforms.batching.transform import batch, can_batch

__all__ = ["batch", "can_batch", "in_lockstep"]
