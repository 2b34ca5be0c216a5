"""The LLVM intrinsic, or the inline PTX, behind each op of the `nvvm` dialect."""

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


def _wgmma(op: nvvm.WgmmaOp) -> str:
    """The sums are the first operands of the text, and the descriptors follow."""
    count = len(op.operands) - 2
    factors = op.type_a.data
    shape = "m{}n{}k{}".format(*op.shape.data)
    sums = ", ".join(f"${number}" for number in range(count))
    operands = f"{{{sums}}}, ${count}, ${count + 1}, adds"
    if factors == "s8":
        types = "s32.s8.s8"
    else:
        types = f"f32.{factors}.{factors}"
        operands += f", 1, 1, {int(op.layout_a.data == 'col')}, {int(op.layout_b.data == 'row')}"
    instruction = f"wgmma.mma_async.sync.aligned.{shape}.{types} {operands};"
    return f"{{\n.reg .pred adds;\nsetp.ne.b32 adds, 1, 0;\n{instruction}\n}}"


def _bulk_copy(op: nvvm.BulkCopyOp) -> str:
    rank = len(op.operands) - 3
    corner = ", ".join(f"${2 + axis}" for axis in range(rank))
    opcode = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    return f"{opcode} [$0], [$1, {{{corner}}}], [${2 + rank}];"


_FIXED_TEXTS: dict[type[Operation], str] = {
    nvvm.WgmmaFenceOp: "wgmma.fence.sync.aligned;",
    nvvm.WgmmaCommitOp: "wgmma.commit_group.sync.aligned;",
    nvvm.ProxyFenceOp: "fence.proxy.async;",
    nvvm.MbarrierInitOp: "mbarrier.init.shared::cta.b64 [$0], $1;",
    nvvm.MbarrierArriveOp: "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
    nvvm.MbarrierWaitOp: (
        "{\n.reg .pred ended;\nagain:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 ended, [$0], $1;\n@!ended bra again;\n}"
    ),
}


def inline_ptx_of(op: nvvm.HopperOp) -> tuple[str, str]:
    """The text and its constraints. LLVM has no intrinsic for a `wgmma`, and needs none for the rest."""
    constraints = [nvvm.constraint_of(type) for type in op.operand_types]
    if isinstance(op, nvvm.WgmmaOp):
        text = _wgmma(op)
        outputs = [f"={letter}" for letter in constraints[2:]]
        constraints = [*outputs, *constraints[:2], *map(str, range(len(outputs)))]
    elif isinstance(op, nvvm.BulkCopyOp):
        text = _bulk_copy(op)
    elif isinstance(op, nvvm.WgmmaWaitOp):
        text = f"wgmma.wait_group.sync.aligned {op.group.value.data};"
    else:
        text = _FIXED_TEXTS[type(op)]
    return text, ",".join([*constraints, "~{memory}"])
