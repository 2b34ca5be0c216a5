"""The file format of compiled code.

    8 bytes   "xtir-bin"
    4 bytes   the format's version, little-endian like the next two
    4 bytes   the CRC-32 of all that follows
    8 bytes   the length of the index
    the index, as JSON; then the blobs that it places by offset and length, each on a multiple of 64

The code calls the run time of the xtir that loads it, so those entry points are part of the format.
backends/upgrade.py reads the older versions.
"""

from __future__ import annotations

import copyreg
import json
import mmap
import os
import struct
import zlib
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from xtir.backends.llvm.needs import needs_of
from xtir.backends.llvm.program import LlvmProgram
from xtir.backends.runtime.binary import Binary, Export, Unit, Variants
from xtir.backends.runtime.failures import stored_failures
from xtir.dialects.signature import stored
from xtir.dialects.signature.stored import Json
from xtir.dialects.signature.variants import Inputs, Variant
from xtir.dialects.support import elements, gpus
from xtir.dialects.support.elements import ALIGNMENT, aligned_empty
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target

MAGIC = b"xtir-bin"
VERSION = 3
HEAD = struct.Struct("<8sIIQ")
_LENGTH = struct.Struct("<Q")


def padding(length: int) -> bytes:
    return bytes(-length % ALIGNMENT)


def bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class BlobWriter:
    """Each method gives what stands for its argument in the index."""

    def __init__(self) -> None:
        self.pieces: list[bytes | memoryview] = []
        self._end = 0
        self._arrays: dict[Hashable, Json] = {}

    def blob(self, data: bytes | memoryview) -> Json:
        start = self._end
        filler = padding(len(data))
        self.pieces += [data, filler]
        self._end += len(data) + len(filler)
        return [start, len(data)]

    def text(self, text: str) -> Json:
        return self.blob(zlib.compress(text.encode(errors="surrogatepass"), 1))

    def identity(self, array: np.ndarray) -> Hashable:
        """A reshaped weight shares the memory of its source, and is stored once."""
        return array.ctypes.data, array.nbytes

    def array(self, array: np.ndarray) -> Json:
        identity = self.identity(array)
        if identity not in self._arrays:
            self._arrays[identity] = self.blob(bytes_of(array))
        return self._arrays[identity]

    def unit(self, unit: Unit) -> Json:
        return {
            "code": self.blob(unit.program.object_code),
            "text": self.text(unit.program.text),
            "automatic": unit.program.automatic,
            "failures": unit.failures,
            "externals": unit.externals,
        }

    def binary(self, binary: Binary) -> Json:
        index = {
            "target": binary.target.attrs,
            "needs": binary.needs or needs_of(binary.target),
            "constants": list(map(self.array, binary.constants)),
            "units": list(map(self.unit, binary.units)),
            "exports": {name: export_to_json(export) for name, export in binary.exports.items()},
        }
        if binary.device is not None:
            from xtir.backends.runtime.devices.stored import device_to_json

            index["device"] = device_to_json(binary.device, self.text)
        if binary.aliases:
            index["aliases"] = binary.aliases
        if binary.variants:
            index["variants"] = {
                name: [inputs, [[vars(variant), self.binary(own)] for variant, own in kept]]
                for name, (inputs, kept) in binary.variants.items()
            }
        return index


def export_to_json(export: Export) -> Json:
    return {"signature": stored.to_json(export.signature), "callee": export.callee}


def serialized(binary: Binary) -> list[bytes | memoryview]:
    """The pieces of the file. The weights among them are not copies."""
    writer = BlobWriter()
    index = writer.binary(binary)
    text = json.dumps(index).encode()
    pieces = [text, padding(HEAD.size + len(text)), *writer.pieces]
    checksum = zlib.crc32(_LENGTH.pack(len(text)))
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [HEAD.pack(MAGIC, VERSION, checksum, len(text)), *pieces]


