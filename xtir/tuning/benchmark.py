"""`dl.benchmark`: times kernels at sampled values of their symbolic sizes."""

from __future__ import annotations

import os
import random
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from xtir import compiler
from xtir.backends.runtime.executable import Executable
from xtir.dialects.core.indexed import show, var
from xtir.dialects.executor.graphs import signature_of
from xtir.dialects.executor.samples import sample_arguments
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.kernels import function
from xtir.dialects.kernels.signatures import kernel_signature
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.files import write_whole
from xtir.dialects.support.names import name_of
from xtir.dialects.support.target import Target, TargetLike
from xtir.passes.graph_pipeline import LowerRelax
from xtir.passes.manager.module import HostPlan, IRModule, PrimFunc
from xtir.passes.relax.specialize_single_rows import SpecializeSingleRows
from xtir.schedule.search.tasks import size_names
from xtir.transform import PassContext
from xtir.tuning.extraction import launches
from xtir.tuning.jobs import on_device_of

ArgumentInfo = tuple[tuple[int | str, ...], str]
"""A shape, in which a symbolic extent is text, and a dtype."""
Sampler = Callable[[dict[str, str]], dict[str, int]]
Row = dict[str, Any]


class EvaluatorConfig(NamedTuple):
    number: int = 10
    repeat: int = 10
    min_repeat_ms: float = 0


def default_dym_var_sample_func(dym_var_dict: Mapping[str, str]) -> dict[str, int]:
    return {name: random.randint(2, 128) for name in dym_var_dict}


def _choose(mod_or_func: IRModule | PrimFunc, name: str | None) -> tuple[str, PrimFunc]:
    functions = IRModule.of(mod_or_func).prim_funcs
    if len(functions) == 1 and (name is None or isinstance(mod_or_func, PrimFunc)):
        ((own_name, func),) = functions.items()
        return name or own_name, func
    name = name or "main"
    if name not in functions:
        raise XtirError(f"the module has no PrimFunc {name!r}{did_you_mean(name, functions)}")
    return name, functions[name]


def _infos(func: PrimFunc, known: Mapping[Var, Expr]) -> list[ArgumentInfo]:
    def extent(expr: Expr) -> int | str:
        own = expr.substitute(known)
        return show(own) if own.terms else own.offset

    return [(tuple(map(extent, p.shape or ())), p.dtype.name) for p in function.parameters(func.op)]


def extract_func_info_from_prim_func(func: PrimFunc) -> tuple[list[ArgumentInfo], dict[str, str]]:
    """The shape and the dtype of each parameter, and the dtype of each symbolic size."""
    return _infos(func, {}), dict.fromkeys(size_names(func.op), "int64")


def _sizes_from(func: PrimFunc, args: Sequence[Any], sample: Mapping[str, int]) -> dict[str, int]:
    """The sizes that give the parameters the shapes in `args`, where an extent may name one of `sample`."""
    signature = kernel_signature(func.op)
    found: list[tuple[int, ...]] = []
    if len(args) != len(signature.parameters):
        raise XtirError(
            f"args has {len(args)} entries, and {func.name} has {len(signature.parameters)} parameters"
        )
    for leaf, info in zip(signature.leaves, args):
        shape = info[0] if isinstance(info, tuple | list) else info.shape
        extents = [sample.get(str(extent), extent) for extent in shape]
        if not all(hasattr(extent, "__index__") for extent in extents):
            return dict(sample)
        if leaf.is_tensor:
            found.append(tuple(map(int, extents)))
        else:
            found.append(tuple(sample.get(leaf.name, 0) for _ in leaf.dims))
    return {signature.size_names[size]: value for size, value in signature.solve(found).items()}


def benchmark(
    mod_or_func: IRModule | PrimFunc,
    *,
    dym_var_sample: Mapping[str, int] | None = None,
    args: Sequence[Any] | None = None,
    target: TargetLike | None = None,
    func_name: str | None = None,
    evaluator_config: EvaluatorConfig | None = None,
    schedule: str | None = None,
) -> tuple[list[ArgumentInfo], float, float]:
    """The arguments' shapes and dtypes, and the median and the deviation of the seconds of a call.

    The function is compiled as it is, unless `schedule` is "default".
    """
    _, func = _choose(mod_or_func, func_name)
    executable = compiler.compile(func, target, schedule=schedule)
    return _timed(func, executable, dym_var_sample or {}, args, evaluator_config)


