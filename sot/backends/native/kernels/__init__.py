"""Fuses a graph's array work into kernels, and writes those as vectorised, threaded loops.

`fusion` lists the passes. `placement` decides which arrays are never stored, `lowering` turns each other node into a
`kernel` of `terms`, and `grouping` joins those. `crowding` keeps both from raising the peak of memory. To write a
kernel, `nest` arranges its loops, `launch` and `sharing` start them, and `loops`, `steps`, `streams` and `accumulators`
fill them, unless `lone` finds that NumPy's loop is better. Warnings come from the CPU's flags or `suspicion`, a cheap
test on values, and `replay`, which asks NumPy's own loops. `short` does a few elements in a loop without a launch.
"""

from sot.backends.native.kernels.fusion import fuse
from sot.backends.native.kernels.launch import emit, work

__all__ = ["emit", "fuse", "work"]
