"""Builds primitive functions: `from xtir.script.ir_builder import tirx as T`."""

import re
from typing import Any

from xtir.dialects.support.errors import did_you_mean
from xtir.script.ir_builder.ir import meta_var
from xtir.script.ir_builder.tirx import buffers as _buffers
from xtir.script.ir_builder.tirx import calls as _calls
from xtir.script.ir_builder.tirx import elements as _elements
from xtir.script.ir_builder.tirx import lanes as _lanes
from xtir.script.ir_builder.tirx import operators as _operators
from xtir.script.ir_builder.tirx import reducers as _reducers
from xtir.script.ir_builder.tirx import statements as _statements
from xtir.script.ir_builder.tirx.llvm_calls import NAMES as _LLVM_CALLS

_BUFFERS = "Buffer handle arg match_buffer decl_buffer alloc_local alloc_shared bind"
_ELEMENTS = "buffer_store masked_load masked_store prefetch"
_CALLS = "call_extern address_of tvm_access_ptr isnullptr tvm_storage_sync call_ffi_kernel"
_STATEMENTS = (
    "prim_func func_name func_attr serial parallel vectorized unroll thread_binding grid sblock axis where "
    "reads writes sblock_attr init If Then Else While Assert check_index evaluate assume static_assert "
    "attr Range func_ret frame_scope block_name_suffix_context undef break_loop continue_loop "
    "start_profile_intrinsic end_profile_intrinsic launch_thread env_thread"
)
_NAMES: dict[str, Any] = {
    **_operators.NAMES,
    **{name: getattr(_buffers, name) for name in _BUFFERS.split()},
    **{name: getattr(_statements, name) for name in _STATEMENTS.split()},
    **{name: getattr(_elements, name) for name in _ELEMENTS.split()},
    **{name: _calls.intrinsic(name) for name in _calls.INTRINSICS},
    **{name: getattr(_calls, name) for name in _CALLS.split()},
    **{name: _calls.Family(name) for name in ("cuda", "ptx_legacy", "s_tir")},
    "comm_reducer": _reducers.CommReducer,
    "tvm_thread_allreduce": _reducers.Allreduce,
    "index_argument": _calls.IndexArgument,
    "tvm_warp_activemask": lambda: _operators.NAMES["uint32"](0xFFFFFFFF),
    "call_pure_extern": _calls.call_extern,
    "type_annotation": str,
    **_LLVM_CALLS,
    "meta_var": meta_var,
    "func_gen": _operators.func_gen,
    "sblock_alloc_buffer": _buffers.decl_buffer,
    "alloc_buffer": _buffers.decl_buffer,
    "local_scalar": _buffers.LocalScalar,
    "alloc_scalar": _buffers.LocalScalar,
    "Ramp": _lanes.make_ramp,
    "ramp": _lanes.make_ramp,
    "Bind": _buffers.bind,
    "Break": _statements.break_loop,
    "Continue": _statements.continue_loop,
    # The spellings of earlier TVM releases.
    "buffer": _buffers.Buffer,
    "block": _statements.sblock,
    "block_attr": _statements.sblock_attr,
}
globals().update(_NAMES)
__all__ = sorted(_NAMES)  # pyright: ignore[reportUnsupportedDunderAll]


_NOT_SUPPORTED = {
    "calls other than T.call_extern are": r"(tvm_)?call_.*|Call|llvm_.*|tvm_stack_.*",
    "early returns are": r"Return|ret|thread_return",
    "this GPU intrinsic is": r"(tvm|ptx|cuda|metal|simdgroup|mma|cooperative_tensor)(_.*)?"
    r"|device_entry|(cta|warp|warpgroup|thread|lane|cluster)(_id.*)?|dp4a",
    "it is": r"LetStmt|allocate(_const)?|realize|vscale|get_active_lane_mask|index_map|iter_var|Ptr|ptr",
}
"""Names that TVM has, by what they are for."""


def __getattr__(name: str) -> Any:
    for subject, pattern in _NOT_SUPPORTED.items():
        if re.fullmatch(pattern, name):
            raise AttributeError(f"T.{name} cannot be used: {subject} not supported")
    raise AttributeError(f"T.{name} does not exist{did_you_mean(name, _NAMES)}")
