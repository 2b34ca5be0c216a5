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
            sized = ".s" * (len(op.operands) > 2)
            return f"cp.async.{op.modifier.data}.shared.global.{op.size.value.data}{sized}", []
        case nvvm.WaitOp():
            return "cp.async.wait.group", [op.n.value.data]
        case nvvm.LdMatrixOp():
            return f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * (op.layout.data == 'col')}.b16.p3", []
        case nvvm.MmaOp():
            sums = "f32.f32" if op.operands[-1].type == f32 else "f16.f16"
            return (
                f"mma.m16n8k{op.shape.data[2]}.row.col.{sums if op.type_a.data == 'f16' else op.type_a.data}",
                [],
            )
    return op.name.removeprefix("nvvm."), []
