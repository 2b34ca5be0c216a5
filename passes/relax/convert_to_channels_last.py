"""Keeps the tensors between convolutions with their channels as the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.index import ONE
from xtir.dialects.relax.operators.layout import equal_cuts
from xtir.dialects.target import Target
from xtir.passes.graphs import CPUPass, Graphs, is_constant
from xtir.passes.layouts import Converter, is_convolution, is_elementwise, shape_of

Order = list[int]
"""The axes of a tensor, in the order in which they are stored."""
_FEWEST_FILTERS = 8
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


def _in_order(items: Sequence[Any], order: Order) -> list[Any]:
    """Each axis has equally many of the items."""
    each = len(items) // len(order)
    return [item for n in order for item in items[n * each : (n + 1) * each]]


class _ChannelsLast(Converter):
    def source(self, value: SSAValue) -> _Stored:
        return self.stored.get(value) or _Stored(value, list(range(len(shape_of(value)))))

    def arranged(self, source: _Stored, order: Order) -> SSAValue:
        """A tensor with fewer axes is broadcast. If only axes of length 1 move, it is a view."""
        missing = len(order) - len(source.order)
        own = [*range(missing), *(n + missing for n in source.order)]
        shape, axes = [ONE] * missing + [*shape_of(source.value)], [own.index(n) for n in order]
        if (long := [n for n in axes if shape[n] != 1]) == sorted(long):
            return self.reshaped(source.value, _in_order(shape, axes))
        return self.emit("permute_dims", self.reshaped(source.value, shape), axes=axes)

    def convolution(self, op: relax.OperatorOp) -> _Stored | None:
        options, (data, weight) = op.options, op.operands
        given, out = options["data_layout"], options["out_layout"] or options["data_layout"]
        if not f"{given}{out}".isalpha():
            return None
        filters, channels = shape_of(op.result)[out.index("C")], shape_of(data)[given.index("C")]
        is_depthwise = filters == channels == options["groups"]
        is_wide = filters.offset >= _FEWEST_FILTERS * (1 if is_depthwise else options["groups"])
        if out[-1] == "C" or filters.terms or not is_wide or not is_constant(weight):
            return None
        order, source = sorted(range(len(out)), key=lambda n: out[n] == "C"), self.source(data)
        if options["groups"] > 1 or channels.terms or channels.offset >= _FEWEST_FILTERS:
            wanted = sorted(range(len(given)), key=lambda n: given[n] == "C")
            source = _Stored(self.arranged(source, wanted), wanted)
        options["data_layout"] = "".join(_in_order(given, source.order))
        options["out_layout"] = "".join(_in_order(out, order))
        return _Stored(self.emit(op.OPERATOR.name, source.value, weight, **options), order)

    def view(self, op: relax.OperatorOp) -> _Stored:
        """Axes that merge or split keep the place of their innermost one."""
        source, old, new = self.source(op.operands[0]), shape_of(op.operands[0]), shape_of(op.result)
        cuts = equal_cuts(tuple(old), tuple(new))
        groups = [(range(a, b), range(m, n)) for (a, m), (b, n) in zip(cuts, cuts[1:])]
        if any(m > n for (_, m), (_, n) in zip(cuts, cuts[1:])):
            groups = [(range(len(old)), range(len(new)))]
        groups.sort(
            key=lambda group: max((source.order.index(n) for n in group[0] if old[n] != 1), default=-1)
        )
        before, after = ([n for group in groups for n in group[side]] for side in (0, 1))
        return _Stored(self.reshaped(self.arranged(source, before), [new[n] for n in after]), after)

    def follow(self, op: relax.OperatorOp) -> _Stored | None:
        """The same operator on the stored tensors."""
        name, options = op.OPERATOR.name, op.options
        maps = is_elementwise(op)
        data = op.operands if maps or name == "concat" else op.operands[:1]
        leaders = [v for v in data if v in self.stored and (not maps or shape_of(v) == shape_of(op.result))]
        if not leaders:
            return None
        value, order = self.stored[leaders[0]]
        rank, result = len(order), order
        if op.OPERATOR.is_view:
            return self.view(op)
        if name == "permute_dims":
            axes = [n % rank for n in options["axes"] or range(rank)[::-1]]
            return _Stored(value, [axes.index(n) for n in order])
        if options.get("layout", "0").isalpha() and options.get("out_layout") in (None, options["layout"]):
            options["layout"] = "".join(_in_order(options["layout"], order))
            options |= {"out_layout": None} if "out_layout" in options else {}
        elif name in _FOR_EACH_AXIS:
            options |= {key: options[key] and _in_order(options[key], order) for key in _FOR_EACH_AXIS[name]}
        elif name in _AXES and all(options[key] is not None for key in _AXES[name]):
            if name in _REDUCTIONS and not options["keepdims"]:
                kept = sorted(set(order) - {n % rank for n in options["axis"]})
                result = [kept.index(n) for n in order if n in kept]
            for key in _AXES[name]:
                moved = [
                    order.index(n % rank)
                    for n in ([options[key]] if type(options[key]) is int else options[key])
                ]
                options[key] = moved[0] if type(options[key]) is int else moved
        elif not maps:
            return None
        operands = [self.arranged(self.source(v), order) for v in data] + [*op.operands[len(data) :]]
        return _Stored(self.emit(name, *operands, **options), result)

    def restored(self, found: _Stored) -> SSAValue:
        if isinstance(type := found.value.type, relax.TupleType):
            fields = [self.emitter.value(relax.ItemOp.get(found.value, n)) for n in range(len(type.data))]
            fields = [
                self.restored(_Stored(v, found.order)) if len(shape_of(v)) == len(found.order) else v
                for v in fields
            ]
            return self.emitter.value(relax.TupleOp.get(fields))
        back = self.arranged(found, sorted(found.order)) if found.order else found.value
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
    follow, and a tensor is turned back only for another user. It leaves the unused transposes to
    `dead-code-elimination`, and does nothing for a GPU.
    """

    name = "convert-to-channels-last"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        _ChannelsLast.run(graphs)
