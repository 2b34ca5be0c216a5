"""How a `linalg` op runs over its operands, and the shapes that follow from that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, DictionaryAttr
from xdsl.dialects.func import FuncOp
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.abstract_ops import LinalgStructuredOperation
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
)

from xtir.dialects import tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Expr, const
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.support import dtypes
from xtir.dialects.support.names import set_name

STRUCTURED = (LinalgStructuredOperation, linalg.BroadcastOp, linalg.ReduceOp)
_OPERATORS = {
    AffineBinaryOpKind.Add: Expr.__add__,
    AffineBinaryOpKind.Mul: Expr.__mul__,
    AffineBinaryOpKind.Mod: Expr.__mod__,
    AffineBinaryOpKind.FloorDiv: Expr.__floordiv__,
    AffineBinaryOpKind.CeilDiv: Expr.ceildiv,
}


class BufferAxis(NamedTuple):
    buffer: SSAValue
    number: int

    @property
    def static_size(self) -> int:
        return buffers.checked_type(self.buffer).get_shape()[self.number]

    @property
    def extent(self) -> Expr:
        return buffers.shape_of(self.buffer)[self.number]


def _index(expr: AffineExpr, axes: Sequence[Expr]) -> Expr:
    if isinstance(expr, AffineBinaryOpExpr):
        return _OPERATORS[expr.kind](_index(expr.lhs, axes), _index(expr.rhs, axes))
    if isinstance(expr, AffineDimExpr):
        return axes[expr.position]
    assert isinstance(expr, AffineConstantExpr)
    return const(expr.value)


@dataclass
class Structure:
    op: Operation
    maps: list[AffineMap]
    """The indexing map of each operand."""
    kinds: list[str]
    """The kind of each axis, as a block has it."""
    inputs: int
    """How many of the operands are inputs."""

    @staticmethod
    def of(op: Operation) -> Structure:
        if isinstance(op, LinalgStructuredOperation):
            kinds = ["R" if kind.data == "reduction" else "S" for kind in op.get_iterator_types()]
            return Structure(op, [map.data for map in op.get_indexing_maps()], kinds, len(op.inputs))
        assert isinstance(op, linalg.BroadcastOp | linalg.ReduceOp)
        rank = max(buffers.checked_type(operand).get_num_dims() for operand in op.operands)
        chosen = op.dimensions.get_values()
        all_axes = AffineMap.identity(rank)
        other_axes = AffineMap(
            rank, 0, tuple(AffineDimExpr(axis) for axis in range(rank) if axis not in chosen)
        )
        if isinstance(op, linalg.BroadcastOp):
            return Structure(op, [other_axes, all_axes], ["S"] * rank, 1)
        return Structure(
            op, [all_axes, other_axes], ["R" if axis in chosen else "S" for axis in range(rank)], 1
        )

    def spans(self) -> list[list[BufferAxis]]:
        """For each axis of the op, the axes of operands that it runs over."""
        spans: list[list[BufferAxis]] = [[] for _ in self.kinds]
        for operand, map in zip(self.op.operands, self.maps):
            for number, index in enumerate(map.results):
                if isinstance(index, AffineDimExpr):
                    spans[index.position].append(BufferAxis(operand, number))
        return spans

    def places(self, axes: Sequence[Expr]) -> list[list[Expr]]:
        """The element of each operand at a point."""
        return [[_index(index, axes) for index in map.results] for map in self.maps]


def _equal_axes(kernel: FuncOp) -> dict[BufferAxis, list[BufferAxis]]:
    """For each axis, all those that must be as long because ops run over them together."""
    groups: dict[BufferAxis, list[BufferAxis]] = {}
    for op in walk(kernel):
        if not isinstance(op, STRUCTURED):
            continue
        for span in Structure.of(op).spans():
            merged = list(dict.fromkeys(other for axis in span for other in groups.get(axis, [axis])))
            groups.update(dict.fromkeys(merged, merged))
    return groups


class _Extents:
    """Finds an extent for each axis of a parameter: a constant, or else a new leading argument."""

    def __init__(self, kernel: FuncOp) -> None:
        self.kernel = kernel
        self.groups = _equal_axes(kernel)
        self.known: dict[BufferAxis, Expr] = {}
        self.new_arguments = 0

    def of(self, axis: BufferAxis) -> Expr:
        if axis.static_size != DYNAMIC_INDEX:
            return const(axis.static_size)
        if axis not in self.known:
            group = self.groups.get(axis, [axis])
            self.known.update(dict.fromkeys(group, self._of_group(group)))
        return self.known[axis]

    def _of_group(self, group: Sequence[BufferAxis]) -> Expr:
        for axis in group:
            if axis.static_size != DYNAMIC_INDEX:
                return const(axis.static_size)
        argument = edits.insert_argument(self.kernel.body.block, self.new_arguments, dtypes.INDEX)
        set_name(argument, f"n{self.new_arguments}")
        self.new_arguments += 1
        return var(argument).expr


def state_shapes(kernel: FuncOp) -> None:
    """Give the parameters' unknown extents names. Those that one op runs over together share theirs."""
    extents = _Extents(kernel)
    assert kernel.body.block.first_op is not None
    emitter = Emitter.before(kernel.body.block.first_op)
    for buffer in list(filter(buffers.is_buffer, kernel.args)):
        sizes = buffers.checked_type(buffer).get_shape()
        if DYNAMIC_INDEX in sizes and buffers.shape_op(buffer) is None:
            shape = [extents.of(BufferAxis(buffer, number)) for number in range(len(sizes))]
            emitter.add(tirx.AssumeShapeOp.make(shape, [buffer]))
    function.update_signature(kernel)
    if kernel.arg_attrs is not None:
        unmarked = [DictionaryAttr({})] * extents.new_arguments
        edits.set_property(kernel, "arg_attrs", ArrayAttr([*unmarked, *kernel.arg_attrs]))
