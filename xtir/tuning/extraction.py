"""Finds the kernels that a module launches, and at which sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from xdsl.dialects.func import FuncOp

from xtir.dialects import function, plan
from xtir.dialects.dtypes import INDEX
from xtir.dialects.errors import XtirError
from xtir.dialects.executor.graphs import signature_of
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.indexed import var
from xtir.dialects.rewriting import find
from xtir.dialects.target import Target
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.kernels import IS_SCHEDULED
from xtir.passes.graph_pipeline import LowerRelax
from xtir.schedule.search.tasks import ExtractedTask, size_names
from xtir.script.module import HostPlan, IRModule

_DEEPEST_CALLS = 100


def _require_sizes(names: list[str], given: Mapping[str, int], owner: str) -> dict[str, int]:
    for name in (name for name in names if name not in given):
        remedy = f"give it with --size {name}=VALUE, or with sizes={{{name!r}: VALUE}}"
        raise XtirError(f"{owner} has the symbolic size {name}, and is tuned at one value of it; {remedy}")
    return {name: int(given[name]) for name in names}


def launches(
    mod: IRModule, host: FuncOp, sizes: list[Expr], depth: int = 0
) -> Iterator[tuple[plan.LaunchOp, list[Expr]]]:
    """Each launch of a kernel, with its sizes in terms of the plan's. Both sides of a branch count."""
    known: dict[Var, Expr] = dict(zip((var(a) for a in host.args if a.type == INDEX), sizes))
    analysis = Analysis(host)
    for op in find(host, plan.LaunchOp):
        own = [analysis.at(op).resolve(var(v).expr).substitute(known) for v in op.operands if v.type == INDEX]
        if not isinstance(callee := mod[op.callee.data], HostPlan):
            yield op, own
        elif depth < _DEEPEST_CALLS and callee.op is not host:
            yield from launches(mod, callee.op, own, depth + 1)


def extract(mod: IRModule, target: Target, sizes: Mapping[str, int]) -> list[ExtractedTask]:
    """The kernels that the public functions of a module run, but for those marked as scheduled."""
    found: dict[tuple[str, ...], ExtractedTask] = {}
    used: set[str] = set()
    for name, value in sizes.items():
        if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
            raise XtirError(f"the size {name} must be a whole number from 1 on, not {value!r}")

    def add(name: str, own: dict[str, int]) -> None:
        if not mod[name].attrs.get(IS_SCHEDULED):
            task = ExtractedTask(name, mod[name].without_attr("target"), target, own, 0)
            found.setdefault(task.key, task).weight += 1

    has_graphs = len(mod.prim_funcs) < len(mod.functions)
    mod = LowerRelax()(mod) if has_graphs else mod
    for name, func in mod.functions_items():
        if has_graphs and function.is_private(func.op):
            continue
        is_plan = isinstance(func, HostPlan)
        names = [size.value for size in signature_of(func.op).sizes] if is_plan else size_names(func.op)
        used.update(own := _require_sizes(names, sizes, name))
        if not is_plan:
            add(name, own)
        for op, values in launches(mod, func.op, list(map(const, own.values()))) if is_plan else ():
            if not (op.on_cpu and target.is_gpu) and not any(value.terms for value in values):
                add(op.callee.data, dict(zip(size_names(mod[op.callee.data].op), (v.offset for v in values))))
    for name in (name for name in sizes if name not in used):
        known = f"the sizes are {', '.join(sorted(used))}" if used else "the shapes are all constant"
        raise XtirError(f"there is no symbolic size {name!r}; {known}")
    return list(found.values())