def _timed(
    func: PrimFunc,
    executable: Executable,
    sample: Mapping[str, int],
    args: Sequence[Any] | None,
    config: EvaluatorConfig | None,
) -> tuple[list[ArgumentInfo], float, float]:
    sizes = dict(sample) if args is None else _sizes_from(func, args, sample)
    for name in size_names(func.op):
        if name not in sizes:
            raise XtirError(f"{func.name} has the symbolic size {name}; give it a value in dym_var_sample")
    config = config or EvaluatorConfig()
    evaluate = executable.time_evaluator("main", None, config.number, config.repeat, config.min_repeat_ms)
    timing = evaluate(*on_device_of(executable, sample_arguments(func.op, sizes=sizes)))
    known = {var(a): const(sizes[name_of(a)]) for a in func.op.args if a.type == INDEX}
    return _infos(func, known), timing.median, timing.std


def dym_var_sample_str(sample: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in sample.items())


def _row(name: str, sizes: Mapping[str, int], weight: int, median: float, deviation: float) -> Row:
    figures = {
        "Time(us)": median * 1e6,
        "Std(us)": deviation * 1e6,
        "Weight": weight,
        "WxTime(ms)": weight * median * 1e3,
    }
    return {"PrimFunc": name, "InputInfo": dym_var_sample_str(sizes), **figures}


def print_results(
    bench_results: list[Row], sort_by: str | None = "WxTime(ms)", desc: bool | None = True
) -> list[Row]:
    """Sort the rows, and print them as a table."""
    rows = bench_results
    if not rows:
        return rows
    if sort_by is not None:
        if sort_by not in rows[0]:
            raise XtirError(f"sort_by is one of {', '.join(rows[0])}, not {sort_by!r}")
        rows.sort(key=lambda row: row[sort_by], reverse=bool(desc))
    table = [list(rows[0])]
    for row in rows:
        table.append([f"{value:.3f}" if isinstance(value, float) else str(value) for value in row.values()])
    widths = [max(map(len, column)) for column in zip(*table)]
    for line in table:
        print("  ".join(cell.rjust(width) for cell, width in zip(line, widths)))
    return rows


def benchmark_prim_func(
    mod_or_func: IRModule | PrimFunc,
    *,
    dym_var_sample_func: Sampler = default_dym_var_sample_func,
    args: Sequence[Any] | None = None,
    dym_var_dict: Mapping[str, str] | None = None,
    sample_number: int = 5,
    target: TargetLike | None = None,
    weight: int | None = 1,
    relax_func_name: str | None = None,
    prim_func_name: str | None = None,
    evaluator_config: EvaluatorConfig | None = None,
    sort_by: str | None = None,
    desc: bool | None = True,
    schedule: str | None = None,
) -> list[Row]:
    """Print a table with a row for each sample of the symbolic sizes, and return the rows."""
    name, func = _choose(mod_or_func, prim_func_name)
    executable = compiler.compile(func, target, schedule=schedule)
    rows: list[Row] = []
    for _ in range(sample_number):
        sample = dym_var_sample_func(dict(dym_var_dict or extract_func_info_from_prim_func(func)[1]))
        _, median, deviation = _timed(func, executable, sample, args, evaluator_config)
        row = _row(name, sample, weight or 1, median, deviation)
        if relax_func_name is not None:
            row = {"RelaxFunc": relax_func_name} | row
        rows.append(row)
    return print_results(rows, sort_by, desc)


class _Model:
    """A lowered module, and how often each public Relax function launches which kernel at which sizes."""

    def __init__(self, mod: IRModule, target: TargetLike | None = None) -> None:
        mod = IRModule.of(mod)
        with compiler.target_for(mod, target), PassContext(disabled_pass=[SpecializeSingleRows.name]):
            self.mod = LowerRelax()(mod)
        self.sizes: dict[str, dict[str, Var]] = {}
        self.calls: dict[str, Counter[tuple[str, tuple[Expr, ...]]]] = {}
        for name, host in self.mod.functions_items():
            if isinstance(host, HostPlan) and not function.is_private(host.op):
                sizes = signature_of(host.op).sizes
                self.sizes[name] = {size.value: size for size in sizes}
                found = launches(self.mod, host.op, [size.expr for size in sizes])
                self.calls[name] = Counter((op.callee.data, tuple(values)) for op, values in found)

    def infos(self, kernel: str, values: Sequence[Expr]) -> list[ArgumentInfo]:
        indices = (var(a) for a in self.mod[kernel].op.args if a.type == INDEX)
        return _infos(self.mod[kernel], dict(zip(indices, values)))


