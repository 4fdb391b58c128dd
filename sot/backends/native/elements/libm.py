"""Calls of C's mathematical functions, which Python's numbers and the operators of NumPy's scalars come down to."""

from dataclasses import replace

from sot.backends.native.llvm.vectors import Vec


def libm(name: str, *operands: Vec) -> Vec:
    """`name` is that of the function for doubles. It is called once for each lane."""
    result = operands[0]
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
