"""The `gpux` dialect: what the threads of a GPU do together, on any kind of GPU."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Attribute, Dialect, Operation

from xtir.dialects.core.traits import CallArgument, Convergent, OpaqueOp
from xtir.dialects.gpux.base import GpuOp
from xtir.dialects.gpux.hopper import (
    SYNCHRONIZING,
    AsyncFenceOp,
    BulkCopyOp,
    MbarrierArriveOp,
    MbarrierInitOp,
    MbarrierOp,
    MbarrierWaitOp,
    SynchronizingOp,
    WarpgroupCommitOp,
    WarpgroupFenceOp,
    WarpgroupMmaOp,
    WarpgroupWaitOp,
)
from xtir.dialects.gpux.threads import (
    BLOCK_AXES,
    MMA_TYPES,
    SHARED_ALIGNMENT,
    SHUFFLE_CALLS,
    THREAD_AXES,
    WARP_SIZE,
    AllreduceOp,
    AsyncCopyOp,
    BarrierOp,
    CommitGroupOp,
    LdMatrixOp,
    LoadMarkOp,
    MmaOp,
    ReadOnlyOp,
    ShuffleOp,
    WaitGroupOp,
)
from xtir.dialects.kernels.launch import LaunchOp
from xtir.dialects.support.errors import XtirError

__all__ = [
    "AllreduceOp", "AsyncCopyOp", "AsyncFenceOp", "BLOCK_AXES", "BarrierOp", "BulkCopyOp", "CommitGroupOp",
    "GpuOp", "LdMatrixOp", "LoadMarkOp", "MMA_TYPES", "MbarrierArriveOp", "MbarrierInitOp", "MbarrierOp",
    "MbarrierWaitOp", "MmaOp", "ReadOnlyOp", "SHARED_ALIGNMENT", "ShuffleOp", "SynchronizingOp",
    "THREAD_AXES", "WARP_SIZE", "WaitGroupOp", "WarpgroupCommitOp", "WarpgroupFenceOp", "WarpgroupMmaOp",
    "WarpgroupWaitOp", "CALLS", "GPUX", "from_call", "is_block_barrier", "is_collective",
]  # fmt: skip

CALLS: dict[str, type[GpuOp | LaunchOp]] = {
    "tvm_storage_sync": BarrierOp,
    **dict.fromkeys(SHUFFLE_CALLS.values(), ShuffleOp),
    "thread_allreduce": AllreduceOp,
    "warp_ldmatrix": LdMatrixOp,
    "warp_mma": MmaOp,
    "ptx_async_copy": AsyncCopyOp,
    "ptx_ldg32": ReadOnlyOp,
    "ptx_commit_group": CommitGroupOp,
    "ptx_wait_group": WaitGroupOp,
    "warpgroup_mma": WarpgroupMmaOp,
    "bulk_copy": BulkCopyOp,
    **{kind.CALL: kind for kind in SYNCHRONIZING},
    "call_kernel": LaunchOp,
}
"""The ops, by their names in TVMScript."""


def from_call(name: str, arguments: Sequence[CallArgument], result: Attribute | None) -> OpaqueOp:
    """The op for one of `CALLS`. `result` is the type that the caller expects, if it uses the value."""
    op = CALLS[name].from_call(name, arguments)
    if op is None:
        raise XtirError(f"{name} takes {CALLS[name].TAKES}")
    if result is not None and tuple(op.result_types) != (result,):
        given = "the type of its value" if op.results else "nothing"
        op.erase()
        raise XtirError(f"{name} gives {given}")
    return op


def is_block_barrier(op: object) -> bool:
    return isinstance(op, BarrierOp) and not op.is_for_warp


def is_collective(op: Operation) -> bool:
    return op.has_trait(Convergent)


GPUX = Dialect("gpux", [kind for kind in dict.fromkeys(CALLS.values()) if kind is not LaunchOp])
