"""Instruments that time passes and show their IR."""

from __future__ import annotations

import re
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.files import write_whole
from xtir.passes.manager.context import PassInfo, PassInstrument
from xtir.passes.manager.module import HostPlan, IRModule


def pass_instrument(pi_cls: type[Any]) -> type[Any]:
    """Make an instrument of a class that has any of the methods of `PassInstrument`."""
    if issubclass(pi_cls, PassInstrument):
        return pi_cls
    members = {"__doc__": pi_cls.__doc__, "__module__": pi_cls.__module__}
    return type(pi_cls.__name__, (pi_cls, PassInstrument), members)


@dataclass
class _Run:
    name: str
    depth: int
    start: float
    seconds: float | None = None


class _Timings(threading.local):
    def __init__(self) -> None:
        self.runs: list[_Run] = []
        self.open: list[_Run] = []


_timings = _Timings()


class PassTimingInstrument(PassInstrument):
    """Times each pass."""

    def enter_pass_ctx(self) -> None:
        _timings.runs = []
        _timings.open = []

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        run = _Run(info.name, len(_timings.open), time.perf_counter())
        _timings.open.append(run)
        _timings.runs.append(run)

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        run = _timings.open.pop()
        while run.name != info.name:  # those above it have failed
            run = _timings.open.pop()
        run.seconds = time.perf_counter() - run.start

    @staticmethod
    def render() -> str:
        """A line for each pass of this thread's latest context, with the steps of a sequence indented."""
        lines: list[str] = []
        for run in _timings.runs:
            if run.seconds is not None:
                indent = "  " * run.depth
                lines.append(f"{indent}{run.name}: {run.seconds * 1e3:.2f} ms\n")
        return "".join(lines)


class PrintBeforeAll(PassInstrument):
    """Prints the module before each pass."""

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"# Before {info.name}:\n{mod}")


class PrintAfterAll(PassInstrument):
    """Prints the module after each pass."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"# After {info.name}:\n{mod}")


class DumpIR(PassInstrument):
    """Writes the module after each pass to a numbered file. `refresh` first removes earlier such files."""

    def __init__(self, dump_dir: str | Path, refresh: bool = False) -> None:
        self.folder = Path(dump_dir)
        self.count = 0
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if refresh:
                self._remove_dumps()
        except OSError as error:
            raise XtirError(f"cannot use {dump_dir}: {error.strerror}") from None

    def _remove_dumps(self) -> None:
        for file in self.folder.iterdir():
            if re.fullmatch(r"\d{3,}_[\w.-]+\.(py|mlir)", file.name):
                file.unlink()

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        has_plans = any(isinstance(func, HostPlan) for func in mod.functions.values())
        suffix = "mlir" if has_plans else "py"
        name = re.sub(r"[^\w.-]", "_", info.name)
        write_whole(str(self.folder / f"{self.count:03}_{name}.{suffix}"), f"{mod}\n".encode())
        self.count += 1
