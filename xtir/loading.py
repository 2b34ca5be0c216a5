"""`xtir.load`. It imports little of the compiler, so that a process that only runs a model starts soon."""

from __future__ import annotations

import os

from xtir.backends.llvm import machine
from xtir.backends.runtime import artifact
from xtir.backends.runtime.binary import Binary
from xtir.backends.runtime.executable import Executable
from xtir.dialects.errors import XtirError


def executable_of(binary: Binary, emulate: bool) -> Executable:
    if binary.device is None:
        return Executable(binary)
    from xtir.backends.devices.executable import DeviceExecutable

    executable = DeviceExecutable(binary, emulate)
    for kernel in executable.kernels if executable.device.kind == "cuda" else ():
        _ = kernel.ptx  # so that compiling, and not the first call, takes this time and finds any fault
    return executable


def load(path: str | os.PathLike[str]) -> Executable:
    """Load what `xtir compile` or `Executable.export_library` wrote. It is machine code: trust its source."""
    binary = artifact.read(os.fspath(path))
    if (missing := machine.unmet_need(binary.needs or {})) is not None:
        raise XtirError(
            f"cannot load {path}: its code needs {missing}, which this machine lacks; compile it again here"
        )
    executable = executable_of(binary, emulate=False)
    machine.release_pages()
    return executable
