"""The search: rounds of drafting, ranking and measuring, shared among kernels, and then the finals."""

from __future__ import annotations

import math
import pickle
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import cloudpickle

from xtir.dialects.errors import XtirError
from xtir.passes.context import PassContext
from xtir.schedule.search.cost import CostModel, estimate
from xtir.schedule.search.database import DEFAULT, Database, TuningRecord, winner_of
from xtir.schedule.search.evolution import Population, Proposal
from xtir.schedule.search.spaces import RuleSpace, Space
from xtir.schedule.search.tasks import ExtractedTask
from xtir.tuning import jobs
from xtir.tuning.isolation import Failure
from xtir.tuning.progress import Progress
from xtir.tuning.workers import Workers

_SEEDS, _EXPERIENCE, _FINALISTS, _KEPT_DRAFTS = 4, 2000, 3, 32
_DRAFTS_A_TRIAL = 1.5
_MOST_BARREN_ROUNDS = 3
_NOISE, _FINAL_NOISE = 1.1, 1.01
"""By what a candidate must beat the default in three rounds of four: in one trial, and in a final."""
_PROMISING = 0.98
_FINAL_TRIALS = 6
"""A final takes about as long as so many trials."""


@dataclass
class Limits:
    seconds: float = math.inf
    trials: float = math.inf
    trials_per_task: float = math.inf
    per_round: int | None = None
    timeout: float = 20


@dataclass(eq=False)
class Search:
    """The state of one kernel."""

    task: ExtractedTask
    number: int
    problem: jobs.Problem
    population: Population
    default: TuningRecord | None = None
    default_text: str = ""
    drafts: list[tuple[TuningRecord, str]] = field(default_factory=list)
    programs: set[str] = field(default_factory=set)
    spent: float = 0
    trials: int = 0
    barren_rounds: int = 0
    error: str = ""

    @property
    def records(self) -> list[TuningRecord]:
        return self.population.records

    @property
    def best(self) -> float:
        """The least relative time in the spaces that are searched."""
        return min(
            (r.rank for space in self.population.spaces for r in self.population.ranked(space)),
            default=math.inf,
        )

    @property
    def default_seconds(self) -> float:
        return self.default is not None and self.default.seconds or 0

    @property
    def winner(self) -> TuningRecord | None:
        return winner_of(self.records)

    @property
    def share(self) -> float:
        return self.task.weight * self.default_seconds * min(self.best, 1)

    def finalists(self) -> list[TuningRecord]:
        """The present winner defends its place."""
        promising = (r for r in self.records if r.space != DEFAULT and r.rank < _PROMISING)
        return list(dict.fromkeys([*filter(None, [self.winner]), *sorted(promising, key=lambda r: r.rank)]))[
            :_FINALISTS
        ]


