"""`xtir explain`: follows one function from its source to its machine code."""

from __future__ import annotations

import argparse
import difflib
import os
import time
from typing import Any

import numpy as np

from xtir import compiler
from xtir.dialects.errors import XtirError
from xtir.dialects.files import write_whole
from xtir.dialects.indexed import show, var
from xtir.dialects.signature import Signature
from xtir.dialects.symbols import load_library
from xtir.dialects.target import Target
from xtir.passes.analysis.kernels import IS_SCHEDULED, updated_in_place
from xtir.passes.context import PassContext, PassInfo, PassInstrument
from xtir.passes.graph_pipeline import LowerRelax
from xtir.passes.pipeline import LowerSTir
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.core.trace import Trace, rebuilt
from xtir.schedule.dlight.apply import ApplyDefaultSchedule, default_rules
from xtir.script.module import HostPlan, IRModule, PrimFunc
from xtir.tools.arguments import chosen_arguments
from xtir.tools.explanation import Entry, Section, as_html, as_text
from xtir.tools.flops import count_flops
from xtir.tools.sources import choose_function, is_artifact, read_module, read_script
from xtir.tools.timing import duration, time_calls


class _Recorder(PassInstrument):
    """Keeps the text of one function after each step of a pipeline."""

    def __init__(self, mod: IRModule, name: str, pipeline: PassInfo) -> None:
        self.name, self.pipeline, self.entries = name, pipeline, list[Entry]()
        self.text, self.start = repr(mod[name]), 0.0

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self.start = time.perf_counter()

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info != self.pipeline:
            took, func = duration(time.perf_counter() - self.start), mod[self.name]
            before, self.text = self.text, repr(func)
            changed, language = self.text != before, "mlir" if isinstance(func, HostPlan) else "python"
            self.entries.append(
                Entry(info.name, took if changed else "no change", self.text * changed, language)
            )


def _passes(title: str, pipeline: Any, mod: IRModule, name: str) -> tuple[IRModule, Section]:
    recorder = _Recorder(mod, name, pipeline.info)
    with PassContext(instruments=[recorder], config=PassContext.current().config):
        return pipeline(mod), Section(title, entries=recorder.entries)


def _rules(func: PrimFunc, target: Target) -> tuple[Trace, Section]:
    section, chosen, trace = Section("Rules"), None, Trace()
    if func.attrs.get(IS_SCHEDULED):
        return trace, Section("Rules", [("none", f"the function has the attribute {IS_SCHEDULED}")])
    for rule in default_rules(target):
        name = type(rule).__name__
        if chosen is not None:
            verdict = f"not tried, as {chosen} comes first"
        elif not rule.is_target_available(target):
            verdict = "not for this target"
        elif (sch := ApplyDefaultSchedule(rule).schedule(func)) is None:
            verdict = f"does not fit: {rule.why_not(func)}"
        else:
            chosen, trace = name, sch.trace.simplified()
            verdict = f"matched. {' '.join((rule.__doc__ or '').split())}"
        section.facts.append((name, verdict))
    return trace, section


def _steps(mod: IRModule, name: str, trace: Trace) -> tuple[IRModule, Section]:
    sch, handles, entries, text = Schedule(mod, seed=1), dict[Any, Any](), list[Entry](), mod[name].script()
    for op, line in zip(trace.ops, trace.as_python()):
        handles.update({handle: sch.payload for handle in op.operands if handle.type == sch.payload.type})
        handles.update(zip(op.results, sch.run(rebuilt(op, handles)).results))
        before, text = text, text if op.PURE else sch.mod[name].script()
        difference = list(difflib.unified_diff(before.split("\n"), text.split("\n"), lineterm="", n=2))[2:]
        entries.append(Entry(line, code="\n".join(difference), language="diff"))
    entries.append(Entry("The scheduled function", code=text, is_open=True))
    entries += [
        Entry("These steps as a transform script", code=sch.trace.as_script(), language="mlir")
    ] * bool(trace.ops)
    return sch.mod, Section("Schedule", entries=entries)


