"""The part of an artifact's index that is for a GPU. For a long text, it has the place of a blob."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.dialects.func import FuncOp

from xtir.backends.runtime.devices.code import DeviceCode
from xtir.backends.runtime.devices.kernel import DeviceKernel, StoredKernel
from xtir.backends.runtime.failures import position_of, stored_failures
from xtir.dialects.core.indexed import ExprsAttr
from xtir.dialects.core.parsing import parse_attribute, parse_mlir
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.signature.stored import Json
from xtir.dialects.support.errors import location
from xtir.dialects.support.target import Target


def _kernel_to_json(kernel: DeviceKernel, store: Callable[[str], Json]) -> Json:
    code = kernel.code()
    texts = {key: store(value) for key, value in code.items() if isinstance(value, str)}
    return {
        "symbol": kernel.symbol,
        "launch": str(kernel.launch),
        "failures": kernel.failures,
        "texts": texts,
        "details": {key: value for key, value in code.items() if key not in texts},
    }


def device_to_json(code: DeviceCode, store: Callable[[str], Json]) -> Json:
    hosts = {
        name: [store(str(host)), list(map(position_of, walk(host)))] for name, host in code.hosts.items()
    }
    return {
        "hosts": hosts,
        "kernels": {name: _kernel_to_json(kernel, store) for name, kernel in code.kernels.items()},
        "aliases": code.aliases,
        "on_cpu": code.on_cpu,
    }


def _host(text: str, positions: Json) -> FuncOp:
    host = parse_mlir(text, "<host>").body.block.first_op
    assert isinstance(host, FuncOp)
    host.detach()
    for op, position in zip(walk(host), positions):
        op.location = location(*position) if position else UNKNOWN_LOC
    return host


def _kernel(name: str, fields: Json, target: Target, fetch: Callable[[Json], str]) -> DeviceKernel:
    launch = parse_attribute(fields["launch"])
    assert isinstance(launch, ExprsAttr)
    code = fields["details"] | {key: fetch(place) for key, place in fields["texts"].items()}
    return StoredKernel(
        name, fields["symbol"], target, launch, stored_failures(fields["failures"]), None, code
    )


def device_from_json(fields: Json, target: Target, fetch: Callable[[Json], str]) -> DeviceCode:
    hosts = {name: _host(fetch(place), positions) for name, (place, positions) in fields["hosts"].items()}
    kernels = {name: _kernel(name, kernel, target, fetch) for name, kernel in fields["kernels"].items()}
    return DeviceCode(hosts, kernels, fields["aliases"], fields["on_cpu"])
