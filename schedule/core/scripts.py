"""Runs a transform script: steps of a schedule, among upstream's ops that match, repeat and include."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects import transform
from xdsl.dialects.builtin import DictionaryAttr, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.universe import Universe
from xdsl.utils.arg_spec import ArgSpec
from xdsl.utils.exceptions import DiagnosticException

from xtir.dialects import stir, tirx
from xtir.dialects.core import edits
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.function import is_kernel, verify_op
from xtir.dialects.kernels.rewriting import clone, find, walk
from xtir.dialects.sched import SchedOp
from xtir.dialects.sched.handles import Handle, SBlockRV, wrap
from xtir.dialects.sched.scripts import SUPPRESS, ForeachOp
from xtir.dialects.support.errors import XtirError, did_you_mean, location_of
from xtir.passes.manager.base import verify_after
from xtir.passes.manager.module import IRModule
from xtir.passes.manager.registry import get_all_passes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import child_blocks, loops_around, scope_of
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.core.trace import ENTRY, entry_of, rebuilt

_MOST_INCLUDES = 32
"""Inside each other."""


@dataclass(frozen=True)
class Symbol:
    """A function, or without a name the module. Unlike a block or a loop, it outlives a pass."""

    name: str | None = None


Target = Symbol | Handle
"""A handle of a script stands for any number of these."""


def _has_name(op: Operation, name: str) -> bool:
    """Blocks and loops also answer to the names of the ops that they were converted from."""
    if isinstance(op, stir.BlockOp) and name.startswith("linalg."):
        return re.fullmatch(rf"{re.escape(name.removeprefix('linalg.'))}\d*", op.label) is not None
    return op.name == name or (isinstance(op, tirx.ForOp) and name in ("scf.for", "affine.for"))


def _matches(match: transform.MatchOp, op: Operation) -> bool:
    if match.ops is not None and not any(_has_name(op, name.data) for name in match.ops):
        return False
    if match.interface is not None:
        is_loop_like = transform.MATCH_INTERFACES[match.interface.value.data] == "LoopLikeInterface"
        if not isinstance(op, tirx.ForOp if is_loop_like else stir.BlockOp):
            return False
    marks = {**op.properties, **op.attributes}
    return all(marks.get(key) == mark for key, mark in (match.op_attrs or DictionaryAttr({})).data.items())


def _pass_of(op: transform.ApplyRegisteredPassOp) -> ModulePass:
    name = op.pass_name.data
    known = Universe.get_multiverse().all_passes | get_all_passes()
    if name not in known or name == "apply-schedule":
        raise XtirError(f"a script cannot apply the pass {name!r}{did_you_mean(name, known)}", op)
    options = {key: from_attribute(value) for key, value in op.options.data.items()}
    lists = {key: tuple(value) if isinstance(value, list) else (value,) for key, value in options.items()}
    try:
        return known[name]().from_spec(ArgSpec(name, lists))
    except ValueError as error:
        raise XtirError(f"bad options for the pass {name}: {error}", op) from None


def _rows(op: Operation, columns: Sequence[Sequence[Target]]) -> list[tuple[Target, ...]]:
    """One target of each handle at a time. A handle on one target goes with all of the others."""
    counts = {len(column) for column in columns} - {1}
    if len(counts) > 1:
        listing = " and ".join(map(str, sorted(counts)))
        raise XtirError(f"{op.name} got handles on {listing} ops; they must stand for equally many", op)
    count = max(counts, default=1)
    return [tuple(column[number % len(column)] for column in columns) for number in range(count)]


class ScriptRun:
    """Rewrites `payload`. Its schedule starts with the first step, and anew after each pass."""

    def __init__(self, payload: ModuleOp, script: ModuleOp, context: Context) -> None:
        self.payload = payload
        self.context = context
        self.entry = entry_of(script)
        self.sequences = {op.sym_name.data: op for op in find(script, transform.NamedSequenceOp)}
        self.has_run_passes = False
        self._schedule: Schedule | None = None
        self._stale: set[Target] = set()
        self._including: list[Operation] = []

    @property
    def schedule(self) -> Schedule:
        if self._schedule is None:
            self._schedule = Schedule(IRModule.from_op(self.payload, skip_foreign=True), seed=1)
        return self._schedule

    def run(self) -> None:
        for sequence in self.sequences.values():
            verify_op(sequence)
        if len(self.entry.body.block.args) != 1:
            raise XtirError(f"@{ENTRY} takes one argument, which stands for the module", self.entry)
        self._block(self.entry.body.block, [[Symbol()]], {}, suppresses=False)
        self._write_back()

    def _write_back(self) -> None:
        if self._schedule is None:
            return
        mod = self._schedule.mod
        for function in [op for op in self.payload.ops if is_kernel(op)]:
            Emitter.before(function).add(clone(mod[function.sym_name.data].op))
            edits.erase(function)

    def _block(
        self,
        block: Block,
        arguments: Sequence[list[Target]],
        handles: dict[SSAValue, list[Target]],
        suppresses: bool,
    ) -> list[list[Target]]:
        """What the block yields. If it `suppresses` a refusal, that op's results stand for nothing."""
        handles.update(zip(block.args, arguments))
        for op in block.ops:
            operands = [handles[handle] for handle in op.operands]
            if isinstance(op, transform.YieldOp):
                return operands
            if any(target in self._stale for operand in operands for target in operand):
                raise XtirError(f"{op.name} got a handle from before a pass; match its op again", op)
            try:
                results = self._op(op, operands, handles)
            except ScheduleError:
                if not suppresses:
                    raise
                results = [[] for _ in op.results]
            handles.update(zip(op.results, results))
        return []

    def _op(
        self, op: Operation, operands: list[list[Target]], handles: dict[SSAValue, list[Target]]
    ) -> list[list[Target]]:
        match op:
            case SchedOp():
                return _joined(op, [self._step(op, row) for row in _rows(op, operands)])
            case ForeachOp():
                rounds = [[[target] for target in row] for row in _rows(op, operands)]
                return _joined(op, [self._block(op.body.block, each, handles, False) for each in rounds])
            case transform.IncludeOp():
                return self._include(op, operands)
            case transform.MatchOp():
                return [[found for target in operands[0] for found in self._match(op, target)]]
            case transform.ApplyRegisteredPassOp():
                self._apply_pass(op, operands[0])
                return operands
            case transform.SplitHandleOp():
                return _split(op, operands[0])
            case transform.MergeHandlesOp():
                merged = [target for operand in operands for target in operand]
                return [self._distinct(merged) if op.deduplicate else merged]
            case transform.CastOp():
                return operands
        raise XtirError(f"{op.name} is not a step of a schedule", op)

    def _distinct(self, targets: Sequence[Target]) -> list[Target]:
        found = {t if isinstance(t, Symbol) else self.schedule.op_of(t): t for t in targets}
        return list(found.values())

    def _step(self, op: SchedOp, row: Sequence[Target]) -> list[list[Target]]:
        sch = self.schedule
        given: dict[SSAValue, SSAValue] = {}
        changes: dict[str, object] = {}
        for handle, target in zip(op.operands, row):
            if isinstance(target, Handle):
                given[handle] = target.value
            elif "func_name" in op.PARAMETERS:
                given[handle] = sch.payload
                changes["func_name"] = op.arguments["func_name"] or target.name
            else:
                given[handle] = self._root(op, target).value
        try:
            step = rebuilt(op, given, **changes)
        except XtirError as error:
            raise XtirError(f"{op.name}: {error.message}", op) from None
        return [[wrap(result)] for result in sch.run(step).results]

    def _root(self, op: Operation, function: Symbol) -> SBlockRV:
        try:
            return self.schedule.get_sblock("root", function.name)
        except ScheduleError as error:
            raise XtirError(f"{op.name} {error.message.partition(' ')[2]}", op) from None

    def _include(self, op: transform.IncludeOp, operands: list[list[Target]]) -> list[list[Target]]:
        name = op.target.string_value()
        sequence = self.sequences.get(name)
        if sequence is None:
            raise XtirError(f"there is no sequence @{name}{did_you_mean(name, self.sequences)}", op)
        if sequence in self._including or len(self._including) == _MOST_INCLUDES:
            raise XtirError(f"@{name} includes itself, or is more than {_MOST_INCLUDES} includes deep", op)
        inputs, outputs = sequence.function_type.inputs, sequence.function_type.outputs
        if (len(inputs), len(outputs)) != (len(operands), len(op.results)):
            raise XtirError(f"@{name} takes {len(inputs)} handles and gives {len(outputs)}", op)
        mode = op.failure_propagation_mode
        self._including.append(sequence)
        try:
            return self._block(sequence.body.block, operands, {}, mode == SUPPRESS or "suppress" in str(mode))
        finally:
            self._including.pop()

    def _match(self, op: transform.MatchOp, target: Target) -> list[Target]:
        """Inner ops come before those around them, as upstream has it."""
        if op.filter_result_type is not None or op.filter_operand_types is not None:
            raise XtirError("blocks and loops have no types to filter by; match their attributes", op)
        if isinstance(target, Handle):
            return self._match_in(op, target)
        found: list[Target] = []
        for function in self.payload.ops:
            if not isinstance(function, FuncOp) or target.name not in (None, function.sym_name.data):
                continue
            own = Symbol(function.sym_name.data)
            if op.ops is None or list(op.ops) != [StringAttr(FuncOp.name)]:
                _require_converted(op, function)
                if is_kernel(function):
                    found += self._match_in(op, self._root(op, own))
            if _matches(op, function):
                found.append(own)
        return found

    def _match_in(self, match: transform.MatchOp, handle: Handle) -> list[Target]:
        try:
            root = self.schedule.op_of(handle)
        except ScheduleError as error:
            raise XtirError(f"{match.name} {error.message.partition(' ')[2]}", match) from None
        if not isinstance(root, Operation):
            raise XtirError(f"{match.name} looks in a function, a block or a loop", match)
        finder = _Finder(self.schedule, root, handle)
        found = [op for op in root.walk(region_first=True) if op is not root or not isinstance(op, FuncOp)]
        found = [op for op in found if _matches(match, op)]
        if match.ops is None:
            found = [op for op in found if isinstance(op, stir.BlockOp | tirx.ForOp)]
        return [finder.handle_of(op, match) for op in found]

    def _apply_pass(self, op: transform.ApplyRegisteredPassOp, targets: Sequence[Target]) -> None:
        step = _pass_of(op)
        if not all(isinstance(target, Symbol) for target in targets):
            raise XtirError("a pass runs on the module or on functions, and not on a block or a loop", op)
        self._write_back()
        if self._schedule is not None:
            self._stale.update(handle for inst in self._schedule.trace.insts for handle in inst.outputs)
        self._schedule = None
        self.has_run_passes = True
        wanted = {target.name for target in targets if isinstance(target, Symbol)}
        self._on_functions(
            None if None in wanted else wanted, lambda module: self._run_pass(step, module, op)
        )

    def _on_functions(self, names: set[str | None] | None, work: Callable[[ModuleOp], None]) -> None:
        """The work sees a module of these functions alone; with None, of all. It never sees the script."""
        chosen = [op for op in self.payload.ops if not find(op, transform.NamedSequenceOp)]
        if names is not None:
            chosen = [op for op in chosen if isinstance(op, FuncOp) and op.sym_name.data in names]
        if not chosen:
            return
        part = ModuleOp([op.clone() for op in chosen])
        work(part)
        place = Emitter.before(chosen[0])
        for op in list(part.ops):
            op.detach()
            place.add(op)
        for op in chosen:
            edits.erase(op)

    def _run_pass(self, step: ModulePass, module: ModuleOp, at: Operation) -> None:
        try:
            step.apply(self.context, module)
        except Exception as error:
            if isinstance(error, DiagnosticException) or type(step).__module__.startswith("xtir."):
                raise
            # xDSL's own passes refuse their input with exceptions of any class.
            raise XtirError(
                f"the pass {step.name} failed: {str(error) or type(error).__name__}", at
            ) from None
        verify_after(step.name, module)


