"""Finds which loops of a block can play the loops of an intrinsic, and tiles the block to match."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import position
from xtir.dialects.index import ZERO, Expr, Var
from xtir.dialects.index.expr import flat_index
from xtir.dialects.kernels.rewriting import find, walk
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.sched.index_map import IndexMap
from xtir.passes.analysis.accesses import variables_in
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.core.lookups import own_nest
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.intrinsics.registry import TensorIntrin


def _body(block: stir.BlockOp) -> list[Operation]:
    ops = [op for top in block.body.ops if top is not block.init for op in walk(top)]
    return [op for op in ops if not isinstance(op, stir.OrderOp)]


def _accesses(block: stir.BlockOp) -> list[tirx.AccessOp]:
    return [op for op in _body(block) if isinstance(op, tirx.AccessOp)]


def _roles(block: stir.BlockOp) -> dict[Var, tuple[bool, ...]]:
    """For each axis, which of the block's accesses it indexes."""
    used = [variables_in(op.exprs) for op in _accesses(block)]
    return {axis.var: tuple(axis.var in variables for variables in used) for axis in block.axes}


def _arithmetic(block: stir.BlockOp) -> list[object]:
    """Each op, with the types of its results and its buffers."""
    found: list[object] = []
    for op in _body(block):
        elements = [buffers.dtype_of(operand) for operand in op.operands if buffers.is_buffer(operand)]
        found.append((op.name, op.result_types, elements))
    return found


def _described(block: object, desc: PrimFunc) -> stir.BlockOp | None:
    """The innermost block of the description, if `block` does the same arithmetic on the same types."""
    inner = find(desc.op, stir.BlockOp)
    if inner and isinstance(block, stir.BlockOp) and _arithmetic(block) == _arithmetic(inner[-1]):
        return inner[-1]
    return None


@dataclass
class TensorizeInfo:
    loop_map: dict[tirx.ForOp, tirx.ForOp]
    """From each loop of the block that is used to that of the description, in the order of those."""
    desc_loop_indexer: dict[tirx.ForOp, int]
    block_iter_paddings: list[int] | None
    """For `pad_einsum`, if a loop is not a multiple of its tile."""


def _players(wanted: tirx.ForOp, desc: stir.BlockOp, block: stir.BlockOp) -> list[tuple[tirx.ForOp, int]]:
    """The loops of `block` that could be `wanted`, each with the number of its axis; the innermost last."""
    axes = [axis for axis in desc.axes if wanted.var in axis.binding.vars]
    if len(axes) != 1:
        return []
    role = _roles(desc)[axes[0].var]
    roles = _roles(block)
    found: list[tuple[tirx.ForOp, int]] = []
    for loop in own_nest(block):
        if loop.extent == 1 and wanted.extent != 1:
            continue
        for number, axis in enumerate(block.axes):
            if roles[axis.var] == role and axis.binding.stride(loop.var) == 1:
                found.append((loop, number))
    return found


def get_tensorize_loop_mapping(
    sch: Schedule, block: SBlockRV, desc_func: PrimFunc, allow_padding: bool = False
) -> TensorizeInfo | None:
    """Each loop of the description gets the innermost free loop whose axis indexes the same operands."""
    op = sch.op_of(block)
    desc = _described(op, desc_func)
    if desc is None:
        return None
    pairs: dict[tirx.ForOp, tirx.ForOp] = {}
    paddings = [1] * len(op.axes)
    for wanted in reversed(own_nest(desc)):
        options = [(loop, number) for loop, number in _players(wanted, desc, op) if loop not in pairs]
        if not options:
            return None
        loop, number = options[-1]
        if loop.extent % wanted.extent != 0:
            if not allow_padding:
                return None
            paddings[number] = wanted.extent.offset
        pairs[loop] = wanted
    indexer = {loop: number for number, loop in enumerate(own_nest(desc))}
    is_padded = any(padding > 1 for padding in paddings)
    return TensorizeInfo(dict(reversed(pairs.items())), indexer, paddings if is_padded else None)


