"""The `relax` dialect: graphs of operators on whole tensors, with symbolic shapes."""

from xdsl.ir import Dialect

from xtir.dialects.relax import distributed, operators
from xtir.dialects.relax.arrays import Array, ArrayAttr
from xtir.dialects.relax.calls import AnyCall, CallOp, CallTIROp
from xtir.dialects.relax.function import PRIMITIVE, DataflowOp, FuncOp, IfOp, OutputOp, ReturnOp
from xtir.dialects.relax.loops import LoopOp
from xtir.dialects.relax.meshes import MeshAttr
from xtir.dialects.relax.operator import OPERATORS, OperatorOp, emit_operator
from xtir.dialects.relax.packed import CallPackedOp
from xtir.dialects.relax.types import ShapeType, SizeType, TensorType, TupleType
from xtir.dialects.relax.values import (
    AssertOp,
    BindSizesOp,
    ConstantOp,
    ItemOp,
    MatchCastOp,
    SizesOp,
    ToVDeviceOp,
    TupleOp,
    array_of,
    has_effect,
)

__all__ = [
    "OPERATORS", "PRIMITIVE", "RELAX", "AnyCall", "Array", "ArrayAttr", "AssertOp", "CallOp",
    "CallPackedOp", "CallTIROp", "ConstantOp", "DataflowOp", "FuncOp", "IfOp", "ItemOp", "MatchCastOp",
    "OperatorOp", "OutputOp", "ReturnOp", "ShapeType", "SizeType", "SizesOp", "TensorType", "ToVDeviceOp",
    "TupleOp", "TupleType", "array_of", "distributed", "emit_operator", "has_effect", "operators",
    "BindSizesOp", "LoopOp",
]  # fmt: skip

RELAX = Dialect(
    "relax",
    [
        *(FuncOp, ReturnOp, DataflowOp, IfOp, LoopOp, OutputOp, CallOp, CallTIROp, CallPackedOp),
        *(ConstantOp, SizesOp, BindSizesOp, TupleOp, ItemOp, MatchCastOp, ToVDeviceOp, AssertOp),
        *distributed.OPS,
        *(operator.op for operator in OPERATORS.values()),
    ],
    [TensorType, ShapeType, SizeType, TupleType, ArrayAttr, MeshAttr],
)
