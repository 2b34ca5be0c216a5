"""Compiles for a CPU: each kernel is an object file, and the plans are one more."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.backends.backend import Backend, KernelUse
from xtir.backends.llvm.abi import symbol_for
from xtir.backends.llvm.convert import declarations
from xtir.backends.llvm.machine import needs_of, unmet_need
from xtir.backends.llvm.plans import Plans
from xtir.backends.llvm.program import Program
from xtir.backends.runtime.binary import Binary, Entry, Unit, failures_of
from xtir.dialects import function, tirx
from xtir.dialects.rewriting import find
from xtir.dialects.symbols import find_function
from xtir.script.module import HostPlan, IRModule


@dataclass(frozen=True)
class CpuBackend(Backend):
    def check_calls(self, mod: IRModule) -> None:
        if unmet_need(needs_of(self.target)) is not None:
            return  # the code is for another machine
        for func in mod.prim_funcs.values():
            for call in find(func.op, tirx.CallOp):
                if not call.intrinsic:
                    find_function(call)

    def emit(self, lowered: IRModule, exported: Collection[str]) -> Binary:
        unit = Unit.of_kernels([func.op for func in lowered.functions.values()], self.target)
        entries = {name: Entry.of_kernel(lowered[name].op, symbol_for(name)) for name in exported}
        return Binary(self.target, [unit], entries)

    def link(self, mod: IRModule, parts: Sequence[Binary], compiled_as: Mapping[KernelUse, str]) -> Binary:
        binary = Binary(self.target, [], {})
        for part in parts:
            binary.units += part.units
            binary.entries |= part.entries
        plans = {name: func.op for name, func in mod.functions.items() if isinstance(func, HostPlan)}
        if plans:
            symbols = {use.name: symbol_for(first) for use, first in compiled_as.items()}
            self._add_plans(binary, plans, symbols)
        return binary

    def _add_plans(self, binary: Binary, sources: Mapping[str, FuncOp], symbols: Mapping[str, str]) -> None:
        plans = Plans(list(sources.values()), symbols)
        program = Program.of([*plans.functions, *declarations(plans.functions)], self.target)
        failures = failures_of(plans.failures)
        binary.units.append(Unit(program, {symbol_for(name): failures for name in sources}, plans.externals))
        binary.constants = [array.require() for array in plans.constants]
        for name, source in sources.items():
            if not function.is_private(source):
                binary.entries[name] = Entry(symbol_for(name), source.attributes[function.PLAN])
