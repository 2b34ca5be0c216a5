"""Predicts the time of a schedule: by analysis, corrected by what has been measured."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

from xtir.dialects.support.target import Target
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.search import cpu_cost, gpu_cost
from xtir.schedule.search.geometry import Estimate, bodies_of

_FEWEST_SAMPLES = 12
_MOST_SAMPLES = 2000
_GROWTH = 1.1
"""A fit takes as long as a trial, so it waits for this many more samples."""


def estimate(func: PrimFunc, target: Target, sizes: Mapping[str, int] | None = None) -> Estimate:
    """The analytical model's time for a function as it is scheduled. `sizes` has symbolic sizes by name."""
    bodies = bodies_of(func.op, sizes or {})
    if target.is_gpu:
        return gpu_cost.estimate(bodies, target)
    return cpu_cost.estimate(bodies, target)


class CostModel:
    """Extremely randomized trees learn by what factor the analysis is off, if scikit-learn is installed."""

    def __init__(self) -> None:
        self._samples: dict[object, list[tuple[Mapping[str, float], float]]] = {}
        self._trees: Any = None  # scikit-learn has no types
        self._names: list[str] = []
        self._fitted = 0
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

    def _centred_samples(self) -> list[tuple[Mapping[str, float], float]]:
        """Each error against the usual one of its kernel."""
        samples: list[tuple[Mapping[str, float], float]] = []
        for group in self._samples.values():
            if len(group) > 1:
                usual = statistics.median(error for _, error in group)
                samples += [(features, error - usual) for features, error in group]
        return samples

    def _fit(self) -> None:
        samples = self._centred_samples()
        if not self.learns or len(samples) < max(_FEWEST_SAMPLES, self._fitted * _GROWTH):
            return
        self._fitted = len(samples)
        samples = samples[-_MOST_SAMPLES:]
        self._names = sorted({name for features, _ in samples for name in features})
        self._trees = self._library.ExtraTreesRegressor(
            48, min_samples_leaf=2, max_features=0.5, random_state=0
        )
        self._trees.fit(self._rows(features for features, _ in samples), [error for _, error in samples])

    def predict(self, estimates: Sequence[Estimate]) -> list[float]:
        """Times that are right up to one factor for each kernel."""
        self._fit()
        if self._trees is None or not estimates:
            return [own.seconds for own in estimates]
        errors = self._trees.predict(self._rows(own.features for own in estimates))
        return [own.seconds * math.exp(error) for own, error in zip(estimates, errors)]
