"""How the blocks of one scope depend on each other, buffer by buffer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir
from xtir.dialects.tirx.memory import root_buffer

DependenceKind = Literal["RAW", "WAW", "WAR"]


def _buffers(block: stir.BlockOp, access: str) -> set[SSAValue]:
    return set(map(root_buffer, stir.block_buffers(block, access)))


class Uses(NamedTuple):
    """The buffers that a block reads and writes, behind any views."""

    reads: set[SSAValue]
    writes: set[SSAValue]

    @staticmethod
    def of(block: stir.BlockOp) -> Uses:
        return Uses(_buffers(block, "reads"), _buffers(block, "writes"))

    def feeds(self, later: Uses) -> bool:
        return bool(self.writes & later.reads or self.writes & later.writes)


def block_dependences(
    blocks: Sequence[stir.BlockOp],
) -> list[tuple[stir.BlockOp, stir.BlockOp, DependenceKind]]:
    """Each earlier and later block that share a buffer which one of them writes."""
    uses = [Uses.of(block) for block in blocks]
    found: list[tuple[stir.BlockOp, stir.BlockOp, DependenceKind]] = []
    for number, (later, second) in enumerate(zip(blocks, uses)):
        for earlier, first in zip(blocks[:number], uses):
            if first.writes & second.reads:
                found.append((earlier, later, "RAW"))
            if first.writes & second.writes:
                found.append((earlier, later, "WAW"))
            if first.reads & second.writes:
                found.append((earlier, later, "WAR"))
    return found


def is_output_block(block: stir.BlockOp, scope: Operation) -> bool:
    """Whether it writes a parameter, or a buffer from outside `scope`."""
    owners = [buffer.owner for buffer in _buffers(block, "writes")]
    return any(not isinstance(owner, Operation) or not scope.is_ancestor(owner) for owner in owners)
