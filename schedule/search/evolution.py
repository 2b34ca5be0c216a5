"""Breeds the candidates of one kernel from the decisions of its fastest trials."""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from xtir.schedule.search.database import DEFAULT, TuningRecord

_FIRST_TRIALS = 10
"""Until a space has so many, half of its candidates are drawn at random."""
_IMMIGRANTS, _CROSSED = 0.1, 0.2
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
        self.spaces, self.random, self.records = spaces, random, list[TuningRecord]()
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
        own = (space, DEFAULT) if space == "rules" else (space,)
        found = (
            r for r in self.records if r.space in own and r.rank < math.inf and (r.knobs or r.space == space)
        )
        return sorted(found, key=lambda record: record.rank)

    def _parent(self, ranked: list[TuningRecord]) -> TuningRecord:
        return ranked[int(self.random.expovariate(1 / _MEAN_RANK)) % len(ranked)]

    def _child(self, ranked: list[TuningRecord]) -> dict[str, int]:
        random, parent = self.random, self._parent(ranked)
        decisions = dict(parent.decisions)
        if random.random() < _CROSSED:
            decisions |= {k: v for k, v in self._parent(ranked).decisions.items() if random.random() < 0.5}
        for name in random.sample(list(parent.knobs), min(random.choice((1, 1, 2, 2, 3)), len(parent.knobs))):
            value, options = parent.knobs[name]
            place = options.index(value)
            near = options[max(place - 1, 0) : place + 2] if random.random() < 0.5 else options
            decisions[name] = random.choice([option for option in near if option != value])
        return decisions

    def _breed(self) -> Proposal:
        ranked = {space: self.ranked(space) for space in self.spaces}
        best = {space: own[0].rank for space, own in ranked.items() if own}
        least = min(best.values(), default=1)
        shares = [max((least / best.get(space, least)) ** 4, _LEAST_SHARE) for space in self.spaces]
        space, seed = self.random.choices(self.spaces, shares)[0], self.random.randrange(1, 1 << 30)
        immigrants = _IMMIGRANTS if len(ranked[space]) >= _FIRST_TRIALS else 0.5
        for _ in range(_ATTEMPTS if ranked[space] and self.random.random() > immigrants else 0):
            if self._is_new(child := Proposal(space, self._child(ranked[space]))):
                return child
        return Proposal(space, {}, self.random.uniform(0.2, 0.8), seed)

    def first(self) -> list[Proposal]:
        """The seeds and the defaults, once."""
        first, self._waiting = [p for p in self._waiting if self._is_new(p)], []
        return first

    def propose(self, count: int) -> list[Proposal]:
        return [self._breed() for _ in range(count)]
