"""The reference executor for Relax: one op at a time, each operator by the loops of its definition."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import plan, relax, stir, tirx
from xtir.dialects.executor import samples
from xtir.dialects.executor.interpreter import Interpreter, execute
from xtir.dialects.executor.ranks import PerRank, Value, at_rank, run_distributed
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.relax import distributed, sizes, types, widths
from xtir.dialects.relax.calls import AnyFunction, Check, equalities
from xtir.dialects.relax.interface import Known, assemble, evaluate, graph_signature
from xtir.dialects.relax.kernels import GraphKernel, operator_kernel
from xtir.dialects.relax.loops import UNEVEN_ROWS, stacked
from xtir.dialects.relax.options import sizes_in
from xtir.dialects.relax.recursion import DEEPEST_CALLS, TOO_DEEP, Frame, recursive_functions, run_frames
from xtir.dialects.relax.shards import shard_of, whole_of
from xtir.dialects.relax.values import scalar_values
from xtir.dialects.signature import Signature, Sizes
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ExecutionError, XtirError
from xtir.dialects.support.global_functions import call_packed
from xtir.dialects.support.names import name_of

_LONGEST_PLAIN_SUM = 1024
"""Compiled code adds longer float32 sums in blocks, and the executor in float64."""

Results = np.ndarray | tuple[np.ndarray, ...]
"""Those of an operator or a kernel."""

_kernel_of = lru_cache(maxsize=64)(operator_kernel)


def _require(checks: Sequence[Check], known: Known) -> None:
    for check in checks:
        if min(evaluate(check.conditions, known)) < 0:
            raise ExecutionError(check.message)


def _allocate(type: relax.TensorType, known: Known) -> np.ndarray:
    shape = evaluate(type.shape, known)
    if min(shape, default=0) < 0:
        raise ExecutionError(f"a tensor would have the shape ({sizes.show(*type.shape)}), which is negative")
    return dtypes.aligned_empty(shape, type.dtype)


def _as_signless(array: np.ndarray) -> np.ndarray:
    """The interpreter holds all integers as signed ones."""
    if array.dtype.kind == "u" or array.dtype.name in dtypes.STORED:
        return array.view(f"i{array.itemsize}")
    return array


def _in_kernels(value: Any) -> Any:
    """Kernels take the stored types as bytes."""
    if isinstance(value, np.ndarray) and value.dtype.name in dtypes.STORED:
        return value.view(np.uint8)
    return value


def _run_on_arrays(kernel: GraphKernel, arrays: Sequence[np.ndarray]) -> None:
    """Run the kernel for one element once, with a whole array for each of its values."""
    buffers: dict[SSAValue, np.ndarray] = dict(zip(kernel.op.args, map(_as_signless, arrays)))
    block = kernel.op.body.block.first_op
    assert isinstance(block, stir.BlockOp)
    interpreter = Interpreter({})
    with np.errstate(all="ignore"):
        for op in block.body.ops:
            if isinstance(op, tirx.LoadOp):
                interpreter.values[op.results[0]] = buffers[op.buffer]
            elif isinstance(op, tirx.StoreOp):
                buffers[op.buffer][...] = interpreter.values[op.value]
            else:
                interpreter.step(op, None)


def _compute(
    op: relax.OperatorOp,
    operands: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray],
    known: Known,
    wide: bool,
) -> None:
    """Fill `outputs` by the kernel of the operator."""
    name = op.OPERATOR.name
    wide_operands = tuple([operand.dtype == np.float32 for operand in operands])
    if op.OPERATOR.is_elementwise and not sizes_in(op.stored):
        scalars = [relax.TensorType.of([], tensor.dtype) for tensor in op.applied().operands]
        applied = op.OPERATOR.apply(scalars, op.options, scalar_values(op))
        kernel = _kernel_of(name, applied, wide_operands, wide)
        inputs = [operands[number] for number in kernel.inputs]
        _run_on_arrays(kernel, [*inputs, *outputs])
        return
    exact_sums = any(operand.size > _LONGEST_PLAIN_SUM for operand in operands)
    given = op.stretched_types()
    applied = op.OPERATOR.apply(given, op.options, scalar_values(op))
    kernel = _kernel_of(name, applied, wide_operands, wide, exact_sums)
    operands = list(operands)
    for number, shape in op.applied().stretched_shapes().items():
        operands[number] = np.broadcast_to(operands[number], evaluate(shape, known)).copy()
    inputs = [operands[number] for number in kernel.inputs]
    execute(kernel.op, *map(_in_kernels, [*inputs, *evaluate(kernel.sizes, known), *outputs]))


def run_operator(
    op: relax.OperatorOp, operands: Sequence[np.ndarray], known: Known, wide: bool = False
) -> Results:
    """A 16-bit operand may be given in float32, and with `wide` the results are too."""
    for kept, other, message, _ in (equality.check for equality in op.applied().equalities):
        _require(equalities([(kept, other)], message), known)
    type = op.result.type
    if wide:
        type = widths.widened(type)
    outputs = [_allocate(tensor, known) for tensor in types.tensors(type)]
    if op.OPERATOR.is_view:
        return operands[0].reshape(outputs[0].shape)
    if any(output.size for output in outputs):
        _compute(op, operands, outputs, known, wide)
    return assemble(op.result.type, iter(outputs), known)


def run_kernel(op: relax.CallTIROp, kernel: FuncOp, operands: Sequence[Value], known: Known) -> Results:
    """No operand is changed: one that the kernel updates is copied."""
    _require(op.bind(kernel).checks, known)
    given = list(operands)
    outputs: list[np.ndarray] = []
    for type, updated_operand in zip(op.outputs, op.inplace):
        if updated_operand < 0:
            output = _allocate(type, known)
            given.append(output)
        else:
            output = cast(np.ndarray, given[updated_operand]).copy()
            given[updated_operand] = output
        outputs.append(output)
    argument_of = {parameter.value: given[number] for parameter, number in op.placed(kernel)}
    arguments = [argument_of[parameter.value] for parameter in function.parameters(kernel)]
    execute(kernel, *map(_in_kernels, arguments))
    return assemble(op.result.type, iter(outputs), known)


def signature_of(op: AnyFunction) -> Signature:
    """Of a Relax function or a plan. A function on a mesh has its whole types there."""
    if isinstance(op, FuncOp):
        header = plan.Header.of(op.attributes[function.PLAN])
        return header.signature(op.sym_name.data)
    spmd = distributed.spmd_of(op)
    type = op.function_type if spmd is None else spmd.whole
    names = [name_of(argument, f"arg{number}") for number, argument in enumerate(op.args)]
    return graph_signature(op.sym_name.data, names, type)


def _known(sizes: Sizes) -> dict[Var, Expr]:
    return {size: const(value) for size, value in sizes.items()}


def _leaves_of(value: object) -> list[Any]:
    if isinstance(value, tuple):
        return [leaf for field in value for leaf in _leaves_of(field)]
    return [value]


def _dims_of(value: object) -> list[int]:
    """In the order of `types.dims`."""
    found: list[int] = []
    for leaf in _leaves_of(value):
        found += leaf.shape if isinstance(leaf, np.ndarray) else [leaf]
    return found


class _Functions:
    """The functions of a module. `launched` gives a kernel as the executor takes it."""

    def __init__(self, ops: Mapping[str, AnyFunction], launched: Callable[[FuncOp], FuncOp]) -> None:
        self.graphs = {name: op for name, op in ops.items() if isinstance(op, relax.FuncOp)}
        self.kernels = {name: op for name, op in ops.items() if isinstance(op, FuncOp)}
        self.launched = launched
        callees: dict[str, set[str]] = {}
        for name, graph in self.graphs.items():
            callees[name] = {call.callee.data for call in find(graph, relax.CallOp)}
        self.recursive = recursive_functions(callees)


class _GraphCall:
    """One call of a Relax function. Only calls of recursive functions count towards `depth`."""

    def __init__(self, functions: _Functions, depth: int) -> None:
        self.functions = functions
        self.depth = depth
        self.values: dict[SSAValue, Value | PerRank] = {}
        self.known: dict[Var, Expr] = {}
        self.unrounded: set[SSAValue] = set()

    def run(self, op: relax.FuncOp, arguments: Sequence[object], keywords: Mapping[str, object]) -> Frame:
        self.unrounded = widths.unrounded(op)
        signature = signature_of(op)
        leaves, found_sizes = signature.check(*arguments, **keywords)
        values = signature.arguments_of(leaves)
        spmd = distributed.spmd_of(op)
        if spmd is not None:
            return (yield from self._run_on_shards(op, spmd, signature, values))
        self.known = _known(found_sizes)
        self.values = dict(zip(op.args, values))
        (result,) = yield from self._block(op.body.block)
        return at_rank(result, 0)

    def _run_on_shards(
        self, op: relax.FuncOp, spmd: distributed.Spmd, signature: Signature, arguments: Sequence[Value]
    ) -> Frame:
        """Cut the whole arguments into shards, run all ranks, and join their results."""
        if spmd.rank is not None:
            raise XtirError(
                f"{signature.name} is for rank {spmd.rank} alone, so only a compiled job runs it", op
            )
        ranks = range(spmd.mesh.size)
        for parameter, type, whole, name in zip(op.args, spmd.whole.inputs, arguments, signature.names):
            self.values[parameter] = PerRank([shard_of(type, whole, rank, name) for rank in ranks])
        # The body has sizes of its own, which are the same on every rank.
        local_signature = graph_signature(signature.name, signature.names, op.function_type)
        first_shards = [at_rank(self.values[parameter], 0) for parameter in op.args]
        _, local_sizes = local_signature.check(*first_shards)
        self.known = _known(local_sizes)
        (result,) = yield from self._block(op.body.block)
        return whole_of(spmd.whole.outputs.data[0], [at_rank(result, rank) for rank in ranks])

    def _block(self, block: Block) -> Frame:
        """Gives the operands of the terminator."""
        *ops, terminator = block.ops
        for op in ops:
            operands = [self.values[operand] for operand in op.operands]
            try:
                found = yield from self._op(op, operands)
            except XtirError as error:
                raise type(error)(error.message, error.location or op) from None
            results = found if isinstance(op, relax.DataflowOp) else [found]
            self.values.update(zip(op.results, results))
        return [self.values[operand] for operand in terminator.operands]

    def _op(self, op: Operation, operands: Sequence[Value | PerRank]) -> Frame:
        if isinstance(op, distributed.DistributedOp):
            return run_distributed(op, operands[0])
        shared: list[Value] = []
        for operand in operands:
            if isinstance(operand, PerRank):
                return (yield from self._on_each_rank(op, operands, len(operand.values)))
            shared.append(operand)
        return (yield from self._once(op, shared))

    def _on_each_rank(self, op: Operation, operands: Sequence[Value | PerRank], rank_count: int) -> Frame:
        """A branch runs once for all the ranks that take it."""
        branch_results: dict[bool, Value | PerRank] = {}
        results: list[Value] = []
        for rank in range(rank_count):
            own = [at_rank(operand, rank) for operand in operands]
            if isinstance(op, relax.IfOp):
                condition = bool(own[0])
                if condition not in branch_results:
                    branch_results[condition] = yield from self._once(op, [condition])
                result = at_rank(branch_results[condition], rank)
            else:
                result = yield from self._once(op, own)
            results.append(result)
        return PerRank(results)

    def _once(self, op: Operation, operands: list[Value]) -> Frame:
        """Run an op on the operands of one rank, or on those that all ranks have."""
        match op:
            case relax.CallOp():
                return (yield from self._call(op, operands))
            case relax.DataflowOp():
                return (yield from self._block(op.region.block))
            case relax.IfOp():
                taken = op.then_region if operands[0] else op.else_region
                (result,) = yield from self._block(taken.block)
                self._define(op.new_sizes, result)
                return result
            case relax.LoopOp():
                return (yield from self._loop(op, operands))
            case relax.BindSizesOp():
                found = tuple(map(int, np.reshape(cast(np.ndarray, operands[0]), -1)))
                if not all(0 <= size < sizes.BEYOND for size in found):
                    raise ExecutionError(op.failure)
                self.known.update(zip(op.defined_sizes(), map(const, found)))
                return found
        return self._value(op, operands)

    def _define(self, new: Mapping[Var, int], value: Value | PerRank) -> None:
        """Each size takes that of the value in its place."""
        if new and isinstance(value, PerRank):
            raise XtirError("a size cannot depend on the data of a rank")
        found = _dims_of(value) if new else []
        self.known.update({size: const(found[place]) for size, place in new.items()})

    def _loop(self, op: relax.LoopOp, operands: list[Value]) -> Frame:
        count, state, *condition = operands
        steps: list[Value] = []
        self.known.update(dict.fromkeys(op.row_sizes, const(0)))
        while True:
            self.known[op.step] = const(len(steps))
            self._define(op.state_sizes, state)
            if len(steps) >= cast(int, count) or not all(condition):
                break
            self.values.update(zip(op.body.args, (len(steps), state)))
            state, rows, *condition = yield from self._block(op.body)
            if steps and _dims_of(rows) != _dims_of(steps[0]):
                raise ExecutionError(UNEVEN_ROWS)
            self._define(op.row_sizes, rows)
            steps.append(rows)
        results = [_allocate(type, self.known) for type in types.tensors(stacked(op.row_type, op.length))]
        for number, rows in enumerate(steps):
            for result, row in zip(results, _leaves_of(rows)):
                result[number] = row
        return state, assemble(op.row_type, iter(results), self.known)

    def _call(self, op: relax.CallOp, operands: list[Value]) -> Frame:
        depth = self.depth
        if op.callee.data in self.functions.recursive:
            depth += 1
        if depth > DEEPEST_CALLS:
            raise ExecutionError(TOO_DEEP)
        callee = self.functions.graphs[op.callee.data]
        _require(op.bind(callee).checks, self.known)
        result = yield _GraphCall(self.functions, depth).run(callee, operands, {})
        own = types.dims(op.result.type)
        self._define({size: own.index(size.expr) for size in op.defined_sizes()}, result)
        return result

    def _call_packed(self, op: relax.CallPackedOp, operands: list[Value]) -> Value:
        if (call := op.as_kernel_call(self.functions.kernels)) is not None:
            try:
                call.check()
                return self._value(call, operands)
            finally:
                call.drop_all_references()
        values = iter(operands)
        arguments = [next(values) if isinstance(given, SSAValue) else given for given in op.arguments]
        outputs = [_allocate(tensor, self.known) for tensor in types.tensors(op.result.type)]
        call_packed(op.function.data, arguments, outputs, op.dps is not None)
        return assemble(op.result.type, iter(outputs), self.known)

    def _value(self, op: Operation, operands: list[Value]) -> Value:
        """The result of an op that runs no Relax code. The verifier has checked the kinds of its operands."""
        match op:
            case relax.OperatorOp():
                tensors = cast(list[np.ndarray], operands)
                return run_operator(op, tensors, self.known, wide=op.result in self.unrounded)
            case relax.CallTIROp():
                kernel = self.functions.launched(self.functions.kernels[op.callee.data])
                return run_kernel(op, kernel, operands, self.known)
            case relax.CallPackedOp():
                return self._call_packed(op, operands)
            case relax.ConstantOp():
                return op.value.data.require()
            case relax.SizesOp():
                return assemble(op.result.type, iter(()), self.known)
            case relax.TupleOp():
                return tuple(operands)
            case relax.ItemOp():
                fields = cast(tuple[Value, ...], operands[0])
                return fields[op.index.data]
            case relax.MatchCastOp():
                message = None if op.message is None else op.message.data
                _require(equalities(op.unproven, message), self.known)
            case relax.AssertOp() if not operands[0]:
                raise ExecutionError(op.message.data)
        return operands[0]


def run_graph(
    functions: Mapping[str, AnyFunction],
    name: str,
    arguments: Sequence[object],
    keywords: Mapping[str, object],
    launched: Callable[[FuncOp], FuncOp],
) -> Any:
    """The result of one of `functions`. No argument is changed."""
    module = _Functions(functions, launched)
    if name not in module.graphs:
        raise XtirError(f"{name} is not a Relax function")
    call = _GraphCall(module, depth=0)
    return run_frames(call.run(module.graphs[name], arguments, keywords))


def _kind_of(value: object) -> str:
    """In the words of a message. Only values of one kind are compared element by element."""
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    array = np.asarray(value)
    return f"{array.dtype} of shape {array.shape}"


def result_difference(want: object, got: object, name: str = "result") -> str | None:
    """How two results differ, if they do."""
    if _kind_of(want) != _kind_of(got):
        return f"{name} is {_kind_of(got)}, not {_kind_of(want)}"
    if isinstance(want, tuple) and isinstance(got, tuple):
        for number, (wanted_field, field) in enumerate(zip(want, got)):
            difference = result_difference(wanted_field, field, f"{name}[{number}]")
            if difference is not None:
                return difference
        return None
    wanted_array = np.asarray(want)
    return samples.difference(name, dtypes.of_tensors(wanted_array.dtype.name), wanted_array, np.asarray(got))
