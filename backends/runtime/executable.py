"""A compiled module."""

from __future__ import annotations

import ctypes
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from xtir.backends.cpu.entries import entry_function
from xtir.backends.llvm.abi import COLLECTIVE, entry_symbol
from xtir.backends.llvm.convert import declarations
from xtir.backends.llvm.machine import needs_of, unmet_need
from xtir.backends.llvm.program import Program
from xtir.backends.runtime import jit
from xtir.backends.runtime.binary import Binary
from xtir.backends.runtime.native import NativeFunction, bind_entry
from xtir.backends.runtime.sharded import ShardedFunction
from xtir.backends.runtime.timers import Profile, Timers
from xtir.dialects.errors import XtirError, did_you_mean
from xtir.dialects.files import write_whole
from xtir.dialects.symbols import find_symbol

if TYPE_CHECKING:
    from xtir.backends.emulator.counters import Traffic


@dataclass(frozen=True)
class Timing:
    """Seconds per call, one figure for each repetition."""

    results: tuple[float, ...]

    mean = property(lambda self: statistics.fmean(self.results))
    median = property(lambda self: statistics.median(self.results))
    std = property(lambda self: statistics.pstdev(self.results))
    min = property(lambda self: min(self.results))
    max = property(lambda self: max(self.results))


class Executable:
    """Compiled functions by name: `executable["main"](a, b, out)`."""

    device: Any = None
    """The GPU that it runs on, if any."""

    def __init__(self, binary: Binary) -> None:
        self.binary, self.target = binary, binary.target
        self._kernels: dict[str, Any] = dict.fromkeys(binary.entries)
        externals = [name for unit in binary.units for name in unit.externals]
        self._timers = Timers(externals)
        self._missing = unmet_need(binary.needs or needs_of(binary.target))
        if self._missing is not None or not binary.entries:
            return
        imports = self._timers.addresses()
        if COLLECTIVE in externals:
            from xtir.backends.runtime.mpi import collective

            imports[COLLECTIVE] = ctypes.cast(collective, ctypes.c_void_p).value or 0
        for name in (name for name in externals if name not in imports):
            find_symbol(name)
        signatures = {name: entry.signature(name) for name, entry in binary.entries.items()}
        entries = [entry_function(name, signatures[name], e.symbol) for name, e in binary.entries.items()]
        programs = [unit.program for unit in binary.units]
        programs.append(Program.of([*entries, *declarations(entries)], binary.target))
        symbols = list(map(entry_symbol, binary.entries))
        library = jit.Library([program.object_code for program in programs], symbols, imports)
        library.timers = self._timers  # a kernel may outlive this object, and keeps its library
        failures = {symbol: table for unit in binary.units for symbol, table in unit.failures.items()}
        for name, signature in signatures.items():
            callee = binary.entries[name].symbol
            entry = bind_entry(library, name, signature, callee, binary.constants, failures)
            kind = NativeFunction if signature.ranks is None else ShardedFunction
            self._kernels[name] = kind(signature, entry)

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def export_library(self, file_name: str | os.PathLike[str]) -> None:
        """Write the code and the weights to one file, for `xtir.load`."""
        from xtir.backends.runtime.artifact import serialized

        write_whole(os.fspath(file_name), *serialized(self.binary))

    def __getitem__(self, name: str) -> Any:
        if name not in self._kernels:
            raise KeyError(f"there is no function {name!r}{did_you_mean(str(name), self._kernels)}")
        if (kernel := self._kernels[name]) is None:
            raise XtirError(
                f"code for the target {self.target} cannot run here: this machine lacks {self._missing}"
            )
        return kernel

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Call the only function, or else `main`."""
        return self[next(iter(self._kernels)) if len(self._kernels) == 1 else "main"](*arguments, **named)

    def inspect_source(self, fmt: str = "ll") -> str:
        """The optimized LLVM IR; with `fmt="asm"`, the assembly."""
        if fmt not in ("", "ll", "asm", "s"):
            raise XtirError(f'the source comes as "ll" or "asm", not {fmt!r}')
        programs = [unit.program for unit in self.binary.units]
        return "\n".join(p.assembly() if fmt in ("asm", "s") else p.optimized_text() for p in programs)

    def wait(self) -> None:
        """Wait for the calls so far. On a CPU they are done when they return."""

    def traffic(self, reset: bool = False) -> list[Traffic]:
        """What the GPU executor has counted of each access to memory, in all calls since the last reset."""
        raise XtirError("only the GPU executor counts accesses; compile for a GPU, with emulate=True")

    def profile(self, reset: bool = False) -> list[Profile]:
        """What the timers of `InstrumentProfileIntrinsics` have counted in all calls since the last reset."""
        return self._timers.read(reset)

    def time_evaluator(
        self, func_name: str, dev: object = None, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[..., Timing]:
        """A function that warms up and times `repeat` runs of at least `number` calls and `min_repeat_ms`."""
        kernel = self[func_name]

        def run(arguments: tuple[Any, ...]) -> float:
            calls, start = 0, time.perf_counter()
            while calls < max(number, 1) or time.perf_counter() - start < min_repeat_ms / 1000:
                kernel(*arguments)
                calls += 1
            self.wait()
            return (time.perf_counter() - start) / calls

        def measure(*arguments: Any) -> Timing:
            kernel(*arguments)
            self.wait()
            return Timing(tuple(run(arguments) for _ in range(max(repeat, 1))))

        return measure
