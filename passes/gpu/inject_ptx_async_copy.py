"""Lets copies from global to shared memory run in the background."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects import gpux, stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, find, move, walk
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.async_copies import fits_one_copy, source_of
from xtir.passes.analysis.dependence import may_carry
from xtir.passes.analysis.threads import LaunchNest
from xtir.passes.gpu.support.memory import declared_in
from xtir.passes.manager.base import FunctionPass, require_flat, require_lowered
from xtir.passes.support.pipelining import ASYNC, COMMITTED


def _can_be_late(store: tirx.StoreOp, scope: tirx.ForOp, kernel: LaunchNest) -> bool:
    load = source_of(store.value)
    target = root_buffer(store.buffer)
    if (
        load is None
        or store.mask is not None
        or not declared_in(kernel, target)
        or not buffers.is_shared(target)
    ):
        return False
    require_flat(load.buffer, InjectPTXAsyncCopy.name, load)
    require_flat(store.buffer, InjectPTXAsyncCopy.name, store)
    if not fits_one_copy(load, store) or not _is_read_only_input(root_buffer(load.buffer), kernel):
        return False
    accesses = [op for op in find(scope, tirx.AccessOp) if root_buffer(op.buffer) is target]
    return (
        accesses == [store] and _writes_once(store, scope) and not any(map(gpux.is_collective, walk(scope)))
    )


def _is_read_only_input(buffer: SSAValue, kernel: LaunchNest) -> bool:
    writes = filter(tirx.is_write, walk(kernel.root))
    return not declared_in(kernel, buffer) and not any(root_buffer(op.operands[0]) is buffer for op in writes)


def _writes_once(store: tirx.StoreOp, scope: tirx.ForOp) -> bool:
    """Copies that are under way together land in any order."""
    analysis = Analysis(scope)
    access = analysis.access(store)
    inner_levels = range(analysis.depth(scope) + 1, len(access.loops))
    return not any(may_carry(access, access, level) for level in inner_levels)


def _inject(scope: tirx.ForOp, kernel: LaunchNest) -> None:
    stores = [store for store in find(scope, tirx.StoreOp) if _can_be_late(store, scope, kernel)]
    for store in stores:
        edits.set_operand(store, 1, Emitter.before(store).value(gpux.AsyncCopyOp.get(store.value)))
    if stores and COMMITTED not in scope.attributes:
        end = Emitter(scope.body.add_op, scope.location)
        end.add(gpux.CommitGroupOp())
        end.add(gpux.WaitGroupOp.get(0))
    if scope.extent == 1 and scope.value.first_use is None:
        move(scope.body.ops, Emitter.before(scope))
        erase(scope)


@dataclass(frozen=True)
class InjectPTXAsyncCopy(FunctionPass):
    """Makes `cp.async` of the copies from global to shared memory under the annotation `async_scope`.

    A copy moves 4, 8 or 16 aligned bytes from a buffer that the kernel does not write, and may store zeros
    where a condition fails. Any other stays as it is. `inject-software-pipeline` has placed the waits of its
    stages; any other scope waits at its end. Runs after `vectorize-loop` and `thread-sync`.
    """

    name = "inject-ptx-async-copy"

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {stir.BlockOp: "lower-opaque-block"})
        for kernel in LaunchNest.all(function, self.name):
            for loop in reversed(find(kernel.root, tirx.ForOp)):
                if ASYNC in loop.attributes:
                    _inject(loop, kernel)
