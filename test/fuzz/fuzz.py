"""Applies random schedules to random programs, and compares the compiled result with the reference executor.

A failure is shrunk, and written as a lit test into build/fuzz/.
"""

import argparse
import json
import random
import re
import sys
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import combinations
from pathlib import Path

import gpu
import numpy as np
import steps
from optional import RandomPipeline
from programs import Program

import xtir
from xtir.backends.cuda import ptx
from xtir.dialects import sched
from xtir.dialects.core.parsing import parse_mlir
from xtir.dialects.executor.samples import copies, mismatch, sample_arguments
from xtir.dialects.tirx.memory import root_buffer
from xtir.s_tir import Schedule, ScheduleError, TensorIntrin, Trace
from xtir.schedule.core.lookups import chosen_buffer
from xtir.script import from_source

_TRIES = 5
"""For one kind of step, so that those which few blocks allow are accepted too."""
ON_THE_USERS_WORD = {"unsafe_set_dtype", "unsafe_hide_buffer_access", "annotate_buffer_access"}

for _name in steps.INTRINSICS:
    TensorIntrin.register(_name, *map(from_source, steps.intrinsic_texts(_name)), override=True)


class Case:
    """A program, and the steps that it has accepted."""

    def __init__(self, text, passes=None):
        """With a seed in `passes`, it is lowered with random optional passes; with "gpu", for the GPU executor."""
        self.pipeline = "default" if passes in (None, "gpu") else RandomPipeline(passes)
        self.source, self.features = gpu if passes == "gpu" else steps, Counter()
        self.text, self.func, self.steps, self.layouts = text, from_source(text), [], []
        self.sch = Schedule(self.func, seed=1, debug_mask="all")

    def apply(self, step):
        """Whether the step is accepted. A refusal must render, and leave everything as it was."""
        names, before = self.source.namespace(self.sch), self.sch.mod["main"]
        self.steps.append(step)
        layout = re.fullmatch(r"s.transform_layout\((b\(\d+\)), (\(.*?\)), (lambda.*\]).*", step)
        try:
            buffer = layout and chosen_buffer(self.sch.op_of(eval(layout[1], names)), eval(layout[2]))
            eval(step, names)
        except ScheduleError as error:
            assert (len(self.text) % 8 or str(error)) and self.sch.mod["main"].op is before.op
        except IndexError as error:
            if "steps.py" not in traceback.extract_tb(error.__traceback__)[-1].filename:
                raise
        else:
            for number, parameter in enumerate(before.params):
                if layout and parameter.value is root_buffer(buffer):
                    self.layouts.append((number, xtir.tirx.IndexMap.from_func(eval(layout[3]))))
            return True
        self.steps.pop()
        return False

    def arguments(self, size):
        """Arguments for the scheduled function, and what they must be after the call."""
        given = sample_arguments(self.func.op, sizes={"n": size}, whole=True)
        xtir.execute(self.func, *(expected := copies(given)))
        for number, index_map in self.layouts:
            for side in (given, expected):
                side[number] = np.array(index_map.map_tensor(side[number]))
        return given, expected

    def check(self, thorough):
        scheduled = self.sch.mod["main"]
        if self.source is gpu:
            kernel, self.features = gpu.compiled(scheduled)
            if kernel is None:
                return
            if thorough:
                ptx.assemble(kernel.inspect_source(), "sm_80")
        else:
            with warnings.catch_warnings():
                warnings.simplefilter("error", xtir.XtirWarning)
                kernel = xtir.compile(scheduled, tir_pipeline=self.pipeline)["main"]
        for size in (7, 1, 12) if "n = T.int64()" in self.text else (0,):
            given, expected = self.arguments(size)
            gpu.call(kernel, given, self.features) if self.source is gpu else kernel(*given)
            assert (wrong := mismatch(scheduled.op, expected, given)) is None, f"wrong result: {wrong}"
        if thorough:
            self.check_texts()

    def check_texts(self):
        """Each form of the trace replays to the same module, and the printed module means the same."""
        trace, replays = self.sch.trace, [Schedule(self.func) for _ in range(3)]
        Trace.apply_json_to_schedule(json.loads(json.dumps(trace.as_json())), replays[0])
        Trace.from_module(parse_mlir(trace.as_script(), "trace.mlir")).apply_to_schedule(replays[1])
        exec("\n".join(trace.as_python()), {"sch": replays[2], "IndexMap": xtir.tirx.IndexMap})
        assert {replay.mod.script() for replay in replays} == {self.sch.mod.script()}, "a replay differs"
        given, expected = self.arguments(7)
        xtir.execute(printed := from_source(self.sch.mod.script())["main"], *given)
        assert mismatch(printed.op, expected, given) is None, "the printed script differs"


