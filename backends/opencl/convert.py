"""Writes a device kernel as OpenCL C 1.2.

A number is passed as the 8 bytes of its bits. Two more arguments follow: a word that a failing thread sets to
a status as on the CPU, and the local memory.
"""

from __future__ import annotations

import zlib

from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.func import FuncOp

from xtir.backends.gpu.launches import launch_of
from xtir.backends.opencl.arithmetic import HELPERS
from xtir.backends.opencl.body import BodyWriter
from xtir.backends.opencl.kernel import OpenCLKernel
from xtir.backends.opencl.text import identifier
from xtir.backends.runtime.failures import failures_of
from xtir.dialects.gpux import THREAD_AXES
from xtir.dialects.kernels.expansion import expanded
from xtir.dialects.support.target import Target
from xtir.passes.analysis.kernels import OVERWRITES

_SAMPLER = (
    "__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;"
)


def _symbol_for(name: str) -> str:
    """A name that is no identifier gets a checksum, which keeps it apart from others."""
    stem = identifier(name)
    if stem == name:
        return f"xtir_{name}"
    return f"xtir_{stem}_{zlib.crc32(name.encode(errors='surrogatepass')):08x}"


def _definition(symbol: str, writer: BodyWriter) -> str:
    qualifiers = "__kernel"
    block = tuple(writer.nest.extent(axis).constant or 0 for axis in THREAD_AXES)
    if min(block) > 0:
        qualifiers += f" __attribute__((reqd_work_group_size{block}))"
    parameters = [*writer.parameters, "__global volatile long *status", "__local uint4 *shared"]
    signature = f"void {symbol}(\n    " + ",\n    ".join(parameters) + ")"
    return "\n".join([qualifiers, f"{signature} {{", *writer.text.lines, "}\n"])


def _head(definition: str, extensions: list[str]) -> list[str]:
    head = [f"#pragma OPENCL EXTENSION {extension} : enable" for extension in extensions]
    if "read_imagef(" in definition:
        head.append(_SAMPLER)
    return head + [text for helper, text in HELPERS.items() if f"{helper}(" in definition]


def convert_kernel(source: FuncOp, target: Target) -> OpenCLKernel:
    source = expanded(source)
    writer = BodyWriter(source)
    writer.region(source.body.block)
    symbol = _symbol_for(source.sym_name.data)
    definition = _definition(symbol, writer)
    return OpenCLKernel(
        source.sym_name.data,
        symbol,
        target,
        launch_of(source, writer.nest, writer.shared_bytes, target),
        failures_of(ArrayAttr(writer.kernel.failures)),
        head=_head(definition, writer.extensions),
        body=definition,
        images=[writer.memory.images.get(argument) for argument in source.args],
        extensions=writer.extensions,
        overwrites=OVERWRITES in source.attributes,
    )
