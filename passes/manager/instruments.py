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
        _timings.runs, _timings.open = [], []

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        _timings.open.append(_Run(info.name, len(_timings.open), time.perf_counter()))
        _timings.runs.append(_timings.open[-1])

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        while (run := _timings.open.pop()).name != info.name:  # those above it have failed
            pass
        run.seconds = time.perf_counter() - run.start

    @staticmethod
    def render() -> str:
        """A line for each pass of this thread's latest context, with the steps of a sequence indented."""
        finished = [(run, run.seconds) for run in _timings.runs if run.seconds is not None]
        return "".join(f"{'  ' * run.depth}{run.name}: {seconds * 1e3:.2f} ms\n" for run, seconds in finished)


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
        self.folder, self.count = Path(dump_dir), 0
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            for file in self.folder.iterdir() if refresh else ():
                if re.fullmatch(r"\d{3,}_[\w.-]+\.(py|mlir)", file.name):
                    file.unlink()
        except OSError as error:
            raise XtirError(f"cannot use {dump_dir}: {error.strerror}") from None

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        suffix = "mlir" if any(isinstance(func, HostPlan) for func in mod.functions.values()) else "py"
        name = re.sub(r"[^\w.-]", "_", info.name)
        write_whole(str(self.folder / f"{self.count:03}_{name}.{suffix}"), f"{mod}\n".encode())
        self.count += 1
