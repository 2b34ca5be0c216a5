"""The tiles of the tensor cores: the nests that work on them, and which lane holds which element."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.gpux import MMA_TYPES
from xtir.dialects.gpux.hopper import MOST_COLUMNS, WARPGROUP_TYPES
from xtir.dialects.index import Expr
from xtir.dialects.kernels.rewriting import find, is_statement
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.annotations import ROWS, SIDE, WARP_TILE, A, B, C
from xtir.passes.analysis.reductions import update_of

LAYOUT = "fragment_layout"
"""On an allocation: "row_major" or "col_major", as a matrix of M by K, K by N or M by N."""
SHAPE = "fragment_shape"
"""On an allocation: the M, N and K of one product."""


def is_fragment(buffer: SSAValue) -> bool:
    return buffers.scope_of(buffer) in (A, B, C, ROWS)


def packed(buffer: SSAValue) -> int:
    """How many neighbouring elements one lane holds."""
    if buffers.scope_of(buffer) == C:
        return 2
    return 4 // buffers.dtype_of(buffer).bytes


def corner(scope: str, register: Expr, width: int) -> tuple[Expr, Expr]:
    """Where each of a tile's four 8-row parts starts: along M (for B, N), and along K (for C, N)."""
    if scope == B:
        return register // 2 * 8, register % 2 * (4 * width)
    return register % 2 * 8, register // 2 * (4 * width)


def _tile_nest(outermost: tirx.ForOp) -> list[tirx.ForOp]:
    nest = [outermost]
    while isinstance(inner := nest[-1].body.first_op, tirx.ForOp) and inner is nest[-1].body.last_op:
        nest.append(inner)
    if len(nest) > 3 or not all(loop.is_canonical and not loop.stop.terms for loop in nest):
        problem = f"a nest with the annotation {WARP_TILE} has up to three loops of constant length"
        raise XtirError(problem, outermost)
    return nest


def tile_nests(root: Operation) -> list[list[tirx.ForOp]]:
    """The loops of each annotated nest."""
    return [_tile_nest(loop) for loop in find(root, tirx.ForOp) if WARP_TILE in loop.attributes]


def tile_axes(op: tirx.AccessOp, nest: list[tirx.ForOp]) -> tuple[tirx.ForOp, tirx.ForOp]:
    """The loops that run along the last two axes of a fragment."""
    name = name_of(op.buffer)
    counters = {loop.var for loop in nest}
    followed: list[tirx.ForOp] = []
    for index in op.exprs[-2:]:
        moving, _ = index.partition(counters)
        followed += [loop for loop in nest if moving == loop.var.expr]
    if op.lanes or len(set(followed)) < 2:
        raise XtirError(f"the last two indices of {name} must each follow one loop of its tile", op)
    if any(counters & index.vars for index in op.exprs[:-2]):
        raise XtirError(f"a tile of {name} must lie in its last two axes", op)
    return followed[0], followed[1]


def _added_product(store: tirx.StoreOp) -> Operation | None:
    """The multiplication, if `store` adds one to the element that it writes."""
    update = update_of(store)
    if (
        update is None
        or len(update.chain) != 1
        or not isinstance(update.chain[0], arith.AddfOp | arith.AddiOp)
    ):
        return None
    term = next(value for value in update.chain[0].operands if value is not update.load.value)
    if isinstance(term.owner, arith.MulfOp | arith.MuliOp):
        return term.owner
    return None


def _loaded_factors(multiplication: Operation) -> list[tirx.LoadOp]:
    """The loads that are multiplied, perhaps after widening."""
    loads: list[tirx.LoadOp] = []
    for factor in multiplication.operands:
        if isinstance(factor.owner, arith.ExtFOp | arith.ExtSIOp):
            factor = factor.owner.operands[0]
        if isinstance(factor.owner, tirx.LoadOp):
            loads.append(factor.owner)
    return loads


@dataclass
class TileProduct:
    """A nest that is `C[m, n] += A[m, k] * B[k, n]`, with the axes of each in either order."""

    a: tirx.LoadOp
    b: tirx.LoadOp
    c: tirx.StoreOp
    m: tirx.ForOp
    n: tirx.ForOp
    k: tirx.ForOp

    @staticmethod
    def of(nest: list[tirx.ForOp]) -> TileProduct:
        product = TileProduct._match(nest)
        if product is None or not product._fits_the_tensor_cores():
            problem = f"this nest must add products of a {A} and a {B} to a {C}"
            wider = f"from two shared buffers, it may have up to {MOST_COLUMNS} columns"
            raise XtirError(f"{problem}, in 16 rows and columns, over 32 bytes; {wider}", nest[0])
        return product

    @staticmethod
    def _match(nest: list[tirx.ForOp]) -> TileProduct | None:
        statements = [op for op in nest[-1].body.ops if is_statement(op)]
        if len(statements) != 1 or not isinstance(store := statements[0], tirx.StoreOp):
            return None
        multiplication = _added_product(store)
        if multiplication is None:
            return None
        loads = _loaded_factors(multiplication)
        scopes = sorted(buffers.scope_of(load.buffer).removesuffix(".dyn") for load in loads)
        if scopes not in ([A, B], ["shared", "shared"]) or buffers.scope_of(store.buffer) != C:
            return None
        rows, columns = tile_axes(store, nest)
        if scopes == [A, B]:
            a, b = sorted(loads, key=lambda load: buffers.scope_of(load.buffer))
        else:
            a, b = sorted(loads, key=lambda load: rows not in tile_axes(load, nest))
        left, right = (set(tile_axes(load, nest)) for load in (a, b))
        if left ^ right != {rows, columns}:
            return None
        (m,) = left - right
        (n,) = right - left
        (k,) = left & right
        return TileProduct(a, b, store, m, n, k)

    @property
    def is_of_warpgroup(self) -> bool:
        """Whether its factors are in shared memory."""
        return not is_fragment(self.a.buffer)

    def _fits_the_tensor_cores(self) -> bool:
        left, right, sums = (buffers.dtype_of(op.buffer) for op in (self.a, self.b, self.c))
        if left is not right or (self.m.stop, self.k.stop) != (SIDE, 2 * SIDE // left.bytes):
            return False
        columns = self.n.stop.offset
        if self.is_of_warpgroup:
            return (
                (left.name, sums.name) in WARPGROUP_TYPES and columns % SIDE == 0 and columns <= MOST_COLUMNS
            )
        return (left.name, sums.name) in MMA_TYPES and columns == SIDE
