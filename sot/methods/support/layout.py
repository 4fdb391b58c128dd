"""Where CPython keeps the fields of its objects, in bytes. Those that move between versions are found by looking."""

import array
import ctypes
import sys
import types
from typing import Any

from sot.backends.native.support.interpreter import FREE_THREADED
from sot.opcodes.decoding import decode

VERSION = decode.VERSION
#: Whether objects are laid out as the routines assume: with one count of references, and with 30-bit digits.
IS_KNOWN = (
    not FREE_THREADED
    and object.__basicsize__ == 16
    and sys.byteorder == "little"
    and sys.int_info.bits_per_digit == 30
    and not hasattr(sys, "gettotalrefcount")
)


#: All words, from the one at address 8. Unlike a call, a subscript never lets another thread run.
MEMORY: Any = ctypes.cast(8, ctypes.POINTER(ctypes.c_ssize_t))
#: Those that start four bytes later.
SHIFTED: Any = ctypes.cast(12, ctypes.POINTER(ctypes.c_ssize_t))


def peek(address: int) -> int:
    return MEMORY[address // 8 - 1]  # type: ignore[no-any-return]


def with_words(fresh: Any, words: dict[int, int]) -> Any:
    """Sets fields of an object that nothing else has yet, by their offsets."""
    for offset, value in words.items():
        MEMORY[(id(fresh) + offset) // 8 - 1] = value
    return fresh


def offset_of(holder: Any, held: Any) -> int:
    return next(offset for offset in range(16, 1024, 8) if peek(id(holder) + offset) == id(held))


TYPE, SIZE = 8, 16
#: Of a float or a cell.
VALUE = 16
DIGITS = 24
LIST_ITEMS, LIST_CAPACITY = 24, 32
TUPLE_ITEMS = tuple.__basicsize__
BYTES_ITEMS = bytes.__basicsize__ - 1
TYPE_NEXT = 224
#: The flag of a class that was made at run time.
HEAP_TYPE = 1 << 9
TYPE_HASH, TYPE_FLAGS, TYPE_COMPARE = 120, 168, 200
#: Of an `array.array`.
ARRAY_ITEMS = 24
TEXT_HASH, TEXT_STATE, ASCII_ITEMS = 24, 32, sys.getsizeof("") - 1
#: Bits of a string's state.
COMPACT_ASCII = 0x60
#: The collector's two links come before a container. The first is 0 unless it is tracked.
GC_HEADER = 16
#: Of a function written in C.
DEFINITION, RECEIVER = 16, 24
#: The same definition, in the descriptor of a method.
DESCRIBED = 40
METHOD_FUNCTION, METHOD_SELF = 16, 24

_sample = types.FunctionType((lambda cell: lambda: cell)(0).__code__, {}, None, (0,), (types.CellType(),))
FUNCTION_GLOBALS, FUNCTION_CODE, FUNCTION_DEFAULTS, FUNCTION_CLOSURE = (
    offset_of(_sample, getattr(_sample, f"__{name}__")) for name in ("globals", "code", "defaults", "closure")
)

DICT_USED, DICT_TAG, DICT_KEYS, DICT_VALUES = 16, 24, 32, 40
KEYS_VERSION = 12
KEYS_LOG2_SIZE, KEYS_LOG2_INDEX_BYTES, KEYS_KIND, KEYS_USABLE, KEYS_COUNT, KEYS_INDICES = 8, 9, 10, 16, 24, 32
#: The kinds of keys. Only the entries of the first have a hash before their key and value.
GENERAL_KEYS, TEXT_KEYS, SPLIT_KEYS = range(3)


def _young_count() -> int:
    """The newest container links to the head of the youngest generation, which its threshold and its count follow."""
    newest: list[None] = []
    return MEMORY[id(newest) // 8 - 3] + GC_HEADER + 4  # type: ignore[no-any-return]


#: In 3.11, the address of the number of containers that were made since the last collection.
YOUNG_COUNT = array.array("q", [_young_count() if IS_KNOWN and VERSION < (3, 12) else 0])
