"""Gives xtir and TVM the same random steps on well-formed programs, and compares their verdicts and results.

Before each step TVM parses xtir's present program, so the two never drift apart. It needs the `bench` extra.
"""

import argparse
import multiprocessing
import multiprocessing.connection
import random
import re
import runpy
import sys
import tempfile
from collections import Counter
from pathlib import Path

import steps
import tvm
from fuzz import Case
from programs import Program

import xtir
from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.executor.samples import copies, mismatch, sample_arguments
from xtir.dialects.kernels.rewriting import find
from xtir.schedule.core.lookups import loops_around
from xtir.script import from_source

_LEFT_OUT = ("sample_", "tensorize", "enter_postproc")
"""TVM draws other numbers, and has its own registry of intrinsics."""


def in_tvm(text):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "program.py").write_text(text.replace("# from tvm", "from tvm"))
        return runpy.run_path(str(path))["main"]


def outline(func):
    """What later steps depend on: the blocks with their loops, and the shapes and scopes of the temporaries."""
    blocks = [
        (b.label, [str(p.extent.constant) for p in loops_around(b)]) for b in find(func.op, stir.BlockOp)
    ]
    allocs = [op for op in find(func.op, tirx.AllocOp) if op.buffer.first_use is not None]
    return blocks, sorted(str(([e.constant for e in op.shape], buffers.scope_of(op.buffer))) for op in allocs)


def tvm_result(func, step):
    """The function after TVM's step, if TVM accepts it and it keeps the results."""
    try:
        sch = tvm.s_tir.Schedule(in_tvm(func.script()))
        eval(step, steps.namespace(sch))
        after = from_source(sch.mod["main"].script())
        if [p.shape and [e.constant for e in p.shape] for p in after.params] != [
            p.shape and [e.constant for e in p.shape] for p in func.params
        ]:
            return None
        for size in (7, 1, 12):
            found = sample_arguments(func.op, size, sizes={"n": size}, whole=True)
            xtir.execute(func, *(expected := copies(found)))
            xtir.execute(after, *found)
            if mismatch(func.op, expected, found) is not None:
                return None
    except Exception:
        return None
    return after


def compare(seed, reports):
    case, generator = Case(Program(seed, regular=True).text()), random.Random(seed)
    for _ in range(12):
        for step in steps.draw(generator, case.sch.mod["main"], generator.random()):
            before = case.sch.mod["main"]
            if any(find(op, stir.BlockOp) for op in find(before.op, stir.InitOp)):
                return  # TVM does not number the blocks in an init
            if any(word in step for word in _LEFT_OUT) or len(case.steps) >= 5:
                break
            theirs, name = tvm_result(before, step), re.match(r"s\.(\w+)", step)[1]
            refusal = ""
            try:
                eval(step, steps.namespace(case.sch.copy()))
            except xtir.XtirError as error:
                refusal = error.message
            except IndexError:
                break
            accepted = case.apply(step)
            if theirs is not None:
                outlines = outline(theirs), outline(case.sch.mod["main"])
                verdict = "refused" if not accepted else "same" if outlines[0] == outlines[1] else "other"
                reports.put(
                    (seed, name, verdict, step, refusal or f"{outlines[0]}\n  {outlines[1]}", before.script())
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--show", default="", metavar="REGEX", help='such as "compute_at refused"')
    options, context = parser.parse_args(), multiprocessing.get_context("fork")
    counts, reports, running = Counter(), context.SimpleQueue(), []
    seeds = list(range(options.first, options.first + options.count))
    while seeds or running or not reports.empty():
        # TVM may crash, so each program has a process of its own.
        while seeds and len(running) < multiprocessing.cpu_count():
            running.append(context.Process(target=compare, args=(seeds.pop(0), reports)))
            running[-1].start()
        multiprocessing.connection.wait([process.sentinel for process in running], 0.02)
        running = [process for process in running if process.is_alive()]
        while not reports.empty():
            seed, name, verdict, step, detail, text = reports.get()
            counts.update([verdict, (name, verdict)])
            if options.show and re.search(options.show, f"{name} {verdict}"):
                print(f"# seed {seed}, {verdict}: {step}\n  {detail}\n{text}\n", flush=True)
    print(f"{'':26}{'same':>8}{'other':>8}{'refused':>8}")
    for name in sorted({key[0] for key in counts if isinstance(key, tuple)}):
        print(f"{name:26}", *(f"{counts[name, verdict]:7}" for verdict in ("same", "other", "refused")))
    accepted = counts["same"] + counts["other"]
    share = accepted / max(accepted + counts["refused"], 1)
    print(
        f"xtir accepts {accepted} of the {accepted + counts['refused']} steps that TVM gets right: {share:.1%}"
    )
    print(f"{counts['same']} of those give the same blocks, loops and buffers")
    return share < 0.95


if __name__ == "__main__":
    sys.exit(main())
