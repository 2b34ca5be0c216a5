"""The primitives that change where and how a temporary is stored."""

from __future__ import annotations

from xdsl.dialects.builtin import ArrayAttr
from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, replace_value, users
from xtir.dialects.sched import Primitives
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType, holds
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import is_temporary, users_of
from xtir.passes.analysis.products import keeps_value
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.lookups import numbered_buffer
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.checks.buffers import require_transparent
from xtir.schedule.primitives.edits.buffers import cache_names, redirect, replace_buffer, without_views


def _temporary(block: stir.BlockOp, which: int | str) -> SSAValue:
    buffer = numbered_buffer(block, "writes", which)
    if not is_temporary(buffer):
        what = "parameter" if root_buffer(buffer) is buffer else "view"
        remedy = remedies.cache_write_first(block)
        raise ScheduleError(f"needs a temporary, and {name_of(buffer)} is a {what}", block, remedy=remedy)
    return buffer


@primitive(Primitives.storage_align)
def storage_align(
    step: Step, block: stir.BlockOp, buffer_index: int | str, axis: int, factor: int, offset: int
) -> None:
    """Pads a temporary that the block writes, so that the stride of `axis` is `offset` modulo `factor`.

    It sets the annotation `buffer_dim_align`, which `flatten-buffer` follows once the buffer is compacted.
    """
    buffer = _temporary(block, buffer_index)
    rank = len(buffers.shape_of(buffer))
    if not -rank <= axis < rank or not 1 <= factor <= 1 << 16:
        raise ScheduleError(f"needs an axis from {-rank} to {rank - 1}, and a factor from 1 to 65536", block)
    wish = [stir.block_buffers(block, "writes").index(buffer), axis % rank, factor, offset % factor]
    earlier = block.attributes.get(stir.DIM_ALIGN)
    kept = []
    if isinstance(earlier, ArrayAttr):
        kept = [
            entry for entry in from_attribute(earlier) if isinstance(entry, list) and entry[:2] != wish[:2]
        ]
    edits.set_attribute(block, stir.DIM_ALIGN, to_attribute([*kept, wish]))


@primitive(Primitives.set_scope)
def set_scope(step: Step, block: stir.BlockOp, buffer_index: int | str, storage_scope: str) -> None:
    """Moves a temporary that the block writes to another storage scope, and adds that to its name."""
    if buffers.scope_of(numbered_buffer(block, "writes", buffer_index)) == storage_scope:
        return
    old = _temporary(block, buffer_index)
    step.claim(users_of(old))
    without_views(old, [step.function])
    alloc = old.owner
    assert isinstance(alloc, tirx.AllocOp)
    name, _ = cache_names(old, storage_scope)
    new = Emitter.before(alloc).value(
        tirx.AllocOp.get(name, buffers.dtype_of(old), alloc.shape, storage_scope)
    )
    for user in users(old):
        redirect(user, old, new)
    erase(alloc)


def _store_as(step: Step, old: SSAValue, target: DType) -> None:
    """Give a temporary another type, and convert at each store and load."""
    old = without_views(old)
    require_transparent(old)
    step.claim(users_of(old))
    source = buffers.dtype_of(old)
    new = replace_buffer(step.function, old, buffers.shape_of(old), target)
    for op in users_of(new):
        emitter = Emitter.before(op)
        if isinstance(op, tirx.StoreOp):
            edits.set_operand(op, 1, emitter.cast(op.value, source, target))
        elif isinstance(op, tirx.LoadOp):
            loaded = emitter.value(tirx.LoadOp.get(new, op.exprs, op.lanes, op.mask))
            for user in users(op.value):
                if holds(target, source) and keeps_value(user, source):
                    replace_value(
                        user.results[0], emitter.cast(loaded, target, dtypes.of(user.results[0].type))
                    )
                    erase(user)
            if op.value.first_use is not None:
                replace_value(op.value, emitter.cast(loaded, target, source))
            erase(op)


@primitive(Primitives.widen_buffer)
def widen_buffer(step: Step, block: stir.BlockOp, read_buffer_index: int | str, dtype: str) -> None:
    """Stores a temporary that the block reads in a wider type, so that each element is converted only once.

        T[i] = A[i]                  ->    T[i] = float32(A[i])
        C[i, j] = float32(T[i]) * x        C[i, j] = T[i] * x

    The new type holds every value of the old one, so results do not change.
    """
    old = numbered_buffer(block, "reads", read_buffer_index)
    if not is_temporary(old):
        remedy = "Give the block a copy of it with cache_read first."
        raise ScheduleError(f"needs a temporary, and {name_of(old)} is none", block, remedy=remedy)
    source = buffers.dtype_of(old)
    target = dtypes.named(dtype)
    if not holds(target, source):
        remedy = "Name a wider type of the same kind, or accept the loss with unsafe_set_dtype."
        raise ScheduleError(f"would lose values of {name_of(old)}, which is {source}", block, remedy=remedy)
    _store_as(step, old, target)


@primitive(Primitives.unsafe_set_dtype)
def unsafe_set_dtype(step: Step, block: stir.BlockOp, buffer_index: int | str, dtype: str) -> None:
    """Stores a temporary that the block writes in another type, with a cast at each store and load.

    This changes results wherever the new type does not hold the values exactly.
    """
    _store_as(step, _temporary(block, buffer_index), dtypes.named(dtype))
