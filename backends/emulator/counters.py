"""Counts how well the accesses of warps suit the banks of shared memory and the sectors of global memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from xtir.backends.emulator.memory import Request
from xtir.dialects.tirx.intrinsics import WARP_SIZE

_BANKS, _WORD, _SECTOR = 32, 4, 32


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

    def count(self, request: Request, mask: Any) -> None:
        threads = request.threads
        offsets = np.broadcast_to(request.offsets, threads.count)
        offsets = offsets if mask is None else np.where(mask, offsets, -1)
        warps = offsets.reshape(-1, WARP_SIZE)
        self.requests += len(warps) if mask is None else int(mask.reshape(-1, WARP_SIZE).any(1).sum())
        if self.space == "global":
            self.uncoalesced += _uncoalesced(warps, request.size)
        elif ((blocks := offsets.reshape(threads.blocks, -1)) == blocks[0]).all():
            self.bank_conflicts += threads.blocks * _conflicts(blocks[0].tobytes(), request.size)
        else:
            self.bank_conflicts += _conflicts.__wrapped__(offsets.tobytes(), request.size)


def _firsts(ordered: Any) -> Any:
    """Marks one of each value that is not negative, in rows that are sorted."""
    firsts = ordered >= 0
    firsts[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return firsts


def _uncoalesced(warps: Any, size: int) -> int:
    ordered = np.sort(warps, axis=1)
    needed = -(-_firsts(ordered).sum(1) * size // _SECTOR)
    return int((_firsts(ordered >> 5).sum(1) > needed + 1).sum())


@lru_cache(maxsize=4096)
def _conflicts(offsets: bytes, size: int) -> int:
    """Wide accesses go by halves or quarters of a warp. Threads that use one word get it together."""
    words = max(size // _WORD, 1)
    starts = np.sort(
        np.frombuffer(offsets, np.int64).reshape(-1, WARP_SIZE // words) // (_WORD * words), axis=1
    )
    firsts, banks = _firsts(starts), _BANKS // words
    slots = np.arange(len(starts))[:, None] * banks + starts % banks
    passes = np.bincount(slots[firsts], minlength=len(starts) * banks).reshape(-1, banks).max(1)
    return int(np.maximum(passes - 1, 0).sum())
