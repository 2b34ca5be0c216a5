"""Places the fences and the waits that the products of warpgroups need."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import gpux, tirx
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, find, is_statement, users, walk
from xtir.passes.analysis.accesses import Analysis, users_of
from xtir.passes.analysis.dependence import may_meet
from xtir.passes.analysis.threads import LaunchNest
from xtir.passes.manager.base import FunctionPass


def _only_multiplies(statement: Operation) -> bool:
    for op in walk(statement):
        if isinstance(op, tirx.StoreOp):
            is_part = isinstance(op.value.owner, gpux.WarpgroupMmaOp)
        elif isinstance(op, tirx.LoadOp):
            is_part = all(isinstance(user, gpux.WarpgroupMmaOp) for user in users(op.value))
        else:
            is_part = not is_statement(op) or isinstance(op, tirx.ForOp | tirx.OpaqueAccessOp)
        if not is_part:
            return False
    return True


def _stretch(product: gpux.WarpgroupMmaOp, kernel: LaunchNest) -> tuple[Operation, Operation]:
    """The first and the last op of the products that start together with this one."""
    loops: list[Operation] = []
    for outer in ancestors(product):
        if outer in kernel.loops or not _only_multiplies(outer):
            break
        loops.append(outer)
    if loops:
        return loops[-1], loops[-1]
    first: Operation = product
    if isinstance(load := product.c.owner, tirx.LoadOp) and load.parent is product.parent:
        first = load
    return first, product.result.get_user_of_unique_use() or product


def _factors(products: list[gpux.WarpgroupMmaOp]) -> list[SSAValue]:
    return list(dict.fromkeys(buffer for op in products for buffer in (op.a, op.b)))


def _is_stored_by_threads(buffer: SSAValue) -> bool:
    return any(isinstance(op, tirx.StoreOp) for op in users_of(buffer))


def _can_run_on(first: Operation, last: Operation, kernel: LaunchNest) -> bool:
    """Whether the products may still run during the next iteration of their loop, up to its own.

    Bulk copies come after a barrier. So all warps have waited for the products of the iteration before.
    """
    loop = first.parent_op()
    if not isinstance(loop, tirx.ForOp) or loop in kernel.loops:
        return False
    statements = list(loop.body.ops)
    own = statements[statements.index(first) : statements.index(last) + 1]
    products = [op for statement in own for op in find(statement, gpux.WarpgroupMmaOp)]
    if products != find(loop, gpux.WarpgroupMmaOp) or any(map(_is_stored_by_threads, _factors(products))):
        return False
    analysis = Analysis(loop)
    sums = [store.operands[0] for store in users(*(product.result for product in products))]
    mine = [access for access in analysis.accesses(*own) if access.buffer in (*sums, *_factors(products))]
    for other in analysis.accesses(loop):
        for access in mine:
            if other in mine or other.buffer is not access.buffer or not (access.writes or other.writes):
                continue
            if access.writes or other.before(access) or may_meet(access, other, analysis.depth(loop) + 1):
                return False
    return True


def _inject(kernel: LaunchNest) -> None:
    products = find(kernel.root, gpux.WarpgroupMmaOp)
    if not products or find(kernel.root, gpux.WarpgroupWaitOp):
        return
    if any(map(_is_stored_by_threads, _factors(products))):
        for barrier in filter(gpux.is_block_barrier, walk(kernel.root)):
            Emitter.before(barrier).add(gpux.AsyncFenceOp())
    for first, last in dict.fromkeys(_stretch(product, kernel) for product in products):
        runs_on = _can_run_on(first, last, kernel)
        Emitter.before(first).add(gpux.WarpgroupFenceOp())
        emitter = Emitter.after(last)
        emitter.add(gpux.WarpgroupCommitOp())
        emitter.add(gpux.WarpgroupWaitOp.get(1 if runs_on else 0))
        if runs_on:
            loop = first.parent_op()
            assert loop is not None
            Emitter.after(loop).add(gpux.WarpgroupWaitOp.get(0))


@dataclass(frozen=True)
class InjectWarpgroupSync(FunctionPass):
    """Puts a fence before each nest of `gpux.warpgroup_mma`, and a commit and a wait after it.

    In a loop, the wait is for the products of the iteration before, if only bulk copies write the factors,
    later in the loop and to other tiles, and nothing else there uses the sums. If threads store the factors,
    each barrier gets a `gpux.async_fence`. A kernel that has a wait already stays as it is. Runs after
    `thread-sync`.
    """

    name = "inject-warpgroup-sync"

    def run(self, function: FuncOp) -> None:
        if find(function, gpux.WarpgroupMmaOp):
            for kernel in LaunchNest.all(function, self.name):
                _inject(kernel)
