"""The custom directives of xtir's assembly formats. They find an operand's type from its definition."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    OperandVariable,
    ParsingState,
    PrintingState,
    TypeDirective,
    VariadicOperandVariable,
    irdl_custom_directive,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.buffers import checked_type
from xtir.dialects.core.indexed import IndexedOp, Syntax, defined_value, pack, var
from xtir.dialects.index import Expr, Var
from xtir.dialects.index.reader import Reader


def parse_text(parser: Parser, meaning: str = "a string") -> str:
    """A string literal. xDSL's own lexer takes one for bytes if its escapes are not ASCII."""
    start = parser.pos
    encoded = parser.parse_optional_bytes_literal()
    if encoded is None:
        return parser.expect(parser.parse_optional_str_literal, f"expected {meaning}")
    try:
        return encoded.decode()
    except UnicodeDecodeError:
        parser.raise_error("the string is not UTF-8", start)


@irdl_custom_directive
class Text(CustomDirective):
    """`"any text"`"""

    text: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        self.text.set(state, StringAttr(parse_text(parser)))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.text.print(printer, state, op)


@irdl_custom_directive
class Operand(CustomDirective):
    """`%x`"""

    operand: OperandVariable
    type: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        written = parser.parse_unresolved_operand()
        self.operand.set(state, written)
        self.type.set(state, [defined_value(parser, written).type])

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.operand.print(printer, state, op)


@irdl_custom_directive
class Operands(CustomDirective):
    """`%x, %y, ...`"""

    operands: VariadicOperandVariable
    types: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        self.operands.parse(parser, state)
        written = state.operands[self.operands.index] or ()
        self.types.set(state, [defined_value(parser, operand).type for operand in written])

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.operands.print(printer, state, op)


class OperandReader(Reader):
    """Parses the values and the expressions of one op, and remembers how each value was written."""

    def __init__(self, parser: Parser) -> None:
        super().__init__(parser, self._optional_variable)
        self.ir_parser = parser
        self.written: dict[SSAValue, UnresolvedOperand] = {}

    def _resolve(self, operand: UnresolvedOperand) -> SSAValue:
        value = defined_value(self.ir_parser, operand)
        self.written[value] = operand
        return value

    def _optional_variable(self) -> Var | None:
        operand = self.ir_parser.parse_optional_unresolved_operand()
        if operand is None:
            return None
        return var(self._resolve(operand))

    def value(self) -> SSAValue:
        return self._resolve(self.ir_parser.parse_unresolved_operand())

    def buffer(self) -> SSAValue:
        start = self.parser.pos
        buffer = self.value()
        try:
            checked_type(buffer)
        except VerifyException as error:
            self.parser.raise_error(str(error), start)
        return buffer


@irdl_custom_directive
class IndexedSyntax(CustomDirective):
    """The base of the directives that stand for all the operands and the expressions of an `IndexedOp`."""

    inputs: VariadicOperandVariable
    types: TypeDirective
    exprs: AttributeVariable

    def read(self, reader: OperandReader, state: ParsingState) -> tuple[Sequence[SSAValue], Sequence[Expr]]:
        """Parse the ordinary operands and the expressions."""
        raise NotImplementedError

    def write(self, out: Syntax, op: IndexedOp) -> None:
        raise NotImplementedError

    def parse(self, parser: Parser, state: ParsingState) -> None:
        reader = OperandReader(parser)
        fixed, exprs = self.read(reader, state)
        attribute, variables = pack(exprs)
        values = [*fixed, *variables]
        self.inputs.set(state, [reader.written[value] for value in values])
        self.types.set(state, [value.type for value in values])
        self.exprs.set(state, attribute)

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        assert isinstance(op, IndexedOp)
        state.print_whitespace(printer)
        self.write(Syntax(printer), op)


class Place(IndexedSyntax):
    """`%A[%i, %j + 1]`"""

    def read(self, reader: OperandReader, state: ParsingState) -> tuple[Sequence[SSAValue], Sequence[Expr]]:
        buffer = reader.buffer()
        return [buffer], reader.exprs()

    def write(self, out: Syntax, op: IndexedOp) -> None:
        out.write(op.operands[0], op.exprs)


class Box(IndexedSyntax):
    """`%A[%i, 0] sizes [1, 16]`"""

    def read(self, reader: OperandReader, state: ParsingState) -> tuple[Sequence[SSAValue], Sequence[Expr]]:
        buffer = reader.buffer()
        origin = reader.exprs()
        reader.parser.parse_keyword("sizes")
        return [buffer], [*origin, *reader.exprs()]

    def write(self, out: Syntax, op: IndexedOp) -> None:
        buffer = op.operands[0]
        rank = checked_type(buffer).get_num_dims()
        out.write(buffer, op.exprs[:rank], " sizes ", op.exprs[rank:])
