"""The kernels of a function, what differs between their threads, and when two threads share an element."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import buffers, dtypes, gpux, tirx
from xtir.dialects.errors import XtirError
from xtir.dialects.index import LANE, ONE, ZERO, Expr, Facts, const, simplify
from xtir.dialects.index.expr import product
from xtir.dialects.index.ranges import interval
from xtir.dialects.rewriting import ancestors, is_statement, walk
from xtir.dialects.target import Target
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Access, Context, users_of
from xtir.passes.analysis.dependence import Dependence, Meeting, conflicting_pairs
from xtir.passes.analysis.images import Image, Span

Loops = frozenset[tirx.ForOp]


def is_bound(op: object) -> TypeGuard[tirx.ForOp]:
    """Whether it is a loop over blocks or over threads, which virtual threads are not."""
    return isinstance(op, tirx.ForOp) and (op.axis in BLOCK_AXES or op.axis in THREAD_AXES)


def has_warps() -> bool:
    return (target := Target.current()) is None or target.has_warps


def bound_loops(root: Operation) -> list[tirx.ForOp]:
    return [op for op in walk(root) if is_bound(op)]


def threads_around(op: Operation) -> list[tirx.ForOp]:
    """The loops over `threadIdx`, outermost first."""
    return [loop for loop in ancestors(op) if is_bound(loop) and loop.axis in THREAD_AXES][::-1]


def kernel_roots(root: Operation) -> list[tirx.ForOp]:
    """The outermost bound loops. Each is one launch."""
    return [loop for loop in bound_loops(root) if not any(map(is_bound, ancestors(loop)))]


def touches_lockstep(op: Operation) -> bool:
    """Whether threads in lockstep run `op` or a part of it, so that its order of ops is observable."""
    return any(isinstance(o, tirx.ForOp) and o.is_lockstep for o in (*ancestors(op), *walk(op)))


@dataclass
class LaunchNest:
    """A nest of launch loops, one for each axis, with every statement in the innermost."""

    loops: list[tirx.ForOp]

    @staticmethod
    def at(root: tirx.ForOp, needed_by: str) -> LaunchNest:
        loops = bound_loops(root)
        for outer, inner in zip(loops, [*loops[1:], None]):
            alone = inner is None or [op for op in outer.body.ops if is_statement(op)] == [inner]
            if outer.kind != "launch" or not alone or [p.axis for p in loops].count(outer.axis) > 1:
                raise XtirError(
                    f"{needed_by} needs one launch of each axis; run unify-thread-binding first", outer
                )
        return LaunchNest(loops)

    @staticmethod
    def all(function: Operation, needed_by: str) -> list[LaunchNest]:
        return [LaunchNest.at(root, needed_by) for root in kernel_roots(function)]

    @property
    def root(self) -> tirx.ForOp:
        return self.loops[0]

    @property
    def body(self) -> Block:
        return self.loops[-1].body

    @property
    def threads(self) -> list[tirx.ForOp]:
        return [loop for loop in self.loops if loop.axis in THREAD_AXES]

    def extent(self, axis: str) -> Expr:
        return next((loop.stop for loop in self.loops if loop.axis == axis), ONE)

    def index(self, axis: str) -> Expr:
        return next((loop.var.expr for loop in self.loops if loop.axis == axis and loop.stop != 1), ZERO)

    def size(self, axes: Sequence[str] = THREAD_AXES) -> Expr:
        return product(map(self.extent, axes))

    def position(self, axes: Sequence[str] = THREAD_AXES) -> Expr:
        """The number of a thread among those that differ in `axes`, of which the first counts fastest."""
        return sum((self.index(axis) * self.size(axes[:n]) for n, axis in enumerate(axes)), ZERO)

    def is_known_on_host(self, expr: Expr) -> bool:
        return is_known_outside(expr, self.root)


def is_known_outside(expr: Expr, loop: tirx.ForOp) -> bool:
    return not any(loop.is_ancestor(variable.value.owner) for variable in expr.vars)


def bound_outside(expr: Expr, loop: tirx.ForOp, facts: Facts) -> Expr | None:
    """`expr` if it is known before `loop` starts, or else a constant that it never exceeds."""
    if is_known_outside(expr, loop):
        return expr
    return None if (bound := facts.upper_bound(expr)) is None else const(bound)


class Variance:
    """Along which `threadIdx` loops each value, each `tracked` buffer and the flow of control may differ."""

    def __init__(self, root: Operation, tracked: Callable[[SSAValue], bool]) -> None:
        self._tracked, self._root = tracked, root
        self._found: dict[SSAValue | Block, Loops] = {}
        self._grew = True
        while self._grew:
            self._grew = False
            self._visit(root, frozenset())

    def of(self, *items: SSAValue | Block) -> Loops:
        """For a block, what decides whether and how often it runs."""
        keys = (root_buffer(item) if isinstance(item, SSAValue) else item for item in items)
        return frozenset().union(*[self._found.get(key, ()) for key in keys])

    def _add(self, key: SSAValue | Block, loops: Loops) -> None:
        if not loops <= (known := self._found.get(key, frozenset())):
            self._found[key], self._grew = known | loops, True

    def deciding(self, op: Operation) -> Loops:
        """What the bounds of a loop or the condition of a branch depend on."""
        ends = [op.header.last_op] if isinstance(op, tirx.WhileOp) else []
        return self.of(*op.operands, *(end.operands[0] for end in ends if end is not None))

    def _visit(self, op: Operation, control: Loops) -> None:
        given = self.deciding(op)
        if isinstance(op, tirx.ForOp):
            self._add(op.value, given | {op} if op.axis in THREAD_AXES else given)
        for block in (region.block for region in op.regions):
            self._add(block, control | given)
            for inner in block.ops:
                self._visit(inner, control | given)
            if op.results and block.last_op is not None:
                self._add(op.results[0], self.of(*block.last_op.operands))
        if tirx.is_write(op) and isinstance(alloc := root_buffer(op.operands[0]).owner, tirx.AllocOp):
            if self._root.is_ancestor(alloc) and self._tracked(alloc.buffer):
                self._add(alloc.buffer, frozenset(p for p in given | control if p.is_ancestor(alloc)))
        for result in op.results:
            self._add(result, given)


def may_cross(
    first: Access,
    second: Access,
    depth: int,
    across: Collection[Operation],
    same: Collection[Operation] = (),
    next_of: Operation | None = None,
) -> bool:
    """Whether they can touch one element in different iterations of one of the loops `across`.

    The outer `depth` loops and the `same` ones stand still; `second` is one iteration of `next_of` later.
    """
    meeting = Meeting(first, second, depth)
    equal = [loop for loop in meeting.free if loop.op in same]
    following = next((loop for loop in meeting.shared if loop.op is next_of and next_of is not None), None)
    if following is not None and following not in meeting.free:
        return False
    return any(
        meeting.possible(equal, following=following, **{side: loop})
        for loop in meeting.free
        if loop.op in across
        for side in ("earlier", "later")
    )


def crossing(
    accesses: Sequence[Access], depth: int, loop: tirx.ForOp, declared_inside: bool = False
) -> Dependence | None:
    """A conflict between two values of `loop`, during any iterations of the loops from `depth` on."""
    pairs = (pair for pair in conflicting_pairs(accesses) if not pair[1].before(pair[0]))
    outside = (pair for pair in pairs if declared_inside or not loop.is_ancestor(pair[0].buffer.owner))
    return next((Dependence(*pair) for pair in outside if may_cross(*pair, depth, [loop])), None)


def for_all_threads(region: Image, context: Context, depth: int) -> Image:
    """A box around `region` for any threads and virtual threads among the loops from `depth` on."""
    ranges = {
        loop.var: (loop.start, loop.stop)
        for loop in context.loops[depth:]
        if isinstance(op := loop.op, tirx.ForOp) and op.kind == "thread_binding" and op.axis not in BLOCK_AXES
    }

    def widened(bounds: Sequence[Expr], side: int) -> tuple[Expr, ...]:
        ends = (interval(bound, ranges, context.facts) for bound in bounds)
        return tuple(simplify(end[side], context.facts) for end in ends if end is not None)

    spans = [Span(widened(span.lows, 0), widened(span.highs, 1)) for span in region.spans]
    return (
        Image(spans, region.conditions, True) if ranges and all(s.lows and s.highs for s in spans) else region
    )


def is_written(buffer: SSAValue) -> bool:
    return any(map(tirx.is_write, users_of(root_buffer(buffer))))


def changes_across_barriers(buffer: SSAValue, kernel: LaunchNest) -> bool:
    """Whether the kernel writes a buffer, and may wait for other threads or a copy between two uses of it.

    A compiler that is told that nothing else reaches the buffer would move those uses across the wait.
    """
    if not is_written(buffer):
        return False
    statements = {op: number for number, op in enumerate(kernel.body.ops)}
    holders = [kernel.body.find_ancestor_op_in_block(user) for user in users_of(buffer)]
    places = [statements[holder] for holder in holders if holder is not None]
    between = [op for op, number in statements.items() if min(places) <= number <= max(places)]
    return any(isinstance(inner, gpux.BarrierOp | gpux.WaitGroupOp) for op in between for inner in walk(op))


def is_aligned_vector(op: tirx.AccessOp) -> bool:
    """Whether the lanes lie side by side in a flat buffer, from a multiple of their number."""
    index, lanes = op.exprs[-1], max(op.lanes, 1)
    size = lanes * buffers.dtype_of(op.buffer).bytes
    start = index - LANE.expr if op.lanes else index
    uniform = not any(v is LANE or v.value.type != dtypes.INDEX for v in start.vars)
    return uniform and size.bit_count() == 1 and start.split_multiple(lanes)[1] == 0


def fits_32_bits(expr: Expr, facts: Facts) -> bool:
    """Whether each step of computing it does, in any order."""
    sums, limit = [expr, *(side for call in expr.calls() for side in (call.lhs, call.rhs))], 1 << 31
    sizes = [[max(map(abs, facts.bounds(Expr({m: c}, 0)))) for m, c in e.terms.items()] for e in sums]
    atoms = (atom for e in sums for monomial in e.terms for atom in monomial)
    return all(sum(terms) + abs(e.offset) < limit for terms, e in zip(sizes, sums)) and all(
        max(map(abs, facts.bounds(atom.expr))) < limit for atom in atoms
    )


def same_axis_around(loop: tirx.ForOp) -> list[tirx.ForOp]:
    return [outer for outer in ancestors(loop) if is_bound(outer) and outer.axis == loop.axis]
