"""Hopper's `wgmma`, by which four warps multiply matrices that lie in shared memory."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xtir.backends.emulator.bulk_copies import AsyncRead, swizzled
from xtir.backends.emulator.collectives import FACTOR_TYPES, as_factors, fragment, write_fragment
from xtir.backends.emulator.floats import numpy_type
from xtir.backends.emulator.instructions import Instruction, Operand, Register, registers_in
from xtir.backends.emulator.mbarriers import CHUNK_BYTES
from xtir.backends.emulator.memory import Request
from xtir.backends.emulator.state import State, Step
from xtir.dialects.executor import warps
from xtir.dialects.executor.operations import Array
from xtir.dialects.support.errors import ExecutionError, RaceError

_GROUP_SIZE = 128
_ROWS = 64
_DEPTH_BYTES = 32
_SWIZZLE_BYTES = {1: 128, 2: 64, 3: 32}


class Descriptor(NamedTuple):
    """The fields of a matrix descriptor, in bytes."""

    start: int
    leading: int
    stride: int
    swizzle: int


def decoded(bits: int, instruction: Instruction) -> Descriptor:
    if bits >> 62 not in _SWIZZLE_BYTES or bits >> 49 & 7:
        problem = "the GPU executor knows only swizzled matrices that have no base offset"
        raise ExecutionError(problem, instruction.location)
    start, leading, stride = ((bits >> shift & 0x3FFF) * CHUNK_BYTES for shift in (0, 16, 32))
    return Descriptor(start, leading, stride, _SWIZZLE_BYTES[bits >> 62])


def chunk_addresses(matrix: Descriptor, extent: int, element_bytes: int, is_transposed: bool) -> Array:
    """Of the `extent` rows of A or columns of B, with k along each; or if it is transposed, the reverse."""
    width = matrix.swizzle
    if is_transposed:
        line = np.arange(_DEPTH_BYTES // element_bytes)[:, np.newaxis]
        along = np.arange(0, extent * element_bytes, CHUNK_BYTES)
    else:
        line = np.arange(extent)[:, np.newaxis]
        along = np.arange(0, _DEPTH_BYTES, CHUNK_BYTES)
    offsets = line // 8 * matrix.stride + line % 8 * width + along // width * matrix.leading + along % width
    return swizzled(matrix.start + offsets, width).reshape(-1)


@dataclass
class _InFlight:
    """One `wgmma` of one warpgroup."""

    warpgroup: int
    commit_group: int
    registers: set[Register]
    reads: list[AsyncRead]


class _Form(NamedTuple):
    """What the modifiers and the constant operands of a `wgmma` say."""

    columns: int
    sign: int
    transposes_a: bool
    transposes_b: bool


def _form_of(instruction: Instruction) -> _Form:
    shape = re.search(r"m64n(\d+)k\d+", instruction.opcode)
    if shape is None or len(instruction.types) != 3 or instruction.types[1] not in FACTOR_TYPES:
        instruction.refuse()
    instruction.expect_only("mma_async", "sync", "aligned", "satfinite", shape[0])
    scales = instruction.operands[4:6]
    transposes = instruction.operands[6:]
    sign = -1 if scales.count(-1) == 1 else 1
    return _Form(int(shape[1]), sign, transposes[:-1] == [1], transposes[-1:] == [1])


class _Warpgroups:
    def __init__(self, state: State) -> None:
        self.state = state
        self.in_flight: list[_InFlight] = []
        self.committed = np.zeros(state.threads.count // _GROUP_SIZE, np.int64)
        self.unfenced: set[Register] | None = None
        """The registers that have been computed since the last `wgmma.fence`; None before the first."""
        state.before_use = self._check_use

    def _here(self, instruction: Instruction) -> list[int]:
        if self.state.threads.stride % _GROUP_SIZE:
            raise ExecutionError("wgmma needs a block of whole warpgroups", instruction.location)
        return np.flatnonzero(self.state.meet(instruction, "wgmma", _GROUP_SIZE, None)).tolist()

    def _check_use(self, instruction: Instruction) -> None:
        """ptxas does away with a move, so its result counts as the register that it came from."""
        if instruction.name == "wgmma" or not instruction.operands:
            return
        is_move = instruction.name == "mov"
        if self.unfenced is not None and not is_move:
            self.unfenced.update(registers_in(instruction.operands[0]))
        used = set(registers_in(instruction.operands))
        for flight in self.in_flight:
            busy = used & flight.registers
            if busy and is_move:
                flight.registers = flight.registers | used
            elif busy and self.state.running[flight.warpgroup * _GROUP_SIZE]:
                name = min(register.name for register in busy)
                problem = f"{name} is used while a wgmma has it; a wgmma.wait_group is missing"
                raise RaceError(f"race: {problem}", instruction.location)

    def fence(self, instruction: Instruction) -> None:
        self._here(instruction)
        self.unfenced = set()

    def commit(self, instruction: Instruction) -> None:
        self.committed[self._here(instruction)] += 1

    def wait(self, instruction: Instruction) -> None:
        here = self._here(instruction)
        pending = int(self.state.each(instruction.operands[0], "u32")[0])
        left: list[_InFlight] = []
        for flight in self.in_flight:
            if flight.warpgroup in here and flight.commit_group < self.committed[flight.warpgroup] - pending:
                for read in flight.reads:
                    read.finish(self.state.shared)
            else:
                left.append(flight)
        self.in_flight = left

    def _matrix(
        self, instruction: Instruction, number: int, extent: int, is_transposed: bool, flight: _InFlight
    ) -> Array:
        """Operand `number`, which is in shared memory, with k on its last axis."""
        state = self.state
        type = instruction.types[number]
        first = flight.warpgroup * _GROUP_SIZE
        bits = state.each(instruction.operands[number], "u64")[first : first + _GROUP_SIZE]
        if (bits != bits[0]).any():
            raise ExecutionError(
                "the threads of a warpgroup have different descriptors", instruction.location
            )
        descriptor = decoded(int(bits[0]), instruction)
        addresses = chunk_addresses(descriptor, extent, numpy_type(type).itemsize, is_transposed)
        # All four warps read; the lowest and the highest thread stand for them.
        owners = np.repeat([first, first + _GROUP_SIZE - 1], len(addresses))
        request = Request(instruction, state.threads, None, np.tile(addresses, 2), CHUNK_BYTES, owners)
        read, data = AsyncRead.start(state.shared, request)
        flight.reads.append(read)
        elements = as_factors(data[: len(addresses)].reshape(-1), type).astype(np.float64)
        if is_transposed:
            return elements.reshape(-1, extent).T
        return elements.reshape(extent, -1)

    def _require_fence(self, instruction: Instruction, registers: set[Register]) -> None:
        if self.unfenced is None or not self.unfenced.isdisjoint(registers):
            problem = "a wgmma.fence is missing between this wgmma and the last write to its registers"
            raise RaceError(f"race: {problem}", instruction.location)

    def multiply(self, instruction: Instruction) -> None:
        state = self.state
        form = _form_of(instruction)
        sums, a, _, adds = instruction.operands[:4]
        sum_type, a_type, _ = instruction.types
        held: list[Operand] = [sums]
        left = np.zeros((len(self.committed), _ROWS, _DEPTH_BYTES // numpy_type(a_type).itemsize))
        if isinstance(a, list):
            held.append(a)
            elements = fragment(state, a, a_type)
            layout = warps.left_layout(elements.shape[2], 4 // elements.itemsize)
            left = warps.matrix_of(elements, layout).reshape(left.shape)
        registers = set(registers_in(held))
        self._require_fence(instruction, registers)
        products = np.zeros((len(self.committed), _ROWS, form.columns))
        for group in self._here(instruction):
            flight = _InFlight(group, int(self.committed[group]), registers, [])
            if not isinstance(a, list):
                left[group] = self._matrix(instruction, 1, _ROWS, form.transposes_a, flight)
            right = self._matrix(instruction, 2, form.columns, form.transposes_b, flight)
            products[group] = form.sign * left[group] @ right.T
            self.in_flight.append(flight)
        earlier = fragment(state, sums, sum_type)
        earlier[~state.each(adds, "pred").reshape(earlier.shape[:2])] = 0
        by_warp = products.reshape(-1, _ROWS // 4, form.columns)
        write_fragment(state, sums, warps.accumulated(by_warp, earlier, instruction.has("satfinite")))


_METHODS = {
    "fence": _Warpgroups.fence,
    "commit_group": _Warpgroups.commit,
    "wait_group": _Warpgroups.wait,
    "mma_async": _Warpgroups.multiply,
}


def _whole_warpgroups(state: State, present: Array) -> Array:
    if state.threads.stride % _GROUP_SIZE:
        return present
    return state.whole_groups(present, _GROUP_SIZE, state.threads.exists)


def wgmma(instruction: Instruction) -> Step:
    method = _METHODS.get(instruction.modifiers[0]) or instruction.refuse()
    return Step(lambda state: method(state.unit(_Warpgroups), instruction), _whole_warpgroups)
