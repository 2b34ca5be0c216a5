"""Joins objects into a shared library or into one object, by way of a C compiler's driver."""

from __future__ import annotations

import mmap
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from xtir.backends.runtime.library import contents, elf
from xtir.dialects.support import cpus
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target

_SCRIPT = f"SECTIONS {{ {contents.SECTION} ALIGN(65536) : {{ *({contents.SECTION}) }} }} INSERT AFTER .bss;"
"""The weights come last, so that the code reaches its own data however large they are."""
_ZIG_LIBCS = {"gnu": "gnu.2.17", "musl": "musl"}


def _libc(target: Target) -> str:
    last = target.mtriple.rpartition("-")[2]
    return last if last.startswith(("musl", "android")) else "gnu"


def find_linker(target: Target) -> list[str]:
    """The start of a command that takes the options of `cc`."""
    if given := os.environ.get("XTIR_CC", "").strip():
        try:
            command = shlex.split(given)
        except ValueError as error:
            raise XtirError(f"cannot read XTIR_CC: {error}") from None
        if shutil.which(command[0]) is None:
            raise XtirError(f"XTIR_CC names {command[0]}, and there is no such program")
        return command
    libc = _libc(target)
    is_native = (target.architecture, "linux", libc) == (cpus.host_architecture(), sys.platform, "gnu")
    name = "cc" if is_native else f"{target.architecture}-linux-{libc}-gcc"
    if shutil.which(name) is not None:
        return [name]
    if libc not in _ZIG_LIBCS:
        raise XtirError(f"there is no linker for {target.mtriple}; name its C compiler in XTIR_CC")
    if find_spec("ziglang") is not None:
        triple = f"{target.architecture}-linux-{_ZIG_LIBCS[libc]}"
        return [sys.executable, "-m", "ziglang", "cc", "-target", triple]
    raise XtirError(
        f'a library needs a linker; install a C compiler as {name}, or pip install "xtir[link]", '
        "or name one in XTIR_CC"
    )


def linked(linker: Sequence[str], objects: Sequence[elf.Object], soname: str | None) -> memoryview:
    """A shared library; or with no `soname`, an object. It maps a file that has no name any more."""
    try:
        with tempfile.TemporaryDirectory(prefix="xtir-link-") as scratch:
            folder = Path(scratch)
            inputs = [folder / f"{number}.o" for number in range(len(objects))]
            for path, each in zip(inputs, objects):
                with path.open("wb") as file:
                    file.writelines(each.pieces)
            if soname is None:
                output = folder / "joined.o"
                options = ["-r", "-nostdlib"]
            else:
                output = folder / "joined.so"
                (folder / "weights.ld").write_text(_SCRIPT)
                options = ["-shared", "-pthread", "-lm"]
                for word in ("-soname", soname, "-T", str(folder / "weights.ld")):
                    options += ["-Xlinker", word]
            done = subprocess.run([*linker, *inputs, *options, "-o", output], capture_output=True)
            if done.returncode or not output.exists():
                said = done.stderr.decode(errors="replace").strip().splitlines()[:8]
                raise XtirError("\n  ".join([f"the linker {shlex.join(linker)} failed", *said]))
            with output.open("rb") as file:
                return memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    except OSError as error:
        raise XtirError(f"cannot link in {tempfile.gettempdir()}: {error.strerror}") from None
