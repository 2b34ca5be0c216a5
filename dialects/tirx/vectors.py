"""The pure ops of `tirx` that make, pick from and combine the lanes of vectors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Self

from xdsl.dialects import arith
from xdsl.dialects.builtin import I64, ArrayAttr, FloatAttr, IntegerAttr, StringAttr, i64
from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    ParsingState,
    PrintingState,
    TypeDirective,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.combiners import can_combine
from xtir.dialects.core.directives import Operand, Operands
from xtir.dialects.core.traits import HasCanonicalizer, NativeOp
from xtir.dialects.support import dtypes

_LANEWISE_OPS = (
    arith.CmpiOp, arith.CmpfOp, arith.SelectOp, arith.IndexCastOp, arith.BitcastOp,
    arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp, arith.ExtFOp, arith.TruncFOp,
    arith.SIToFPOp, arith.UIToFPOp, arith.FPToSIOp, arith.FPToUIOp,
)  # fmt: skip
LANEWISE = {op.name: op for op in _LANEWISE_OPS}
"""The `arith` ops that xDSL does not define on all vectors."""


def _expect_vectors(*values: SSAValue) -> None:
    for value in values:
        if not dtypes.supported(value.type) or not dtypes.lanes(value.type):
            raise VerifyException(f"expected a vector of one axis, found {value.type}")


class _VectorOp(NativeOp):
    traits = traits_def(Pure())


@irdl_op_definition
class BroadcastOp(_VectorOp):
    """A vector with a scalar in every lane.

    %v = tirx.broadcast %x : f32 to vector<16xf32>
    """

    name = "tirx.broadcast"
    scalar = operand_def()
    result = result_def()
    assembly_format = "$scalar attr-dict `:` type($scalar) `to` type($result)"

    @classmethod
    def get(cls, scalar: SSAValue, lanes: int) -> Self:
        return cls.create(operands=[scalar], result_types=[dtypes.vector(scalar.type, lanes)])

    def verify_(self) -> None:
        _expect_vectors(self.result)
        if dtypes.element(self.result.type) != self.scalar.type:
            raise VerifyException("the result must be a vector of the operand's type")


def constant_truth(condition: SSAValue) -> bool | None:
    """The value of a condition or of a mask that is the same constant in every lane."""
    match condition.owner:
        case BroadcastOp() as broadcast:
            return constant_truth(broadcast.scalar)
        case arith.ConstantOp(value=IntegerAttr() as number):
            return number.value.data != 0
    return None


def replace_by_constant(op: Operation, number: int, rewriter: PatternRewriter) -> None:
    """Replace an op by a number in each lane of its result."""
    (type,) = op.result_types
    element = dtypes.element(type)
    if dtypes.of(element).is_float:
        attribute = FloatAttr(float(number), element)  # pyright: ignore[reportArgumentType, reportCallIssue]
    else:
        attribute = IntegerAttr(number, element, truncate_bits=True)  # pyright: ignore[reportArgumentType, reportCallIssue]
    new: list[Operation] = [arith.ConstantOp(attribute)]
    if dtypes.lanes(type):
        new.append(BroadcastOp.get(new[0].results[0], dtypes.lanes(type)))
    for made in new:
        made.location = op.location
    rewriter.replace(op, new)


@irdl_op_definition
class LanewiseOp(_VectorOp, HasCanonicalizer):
    """A comparison, selection or cast of `arith`, applied to each lane.

    %m = tirx.lanewise "arith.cmpf"(%a, %b) predicate 4 : vector<8xi1>
    """

    name = "tirx.lanewise"
    inputs = var_operand_def()
    result = result_def()
    opcode = prop_def(StringAttr)
    predicate = opt_prop_def(IntegerAttr[I64])
    assembly_format = (
        "$opcode `(` custom<Operands>($inputs, type($inputs)) `)` (`predicate` $predicate^)? "
        "attr-dict `:` type($result)"
    )
    custom_directives = (Operands,)

    def verify_(self) -> None:
        if self.opcode.data not in LANEWISE:
            raise VerifyException(f"the op must be one of {', '.join(LANEWISE)}")
        _expect_vectors(*self.operands, self.result)
        if any(dtypes.lanes(type) != dtypes.lanes(self.result.type) for type in self.operand_types):
            raise VerifyException("the operands and the result must have one length")
        on_one_lane = LANEWISE[self.opcode.data].create(
            operands=Block(arg_types=map(dtypes.element, self.operand_types)).args,
            result_types=[dtypes.element(self.result.type)],
            properties={key: value for key, value in self.properties.items() if key != "opcode"},
        )
        on_one_lane.verify_()

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        if self.opcode.data != arith.SelectOp.name:
            return
        condition, if_true, if_false = self.operands
        truth = constant_truth(condition)
        if truth or if_true is if_false:
            rewriter.replace(self, [], [if_true])
        elif truth is not None:
            rewriter.replace(self, [], [if_false])


@cache
def _picks(picks: tuple[int, ...]) -> ArrayAttr[IntegerAttr]:
    return ArrayAttr([IntegerAttr(pick, i64) for pick in picks])


@irdl_custom_directive
class Picks(CustomDirective):
    """`[0, 4, 1, 5]`, from which the type of the result follows."""

    picks: AttributeVariable
    result_type: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        picks = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
        source_types = state.operand_types[0]
        assert source_types
        self.picks.set(state, _picks(tuple(picks)))
        self.result_type.set(state, [dtypes.vector(source_types[0], len(picks))])

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        assert isinstance(op, ShuffleOp)
        state.print_whitespace(printer)
        printer.print_string(str(op.picks))


@irdl_op_definition
class ShuffleOp(_VectorOp, HasCanonicalizer):
    """Picks lanes from two vectors laid end to end.

    %v = tirx.shuffle %a, %b [0, 4, 1, 5]
    """

    name = "tirx.shuffle"
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    lanes = prop_def(ArrayAttr[IntegerAttr])
    assembly_format = (
        "custom<Operand>($lhs, type($lhs)) `,` custom<Operand>($rhs, type($rhs)) "
        "custom<Picks>($lanes, type($result)) attr-dict"
    )
    custom_directives = (Operand, Picks)

    @classmethod
    def get(cls, lhs: SSAValue, rhs: SSAValue, picks: Sequence[int]) -> Self:
        return cls.create(
            operands=[lhs, rhs],
            result_types=[dtypes.vector(lhs.type, len(picks))],
            properties={"lanes": _picks(tuple(picks))},
        )

    @property
    def picks(self) -> list[int]:
        return [pick.value.data for pick in self.lanes]

    def verify_(self) -> None:
        _expect_vectors(self.lhs, self.result)
        picked_type = dtypes.vector(self.lhs.type, len(self.picks))
        if self.lhs.type != self.rhs.type or self.result.type != picked_type:
            raise VerifyException("the operands must have one type, and the result one lane per pick")
        if not all(0 <= pick < 2 * dtypes.lanes(self.lhs.type) for pick in self.picks):
            raise VerifyException("a pick is outside the two operands")

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        count = dtypes.lanes(self.lhs.type)
        if self.picks == list(range(count)):
            rewriter.replace(self, [], [self.lhs])
        elif self.picks == list(range(count, 2 * count)):
            rewriter.replace(self, [], [self.rhs])


@irdl_op_definition
class ReduceOp(_VectorOp):
    """Combines the lanes of a vector, in any grouping.

    %sum = tirx.reduce "arith.addf", %v : vector<16xf32> to f32
    """

    name = "tirx.reduce"
    vector = operand_def()
    result = result_def()
    combiner = prop_def(StringAttr)
    assembly_format = "$combiner `,` $vector attr-dict `:` type($vector) `to` type($result)"

    @classmethod
    def get(cls, combiner: str, vector: SSAValue) -> Self:
        return cls.create(
            operands=[vector],
            result_types=[dtypes.element(vector.type)],
            properties={"combiner": StringAttr(combiner)},
        )

    def verify_(self) -> None:
        _expect_vectors(self.vector)
        if dtypes.element(self.vector.type) != self.result.type:
            raise VerifyException("the result must have the type of a lane")
        if not can_combine(self.combiner.data, dtypes.of(self.result.type)):
            raise VerifyException(f"{self.combiner.data} cannot combine lanes of type {self.result.type}")
