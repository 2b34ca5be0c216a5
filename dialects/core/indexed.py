"""The base of the ops that hold index expressions as an attribute over their operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import ClassVar, Self

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, Block, BlockArgument, Data, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, irdl_attr_definition, prop_def, var_operand_def
from xdsl.parser import AttrParser, Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core import edits
from xtir.dialects.core.nodes import new_op
from xtir.dialects.index import LANE, Expr, Var, text
from xtir.dialects.index.expr import variables
from xtir.dialects.index.reader import Reader
from xtir.dialects.support import dtypes
from xtir.dialects.support.names import name_of


def var(value: SSAValue) -> Var:
    """The index variable that stands for `value`."""
    found = vars(value).get("_index_variable")
    if found is None:
        found = vars(value)["_index_variable"] = Var(value)
    return found


@cache
def position(number: int) -> Var:
    """The variable that stands for an op's index operand `number` inside an attribute."""
    return Var(number, serial=number - (1 << 32))


def definition_order(variable: Var) -> tuple[int, ...]:
    """A sort key that puts outer definitions first, so that text does not depend on an op's history."""
    value = variable.value
    if not isinstance(value, SSAValue):
        return (1 << 62, variable.key[1])
    if isinstance(value, BlockArgument):
        block = value.block
        place = (0, value.index)
    else:
        assert isinstance(value.owner, Operation)
        block = value.owner.parent
        place = (1, 0)
        if block is not None:
            place = (1, block.get_operation_index(value.owner))
    depth = 0
    while block is not None:
        block = block.parent_block()
        depth += 1
    return (depth, *place)


def _plain_name(variable: Var) -> str:
    if isinstance(variable.value, SSAValue):
        return name_of(variable.value)
    return str(variable)


def _numbered_name(variable: Var) -> str:
    return "lane" if variable is LANE else f"d{variable.value}"


PLAIN = text.Writer(_plain_name, definition_order, text.PYTHON)


def show(*exprs: Expr) -> str:
    """Expressions as a message shows them."""
    return ", ".join(PLAIN.expr(e)[0] for e in exprs)


@irdl_attr_definition
class ExprsAttr(Data[tuple[Expr, ...]]):
    """Index expressions over numbered operands: `#tirx.exprs<[d0 * 32 + d1, 4]>`."""

    name = "tirx.exprs"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Expr, ...]:
        def variable() -> Var | None:
            name = parser.parse_optional_identifier()
            if name and name[0] == "d" and name[1:].isdecimal():
                return position(int(name[1:]))
            return None

        with parser.in_angle_brackets():
            return tuple(Reader(parser, variable).exprs())

    def print_parameter(self, printer: Printer) -> None:
        writer = text.Writer(_numbered_name, lambda variable: variable.key, text.MLIR)
        printer.print_string(f"<[{', '.join(writer.expr(e)[0] for e in self.data)}]>")


def pack(exprs: Sequence[Expr]) -> tuple[ExprsAttr, list[SSAValue]]:
    """The attribute for some expressions, and the operands that it numbers."""
    used = [v for v in variables(exprs) if v is not LANE]
    mapping = {v: position(n).expr for n, v in enumerate(used)}
    return ExprsAttr(tuple([e.substitute(mapping) for e in exprs])), [v.value for v in used]


