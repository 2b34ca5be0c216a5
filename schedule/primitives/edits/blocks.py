"""Builds small blocks of loads, arithmetic and stores."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ZERO, Expr, Var, simplify_conditions
from xtir.dialects.index.ranges import interval
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support import dtypes
from xtir.passes.analysis.accesses import Analysis


class NewBlock:
    """A new block under loops of its own, with an axis for each of them and for some outer loops."""

    def __init__(
        self,
        emitter: Emitter,
        name: str,
        shape: Sequence[Expr],
        outer: Sequence[tirx.ForOp] = (),
        kinds: str = "",
    ) -> None:
        loops: list[tirx.ForOp] = []
        for number, extent in enumerate(shape):
            loops.append(emitter.add(tirx.ForOp.get(f"ax{number}", extent)))
            emitter = emitter.into(loops[-1].body)
        self.op = emitter.add(stir.BlockOp.get(name))
        self.body = emitter.into(self.op.body)
        self.counters: dict[Var, Expr] = {}
        """The axis for each outer loop."""
        ranges: dict[Var, tuple[Expr, Expr]] = {}
        for loop in outer:
            longest = interval(loop.stop, ranges, Analysis(loop).at(loop).facts)
            assert longest is not None
            self.counters[loop.var] = self._axis(loop, "S", longest[1])
            ranges[loop.var] = (ZERO, longest[1])
        self.axes = [
            self._axis(loop, kind, loop.stop) for loop, kind in zip(loops, kinds or "S" * len(loops))
        ]

    def _axis(self, loop: tirx.ForOp, kind: str, stop: Expr) -> Expr:
        return self.op.add_axis(f"v_{loop.label}", kind, ZERO, stop, loop.var.expr).expr

    def load(self, buffer: SSAValue, *indices: Expr) -> SSAValue:
        return self.body.value(tirx.LoadOp.get(buffer, indices))

    def store(self, value: SSAValue | float, buffer: SSAValue, *indices: Expr) -> stir.BlockOp:
        dtype = buffers.dtype_of(buffer)
        if isinstance(value, SSAValue):
            value = self.body.cast(value, dtypes.of(value.type), dtype)
        else:
            value = self.body.constant(value, dtype)
        self.body.add(tirx.StoreOp.get(value, buffer, indices))
        return self.op

    def update(self, combiner: str, term: SSAValue, buffer: SSAValue, *indices: Expr) -> stir.BlockOp:
        return self.store(self.body.op(combiner, self.load(buffer, *indices), term), buffer, *indices)

    def reduce(self, combiner: str, term: SSAValue, buffer: SSAValue, *indices: Expr) -> stir.BlockOp:
        """As `update`, with an init."""
        assert self.op.body.first_op is not None
        dtype = buffers.dtype_of(buffer)
        seed = self.body.into(Emitter.before(self.op.body.first_op).add(stir.InitOp.get()).body)
        seed.add(tirx.StoreOp.get(seed.constant(scalar.identity(combiner, dtype), dtype), buffer, indices))
        return self.update(combiner, term, buffer, *indices)

    def exp_of_difference(self, value: SSAValue, shift: SSAValue) -> SSAValue:
        return self.body.op("math.exp", self.body.op("arith.subf", value, shift))

    def only_if(self, conditions: Sequence[Expr]) -> None:
        """`conditions` are in terms of the axes."""
        bindings = {axis.var: axis.binding for axis in self.op.axes}
        facts = Analysis(self.op).at(self.op).facts
        self.op.set_axes(
            self.op.axes, simplify_conditions([c.substitute(bindings) for c in conditions], facts)
        )
