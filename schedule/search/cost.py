"""Predicts the time of a schedule: by analysis, corrected by what has been measured."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

from xtir.dialects.target import Target
from xtir.schedule.search import cpu_cost, gpu_cost
from xtir.schedule.search.geometry import Estimate, bodies_of
from xtir.script.module import PrimFunc

_FEWEST_SAMPLES, _MOST_SAMPLES = 12, 2000
_GROWTH = 1.1
"""A fit takes as long as a trial, so it waits for this many more samples."""


def estimate(func: PrimFunc, target: Target, sizes: Mapping[str, int] | None = None) -> Estimate:
    """The analytical model's time for a function as it is scheduled. `sizes` has symbolic sizes by name."""
    return (gpu_cost if target.is_gpu else cpu_cost).estimate(bodies_of(func.op, sizes or {}), target)


class CostModel:
    """Extremely randomized trees learn by what factor the analysis is off, if scikit-learn is installed."""

    def __init__(self) -> None:
        self._samples: dict[object, list[tuple[Mapping[str, float], float]]] = {}
        self._trees: Any = None
        self._names, self._fitted = list[str](), 0
        try:
            self._library: Any = import_module("sklearn.ensemble")
        except ImportError:
            self._library = None

    @property
    def learns(self) -> bool:
        return self._library is not None

    def update(self, kernel: object, predicted: Estimate, measured: float) -> None:
        """Only the ratios among the times of one kernel count, so each may have a unit of its own."""
        if 0 < predicted.seconds < math.inf and measured > 0:
            error = math.log(measured / predicted.seconds)
            self._samples.setdefault(kernel, []).append((predicted.features, error))

    def _rows(self, features: Iterable[Mapping[str, float]]) -> list[list[float]]:
        return [[math.log(own.get(name, 0) + 1e-3) for name in self._names] for own in features]

    def _fit(self) -> None:
        groups = [(group, statistics.median(error for _, error in group)) for group in self._samples.values()]
        samples = [(own, error - usual) for group, usual in groups if len(group) > 1 for own, error in group]
        if self.learns and len(samples) >= max(_FEWEST_SAMPLES, self._fitted * _GROWTH):
            self._fitted, samples = len(samples), samples[-_MOST_SAMPLES:]
            self._names = sorted({name for own, _ in samples for name in own})
            self._trees = self._library.ExtraTreesRegressor(
                48, min_samples_leaf=2, max_features=0.5, random_state=0
            )
            self._trees.fit(self._rows(own for own, _ in samples), [error for _, error in samples])

    def predict(self, estimates: Sequence[Estimate]) -> list[float]:
        """Times that are right up to one factor for each kernel."""
        self._fit()
        if self._trees is None or not estimates:
            return [own.seconds for own in estimates]
        errors = self._trees.predict(self._rows(own.features for own in estimates))
        return [own.seconds * math.exp(error) for own, error in zip(estimates, errors)]
