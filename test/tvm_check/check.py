"""Has xtir read, compile and run programs that TVM generates, those for GPUs on the GPU executor.

A refusal is a miss. A wrong value, a crash, or more than 2% of misses fails the check.
"""

import argparse
import hashlib
import re
import subprocess
import sys
import traceback
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np

import xtir
from xtir.script import from_source

HERE = Path(__file__).parent
LEAST_RIGHT = 0.98
OUTCOMES = ("right", "not read", "not compiled", "not run", "wrong", "crashed")
TOLERANCES = {"float16": 2e-2, "float32": 1e-3}
"""Of the size of the largest value. Sums are regrouped, and attention goes through float16."""


def generated():
    """The folder of the programs, which TVM writes in another process if they are not there yet."""
    sources = sorted(set(HERE.glob("*.py")) - {HERE / "check.py"})
    recipe = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]
    root = HERE.parents[1] / "build" / "tvm_check" / f"{version('apache-tvm')}-{recipe}"
    if not (root / "complete").exists():
        if subprocess.run([sys.executable, HERE / "generate.py", root]).returncode:
            sys.exit("error: TVM did not generate the programs")
        (root / "complete").touch()
    return root


def values_in(path):
    with np.load(path) as arrays:
        return [array if array.ndim or array.itemsize < 8 else array.item() for array in arrays.values()]


def difference(found, expected):
    for number, (value, right) in enumerate(zip(map(np.asarray, found), map(np.asarray, expected))):
        largest = np.max(np.abs(right), where=np.abs(right) < 1e4, initial=0)
        tolerance = TOLERANCES.get(right.dtype.name, 0) * float(largest)
        differs = ~np.isclose(value, right, rtol=0, atol=tolerance, equal_nan=True)
        if differs.any():
            return f"argument {number} differs in {differs.sum()} of {differs.size} elements"
    return None


def check(path):
    """The outcome, and why."""
    target = (path.parent / "target").read_text()
    arguments = values_in(path.parent / "arguments.npz")
    outcome = "not read"
    try:
        with warnings.catch_warnings(action="ignore"):
            program = from_source(path.read_text())
            outcome = "not compiled"
            executable = xtir.compile(program, target, emulate=target == "cuda", progress=False)
        outcome = "not run"
        executable["main"](*arguments)
    except xtir.XtirError as error:
        return outcome, str(error).splitlines()[0]
    except Exception:
        return "crashed", traceback.format_exc(limit=-4)
    if problem := difference(arguments, values_in(path.parent / "expected.npz")):
        return "wrong", problem
    return "right", ""


def kind_of(path):
    source = path.parents[1].name
    return source if path.stem == "00-given" else f"{source}, after a pass"


def print_table(counts):
    print(f"{'':26}{'programs':>10}" + "".join(f"{outcome:>14}" for outcome in OUTCOMES))
    for kind, count in [*sorted(counts.items()), ("all", sum(counts.values(), Counter()))]:
        print(f"{kind:26}{count.total():10}" + "".join(f"{count[outcome]:14}" for outcome in OUTCOMES))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default="", help="a regular expression for names such as rules/GEMV_inner/00-given"
    )
    parser.add_argument(
        "--jobs", type=int, help="how many processes check programs; by default one for each core"
    )
    options = parser.parse_args()
    root = generated()
    names = {path: str(path.relative_to(root).with_suffix("")) for path in sorted(root.glob("*/*/*.py"))}
    paths = [path for path, name in names.items() if re.search(options.only, name)]
    if not paths:
        parser.error(f"no program in {root} matches {options.only}")
    counts = defaultdict(Counter)
    with ProcessPoolExecutor(options.jobs) as pool:
        for path, (outcome, reason) in zip(paths, pool.map(check, paths)):
            counts[kind_of(path)][outcome] += 1
            if outcome != "right":
                print(f"{names[path]}: {outcome}: {reason}", flush=True)
    print_table(counts)
    total = sum(counts.values(), Counter())
    share = total["right"] / len(paths)
    print(f"{share:.1%} are right. The programs are in {root}")
    return share < LEAST_RIGHT or total["wrong"] > 0 or total["crashed"] > 0


if __name__ == "__main__":
    sys.exit(main())
