"""The barriers in shared memory that count arrivals and bytes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from xtir.backends.emulator.accesses import space_of
from xtir.backends.emulator.collectives import record_reads
from xtir.backends.emulator.instructions import Instruction, Operand
from xtir.backends.emulator.state import WINDOWS, State, Step, window_address
from xtir.dialects.executor.operations import Array
from xtir.dialects.gpux import WARP_SIZE
from xtir.dialects.support.errors import ExecutionError

CHUNK_BYTES = 16
"""Bulk copies and warpgroups address shared memory in these units."""
_KNOWN = ("shared", "shared::cta", "cta", "release", "acquire", "parity", "expect_tx")


@dataclass
class Barrier:
    expected: int
    pending: int
    """Arrivals."""
    released: Array
    """For each warp of the block, the time up to which its accesses come before an arrival."""
    acquired: Array
    """`released`, as it was when the last phase ended. It then holds for a thread that waits."""
    missing_bytes: int = 0
    phase: int = 0
    copying: list[Array] = field(default_factory=list)
    """The chunks that the copies of this phase write."""
    copied: list[Array] = field(default_factory=list)
    """Those of earlier phases, for which no thread has waited yet."""

    def end_phase_if_complete(self) -> None:
        if self.pending or self.missing_bytes:
            return
        self.phase += 1
        self.pending = self.expected
        self.acquired = self.released.copy()
        self.copied += self.copying
        self.copying = []


class Barriers:
    def __init__(self, state: State) -> None:
        self.state = state
        self.by_place: dict[int, Barrier] = {}

    def _places(self, instruction: Instruction, address: Operand, mask: Array) -> Iterator[tuple[int, Array]]:
        """Each place that the threads of `mask` name, with those threads."""
        request = self.state.request(instruction, address, 8)._replace(mask=mask)
        if not space_of(instruction, address):
            request = request._replace(offsets=request.offsets - window_address(WINDOWS["shared"]))
        places = self.state.shared.places(request, "has an mbarrier of")
        threads = np.flatnonzero(mask)
        for place in np.unique(places).tolist():
            yield place, threads[places == place]

    def named(
        self, instruction: Instruction, address: Operand, mask: Array
    ) -> Iterator[tuple[Barrier, Array]]:
        for place, threads in self._places(instruction, address, mask):
            if place not in self.by_place:
                problem = f"{self._describe(threads)} uses an mbarrier that is not initialised"
                raise ExecutionError(problem, instruction.location)
            yield self.by_place[place], threads

    def _describe(self, threads: Array) -> str:
        return self.state.threads.describe(self.state.threads.ids[threads[0]])

    def _warps(self, threads: Array) -> tuple[int, Array]:
        """The block of some threads, and their warps in it."""
        all_threads = self.state.threads
        return int(all_threads.home[threads[0]]), np.unique(threads % all_threads.stride // WARP_SIZE)

    def initialize(self, instruction: Instruction) -> None:
        address, count = instruction.operands
        counts = self.state.each(count, "u32")
        for place, threads in self._places(instruction, address, self.state.running):
            expected = int(counts[threads[0]])
            times = np.zeros(self.state.threads.warps, np.int32)
            self.by_place[place] = Barrier(expected, expected, times, times.copy())

    def invalidate(self, instruction: Instruction) -> None:
        for place, _ in self._places(instruction, instruction.operands[0], self.state.running):
            self.by_place.pop(place, None)

    def expect_bytes(self, instruction: Instruction) -> None:
        address, count = instruction.operands
        for barrier, threads in self.named(instruction, address, self.state.running):
            barrier.missing_bytes += int(self.state.each(count, "u32")[threads].sum())

    def arrive(self, instruction: Instruction) -> None:
        state = self.state
        token, address, *given = instruction.operands
        amounts = state.each(given[0] if given else 1, "u32")
        phases = np.zeros(state.threads.count, np.uint64)
        record_reads(state)
        now = state.threads.tick()
        for barrier, threads in self.named(instruction, address, state.running):
            phases[threads] = barrier.phase
            if instruction.has("expect_tx"):
                barrier.missing_bytes += int(amounts[threads].sum())
                barrier.pending -= len(threads)
            else:
                barrier.pending -= int(amounts[threads].sum())
            if barrier.pending < 0:
                problem = f"{self._describe(threads)} arrives at an mbarrier that expects no more arrivals"
                raise ExecutionError(problem, instruction.location)
            block, warps = self._warps(threads)
            barrier.released = np.maximum(barrier.released, state.threads.known[block, warps].max(0))
            barrier.released[warps] = now
            barrier.end_phase_if_complete()
        state.write(token, phases)

    def finished(self, instruction: Instruction, present: Array) -> Array:
        """Those of the `present` threads for which the phase that they wait for has ended."""
        _, address, awaited, *_ = instruction.operands
        phases = self.state.each(awaited, "s32")
        is_finished = np.zeros_like(present)
        for barrier, threads in self.named(instruction, address, present):
            is_finished[threads] = (phases[threads] - barrier.phase) % 2 != 0
        return is_finished

    def wait(self, instruction: Instruction) -> None:
        """The gate lets threads in early only if no thread is left that could end the phase."""
        state = self.state
        result, address, *_ = instruction.operands
        is_finished = self.finished(instruction, state.running)
        record_reads(state)
        for barrier, threads in self.named(instruction, address, state.running):
            if not is_finished[threads].all():
                lack = f"{barrier.pending} arrivals and {barrier.missing_bytes} bytes"
                problem = f"deadlock: {self._describe(threads)} waits for an mbarrier that lacks {lack}"
                raise ExecutionError(problem, instruction.location)
            block, warps = self._warps(threads)
            if barrier.copied:
                witness = int(state.threads.ids[threads[0]])
                state.shared.land(state.threads, np.concatenate(barrier.copied), CHUNK_BYTES, witness)
                barrier.copied = []
                barrier.acquired[warps[0]] = state.threads.tick()
            state.threads.known[block, warps] = np.maximum(
                state.threads.known[block, warps], barrier.acquired
            )
        state.write(result, np.ones(1, np.bool_))


_METHODS = {
    "init": Barriers.initialize,
    "inval": Barriers.invalidate,
    "expect_tx": Barriers.expect_bytes,
    "arrive": Barriers.arrive,
    "try_wait": Barriers.wait,
    "test_wait": Barriers.wait,
}


def mbarrier(instruction: Instruction) -> Step:
    """A thread that tries a barrier waits until the try succeeds, so that its loop never spins."""
    kind = instruction.modifiers[0]
    instruction.expect_only(*_METHODS, *_KNOWN, "relaxed")
    method = _METHODS[kind]

    def run(state: State) -> None:
        method(state.unit(Barriers), instruction)

    if method is Barriers.wait:
        return Step(run, lambda state, present: state.unit(Barriers).finished(instruction, present))
    return Step(run)
