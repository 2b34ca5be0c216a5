"""What a rule may ask about a block, under TVM's names. The answers come from structure, never from names."""

from __future__ import annotations

from dataclasses import dataclass, field

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import Expr
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.kernels import has_window
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.lookups import child_blocks, loops_around, own_nest
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.strides import Walk
from xtir.script.nodes import expressions as nodes


def plain(expr: Expr) -> int | Expr:
    return expr if expr.terms else expr.offset


def number_or_view(view: nodes.Expr) -> int | nodes.Expr:
    return view.value if isinstance(view, nodes.IntImm) else view


def _reuse(block: stir.BlockOp) -> list[bool]:
    """For each input that a reduction runs along: whether several results use one element of it."""
    if has_window(block):
        return []
    walk = Walk.over_axes(block)
    if not walk.facts.carrying:
        return []
    reads = [read for read in walk.inputs if any(dim.strides[read] for dim in walk.steps)]
    return [not all(dim.strides[read] for dim in walk.free) for read in reads]


def is_matrix_vector(block: stir.BlockOp) -> bool:
    return set(_reuse(block)) == {True, False}


def is_matrix_product(block: stir.BlockOp) -> bool:
    reuse = _reuse(block)
    return len(reuse) > 1 and all(reuse)


@dataclass
class IterInfo:
    """An axis of a block. `kind` is "S", "R" or "O"; `loop_rv` is the loop that it is bound to, if to one."""

    kind: str
    var: nodes.Variable
    dom: int | nodes.Expr
    loop_rv: LoopRV | None

    def __repr__(self) -> str:
        return f'Iter("{self.kind}", {self.dom})'


@dataclass(frozen=True)
class BufferInfo:
    name: str
    shape: tuple[int | Expr, ...]
    dtype: str
    scope: str

    def get_scope(self) -> str:
        return self.scope


@dataclass
class SBlockInfo:
    """A block of a schedule and its axes."""

    name: str
    iters: list[IterInfo]
    block_rv: SBlockRV
    reduction_block: bool = False
    _block: stir.BlockOp | None = field(default=None, repr=False, compare=False)

    def __repr__(self) -> str:
        return f'SBlockInfo("{self.name}", "{self.dom_kind()}", {self.dom()})'

    def dom(self) -> list[int | nodes.Expr]:
        return [axis.dom for axis in self.iters]

    def dom_kind(self) -> str:
        """The kinds of the axes, such as "SSR"."""
        return "".join(axis.kind for axis in self.iters)

    def get_loops(self) -> list[LoopRV | None]:
        return [axis.loop_rv for axis in self.iters]

    def read_bufs(self, sch: Schedule) -> list[BufferInfo]:
        return _buffers(sch.op_of(self.block_rv), "reads")

    def write_bufs(self, sch: Schedule) -> list[BufferInfo]:
        return _buffers(sch.op_of(self.block_rv), "writes")

    def is_injective(self) -> bool:
        return set(self.dom_kind()) <= {"S"}

    def is_reduction(self) -> bool:
        return self.reduction_block

    def is_gemv(self) -> bool:
        return self._block is not None and is_matrix_vector(self._block)

    def is_gemm(self) -> bool:
        return self._block is not None and is_matrix_product(self._block)

    def is_convolution(self) -> bool:
        return self._windowed_inputs() > 1

    def is_pool(self) -> bool:
        return self._windowed_inputs() == 1

    def _windowed_inputs(self) -> int:
        if self._block is None or not has_window(self._block):
            return 0
        return len({read.buffer for read in Walk.over_axes(self._block).inputs})

    def is_elementwise(self, sch: Schedule) -> bool:
        """It reads and writes every buffer at the same indices."""
        places = {access.indices for access in Walk.over_axes(sch.op_of(self.block_rv)).accesses}
        return self.is_injective() and len(places) == 1

    def is_layout_transform(self, sch: Schedule) -> bool:
        """It only copies, and to other indices."""
        ops = [op for op in sch.op_of(self.block_rv).body.ops if not isinstance(op, stir.OrderOp)]
        return self.is_injective() and [type(op) for op in ops] == _COPY and not self.is_elementwise(sch)

    def is_data_pad(self, sch: Schedule) -> bool:
        """It copies where a condition on its axes holds, and stores a constant elsewhere."""
        block = sch.op_of(self.block_rv)
        loads = find(block, tirx.LoadOp)
        guarded = len(loads) == 1 and isinstance(loads[0].parent_op(), tirx.IfOp)
        return self.is_injective() and guarded and bool(find(block, tirx.TestOp))


_COPY = [tirx.LoadOp, tirx.StoreOp]


def _buffers(block: stir.BlockOp, access: str) -> list[BufferInfo]:
    found: list[BufferInfo] = []
    for buffer in stir.block_buffers(block, access):
        shape = tuple(map(plain, buffers.shape_of(buffer)))
        found.append(
            BufferInfo(name_of(buffer), shape, str(buffers.dtype_of(buffer)), buffers.scope_of(buffer))
        )
    return found


def get_root_block(sch: Schedule, func_name: str = "main") -> SBlockRV:
    return sch.get_sblock("root", func_name)


def get_sblock_info(sch: Schedule, block: SBlockRV) -> SBlockInfo:
    op = sch.op_of(block)
    if not isinstance(op, stir.BlockOp):
        return SBlockInfo("root", [], block)
    loops = {sch.op_of(loop).var.expr: loop for loop in sch.get_loops(block)}
    iters: list[IterInfo] = []
    for axis, view in zip(op.axes, sch.get(block).iter_vars):
        kind = axis.kind if axis.kind in "SR" else "O"
        iters.append(IterInfo(kind, view.var, number_or_view(view.dom.extent), loops.get(axis.binding)))
    reduces = any(axis.kind == "R" and axis.extent != 1 for axis in op.axes)
    return SBlockInfo(op.label, iters, block, reduces, op)


def _drop_unit_axes(sch: Schedule, block: SBlockRV) -> None:
    axes = sch.op_of(block).axes

    def without_units(*indices: Expr) -> list[int | Expr]:
        kept: list[int | Expr] = [index for index, axis in zip(indices, axes) if axis.extent != 1]
        if not any(axis.kind == "S" and axis.extent != 1 for axis in axes):
            kept.insert(0, 0)
        return kept

    sch.transform_block_layout(block, without_units)


def normalize_prim_func(sch: Schedule) -> list[SBlockInfo] | None:
    """Drop the axes of length one from each block, and describe the blocks.

    None, with no change, unless each block has its own nest with one loop for each axis, and no inner block.
    """
    blocks = sch.get_child_blocks(sch.get_sblock("root"))
    for op in map(sch.op_of, blocks):
        loops = loops_around(op)
        trivial = [axis.binding for axis in op.axes] == [loop.var.expr for loop in loops]
        if child_blocks(op) or own_nest(op) != loops or not trivial:
            return None
    try:
        with sch.transaction():
            for block in blocks:
                _drop_unit_axes(sch, block)
    except ScheduleError:
        return None
    return [get_sblock_info(sch, block) for block in blocks] or None