def _require_converted(match: Operation, function: FuncOp) -> None:
    if any(op.dialect_name() == "linalg" for op in walk(function)):
        remedy = "apply the pass convert-linalg-to-stir first"
        raise XtirError(f"@{function.sym_name.data} has no blocks and loops to match yet; {remedy}", match)


def _joined(op: Operation, rounds: Sequence[Sequence[Sequence[Target]]]) -> list[list[Target]]:
    return [[target for results in rounds for target in results[number]] for number in range(len(op.results))]


def _split(op: transform.SplitHandleOp, targets: list[Target]) -> list[list[Target]]:
    count = len(op.results)
    parts = [targets[number : number + 1] for number in range(count)]
    if len(targets) > count and op.overflow_result is not None and 0 <= op.overflow_result.value.data < count:
        parts[op.overflow_result.value.data] += targets[count:]
        return parts
    may_be_short = not op.fail_on_payload_too_small or (not targets and op.pass_through_empty_handle)
    if len(targets) > count or (len(targets) < count and not may_be_short):
        error = ScheduleError(f"{op.name} expects a handle on {count} ops, and got one on {len(targets)}")
        error.location = location_of(op)
        raise error
    return parts


class _Finder:
    """Reaches ops by steps of the schedule, so that its trace can be replayed."""

    def __init__(self, sch: Schedule, root: Operation, handle: Handle) -> None:
        self.sch = sch
        self.root = root
        self.known: dict[Operation, Handle] = {root: handle}

    def handle_of(self, op: Operation, match: Operation) -> Any:
        if op in self.known:
            return self.known[op]
        if isinstance(op, stir.BlockOp):
            outer = scope_of(op) if self.root.is_ancestor(scope_of(op)) else self.root
            self.known.update(
                zip(child_blocks(outer), self.sch.get_child_blocks(self.handle_of(outer, match)))
            )
        elif isinstance(op, tirx.ForOp) and (blocks := child_blocks(op)):
            self.known.update(
                zip(loops_around(blocks[0]), self.sch.get_loops(self.handle_of(blocks[0], match)))
            )
        else:
            what = describe(op) if isinstance(op, tirx.ForOp) else op.name
            raise XtirError(
                f"a handle stands for a function, a block or a loop around one, and not for {what}", match
            )
        return self.known[op]
