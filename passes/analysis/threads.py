"""The kernels of a function, what differs between their threads, and when two threads share an element."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import gpux, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import LANE, ONE, ZERO, Expr, Facts, Var, const, simplify
from xtir.dialects.index.expr import product
from xtir.dialects.index.ranges import interval
from xtir.dialects.kernels.rewriting import ancestors, is_statement, walk
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target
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
    target = Target.current()
    return target is None or target.has_warps


def bound_loops(root: Operation) -> list[tirx.ForOp]:
    return [op for op in walk(root) if type(op) is tirx.ForOp and "thread" in op.properties and is_bound(op)]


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
    def misfit(root: tirx.ForOp) -> tirx.ForOp | None:
        """A loop that keeps a kernel from being such a nest."""
        loops = bound_loops(root)
        for outer, inner in zip(loops, [*loops[1:], None]):
            alone = inner is None or [op for op in outer.body.ops if is_statement(op)] == [inner]
            if outer.kind != "launch" or not alone or [p.axis for p in loops].count(outer.axis) > 1:
                return outer
        return None

    @staticmethod
    def at(root: tirx.ForOp, needed_by: str) -> LaunchNest:
        if (loop := LaunchNest.misfit(root)) is not None:
            raise XtirError(
                f"{needed_by} needs one launch of each axis; run unify-thread-binding first", loop
            )
        return LaunchNest(bound_loops(root))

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
    bound = facts.upper_bound(expr)
    if bound is None:
        return None
    return const(bound)


class Variance:
    """Along which `threadIdx` loops each value, each `tracked` buffer and the flow of control may differ."""

    def __init__(self, root: Operation, tracked: Callable[[SSAValue], bool]) -> None:
        self._tracked = tracked
        self._root = root
        self._found: dict[SSAValue | Block, Loops] = {}
        self._grew = True
        while self._grew:
            self._grew = False
            self._visit(root, frozenset())

    def of(self, *items: SSAValue | Block) -> Loops:
        """For a block, what decides whether and how often it runs."""
        loops: Loops = frozenset()
        for item in items:
            key = root_buffer(item) if isinstance(item, SSAValue) else item
            loops = loops.union(self._found.get(key, ()))
        return loops

    def _add(self, key: SSAValue | Block, loops: Loops) -> None:
        known = self._found.get(key, frozenset())
        if not loops <= known:
            self._found[key] = known | loops
            self._grew = True

    def deciding(self, op: Operation) -> Loops:
        """What the bounds of a loop or the condition of a branch depend on."""
        loops = self.of(*op.operands)
        if isinstance(op, tirx.WhileOp) and op.header.last_op is not None:
            loops |= self.of(op.header.last_op.operands[0])
        return loops

    def _visit(self, op: Operation, control: Loops) -> None:
        given = self.deciding(op)
        if isinstance(op, tirx.ForOp):
            self._add(op.value, given)
            if op.axis in THREAD_AXES:
                self._add(op.value, frozenset([op]))
        for region in op.regions:
            block = region.block
            self._add(block, control | given)
            for inner in block.ops:
                self._visit(inner, control | given)
            if op.results and block.last_op is not None:
                self._add(op.results[0], self.of(*block.last_op.operands))
        if tirx.is_write(op):
            alloc = root_buffer(op.operands[0]).owner
            if (
                isinstance(alloc, tirx.AllocOp)
                and self._root.is_ancestor(alloc)
                and self._tracked(alloc.buffer)
            ):
                self._add(
                    alloc.buffer, frozenset(loop for loop in given | control if loop.is_ancestor(alloc))
                )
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
    following = None
    if next_of is not None:
        following = next((loop for loop in meeting.shared if loop.op is next_of), None)
    if following is not None and following not in meeting.free:
        return False
    for loop in meeting.free:
        if loop.op not in across:
            continue
        if meeting.possible(equal, earlier=loop, following=following):
            return True
        if meeting.possible(equal, later=loop, following=following):
            return True
    return False


def crossing(
    accesses: Sequence[Access], depth: int, loop: tirx.ForOp, declared_inside: bool = False
) -> Dependence | None:
    """A conflict between two values of `loop`, during any iterations of the loops from `depth` on."""
    for first, second in conflicting_pairs(accesses):
        if second.before(first):
            continue
        if not declared_inside and loop.is_ancestor(first.buffer.owner):
            continue
        if may_cross(first, second, depth, [loop]):
            return Dependence(first, second)
    return None


def for_all_threads(region: Image, context: Context, depth: int) -> Image:
    """A box around `region` for any threads and virtual threads among the loops from `depth` on."""
    ranges: dict[Var, tuple[Expr, Expr]] = {}
    for loop in context.loops[depth:]:
        op = loop.op
        if isinstance(op, tirx.ForOp) and op.kind == "thread_binding" and op.axis not in BLOCK_AXES:
            ranges[loop.var] = (loop.start, loop.stop)
    if not ranges:
        return region

    def widened(bounds: Sequence[Expr], side: int) -> tuple[Expr, ...]:
        ends = (interval(bound, ranges, context.facts) for bound in bounds)
        return tuple(simplify(end[side], context.facts) for end in ends if end is not None)

    spans = [Span(widened(span.lows, 0), widened(span.highs, 1)) for span in region.spans]
    if not all(span.lows and span.highs for span in spans):
        return region
    return Image(spans, region.conditions, True)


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
    lanes = max(op.lanes, 1)
    size = lanes * buffers.dtype_of(op.buffer).bytes
    start = op.exprs[-1]
    if op.lanes:
        start -= LANE.expr
    uniform = not any(v is LANE or v.value.type != dtypes.INDEX for v in start.vars)
    return uniform and size.bit_count() == 1 and start.split_multiple(lanes)[1] == 0


def _magnitude(expr: Expr, facts: Facts) -> float:
    low, high = facts.bounds(expr)
    return max(abs(low), abs(high))


def fits_32_bits(expr: Expr, facts: Facts) -> bool:
    """Whether each step of computing it does, in any order."""
    limit = 1 << 31
    sums = [expr]
    for call in expr.calls():
        sums += [call.lhs, call.rhs]
    for total in sums:
        largest = abs(total.offset)
        for monomial, coefficient in total.terms.items():
            if any(_magnitude(atom.expr, facts) >= limit for atom in monomial):
                return False
            largest += _magnitude(Expr({monomial: coefficient}, 0), facts)
        if largest >= limit:
            return False
    return True


def same_axis_around(loop: tirx.ForOp) -> list[tirx.ForOp]:
    return [outer for outer in ancestors(loop) if is_bound(outer) and outer.axis == loop.axis]
