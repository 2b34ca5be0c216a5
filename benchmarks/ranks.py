"""How well the cost model orders one kernel's candidates; and the fit of its weights, on other kernels."""

from __future__ import annotations

import math
import pickle
import re
import statistics
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import numpy as np
from engines import function_of, print_row
from scipy import optimize, stats
from workloads import SUITES, UNRULED, Workload

from xtir.dialects.core.parsing import parse_mlir
from xtir.dialects.support.target import Target
from xtir.passes.manager.module import IRModule
from xtir.schedule.search import cpu_cost
from xtir.schedule.search.cost import CostModel
from xtir.schedule.search.database import DEFAULT
from xtir.schedule.search.evolution import Proposal
from xtir.schedule.search.geometry import NestBody, bodies_of
from xtir.schedule.search.spaces import RuleSpace, spaces_for
from xtir.tuning import jobs
from xtir.tuning.isolation import Failure
from xtir.tuning.workers import Workers

FITTED = [
    Workload("matmul", (512, 768, 640)), Workload("matmul", (255, 257, 253)),
    Workload("matmul_transposed", (128, 384, 1536)), Workload("batch_matmul", (16, 96, 48, 128)),
    Workload("gemv", (3000, 2048)), Workload("conv2d", (1, 128, 96, 28, 3, 2)),
    Workload("conv2d", (1, 32, 48, 40, 3, 1)), Workload("softmax", (3000, 700)),
    Workload("rms_norm", (2000, 1536)), Workload("gelu", (1500, 1531)), Workload("transpose", (1024, 3072)),
    Workload("transpose", (1001, 777)),
]  # fmt: skip
HELD_OUT = SUITES["main"] + UNRULED
_CANDIDATES = 40


class Sample(NamedTuple):
    bodies: list[NestBody]
    relative: float


def _measure(workload: Workload, workers: Workers, target: Target) -> list[tuple[str, float]]:
    """Distinct random candidates, in turns from each space, with their times over the default's."""
    spaces = cloudpickle.dumps({**spaces_for("all"), DEFAULT: RuleSpace.built_in().default})
    source = str(IRModule.of(function_of(workload)).op)
    problem = jobs.Problem(source, str(target), (), pickle.dumps({}), spaces, 20)
    drafted = dict(workers.run([(DEFAULT, partial(jobs.draft, problem, Proposal(DEFAULT, {})))], math.inf))
    _, default = drafted[DEFAULT]
    texts: dict[str, str] = {}
    drafts = (
        (seed, partial(jobs.draft, problem, Proposal(space, {}, 0.6, seed)))
        for seed, space in zip(range(1, 2 * _CANDIDATES), cycle(["generic", "rules"]))
        if len(texts) < _CANDIDATES
    )
    for _, found in workers.run(drafts, math.inf):
        if not isinstance(found, Failure):
            record, text = found
            texts[record.program] = text
    trials = ((text, partial(jobs.measure, problem, default, text, 2)) for text in texts.values())
    return [(text, t.relative) for text, t in workers.run(trials, math.inf) if not isinstance(t, Failure)]


def _samples(workloads: list[Workload], root: Path, target: Target) -> dict[Workload, list[Sample]]:
    found: dict[Workload, list[Sample]] = {}
    workers = Workers(None, None, target.num_cores)
    for workload in workloads:
        path = root / re.sub(r"\W+", "_", workload.name) / "candidates"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(_measure(workload, workers, target)))
        found[workload] = [
            Sample(bodies_of(IRModule.from_op(parse_mlir(text))["main"].op, {}), relative)
            for text, relative in pickle.loads(path.read_bytes())
        ]
    workers.close()
    return found


def report(root: Path, only: str) -> None:
    """The trees learn from the kernels that the weights were fitted to, and from no others."""
    model = CostModel()
    target = Target("llvm")
    for workload, samples in _samples(FITTED, root, target).items():
        for sample in samples:
            model.update(workload, cpu_cost.estimate(sample.bodies, target), sample.relative)
    print_row("Spearman's rank correlation", "candidates", "slow/fast", "analytical", "with trees")
    rows = list[list[float]]()
    for workload, samples in _samples([w for w in HELD_OUT if re.search(only, w.name)], root, target).items():
        estimates = [cpu_cost.estimate(sample.bodies, target) for sample in samples]
        times = [sample.relative for sample in samples]
        guesses = [estimate.seconds for estimate in estimates], model.predict(estimates)
        rows.append([stats.spearmanr(guess, times)[0] for guess in guesses])
        spread = f"{max(times) / min(times):.1f}"
        print_row(workload.name, str(len(times)), spread, *(f"{value:.2f}" for value in rows[-1]))
    for name, summary in (("mean", statistics.mean), ("least", min)):
        print_row(name, "", "", *(f"{summary(column):.2f}" for column in zip(*rows)))


def fit(root: Path, only: str) -> None:
    """Least squares on the logarithms, with a free factor for each kernel and a pull to the old weights."""
    target = Target("llvm")
    start = np.log(cpu_cost.WEIGHTS)
    kernels: list[list[tuple[list[cpu_cost.Counts], float]]] = [
        [(cpu_cost.counts_of(sample.bodies, target), sample.relative) for sample in samples]
        for samples in _samples([w for w in FITTED if re.search(only, w.name)], root, target).values()
    ]

    def errors(logarithms: np.ndarray) -> np.ndarray:
        weights = cpu_cost.Weights(*np.exp(logarithms))
        own = (np.log([cpu_cost.total_cycles(c, weights) / time for c, time in kernel]) for kernel in kernels)
        return np.concatenate([*(each - np.median(each) for each in own), 0.15 * (logarithms - start)])

    best = optimize.least_squares(errors, start, loss="soft_l1", f_scale=0.15).x
    for name, weight in zip(cpu_cost.Weights._fields, np.exp(best)):
        print(f"    {name}: float = {weight:.2g}")
