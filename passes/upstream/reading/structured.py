"""How a `linalg` op runs over its operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ShapedType
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.abstract_ops import LinalgStructuredOperation, NamedOperation
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

from xtir.dialects.index import Expr, const
from xtir.dialects.support.errors import XtirError

STRUCTURED = (LinalgStructuredOperation, linalg.BroadcastOp, linalg.ReduceOp)
_OPERATORS = {
    AffineBinaryOpKind.Add: Expr.__add__,
    AffineBinaryOpKind.Mul: Expr.__mul__,
    AffineBinaryOpKind.Mod: Expr.__mod__,
    AffineBinaryOpKind.FloorDiv: Expr.__floordiv__,
    AffineBinaryOpKind.CeilDiv: Expr.ceildiv,
}


def _index(expr: AffineExpr, dims: Sequence[Expr], symbols: Sequence[Expr]) -> Expr:
    if isinstance(expr, AffineBinaryOpExpr):
        return _OPERATORS[expr.kind](_index(expr.lhs, dims, symbols), _index(expr.rhs, dims, symbols))
    if isinstance(expr, AffineDimExpr):
        return dims[expr.position]
    if isinstance(expr, AffineSymExpr):
        return symbols[expr.position]
    assert isinstance(expr, AffineConstantExpr)
    return const(expr.value)


def applied(map: AffineMap, operands: Sequence[Expr]) -> list[Expr]:
    """The results of a map for its dimensions, followed by its symbols."""
    return [_index(result, operands[: map.num_dims], operands[map.num_dims :]) for result in map.results]


def _rank(operand: SSAValue) -> int:
    return operand.type.get_num_dims() if isinstance(operand.type, ShapedType) else 0


@dataclass
class Structure:
    op: Operation
    maps: list[AffineMap]
    """The indexing map of each operand."""
    kinds: list[str]
    """The kind of each axis, as a block has it."""
    inputs: int
    """How many of the operands are inputs."""

    def __post_init__(self) -> None:
        wanted = [(len(self.kinds), 0, _rank(operand)) for operand in self.op.operands]
        if [(map.num_dims, map.num_symbols, len(map.results)) for map in self.maps] != wanted:
            raise XtirError(f"the indexing maps of {self.op.name} do not fit its operands", self.op)
        if not all(self.spans()):
            raise XtirError(f"no operand of {self.op.name} gives the extent of one of its axes", self.op)

    @staticmethod
    def of(op: Operation) -> Structure:
        if isinstance(op, LinalgStructuredOperation):
            kinds = ["R" if kind.data == "reduction" else "S" for kind in op.get_iterator_types()]
            return Structure(op, [map.data for map in op.get_indexing_maps()], kinds, len(op.inputs))
        assert isinstance(op, linalg.BroadcastOp | linalg.ReduceOp)
        rank = max(map(_rank, op.operands))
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

    @property
    def label(self) -> str:
        """The op's name. A named op that was read as a `linalg.generic` has its own in `doc`."""
        if isinstance(self.op, linalg.GenericOp) and self.op.doc and self.op.doc.data.startswith("linalg."):
            return self.op.doc.data.removeprefix("linalg.")
        return self.op.name.removeprefix("linalg.")

    def spans(self) -> list[list[tuple[int, int]]]:
        """For each axis of the op, the operands that it runs over, each with its own axis."""
        spans: list[list[tuple[int, int]]] = [[] for _ in self.kinds]
        for operand, map in enumerate(self.maps):
            for axis, index in enumerate(map.results):
                if isinstance(index, AffineDimExpr):
                    spans[index.position].append((operand, axis))
        return spans

    def visits_all_of(self, operand: int) -> bool:
        """Whether each element of an operand belongs to one value of the spatial axes."""
        spatial = [AffineDimExpr(axis) for axis, kind in enumerate(self.kinds) if kind == "S"]
        indices = self.maps[operand].results
        return len(indices) == len(spatial) and set(indices) == set(spatial)

    def overwrites(self, operand: int) -> bool:
        """Whether nothing is left of what an output held before."""
        if "R" in self.kinds or not self.visits_all_of(operand):
            return False
        return isinstance(self.op, NamedOperation) or self.op.regions[0].block.args[operand].first_use is None
