"""The search: rounds of drafting, ranking and measuring, shared among kernels, and then the finals."""

from __future__ import annotations

import math
import pickle
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random

import cloudpickle

from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.context import PassContext
from xtir.schedule.search.cost import CostModel, estimate
from xtir.schedule.search.database import DEFAULT, Database, TuningRecord, winner_of
from xtir.schedule.search.evolution import Population, Proposal
from xtir.schedule.search.spaces import RuleSpace, Space
from xtir.schedule.search.tasks import ExtractedTask
from xtir.tuning import jobs
from xtir.tuning.isolation import Failure
from xtir.tuning.progress import SearchProgress
from xtir.tuning.workers import Workers

_SEEDS = 4
_EXPERIENCE = 2000
_FINALISTS = 3
_KEPT_DRAFTS = 32
_DRAFTS_A_TRIAL = 1.5
_MOST_BARREN_ROUNDS = 3
_NOISE = 1.1
_FINAL_NOISE = 1.01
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
    drafts: list[jobs.Candidate] = field(default_factory=list)
    programs: set[str] = field(default_factory=set)
    spent: float = 0
    trials: int = 0
    barren_rounds: int = 0
    error: str = ""

    @property
    def records(self) -> list[TuningRecord]:
        return self.population.records

    def best_in(self, space: str) -> float:
        return min((record.rank for record in self.population.ranked(space)), default=math.inf)

    @property
    def best(self) -> float:
        """The least relative time in the spaces that are searched."""
        return min(map(self.best_in, self.population.spaces), default=math.inf)

    @property
    def default_seconds(self) -> float:
        if self.default is None:
            return 0
        return self.default.seconds or 0

    @property
    def winner(self) -> TuningRecord | None:
        return winner_of(self.records)

    @property
    def share(self) -> float:
        return self.task.weight * self.default_seconds * min(self.best, 1)

    def finalists(self) -> list[TuningRecord]:
        """The present winner defends its place."""
        promising = [
            record for record in self.records if record.space != DEFAULT and record.rank < _PROMISING
        ]
        promising.sort(key=lambda record: record.rank)
        winner = self.winner
        if winner is not None:
            promising = [winner, *(record for record in promising if record is not winner)]
        return promising[:_FINALISTS]


def _sorted_by(keys: Sequence[float], drafts: Sequence[jobs.Candidate]) -> list[jobs.Candidate]:
    return [draft for _, draft in sorted(zip(keys, drafts, strict=True), key=lambda pair: pair[0])]


