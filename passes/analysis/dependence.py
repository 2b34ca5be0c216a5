"""Whether two accesses can touch one element, and in which order."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from xtir.dialects.index import Call, Expr, Facts, Var
from xtir.dialects.index.digits import determined
from xtir.dialects.index.expr import Atom, atom_key
from xtir.passes.analysis.accesses import Access, Loop


@dataclass
class Dependence:
    """An instance of `first` may touch an element that a later instance of `second` touches."""

    first: Access
    second: Access

    def __str__(self) -> str:
        text = f"{self.first.verb} an element of {self.first} that a later iteration {self.second.verb}"
        if self.first.writes == self.second.writes:
            return f"{text} again"
        return text


def conflicting_pairs(accesses: Sequence[Access]) -> Iterator[tuple[Access, Access]]:
    """The ordered pairs on one buffer of which at least one writes, an access with itself included."""
    groups: dict[SSAValue, list[Access]] = {}
    for access in accesses:
        groups.setdefault(access.buffer, []).append(access)
    for group in groups.values():
        writes = [access for access in group if access.writes]
        for first in group:
            partners = group if first.writes else writes
            for second in partners:
                yield first, second


class Meeting:
    """Two instances, one of each access, on the same element and in the same iteration of `depth` loops."""

    def __init__(self, first: Access, second: Access, depth: int) -> None:
        self.first = first
        self.second = second
        self.depth = depth
        self.shared = first.loops[depth : first.shared_depth(second)]
        varying = first.varying(first.indices, depth) | second.varying(second.indices, depth)
        variables = [loop.var for loop in self.shared]
        self._equal: Collection[Atom] = varying
        if not _equal_digits(first, second, varying, variables):
            self._equal = determined(
                first.indices, first.facts, second.indices, second.facts, varying, variables
            )
        self.free = [loop for loop in self.shared if loop.var not in self._equal and loop.extent != 1]
        """The shared loops whose iterations may differ between the two."""

    def _primed(self, same: Collection[Loop]) -> dict[Var, Expr]:
        """A new variable for each that may have another value in the second instance."""
        second = self.second
        tied = {loop.var for loop in self.shared if loop not in self.free or loop in same}
        mentioned = [*second.indices, *second.facts.known, *(atom.expr for atom in second.facts.limits)]
        differing = second.varying(mentioned, self.depth) - tied
        return {variable: Var("other").expr for variable in sorted(differing, key=atom_key)}

    def _facts_of_both(self, primed: dict[Var, Expr]) -> Facts:
        first = self.first.facts
        second = self.second.facts
        limits = dict(first.limits)
        for atom, (low, high) in second.limits.items():
            if not isinstance(atom, Var):
                continue
            if atom in primed:
                (atom,) = primed[atom].vars
            known_low, known_high = limits.get(atom, (low, high))
            limits[atom] = (max(known_low, low), min(known_high, high))
        impossible = first.impossible or second.impossible or any(low > high for low, high in limits.values())
        conditions = [condition.substitute(primed) for condition in second.known]
        return Facts(limits, first.known, impossible).assume(conditions)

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
        primed = self._primed(same)
        zeros = [a - b.substitute(primed) for a, b in zip(self.first.indices, self.second.indices)]
        zeros += [call.expr - call.expr.substitute(primed) for call in self._equal if isinstance(call, Call)]
        if following is not None:
            zeros.append(primed[following.var] - following.var.expr - following.step)
        for loop in self.free:  # both iterations lie on the loop's steps
            if loop.step > 1 and loop.var in primed:
                offset = loop.var.expr - loop.start
                zeros += [offset % loop.step, offset.substitute(primed) % loop.step]
        order: list[Expr] = []
        if earlier is not None:
            order.append(primed[earlier.var] - earlier.var.expr - 1)
        if later is not None:
            order.append(-primed[later.var] + later.var.expr - 1)
        return not self._facts_of_both(primed).refutes(order, zeros)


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


def _equal_digits(first: Access, second: Access, varying: set[Var], shared: list[Var]) -> bool:
    """A quick proof that all of `varying` are equal: each index is one sum whose terms do not overlap."""
    if first.indices != second.indices or not varying.issubset(shared):
        return False
    for index in first.indices:
        digits: list[tuple[int, float]] = []
        for monomial, coefficient in index.terms.items():
            atom = monomial[0]
            if len(monomial) > 1 or type(atom) is not Var:
                return False
            if atom in varying:
                first_low, first_high = first.facts.bounds(atom.expr)
                second_low, second_high = second.facts.bounds(atom.expr)
                digits.append((abs(coefficient), max(first_high, second_high) - min(first_low, second_low)))
        reach = 0
        for weight, spread in sorted(digits):
            if weight <= reach:
                return False
            reach += weight * max(spread, 0)
    return True


def distinct_pairs(accesses: Sequence[Access]) -> Iterator[tuple[Access, Access]]:
    """The conflicting pairs, but for those that touch the same elements at the same times as one before."""
    seen: set[object] = set()
    for first, second in conflicting_pairs(accesses):
        key = (first.buffer, first.indices, first.context, second.indices, second.context)
        if key not in seen:
            seen.add(key)
            yield first, second


def carried(accesses: Sequence[Access], depth: int) -> Dependence | None:
    """A dependence between two iterations of the loop at `depth`, which is around all of `accesses`."""
    for first, second in distinct_pairs(accesses):
        if may_carry(first, second, depth):
            return Dependence(first, second)
    return None


def may_swap(first: Access, second: Access, depth: int, order: Sequence[Var]) -> bool:
    """Whether nesting the loops from `depth` as in `order` can put `second` before `first` on an element."""
    meeting = Meeting(first, second, depth)
    old = [loop for loop in meeting.free if loop.var in order]
    new = sorted(old, key=lambda loop: order.index(loop.var))
    for old_place, earlier in enumerate(old):
        for new_place, later in enumerate(new):
            same = old[:old_place] + new[:new_place]
            if earlier is later or earlier in same or later in same:
                continue
            if meeting.possible(same, earlier, later):
                return True
    return False
