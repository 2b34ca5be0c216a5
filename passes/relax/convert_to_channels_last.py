"""Keeps the tensors between convolutions with their channels as the last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

from xdsl.ir import Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.index import ONE
from xtir.dialects.relax.operators.layout import equal_cuts
from xtir.dialects.relax.options import OperatorOptions
from xtir.dialects.support.target import Target
from xtir.passes.relax.support.graphs import Constness, CPUPass, Graphs
from xtir.passes.relax.support.layouts import LayoutConverter, is_convolution, likely_extent, shape_of
from xtir.passes.relax.support.quantized import BYTES, STEPS_OF_A_DOT, dtype_of

ItemT = TypeVar("ItemT")
Order = list[int]
"""The axes of a tensor, in the order in which they are stored."""
_FEWEST_FILTERS = 8
_LONG_ROW = 40
_MANY_PIXELS = 750
_FEW_STEPS = 256
_SMALL_WINDOW = 10
_REDUCTIONS = "sum prod min max mean variance std".split()
_AXES = {
    **dict.fromkeys(
        (*_REDUCTIONS, *"concat split flip nn.softmax nn.log_softmax nn.prelu".split()), ["axis"]
    ),
    **dict.fromkeys(("strided_slice", "nn.layer_norm", "nn.rms_norm"), ["axes"]),
    **dict.fromkeys(("nn.group_norm", "nn.instance_norm"), ["channel_axis", "axes"]),
    "nn.batch_norm": ["axis"],
}
"""The operators that work in any order of axes, and their options that name axes."""
_FOR_EACH_AXIS = {"nn.pad": ["pad_width"], "image.resize": ["size", "scales"]}


class _Stored(NamedTuple):
    value: SSAValue
    order: Order


def _in_order(items: Sequence[ItemT], order: Order) -> list[ItemT]:
    """Each axis has equally many of the items."""
    each = len(items) // len(order)
    return [item for n in order for item in items[n * each : (n + 1) * each]]


def _channels_last(layout: str) -> Order:
    return sorted(range(len(layout)), key=lambda n: layout[n] == "C")


def _moved_axes(axes: int | Sequence[int], order: Order) -> int | list[int]:
    if isinstance(axes, int):
        return order.index(axes % len(order))
    return [order.index(axis % len(order)) for axis in axes]


def _has_plain_layout(options: OperatorOptions) -> bool:
    if "layout" not in options:
        return False
    return options["layout"].isalpha() and options.get("out_layout") in (None, options["layout"])


def _reordered_options(op: relax.OperatorOp, order: Order) -> OperatorOptions | None:
    """Those with which `op` computes the same on tensors in that order; None if there are none."""
    name = op.OPERATOR.name
    options = op.options
    if _has_plain_layout(options):
        options["layout"] = "".join(_in_order(options["layout"], order))
        options.pop("out_layout", None)
    elif name in _FOR_EACH_AXIS:
        for key in _FOR_EACH_AXIS[name]:
            if options[key]:
                options[key] = _in_order(options[key], order)
    elif name in _AXES and all(options[key] is not None for key in _AXES[name]):
        for key in _AXES[name]:
            options[key] = _moved_axes(options[key], order)
    elif not op.OPERATOR.is_elementwise:
        return None
    return options


def _result_order(op: relax.OperatorOp, order: Order) -> Order:
    if op.OPERATOR.name not in _REDUCTIONS or op.options["keepdims"]:
        return order
    kept = sorted(set(order) - {axis % len(order) for axis in op.options["axis"]})
    return [kept.index(n) for n in order if n in kept]


def _needs_channels_in_a_row(op: relax.OperatorOp) -> bool:
    """Whether it multiplies bytes, and the rows of its window do not fit the dot products for those."""
    data, weight = op.operands
    fits = shape_of(weight)[-1] % STEPS_OF_A_DOT == 0 and op.options["dilation"][-1] == 1
    return dtype_of(data) in BYTES and not fits


def _decides_layout(op: object) -> bool:
    return is_convolution(op) or (isinstance(op, relax.OperatorOp) and op.OPERATOR.name == "permute_dims")


def _is_alone(op: relax.OperatorOp) -> bool:
    """Whether no transpose comes just before a convolution, and no convolution or transpose after it."""
    if _decides_layout(op.operands[0].owner):
        return False
    seen: set[Operation] = set()
    pending: list[Operation] = [op]
    while pending:
        users = {use.operation for result in pending.pop().results for use in result.uses} - seen
        if any(map(_decides_layout, users)):
            return False
        seen |= users
        pending += users
    return True


def _suits_long_rows(op: relax.OperatorOp) -> bool:
    """Whether vectors along the image lose less than two transposes would cost."""
    options = op.options
    weights = [size.constant or 0 for size in shape_of(op.operands[1])]
    window = math.prod(size for size, letter in zip(weights, options["kernel_layout"]) if letter in "DHW")
    steps = window * weights[options["kernel_layout"].index("I")]
    is_strided = options["strides"][-1] > 1
    _, channels, *extents = shape_of(op.result)
    row = likely_extent(extents[-1], channels if len(extents) > 1 else ONE)
    if dtype_of(op.operands[0]) in BYTES or steps > _FEW_STEPS or (is_strided and window > _SMALL_WINDOW):
        return False
    if options["groups"] > 1 and (steps > window or extents[-1].terms):
        return False
    if window == 1 and not is_strided:  # all its pixels are one row
        return row >= _LONG_ROW or row ** len(extents) >= _MANY_PIXELS
    return row >= _LONG_ROW


class _ChannelsLast(LayoutConverter[_Stored]):
    def __init__(self) -> None:
        super().__init__()
        self.is_constant = Constness()

    def source(self, value: SSAValue) -> _Stored:
        return self.stored.get(value) or _Stored(value, list(range(len(shape_of(value)))))

    def arranged(self, source: _Stored, order: Order) -> SSAValue:
        """A tensor with fewer axes is broadcast. If only axes of length 1 move, it is a view."""
        if source.order == order:
            return source.value
        missing = len(order) - len(source.order)
        own = [*range(missing), *(n + missing for n in source.order)]
        shape = [ONE] * missing + shape_of(source.value)
        axes = [own.index(n) for n in order]
        long = [n for n in axes if shape[n] != 1]
        if long == sorted(long):
            return self.reshaped(source.value, _in_order(shape, axes))
        return self.emit("permute_dims", self.reshaped(source.value, shape), axes=axes)

    def convolution(self, op: relax.OperatorOp) -> _Stored | None:
        options = op.options
        data, weight = op.operands
        given = options["data_layout"]
        out = options["out_layout"] or given
        if not given.isalpha() or not out.isalpha() or out.endswith("C"):
            return None
        filters = shape_of(op.result)[out.index("C")]
        channels = shape_of(data)[given.index("C")]
        is_depthwise = filters == channels == options["groups"]
        fewest = _FEWEST_FILTERS if is_depthwise else _FEWEST_FILTERS * options["groups"]
        if filters.terms or filters.offset < fewest or not self.is_constant(weight):
            return None
        if out.startswith("NC") and data not in self.stored and _suits_long_rows(op) and _is_alone(op):
            return None
        source = self.source(data)
        has_many = channels.terms or channels.offset >= _FEWEST_FILTERS
        if has_many or options["groups"] > 1 or _needs_channels_in_a_row(op):
            wanted = _channels_last(given)
            source = _Stored(self.arranged(source, wanted), wanted)
        order = _channels_last(out)
        options["data_layout"] = "".join(_in_order(given, source.order))
        options["out_layout"] = "".join(_in_order(out, order))
        return _Stored(self.emit(op.OPERATOR.name, source.value, weight, **options), order)

    def view(self, op: relax.OperatorOp) -> _Stored:
        """Axes that merge or split keep the place of their innermost one."""
        source = self.source(op.operands[0])
        old = shape_of(op.operands[0])
        new = shape_of(op.result)
        cuts = equal_cuts(tuple(old), tuple(new))
        if any(m > n for (_, m), (_, n) in pairwise(cuts)):
            cuts = [cuts[0], cuts[-1]]
        groups = [(range(a, b), range(m, n)) for (a, m), (b, n) in pairwise(cuts)]

        def innermost(axes: range) -> int:
            return max((source.order.index(n) for n in axes if old[n] != 1), default=-1)

        groups.sort(key=lambda group: innermost(group[0]))
        before = [n for axes, _ in groups for n in axes]
        after = [n for _, axes in groups for n in axes]
        return _Stored(self.reshaped(self.arranged(source, before), [new[n] for n in after]), after)

    def follow(self, op: relax.OperatorOp) -> _Stored | None:
        """The same operator on the stored tensors."""
        name = op.OPERATOR.name
        data = list(op.operands)
        if not op.OPERATOR.is_elementwise and name != "concat":
            data = data[:1]
        leaders = [value for value in data if value in self.stored]
        if op.OPERATOR.is_elementwise:
            leaders = [value for value in leaders if shape_of(value) == shape_of(op.result)]
        if not leaders:
            return None
        if op.OPERATOR.is_view:
            return self.view(op)
        value, order = self.stored[leaders[0]]
        if name == "permute_dims":
            axes = [n % len(order) for n in op.options["axes"] or reversed(range(len(order)))]
            return _Stored(value, [axes.index(n) for n in order])
        options = _reordered_options(op, order)
        if options is None:
            return None
        operands = [self.arranged(self.source(value), order) for value in data]
        operands += op.operands[len(data) :]
        return _Stored(self.emit(name, *operands, **options), _result_order(op, order))

    def restored(self, found: _Stored) -> SSAValue:
        type = found.value.type
        if isinstance(type, relax.TupleType):
            fields = [self.emitter.value(relax.ItemOp.get(found.value, n)) for n in range(len(type.data))]
            for number, field in enumerate(fields):
                if len(shape_of(field)) == len(found.order):
                    fields[number] = self.restored(_Stored(field, found.order))
            return self.emitter.value(relax.TupleOp.get(fields))
        back = self.arranged(found, sorted(found.order))
        if back is not found.value:
            self.stored[back] = found
        return back

    def converted(self, op: relax.OperatorOp) -> SSAValue | None:
        found = self.convolution(op) if is_convolution(op) else self.follow(op)
        return None if found is None else self.restored(found)


@dataclass(frozen=True)
class ConvertToChannelsLast(CPUPass):
    """Makes the channels the last axis of each convolution with constant weights, for vectors to run on.

    Elementwise operators, pools, normalizations, reductions, slices, concatenations, reshapes and transposes
    follow, and a tensor is turned back only for another user. A light convolution with long rows stays as it
    is, if no other would share its transposes. The pass leaves unused ones to `dead-code-elimination`, and
    does nothing for a GPU.
    """

    name = "convert-to-channels-last"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        _ChannelsLast.run(graphs)
