"""The record of a schedule: `sched` ops that can be printed, stored and replayed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from xdsl.dialects import transform
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue

from xtir.dialects import ir, sched
from xtir.dialects.errors import XtirError, did_you_mean
from xtir.dialects.function import verify_op
from xtir.dialects.sched import SchedOp
from xtir.dialects.sched.arguments import PAYLOAD, REQUIRED, map_leaves
from xtir.dialects.sched.handles import wrap
from xtir.dialects.sched.index_map import IndexMap
from xtir.schedule.core.step import known_primitives
from xtir.script.highlighting import show

if TYPE_CHECKING:
    from xtir.schedule.core.schedule import Schedule

ENTRY = "__transform_main"
JSON_FORMAT, JSON_VERSION = "xtir.trace", 1
_PREFIXES = {"sched.block": "b", "sched.loop": "l", "sched.int": "v"}
_PYTHON_NAMES = {"get_block": "get_sblock"}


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
    def inputs(self) -> list[Any]:
        """The handles that it takes."""
        return [wrap(handle) for handle in self.op.operands if not PAYLOAD.accepts(handle)]

    @property
    def attrs(self) -> list[Any]:
        """The arguments that hold no handle, other than its decision."""
        leaves: dict[str, list[Any]] = {key: [] for key in self.op.arguments if key != "decision"}
        for key, found in leaves.items():
            map_leaves(self.op.arguments[key], found.append)
        return [
            self.op.arguments[k]
            for k, found in leaves.items()
            if not any(isinstance(v, SSAValue) for v in found)
        ]

    @property
    def outputs(self) -> list[Any]:
        return [wrap(handle) for handle in self.op.results]


def rebuilt(op: SchedOp, handles: dict[SSAValue, SSAValue], **changes: Any) -> SchedOp:
    """A copy of `op` on other handles; `handles` receives its results."""
    arguments = map_leaves(
        op.arguments | changes, lambda v: handles.get(v, v) if isinstance(v, SSAValue) else v
    )
    copy = op.get(arguments, len(op.results))
    copy.location = op.location
    handles.update(zip(op.results, copy.results))
    return copy


class _Python(str):
    """Text that stands for itself inside the repr of a list."""

    def __repr__(self) -> str:
        return str(self)


class Trace:
    """The steps of a schedule. A sampling step holds its decision."""

    def __init__(
        self, insts: Iterable[Instruction] = (), decisions: Mapping[Instruction, Any] | None = None
    ) -> None:
        self.ops: list[SchedOp] = []
        self._renamed: dict[SSAValue, SSAValue] = {}
        for inst in insts:
            self.append(
                inst, None if decisions is None else decisions.get(inst), keep_decision=decisions is None
            )

    @staticmethod
    def of(ops: Iterable[SchedOp]) -> Trace:
        return Trace(map(Instruction, ops))

    @property
    def insts(self) -> list[Instruction]:
        return [Instruction(op) for op in self.ops]

    @property
    def decisions(self) -> dict[Instruction, Any]:
        return {inst: d for inst in self.insts if (d := self.get_decision(inst)) is not None}

    def get_decision(self, inst: Instruction) -> Any:
        return inst.op.arguments.get("decision")

    def append(self, inst: Instruction, decision: Any = None, *, keep_decision: bool = True) -> None:
        op, changes = inst.op, {}
        if "decision" in op.PARAMETERS and (decision is not None or not keep_decision):
            changes = {} if decision == op.arguments["decision"] else {"decision": decision}
        stale = self._renamed and any(handle in self._renamed for handle in op.operands)
        self.ops.append(rebuilt(op, self._renamed, **changes) if changes or stale else op)

    def pop(self) -> Instruction | None:
        return Instruction(self.ops.pop()) if self.ops else None

    def _steps(self, remove_postproc: bool) -> list[SchedOp]:
        ends = [n for n, op in enumerate(self.ops) if remove_postproc and op.primitive() == "enter_postproc"]
        return self.ops[: ends[0]] if ends else self.ops

    def with_decision(self, inst: Instruction, decision: Any, remove_postproc: bool = False) -> Trace:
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

    def apply_to_schedule(
        self,
        sch: Schedule,
        remove_postproc: bool = False,
        decision_provider: Callable[..., Any] | None = None,
    ) -> None:
        """Replay the steps. If one is refused, `sch` stays as it was.

        `decision_provider(inst, inputs, attrs, decision)` gives each sampling step its decision, or None to
        draw.
        """
        handles: dict[SSAValue, SSAValue] = {}
        with sch.transaction():
            for op in self._steps(remove_postproc):
                handles.update({handle: sch.payload for handle in op.operands if PAYLOAD.accepts(handle)})
                copy, inst = rebuilt(op, handles), Instruction(op)
                if decision_provider is not None and "decision" in op.PARAMETERS:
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
        names, lines = self._names(), []

        def leaf(value: Any) -> Any:
            if isinstance(value, float) and not math.isfinite(value):
                return _Python(f'float("{value}")')
            return _Python(names[value]) if isinstance(value, SSAValue) else value

        for op in self._steps(remove_postproc):
            parts = []
            for key, kind in op.PARAMETERS.items():
                if kind is not PAYLOAD and (kind.default is REQUIRED or op.arguments[key] != kind.default):
                    value = map_leaves(op.arguments[key], leaf)
                    if key == "gen_new_ranges":
                        value = _Python(f"IndexMap.from_text({op.arguments[key].mlir()!r})")
                    parts += map(repr, value) if kind.variadic else [f"{key}={value!r}"]
            results = ", ".join(names[result] for result in op.results) + "," * (
                op.MANY and len(op.results) == 1
            )
            method = _PYTHON_NAMES.get(op.primitive(), op.primitive())
            lines.append(f"{results and results + ' = '}sch.{method}({', '.join(parts)})")
        return lines

    def __repr__(self) -> str:
        body = "\n".join(f"    {line}" for line in self.as_python() or ["pass"])
        imports = "# from xtir import s_tir\n" + "# from xtir.tirx import IndexMap\n" * ("IndexMap" in body)
        return f"{imports}def apply_trace(sch: s_tir.Schedule) -> None:\n{body}"

    def show(self, style: str | None = None, black_format: bool = False) -> None:
        show(str(self), style)

    def as_module(self, remove_postproc: bool = False) -> ModuleOp:
        """A new module that holds the steps as a `transform.named_sequence`."""
        body, names = Block(arg_types=[transform.AnyOpType()]), self._names()
        body.args[0].name_hint = "f"
        handles: dict[SSAValue, SSAValue] = {
            h: body.args[0] for op in self.ops for h in op.operands if PAYLOAD.accepts(h)
        }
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
        found = [
            op
            for op in module.walk()
            if isinstance(op, transform.NamedSequenceOp) and op.sym_name.data == ENTRY
        ]
        if len(found) != 1:
            raise XtirError(
                f"expected one transform.named_sequence @{ENTRY}, found {len(found)}",
                module.body.block.first_op,
            )
        verify_op(found[0])
        ops = [op for op in found[0].body.ops if not isinstance(op, transform.YieldOp)]
        for op in (op for op in ops if not isinstance(op, SchedOp)):
            raise XtirError(f"{op.name} is not a step of a schedule", op)
        return Trace.of(op for op in ops if isinstance(op, SchedOp))

    def as_json(self, remove_postproc: bool = False) -> dict[str, Any]:
        """Plain data for `json.dump`. Handles, maps, dicts and floats that JSON lacks are tagged objects."""
        names = self._names()

        def plain(value: Any) -> Any:
            match value:
                case list():
                    return [plain(item) for item in value]
                case dict():
                    return {"dict": {key: plain(item) for key, item in value.items()}}
                case SSAValue():
                    return {"handle": names.get(value, "f")}
                case IndexMap():
                    return {"map": value.mlir()}
            return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value

        steps = [
            {
                "op": op.primitive(),
                "arguments": {k: plain(v) for k, v in op.arguments.items() if v != op.PARAMETERS[k].default},
                "results": [names[result] for result in op.results],
            }
            for op in self._steps(remove_postproc)
        ]
        return {"format": JSON_FORMAT, "version": JSON_VERSION, "steps": steps}

    @staticmethod
    def from_json(json_obj: Any) -> Trace:
        if not isinstance(json_obj, Mapping) or json_obj.get("format") != JSON_FORMAT:
            raise XtirError(f'this is not a trace: it lacks "format": "{JSON_FORMAT}"')
        if (version := json_obj.get("version")) != JSON_VERSION:
            raise XtirError(
                f"the trace has version {version}, and this xtir reads up to {JSON_VERSION}; upgrade xtir"
            )
        handles, ops = {"f": new_payload()}, []
        tags: dict[str, Callable[[Any], Any]] = {
            "dict": lambda entries: {key: value(item) for key, item in entries.items()},
            "handle": handles.__getitem__,
            "map": IndexMap.from_text,
            "float": float,
        }

        def value(data: Any) -> Any:
            if isinstance(data, Mapping):
                ((tag, content),) = data.items()
                return tags[tag](content)
            return (
                [value(item) for item in data]
                if isinstance(data, Sequence) and not isinstance(data, str)
                else data
            )

        try:
            for step in json_obj["steps"]:
                kind = sched.OPS.get(step["op"]) or known_primitives()[step["op"]]
                ops.append(kind.get(tags["dict"](step["arguments"]), len(step["results"])))
                handles.update(zip(step["results"], ops[-1].results))
        except (AttributeError, KeyError, TypeError, ValueError, XtirError) as error:
            raise XtirError(f"step {len(ops) + 1} of the trace is malformed: {error}") from None
        return Trace.of(ops)

    @staticmethod
    def apply_json_to_schedule(json_obj: Any, sch: Schedule) -> None:
        Trace.from_json(json_obj).apply_to_schedule(sch)
