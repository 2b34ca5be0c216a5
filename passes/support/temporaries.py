"""Changes to the shapes of temporaries that several passes make."""

from __future__ import annotations

from typing import TypeGuard

from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.core.indexed import IndexedOp
from xtir.dialects.index import Expr, const
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.annotations import PERMUTED
from xtir.passes.analysis.accesses import has_fixed_layout


def _is_alignment(entry: object, length: int) -> TypeGuard[list[int]]:
    """Whether it is so many integers, of which the last two are a factor above 0 and an offset."""
    if not isinstance(entry, list) or len(entry) != length:
        return False
    return all(type(number) is int for number in entry) and entry[-2] > 0


def pass_layouts_on(block: stir.BlockOp) -> None:
    """Hand a block's wishes for padding and swizzling to the allocations. They change no result."""
    if PERMUTED in block.attributes and from_attribute(block.attributes[PERMUTED]):
        used = [*stir.block_buffers(block, "writes"), *stir.block_buffers(block, "reads")]
        for buffer in used:
            if isinstance(buffer.owner, tirx.AllocOp) and buffers.scope_of(buffer).startswith("shared"):
                edits.set_attribute(buffer.owner, PERMUTED, to_attribute(1))
    if stir.DIM_ALIGN not in block.attributes:
        return
    entries = from_attribute(block.attributes[stir.DIM_ALIGN])
    if not isinstance(entries, list):
        return
    for number, buffer in enumerate(stir.block_buffers(block, "writes")):
        own = [entry[1:] for entry in entries if _is_alignment(entry, 4) and entry[0] == number]
        if own and isinstance(buffer.owner, tirx.AllocOp) and not has_fixed_layout(buffer):
            edits.set_attribute(buffer.owner, stir.DIM_ALIGN, to_attribute(own))


def alignments(alloc: tirx.AllocOp) -> list[list[int]]:
    """`[axis, factor, offset]` for each stride that is to be padded."""
    if stir.DIM_ALIGN not in alloc.attributes:
        return []
    wishes = from_attribute(alloc.attributes[stir.DIM_ALIGN])
    if not isinstance(wishes, list) or not all(_is_alignment(wish, 3) for wish in wishes):
        raise XtirError(f"{stir.DIM_ALIGN} is a list of [axis, factor above 0, offset]", alloc)
    return wishes


def with_versions(alloc: tirx.AllocOp, count: Expr | int, emitter: Emitter) -> SSAValue:
    """A new buffer that holds `count` such as `alloc`, along a first axis."""
    old = alloc.buffer
    shape = [const(count), *alloc.shape]
    new = emitter.add(tirx.AllocOp.get(name_of(old), buffers.dtype_of(old), shape, buffers.scope_of(old)))
    new.attributes = dict(alloc.attributes)
    if wishes := alignments(alloc):
        edits.set_attribute(new, stir.DIM_ALIGN, to_attribute([[axis + 1, *rest] for axis, *rest in wishes]))
    return new.buffer


def can_have_versions(buffer: SSAValue) -> bool:
    """Whether every use of a buffer names its elements, so that `use_version` can redirect it."""
    kinds = tirx.AccessOp | tirx.PrefetchOp | stir.OrderOp
    return all(isinstance(use.operation, kinds) for use in buffer.uses)


def use_version(op: Operation, versions: SSAValue, version: Expr) -> None:
    """Redirect an access or a prefetch to one version in what `with_versions` has made."""
    assert isinstance(op, IndexedOp)
    edits.set_operand(op, 0, versions)
    op.set_exprs([version, *op.exprs])