def _speed(
    original: PrimFunc, func: PrimFunc, executable: Any, options: argparse.Namespace
) -> list[tuple[str, str]]:
    op = func.op
    arguments, sizes = chosen_arguments(Signature.of_kernel(op), options)
    flops = count_flops(
        original.op, {var(a): sizes[var(b)] for a, b in zip(original.op.args, op.args) if var(b) in sizes}
    )
    size = sum(argument.nbytes for argument in arguments if isinstance(argument, np.ndarray))
    facts = [("sizes", ", ".join(f"{show(name.expr)}={value}" for name, value in sizes.items()))] * bool(
        sizes
    )
    facts.append(("FLOPs", "cannot be counted" if flops is None else f"{flops:,}"))
    facts.append(
        (
            "bytes",
            f"{size:,} in its arguments" + f", {(flops or 0) / (size or 1):.3g} FLOPs for each" * bool(flops),
        )
    )
    if not getattr(getattr(executable, "device", None), "exist", True):
        return [*facts, ("time", "not measured, as there is no GPU to use here")]
    try:
        _, seconds, calls = time_calls(executable, func.name, arguments, updated_in_place(op))
    except XtirError as error:  # another CPU's code, or a check that the data fails: the rest is still of use
        return [*facts, ("time", f"not measured: {error.message}")]
    speed = f"{(flops or 0) / seconds / 1e9:.2f} GFLOP/s, " * bool(flops) + f"{size / seconds / 1e9:.2f} GB/s"
    return [*facts, ("time", f"{duration(seconds)}, the median of {calls} calls"), ("speed", speed)]


def _kernel(mod: IRModule, name: str, target: Target, options: argparse.Namespace) -> list[Section]:
    original = mod[name]
    if options.schedule == "default":
        trace, rules = _rules(original, target)
        mod, name = IRModule({"main": original}), "main"
    else:
        trace = Trace() if options.schedule == "none" else Trace.from_module(read_script(options.schedule))
        mod, rules = (
            IRModule({name: original}),
            Section("Rules", [("none", f"--schedule is {options.schedule}")]),
        )
    mod, steps = _steps(mod, name, trace)
    lowered, passes = _passes("Passes", LowerSTir(), mod, name)
    executable = compiler.compile(lowered, target, tir_pipeline=lambda done: done)
    machine = (
        f"{target}: {target.architecture}, {8 * target.vector_bytes}-bit vectors, {target.num_cores} threads"
    )
    machine = f"{target}: {target.arch}" if target.is_gpu else machine
    assembly = executable.inspect_source("cl" if target.kind == "opencl" else "asm")
    return [
        Section(
            "Summary",
            [
                ("function", original.name),
                ("target", machine),
                *_speed(original, mod[name], executable, options),
            ],
        ),
        Section("Source", entries=[Entry(original.name, code=original.script(), is_open=True)]),
        *(rules, steps, passes),
        Section(
            "Assembly", entries=[Entry(f"{assembly.count(chr(10)):,} lines", code=assembly, language="asm")]
        ),
    ]


def _graph(mod: IRModule, name: str, target: Target) -> list[Section]:
    source = Section("Source", entries=[Entry(name, code=mod[name].script())])
    lowered, passes = _passes("Graph passes", LowerRelax(), mod, name)
    kernels = Section("Kernels", [("", "Pass --function with one of these names to explain that kernel.")])
    for key, func in lowered.prim_funcs.items():
        rules = (r for r in default_rules(target) if ApplyDefaultSchedule(r).schedule(func) is not None)
        kernels.facts.append((key, next((f"rule {type(rule).__name__}" for rule in rules), "no rule")))
    return [kernels, source, passes]


def run(options: argparse.Namespace) -> None:
    if is_artifact(options.file):
        raise XtirError(f"explain needs the source, and {options.file} is compiled")
    for library in options.library:
        load_library(library)
    mod = read_module(options.file, options.function)
    with compiler.target_for(mod, options.target) as target:
        if options.function not in (None, *mod) and len(mod.prim_funcs) < len(mod.functions):
            mod = IRModule(LowerRelax()(mod).prim_funcs)
        name = choose_function(list(mod), options.function, options.file)
        is_kernel = isinstance(mod[name], PrimFunc)
        sections = _kernel(mod, name, target, options) if is_kernel else _graph(mod, name, target)
    if options.html is not None:
        page = as_html(f"{name} in {os.path.basename(options.file)}", sections)
        write_whole(options.html, page.encode(errors="backslashreplace"))
    print(as_text(sections, with_entries=options.html is None), end="")
