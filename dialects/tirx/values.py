"""The pure ops of `tirx` on numbers: index values, conditions, and what `arith` and `math` lack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr, i1
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    result_def,
    traits_def,
)
from xdsl.irdl.declarative_assembly_format import (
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

from xtir.dialects.core.directives import IndexedSyntax, OperandReader
from xtir.dialects.core.indexed import IndexedOp, Syntax, var
from xtir.dialects.core.traits import HasCanonicalizer, NativeOp
from xtir.dialects.index import LANE, Expr, Var, const
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.vectors import replace_by_constant


@irdl_custom_directive
class LaneType(CustomDirective):
    """`: vector<8xf32>`, or nothing if the result is a scalar, whose type the op knows."""

    type: TypeDirective

    def scalar_type(self, state: ParsingState) -> Attribute:
        assert issubclass(state.op_type, _IndexValueOp)
        return state.op_type.ELEMENT

    def parse(self, parser: Parser, state: ParsingState) -> None:
        if parser.parse_optional_punctuation(":"):
            self.type.parse(parser, state)
        else:
            self.type.set(state, [self.scalar_type(state)])

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        (type,) = self.type.get(op)
        if dtypes.lanes(type):
            Syntax(printer).write(" : ", type)


class Expression(IndexedSyntax):
    """`%i * 32 + %j`"""

    def read(self, reader: OperandReader, state: ParsingState) -> tuple[Sequence[SSAValue], Sequence[Expr]]:
        return [], [reader.expr()]

    def write(self, out: Syntax, op: IndexedOp) -> None:
        out.write(op.exprs[0])


class Conditions(IndexedSyntax):
    """`1 <= %i and %j < 4`"""

    def read(self, reader: OperandReader, state: ParsingState) -> tuple[Sequence[SSAValue], Sequence[Expr]]:
        return [], reader.conditions()

    def write(self, out: Syntax, op: IndexedOp) -> None:
        out.conditions(op.exprs)


def _definition(operand: SSAValue) -> Expr | None:
    """The expression that a scalar index is, if putting that in its place cannot multiply polynomials out."""
    match operand.owner:
        case arith.ConstantOp(value=IntegerAttr() as number):
            return const(number.value.data)
        case IndexOp(lanes=0) as op if all(_is_one_variable(monomial) for monomial in op.exprs[0].terms):
            return op.exprs[0]
    return None


def _is_one_variable(monomial: Sequence[object]) -> bool:
    return len(monomial) == 1 and isinstance(monomial[0], Var)


def fold_index_operands(op: IndexedOp) -> bool:
    """Put constants and the sums of `tirx.index` ops into the expressions of `op`. Tells whether it did."""
    definitions: dict[Var, Expr] = {}
    for operand in op.operands[op.fixed :]:
        definition = _definition(operand)
        if definition is not None:
            definitions[var(operand)] = definition
    if not definitions:
        return False
    exprs = [expr.substitute(definitions) for expr in op.exprs]
    numbers = [number for expr in exprs for number in (expr.offset, *expr.terms.values())]
    if any(abs(number) >= 1 << 63 for number in numbers):
        return False
    op.set_exprs(exprs)
    return True


class _IndexValueOp(IndexedOp, NativeOp, HasCanonicalizer):
    result = result_def()
    traits = traits_def(Pure())
    ELEMENT: ClassVar[Attribute]

    @property
    def lanes(self) -> int:
        return dtypes.lanes(self.results[0].type)

    def verify_op(self) -> None:
        if not dtypes.supported(self.result.type) or dtypes.element(self.result.type) != self.ELEMENT:
            raise VerifyException(f"the result is {self.ELEMENT} or a vector of it")


@irdl_op_definition
class IndexOp(_IndexValueOp):
    """The value of an index expression.

    %x = tirx.index %i * 32 + %j floordiv %n
    %v = tirx.index %i + lane : vector<8xindex>
    """

    name = "tirx.index"
    assembly_format = (
        "custom<Expression>($inputs, type($inputs), $exprs) attr-dict custom<LaneType>(type($result))"
    )
    custom_directives = (Expression, LaneType)
    ELEMENT: ClassVar[Attribute] = dtypes.INDEX

    @classmethod
    def get(cls, expr: Expr, lanes: int = 0) -> Self:
        return cls.make([expr], results=[dtypes.vector(dtypes.INDEX, lanes)])

    def verify_op(self) -> None:
        self.expect_exprs(1)
        super().verify_op()

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        if fold_index_operands(self):
            return
        atom = self.exprs[0].atom
        if isinstance(atom, Var) and atom is not LANE and atom.value.type == self.result.type:
            rewriter.replace(self, [], [atom.value])


@irdl_op_definition
class TestOp(_IndexValueOp):
    """Whether a condition on indices holds. Unlike `arith.cmpi`, it is visible to the prover.

    %c = tirx.test 1 <= %i and (%j < 4 or %j == %n)
    %m = tirx.test %i * 16 + lane < 100 : vector<16xi1>
    """

    name = "tirx.test"
    assembly_format = (
        "custom<Conditions>($inputs, type($inputs), $exprs) attr-dict custom<LaneType>(type($result))"
    )
    custom_directives = (Conditions, LaneType)
    ELEMENT: ClassVar[Attribute] = i1

    @classmethod
    def get(cls, conditions: Sequence[Expr], lanes: int = 0) -> Self:
        return cls.make(conditions, results=[dtypes.vector(i1, lanes)])

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        if fold_index_operands(self):
            return
        undecided = [condition for condition in self.exprs if condition.terms]
        if any(not condition.terms and condition.offset < 0 for condition in self.exprs):
            replace_by_constant(self, 0, rewriter)
        elif undecided:
            self.set_exprs(undecided)
        else:
            replace_by_constant(self, 1, rewriter)


class _ArithmeticOp(NativeOp):
    traits = traits_def(Pure())


@irdl_op_definition
class SigmoidOp(_ArithmeticOp):
    """The logistic function, `1 / (1 + exp(-x))`.

    %y = tirx.sigmoid %x : f32
    """

    name = "tirx.sigmoid"
    T: ClassVar = VarConstraint("T", AnyAttr())
    operand = operand_def(T)
    result = result_def(T)
    assembly_format = "$operand attr-dict `:` type($result)"

    def verify_(self) -> None:
        if not dtypes.supported(self.result.type) or not dtypes.of(self.result.type).is_float:
            raise VerifyException("the operand and the result must have one floating-point type")


@irdl_op_definition
class FloorModOp(_ArithmeticOp):
    """The remainder of `arith.floordivsi`: it has the sign of the divisor, and is zero if that is zero.

    %r = tirx.floormod %a, %b : i32
    """

    name = "tirx.floormod"
    T: ClassVar = VarConstraint("T", arith.signlessIntegerLike)
    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def(T)
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($result)"


@irdl_op_definition
class FModOp(_ArithmeticOp):
    """C's `fmod`: the exact remainder of floats, with the sign of the dividend.

    %r = tirx.fmod %a, %b : f32
    """

    name = "tirx.fmod"
    T: ClassVar = VarConstraint("T", arith.floatingPointLike)
    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def(T)
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($result)"


@irdl_op_definition
class LdexpOp(_ArithmeticOp):
    """C's `ldexp`: a float times two to the power of a 32-bit integer, rounded once.

    %y = tirx.ldexp %x, %n : f32, i32
    """

    name = "tirx.ldexp"
    T: ClassVar = VarConstraint("T", arith.floatingPointLike)
    value = operand_def(T)
    exponent = operand_def()
    result = result_def(T)
    assembly_format = "$value `,` $exponent attr-dict `:` type($result) `,` type($exponent)"

    def verify_(self) -> None:
        if self.exponent.type != dtypes.vector(dtypes.INT32.value, dtypes.lanes(self.result.type)):
            raise VerifyException("expected an i32 exponent for each lane")
