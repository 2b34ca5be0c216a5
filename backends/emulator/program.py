"""A kernel, prepared for the GPU executor: its basic blocks, in an order that makes threads meet again."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from xtir.backends.emulator import accesses, bulk_copies, collectives, mbarriers, moves, warpgroups
from xtir.backends.emulator.instructions import (
    Address,
    Instruction,
    Listing,
    Negated,
    Operand,
    Register,
    Target,
    registers_in,
)
from xtir.backends.emulator.state import Action, Gate, State, Step
from xtir.backends.emulator.syntax import parse_module
from xtir.dialects.support.errors import ExecutionError


def _nothing(instruction: Instruction) -> Step:
    return Step(lambda state: None)


def _trap(instruction: Instruction) -> Step:
    def run(state: State) -> None:
        thread = state.threads.describe(state.threads.ids[state.running.argmax()])
        raise ExecutionError(f"{thread} traps", instruction.location)

    return Step(run)


_DECODERS: dict[str, Callable[[Instruction], Step]] = {
    "mov": moves.move,
    "cvta": moves.convert_address,
    "addc": moves.carry,
    "subc": moves.carry,
    "madc": moves.carry,
    "ld": accesses.load,
    "st": accesses.store,
    "atom": accesses.atomic,
    "red": accesses.atomic,
    "call": accesses.library_call,
    "cp": accesses.async_copy,
    "bar": collectives.barrier,
    "barrier": collectives.barrier,
    "shfl": collectives.shuffle,
    "vote": collectives.vote,
    "elect": collectives.elect,
    "redux": collectives.reduce,
    "activemask": collectives.active_mask,
    "ldmatrix": collectives.load_matrices,
    "stmatrix": collectives.store_matrices,
    "mma": collectives.mma,
    "mbarrier": mbarriers.mbarrier,
    "fence": bulk_copies.fence,
    "membar": bulk_copies.fence,
    "wgmma": warpgroups.wgmma,
    "prefetch": _nothing,
    "nanosleep": _nothing,
    "trap": _trap,
}


def _decoded(instruction: Instruction) -> Step:
    if instruction.has("cc"):
        return moves.carry(instruction)
    if instruction.name == "cp" and instruction.has("bulk"):
        return bulk_copies.bulk_copy(instruction)
    return _DECODERS.get(instruction.name, moves.compute)(instruction)


@dataclass(slots=True)
class PreparedStep:
    instruction: Instruction
    action: Action
    dead: list[Register] = field(default_factory=list)
    """The registers that nothing uses after it."""


@dataclass(eq=False)
class BasicBlock:
    """Threads go from it to `taken` if `condition` holds, and else to `following`. None ends them."""

    gate: Gate | None = None
    """That of its first instruction."""
    steps: list[PreparedStep] = field(default_factory=list)
    condition: Register | Negated | None = None
    taken: BasicBlock | None = None
    following: BasicBlock | None = None
    rank: int = 0
    """Of the blocks at which threads wait, that of the lowest rank runs."""

    @property
    def successors(self) -> list[BasicBlock]:
        return [block for block in (self.following, self.taken) if block is not None]


class _BlockBuilder:
    def __init__(self, listing: Listing) -> None:
        jumps = [item for item in listing.items if isinstance(item, Instruction) and item.name == "bra"]
        self.starts = {jump.operands[0]: BasicBlock() for jump in jumps}
        self.entry = self.block = BasicBlock()
        for item in listing.items:
            if isinstance(item, Target):
                self._reach(item)
            elif item.name in ("bra", "ret", "exit"):
                self._leave(item)
            else:
                self._add(item)

    def _continue_in(self, block: BasicBlock) -> None:
        self.block.following = block
        self.block = block

    def _reach(self, target: Target) -> None:
        if target in self.starts:
            self._continue_in(self.starts[target])

    def _leave(self, instruction: Instruction) -> None:
        target = self.starts[instruction.operands[0]] if instruction.name == "bra" else None
        if instruction.guard is None:
            self.block.following = target
            self.block = BasicBlock()
            return
        self.block.condition = instruction.guard
        self.block.taken = target
        self._continue_in(BasicBlock())

    def _add(self, instruction: Instruction) -> None:
        """Threads that have passed a gate together would pass the same one again."""
        action, gate = _decoded(instruction)
        if gate is not None and gate is not self.block.gate:
            self._continue_in(BasicBlock(gate))
        self.block.steps.append(PreparedStep(instruction, action))


def _reverse_postorder(entry: BasicBlock) -> list[BasicBlock]:
    finished: list[BasicBlock] = []
    seen = {entry}
    stack = [entry]
    while stack:
        unseen = [block for block in stack[-1].successors if block not in seen]
        if unseen:
            seen.add(unseen[-1])
            stack.append(unseen[-1])
        else:
            finished.append(stack.pop())
    return finished[::-1]


def _loop_of(
    head: BasicBlock, ends: list[BasicBlock], predecessors: dict[BasicBlock, list[BasicBlock]]
) -> set[BasicBlock]:
    """The blocks from which one of `ends` is reached without passing `head`."""
    loop = {head}
    pending = list(ends)
    while pending:
        block = pending.pop()
        if block not in loop and block.rank >= head.rank:
            loop.add(block)
            pending += predecessors[block]
    return loop


def _add_latch(head: BasicBlock, ends: list[BasicBlock]) -> BasicBlock:
    """One block that all ways back to `head` go through."""
    latch = BasicBlock(following=head)
    for end in ends:
        if end.taken is head:
            end.taken = latch
        if end.following is head:
            end.following = latch
    return latch


def _ranked(entry: BasicBlock) -> list[BasicBlock]:
    """A loop's blocks stay together, and its latch comes last. So no thread runs ahead of one in its loop."""
    blocks = _reverse_postorder(entry)
    predecessors: dict[BasicBlock, list[BasicBlock]] = {block: [] for block in blocks}
    for rank, block in enumerate(blocks):
        block.rank = rank
        for successor in block.successors:
            predecessors[successor].append(block)
    heads_around: dict[BasicBlock, list[float]] = {block: [] for block in blocks}
    keys: dict[BasicBlock, list[float]] = {}
    for block in blocks:
        ends = [other for other in predecessors[block] if other.rank >= block.rank]
        if ends:
            for member in _loop_of(block, ends, predecessors):
                heads_around[member].append(block.rank)
            keys[_add_latch(block, ends)] = [*heads_around[block], math.inf]
        keys[block] = [*heads_around[block], block.rank]
    ordered = sorted(keys, key=keys.__getitem__)
    for rank, block in enumerate(ordered):
        block.rank = rank
    return ordered


