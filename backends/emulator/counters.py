"""Counts how well the accesses of warps suit the banks of shared memory and the sectors of global memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from xtir.backends.emulator.instructions import Instruction
from xtir.backends.emulator.memory import Request
from xtir.dialects.executor.operations import Array
from xtir.dialects.gpux import WARP_SIZE
from xtir.dialects.support.errors import quote

_BANKS = 32
_WORD_BYTES = 4
_SECTOR_BYTES = 32


@dataclass
class Traffic:
    """The accesses of one kind that one line of a kernel has made."""

    kernel: str
    line: str
    space: str
    """Either "global" or "shared"."""
    writes: bool
    bytes: int
    """Of each thread."""
    requests: int = 0
    """One for each warp and instruction."""
    bank_conflicts: int = 0
    """The passes that shared memory took beyond the fewest possible."""
    uncoalesced: int = 0
    """The requests that touched at least two more sectors of 32 bytes than their data would fill."""

    def count(self, request: Request) -> None:
        threads = request.threads
        mask = request.mask
        offsets = np.broadcast_to(request.offsets, threads.count)
        if mask is None:
            self.requests += threads.count // WARP_SIZE
        else:
            offsets = np.where(mask, offsets, -1)
            self.requests += int(mask.reshape(-1, WARP_SIZE).any(1).sum())
        if self.space == "global":
            self.uncoalesced += _uncoalesced(offsets.reshape(-1, WARP_SIZE), request.size)
            return
        blocks = offsets.reshape(threads.blocks, -1)
        if (blocks == blocks[0]).all():
            self.bank_conflicts += threads.blocks * _remembered_conflicts(blocks[0].tobytes(), request.size)
        else:
            self.bank_conflicts += _conflicts(offsets.tobytes(), request.size)


class KernelTraffic:
    """The instructions of one source line that make the same kind of access share a row."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows: dict[tuple[str, str, bool, int], Traffic] = {}
        self._by_instruction: dict[tuple[Instruction, str], Traffic] = {}

    def count(self, request: Request, space: str, writes: bool) -> None:
        key = request.instruction, space
        if key not in self._by_instruction:
            new = Traffic(self.name, quote(request.instruction.location), space, writes, request.size)
            self._by_instruction[key] = self.rows.setdefault((new.line, space, writes, request.size), new)
        self._by_instruction[key].count(request)


def _firsts(ordered: Array) -> Array:
    """Marks one of each value that is not negative, in rows that are sorted."""
    firsts = ordered >= 0
    firsts[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return firsts


def _uncoalesced(warps: Array, size: int) -> int:
    ordered = np.sort(warps, axis=1)
    data_bytes = _firsts(ordered).sum(1) * size
    needed = (data_bytes + _SECTOR_BYTES - 1) // _SECTOR_BYTES
    touched = _firsts(ordered // _SECTOR_BYTES).sum(1)
    return int((touched > needed + 1).sum())


def _conflicts(offsets: bytes, size: int) -> int:
    """Wide accesses go by halves or quarters of a warp. Threads that use one word get it together."""
    words = max(size // _WORD_BYTES, 1)
    phases = np.frombuffer(offsets, np.int64).reshape(-1, WARP_SIZE // words)
    chunks = np.sort(phases // (_WORD_BYTES * words), axis=1)
    banks = _BANKS // words
    slots = np.arange(len(chunks))[:, np.newaxis] * banks + chunks % banks
    hits = np.bincount(slots[_firsts(chunks)], minlength=len(chunks) * banks)
    passes = hits.reshape(-1, banks).max(1)
    return int(np.maximum(passes - 1, 0).sum())


_remembered_conflicts = lru_cache(maxsize=4096)(_conflicts)