class Tuner:
    def __init__(
        self, tasks: Sequence[ExtractedTask], spaces: Mapping[str, Space], database: Database,
        workers: Workers, limits: Limits, seed: int | None, progress: Progress,
    ) -> None:  # fmt: skip
        self.database, self.workers, self.limits, self.progress = database, workers, limits, progress
        self.random, self.model, self.deadline = Random(seed), CostModel(), progress.start + limits.seconds
        self.trials, self.trial_seconds = 0, 0.5
        try:
            packed = cloudpickle.dumps({**spaces, DEFAULT: RuleSpace.built_in().default})
            config = cloudpickle.dumps(dict(PassContext.current().config))
        except (pickle.PicklingError, TypeError, RecursionError) as error:
            raise XtirError(f"a space, a rule or the config cannot be sent to the workers: {error}") from None
        self.searches: list[Search] = []
        work = {task: estimate(task.func, task.target, task.sizes).seconds for task in tasks}
        for task in sorted(tasks, key=lambda task: -task.weight * work[task]):
            number, sizes = database.add_task(task, math.log(work[task])), tuple(task.sizes.values())
            problem = jobs.Problem(str(task.mod.op), str(task.target), sizes, config, packed, limits.timeout)
            population = Population(list(spaces), database.nearby(number, _SEEDS), self.random)
            self.searches.append(search := Search(task, number, problem, population))
            for record in database.trials(number):
                population.add(record)
                search.programs.add(record.program)
        for number, records in database.experience(tasks[0].target, _EXPERIENCE).items():
            for record in records:
                self._learn(number, record)

    def _learn(self, number: int, record: TuningRecord) -> None:
        if record.rank < math.inf and record.estimate is not None:
            self.model.update(number, record.estimate, record.rank)

    def _record(self, search: Search, record: TuningRecord, result: Any) -> None:
        if isinstance(result, Failure):
            record.error = f"{result.message} while {result.phase}" if result.phase else result.message
        else:
            record.seconds, record.relative, record.bound = (
                result.seconds,
                result.relative,
                result.upper * _NOISE,
            )
        self.database.add(search.number, record)
        search.population.add(record)
        self._learn(search.number, record)
        if record.space == DEFAULT:
            search.default, search.error = (None, record.error) if record.error else (record, "")
        else:
            self.trials, search.trials = self.trials + 1, search.trials + 1
        self.progress.update(self.trials, sum(own.share for own in self.searches), record)

    def _defaults(self) -> None:
        """From the largest kernel on. A short budget keeps half of its time for the search."""
        step = 2 * self.workers.count
        for first in range(0, len(self.searches), step):
            deadline = (
                self.deadline - self.limits.seconds / 2 if first and self.deadline < math.inf else math.inf
            )
            batch, drafted = self.searches[first : first + step], dict[Search, TuningRecord]()
            drafts = ((s, (jobs.draft, s.problem, Proposal(DEFAULT, {}))) for s in batch)
            for search, result in self.workers.run(drafts, deadline):
                if isinstance(result, Failure):
                    self._record(search, TuningRecord(DEFAULT), result)
                else:
                    drafted[search], search.default_text = result
            trials = ((s, (jobs.measure_default, s.problem, s.default_text)) for s in drafted)
            for search, result in self.workers.run(trials, deadline):
                self._record(search, drafted[search], result)

    def _left(self, search: Search) -> float:
        return min(self.limits.trials - self.trials, self.limits.trials_per_task - search.trials)

    def _search_deadline(self) -> float:
        finals = sum(bool(search.finalists()) for search in self.searches if search.trials)
        reserve = self.trial_seconds * (1 + _FINAL_TRIALS * finals**0.7)
        return self.deadline - min(reserve, self.limits.seconds / 2)

    def _draft(self, search: Search, count: int) -> list[tuple[TuningRecord, str]]:
        """Returns those that are measured whatever the model says: seeds, and the defaults of each space."""
        first = search.population.first()
        proposals = [*first, *search.population.propose(count - len(first))]
        drafts = ((proposal, (jobs.draft, search.problem, proposal)) for proposal in proposals)
        chosen, search.barren_rounds = list[tuple[TuningRecord, str]](), search.barren_rounds + 1
        for proposal, result in self.workers.run(drafts, self._search_deadline()):
            if isinstance(result, Failure):
                if self._left(search) > 0:
                    self._record(search, TuningRecord(proposal.space, decisions=proposal.decisions), result)
            elif search.default is not None and result[0].program == search.default.program:
                if proposal.space == "rules" and not search.default.knobs:
                    search.default.knobs = result[0].knobs
            elif result[0].program not in search.programs and result[0].estimate.seconds < math.inf:
                search.programs.add(result[0].program)
                (chosen if proposal in first else search.drafts).append(result)
                search.barren_rounds = 0
        return chosen

    def _ranked(self, search: Search, count: int) -> list[tuple[TuningRecord, str]]:
        """Takes the drafts that the model likes best, in proportion to their spaces; and one at random."""
        predicted = self.model.predict([record.estimate for record, _ in search.drafts])
        drafts = [draft for _, draft in sorted(zip(predicted, search.drafts), key=lambda pair: pair[0])]
        spaces = [record.space for record, _ in drafts]
        places = [(spaces[:n].count(space) + 0.5) / spaces.count(space) for n, space in enumerate(spaces)]
        drafts = [draft for _, draft in sorted(zip(places, drafts), key=lambda pair: pair[0])]
        if 2 < count < len(drafts):
            drafts.insert(count - 1, drafts.pop(self.random.randrange(count - 1, len(drafts))))
        search.drafts = drafts[count:][:_KEPT_DRAFTS]
        return drafts[:count]

    def _round(self, search: Search) -> None:
        start, before = time.monotonic(), self.trials
        count = int(min(self.limits.per_round or 3 * self.workers.count, self._left(search)))
        chosen = self._draft(search, math.ceil(count * _DRAFTS_A_TRIAL))
        chosen += self._ranked(search, max(count - len(chosen), 0))

        def trials() -> Iterator[tuple[TuningRecord, tuple[Any, ...]]]:
            for record, text in chosen[: int(min(len(chosen), self._left(search)))]:
                best = min((r.rank for r in search.population.ranked(record.space)), default=math.inf)
                yield record, (jobs.measure, search.problem, search.default_text, text, best)

        for record, result in self.workers.run(trials(), self._search_deadline()):
            self._record(search, record, result)
        search.spent += (elapsed := time.monotonic() - start)
        if self.trials > before:
            self.trial_seconds += (elapsed / (self.trials - before) - self.trial_seconds) / 2

    def _finals(self) -> None:
        fields = {
            s: s.finalists() for s in sorted(self.searches, key=lambda s: -s.share) if s.default is not None
        }
        finals = (
            (s, (jobs.final, s.problem, s.default_text, [record.steps for record in records]))
            for s, records in fields.items()
            if records and (s.trials or not all(record.confirmed for record in records))
        )
        self.progress.note("measuring the best again")
        for search, result in self.workers.run(finals, math.inf):
            for number, record in enumerate(fields[search]):
                if isinstance(result, Failure):
                    record.bound = None
                else:
                    record.seconds, record.relative, upper = result[number]
                    record.bound = upper * _FINAL_NOISE
            self.database.confirm(fields[search])

    def run(self) -> None:
        self._defaults()
        while time.monotonic() < self._search_deadline():
            is_open = (s for s in self.searches if s.default is not None and self._left(s) > 0)
            searches = [s for s in is_open if s.barren_rounds < _MOST_BARREN_ROUNDS or s.drafts]
            if not searches:
                break
            lead = self.trial_seconds * self.workers.count
            self._round(min(searches, key=lambda s: (s.spent + lead) / (s.share or 1e-12)))
        self._finals()