def _is_result(first: Operand, instruction: Instruction) -> bool:
    return not isinstance(first, Address) and instruction.name not in ("bar", "barrier")


def _mark_temporaries(blocks: list[BasicBlock]) -> None:
    """Those need not be kept for other threads, nor after their last use."""
    homes: dict[Register, BasicBlock | None] = {}
    last_uses: dict[Register, PreparedStep] = {}
    for block in blocks:
        for step in block.steps:
            instruction = step.instruction
            results: list[Operand] = []
            if instruction.guard is None and instruction.name != "wgmma":  # which adds to its results
                results = [first for first in instruction.operands[:1] if _is_result(first, instruction)]
            for register in registers_in([instruction.guard, *instruction.operands[len(results) :]]):
                if homes.setdefault(register, None) is not block:
                    homes[register] = None
                register.is_read = True
                last_uses[register] = step
            for register in registers_in(results):
                if homes.setdefault(register, block) is not block:
                    homes[register] = None
                last_uses[register] = step
        for register in registers_in(block.condition):
            register.is_read = True
            homes[register] = None
    for register, home in homes.items():
        if home is not None:
            register.is_temporary = True
            last_uses[register].dead.append(register)


class Program:
    """One kernel of a module of PTX."""

    def __init__(self, text: str, name: str) -> None:
        self.listing = Listing(parse_module(text), name)
        self.entry = _BlockBuilder(self.listing).entry
        _mark_temporaries(_ranked(self.entry))
