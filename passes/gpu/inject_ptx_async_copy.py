"""Lets copies from global to shared memory run in the background."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects import buffers, edits, gpux, scalar, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.rewriting import erase, find, move, walk
from xtir.dialects.tirx.control import yielded
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.dependence import may_carry
from xtir.passes.analysis.threads import LaunchNest, is_aligned_vector
from xtir.passes.gpu.support.memory import declared_in
from xtir.passes.infrastructure import FunctionPass, require_flat, require_lowered
from xtir.passes.pipelining import ASYNC, COMMITTED

COPY_BYTES = (4, 8, 16)


def source_of(value: SSAValue) -> tirx.LoadOp | None:
    """The load, if `value` is used once, and is what that gives, or under a condition that or else zero."""
    if not value.has_one_use():
        return None
    if isinstance(branch := value.owner, tirx.IfOp):
        other = scalar.constant_value(yielded(branch.else_body))
        plain = len(branch.then_body.ops) == 2 and not any(map(tirx.is_write, walk(branch)))
        value = yielded(branch.then_body)
        if not (plain and repr(other) in ("0", "0.0") and branch.is_ancestor(value.owner)):
            return None
    return value.owner if isinstance(value.owner, tirx.LoadOp) and value.owner.mask is None else None


def _can_be_late(store: tirx.StoreOp, scope: tirx.ForOp, kernel: LaunchNest) -> bool:
    load, target = source_of(store.value), root_buffer(store.buffer)
    if (
        load is None
        or store.mask is not None
        or not (declared_in(kernel, target) and buffers.is_shared(target))
    ):
        return False
    for access in (load, store):
        require_flat(access.buffer, InjectPTXAsyncCopy.name, access)
    source, size = root_buffer(load.buffer), max(store.lanes, 1) * buffers.dtype_of(target).bytes
    return (
        size in COPY_BYTES
        and all(map(is_aligned_vector, (load, store)))
        and not declared_in(kernel, source)
        and not any(tirx.is_write(op) and root_buffer(op.operands[0]) is source for op in walk(kernel.root))
        and [op for op in find(scope, tirx.AccessOp) if root_buffer(op.buffer) is target] == [store]
        and _writes_once(store, scope)
    )


def _writes_once(store: tirx.StoreOp, scope: tirx.ForOp) -> bool:
    """Copies that are under way together land in any order."""
    analysis = Analysis(scope)
    access, depth = analysis.access(store), analysis.depth(scope) + 1
    inner = range(depth, len(access.loops))
    return not any(may_carry(access, access, level) for level in inner) and not any(
        gpux.is_collective(op) for op in walk(scope)
    )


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
            for scope in [loop for loop in find(kernel.root, tirx.ForOp) if ASYNC in loop.attributes][::-1]:
                stores = [store for store in find(scope, tirx.StoreOp) if _can_be_late(store, scope, kernel)]
                for store in stores:
                    edits.set_operand(
                        store, 1, Emitter.before(store).value(gpux.AsyncCopyOp.get(store.value))
                    )
                if stores and COMMITTED not in scope.attributes:
                    end = Emitter(scope.body.add_op, scope.location)
                    end.add(gpux.CommitGroupOp())
                    end.add(gpux.WaitGroupOp.get(0))
                if scope.extent == 1 and scope.value.first_use is None:
                    move(scope.body.ops, Emitter.before(scope))
                    erase(scope)
