"""Separates the iterations in which a guard always passes from those at the edges."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from itertools import takewhile

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.dominance import dominates
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ONE, Expr, maximum, minimum, simplify, simplify_conditions
from xtir.dialects.index.ranges import interval
from xtir.dialects.ir import from_attribute
from xtir.dialects.rewriting import ancestors, clone, find, instantiate, is_statement, move, walk
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.threads import touches_lockstep
from xtir.passes.infrastructure import FunctionPass, OpPattern, OpT, apply_patterns, require_lowered

HINT = "pragma_loop_partition_hint"
_MOST_COPIED_OPS = 600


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
    while (
        isinstance(parent := op.parent_op(), tirx.ForOp) and parent is not loop and parent.kind != "parallel"
    ):
        if parent.body.first_op is not parent.body.last_op:
            break
        op = parent
    return op


def _drop(edges: list[_Edge]) -> None:
    for edge in edges:
        edge.test.set_exprs([condition for condition in edge.test.exprs if condition != edge.condition])


def _trim(loop: tirx.ForOp) -> None:
    """End a loop where a guard that is around all of its effects starts to fail for good."""
    analysis, each = Analysis(loop), list[set[Expr]]()
    depth, facts = analysis.depth(loop) + 1, analysis.at(loop).facts
    for effect in (
        op for op in walk(loop) if is_statement(op) and not isinstance(op, tirx.ForOp | tirx.IfOp)
    ):
        context, found = analysis.at(effect), set()
        inner = {p.var: (p.start, p.stop) for p in context.loops[depth:]}
        for condition in (c for guard in context.guards if guard.depth >= depth for c in guard.conditions):
            bounds = interval(condition, inner, context.facts) if loop.var in condition.vars else None
            if bounds is not None and (stride := bounds[1].stride(loop.var) or 0) < 0:
                found.add((bounds[1] - loop.var.expr * stride) // -stride + 1)
        if not found:
            return
        each.append(found)
    for limit in sorted(set.intersection(*each) if each else set[Expr](), key=lambda limit: limit.key):
        if all(dominates(variable.value, loop) for variable in limit.vars):
            loop.set_exprs([loop.start, simplify(minimum(loop.stop, limit), facts), loop.exprs[2]])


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
        if op.kind in ("vectorized", "unrolled") or not (self.constant_loops or hinted or op.extent.terms):
            return
        if op.kind == "launch" or touches_lockstep(op):
            return
        if not (edges := list(self._edges(op))):
            if hinted and self.unroll_hinted and op.kind == "serial":
                op.set_kind("unrolled")
            return
        _trim(op)
        groups: dict[Operation, list[_Edge]] = {}
        for edge in edges:
            user = next(iter(edge.test.result.uses)).operation
            groups.setdefault(user if edge.spread is None else _nest_around(edge.spread, op), []).append(edge)
        statements = [inner for inner in op.body.ops if is_statement(inner)]
        everywhere = (
            all(statement in groups for statement in statements)
            or len(statements) == 1
            and not find(op.body, tirx.ForOp)
        )
        linear = all(edge.interior.stride(op.var) for edge in edges)
        if (
            everywhere
            and linear
            and op.kind == "serial"
            and op.step == 1
            and len(walk(op)) <= _MOST_COPIED_OPS
        ):
            self._split(op, edges)
        else:
            self._version({nest: found for nest, found in groups.items() if found[0].spread is not None})

    def _copy(self, op: OpT, emitter: Emitter) -> OpT:
        copy = emitter.add(clone(op))
        self.finished.update(walk(copy))
        return copy

    def _edges(self, loop: tirx.ForOp) -> Iterator[_Edge]:
        analysis = None
        for test in find(loop, tirx.TestOp):
            if test.lanes or test.result.first_use is None or all(loop.var not in e.vars for e in test.exprs):
                continue
            between = [
                op
                for op in takewhile(lambda op: op is not loop, ancestors(test))
                if isinstance(op, tirx.ForOp)
            ]
            spread = [op for op in between if op.kind in ("vectorized", "unrolled")]
            analysis = analysis or Analysis(loop)
            facts = analysis.inside(loop.body).facts
            for condition in (c for c in test.exprs if loop.var in c.vars):
                bounds = interval(condition, {op.var: (op.start, op.stop) for op in spread}, facts)
                if bounds is None or any(
                    v is not loop.var and loop.is_ancestor(v.value.owner) for v in bounds[0].vars
                ):
                    continue
                if not facts.proves(-bounds[0] - 1):
                    used = [op for op in spread if op.var in condition.vars]
                    yield _Edge(test, condition, bounds[0], used[-1] if used else None)

    def _split(self, loop: tirx.ForOp, edges: list[_Edge]) -> None:
        facts, start, stop = Analysis(loop).at(loop).facts, loop.start, loop.stop
        first, last = start, stop
        for interior in dict.fromkeys(edge.interior for edge in edges):
            stride = interior.stride(loop.var) or 1
            bound = (interior - loop.var.expr * stride) // abs(stride)
            first, last = (maximum(first, -bound), last) if stride > 0 else (first, minimum(last, bound + 1))
        first = first if first == start else simplify(minimum(first, stop), facts)
        last = last if last == stop else simplify(maximum(last, first), facts)
        for place, bounds in ((Emitter.before, (start, first)), (Emitter.after, (last, stop))):
            if bounds[0] != bounds[1]:
                if bounds[1] - bounds[0] == 1 and not self.keep_single_iterations:
                    instantiate(loop.body.ops, {loop.var: bounds[0]}, place(loop))
                else:
                    self._copy(loop, place(loop)).set_exprs([*bounds, ONE])
        loop.set_exprs([first, last, ONE])
        _drop(edges)

    def _version(self, groups: dict[Operation, list[_Edge]]) -> None:
        """Put each nest under a branch on its interior; neighbours with the same interior share one."""
        previous: tuple[tirx.IfOp, list[Expr]] | None = None
        for nest, edges in groups.items():
            if len(walk(nest)) > _MOST_COPIED_OPS or any(
                other is not nest and other.is_ancestor(nest) for other in groups
            ):
                continue
            interior = simplify_conditions([edge.interior for edge in edges], Analysis(nest).at(nest).facts)
            emitter = Emitter.before(nest)
            if previous is None or previous[0] is not nest.prev_op or set(previous[1]) != set(interior):
                previous = emitter.add(tirx.IfOp.get(emitter.test(interior))), interior
            self._copy(nest, emitter.into(previous[0].else_body))
            move([nest], emitter.into(previous[0].then_body))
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
