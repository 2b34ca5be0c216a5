"""How the blocks of one scope depend on each other, buffer by buffer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir
from xtir.dialects.tirx.memory import root_buffer

DependenceKind = Literal["RAW", "WAW", "WAR"]


def _buffers(block: stir.BlockOp, access: str) -> set[SSAValue]:
    return set(map(root_buffer, stir.block_buffers(block, access)))


def block_dependences(
    blocks: Sequence[stir.BlockOp],
) -> list[tuple[stir.BlockOp, stir.BlockOp, DependenceKind]]:
    """Each earlier and later block that share a buffer which one of them writes."""
    used = [(block, _buffers(block, "reads"), _buffers(block, "writes")) for block in blocks]
    found: list[tuple[stir.BlockOp, stir.BlockOp, DependenceKind]] = []
    for number, (later, reads, writes) in enumerate(used):
        for earlier, read, written in used[:number]:
            shared: dict[DependenceKind, set[SSAValue]] = {
                "RAW": written & reads,
                "WAW": written & writes,
                "WAR": read & writes,
            }
            for kind in shared:
                if shared[kind]:
                    found.append((earlier, later, kind))
    return found


def is_output_block(block: stir.BlockOp, scope: Operation) -> bool:
    """Whether it writes a parameter, or a buffer from outside `scope`."""
    owners = [buffer.owner for buffer in _buffers(block, "writes")]
    return any(not isinstance(owner, Operation) or not scope.is_ancestor(owner) for owner in owners)
