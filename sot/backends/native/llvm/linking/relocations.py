"""How each instruction set writes an address into code, by the numbers that its ELF supplement gives the ways."""

import enum
import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

#: Takes the memory, a position in it, the address of that position, and the address to refer to.
Patch: TypeAlias = Callable[[bytearray, int, int, int], None]


class Via(enum.Enum):
    """What the code is to refer to."""

    SYMBOL = enum.auto()
    #: A word nearby that holds the symbol's address.
    POINTER = enum.auto()
    #: The symbol if it is nearby, and otherwise a jump through such a word.
    STUB = enum.auto()


class InstructionSet(NamedTuple):
    #: Eight bytes of code that jump to the address in the eight bytes before them.
    stub: bytes
    relocations: dict[int, tuple[Via, Patch]]


def _fitted(value: int, bits: int) -> int:
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise OverflowError(f"a distance of {value} does not fit the {bits} bits of a relocation")
    return value & (1 << bits) - 1


def _absolute(memory: bytearray, position: int, here: int, target: int) -> None:
    struct.pack_into("<Q", memory, position, target)


def _relative(memory: bytearray, position: int, here: int, target: int) -> None:
    struct.pack_into("<I", memory, position, _fitted(target - here, 32))


def _set_bits(memory: bytearray, position: int, bits: int) -> None:
    struct.pack_into("<I", memory, position, struct.unpack_from("<I", memory, position)[0] | bits)


def _branch(memory: bytearray, position: int, here: int, target: int) -> None:
    _set_bits(memory, position, _fitted(target - here >> 2, 26))


def _page(memory: bytearray, position: int, here: int, target: int) -> None:
    pages = _fitted((target >> 12) - (here >> 12), 21)
    _set_bits(memory, position, (pages & 3) << 29 | (pages >> 2) << 5)


def _within_page(item_size: int, memory: bytearray, position: int, here: int, target: int) -> None:
    _set_bits(memory, position, (target & 0xFFF) // item_size << 10)


_X86_64 = InstructionSet(
    bytes.fromhex("ff25f2ffffff cccc"),  # jmp *-14(%rip)
    {
        1: (Via.SYMBOL, _absolute),  # 64
        2: (Via.SYMBOL, _relative),  # PC32
        4: (Via.STUB, _relative),  # PLT32
        9: (Via.POINTER, _relative),  # GOTPCREL
        41: (Via.POINTER, _relative),  # GOTPCRELX
        42: (Via.POINTER, _relative),  # REX_GOTPCRELX
        43: (Via.POINTER, _relative),  # CODE_4_GOTPCRELX
    },
)
_AARCH64 = InstructionSet(
    struct.pack("<II", 0x58FFFFD0, 0xD61F0200),  # ldr x16, .-8; br x16
    {
        257: (Via.SYMBOL, _absolute),  # ABS64
        261: (Via.SYMBOL, _relative),  # PREL32
        275: (Via.SYMBOL, _page),  # ADR_PREL_PG_HI21
        277: (Via.SYMBOL, partial(_within_page, 1)),  # ADD_ABS_LO12_NC
        278: (Via.SYMBOL, partial(_within_page, 1)),  # LDST8_ABS_LO12_NC
        282: (Via.STUB, _branch),  # JUMP26
        283: (Via.STUB, _branch),  # CALL26
        284: (Via.SYMBOL, partial(_within_page, 2)),  # LDST16_ABS_LO12_NC
        285: (Via.SYMBOL, partial(_within_page, 4)),  # LDST32_ABS_LO12_NC
        286: (Via.SYMBOL, partial(_within_page, 8)),  # LDST64_ABS_LO12_NC
        299: (Via.SYMBOL, partial(_within_page, 16)),  # LDST128_ABS_LO12_NC
        311: (Via.POINTER, _page),  # ADR_GOT_PAGE
        312: (Via.POINTER, partial(_within_page, 8)),  # LD64_GOT_LO12_NC
    },
)
#: By `ObjectFile.machine`.
INSTRUCTION_SETS = {62: _X86_64, 183: _AARCH64}
