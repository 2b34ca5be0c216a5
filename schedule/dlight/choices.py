"""The decisions that a strategy leaves open. With none given, it makes its default schedule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from random import Random
from typing import NamedTuple

from xtir.dialects.sched.handles import ExprRV, SBlockRV
from xtir.schedule.core.schedule import Schedule

_MOST_VARIANTS = 8


class Knob(NamedTuple):
    value: int
    options: list[int]


class Sampled(int):
    """A factor that a trace can draw anew."""

    handle: ExprRV


def live(factor: int) -> int | ExprRV:
    """What to give a primitive, so that it follows the decision of a sampled factor."""
    return factor.handle if isinstance(factor, Sampled) else factor


class Choices:
    """A knob takes the option nearest its entry in `given`; else, with that `chance`, any; else its default.

    So decisions carry over to other shapes. A knob's name counts stages, and owes nothing to their names.
    """

    def __init__(
        self, given: Mapping[str, int] | None = None, chance: float = 0, seed: int = 1, samples: bool = False
    ) -> None:
        """With `samples`, each factor becomes a sampling step of the trace."""
        self.given = given or {}
        self.chance = chance
        self.random = Random(seed)
        self.samples = samples
        self.knobs: dict[str, Knob] = {}
        self.changed: dict[str, int] = {}
        """The decisions that differ from the defaults. Given again, they make the same schedule."""
        self.sampled: set[str] = set()
        self._stages: dict[SBlockRV, int] = {}
        self._stage = 0
        self._uses = Counter[str]()

    def focus(self, stage: SBlockRV) -> None:
        """The next knobs belong to this stage."""
        self._stage = self._stages.setdefault(stage, len(self._stages))

    def _next_key(self, name: str) -> str:
        key = f"{self._stage}.{name}"
        earlier = self._uses[key]
        self._uses[key] += 1
        return f"{key}.{earlier}" if earlier else key

    def pick(self, name: str, default: int, options: Iterable[int]) -> int:
        key = self._next_key(name)
        known = sorted({default, *options})
        value = default
        if key in self.given:
            value = min(known, key=lambda option: abs(option - self.given[key]))
        elif self.chance and self.random.random() < self.chance:
            value = self.random.choice(known)
        if len(known) > 1:
            self.knobs[key] = Knob(value, known)
        if value != default:
            self.changed[key] = value
        return value

    def factor(self, sch: Schedule, name: str, default: int, options: Iterable[int]) -> int:
        """For a knob that only goes into a split, so that a replay with another decision is as good."""
        before = len(self.knobs)
        value = self.pick(name, default, options)
        if not self.samples or len(self.knobs) == before:
            return value
        key, (_, known) = next(reversed(self.knobs.items()))
        self.sampled.add(key)
        found = Sampled(value)
        found.handle = sch.sample_categorical(known, [1 / len(known)] * len(known), known.index(value))
        return found


def variants(strategy: Callable[[Choices], Schedule]) -> list[Schedule]:
    """The default schedule, then some that differ in one knob each. Their factors are sampling steps."""
    first = Choices(samples=True)
    found = [strategy(first)]
    others: list[tuple[int, str, int]] = []
    for key, knob in first.knobs.items():
        if key in first.sampled:
            continue
        for place, option in enumerate(knob.options):
            distance = abs(place - knob.options.index(knob.value))
            if distance:
                others.append((distance, key, option))
    others.sort(key=lambda other: other[0])
    for _, key, option in others[: _MOST_VARIANTS - 1]:
        found.append(strategy(Choices({key: option}, samples=True)))
    return found