class Tuner:
    def __init__(
        self,
        tasks: Sequence[ExtractedTask],
        spaces: Mapping[str, Space],
        database: Database,
        workers: Workers,
        limits: Limits,
        seed: int | None,
        progress: SearchProgress,
    ) -> None:
        self.database = database
        self.workers = workers
        self.limits = limits
        self.progress = progress
        self.random = Random(seed)
        self.model = CostModel()
        self.deadline = progress.start + limits.seconds
        self.trials = 0
        self.trial_seconds = 0.5
        try:
            packed = cloudpickle.dumps({**spaces, DEFAULT: RuleSpace.built_in().default})
            config = cloudpickle.dumps(dict(PassContext.current().config))
        except (pickle.PicklingError, TypeError, RecursionError) as error:
            raise XtirError(f"a space, a rule or the config cannot be sent to the workers: {error}") from None
        self.searches: list[Search] = []
        work = {task: estimate(task.func, task.target, task.sizes).seconds for task in tasks}
        for task in sorted(tasks, key=lambda task: -task.weight * work[task]):
            number = database.add_task(task, math.log(work[task]))
            sizes = tuple(task.sizes.values())
            problem = jobs.Problem(str(task.mod.op), str(task.target), sizes, config, packed, limits.timeout)
            population = Population(list(spaces), database.nearby(number, _SEEDS), self.random)
            search = Search(task, number, problem, population)
            self.searches.append(search)
            for record in database.trials(number):
                population.add(record)
                search.programs.add(record.program)
        for number, records in database.experience(tasks[0].target, _EXPERIENCE).items():
            for record in records:
                self._learn(number, record)

    def _learn(self, number: int, record: TuningRecord) -> None:
        if record.rank < math.inf and record.estimate is not None:
            self.model.update(number, record.estimate, record.rank)

    def _record(self, search: Search, record: TuningRecord, result: jobs.Comparison | Failure) -> None:
        if isinstance(result, Failure):
            record.error = f"{result.message} while {result.phase}" if result.phase else result.message
        else:
            record.seconds = result.seconds
            record.relative = result.relative
            record.bound = result.upper * _NOISE
        self.database.add(search.number, record)
        search.population.add(record)
        self._learn(search.number, record)
        if record.space != DEFAULT:
            self.trials += 1
            search.trials += 1
        elif record.error:
            search.error = record.error
        else:
            search.default = record
        self.progress.update(self.trials, sum(own.share for own in self.searches), record)

    def _time_defaults(self, searches: Sequence[Search], deadline: float) -> None:
        drafted: dict[Search, TuningRecord] = {}
        drafts = [(search, partial(jobs.draft, search.problem, Proposal(DEFAULT, {}))) for search in searches]
        for search, result in self.workers.run(drafts, deadline):
            if isinstance(result, Failure):
                self._record(search, TuningRecord(DEFAULT), result)
            else:
                drafted[search] = result.record
                search.default_text = result.text
        trials = [
            (search, partial(jobs.measure_default, search.problem, search.default_text)) for search in drafted
        ]
        for search, result in self.workers.run(trials, deadline):
            self._record(search, drafted[search], result)

    def _defaults(self) -> None:
        """From the largest kernel on. A short budget keeps half of its time for the search."""
        batch = 2 * self.workers.count
        self._time_defaults(self.searches[:batch], math.inf)
        halfway = self.progress.start + self.limits.seconds / 2
        for first in range(batch, len(self.searches), batch):
            self._time_defaults(self.searches[first : first + batch], halfway)

    def _left(self, search: Search) -> float:
        return min(self.limits.trials - self.trials, self.limits.trials_per_task - search.trials)

    def _search_deadline(self) -> float:
        finals = sum(bool(search.finalists()) for search in self.searches if search.trials)
        reserve = self.trial_seconds * (1 + _FINAL_TRIALS * finals**0.7)
        return self.deadline - min(reserve, self.limits.seconds / 2)

    def _draft(self, search: Search, count: int) -> list[jobs.Candidate]:
        """Returns those that are measured whatever the model says: seeds, and the defaults of each space."""
        first = search.population.first()
        proposals = [*first, *search.population.propose(count - len(first))]
        drafts = [(proposal, partial(jobs.draft, search.problem, proposal)) for proposal in proposals]
        chosen: list[jobs.Candidate] = []
        search.barren_rounds += 1
        for proposal, result in self.workers.run(drafts, self._search_deadline()):
            if isinstance(result, Failure):
                if self._left(search) > 0:
                    self._record(search, TuningRecord(proposal.space, decisions=proposal.decisions), result)
                continue
            record = result.record
            assert record.estimate is not None
            if search.default is not None and record.program == search.default.program:
                if proposal.space == "rules" and not search.default.knobs:
                    search.default.knobs = record.knobs
            elif record.program not in search.programs and record.estimate.seconds < math.inf:
                search.programs.add(record.program)
                search.barren_rounds = 0
                if proposal in first:
                    chosen.append(result)
                else:
                    search.drafts.append(result)
        return chosen

    def _ranked(self, search: Search, count: int) -> list[jobs.Candidate]:
        """Takes the drafts that the model likes best, in proportion to their spaces; and one at random."""
        estimates = [record.estimate for record, _ in search.drafts if record.estimate is not None]
        drafts = _sorted_by(self.model.predict(estimates), search.drafts)
        spaces = [draft.record.space for draft in drafts]
        places = [(spaces[:n].count(space) + 0.5) / spaces.count(space) for n, space in enumerate(spaces)]
        drafts = _sorted_by(places, drafts)
        if 2 < count < len(drafts):
            drafts.insert(count - 1, drafts.pop(self.random.randrange(count - 1, len(drafts))))
        search.drafts = drafts[count:][:_KEPT_DRAFTS]
        return drafts[:count]

    def _round(self, search: Search) -> None:
        start = time.monotonic()
        before = self.trials
        count = int(min(self.limits.per_round or 3 * self.workers.count, self._left(search)))
        chosen = self._draft(search, math.ceil(count * _DRAFTS_A_TRIAL))
        chosen += self._ranked(search, max(count - len(chosen), 0))
        del chosen[int(min(len(chosen), self._left(search))) :]
        # Each job is made when a worker is free, so that it knows the best so far.
        trials = (
            (
                record,
                partial(
                    jobs.measure, search.problem, search.default_text, text, search.best_in(record.space)
                ),
            )
            for record, text in chosen
        )
        for record, result in self.workers.run(trials, self._search_deadline()):
            self._record(search, record, result)
        elapsed = time.monotonic() - start
        search.spent += elapsed
        if self.trials > before:
            self.trial_seconds += (elapsed / (self.trials - before) - self.trial_seconds) / 2

    def _finals(self) -> None:
        fields: dict[Search, list[TuningRecord]] = {}
        for search in sorted(self.searches, key=lambda search: -search.share):
            records = search.finalists()
            is_settled = not search.trials and all(record.confirmed for record in records)
            if search.default is not None and records and not is_settled:
                fields[search] = records
        finals = [
            (
                search,
                partial(
                    jobs.final, search.problem, search.default_text, [record.steps for record in records]
                ),
            )
            for search, records in fields.items()
        ]
        self.progress.note("measuring the best again")
        for search, result in self.workers.run(finals, math.inf):
            for number, record in enumerate(fields[search]):
                if isinstance(result, Failure):
                    record.bound = None
                else:
                    record.seconds, record.relative, upper = result[number]
                    record.bound = upper * _FINAL_NOISE
            self.database.confirm(fields[search])

    def _is_open(self, search: Search) -> bool:
        is_exhausted = search.barren_rounds >= _MOST_BARREN_ROUNDS and not search.drafts
        return search.default is not None and self._left(search) > 0 and not is_exhausted

    def run(self) -> None:
        self._defaults()
        while time.monotonic() < self._search_deadline():
            searches = list(filter(self._is_open, self.searches))
            if not searches:
                break
            lead = self.trial_seconds * self.workers.count
            self._round(min(searches, key=lambda search: (search.spent + lead) / (search.share or 1e-12)))
        self._finals()
