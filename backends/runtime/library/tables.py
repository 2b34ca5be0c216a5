"""The constants that tell interface.ll about a model, as LLVM text. That file describes their types."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from xtir.backends.llvm.abi import entry_symbol
from xtir.backends.runtime import support
from xtir.backends.runtime.binary import Binary
from xtir.backends.runtime.failures import FailureRecord, Position
from xtir.backends.runtime.library import descriptions
from xtir.backends.runtime.library.descriptions import Described
from xtir.backends.runtime.library.features import Requirement
from xtir.dialects.signature import Signature
from xtir.dialects.support import dlpack

CONTENTS = "xtir_contents"
"""The symbol of the section with the weights."""
PYTHON = "xtir_python"
"""The symbol of the table that `xtir.load` reads."""
_FOR_PYTHON = ("xtir_call", "xtir_keep_pool", "xtir_set_main_thread")


class Build(NamedTuple):
    """The code for one CPU."""

    cpu: str
    binary: Binary
    requirements: Sequence[Requirement]
    prefix: str
    """Of its symbols."""


def _escaped(text: str) -> tuple[int, str]:
    """The length of a text in C, and its form between LLVM's quotes."""
    data = text.replace("\0", "\\x00").encode(errors="surrogatepass") + b"\0"
    return len(data), re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%02X" % found[0][0], data).decode()


def _position_text(position: Position | None) -> str:
    if position is None:
        return ""
    file, line, column = position
    return f"{file}:{line}:{column}: " if line else f"{file}: "


class _Tables:
    """Each method gives an operand, with its type."""

    def __init__(self) -> None:
        self.constants: dict[str, str] = {}
        """The name of each, by its value."""

    def _constant(self, value: str) -> str:
        return "ptr " + self.constants.setdefault(value, f"@table.{len(self.constants)}")

    def text(self, text: str) -> str:
        length, escaped = _escaped(text)
        return self._constant(f'[{length} x i8] c"{escaped}"')

    def array(self, type: str, items: Sequence[str]) -> str:
        return self._constant(f"[{len(items)} x {type}] [{', '.join(items)}]")

    def rows(self, type: str, rows: Sequence[Sequence[str]]) -> str:
        return self.array(type, [f"{type} {{ {', '.join(fields)} }}" for fields in rows])

    def _info(self, each: Described) -> list[str]:
        return [
            self.text(each.name),
            self.text(each.leaf.dtype.name),
            f"i32 {dlpack.code_of(each.leaf.dtype)}",
            f"i32 {len(each.shape)}",
            self.array("i64", [f"i64 {extent}" for extent in each.shape]),
            self.array("ptr", list(map(self.text, each.extents))),
            f"i32 {int(each.leaf.written)}",
        ]

    def _function(self, name: str, signature: Signature) -> list[str]:
        return [
            self.text(name),
            f"i32 {len(signature.leaves)}",
            f"i32 {len(signature.results)}",
            self.rows("%info", list(map(self._info, descriptions.parameters_of(signature)))),
            self.rows("%info", list(map(self._info, descriptions.results_of(signature)))),
        ]

    def _wordings(self, signature: Signature) -> str:
        rows: list[list[str]] = []
        for number, each in enumerate(descriptions.parameters_of(signature)):
            rows.append([self.text(each.shape_text), self.text(descriptions.note_on(signature, number))])
        return self.rows("%wording", rows)

    def _names(self, binary: Binary) -> list[list[str]]:
        numbers = {name: number for number, name in enumerate(binary.exports)}
        rows: list[list[str]] = []
        for name in dict.fromkeys([*binary.exports, *binary.aliases]):
            own = name if name in numbers else binary.aliases[name]
            if own in numbers:
                rows.append(
                    [self.text(name), f"i64 {numbers[own]}", self._wordings(binary.exports[own].signature)]
                )
        return rows

    def _failures(self, symbol: str, tables: dict[str, list[FailureRecord]], made: dict[str, str]) -> str:
        if symbol not in made:
            rows = [[self.text(""), self.text(""), "ptr null", "i64 0"]]
            for kind, text, position in tables[symbol]:
                kernel = self._failures(text, tables, made) if kind == "launch" else "ptr null"
                place = self.text(_position_text(position))
                rows.append([place, self.text(text), kernel, f"i64 {int(kind == 'bounds')}"])
            made[symbol] = self.rows("%failure", rows)
        return made[symbol]

    def _build(self, build: Build, offsets: Sequence[int]) -> list[str]:
        requirements = [
            [self.text(feature), f"i32 {leaf}", f"i32 {subleaf}", f"i32 {register}", f"i64 {bits}"]
            for feature, leaf, subleaf, register, bits in build.requirements
        ]
        constants = [f"ptr getelementptr (i8, ptr @{CONTENTS}, i64 {offset})" for offset in offsets]
        failures = build.binary.failures
        made: dict[str, str] = {}
        entries = [
            [f'ptr @"{build.prefix}{entry_symbol(name)}"', self._failures(export.callee, failures, made)]
            for name, export in build.binary.exports.items()
        ]
        return [
            self.text(build.cpu),
            f"i64 {len(requirements)}",
            self.rows("%requirement", requirements),
            self.array("ptr", constants),
            self.rows("%entry", entries),
        ]

    def model(self, builds: Sequence[Build], offsets: Sequence[Sequence[int]]) -> str:
        binary = builds[0].binary
        functions = [self._function(name, export.signature) for name, export in binary.exports.items()]
        names = self._names(binary)
        fields = [
            f"i32 {len(functions)}",
            self.rows("%function", functions),
            f"i64 {len(names)}",
            self.rows("%name", names),
            f"i64 {len(builds)}",
            self.rows("%build", list(map(self._build, builds, offsets))),
        ]
        return f"%model {{ {', '.join(fields)} }}"