def benchmark_relax_func(
    mod: IRModule,
    relax_func: object = "main",
    sample_number: int = 2,
    dym_var_sample_func: Sampler = default_dym_var_sample_func,
    target: TargetLike | None = None,
    evaluator_config: EvaluatorConfig | None = None,
) -> list[list[Row]]:
    """For each sample of the sizes, print and return a table of the kernels, from the largest share on.

    They are scheduled as `xtir.compile` would.
    """
    model = _Model(mod, target)
    name = str(getattr(relax_func, "name_hint", relax_func))
    if name not in model.calls:
        raise XtirError(f"the module has no public Relax function {name!r}{did_you_mean(name, model.calls)}")

    @cache
    def compiled(kernel: str) -> Executable:
        func = model.mod[kernel]
        return compiler.compile(func, target, schedule="default" if function.is_private(func.op) else None)

    tables: list[list[Row]] = []
    for _ in range(sample_number):
        sample = dym_var_sample_func(dict.fromkeys(model.sizes[name], "int64"))
        for size in model.sizes[name]:
            if size not in sample:
                raise XtirError(f"dym_var_sample_func gives no value for {size}")
        known = {size: const(sample[key]) for key, size in model.sizes[name].items()}
        rows: list[Row] = []
        for (kernel, values), weight in model.calls[name].items():
            func = model.mod[kernel]
            sizes = {size: value.substitute(known).offset for size, value in zip(size_names(func.op), values)}
            _, median, deviation = _timed(func, compiled(kernel), sizes, None, evaluator_config)
            rows.append(_row(kernel, sample, weight, median, deviation))
        tables.append(print_results(rows, "WxTime(ms)", True))
    return tables


KernelCalls = dict[str, list[tuple[list[ArgumentInfo], int]]]
"""By kernel: its arguments, and the number of calls with those."""


def extract_all_func_info_from_relax(
    mod: IRModule,
) -> tuple[dict[str, KernelCalls], dict[str, dict[str, str]]]:
    """By Relax function: the calls of its kernels, and its symbolic sizes."""
    model = _Model(mod)
    found: dict[str, KernelCalls] = {name: {} for name in model.calls}
    for name, calls in model.calls.items():
        for (kernel, values), weight in calls.items():
            found[name].setdefault(kernel, []).append((model.infos(kernel, values), weight))
    return found, {name: dict.fromkeys(sizes, "int64") for name, sizes in model.sizes.items()}


def extract_prim_func(
    model_name: str,
    relax_func_name: str,
    prim_func_name: str,
    func: PrimFunc,
    *,
    func_args: Sequence[ArgumentInfo] | None = None,
    dym_var_dict: Mapping[str, str] | None = None,
    weight: int = 1,
    sample_number: int = 5,
    target: TargetLike | None = None,
) -> str:
    """A Python program that holds the function and benchmarks it with its default schedule."""
    options = {
        "args": func_args and list(func_args),
        "dym_var_dict": dym_var_dict and dict(dym_var_dict),
        "sample_number": sample_number,
        "target": target and str(Target(target)),
        "weight": weight,
        "relax_func_name": relax_func_name,
        "prim_func_name": prim_func_name,
        "schedule": "default",
    }
    source = [repr(f"{line}\n") for line in IRModule.of(func)["main"].script().split("\n")]
    lines = [
        "from xtir.s_tir.dlight.benchmark import benchmark_prim_func",
        "from xtir.script import from_source",
        "",
        f"MODEL_NAME = {model_name!r}",
        "SOURCE = (",
        *(f"    {line}" for line in source),
        ")",
        f"OPTIONS = {options!r}",
        "",
        'if __name__ == "__main__":',
        "    benchmark_prim_func(from_source(SOURCE), **OPTIONS)",
    ]
    return "\n".join(lines) + "\n"


def file_names(names: Sequence[str]) -> list[str]:
    """Distinct, and safe in any folder."""
    found: list[str] = []
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9_]", "_", name)[:100]
        while stem.lower() in map(str.lower, found):
            stem += f"_{len(found)}"
        found.append(stem)
    return found


def extract_from_relax(
    mod: IRModule, model_name: str, file_path: str | os.PathLike[str], target: TargetLike | None = None
) -> None:
    """Write a program of `extract_prim_func` into a folder, for each kernel of each Relax function."""
    model = _Model(mod, target)
    weights = Counter[tuple[str, str]]()
    for name, calls in model.calls.items():
        for (kernel, _), weight in calls.items():
            weights[name, kernel] += weight
    try:
        Path(file_path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise XtirError(f"cannot make the folder {file_path}: {error.strerror}") from None
    for stem, (name, kernel) in zip(file_names(["_".join(key) for key in weights]), weights):
        text = extract_prim_func(
            model_name, name, kernel, model.mod[kernel], weight=weights[name, kernel], target=target
        )
        write_whole(os.fspath(Path(file_path, f"{stem}.py")), text.encode())