def random_case(seed, case):
    generator = random.Random(seed)
    wanted = generator.randint(2, 8)
    for _ in range(wanted * 2):
        kind, before = generator.random(), (case.sch.copy(), list(case.steps))
        for _ in range(_TRIES if len(case.steps) < wanted else 0):
            if all(map(case.apply, case.source.draw(generator, case.sch.mod["main"], kind))):
                break
            case.sch, case.steps = before[0].copy(), list(before[1])


def failure(text, sequence, passes):
    """The kind of error that these steps end in, if any."""
    try:
        case = Case(text, passes)
        for step in sequence:
            case.apply(step)
        case.check(thorough=True)
    except Exception as error:
        return type(error), str(error)[:12]
    return None


def shrink(seed, text, sequence, passes):
    kind = failure(text, sequence, passes)
    while True:
        shorter = (
            list(kept)
            for size in range(len(sequence))
            for kept in combinations(sequence, size)
            if size < 2 or size == len(sequence) - 1
        )
        if (found := next((kept for kept in shorter if failure(text, kept, passes) == kind), None)) is None:
            break
        sequence = found
    smaller = (Program(seed, most=most).text() for most in range(1, 4))
    return next((small for small in smaller if failure(small, sequence, passes) == kind), text), sequence


def write_test(seed, text, sequence, error, on_gpu):
    case = Case(text, "gpu" if on_gpu else None)
    with suppress(Exception):
        all(map(case.apply, sequence))  # the step that raised is among the comments
    notes = [*error.splitlines(), "", *text.splitlines(), *sequence]
    script = "\n".join(case.sch.trace.simplified().as_script().splitlines()[2:-1])
    path = Path("build/fuzz") / f"seed_{seed}.mlir"
    path.parent.mkdir(parents=True, exist_ok=True)
    head = [
        f"RUN: %opt -p apply-schedule,lower-s-tir{'{target=cuda}' * on_gpu} | filecheck %s",
        "CHECK: func.func @main",
        "",
        *notes,
    ]
    path.write_text("".join(f"// {line}".rstrip() + "\n" for line in head) + f"{case.func.op!s}\n{script}\n")
    return path


def run(seed, with_passes=False, on_gpu=False, shrinks=True):
    """How often each primitive was accepted and each pass had an effect, and the report of a failure."""
    case = Case(text := Program(seed).text(), passes := "gpu" if on_gpu else seed if with_passes else None)
    try:
        random_case(seed, case)
        case.check(thorough=seed % 4 == 0)
    except Exception as error:
        small = shrink(seed, text, case.steps, passes) if shrinks else (text, case.steps)
        path = write_test(seed, *small, traceback.format_exc(limit=-2), on_gpu)
        return Counter(), f"{path}: {type(error).__name__}: {str(error).partition(chr(10))[0][:160]}"
    changed = case.pipeline.changed if with_passes and not on_gpu else case.features
    return Counter(op.primitive() for op in case.sch.trace.ops) + changed, None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--passes", action="store_true", help="lower with random optional passes")
    parser.add_argument(
        "--gpu", action="store_true", help="draw GPU schedules, and run them on the GPU executor"
    )
    parser.add_argument("--no-shrink", action="store_true", help="write a failure as it is, which is quicker")
    options = parser.parse_args()
    accepted, failures = Counter(), 0
    with ProcessPoolExecutor() as pool:
        for counts, report in pool.map(
            partial(run, with_passes=options.passes, on_gpu=options.gpu, shrinks=not options.no_shrink),
            range(options.first, options.first + options.count),
            chunksize=10,
        ):
            accepted += counts
            failures += report is not None
            if report:
                print(report, flush=True)
    changing = [name for name in sched.OPS if not name.startswith("get_") and name not in ON_THE_USERS_WORD]
    print(
        "accepted:",
        ", ".join(f"{name} {accepted[name]}" for name in sorted(changing, key=accepted.__getitem__)),
    )
    if options.passes or options.gpu:
        print(
            "cases with:" if options.gpu else "changed by:",
            ", ".join(f"{name} {n}" for name, n in sorted(accepted.items()) if name not in sched.OPS),
        )
    print(f"{options.count} schedules, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
