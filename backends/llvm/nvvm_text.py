"""The LLVM intrinsic behind each op of the `nvvm` dialect."""

from __future__ import annotations

from xdsl.dialects.builtin import f32
from xdsl.ir import Operation

from xtir.dialects import nvvm


def intrinsic_of(op: Operation) -> tuple[str, list[int]]:
    """Its name after `llvm.nvvm.`, and the i32 constants that follow the op's operands."""
    match op:
        case nvvm.BarrierOp():
            return "barrier.cta.sync.aligned.all", [0]
        case nvvm.ShuffleOp():
            return f"shfl.sync.{op.kind.data}.{op.results[0].type}", []
        case nvvm.AsyncCopyOp():
            name = f"cp.async.{op.modifier.data}.shared.global.{op.size.value.data}"
            has_source_size = len(op.operands) > 2
            return (f"{name}.s" if has_source_size else name), []
        case nvvm.WaitOp():
            return "cp.async.wait.group", [op.n.value.data]
        case nvvm.LdMatrixOp():
            layout = ".trans" if op.layout.data == "col" else ""
            return f"ldmatrix.sync.aligned.m8n8.x4{layout}.b16.p3", []
        case nvvm.MmaOp():
            types = op.type_a.data
            if types == "f16":
                types = "f32.f32" if op.operands[-1].type == f32 else "f16.f16"
            rows, columns, depth = op.shape.data
            return f"mma.m{rows}n{columns}k{depth}.row.col.{types}", []
    return op.name.removeprefix("nvvm."), []
