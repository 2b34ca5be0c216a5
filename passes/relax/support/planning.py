"""Builds the host plan of one Relax function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from xtir.dialects import plan, relax, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Expr
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, replace_value, walk
from xtir.dialects.relax import distributed, sizes, types
from xtir.dialects.relax.calls import Check, equalities
from xtir.dialects.relax.function import OUTPUT_NAMES
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of, set_name
from xtir.passes.relax.support.graphs import Graphs

_Item = TypeVar("_Item")


def _tensors(type: Attribute) -> list[relax.TensorType]:
    return [leaf for leaf in types.leaves(type) if isinstance(leaf, relax.TensorType)]


def _forwarded(op: Operation, operands: Sequence[list[_Item]]) -> list[_Item] | None:
    """If `op` only passes tensors on: which, of those in its operands."""
    match op:
        case relax.ItemOp(source=SSAValue(type=relax.TupleType(data=fields))):
            start = sum(len(_tensors(field)) for field in fields[: op.index.data])
            return operands[0][start : start + len(_tensors(op.result.type))]
        case (
            relax.TupleOp() | relax.MatchCastOp() | relax.ToVDeviceOp() | relax.SizesOp() | relax.OperatorOp()
        ):
            return [tensor for operand in operands for tensor in operand]
    return None


def _new_origins(value: SSAValue) -> list[object]:
    """Something that stands for the memory of each tensor in a value."""
    return [object() for _ in _tensors(value.type)]


def _last_uses(graph: relax.FuncOp) -> set[tuple[Operation, int | None]]:
    """The operands whose memory nothing else reads, in that op or after it."""
    origins: dict[SSAValue, list[object]] = {argument: _new_origins(argument) for argument in graph.args}
    last: dict[object, tuple[Operation, int | None]] = {}
    for op in walk(graph.body.block):
        operands = [origins[operand] for operand in op.operands]
        if (forwarded := _forwarded(op, operands)) is not None:
            origins[op.results[0]] = forwarded
            continue
        for number, tensors in enumerate(operands):
            for origin in tensors:
                is_read_twice = origin in last and last[origin][0] is op
                last[origin] = op, None if is_read_twice else number
        for result in op.results:
            origins[result] = _new_origins(result)
    return set(last.values())


def _device_of(op: relax.CallTIROp) -> str:
    """The kind of the first virtual device among its tensors, if there is one."""
    for type in (op.result.type, *op.operand_types):
        for tensor in _tensors(type):
            if tensor.device:
                return tensor.device.partition(":")[0]
    return ""


class _Planner:
    def __init__(self, graph: relax.FuncOp, graphs: Graphs, may_update: bool) -> None:
        self.graphs = graphs
        self.may_update = may_update
        self.last_uses = _last_uses(graph)
        self.body = Block()
        self.emit = Emitter(self.body.add_op, graph.location)
        self.sizes = {size: var(self._argument(size.value, INDEX)).expr for size in graph.sizes}
        self.buffers: dict[SSAValue, list[SSAValue]] = {}
        """For each value of the graph, those of its tensors."""
        self.checked: set[tuple[Expr, ...]] = set()
        self.updated: set[SSAValue] = set()
        for argument in graph.args:
            tensors = _tensors(argument.type)
            self.buffers[argument] = [self.parameter(name_of(argument), tensor) for tensor in tensors]
            self.checked.update((size,) for tensor in tensors for size in tensor.shape)

    def _argument(self, name: str, type: Attribute) -> SSAValue:
        argument = self.body.insert_arg(type, len(self.body.args))
        set_name(argument, name)
        return argument

    def _own(self, exprs: Sequence[Expr]) -> list[Expr]:
        return [expr.substitute(self.sizes) for expr in exprs]

    def _size(self, size: Expr) -> SSAValue:
        return self.emit.index(size.substitute(self.sizes))

    def parameter(self, name: str, tensor: relax.TensorType) -> SSAValue:
        buffer = self._argument(name, buffers.buffer_type(tensor.dtype, tensor.shape))
        if any(size.terms for size in tensor.shape):
            later = next((op for op in self.body.ops if not isinstance(op, tirx.AssumeShapeOp)), None)
            emitter = self.emit if later is None else Emitter.before(later)
            emitter.add(tirx.AssumeShapeOp.make(self._own(tensor.shape), [buffer]))
        return buffer

    def _require(self, checks: Sequence[Check]) -> None:
        for conditions, message in checks:
            if conditions not in self.checked and not all(map(sizes.holds, conditions)):
                self.checked.add(conditions)
                self.emit.add(tirx.AssertOp.get(self.emit.test(self._own(conditions)), message))

    def _extents(self, tensor: relax.TensorType) -> list[Expr]:
        message = f"a tensor would have the shape ({sizes.show(*tensor.shape)}), which is negative"
        self._require([Check((size,), message) for size in tensor.shape])
        return self._own(tensor.shape)

    def _allocate(self, value: SSAValue, tensor: relax.TensorType) -> SSAValue:
        name = name_of(value, "tensor")
        return self.emit.value(tirx.AllocOp.get(name, tensor.dtype, self._extents(tensor)))

    def _allocate_all(self, value: SSAValue) -> list[SSAValue]:
        return [self._allocate(value, tensor) for tensor in _tensors(value.type)]

    def _viewed(self, buffer: SSAValue, tensor: relax.TensorType) -> SSAValue:
        shape = self._extents(tensor)
        if list(buffers.shape_of(buffer)) == shape:
            return buffer
        return self.emit.value(plan.ViewOp.get(buffer, tensor.dtype, shape))

    def _condition(self, buffer: SSAValue) -> SSAValue:
        return self.emit.value(tirx.LoadOp.get(buffer, []))

    def block(self, block: Block) -> list[SSAValue]:
        """Lower the ops of a block. Returns the buffers that it ends with."""
        *ops, last = block.ops
        for op in ops:
            self.emit.location = op.location
            made = self._lower(op, [self.buffers[operand] for operand in op.operands])
            if op.results:
                self.buffers[op.results[0]] = made
        return self.buffers[last.operands[0]]

    def _lower(self, op: Operation, operands: list[list[SSAValue]]) -> list[SSAValue]:
        match op:
            case relax.ConstantOp():
                return [self.emit.value(plan.ConstantOp.get(op.value.data))]
            case relax.CallTIROp():
                return self._launch(op, operands)
            case relax.CallOp():
                return self._call(op, operands)
            case relax.CallPackedOp():
                return self._call_packed(op)
            case distributed.DistributedOp():
                return [self._exchange(op, operands[0][0])]
            case relax.IfOp():
                return self._branch(op, self._condition(operands[0][0]))
            case relax.AssertOp():
                self.emit.add(tirx.AssertOp.get(self._condition(operands[0][0]), op.message.data))
                return []
            case relax.MatchCastOp():
                self._require(equalities(op.unproven, op.message and op.message.data))
            case relax.OperatorOp():
                if not op.OPERATOR.is_view:
                    raise XtirError(f"lower-to-plan cannot handle {op.name}; run legalize-ops first", op)
                for equality in op.applied().equalities:
                    self._require(equalities([(equality.kept, equality.other)], equality.message))
        return list(map(self._viewed, _forwarded(op, operands) or (), _tensors(op.results[0].type)))

    def _call(self, op: relax.CallOp, operands: list[list[SSAValue]]) -> list[SSAValue]:
        callee = self.graphs.callee(op)
        assert isinstance(callee, relax.FuncOp)
        binding = op.bind(callee)
        self._require(binding.checks)
        results = self._allocate_all(op.result)
        given = [self._size(binding.sizes[size]) for size in callee.sizes]
        for operand in operands:
            given += operand
        self.emit.add(plan.LaunchOp.get(op.callee.data, [*given, *results]))
        return results

    def _call_packed(self, op: relax.CallPackedOp) -> list[SSAValue]:
        passed: list[SSAValue] = []

        def layout(type: Attribute, tensors: Iterator[SSAValue]) -> object:
            match type:
                case relax.TupleType():
                    return [layout(field, tensors) for field in type.data]
                case relax.ShapeType():
                    return [layout(relax.SizeType(size), tensors) for size in type.data]
                case relax.SizeType():
                    passed.append(self._size(type.data))
                case _:
                    passed.append(next(tensors))
            return None

        arguments = [
            layout(argument.type, iter(self.buffers[argument]))
            if isinstance(argument, SSAValue)
            else argument
            for argument in op.arguments
        ]
        results = self._allocate_all(op.result)
        call = plan.PackedCall(op.function.data, arguments, op.dps is not None)
        self.emit.add(plan.CallPackedOp.get(call, [*passed, *results]))
        return results

    def _exchange(self, op: distributed.DistributedOp, source: SSAValue) -> SSAValue:
        refusal = f"lower-to-plan cannot handle this {op.name}; run lower-to-rank first"
        if not isinstance(op, distributed.CollectiveOp) or op.axis:
            raise XtirError(refusal, op)
        kind = op.name.rpartition(".")[2]
        if op.COMBINES:
            kind += f" {op.combiner}"
        if kind not in plan.COLLECTIVES or (op.COMBINES and op.given.dtype.bits < 32):
            raise XtirError(refusal, op)
        result = self._allocate(op.result, op.made)
        self.emit.add(plan.CollectiveOp.get(kind, op.mesh_axis.data, [source, result]))
        return result

    def _writable(
        self, op: relax.CallTIROp, number: int, buffer: SSAValue, tensor: relax.TensorType
    ) -> SSAValue:
        """The buffer itself if its contents may be lost, and else a copy."""
        memory = plan.memory_of(buffer)
        if (op, number) in self.last_uses:
            if isinstance(memory.owner, tirx.AllocOp):
                return buffer
            if memory.owner is self.body and self.may_update:
                self.updated.add(memory)
                return buffer
        copy = self._allocate(op.result, tensor)
        self.emit.add(plan.CopyOp.create(operands=[buffer, copy]))
        return copy

    def _launch(self, op: relax.CallTIROp, operands: list[list[SSAValue]]) -> list[SSAValue]:
        kernel = self.graphs.kernel(op)
        binding = self.graphs.binding(op)
        self._require(binding.checks)
        given = list(operands)  # the new results follow; a size has no buffer
        results: list[SSAValue] = []
        for tensor, number in zip(op.outputs, op.inplace):
            if number < 0:
                buffer = self._allocate(op.result, tensor)
                given.append([buffer])
            else:
                buffer = self._writable(op, number, operands[number][0], tensor)
                given[number] = [buffer]
            results.append(buffer)
        passed = {size.value: self._size(value) for size, value in binding.sizes.items()}
        for parameter, number in self.graphs.places(op):
            if parameter.shape is not None:
                passed[parameter.value] = given[number][0]
        arguments = [passed[argument] for argument in kernel.args]
        self.emit.add(plan.LaunchOp.get(op.callee.data, arguments, _device_of(op)))
        return results

    def _branch(self, op: relax.IfOp, condition: SSAValue) -> list[SSAValue]:
        results = self._allocate_all(op.result)
        outer = self.emit
        checked = self.checked
        branch = outer.add(tirx.IfOp.get(condition))
        for old, new in zip(op.regions, branch.regions):
            self.emit = outer.into(new.block)
            self.checked = set(checked)
            self.deliver(self.block(old.block), results, new.block)
        self.emit = outer
        self.checked = checked
        return results

    def deliver(self, found: Sequence[SSAValue], destinations: Sequence[SSAValue], block: Block) -> None:
        """Have the contents of each buffer end up in its destination, without a copy if `block` made it."""
        direct: dict[tirx.AllocOp, SSAValue] = {}
        for buffer, destination in zip(found, destinations):
            owner = plan.memory_of(buffer).owner
            if isinstance(owner, tirx.AllocOp) and owner.parent is block:
                direct[owner] = destination
        served = set(direct.values())
        for buffer, destination in zip(found, destinations):
            if destination not in served:
                self.emit.add(plan.CopyOp.create(operands=[buffer, destination]))
        for allocation, destination in direct.items():
            if allocation.shape != buffers.shape_of(destination):
                view = plan.ViewOp.get(destination, buffers.dtype_of(allocation.buffer), allocation.shape)
                destination = Emitter.before(allocation).value(view)
            replace_value(allocation.buffer, destination)
            erase(allocation)


def _add_header(host: FuncOp, graph: relax.FuncOp, updated: Sequence[int], sources: Sequence[int]) -> None:
    """It takes the place of the graph's own attributes for its outputs and its mesh."""
    host.attributes = dict(graph.attributes)
    host.attributes.pop(distributed.SPMD, None)
    output_names: list[str] = []
    if OUTPUT_NAMES in host.attributes:
        listed = from_attribute(host.attributes.pop(OUTPUT_NAMES))
        if isinstance(listed, list):
            output_names = list(map(str, listed))
    names = [name_of(argument, f"arg{number}") for number, argument in enumerate(graph.args)]
    header = plan.Header(
        names, graph.function_type, updated, sources, output_names, distributed.spmd_of(graph)
    )
    host.attributes[function.PLAN] = header.attribute()


