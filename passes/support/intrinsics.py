"""Gives TVM's GPU intrinsics their meaning, in xtir's own ops."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.kernels.rewriting import (
    canonicalize,
    clone,
    erase,
    find,
    inline_view,
    remove_dead_code,
    users,
)
from xtir.dialects.tirx.intrinsics import ASYNC_COPY, WARP_CALLS, WMMA_CALLS
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.cooperation import only_calls_for_a_warp, thread_loops
from xtir.passes.analysis.launching import as_launched, launch_cooperating_threads
from xtir.passes.support import lane_calls
from xtir.passes.support.intrinsic_calls import Call
from xtir.passes.support.wmma_calls import Fragments


def _calls(root: Operation) -> list[tirx.CallOp]:
    known = (*WARP_CALLS, ASYNC_COPY)
    return [op for op in find(root, tirx.CallOp) if op.intrinsic is not None and op.callee.data in known]


def _make_registers(buffer: SSAValue) -> None:
    is_of_warp = buffers.scope_of(buffer) == "warp"
    if not isinstance(buffer.owner, tirx.AllocOp) or not (is_of_warp or buffers.is_per_thread(buffer)):
        return
    for view in users(buffer):
        if isinstance(view, tirx.ViewOp):
            inline_view(view)
    lane_calls.declare_in_threads(lane_calls.to_registers(buffer.owner) if is_of_warp else buffer)


def lower_intrinsics(function: FuncOp) -> None:
    if not _calls(function):
        return
    launch_cooperating_threads(function)
    for loop in filter(only_calls_for_a_warp, thread_loops(function)):
        canonicalize(loop)
        loop.set_kind("launch", loop.axis)
    calls = [Call(op) for op in _calls(function)]
    fragments = Fragments(calls)
    lowerings: dict[str, Callable[[Call], None]] = {
        "tvm_fill_fragment": fragments.fill,
        "tvm_load_matrix_sync": fragments.load,
        "tvm_mma_sync": fragments.multiply,
        "tvm_store_matrix_sync": fragments.store,
        "mma_fill": lane_calls.fill,
        "ptx_ldmatrix": lane_calls.load_matrices,
        "ptx_mma": lane_calls.multiply,
        "mma_store": lane_calls.store,
        ASYNC_COPY: lane_calls.copy,
    }
    of_lanes = [call for call in calls if call.callee not in (*WMMA_CALLS, ASYNC_COPY)]
    given = {
        root_buffer(value): None
        for call in of_lanes
        for value in call.op.operands
        if buffers.is_buffer(value)
    }
    for call in calls:
        if any(result.first_use is not None for result in call.op.results):
            raise call.error("gives no value")
        while isinstance(call.op.prev_op, tirx.OpaqueAccessOp):
            erase(call.op.prev_op)
        lowerings[call.callee](call)
        erase(call.op)
    fragments.finish()
    for buffer in given:
        _make_registers(buffer)
    remove_dead_code(function)


def as_executed(function: FuncOp) -> FuncOp:
    """The function as the reference executor takes it. It is copied if that changes it."""
    if _calls(function):
        function = clone(function)
        lower_intrinsics(function)
    return as_launched(function)
