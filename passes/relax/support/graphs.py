"""The base of the passes on Relax graphs, and the module as they see it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.dialects import relax, stir
from xtir.dialects.core import edits
from xtir.dialects.core.indexed import var
from xtir.dialects.core.traits import CallsSymbol
from xtir.dialects.index import ONE
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, erase, find, replace_value, substitute, walk
from xtir.dialects.relax.calls import AnyFunction, Binding, find_callee, functions_of
from xtir.dialects.support.dtypes import INDEX, DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of, set_name
from xtir.dialects.support.target import Target
from xtir.passes.analysis.kernels import may_fail
from xtir.passes.manager.base import NamedPass

Places = list[tuple[function.Parameter, int]]


def _structure(kernel: FuncOp) -> Hashable:
    """A key that equal kernels share. Names and positions count only if an error would show them."""
    shows_names = may_fail(kernel)
    numbers: dict[SSAValue, int] = {}
    found: list[Hashable] = []
    for op in walk(kernel):
        properties = dict(op.properties)
        if op is kernel:
            del properties["sym_name"]
        elif not shows_names and isinstance(op, stir.BlockOp):
            del properties["name"]
        defined: list[SSAValue] = [*op.results]
        for region in op.regions:
            defined += region.block.args
            found.append(len(region.block.ops))
        for value in defined:
            numbers[value] = len(numbers)
        found += [type(op), tuple([numbers[operand] for operand in op.operands]), tuple(op.result_types)]
        found += [tuple(properties.items()), tuple(op.attributes.items())]
        if shows_names:
            found += [op.location, tuple([value.name_hint for value in defined])]
    return tuple(found)


class Graphs:
    """The functions of a module, by name. It remembers facts of kernels, so a pass changes only copies."""

    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.functions = functions_of(module)
        self._added: dict[Hashable, list[str]] = {}
        self._suffixes: dict[str, int] = {}
        self._bindings: dict[Hashable, Binding] = {}
        self._places: dict[Hashable, Places] = {}

    @property
    def graphs(self) -> list[relax.FuncOp]:
        return [op for op in self.functions.values() if isinstance(op, relax.FuncOp)]

    def callee(self, call: relax.AnyCall) -> AnyFunction:
        return find_callee(call, self.functions)

    def kernel(self, call: relax.CallTIROp) -> FuncOp:
        callee = self.callee(call)
        if not isinstance(callee, FuncOp):
            raise XtirError(f"{call.callee.data} is not a PrimFunc; call it directly", call)
        return callee

    def _call_key(self, call: relax.CallTIROp) -> Hashable:
        return self.kernel(call), tuple(call.operand_types), call.result.type, call.stored

    def binding(self, call: relax.CallTIROp) -> Binding:
        key = self._call_key(call)
        found = self._bindings.get(key)
        if found is None:
            found = self._bindings[key] = call.bind(self.kernel(call))
        return found

    def places(self, call: relax.CallTIROp) -> Places:
        """As `CallTIROp.placed`."""
        key = self._call_key(call)
        found = self._places.get(key)
        if found is None:
            found = self._places[key] = call.placed(self.kernel(call))
        return found

    def _free_name(self, hint: str) -> str:
        suffix = self._suffixes.get(hint, 0)
        while (name := f"{hint}{suffix or ''}") in self.functions:
            suffix += 1
        self._suffixes[hint] = suffix
        return name

    def add(self, op: AnyFunction, before: Operation) -> str:
        """Put a function in the module, under a free name that is like its own."""
        name = self._free_name(op.sym_name.data)
        op.sym_name = StringAttr(name)
        self.module.body.block.insert_op_before(op, before)
        edits.notify_inserted(op)
        self.functions[name] = op
        return name

    def add_kernel(self, op: FuncOp, before: Operation) -> str:
        """As `add`, unless an equal kernel has been added."""
        names = self._added.setdefault(_structure(op), [])
        if not names:
            names.append(self.add(op, before))
        return names[0]

    def remove_unused(self, entries: Sequence[str] = ()) -> None:
        """Remove the private functions that no public one, and none of `entries`, leads to."""
        pending = [name for name, op in self.functions.items() if not function.is_private(op)]
        pending += entries
        used: set[str] = set()
        while pending:
            name = pending.pop()
            if name in used or name not in self.functions:
                continue
            used.add(name)
            if not function.is_primitive(self.functions[name]):
                pending += [call.callee.data for call in find(self.functions[name], CallsSymbol)]
        for name in self.functions.keys() - used:
            erase(self.functions.pop(name))


def without_number(name: str) -> str:
    """The name that a function would have if it were the only one of its kind."""
    return name.rstrip("0123456789")


def blocks_of(root: Operation) -> list[Block]:
    return [region.block for op in walk(root) for region in op.regions]


class Constness:
    """Tells whether values are constants, or are computed from constants alone. It keeps its answers."""

    def __init__(self) -> None:
        self._reads_data: dict[SSAValue, bool] = {}
        self._reads_constant: set[SSAValue] = set()

    def __call__(self, value: SSAValue) -> bool:
        pending = [value]
        while pending:
            waiting = self._decide(pending[-1])
            if waiting is None:
                pending.pop()
            else:
                pending.append(waiting)
        return not self._reads_data[value] and value in self._reads_constant

    def _decide(self, value: SSAValue) -> SSAValue | None:
        """Note what `value` reads, or else give the operand that has to be decided first."""
        op = value.owner
        if not isinstance(op, relax.ConstantOp | relax.OperatorOp | relax.CallTIROp | relax.ItemOp):
            self._reads_data[value] = True
            return None
        if any(self._reads_data.get(operand) for operand in op.operands):
            self._reads_data[value] = True
            return None
        for operand in op.operands:
            if operand not in self._reads_data:
                return operand
        self._reads_data[value] = False
        if isinstance(op, relax.ConstantOp) or not self._reads_constant.isdisjoint(op.operands):
            self._reads_constant.add(value)
        return None


def emit_constant(emitter: Emitter, values: NDArray[Any] | np.generic) -> SSAValue:
    return emitter.value(relax.ConstantOp.get(relax.Array.copy_of(np.asarray(values))))


def erase_unused_constant(value: SSAValue) -> None:
    if value.first_use is None and isinstance(value.owner, relax.ConstantOp):
        erase(value.owner)


def retype(kernel: FuncOp, number: int, type: Attribute) -> None:
    """Give an argument of a kernel another type."""
    old = kernel.args[number]
    new = edits.insert_argument(kernel.body.block, number, type)
    set_name(new, name_of(old))
    replace_value(old, new)
    edits.erase_argument(old)
    function.update_signature(kernel)


def with_size_one(kernel: FuncOp, number: int) -> FuncOp:
    """A copy of a kernel that has 1 for the size which was its argument `number`."""
    copy = clone(kernel)
    scalars: dict[SSAValue, DType] = {
        own.value: own.dtype for own in function.parameters(copy) if own.value.type == INDEX
    }
    argument = copy.args[number]
    substitute({var(argument): ONE})
    edits.erase_argument(argument)
    copy.arg_attrs = None
    function.update_signature(copy, scalars)
    return copy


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
        target = Target(self.target or Target.current() or "llvm")
        if not target.is_gpu:
            self.run_for(graphs, target)
