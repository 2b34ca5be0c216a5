"""The file format of compiled code.

    8 bytes   "xtir-bin"
    4 bytes   the format's version, little-endian like the next two
    4 bytes   the CRC-32 of all that follows
    8 bytes   the length of the index
    the index, as JSON; then the blobs that it places by offset and length, each on a multiple of 64

The code calls the run time of the xtir that loads it, so those entry points are part of the format.
Version 2 added `xtir_poll` to them, and lists all the CPU features that the code may use.
"""

from __future__ import annotations

import json
import os
import struct
import zlib
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from xtir.backends.llvm import machine
from xtir.backends.llvm.program import Program
from xtir.backends.runtime.binary import Binary, Entry, Unit
from xtir.dialects import cpus, dtypes
from xtir.dialects.dtypes import ALIGNMENT, aligned_empty
from xtir.dialects.errors import XtirError
from xtir.dialects.parsing import parse_attribute, parse_mlir
from xtir.dialects.target import Target

MAGIC, VERSION = b"xtir-bin", 2
_HEAD = struct.Struct("<8sIIQ")


def _padding(length: int) -> bytes:
    return bytes(-length % ALIGNMENT)


def serialized(binary: Binary) -> list[bytes | memoryview]:
    """The pieces of the file. The weights among them are not copies."""
    blobs: list[bytes | memoryview] = []
    end = 0

    def place(blob: bytes | memoryview) -> list[int]:
        nonlocal end
        blobs.extend([blob, _padding(len(blob))])
        start, end = end, end + len(blob) + len(blobs[-1])
        return [start, len(blob)]

    def unit(unit: Unit) -> dict[str, Any]:
        code, text = place(unit.program.object_code), place(zlib.compress(unit.program.text.encode(), 1))
        return {
            "code": code,
            "text": text,
            "automatic": unit.program.automatic,
            "failures": unit.failures,
            "externals": unit.externals,
        }

    # A reshaped weight shares the memory of its source, and is stored once.
    arrays = {(a.ctypes.data, a.nbytes): a for a in binary.constants}
    places = {key: place(array.reshape(-1).view(np.uint8).data) for key, array in arrays.items()}
    index = {
        "target": binary.target.attrs,
        "needs": binary.needs or machine.needs_of(binary.target),
        "units": list(map(unit, binary.units)),
        "entries": {
            name: {
                "symbol": e.symbol,
                "kernel" if isinstance(e.header, FuncOp) else "plan": str(e.header),
                "written": e.written,
            }
            for name, e in binary.entries.items()
        },
        "constants": [places[array.ctypes.data, array.nbytes] for array in binary.constants],
    }
    if binary.device is not None:
        index["device"] = binary.device.fields(place)
    text = json.dumps(index).encode()
    pieces = [text, _padding(_HEAD.size + len(text)), *blobs]
    checksum = zlib.crc32(struct.pack("<Q", len(text)))
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [_HEAD.pack(MAGIC, VERSION, checksum, len(text)), *pieces]


def _contents(path: str) -> np.ndarray[Any, Any]:
    """Read and not mapped, since a file that is cut short while it is mapped ends the process."""
    try:
        with open(path, "rb", buffering=0) as file:
            data, filled = aligned_empty([os.fstat(file.fileno()).st_size], dtypes.DTYPES["uint8"]), 0
            while filled < len(data) and (count := file.readinto(data[filled:].data)):
                filled += count
    except OSError as error:
        raise XtirError(f"cannot read {path}: {error.strerror}") from None
    data.flags.writeable = False
    return data[:filled]


def _needs_of_version_1(needs: dict[str, Any], target: Target) -> dict[str, Any]:
    """It listed what it detected of a host. Of any other CPU it had only `mattr` and a feature or two."""
    if not needs:
        return needs
    implied = [f"+{name}" for name in needs["features"]]
    implied += {32: ["+avx2"], 64: ["+avx512f"]}.get(needs["vector_bytes"], [])
    mcpu = "" if target.mcpu == "native" else target.mcpu
    features = cpus.features_of(needs["architecture"], mcpu, (*target.mattr, *implied))
    return needs | {"features": sorted(features)}


def read(path: str) -> Binary:
    return _parse(_contents(path), path)


def from_bytes(data: bytes) -> Binary:
    """For code with no weights, which would have to be aligned."""
    return _parse(np.frombuffer(data, np.uint8), "<memory>")


def _parse(data: np.ndarray[Any, Any], path: str) -> Binary:
    if data[: len(MAGIC)].tobytes() != MAGIC:
        raise XtirError(f"cannot load {path}: it is not a file that `xtir compile` wrote")
    _, version, checksum, length = _HEAD.unpack(data[: _HEAD.size].tobytes().ljust(_HEAD.size, b"\0"))
    if version > VERSION:
        raise XtirError(
            f"cannot load {path}: it has format version {version}, "
            f"and this xtir reads up to {VERSION}; upgrade xtir"
        )
    if version < 1 or len(data) <= _HEAD.size or zlib.crc32(data[_HEAD.size - 8 :].data) != checksum:
        raise XtirError(f"cannot load {path}: it is damaged or cut short; compile it again")
    index, start = json.loads(data[_HEAD.size :][:length].tobytes()), _HEAD.size + length
    blobs, target = data[start + len(_padding(start)) :], Target(index["target"])

    host, device = Target("llvm") if target.is_gpu else target, None

    def blob(place: list[int]) -> np.ndarray[Any, Any]:
        return blobs[place[0] :][: place[1]]

    def unit(fields: dict[str, Any]) -> Unit:
        program = Program(zlib.decompress(blob(fields["text"]).data).decode(), fields["automatic"], host)
        program.object_code = blob(fields["code"]).tobytes()
        return Unit(program, fields["failures"], fields["externals"])

    def entry(fields: dict[str, Any]) -> Entry:
        if "plan" in fields:
            return Entry(fields["symbol"], parse_attribute(fields["plan"]))
        header = parse_mlir(fields["kernel"], "<header>").body.block.first_op
        assert isinstance(header, FuncOp)
        return Entry(fields["symbol"], header, fields["written"])

    entries = {name: entry(fields) for name, fields in index["entries"].items()}
    if "device" in index:
        from xtir.backends.devices.code import DeviceCode

        device = DeviceCode.read(index["device"], blob, target)
    return Binary(
        target,
        list(map(unit, index["units"])),
        entries,
        list(map(blob, index["constants"])),
        _needs_of_version_1(index["needs"], target) if version == 1 else index["needs"],
        device,
    )
