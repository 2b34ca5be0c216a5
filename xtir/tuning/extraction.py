"""Finds the kernels that a module launches, and at which sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from xtir.dialects import plan, tirx
from xtir.dialects.core.indexed import var
from xtir.dialects.executor.graphs import signature_of
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import ancestors, find
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.kernels import IS_SCHEDULED
from xtir.passes.graph_pipeline import LowerRelax
from xtir.passes.manager.module import HostPlan, IRModule
from xtir.schedule.search.tasks import ExtractedTask, size_names

_DEEPEST_CALLS = 100


def _require_sizes(names: list[str], given: Mapping[str, int], owner: str) -> dict[str, int]:
    for name in names:
        if name not in given:
            remedy = f"give it with --size {name}=VALUE, or with sizes={{{name!r}: VALUE}}"
            raise XtirError(
                f"{owner} has the symbolic size {name}, and is tuned at one value of it; {remedy}"
            )
    return {name: int(given[name]) for name in names}


def _is_ruled_out(op: Operation, analysis: Analysis, known: Mapping[Var, Expr]) -> bool:
    """Whether the sizes decide a branch around it the other way."""
    for branch in ancestors(op):
        if isinstance(branch, tirx.IfOp) and isinstance(test := branch.condition.owner, tirx.TestOp):
            values = [analysis.at(branch).resolve(expr).substitute(known) for expr in test.exprs]
            is_decided = not any(value.terms for value in values)
            if is_decided and all(value.offset >= 0 for value in values) != branch.then_body.is_ancestor(op):
                return True
    return False


def launches(
    mod: IRModule, host: FuncOp, sizes: list[Expr], depth: int = 0
) -> Iterator[tuple[plan.LaunchOp, list[Expr]]]:
    """Each launch of a kernel, with its sizes in terms of the plan's. Any branch that may run counts."""
    known = dict(zip((var(argument) for argument in host.args if argument.type == INDEX), sizes))
    analysis = Analysis(host)
    for op in find(host, plan.LaunchOp):
        if _is_ruled_out(op, analysis, known):
            continue
        passed = [var(operand).expr for operand in op.operands if operand.type == INDEX]
        own = [analysis.at(op).resolve(size).substitute(known) for size in passed]
        callee = mod[op.callee.data]
        if not isinstance(callee, HostPlan):
            yield op, own
        elif depth < _DEEPEST_CALLS and callee.op is not host:
            yield from launches(mod, callee.op, own, depth + 1)


def _kernels_of_plan(
    mod: IRModule, host: FuncOp, sizes: Mapping[str, int], target: Target
) -> Iterator[tuple[str, dict[str, int]]]:
    """The name and the sizes of each launch on the target whose sizes do not depend on data."""
    for op, values in launches(mod, host, [const(value) for value in sizes.values()]):
        if (op.on_cpu and target.is_gpu) or any(value.terms for value in values):
            continue
        name = op.callee.data
        yield name, {size: value.offset for size, value in zip(size_names(mod[name].op), values)}


def _require_used(sizes: Mapping[str, int], used: set[str]) -> None:
    for name in sizes:
        if name not in used:
            if used:
                known = f"the sizes are {', '.join(sorted(used))}"
            else:
                known = "the shapes are all constant"
            raise XtirError(f"there is no symbolic size {name!r}; {known}")


def extract(mod: IRModule, target: Target, sizes: Mapping[str, int]) -> list[ExtractedTask]:
    """The kernels that the public functions of a module run, but for those marked as scheduled."""
    for name, value in sizes.items():
        if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
            raise XtirError(f"the size {name} must be a whole number from 1 on, not {value!r}")
    target = target.resolved()  # a task is the same in any process
    has_graphs = len(mod.prim_funcs) < len(mod.functions)
    if has_graphs:
        mod = LowerRelax()(mod)
    runs: list[tuple[str, dict[str, int]]] = []
    used: set[str] = set()
    for name, func in mod.functions_items():
        if has_graphs and function.is_private(func.op):
            continue
        if isinstance(func, HostPlan):
            own = _require_sizes([size.value for size in signature_of(func.op).sizes], sizes, name)
            runs += _kernels_of_plan(mod, func.op, own, target)
        else:
            own = _require_sizes(size_names(func.op), sizes, name)
            runs.append((name, own))
        used.update(own)
    _require_used(sizes, used)

    found: dict[tuple[str, ...], ExtractedTask] = {}
    for name, own in runs:
        if not mod[name].attrs.get(IS_SCHEDULED):
            task = ExtractedTask(name, mod[name].without_attr("target"), target, own, weight=0)
            found.setdefault(task.key, task).weight += 1
    return list(found.values())
