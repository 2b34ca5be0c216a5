"""The part of a compiled module that is for a GPU, and its form in an artifact."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.dialects.func import FuncOp
from xdsl.parser import Parser

from xtir.backends.cuda.kernel import DeviceKernel
from xtir.backends.devices.driver import check_host
from xtir.dialects import function, plan
from xtir.dialects.errors import location, location_of
from xtir.dialects.indexed import ExprsAttr
from xtir.dialects.parsing import default_context, parse_mlir
from xtir.dialects.rewriting import find, walk
from xtir.dialects.target import Target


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
    def of(functions: Mapping[str, FuncOp], target: Target) -> DeviceCode:
        """From the result of `split-host-device`."""
        kernels = {name: op for name, op in functions.items() if function.DEVICE_KERNEL in op.attributes}
        hosts = {name: op for name, op in functions.items() if name not in kernels}
        for host in hosts.values():
            check_host(host, kernels)
        return DeviceCode(hosts, {name: DeviceKernel.of(op, target) for name, op in kernels.items()})

    def constant_ops(self) -> list[plan.ConstantOp]:
        """In the order of the binary's constants."""
        return [op for host in self.hosts.values() for op in find(host, plan.ConstantOp)]

    def fields(self, place: Callable[[bytes], list[int]]) -> dict[str, Any]:
        def text(value: str) -> list[int]:
            return place(zlib.compress(value.encode(errors="surrogatepass"), 1))

        def positions(host: FuncOp) -> list[Any]:
            return [
                (at := location_of(op)) and (at.filename.data, at.line.data, at.column.data)
                for op in walk(host)
            ]

        return {
            "hosts": {name: [text(str(host)), positions(host)] for name, host in self.hosts.items()},
            "kernels": {
                name: [k.symbol, str(k.launch), k.failures, text(k.text), text(k.ptx)]
                for name, k in self.kernels.items()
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
        for name, (symbol, launch, failures, llvm, ptx) in fields["kernels"].items():
            sizes = Parser(default_context(), launch).parse_attribute()
            assert isinstance(sizes, ExprsAttr)
            kernel = code.kernels[name] = DeviceKernel(name, symbol, target, sizes, failures)
            kernel.text, kernel.ptx = text(llvm), text(ptx)
        return code
