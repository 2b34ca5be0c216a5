"""Lowers flat `tirx` to machine code, and runs it."""

import sys

from xtir.dialects.support import cpus
from xtir.dialects.support.errors import XtirError

# The run time needs POSIX threads and fork. macOS has them, but has not been tried.
if sys.platform not in ("linux", "darwin") or cpus.host_architecture() not in cpus.OPTIONAL_FEATURES:
    raise XtirError(
        f"xtir compiles and runs code on Linux, on x86-64 and AArch64, but this is {sys.platform} on "
        f"{cpus.host_architecture()}; on Windows, use WSL"
    )
