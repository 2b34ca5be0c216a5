"""Breeds the candidates of one kernel from the decisions of its fastest trials."""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from xtir.schedule.search.database import DEFAULT, TuningRecord

_FIRST_TRIALS = 10
"""Until a space has so many, half of its candidates are drawn at random."""
_IMMIGRANTS = 0.1
_CROSSED = 0.2
_MEAN_RANK = 2.5
_LEAST_SHARE = 0.2
_ATTEMPTS = 20


class Proposal(NamedTuple):
    space: str
    decisions: dict[str, int]
    chance: float = 0
    """With which each other knob is drawn at random."""
    seed: int = 1


class Population:
    """`seeds` are trials of other shapes, which are tried first, and then the defaults of each space."""

    def __init__(self, spaces: Sequence[str], seeds: Sequence[TuningRecord], random: Random) -> None:
        self.spaces = spaces
        self.random = random
        self.records: list[TuningRecord] = []
        self._waiting = [Proposal(seed.space, seed.decisions) for seed in seeds if seed.space in spaces]
        self._waiting += [Proposal(space, {}) for space in spaces]
        self._tried: set[tuple[object, ...]] = set()

    def add(self, record: TuningRecord) -> None:
        self.records.append(record)
        self._is_new(Proposal(record.space, record.decisions))

    def _is_new(self, proposal: Proposal) -> bool:
        key = (proposal.space, *sorted(proposal.decisions.items()))
        is_new = key not in self._tried
        self._tried.add(key)
        return is_new

    def ranked(self, space: str) -> list[TuningRecord]:
        """The default schedule is where the space of the rules starts."""
        found: list[TuningRecord] = []
        for record in self.records:
            is_start = space == "rules" and record.space == DEFAULT and bool(record.knobs)
            if (record.space == space or is_start) and record.rank < math.inf:
                found.append(record)
        return sorted(found, key=lambda record: record.rank)

    def _parent(self, ranked: list[TuningRecord]) -> TuningRecord:
        return ranked[int(self.random.expovariate(1 / _MEAN_RANK)) % len(ranked)]

    def _child(self, ranked: list[TuningRecord]) -> dict[str, int]:
        random = self.random
        parent = self._parent(ranked)
        decisions = dict(parent.decisions)
        if random.random() < _CROSSED:
            other = self._parent(ranked)
            decisions |= {name: value for name, value in other.decisions.items() if random.random() < 0.5}
        mutations = min(random.choice((1, 1, 2, 2, 3)), len(parent.knobs))
        for name in random.sample(list(parent.knobs), mutations):
            value, options = parent.knobs[name]
            if random.random() < 0.5:  # only a neighbour
                place = options.index(value)
                options = options[max(place - 1, 0) : place + 2]
            decisions[name] = random.choice([option for option in options if option != value])
        return decisions

    def _breed(self) -> Proposal:
        ranked = {space: self.ranked(space) for space in self.spaces}
        best = {space: own[0].rank for space, own in ranked.items() if own}
        least = min(best.values(), default=1)
        shares = [max((least / best.get(space, least)) ** 4, _LEAST_SHARE) for space in self.spaces]
        (space,) = self.random.choices(self.spaces, shares)
        seed = self.random.randrange(1, 1 << 30)
        immigrants = _IMMIGRANTS if len(ranked[space]) >= _FIRST_TRIALS else 0.5
        if ranked[space] and self.random.random() > immigrants:
            for _ in range(_ATTEMPTS):
                child = Proposal(space, self._child(ranked[space]))
                if self._is_new(child):
                    return child
        return Proposal(space, {}, self.random.uniform(0.2, 0.8), seed)

    def first(self) -> list[Proposal]:
        """The seeds and the defaults, once."""
        first = [proposal for proposal in self._waiting if self._is_new(proposal)]
        self._waiting = []
        return first

    def propose(self, count: int) -> list[Proposal]:
        return [self._breed() for _ in range(count)]
