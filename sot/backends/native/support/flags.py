"""The floating-point flags of the running thread, in NumPy's bits.

LLVM takes arithmetic to have no effects. An operation is sure to come before a `read` only if its result has been
stored to memory that others can see, or has been given to `pin`.
"""

import numpy as np

from sot.backends.native.llvm import symbols
from sot.backends.native.llvm.ir import Function, float_literal
from sot.backends.native.llvm.vectors import Vec, rarely
from sot.backends.native.support import shared
from sot.graph.effects import DIVIDE, INVALID, OVERFLOW, UNDERFLOW

#: For each flag, a quotient that raises it and no other.
_QUOTIENTS = {DIVIDE: (1.0, 0.0), OVERFLOW: (1e300, 1e-300), UNDERFLOW: (1e-300, 1e300), INVALID: (0.0, 0.0)}
#: Invalid, divide, overflow and underflow, as both of x86's status registers hold them.
_X86_BITS = 0b11101


def read(f: Function) -> str:
    """An `i32`. The flags stay as they are."""
    if not f.cpu.is_x86:
        bits = _read_and_clear(f)
        set_bits(f, bits)
        return bits
    status = _x86_status(f, f.alloca("i32"))
    return (((status >> 2) & (DIVIDE | OVERFLOW | UNDERFLOW)) | ((status & 1) << 3)).text


def clear(f: Function) -> None:
    if not f.cpu.is_x86:
        _read_and_clear(f)
        return
    slot = f.alloca("i32")
    # Writing the registers is slow, and seldom needed.
    with rarely(f, (_x86_status(f, slot) & _X86_BITS).ne(0).text):
        f.do(f"store {_i32(f, f.let(f'load i32, ptr {slot}')) & ~_X86_BITS}, ptr {slot}")
        f.do(f'call void asm sideeffect "fnclex; ldmxcsr $0", "*m,~{{memory}}"(ptr elementtype(i32) {slot})')


def pin(f: Function, kind: str, register: str) -> None:
    """Has a value of that LLVM type computed by now."""
    f.do(f"store volatile {kind} {register}, ptr {f.alloca(kind, 16)}, align 16")


def set_if(mask: Vec, flag: int) -> None:
    """Raises one flag if any lane of the mask is true."""
    if mask.f.cpu.is_gpu:
        return
    with rarely(mask.f, mask.any()):
        _divide(mask.f, *map(float_literal, _QUOTIENTS[flag]))


def set_bits(f: Function, bits: str) -> None:
    """Raises the flags in an `i32`."""
    with rarely(f, _i32(f, bits).ne(0).text):
        shared.call(f, "void", "sot.set_flags", [("i32", bits)], _write_setter)


def _write_setter(f: Function, bits: str) -> None:
    for flag in _QUOTIENTS:
        set_if((_i32(f, bits) & flag).ne(0), flag)
    f.do("ret void")


def _divide(f: Function, dividend: str, divisor: str) -> None:
    slot = f.alloca("double")
    f.do(f"store volatile double {divisor}, ptr {slot}")
    pin(f, "double", f.let(f"fdiv double {dividend}, {f.let(f'load volatile double, ptr {slot}')}"))


def _i32(f: Function, register: str) -> Vec:
    return Vec(f, np.dtype(np.uint32), 1, register)


def _x86_status(f: Function, slot: str) -> Vec:
    """Leaves MXCSR in the slot. The x87 unit counts too, because libm raises some flags there."""
    x87 = f.let(
        f'call i16 asm sideeffect "stmxcsr $1; fnstsw $0", "={{ax}},=*m,~{{memory}}"(ptr elementtype(i32) {slot})'
    )
    return _i32(f, f.let(f"load i32, ptr {slot}")) | _i32(f, f.let(f"zext i16 {x87} to i32"))


def _read_and_clear(f: Function) -> str:
    return f.call("i32", symbols.numpy_api("PyUFunc_getfperr"), [])
