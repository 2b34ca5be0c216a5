"""`xtir explain`: follows one function from its source to its machine code."""

from __future__ import annotations

import argparse
import difflib
import os
import time
from typing import Any

import numpy as np

from xtir import compiler
from xtir.backends.runtime.executable import Executable
from xtir.dialects.kernels.signatures import kernel_signature
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.files import write_whole
from xtir.dialects.support.libraries import load_library
from xtir.dialects.support.target import Target
from xtir.passes.analysis.kernels import IS_SCHEDULED, updated_in_place
from xtir.passes.graph_pipeline import LowerRelax
from xtir.passes.manager.base import Pass
from xtir.passes.manager.context import PassContext, PassInfo, PassInstrument
from xtir.passes.manager.module import HostPlan, IRModule, PrimFunc
from xtir.passes.pipeline import LowerSTir
from xtir.schedule.core.interpreter import trace_of_script
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.core.trace import Trace, rebuilt
from xtir.schedule.dlight.apply import ApplyDefaultSchedule, default_rules
from xtir.tools.arguments import chosen_arguments
from xtir.tools.explanation import Listing, Section, as_html, as_text
from xtir.tools.flops import count_flops, sizes_in
from xtir.tools.reports import duration
from xtir.tools.sources import choose_function, is_artifact, read_module, read_script
from xtir.tools.timing import time_calls


class _Recorder(PassInstrument):
    """Keeps the text of one function after each step of a pipeline."""

    def __init__(self, mod: IRModule, name: str, pipeline: PassInfo) -> None:
        self.name = name
        self.pipeline = pipeline
        self.listings: list[Listing] = []
        self.text = repr(mod[name])
        self.start = 0.0

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self.start = time.perf_counter()

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info == self.pipeline:
            return
        took = duration(time.perf_counter() - self.start)
        func = mod[self.name]
        text = repr(func)
        if text == self.text:
            self.listings.append(Listing(info.name, "no change"))
            return
        language = "mlir" if isinstance(func, HostPlan) else "python"
        self.listings.append(Listing(info.name, took, text, language))
        self.text = text


def _passes(title: str, pipeline: Pass, mod: IRModule, name: str) -> tuple[IRModule, Section]:
    recorder = _Recorder(mod, name, pipeline.info)
    with PassContext(instruments=[recorder], config=PassContext.current().config):
        return pipeline(mod), Section(title, listings=recorder.listings)


def _rules(func: PrimFunc, target: Target) -> tuple[Trace, Section]:
    section = Section("Rules")
    chosen = None
    trace = Trace()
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
            chosen = name
            trace = sch.trace.simplified()
            verdict = f"matched. {' '.join((rule.__doc__ or '').split())}"
        section.facts.append((name, verdict))
    return trace, section


def _difference(before: str, after: str) -> str:
    lines = list(difflib.unified_diff(before.split("\n"), after.split("\n"), lineterm="", n=2))
    return "\n".join(lines[2:])  # without the names of files


def _steps(mod: IRModule, name: str, trace: Trace) -> tuple[IRModule, Section]:
    sch = Schedule(mod, seed=1)
    handles: dict[Any, Any] = {}
    listings: list[Listing] = []
    text = mod[name].script()
    for op, line in zip(trace.ops, trace.as_python()):
        handles.update({handle: sch.payload for handle in op.operands if handle.type == sch.payload.type})
        handles.update(zip(op.results, sch.run(rebuilt(op, handles)).results))
        before = text
        if not op.PURE:
            text = sch.mod[name].script()
        listings.append(Listing(line, code=_difference(before, text), language="diff"))
    listings.append(Listing("The scheduled function", code=text, is_open=True))
    if trace.ops:
        script = sch.trace.as_script()
        listings.append(Listing("These steps as a transform script", code=script, language="mlir"))
    return sch.mod, Section("Schedule", listings=listings)


def _work(flops: int | None, size: int) -> list[tuple[str, str]]:
    if flops is None:
        return [("FLOPs", "cannot be counted"), ("bytes", f"{size:,} in its arguments")]
    text = f"{size:,} in its arguments"
    if flops:
        text += f", {flops / (size or 1):.3g} FLOPs for each"
    return [("FLOPs", f"{flops:,}"), ("bytes", text)]


