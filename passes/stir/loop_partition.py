"""Separates the iterations in which a guard always passes from those at the edges."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, field, fields
from itertools import takewhile

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core.dominance import dominates
from xtir.dialects.index import ONE, Expr, Facts, maximum, minimum, simplify, simplify_conditions
from xtir.dialects.index.ranges import interval
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, clone, find, instantiate, is_statement, move, walk
from xtir.dialects.tirx.annotations import VECTOR_REDUCE
from xtir.passes.analysis.accesses import Analysis, Context
from xtir.passes.analysis.threads import touches_lockstep
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.manager.patterns import OpPattern, OpT, apply_patterns

HINT = "pragma_loop_partition_hint"
_MOST_COPIED_OPS = 600

_SPREADING = ("vectorized", "unrolled")


@dataclass
class _Edge:
    """A condition of `test` that holds for every lane and unrolled copy when `interior` does."""

    test: tirx.TestOp
    condition: Expr
    interior: Expr
    spread: tirx.ForOp | None
    """The outermost vectorized or unrolled loop that the condition depends on."""


def _nest_around(op: Operation, loop: tirx.ForOp) -> Operation:
    """The largest statement in `loop` that does nothing but repeat `op`."""
    for parent in ancestors(op):
        if parent is loop or not isinstance(parent, tirx.ForOp) or parent.kind == "parallel":
            break
        if parent.body.first_op is not parent.body.last_op:
            break
        op = parent
    return op


def _spreading_loops(test: tirx.TestOp, loop: tirx.ForOp) -> list[tirx.ForOp]:
    """The vectorized and unrolled loops between the two, innermost first."""
    between = takewhile(lambda op: op is not loop, ancestors(test))
    return [op for op in between if isinstance(op, tirx.ForOp) and op.kind in _SPREADING]


def _edges(loop: tirx.ForOp) -> Iterator[_Edge]:
    tests = [test for test in find(loop, tirx.TestOp) if not test.lanes and test.result.first_use is not None]
    pairs = [(test, condition) for test in tests for condition in test.exprs if loop.var in condition.vars]
    if not pairs:
        return
    facts = Analysis(loop).inside(loop.body).facts
    for test, condition in pairs:
        spread = _spreading_loops(test, loop)
        bounds = interval(condition, {op.var: (op.start, op.stop) for op in spread}, facts)
        if bounds is None:
            continue
        interior, _ = bounds
        if any(v is not loop.var and loop.is_ancestor(v.value.owner) for v in interior.vars):
            continue
        if not facts.proves(-interior - 1):
            outermost = next((op for op in reversed(spread) if op.var in condition.vars), None)
            yield _Edge(test, condition, interior, outermost)


def _by_statement(edges: list[_Edge], loop: tirx.ForOp) -> dict[Operation, list[_Edge]]:
    groups: dict[Operation, list[_Edge]] = {}
    for edge in edges:
        if edge.spread is None:
            statement = next(iter(edge.test.result.uses)).operation
        else:
            statement = _nest_around(edge.spread, loop)
        groups.setdefault(statement, []).append(edge)
    return groups


def _can_split(loop: tirx.ForOp, edges: list[_Edge], guarded: Container[Operation]) -> bool:
    """Whether the loop as a whole is to be cut into a head, an interior and a tail."""
    if loop.kind != "serial" or loop.step != 1 or not all(edge.interior.stride(loop.var) for edge in edges):
        return False
    statements = [op for op in loop.body.ops if is_statement(op)]
    is_innermost_statement = len(statements) == 1 and not find(loop.body, tirx.ForOp)
    if not is_innermost_statement and not all(statement in guarded for statement in statements):
        return False
    return len(walk(loop)) <= _MOST_COPIED_OPS


def _drop(edges: list[_Edge]) -> None:
    for edge in edges:
        edge.test.set_exprs([condition for condition in edge.test.exprs if condition != edge.condition])


def _limits(context: Context, loop: tirx.ForOp, depth: int) -> set[Expr]:
    """The counter's values from which on a guard of a place fails. The loop is the `depth`-th around it."""
    inner = {other.var: (other.start, other.stop) for other in context.loops[depth:]}
    conditions = [c for guard in context.guards if guard.depth >= depth for c in guard.conditions]
    found: set[Expr] = set()
    for condition in conditions:
        if loop.var not in condition.vars:
            continue
        bounds = interval(condition, inner, context.facts)
        if bounds is None:
            continue
        _, highest = bounds
        stride = highest.stride(loop.var) or 0
        if stride < 0:
            found.add((highest - loop.var.expr * stride) // -stride + 1)
    return found


def _trim(loop: tirx.ForOp) -> None:
    """End a loop where a guard that is around all of its effects starts to fail for good."""
    analysis = Analysis(loop)
    depth = analysis.depth(loop) + 1
    common: set[Expr] | None = None
    for op in walk(loop):
        if is_statement(op) and not isinstance(op, tirx.ForOp | tirx.IfOp):
            own = _limits(analysis.at(op), loop, depth)
            common = own if common is None else common & own
            if not common:
                return
    facts = analysis.at(loop).facts
    for limit in sorted(common or (), key=lambda limit: limit.key):
        if all(dominates(variable.value, loop) for variable in limit.vars):
            loop.set_exprs([loop.start, simplify(minimum(loop.stop, limit), facts), loop.exprs[2]])


def _interior(loop: tirx.ForOp, edges: list[_Edge], facts: Facts) -> tuple[Expr, Expr]:
    """The range of iterations in which every edge's condition holds."""
    first = loop.start
    last = loop.stop
    for interior in dict.fromkeys(edge.interior for edge in edges):
        stride = interior.stride(loop.var) or 1
        bound = (interior - loop.var.expr * stride) // abs(stride)
        if stride > 0:
            first = maximum(first, -bound)
        else:
            last = minimum(last, bound + 1)
    if first != loop.start:
        first = simplify(minimum(first, loop.stop), facts)
    if last != loop.stop:
        last = simplify(maximum(last, first), facts)
    return first, last


@dataclass
class _Partition(OpPattern[tirx.ForOp]):
    root = tirx.ForOp
    constant_loops: bool
    keep_single_iterations: bool
    unroll_hinted: bool
    finished: set[Operation] = field(default_factory=set)
    """A head or a tail keeps its guards, and could be partitioned again without end."""

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if op in self.finished:
            return
        self.finished.add(op)
        hinted = HINT in op.attributes and bool(from_attribute(op.attributes[HINT]))
        if op.kind in (*_SPREADING, "launch") or not (self.constant_loops or hinted or op.extent.terms):
            return
        if VECTOR_REDUCE in op.attributes and not op.extent.terms:
            return
        edges = list(_edges(op))
        unrolls = hinted and self.unroll_hinted and op.kind == "serial"
        if not (edges or unrolls) or touches_lockstep(op):
            return
        if not edges:
            op.set_kind("unrolled")
            return
        _trim(op)
        groups = _by_statement(edges, op)
        if _can_split(op, edges, groups):
            self._split(op, edges)
        else:
            self._version({nest: found for nest, found in groups.items() if found[0].spread is not None})

    def _copy(self, op: OpT, emitter: Emitter) -> OpT:
        copy = emitter.add(clone(op))
        self.finished.update(walk(copy))
        return copy

    def _split(self, loop: tirx.ForOp, edges: list[_Edge]) -> None:
        first, last = _interior(loop, edges, Analysis(loop).at(loop).facts)
        self._peel(loop, loop.start, first, Emitter.before(loop))
        self._peel(loop, last, loop.stop, Emitter.after(loop))
        loop.set_exprs([first, last, ONE])
        _drop(edges)

    def _peel(self, loop: tirx.ForOp, start: Expr, stop: Expr, emitter: Emitter) -> None:
        if start == stop:
            return
        if stop - start == 1 and not self.keep_single_iterations:
            instantiate(loop.body.ops, {loop.var: start}, emitter)
        else:
            self._copy(loop, emitter).set_exprs([start, stop, ONE])

    def _version(self, groups: dict[Operation, list[_Edge]]) -> None:
        """Put each nest under a branch on its interior; neighbours with the same interior share one."""
        branch: tirx.IfOp | None = None
        tested: set[Expr] = set()
        for nest, edges in groups.items():
            is_inside_another = any(other is not nest and other.is_ancestor(nest) for other in groups)
            if is_inside_another or len(walk(nest)) > _MOST_COPIED_OPS:
                continue
            interior = simplify_conditions([edge.interior for edge in edges], Analysis(nest).at(nest).facts)
            emitter = Emitter.before(nest)
            if branch is None or branch is not nest.prev_op or tested != set(interior):
                branch = emitter.add(tirx.IfOp.get(emitter.test(interior)))
                tested = set(interior)
            self._copy(nest, emitter.into(branch.else_body))
            move([nest], emitter.into(branch.then_body))
            _drop(edges)


@dataclass(frozen=True)
class LoopPartition(FunctionPass):
    """Gives the iterations in which a guard always passes their own copy of the code, without the guard.

    A serial loop is cut into a head, an interior and a tail. In a parallel loop, or where the guard covers a
    part of the body only, that part gets two versions under a branch. Guards that vary across a vectorized or
    unrolled loop must pass for all of it. Last iterations in which nothing can pass are dropped. Runs after
    `lower-opaque-block`.

    The options come from the config if unset. Without `partition-const-loop`, a loop of constant length needs
    the annotation `pragma_loop_partition_hint`. Without `no-unroll-loop-with-extent-one`, a head or a tail of
    one iteration is no loop. The last option unrolls a loop that has the hint and no guard.
    """

    name = "loop-partition"
    partition_const_loop: bool | None = None
    no_unroll_loop_with_extent_one: bool | None = None
    unroll_loop_with_partition_hint_no_interval: bool | None = None

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {stir.BlockOp: "lower-opaque-block"})
        apply_patterns(function, _Partition(*(self.option(option.name) for option in fields(self))))
