"""The functions of a schedule and what its handles stand for, and the way from one state to the next."""

from __future__ import annotations

import random
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from xtir.dialects import stir, tirx
from xtir.dialects.dominance import first_undominated
from xtir.dialects.errors import XtirError, did_you_mean, location_of
from xtir.dialects.function import verify_op
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import ancestors, clone, find, paused_gc, walk
from xtir.dialects.sched import SchedOp
from xtir.dialects.sched.arguments import PAYLOAD, REQUIRED
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import ASSUME_INDEPENDENT, CONCURRENT_KINDS, obstacle
from xtir.passes.gpu.launch_cooperating_threads import as_launched
from xtir.schedule.conflicts import carried_error
from xtir.schedule.errors import ScheduleError, describe
from xtir.schedule.primitives import PRIMITIVES
from xtir.schedule.step import Mark, Step, known_primitives, scope_of
from xtir.schedule.threads_by_hand import KernelsByHand
from xtir.schedule.views import flags_of
from xtir.script.module import IRModule, PrimFunc


@dataclass(frozen=True)
class Erased:
    """What is left of a handle whose block or loop is gone."""

    what: str
    by: str


@dataclass(frozen=True)
class Options:
    enable_check: bool = True
    verify: bool = False
    """Run every op's verifier after each step."""
    check_results: bool = False


@dataclass(frozen=True)
class State:
    """It never changes, and neither do its functions: schedules that are copies of each other share them."""

    mod: IRModule
    handles: Mapping[SSAValue, Operation | int | Mark | Erased] = field(default_factory=dict)

    def lookup(self, handle: SSAValue) -> Operation | int | Mark:
        found = self.handles.get(handle)
        if found is None:
            raise ScheduleError("got a handle that this schedule does not have")
        if isinstance(found, Erased):
            remedy = "Use the handles that this step returned, or ask for new ones with get_loops."
            raise ScheduleError(f"got a handle on {found.what}, which {found.by} removed", remedy=remedy)
        return found

    def function_named(self, name: str | None) -> FuncOp:
        """With no name, `main` or the only function."""
        names = list(self.mod.prim_funcs)
        name = name if name is not None else names[0] if len(names) == 1 else "main"
        if name not in names:
            raise ScheduleError(
                f"finds no function {name!r}{did_you_mean(name, names)}",
                remedy=f"Choose one of {', '.join(names)} with work_on or func_name." if names else "",
            )
        return self.mod[name].op

    def bound(self, op: SchedOp, results: list[Any]) -> State:
        return replace(self, handles={**self.handles, **dict(zip(op.results, results))})

    def call_text(self, op: SchedOp) -> str:
        """The step as a message shows it: `split(i, [None, 4])`."""

        def show(value: Any) -> str:
            found = self.handles.get(value, "?") if isinstance(value, SSAValue) else value
            if isinstance(found, list):
                return f"[{', '.join(map(show, found))}]"
            if isinstance(found, tirx.ForOp | Erased):
                return found.label if isinstance(found, tirx.ForOp) else found.what.partition(" ")[2]
            found = (
                found.label
                if isinstance(found, stir.BlockOp)
                else "root"
                if isinstance(found, FuncOp)
                else found
            )
            return f'"{found}"' if isinstance(found, str) else repr(found)

        arguments, parts = op.arguments, []
        for key, kind in op.PARAMETERS.items():
            if kind.default is REQUIRED and kind is not PAYLOAD:
                parts.append(show(arguments[key])[1:-1] if kind.variadic else show(arguments[key]))
        return f"{op.primitive()}({', '.join(parts)})"

    def apply(self, op: SchedOp, options: Options, generator: random.Random) -> tuple[State, Step]:
        """The state after `op`, whose results are not bound yet, and the finished step."""
        if type(op) not in PRIMITIVES and type(op) not in known_primitives().values():
            raise XtirError(f"{op.name} has no pattern; give it one with @primitive", op)
        try:
            with paused_gc():
                return self._apply(op, options, generator)
        except ScheduleError as error:
            error.message = f"{self.call_text(op)} {error.message}"
            error.args, error.location = (error.message,), location_of(op)
            if PRIMITIVES[type(op)].lists_loops:
                error.alternatives = lambda: self._loops_that_work(op, options)
            raise

    def _loops_that_work(self, op: SchedOp, options: Options) -> str:
        given = self.handles.get(handle := op.arguments["loop"])
        if not isinstance(given, tirx.ForOp):
            return ""
        scope, related = scope_of(given), "block" in op.arguments
        loops = [
            p for p in find(scope, tirx.ForOp) if related or p.is_ancestor(given) or given.is_ancestor(p)
        ]
        names: dict[str, list[str]] = {}
        for loop in (
            loop for loop in loops if scope_of(loop) is scope and loop is not given and loop.extent != 1
        ):
            with suppress(ScheduleError):
                replace(self, handles={**self.handles, handle: loop})._apply(op, options, random.Random(1))
                names.setdefault(describe([scope, *find(loop, stir.BlockOp)][-1]), []).append(loop.label)
        listing = "; ".join(f"{', '.join(labels)} around {block}" for block, labels in names.items())
        return listing and f"These loops would work: {listing}."

    def _target(self, op: SchedOp) -> FuncOp | None:
        """The function that the op's handles point into."""
        if any(map(PAYLOAD.accepts, op.operands)):
            return self.function_named(op.arguments.get("func_name"))
        targets = [self.lookup(handle) for handle in op.operands]
        functions = {[found, *ancestors(found)][-1] for found in targets if isinstance(found, Operation)}
        if len(functions) > 1:
            raise ScheduleError("got handles into different functions")
        return next((function for function in functions if isinstance(function, FuncOp)), None)

    def _apply(self, op: SchedOp, options: Options, generator: random.Random) -> tuple[State, Step]:
        original, copies = self._target(op), {}
        function = original if original is None or op.PURE else clone(original, ops=copies)

        def lookup(handle: SSAValue) -> Any:
            found = function if PAYLOAD.accepts(handle) else self.lookup(handle)
            return copies.get(found, found)

        step = Step(function or FuncOp("none", ((), ())), lookup, options.enable_check, generator)
        pattern = replace(PRIMITIVES[type(op)], step=step)
        by_hand = None
        if function is not None and function is not original and options.enable_check:
            by_hand = KernelsByHand(function)
        try:
            pattern.match_and_rewrite(op, PatternRewriter(InsertPoint.at_start(step.function.body.block)))
        except XtirError as error:
            raise (
                error if isinstance(error, ScheduleError) else ScheduleError(f"fails: {error.message}")
            ) from None
        if original is None or function is None or function is original:
            return self, step
        _check_scoping(function)
        if by_hand is not None:
            by_hand.check(op.primitive())
        if options.verify:
            verify_op(function)
            for block in find(function, stir.BlockOp):
                flags_of(block)
        if pattern.moves and options.enable_check:
            _check_concurrent_loops(function, {copy: old for old, copy in copies.items()})
        if options.check_results:
            _check_results(original, function)
        alive, handles = set(walk(function)), dict(self.handles)
        for handle, old in self.handles.items():
            if isinstance(old, Operation) and old in copies:
                new: Operation = step.successors.get(copies[old]) or copies[old]
                handles[handle] = new if new in alive else Erased(describe(old), self.call_text(op))
        mod = self.mod.with_functions({function.sym_name.data: PrimFunc(function)})
        return State(mod, handles), step