def _speed(
    original: PrimFunc, func: PrimFunc, executable: Executable, options: argparse.Namespace
) -> list[tuple[str, str]]:
    signature = kernel_signature(func.op)
    arguments, sizes = chosen_arguments(signature, options)
    flops = count_flops(original.op, sizes_in(original.op, func.op, sizes))
    size = sum(argument.nbytes for argument in arguments if isinstance(argument, np.ndarray))
    facts = _work(flops, size)
    if sizes:
        facts.insert(0, ("sizes", signature.describe(sizes)))
    if not getattr(executable.device, "exist", True):
        return [*facts, ("time", "not measured, as there is no GPU to use here")]
    try:
        _, seconds, calls = time_calls(executable, func.name, arguments, updated_in_place(func.op))
    except XtirError as error:  # another CPU's code, or a check that the data fails: the rest is still of use
        return [*facts, ("time", f"not measured: {error.message}")]
    speed = f"{size / seconds / 1e9:.2f} GB/s"
    if flops:
        speed = f"{flops / seconds / 1e9:.2f} GFLOP/s, {speed}"
    return [*facts, ("time", f"{duration(seconds)}, the median of {calls} calls"), ("speed", speed)]


def _machine(target: Target) -> str:
    if target.is_gpu:
        return f"{target}: {target.arch}"
    return (
        f"{target}: {target.architecture}, {8 * target.vector_bytes}-bit vectors, {target.num_cores} threads"
    )


def _kernel(original: PrimFunc, target: Target, options: argparse.Namespace) -> list[Section]:
    name = original.name
    rules = Section("Rules", [("none", f"--schedule is {options.schedule}")])
    if options.schedule == "default":
        trace, rules = _rules(original, target)
        name = "main"
    elif options.schedule == "none":
        trace = Trace()
    else:
        trace = trace_of_script(IRModule({name: original}), read_script(options.schedule))
    mod, steps = _steps(IRModule({name: original}), name, trace)
    lowered, passes = _passes("Passes", LowerSTir(), mod, name)
    executable = compiler.compile(lowered, target, tir_pipeline=lambda done: done)
    assembly = executable.inspect_source("cl" if target.kind == "opencl" else "asm")
    lines = assembly.count("\n")
    facts = [("function", original.name), ("target", _machine(target))]
    return [
        Section("Summary", facts + _speed(original, mod[name], executable, options)),
        Section("Source", listings=[Listing(original.name, code=original.script(), is_open=True)]),
        rules,
        steps,
        passes,
        Section("Assembly", listings=[Listing(f"{lines:,} lines", code=assembly, language="asm")]),
    ]


def _first_rule(func: PrimFunc, target: Target) -> str:
    for rule in default_rules(target):
        if ApplyDefaultSchedule(rule).schedule(func) is not None:
            return f"rule {type(rule).__name__}"
    return "no rule"


def _graph(mod: IRModule, name: str, target: Target) -> list[Section]:
    source = Section("Source", listings=[Listing(name, code=mod[name].script())])
    lowered, passes = _passes("Graph passes", LowerRelax(), mod, name)
    kernels = Section("Kernels", [("", "Pass --function with one of these names to explain that kernel.")])
    kernels.facts += [(key, _first_rule(func, target)) for key, func in lowered.prim_funcs.items()]
    return [kernels, source, passes]


def run(options: argparse.Namespace) -> None:
    if is_artifact(options.file):
        raise XtirError(f"explain needs the source, and {options.file} is compiled")
    for library in options.library:
        load_library(library)
    mod = read_module(options.file, options.function)
    with compiler.target_for(mod, options.target) as target:
        if options.function not in (None, *mod) and mod.has_graphs:
            mod = IRModule(LowerRelax()(mod).prim_funcs)
        name = choose_function(list(mod), options.function, options.file)
        if isinstance(mod[name], PrimFunc):
            sections = _kernel(mod[name], target, options)
        else:
            sections = _graph(mod, name, target)
    if options.html is not None:
        page = as_html(f"{name} in {os.path.basename(options.file)}", sections)
        write_whole(options.html, page.encode(errors="backslashreplace"))
    print(as_text(sections, with_listings=options.html is None), end="")
