"""Whether two accesses can touch one element, and in which order."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from xtir.dialects.index import Call, Expr, Facts, Var
from xtir.dialects.index.digits import determined
from xtir.passes.analysis.accesses import Access, Loop


@dataclass
class Dependence:
    """An instance of `first` may touch an element that a later instance of `second` touches."""

    first: Access
    second: Access

    def __str__(self) -> str:
        first, second = ("writes" if access.writes else "reads" for access in (self.first, self.second))
        again = " again" * (first == second)
        return f"{first} an element of {self.first} that a later iteration {second}{again}"


def conflicting_pairs(accesses: Sequence[Access]) -> Iterator[tuple[Access, Access]]:
    """The ordered pairs on one buffer of which at least one writes, an access with itself included."""
    groups: dict[object, list[Access]] = {}
    for access in accesses:
        groups.setdefault(access.buffer, []).append(access)
    for group in groups.values():
        writes = [access for access in group if access.writes]
        yield from ((a, b) for a in group for b in (group if a.writes else writes))


class Meeting:
    """Two instances, one of each access, on the same element and in the same iteration of `depth` loops."""

    def __init__(self, first: Access, second: Access, depth: int) -> None:
        self.first, self.second, self.depth = first, second, depth
        self.shared = first.loops[depth : first.shared_depth(second)]
        varying = first.varying(first.indices, depth) | second.varying(second.indices, depth)
        variables = [loop.var for loop in self.shared]
        self._equal = determined(first.indices, first.facts, second.indices, second.facts, varying, variables)
        self.free = [loop for loop in self.shared if loop.var not in self._equal and loop.extent != 1]
        """The shared loops whose iterations may differ between the two."""

    def possible(
        self,
        same: Collection[Loop],
        earlier: Loop | None = None,
        later: Loop | None = None,
        following: Loop | None = None,
    ) -> bool:
        """Whether they can meet with `same` loops equal, and the first earlier or later in two others.

        In the loop `following`, the second is in the very next iteration.
        """
        first, second = self.first, self.second
        tied = {loop.var for loop in self.shared if loop not in self.free or loop in same}
        mentioned = [*second.indices, *second.facts.known, *(atom.expr for atom in second.facts.limits)]
        primed = {
            v: Var("other").expr
            for v in sorted(second.varying(mentioned, self.depth) - tied, key=lambda v: v.key)
        }
        limits = dict(first.facts.limits)
        conditions = [condition.substitute(primed) for condition in second.facts.known]
        for atom, (low, high) in second.facts.limits.items():
            if isinstance(atom, Var):
                atom = primed[atom].atom if atom in primed else atom
                assert atom is not None
                a, b = limits.get(atom, (low, high))
                limits[atom] = max(a, low), min(b, high)
        zeros = [a - b.substitute(primed) for a, b in zip(first.indices, second.indices)]
        zeros += [call.expr - call.expr.substitute(primed) for call in self._equal if isinstance(call, Call)]
        if following is not None:
            zeros.append(primed[following.var] - following.var.expr - following.step)
        order: list[Expr] = []
        for loop, sign in ((earlier, 1), (later, -1)):
            if loop is not None:
                order.append((primed[loop.var] - loop.var.expr) * sign - 1)
        for loop in self.free:  # both iterations lie on the loop's steps
            if loop.step > 1 and loop.var in primed:
                offset = loop.var.expr - loop.start
                zeros += [offset % loop.step, offset.substitute(primed) % loop.step]
        impossible = (
            first.facts.impossible or second.facts.impossible or any(a > b for a, b in limits.values())
        )
        return not Facts(limits, first.facts.known, impossible).assume(conditions).refutes(order, zeros)


def may_carry(first: Access, second: Access, depth: int) -> bool:
    """Whether they can meet with `first` in an earlier iteration of the loop at `depth`."""
    meeting = Meeting(first, second, depth)
    return meeting.shared[0] in meeting.free and meeting.possible((), earlier=meeting.shared[0])


def may_precede(first: Access, second: Access, depth: int) -> bool:
    """Whether `first` can touch an element before `second` does, within one iteration of `depth` loops."""
    meeting = Meeting(first, second, depth)
    if first.before(second) and meeting.possible(meeting.free):
        return True
    return any(meeting.possible(meeting.free[:n], earlier=loop) for n, loop in enumerate(meeting.free))


def may_meet(first: Access, second: Access, depth: int) -> bool:
    """Whether they can touch one element, in either order, within one iteration of `depth` loops."""
    return Meeting(first, second, depth).possible(())


def carried(accesses: Sequence[Access], depth: int) -> Dependence | None:
    """A dependence between two iterations of the loop at `depth`, which is around all of `accesses`."""
    seen: set[object] = set()
    for first, second in conflicting_pairs(accesses):
        key = (first.buffer, first.indices, first.context, second.indices, second.context)
        if key not in seen and may_carry(first, second, depth):
            return Dependence(first, second)
        seen.add(key)
    return None


def may_swap(first: Access, second: Access, depth: int, order: Sequence[Var]) -> bool:
    """Whether nesting the loops from `depth` as in `order` can put `second` before `first` on an element."""
    meeting = Meeting(first, second, depth)
    old = [loop for loop in meeting.free if loop.var in order]
    new = sorted(old, key=lambda loop: order.index(loop.var))
    return any(
        meeting.possible(old[:a] + new[:b], earlier, later)
        for a, earlier in enumerate(old)
        for b, later in enumerate(new)
        if earlier is not later and earlier not in new[:b] and later not in old[:a]
    )
