"""A slice of `make fuzz`."""

import subprocess
import sys
from pathlib import Path

import fuzz
import pytest
from support import sample


@pytest.mark.parametrize("first", sample(range(0, 160, 20), 1))
def test_random_schedules(first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [report for seed in range(first, first + 20) if (report := fuzz.run(seed)[1])] == []


@pytest.mark.parametrize("seed", [9080, 9552])
def test_rare_cases(seed, tmp_path, monkeypatch):
    """A mirrored scan that shares a loop, and a rolling buffer whose input its own consumer writes."""
    monkeypatch.chdir(tmp_path)
    assert fuzz.run(seed)[1] is None


def test_a_failure_is_shrunk_to_a_lit_test(tmp_path, monkeypatch):
    def check(case, thorough):
        assert not any("s.split(l(0" in step for step in case.steps), "planted"

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fuzz.Case, "check", check)
    report = next(filter(None, (fuzz.run(seed)[1] for seed in range(20))))
    path = report.partition(":")[0]
    assert Path(path).read_text().count("\n// s.") == 1
    command = [Path(sys.executable).with_name("xtir-opt"), path, "-p", "apply-schedule", "--check-results"]
    assert "func.func @main" in subprocess.run(command, capture_output=True, text=True).stdout


@pytest.mark.parametrize("first", sample(range(200, 240, 20), 1))
def test_random_schedules_with_optional_passes(first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [report for seed in range(first, first + 20) if (report := fuzz.run(seed, True)[1])] == []


@pytest.mark.parametrize("seed", [1612, 2157])
def test_a_timed_loop_stays_whole_in_a_pipeline(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert fuzz.run(seed, True)[1] is None


@pytest.mark.parametrize("seeds", [*sample([range(6), range(6, 40)], 1), [62, 265, 358, 402]], ids=str)
def test_random_gpu_schedules(seeds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [report for seed in seeds if (report := fuzz.run(seed, on_gpu=True, shrinks=False)[1])] == []
