"""Rules for work on segments. To sum them and to fill them are each other's transposes."""

from typing import Any

import numpy as np

from sot.intrinsics.segments import reduce_segments, repeat_segments
from sot.ops.segments import reduced, repeated
from sot.transforms.autodiff.rules.calls import Call, rule_for
from sot.transforms.autodiff.rules.reductions import among_ties


@rule_for(repeat_segments)
def repeat(c: Call, ct: Any, items: Any, offsets: Any, total: Any) -> None:
    """The lowering leaves the call in the graph, for a backend to fuse."""
    c.give(items, reduced(c.g, np.add, ct, c.value(offsets)))


@rule_for(reduce_segments)
def reduce(c: Call, ct: Any, ufunc: np.ufunc, values: Any, offsets: Any) -> None:
    """The lowering leaves this call in the graph too."""
    bounds = c.value(offsets)

    def spread(items: Any) -> Any:
        return repeated(c.g, items, bounds, c.shape(values)[0])

    if ufunc is np.add:
        c.give(values, spread(ct))
    elif ufunc is np.logaddexp:
        c.give(values, c.times(spread(ct), np.exp(c.primal(values) - spread(c.result()))))
    elif ufunc in (np.maximum, np.minimum, np.fmax, np.fmin):
        hits = (c.primal(values) == spread(c.result())).astype(ct.dtype)
        c.give(values, among_ties(c, spread(ct), hits, spread(reduced(c.g, np.add, hits, bounds))))
    else:
        raise c.missing(f"{ufunc.__name__}.reduceat()")
