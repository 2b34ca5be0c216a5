"""The cells of the `plan` dialect: memory whose size a branch, a loop or data decides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import IndexType, IntAttr, UnitAttr
from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import Syntax, parse_value, reader
from xtir.dialects.index import Expr
from xtir.dialects.relax.syntax import parse_operands, parse_result, print_operands
from xtir.dialects.support.dtypes import INDEX, DType


@irdl_attr_definition
class CellType(Data[int], TypeAttribute):
    """`!plan.cell<2>`: memory that can grow, with the extents of that many axes."""

    name = "plan.cell"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> int:
        with parser.in_angle_brackets():
            return parser.parse_integer(allow_boolean=False, allow_negative=False)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


def rank_of(cell: SSAValue) -> int:
    if not isinstance(cell.type, CellType):
        raise VerifyException(f"expected a cell, found {cell.type}")
    return cell.type.data


@irdl_op_definition
class CellOp(IRDLOperation):
    """A cell whose extents are zero. It lasts to the end of its block.

    %c = plan.cell : !plan.cell<2>
    """

    name = "plan.cell"
    result = result_def(CellType)
    assembly_format = "attr-dict `:` type($result)"

    @classmethod
    def get(cls, rank: int) -> Self:
        return cls.create(result_types=[CellType(rank)])


def _require_own(cell: SSAValue) -> None:
    if not isinstance(cell.owner, CellOp):
        raise VerifyException("the cell of a result can only be given its shape")


@irdl_op_definition
class PlaceOp(buffers.ShapeOp):
    """Gives a cell this shape, and gives its memory, which is valid until it is placed or swapped again.

        %y = plan.place keep %c[%n, 64] : memref<?x64xf32>

    With `keep`, the bytes that it had stay at its start.
    """

    name = "plan.place"
    keep = opt_prop_def(UnitAttr)
    result = result_def()
    FIXED: ClassVar[int] = 1

    @classmethod
    def get(cls, cell: SSAValue, dtype: DType, shape: Sequence[Expr], keep: bool = False) -> Self:
        op = cls.make(shape, [cell], [buffers.buffer_type(dtype, shape)])
        op.keep = UnitAttr() if keep else None
        return op

    @property
    def cell(self) -> SSAValue:
        return self.operands[0]

    def verify_op(self) -> None:
        if rank_of(self.cell) != len(self.shape):
            raise VerifyException(f"{len(self.shape)} extents are given for {self.cell.type}")
        if self.keep is not None:
            _require_own(self.cell)
        self.verify_shape()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        keep = parser.parse_optional_keyword("keep")
        cell = parse_value(parser)
        op = cls.make(reader(parser).exprs(), [cell], [parse_result(parser)])
        op.keep = None if keep is None else UnitAttr()
        return op

    def print(self, printer: Printer) -> None:
        word = " " if self.keep is None else " keep "
        Syntax(printer).write(word, self.cell, self.shape, " : ", self.result.type)


@irdl_op_definition
class ExtentOp(IRDLOperation):
    """An extent that a cell has now.

    %n = plan.extent %c[0]
    """

    name = "plan.extent"
    cell = operand_def(CellType)
    axis = prop_def(IntAttr)
    result = result_def(IndexType)

    @classmethod
    def get(cls, cell: SSAValue, axis: int) -> Self:
        return cls.create(operands=[cell], result_types=[INDEX], properties={"axis": IntAttr(axis)})

    def verify_(self) -> None:
        _require_own(self.cell)
        if not 0 <= self.axis.data < rank_of(self.cell):
            raise VerifyException(f"{self.cell.type} has no axis {self.axis.data}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        cell = parse_value(parser)
        with parser.in_square_brackets():
            return cls.get(cell, parser.parse_integer(allow_boolean=False))

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(" ", self.cell, f"[{self.axis.data}]")


@irdl_op_definition
class SwapOp(IRDLOperation):
    """Two cells exchange their memory and their extents.

    plan.swap(%a, %b)
    """

    name = "plan.swap"
    first = operand_def(CellType)
    second = operand_def(CellType)

    def verify_(self) -> None:
        for cell in self.operands:
            _require_own(cell)
        if self.first.type != self.second.type:
            raise VerifyException("the two cells must have one rank")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(operands=parse_operands(parser))

    def print(self, printer: Printer) -> None:
        print_operands(printer, self.operands)
