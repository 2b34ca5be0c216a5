"""Reads a layout option, such as "NHWC" or "NCHW4c", and converts indices and shapes to and from it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.relax import sizes
from xtir.dialects.relax.stages import Tensor, has_rank, same
from xtir.dialects.support.errors import XtirError

_BLOCKED = re.compile(r"(?P<letters>[A-Z]+)(?P<size>[1-9]\d{0,3})(?P<axis>[a-z])")
ItemT = TypeVar("ItemT")


class AxisOrder:
    """The order in which a tensor's axes are stored, beside the logical one in which definitions think.

    With `may_block`, it can end in a part of one axis, as "NCHW4c" has four channels side by side.
    """

    def __init__(self, option: str, given: str, logical: str, may_block: bool = False) -> None:
        self.logical = logical
        self.stored = given
        self.blocked: str | None = None
        """The letter of the axis that is split into blocks."""
        self.block_size = 1
        match = _BLOCKED.fullmatch(given)
        if match and may_block:
            self.stored = match["letters"]
            self.blocked = match["axis"].upper()
            self.block_size = int(match["size"])

        is_permutation = sorted(self.stored) == sorted(logical)
        blocks_spatial_axis = self.blocked is not None and self.blocked not in logical[:2]
        if not is_permutation or blocks_spatial_axis:
            hint = ""
            if may_block:
                channel_letter = logical.removeprefix("N")[0]
                hint = f", which may end in a block such as 4{channel_letter.lower()}"
            raise XtirError(f"{option} must be an order of {logical!r}{hint}, not {given!r}")

    def _to_stored(
        self, items: Sequence[ItemT], split: Callable[[ItemT], tuple[ItemT, ItemT]]
    ) -> list[ItemT]:
        """Reorder one item for each logical axis. `split` makes the outer and inner one of a blocked axis."""
        stored = [items[self.logical.index(letter)] for letter in self.stored]
        if self.blocked:
            axis = self.stored.index(self.blocked)
            outer, inner = split(stored[axis])
            stored[axis] = outer
            stored.append(inner)
        return stored

    def stored_indices(self, logical: Sequence[Expr]) -> list[Expr]:
        return self._to_stored(logical, lambda index: (index // self.block_size, index % self.block_size))

    def stored_padding(self, logical: Sequence[tuple[Expr, Expr]]) -> list[tuple[Expr, Expr]]:
        """From the widths before and after each logical axis. A blocked axis must have none."""
        return self._to_stored(logical, lambda widths: (widths, widths))

    def stored_shape(self, logical: Sequence[Expr]) -> list[Expr]:
        def split(size: Expr) -> tuple[Expr, Expr]:
            blocks = size // self.block_size
            same(
                size,
                blocks * self.block_size,
                lambda: f"{sizes.show(size)} is no multiple of {self.block_size}",
            )
            return blocks, const(self.block_size)

        return self._to_stored(logical, split)

    def logical_indices(self, stored: Sequence[Expr]) -> list[Expr]:
        logical = [stored[self.stored.index(letter)] for letter in self.logical]
        if self.blocked:
            axis = self.logical.index(self.blocked)
            logical[axis] = logical[axis] * self.block_size + stored[-1]
        return logical

    def logical_shape(self, x: Tensor) -> list[Expr]:
        """Also checks that `x` can be stored in this order."""
        rank = len(self.logical)
        if not self.blocked:
            has_rank(x, rank)
            return self.logical_indices(x.shape)
        has_rank(x, rank + 1)
        same(const(self.block_size), x.shape[-1], lambda: f"{x} must end in an axis of {self.block_size}")
        # The extent of the blocked axis is the index at which one more block would start.
        return self.logical_indices([*x.shape[:rank], ZERO])
