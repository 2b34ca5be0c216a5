"""The base of the passes on Relax graphs, and the module as they see it."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from xtir.dialects import edits, function, relax
from xtir.dialects.emitter import Emitter
from xtir.dialects.names import fresh_name, name_of, set_name
from xtir.dialects.relax.calls import find_callee, functions_of
from xtir.dialects.rewriting import erase, find, replace_value
from xtir.dialects.target import Target
from xtir.dialects.traits import CallsSymbol
from xtir.passes.analysis.kernels import fingerprint
from xtir.passes.infrastructure import NamedPass


class Graphs:
    """The functions of a module, by name."""

    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.functions = functions_of(module)
        self._added: dict[str, str] = {}

    @property
    def graphs(self) -> list[relax.FuncOp]:
        return [op for op in self.functions.values() if isinstance(op, relax.FuncOp)]

    def callee(self, call: relax.AnyCall) -> Any:
        return find_callee(call, self.functions)

    def add(self, op: FuncOp | relax.FuncOp, before: Operation) -> str:
        """Put a function in the module, under a free name that is like its own."""
        op.sym_name = StringAttr(name := fresh_name(op.sym_name.data, self.functions))
        self.module.body.block.insert_op_before(op, before)
        edits.notify_inserted(op)
        self.functions[name] = op
        return name

    def add_kernel(self, op: FuncOp, before: Operation) -> str:
        """As `add`, unless an equal kernel has been added."""
        if (key := fingerprint(op)) not in self._added:
            self._added[key] = self.add(op, before)
        return self._added[key]

    def remove_unused(self, entries: list[str] | None = None) -> None:
        """Remove the private functions that no public one, and none of `entries`, leads to."""
        used = [
            name
            for name, op in self.functions.items()
            if name in (entries or ()) or not function.is_private(op)
        ]
        for name in used:
            if name in self.functions and not function.is_primitive(op := self.functions[name]):
                callees = dict.fromkeys(call.callee.data for call in find(op, CallsSymbol))
                used += [callee for callee in callees if callee not in used]
        for name in set(self.functions).difference(used):
            erase(self.functions.pop(name))


def is_constant(value: SSAValue) -> bool:
    """Whether it is a constant, or is computed from constants alone."""
    pending, seen = [value.owner], set[object]()
    for op in pending:
        if not isinstance(op, relax.ConstantOp | relax.OperatorOp | relax.CallTIROp):
            return False
        pending += [] if op in seen else [operand.owner for operand in op.operands]
        seen.add(op)
    return any(isinstance(op, relax.ConstantOp) for op in seen)


def retype(kernel: FuncOp, number: int, type: Attribute) -> None:
    """Give an argument of a kernel another type."""
    old = kernel.args[number]
    new = edits.insert_argument(kernel.body.block, number, type)
    set_name(new, name_of(old))
    replace_value(old, new)
    edits.erase_argument(old)
    function.update_signature(kernel)


def replace(old: Operation, *new: Operation) -> None:
    """Put ops in the place of `old`. The last gives its result, and they all get its position."""
    emitter = Emitter.before(old)
    for op in new:
        op.location = old.location
        emitter.add(op)
    new[-1].results[0].name_hint = old.results[0].name_hint
    replace_value(old.results[0], new[-1].results[0])
    erase(old)


@dataclass(frozen=True)
class GraphPass(NamedPass):
    """A pass on the Relax functions of a module, which may add and remove functions."""

    @abstractmethod
    def run(self, graphs: Graphs) -> None:
        """Rewrite the module in place."""

    def rewrite(self, module: ModuleOp) -> None:
        self.run(Graphs(module))


@dataclass(frozen=True)
class AdrenoPass(GraphPass):
    """A graph pass that the default pipeline runs only for an Adreno."""

    def applies(self, module: ModuleOp) -> bool:
        target = Target.current()
        return target is not None and target.is_adreno


@dataclass(frozen=True)
class CPUPass(GraphPass):
    """A graph pass that only CPUs gain from. `target` defaults to the current one, and then to this host."""

    target: str | None = None

    @abstractmethod
    def run_for(self, graphs: Graphs, target: Target) -> None: ...

    def run(self, graphs: Graphs) -> None:
        if not (target := Target(self.target or Target.current() or "llvm")).is_gpu:
            self.run_for(graphs, target)
