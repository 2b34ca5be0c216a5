"""Runs the threads of a launch loop together, one op at a time."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import gpux, tirx
from xtir.dialects.core import buffers
from xtir.dialects.executor import warps
from xtir.dialects.executor.operations import Array, Numbers, compute
from xtir.dialects.gpux import THREAD_AXES, WARP_SIZE
from xtir.dialects.gpux.hopper import Factor
from xtir.dialects.kernels.rewriting import ancestors, free_values, walk
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ExecutionError, XtirError
from xtir.dialects.tirx.annotations import WARP_TILE, A, B, C
from xtir.dialects.tirx.control import yielded

_MOST_THREADS = 1024


class ThreadState(Protocol):
    """The interpreter of one thread."""

    values: dict[SSAValue, Numbers]

    def step(self, op: Operation, mask: None) -> None: ...

    def counters(self, loop: tirx.ForOp) -> range: ...

    def admits(self, op: Operation) -> Numbers: ...


@dataclass(eq=False)
class _Thread:
    state: ThreadState
    place: dict[str, tuple[int, int]]
    """The index and the extent along each launched axis."""

    @property
    def number(self) -> int:
        number = 0
        for axis in reversed(THREAD_AXES):
            index, extent = self.place.get(axis, (0, 1))
            number = number * extent + index
        return number


Threads = Sequence[_Thread]


def _grouped(threads: Threads, key: Callable[[_Thread], Hashable]) -> list[Threads]:
    groups: dict[Hashable, list[_Thread]] = {}
    for thread in threads:
        groups.setdefault(key(thread), []).append(thread)
    return list(groups.values())


def _warps(threads: Threads) -> list[Threads]:
    return _grouped(threads, lambda thread: thread.number // WARP_SIZE)


def _gather(value: SSAValue, threads: Threads) -> Array:
    return np.array([thread.state.values[value] for thread in threads])


def _scatter(value: SSAValue, threads: Threads, results: Sequence[Numbers] | Array) -> None:
    for thread, result in zip(threads, results):
        thread.state.values[value] = result


def run_launch(loop: tirx.ForOp, state: ThreadState) -> None:
    _launch(loop, [_Thread(state, {})])


def _launch(loop: tirx.ForOp, parents: Threads) -> None:
    if any(isinstance(op, tirx.ForOp) and op.is_lockstep and op.axis == loop.axis for op in ancestors(loop)):
        raise XtirError(f"{loop.axis} is launched already", loop)
    written = {op.operands[0] for op in walk(loop) if tirx.is_write(op)}
    own = [value for value in free_values(loop) if buffers.is_buffer(value) and buffers.is_per_thread(value)]
    threads: list[_Thread] = []
    for parent in parents:
        counters = parent.state.counters(loop)
        if len(threads) + len(counters) > _MOST_THREADS:
            raise ExecutionError(f"a block has at most {_MOST_THREADS} threads", loop)
        for counter in counters:
            state = copy.copy(parent.state)
            state.values = parent.state.values | {loop.value: counter}
            for buffer in own:
                state.values[buffer] = state.values[buffer].of_thread((loop.axis, counter), buffer in written)
            threads.append(_Thread(state, parent.place | {loop.axis: (counter, len(counters))}))
    _run(loop.body, sorted(threads, key=lambda thread: thread.number))


def _run(block: Block, threads: Threads) -> None:
    if not threads:
        return
    for op in block.ops:
        if op.regions:
            _enter(op, threads)
        elif type(op) in COLLECTIVES:
            COLLECTIVES[type(op)](op, threads)
        elif isinstance(op, tirx.AllocOp) and buffers.is_shared(op.buffer):
            _allocate_shared(op, threads)
        elif not isinstance(op, tirx.YieldOp | gpux.BarrierOp):  # lockstep leaves nothing to wait for
            for thread in threads:
                thread.state.step(op, None)


def _allocate_shared(op: tirx.AllocOp, threads: Threads) -> None:
    groups = [threads]
    if buffers.scope_of(op.buffer) == "warp":
        groups = _warps(threads)
    for first, *others in groups:
        first.state.step(op, None)
        for thread in others:
            thread.state.values[op.buffer] = first.state.values[op.buffer]


def _enter(op: Operation, threads: Threads) -> None:
    match op:
        case tirx.ForOp() if op.is_lockstep:
            _launch(op, threads)
        case tirx.ForOp() if WARP_TILE in op.attributes:
            for warp in _warps(threads):
                _tile(op, warp)
        case tirx.ForOp():
            _loop(op, threads)
        case tirx.WhileOp():
            while threads:
                _run(op.header, threads)
                threads = [thread for thread in threads if thread.state.values[yielded(op.header)]]
                _run(op.body, threads)
        case tirx.IfOp():
            _branch(op, threads)
        case _:
            _run(op.regions[0].block, [thread for thread in threads if thread.state.admits(op)])


def _loop(op: tirx.ForOp, threads: Threads) -> None:
    counters = {thread: thread.state.counters(op) for thread in threads}
    for number in range(max(map(len, counters.values()))):
        threads = [thread for thread in threads if number < len(counters[thread])]
        for thread in threads:
            thread.state.values[op.value] = counters[thread][number]
        _run(op.body, threads)


def _tile(nest: tirx.ForOp, warp: Threads) -> None:
    """Each lane has all of a fragment here. Where the lanes ask for the same, one does the work of all."""
    used = free_values(nest)
    own = [value for value in used if buffers.is_buffer(value) and buffers.is_per_thread(value)]
    numbers = [_gather(value, warp) for value in used if not buffers.is_buffer(value)]
    has_views = any(isinstance(value.owner, tirx.ViewOp) for value in used)
    are_alike = not has_views and all((values == values[0]).all() for values in numbers)
    if not are_alike or any(buffers.scope_of(buffer) not in (A, B, C) for buffer in own):
        _loop(nest, warp)
        return
    first, *others = warp
    first.state.step(nest, None)
    for buffer in own:
        for thread in others:
            thread.state.values[buffer].array[...] = first.state.values[buffer].array


def _branch(op: tirx.IfOp, threads: Threads) -> None:
    for block, wanted in ((op.then_body, True), (op.else_body, False)):
        taken = [thread for thread in threads if bool(thread.state.values[op.condition]) == wanted]
        _run(block, taken)
        if op.results:
            _scatter(op.results[0], taken, [thread.state.values[yielded(block)] for thread in taken])


def _allreduce(op: gpux.AllreduceOp, threads: Threads) -> None:
    axes = op.axes
    dtype = dtypes.of(op.result.type)

    def place_on_other_axes(thread: _Thread) -> Hashable:
        return tuple(place for axis, place in thread.place.items() if axis not in axes)

    for group in _grouped(threads, place_on_other_axes):
        total = reduce(lambda a, b: compute(op.combiner.data, None, [a, b], dtype), _gather(op.value, group))
        _scatter(op.result, group, [total] * len(group))


def _shuffle(op: gpux.ShuffleOp, threads: Threads) -> None:
    for warp in _warps(threads):
        lanes = np.array([thread.number % WARP_SIZE for thread in warp])
        values = _gather(op.value, warp)
        by_lane = dict(zip(lanes, values))
        sources = warps.shuffle_source(op.kind.data, lanes, _gather(op.lane, warp), _gather(op.width, warp))
        _scatter(op.result, warp, [by_lane.get(source, own) for source, own in zip(sources, values)])


def _whole_warps(op: gpux.GpuOp, threads: Threads) -> list[Threads]:
    found = _warps(threads)
    fewest = min(map(len, found))
    if fewest < WARP_SIZE:
        name, _ = op.as_call()
        raise ExecutionError(f"{name} needs all {WARP_SIZE} lanes of a warp, and has {fewest}", op)
    return found


def _ldmatrix(op: gpux.LdMatrixOp, threads: Threads) -> None:
    for warp in _whole_warps(op, threads):
        rows = _gather(op.row, warp)[np.newaxis]
        _scatter(op.result, warp, warps.ldmatrix(rows, op.is_transposed)[0])


def _mma(op: gpux.MmaOp, threads: Threads) -> None:
    for warp in _whole_warps(op, threads):
        a, b, c = (_gather(operand, warp)[np.newaxis] for operand in op.operands)
        _scatter(op.result, warp, warps.mma(a, b, c)[0])


def _factor(factor: Factor, thread: _Thread, op: Operation) -> Array:
    """Its window, with k on the last axis."""
    values = thread.state.values
    rows, columns = np.indices(factor.window)
    window = values[factor.buffer].elements(values[factor.offset] + rows * factor.tile[1] + columns, op)
    return (window if factor.is_k_last else window.T).astype(np.float64)


def _warpgroup_mma(op: gpux.WarpgroupMmaOp, threads: Threads) -> None:
    for warp in _whole_warps(op, threads):
        a, b = (_factor(factor, warp[0], op) for factor in op.factors)
        sums = _gather(op.c, warp)[np.newaxis]
        _scatter(op.result, warp, warps.accumulated((a @ b.T)[np.newaxis], sums, saturates=False)[0])


COLLECTIVES: dict[type[Operation], Callable[[Any, Threads], None]] = {
    gpux.AllreduceOp: _allreduce,
    gpux.ShuffleOp: _shuffle,
    gpux.LdMatrixOp: _ldmatrix,
    gpux.MmaOp: _mma,
    gpux.WarpgroupMmaOp: _warpgroup_mma,
}
"""The ops by which threads pass values to each other."""
