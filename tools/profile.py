"""`xtir run --profile`: each kernel's time, beside the least that this machine would need for its work."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.timers import Profile
from xtir.dialects import plan
from xtir.dialects.core.indexed import var
from xtir.dialects.executor.graphs import signature_of
from xtir.dialects.index import Var, const
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import clone
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.errors import REMARK_LOGS, XtirError
from xtir.dialects.support.target import Target
from xtir.passes.analysis.kernels import fingerprint
from xtir.passes.graph_pipeline import LowerRelax
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.passes.pipeline import LowerSTir
from xtir.schedule.dlight.apply import ApplyTargetRules
from xtir.tools import ceilings
from xtir.tools.flops import count_bytes, count_flops
from xtir.tools.reports import duration, report
from xtir.tuning.extraction import launches

_NOTABLE_SHARE = 0.1
_REMARKED_SHARE = 0.02
_REMARKED_SECONDS = 1e-5


@dataclass
class Work:
    """Of all the launches of one kernel in one call."""

    launches: int = 0
    flops: int = 0
    bytes: int = 0
    weights: int = 0
    """The bytes of constants, which are not in `bytes`."""
    unscheduled: FuncOp | None = None
    """The kernel, if the default rules schedule it."""

    def add(self, kernel: FuncOp, sizes: Mapping[Var, int], constants: Container[int] = ()) -> Work:
        """Count one launch. `constants` has the numbers of the arguments that are weights."""
        self.launches += 1
        self.flops += count_flops(kernel, sizes) or 0
        for number, size in count_bytes(kernel, sizes).items():
            if number in constants:
                self.weights += size
            else:
                self.bytes += size
        return self


def _compiled_names(mod: IRModule) -> dict[str, str]:
    """Equal kernels are compiled once, under the name of the first."""
    first: dict[tuple[str, bool], str] = {}
    names: dict[str, str] = {}
    for name, func in mod.prim_funcs.items():
        names[name] = first.setdefault((fingerprint(func.op), function.is_private(func.op)), name)
    return names


def work_of_model(mod: IRModule, name: str, sizes: Mapping[str, int]) -> dict[str, Work]:
    """By the name under which each distinct kernel is compiled, for the current target."""
    mod = LowerRelax()(mod)
    names = _compiled_names(mod)
    host = mod[name].op
    found: dict[str, Work] = {}
    for op, values in launches(mod, host, [const(sizes[size.value]) for size in signature_of(host).sizes]):
        if any(value.terms for value in values):  # they depend on data
            continue
        kernel = mod[op.callee.data].op
        kernel_sizes = [var(argument) for argument in kernel.args if argument.type == INDEX]
        known = {size: value.offset for size, value in zip(kernel_sizes, values)}
        constants = {
            number
            for number, operand in enumerate(op.operands)
            if operand.type != INDEX and isinstance(plan.memory_of(operand).owner, plan.ConstantOp)
        }
        found.setdefault(names[op.callee.data], Work(unscheduled=kernel)).add(kernel, known, constants)
    return found


def _report_ceilings(target: Target, all_weights: int) -> None:
    text = f"{ceilings.peak_flops(target) / 1e9:.0f} GFLOP/s"
    if all_weights:
        text += f", and {ceilings.bandwidth(target, all_weights) / 1e9:.0f} GB/s for the weights"
    report("ceiling", text)


def _figures(work: Work, seconds_each: float, target: Target, all_weights: int) -> str:
    seconds = max(seconds_each * work.launches, 1e-12)
    computing = work.flops / ceilings.peak_flops(target)
    moving = work.bytes / ceilings.bandwidth(target, work.bytes // work.launches)
    if work.weights:
        moving += work.weights / ceilings.bandwidth(target, all_weights)
    least, limit = max((computing, "FMA"), (moving, "memory"))
    rates = f"{work.flops / seconds / 1e9:8.1f} {(work.bytes + work.weights) / seconds / 1e9:6.1f}"
    return f"{rates} {least / seconds:4.0%} {limit:6}"


def _remarks(kernel: FuncOp, target: Target) -> list[str]:
    """What the rules and the lowering say of it. It is scheduled anew, as its code may be from the cache."""
    with target, REMARK_LOGS.entered([]) as log:
        LowerSTir()(ApplyTargetRules()(IRModule.of(PrimFunc(clone(kernel)))))
    return list(dict.fromkeys(log))


def _title(row: Profile) -> str:
    """The name of a kernel; or a loop, indented by the depth of its number, such as "1.2"."""
    if row.label == "total":
        return row.function
    number, _, rest = row.label.partition(" ")
    return "  " * (number.count(".") + 1) + (rest or number)


def report_profile(executable: Executable, work: Mapping[str, Work]) -> None:
    """From the slowest kernel on. An artifact has no `work`, and so no ceilings."""
    if executable.device is not None:
        raise XtirError("--profile is for CPUs; a GPU's kernels show in Nsight under their names")
    rows = [row for row in executable.profile() if row.calls]
    if not rows:
        raise XtirError("--profile found no timers; compile an artifact with --config tirx.instrument_lwp")
    totals = {row.function: row.seconds for row in rows if row.label == "total"}
    whole = sum(totals.values()) or sum(row.seconds for row in rows) or 1
    target = executable.binary.target
    all_weights = sum(own.weights for own in work.values())
    heads = ""
    if work:
        _report_ceilings(target, all_weights)
        heads = f"{'GFLOP/s':>8} {'GB/s':>6} {'of ceiling':11}"
    note = "(threads add up their times in inner loops)"
    report("profile", f"{'share':>5} {'each':>10} {'runs':>7} {heads}  {note}")
    for row in sorted(rows, key=lambda row: -totals.get(row.function, 0)):
        is_kernel = row.label == "total"
        if not is_kernel and totals.get(row.function, whole) < _NOTABLE_SHARE * whole:
            continue
        each = row.seconds / row.calls
        cells = " " * len(heads)
        if is_kernel and row.function in work:
            cells = _figures(work[row.function], each, target, all_weights)
        report("", f"{row.seconds / whole:5.0%} {duration(each):>10} {row.calls:7} {cells}  {_title(row)}")
        is_large = row.seconds >= _REMARKED_SHARE * whole and each >= _REMARKED_SECONDS
        if is_kernel and is_large and (kernel := work.get(row.function, Work()).unscheduled):
            for text in _remarks(kernel, target):
                report("", f"{'note:':>24} {text}")
