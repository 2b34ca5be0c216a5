"""`xtir.load`. It imports neither xDSL nor the compiler, so a process that only runs a model starts soon."""

from __future__ import annotations

import os

from xtir.backends.llvm.needs import unmet_need
from xtir.backends.runtime import artifact
from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.library import elf, loading
from xtir.dialects.support.errors import XtirError

_BYTES = "the bytes"


def load(
    path: str | os.PathLike[str] | bytes | bytearray | memoryview, *, mapped: bool = False
) -> Executable:
    """Load an artifact or a shared library of xtir's, from a file or from its bytes.

    It is machine code: trust its source. With `mapped`, the weights of an artifact stay in its file, as those
    of a library always do. The file may then be replaced, but must not be changed in place.
    """
    if isinstance(path, bytes | bytearray | memoryview):
        data = memoryview(path).cast("B")
        if data[: len(elf.MAGIC)] == elf.MAGIC:
            return loading.load_bytes(data, _BYTES)
        return _load_artifact(artifact.copied(data, _BYTES), _BYTES)
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            start = file.read(len(elf.ARCHIVE_MAGIC))
            if start.startswith(elf.MAGIC):
                return loading.load_file(file, name)
    except OSError as error:
        raise XtirError(f"cannot read {name}: {error.strerror}") from None
    if start == elf.ARCHIVE_MAGIC:
        raise XtirError(f"cannot load {name}: it is an archive for a linker; export a .so")
    return _load_artifact(artifact.read(name, mapped), name)


def _load_artifact(contents: artifact.Contents, path: str) -> Executable:
    from xtir.backends.llvm import machine

    if contents.version == artifact.VERSION:
        binary = contents.binary()
    else:
        from xtir.backends.upgrade import upgraded

        binary = upgraded(contents)
    if (missing := unmet_need(binary.needs)) is not None:
        raise artifact.unfit(path, missing)
    if binary.target.is_gpu:
        from xtir.backends.gpus import gpu_backend

        executable = gpu_backend(binary.target).load(binary)
    else:
        executable = Executable(binary)
    machine.release_pages()
    return executable
