"""The part of a compiled module that is for a GPU."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp

from xtir.backends.runtime.devices.kernel import DeviceKernel
from xtir.dialects import plan
from xtir.dialects.kernels.rewriting import find


@dataclass
class DeviceCode:
    hosts: dict[str, FuncOp] = field(default_factory=dict)
    """The plans. That of a PrimFunc is what `split-host-device` leaves of it."""
    kernels: dict[str, DeviceKernel] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    """For a function that a plan launches on the GPU, the equal one that was compiled."""
    on_cpu: dict[str, tuple[str, list[bool]]] = field(default_factory=dict)
    """For one that it launches on the CPU, the symbol, and which arguments it writes."""

    def constant_ops(self) -> list[plan.ConstantOp]:
        """In the order of the binary's constants."""
        return [op for host in self.hosts.values() for op in find(host, plan.ConstantOp)]
