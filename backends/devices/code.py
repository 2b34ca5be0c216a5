"""The part of a compiled module that is for a GPU, and its form in an artifact."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.dialects.func import FuncOp

from xtir.backends.cuda import convert as cuda
from xtir.backends.devices.driver import check_host
from xtir.backends.devices.kernel import DeviceKernel
from xtir.backends.llvm.abi import FAILURES
from xtir.backends.opencl import convert as opencl
from xtir.backends.opencl.kernel import OpenCLKernel
from xtir.backends.runtime.binary import failures_of
from xtir.dialects import function, plan
from xtir.dialects.errors import location, location_of
from xtir.dialects.indexed import ExprsAttr
from xtir.dialects.parsing import parse_attribute, parse_mlir
from xtir.dialects.rewriting import find, walk
from xtir.dialects.target import Target

_OPENCL_FIELDS = ("head", "images", "extensions", "overwrites")


def _kernel_of(source: FuncOp, target: Target, emulate: bool) -> DeviceKernel:
    """The GPU executor runs a kernel for OpenCL as NVVM too, with its textures as buffers."""
    if target.kind == "opencl" and not emulate:
        return opencl.convert_kernel(source, target)
    marks: Any = (op := cuda.convert_kernel(source, target)).attributes
    launch, failures = marks[cuda.LAUNCH], failures_of(marks[FAILURES])
    if target.kind == "opencl":
        return replace(opencl.convert_kernel(source, target), launch=launch, failures=failures, op=op)
    return DeviceKernel(source.sym_name.data, op.sym_name.data, target, launch, failures, op)


@dataclass
class DeviceCode:
    hosts: dict[str, FuncOp] = field(default_factory=dict)
    """The host functions and the plans."""
    kernels: dict[str, DeviceKernel] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    """For a function that a plan launches on the GPU, the equal one that was compiled."""
    on_cpu: dict[str, tuple[str, list[bool]]] = field(default_factory=dict)
    """For one that it launches on the CPU, the symbol, and which arguments it writes."""

    @staticmethod
    def of(functions: Mapping[str, FuncOp], target: Target, emulate: bool) -> DeviceCode:
        """From the result of `split-host-device`."""
        kernels = {name: op for name, op in functions.items() if function.DEVICE_KERNEL in op.attributes}
        hosts = {name: op for name, op in functions.items() if name not in kernels}
        for host in hosts.values():
            check_host(host, kernels)
        return DeviceCode(hosts, {name: _kernel_of(op, target, emulate) for name, op in kernels.items()})

    def constant_ops(self) -> list[plan.ConstantOp]:
        """In the order of the binary's constants."""
        return [op for host in self.hosts.values() for op in find(host, plan.ConstantOp)]

    def fields(self, place: Callable[[bytes], list[int]]) -> dict[str, Any]:
        def text(value: str) -> list[int]:
            return place(zlib.compress(value.encode(errors="surrogatepass"), 1))

        def code_of(kernel: DeviceKernel) -> list[Any]:
            if isinstance(kernel, OpenCLKernel):
                return [{key: getattr(kernel, key) for key in _OPENCL_FIELDS}, text(kernel.body)]
            return [text(kernel.text), text(kernel.ptx)]

        def positions(host: FuncOp) -> list[Any]:
            return [
                (at := location_of(op)) and (at.filename.data, at.line.data, at.column.data)
                for op in walk(host)
            ]

        return {
            "hosts": {name: [text(str(host)), positions(host)] for name, host in self.hosts.items()},
            "kernels": {
                name: [k.symbol, str(k.launch), k.failures, *code_of(k)] for name, k in self.kernels.items()
            },
            "aliases": self.aliases,
            "on_cpu": self.on_cpu,
        }

    @staticmethod
    def read(fields: Mapping[str, Any], blob: Callable[[list[int]], Any], target: Target) -> DeviceCode:
        def text(place: list[int]) -> str:
            return zlib.decompress(blob(place).data).decode(errors="surrogatepass")

        code = DeviceCode(aliases=fields["aliases"], on_cpu=fields["on_cpu"])
        for name, (place, positions) in fields["hosts"].items():
            host = parse_mlir(text(place), "<host>").body.block.first_op
            assert isinstance(host, FuncOp)
            host.detach()
            for op, at in zip(walk(host), positions):
                op.location = location(*at) if at else UNKNOWN_LOC
            code.hosts[name] = host
        for name, (symbol, launch, failures, first, second) in fields["kernels"].items():
            sizes = parse_attribute(launch)
            assert isinstance(sizes, ExprsAttr)
            if target.kind == "opencl":
                code.kernels[name] = OpenCLKernel(
                    name, symbol, target, sizes, failures, body=text(second), **first
                )
            else:
                kernel = code.kernels[name] = DeviceKernel(name, symbol, target, sizes, failures)
                kernel.text, kernel.ptx = text(first), text(second)
        return code