@dataclass
class Contents:
    """A file that is whole, and of a known version."""

    version: int
    index: dict[str, Json]
    blobs: np.ndarray

    def blob(self, place: Json) -> np.ndarray:
        start, length = place
        return self.blobs[start : start + length]

    def text(self, place: Json) -> str:
        return zlib.decompress(self.blob(place).data).decode(errors="surrogatepass")

    def _unit(self, fields: Json, target: Target) -> Unit:
        program = LlvmProgram(self.text(fields["text"]), fields["automatic"], target)
        program.object_code = self.blob(fields["code"]).tobytes()
        failures = {symbol: stored_failures(table) for symbol, table in fields["failures"].items()}
        return Unit(program, failures, fields["externals"])

    def binary(self) -> Binary:
        """The index must be in the current format."""
        index = self.index
        target = Target(index["target"]).resolved(gpus.DEFAULT)  # older files leave that one unnamed
        binary = Binary(target, constants=list(map(self.blob, index["constants"])), needs=index["needs"])
        cpu = Target("llvm") if target.is_gpu else target
        binary.units = [self._unit(fields, cpu) for fields in index["units"]]
        for name, fields in index["exports"].items():
            binary.exports[name] = Export(stored.from_json(fields["signature"]), fields["callee"])
        binary.aliases = index.get("aliases", {})
        for name, (inputs, kept) in index.get("variants", {}).items():
            own = [(Variant(**variant), replace(self, index=fields).binary()) for variant, fields in kept]
            binary.variants[name] = Variants(Inputs(*inputs), own)
        if "device" in index:
            from xtir.backends.runtime.devices.stored import device_from_json

            binary.device = device_from_json(index["device"], target, self.text)
        return binary


def foreign(path: str) -> XtirError:
    return XtirError(f"cannot load {path}: it is not a file that `xtir compile` wrote")


def damaged(path: str) -> XtirError:
    return XtirError(f"cannot load {path}: it is damaged or cut short; compile it again")


def unfit(path: str, missing: str) -> XtirError:
    problem = f"its code needs {missing}, which this machine lacks"
    return XtirError(f"cannot load {path}: {problem}; compile it again here")


def check_version(version: int, path: str) -> None:
    if version > VERSION:
        raise XtirError(
            f"cannot load {path}: it has format version {version}, "
            f"and this xtir reads up to {VERSION}; upgrade xtir"
        )


def _unpack(data: np.ndarray, path: str) -> Contents:
    if data[: len(MAGIC)].tobytes() != MAGIC:
        raise foreign(path)
    _, version, checksum, length = HEAD.unpack(data[: HEAD.size].tobytes().ljust(HEAD.size, b"\0"))
    check_version(version, path)
    summed = data[HEAD.size - _LENGTH.size :]
    if version < 1 or len(data) <= HEAD.size or zlib.crc32(summed.data) != checksum:
        raise damaged(path)
    end = HEAD.size + length
    index = json.loads(data[HEAD.size : end].tobytes())
    is_mislabelled = ("exports" in index) != (version == VERSION)  # the checksum leaves the version out
    if is_mislabelled:
        raise damaged(path)
    return Contents(version, index, data[end + len(padding(end)) :])


def _aligned_bytes(size: int) -> np.ndarray:
    return aligned_empty([size], elements.DTYPES["uint8"])


def _mapping(descriptor: int) -> np.ndarray:
    pages = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    with suppress(OSError):  # the system may have none
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def read(path: str, mapped: bool = False) -> Contents:
    """Mapping is not the default, since a file that is cut short while it is mapped ends the process."""
    filled = 0
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if mapped and size:
                return _unpack(_mapping(file.fileno()), path)
            data = _aligned_bytes(size)
            while filled < len(data) and (count := file.readinto(data[filled:].data)):
                filled += count
    except OSError as error:
        raise XtirError(f"cannot read {path}: {error.strerror}") from None
    data.flags.writeable = False
    return _unpack(data[:filled], path)


def copied(serialized: bytes | memoryview, name: str) -> Contents:
    data = _aligned_bytes(len(serialized))
    data[:] = np.frombuffer(serialized, np.uint8)
    return _unpack(data, name)


def from_bytes(serialized: bytes) -> Binary:
    return copied(serialized, "<bytes>").binary()


copyreg.pickle(Binary, lambda binary: (from_bytes, (b"".join(serialized(binary)),)))
