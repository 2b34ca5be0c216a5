"""A compiled module."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from xtir.backends.llvm.abi import COLLECTIVE, entry_symbol
from xtir.backends.llvm.needs import needs_of, unmet_need
from xtir.backends.runtime import artifact, packed
from xtir.backends.runtime.binary import Binary
from xtir.backends.runtime.devices.device import Device
from xtir.backends.runtime.function import CompiledFunction, Origin
from xtir.backends.runtime.native import NativeFunction, bind_entry
from xtir.backends.runtime.stopwatch import Stopwatch
from xtir.backends.runtime.support import LoadedCode, address_of
from xtir.backends.runtime.timers import Profile, Timers
from xtir.backends.runtime.variants import VariedFunction
from xtir.dialects.support.errors import XtirError, did_you_mean, warn
from xtir.dialects.support.files import write_whole
from xtir.dialects.support.libraries import find_symbol

if TYPE_CHECKING:
    from xtir.backends.runtime import jit


@dataclass(frozen=True)
class Timing:
    """Seconds per call, one figure for each repetition."""

    results: tuple[float, ...]

    mean = property(lambda self: statistics.fmean(self.results))
    median = property(lambda self: statistics.median(self.results))
    std = property(lambda self: statistics.pstdev(self.results))
    min = property(lambda self: min(self.results))
    max = property(lambda self: max(self.results))

    def __str__(self) -> str:
        figures = {name: getattr(self, name) * 1000 for name in ("mean", "median", "min", "max", "std")}
        return ", ".join(f"{name} {value:.4f} ms" for name, value in figures.items())


def timer(
    function: Callable[..., object], wait: Callable[[], None], number: int, repeat: int, min_repeat_ms: float
) -> Callable[..., Timing]:
    def measure(*arguments: object) -> Timing:
        watch = Stopwatch(partial(function, *arguments), wait)
        watch.run()
        return Timing(tuple(watch.run(max(number, 1), min_repeat_ms / 1000) for _ in range(max(repeat, 1))))

    return measure


class Executable:
    """Compiled functions by name: `executable["main"](a, b, out)`."""

    device: Device | None = None
    """The GPU that it runs on, if any."""
    entry_name = "main"

    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self.target = binary.target
        self._externals = [name for unit in binary.units for name in unit.externals]
        self._timers = Timers(self._externals)
        self._missing = self._unmet_need()
        self._functions: dict[str, Any] = {}
        if binary.exports and self._missing is None:
            self._functions = self._load()
            usual = replace(binary, variants={})
            for name, function in self._functions.items():
                function.origin = Origin(self._loader(), usual, name)
            for name, (inputs, kept) in binary.variants.items():
                loaded = [(variant, self._beside(own)) for variant, own in kept]
                self._functions[name] = VariedFunction(self._functions[name], inputs, loaded)
        self._default = next(iter(binary.exports)) if len(binary.exports) == 1 else "main"

    def _unmet_need(self) -> str | None:
        return unmet_need(self.binary.needs or needs_of(self.target))

    def _loader(self) -> Callable[[Binary], Executable]:
        """What loads its code after pickling."""
        return Executable

    def _beside(self, binary: Binary) -> Executable:
        """Other code, loaded in the same way."""
        return Executable(binary)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._loader(), (self._with_variants(),)

    def _with_variants(self) -> Binary:
        """Its code, with that of the variants that calls have made since it was loaded."""
        variants = dict(self.binary.variants)
        for name in variants.keys() & self._functions.keys():
            kept = [(variant, own.binary) for variant, own in self._functions[name].kept]
            variants[name] = variants[name]._replace(kept=kept)
        return replace(self.binary, variants=variants)

    def _library(self, symbols: Collection[str]) -> jit.Library:
        from xtir.backends.runtime import jit

        imports = self._timers.addresses()
        if any(COLLECTIVE in unit.program.text for unit in self.binary.units):
            from xtir.backends.runtime import mpi

            imports[COLLECTIVE] = address_of(mpi.collective)
        imports[packed.SYMBOL] = address_of(packed.callback)
        for name in self._externals:
            if name not in imports:
                find_symbol(name)
        objects = [unit.program.object_code for unit in self.binary.units]
        return jit.Library(objects, sorted(symbols), imports, keeps=self._timers)

    def _loaded_code(self, symbols: Collection[str]) -> LoadedCode:
        return self._library(symbols)

    def _load(self) -> dict[str, CompiledFunction]:
        binary = self.binary
        library = self._loaded_code(list(map(entry_symbol, binary.exports)))
        failures = binary.failures
        functions: dict[str, CompiledFunction] = {}
        for name, export in binary.exports.items():
            entry = bind_entry(library, name, export, binary.constants, failures)
            if export.signature.ranks is None:
                functions[name] = NativeFunction(export.signature, entry)
            else:
                from xtir.backends.runtime.sharded import ShardedFunction

                functions[name] = ShardedFunction(export.signature, entry)
        return functions

    @property
    def can_run(self) -> bool:
        """Whether this machine has all that the code needs."""
        return self._missing is None

    def __iter__(self) -> Iterator[str]:
        return iter(self.binary.exports)

    def _exported_as(self, name: str) -> str:
        if name in self.binary.exports:
            return name
        return self.binary.aliases.get(name, name)

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        return self._exported_as(name) in self.binary.exports

    def get_function(self, name: str, query_imports: bool = False) -> Any:
        return self[name]

    def jit(self) -> Self:
        """TVM's executable holds a module, and `jit` loads that. This is both, and is loaded."""
        return self

    mod = property(jit)

    @property
    def imports(self) -> list[Self]:
        """Where TVM keeps the code for a GPU."""
        return [] if self.device is None else [self]

    def __getitem__(self, name: str) -> Any:
        name = self._exported_as(name)
        if name in self._functions:
            return self._functions[name]
        if name not in self.binary.exports:
            raise KeyError(f"there is no function {name!r}{did_you_mean(str(name), self.binary.exports)}")
        raise XtirError(
            f"code for the target {self.target} cannot run here: this machine lacks {self._missing}"
        )

    def __call__(self, /, *arguments: object, **named: object) -> Any:
        """Call the only function, or else `main`."""
        return self[self._default](*arguments, **named)

    def export_library(self, file_name: str | os.PathLike[str]) -> None:
        """Write the code and the weights to one file, for `xtir.load`.

        A name in `.so`, `.a` or `.o` makes it a library for C, with a header beside it. Where there can be no
        shared library, as for a GPU or with no linker, a warning says why, and the file is only an artifact.
        """
        from xtir.backends.runtime.library.export import LibraryFile, check_code, write_library

        path = os.fspath(file_name)
        binary = self._with_variants()
        if (library := LibraryFile.at(path)) is not None:
            try:
                library.check(self.target)
                check_code(binary)
            except XtirError as obstacle:
                if library.kind != "so":
                    raise
                warn(f"{path} is no shared library, and only xtir.load opens it: {obstacle}")
            else:
                write_library(library, [binary])
                return
        write_whole(path, *artifact.serialized(binary))

    def inspect_source(self, fmt: str = "ll") -> str:
        """The optimized LLVM IR; with `fmt="asm"`, the assembly."""
        if fmt in ("", "ll"):
            return "\n".join(unit.program.optimized_text() for unit in self.binary.units)
        if fmt in ("asm", "s"):
            return "\n".join(unit.program.assembly() for unit in self.binary.units)
        raise XtirError(f'the source comes as "ll" or "asm", not {fmt!r}')

    def wait(self) -> None:
        """Wait for the calls so far. On a CPU they are done when they return."""

    def traffic(self, reset: bool = False) -> list[Any]:
        """What the GPU executor has counted of each access to memory, in all calls since the last reset."""
        raise XtirError("only the GPU executor counts accesses; compile for a GPU, with emulate=True")

    def profile(self, reset: bool = False) -> list[Profile]:
        """What the timers of `InstrumentProfileIntrinsics` have counted in all calls since the last reset."""
        return self._timers.read(reset)

    def time_evaluator(
        self, func_name: str, dev: object = None, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[..., Timing]:
        """A function that warms up and times `repeat` runs of at least `number` calls and `min_repeat_ms`."""
        return timer(self[func_name], self.wait, number, repeat, min_repeat_ms)
