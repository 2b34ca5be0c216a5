"""Makes a copy into shared memory stop in registers on its way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.core.indexed import var
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, clone, erase, find, remove_dead_code, walk
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.annotations import LOCAL_STAGE
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.support.pipelining import refuse


def _sole_store(block: stir.BlockOp) -> tirx.StoreOp | None:
    """The block's one write, if that stores a scalar, once, to a buffer that the block does not read."""
    if find(block, tirx.ForOp) or find(block, tirx.WhileOp):
        return None
    read = {root_buffer(load.buffer) for load in find(block, tirx.LoadOp)}
    match [op for op in walk(block) if tirx.is_write(op)]:
        case [tirx.StoreOp(lanes=0) as store] if root_buffer(store.buffer) not in read:
            return store
    return None


def _own_loops(block: stir.BlockOp) -> list[tirx.ForOp]:
    """The loops of constant length that hold the block and nothing else, outermost first."""
    nest: list[tirx.ForOp] = []
    for op in ancestors(block):
        if not isinstance(op, tirx.ForOp) or len(op.body.ops) > 1 or not op.is_canonical or op.stop.terms:
            break
        nest.insert(0, op)
    return nest


def _stage(block: stir.BlockOp, store: tirx.StoreOp) -> None:
    nest = _own_loops(block)
    top = nest[0] if nest else block
    emitter = Emitter.before(top)
    name = f"{name_of(store.buffer)}_local"
    shape = [loop.stop for loop in nest]
    stage = emitter.value(tirx.AllocOp.get(name, buffers.dtype_of(store.buffer), shape, "local"))

    values: dict[SSAValue, SSAValue] = {}
    copies: dict[Operation, Operation] = {}
    emitter.add(clone(top, values, copies))
    first_block = cast(stir.BlockOp, copies[block])
    first_block.rename(f"{block.label}_local")
    edits.set_attributes(first_block, {})
    for order in find(first_block, stir.OrderOp):
        erase(order)
    cast(tirx.StoreOp, copies[store]).retarget(stage, [var(values[loop.value]).expr for loop in nest])

    staged = Emitter.before(store).value(tirx.LoadOp.get(stage, [loop.var.expr for loop in nest]))
    edits.set_operand(store, 1, staged)
    remove_dead_code(block)


@dataclass
class _Stage(OpPattern[stir.BlockOp]):
    root = stir.BlockOp
    strict: bool

    def rewrite(self, op: stir.BlockOp, rewriter: PatternRewriter) -> None:
        if edits.pop_attribute(op, LOCAL_STAGE) is None:
            return
        store = _sole_store(op)
        if store is None:
            problem = XtirError("it must make one store, to a buffer that it does not read", op)
            refuse(problem, f'block "{op.label}" cannot have a local stage', self.strict)
        else:
            _stage(op, store)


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
