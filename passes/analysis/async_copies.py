"""Recognizes the stores that a GPU can make as asynchronous copies."""

from __future__ import annotations

from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.tirx.control import yielded
from xtir.passes.analysis.threads import is_aligned_vector

_COPY_BYTES = (4, 8, 16)


def _loads_or_gives_zero(branch: tirx.IfOp) -> bool:
    """Whether its first arm is one op that it yields, and the other yields a zero that has no bit set."""
    if len(branch.then_body.ops) != 2 or any(map(tirx.is_write, walk(branch))):
        return False
    otherwise = scalar.constant_value(yielded(branch.else_body))
    return repr(otherwise) in ("0", "0.0") and branch.is_ancestor(yielded(branch.then_body).owner)


def source_of(value: SSAValue) -> tirx.LoadOp | None:
    """The load, if `value` is used once, and is what that gives, or under a condition that or else zero."""
    if not value.has_one_use():
        return None
    if isinstance(value.owner, tirx.IfOp):
        if not _loads_or_gives_zero(value.owner):
            return None
        value = yielded(value.owner.then_body)
    if isinstance(value.owner, tirx.LoadOp) and value.owner.mask is None:
        return value.owner
    return None


def bytes_moved(access: tirx.AccessOp) -> int:
    return max(access.lanes, 1) * buffers.dtype_of(access.buffer).bytes


def fits_one_copy(load: tirx.LoadOp, store: tirx.StoreOp) -> bool:
    """Whether one instruction moves as many bytes, from and to these places of flat buffers."""
    if store.mask is not None or bytes_moved(store) not in _COPY_BYTES:
        return False
    return is_aligned_vector(load) and is_aligned_vector(store)
