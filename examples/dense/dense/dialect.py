"""The `dense` dialect: one op for programs, and one for transform scripts."""

from typing import ClassVar

from xdsl.dialects.builtin import FloatAttr, MemRefType, f32
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, prop_def
from xdsl.utils.exceptions import VerifyException

from xtir.plugin import LOOP, SchedOp


@irdl_op_definition
class LayerOp(IRDLOperation):
    """`output = max(input @ weights, 0) / divisor`"""

    name = "dense.layer"
    input = operand_def(MemRefType.constr(f32))
    weights = operand_def(MemRefType.constr(f32))
    output = operand_def(MemRefType.constr(f32))
    divisor = prop_def(FloatAttr.constr(f32))
    assembly_format = (
        "$input `,` $weights `over` $divisor `into` $output attr-dict"
        " `:` type($input) `,` type($weights) `,` type($output)"
    )

    def verify_(self) -> None:
        if any(operand.type.get_num_dims() != 2 for operand in self.operands):
            raise VerifyException("the operands must be matrices")


@irdl_op_definition
class ReverseOp(SchedOp):
    """`dense.reverse %i` in a transform script, and `sch.dense_reverse(i)` in Python."""

    name = "dense.reverse"
    PARAMETERS: ClassVar = {"loop": LOOP}


DENSE = Dialect("dense", [LayerOp, ReverseOp])
