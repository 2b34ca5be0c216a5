"""The registers that one lane has of each buffer of the tensor cores."""

from __future__ import annotations

from typing import TypeVar

from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.annotations import SIDE, A, B, C
from xtir.passes.gpu.support.fragments import (
    LAYOUT,
    corner,
    packed,
    tile_axes,
)

T = TypeVar("T")
BYTES_IN_WORD = 4


class Fragment:
    """The registers of one lane: the outer axes of the old buffer, its tiles, and a tile's elements."""

    def __init__(self, alloc: tirx.AllocOp) -> None:
        old = alloc.buffer
        self.scope = buffers.scope_of(old)
        if LAYOUT not in alloc.attributes and self.scope != C:
            problem = "is in no product of the tensor cores, or infer-fragment has not run"
            raise XtirError(f"the fragment {name_of(old)} {problem}", alloc)
        self.width = packed(old)
        is_col_major = alloc.attributes.get(LAYOUT) == to_attribute("col_major")
        self.turned = is_col_major != (self.scope == B)
        """Its last axis is the one along which lanes take rows."""
        self.interleaved: set[str] = set()
        """Has A if its lanes hold rows 2i and 2i + 1 in place of i and i + 8, and B likewise for columns."""
        self.sides = self.in_order(SIDE, 8 * self.width)
        tiles = [extent.ceildiv(side) for extent, side in zip(alloc.shape[-2:], self.sides)]
        shape = [*alloc.shape[:-2], *tiles, const(4 * self.width)]
        registers = tirx.AllocOp.get(name_of(old), buffers.dtype_of(old), shape, "local")
        self.buffer = Emitter.before(alloc).value(registers)

    def in_order(self, first: T, second: T) -> tuple[T, T]:
        """From the order of the buffer's axes to that of `corner`, or back."""
        if self.turned:
            return second, first
        return first, second

    @property
    def run(self) -> int:
        """How many neighbouring elements a lane holds."""
        if self.scope == C and B in self.interleaved:
            return 2 * self.width
        return self.width

    def element(self, lane: Expr, part: Expr, offset: Expr) -> tuple[Expr, Expr, Expr]:
        """The register of an element of a lane's run, and its place in the tile in the order of `corner`."""
        row, column = corner(self.scope, part, self.width)
        row += lane // 4
        if self.interleaved & {A, self.scope}:
            row = _interleaved(row)
        if self.run == self.width:
            return part * self.width + offset, row, column + lane % 4 * self.width + offset
        return offset % 2 * 4 + part * 2 + offset // 2, row, lane % 4 * self.run + offset

    def tile(self, op: tirx.AccessOp, nest: list[tirx.ForOp], in_a_row: bool) -> list[Expr]:
        """The indices of the tile that an access runs over, or of the first in a row of them."""
        first_iteration = {loop.var: ZERO for loop in nest}
        origin = [index.substitute(first_iteration) for index in op.exprs]
        parts = [start.split_multiple(side) for start, side in zip(origin[-2:], self.sides)]
        is_aligned = all(rest == 0 for _, rest in parts)
        across, along = self.in_order(*(loop.stop.offset for loop in tile_axes(op, nest)))
        is_whole = self.in_order(across, along) == self.sides
        if self.scope == C and in_a_row and not self.turned:
            is_whole = across == SIDE and along % SIDE == 0
        if not is_aligned or not is_whole:
            sides = " by ".join(map(str, self.sides))
            raise XtirError(f"{name_of(op.buffer)} must be used in whole, aligned tiles of {sides}", op)
        return [*origin[:-2], *(number for number, _ in parts)]


class RowValues:
    """The two registers that a lane has for the rows of each tile. The four lanes of a row agree."""

    def __init__(self, alloc: tirx.AllocOp) -> None:
        old = alloc.buffer
        if not alloc.shape:
            raise XtirError(f"{name_of(old)} needs an axis for the rows", alloc)
        shape = [*alloc.shape[:-1], alloc.shape[-1].ceildiv(SIDE), const(2)]
        self.buffer = Emitter.before(alloc).value(
            tirx.AllocOp.get(name_of(old), buffers.dtype_of(old), shape, "local")
        )

    def redirect(self, op: tirx.AccessOp, rows: tirx.ForOp, nest: list[tirx.ForOp], half: Expr) -> None:
        """Have an access use the register of the upper or the lower `half` of its tile."""
        *outer, last = op.exprs
        tile, rest = (last - rows.var.expr).split_multiple(SIDE)
        moves = any(loop.var in index.vars for loop in nest for index in (*outer, tile))
        if op.lanes or moves or rest != 0 or rows.stop != SIDE:
            problem = f"must be used in whole, aligned tiles of {SIDE}, along the rows of its nest"
            raise XtirError(f"{name_of(op.buffer)} {problem}", op)
        op.retarget(self.buffer, [*outer, tile, half])


def interleave(fragments: dict[SSAValue, Fragment], nests: list[list[tirx.ForOp]], side: str) -> None:
    """`ldmatrix` transposes bytes in pairs, so a lane gets two neighbouring rows of A or columns of B.

    A product does not depend on their order, if its sums have the same one. So the fragments that meet in a
    nest take that order together, or not at all.
    """
    on_side = {buffer for buffer, fragment in fragments.items() if fragment.scope in (side, C)}
    meetings = [{op.buffer for op in find(nest[0], tirx.AccessOp)} & on_side for nest in nests]
    groups: list[set[SSAValue]] = []
    for meeting in meetings:
        joined = meeting.union(*(group for group in groups if group & meeting))
        groups = [group for group in groups if not group & meeting] + [joined]
    for group in groups:
        operands = [fragments[buffer] for buffer in group if fragments[buffer].scope == side]
        if operands and all(operand.turned and operand.width == BYTES_IN_WORD for operand in operands):
            for buffer in group:
                fragments[buffer].interleaved.add(side)


def _interleaved(position: Expr) -> Expr:
    """The row or column that stands at a position of the instruction's layout."""
    return position % 8 * 2 + position // 8
