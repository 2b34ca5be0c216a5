"""Runs the threads of a launch loop together, one op at a time."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.ir import Block, Operation

from xtir.dialects import buffers, dtypes, tirx
from xtir.dialects.errors import ExecutionError, XtirError
from xtir.dialects.executor import warps
from xtir.dialects.executor.operations import compute
from xtir.dialects.rewriting import ancestors, free_values, walk
from xtir.dialects.tirx import intrinsics
from xtir.dialects.tirx.intrinsics import THREAD_AXES, WARP_SIZE

if TYPE_CHECKING:
    from xtir.dialects.executor.interpreter import Interpreter

_MOST_THREADS = 1024


@dataclass(eq=False)
class _Thread:
    state: Interpreter
    place: dict[str, tuple[int, int]]
    """The index and the extent along each launched axis."""

    @property
    def number(self) -> int:
        places = [self.place.get(axis, (0, 1)) for axis in reversed(THREAD_AXES)]
        return reduce(lambda outer, place: outer * place[1] + place[0], places, 0)


def _grouped(threads: Sequence[_Thread], key: Callable[[_Thread], Any]) -> list[list[_Thread]]:
    groups: dict[Any, list[_Thread]] = {}
    for thread in threads:
        groups.setdefault(key(thread), []).append(thread)
    return list(groups.values())


def _warps(threads: Sequence[_Thread]) -> list[list[_Thread]]:
    return _grouped(threads, lambda thread: thread.number // WARP_SIZE)


def run_launch(loop: tirx.ForOp, state: Interpreter) -> None:
    _launch(loop, [_Thread(state, {})])


def _launch(loop: tirx.ForOp, parents: Sequence[_Thread]) -> None:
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


def _run(block: Block, threads: Sequence[_Thread]) -> None:
    for op in block.ops if threads else ():
        if op.regions:
            _enter(op, threads)
        elif tirx.is_intrinsic(op, *intrinsics.COLLECTIVES):
            _collective(op, threads)
        elif isinstance(op, tirx.AllocOp) and buffers.is_shared(op.buffer):
            for first, *others in _warps(threads) if buffers.scope_of(op.buffer) == "warp" else [threads]:
                first.state.step(op, None)
                for thread in others:
                    thread.state.values[op.buffer] = first.state.values[op.buffer]
        elif not isinstance(op, tirx.YieldOp):
            for thread in threads:
                thread.state.step(op, None)


def _yielded(block: Block, thread: _Thread) -> Any:
    assert block.last_op is not None
    return thread.state.values[block.last_op.operands[0]]


def _enter(op: Operation, threads: Sequence[_Thread]) -> None:
    match op:
        case tirx.ForOp() if op.is_lockstep:
            _launch(op, threads)
        case tirx.ForOp():
            ranges = [(thread, thread.state.counters(op)) for thread in threads]
            for number in range(max(len(counters) for _, counters in ranges)):
                ranges = [(thread, counters) for thread, counters in ranges if number < len(counters)]
                for thread, counters in ranges:
                    thread.state.values[op.value] = counters[number]
                _run(op.body, [thread for thread, _ in ranges])
        case tirx.WhileOp():
            while threads:
                _run(op.header, threads)
                _run(op.body, threads := [thread for thread in threads if _yielded(op.header, thread)])
        case tirx.IfOp():
            for block, wanted in ((op.then_body, True), (op.else_body, False)):
                _run(block, taken := [t for t in threads if bool(t.state.values[op.condition]) == wanted])
                for thread in taken if op.results else ():
                    thread.state.values[op.results[0]] = _yielded(block, thread)
        case _:
            _run(op.regions[0].block, [thread for thread in threads if thread.state.admits(op)])


def _collective(op: tirx.CallOp, threads: Sequence[_Thread]) -> None:
    if not op.results:  # as a barrier, for which lockstep leaves nothing to wait for
        return
    name, arguments = op.callee.data, op.arguments
    outside = lambda thread: tuple(p for axis, p in thread.place.items() if axis not in arguments)  # noqa: E731
    for group in _grouped(threads, outside) if name == intrinsics.ALLREDUCE else _warps(threads):
        given = [np.array([thread.state.values[value] for thread in group]) for value in op.operands]
        if name == intrinsics.ALLREDUCE:
            type = dtypes.of(op.results[0].type)
            results = [reduce(lambda a, b, t=type: compute(str(arguments[0]), None, [a, b], t), given[0])]
            results *= len(group)
        elif name in intrinsics.SHUFFLES:
            lanes = np.array([thread.number % WARP_SIZE for thread in group])
            values = dict(zip(lanes, given[1]))
            sources = warps.shuffle_source(intrinsics.SHUFFLES[name], lanes, given[2], given[3])
            results = [values.get(source, own) for source, own in zip(sources, given[1])]
        elif len(group) < WARP_SIZE:
            raise ExecutionError(f"{name} needs all {WARP_SIZE} lanes of a warp, and has {len(group)}", op)
        elif name == intrinsics.LDMATRIX:
            results = warps.ldmatrix(given[0][None], arguments[1] == "trans")[0]
        else:
            results = warps.mma(*(value[None] for value in given))[0]
        for thread, result in zip(group, results):
            thread.state.values[op.results[0]] = result
