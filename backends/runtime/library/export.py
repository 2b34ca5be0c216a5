"""Writes compiled code as a library, with its header."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from xtir.backends.llvm import machine
from xtir.backends.llvm.abi import is_timer
from xtir.backends.llvm.needs import needs_of, system_of
from xtir.backends.runtime import artifact, packed, support
from xtir.backends.runtime.binary import Binary
from xtir.backends.runtime.library import contents, descriptions, elf, tables
from xtir.backends.runtime.library.features import requirements
from xtir.backends.runtime.library.linker import find_linker, linked
from xtir.backends.runtime.library.tables import Build
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.files import write_together
from xtir.dialects.support.target import Target

_FILE_NAME = re.compile(r"(?P<stem>.+?)\.(?P<kind>so|a|o)(?:(?<=so)(?:\.\d+)+)?", re.DOTALL)
_OLDEST_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}
_LARGEST_MEMBER = 8 << 30
"""An archive has ten digits for the size of a member."""


@dataclass(frozen=True)
class LibraryFile:
    path: str
    kind: str
    """One of "so", "a" and "o"."""
    name: str
    """That in its C names: `net` for libnet.so."""
    header: str

    @staticmethod
    def at(path: str) -> LibraryFile | None:
        """None if the suffix is not a library's."""
        folder, file = os.path.split(path)
        found = _FILE_NAME.fullmatch(file)
        if found is None:
            return None
        stem = found["stem"]
        name = re.sub(r"[^A-Za-z0-9]", "_", stem.removeprefix("lib") or stem)
        return LibraryFile(path, found["kind"], name, os.path.join(folder, f"{stem}.h"))

    def check(self, target: Target) -> None:
        """Refuse what is known to fail before anything is compiled."""
        if target.is_gpu:
            raise XtirError(f"a library holds code for CPUs, and {target.kind} needs Python to launch it")
        if system_of(target) != "linux":
            raise XtirError(f"a library is for Linux, and not for {system_of(target)}")
        if self.kind != "a":
            find_linker(target)
        if os.path.isfile(self.header) and not _is_our_header(self.header):
            raise XtirError(f"its header would replace {self.header}, which is not xtir's; move that away")


def _is_our_header(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return descriptions.HEADER_START.startswith(file.read(len(descriptions.HEADER_START)))
    except OSError as error:
        raise XtirError(f"cannot read {path}: {error.strerror}") from None


def check_code(binary: Binary) -> None:
    """Refuse code that needs Python."""
    for name, export in binary.exports.items():
        if export.signature.ranks is not None:
            raise XtirError(f"{name} runs on a mesh, whose ranks communicate through Python")
        if name in binary.variants and not export.signature.results:
            raise XtirError(
                f"{name} is compiled anew for the values or the ranks of its inputs; "
                "make those initializers, or give from_onnx a shape_dict"
            )
    for unit in binary.units:
        if any(map(is_timer, unit.externals)):
            raise XtirError("the code has timers, which only Python reads; compile it without them")
        if packed.SYMBOL in elf.File(unit.program.object_code).undefined():
            raise XtirError("the code calls a Python function, as R.call_packed and R.print do")


def _builds(binaries: Sequence[Binary], name: str) -> list[Build]:
    """In the order in which they are tried: the widest vectors first, and then the most features."""
    builds: list[Build] = []
    for number, binary in enumerate(binaries):
        target = binary.target
        needs = binary.needs or needs_of(target)
        assert needs is not None
        cpu = "native" if target.is_host else target.mcpu or "generic"
        needed = requirements(needs["architecture"], needs["features"])
        builds.append(Build(cpu, binary, needed, prefix=f"{name}.{number}."))
    return sorted(builds, key=lambda build: (-build.binary.target.vector_bytes, -len(build.requirements)))


def _renamed(code: bytes, hidden: dict[str, str], public: dict[str, str]) -> elf.Object:
    data = elf.File(code).renamed(hidden, public)
    return elf.Object([data], elf.File(data).defined())


def _objects(builds: Sequence[Build], name: str, target: Target) -> list[elf.Object]:
    """Every symbol gets the model's name, so that one program can link several models statically."""
    architecture = target.architecture
    writer = contents.SharingWriter() if len(builds) > 1 else artifact.BlobWriter()
    stored = [writer.binary(build.binary) | {"prefix": build.prefix, "cpu": build.cpu} for build in builds]
    index = {
        "name": name,
        "builds": stored,
        "imports": tables.python_imports(architecture),
        "addresses": tables.python_addresses(builds),
    }
    head = contents.head(index)
    blobs_at = sum(map(len, head))
    offsets = [[blobs_at + start for start, _ in fields["constants"]] for fields in stored]

    triple = target.mtriple or f"{architecture}-unknown-linux-gnu"
    oldest = Target({"kind": "llvm", "mtriple": triple, "mcpu": _OLDEST_CPUS[architecture]})
    with machine.parsed(tables.run_time_text(architecture, builds, offsets), oldest) as module:
        run_time = machine.object_code(module, oldest)
    interface = [*support.defined_in(support.source("library/interface.ll")), tables.PYTHON]
    public = {symbol: symbol.replace("xtir_", f"xtir_{name}_", 1) for symbol in interface}
    inner = [*support.defined_in(support.support_text(architecture)), tables.CONTENTS]
    shared = {symbol: f"{name}.{symbol}" for symbol in inner}

    objects = [_renamed(run_time, shared, public)]
    for build in builds:
        codes = [unit.program.object_code for unit in build.binary.units]
        own = {symbol: build.prefix + symbol for code in codes for symbol in elf.File(code).defined()}
        objects += [_renamed(code, shared | own, {}) for code in codes]
    symbol = shared[tables.CONTENTS]
    weights = elf.data_object(architecture, contents.SECTION, symbol, [*head, *writer.pieces])
    return [*objects, elf.Object(weights, [symbol])]


def write_library(file: LibraryFile, binaries: Sequence[Binary]) -> None:
    """The `binaries` are one module, compiled for CPUs of one architecture, and have passed the checks."""
    target = binaries[0].target
    objects = _objects(_builds(binaries, file.name), file.name, target)
    file_name = os.path.basename(file.path)
    if file.kind != "a":
        pieces = [linked(find_linker(target), objects, soname=file_name if file.kind == "so" else None)]
    elif sum(map(len, objects[-1].pieces)) <= _LARGEST_MEMBER:
        pieces = elf.archive(objects)
    else:
        raise XtirError("a static library holds up to 8 GiB of weights; write a .so or a .o")
    header = descriptions.header(file.name, file_name, binaries[0].exports)
    write_together({file.header: [header], file.path: pieces})
