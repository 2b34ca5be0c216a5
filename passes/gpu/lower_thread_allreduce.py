"""Implements each allreduce with warp shuffles and shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import takewhile

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects import gpux, tirx
from xtir.dialects.gpux import THREAD_AXES, WARP_SIZE
from xtir.dialects.index import Expr, const
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, erase, find, replace_value
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import XtirError
from xtir.passes.analysis.threads import LaunchNest, has_warps
from xtir.passes.gpu.support.barriers import synchronize
from xtir.passes.gpu.support.convergence import converge
from xtir.passes.gpu.support.nests import launch_nests
from xtir.passes.manager.base import FunctionPass

_MOST_READ_BY_ALL = 8
"""Up to so many partial results, each thread combines them all, which takes one barrier."""
_MOST_WAITING = 64
"""Over all steps of unrolled loops. LLVM combines them at their last use, and keeps them in registers."""


class _Allreduce:
    """The members are the threads that combine their values, and a group is one set of them."""

    def __init__(self, op: gpux.AllreduceOp, kernel: LaunchNest) -> None:
        if kernel.size().terms:
            raise XtirError("a reduction across threads needs a constant number of them", op)
        self.kernel = kernel
        self.emitter = Emitter.before(op)
        self.combiner = op.combiner.data
        present = [axis for axis in THREAD_AXES if kernel.extent(axis) != 1]
        axes = [axis for axis in present if axis in op.axes]
        others = [axis for axis in present if axis not in op.axes]
        self.member = kernel.position(axes)
        self.group = kernel.position(others)
        self.groups = kernel.size(others)
        adjacent = kernel.size(list(takewhile(axes.__contains__, present))).offset
        self.lanes = math.gcd(adjacent, WARP_SIZE) if has_warps() else 1
        """How many members are neighbouring lanes, from a multiple of their number."""
        self.parts = kernel.size(axes).offset // self.lanes
        """How many partial results the shuffles leave of a group."""
        unrolled = [
            loop for loop in ancestors(op) if isinstance(loop, tirx.ForOp) and loop.kind == "unrolled"
        ]
        repeats = math.prod(loop.extent.constant or 1 for loop in unrolled)
        self.read_by_all = max(min(_MOST_WAITING // repeats, _MOST_READ_BY_ALL), 2)

    def butterfly(self, value: SSAValue, lanes: int) -> SSAValue:
        """Combine the values of so many neighbouring lanes."""
        distance = lanes // 2
        while distance:
            mask, amount, width, warp_size = (
                self.emitter.constant(number, dtypes.INT32) for number in (-1, distance, WARP_SIZE, WARP_SIZE)
            )
            other = self.emitter.value(gpux.ShuffleOp.get("xor", [mask, value, amount, width, warp_size]))
            value = self.emitter.op(self.combiner, value, other)
            distance //= 2
        return value

    def declare_scratch(self, dtype: DType) -> SSAValue:
        assert self.kernel.body.first_op is not None
        alloc = tirx.AllocOp.get("partials", dtype, [self.groups * self.parts], "shared")
        return Emitter.before(self.kernel.body.first_op).value(alloc)

    def _place(self, part: Expr) -> list[Expr]:
        """Neighbouring lanes use neighbouring elements, which lie in different banks."""
        if self.lanes == 1:
            return [part * self.groups + self.group]
        return [part + self.group * self.parts]

    def _total(self, scratch: SSAValue, parts: Sequence[Expr], emitter: Emitter) -> SSAValue:
        values = [emitter.value(tirx.LoadOp.get(scratch, self._place(part))) for part in parts]
        return reduce(partial(emitter.op, self.combiner), values)

    def through_memory(self, value: SSAValue, scratch: SSAValue) -> SSAValue:
        """Combine the partial results, of which `value` is this thread's."""
        leader = self.emitter
        if self.lanes > 1:
            leader = leader.guard([-(self.member % self.lanes)])
        leader.add(tirx.StoreOp.get(value, scratch, self._place(self.member // self.lanes)))
        parts = self.parts
        if _MOST_READ_BY_ALL < parts <= self.lanes and parts.bit_count() == 1:
            return self.butterfly(self._total(scratch, [self.member % parts], self.emitter), parts)
        while parts > self.read_by_all:
            parts = self._fold(scratch, parts)
        return self._total(scratch, [const(part) for part in range(parts)], self.emitter)

    def _fold(self, scratch: SSAValue, parts: int) -> int:
        """Have the first members combine a few parts each. Returns how many parts are left."""
        ways = max(math.gcd(parts, _MOST_READ_BY_ALL), 2)
        left = math.ceil(parts / ways)
        folding_members = parts - left * (ways - 1)
        emitter = self.emitter.guard([folding_members - 1 - self.member])
        folded = self._total(scratch, [self.member + left * way for way in range(ways)], emitter)
        emitter.add(tirx.StoreOp.get(folded, scratch, self._place(self.member)))
        return left


def _lower_allreduces(kernel: LaunchNest) -> None:
    scratch: list[SSAValue] = []
    for op in find(kernel.root, gpux.AllreduceOp):
        converge(op, kernel)
        allreduce = _Allreduce(op, kernel)
        total = allreduce.butterfly(op.value, allreduce.lanes)
        if allreduce.parts > 1:
            scratch.append(allreduce.declare_scratch(dtypes.of(total.type)))
            total = allreduce.through_memory(total, scratch[-1])
        replace_value(op.result, total)
        erase(op)
    if scratch:
        synchronize(kernel, scratch.__contains__, "shared")


@dataclass(frozen=True)
class LowerThreadAllreduce(FunctionPass):
    """Replaces each `gpux.allreduce` by a butterfly of warp shuffles among neighbouring lanes.

    What is left to combine, across warps or along an outer axis, goes through shared memory, with the
    barriers for that. On OpenCL all of it does. Any number of threads will do. Runs after
    `unify-thread-binding`, or on threads that are launched by hand.
    """

    name = "lower-thread-allreduce"

    def run(self, function: FuncOp) -> None:
        if not find(function, gpux.AllreduceOp):
            return
        for kernel in launch_nests(function, self.name):
            _lower_allreduces(kernel)
