"""`xtir run --profile`: each kernel's time, beside the least that this machine would need for its work."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.backends.runtime.executable import Executable
from xtir.dialects import function, plan
from xtir.dialects.dtypes import INDEX
from xtir.dialects.errors import XtirError
from xtir.dialects.index import Var, const
from xtir.dialects.indexed import var
from xtir.passes.analysis.kernels import fingerprint
from xtir.script.module import IRModule
from xtir.tools.flops import count_bytes, count_flops
from xtir.tools.timing import duration, report

_NOTABLE_SHARE = 0.1


@dataclass
class Work:
    """Of all the launches of one kernel in one call."""

    launches: int = 0
    flops: int = 0
    bytes: int = 0
    weights: int = 0
    """The bytes of constants, which are not in `bytes`."""

    def add(self, kernel: FuncOp, sizes: Mapping[Var, int], constants: set[int] | None = None) -> Work:
        self.launches, self.flops = self.launches + 1, self.flops + (count_flops(kernel, sizes) or 0)
        for number, size in count_bytes(kernel, sizes).items():
            self.weights += size * (number in (constants or ()))
            self.bytes += size * (number not in (constants or ()))
        return self


def work_of_model(mod: IRModule, name: str, sizes: Mapping[str, int]) -> dict[str, Work]:
    """By the name under which each distinct kernel is compiled, for the current target."""
    from xtir.passes.executor import signature_of
    from xtir.passes.graph_pipeline import LowerRelax
    from xtir.tuning.extraction import launches

    mod, first, found = LowerRelax()(mod), dict[tuple[str, bool], str](), dict[str, Work]()
    names = {
        key: first.setdefault((fingerprint(func.op), function.is_private(func.op)), key)
        for key, func in mod.prim_funcs.items()
    }
    for op, values in launches(
        mod, mod[name].op, [const(sizes[s.value]) for s in signature_of(mod[name].op).sizes]
    ):
        kernel = mod[op.callee.data].op
        known = dict(zip((var(a) for a in kernel.args if a.type == INDEX), (v.offset for v in values)))
        buffers = ((n, v) for n, v in enumerate(op.operands) if v.type != INDEX)
        constants = {n for n, v in buffers if isinstance(plan.memory_of(v).owner, plan.ConstantOp)}
        found.setdefault(names[op.callee.data], Work()).add(kernel, known, constants)
    return found


def report_profile(executable: Executable, work: Mapping[str, Work] | None = None) -> None:
    """From the slowest kernel on. An artifact has no `work`, and so no ceilings."""
    from xtir.tools import ceilings

    if executable.device is not None:
        raise XtirError("--profile is for CPUs; a GPU's kernels show in Nsight under their names")
    if not (rows := [row for row in executable.profile() if row.calls]):
        raise XtirError("--profile found no timers; compile an artifact with --config tirx.instrument_lwp")
    totals = {row.function: row.seconds for row in rows if row.label == "total"}
    whole, target = sum(totals.values()) or sum(row.seconds for row in rows) or 1, executable.binary.target
    weights = sum(own.weights for own in (work or {}).values())
    if work:
        far = f", and {ceilings.bandwidth(target, weights) / 1e9:.0f} GB/s for the weights" * bool(weights)
        report("ceiling", f"{ceilings.peak_flops(target) / 1e9:.0f} GFLOP/s{far}")

    def figures(own: Work, seconds: float) -> str:
        seconds, computing = max(seconds * own.launches, 1e-12), own.flops / ceilings.peak_flops(target)
        moving = own.bytes / ceilings.bandwidth(target, own.bytes // own.launches)
        moving += own.weights and own.weights / ceilings.bandwidth(target, weights)
        least, limit = max((computing, "FMA"), (moving, "memory"))
        rates = f"{own.flops / seconds / 1e9:8.1f} {(own.bytes + own.weights) / seconds / 1e9:6.1f}"
        return f"{rates} {least / seconds:4.0%} {limit:6}"

    heads = f"{'GFLOP/s':>8} {'GB/s':>6} {'of ceiling':11}" if work else ""
    report(
        "profile",
        f"{'share':>5} {'each':>10} {'runs':>7} {heads}  (threads add up their times in inner loops)",
    )
    for row in sorted(rows, key=lambda row: -totals.get(row.function, 0)):
        number, _, rest = row.label.partition(" ")
        what, each, own = row.function, row.seconds / row.calls, (work or {}).get(row.function)
        if row.label != "total":
            what, own = "  " * (number.count(".") + 1) + (rest or number), None
        if row.label == "total" or totals.get(row.function, whole) >= _NOTABLE_SHARE * whole:
            cells = figures(own, each) if own else " " * len(heads)
            report("", f"{row.seconds / whole:5.0%} {duration(each):>10} {row.calls:7} {cells}  {what}")
