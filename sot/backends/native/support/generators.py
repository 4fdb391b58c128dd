"""Where a `Generator` or a `RandomState` keeps what a draw needs. No header says, so a sample is searched."""

import ctypes
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from sot.backends.native.llvm import symbols
from sot.backends.native.support.interpreter import FREE_THREADED

WORD = ctypes.sizeof(ctypes.c_void_p)


@dataclass(frozen=True)
class Anatomy:
    """Offsets in bytes."""

    #: Of the `bitgen_t`, which `numpy/random/bitgen.h` describes, and of the pointer to the lock.
    bitgen: int
    lock: int
    lock_type: type
    #: Of the words of the lock that are all zero while it is free.
    busy: tuple[int, ...]
    #: Of the int that says whether a `RandomState` has a normal deviate to spare. The double is in the next word.
    spare: int | None


def _words(address: int, size: int) -> list[int]:
    return list((ctypes.c_size_t * (size // WORD)).from_address(address))


@cache
def anatomy(cls: Any) -> Anatomy | None:
    # Our draws rely on the GIL to keep other threads from taking the lock once it has been seen to be free.
    if FREE_THREADED:
        return None
    source = np.random.PCG64(0)
    sample, lock = cls(source), source.lock
    words = _words(id(sample), cls.__basicsize__)
    bitgen = _words(symbols.capsule_pointer(source.capsule, b"BitGenerator"), 5 * WORD)
    starts = [index for index in range(len(words)) if words[index : index + 5] == bitgen]
    free = _words(id(lock), type(lock).__basicsize__)
    with lock:
        held = _words(id(lock), type(lock).__basicsize__)
    busy = tuple(WORD * index for index, (before, after) in enumerate(zip(free, held)) if after and not before)
    if len(starts) != 1 or words.count(id(lock)) != 1 or not busy:
        return None
    start, spare = WORD * starts[0], None
    if cls is np.random.RandomState:
        if id(sample) + start not in words:
            return None
        spare = WORD * (words.index(id(sample) + start) + 1)
    return Anatomy(start, WORD * words.index(id(lock)), type(lock), busy, spare)


class NotExported(LookupError):
    """This build of NumPy keeps a function to itself."""


@cache
def function_named(name: str) -> int:
    """Its address. NumPy documents these functions, and exports them for use through CFFI."""
    function = getattr(ctypes.CDLL(np.random._generator.__file__), f"random_{name}", None)
    if function is None:
        raise NotExported(name)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def exported(name: str) -> str:
    return symbols.register(f"sot.random_{name}", function_named(name), partial(exported, name))


def lock_symbol(cls: type) -> str:
    layout = anatomy(cls)
    assert layout is not None
    return symbols.register("sot.generator_lock_type", id(layout.lock_type), partial(lock_symbol, cls))
