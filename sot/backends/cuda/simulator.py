"""A `Device` on the CPU, which runs the kernels' own IR over the same grid.

Its memory is its own and starts poisoned, and blocks run in shuffled order, so that a missing transfer or a race gives
a wrong result. C's mathematical functions stand in for libdevice's.
"""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from sot.backends.cuda import ptx
from sot.backends.cuda.interface import BLOCK, Code, Function, Strided
from sot.backends.cuda.proxies import Proxy, map_results
from sot.backends.cuda.regions import address_of
from sot.backends.native.elements.libm import LIBDEVICE
from sot.backends.native.llvm import engine
from sot.backends.native.llvm.ir import Module
from sot.backends.native.llvm.targets import host
from sot.backends.native.llvm.vectors import counting, i64, offset
from sot.graph.trees import leaves, map_tree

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


class Array(Proxy):
    """Stands in for CuPy's array, and is as strict: it does not mix with NumPy's, and its totals are arrays."""

    __slots__ = ("at", "owner")

    def __init__(self, at: Strided, owner: object) -> None:
        self.at, self.owner = at, owner
        memory = memoryview((ctypes.c_char * at.size).from_address(at.start))
        self.inner = np.ndarray(at.shape, at.dtype, memory, *((at.offset, at.strides) if all(at.shape) else ()))

    def get(self) -> Any:
        return self.inner.copy("K")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise TypeError("an array on the device does not become a NumPy array by itself: use .get()")

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.copy("K")

    def __repr__(self) -> str:
        return repr(self.inner)

    def apply(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = leaves((args, kwargs))
        if any(isinstance(x, Proxy) and type(x) is not Array for x in given):
            return next(x for x in given if isinstance(x, Proxy) and type(x) is not Array).apply(
                function, *args, **kwargs
            )
        if any(isinstance(x, np.ndarray) for x in given):
            raise TypeError(f"{function.__name__} is given a NumPy array beside one on the device")
        arrays = [x for x in given if type(x) is Array]
        operands, options = map_tree((args, kwargs), lambda x: x.inner if type(x) is Array else x)
        with np.errstate(all="ignore"):
            return map_results(function(*operands, **options), partial(_result, arrays))


def _result(operands: Sequence[Array], x: Any) -> Any:
    if not isinstance(x, np.ndarray | np.generic):
        return x
    for each in operands:
        if x is each.inner:
            return each
    for each in operands:
        if isinstance(x, np.ndarray) and 0 <= (first := address_of(x) - each.at.start) < each.at.size:
            return Array(each.at._replace(offset=first, shape=x.shape, strides=x.strides, dtype=x.dtype), each.owner)
    return asarray(x)


def asarray(x: Any) -> Array:
    """A copy on the device, as `cupy.asarray` gives."""
    dense, memory = np.array(x, order="K"), allocate(max(np.asarray(x).nbytes, 1))
    made = Array(Strided(memory.ptr, dense.nbytes, 0, dense.shape, dense.strides, dense.dtype), memory)
    made.inner[...] = dense
    return made


def current() -> int:
    return 0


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


def array(x: Strided, owner: object) -> Array:
    return Array(x, owner)


def locate(array: Array) -> tuple[int, Strided, object]:
    return 0, array.at, array.owner


def raising() -> nullcontext[None]:
    return nullcontext()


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
