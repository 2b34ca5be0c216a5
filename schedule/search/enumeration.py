"""Lists the schedules that a few steps can reach, as a tree, and prunes it."""

from __future__ import annotations

import itertools
import math
from bisect import insort
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from xtir.dialects import tirx
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target
from xtir.passes.analysis.accesses import is_temporary
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.search import cpu_cost, gpu_cost
from xtir.schedule.search.cost import estimate
from xtir.schedule.search.geometry import Estimate, NestBody, bodies_of
from xtir.schedule.search.moves import KINDS, STRUCTURE, Move, checked_primitives, moves_of
from xtir.schedule.search.tasks import structure_of

_DEEPEST = 16
_ON_THREADS = ("parallel", "thread_binding", "launch")


def _writes_a_parameter(body: NestBody) -> bool:
    return any(stream.writes and not is_temporary(stream.buffer) for stream in body.streams)


@dataclass(eq=False)
class ScheduleNode:
    """A schedule, and the steps to it from the function as it is written."""

    schedule: Schedule
    steps: tuple[Move, ...]
    estimate: Estimate
    key: str
    parent: ScheduleNode | None = None
    fates: Counter[str] = field(default_factory=Counter)
    """How many of its moves were "illegal", gave an "equal" program or a "new" one, or were "bounded"."""

    @property
    def seconds(self) -> float:
        return self.estimate.seconds

    def has(self, *primitives: str) -> bool:
        return any(step.primitive in primitives for step in self.steps)


