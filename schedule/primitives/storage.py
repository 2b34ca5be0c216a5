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
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import is_temporary, users_of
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


@primitive(Primitives.unsafe_set_dtype)
def unsafe_set_dtype(step: Step, block: stir.BlockOp, buffer_index: int | str, dtype: str) -> None:
    """Stores a temporary that the block writes in another type, with a cast at each store and load.

    This changes results wherever the new type does not hold the values exactly.
    """
    old = without_views(_temporary(block, buffer_index))
    require_transparent(old)
    step.claim(users_of(old))
    source = buffers.dtype_of(old)
    target = dtypes.named(dtype)
    new = replace_buffer(step.function, old, buffers.shape_of(old), target)
    for op in users_of(new):
        emitter = Emitter.before(op)
        if isinstance(op, tirx.StoreOp):
            edits.set_operand(op, 1, emitter.cast(op.value, source, target))
        elif isinstance(op, tirx.LoadOp):
            loaded = emitter.value(tirx.LoadOp.get(new, op.exprs, op.lanes, op.mask))
            replace_value(op.value, emitter.cast(loaded, target, source))
            erase(op)
