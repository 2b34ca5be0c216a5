"""The record of a schedule: `sched` ops that can be printed, stored and replayed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from xdsl.dialects import transform
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue

from xtir.dialects import ir, sched
from xtir.dialects.kernels.function import verify_op
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.sched import SchedOp
from xtir.dialects.sched.arguments import PAYLOAD, REQUIRED, leaves, map_leaves
from xtir.dialects.sched.handles import Handle, wrap
from xtir.dialects.sched.index_map import IndexMap
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.highlighting import show
from xtir.schedule.core.step import known_primitives

ENTRY = "__transform_main"
JSON_FORMAT = "xtir.trace"
JSON_VERSION = 1
_PREFIXES = {"sched.block": "b", "sched.loop": "l", "sched.int": "v"}
_PYTHON_NAMES = {"get_block": "get_sblock"}


Decision = int | list[int] | None
"""What a sampling step has drawn, if it has."""


class StepRunner(Protocol):
    """What a trace needs of a `Schedule`."""

    payload: SSAValue

    def transaction(self) -> AbstractContextManager[None]: ...

    def run(self, op: SchedOp) -> SchedOp: ...


def entry_of(script: ModuleOp) -> transform.NamedSequenceOp:
    found = [op for op in find(script, transform.NamedSequenceOp) if op.sym_name.data == ENTRY]
    if len(found) != 1:
        problem = f"expected one transform.named_sequence @{ENTRY}, found {len(found)}"
        raise XtirError(problem, script.body.block.first_op)
    return found[0]


def new_payload() -> SSAValue:
    """A stand-in for the argument of the sequence: the module that is being scheduled."""
    return Block(arg_types=[transform.AnyOpType()]).args[0]


@dataclass(frozen=True)
class InstructionKind:
    """A primitive, under TVM's name for it, such as "Split"."""

    name: str
    op: type[SchedOp]

    @property
    def is_pure(self) -> bool:
        return self.op.PURE

    @staticmethod
    def get(name: str) -> InstructionKind:
        known = {kind.name: kind for kind in map(_kind_of, (sched.OPS | known_primitives()).values())}
        if name not in known:
            raise XtirError(f"there is no instruction {name!r}{did_you_mean(str(name), known)}")
        return known[name]


@cache
def _kind_of(op: type[SchedOp]) -> InstructionKind:
    name = _PYTHON_NAMES.get(op.primitive(), op.primitive()).title().replace("_", "")
    return InstructionKind(name.replace("Sblock", "SBlock").replace("Rfactor", "RFactor"), op)


@dataclass(frozen=True)
class Instruction:
    """A view of one `sched` op."""

    op: SchedOp

    @property
    def kind(self) -> InstructionKind:
        return _kind_of(type(self.op))

    @property
    def inputs(self) -> list[Handle]:
        """The handles that it takes."""
        return [wrap(handle) for handle in self.op.operands if not PAYLOAD.accepts(handle)]

    @property
    def attrs(self) -> list[object]:
        """The arguments that hold no handle, other than its decision."""
        found: list[object] = []
        for key, value in self.op.arguments.items():
            if key != "decision" and not any(isinstance(leaf, SSAValue) for leaf in leaves(value)):
                found.append(value)
        return found

    @property
    def outputs(self) -> list[Handle]:
        return [wrap(handle) for handle in self.op.results]


def rebuilt(op: SchedOp, handles: dict[SSAValue, SSAValue], **changes: object) -> SchedOp:
    """A copy of `op` on other handles; `handles` receives its results."""

    def renamed(value: object) -> object:
        return handles.get(value, value) if isinstance(value, SSAValue) else value

    copy = op.get(map_leaves(op.arguments | changes, renamed), len(op.results))
    copy.location = op.location
    handles.update(zip(op.results, copy.results))
    return copy


def _python_call(op: SchedOp, names: Mapping[SSAValue, str]) -> str:
    def leaf(value: object) -> object:
        if isinstance(value, float) and not math.isfinite(value):
            return _Python(f'float("{value}")')
        if isinstance(value, SSAValue):
            return _Python(names[value])
        return value

    arguments = op.arguments
    parts: list[str] = []
    for key, kind in op.PARAMETERS.items():
        value = arguments[key]
        if kind is PAYLOAD or (kind.default is not REQUIRED and value == kind.default):
            continue
        if key == "gen_new_ranges":  # as a function it would be taken to give ranges, and not their ends
            parts.append(f"{key}=IndexMap.from_text({value.mlir()!r})")
        elif kind.variadic:
            parts += map(repr, map_leaves(value, leaf))
        else:
            parts.append(f"{key}={map_leaves(value, leaf)!r}")
    call = f"sch.{_PYTHON_NAMES.get(op.primitive(), op.primitive())}({', '.join(parts)})"
    if not op.results:
        return call
    results = ", ".join(names[result] for result in op.results)
    if op.MANY and len(op.results) == 1:
        results += ","
    return f"{results} = {call}"


