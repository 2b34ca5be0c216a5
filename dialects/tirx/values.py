"""The pure ops of `tirx`: index values, conditions, and what `arith` and `math` lack for vectors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import ClassVar, Self

from xdsl.dialects import arith
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, StringAttr, i1, i64
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import dtypes
from xtir.dialects.index import Expr
from xtir.dialects.indexed import IndexedOp, Syntax, parse_value, reader

COMBINERS = (
    *("arith.addf", "arith.mulf", "arith.maximumf", "arith.minimumf"),
    *("arith.addi", "arith.muli", "arith.maxsi", "arith.minsi", "arith.maxui", "arith.minui"),
    *("arith.andi", "arith.ori", "arith.xori"),
)
"""The ops whose chains may be regrouped when a schedule asks for it."""

LANEWISE = {
    op.name: op
    for op in (
        *(arith.CmpiOp, arith.CmpfOp, arith.SelectOp, arith.IndexCastOp, arith.BitcastOp),
        *(arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp, arith.ExtFOp, arith.TruncFOp),
        *(arith.SIToFPOp, arith.UIToFPOp, arith.FPToSIOp, arith.FPToUIOp),
    )
}
"""The `arith` ops that xDSL does not define on all vectors."""


class _ValueOp(IndexedOp):
    result = result_def()

    @property
    def lanes(self) -> int:
        return dtypes.lanes(self.results[0].type)

    def expect_element(self, type: Attribute) -> None:
        if not dtypes.supported(self.result.type) or dtypes.element(self.result.type) != type:
            raise VerifyException(f"the result is {type} or a vector of it")

    def print_type(self, printer: Printer) -> None:
        if self.lanes:
            Syntax(printer).write(" : ", self.result.type)


def _optional_type(parser: Parser, default: Attribute) -> Attribute:
    return parser.parse_type() if parser.parse_optional_punctuation(":") else default


@irdl_op_definition
class IndexOp(_ValueOp):
    """The value of an index expression.

    %x = tirx.index %i * 32 + %j floordiv %n
    %v = tirx.index %i + lane : vector<8xindex>
    """

    name = "tirx.index"
    traits = traits_def(Pure())

    @classmethod
    def get(cls, expr: Expr, lanes: int = 0) -> Self:
        return cls.make([expr], results=[dtypes.vector(dtypes.INDEX, lanes)])

    def verify_op(self) -> None:
        self.expect_exprs(1)
        self.expect_element(dtypes.INDEX)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.make([reader(parser).expr()], results=[_optional_type(parser, dtypes.INDEX)])

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(" ", self.exprs[0])
        self.print_type(printer)


@irdl_op_definition
class TestOp(_ValueOp):
    """Whether a condition on indices holds. Unlike `arith.cmpi`, it is visible to the prover.

    %c = tirx.test 1 <= %i and (%j < 4 or %j == %n)
    %m = tirx.test %i * 16 + lane < 100 : vector<16xi1>
    """

    name = "tirx.test"
    traits = traits_def(Pure())

    @classmethod
    def get(cls, conditions: Sequence[Expr], lanes: int = 0) -> Self:
        return cls.make(conditions, results=[dtypes.vector(i1, lanes)])

    def verify_op(self) -> None:
        self.expect_element(i1)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.make(reader(parser).conditions(), results=[_optional_type(parser, i1)])

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        Syntax(printer).conditions(self.exprs)
        self.print_type(printer)


@irdl_op_definition
class SigmoidOp(IRDLOperation):
    """The logistic function, `1 / (1 + exp(-x))`.

    %y = tirx.sigmoid %x : f32
    """

    name = "tirx.sigmoid"
    operand = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        type = self.result.type
        if self.operand.type != type or not dtypes.supported(type) or not dtypes.of(type).is_float:
            raise VerifyException("the operand and the result must have one floating-point type")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand = parse_value(parser)
        return cls.create(operands=[operand], result_types=[_optional_type(parser, operand.type)])

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(" ", self.operand, " : ", self.result.type)


@irdl_op_definition
class FloorModOp(IRDLOperation):
    """The remainder of `arith.floordivsi`: it has the sign of the divisor, and is zero if that is zero.

    %r = tirx.floormod %a, %b : i32
    """

    name = "tirx.floormod"
    T: ClassVar = VarConstraint("T", arith.signlessIntegerLike)
    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($result)"


@irdl_op_definition
class FModOp(IRDLOperation):
    """C's `fmod`: the exact remainder of floats, with the sign of the dividend.

    %r = tirx.fmod %a, %b : f32
    """

    name = "tirx.fmod"
    T: ClassVar = VarConstraint("T", arith.floatingPointLike)
    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($result)"


@irdl_op_definition
class LdexpOp(IRDLOperation):
    """C's `ldexp`: a float times two to the power of a 32-bit integer, rounded once.

    %y = tirx.ldexp %x, %n : f32, i32
    """

    name = "tirx.ldexp"
    T: ClassVar = VarConstraint("T", arith.floatingPointLike)
    value = operand_def(T)
    exponent = operand_def()
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = "$value `,` $exponent attr-dict `:` type($result) `,` type($exponent)"

    def verify_(self) -> None:
        if self.exponent.type != dtypes.vector(dtypes.INT32.value, dtypes.lanes(self.result.type)):
            raise VerifyException("expected an i32 exponent for each lane")


@irdl_op_definition
class Dot4Op(IRDLOperation):
    """Adds to each lane the dot product of four unsigned bytes with its own four signed bytes.

        %r = tirx.dot4 %sums, %a, %b : vector<16xi32>, vector<4xi8>, vector<64xi8>

    It is one instruction on CPUs with VNNI.
    """

    name = "tirx.dot4"
    T: ClassVar = VarConstraint("T", AnyAttr())
    sums = operand_def(T)
    unsigned = operand_def()
    signed = operand_def()
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = (
        "$sums `,` $unsigned `,` $signed attr-dict `:` type($result) `,` type($unsigned) `,` type($signed)"
    )

    def verify_(self) -> None:
        lanes, byte = dtypes.lanes(self.result.type), dtypes.named("int8").value
        wanted = [(dtypes.INT32.value, lanes), (byte, 4), (byte, 4 * lanes)]
        if not lanes or list(self.operand_types) != [dtypes.vector(*type) for type in wanted]:
            raise VerifyException("expected n lanes of i32, 4 of i8 and 4 * n of i8")


def _expect_vectors(*values: SSAValue) -> None:
    for value in values:
        if not dtypes.supported(value.type) or not dtypes.lanes(value.type):
            raise VerifyException(f"expected a vector of one axis, found {value.type}")


@irdl_op_definition
class BroadcastOp(IRDLOperation):
    """A vector with a scalar in every lane.

    %v = tirx.broadcast %x : f32 to vector<16xf32>
    """

    name = "tirx.broadcast"
    scalar = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$scalar attr-dict `:` type($scalar) `to` type($result)"

    @classmethod
    def get(cls, scalar: SSAValue, lanes: int) -> Self:
        return cls.create(operands=[scalar], result_types=[dtypes.vector(scalar.type, lanes)])

    def verify_(self) -> None:
        _expect_vectors(self.result)
        if dtypes.element(self.result.type) != self.scalar.type:
            raise VerifyException("the result must be a vector of the operand's type")


@irdl_op_definition
class LanewiseOp(IRDLOperation):
    """A comparison, selection or cast of `arith`, applied to each lane.

    %m = tirx.lanewise "arith.cmpf"(%a, %b) predicate 4 : vector<8xi1>
    """

    name = "tirx.lanewise"
    inputs = var_operand_def()
    result = result_def()
    opcode = prop_def(StringAttr)
    predicate = opt_prop_def(IntegerAttr)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        if self.opcode.data not in LANEWISE:
            raise VerifyException(f"the op must be one of {', '.join(LANEWISE)}")
        _expect_vectors(*self.operands, self.result)
        if any(dtypes.lanes(type) != dtypes.lanes(self.result.type) for type in self.operand_types):
            raise VerifyException("the operands and the result must have one length")
        LANEWISE[self.opcode.data].create(
            operands=Block(arg_types=map(dtypes.element, self.operand_types)).args,
            result_types=[dtypes.element(self.result.type)],
            properties={} if self.predicate is None else {"predicate": self.predicate},
        ).verify_()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {"opcode": StringAttr(parser.parse_str_literal())}
        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_value(parser))
        if parser.parse_optional_keyword("predicate"):
            properties["predicate"] = IntegerAttr(parser.parse_integer(), i64)
        parser.parse_punctuation(":")
        return cls.create(operands=operands, result_types=[parser.parse_type()], properties=properties)

    def print(self, printer: Printer) -> None:
        out = Syntax(printer)
        out.write(" ", self.opcode)
        printer.print_operands(self.operands)
        out.write("" if self.predicate is None else f" predicate {self.predicate.value.data}")
        out.write(" : ", self.result.type)


@irdl_op_definition
class ShuffleOp(IRDLOperation):
    """Picks lanes from two vectors laid end to end.

    %v = tirx.shuffle %a, %b [0, 4, 1, 5]
    """

    name = "tirx.shuffle"
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    lanes = prop_def(ArrayAttr[IntegerAttr])
    traits = traits_def(Pure())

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
        if self.lhs.type != self.rhs.type or self.result.type != dtypes.vector(
            self.lhs.type, len(self.picks)
        ):
            raise VerifyException("the operands must have one type, and the result one lane per pick")
        if not all(0 <= pick < 2 * dtypes.lanes(self.lhs.type) for pick in self.picks):
            raise VerifyException("a pick is outside the two operands")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        lhs = parse_value(parser)
        parser.parse_punctuation(",")
        rhs = parse_value(parser)
        return cls.get(
            lhs, rhs, parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
        )

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(" ", self.lhs, ", ", self.rhs, f" {self.picks}")


@cache
def _picks(picks: tuple[int, ...]) -> ArrayAttr[IntegerAttr]:
    return ArrayAttr([IntegerAttr(pick, i64) for pick in picks])


@irdl_op_definition
class ReduceOp(IRDLOperation):
    """Combines the lanes of a vector, in any grouping.

    %sum = tirx.reduce "arith.addf", %v : vector<16xf32> to f32
    """

    name = "tirx.reduce"
    vector = operand_def()
    result = result_def()
    combiner = prop_def(StringAttr)
    traits = traits_def(Pure())
    assembly_format = "$combiner `,` $vector attr-dict `:` type($vector) `to` type($result)"

    @classmethod
    def get(cls, combiner: str, vector: SSAValue) -> Self:
        result = dtypes.element(vector.type)
        return cls.create(
            operands=[vector], result_types=[result], properties={"combiner": StringAttr(combiner)}
        )

    def verify_(self) -> None:
        _expect_vectors(self.vector)
        if dtypes.element(self.vector.type) != self.result.type:
            raise VerifyException("the result must have the type of a lane")
        combiner = self.combiner.data
        if combiner not in COMBINERS or combiner.endswith("f") != dtypes.of(self.result.type).is_float:
            raise VerifyException(f"{combiner} cannot combine lanes of type {self.result.type}")
