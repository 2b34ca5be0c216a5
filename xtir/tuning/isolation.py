"""Runs a job in a child process, under time limits, and with the machine to itself while it takes times."""

from __future__ import annotations

import fcntl
import gc
import mmap
import os
import pickle
import signal
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, TypeVar

from xtir.dialects.support.errors import XtirError

ResultT = TypeVar("ResultT")

WAITING = "waiting"
_PHASE_BYTES = 32


class Failure(NamedTuple):
    message: str
    phase: str = ""


@contextmanager
def _locked(name: str, mode: int) -> Iterator[None]:
    path = os.path.join(tempfile.gettempdir(), f"xtir-tuning-{os.getuid()}.{name}")
    file = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(file, mode)
        yield
    finally:
        os.close(file)


@contextmanager
def turn(alone: bool) -> Iterator[None]:
    """All the tuners of a user build side by side, and time one at a time. The gate keeps the queue fair."""
    with ExitStack() as held:
        with _locked("gate", fcntl.LOCK_EX):
            held.enter_context(_locked("room", fcntl.LOCK_EX if alone else fcntl.LOCK_SH))
        yield


class Watch:
    """The child's own alarm ends it, so it cannot outlive a parent that is killed."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._shared = mmap.mmap(-1, _PHASE_BYTES)

    @property
    def phase(self) -> str:
        return self._shared[:].decode().strip("\0 ")

    def limit(self, phase: str, seconds: float) -> None:
        self._shared[:] = phase.encode().ljust(_PHASE_BYTES)
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))

    @contextmanager
    def turn(self, phase: str, seconds: float, alone: bool = False) -> Iterator[None]:
        self.limit(WAITING, self._patience)
        with turn(alone):
            self.limit(phase, seconds)
            yield


def _serve(job: Callable[[Watch], object], watch: Watch, pipe: int) -> None:
    gc.disable()  # a collection would copy every page of the parent
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    try:
        result = job(watch)
    except Exception as error:
        if isinstance(error, XtirError):
            text = error.message
        else:
            text = f"{type(error).__name__}: {error}"
        result = Failure(text, watch.phase)
    with open(pipe, "wb") as file:
        pickle.dump(result, file)


def isolated(job: Callable[[Watch], ResultT], patience: float) -> ResultT | Failure:
    """The result of `job`, or a `Failure`. `patience` is how long it may wait for each of its turns."""
    watch = Watch(patience)
    source, sink = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forks beside threads, which it does not use
        child = os.fork()
    if not child:
        try:
            _serve(job, watch, sink)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(sink)
    with open(source, "rb") as file:
        data = file.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == 0 and data:
        return pickle.loads(data)
    if status == -signal.SIGALRM:
        return Failure("timed out", watch.phase)
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return Failure(f"crashed ({how})", watch.phase)
