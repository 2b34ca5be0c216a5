"""How a library describes its functions: in its tables, in its errors and in its header."""

from __future__ import annotations

import re
from collections.abc import Mapping
from string import Template
from typing import NamedTuple

from xtir.backends.runtime import support
from xtir.backends.runtime.binary import Export
from xtir.dialects.index import Expr, const
from xtir.dialects.signature import Leaf, Signature
from xtir.dialects.signature.leaves import OPEN

HEADER_START = b"/* Written by xtir"


class Described(NamedTuple):
    """A leaf as a tensor, which is all that C sees."""

    name: str
    leaf: Leaf
    shape: list[int]
    """-1 where it is not fixed."""
    extents: list[str]

    @property
    def shape_text(self) -> str:
        return f"({', '.join(self.extents)})"


def _described(name: str, leaf: Leaf, signature: Signature) -> Described:
    dims: tuple[Expr, ...] = ()
    if leaf.kind == "tensor":
        dims = leaf.dims
    elif leaf.kind == "shape":
        dims = (const(len(leaf.dims)),)
    shape = [-1 if dim.terms else dim.offset for dim in dims]
    return Described(name, leaf, shape, ["?" if dim.atom is OPEN else signature.show(dim) for dim in dims])


def parameters_of(signature: Signature) -> list[Described]:
    return [_described(leaf.name, leaf, signature) for leaf in signature.leaves]


def results_of(signature: Signature) -> list[Described]:
    names = signature.output_names
    if len(names) != len(signature.results):
        names = tuple(map(str, range(len(signature.results))))
    return [_described(name, leaf, signature) for name, leaf in zip(names, signature.results)]


def note_on(signature: Signature, number: int) -> str:
    """The end of the refusal of an argument: what its values must be, and where its sizes come from."""
    leaf = signature.leaves[number]
    note = ""
    if not leaf.is_tensor and leaf.dims:
        note = f"; it must hold ({signature.show(*leaf.dims)})"
    if leaf.kind in ("size", "shape"):
        note += ", and a size is from 0 to 2**48 - 1"
    for solution in signature.solutions:
        if any(solution.size in dim.vars for dim in leaf.dims):
            source = signature.leaves[solution.leaf]
            place = f"axis {solution.axis} of {source.name}" if source.is_tensor else source.name
            note += f"; {signature.size_names[solution.size]} comes from {place}"
    return note


def _in_comment(text: str) -> str:
    """Printable ASCII that neither ends a comment, nor starts one, nor has a trigraph."""
    escaped = text.encode("unicode_escape").decode()
    return re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?", lambda found: f"\\x{ord(found[0]):x}", escaped)


def _lines(name: str, signature: Signature) -> list[str]:
    lines = [name]
    for each in parameters_of(signature):
        role = "updates" if each.leaf.written else "takes"
        lines.append(f"  {role} {each.name}: {each.leaf.dtype} {each.shape_text}")
    lines += [f"  gives {each.name}: {each.leaf.dtype} {each.shape_text}" for each in results_of(signature)]
    return lines


def header(name: str, library: str, exports: Mapping[str, Export]) -> bytes:
    """`name` is that in the C names, and `library` that of the file."""
    lines = [line for function, export in exports.items() for line in _lines(function, export.signature)]
    functions = "\n".join(f" *   {_in_comment(line)}" for line in lines)
    template = Template(support.source("library/interface.h"))
    return template.substitute(name=name, library=_in_comment(library), functions=functions).encode()
