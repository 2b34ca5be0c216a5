"""Where the elements of a shared buffer lie if warpgroups read it. A program cannot tell."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from xtir.dialects import gpux
from xtir.dialects.core import buffers
from xtir.dialects.gpux.hopper import SWIZZLE_BYTES
from xtir.dialects.index import Expr, Facts, simplify
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.memory import root_buffer

CHUNK_BYTES = 16
LINE_BYTES = 128
PERIOD_BYTES = 8 * LINE_BYTES
"""A swizzle depends on the address, so such a buffer starts on a multiple of this."""


class Swizzle(NamedTuple):
    """Each tile is cut into panels of up to 128 bytes a row, which follow each other.

    Within a panel, the number of each chunk is combined by xor with the number of its line.
    """

    rows: int
    columns: int
    element_bytes: int

    @property
    def width_bytes(self) -> int:
        return min(self.columns * self.element_bytes, SWIZZLE_BYTES[-1])

    @property
    def width(self) -> int:
        """The columns of a panel."""
        return self.width_bytes // self.element_bytes

    def in_panels(self, offset: Expr, facts: Facts) -> Expr:
        """The place of an element before the xor."""
        if self.width == self.columns:
            return offset
        line = simplify(offset // self.columns, facts)
        column = simplify(offset % self.columns, facts)
        tile_start = line // self.rows * (self.rows * self.columns)
        panel_start = column // self.width * (self.rows * self.width)
        return simplify(tile_start + panel_start + line % self.rows * self.width + column % self.width, facts)


def swizzles_in(kernel: Operation) -> dict[SSAValue, Swizzle]:
    found: dict[SSAValue, Swizzle] = {}
    for op in find(kernel, gpux.WarpgroupMmaOp):
        for factor in op.factors:
            buffer = root_buffer(factor.buffer)
            swizzle = Swizzle(*factor.tile, buffers.dtype_of(buffer).bytes)
            if found.setdefault(buffer, swizzle) != swizzle:
                raise XtirError(f"all the products that read {name_of(buffer)} must give it one tile", op)
    return found
