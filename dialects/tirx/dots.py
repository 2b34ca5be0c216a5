"""The ops of `tirx` that add short dot products to the lanes of a vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import I64, IntegerAttr, UnitAttr, f32, i8, i16, i32, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    AnyAttr,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.traits import HasExpansion, NativeOp, OpBuilder
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.vectors import ShuffleOp

_FACTORS = {"int32": ("int8", "int16"), "int16": ("int8",), "float32": ("bfloat16", "float16")}
"""For each type of sums."""


def check_dot(sums: Attribute, lhs: Attribute, rhs: Attribute, unsigned: bool, rows: int) -> None:
    """Raises a `VerifyException` unless `tirx.dot` takes operands of these types."""
    if not all(dtypes.supported(type) and dtypes.lanes(type) for type in (sums, lhs, rhs)):
        raise VerifyException("expected three vectors")
    factor = dtypes.of(rhs)
    if dtypes.of(lhs) is not factor or factor.name not in _FACTORS.get(dtypes.of(sums).name, ()):
        raise VerifyException(
            "expected i32 sums of i8 or i16 factors, i16 sums of i8 factors, or f32 sums of 16-bit floats"
        )
    if unsigned and factor.is_float:
        raise VerifyException("floats cannot be unsigned")
    if rows < 1 or dtypes.lanes(sums) % rows:
        raise VerifyException(f"{dtypes.lanes(sums)} sums do not form {rows} rows")
    depth, rest = divmod(dtypes.lanes(rhs), dtypes.lanes(sums) // rows)
    if rest:
        raise VerifyException("the second factor must have equally many lanes for each column")
    if rows == 1 and dtypes.lanes(rhs) % dtypes.lanes(lhs):
        raise VerifyException("the length of the first factor must divide that of the second")
    if rows > 1 and dtypes.lanes(lhs) != rows * depth:
        raise VerifyException(f"the first factor must have {depth} lanes for each row")


def _picked(emitter: OpBuilder, vector: SSAValue, picks: Sequence[int]) -> SSAValue:
    return emitter.value(ShuffleOp.get(vector, vector, picks))


@irdl_op_definition
class DotOp(NativeOp, HasExpansion):
    """Adds to each lane the dot product of its own part of `b` with the same part of `a`, which is repeated.

        %r = tirx.dot unsigned %sums, %a, %b : vector<16xi32>, vector<4xi8>, vector<64xi8>

    `unsigned` is said of `a`. For sums of 16 bits each dot product saturates, and its addition wraps. With
    `rows n` the sums are a matrix, `a` has its rows and `b` its columns. A CPU's instruction for bfloat16 may
    take subnormal numbers for zero, and round in another way.
    """

    name = "tirx.dot"
    T: ClassVar = VarConstraint("T", AnyAttr())
    sums = operand_def(T)
    lhs = operand_def()
    rhs = operand_def()
    result = result_def(T)
    unsigned = opt_prop_def(UnitAttr)
    row_count = opt_prop_def(IntegerAttr[I64], prop_name="rows")
    assembly_format = "(`unsigned` $unsigned^)? operands (`rows` $rows^)? attr-dict `:` type(operands)"
    traits = traits_def(Pure())

    @classmethod
    def get(cls, sums: SSAValue, lhs: SSAValue, rhs: SSAValue, unsigned: bool = False, rows: int = 1) -> Self:
        properties: dict[str, Attribute] = {}
        if unsigned:
            properties["unsigned"] = UnitAttr()
        if rows != 1:
            properties["rows"] = IntegerAttr(rows, i64)
        return cls.create(operands=[sums, lhs, rhs], result_types=[sums.type], properties=properties)

    @property
    def rows(self) -> int:
        return 1 if self.row_count is None else self.row_count.value.data

    @property
    def depth(self) -> int:
        """How many products each lane gets."""
        return dtypes.lanes(self.rhs.type) * self.rows // dtypes.lanes(self.sums.type)

    def verify_(self) -> None:
        check_dot(self.sums.type, self.lhs.type, self.rhs.type, self.unsigned is not None, self.rows)

    def _terms(self, emitter: OpBuilder, step: int) -> SSAValue:
        """One product for each lane, in 32 bits."""
        lanes = dtypes.lanes(self.sums.type)
        columns = lanes // self.rows
        in_rhs = [lane % columns * self.depth + step for lane in range(lanes)]
        in_lhs = [place % dtypes.lanes(self.lhs.type) for place in in_rhs]
        if self.rows > 1:
            in_lhs = [lane // columns * self.depth + step for lane in range(lanes)]
        lhs = _picked(emitter, self.lhs, in_lhs)
        rhs = _picked(emitter, self.rhs, in_rhs)
        if dtypes.of(rhs.type).is_float:
            return emitter.op("arith.mulf", *(emitter.op("arith.extf", x, to=f32) for x in (lhs, rhs)))
        lhs = emitter.op("arith.extui" if self.unsigned else "arith.extsi", lhs, to=i32)
        return emitter.op("arith.muli", lhs, emitter.op("arith.extsi", rhs, to=i32))

    def expand(self, emitter: OpBuilder) -> SSAValue:
        addition = "arith.addf" if dtypes.of(self.sums.type).is_float else "arith.addi"
        total = self._terms(emitter, 0)
        for step in range(1, self.depth):
            total = emitter.op(addition, total, self._terms(emitter, step))
        if dtypes.of(self.sums.type) is dtypes.INT16:
            for bound, limit in zip(("arith.maxsi", "arith.minsi"), dtypes.INT16.limits):
                total = emitter.op(bound, total, emitter.constant(limit, dtypes.INT32))
            total = emitter.op("arith.trunci", total, to=i16)
        return emitter.op(addition, self.sums, total)


@irdl_op_definition
class Dot4Op(NativeOp, HasExpansion):
    """The `tirx.dot` of four unsigned bytes with four signed bytes for each lane.

    %r = tirx.dot4 %sums, %a, %b : vector<16xi32>, vector<4xi8>, vector<64xi8>
    """

    name = "tirx.dot4"
    T: ClassVar = VarConstraint("T", AnyAttr())
    sums = operand_def(T)
    unsigned = operand_def()
    signed = operand_def()
    result = result_def(T)
    assembly_format = "operands attr-dict `:` type(operands)"
    traits = traits_def(Pure())

    def verify_(self) -> None:
        lanes = dtypes.lanes(self.result.type)
        wanted = [dtypes.vector(i32, lanes), dtypes.vector(i8, 4), dtypes.vector(i8, 4 * lanes)]
        if not lanes or list(self.operand_types) != wanted:
            raise VerifyException("expected n lanes of i32, 4 of i8 and 4 * n of i8")

    def expand(self, emitter: OpBuilder) -> SSAValue:
        return emitter.value(DotOp.get(self.sums, self.unsigned, self.signed, unsigned=True))
