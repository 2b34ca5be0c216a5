"""The functions of a schedule, what its handles stand for, and the steps so far."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import edits
from xtir.dialects.kernels.rewriting import paused_gc, walk
from xtir.dialects.sched import SchedOp
from xtir.dialects.sched.arguments import PAYLOAD, REQUIRED
from xtir.dialects.support.errors import XtirError, did_you_mean, location_of
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.schedule.core.applying import (
    Checks,
    Targets,
    apply_edit,
    apply_in_place,
    apply_query,
    loops_that_would_work,
)
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.step import PRIMITIVES, Referent, Step, known_primitives
from xtir.schedule.core.versions import Version

KeyT = TypeVar("KeyT")
ValueT = TypeVar("ValueT")


@dataclass(frozen=True)
class Erased:
    """What is left of a handle whose block or loop is gone."""

    what: str
    by: str


class _Identity:
    """A block, a loop or a number through all versions. The handles on one op share it."""


class State:
    """Each change is logged while a transaction is open, so that it can be taken back."""

    def __init__(self, mod: IRModule) -> None:
        self.steps: list[SchedOp] = []
        self._original = mod
        self._versions = {name: Version.of(func.op, shared=True) for name, func in mod.prim_funcs.items()}
        self._identity_of_handle: dict[SSAValue, _Identity] = {}
        self._identities_of_op: dict[Operation, tuple[_Identity, ...]] = {}
        self._targets: dict[_Identity, Referent | Erased] = {}
        self._log: list[tuple[dict[Any, Any], object, object]] | None = None
        self._unseen: set[Operation] = set()
        """The statements made since an op was last handed out. A step may mark them without a copy."""

    def _set(self, table: dict[KeyT, ValueT], key: KeyT, value: ValueT | None) -> None:
        """None removes the entry."""
        if self._log is not None:
            self._log.append((table, key, table.get(key)))
        _store(table, key, value)

    @contextmanager
    def transaction(self, *, keep: bool = True) -> Iterator[None]:
        """The changes inside are taken back if it ends in an exception, and also without `keep`."""
        outer = self._log
        log = [] if outer is None else outer
        self._log = log
        changes = len(log)
        steps = len(self.steps)
        finished = False
        try:
            yield
            finished = True
        finally:
            if not (finished and keep):
                del self.steps[steps:]
                self._take_back(log, changes)
            self._log = outer

    def _take_back(self, log: list[tuple[dict[Any, Any], Any, object]], length: int) -> None:
        names: set[str] = set()
        while len(log) > length:
            table, key, old = log.pop()
            _store(table, key, old)
            if table is self._versions:
                names.add(key)
        for name in names:
            version = self._versions[name]
            if version.function.linked is version.statements:
                continue
            if version.function.shared:
                copies: dict[Operation, Operation] = {}
                self._set(self._versions, name, Version.of(version.copy(copies), shared=False))
                for old_op, new_op in copies.items():
                    self._hand_over(old_op, new_op)
            else:
                version.function.restore(version.statements)

    def _share(self) -> None:
        self._unseen.clear()
        for version in self._versions.values():
            version.function.shared = True

    def module(self) -> IRModule:
        """The module as it is now. The next step on one of its functions has to copy all of that."""
        self._share()
        changed = {
            name: PrimFunc(version.function.op)
            for name, version in self._versions.items()
            if version.function.op is not self._original[name].op
        }
        return self._original.with_functions(changed)

    def fork(self) -> State:
        self._share()
        other = copy.copy(self)
        other.steps = list(self.steps)
        other._versions = dict(self._versions)
        other._identity_of_handle = dict(self._identity_of_handle)
        other._identities_of_op = dict(self._identities_of_op)
        other._targets = dict(self._targets)
        other._log = None
        other._unseen = set()
        return other

    def adopt(
        self, function: FuncOp, steps: list[SchedOp], targets: Mapping[SSAValue, Referent | Erased]
    ) -> None:
        """Go to the state that `steps` lead to, which the caller has worked out. Other handles are lost."""
        for handle in list(self._identity_of_handle):
            self.forget(handle)
        self._set(self._versions, function.sym_name.data, Version.of(function, shared=False))
        self.steps += steps
        for handle, target in targets.items():
            self.bind(handle, target)

    def replace(self, old: FuncOp, new: FuncOp, successors: Mapping[Operation, Operation]) -> None:
        """Go on with another function, which no step has made."""
        self._set(self._versions, old.sym_name.data, Version.of(new, shared=True))
        for op in walk(old):
            if op in self._identities_of_op:
                self._hand_over(op, successors.get(op) or Erased(describe(op), "replace"))

    def peek(self, handle: SSAValue) -> Referent | Erased | None:
        identity = self._identity_of_handle.get(handle)
        return None if identity is None else self._targets[identity]

    def lookup(self, handle: SSAValue) -> Referent:
        found = self.peek(handle)
        if found is None:
            raise ScheduleError("got a handle that this schedule does not have")
        if isinstance(found, Erased):
            remedy = "Use the handles that this step returned, or ask for new ones with get_loops."
            raise ScheduleError(f"got a handle on {found.what}, which {found.by} removed", remedy=remedy)
        return found

    def hand_out(self, handle: SSAValue) -> Referent:
        """As `lookup`, for a caller who counts on the op never to change."""
        self._unseen.clear()
        return self.lookup(handle)

    def forget(self, handle: SSAValue) -> None:
        self._set(self._identity_of_handle, handle, None)

    def bind(self, handle: SSAValue, target: Referent | Erased) -> None:
        if isinstance(target, Operation) and target in self._identities_of_op:
            identity = self._identities_of_op[target][0]
        else:
            identity = _Identity()
            self._set(self._targets, identity, target)
            if isinstance(target, Operation):
                self._set(self._identities_of_op, target, (identity,))
        self._set(self._identity_of_handle, handle, identity)

    def _hand_over(self, old: Operation, new: Operation | Erased) -> None:
        """Make the handles on `old` stand for `new`."""
        identities = self._identities_of_op.get(old)
        if identities is None:
            return
        self._set(self._identities_of_op, old, None)
        for identity in identities:
            self._set(self._targets, identity, new)
        if isinstance(new, Operation):
            self._set(self._identities_of_op, new, (*self._identities_of_op.get(new, ()), *identities))

    @property
    def has_one_function(self) -> bool:
        return len(self._original.functions) == 1

    def function_name(self, name: str | None) -> str:
        """With no name, `main` or the only function."""
        names = self._versions.keys()
        if name is None:
            name = next(iter(names)) if len(names) == 1 else "main"
        if name not in names:
            remedy = f"Choose one of {', '.join(names)} with work_on or func_name." if names else ""
            raise ScheduleError(f"finds no function {name!r}{did_you_mean(name, names)}", remedy=remedy)
        return name

    def _shown(self, value: object) -> str:
        if isinstance(value, SSAValue):
            target = self.peek(value)
            value = "?" if target is None else target
        match value:
            case list():
                return f"[{', '.join(map(self._shown, value))}]"
            case tirx.ForOp():
                return value.label
            case stir.BlockOp():
                return f'"{value.label}"'
            case FuncOp():
                return '"root"'
            case Erased():
                return value.what.partition(" ")[2]
            case str():
                return f'"{value}"'
        return repr(value)

    def call_text(self, op: SchedOp) -> str:
        """The step as a message shows it: `split(i, [None, 4])`."""
        arguments = op.arguments
        parts: list[str] = []
        for key, kind in op.PARAMETERS.items():
            if kind.variadic:
                parts += map(self._shown, arguments[key] or ())
            elif kind.default is REQUIRED and kind is not PAYLOAD:
                parts.append(self._shown(arguments[key]))
        return f"{op.primitive()}({', '.join(parts)})"

    def run(self, op: SchedOp, checks: Checks, generator: random.Random) -> SchedOp:
        """Apply an op. The one that is returned and recorded has its decision and all its results."""
        if type(op) not in PRIMITIVES and type(op) not in known_primitives().values():
            raise XtirError(f"{op.name} has no pattern; give it one with @primitive", op)
        try:
            with paused_gc():
                step = self._apply(op, checks, generator)
        except ScheduleError as error:
            self._unseen.clear()  # the error holds ops, and words its message from them later
            error.message = f"{self.call_text(op)} {error.message}"
            error.args = (error.message,)
            error.location = location_of(op)
            raise
        assert step.results is not None
        if step.decision is not None:
            location = op.location
            op = op.get(op.arguments | {"decision": step.decision}, len(step.results))
            op.location = location
        elif len(op.results) != len(step.results):
            op = op.with_results(len(step.results))
        for handle, target in zip(op.results, step.results):
            self.bind(handle, target)
        self.steps.append(op)
        return op

    def situation(self, op: SchedOp) -> tuple[Version, Targets] | None:
        """The function that a step would work on, and what its handles stand for."""
        try:
            name, targets = self._resolve(op)
        except ScheduleError:
            return None
        return None if name is None else (self._versions[name], targets)

    def _resolve(self, op: SchedOp) -> tuple[str | None, Targets]:
        """The name of the function that the op's handles point into, and what each stands for."""
        targets: dict[SSAValue, Referent] = {}
        for handle in op.operands:
            if PAYLOAD.accepts(handle):
                name = self.function_name(op.arguments.get("func_name"))
                targets[handle] = self._versions[name].function.op
            else:
                targets[handle] = self.lookup(handle)
        functions = {edits.outermost(target) for target in targets.values() if isinstance(target, Operation)}
        if len(functions) > 1:
            raise ScheduleError("got handles into different functions")
        if not functions:
            return None, targets
        (function,) = functions
        assert isinstance(function, FuncOp)
        return function.sym_name.data, targets

    def _apply(self, op: SchedOp, checks: Checks, generator: random.Random) -> Step:
        name, targets = self._resolve(op)
        if name is None or op.PURE:
            version = None if name is None else self._versions[name]
            step = apply_query(op, version, targets, checks, generator)
            _require_result_count(step)
            return step
        version = self._versions[name]
        try:
            step = self._mark_in_place(op, version, targets, checks, generator)
            if step is not None:
                return step
            step, draft = apply_edit(op, version, targets, checks, generator)
        except ScheduleError as error:
            if PRIMITIVES[type(op)].lists_loops:
                error.alternatives = partial(loops_that_would_work, op, version, targets, checks)
            raise
        try:
            _require_result_count(step)
        except ScheduleError:
            draft.abandon()
            raise
        self._unseen.update(draft.changed())
        self._set(self._versions, name, draft.commit())
        self._follow(step, draft.copies)
        return step

    def _mark_in_place(
        self, op: SchedOp, version: Version, targets: Targets, checks: Checks, generator: random.Random
    ) -> Step | None:
        """None, unless the step only marks an op that no one outside has seen."""
        if not PRIMITIVES[type(op)].only_marks or checks.verify or checks.check_results:
            return None
        marked = targets[op.operands[0]]
        if not isinstance(marked, Operation):
            return None
        statement = version.function.statement_of(marked)
        if statement is None or statement not in self._unseen:
            return None
        with self.transaction():
            self._set(vars(marked), "properties", dict(marked.properties))
            self._set(vars(marked), "attributes", dict(marked.attributes))
            return apply_in_place(op, version, statement, targets, checks, generator)

    def _follow(self, step: Step, copies: Mapping[Operation, Operation]) -> None:
        """Move the handles from the ops that a step has copied to what has become of the copies."""
        fates: dict[Operation, Operation | Erased] = {}
        for old, new in copies.items():
            if old in self._identities_of_op:
                successor = step.successors.get(new, new)
                if edits.outermost(successor) is step.function:
                    fates[old] = successor
                else:
                    fates[old] = Erased(describe(old), self.call_text(step.op))
        for old, fate in fates.items():
            self._hand_over(old, fate)


def _store(table: dict[KeyT, ValueT], key: KeyT, value: ValueT | None) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value


def _require_result_count(step: Step) -> None:
    """An op from a script says how many handles it expects."""
    expected = len(step.op.results)
    found = len(step.results or ())
    if expected not in (0, found):
        raise ScheduleError(f"gives {found} handles, not {expected}")
