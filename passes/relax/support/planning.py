"""Builds the host plan of one Relax function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from xtir.dialects import cells, plan, relax, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import const
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import erase, walk
from xtir.dialects.relax import distributed, sizes, types
from xtir.dialects.relax.calls import equalities
from xtir.dialects.relax.function import OUTPUT_NAMES, outputs_of
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.passes.relax.support.graphs import Graphs
from xtir.passes.relax.support.last_uses import forwarded, last_uses
from xtir.passes.relax.support.plan_builder import PlanBuilder
from xtir.passes.relax.support.plan_loops import PlannedLoop
from xtir.passes.relax.support.stretching import STRETCHES


def _device_of(op: relax.CallTIROp) -> str:
    """The kind of the first virtual device among its tensors, if there is one."""
    for type in (op.result.type, *op.operand_types):
        for tensor in types.tensors(type):
            if tensor.device:
                return tensor.device.partition(":")[0]
    return ""


class _Planner(PlanBuilder):
    def __init__(self, graph: relax.FuncOp, graphs: Graphs, may_update: bool) -> None:
        super().__init__(graph)
        self.graphs = graphs
        self.may_update = may_update
        self.last_uses = last_uses(graph, graphs)
        self.updated: set[SSAValue] = set()

    def block(self, block: Block) -> list[list[SSAValue]]:
        """Lower the ops of a block. Returns the buffers of each value that it ends with."""
        *ops, last = block.ops
        for op in ops:
            self.emit.location = op.location
            made = self._lower(op, [self.buffers[operand] for operand in op.operands])
            if op.results:
                self.buffers[op.results[0]] = made
        return [self.buffers[operand] for operand in last.operands]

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
                return self._branch(op, self.condition(operands[0][0]))
            case relax.LoopOp():
                return PlannedLoop(self, op, self.block).lower(operands)
            case relax.BindSizesOp():
                self._bind(op, operands[0])
                return []
            case relax.AssertOp():
                self.emit.add(tirx.AssertOp.get(self.condition(operands[0][0]), op.message.data))
                return []
            case relax.MatchCastOp():
                self.require(equalities(op.unproven, op.message and op.message.data))
            case relax.OperatorOp():
                if not op.OPERATOR.is_view:
                    raise XtirError(f"lower-to-plan cannot handle {op.name}; run legalize-ops first", op)
                for equality in op.applied().equalities:
                    self.require(equalities([(equality.kept, equality.other)], equality.message))
        return list(map(self.viewed, forwarded(op, operands) or (), types.tensors(op.results[0].type)))

    def _bind(self, op: relax.BindSizesOp, source: Sequence[SSAValue]) -> None:
        for number, size in enumerate(op.defined_sizes()):
            if source:
                place = [const(number)] * len(buffers.shape_of(source[0]))
                loaded = self.emit.value(tirx.LoadOp.get(source[0], place))
                self.define(size, self.emit.op("arith.index_cast", loaded, to=INDEX))
            else:
                self.define(size, self.size(types.dims(op.source.type)[number]))
        found = op.result.type.data
        bounds = self.own([*found, *(sizes.BEYOND - 1 - size for size in found)])
        self.emit.add(tirx.AssertOp.get(self.emit.test(bounds), op.failure))

    def _call(self, op: relax.CallOp, operands: list[list[SSAValue]]) -> list[SSAValue]:
        callee = self.graphs.callee(op)
        assert isinstance(callee, relax.FuncOp)
        if op.defined_sizes():
            problem = f"the shape of what {op.callee.data} returns is found only as it runs"
            raise XtirError(f"{problem}, so it must be inlined, and cannot be recursive; use R.loop", op)
        binding = op.bind(callee)
        self.require(binding.checks)
        results = self.allocate_all(op.result)
        given = [self.size(binding.sizes[size]) for size in callee.sizes]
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
                    passed.append(self.size(type.data))
                case _:
                    passed.append(next(tensors))
            return None

        arguments = [
            layout(argument.type, iter(self.buffers[argument]))
            if isinstance(argument, SSAValue)
            else argument
            for argument in op.arguments
        ]
        results = self.allocate_all(op.result)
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
        result = self.allocate(op.result, op.made)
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
        copy = self.allocate(op.result, tensor)
        self.copy(buffer, copy)
        return copy

    def _launch(self, op: relax.CallTIROp, operands: list[list[SSAValue]]) -> list[SSAValue]:
        kernel = self.graphs.kernel(op)
        binding = self.graphs.binding(op)
        self.require(binding.checks)
        given = list(operands)  # the new results follow; a size has no buffer
        results: list[SSAValue] = []
        for tensor, number in zip(op.outputs, op.inplace):
            if number < 0:
                buffer = self.allocate(op.result, tensor)
                given.append([buffer])
            else:
                buffer = self._writable(op, number, operands[number][0], tensor)
                given[number] = [buffer]
            results.append(buffer)
        passed = {size.value: self.size(value) for size, value in binding.sizes.items()}
        for parameter, number in self.graphs.places(op):
            if parameter.shape is not None:
                passed[parameter.value] = given[number][0]
        arguments = [passed[argument] for argument in kernel.args]
        launch = plan.LaunchOp.get(op.callee.data, arguments, _device_of(op))
        if STRETCHES in kernel.attributes:
            return [self._unless_alike(launch, operands[0][0], results[0])]
        self.emit.add(launch)
        return results

    def _unless_alike(self, launch: plan.LaunchOp, source: SSAValue, result: SSAValue) -> SSAValue:
        shape = buffers.shape_of(result)
        gaps = [own - other for own, other in zip(shape, buffers.shape_of(source)) if own != other]
        is_alike = self.emit.test([*gaps, *(-gap for gap in gaps)])
        self.emit.into(self.emit.add(tirx.IfOp.get(is_alike)).else_body).add(launch)
        return self.emit.value(plan.PickOp.make(shape, [is_alike, source, result], [result.type]))

    def _branch(self, op: relax.IfOp, condition: SSAValue) -> list[SSAValue]:
        new = op.new_sizes
        results = self.new_cells(op.result.type) if new else self.allocate_all(op.result)
        branch = self.emit.add(tirx.IfOp.get(condition))
        for region, lowered in zip(op.regions, branch.regions):
            with self.inside(lowered.block):
                (found,) = self.block(region.block)
                tensors = types.tensors(outputs_of(region)[0].type)
                self.deliver(
                    found, list(map(self.place, results, tensors)) if new else results, lowered.block
                )
        return self.contents(results, op.result.type, new) if new else results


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
    for leaf in types.leaves(graph.result_type):
        if not isinstance(leaf, relax.TensorType) and set(sizes.symbols(types.dims(leaf))) - set(graph.sizes):
            raise XtirError(
                "a size that an op defines leaves a function as R.shape_to_tensor gives it", graph
            )
    (found,) = planner.block(graph.body.block)
    updated = {memory: leaf_numbers[memory] for memory in planner.updated}
    sources = [
        updated.get(plan.memory_of(buffer), -1) if planner.is_foreseen(tensor) else -1
        for buffer, tensor in zip(found, types.tensors(graph.result_type))
    ]
    returned: list[SSAValue] = []
    destinations: list[SSAValue] = []
    for buffer, tensor, source in zip(found, types.tensors(graph.result_type), sources):
        if source < 0:
            returned.append(buffer)
            destinations.append(planner.result(tensor))
    planner.deliver(returned, destinations, planner.body)
    planner.emit.add(ReturnOp())
    for op in reversed(walk(planner.body)):
        if isinstance(op, plan.ViewOp | plan.ConstantOp | cells.ExtentOp) and op.result.first_use is None:
            erase(op)
    type = planner.body.arg_types, []
    host = FuncOp(graph.sym_name.data, type, Region(planner.body), graph.sym_visibility)
    host.location = graph.location
    _add_header(host, graph, sorted(updated.values()), sources)
    return host