class Enumeration:
    """Iterating over it makes each distinct schedule of up to `depth` steps when it is asked for.

    With `bound`, it passes over a subtree if the cost model can put no schedule there among the `keep` best.
    """

    def __init__(
        self,
        func: PrimFunc | IRModule,
        target: Target | str = "llvm",
        *,
        depth: int = 3,
        primitives: Sequence[str] | None = None,
        factors: Sequence[int] = (4, 16),
        keep: int = 5,
        bound: bool = True,
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        if not 0 <= depth <= _DEEPEST or keep < 1 or min(factors, default=2) < 2:
            raise XtirError(f"depth is from 0 to {_DEEPEST}, keep at least 1, and each factor at least 2")
        functions = list(IRModule.from_expr(func).prim_funcs.values())
        if len(functions) != 1:
            raise XtirError(f"an enumeration takes one PrimFunc, not {len(functions)}")
        self.func = functions[0]
        self.target = Target(target)
        self.sizes = sizes or {}
        self.depth = depth
        self.factors = sorted(set(factors))
        self.keep = keep
        self.bound = bound
        self.primitives = checked_primitives(primitives, self.target)
        self.best: list[ScheduleNode] = []
        self.counts = Counter[str]()
        """The fates of all moves so far; and how many subtrees were "pruned"."""
        self._branching: list[Counter[str]] = []
        self._seen: dict[str, dict[bool, int]] = {}
        """For each program, the most steps that were left below it, before and after the first loop kind."""
        self._least = self._least_work()

    def _least_work(self) -> tuple[float, float]:
        """The seconds of the arithmetic that all schedules do, on one lane of one thread; and the most lanes.

        Only the nests that write parameters count if a stage may move, as it may then compute less.
        """
        bodies = bodies_of(self.func.op, self.sizes)
        certain = bodies
        if not {"compute_at", "reverse_compute_at", "compute_inline"}.isdisjoint(self.primitives):
            certain = [body for body in bodies if _writes_a_parameter(body) and not body.conditions]
        work = sum(body.additive * body.instances for body in certain)
        if self.target.is_gpu:
            return work * gpu_cost.CYCLE, 1
        lanes = max((cpu_cost.lanes_of(body, self.target) for body in bodies), default=1)
        return work / cpu_cost.PORTS * cpu_cost.CYCLE, lanes

    def _allowed(self, node: ScheduleNode) -> list[str]:
        return [name for name in self.primitives if name in KINDS or not node.has(*KINDS)]

    def _ways_to_spend(self, node: ScheduleNode, left: int) -> Iterator[tuple[bool, ...]]:
        """Whether the steps that are left change the structure, add threads, and add vectors."""
        allowed = set(self._allowed(node))
        groups = (STRUCTURE, ("parallel", "bind"), ("vectorize",))
        options = [(False,) if allowed.isdisjoint(group) else (False, True) for group in groups]
        return (spent for spent in itertools.product(*options) if sum(spent) <= left)

    def lower_bound(self, node: ScheduleNode, left: int) -> float:
        """No schedule that `left` more steps reach costs less, whatever they are spent on."""
        work, lanes = self._least
        workers = gpu_cost.THREADS_AT_ONCE if self.target.is_gpu else self.target.num_cores
        loops = find(node.schedule.mod["main"].op, tirx.ForOp)
        has_vectors = any(loop.attributes or loop.kind == "vectorized" for loop in loops)
        has_threads = any(not loop.attributes and loop.kind in _ON_THREADS for loop in loops)
        found = math.inf
        for reshapes, adds_threads, adds_vectors in self._ways_to_spend(node, left):
            least = work
            if has_vectors or adds_vectors:
                least /= lanes
            if has_threads or adds_threads:
                least /= workers
            if not reshapes and not adds_threads:
                least = max(least, node.estimate.memory_seconds)
            elif not reshapes and left == 1:
                least = max(least, node.estimate.core_seconds / workers)
            found = min(found, least)
        return found

    def _node(
        self, sch: Schedule, steps: tuple[Move, ...], key: str, parent: ScheduleNode | None
    ) -> ScheduleNode:
        return ScheduleNode(sch, steps, estimate(sch.mod["main"], self.target, self.sizes), key, parent)

    def _count(self, node: ScheduleNode, fate: str, number: int = 1) -> None:
        for counts in (self.counts, node.fates, self._branching[len(node.steps)]):
            counts[fate] += number

    def _keep(self, node: ScheduleNode) -> ScheduleNode:
        insort(self.best, node, key=lambda own: (own.seconds, len(own.steps)))
        del self.best[self.keep :]
        return node

    def __iter__(self) -> Iterator[ScheduleNode]:
        self.best = []
        self.counts = Counter()
        self._branching = [Counter() for _ in range(self.depth)]
        root = self._node(Schedule(self.func, seed=1), (), structure_of(self.func), None)
        self._seen = {root.key: {False: self.depth}}
        yield self._keep(root)
        yield from self._below(root)

    def _is_hopeless(self, node: ScheduleNode, left: int) -> bool:
        return (
            self.bound
            and len(self.best) == self.keep
            and self.lower_bound(node, left) >= self.best[-1].seconds
        )

    def _below(self, node: ScheduleNode) -> Iterator[ScheduleNode]:
        left = self.depth - len(node.steps)
        if left == 0:
            return
        moves = moves_of(node.schedule, self._allowed(node), self.factors, self.target)
        if self._is_hopeless(node, left):
            self.counts["pruned"] += 1
            self._count(node, "bounded", len(moves))
            return
        self._branching[len(node.steps)]["expanded"] += 1
        children: list[ScheduleNode] = []
        for move in moves:
            try:
                sch = move.apply(node.schedule)
            except ScheduleError:
                self._count(node, "illegal")
                continue
            key = structure_of(sch.mod["main"])
            is_new = key not in self._seen
            self._count(node, "new" if is_new else "equal")
            depths = self._seen.setdefault(key, {})
            is_late = move.primitive in KINDS
            if depths.get(is_late, -1) < left - 1:  # an equal program may have been met with fewer steps left
                depths[is_late] = left - 1
                children.append(self._node(sch, (*node.steps, move), key, node))
                if is_new:
                    yield self._keep(children[-1])
        for child in sorted(children, key=lambda child: child.seconds):
            if self._seen[child.key][child.has(*KINDS)] == left - 1:
                yield from self._below(child)

    @property
    def sequences(self) -> float:
        """About how many sequences of steps the space has before any pruning, from the mean branching."""
        total = 1.0
        level = 1.0
        for counts in self._branching:
            if counts["expanded"]:
                tried = counts["illegal"] + counts["equal"] + counts["new"]
                total += level * tried / counts["expanded"]
                level *= (tried - counts["illegal"]) / counts["expanded"]
        return total
