"""Makes the caller pass a weight in the layout that a kernel would first copy it into."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax, stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.executor import execute
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, erase, find, free_values, replace_value
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Analysis, is_temporary, users_of
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import GraphPass, Graphs

_MARK = "meta_schedule.layout_rewrite_preproc"


def _ends(block: stir.BlockOp, kernel: FuncOp) -> tuple[Operation, SSAValue, SSAValue]:
    """The statement of the function that the block is in, the parameter that it reads, and the copy."""
    nest = kernel.body.block.find_ancestor_op_in_block(block)
    assert nest is not None
    accesses = Analysis(kernel).accesses(nest)
    reads = {access.buffer for access in accesses if not access.writes}
    writes = {access.buffer for access in accesses if access.writes}
    if len(reads) == len(writes) == 1 and all(map(buffers.is_buffer, free_values(nest))):
        (weight,) = reads
        (copy,) = writes
        alone = weight in kernel.args and all(map(nest.is_ancestor, users_of(weight)))
        filled_once = not any(tirx.is_write(op) and not nest.is_ancestor(op) for op in users_of(copy))
        shaped = not any(e.terms for buffer in (weight, copy) for e in buffers.shape_of(buffer))
        if alone and filled_once and shaped and is_temporary(copy):
            return nest, weight, copy
    raise XtirError(
        f'block "{block.label}" has the annotation {_MARK}, so its loops must only fill a temporary '
        "from a parameter of constant shape that has no other use",
        block,
    )


def _rewritten(
    values: relax.Array, nest: Operation, weight: SSAValue, copy: SSAValue, skip: bool
) -> relax.Array:
    result = np.zeros([e.offset for e in buffers.shape_of(copy)], buffers.dtype_of(copy).numpy)
    if not skip:
        alone = FuncOp("rewrite", ([weight.type, copy.type], []))
        alone.body.block.add_ops([clone(nest, dict(zip((weight, copy), alone.args))), ReturnOp()])
        execute(alone, values.require(), result)
    return relax.Array.copy_of(result)


@dataclass
class _Remove(OpPattern[stir.BlockOp]):
    root = stir.BlockOp
    kernel: FuncOp
    calls: list[relax.CallTIROp]
    skip_tensor_rewrite: bool

    def rewrite(self, op: stir.BlockOp, rewriter: PatternRewriter) -> None:
        if _MARK not in op.attributes or not self.kernel.is_ancestor(op):
            return
        nest, weight, copy = _ends(op, self.kernel)
        for call in self.calls:
            number = next(n for parameter, n in call.placed(self.kernel) if parameter.value is weight)
            if number >= len(call.operands) or (array := relax.array_of(call.operands[number])) is None:
                raise XtirError(
                    f"{name_of(weight)} changes its layout, so this call must pass a constant", call
                )
            constant = relax.ConstantOp.get(_rewritten(array, nest, weight, copy, self.skip_tensor_rewrite))
            old = call.operands[number]
            edits.set_operand(call, number, Emitter.before(call).value(constant))
            if old.first_use is None and isinstance(old.owner, Operation):
                erase(old.owner)
        erase(nest)
        alloc = copy.owner
        assert isinstance(alloc, Operation)
        type = buffers.buffer_type(buffers.dtype_of(copy), buffers.shape_of(copy))
        replace_value(copy, edits.set_type(weight, type))
        erase(alloc)
        function.update_signature(self.kernel)


@dataclass(frozen=True)
class RemoveWeightLayoutRewriteBlock(GraphPass):
    """Removes each block that packs a weight: one annotated `meta_schedule.layout_rewrite_preproc`.

    The parameter takes the shape of the packed copy, so the signature changes. The constants that Relax
    functions pass for it are packed now. With `skip-tensor-rewrite` they become zeros, which serves for
    timing alone.
    """

    name = "remove-weight-layout-rewrite-block"
    skip_tensor_rewrite: bool = False

    def run(self, graphs: Graphs) -> None:
        calls = [call for graph in graphs.graphs for call in find(graph, relax.CallTIROp)]
        for name, kernel in graphs.functions.items():
            if function.PLAN in kernel.attributes:
                raise XtirError(f"{self.name} must run before lower-to-plan", kernel)
            if function.is_primitive(kernel):
                own = [call for call in calls if call.callee.data == name]
                apply_patterns(kernel, _Remove(kernel, own, self.skip_tensor_rewrite))
