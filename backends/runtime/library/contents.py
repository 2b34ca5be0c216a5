"""The section of a library that has its weights, and all else that `xtir.load` reads.

It is laid out as an artifact is, with the magic "xtir-lib". Its checksum covers only the index, so that
loading touches no weight. The index has the library's `name`, and in `builds` the index of an artifact for
each CPU. It also describes the table `xtir_<name>_python`: the address of an array that Python fills with its
functions named in `imports`, and then those of the symbols named in `addresses`.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Hashable

import numpy as np

from xtir.backends.runtime import artifact
from xtir.backends.runtime.library.elf import Pieces
from xtir.dialects.signature.stored import Json

SECTION = ".lrodata"
"""On x86-64, linkers keep a section of this name from coming between the code and its small data."""
_MAGIC = b"xtir-lib"


class SharingWriter(artifact.BlobWriter):
    """The builds for several CPUs have their own copies of the weights. Equal ones are stored once."""

    def identity(self, array: np.ndarray) -> Hashable:
        return hashlib.sha256(artifact.bytes_of(array)).digest()


def head(index: Json) -> Pieces:
    """What comes before the blobs."""
    text = json.dumps(index).encode()
    fields = artifact.HEAD.pack(_MAGIC, artifact.VERSION, zlib.crc32(text), len(text))
    return [fields, text, artifact.padding(len(fields) + len(text))]


def read(section: np.ndarray, path: str) -> artifact.Contents:
    if len(section) < artifact.HEAD.size or section[: len(_MAGIC)].tobytes() != _MAGIC:
        raise artifact.foreign(path)
    _, version, checksum, length = artifact.HEAD.unpack_from(section.data)
    artifact.check_version(version, path)
    end = artifact.HEAD.size + length
    text = section[artifact.HEAD.size : end].tobytes()
    if zlib.crc32(text) != checksum:
        raise artifact.damaged(path)
    return artifact.Contents(version, json.loads(text), section[end + len(artifact.padding(end)) :])
