"""The little of ELF64 that a library needs beside a linker: sections, symbols, data, and an archive."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xtir.dialects.support.elements import ALIGNMENT

MAGIC = b"\x7fELF"
ARCHIVE_MAGIC = b"!<arch>\n"
SHARED = 3
"""The type of file of a shared library."""
MACHINES = {"x86_64": 62, "aarch64": 183}
Pieces = Sequence[bytes | memoryview]

_IDENTITY = MAGIC + bytes([2, 1, 1])  # 64 bits, little-endian, version 1
_RELOCATABLE = 1
_PROGBITS, _SYMTAB, _STRTAB = 1, 2, 3
_ALLOCATED = 0x2
_LARGE = {"x86_64": 0x10000000, "aarch64": 0}
"""The flag of a section that may be beyond the reach of 32 bits."""
_LOCAL = 0
_GLOBAL_OBJECT = 0x11
_HIDDEN = 2
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")


class Header(NamedTuple):
    identity: bytes
    type: int
    machine: int
    version: int = 1
    entry: int = 0
    segments_at: int = 0
    sections_at: int = 0
    flags: int = 0
    size: int = _HEADER.size
    segment_bytes: int = 0
    segments: int = 0
    section_bytes: int = _SECTION.size
    sections: int = 0
    names_section: int = 0


class Section(NamedTuple):
    name: int = 0
    type: int = 0
    flags: int = 0
    address: int = 0
    offset: int = 0
    size: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 1
    entry_bytes: int = 0


class Symbol(NamedTuple):
    name: int
    info: int
    visibility: int
    section: int
    """0 if it is not defined here."""
    value: int
    size: int


class File:
    """Reading one that is cut short raises `struct.error`."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.data = data
        self.header = Header(*_HEADER.unpack_from(data))
        self.sections = [
            Section(*_SECTION.unpack_from(data, self._place_of(number)))
            for number in range(self.header.sections)
        ]

    def _place_of(self, section: int) -> int:
        return self.header.sections_at + section * _SECTION.size

    def _contents(self, section: Section) -> bytes:
        return bytes(self.data[section.offset : section.offset + section.size])

    def section(self, name: str) -> Section | None:
        names = self._contents(self.sections[self.header.names_section])
        return next((section for section in self.sections if _text_at(names, section.name) == name), None)

    @property
    def _symbol_table(self) -> Section:
        return next(section for section in self.sections if section.type == _SYMTAB)

    def _global_symbols(self) -> list[tuple[int, str, Symbol]]:
        """Each with its place in the file, and its name."""
        table = self._symbol_table
        names = self._contents(self.sections[table.link])
        found: list[tuple[int, str, Symbol]] = []
        for place in range(table.offset, table.offset + table.size, _SYMBOL.size):
            symbol = Symbol(*_SYMBOL.unpack_from(self.data, place))
            if symbol.info >> 4 != _LOCAL:
                found.append((place, _text_at(names, symbol.name), symbol))
        return found

    def defined(self) -> list[str]:
        return [name for _, name, symbol in self._global_symbols() if symbol.section]

    def undefined(self) -> list[str]:
        return [name for _, name, symbol in self._global_symbols() if not symbol.section]

    def renamed(self, hidden: Mapping[str, str], public: Mapping[str, str]) -> bytes:
        """An object with new names for some symbols. A library that it goes into shows no `hidden` one."""
        data = bytearray(self.data)
        number = self._symbol_table.link
        names = bytearray(self._contents(self.sections[number]))
        for place, name, symbol in self._global_symbols():
            if (new := hidden.get(name) or public.get(name)) is not None:
                visibility = _HIDDEN if name in hidden else symbol.visibility
                _SYMBOL.pack_into(data, place, *symbol._replace(name=len(names), visibility=visibility))
                names += new.encode() + b"\0"
        moved = self.sections[number]._replace(offset=len(data), size=len(names))
        _SECTION.pack_into(data, self._place_of(number), *moved)
        return bytes(data + names)


def _text_at(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode(errors="replace")


def data_object(architecture: str, section: str, symbol: str, pieces: Pieces) -> Pieces:
    """An object whose one section has the `pieces`, read-only, under a hidden symbol. They are not copied."""
    size = sum(map(len, pieces))
    texts = ["", section, ".symtab", ".strtab", ".note.GNU-stack", symbol]
    names = "".join(f"{text}\0" for text in texts).encode()
    at = {text: names.index(f"\0{text}\0".encode()) + 1 for text in texts[1:]}
    symbols = bytes(_SYMBOL.size) + _SYMBOL.pack(at[symbol], _GLOBAL_OBJECT, _HIDDEN, 1, 0, size)

    count = 5
    symbols_at = _HEADER.size + count * _SECTION.size
    names_at = symbols_at + len(symbols)
    padding = bytes(-(names_at + len(names)) % ALIGNMENT)
    data_at = names_at + len(names) + len(padding)
    flags = _ALLOCATED | _LARGE[architecture]
    sections = [
        Section(alignment=0),
        Section(at[section], _PROGBITS, flags, offset=data_at, size=size, alignment=ALIGNMENT),
        Section(at[".symtab"], _SYMTAB, 0, 0, symbols_at, len(symbols), 3, 1, 8, _SYMBOL.size),
        Section(at[".strtab"], _STRTAB, offset=names_at, size=len(names)),
        Section(at[".note.GNU-stack"], _PROGBITS, offset=data_at),  # or the stack would be executable
    ]
    header = Header(
        _IDENTITY,
        _RELOCATABLE,
        MACHINES[architecture],
        sections_at=_HEADER.size,
        sections=count,
        names_section=3,
    )
    return [
        _HEADER.pack(*header),
        *(_SECTION.pack(*each) for each in sections),
        symbols,
        names,
        padding,
        *pieces,
    ]


class Object(NamedTuple):
    pieces: Pieces
    symbols: Sequence[str]
    """Those that it defines."""


def _member(name: str, pieces: Pieces) -> Pieces:
    size = sum(map(len, pieces))
    header = f"{name + '/':<16}{0:<12}{0:<6}{0:<6}{644:<8}{size:<10}`\n"
    return [header.encode(), *pieces, b"\n" * (size % 2)]


def archive(objects: Sequence[Object]) -> Pieces:
    """A static library. Its index has 32 bits for where an object starts, so a large one must be last."""
    members = [_member(f"{number}.o", each.pieces) for number, each in enumerate(objects)]
    names = [symbol.encode() + b"\0" for each in objects for symbol in each.symbols]

    def index(starts: Sequence[int]) -> Pieces:
        return _member("", [struct.pack(f">I{len(names)}I", len(names), *starts), *names])

    start = len(ARCHIVE_MAGIC) + sum(map(len, index([0] * len(names))))
    starts: list[int] = []
    for each, member in zip(objects, members):
        starts += [start] * len(each.symbols)
        start += sum(map(len, member))
    return [ARCHIVE_MAGIC, *index(starts), *(piece for member in members for piece in member)]
