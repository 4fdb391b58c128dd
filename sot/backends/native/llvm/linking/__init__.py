"""Links object files into this process.

All their sections go into one mapping, with a pointer and a stub for each outside symbol, so no distance in the code
depends on where the system has room. Whatever fails here raises. LLVM's own linkers end the process instead:
RuntimeDyld if its sections land 2 GiB apart, and JITLink if it may not make them executable.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sot.backends.native.llvm.linking import pages
from sot.backends.native.llvm.linking.elf import UNDEFINED, ObjectFile, Symbol
from sot.backends.native.llvm.linking.relocations import INSTRUCTION_SETS, Via

#: A pointer and its stub.
_POINTER_BYTES, _ENTRY_BYTES = 8, 16


class Linked(NamedTuple):
    #: The code lasts as long as these do.
    memory: pages.Pages
    #: Of the global symbols.
    addresses: dict[str, int]


class _Layout:
    """Code and constants, then the pointers and stubs, then variables on pages of their own."""

    def __init__(self, files: Sequence[ObjectFile], entries: int) -> None:
        self.size = 0
        #: For each file, the positions of its sections.
        self.starts: list[dict[int, int]] = [{} for _ in files]
        self._place(files, writable=False)
        self.table = self._reserve(entries * _ENTRY_BYTES, _ENTRY_BYTES)
        self.code_size = self._reserve(0, pages.SIZE)
        self._place(files, writable=True)

    def _place(self, files: Sequence[ObjectFile], writable: bool) -> None:
        for file, starts in zip(files, self.starts):
            for number, section in file.sections.items():
                if section.is_writable == writable:
                    starts[number] = self._reserve(section.size, section.alignment)

    def _reserve(self, size: int, alignment: int) -> int:
        start = self.size + -self.size % alignment
        self.size = start + size
        return start


def link(files: Sequence[ObjectFile], resolve: Callable[[str], int]) -> Linked:
    """`resolve` gives the address of a symbol that none of the files defines."""
    stub, kinds = INSTRUCTION_SETS[files[0].machine]
    relocations = [each for file in files for section in file.sections.values() for each in section.relocations]
    layout = _Layout(files, len({each.symbol for each in relocations if kinds[each.kind][0] is not Via.SYMBOL}))
    memory, image = pages.Pages(layout.size), bytearray(layout.size)
    base = memory.address
    defined = {
        symbol.name: base + starts[symbol.section] + symbol.offset
        for file, starts in zip(files, layout.starts)
        for symbol in file.symbols
        if symbol.is_global and symbol.section != UNDEFINED
    }
    entries: dict[int, int] = {}

    def locate(symbol: Symbol, starts: dict[int, int], via: Via) -> int:
        if symbol.section != UNDEFINED:
            address = base + starts[symbol.section] + symbol.offset
        else:
            address = defined.get(symbol.name) or resolve(symbol.name)
        if via is Via.SYMBOL or (via is Via.STUB and 0 <= address - base < layout.size):
            return address
        if address not in entries:
            entries[address] = position = layout.table + len(entries) * _ENTRY_BYTES
            image[position : position + _ENTRY_BYTES] = address.to_bytes(_POINTER_BYTES, "little") + stub
        return base + entries[address] + _POINTER_BYTES * (via is Via.STUB)

    for file, starts in zip(files, layout.starts):
        for number, section in file.sections.items():
            start = starts[number]
            image[start : start + len(section.contents)] = section.contents
            for offset, kind, symbol, addend in section.relocations:
                via, patch = kinds[kind]
                patch(image, start + offset, base + start + offset, locate(symbol, starts, via) + addend)
    ctypes.memmove(base, bytes(image), layout.size)
    memory.make_executable(layout.code_size)
    return Linked(memory, defined)
