"""Changes to the shapes of temporaries that several passes make."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from xtir.dialects import buffers, edits, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.index import (
    Expr,
    const,
)
from xtir.dialects.indexed import IndexedOp
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.names import name_of
from xtir.dialects.tirx.annotations import PERMUTED
from xtir.passes.analysis.accesses import (
    has_fixed_layout,
)


def pass_layouts_on(block: stir.BlockOp) -> None:
    """Hand a block's wishes for padding and swizzling to the allocations. They change no result."""
    for buffer in (
        stir.block_buffers(block, "writes")
        if from_attribute(block.attributes.get(PERMUTED) or to_attribute(0))
        else ()
    ):
        if isinstance(buffer.owner, tirx.AllocOp) and buffers.is_shared(buffer):
            edits.set_attribute(buffer.owner, PERMUTED, to_attribute(1))
    if (wishes := block.attributes.get(stir.DIM_ALIGN)) is None:
        return
    entries = from_attribute(wishes)
    entries = [e for e in entries if isinstance(e, list) and len(e) == 4] if isinstance(entries, list) else []
    for number, buffer in enumerate(stir.block_buffers(block, "writes")):
        own = [e[1:] for e in entries if e[0] == number and all(isinstance(n, int) for n in e) and e[2] > 0]
        if own and isinstance(buffer.owner, tirx.AllocOp) and not has_fixed_layout(buffer):
            edits.set_attribute(buffer.owner, stir.DIM_ALIGN, to_attribute(own))


def alignments(alloc: tirx.AllocOp) -> list[list[int]]:
    """`[axis, factor, offset]` for each stride that is to be padded."""
    wishes = from_attribute(alloc.attributes.get(stir.DIM_ALIGN, to_attribute([])))
    for wish in wishes if isinstance(wishes, list) else [None]:
        if not (isinstance(wish, list) and [type(n) for n in wish] == [int] * 3 and wish[1] > 0):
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
