"""What TVM's rules ask about a block's reads: which dominates, and whether it is a matrix times a vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xtir.dialects.index import Call, Expr, Var
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.support.errors import XtirError
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.analysis import SBlockInfo
from xtir.script.nodes import expressions as nodes
from xtir.script.nodes.statements import BufferStore, Range, SBlock, TensorRegion


def collect_vars_used_in_prim_expr(expr: Any) -> set[nodes.Variable]:
    if isinstance(expr, nodes.Variable):
        return {expr}
    if isinstance(expr, list):
        return set().union(*map(collect_vars_used_in_prim_expr, expr))
    if not isinstance(expr, nodes.Expr):
        return set()
    return collect_vars_used_in_prim_expr([getattr(expr, name) for name in expr.FIELDS])


def collect_block_iter_vars_used_in_access_region(
    block: SBlock, region: Sequence[Range]
) -> set[nodes.Variable]:
    used = collect_vars_used_in_prim_expr([span.min for span in region])
    return used & {axis.var for axis in block.iter_vars}


def _axes_of(block: SBlock, access: TensorRegion) -> set[nodes.Variable]:
    return collect_block_iter_vars_used_in_access_region(block, access.region)


def detect_dominant_read(block: SBlock) -> nodes.Expr:
    """The flat index of the first read that follows the most axes."""
    if not block.reads:
        raise XtirError(f'block "{block.name_hint}" reads nothing')
    read = max(block.reads, key=lambda access: len(_axes_of(block, access)))
    return read.source.offset_of([span.min for span in read.region])[0]


def is_broadcast_epilogue(sch: Schedule, block: SBlockRV, epilogue: SBlockRV) -> bool:
    """Whether `epilogue` reads a result of `block` for several of its own."""
    written = {access.source for access in sch.get(block).writes}
    consumer = sch.get(epilogue)
    moving = {axis.var for axis in consumer.iter_vars if axis.dom.extent != 1}
    return any(moving - _axes_of(consumer, read) for read in consumer.reads if read.source in written)


def get_reduction_expr(block: SBlock) -> nodes.Expr | None:
    """The term, if the body is `X[...] = X[...] + term`."""
    store = block.body
    if not isinstance(store, BufferStore) or not isinstance(store.value, nodes.Add):
        return None
    old = store.value.a
    if isinstance(old, nodes.TensorLoad) and (old.source, old.indices) == (store.buffer, store.indices):
        return store.value.b
    return None


def is_gemv(sch: Schedule, block_info: SBlockInfo) -> list[nodes.Buffer] | None:
    """The vectors, if the block sums over a matrix that follows all its axes, and others that do not."""
    block = sch.get(block_info.block_rv)
    if not block_info.is_reduction() or len(block.writes) != 1 or get_reduction_expr(block) is None:
        return None
    counts = [(read.source, len(_axes_of(block, read))) for read in block.reads]
    vectors = [buffer for buffer, count in counts if 0 < count < len(block.iter_vars)]
    return vectors if 0 < len(vectors) < len(counts) else None


def _digits(flat: Expr, axes: set[Var]) -> list[tuple[Var, int]] | None:
    """For a sum of axes, each perhaps divided by a number: the axes and the divisors, the slowest first."""
    digits: list[tuple[Var, int]] = []
    for monomial, _ in sorted(flat.terms.items(), key=lambda term: (-len(term[0]), -term[1])):
        match [atom for atom in monomial if atom.vars & axes]:
            case [Var() as axis]:
                digits.append((axis, 1))
            case [Call(kind="floordiv") as call] if isinstance(call.lhs.atom, Var) and not call.rhs.terms:
                digits.append((call.lhs.atom, call.rhs.offset))
            case [_, *_]:
                return None
    return digits


def normalize(sch: Schedule, block_info: SBlockInfo) -> bool | None:
    """Give a matrix-vector product four loops: batch, rows, steps, and the steps that share a matrix element.

    Returns whether the steps run along the matrix's last axis; None, with no change, for another block.
    """
    block = sch.get(block_info.block_rv)
    flat = detect_dominant_read(block).index_expr
    digits = None if flat is None else _digits(flat, {axis.var for axis in block.op.axes})
    iters = {nodes.index_of(axis.var): axis for axis in block_info.iters}
    moving = {variable for variable, axis in iters.items() if axis.dom != 1}
    followed = [axis.expr for axis, _ in digits or ()]
    if not digits or len(set(followed)) < len(followed) or not moving <= set(followed) <= set(iters):
        return None
    loops = [iters[axis].loop_rv for axis in followed]
    in_all = set.intersection(*(_axes_of(block, read) for read in block.reads))
    if None in loops or len(block.reads) < 2:
        return None
    batch, rows, steps, shared = groups = ([], [], [], [])
    with sch.transaction():
        for (axis, divisor), loop in zip(digits, loops):
            assert loop is not None
            if divisor > 1:
                loop, inner = sch.split(loop, [None, divisor])
                shared.append(inner)
            info = iters[axis.expr]
            spatial = batch if info.var in in_all else rows
            (steps if info.kind == "R" else spatial).append(loop)
        _fuse_groups(sch, block_info.block_rv, groups)
    return iters[followed[-1]].kind == "R"


def _fuse_groups(sch: Schedule, block: SBlockRV, groups: Sequence[list[LoopRV]]) -> None:
    filled = [group or [sch.add_unit_loop(block)] for group in groups]
    grouped = {sch.op_of(loop) for group in filled for loop in group}
    filled[0] = [loop for loop in sch.get_loops(block) if sch.op_of(loop) not in grouped] + filled[0]
    sch.reorder(*(loop for group in filled for loop in group))
    for group in filled:
        if len(group) > 1:
            sch.fuse(*group)
