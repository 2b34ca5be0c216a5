"""The `llvmx` dialect: the LLVM instructions that xDSL's `llvm` dialect lacks, or refuses on vectors.

Each op has the operands and the meaning of its LLVM instruction.
"""

from __future__ import annotations

from typing import ClassVar, Self

from xdsl.dialects.builtin import IntegerAttr, StringAttr, VectorType, i1
from xdsl.dialects.llvm import LLVMPointerType
from xdsl.ir import Attribute, Data, Dialect, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.support import dtypes


@irdl_attr_definition
class PointersType(Data[int], TypeAttribute):
    """A vector of pointers: `!llvmx.pointers<16>`."""

    name = "llvmx.pointers"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> int:
        with parser.in_angle_brackets():
            return parser.parse_integer(allow_negative=False)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class InstructionOp(IRDLOperation):
    """Written as `dialect.name(%a, %b) <{properties}> : (types) -> type`."""

    PROBLEM: ClassVar[str]

    def require(self, is_well_typed: bool) -> None:
        if not is_well_typed:
            raise VerifyException(self.PROBLEM)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_op_args_list()
        properties = parser.parse_optional_properties_dict()
        parser.parse_punctuation(":")
        start = parser.pos
        signature = parser.parse_function_type()
        values = parser.resolve_operands(operands, signature.inputs.data, start)
        return cls.create(operands=values, result_types=signature.outputs.data, properties=properties)

    def print(self, printer: Printer) -> None:
        printer.print_operands(self.operands)
        if self.properties:
            printer.print_string(" <")
            printer.print_attr_dict(self.properties)
            printer.print_string(">")
        printer.print_string(" : ")
        printer.print_operation_type(self)


class _PureInstruction(InstructionOp):
    result = result_def()
    traits = traits_def(Pure())

    def is_well_typed(self, result: Attribute, *operands: Attribute) -> bool:
        raise NotImplementedError

    def verify_(self) -> None:
        self.require(self.is_well_typed(self.result.type, *self.operand_types))


@irdl_op_definition
class FCmpOp(_PureInstruction):
    """Compares floats, or vectors of them. The predicates are numbered as in `arith.cmpf`."""

    name = "llvmx.fcmp"
    lhs = operand_def()
    rhs = operand_def()
    predicate = prop_def(IntegerAttr)
    PROBLEM: ClassVar[str] = "the operands must have one type, and the result an i1 for each lane"

    def is_well_typed(self, result: Attribute, *operands: Attribute) -> bool:
        return operands[0] == operands[1] and result == dtypes.vector(i1, dtypes.lanes(operands[0]))


@irdl_op_definition
class SelectOp(_PureInstruction):
    """Chooses between two values, lane by lane."""

    name = "llvmx.select"
    condition = operand_def()
    if_true = operand_def()
    if_false = operand_def()
    PROBLEM: ClassVar[str] = (
        "the choices must have the type of the result, and the condition an i1 for each lane"
    )

    def is_well_typed(self, result: Attribute, *operands: Attribute) -> bool:
        return operands == (dtypes.vector(i1, dtypes.lanes(result)), result, result)


@irdl_op_definition
class ExtractElementOp(_PureInstruction):
    """One lane of a vector."""

    name = "llvmx.extractelement"
    vector = operand_def(VectorType)
    position = operand_def()
    PROBLEM: ClassVar[str] = "the result must have the type of a lane"

    def is_well_typed(self, result: Attribute, *operands: Attribute) -> bool:
        return dtypes.element(operands[0]) == result


@irdl_op_definition
class ConvertOp(_PureInstruction):
    """A conversion of a scalar or of each lane, by the name of its LLVM instruction, such as "uitofp"."""

    name = "llvmx.convert"
    operand = operand_def()
    instruction = prop_def(StringAttr)
    PROBLEM: ClassVar[str] = "the instruction must be a conversion between types of one length"
    INSTRUCTIONS: ClassVar[tuple[str, ...]] = (
        "trunc",
        "zext",
        "sext",
        "fptrunc",
        "fpext",
        "sitofp",
        "uitofp",
    )

    def is_well_typed(self, result: Attribute, *operands: Attribute) -> bool:
        keeps_lanes = dtypes.lanes(result) == dtypes.lanes(operands[0])
        return self.instruction.data in self.INSTRUCTIONS and keeps_lanes


@irdl_op_definition
class GetElementPtrOp(_PureInstruction):
    """The addresses of elements at a vector of offsets from one pointer."""

    name = "llvmx.getelementptr"
    base = operand_def(LLVMPointerType)
    offsets = operand_def(VectorType)
    elem_type = prop_def()
    PROBLEM: ClassVar[str] = "the result must have a pointer for each offset"

    def is_well_typed(self, result: Attribute, *operands: Attribute) -> bool:
        return result == PointersType(dtypes.lanes(operands[1]))


LLVMX = Dialect("llvmx", [FCmpOp, SelectOp, ExtractElementOp, ConvertOp, GetElementPtrOp], [PointersType])
