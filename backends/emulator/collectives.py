"""The instructions that the threads of a block or of a warp carry out together."""

from __future__ import annotations

import re

import numpy as np

from xtir.backends.emulator.accesses import space_of
from xtir.backends.emulator.arithmetic import COMBINERS
from xtir.backends.emulator.floats import bits_of, numpy_type
from xtir.backends.emulator.instructions import Instruction, Operand, listed
from xtir.backends.emulator.state import Gate, State, Step
from xtir.backends.emulator.threads import Mask
from xtir.dialects.executor import warps
from xtir.dialects.executor.operations import Array
from xtir.dialects.gpux import WARP_SIZE

FACTOR_TYPES = ("f16", "bf16", "tf32", "s8", "u8")


def _named(state: State, members: Operand, present: Mask) -> Array:
    """The threads that the mask of a present lane of their warp names."""
    words = state.each(members, "u32")
    if present is not None:
        words = np.where(present, words, 0)
    union = np.repeat(np.bitwise_or.reduce(words.reshape(-1, WARP_SIZE), axis=1), WARP_SIZE)
    return state.threads.exists & (union >> state.threads.lanes & 1 != 0)


def _gate_for(members: Operand) -> Gate:
    return lambda state, present: state.whole_groups(present, WARP_SIZE, _named(state, members, present))


def whole_warps(state: State, present: Array) -> Array:
    return state.whole_groups(present, WARP_SIZE, state.threads.exists)


def _whole_blocks(state: State, present: Array) -> Array:
    return state.whole_groups(present, state.threads.stride, state.threads.exists)


def _meet_members(state: State, instruction: Instruction, what: str, members: Operand) -> Array:
    expected = None
    if state.mask is not None:
        expected = _named(state, members, state.mask)
    return state.meet(instruction, what, WARP_SIZE, expected)


def record_reads(state: State, all_ordered: bool = False) -> None:
    """Before anything that orders threads."""
    if state.shared.history is not None:
        state.shared.history.record_reads(state.threads, all_ordered)


def barrier(instruction: Instruction) -> Step:
    instruction.expect_only("sync", "cta", "aligned", "warp")
    if len(instruction.operands) > 1:
        instruction.refuse()
    members = instruction.operands[0]

    def for_warps(state: State) -> None:
        record_reads(state)
        state.threads.pass_warp_barrier(_meet_members(state, instruction, "barrier", members))

    def for_blocks(state: State) -> None:
        blocks = state.meet(instruction, "barrier", state.threads.stride, state.threads.exists)
        record_reads(state, all_ordered=bool(blocks.all()))
        state.threads.pass_block_barrier(blocks)

    if instruction.has("warp"):
        return Step(for_warps, _gate_for(members))
    return Step(for_blocks, _whole_blocks)


def shuffle_source(kind: str, lanes: Array, amount: Array, clamp: Array) -> tuple[Array, Array]:
    """The lane that each one reads, and whether that is in range. `clamp` also has the segments' mask."""
    amount = amount & 31
    segments = clamp >> 8 & 31
    first = lanes & segments
    limit = first | clamp & 31 & ~segments
    sources = {
        "up": lanes - amount,
        "down": lanes + amount,
        "bfly": lanes ^ amount,
        "idx": first | amount & ~segments,
    }
    source = sources[kind]
    is_in_range = source >= limit if kind == "up" else source <= limit
    return np.where(is_in_range, source, lanes), is_in_range


def shuffle(instruction: Instruction) -> Step:
    if not instruction.has("sync"):
        instruction.refuse()
    results, value, amount, clamp, members = instruction.operands
    kind = instruction.choice(("up", "down", "bfly", "idx"))

    def run(state: State) -> None:
        _meet_members(state, instruction, "shuffle", members)
        lanes = state.threads.lanes
        source, is_in_range = shuffle_source(kind, lanes, state.each(amount, "s32"), state.each(clamp, "s32"))
        moved = state.each(value, "b32")[np.arange(len(lanes)) - lanes + source]
        for register, result in zip(listed(results), (moved, is_in_range)):
            state.write(register, result)

    return Step(run, _gate_for(members))


def _ballot(state: State, votes: Array) -> Array:
    """For every thread, a bit for each lane of its warp that runs and votes yes."""
    words = np.packbits(votes & state.running, bitorder="little").view(np.uint32)
    return np.repeat(words, WARP_SIZE)


def active_mask(instruction: Instruction) -> Step:
    return Step(lambda state: state.write(instruction.operands[0], _ballot(state, state.running)))


def vote(instruction: Instruction) -> Step:
    instruction.expect_only("sync", "all", "any", "ballot")
    result, predicate, members = instruction.operands

    def run(state: State) -> None:
        _meet_members(state, instruction, "vote", members)
        votes = state.each(predicate, "pred")
        named = state.each(members, "u32")
        if instruction.has("all"):
            state.write(result, _ballot(state, ~votes) & named == 0)
        elif instruction.has("any"):
            state.write(result, _ballot(state, votes) & named != 0)
        else:
            state.write(result, _ballot(state, votes) & named)

    return Step(run, _gate_for(members))


