"""Lowers a `relax.loop` to the ops of a host plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Block, SSAValue

from xtir.dialects import cells, relax, tirx
from xtir.dialects.core.indexed import var
from xtir.dialects.index import ZERO
from xtir.dialects.relax import types
from xtir.dialects.relax.loops import UNEVEN_ROWS, stacked
from xtir.dialects.support.dtypes import BOOL
from xtir.passes.relax.support.plan_builder import PlanBuilder


class PlannedLoop:
    """Each tensor of the state has two cells, of which a step reads one and fills the other."""

    def __init__(
        self, builder: PlanBuilder, op: relax.LoopOp, lower_block: Callable[[Block], list[list[SSAValue]]]
    ) -> None:
        self.builder = builder
        self.op = op
        self.lower_block = lower_block
        self.state_type = op.body.args[1].type
        self.current = builder.new_cells(self.state_type)
        self.following = builder.new_cells(self.state_type)
        self.rows = builder.new_cells(stacked(op.row_type, ZERO))
        self.counter = builder.emit.value(cells.CellOp.get(2))
        """Its first extent is the number of the step. It has no elements."""

    def lower(self, operands: Sequence[list[SSAValue]]) -> list[SSAValue]:
        builder = self.builder
        op = self.op
        for cell, tensor, buffer in zip(self.current, types.tensors(op.first.type), operands[1]):
            builder.copy(buffer, builder.place(cell, tensor))
        flags = [builder.emit.value(tirx.AllocOp.get("goes_on", BOOL, [])) for _ in operands[2:]]
        for (condition,), flag in zip(operands[2:], flags):
            builder.copy(condition, flag)
        if op.condition is None and not op.row_sizes:
            for cell, tensor in zip(self.rows, types.tensors(stacked(op.row_type, op.length))):
                builder.place(cell, tensor)  # so that it never has to grow

        loop = builder.emit.add(tirx.WhileOp.get())
        with builder.inside(loop.header):
            self._read_step()
            goes_on = builder.emit.test(builder.own([op.most_steps - 1 - op.step.expr]))
            for flag in flags:
                goes_on = builder.emit.op("arith.andi", goes_on, builder.condition(flag))
            builder.emit.add(tirx.YieldOp.get(goes_on))
        with builder.inside(loop.body):
            self._step(flags, loop.body)
        self._read_step()
        state = builder.contents(self.current, self.state_type, op.state_sizes)
        return [*state, *builder.contents(self.rows, stacked(op.row_type, op.length), op.row_sizes)]

    def _read_step(self) -> None:
        self.builder.define(self.op.step, self.builder.emit.value(cells.ExtentOp.get(self.counter, 0)))

    def _step(self, flags: Sequence[SSAValue], block: Block) -> None:
        builder = self.builder
        op = self.op
        self._read_step()
        given = builder.contents(self.current, self.state_type, op.state_sizes)
        builder.buffers.update(zip(op.body.args, ([], given)))
        state, rows, *conditions = self.lower_block(op.body)
        for cell, tensor, row in zip(self.rows, types.tensors(op.outputs[1].type), rows):
            self._append(cell, tensor, row)
        for (condition,), flag in zip(conditions, flags):
            builder.copy(condition, flag)
        tensors = types.tensors(op.outputs[0].type)
        changed = [number for number, buffer in enumerate(state) if buffer is not given[number]]
        destinations = [builder.place(self.following[number], tensors[number]) for number in changed]
        builder.deliver([state[number] for number in changed], destinations, block)
        for number in changed:
            builder.emit.add(cells.SwapOp.create(operands=[self.current[number], self.following[number]]))
        builder.place(self.counter, relax.TensorType.of([op.step.expr + 1, 0], BOOL))

    def _append(self, cell: SSAValue, tensor: relax.TensorType, row: SSAValue) -> None:
        builder = self.builder
        emit = builder.emit
        (step,) = builder.own([self.op.step.expr])
        if self.op.row_sizes:
            earlier = [emit.value(cells.ExtentOp.get(cell, axis + 1)) for axis in range(len(tensor.shape))]
            gaps = [var(extent).expr - size for extent, size in zip(earlier, builder.own(tensor.shape))]
            later = emit.guard([step - 1])
            later.add(tirx.AssertOp.get(later.test([*gaps, *(-gap for gap in gaps)]), UNEVEN_ROWS))
        (grown,) = types.tensors(stacked(tensor, self.op.step.expr + 1))
        builder.copy(row, builder.place(cell, grown, keep=True), emit.index(step))
