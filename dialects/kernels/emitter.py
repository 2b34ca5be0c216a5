"""Inserts ops at one point of a function, each with a source location."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.dialects import tirx
from xtir.dialects.core import edits
from xtir.dialects.index import LANE, Expr, Var
from xtir.dialects.kernels import scalar
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType

OpT = TypeVar("OpT", bound=Operation)


class Emitter:
    """Hands each new op to `place`, and builds the common small sequences."""

    def __init__(self, place: Callable[[Operation], object], location: LocationAttr = UNKNOWN_LOC) -> None:
        self._place = place
        self.location = location

    @staticmethod
    def before(op: Operation) -> Emitter:
        block = op.parent
        assert block is not None
        return Emitter(lambda new: block.insert_op_before(new, op), op.location)

    @staticmethod
    def after(op: Operation) -> Emitter:
        block = op.parent
        assert block is not None
        following = op.next_op
        if following is None:
            return Emitter(block.add_op, op.location)
        return Emitter(lambda new: block.insert_op_before(new, following), op.location)

    def into(self, block: Block) -> Emitter:
        """An emitter at the end of `block`, with the same location."""
        return Emitter(block.add_op, self.location)

    def add(self, op: OpT) -> OpT:
        if op.location is UNKNOWN_LOC:
            op.location = self.location
        self._place(op)
        edits.notify_inserted(op)
        return op

    def value(self, op: Operation) -> SSAValue:
        return self.add(op).results[0]

    def op(
        self, name: str, *operands: SSAValue, to: Attribute | None = None, predicate: str | None = None
    ) -> SSAValue:
        """The lanewise op `name`; scalar operands are broadcast if any operand is a vector."""
        lanes = max(dtypes.lanes(operand.type) for operand in operands)
        return self.value(scalar.create(name, [self.broadcast(o, lanes) for o in operands], to, predicate))

    def broadcast(self, value: SSAValue, lanes: int) -> SSAValue:
        if dtypes.lanes(value.type) == lanes:
            return value
        return self.value(tirx.BroadcastOp.get(value, lanes))

    def constant(self, value: float, dtype: DType, lanes: int = 0) -> SSAValue:
        return self.broadcast(self.value(scalar.constant(value, dtype)), lanes)

    def index(self, expr: Expr, lanes: int = 0) -> SSAValue:
        atom = expr.atom
        if isinstance(atom, Var) and atom is not LANE and dtypes.lanes(atom.value.type) == lanes:
            return atom.value
        return self.value(tirx.IndexOp.get(expr, lanes))

    def test(self, conditions: Sequence[Expr], lanes: int = 0) -> SSAValue:
        return self.value(tirx.TestOp.get(conditions, lanes))

    def guard(self, conditions: Sequence[Expr]) -> Emitter:
        """An emitter for code that runs only if `conditions` hold."""
        if not conditions:
            return self
        branch = self.add(tirx.IfOp.get(self.test(conditions)))
        return self.into(branch.then_body)

    def cast(self, value: SSAValue, source: DType, target: DType) -> SSAValue:
        """Convert the value, as C does. A float becomes an integer by truncation, saturating."""
        if source.value == target.value:
            return value
        if target.kind == "bool" and source.is_float:
            return self.op("arith.cmpf", value, self.constant(0, source), predicate="une")
        if target.kind == "bool":
            return self.op("arith.cmpi", value, self.constant(0, source), predicate="ne")
        if source.is_float and target.is_float and source.bits == target.bits:
            return self.cast(self.cast(value, source, dtypes.FLOAT32), dtypes.FLOAT32, target)
        return self.op(_conversion(source, target), value, to=target.value)


def _conversion(source: DType, target: DType) -> str:
    if source.is_float and target.is_float:
        return "arith.extf" if source.bits < target.bits else "arith.truncf"
    if source.is_float:
        return "arith.fptosi" if target.kind == "int" else "arith.fptoui"
    if target.is_float:
        return "arith.sitofp" if source.kind == "int" else "arith.uitofp"
    if source.bits > target.bits:
        return "arith.trunci"
    return "arith.extsi" if source.kind == "int" else "arith.extui"
