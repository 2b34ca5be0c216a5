"""The primitives that attach values to blocks and loops."""

from __future__ import annotations

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.index import Expr, maximum, minimum
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.function import ROOT_ANNOTATIONS, sizes_by_name
from xtir.dialects.sched import Primitives
from xtir.dialects.sched.index_map import IndexMap
from xtir.dialects.support.errors import did_you_mean
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Access
from xtir.passes.analysis.blocks import BlockFacts
from xtir.passes.analysis.loops import ASSUME_INDEPENDENT
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import numbered_buffer
from xtir.schedule.core.step import Step, primitive


def _annotations(op: Operation) -> dict[str, Attribute]:
    if not isinstance(op, FuncOp):
        return dict(op.attributes)
    found = op.attributes.get(ROOT_ANNOTATIONS)
    if isinstance(found, DictionaryAttr):
        return dict(found.data)
    return {}


def _set_annotations(op: Operation, annotations: dict[str, Attribute]) -> None:
    if not isinstance(op, FuncOp):
        edits.set_attributes(op, annotations)
    elif annotations:
        edits.set_attribute(op, ROOT_ANNOTATIONS, DictionaryAttr(annotations))
    else:
        edits.pop_attribute(op, ROOT_ANNOTATIONS)


@primitive(Primitives.annotate, only_marks=True)
def annotate(step: Step, block_or_loop: Operation, ann_key: str, ann_val: object) -> None:
    """Attaches a value to a block or a loop, in place of any other under that key.

    The key `assume_independent` overrides a proof, so it needs `enable_check=False`.
    """
    if ann_key == ASSUME_INDEPENDENT and step.checked:
        remedy = "Make the schedule with enable_check=False to give your word for it."
        raise ScheduleError(
            "would switch off the proof that the iterations are independent", block_or_loop, remedy=remedy
        )
    _set_annotations(block_or_loop, _annotations(block_or_loop) | {ann_key: to_attribute(ann_val)})


@primitive(Primitives.unannotate, only_marks=True)
def unannotate(step: Step, block_or_loop: Operation, ann_key: str) -> None:
    """Removes an annotation, which must exist."""
    annotations = _annotations(block_or_loop)
    if annotations.pop(ann_key, None) is None:
        raise ScheduleError(
            f"finds no such annotation on {describe(block_or_loop)}{did_you_mean(ann_key, annotations)}",
            block_or_loop,
        )
    _set_annotations(block_or_loop, annotations)


def _hold_inside(access: Access, begins: list[Expr], ends: list[Expr]) -> None:
    """Clamp the indices that come from data."""
    indices: list[Expr] = []
    for index, begin, end in zip(access.op.exprs, begins, ends):
        if access.loaded([index]):
            index = maximum(minimum(index, end - 1), begin)
        indices.append(index)
    access.op.set_exprs(indices)


@primitive(Primitives.annotate_buffer_access, moves=True)
def annotate_buffer_access(
    step: Step, block: stir.BlockOp, buffer_index: int | str, buf_type: str, gen_new_ranges: IndexMap
) -> None:
    """Gives the user's word for the region of a buffer that one instance of a block reads or writes.

        A[I[i]]    ->    A[T.max(T.min(I[i], i + 1), i - 1)]    # with lambda i: [(i - 1, i + 2)]

    In Python the function gives an index or a `(begin, end)` for each axis; a script gives every begin and
    end. Later steps count the whole region as accessed. An index that comes from data is held inside it,
    which is what lets them rely on it; any other is known already.
    """
    verb = f"{buf_type}s"
    buffer = numbered_buffer(block, verb, buffer_index)
    number = stir.block_buffers(block, verb).index(buffer)
    rank = len(buffers.shape_of(buffer))
    limits = gen_new_ranges.apply([axis.var.expr for axis in block.axes], sizes_by_name(step.function))
    if len(limits) != 2 * rank:
        raise ScheduleError(f"needs a range for each of the {rank} axes of {name_of(buffer)}", block)
    begins = limits[::2]
    ends = limits[1::2]

    for access in BlockFacts(block).accesses:
        if isinstance(access.op, tirx.AccessOp) and access.op.buffer is buffer and access.verb == verb:
            _hold_inside(access, begins, ends)
    sizes = [end - begin for begin, end in zip(begins, ends)]
    Emitter(block.body.add_op, block.location).add(tirx.OpaqueAccessOp.get(buf_type, buffer, begins, sizes))
    key = stir.EXPLICIT_REGIONS[verb]
    earlier = block.attributes.get(key)
    others = []
    if isinstance(earlier, ArrayAttr):
        others = [other for other in from_attribute(earlier) if other != number]
    edits.set_attribute(block, key, to_attribute([*others, number]))


@primitive(Primitives.unsafe_hide_buffer_access)
def unsafe_hide_buffer_access(
    step: Step, block: stir.BlockOp, buf_type: str, buf_index_array: list[int]
) -> None:
    """Takes buffers out of a block's `T.reads` or `T.writes`, their numbering and its producers or consumers.

    The proofs of later steps still see the accesses.
    """
    hidden = [numbered_buffer(block, f"{buf_type}s", number) for number in buf_index_array]
    if hidden and block.body.first_op is not None:
        Emitter.before(block.body.first_op).add(stir.OrderOp.get(f"hidden {buf_type}s", hidden))