def _to_json(value: object, names: Mapping[SSAValue, str]) -> object:
    match value:
        case list():
            return [_to_json(item, names) for item in value]
        case dict():
            return {"dict": {key: _to_json(item, names) for key, item in value.items()}}
        case SSAValue():
            return {"handle": names.get(value, "f")}
        case IndexMap():
            return {"map": value.mlir()}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
    return value


def _from_json(data: object, handles: Mapping[str, SSAValue]) -> object:
    if isinstance(data, Sequence) and not isinstance(data, str):
        return [_from_json(item, handles) for item in data]
    if not isinstance(data, Mapping):
        return data
    ((tag, content),) = data.items()
    match tag:
        case "dict":
            return {key: _from_json(item, handles) for key, item in content.items()}
        case "handle":
            return handles[content]
        case "map":
            return IndexMap.from_text(content)
        case "float":
            return float(content)
    raise KeyError(tag)


class _Python(str):
    """Text that stands for itself inside the repr of a list."""

    def __repr__(self) -> str:
        return str(self)


class Trace:
    """The steps of a schedule. A sampling step holds its decision."""

    def __init__(
        self, insts: Iterable[Instruction] = (), decisions: Mapping[Instruction, Decision] | None = None
    ) -> None:
        self.ops: list[SchedOp] = []
        self._renamed: dict[SSAValue, SSAValue] = {}
        for inst in insts:
            if decisions is None:
                self.append(inst)
            else:
                self.append(inst, decisions.get(inst), keep_decision=False)

    @staticmethod
    def of(ops: Iterable[SchedOp]) -> Trace:
        return Trace(map(Instruction, ops))

    @property
    def insts(self) -> list[Instruction]:
        return [Instruction(op) for op in self.ops]

    @property
    def decisions(self) -> dict[Instruction, Decision]:
        found = {inst: self.get_decision(inst) for inst in self.insts}
        return {inst: decision for inst, decision in found.items() if decision is not None}

    def get_decision(self, inst: Instruction) -> Decision:
        return inst.op.arguments.get("decision")

    def append(self, inst: Instruction, decision: Decision = None, *, keep_decision: bool = True) -> None:
        op = inst.op
        decides = "decision" in op.PARAMETERS and (decision is not None or not keep_decision)
        if decides and decision != op.arguments["decision"]:
            op = rebuilt(op, self._renamed, decision=decision)
        elif self._renamed and any(handle in self._renamed for handle in op.operands):
            op = rebuilt(op, self._renamed)
        self.ops.append(op)

    def pop(self) -> Instruction | None:
        return Instruction(self.ops.pop()) if self.ops else None

    def _steps(self, remove_postproc: bool) -> list[SchedOp]:
        if not remove_postproc:
            return self.ops
        return list(itertools.takewhile(lambda op: op.primitive() != "enter_postproc", self.ops))

    def with_decision(self, inst: Instruction, decision: Decision, remove_postproc: bool = False) -> Trace:
        """A trace in which one sampling step decides otherwise."""
        if inst.op not in self.ops or "decision" not in inst.op.PARAMETERS:
            raise XtirError("with_decision needs a sampling instruction of this trace")
        return Trace(map(Instruction, self._steps(remove_postproc)), self.decisions | {inst: decision})

    def simplified(self, remove_postproc: bool = False) -> Trace:
        """Without the getters and samples whose results no step uses."""
        kept: list[SchedOp] = []
        used: set[SSAValue] = set()
        for op in reversed(self._steps(remove_postproc)):
            if not op.PURE or op.RESULT is None or not used.isdisjoint(op.results):
                kept.append(op)
                used.update(op.operands)
        return Trace.of(reversed(kept))

    def _payloads(self, payload: SSAValue) -> dict[SSAValue, SSAValue]:
        """From each stand-in for the module that a step takes, to another."""
        return {handle: payload for op in self.ops for handle in op.operands if PAYLOAD.accepts(handle)}

    def apply_to_schedule(
        self,
        sch: StepRunner,
        remove_postproc: bool = False,
        decision_provider: Callable[[Instruction, list[Handle], list[object], Decision], Decision]
        | None = None,
    ) -> None:
        """Replay the steps. If one is refused, `sch` stays as it was.

        `decision_provider(inst, inputs, attrs, decision)` gives each sampling step its decision, or None to
        draw.
        """
        handles = self._payloads(sch.payload)
        with sch.transaction():
            for op in self._steps(remove_postproc):
                copy = rebuilt(op, handles)
                if decision_provider is not None and "decision" in op.PARAMETERS:
                    inst = Instruction(op)
                    decision = decision_provider(
                        inst, Instruction(copy).inputs, inst.attrs, self.get_decision(inst)
                    )
                    copy = rebuilt(op, handles, decision=decision)
                handles.update(zip(op.results, sch.run(copy).results))

    def _names(self) -> dict[SSAValue, str]:
        results = [result for op in self.ops for result in op.results]
        return {result: f"{_PREFIXES[result.type.name]}{number}" for number, result in enumerate(results)}

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        """A Python statement for each step, on a schedule named `sch`."""
        names = self._names()
        return [_python_call(op, names) for op in self._steps(remove_postproc)]

    def __repr__(self) -> str:
        statements = self.as_python() or ["pass"]
        lines = ["# from xtir import s_tir"]
        if any("IndexMap" in statement for statement in statements):
            lines.append("# from xtir.tirx import IndexMap")
        lines.append("def apply_trace(sch: s_tir.Schedule) -> None:")
        lines += [f"    {statement}" for statement in statements]
        return "\n".join(lines)

    def show(self, style: str | None = None, black_format: bool = False) -> None:
        show(str(self), style)

    def as_module(self, remove_postproc: bool = False) -> ModuleOp:
        """A new module that holds the steps as a `transform.named_sequence`."""
        names = self._names()
        body = Block(arg_types=[transform.AnyOpType()])
        body.args[0].name_hint = "f"
        handles = self._payloads(body.args[0])
        for op in self._steps(remove_postproc):
            body.add_op(rebuilt(op, handles))
            for result in op.results:
                handles[result].name_hint = names[result]
        body.add_op(transform.YieldOp())
        return ModuleOp([ir.InfoOp({}), transform.NamedSequenceOp(ENTRY, (body.arg_types, ()), Region(body))])

    def as_script(self, remove_postproc: bool = False) -> str:
        """The transform script, which `xtir-opt -p apply-schedule` and `xtir run --schedule` replay."""
        return f"{self.as_module(remove_postproc)!s}\n"

    @staticmethod
    def from_module(module: ModuleOp) -> Trace:
        """The steps of the sequence `@__transform_main`."""
        entry = entry_of(module)
        verify_op(entry)
        steps: list[SchedOp] = []
        for op in entry.body.ops:
            if isinstance(op, SchedOp):
                steps.append(op)
            elif not isinstance(op, transform.YieldOp):
                raise XtirError(
                    f"a trace has only steps, and no {op.name}; run this script with apply-schedule", op
                )
        return Trace.of(steps)

    def as_json(self, remove_postproc: bool = False) -> dict[str, Any]:
        """Plain data for `json.dump`. Handles, maps, dicts and floats that JSON lacks are tagged objects."""
        names = self._names()
        steps: list[object] = []
        for op in self._steps(remove_postproc):
            given = {key: value for key, value in op.arguments.items() if value != op.PARAMETERS[key].default}
            arguments = {key: _to_json(value, names) for key, value in given.items()}
            results = [names[result] for result in op.results]
            steps.append({"op": op.primitive(), "arguments": arguments, "results": results})
        return {"format": JSON_FORMAT, "version": JSON_VERSION, "steps": steps}

    @staticmethod
    def from_json(json_obj: object) -> Trace:
        if not isinstance(json_obj, Mapping) or json_obj.get("format") != JSON_FORMAT:
            raise XtirError(f'this is not a trace: it lacks "format": "{JSON_FORMAT}"')
        version = json_obj.get("version")
        if version != JSON_VERSION:
            raise XtirError(
                f"the trace has version {version}, and this xtir reads up to {JSON_VERSION}; upgrade xtir"
            )
        handles = {"f": new_payload()}
        ops: list[SchedOp] = []
        try:
            for step in json_obj["steps"]:
                kind = sched.OPS.get(step["op"]) or known_primitives()[step["op"]]
                arguments = {key: _from_json(data, handles) for key, data in step["arguments"].items()}
                op = kind.get(arguments, len(step["results"]))
                handles.update(zip(step["results"], op.results))
                ops.append(op)
        except (AttributeError, KeyError, TypeError, ValueError, XtirError) as error:
            raise XtirError(f"step {len(ops) + 1} of the trace is malformed: {error}") from None
        return Trace.of(ops)

    @staticmethod
    def apply_json_to_schedule(json_obj: object, sch: StepRunner) -> None:
        Trace.from_json(json_obj).apply_to_schedule(sch)
