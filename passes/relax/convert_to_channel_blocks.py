"""Keeps the tensors between convolutions with four channels side by side, as the pixels of a texture."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.core.buffers import PIXEL
from xtir.dialects.index import ONE, const
from xtir.passes.relax.support.graphs import AdrenoPass, Graphs
from xtir.passes.relax.support.layouts import LayoutConverter, shape_of

_DATA = f"NCHW{PIXEL}c"
_FILTERS = f"OIHW{PIXEL}o"
_POOLS = ("nn.max_pool2d", "nn.avg_pool2d")
_REDUCTIONS = ("sum", "mean", "min", "max")


def _has_blocks(value: SSAValue) -> bool:
    shape = shape_of(value)
    return len(shape) == 4 and not shape[1].terms and shape[1].offset % PIXEL == 0


class _ChannelBlocks(LayoutConverter[SSAValue]):
    def blocked(self, value: SSAValue, axis: int = 1) -> SSAValue:
        """One with fewer axes is broadcast."""
        if axis == 1 and value in self.stored:
            return self.stored[value]
        shape = [ONE] * (4 - len(shape_of(value))) + shape_of(value)
        if shape[axis] == 1:
            return self.reshaped(value, [*shape, ONE])
        shape[axis : axis + 1] = shape[axis] // PIXEL, const(PIXEL)
        order = sorted(range(5), key=lambda n: n == axis + 1)
        if all(size == 1 for size in shape[axis + 2 :]):
            return self.reshaped(value, [shape[n] for n in order])
        return self.emit("permute_dims", self.reshaped(value, shape), axes=order)

    def convolution(self, op: relax.OperatorOp) -> SSAValue | None:
        options = op.options
        data, weight = op.operands
        layouts = options["data_layout"], options["kernel_layout"], options["out_layout"] or "NCHW"
        channels = shape_of(data)[1]
        if layouts != ("NCHW", "OIHW", "NCHW") or channels.terms:
            return None
        filters, depth, *_ = shape_of(weight)
        is_depthwise = filters == options["groups"] and depth == 1
        if options["groups"] != 1 and not is_depthwise:
            return None
        missing = -channels.offset % PIXEL
        if missing:
            widths = [0, 0, 0, missing, 0, 0, 0, 0]
            data = self.emit("nn.pad", data, pad_width=widths)
            weight = self.emit("nn.pad", weight, pad_width=widths)
        options |= {"data_layout": _DATA, "kernel_layout": _FILTERS, "out_layout": None}
        return self.emit("nn.conv2d", self.blocked(data), self.blocked(weight, 0), **options)

    def follow(self, op: relax.OperatorOp) -> SSAValue | None:
        name = op.OPERATOR.name
        options = op.options
        if name in _POOLS and options["layout"] == "NCHW" and options["out_layout"] in ("NCHW", None):
            options |= {"layout": _DATA, "out_layout": None}
        elif name == "concat" and options["axis"] is not None and all(map(_has_blocks, op.operands)):
            options["axis"] %= 4
        elif name in _REDUCTIONS and options["axis"] and all(axis % 4 != 1 for axis in options["axis"]):
            options["axis"] = [axis % 4 for axis in options["axis"]]
        elif not op.OPERATOR.is_elementwise:
            return None
        return self.emit(name, *map(self.blocked, op.operands), **options)

    def converted(self, op: relax.OperatorOp) -> SSAValue | None:
        if not isinstance(op.result.type, relax.TensorType) or not _has_blocks(op.result):
            return None
        found = self.convolution(op) if op.OPERATOR.name == "nn.conv2d" else self.follow(op)
        if found is None:
            return None
        shape = shape_of(op.result)
        back = found
        if any(size != 1 for size in shape[2:]):
            back = self.emit("permute_dims", found, axes=[0, 1, 4, 2, 3])
        back = self.reshaped(back, shape)
        self.stored[back] = found
        return back


@dataclass(frozen=True)
class ConvertToChannelBlocks(AdrenoPass):
    """Gives each dense or depthwise `conv2d` whose filters are a multiple of 4 the layouts NCHW4c and OIHW4o.

    Other numbers of input channels are padded with zeros. Elementwise operators, pools, concatenations and
    reductions over the image follow. It leaves the unused conversions to `dead-code-elimination`.
    """

    name = "convert-to-channel-blocks"

    def run(self, graphs: Graphs) -> None:
        _ChannelBlocks.run(graphs)
