"""Keeps the tensors between convolutions with four channels side by side, as the pixels of a texture."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.buffers import PIXEL
from xtir.dialects.index import ONE, const
from xtir.passes.graphs import AdrenoPass, Graphs
from xtir.passes.layouts import Converter, is_elementwise, shape_of

_DATA, _FILTERS = f"NCHW{PIXEL}c", f"OIHW{PIXEL}o"
_REDUCTIONS = ("sum", "mean", "min", "max")


def _has_blocks(value: SSAValue) -> bool:
    return len(shape := shape_of(value)) == 4 and not shape[1].terms and shape[1].offset % PIXEL == 0


class _ChannelBlocks(Converter):
    def blocked(self, value: SSAValue, axis: int = 1) -> SSAValue:
        """One with fewer axes is broadcast."""
        if axis == 1 and value in self.stored:
            return self.stored[value]
        shape = [*[ONE] * (4 - len(shape_of(value))), *shape_of(value)]
        if shape[axis] == 1:
            return self.reshaped(value, [*shape, ONE])
        shape[axis : axis + 1] = shape[axis] // PIXEL, const(PIXEL)
        order = sorted(range(5), key=lambda n: n == axis + 1)
        if all(size == 1 for size in shape[axis + 2 :]):
            return self.reshaped(value, [shape[n] for n in order])
        return self.emit("permute_dims", self.reshaped(value, shape), axes=order)

    def convolution(self, op: relax.OperatorOp) -> SSAValue | None:
        options, (data, weight) = op.options, op.operands
        layouts = options["data_layout"], options["kernel_layout"], options["out_layout"] or "NCHW"
        filters, groups = shape_of(weight)[0], options["groups"]
        is_depthwise = filters == groups and shape_of(weight)[1] == 1
        if (
            layouts != ("NCHW", "OIHW", "NCHW")
            or shape_of(data)[1].terms
            or not (groups == 1 or is_depthwise)
        ):
            return None
        if missing := -shape_of(data)[1].offset % PIXEL:
            data, weight = (
                self.emit("nn.pad", v, pad_width=[0, 0, 0, missing, 0, 0, 0, 0]) for v in (data, weight)
            )
        options |= {"data_layout": _DATA, "kernel_layout": _FILTERS, "out_layout": None}
        return self.emit("nn.conv2d", self.blocked(data), self.blocked(weight, 0), **options)

    def follow(self, op: relax.OperatorOp) -> SSAValue | None:
        name, options = op.OPERATOR.name, op.options
        if name in ("nn.max_pool2d", "nn.avg_pool2d") and {options["layout"], options["out_layout"]} <= {
            "NCHW",
            None,
        }:
            options |= {"layout": _DATA, "out_layout": None}
        elif name == "concat" and options["axis"] is not None and all(map(_has_blocks, op.operands)):
            options["axis"] %= 4
        elif name in _REDUCTIONS and options["axis"] and all(axis % 4 != 1 for axis in options["axis"]):
            options["axis"] = [axis % 4 for axis in options["axis"]]
        elif not is_elementwise(op):
            return None
        return self.emit(name, *map(self.blocked, op.operands), **options)

    def converted(self, op: relax.OperatorOp) -> SSAValue | None:
        if not isinstance(op.result.type, relax.TensorType) or not _has_blocks(op.result):
            return None
        if (found := self.convolution(op) if op.OPERATOR.name == "nn.conv2d" else self.follow(op)) is None:
            return None
        is_flat = all(size == 1 for size in shape_of(op.result)[2:])
        back = self.reshaped(
            found if is_flat else self.emit("permute_dims", found, axes=[0, 1, 4, 2, 3]), shape_of(op.result)
        )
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
