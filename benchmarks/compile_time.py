"""The time of a first compile of whole models, beside that of another checkout of xtir."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from engines import print_row
from models import Model

MODELS = [Model("MiniLM-L6", "minilm"), Model("ResNet-50", "resnet50"), Model("DenseNet-121", "densenet121")]
_OWN_CHECKOUT = Path(__file__).parents[1]
_PROGRAM = """
import sys, time, xtir
from xtir.relax.frontend.onnx import from_onnx
assert xtir.__file__.startswith(sys.argv[2]), f"{sys.argv[2]} is no checkout of xtir"
mod = from_onnx(sys.argv[1])
start = time.perf_counter()
xtir.compile(mod)
print(time.perf_counter() - start)
"""


class Seconds(NamedTuple):
    compile: float
    """In `xtir.compile`."""
    process: float
    """From the start of a new process to its end, with the imports and `from_onnx`."""


def _compile(path: str, checkout: Path, cache: str) -> Seconds:
    environment = os.environ | {"PYTHONPATH": str(checkout), "XTIR_CACHE_DIR": cache}
    command = [sys.executable, "-P", "-c", _PROGRAM, path, str(checkout)]
    start = time.perf_counter()
    printed = subprocess.check_output(command, env=environment)
    return Seconds(float(printed), time.perf_counter() - start)


def _best(rounds: list[Seconds]) -> Seconds:
    return Seconds(min(run.compile for run in rounds), min(run.process for run in rounds))


def _compare(path: str, other: Path | None, rounds: int) -> list[str]:
    """The checkouts take turns, and the best round of each counts."""
    first: list[Seconds] = []
    again: list[Seconds] = []
    others: list[Seconds] = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            first.append(_compile(path, _OWN_CHECKOUT, cache))
            again.append(_compile(path, _OWN_CHECKOUT, cache))
        if other is not None:
            with tempfile.TemporaryDirectory() as cache:
                others.append(_compile(path, other, cache))
    own = _best(first)
    figures = [own.compile, own.process, _best(again).compile]
    if others:
        theirs = _best(others)
        figures += [theirs.compile, theirs.compile / own.compile, theirs.process / own.process]
    return [f"{figure:.2f}" for figure in figures]


def report(models: list[Model], other: Path | None, rounds: int) -> None:
    heads = ["compile", "process", "cached"]
    if other is not None:
        other = other.resolve()
        heads += ["the other", "other/own", "processes"]
    for checkout in filter(None, [_OWN_CHECKOUT, other]):
        subprocess.run([sys.executable, "-m", "compileall", "-qq", checkout, "-x", r"/\.|/build/"])
    print_row("seconds to compile", *heads)
    with tempfile.TemporaryDirectory() as folder:
        for model in models:
            print_row(model.name, *_compare(model.fetch(Path(folder)), other, rounds))
