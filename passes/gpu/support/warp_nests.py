"""Rewrites a nest on tiles of the tensor cores as what each lane of a warp does."""

from __future__ import annotations

from xdsl.ir import SSAValue

from xtir.dialects import gpux, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.gpux import THREAD_AXES, WARP_SIZE
from xtir.dialects.gpux.hopper import is_warpgroup_tile
from xtir.dialects.index import LANE, ONE, ZERO, Expr, const
from xtir.dialects.index.expr import flat_index
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find, free_values, move, substitute
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.annotations import PERMUTED, ROWS, SIDE, WARP_TILE, B, C
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import obstacle
from xtir.passes.analysis.reductions import update_of
from xtir.passes.analysis.threads import Variance, threads_around
from xtir.passes.gpu.support.fragments import (
    TileProduct,
    corner,
    tile_axes,
)
from xtir.passes.gpu.support.registers import BYTES_IN_WORD, Fragment, RowValues
from xtir.passes.support.temporaries import alignments


def _reads_aligned_rows(load: tirx.LoadOp, inner: tirx.ForOp, count: int) -> bool:
    """Whether `inner` runs along rows of a shared temporary, from a multiple of `count` elements."""
    alloc = load.buffer.owner
    if not isinstance(alloc, tirx.AllocOp) or not buffers.is_shared(load.buffer):
        return False
    if any(inner.var in index.vars for index in load.exprs[:-1]):
        return False
    first_column = load.exprs[-1] - inner.var.expr
    if any(distance.split_multiple(count)[1] != 0 for distance in (first_column, alloc.shape[-1])):
        return False
    return all(factor % count == 0 and offset % count == 0 for _, factor, offset in alignments(alloc))


def _warpgroup_shape(load: tirx.LoadOp) -> tuple[Expr, ...]:
    """That of a factor's buffer, which takes the hardware's swizzle in place of any other."""
    alloc = load.buffer.owner
    shape = buffers.shape_of(load.buffer)
    rows, columns = (extent.constant or 0 for extent in shape[-2:])
    is_plain = isinstance(alloc, tirx.AllocOp) and not alignments(alloc)
    if not is_plain or not is_warpgroup_tile(rows, columns, buffers.dtype_of(load.buffer).bytes):
        problem = f"a warpgroup needs {name_of(load.buffer)} to be a temporary with no storage_align"
        raise XtirError(f"{problem}, in tiles of 8 n rows, each of 32, 64 or 128 n bytes", load)
    assert isinstance(alloc, tirx.AllocOp)
    edits.pop_attribute(alloc, PERMUTED)
    return shape


def _launched_lanes(nest: tirx.ForOp) -> tirx.ForOp | None:
    """The launch of `threadIdx.x` around a nest, in a kernel by hand. Its threads must all do the same."""
    for loop in threads_around(nest):
        if loop.is_lockstep and loop.axis == THREAD_AXES[0]:
            if loop in Variance(loop, buffers.is_per_thread).of(nest.body, *free_values(nest)):
                raise XtirError(
                    "the lanes of a warp work on one tile; it must not depend on threadIdx.x", nest
                )
            return loop
    return None