def _check_scoping(function: FuncOp) -> None:
    for init in find(function, stir.InitOp):
        earlier = takewhile(lambda op, init=init: op is not init, init.parent.ops if init.parent else ())
        if not all(isinstance(op, tirx.AllocOp | tirx.ViewOp | stir.OrderOp) for op in earlier):
            remedy = "Use decompose_reduction before blockize."
            raise ScheduleError("would put a statement before the init of its block", init, remedy=remedy)
    if (found := first_undominated(function)) is not None:
        raise ScheduleError(
            f"would use {name_of(found[1], 'a value')} where it is not defined",
            found[0],
            remedy="Allocate buffers at the top of their block, and pass loop variables to blocks as axes.",
        )


def _check_concurrent_loops(function: FuncOp, originals: Mapping[Operation, Operation]) -> None:
    """A parallel or vectorized loop that was proved independent must still be."""
    analysis = Analysis(function)
    for loop in find(function, tirx.ForOp):
        if loop.kind in CONCURRENT_KINDS and ASSUME_INDEPENDENT not in loop.attributes:
            found, old = obstacle(analysis, loop, privatize=True), originals.get(loop)
            if found and not (isinstance(old, tirx.ForOp) and obstacle(Analysis(old), old, privatize=True)):
                remedy = f"Choose a place outside loop {loop.label}, or leave that loop serial."
                raise carried_error(
                    f"would tie together the iterations of the {loop.kind} loop {loop.label}",
                    found,
                    loop,
                    remedy,
                )


def _check_results(before: FuncOp, after: FuncOp) -> None:
    from xtir.dialects.executor.samples import changed_result

    if before.function_type == after.function_type and (
        change := changed_result(as_launched(before), as_launched(after))
    ):
        raise ScheduleError("changes the result on seeded arguments", detail=f"After it, {change}.")
