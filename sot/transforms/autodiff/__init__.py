"""Reverse-mode differentiation, from graph nodes to graph nodes.

The nodes of the function run forward as they were traced, and save on tapes what the reverse sweep cannot compute
again. A `Region` indexes them, `ownership` shows that each buffer can be treated on its own, `activity` finds what
the gradient flows through, and `sweep` walks backwards and applies the `rules`. At the points that `masks`
finds, `watches` hands the gradient to `limits`, as the rules for decompositions do to `ties`.
"""

from sot.transforms.autodiff.refusals import NotDifferentiable, take_refusal
from sot.transforms.autodiff.transform import differentiate

__all__ = ["NotDifferentiable", "differentiate", "take_refusal"]
