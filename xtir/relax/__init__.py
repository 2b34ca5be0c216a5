"""Relax under TVM's names: its values and types, its passes, and running a compiled module."""

from xtir.passes.graph_pipeline import get_pipeline, register_pipeline
from xtir.passes.manager.module import Function
from xtir.relax import distributed, op, transform
from xtir.relax.block_builder import BlockBuilder
from xtir.relax.vm import VirtualMachine, build
from xtir.script.ir_builder.relax.annotations import Shape as ShapeType
from xtir.script.ir_builder.relax.annotations import Tensor as TensorType
from xtir.script.ir_builder.relax.annotations import Tuple as TupleType
from xtir.script.ir_builder.relax.expr import Constant, Expr, Var, VarBinding, const

__all__ = [
    "BlockBuilder", "Constant", "Expr", "Function", "ShapeType", "TensorType", "TupleType", "Var",
    "VarBinding", "VirtualMachine", "build", "const", "distributed", "get_pipeline", "op",
    "register_pipeline", "transform",
]  # fmt: skip