def plan_for(graph: relax.FuncOp, graphs: Graphs, may_update: bool) -> FuncOp:
    """Only with `may_update` does the plan overwrite a parameter that is updated in place."""
    if distributed.SPMD not in graph.attributes and distributed.meshes_in(graph):
        raise XtirError("lower-to-plan cannot handle tensors on a mesh; run lower-dist-ir first", graph)
    planner = _Planner(graph, graphs, may_update)
    leaves = [leaf for argument in graph.args for leaf in types.leaves(argument.type)]
    numbers = [number for number, leaf in enumerate(leaves) if isinstance(leaf, relax.TensorType)]
    leaf_numbers: dict[SSAValue, int] = dict(zip(planner.body.args[len(graph.sizes) :], numbers))
    found = planner.block(graph.body.block)
    updated = {memory: leaf_numbers[memory] for memory in planner.updated}
    sources = [updated.get(plan.memory_of(buffer), -1) for buffer in found]
    returned: list[SSAValue] = []
    destinations: list[SSAValue] = []
    for buffer, tensor, source in zip(found, _tensors(graph.result_type), sources):
        if source < 0:
            returned.append(buffer)
            destinations.append(planner.parameter("result", tensor))
    planner.deliver(returned, destinations, planner.body)
    planner.emit.add(ReturnOp())
    for op in reversed(walk(planner.body)):
        if isinstance(op, plan.ViewOp | plan.ConstantOp) and op.result.first_use is None:
            erase(op)
    type = planner.body.arg_types, []
    host = FuncOp(graph.sym_name.data, type, Region(planner.body), graph.sym_visibility)
    host.location = graph.location
    _add_header(host, graph, sorted(updated.values()), sources)
    return host
