"""Reading and writing files, so that a command loses none."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from xtir.dialects.support.errors import XtirError

_MOST_TEXT_BYTES = 1 << 30

_BUFFER_BYTES = 16 << 20
"""Linux keeps long writes in huge pages, and mapped weights are read faster from those."""


@dataclass
class _Files:
    """The files of one command by their identity, each as a message names it."""

    inputs: dict[Hashable, str] = field(default_factory=dict)
    outputs: dict[Hashable, str] = field(default_factory=dict)


_guarded = ContextVar[_Files | None]("guarded", default=None)


def _identity(path: str | int) -> Hashable | None:
    """Equal for all the names of one file, even one that is yet to be made. Devices and pipes have none."""
    if isinstance(path, str) and not os.path.exists(path):
        path = os.path.realpath(path)  # as `write_whole` reads `missing/../name`
    try:
        status = os.stat(path)
    except OSError:
        return path
    if not stat.S_ISREG(status.st_mode):
        return None
    return status.st_dev, status.st_ino


@contextmanager
def guarding_inputs() -> Iterator[None]:
    """Inside, no file is both read and written, and none is written for two options."""
    token = _guarded.set(_Files())
    try:
        yield
    finally:
        _guarded.reset(token)


def _overwrites(output: str, input: str) -> XtirError:
    return XtirError(f"{output} would overwrite {input}, which this command reads; give it another name")


def will_read(path: str) -> None:
    """Declare an input to the guard, if there is one. `-` is the standard input."""
    files = _guarded.get()
    if files is None or (identity := _identity(0 if path == "-" else path)) is None:
        return
    files.inputs.setdefault(identity, "the standard input" if path == "-" else path)
    if identity in files.outputs:
        raise _overwrites(files.outputs[identity], files.inputs[identity])


def will_write(path: str, option: str | None = None) -> None:
    """Refuse to write over an input. With `option`, the file is also kept for that option alone."""
    files = _guarded.get()
    if files is None or (identity := _identity(path)) is None:
        return
    output = path if option is None else f"{option} {path}"
    if identity in files.inputs:
        raise _overwrites(output, files.inputs[identity])
    if option is not None and files.outputs.setdefault(identity, output) != output:
        raise XtirError(f"{files.outputs[identity]} and {output} are one file; give each a name of its own")


def suffix_of(path: str) -> str:
    return Path(path).suffix.lower()


def read_bytes(path: str, most: int = -1) -> bytes:
    """The contents of a file, or its first `most` bytes; `-` is the standard input."""
    if path == "-" and sys.stdin is None:
        raise XtirError("cannot read -: the standard input is closed")
    will_read(path)
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            return file.read(most)
    except OSError as error:
        raise XtirError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: str) -> str:
    if len(data := read_bytes(path, _MOST_TEXT_BYTES + 1)) > _MOST_TEXT_BYTES:
        raise XtirError(f"cannot read {path}: it has more than 1 GiB of text")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise XtirError(f"cannot read {path}: byte {error.start} is not UTF-8 text") from None


@contextmanager
def _reporting(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise XtirError(f"cannot write {path}: {error.strerror}") from None


def _open_unnamed(folder: Path) -> int | None:
    """A file that goes with this process unless it is given a name, where the file system has those."""
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


@contextmanager
def _staged(path: str, pieces: Iterable[bytes | memoryview]) -> Iterator[Callable[[], None]]:
    """Write the new contents aside. Gives what puts them in the place of the file. Devices are written to."""
    special = path.startswith(("/dev/std", "/dev/fd/")) or not os.path.isfile(path)
    if not path or (special and os.path.exists(path)):
        with Path(path).open("wb") as file:
            file.writelines(pieces)
        yield lambda: None
        return
    target = Path(os.path.realpath(path))
    if os.path.exists(target) and not os.access(target, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    scratch = target.parent / f".xtir-{os.urandom(8).hex()}.tmp"
    unnamed = _open_unnamed(target.parent)

    def commit() -> None:
        if unnamed is not None:  # only with a descriptor does Python follow the link, and the path ignores it
            os.link(f"/proc/self/fd/{unnamed}", scratch, src_dir_fd=unnamed)
        scratch.replace(target)

    try:
        with open(scratch if unnamed is None else unnamed, "wb", _BUFFER_BYTES) as file:
            file.writelines(pieces)
            file.flush()
            with suppress(FileNotFoundError):
                os.chmod(file.fileno(), os.stat(target).st_mode)
            yield commit
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_together(files: Mapping[str, Iterable[bytes | memoryview]]) -> None:
    """Replace each file in one step, and none before all have been written."""
    for path in files:
        will_write(path)
    commits: dict[str, Callable[[], None]] = {}
    with ExitStack() as staging:
        for path, pieces in files.items():
            with _reporting(path):
                commits[path] = staging.enter_context(_staged(path, pieces))
        for path, commit in commits.items():
            with _reporting(path):
                commit()


def write_whole(path: str, *pieces: bytes | memoryview) -> None:
    """Replace a file in one step, so that a failure leaves no half of it."""
    write_together({path: pieces})
