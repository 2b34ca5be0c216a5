"""Source positions as LLVM's metadata, from which PTX gets its `.file` and `.loc` directives."""

from __future__ import annotations

from urllib.parse import quote, unquote

from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import Operation

from xtir.dialects.support.errors import location, location_of

_NO_LINE = "#"
"""After the name of a place that has no lines, such as a node of a model. Line 0 would mean no place."""
_LAST_COLUMN = 65535


def _encoded_name(at: FileLineColLoc) -> str:
    """Any name is safe in LLVM's text and in PTX this way."""
    name = quote(at.filename.data, safe="/<> ()", errors="surrogatepass")
    return name if at.line.data else name + _NO_LINE


def decoded_location(name: str, line: int, column: int) -> FileLineColLoc:
    """What a `.file` and a `.loc` stand for."""
    if name.endswith(_NO_LINE):
        line = 0
    return location(unquote(name.removesuffix(_NO_LINE), errors="surrogatepass"), line, column)


class DebugText:
    """The metadata of one module."""

    def __init__(self) -> None:
        self._nodes: list[str] = []
        self._units: list[str] = []
        self._function = ""
        self._scopes: dict[str, str] = {}

    def _add(self, node: str) -> str:
        name = f"!{len(self._nodes)}"
        self._nodes.append(f"{name} = {node}")
        return name

    def enter_function(self, op: Operation) -> str:
        """The attachment for a function, whose instructions come next."""
        at = location_of(op)
        file = f'!DIFile(filename: "{_encoded_name(at) if at else "<kernel>"}", directory: "")'
        unit = self._add(
            f"distinct !DICompileUnit(language: DW_LANG_C, file: {file}, emissionKind: DebugDirectivesOnly)"
        )
        self._units.append(unit)
        fields = f"file: {file}, type: !DISubroutineType(types: !{{}}), spFlags: DISPFlagDefinition"
        self._function = self._add(f'distinct !DISubprogram(name: "kernel", {fields}, unit: {unit})')
        self._scopes = {}
        return f"!dbg {self._function}"

    def attachment(self, op: Operation) -> str:
        at = location_of(op)
        if at is None:
            return f"!dbg !DILocation(line: 0, scope: {self._function})"
        name = _encoded_name(at)
        if name not in self._scopes:
            fields = f'scope: {self._function}, file: !DIFile(filename: "{name}", directory: "")'
            self._scopes[name] = self._add(f"!DILexicalBlockFile({fields}, discriminator: 0)")
        place = f"line: {max(at.line.data, 1)}, column: {min(at.column.data, _LAST_COLUMN)}"
        return f"!dbg !DILocation({place}, scope: {self._scopes[name]})"

    def definitions(self) -> list[str]:
        if not self._units:
            return []
        version = self._add('!{i32 2, !"Debug Info Version", i32 3}')
        lists = [f"!llvm.dbg.cu = !{{{', '.join(self._units)}}}", f"!llvm.module.flags = !{{{version}}}"]
        return ["\n".join([*self._nodes, *lists])]