class IndexedOp(IRDLOperation):
    """An op whose operands are `fixed` ordinary ones followed by the variables of its expressions."""

    inputs = var_operand_def()
    index_exprs = prop_def(ExprsAttr, prop_name="exprs")

    FIXED: ClassVar[int] = 0

    @property
    def fixed(self) -> int:
        return self.FIXED

    @classmethod
    def make(
        cls,
        exprs: Sequence[Expr],
        operands: Sequence[SSAValue] = (),
        results: Sequence[Attribute] = (),
        properties: Mapping[str, Attribute] | None = None,
        regions: Sequence[Region] = (),
    ) -> Self:
        attribute, used = pack(exprs)
        op = new_op(cls, [*operands, *used], results, {"exprs": attribute, **(properties or {})}, regions)
        op.remember_exprs(exprs)
        return op

    def remember_exprs(self, exprs: Sequence[Expr]) -> None:
        """Say what `exprs` is for the operands and the attribute that the op has now."""
        vars(self)["_unpacked"] = (self._operands, self.properties["exprs"], tuple(exprs))

    @property
    def exprs(self) -> tuple[Expr, ...]:
        """The expressions, over the variables of the operands."""
        attribute = self.properties["exprs"]
        operands = self._operands
        cached = vars(self).get("_unpacked")
        if cached is None or cached[0] is not operands or cached[1] is not attribute:
            assert isinstance(attribute, ExprsAttr)
            mapping = {position(n): var(v).expr for n, v in enumerate(tuple(operands)[self.fixed :])}
            exprs = tuple([e.substitute(mapping) for e in attribute.data])
            cached = vars(self)["_unpacked"] = (operands, attribute, exprs)
        return cached[2]

    def set_exprs(self, exprs: Sequence[Expr]) -> None:
        attribute, used = pack(exprs)
        operands = (*tuple(self._operands)[: self.fixed], *used)
        if operands == self._operands and attribute.data == self.index_exprs.data:
            return
        with edits.modifying(self):
            self.operands = operands
            self.properties["exprs"] = attribute
        self.remember_exprs(exprs)

    @property
    def lanes(self) -> int:
        """The vector length that `lane` ranges over; 0 if the op works on scalars."""
        return 0

    def verify_(self) -> None:
        operands = tuple(self._operands)
        if len(operands) < self.fixed:
            raise VerifyException(f"expected at least {self.fixed} operands")
        for operand in operands[self.fixed :]:
            if not isinstance(dtypes.element(operand.type), IndexType):
                raise VerifyException(f"an operand of an index expression has type {operand.type}, not index")
            if dtypes.lanes(operand.type) not in (0, self.lanes):
                raise VerifyException(f"the index operand of type {operand.type} has the wrong length")
        for used in frozenset().union(*[e.vars for e in self.index_exprs.data]):
            if used is LANE and not self.lanes:
                raise VerifyException("`lane` has a meaning only in an op on vectors")
            if used is not LANE and used.value >= len(operands) - self.fixed:
                raise VerifyException(f"d{used.value} has no operand")
        self.verify_op()

    def verify_op(self) -> None:
        """The checks that are particular to the op."""

    def expect_exprs(self, count: int) -> None:
        if (found := len(self.index_exprs.data)) != count:
            raise VerifyException(f"expected {count} index expressions, found {found}")


def defined_value(parser: Parser, operand: UnresolvedOperand) -> SSAValue:
    values = parser.ssa_values.get(operand.operand_name)
    if values is None or operand.index >= len(values):
        parser.raise_error(f"%{operand.operand_name} is not defined before this use", operand.span)
    return values[operand.index]


def parse_value(parser: Parser) -> SSAValue:
    """An operand that is already defined, so that its type need not be written."""
    return defined_value(parser, parser.parse_unresolved_operand())


def reader(parser: Parser) -> Reader:
    """A parser of expressions over the SSA values that are in scope."""

    def variable() -> Var | None:
        if parser.lexer.input.content.startswith("%", parser.pos):
            return var(parse_value(parser))
        return None

    return Reader(parser, variable)


class Syntax:
    """Prints an op's custom syntax from strings, values and expressions."""

    def __init__(self, printer: Printer) -> None:
        self.printer = printer
        self._values: list[SSAValue] = []
        self._writer = text.Writer(self._placeholder, definition_order, text.MLIR)

    def _placeholder(self, variable: Var) -> str:
        if variable is LANE:
            return "lane"
        if variable.value not in self._values:
            self._values.append(variable.value)
        # The rank comes first because the writer sorts some operands by their text.
        return f"\0{definition_order(variable)}:{self._values.index(variable.value)}\0"

    def _emit(self, marked: str) -> None:
        for number, piece in enumerate(marked.split("\0")):
            if number % 2:
                self.printer.print_ssa_value(self._values[int(piece.rpartition(":")[2])])
            else:
                self.printer.print_string(piece)

    def write(self, *pieces: str | SSAValue | Attribute | Expr | Region | Sequence[Expr]) -> None:
        for piece in pieces:
            match piece:
                case str():
                    self.printer.print_string(piece)
                case SSAValue():
                    self.printer.print_ssa_value(piece)
                case Attribute():
                    self.printer.print_attribute(piece)
                case Expr():
                    self._emit(self._writer.expr(piece)[0])
                case Region():
                    self.printer.print_string(" ")
                    self.printer.print_region(piece, print_entry_block_args=False, print_empty_block=False)
                case _:
                    self._emit(f"[{', '.join(self._writer.expr(e)[0] for e in piece)}]")

    def conditions(self, conditions: Sequence[Expr]) -> None:
        self._emit(self._writer.conditions(conditions)[0])


def parse_body(parser: Parser, arguments: Sequence[Parser.Argument] = ()) -> Region:
    """A region of one block, which may be empty."""
    region = parser.parse_region(arguments)
    if not region.blocks:
        region.add_block(Block())
    return region


def parse_annotations(parser: Parser) -> dict[str, Attribute]:
    found = parser.parse_optional_attr_dict_with_keyword()
    return dict(found.data) if found else {}
