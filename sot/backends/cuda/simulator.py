"""A `Device` on the CPU, which runs the kernels' own IR over the same grid.

Its memory is its own and starts poisoned, and blocks run in shuffled order, so that a missing transfer or a race gives
a wrong result. C's mathematical functions stand in for libdevice's.
"""

import ctypes
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sot.backends.cuda import ptx
from sot.backends.cuda.interface import BLOCK, Code, Function, Strided
from sot.backends.native.elements.libm import LIBDEVICE
from sot.backends.native.llvm import engine
from sot.backends.native.llvm.ir import Module
from sot.backends.native.llvm.targets import host
from sot.backends.native.llvm.vectors import counting, i64, offset

#: Floats of these bytes are huge, and so are indices.
_POISON = 0x7B
_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_order = np.random.default_rng(0)


class _Allocation:
    def __init__(self, size: int) -> None:
        self.bytes = np.full(size, _POISON, np.uint8)
        self.ptr = self.bytes.ctypes.data

    def __del__(self) -> None:
        if hasattr(self, "ptr"):
            ctypes.memset(self.ptr, _POISON, self.bytes.size)


def name() -> str:
    return "simulator:0"


def allocate(size: int) -> _Allocation:
    return _Allocation(size)


def zero(address: int, size: int) -> None:
    ctypes.memset(address, 0, size)


def upload(address: int, host: int, size: int) -> None:
    ctypes.memmove(address, host, size)


def download(host: int, address: int, size: int) -> None:
    ctypes.memmove(host, address, size)


def copy(target: int, source: int, size: int) -> None:
    ctypes.memmove(target, source, size)


def _array(x: Strided) -> Any:
    return np.ndarray(x.shape, x.dtype, memoryview((ctypes.c_char * x.size).from_address(x.start)), x.offset, x.strides)


def matmul(a: Strided, b: Strided, result: Strided) -> bool:
    with np.errstate(all="ignore"):
        _array(result)[...] = product = np.matmul(_array(a), _array(b))
    return bool(np.isfinite(product).all())


def load(code: Code) -> dict[str, Function]:
    ptx.assemble(code)
    module = Module(host())
    module.definitions |= code.module.definitions
    for symbol, declaration in code.module.declarations.items():
        if symbol.startswith(LIBDEVICE):
            _stand_in(module, symbol, declaration.count("double") - 1)
        else:
            module.declare(symbol, declaration)
    for entry, types in code.entries.items():
        _write_entry(module, entry, types)
    library = engine.load(module, list(code.entries))
    return {entry: partial(_launch, library, entry) for entry in code.entries}


def _stand_in(module: Module, symbol: str, count: int) -> None:
    function, operands = symbol.removeprefix(LIBDEVICE), [("double", f"%x{k}") for k in range(count)]
    module.declare(function, f"declare double @{function}({', '.join(['double'] * count)}) nobuiltin")
    f = module.define(symbol, f"internal double @{symbol}({', '.join(map(' '.join, operands))})")
    f.do(f"ret double {f.call('double', function, operands)}")


def _write_entry(module: Module, entry: str, types: list[str]) -> None:
    """The threads of a block run backwards, which is as good an order as any, and not that of a plain loop."""
    f = module.define(entry, f"void @{entry}(ptr %words, ptr %order, i64 %blocks)")
    words = [(kind, f.let(f"load {kind}, ptr {offset('%words', i64(f, 8 * k))}")) for k, kind in enumerate(types)]
    with counting(i64(f, 0), i64(f, "%blocks")) as turn:
        block = i64(f, f.let(f"load i64, ptr {offset('%order', turn * 8)}"))
        with counting(i64(f, 0), BLOCK) as thread:
            f.call("void", f"{entry}.thread", [(block * BLOCK + (BLOCK - 1 - thread)).argument, *words])
    f.do("ret void")


def _launch(library: engine.Library, entry: str, blocks: int, words: Sequence[int]) -> None:
    arguments, order = np.array(words, np.int64), _order.permutation(blocks).astype(np.int64)
    _ENTRY(library.address(entry))(arguments.ctypes.data, order.ctypes.data, blocks)
