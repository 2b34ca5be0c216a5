"""A compiled module."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.func import FuncOp

from xtir.backends.llvm.convert import FAILURES, kernel_symbol
from xtir.backends.llvm.machine import missing_feature
from xtir.backends.llvm.program import Program
from xtir.backends.runtime import jit
from xtir.backends.runtime.kernel import Kernel
from xtir.dialects import tirx
from xtir.dialects.errors import XtirError, did_you_mean
from xtir.dialects.rewriting import find
from xtir.dialects.symbols import find_function
from xtir.dialects.target import Target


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

    def __init__(self, lowered: Mapping[str, FuncOp], target: Target) -> None:
        self.target = target
        self._program = Program.from_lowered(list(lowered.values()), target)
        self._kernels: dict[str, Kernel | None] = dict.fromkeys(lowered)
        self._missing = missing_feature(target)
        if self._missing is None and lowered:
            for call in (op for source in lowered.values() for op in find(source, tirx.CallOp)):
                find_function(call)
            entries = {op.sym_name.data: op for op in self._program.functions}
            library = jit.load(self._program.object_code(), list(map(kernel_symbol, lowered.values())))
            for name, source in lowered.items():
                failures = entries[kernel_symbol(source)].attributes[FAILURES]
                assert isinstance(failures, ArrayAttr)
                self._kernels[name] = Kernel(source, failures, library, kernel_symbol(source))

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            raise KeyError(f"there is no function {name!r}{did_you_mean(str(name), self._kernels)}")
        if (kernel := self._kernels[name]) is None:
            raise XtirError(
                f"code for the target {self.target} cannot run here: this machine lacks {self._missing}"
            )
        return kernel

    def __call__(self, *arguments: Any) -> None:
        """Call the only function, or else `main`."""
        self[next(iter(self._kernels)) if len(self._kernels) == 1 else "main"](*arguments)

    def inspect_source(self, fmt: str = "ll") -> str:
        """The optimized LLVM IR; with `fmt="asm"`, the assembly."""
        if fmt not in ("", "ll", "asm", "s"):
            raise XtirError(f'the source comes as "ll" or "asm", not {fmt!r}')
        return self._program.assembly() if fmt in ("asm", "s") else self._program.optimized_text()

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
            return (time.perf_counter() - start) / calls

        def measure(*arguments: Any) -> Timing:
            kernel(*arguments)
            return Timing(tuple(run(arguments) for _ in range(max(repeat, 1))))

        return measure
