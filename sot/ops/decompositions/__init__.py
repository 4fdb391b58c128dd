"""What the calls that NumPy runs compute, in terms of other operations, for those who cannot run NumPy.

A lowering must give NumPy's layout, warnings and speed, and leaves a call to NumPy where it cannot. A decomposition
gives only the values, so it covers far more. Gradients differentiate it, and a model computes it. The call stays in the
graph, to say what type the result has and what it may be a view of.

Only a gradient or an export imports this package.
"""

from sot.ops.decompositions import arranging, creation, elementwise, norms, products, segments, statistics  # noqa: F401
from sot.ops.decompositions.table import DECOMPOSITIONS, call_with_equivalents, decompose, is_decomposed

__all__ = ["DECOMPOSITIONS", "call_with_equivalents", "decompose", "is_decomposed"]
