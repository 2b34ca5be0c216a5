"""Implements each allreduce with warp shuffles and shared memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects import dtypes, gpux, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.index import ONE, Expr, const
from xtir.dialects.rewriting import erase, replace_value, walk
from xtir.dialects.tirx.intrinsics import THREAD_AXES, WARP_SIZE
from xtir.passes.analysis.threads import LaunchNest, has_warps
from xtir.passes.gpu.support.barriers import synchronize
from xtir.passes.gpu.support.convergence import converge
from xtir.passes.infrastructure import FunctionPass

_MOST_READ_BY_ALL = 8
"""Up to so many partial results, each thread combines them all, which takes one barrier."""


class _Allreduce:
    def __init__(self, op: gpux.AllreduceOp, kernel: LaunchNest) -> None:
        if kernel.size().terms:
            raise XtirError("a reduction across threads needs a constant number of them", op)
        self.kernel, self.emitter, self.combiner = kernel, Emitter.before(op), op.combiner.data
        present = [axis for axis in THREAD_AXES if kernel.extent(axis) != 1]
        self.axes = [axis for axis in present if axis in op.axes]
        self.others = [axis for axis in present if axis not in self.axes]
        self.count, self.member = kernel.size(self.axes).offset, kernel.position(self.axes)
        # The members that are neighbouring lanes, from a multiple of their number.
        adjacent = kernel.size(present[: present.index(self.others[0])] if self.others else present).offset
        self.lanes = min(adjacent & -adjacent, WARP_SIZE if has_warps() else 1)
        self.scratch: SSAValue | None = None

    def combine(self, a: SSAValue, b: SSAValue) -> SSAValue:
        return self.emitter.op(self.combiner, a, b)

    def butterfly(self, value: SSAValue, lanes: int) -> SSAValue:
        number = lambda n: self.emitter.constant(n, dtypes.INT32)  # noqa: E731
        for distance in (1 << bit for bit in reversed(range(lanes.bit_length() - 1))):
            operands = [number(-1), value, number(distance), number(WARP_SIZE), number(WARP_SIZE)]
            other = self.emitter.value(gpux.ShuffleOp.get("xor", operands))
            value = self.combine(value, other)
        return value

    def lower(self, value: SSAValue) -> SSAValue:
        value, parts = self.butterfly(value, self.lanes), self.count // max(self.lanes, 1)
        if parts <= 1:
            return value
        kernel, emitter = self.kernel, self.emitter
        assert kernel.body.first_op is not None
        # Neighbouring lanes use neighbouring elements, which lie in different banks.
        groups, group = kernel.size(self.others), kernel.position(self.others)
        strides = (groups, ONE) if self.lanes == 1 else (ONE, const(parts))
        declared = tirx.AllocOp.get("partials", dtypes.of(value.type), [groups * parts], "shared")
        scratch = self.scratch = Emitter.before(kernel.body.first_op).value(declared)

        def place(part: Expr) -> list[Expr]:
            return [part * strides[0] + group * strides[1]]

        def total(at: Emitter, chosen: list[Expr]) -> SSAValue:
            values = [at.value(tirx.LoadOp.get(scratch, place(part))) for part in chosen]
            return reduce(lambda a, b: at.op(self.combiner, a, b), values)

        leader = emitter.guard([-(self.member % self.lanes)] if self.lanes > 1 else [])
        leader.add(tirx.StoreOp.get(value, scratch, place(self.member // self.lanes)))
        if _MOST_READ_BY_ALL < parts <= self.lanes and parts.bit_count() == 1:
            return self.butterfly(total(emitter, [self.member % parts]), parts)
        while parts > _MOST_READ_BY_ALL:
            ways = max(math.gcd(parts, _MOST_READ_BY_ALL), 2)
            left = -(-parts // ways)
            some = emitter.guard([parts - left * (ways - 1) - 1 - self.member])
            folded = total(some, [self.member + left * way for way in range(ways)])
            some.add(tirx.StoreOp.get(folded, scratch, place(self.member)))
            parts = left
        return total(emitter, [const(number) for number in range(parts)])


@dataclass(frozen=True)
class LowerThreadAllreduce(FunctionPass):
    """Replaces each `thread_allreduce` by a butterfly of warp shuffles among neighbouring lanes.

    What is left to combine, across warps or along an outer axis, goes through shared memory, with the
    barriers for that. On OpenCL all of it does. Any number of threads will do. Runs after
    `unify-thread-binding`.
    """

    name = "lower-thread-allreduce"

    def run(self, function: FuncOp) -> None:
        for kernel in LaunchNest.all(function, self.name):
            scratch: list[SSAValue | None] = []
            for op in [op for op in walk(kernel.root) if isinstance(op, gpux.AllreduceOp)]:
                converge(op, kernel)
                total = (lowering := _Allreduce(op, kernel)).lower(op.operands[0])
                for result in op.results:
                    replace_value(result, total)
                erase(op)
                scratch.append(lowering.scratch)
            if any(scratch):
                synchronize(kernel, scratch.__contains__, "shared")