def _entries(builds: Sequence[Build]) -> list[str]:
    return [build.prefix + entry_symbol(name) for build in builds for name in build.binary.exports]


def python_addresses(builds: Sequence[Build]) -> list[str]:
    """The symbols in the table for Python."""
    return [*_FOR_PYTHON, *_entries(builds)]


def python_imports(architecture: str) -> list[str]:
    return [
        found["name"] for found in support.PYTHON_DECLARATION.finditer(support.support_text(architecture))
    ]


def _support_without_python(architecture: str) -> str:
    """Each function of Python's becomes a jump through `@imports`, which only `xtir.load` fills in."""
    imports = python_imports(architecture)

    def jump(found: re.Match[str]) -> str:
        result, name, types = found["result"], found["name"], found["parameters"]
        listed = [
            type if type == "..." else f"{type} %{n}" for n, type in enumerate(types.split(", ")) if type
        ]
        parameters = ", ".join(listed)
        call = f"musttail call {result} ({types}) %function({parameters})"
        body = f"{call}\n  ret void" if result == "void" else f"%result = {call}\n  ret {result} %result"
        return (
            f"define internal {result} @{name}({parameters}) {{\n"
            f"  %function = load ptr, ptr getelementptr (ptr, ptr @imports, i64 {imports.index(name)})\n"
            f"  {body}\n}}"
        )

    text = support.PYTHON_DECLARATION.sub(jump, support.support_text(architecture))
    return f"{text}\n@imports = internal global [{len(imports)} x ptr] zeroinitializer"


def run_time_text(architecture: str, builds: Sequence[Build], offsets: Sequence[Sequence[int]]) -> str:
    """The run time, the C interface and its tables. `offsets` has the place of each build's constants."""
    tables = _Tables()
    model = tables.model(builds, offsets)
    addresses = [f'ptr @"{symbol}"' for symbol in ("imports", *python_addresses(builds))]
    lines = [
        _support_without_python(architecture),
        support.source("library/interface.ll"),
        support.source(f"library/{architecture}.ll"),
        f"@{CONTENTS} = external hidden constant i8",
        *(f'declare hidden i64 @"{symbol}"(ptr, ptr, i64, ptr)' for symbol in _entries(builds)),
        *(f"{name} = private constant {value}" for value, name in tables.constants.items()),
        f"@model = internal constant {model}",
        f"@{PYTHON} = constant [{len(addresses)} x ptr] [{', '.join(addresses)}]",
    ]
    return "\n".join(lines)
