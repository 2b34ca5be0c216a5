"""The base of Relax's ops, and the pieces of syntax that they share."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.indexed import parse_value
from xtir.dialects.index import Expr, Var
from xtir.dialects.relax import types
from xtir.dialects.support.errors import XtirError


class RelaxOp(IRDLOperation):
    @property
    def is_impure(self) -> bool:
        return False

    def used_sizes(self) -> list[Expr]:
        return [size for type in self.result_types for size in types.dims(type)]

    def defined_sizes(self) -> list[Var]:
        """The sizes to which it gives their values, for the ops after it."""
        return []

    def check(self) -> None:
        """Raise an `XtirError` if the op is malformed."""

    def verify_(self) -> None:
        try:
            self.check()
        except XtirError as error:
            if error.location is not None:
                raise
            raise VerifyException(error.message) from None


def parse_operands(parser: Parser) -> list[SSAValue]:
    """`(%a, %b)`"""
    return parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_value(parser))


def print_operands(printer: Printer, operands: Sequence[SSAValue]) -> None:
    with printer.in_parens():
        printer.print_list(operands, printer.print_ssa_value)


def parse_result(parser: Parser, inferred: Attribute | None = None) -> Attribute:
    """`: type`, which is optional where the type is inferred."""
    if inferred is None:
        parser.parse_punctuation(":")
    elif not parser.parse_optional_punctuation(":"):
        return inferred
    return parser.parse_type()


def print_result(printer: Printer, type: Attribute) -> None:
    printer.print_string(" : ")
    printer.print_attribute(type)
