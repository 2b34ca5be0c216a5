"""How the time and the memory of a compile grow from a function of 100 blocks to one of 1,000."""

from __future__ import annotations

import json
import resource
import subprocess
import sys
import time

SIZES = (100, 1000)
_STAGES = (
    ("SS", "{new}[vi, vj] = {old}[vi, vj] * 0.5 + A[vi, vj]"),
    ("SS", "{new}[vi, vj] = {old}[vj, vi] - {old}[vi, vj] * 0.25"),
    ("SSR", "{new}[vi, vj] += {old}[vi, vk] * W[vk, vj]"),
    ("SS", "{new}[vi, vj] = T.min(T.max({old}[vi, vj], -1.0), 1.0)"),
)


def script(blocks: int) -> str:
    """A chain of elementwise stages, transposes and matmuls, each with a buffer of its own."""
    names = ["A", *(f"T{n}" for n in range(1, blocks)), "B"]
    lines = ["@T.prim_func", f"def main({', '.join(f'{name}: T.Buffer((32, 32))' for name in 'AWB')}):"]
    lines += [f"    {name} = T.alloc_buffer((32, 32))" for name in names[1:-1]]
    for number, (old, new) in enumerate(zip(names, names[1:])):
        kinds, statement = _STAGES[number % len(_STAGES)]
        loops = ", ".join("ijk"[: len(kinds)])
        lines += [
            f"    for {loops} in T.grid({', '.join(['32'] * len(kinds))}):",
            f'        with T.sblock("{new}"):',
            f'            v{loops.replace(" ", " v")} = T.axis.remap("{kinds}", [{loops}])',
        ]
        if "R" in kinds:
            lines += ["            with T.init():", f"                {new}[vi, vj] = 0.0"]
        lines.append(f"            {statement.format(old=old, new=new)}")
    return "\n".join(lines)


def _peak_mebibytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(blocks: int, schedule: str) -> tuple[float, float]:
    """The seconds to parse and compile, and the megabytes that this adds to the peak of the process."""
    import numpy as np

    import xtir
    from xtir.script import from_source

    xtir.compile(from_source(script(4)), "llvm", schedule=schedule)  # imports, and the run time
    before = _peak_mebibytes()
    start = time.perf_counter()
    func = from_source(script(blocks))
    kernel = xtir.compile(func, "llvm", schedule=schedule)["main"]
    seconds = time.perf_counter() - start
    added = _peak_mebibytes() - before
    a, w, found, expected = np.random.default_rng(0).uniform(-1, 1, (4, 32, 32)).astype("float32")
    w /= 16
    kernel(a, w, found)
    xtir.execute(func, a, w, expected)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    return seconds, added


def report() -> None:
    """Each figure comes from a new process."""
    print(f"{'schedule':<10}{'':<9}{SIZES[0]:>8}{SIZES[1]:>8}{'ratio':>8}")
    for schedule in ("none", "default"):
        runs = [
            json.loads(subprocess.check_output([sys.executable, __file__, str(n), schedule])) for n in SIZES
        ]
        for label, (small, large) in zip(("seconds", "MiB"), zip(*runs)):
            print(f"{schedule:<10}{label:<9}{small:8.2f}{large:8.2f}{large / small:8.1f}", flush=True)


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]), sys.argv[2])))
