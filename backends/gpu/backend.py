"""Compiles for a GPU: host functions and plans stay as IR for the driver, and kernels become PTX or C."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp

from xtir.backends.backend import Backend, KernelUse, plans_of
from xtir.backends.llvm.abi import symbol_for
from xtir.backends.llvm.needs import needs_of
from xtir.backends.runtime.binary import Binary, Export
from xtir.backends.runtime.devices.code import DeviceCode
from xtir.backends.runtime.devices.device import Device
from xtir.backends.runtime.devices.executable import DeviceExecutable
from xtir.backends.runtime.devices.kernel import DeviceKernel, StoredKernel
from xtir.dialects import plan
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.kernels.signatures import kernel_signature
from xtir.passes.gpu.split_host_device import SplitHostDevice
from xtir.passes.manager.module import IRModule


def _launches_of(mod: IRModule) -> list[plan.LaunchOp]:
    return [launch for source in plans_of(mod).values() for launch in find(source, plan.LaunchOp)]


@dataclass(frozen=True)
class GpuBackend(Backend):
    cpu: Backend
    """For the launches on a CPU's virtual device."""
    prefers_cpu: bool
    """Whether a launch that names no device is among them."""

    @abstractmethod
    def kernel_of(self, source: FuncOp) -> DeviceKernel:
        """Compile a kernel that `split-host-device` has made."""

    @abstractmethod
    def restored(self, stored: StoredKernel) -> DeviceKernel:
        """The kernel whose `code` an artifact has kept."""

    @abstractmethod
    def source_of(self, kernels: Sequence[DeviceKernel], format: str) -> str:
        """What `inspect_source` shows."""

    @abstractmethod
    def device(self) -> Device:
        """The one that code runs on until it is moved."""

    def _is_on_cpu(self, launch: plan.LaunchOp) -> bool:
        return launch.on_cpu or (self.prefers_cpu and launch.device is None)

    def uses(self, mod: IRModule) -> list[KernelUse]:
        if not mod.has_graphs:
            return super().uses(mod)
        launches = _launches_of(mod)
        on_cpu = {launch.callee.data for launch in launches if self._is_on_cpu(launch)}
        on_gpu = {launch.callee.data for launch in launches if not self._is_on_cpu(launch)}
        uses: list[KernelUse] = []
        for name, func in mod.prim_funcs.items():
            if name in on_cpu:
                uses.append(KernelUse(name, self.cpu))
            if name in on_gpu or not function.is_private(func.op):
                uses.append(KernelUse(name, self))
        return uses

    def emit(self, lowered: IRModule, exported: Collection[str]) -> Binary:
        functions = {name: func.op for name, func in SplitHostDevice()(lowered).prim_funcs.items()}
        kernels = {name: op for name, op in functions.items() if function.DEVICE_KERNEL in op.attributes}
        code = DeviceCode(hosts={name: op for name, op in functions.items() if name not in kernels})
        binary = Binary(self.target, device=code)
        for name, host in code.hosts.items():
            plan.check_host(host, kernels)
            if name in exported:
                binary.exports[name] = Export.of(kernel_signature(host), name)
        code.kernels = {name: self.kernel_of(op) for name, op in kernels.items()}
        return binary

    def link(self, mod: IRModule, parts: Sequence[Binary], compiled_as: Mapping[KernelUse, str]) -> Binary:
        code = DeviceCode()
        binary = Binary(self.target, device=code)
        for part in parts:
            if part.device is None:
                binary.units += part.units
                binary.needs = needs_of(self.cpu.target)
            else:
                code.hosts |= part.device.hosts
                code.kernels |= part.device.kernels
                binary.exports |= part.exports
        for use, first in compiled_as.items():
            if use.backend == self:
                code.aliases[use.name] = first
            else:
                code.on_cpu[use.name] = symbol_for(first), _written_arguments(mod[use.name].op)
        for launch in _launches_of(mod):
            if launch.device is None and self._is_on_cpu(launch):
                launch.device = StringAttr("llvm")
        for name, source in plans_of(mod).items():
            plan.check_plan(source)
            code.hosts[name] = source
            if not function.is_private(source):
                binary.exports[name] = Export.of(plan.signature_of(source), name)
        binary.constants = [op.value.data.require() for op in code.constant_ops()]
        return binary

    def load(self, binary: Binary) -> DeviceExecutable:
        assert binary.device is not None
        kernels = binary.device.kernels
        for name, kernel in kernels.items():
            if isinstance(kernel, StoredKernel):
                kernels[name] = self.restored(kernel)
        return DeviceExecutable(binary, self.device(), self)


def _written_arguments(kernel: FuncOp) -> list[bool]:
    written = {parameter.value for parameter in function.parameters(kernel) if parameter.written}
    return [argument in written for argument in kernel.args]
