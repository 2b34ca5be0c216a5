"""Turns a transposed convolution into plain ones, which multiply none of the zeros between its inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.index import Expr, const
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, replace_value
from xtir.dialects.relax.operators.windows import SPATIAL_AXES, per_axis
from xtir.dialects.support.target import Target
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import CPUPass, Graphs
from xtir.passes.relax.support.layouts import shape_of

_SHORT_AXIS = 8


class _Part(NamedTuple):
    """Some phases of an axis that have equally many taps, and results from the same q on."""

    phases: range
    taps: int
    first: int


class _Axis(NamedTuple):
    """Result `q * stride + phase - before` sums `data[q - t] * weight[t * stride + phase]` over t."""

    size: Expr
    result: Expr
    kernel: int
    stride: int
    before: int

    @property
    def taps(self) -> int:
        """Of the first phase, which has the most."""
        return -(-self.kernel // self.stride)

    @property
    def late(self) -> int:
        """How many phases start one q later. On a long axis none does, and some results are dropped."""
        is_short = not self.size.terms and self.size.offset <= _SHORT_AXIS
        return self.before % self.stride if is_short else 0

    @property
    def dropped(self) -> int:
        return self.before % self.stride - self.late

    @property
    def steps(self) -> Expr:
        """How many values of q each phase takes."""
        return (self.result + self.dropped).ceildiv(self.stride)

    @property
    def parts(self) -> list[_Part]:
        """A phase with fewer taps stands apart, as a weight of zero would spread a NaN."""
        longer = self.kernel % self.stride or self.stride
        parts: list[_Part] = []
        for start, stop in pairwise(sorted({0, self.late, longer, self.stride})):
            first = self.before // self.stride + (start < self.late)
            parts.append(_Part(range(start, stop), self.taps - (start >= longer), first))
        return parts


class _Phases:
    """Weights have the axes (group, *phases, filter, channel, *taps); sums, (batch, group, *phases, ...)."""

    def __init__(self, op: relax.OperatorOp, axes: Sequence[_Axis]) -> None:
        self.emitter = Emitter.before(op)
        self.options = op.options
        self.axes = axes
        self.rank = len(axes)

    def emit(self, name: str, *operands: SSAValue, **options: object) -> SSAValue:
        return relax.emit_operator(self.emitter, name, *operands, **options)

    def reshaped(self, value: SSAValue, *shape: Expr | int) -> SSAValue:
        return self.emit("reshape", value, shape=list(map(const, shape)), allowzero=True)

    def turned(self, value: SSAValue, old: str, new: str) -> SSAValue:
        if old == new:
            return value
        return self.emit("permute_dims", value, axes=[old.index(letter) for letter in new])

    def weights(self, weight: SSAValue) -> SSAValue:
        """The taps are mirrored, so a phase that lacks one lacks the first."""
        channels, filters, *_ = shape_of(weight)
        groups = self.options["groups"]
        widths = [width for axis in self.axes for width in (0, -axis.kernel % axis.stride)]
        if any(widths):
            weight = self.emit("nn.pad", weight, pad_width=list(map(const, [0] * 4 + widths)))
        digits = [size for axis in self.axes for size in (axis.taps, axis.stride)]
        weight = self.reshaped(weight, groups, channels // groups, filters, *digits)
        taps = range(3, 3 + 2 * self.rank, 2)
        for number in taps:
            weight = self.emit("flip", weight, axis=number)
        return self.emit("permute_dims", weight, axes=[0, *(number + 1 for number in taps), 2, 1, *taps])

    def _convolved(self, data: SSAValue, weights: SSAValue, parts: Sequence[_Part]) -> SSAValue:
        shape = shape_of(weights)
        filters = [size.offset for size in shape[: self.rank + 2]]
        depth, *taps = shape[self.rank + 2 :]
        before = [const(part.taps - 1 - part.first) for part in parts]
        after = [part.first + axis.steps - axis.size for part, axis in zip(parts, self.axes)]
        sums = self.emit(
            f"nn.conv{self.rank}d",
            data,
            self.reshaped(weights, math.prod(filters), depth, *taps),
            padding=[*before, *after],
            groups=self.options["groups"],
            out_dtype=self.options["out_dtype"],
        )
        batch, _, *counts = shape_of(sums)
        return self.reshaped(sums, batch, *filters, *counts)

    def sums(self, data: SSAValue, weights: SSAValue, chosen: Sequence[_Part] = ()) -> SSAValue:
        """One convolution for each choice of a part on every axis. Phases that start late come last."""
        number = len(chosen)
        if number == self.rank:
            return self._convolved(data, weights, chosen)
        axis = self.axes[number]
        if len(axis.parts) == 1:
            return self.sums(data, weights, [*chosen, *axis.parts])
        cuts = [const(part.phases.start) for part in axis.parts[1:]]
        pieces = self.emit("split", weights, indices_or_sections=cuts, axis=1 + number)
        found: list[SSAValue] = []
        for place, part in sorted(enumerate(axis.parts), key=lambda item: item[1].first):
            own = self.emitter.value(relax.ItemOp.get(pieces, place))
            if part.taps < axis.taps:
                bounds = {"begin": [const(1)], "end": [const(axis.taps)]}
                own = self.emit("strided_slice", own, axes=[self.rank + 3 + number], **bounds)
            found.append(self.sums(data, own, [*chosen, part]))
        return self.emit("concat", *found, axis=2 + number)

    def interleaved(self, sums: SSAValue) -> SSAValue:
        rank = self.rank
        batch, groups, *others = shape_of(sums)
        digits = [digit for number in range(rank) for digit in (rank + 3 + number, 2 + number)]
        sums = self.emit("permute_dims", sums, axes=[0, 1, rank + 2, *digits])
        extents = [count * axis.stride for count, axis in zip(others[rank + 1 :], self.axes)]
        whole = self.reshaped(sums, batch, groups * others[rank], *extents)
        if extents == [axis.result for axis in self.axes]:
            return whole
        begin = [const(axis.dropped) for axis in self.axes]
        end = [start + axis.result for start, axis in zip(begin, self.axes)]
        axes = list(range(2, rank + 2))
        return self.emit("strided_slice", whole, axes=axes, begin=begin, end=end, assume_inbound=True)


def _axes(op: relax.OperatorOp, letters: str) -> list[_Axis] | None:
    """None if it has a dilation, a symbolic window, or a phase with no tap."""
    options = op.options
    data, weight = map(shape_of, op.operands)
    if {*options["dilation"]} != {1} or any(size.terms for size in (*weight, *options["padding"])):
        return None
    strides = per_axis("strides", options["strides"], len(letters))
    axes: list[_Axis] = []
    for letter, stride, before in zip(letters, strides, options["padding"] * len(letters)):
        size = data[options["data_layout"].index(letter)]
        result = shape_of(op.result)[(options["out_layout"] or options["data_layout"]).index(letter)]
        kernel = weight[options["kernel_layout"].index(letter)].offset
        if size == 1:
            stride = kernel
        if not 0 < stride <= kernel:
            return None
        axes.append(_Axis(const(size), result, kernel, stride, before.offset))
    return axes


class _Split(OpPattern[relax.OperatorOp]):
    root = tuple(relax.OPERATORS[f"nn.conv{len(letters)}d_transpose"].op for letters in SPATIAL_AXES)

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        options = op.options
        letters = SPATIAL_AXES[len(options["data_layout"]) - 3]
        axes = _axes(op, letters)
        if axes is None or op.applied().equalities or 0 in (*shape_of(op.result), *shape_of(op.operands[1])):
            return
        phases = _Phases(op, axes)
        data = phases.turned(op.operands[0], options["data_layout"], f"NC{letters}")
        weights = phases.weights(phases.turned(op.operands[1], options["kernel_layout"], f"IO{letters}"))
        result = phases.interleaved(phases.sums(data, weights))
        result = phases.turned(result, f"NC{letters}", options["out_layout"] or options["data_layout"])
        if result.type == op.result.type:
            replace_value(op.result, result)
            erase(op)


@dataclass(frozen=True)
class SplitTransposedConvolutions(CPUPass):
    """Computes a transposed convolution as a plain one, with a set of filters for each phase of the stride.

    Its results are then interleaved. It needs a window of constant extents that is no shorter than the
    stride, constant padding and no dilation. It does nothing for a GPU.
    """

    name = "split-transposed-convolutions"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _Split())
