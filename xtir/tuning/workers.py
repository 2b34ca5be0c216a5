"""Hands jobs to an executor: the caller's, or a pool of processes on this machine."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from importlib import import_module
from typing import Any, TypeVar

import loky

from xtir.compiler.workers import follow_parent
from xtir.dialects.errors import XtirError
from xtir.dialects.target import thread_count
from xtir.tuning.isolation import WAITING, Failure

KeyT = TypeVar("KeyT")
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
        self._threads, self._is_own = threads, executor is None
        self._executor: Any = executor or self._pool()

    def _pool(self) -> Any:
        environment = {"XTIR_NUM_THREADS": str(self._threads), "OPENBLAS_NUM_THREADS": "1"}
        pool = loky.ProcessPoolExecutor(
            self.count, timeout=_IDLE_SECONDS, initializer=_start, initargs=(os.getpid(),), env=environment
        )
        pool.submit(os.getpid)  # so that they start up while the tuner does
        return pool

    def _submit(self, job: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return self._executor.submit(job, *arguments)
        except (BrokenExecutor, RuntimeError) as error:
            if not self._is_own:
                raise XtirError(f"the executor takes no more jobs: {error}") from None
            self._executor = self._pool()
            return self._executor.submit(job, *arguments)

    def run(
        self, jobs: Iterable[tuple[KeyT, tuple[Any, ...]]], deadline: float
    ) -> Iterator[tuple[KeyT, Any]]:
        """The result of each job as it ends. None starts, or waits for its turn, after the deadline."""
        pending, running = iter(jobs), dict[Future[Any], KeyT]()
        while True:
            while len(running) < self.count and (left := deadline - time.monotonic()) > 0:
                if (entry := next(pending, None)) is None:
                    break
                running[self._submit(*entry[1], min(left + 1, _LONGEST_WAIT))] = entry[0]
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
            self._executor.shutdown(wait=True, kill_workers=True)
