"""Compiles for a CPU: each kernel is an object file, and the plans are one more."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.func import FuncOp

from xtir.backends.backend import Backend, KernelUse, plans_of
from xtir.backends.cpu.convert import convert_function
from xtir.backends.cpu.entries import entry_functions
from xtir.backends.cpu.plans import Plans
from xtir.backends.llvm.abi import FAILURES, symbol_for, timer_symbol
from xtir.backends.llvm.needs import needs_of, unmet_need
from xtir.backends.llvm.program import LlvmProgram
from xtir.backends.runtime.binary import Binary, Export, Unit
from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.failures import FailureRecord, failures_of
from xtir.dialects import plan, tirx
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.kernels.signatures import kernel_signature
from xtir.dialects.kernels.symbols import find_function
from xtir.passes.manager.module import IRModule


def _external_calls(kernel: FuncOp) -> list[tirx.CallOp]:
    return [call for call in find(kernel, tirx.CallOp) if not call.intrinsic and not call.calls_llvm]


class CpuBackend(Backend):
    def check_calls(self, mod: IRModule) -> None:
        if unmet_need(needs_of(self.target)) is not None:
            return  # the code is for another machine
        for func in mod.prim_funcs.values():
            for call in _external_calls(func.op):
                find_function(call)

    def emit(self, lowered: IRModule, exported: Collection[str]) -> Binary:
        functions: list[llvm.FuncOp] = []
        failures: dict[str, list[FailureRecord]] = {}
        externals: list[str] = []
        exports: dict[str, Export] = {}
        for name, func in lowered.functions.items():
            functions += convert_function(func.op)
            table = functions[-1].attributes[FAILURES]
            assert isinstance(table, ArrayAttr)
            failures[symbol_for(name)] = failures_of(table)
            externals += [call.callee.data for call in _external_calls(func.op)]
            externals += [timer_symbol(name, timer.label.data) for timer in find(func.op, tirx.StartTimerOp)]
            if name in exported:
                exports[name] = Export.of(kernel_signature(func.op), symbol_for(name))
        program = LlvmProgram.of([*functions, *entry_functions(exports)], self.target)
        return Binary(self.target, [Unit(program, failures, list(dict.fromkeys(externals)))], exports)

    def link(self, mod: IRModule, parts: Sequence[Binary], compiled_as: Mapping[KernelUse, str]) -> Binary:
        binary = Binary(self.target)
        for part in parts:
            binary.units += part.units
            binary.exports |= part.exports
        if sources := plans_of(mod):
            symbols = {use.name: symbol_for(first) for use, first in compiled_as.items()}
            self._add_plans(binary, sources, symbols)
        return binary

    def _add_plans(self, binary: Binary, sources: Mapping[str, FuncOp], symbols: Mapping[str, str]) -> None:
        plans = Plans(list(sources.values()), symbols)
        exports: dict[str, Export] = {}
        for name, source in sources.items():
            if not function.is_private(source):
                exports[name] = Export.of(plan.signature_of(source), symbol_for(name))
        program = LlvmProgram.of([*plans.functions, *entry_functions(exports)], self.target)
        failures = dict.fromkeys(map(symbol_for, sources), failures_of(plans.failures))
        binary.units.append(Unit(program, failures))
        binary.exports |= exports
        binary.constants = [array.require() for array in plans.constants]

    def load(self, binary: Binary) -> Executable:
        return Executable(binary)
