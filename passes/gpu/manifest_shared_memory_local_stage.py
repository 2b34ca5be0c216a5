"""Makes a copy into shared memory stop in registers on its way."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import buffers, edits, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import clone, erase, find, remove_dead_code, walk
from xtir.dialects.tirx.annotations import LOCAL_STAGE
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns
from xtir.passes.pipelining import refuse


@dataclass
class _Stage(OpPattern[stir.BlockOp]):
    root = stir.BlockOp
    strict: bool

    def rewrite(self, op: stir.BlockOp, rewriter: PatternRewriter) -> None:
        if edits.pop_attribute(op, LOCAL_STAGE) is None:
            return
        stores = [inner for inner in walk(op) if tirx.is_write(inner)]
        read = {root_buffer(load.buffer) for load in find(op, tirx.LoadOp)}
        store = stores[0] if len(stores) == 1 and not find(op, tirx.ForOp) + find(op, tirx.WhileOp) else None
        if not isinstance(store, tirx.StoreOp) or store.lanes or root_buffer(store.buffer) in read:
            problem = XtirError("it must make one store, to a buffer that it does not read", op)
            refuse(problem, f'block "{op.label}" cannot have a local stage', self.strict)
            return
        top: Operation = op
        nest: list[tirx.ForOp] = []
        while isinstance(loop := top.parent_op(), tirx.ForOp) and list(loop.body.ops) == [top]:
            if not loop.is_canonical or loop.stop.terms:
                break
            nest.insert(0, top := loop)
        emitter, copies = Emitter.before(top), dict[Operation, Operation]()
        shape, type = [loop.stop for loop in nest], buffers.dtype_of(store.buffer)
        stage = emitter.value(tirx.AllocOp.get(f"{name_of(store.buffer)}_local", type, shape, "local"))
        emitter.add(clone(top, ops=copies))
        first, block = copies[store], copies[op]
        assert isinstance(first, tirx.StoreOp) and isinstance(block, stir.BlockOp)
        first.retarget(stage, [copies[loop].var.expr for loop in nest])  # pyright: ignore[reportAttributeAccessIssue]
        block.rename(f"{op.label}_local")
        block.attributes = {}
        for order in find(block, stir.OrderOp):
            erase(order)
        edits.set_operand(
            store, 1, Emitter.before(store).value(tirx.LoadOp.get(stage, [p.var.expr for p in nest]))
        )
        remove_dead_code(op)


@dataclass(frozen=True)
class ManifestSharedMemoryLocalStage(FunctionPass):
    """Splits the nest of each block with the annotation `tirx.manifest_shared_memory_local_stage` in two.

    The first computes the values into a local buffer, and the second stores them to shared memory. They are
    two statements, so a software pipeline can put other work between them. A block that does not fit is an
    error; without `strict` it is a warning.
    """

    name = "manifest-shared-memory-local-stage"

    strict: bool = True

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Stage(self.strict))
