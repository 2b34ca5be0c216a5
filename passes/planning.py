"""Builds the host plan of one Relax function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from xtir.dialects import buffers, function, plan, relax, tirx
from xtir.dialects.dtypes import INDEX
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.index import Expr
from xtir.dialects.indexed import var
from xtir.dialects.ir import from_attribute
from xtir.dialects.names import name_of, set_name
from xtir.dialects.relax import distributed, sizes, types
from xtir.dialects.relax.calls import Check, equalities
from xtir.dialects.relax.function import OUTPUT_NAMES
from xtir.dialects.rewriting import erase, replace_value, walk
from xtir.passes.graphs import Graphs


def _tensors(type: Attribute) -> list[relax.TensorType]:
    return [leaf for leaf in types.leaves(type) if isinstance(leaf, relax.TensorType)]


def _forwarded(op: Operation, operands: Sequence[list[Any]]) -> list[Any] | None:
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


def _last_uses(graph: relax.FuncOp) -> set[tuple[Operation, int]]:
    """The operands whose memory nothing else reads, in that op or after it."""
    origins: dict[SSAValue, list[object]] = {a: [object() for _ in _tensors(a.type)] for a in graph.args}
    last: dict[object, tuple[Operation, int]] = {}
    for op in walk(graph.body.block):
        operands = [origins[operand] for operand in op.operands]
        forwarded = _forwarded(op, operands)
        for number, tensors in enumerate(operands if forwarded is None else ()):
            for origin in tensors:
                last[origin] = op, -1 if last.get(origin, [None])[0] is op else number
        for result in op.results:
            origins[result] = [object() for _ in _tensors(result.type)] if forwarded is None else forwarded
    return set(last.values())


class _Planner:
    def __init__(self, graph: relax.FuncOp, graphs: Graphs, may_update: bool) -> None:
        self.graphs, self.may_update, self.last_uses = graphs, may_update, _last_uses(graph)
        self.body = Block()
        self.emit = Emitter(self.body.add_op, graph.location)
        self.sizes = {size: var(self._argument(size.value, INDEX)).expr for size in graph.sizes}
        self.buffers = {
            a: [self.parameter(name_of(a), tensor) for tensor in _tensors(a.type)] for a in graph.args
        }
        self.updated: dict[SSAValue, None] = {}
        self.checked: set[tuple[Expr, ...]] = {
            (size,) for a in graph.args for tensor in _tensors(a.type) for size in tensor.shape
        }

    def _argument(self, name: str, type: Attribute) -> SSAValue:
        set_name(argument := self.body.insert_arg(type, len(self.body.args)), name)
        return argument

    def _own(self, exprs: Sequence[Expr]) -> list[Expr]:
        return [expr.substitute(self.sizes) for expr in exprs]

    def parameter(self, name: str, tensor: relax.TensorType) -> SSAValue:
        buffer = self._argument(name, buffers.buffer_type(tensor.dtype, tensor.shape))
        if any(size.terms for size in tensor.shape):
            later = next((op for op in self.body.ops if not isinstance(op, tirx.AssumeShapeOp)), None)
            (self.emit if later is None else Emitter.before(later)).add(
                tirx.AssumeShapeOp.make(self._own(tensor.shape), [buffer])
            )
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
        return self.emit.value(
            tirx.AllocOp.get(name_of(value, "tensor"), tensor.dtype, self._extents(tensor))
        )

    def _viewed(self, buffer: SSAValue, tensor: relax.TensorType) -> SSAValue:
        if list(buffers.shape_of(buffer)) == (shape := self._extents(tensor)):
            return buffer
        return self.emit.value(plan.ViewOp.get(buffer, tensor.dtype, shape))

    def block(self, block: Block) -> list[SSAValue]:
        """Lower the ops of a block. Returns the buffers that it ends with."""
        *ops, last = block.ops
        for op in ops:
            self.emit.location = op.location
            self.buffers.update(zip(op.results, [self._lower(op, [self.buffers[v] for v in op.operands])]))
        return self.buffers[last.operands[0]]

    def _lower(self, op: Operation, operands: list[list[SSAValue]]) -> list[SSAValue]:
        match op:
            case relax.ConstantOp():
                return [self.emit.value(plan.ConstantOp.get(op.value.data))]
            case relax.CallTIROp():
                return self._launch(op, operands)
            case relax.CallOp():
                self._require((binding := op.bind(callee := self.graphs.callee(op))).checks)
                results = [self._allocate(op.result, tensor) for tensor in _tensors(op.result.type)]
                given = [
                    self.emit.index(size) for size in self._own([binding.sizes[s] for s in callee.sizes])
                ]
                self.emit.add(
                    plan.LaunchOp.get(op.callee.data, [*given, *(b for bs in operands for b in bs), *results])
                )
                return results
            case distributed.DistributedOp():
                return [self._exchange(op, operands[0][0])]
            case relax.IfOp():
                return self._branch(op, self.emit.value(tirx.LoadOp.get(operands[0][0], [])))
            case relax.AssertOp():
                self.emit.add(
                    tirx.AssertOp.get(self.emit.value(tirx.LoadOp.get(operands[0][0], [])), op.message.data)
                )
                return []
            case relax.MatchCastOp():
                self._require(equalities(op.unproven, op.message and op.message.data))
            case relax.OperatorOp():
                if not op.OPERATOR.is_view:
                    raise XtirError(f"lower-to-plan cannot handle {op.name}; run legalize-ops first", op)
                self._require([c for e in op.applied().equalities for c in equalities([e[:2]], e.message)])
        return list(map(self._viewed, _forwarded(op, operands) or (), _tensors(op.results[0].type)))

    def _exchange(self, op: distributed.DistributedOp, source: SSAValue) -> SSAValue:
        kind = op.name.rpartition(".")[2]
        kind += f" {op.combiner}" if isinstance(op, distributed.CollectiveOp) and op.COMBINES else ""
        narrow = " " in kind and op.given.dtype.bits < 32
        if not isinstance(op, distributed.CollectiveOp) or op.axis or narrow or kind not in plan.COLLECTIVES:
            raise XtirError(f"lower-to-plan cannot handle this {op.name}; run lower-to-rank first", op)
        result = self._allocate(op.result, op.made)
        self.emit.add(plan.CollectiveOp.get(kind, op.mesh_axis.data, [source, result]))
        return result

    def _writable(
        self, op: relax.CallTIROp, number: int, buffer: SSAValue, tensor: relax.TensorType
    ) -> SSAValue:
        """The buffer itself if its contents may be lost, and else a copy."""
        memory = plan.memory_of(buffer)
        is_parameter = memory.owner is self.body
        if (op, number) in self.last_uses and (
            self.may_update if is_parameter else isinstance(memory.owner, tirx.AllocOp)
        ):
            self.updated |= {memory: None} if is_parameter else {}
            return buffer
        self.emit.add(plan.CopyOp.create(operands=[buffer, copy := self._allocate(op.result, tensor)]))
        return copy

    def _launch(self, op: relax.CallTIROp, operands: list[list[SSAValue]]) -> list[SSAValue]:
        self._require((binding := op.bind(kernel := self.graphs.callee(op))).checks)
        given, results = dict(enumerate(next(iter(found), None) for found in operands)), list[SSAValue]()
        for tensor, number in zip(op.outputs, op.inplace):
            buffer = (
                self._allocate(op.result, tensor)
                if number < 0
                else self._writable(op, number, operands[number][0], tensor)
            )
            given[len(given) if number < 0 else number] = buffer
            results.append(buffer)
        placed: dict[Any, Any] = {parameter.value: given[number] for parameter, number in op.placed(kernel)}
        placed |= {
            size.value: self.emit.index(value.substitute(self.sizes)) for size, value in binding.sizes.items()
        }
        tensors = [*op.outputs, *(tensor for operand in op.operands for tensor in _tensors(operand.type))]
        device = next((tensor.device.partition(":")[0] for tensor in tensors if tensor.device), "")
        self.emit.add(
            plan.LaunchOp.get(op.callee.data, [placed[argument] for argument in kernel.args], device)
        )
        return results

    def _branch(self, op: relax.IfOp, condition: SSAValue) -> list[SSAValue]:
        results = [self._allocate(op.result, tensor) for tensor in _tensors(op.result.type)]
        outer, checked = self.emit, self.checked
        for old, new in zip(op.regions, outer.add(tirx.IfOp.get(condition)).regions):
            self.emit, self.checked = outer.into(new.block), set(checked)
            self.deliver(self.block(old.block), results, new.block)
        self.emit, self.checked = outer, checked
        return results

    def deliver(self, found: Sequence[SSAValue], destinations: Sequence[SSAValue], block: Block) -> None:
        """Have the contents of each buffer end up in its destination, without a copy if `block` made it."""
        made = [plan.memory_of(buffer).owner for buffer in found]
        direct = {
            op: to
            for op, to in zip(made, destinations)
            if isinstance(op, tirx.AllocOp) and op.parent is block
        }
        for buffer, op, destination in zip(found, made, destinations):
            if direct.get(op) is not destination:  # pyright: ignore[reportArgumentType]
                self.emit.add(plan.CopyOp.create(operands=[buffer, destination]))
        for op, destination in direct.items():
            if op.shape != buffers.shape_of(destination):
                destination = Emitter.before(op).value(
                    plan.ViewOp.get(destination, buffers.dtype_of(op.buffer), op.shape)
                )
            replace_value(op.buffer, destination)
            erase(op)


def plan_for(graph: relax.FuncOp, graphs: Graphs, may_update: bool) -> FuncOp:
    """Only with `may_update` does the plan overwrite a parameter that is updated in place."""
    if distributed.SPMD not in graph.attributes and distributed.meshes_in(graph):
        raise XtirError("lower-to-plan cannot handle tensors on a mesh; run lower-dist-ir first", graph)
    planner = _Planner(graph, graphs, may_update)
    leaves = [leaf for argument in graph.args for leaf in types.leaves(argument.type)]
    numbers = (number for number, leaf in enumerate(leaves) if isinstance(leaf, relax.TensorType))
    parameters = dict(zip(planner.body.args[len(graph.sizes) :], numbers))
    found = planner.block(graph.body.block)
    updated: dict[Any, int] = {memory: parameters[memory] for memory in planner.updated}  # pyright: ignore[reportArgumentType]
    sources = [updated.get(plan.memory_of(buffer), -1) for buffer in found]
    returned = [
        (b, tensor) for b, tensor, source in zip(found, _tensors(graph.result_type), sources) if source < 0
    ]
    destinations = [planner.parameter("result", tensor) for _, tensor in returned]
    planner.deliver([buffer for buffer, _ in returned], destinations, planner.body)
    planner.emit.add(ReturnOp())
    for op in reversed(walk(planner.body)):
        if isinstance(op, plan.ViewOp | plan.ConstantOp) and op.result.first_use is None:
            erase(op)
    host = FuncOp(
        graph.sym_name.data, (planner.body.arg_types, []), Region(planner.body), graph.sym_visibility
    )
    names = [name_of(argument, f"arg{number}") for number, argument in enumerate(graph.args)]
    host.attributes, host.location = dict(graph.attributes), graph.location
    outputs = from_attribute(host.attributes.pop(OUTPUT_NAMES)) if OUTPUT_NAMES in host.attributes else ()
    outputs = list(map(str, outputs)) if isinstance(outputs, list) else ()
    spmd = host.attributes.pop(distributed.SPMD, ())
    host.attributes[function.PLAN] = plan.Header(
        names, graph.function_type, sorted(updated.values()), sources, outputs, spmd
    ).attribute()
    return host
