"""The default rules schedule loops that have no blocks."""

import numpy as np
import pytest
from support import parse, sample

import xtir
from xtir.dialects.support.errors import REMARK_LOGS
from xtir.schedule.dlight.apply import ApplyTargetRules
from xtir.tools.cli import main

PROGRAMS = {
    "accumulates": """
        for i, j, k in T.grid(n, 48, m):
            C[i, j] += A[i, k] * B[k, j]""",
    "starts at the first step": """
        for i, j, k in T.grid(n, 48, m):
            if k == 0:
                C[i, j] = 1.0
            C[i, j] += A[i, k] * B[k, j]""",
    "sums in a variable": """
        for i in range(n):
            for j in range(48):
                total = T.float32(0)
                for k in range(m):
                    total = total + A[i, k] * B[k, j]
                C[i, j] = T.max(total, 0.0)""",
    "clears each row, and keeps a factor": """
        for i in range(n):
            for j in range(48):
                C[i, j] = D[i, j]
            for k in range(m):
                a = A[i, k]
                for j in range(48):
                    C[i, j] -= a * B[k, j]""",
    "normalizes rows": """
        top = T.alloc_buffer((1,))
        row = T.alloc_buffer((48,))
        for i in range(n):
            top[0] = -100.0
            for j in range(48):
                top[0] = T.max(top[0], D[i, j])
            for j in range(48):
                row[j] = D[i, j] - top[0]
            for j in range(48):
                C[i, j] = row[j] * row[47 - j]""",
    "slides a guarded window": """
        for i, j in T.grid(n, 48):
            C[i, j] = 0.0
            for r in range(-1, 2):
                if j + r >= 0 and j + r < 48:
                    C[i, j] += D[i, j + r]""",
    "steps through time": """
        for t in range(3):
            for i, j in T.grid(n, 46):
                C[i, j + 1] = D[i, j] - D[i, j + 2] + t
            for i, j in T.grid(n, 48):
                D[i, j] = C[i, j]""",
    "sums everything": """
        for i, j in T.grid(n, 48):
            C[0, 0] += D[i, j]""",
}
ORDERED = {
    "reads the row before": """
        for i in range(1, n):
            for j in range(48):
                C[i, j] = D[i - 1, j]
            for j in range(48):
                D[i, j] += C[i, 47 - j]""",
    "overwrites what it has loaded": """
        for i in range(n):
            first = C[i, 0]
            for j in range(48):
                C[i, j] = first + 1.0
            for j in range(48):
                D[i, j] = first""",
    "carries a variable": """
        last = T.alloc_buffer((1,))
        last[0] = 0.0
        for i in range(n):
            for j in range(48):
                last[0] += D[i, j]
            C[i, 0] = last[0]""",
    "reads its own sum": """
        for i, j in T.grid(n, 48):
            C[i, 0] += D[i, j]
            D[i, j] = C[i, 0]""",
    "sums into overlapping places": """
        for i, j in T.grid(n, 3):
            C[0, i + j] = 0.0
        for i, j, k in T.grid(n, 3, m):
            C[0, i + j] += A[i, k]""",
    "starts again": """
        for i, j in T.grid(n, 48):
            if j % 5 == 0:
                C[i, 0] = 0.0
            C[i, 0] += D[i, j]""",
    "is a triangle": """
        for i in range(n):
            for j in range(i):
                C[i, j] += D[j, i]""",
}


def program(body, n, m):
    return parse(f"""
    @T.prim_func
    def main(a: T.handle, b: T.handle, c: T.handle, d: T.handle):
        n, m = {n}, {m}
        A, B = T.match_buffer(a, (n, m)), T.match_buffer(b, (m, 48))
        C, D = T.match_buffer(c, (n, 48)), T.match_buffer(d, (n, 48)){body}
    """)


def assert_right(func, executable, n, m):
    random = np.random.default_rng(0)
    arrays = [
        random.integers(-4, 5, shape).astype("float32") for shape in ((n, m), (m, 48), (n, 48), (n, 48))
    ]
    expected = [array.copy() for array in arrays]
    xtir.execute(func, *expected)
    executable(*arrays)
    for got, want in zip(arrays, expected):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", [*sample(PROGRAMS, 2), *ORDERED])
def test_results_are_kept_at_any_size(name):
    func = program((PROGRAMS | ORDERED)[name], "T.int64()", "T.int64()")
    executable = xtir.compile(func, schedule="default")
    for n, m in ((13, 9), (1, 0)):
        assert_right(func, executable, n, m)


@pytest.mark.parametrize("name", sample(PROGRAMS, 4))
def test_all_work_gets_vectors(name):
    func = program(PROGRAMS[name], 20, 24)
    with REMARK_LOGS.entered([]) as remarks:
        scheduled = ApplyTargetRules()(xtir.IRModule.of(func))
    assert "T.vectorized" in scheduled.script() and not remarks
    assert_right(func, xtir.compile(scheduled), 20, 24)


@pytest.mark.parametrize("name", sample(list(PROGRAMS)[2::4], 1))
def test_a_gpu_takes_them_too(name):
    func = program(PROGRAMS[name], 20, 24)
    assert_right(func, xtir.compile(func, "cuda", schedule="default", emulate=True), 20, 24)


def test_a_profile_says_why_a_kernel_is_scalar(tmp_path, capsys):
    path = tmp_path / "wave.py"
    body = "\n        for i, j in T.grid(n - 1, 47):\n            C[i + 1, j + 1] = C[i, j + 1] - C[i + 1, j]"
    path.write_text(program(body, 2000, 1).script())
    assert not main(["run", str(path), "--profile"])
    assert 'note: block "C" stays scalar' in "".join(capsys.readouterr())
