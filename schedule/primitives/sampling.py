"""The primitives that draw the choices of a schedule. The trace records what each drew."""

from __future__ import annotations

import math
import operator as operators
import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.kernels.rewriting import clone
from xtir.dialects.sched import Primitives
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import loops_around
from xtir.schedule.core.step import Mark, Step, primitive
from xtir.schedule.primitives.getters import get_consumers
from xtir.schedule.primitives.placement import compute_at

_MOST_FACTORS = 64


@primitive(Primitives.sample_categorical)
def sample_categorical(step: Step, candidates: list[int], probs: list[float], decision: int | None) -> int:
    """One of `candidates`, drawn with the weights `probs`. The decision is its position."""
    if len(probs) != len(candidates) or min(probs, default=-1) < 0 or not 0 < sum(probs) < math.inf:
        raise ScheduleError("needs a weight for each candidate: none negative, and not all zero")
    if decision is not None and not 0 <= decision < len(candidates):
        raise ScheduleError(f"needs a decision from 0 to {len(candidates) - 1}, not {decision}")
    if decision is None:
        (decision,) = step.random.choices(range(len(probs)), probs)
    step.decision = decision
    return candidates[decision]


def _primes(number: int) -> list[int]:
    """The prime factors. What has none below a million is left whole."""
    found: list[int] = []
    prime = 2
    while prime * prime <= number and prime < 1 << 20:
        while number % prime == 0:
            found.append(prime)
            number //= prime
        prime += 1
    if number > 1:
        found.append(number)
    return found


def _factors(generator: random.Random, extent: int, count: int, most_last: int) -> list[int]:
    """Every way to write `extent` as `count` factors with a given last one is equally likely."""
    if count == 1:
        return [extent]
    divisors = {1}
    for prime in _primes(extent):
        divisors |= {d * prime for d in divisors if most_last < 0 or d * prime <= most_last}
    factors = [1] * (count - 1) + [generator.choice(sorted(divisors))]
    primes = _primes(extent // factors[-1])
    for prime in sorted(set(primes)):
        slots = primes.count(prime) + count - 2
        bars = [-1, *sorted(generator.sample(range(slots), count - 2)), slots]
        for number in range(count - 1):
            factors[number] *= prime ** (bars[number + 1] - bars[number] - 1)
    return factors


def _repaired(decision: list[int], extent: int) -> list[int]:
    """A decision may come from a loop of another length. From the inside out, it is kept where it divides."""
    factors: list[int] = []
    for wanted in reversed(decision[1:]):
        factor = wanted if wanted > 0 and extent % wanted == 0 else extent
        factors.insert(0, factor)
        extent //= factor
    return [extent, *factors]


def _tile(
    step: Step, loop: tirx.ForOp, n: int, decision: list[int] | None, draw: Callable[[int], list[int]]
) -> list[int]:
    if not 1 <= n <= _MOST_FACTORS or (decision is not None and len(decision) != n):
        raise ScheduleError(
            f"needs an n from 1 to {_MOST_FACTORS}, and that many numbers in a decision", loop
        )
    extent = loop.extent.constant
    if extent is None or extent < 1:
        factors = [-1] + [1] * (n - 1)
    elif decision is None:
        factors = draw(extent)
    else:
        factors = _repaired(decision, extent)
    step.decision = factors
    return factors


@primitive(Primitives.sample_perfect_tile)
def sample_perfect_tile(
    step: Step, loop: tirx.ForOp, n: int, max_innermost_factor: int, decision: list[int] | None
) -> list[int]:
    """`n` factors whose product is the loop's extent, the last at most `max_innermost_factor` (-1 for any).

    A decision that does not divide the extent is repaired. A symbolic extent gives -1, which `split` infers,
    and then ones.
    """
    return _tile(
        step, loop, n, decision, lambda extent: _factors(step.random, extent, n, max_innermost_factor)
    )


@primitive(Primitives.sample_partitioned_tile)
def sample_partitioned_tile(
    step: Step,
    loop: tirx.ForOp,
    n: int,
    partition_pos: int,
    innerpart_factor: int,
    decision: list[int] | None,
) -> list[int]:
    """A `sample_perfect_tile` whose factors from `partition_pos` on make a multiple of `innerpart_factor`.

    If that does not divide the extent, the factors are -1 and then ones.
    """
    if not 0 <= partition_pos < max(n, 1) or innerpart_factor < 1:
        raise ScheduleError("needs a partition_pos from 0 to n - 1, and a positive innerpart_factor", loop)

    def draw(extent: int) -> list[int]:
        if extent % innerpart_factor:
            return [-1] + [1] * (n - 1)
        factors = _factors(step.random, extent // innerpart_factor, n, -1)
        for number, factor in enumerate(_factors(step.random, innerpart_factor, n - partition_pos, -1)):
            factors[partition_pos + number] *= factor
        return factors

    if decision and decision[0] == -1:
        decision = None
    return _tile(step, loop, n, decision, draw)


@primitive(Primitives.sample_compute_location)
def sample_compute_location(step: Step, block: Operation, decision: int | None) -> tirx.ForOp | Mark:
    """A place that `compute_at` accepts for the block.

    The decision is -2 to inline it, -1 to leave it, or the number of a loop around its first consumer.
    """
    consumers = get_consumers(step, block)
    loops = loops_around(consumers[0]) if consumers else []
    places: dict[int, tirx.ForOp | Mark] = {-2: Mark.INLINE, -1: Mark.ROOT}
    places.update(enumerate(loops))
    if not isinstance(block, stir.BlockOp) or decision not in (None, *places):
        raise ScheduleError(
            f"needs a decision from -2 to {len(loops) - 1} for a block inside the root, "
            f"not {decision} for {describe(block)}"
        )

    def accepted(place: tirx.ForOp | Mark) -> bool:
        copies: dict[Any, Any] = {}  # each op has a copy of its own class
        trial = Step(step.op, clone(step.function, ops=copies), {}, step.checked, step.random)
        with suppress(ScheduleError):
            compute_at(trial, copies[block], copies.get(place, place), False, -1)
            return True
        return False

    if decision is None:
        decision = next(n for n in step.random.sample(list(places), len(places)) if accepted(places[n]))
    step.decision = decision
    return places[decision]


@primitive(Primitives.calculate)
def calculate(step: Step, operator: str, lhs: int, rhs: int) -> int:
    """Arithmetic on sampled integers. In Python, write `+`, `-`, `*`, `//` or `%` on their handles."""
    if operator in ("floordiv", "mod") and rhs == 0:
        raise ScheduleError("divides by zero")
    return getattr(operators, operator)(lhs, rhs)


@primitive(Primitives.enter_postproc)
def enter_postproc(step: Step) -> None:
    """Marks where the clean-up steps of a trace begin. `remove_postproc` leaves them out."""
