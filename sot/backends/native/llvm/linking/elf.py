"""Reads the object files that LLVM writes for us, which are 64-bit little-endian ELF on every platform."""

import struct
from typing import NamedTuple

_MAGIC = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<6s12xH20xQ12xHH")
_SECTION = struct.Struct("<IIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_SYMBOL_TABLE, _RELOCATIONS, _ZEROS = 2, 4, 8
_WRITABLE, _LOADED = 1, 2
#: The section of a symbol that another file defines.
UNDEFINED = 0


class Symbol(NamedTuple):
    name: str
    is_global: bool
    section: int
    offset: int


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: Symbol
    addend: int


class Section(NamedTuple):
    #: Zeros follow, up to the size.
    contents: bytes
    size: int
    alignment: int
    is_writable: bool
    relocations: list[Relocation]


class ObjectFile(NamedTuple):
    #: ELF's number for the instruction set.
    machine: int
    #: By their numbers, those that the code needs in memory.
    sections: dict[int, Section]
    symbols: list[Symbol]


class _Header(NamedTuple):
    name: int
    kind: int
    flags: int
    start: int
    size: int
    link: int
    info: int
    alignment: int


def read(data: bytes) -> ObjectFile:
    """Raises ValueError for anything else than a whole object file."""
    try:
        return _read(data)
    except (struct.error, IndexError) as error:
        raise ValueError("the object file is damaged") from error


def _read(data: bytes) -> ObjectFile:
    magic, machine, table, count, section_names = _HEADER.unpack_from(data)
    if magic != _MAGIC:
        raise ValueError("it is no 64-bit ELF file")
    headers = [_Header(*_SECTION.unpack_from(data, table + k * _SECTION.size)) for k in range(count)]

    def contents(header: _Header) -> bytes:
        return b"" if header.kind == _ZEROS else struct.unpack_from(f"{header.size}s", data, header.start)[0]

    def string(strings: int, position: int) -> str:
        start = headers[strings].start + position
        return data[start : data.index(0, start)].decode()

    symbols = [
        Symbol(string(header.link, name), info >> 4 != 0, section, offset)
        for header in headers
        if header.kind == _SYMBOL_TABLE
        for name, info, section, offset in _SYMBOL.iter_unpack(contents(header))
    ]
    sections = {
        number: Section(contents(header), header.size, header.alignment or 1, bool(header.flags & _WRITABLE), [])
        for number, header in enumerate(headers)
        # No exception passes through our code.
        if header.flags & _LOADED and string(section_names, header.name) != ".eh_frame"
    }
    for header in headers:
        if header.kind == _RELOCATIONS and header.info in sections:
            sections[header.info].relocations.extend(
                Relocation(offset, kind, symbols[symbol], addend)
                for offset, kind, symbol, addend in _RELOCATION.iter_unpack(contents(header))
            )
    return ObjectFile(machine, sections, symbols)
