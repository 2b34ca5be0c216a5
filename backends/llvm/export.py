"""Prints the `llvm` dialect under upstream MLIR's op names alone."""

from __future__ import annotations

from typing import IO

from xdsl.dialects import llvm
from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, ModuleOp, UnregisteredOp, VectorType, i32
from xdsl.ir import Attribute, Operation
from xdsl.printer import Printer
from xdsl.rewriter import Rewriter

from xtir.dialects import llvmx


def _upstream_type(type: Attribute) -> Attribute:
    if isinstance(type, llvmx.PointersType):
        return VectorType(llvm.LLVMPointerType(), [type.data])
    return type


def _upstream(op: Operation) -> Operation:
    """xDSL would not verify these, so they are ops of no dialect."""
    name = op.name.removeprefix("llvmx.")
    properties: dict[str, Attribute] = dict(op.properties)
    if isinstance(op, llvm.CallIntrinsicOp):
        name = f"intr.masked.{op.intrin.data.split('.')[2]}"
        properties = {"alignment": IntegerAttr(1, i32)}
    elif isinstance(op, llvmx.ConvertOp):
        name = op.instruction.data
        properties = {}
    elif isinstance(op, llvmx.GetElementPtrOp):
        properties["rawConstantIndices"] = DenseArrayBase.from_list(i32, [llvm.GEP_USE_SSA_VAL])
        properties["noWrapFlags"] = IntegerAttr(0, i32)
    kind = UnregisteredOp.with_name(f"llvm.{name}")
    return kind.create(
        operands=op.operands, result_types=list(map(_upstream_type, op.result_types)), properties=properties
    )


def print_upstream(module: ModuleOp, output: IO[str]) -> None:
    """In generic form, which both parsers agree on. It changes `module`."""
    for op in list(module.walk()):
        op.attributes = {key: value for key, value in op.attributes.items() if not key.startswith("xtir.")}
        # The operands of the masked intrinsics depend on the version of LLVM, and those of their ops do not.
        masked = isinstance(op, llvm.CallIntrinsicOp) and op.intrin.data.startswith("llvm.masked.")
        if masked or op.name.startswith("llvmx."):
            Rewriter.replace_op(op, _upstream(op))
    Printer(output, print_generic_format=True).print_op(module)
    print(file=output)
