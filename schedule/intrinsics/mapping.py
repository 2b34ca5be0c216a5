"""Finds which loops of a block can play the loops of an intrinsic, and tiles the block to match."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from xtir.dialects import buffers, stir, tirx
from xtir.dialects.index import ZERO, Expr, Var
from xtir.dialects.index.expr import flat_index
from xtir.dialects.indexed import position
from xtir.dialects.rewriting import find, walk
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.sched.index_map import IndexMap
from xtir.schedule.core.lookups import own_nest
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.intrinsics.registry import TensorIntrin
from xtir.script.module import PrimFunc


def _body(block: stir.BlockOp) -> list[Any]:
    ops = [op for top in block.body.ops if top is not block.init for op in walk(top)]
    return [op for op in ops if not isinstance(op, stir.OrderOp)]


def _roles(block: stir.BlockOp) -> dict[Var, tuple[bool, ...]]:
    """For each axis, which of the block's accesses it indexes."""
    accesses = [op for op in _body(block) if isinstance(op, tirx.AccessOp)]
    return {a.var: tuple(any(a.var in e.vars for e in op.exprs) for op in accesses) for a in block.axes}


def _described(block: Any, desc: PrimFunc) -> stir.BlockOp | None:
    """The innermost block of the description, if `block` does the same arithmetic on the same types."""
    inner = find(desc.op, stir.BlockOp)[-1:]
    if not inner or not isinstance(block, stir.BlockOp):
        return None
    mine, theirs = (
        [
            (op.name, op.result_types, [buffers.dtype_of(v) for v in op.operands if buffers.is_buffer(v)])
            for op in _body(b)
        ]
        for b in (block, inner[0])
    )
    return inner[0] if mine == theirs else None


@dataclass
class TensorizeInfo:
    loop_map: dict[tirx.ForOp, tirx.ForOp]
    """From each loop of the block that is used to that of the description, in the order of those."""
    desc_loop_indexer: dict[tirx.ForOp, int]
    block_iter_paddings: list[int] | None
    """For `pad_einsum`, if a loop is not a multiple of its tile."""


def get_tensorize_loop_mapping(
    sch: Schedule, block: SBlockRV, desc_func: PrimFunc, allow_padding: bool = False
) -> TensorizeInfo | None:
    """Each loop of the description gets the innermost free loop whose axis indexes the same operands."""
    op = sch.get(block)
    if (desc := _described(op, desc_func)) is None:
        return None
    roles, pairs, paddings = _roles(op) | _roles(desc), {}, [1] * len(op.axes)
    for wanted in reversed(own_nest(desc)):
        axes = [axis for axis in desc.axes if wanted.var in axis.binding.vars]
        options = [
            (loop, number)
            for loop in own_nest(op)
            for number, axis in enumerate(op.axes)
            if loop not in pairs and len(axes) == 1 and roles[axis.var] == roles[axes[0].var]
            if axis.binding.stride(loop.var) == 1 and (loop.extent != 1 or wanted.extent == 1)
        ]
        if not options:
            return None
        loop, number = options[-1]
        if loop.extent % wanted.extent != 0:
            if not allow_padding:
                return None
            paddings[number] = wanted.extent.offset
        pairs[loop] = wanted
    indexer = {loop: number for number, loop in enumerate(own_nest(desc))}
    return TensorizeInfo(
        dict(reversed(pairs.items())), indexer, paddings if max(paddings, default=1) > 1 else None
    )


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
        loops = sch.get_loops(block)[-len(own_nest(sch.get(block))) :]
        places = [[sch.get(loop) for loop in loops].index(loop) for loop in info.loop_map]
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
    op = sch.get(block)
    if (desc := _described(op, desc_func)) is None:
        return None
    roles = _roles(op) | _roles(desc)
    groups = [
        [n for n, axis in enumerate(op.axes) if roles[axis.var] == roles[wanted.var]] for wanted in desc.axes
    ]
    used = [number for group in groups for number in group]
    if (
        not all(groups)
        or len(set(used)) < len(used)
        or any(op.axes[n].extent.terms for g in groups for n in g[1:])
    ):
        return None
    groups = [[number] for number in range(len(op.axes)) if number not in used] + groups
    fused = [
        flat_index([position(n).expr for n in group], [ZERO, *(op.axes[n].extent for n in group[1:])])
        for group in groups
    ]
    pairs = zip(
        *([access.buffer for access in _body(b) if isinstance(access, tirx.AccessOp)] for b in (op, desc))
    )
    return AutoTensorizeMappingInfo([IndexMap(len(op.axes), fused)], dict(pairs), op.axes, desc.axes)


def suggest_index_map(
    buffer: SSAValue, indices: Sequence[Expr], loops: Sequence[tirx.ForOp], predicate: object = None
) -> IndexMap | None:
    """The layout in which `loops` walk straight through a buffer; None unless each index is a sum of loops.

    `indices` are in terms of the loops. A predicate only cuts the last tile short, so it changes nothing.
    """
    digits: dict[Var, Expr] = {}
    for axis, index in enumerate(indices):
        weight = 1
        own = [loop for loop in loops if loop.var in index.vars and loop.extent != 1]
        for loop in sorted(own, key=lambda loop: index.stride(loop.var) or 0):
            if index.stride(loop.var) != weight or loop.extent.terms or loop.var in digits:
                return None
            whole = buffers.shape_of(buffer)[axis].constant
            digit, weight = position(axis).expr // weight, weight * loop.extent.offset
            digits[loop.var] = digit if whole is not None and weight >= whole else digit % loop.extent
        if buffers.shape_of(buffer)[axis].terms or weight < buffers.shape_of(buffer)[axis].offset:
            return None
    return IndexMap(len(indices), [digits[loop.var] for loop in loops if loop.var in digits])