class WarpNest:
    """Emits what takes the place of one nest."""

    def __init__(
        self, nest: list[tirx.ForOp], fragments: dict[SSAValue, Fragment], rows: dict[SSAValue, RowValues]
    ) -> None:
        self.nest = nest
        self.fragments = fragments
        self.rows = rows
        self.analysis = Analysis(nest[0])
        self.accesses = [op for op in find(nest[0], tirx.AccessOp) if op.buffer in fragments]
        self.row_accesses = [op for op in find(nest[0], tirx.AccessOp) if op.buffer in rows]
        self.reduces = len(nest) == 2 and any(map(tirx.is_write, self.row_accesses))
        in_a_row = self.reduces or len(nest) == 3
        self.tiles = {op: fragments[op.buffer].tile(op, nest, in_a_row) for op in self.accesses}
        self.emitter = Emitter.before(nest[0])
        lanes = _launched_lanes(nest[0])
        if lanes is None:
            lanes = self.emitter.add(tirx.ForOp.get("lane", const(WARP_SIZE)))
            lanes.set_kind("launch", THREAD_AXES[0])
            self.emitter = self.emitter.into(lanes.body)
        self.lane = lanes.var.expr

    def _load(self, op: tirx.AccessOp, first: int, count: int) -> SSAValue:
        """Some of this lane's elements of the tile that `op` runs over."""
        place = [*self.tiles[op], LANE.expr + first]
        return self.emitter.value(tirx.LoadOp.get(self.fragments[op.buffer].buffer, place, count))

    def _store(self, value: SSAValue, op: tirx.AccessOp, first: int) -> None:
        place = [*self.tiles[op], LANE.expr + first]
        self.emitter.add(tirx.StoreOp.get(value, self.fragments[op.buffer].buffer, place))

    def multiply(self) -> None:
        """One instruction takes eight of the sixteen columns."""
        product = TileProduct.of(self.nest)
        if product.is_of_warpgroup:
            self._multiply_in_warpgroup(product)
            return
        width = self.fragments[product.a.buffer].width
        a = self._load(product.a, 0, 4 * width)
        for half in (0, 1):
            b = self._load(product.b, half * 2 * width, 2 * width)
            c = self._load(product.c, half * 4, 4)
            self._store(self.emitter.value(gpux.MmaOp.get(a, b, c)), product.c, half * 4)

    def _multiply_in_warpgroup(self, product: TileProduct) -> None:
        emitter = self.emitter
        first_iteration = {loop.var: ZERO for loop in self.nest}
        letters = {product.m: "m", product.n: "n", product.k: "k"}
        operands: list[SSAValue] = []
        windows: list[tirx.OpaqueAccessOp] = []
        layouts: list[str] = []
        tiles: list[int] = []
        for load in (product.a, product.b):
            axes = tile_axes(load, self.nest)
            shape = _warpgroup_shape(load)
            origin = [index.substitute(first_iteration) for index in load.exprs]
            operands += [load.buffer, emitter.index(flat_index(origin, shape))]
            sizes = [*(ONE for _ in shape[:-2]), *(loop.stop for loop in axes)]
            windows.append(tirx.OpaqueAccessOp.get("read", load.buffer, origin, sizes))
            layouts.append("".join(letters[loop] for loop in axes))
            tiles += [extent.offset for extent in shape[-2:]]
        sums = self.fragments[product.c.buffer]
        if sums.turned or (layouts != ["mk", "nk"] and not buffers.dtype_of(product.a.buffer).is_float):
            problem = "a warpgroup's sums have the axes (m, n), and its factors of int8 have k last"
            raise XtirError(problem, self.nest[0])
        *outer, first = self.tiles[product.c]
        place = [*outer, first + LANE.expr // 8, LANE.expr % 8]
        operands.append(emitter.value(tirx.LoadOp.get(sums.buffer, place, product.n.stop.offset // 2)))
        for window in windows:
            emitter.add(window)
        result = emitter.value(gpux.WarpgroupMmaOp.get(operands, ",".join(layouts), tiles))
        emitter.add(tirx.StoreOp.get(result, sums.buffer, place))

    def load_matrices(self) -> bool:
        """Use `ldmatrix`, if the nest copies aligned rows of shared memory."""
        match list(self.nest[-1].body.ops):
            case [tirx.LoadOp() as load, tirx.StoreOp() as store] if self.accesses == [store]:
                return store.value is load.value and bool(load.exprs) and self._copy_matrices(load, store)
        return False

    def _copy_matrices(self, load: tirx.LoadOp, store: tirx.StoreOp) -> bool:
        fragment = self.fragments[store.buffer]
        size = buffers.dtype_of(store.buffer).bytes
        count = 16 // size
        across, along = fragment.in_order(*tile_axes(store, self.nest))
        if fragment.interleaved:
            return fragment.scope != C and self._copy_transposed_bytes(load, store, across, along)
        if load.exprs[-1].stride(along.var) == 1 and size <= 2:
            inner, outer = along, across
        elif load.exprs[-1].stride(across.var) == 1 and size == 2:  # only 16-bit elements can be transposed
            inner, outer = across, along
        else:
            return False
        if not _reads_aligned_rows(load, inner, count):
            return False
        row, column = corner(fragment.scope, self.lane // 8, fragment.width)
        element = {across.var: row, along.var: column}
        element[outer.var] += self.lane % 8
        element[inner.var] += LANE.expr
        place = [index.substitute(element) for index in load.exprs]
        rows = self.emitter.value(tirx.LoadOp.get(load.buffer, place, count))
        self._store(self.emitter.value(gpux.LdMatrixOp.get(rows, transposed=inner is across)), store, 0)
        return True

    def _copy_transposed_bytes(
        self, load: tirx.LoadOp, store: tirx.StoreOp, across: tirx.ForOp, along: tirx.ForOp
    ) -> bool:
        """A lane needs four steps of K in a word, and gets two from each of two matrices.

        Half of the lanes get theirs in the other order, so that the rows of a matrix differ modulo eight,
        and a permuted layout has them in different banks.
        """
        if not _reads_aligned_rows(load, across, SIDE):
            return False
        emitter = self.emitter
        matrix = self.lane // 8
        row = self.lane % 8
        step = matrix // 2 * 16 + row // 2 * 4 + (matrix + row // 4) % 2 * 2 + row % 2
        place = [index.substitute({across.var: LANE.expr, along.var: step}) for index in load.exprs]
        rows = emitter.value(tirx.LoadOp.get(load.buffer, place, SIDE))
        dtype = buffers.dtype_of(store.buffer)
        pairs = emitter.value(tirx.AllocOp.get("pairs", dtype, [const(SIDE)], "local"))
        loaded = emitter.value(gpux.LdMatrixOp.get(rows, transposed=True))
        emitter.add(tirx.StoreOp.get(loaded, pairs, [LANE.expr]))

        position, first_step = corner(self.fragments[store.buffer].scope, LANE.expr // 4, BYTES_IN_WORD)
        orders: list[SSAValue] = []
        for swap in (0, 1):
            source = first_step // 16 * 2 + (LANE.expr // 2 + swap) % 2
            byte = source * 4 + LANE.expr % 2 * 2 + position // 8
            orders.append(emitter.value(tirx.LoadOp.get(pairs, [byte], SIDE)))
        # LLVM makes a select of whole words of this branch. One on vectors would go byte by byte.
        choice = emitter.add(tirx.IfOp.get(emitter.test([1 - self.lane % 4]), [loaded.type]))
        for arm, value in zip(choice.regions, orders):
            emitter.into(arm.block).add(tirx.YieldOp.get(value))
        self._store(choice.results[0], store, 0)
        return True

    def _lane_layout(self, op: tirx.AccessOp) -> tuple[object, tuple[tirx.ForOp, tirx.ForOp]]:
        """What decides which lane holds the element of each iteration."""
        fragment = self.fragments[op.buffer]
        order = fragment.scope == B, fragment.width, frozenset(fragment.interleaved)
        return order, fragment.in_order(*tile_axes(op, self.nest))

    def _require_independent(self, loops: list[tirx.ForOp]) -> None:
        for loop in loops:
            dependence = obstacle(self.analysis, loop, privatize=False)
            if dependence is not None:
                problem = f"lanes cannot share this nest, as it may be that one iteration {dependence}"
                raise XtirError(problem, self.nest[0])

    def _common_layout(self) -> tuple[Fragment, tirx.ForOp, tirx.ForOp]:
        """One of the fragments, and the loops across and along its rows."""
        layouts = {self._lane_layout(op) for op in self.accesses}
        if len(layouts) != 1:
            problem = "must use fragments whose elements lie in the same lanes; go through shared memory"
            raise XtirError(f"a nest with the annotation {WARP_TILE} {problem}", self.nest[0])
        _, (across, along) = layouts.pop()
        fragment = self.fragments[self.accesses[0].buffer]
        if self.row_accesses and (fragment.scope == B or fragment.width != 2 or fragment.interleaved):
            raise XtirError(f"{ROWS} goes with sums and left factors, of 16-bit floats", self.nest[0])
        return fragment, across, along

    def distribute_rows(self) -> None:
        """Each lane runs the iterations of its two rows. One of four makes what they would store alike."""
        (rows,) = self.nest
        if not self.row_accesses:
            raise XtirError(f"a nest of one loop with the annotation {WARP_TILE} uses {ROWS}", rows)
        self._require_independent(self.nest)
        others = [op for op in find(rows, tirx.StoreOp) if op not in self.row_accesses]
        if any(load.buffer is store.buffer for store in others for load in find(rows, tirx.LoadOp)):
            raise XtirError(f"a nest over {ROWS} cannot read other memory that it writes", rows)
        half = self.emitter.add(tirx.ForOp.get("half", const(2), "unrolled"))
        for op in self.row_accesses:
            self.rows[op.buffer].redirect(op, rows, self.nest, half.var.expr)
        for store in others:
            move([store], Emitter.after(store).guard([-(self.lane % 4)]))
        move(rows.body.ops, self.emitter.into(half.body))
        substitute({rows.var: half.var.expr * 8 + self.lane // 4})

    def reduce_rows(self) -> None:
        """Each lane combines its own elements of a row, and then the four lanes of the row theirs."""
        fragment, across, along = self._common_layout()
        stores = find(self.nest[0], tirx.StoreOp)
        update = update_of(stores[0]) if len(stores) == 1 and stores[0].parent is self.nest[-1].body else None
        if update is None or sum(op.buffer is update.store.buffer for op in self.row_accesses) != 2:
            raise XtirError(
                f"a nest of two loops that writes {ROWS} is one reduction along the rows", self.nest[0]
            )
        dtype = buffers.dtype_of(update.store.buffer)
        half = self.emitter.add(tirx.ForOp.get("half", const(2), "unrolled"))
        emitter = self.emitter.into(half.body)
        for op in self.row_accesses:
            self.rows[op.buffer].redirect(op, across, self.nest, half.var.expr)
        result, place = update.store.buffer, update.store.exprs
        own = emitter.value(tirx.AllocOp.get("partial", dtype, [], "local"))
        emitter.add(
            tirx.StoreOp.get(emitter.constant(scalar.neutral(update.combiner, dtype), dtype), own, [])
        )
        update.load.retarget(own, [])
        update.store.retarget(own, [])
        elements = emitter.add(tirx.ForOp.get("element", along.stop // 4, "unrolled"))
        tile, within = elements.var.expr // 4, elements.var.expr % 4
        register, row, column = fragment.element(self.lane, within // 2 * 2 + half.var.expr, within % 2)
        for op in self.accesses:
            *outer, first = self.tiles[op]
            op.retarget(self.fragments[op.buffer].buffer, [*outer, first + tile, register])
        move(self.nest[-1].body.ops, emitter.into(elements.body))
        substitute({across.var: row, along.var: tile * SIDE + column})
        total = emitter.value(tirx.LoadOp.get(own, []))
        for distance in (1, 2):
            mask, lane, width = (emitter.constant(n, dtypes.INT32) for n in (-1, distance, WARP_SIZE))
            other = emitter.value(gpux.ShuffleOp.get("xor", [mask, total, lane, width, width]))
            total = emitter.op(update.combiner, total, other)
        total = emitter.op(update.combiner, emitter.value(tirx.LoadOp.get(result, place)), total)
        emitter.add(tirx.StoreOp.get(total, result, place))

    def distribute(self) -> None:
        """Each lane runs the iterations for the elements that it holds."""
        fragment, across, along = self._common_layout()
        self._require_independent(self.nest)
        width = fragment.run
        part = self.emitter.add(tirx.ForOp.get("part", const(4 * fragment.width // width), "unrolled"))
        element = self.emitter.into(part.body).add(tirx.ForOp.get("element", const(width), "vectorized"))
        register, row, column = fragment.element(self.lane, part.var.expr, element.var.expr)
        for op in self.accesses:
            op.retarget(self.fragments[op.buffer].buffer, [*self.tiles[op], register])
        for op in self.row_accesses:
            self.rows[op.buffer].redirect(op, across, self.nest, part.var.expr % 2)
        move(self.nest[-1].body.ops, self.emitter.into(element.body))
        substitute({across.var: row, along.var: column})
