"""Compiles for a GPU: host functions and plans stay as IR for the driver, and kernels become PTX or C."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp

from xtir.backends.backend import Backend, KernelUse
from xtir.backends.cpu.backend import CpuBackend
from xtir.backends.devices.code import DeviceCode
from xtir.backends.llvm.abi import symbol_for
from xtir.backends.llvm.machine import needs_of
from xtir.backends.runtime.binary import Binary, Entry
from xtir.dialects import function, plan
from xtir.dialects.rewriting import find
from xtir.dialects.target import Target
from xtir.passes.gpu.split_host_device import SplitHostDevice
from xtir.script.module import HostPlan, IRModule


def _plans_of(mod: IRModule) -> dict[str, FuncOp]:
    return {name: func.op for name, func in mod.functions.items() if isinstance(func, HostPlan)}


def _launches_of(mod: IRModule) -> list[plan.LaunchOp]:
    return [launch for source in _plans_of(mod).values() for launch in find(source, plan.LaunchOp)]


@dataclass(frozen=True)
class DeviceBackend(Backend):
    host: Target | None
    """With this, a launch that names no device runs on that CPU."""
    emulate: bool

    @property
    def _cpu(self) -> CpuBackend:
        return CpuBackend(self.host or Target("llvm"))

    def _is_on_cpu(self, launch: plan.LaunchOp) -> bool:
        return launch.on_cpu or (self.host is not None and launch.device is None)

    def uses(self, mod: IRModule) -> list[KernelUse]:
        if not mod.has_graphs:
            return super().uses(mod)
        launches = _launches_of(mod)
        on_cpu = {launch.callee.data for launch in launches if self._is_on_cpu(launch)}
        on_gpu = {launch.callee.data for launch in launches if not self._is_on_cpu(launch)}
        uses: list[KernelUse] = []
        for name, func in mod.prim_funcs.items():
            if name in on_cpu:
                uses.append(KernelUse(name, self._cpu))
            if name in on_gpu or not function.is_private(func.op):
                uses.append(KernelUse(name, self))
        return uses

    def emit(self, lowered: IRModule, exported: Collection[str]) -> Binary:
        functions = {name: func.op for name, func in SplitHostDevice()(lowered).prim_funcs.items()}
        code = DeviceCode.of(functions, self.target, self.emulate)
        entries = {name: Entry.of_kernel(host, name) for name, host in code.hosts.items() if name in exported}
        return Binary(self.target, [], entries, device=code)

    def link(self, mod: IRModule, parts: Sequence[Binary], compiled_as: Mapping[KernelUse, str]) -> Binary:
        code = DeviceCode()
        binary = Binary(self.target, [], {}, device=code)
        for part in parts:
            if part.device is None:
                binary.units += part.units
                binary.needs = needs_of(self._cpu.target)
            else:
                code.hosts |= part.device.hosts
                code.kernels |= part.device.kernels
                binary.entries |= part.entries
        for use, first in compiled_as.items():
            if use.backend == self:
                code.aliases[use.name] = first
            else:
                code.on_cpu[use.name] = symbol_for(first), _written_arguments(mod[use.name].op)
        for launch in _launches_of(mod):
            if launch.device is None and self._is_on_cpu(launch):
                launch.device = StringAttr("llvm")
        for name, source in _plans_of(mod).items():
            plan.check_plan(source)
            code.hosts[name] = source
            if not function.is_private(source):
                binary.entries[name] = Entry(name, source.attributes[function.PLAN])
        binary.constants = [op.value.data.require() for op in code.constant_ops()]
        return binary


def _written_arguments(kernel: FuncOp) -> list[bool]:
    written = {parameter.value for parameter in function.parameters(kernel) if parameter.written}
    return [argument in written for argument in kernel.args]
