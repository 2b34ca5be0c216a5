"""The tiles of the tensor cores: the nests that work on them, and which lane holds which element."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from xtir.dialects import buffers, dtypes, tirx
from xtir.dialects.errors import XtirError
from xtir.dialects.index import Expr, Var
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import find, is_statement
from xtir.dialects.tirx.annotations import SIDE, WARP_TILE, A, B, C
from xtir.dialects.tirx.intrinsics import MMA_TYPES
from xtir.passes.analysis.reductions import update_of

LAYOUT = "fragment_layout"
"""On an allocation: "row_major" or "col_major", as a matrix of M by K, K by N or M by N."""
SHAPE = "fragment_shape"
"""On an allocation: the M, N and K of one product."""


def is_fragment(buffer: SSAValue) -> bool:
    return buffers.scope_of(buffer) in (A, B, C)


def packed(buffer: SSAValue) -> int:
    """How many neighbouring elements one lane holds."""
    return 2 if buffers.scope_of(buffer) == C else 4 // buffers.dtype_of(buffer).bytes


def corner(scope: str, register: Expr, width: int) -> tuple[Expr, Expr]:
    """Where each of a tile's four 8-row parts starts: along M (for B, N), and along K (for C, N)."""
    down, along = (register // 2, register % 2) if scope == B else (register % 2, register // 2)
    return down * 8, along * (4 * width)


def tile_nests(root: Operation) -> list[list[tirx.ForOp]]:
    """The loops of each annotated nest."""
    nests = [[loop] for loop in find(root, tirx.ForOp) if WARP_TILE in loop.attributes]
    for nest in nests:
        while isinstance(inner := nest[-1].body.first_op, tirx.ForOp) and inner is nest[-1].body.last_op:
            nest.append(inner)
        if len(nest) not in (2, 3) or not all(loop.is_canonical and not loop.stop.terms for loop in nest):
            raise XtirError(
                f"a nest with the annotation {WARP_TILE} has two or three loops of constant length", nest[0]
            )
    return nests


def tile_axes(op: tirx.AccessOp, nest: list[tirx.ForOp]) -> tuple[tirx.ForOp, tirx.ForOp]:
    """The loops that run along the last two axes of a fragment."""
    counters: dict[Var, tirx.ForOp] = {loop.var: loop for loop in nest}
    moving = [index.partition(counters)[0].atom for index in op.exprs]
    if op.lanes or len(moving) < 2 or len({*moving[-2:]} & counters.keys()) < 2:
        raise XtirError(
            f"the last two indices of {name_of(op.buffer)} must each follow one loop of its tile", op
        )
    if any(counters.keys() & index.vars for index in op.exprs[:-2]):
        raise XtirError(f"a tile of {name_of(op.buffer)} must lie in its last two axes", op)
    return counters[moving[-2]], counters[moving[-1]]  # pyright: ignore[reportArgumentType]


@dataclass
class Product:
    """A nest that is `C[m, n] += A[m, k] * B[k, n]`, with the axes of each in either order."""

    a: tirx.LoadOp
    b: tirx.LoadOp
    c: tirx.StoreOp
    m: tirx.ForOp
    n: tirx.ForOp
    k: tirx.ForOp

    @staticmethod
    def of(nest: list[tirx.ForOp]) -> Product:
        def factor(value: SSAValue) -> Operation:
            op = value.owner
            assert isinstance(op, Operation)
            return op.operands[0].owner if op.name in ("arith.extf", "arith.extsi") else op  # pyright: ignore[reportReturnType]

        refusal = XtirError(
            f"this nest must add products of a {A} and a {B} to a {C}, in 16 rows and columns, over 32 bytes",
            nest[0],
        )
        match [op for op in nest[-1].body.ops if is_statement(op)]:
            case [tirx.StoreOp() as store] if (update := update_of(store)) and len(update.chain) == 1:
                term = next(v.owner for v in update.chain[0].operands if v is not update.load.value)
            case _:
                raise refusal
        if not update.chain[0].name.startswith("arith.add") or not getattr(term, "name", "").startswith(
            "arith.mul"
        ):
            raise refusal
        assert isinstance(term, Operation)
        factors = [factor(value) for value in term.operands if isinstance(value.owner, Operation)]
        loads = {buffers.scope_of(op.buffer): op for op in factors if isinstance(op, tirx.LoadOp)}
        if loads.keys() != {A, B} or buffers.scope_of(store.buffer) != C:
            raise refusal
        left, right, result = (set(tile_axes(op, nest)) for op in (loads[A], loads[B], store))
        types = [buffers.dtype_of(op.buffer).name for op in (loads[A], loads[B], store)]
        if left ^ right != result or types[0] != types[1] or tuple(types[1:]) not in MMA_TYPES:
            raise refusal
        (m,), (n,), (k,) = left & result, right & result, left & right
        if (m.stop, n.stop, k.stop) != (SIDE, SIDE, 2 * SIDE // dtypes.named(types[0]).bytes):
            raise refusal
        return Product(loads[A], loads[B], store, m, n, k)
