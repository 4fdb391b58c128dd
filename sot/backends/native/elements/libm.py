"""Calls of C's mathematical functions, which Python's numbers and the operators of NumPy's scalars come down to."""

from dataclasses import replace

import numpy as np

from sot.backends.native.llvm.vectors import Vec

#: What the names of the same functions start with in NVIDIA's libdevice.
LIBDEVICE = "__nv_"


def libm(name: str, *operands: Vec) -> Vec:
    """`name` is that of the function for doubles. It is called once for each lane."""
    result = operands[0]
    if result.f.cpu.is_gpu:
        # Singles go through the function for doubles, so that they are all but correctly rounded.
        doubles = [x.to(np.float64) for x in operands]
        called = result.f.call("double", LIBDEVICE + name, [x.argument for x in doubles])
        return replace(doubles[0], text=called).to(result.dtype)
    if result.lanes > 1:
        for lane in range(result.lanes):
            element = libm(name, *(x.shuffle([lane]) for x in operands))
            result = result.let(f"insertelement {result}, {element}, i32 {lane}")
        return result
    name += "f" * (result.width == 32)
    # As a built-in, `pow(10, x)` would become `exp10(x)`, which rounds otherwise.
    traits = "nounwind willreturn nobuiltin memory(none)"
    result.f.module.declare(name, f"declare {result.type} @{name}({', '.join(x.type for x in operands)}) {traits}")
    return replace(result, text=result.f.call(result.type, name, [x.argument for x in operands]))
