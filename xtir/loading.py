"""`xtir.load`. It imports little of the compiler, so that a process that only runs a model starts soon."""

from __future__ import annotations

import os

from xtir.backends.llvm import machine
from xtir.backends.llvm.needs import unmet_need
from xtir.backends.runtime import artifact
from xtir.backends.runtime.executable import Executable
from xtir.dialects.support.errors import XtirError


def load(path: str | os.PathLike[str]) -> Executable:
    """Load what `xtir compile` or `Executable.export_library` wrote. It is machine code: trust its source."""
    contents = artifact.read(os.fspath(path))
    if contents.version == artifact.VERSION:
        binary = contents.binary()
    else:
        from xtir.backends.upgrade import upgraded

        binary = upgraded(contents)
    if (missing := unmet_need(binary.needs)) is not None:
        raise XtirError(
            f"cannot load {path}: its code needs {missing}, which this machine lacks; compile it again here"
        )
    if binary.target.is_gpu:
        from xtir.backends.gpus import gpu_backend

        executable = gpu_backend(binary.target).load(binary)
    else:
        executable = Executable(binary)
    machine.release_pages()
    return executable
