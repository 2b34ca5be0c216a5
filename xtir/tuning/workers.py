"""Hands jobs to an executor: the caller's, or a pool of processes on this machine."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from importlib import import_module
from typing import TypeVar, cast

import loky

from xtir.compiler.workers import follow_parent
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import thread_count
from xtir.tuning.isolation import WAITING, Failure

KeyT = TypeVar("KeyT")
ResultT = TypeVar("ResultT")
Job = Callable[[float], ResultT]
"""It can be pickled, and takes the seconds that it may wait for each of its turns."""
_IDLE_SECONDS = 60
_MOST_WORKERS = 16
_LONGEST_WAIT = 600


def _start(parent: int) -> None:
    follow_parent(parent)
    import_module("xtir.tuning.jobs")


class Workers:
    """loky's processes need no `if __name__ == "__main__"` in a program, and inherit no GPU context."""

    def __init__(self, executor: Executor | None, count: int | None, threads: int) -> None:
        if executor is not None and not isinstance(executor, Executor):
            raise XtirError(f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}")
        own = getattr(executor, "num_workers", None) or getattr(executor, "_max_workers", None)
        self.count: int = count or own or min(thread_count(), _MOST_WORKERS)
        self._threads = threads
        self._is_own = executor is None
        self._executor = executor or self._pool()

    def _pool(self) -> Executor:
        environment = {"XTIR_NUM_THREADS": str(self._threads), "OPENBLAS_NUM_THREADS": "1"}
        pool = loky.ProcessPoolExecutor(
            self.count, timeout=_IDLE_SECONDS, initializer=_start, initargs=(os.getpid(),), env=environment
        )
        pool.submit(os.getpid)  # so that they start up while the tuner does
        return pool

    def _submit(self, job: Job[ResultT], patience: float) -> Future[ResultT]:
        try:
            return self._executor.submit(job, patience)
        except (BrokenExecutor, RuntimeError) as error:
            if not self._is_own:
                raise XtirError(f"the executor takes no more jobs: {error}") from None
            self._executor = self._pool()
            return self._executor.submit(job, patience)

    def run(
        self, jobs: Iterable[tuple[KeyT, Job[ResultT]]], deadline: float
    ) -> Iterator[tuple[KeyT, ResultT | Failure]]:
        """The result of each job as it ends. None starts, or waits for its turn, after the deadline."""
        pending = iter(jobs)
        running: dict[Future[ResultT], KeyT] = {}
        while True:
            left = deadline - time.monotonic()
            if left > 0:
                for key, job in itertools.islice(pending, self.count - len(running)):
                    running[self._submit(job, min(left + 1, _LONGEST_WAIT))] = key
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                try:
                    result = future.result()
                except Exception as error:
                    result = Failure(f"its worker failed: {type(error).__name__}: {error}")
                key = running.pop(future)
                if not (isinstance(result, Failure) and result.phase == WAITING):
                    yield key, result

    def close(self) -> None:
        if self._is_own:
            cast(loky.ProcessPoolExecutor, self._executor).shutdown(wait=True, kill_workers=True)
