"""Forward-mode differentiation, from graph nodes to graph nodes.

Each node is followed by those for its tangent, so there is no tape. `tangents` gives each array a tangent with the same
views, writes and merges. The `rules` use the partial derivatives of reverse mode, and any other node gets its rule by
`transposition` of its pullback.
"""

from sot.transforms.forward.transform import derive_along, push_forward

__all__ = ["derive_along", "push_forward"]
