"""Reads the text of a PTX module into statements and scopes."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from xtir.dialects.support.errors import XtirError

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_NAME = r"[%$\w]+"
_PIECE = re.compile(
    rf"""\s*(?:
      (?P<skipped>\.(?:version|target|address_size)\b[^\n]*|\.section[^{{]*\{{[^}}]*\}}|\.pragma[^;]*;|;)
    | \.file\s+(?P<file>\d+)\s+(?P<path>"[^\n]*")[^\n]*
    | \.loc\s+(?P<loc>\d+\s+\d+\s+\d+)[^\n]*
    | (?:\.(?:visible|weak|extern)\s+)?\.(?:entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*
      (?P<function>{_NAME})\s*(?:\((?P<parameters>[^)]*)\))?[^{{;]*(?P<body>[{{;])
    | (?P<open>\{{) | (?P<close>\}})
    | (?P<label>{_NAME})\s*:(?!:)
    | (?P<declaration>\.[^;]*);
    | (?:@(?P<guard>!?{_NAME})\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*);
    )""",
    re.VERBOSE,
)
_DECLARATION = re.compile(
    r"\s*(?P<words>(?:\.\w+\s*(?:\d+\s+)?)+)(?P<names>[^=]*)(?:=(?P<values>.*))?", re.DOTALL
)
_DECLARED_NAME = re.compile(rf"({_NAME})\s*(?:<(\d+)>|((?:\[\d*\])*))")
_SPACES = ("reg", "param", "shared", "local", "global", "const")


class Declaration(NamedTuple):
    space: str
    name: str
    element_bytes: int
    """0 for a predicate."""
    elements: int | None
    """None for dynamic shared memory, which has what the launch gives it."""
    alignment: int
    values: list[int]


class Position(NamedTuple):
    """What a `.loc` says."""

    file: int
    line: int
    column: int


class Statement(NamedTuple):
    guard: str | None
    opcode: str
    operands: str
    position: Position | None


class Label(NamedTuple):
    name: str


@dataclass
class Scope:
    declarations: list[Declaration] = field(default_factory=list)
    items: list[Statement | Label | Scope] = field(default_factory=list)


class Routine(NamedTuple):
    """A kernel or a function."""

    results: list[Declaration]
    parameters: list[Declaration]
    body: Scope


@dataclass
class PtxModule:
    files: dict[int, str] = field(default_factory=dict)
    variables: list[Declaration] = field(default_factory=list)
    routines: dict[str, Routine] = field(default_factory=dict)


def number(text: str) -> int:
    """An integer, or the bits of a float."""
    if text[:2] in ("0f", "0F", "0d", "0D"):
        return int(text[2:], 16)
    if "." in text:
        return int.from_bytes(struct.pack("<d", float(text)), "little")
    return int(text.removesuffix("U"), 0)


def _element_bytes(words: list[str]) -> int:
    for word in words:
        if found := re.fullmatch(r"(?:b|u|s|f|bf)(\d+)(x2)?", word):
            return int(found[1]) // 8 * (2 if found[2] else 1)
    return 0


def _count(extents: str) -> int | None:
    count = 1
    for extent in re.findall(r"\[(\d*)\]", extents):
        if not extent:
            return None
        count *= int(extent)
    return count


def _declarations(text: str) -> list[Declaration]:
    found = _DECLARATION.match(text)
    if found is None:
        raise XtirError(f"the GPU executor cannot read the declaration {text.strip()}")
    words = re.findall(r"\w+", found["words"])
    space = next((word for word in words if word in _SPACES), None)
    if space is None:
        raise XtirError(f"the GPU executor does not know the directive {text.strip()}")
    size = _element_bytes(words)
    alignment = max(size, 1)
    if "align" in words and "ptr" not in words:
        alignment = int(words[words.index("align") + 1])
    values = list(map(number, re.findall(r"[-\w.]+", found["values"] or "")))
    declared: list[Declaration] = []
    for name, numbered, extents in _DECLARED_NAME.findall(found["names"]):
        names = [name]
        if numbered:
            names = [f"{name}{suffix}" for suffix in range(int(numbered))]
        count = _count(extents)
        declared += [Declaration(space, each, size, count, alignment, values) for each in names]
    return declared


def _parameters(text: str | None) -> list[Declaration]:
    parts = [part for part in (text or "").split(",") if part.strip()]
    return [declared for part in parts for declared in _declarations(part)]


class _Reader:
    def __init__(self) -> None:
        self.module = PtxModule()
        self.scopes = [Scope(self.module.variables)]
        self.position: Position | None = None

    def read(self, piece: re.Match[str]) -> None:
        scope = self.scopes[-1]
        if piece["opcode"]:
            scope.items.append(Statement(piece["guard"], piece["opcode"], piece["operands"], self.position))
        elif piece["loc"]:
            position = Position(*map(int, piece["loc"].split()))
            if position.line:  # a compiler gives 0 to what it has merged from several lines
                self.position = position
        elif piece["label"]:
            scope.items.append(Label(piece["label"]))
        elif piece["declaration"]:
            scope.declarations.extend(_declarations(piece["declaration"]))
        elif piece["open"]:
            inner = Scope()
            scope.items.append(inner)
            self.scopes.append(inner)
        elif piece["close"] and len(self.scopes) > 1:
            self.scopes.pop()
        elif piece["file"]:
            self.module.files[int(piece["file"])] = "/".join(re.findall(r'"([^"]+)"', piece["path"]))
        elif piece["body"] == "{":
            routine = Routine(_parameters(piece["results"]), _parameters(piece["parameters"]), Scope())
            self.module.routines[piece["function"]] = routine
            self.scopes.append(routine.body)
            self.position = None


def parse_module(text: str) -> PtxModule:
    text = _COMMENT.sub(r"\1", text).rstrip()
    reader = _Reader()
    start = 0
    while start < len(text):
        piece = _PIECE.match(text, start)
        if piece is None:
            raise XtirError(f"the GPU executor cannot read the PTX at {text[start : start + 60].strip()!r}")
        reader.read(piece)
        start = piece.end()
    return reader.module
