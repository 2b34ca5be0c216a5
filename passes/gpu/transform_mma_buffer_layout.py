"""Deals the tiles of the tensor cores out to the lanes of a warp."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects import buffers, gpux, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.index import LANE, ZERO, Expr, const
from xtir.dialects.ir import from_attribute
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import erase, find, move, substitute
from xtir.dialects.tirx.annotations import SIDE, WARP_TILE, B
from xtir.dialects.tirx.intrinsics import THREAD_AXES, WARP_SIZE
from xtir.passes.analysis.accesses import Analysis, users_of
from xtir.passes.analysis.loops import obstacle
from xtir.passes.gpu.support import fragments
from xtir.passes.gpu.support.fragments import LAYOUT, Product, corner, packed, tile_axes
from xtir.passes.infrastructure import FunctionPass, require_lowered
from xtir.passes.temporaries import alignments

T = TypeVar("T")


class _Fragment:
    """The registers of one lane: the outer axes of the old buffer, its tiles, and a tile's elements."""

    def __init__(self, alloc: tirx.AllocOp) -> None:
        old = alloc.buffer
        if LAYOUT not in alloc.attributes:
            problem = "is in no product of the tensor cores, or infer-fragment has not run"
            raise XtirError(f"the fragment {name_of(old)} {problem}", alloc)
        self.scope, self.width = buffers.scope_of(old), packed(old)
        self.turned = (from_attribute(alloc.attributes[LAYOUT]) == "col_major") != (self.scope == B)
        """Its last axis is the one along which lanes take rows."""
        self.sides = self.in_order(SIDE, 8 * self.width)
        tiles = [extent.ceildiv(side) for extent, side in zip(alloc.shape[-2:], self.sides)]
        shape = [*alloc.shape[:-2], *tiles, const(4 * self.width)]
        self.buffer = Emitter.before(alloc).value(
            tirx.AllocOp.get(name_of(old), buffers.dtype_of(old), shape, "local")
        )

    def in_order(self, first: T, second: T) -> tuple[T, T]:
        """From the order of the buffer's axes to that of `corner`, or back."""
        return (second, first) if self.turned else (first, second)

    def tile(self, op: tirx.AccessOp, nest: list[tirx.ForOp]) -> list[Expr]:
        origin = [index.substitute({loop.var: ZERO for loop in nest}) for index in op.exprs]
        parts = [start.split_multiple(side) for start, side in zip(origin[-2:], self.sides)]
        if any(rest != 0 for _, rest in parts) or tuple(p.stop for p in tile_axes(op, nest)) != self.sides:
            sides = " by ".join(map(str, self.sides))
            raise XtirError(f"{name_of(op.buffer)} must be used in whole, aligned tiles of {sides}", op)
        return [*origin[:-2], *(number for number, _ in parts)]


