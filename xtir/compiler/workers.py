"""Compiles jobs side by side, in forked processes.

A fork starts in milliseconds, has the IR and the user's registrations without any copying, and does not
run the program's main file again. So it works in a notebook, and in a script with no main guard.
"""

from __future__ import annotations

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from multiprocessing.context import ForkContext, ForkProcess
from typing import Any

from xtir.backends.runtime import artifact
from xtir.compiler.jobs import Job
from xtir.dialects.kernels.rewriting import paused_gc
from xtir.dialects.support.errors import WARNING_LOGS, XtirError
from xtir.dialects.support.target import thread_count

_MOST_WORKERS = 16
_LEAST_JOBS_EACH = 2
"""A worker copies the pages that it touches, which costs about as much as a small kernel."""
_SET_PARENT_DEATH_SIGNAL = 1

_MOST_ABANDONED_OBJECTS = 2_000_000
"""About 200 MB. A worker ends soon, so it does not spend time on freeing its first garbage."""

_jobs: list[Job] = []
"""In a worker: all that it may be asked for."""
_abandoned = 0


def _most_workers() -> int:
    given = os.environ.get("XTIR_COMPILE_JOBS", "").strip()
    if not given:
        return min(thread_count(), _MOST_WORKERS)
    if not (given.isascii() and given.isdecimal() and len(given) < 5 and int(given) > 0):
        raise XtirError(f"XTIR_COMPILE_JOBS must be a number from 1 to 9999, not {given!r}")
    return int(given)


def worker_count(jobs: int) -> int:
    """Forking is unsafe on macOS, and `multiprocessing` forbids it to the workers of its pools."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    return max(min(_most_workers(), jobs // _LEAST_JOBS_EACH), 1)


def follow_parent(parent: int) -> None:
    """In a worker process: leave Ctrl-C to the parent, and end with it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _start(parent: int, jobs: Sequence[Job]) -> None:
    follow_parent(parent)
    gc.freeze()  # scanning the parent's objects would copy all their pages
    warnings.simplefilter("ignore")
    _jobs[:] = jobs


def _abandon_garbage() -> None:
    global _abandoned
    _abandoned += gc.get_count()[0]
    if _abandoned <= _MOST_ABANDONED_OBJECTS:
        gc.freeze()


def _compile(number: int) -> bytes | None:
    """None if the job has an error or a warning. The parent then runs it, and the user sees it raised."""
    _abandon_garbage()
    with paused_gc(), WARNING_LOGS.entered([]) as log:
        try:
            data = b"".join(artifact.serialized(_jobs[number].run()))
        except Exception:
            return None
    return None if log else data


class _Forks(ForkContext):
    """Remembers its processes, since a pool has no way to end the jobs that are running."""

    def __init__(self) -> None:
        self.processes: list[ForkProcess] = []

    def Process(self, *arguments: Any, **named: Any) -> ForkProcess:  # pyright: ignore[reportIncompatibleVariableOverride]
        self.processes.append(ForkProcess(*arguments, **named))
        return self.processes[-1]


def compile_in_workers(jobs: Sequence[Job], count: int) -> Generator[tuple[int, bytes], None, None]:
    """The number and the artifact of each job that goes well, as it ends. The others are left out."""
    forks = _Forks()
    pool = None
    try:
        pool = ProcessPoolExecutor(count, forks, _start, (os.getpid(), jobs))
        with warnings.catch_warnings():
            # Python warns of any fork beside threads. The workers take no lock that those could hold.
            warnings.simplefilter("ignore", DeprecationWarning)
            futures = {pool.submit(_compile, number): number for number in range(len(jobs))}
        for future in as_completed(futures):
            if (data := future.result()) is not None:
                yield futures[future], data
    except (OSError, BrokenExecutor):
        return  # there is no room for another process, or the system has killed one
    finally:
        for process in forks.processes:
            if process.pid is not None:
                process.kill()
        if pool is not None:
            pool.shutdown(cancel_futures=True)