def elect(instruction: Instruction) -> Step:
    results, members = instruction.operands
    lane_register, is_elected = listed(results)

    def run(state: State) -> None:
        _meet_members(state, instruction, "election", members)
        leaders = np.repeat(state.running.reshape(-1, WARP_SIZE).argmax(1), WARP_SIZE)
        state.write(lane_register, leaders.astype(np.uint32))
        state.write(is_elected, state.threads.lanes == leaders)

    return Step(run, _gate_for(members))


def reduce(instruction: Instruction) -> Step:
    instruction.expect_only("sync", *COMBINERS)
    result, value, members = instruction.operands
    combine = COMBINERS[instruction.choice(COMBINERS)]

    def run(state: State) -> None:
        if (state.each(members, "s32")[state.running] != -1).any():
            instruction.refuse()
        state.meet(instruction, "reduction", WARP_SIZE, None)
        values = state.each(value, instruction.types[0]).reshape(-1, WARP_SIZE)
        state.write(result, np.repeat(combine.reduce(values, axis=1, dtype=values.dtype), WARP_SIZE))

    return Step(run, whole_warps)


def _row_holders(state: State, matrices: int) -> Mask:
    """Eight lanes have the addresses of the rows of each matrix."""
    if matrices == 4:
        return None
    return state.threads.lanes < 8 * matrices


def load_matrices(instruction: Instruction) -> Step:
    instruction.expect_only("sync", "aligned", "m8n8", "x1", "x2", "x4", "trans", "shared", "shared::cta")
    results, address = instruction.operands
    registers = listed(results)

    def run(state: State) -> None:
        state.meet(instruction, "matrix instruction", WARP_SIZE, None)
        request = state.request(instruction, address, 16, _row_holders(state, len(registers)))
        rows = state.load(request, space_of(instruction, address)).reshape(-1, WARP_SIZE, 16)
        pairs = warps.ldmatrix(rows, transposed=instruction.has("trans"))
        state.write_rows(registers, pairs.reshape(-1, 16).view(np.uint32))

    return Step(run, whole_warps)


def store_matrices(instruction: Instruction) -> Step:
    instruction.expect_only("sync", "aligned", "m8n8", "x1", "x2", "x4", "trans", "shared", "shared::cta")
    address, values = instruction.operands
    registers = listed(values)
    numbers = np.arange(WARP_SIZE * 8, dtype=np.uint16).reshape(1, WARP_SIZE, 8)

    def run(state: State) -> None:
        state.meet(instruction, "matrix instruction", WARP_SIZE, None)
        pairs = state.rows((registers * 4)[:4], "b32").view(np.uint16).reshape(-1, WARP_SIZE * 8)
        rows = np.empty_like(pairs)
        rows[:, warps.ldmatrix(numbers, transposed=instruction.has("trans")).reshape(-1)] = pairs
        request = state.request(instruction, address, 16, _row_holders(state, len(registers)))
        state.store(request, space_of(instruction, address), rows.reshape(-1, 8))

    return Step(run, whole_warps)


def as_factors(words: Array, type: str) -> Array:
    """The tensor cores ignore the low 13 bits of a tf32."""
    if type == "tf32":
        words = bits_of(words.view(np.float32)) >> 13 << 13
    return words.view(numpy_type(type))


def fragment(state: State, registers: Operand, type: str) -> Array:
    """With the axes (warp, lane, element)."""
    elements = as_factors(state.rows(listed(registers), "b32"), type)
    return elements.reshape(state.threads.count // WARP_SIZE, WARP_SIZE, -1)


def write_fragment(state: State, registers: Operand, elements: Array) -> None:
    rows = np.ascontiguousarray(elements).reshape(state.threads.count, -1)
    state.write_rows(listed(registers), rows.view(np.uint32))


def mma(instruction: Instruction) -> Step:
    shape = next((word for word in instruction.modifiers if re.fullmatch(r"m16n8k\d+|m8n8k16", word)), "")
    instruction.expect_only("sync", "aligned", "row", "col", "satfinite", shape)
    result, a, b, c = instruction.operands
    result_type, a_type, b_type, c_type = instruction.types
    if a_type not in FACTOR_TYPES or result_type != c_type:
        instruction.refuse()

    def run(state: State) -> None:
        state.meet(instruction, "matrix instruction", WARP_SIZE, None)
        factors = fragment(state, a, a_type), fragment(state, b, b_type)
        sums = warps.mma(*factors, fragment(state, c, c_type), saturates=instruction.has("satfinite"))
        write_fragment(state, result, sums)

    return Step(run, whole_warps)