class _Warp:
    """Emits what takes the place of one nest."""

    def __init__(self, nest: list[tirx.ForOp], known: dict[SSAValue, _Fragment]) -> None:
        self.nest, self.known, self.analysis = nest, known, Analysis(nest[0])
        self.accesses = [op for op in find(nest[0], tirx.AccessOp) if op.buffer in known]
        self.tiles = {op: known[op.buffer].tile(op, nest) for op in self.accesses}
        emitter = Emitter.before(nest[0])
        (lanes := emitter.add(tirx.ForOp.get("lane", const(WARP_SIZE)))).set_kind("launch", THREAD_AXES[0])
        self.emitter, self.lane = emitter.into(lanes.body), lanes.var.expr

    def registers(self, op: tirx.AccessOp, first: int = 0) -> tuple[SSAValue, list[Expr]]:
        return self.known[op.buffer].buffer, [*self.tiles[op], LANE.expr + first]

    def multiply(self) -> None:
        p, emitter = Product.of(self.nest), self.emitter
        width = self.known[p.a.buffer].width
        a = emitter.value(tirx.LoadOp.get(*self.registers(p.a), 4 * width))
        for half in (0, 1):
            b = emitter.value(tirx.LoadOp.get(*self.registers(p.b, half * 2 * width), 2 * width))
            c = emitter.value(tirx.LoadOp.get(*self.registers(p.c, half * 4), 4))
            emitter.add(
                tirx.StoreOp.get(emitter.value(gpux.MmaOp.get(a, b, c)), *self.registers(p.c, half * 4))
            )

    def load_matrices(self) -> bool:
        """Use `ldmatrix`, if the nest copies aligned rows of shared memory."""
        match list(self.nest[-1].body.ops):
            case [tirx.LoadOp() as load, tirx.StoreOp() as store] if self.accesses == [store]:
                fragment, size = self.known[store.buffer], buffers.dtype_of(store.buffer).bytes
            case _:
                return False
        across, along = fragment.in_order(*tile_axes(store, self.nest))
        inner = next(
            (loop for loop in (along, across) if load.exprs and load.exprs[-1].stride(loop.var) == 1), None
        )
        if store.value is not load.value or not buffers.is_shared(load.buffer) or inner is None or size > 2:
            return False
        count, alloc = 16 // size, load.buffer.owner
        starts = [load.exprs[-1] - inner.var.expr, buffers.shape_of(load.buffer)[-1]]
        pads = alignments(alloc) if isinstance(alloc, tirx.AllocOp) else None
        if pads is None or any(e.split_multiple(count)[1] != 0 for e in starts):
            return False
        if any(n % count for pad in pads for n in pad[1:]) or any(
            inner.var in e.vars for e in load.exprs[:-1]
        ):
            return False
        if inner is across and size != 2:
            return False
        row, column = corner(fragment.scope, self.lane // 8, fragment.width)
        steps = (self.lane % 8, LANE.expr) if inner is along else (LANE.expr, self.lane % 8)
        place = [e.substitute({across.var: row + steps[0], along.var: column + steps[1]}) for e in load.exprs]
        rows = self.emitter.value(tirx.LoadOp.get(load.buffer, place, count))
        parts = self.emitter.value(gpux.LdMatrixOp.get(rows, transposed=inner is across))
        self.emitter.add(tirx.StoreOp.get(parts, *self.registers(store)))
        return True

    def distribute(self) -> None:
        """Each lane runs the iterations for the elements that it holds."""
        nest, kinds = self.nest, {op: self.known[op.buffer] for op in self.accesses}
        layouts = {(f.scope == B, f.width, f.in_order(*tile_axes(op, nest))) for op, f in kinds.items()}
        if len(layouts) != 1:
            problem = "must use fragments whose elements lie in the same lanes; go through shared memory"
            raise XtirError(f"a nest with the annotation {WARP_TILE} {problem}", nest[0])
        for found in filter(None, (obstacle(self.analysis, loop, privatize=False) for loop in nest)):
            raise XtirError(f"lanes cannot share this nest, as it may be that one iteration {found}", nest[0])
        (_, width, (across, along)), scope = layouts.pop(), kinds[self.accesses[0]].scope
        part = self.emitter.add(tirx.ForOp.get("part", const(4), "unrolled"))
        element = self.emitter.into(part.body).add(tirx.ForOp.get("element", const(width), "vectorized"))
        for op, fragment in kinds.items():
            op.retarget(fragment.buffer, [*self.tiles[op], part.var.expr * width + element.var.expr])
        move(nest[-1].body.ops, self.emitter.into(element.body))
        row, column = corner(scope, part.var.expr, width)
        substitute(
            {across.var: row + self.lane // 4, along.var: column + self.lane % 4 * width + element.var.expr}
        )


@dataclass(frozen=True)
class TransformMmaBufferLayout(FunctionPass):
    """Replaces each `wmma` buffer by the registers that one lane has of it, and each of its nests by a warp.

    A product becomes `mma.sync`, and a copy from aligned rows of shared memory becomes `ldmatrix`. In any
    other nest of two loops with the annotation `warp_tile`, such as an epilogue, each lane runs the
    iterations of its own elements. Runs after `infer-fragment` and before `unify-thread-binding`.
    """

    name = "transform-mma-buffer-layout"

    def run(self, function: FuncOp) -> None:
        allocs = [op for op in find(function, tirx.AllocOp) if fragments.is_fragment(op.buffer)]
        if not allocs:
            return
        require_lowered(
            function, self.name, {stir.BlockOp: "lower-opaque-block", tirx.ViewOp: "lower-match-buffer"}
        )
        nests = fragments.tile_nests(function)
        for user in (user for alloc in allocs for user in users_of(alloc.buffer)):
            if not isinstance(user, tirx.AccessOp) or not any(nest[0].is_ancestor(user) for nest in nests):
                remedy = (
                    f"tensorize its tile with a wmma intrinsic, or annotate the tile's loop with {WARP_TILE}"
                )
                raise XtirError(f"a fragment is used outside the nests of a warp; {remedy}", user)
        known = {alloc.buffer: _Fragment(alloc) for alloc in allocs}
        for nest in nests:
            warp = _Warp(nest, known)
            if len(nest) == 3:
                warp.multiply()
            elif not warp.load_matrices():
                warp.distribute()
            erase(nest[0])
        for alloc in allocs:
            erase(alloc)
