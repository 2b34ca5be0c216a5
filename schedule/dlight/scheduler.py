"""A schedule in the making, and the small steps that the strategies of every target share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar, TypeVarTuple

from xtir.dialects import stir
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.support.errors import remark
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.annotations import VECTOR_REDUCE
from xtir.passes.analysis.accesses import Analysis
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.lookups import own_nest
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.choices import Choices, live
from xtir.schedule.dlight.strides import Dim, Walk, cost_of, count, estimate

Arguments = TypeVarTuple("Arguments")
ValueT = TypeVar("ValueT")


class Nest(Walk):
    """A block with the loops that it has to itself below `under`, and the handles on them."""

    def __init__(self, scheduler: Scheduler, block: SBlockRV, under: LoopRV | None) -> None:
        sch = scheduler.sch
        op = sch.op_of(block)
        own = own_nest(op)
        if under is not None and sch.op_of(under) in own:
            own = own[own.index(sch.op_of(under)) + 1 :]
        analysis = Analysis(op)
        super().__init__(op, analysis, analysis.depth(op) - len(own))
        self.handle = block
        self.under = under
        self.handles = dict(zip(reversed(self.loops), reversed(sch.get_loops(block))))
        self.lanes = scheduler.lanes(self)
        self.cycles = count(self.loops) * cost_of(op) / self.lanes

    def __getitem__(self, dim: Dim) -> LoopRV:
        return self.handles[dim.loop]

    def loops_of(self, dims: Iterable[Dim]) -> list[LoopRV]:
        return [self[dim] for dim in dims]

    def with_tiles(self, dims: Iterable[Dim], tiles: Mapping[Dim, list[LoopRV]]) -> list[LoopRV]:
        """The loops of `dims`, with those over its tiles for each that has been cut."""
        loops: list[LoopRV] = []
        for dim in dims:
            loops += tiles.get(dim, [self[dim]])
        return loops


class Scheduler:
    """The kinds of loops are set last, as each later move of a block would have to prove them again."""

    def __init__(self, sch: Schedule, target: Target, vector_bytes: int, choices: Choices) -> None:
        self.sch = sch
        self.target = target
        self.vector_bytes = vector_bytes
        self.choices = choices
        self._marks: list[tuple[Callable[[LoopRV], None], LoopRV]] = []
        self.remarks: list[str] = []
        """Where the steps so far leave scalar or serial code, and why."""
        self.refusal = ""
        """Why the last strategy that was taken back failed."""

    def choose(self, name: str, default: int, options: Iterable[int]) -> int:
        return self.choices.pick(name, default, options)

    def decide(self, name: str, default: bool) -> bool:
        """A knob that is on or off."""
        return bool(self.choose(name, int(default), (0, 1)))

    def factor(self, name: str, default: int, options: Iterable[int]) -> int:
        """A knob whose value only goes into a split."""
        return self.choices.factor(self.sch, name, default, options)

    def each(self, stages: Iterable[SBlockRV]) -> Iterator[SBlockRV]:
        """The stages, with the knobs that are asked for meanwhile counted as theirs."""
        for stage in stages:
            self.choices.focus(stage)
            yield stage

    def op(self, block: SBlockRV) -> stir.BlockOp:
        return self.sch.op_of(block)

    def nest(self, block: SBlockRV, under: LoopRV | None = None) -> Nest:
        return Nest(self, block, under)

    def lanes(self, walk: Walk) -> int:
        return self.vector_bytes // walk.element_bytes

    def tries(self, strategy: Callable[[*Arguments], object], *arguments: *Arguments) -> bool:
        """Whether all the steps of `strategy` were accepted. If one was not, they are all taken back."""
        marks = len(self._marks)
        remarks = len(self.remarks)
        try:
            with self.sch.transaction():
                strategy(*arguments)
        except ScheduleError as error:
            self.refusal = error.message
            del self._marks[marks:]
            del self.remarks[remarks:]
            return False
        return True

    @staticmethod
    def require(condition: bool) -> None:
        """Give up the strategy that is being tried, unless `condition` holds."""
        if not condition:
            raise ScheduleError("the strategy does not fit")

    @staticmethod
    def needed(value: ValueT | None) -> ValueT:
        """Give up the strategy that is being tried, unless there is a value."""
        if value is None:
            raise ScheduleError("the strategy does not fit")
        return value

    def exists(self, block: SBlockRV) -> bool:
        return self.tries(self.sch.op_of, block)

    def among(self, found: Sequence[SBlockRV], pending: Sequence[SBlockRV]) -> list[SBlockRV]:
        """The handles of `pending` that stand for one of the blocks `found`."""
        ops = [self.op(block) for block in found]
        return [block for block in pending if self.exists(block) and self.op(block) in ops]

    def position(self, block: SBlockRV) -> tuple[int, int]:
        return Analysis(self.op(block)).position[self.op(block)]

    def precedes(self, first: SBlockRV, second: SBlockRV) -> bool:
        return Analysis(self.op(first)).position.precedes(self.op(first), self.op(second))

    def size(self, loop: LoopRV) -> int:
        return estimate(self.sch.op_of(loop).extent)

    def tile(self, loop: LoopRV, size: int) -> tuple[list[LoopRV], LoopRV]:
        """The loop over tiles, if there is more than one, and the loop over a tile."""
        extent = self.sch.op_of(loop).extent.constant
        if extent is not None and extent <= size:
            return [], loop
        outer, inner = self.sch.split(loop, [None, live(size)])
        return [outer], inner

    def fuse(self, loops: Sequence[LoopRV]) -> LoopRV:
        """One loop for all from the first to the last, so also for any unit loops between them."""
        if len(loops) == 1:
            return loops[0]
        around = self.sch.get_loops(self.sch.get_child_blocks(loops[-1])[0])
        ops = [self.sch.op_of(loop) for loop in around]
        first = ops.index(self.sch.op_of(loops[0]))
        last = ops.index(self.sch.op_of(loops[-1]))
        return self.sch.fuse(*around[first : last + 1])

    def reorder(self, *loops: LoopRV) -> None:
        ops = [self.sch.op_of(loop) for loop in loops]
        if not all(outer.is_ancestor(inner) for outer, inner in zip(ops, ops[1:])):
            self.sch.reorder(*loops)

    def unroll(self, *loops: LoopRV) -> None:
        self._marks += [(self.sch.unroll, loop) for loop in loops]

    def reduce_across_lanes(self, loop: LoopRV) -> None:
        self._marks.append((lambda loop: self.sch.annotate(loop, VECTOR_REDUCE, 1), loop))

    def finish(self) -> None:
        """Set the kinds of the loops. One that cannot be proved stays serial."""
        for mark, loop in self._marks:
            try:
                mark(loop)
            except ScheduleError as error:
                if mark in (self.sch.parallel, self.sch.vectorize):
                    self.remarks.append(f"a loop stays serial: {error.message}")
        for message in self.remarks:
            remark(message)