def tile_with_tensor_intrin(
    sch: Schedule, block: SBlockRV, intrin_name: str, allow_padding: bool = False
) -> LoopRV | None:
    """Split and reorder the block's loops so that the innermost are the intrinsic's. Returns the first.

    None, with no change, if they cannot be matched. `allow_padding` lets `pad_einsum` round the loops up.
    """
    intrinsic = TensorIntrin.get(intrin_name)
    assert intrinsic is not None
    info = get_tensorize_loop_mapping(sch, block, intrinsic.desc, allow_padding)
    if info is None or not info.loop_map:
        return None
    with sch.transaction():
        loops = sch.get_loops(block)[-len(own_nest(sch.op_of(block))) :]
        places = [[sch.op_of(loop) for loop in loops].index(loop) for loop in info.loop_map]
        if info.block_iter_paddings is not None:
            sch.pad_einsum(block, info.block_iter_paddings)
        inner: list[LoopRV] = []
        for place, wanted in zip(places, info.loop_map.values()):
            loops[place], tile = sch.split(loops[place], [None, wanted.extent.offset])
            inner.append(tile)
        sch.reorder(*loops, *inner)
    return inner[0]


@dataclass
class AutoTensorizeMappingInfo:
    mappings: list[IndexMap]
    """For `transform_block_layout`: the axes that the description lacks, then its own, fused."""
    lhs_buffer_map: dict[SSAValue, SSAValue]
    """From the block's buffers to those of the description."""
    lhs_iters: list[stir.Axis]
    rhs_iters: list[stir.Axis]


def get_auto_tensorize_mapping_info(
    sch: Schedule, block: SBlockRV, desc_func: PrimFunc
) -> AutoTensorizeMappingInfo | None:
    """How to fuse a block's axes so that it reads as the description, as a convolution does as a matmul."""
    op = sch.op_of(block)
    desc = _described(op, desc_func)
    if desc is None:
        return None
    axes = op.axes
    roles = list(_roles(op).values())
    used: list[int] = []
    fused: list[Expr] = []
    for wanted in _roles(desc).values():
        group = [number for number, role in enumerate(roles) if role == wanted]
        inner_extents = [axes[number].extent for number in group[1:]]
        if not group or group[0] in used or any(extent.terms for extent in inner_extents):
            return None
        used += group
        fused.append(flat_index([position(number).expr for number in group], [ZERO, *inner_extents]))
    others = [position(number).expr for number in range(len(axes)) if number not in used]
    pairs = {mine.buffer: theirs.buffer for mine, theirs in zip(_accesses(op), _accesses(desc))}
    return AutoTensorizeMappingInfo([IndexMap(len(axes), [*others, *fused])], pairs, axes, desc.axes)


def suggest_index_map(
    buffer: SSAValue, indices: Sequence[Expr], loops: Sequence[tirx.ForOp], predicate: object = None
) -> IndexMap | None:
    """The layout in which `loops` walk straight through a buffer; None unless each index is a sum of loops.

    `indices` are in terms of the loops. A predicate only cuts the last tile short, so it changes nothing.
    """
    digits: dict[Var, Expr] = {}
    for axis, index in enumerate(indices):
        size = buffers.shape_of(buffer)[axis].constant
        if size is None:
            return None
        weight = 1
        own = [loop for loop in loops if loop.var in index.vars and loop.extent != 1]
        for loop in sorted(own, key=lambda loop: index.stride(loop.var) or 0):
            if index.stride(loop.var) != weight or loop.extent.terms or loop.var in digits:
                return None
            digits[loop.var] = position(axis).expr // weight
            weight *= loop.extent.offset
            if weight < size:
                digits[loop.var] %= loop.extent
        if weight < size:
            return None
    return IndexMap(len(indices), [digits[loop.var] for loop in loops if loop.var in digits])
