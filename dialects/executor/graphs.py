"""The reference executor for Relax: one op at a time, each operator by the loops of its definition."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import plan, relax, stir, tirx
from xtir.dialects.executor import samples
from xtir.dialects.executor.interpreter import Interpreter, execute
from xtir.dialects.executor.ranks import PerRank, at_rank, run_distributed
from xtir.dialects.index import const
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.relax import distributed, sizes, types, widths
from xtir.dialects.relax.calls import AnyFunction, Check, equalities
from xtir.dialects.relax.interface import Known, assemble, evaluate, graph_signature
from xtir.dialects.relax.kernels import GraphKernel, operator_kernel
from xtir.dialects.relax.options import sizes_in
from xtir.dialects.relax.recursion import DEEPEST_CALLS, TOO_DEEP, Frame, recursive_functions, run_frames
from xtir.dialects.relax.shards import shard_of, whole_of
from xtir.dialects.relax.values import scalar_values
from xtir.dialects.signature import Signature, Sizes
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ExecutionError, XtirError
from xtir.dialects.support.names import name_of

_LONGEST_PLAIN_SUM = 1024
"""Compiled code adds longer float32 sums in blocks, and the executor in float64."""


_kernel_of = lru_cache(maxsize=64)(operator_kernel)


def _require(checks: Sequence[Check], known: Known) -> None:
    for check in checks:
        if min(evaluate(check.conditions, known)) < 0:
            raise ExecutionError(check.message)


def _new(type: relax.TensorType, known: Known) -> NDArray[Any]:
    shape = evaluate(type.shape, known)
    if min(shape, default=0) < 0:
        raise ExecutionError(f"a tensor would have the shape ({sizes.show(*type.shape)}), which is negative")
    return dtypes.aligned_empty(shape, type.dtype)


def _as_signless(array: NDArray[Any]) -> NDArray[Any]:
    """The interpreter holds all integers as signed ones."""
    return array.view(f"i{array.itemsize}") if array.dtype.kind == "u" else array


def _run_on_arrays(kernel: GraphKernel, arrays: Sequence[NDArray[Any]]) -> None:
    """Run the kernel for one element once, with a whole array for each of its values."""
    buffers: dict[SSAValue, NDArray[Any]] = dict(zip(kernel.op.args, map(_as_signless, arrays)))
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
    operands: Sequence[NDArray[Any]],
    outputs: Sequence[NDArray[Any]],
    known: Known,
    wide: bool,
) -> None:
    name = op.OPERATOR.name
    wide_operands = tuple([operand.dtype == np.float32 for operand in operands])
    if op.OPERATOR.is_elementwise and not sizes_in(op.stored):
        scalars = [relax.TensorType.of([], tensor.dtype) for tensor in op.applied().operands]
        applied = op.OPERATOR.apply(scalars, op.options, scalar_values(op))
        kernel = _kernel_of(name, applied, wide_operands, wide)
        _run_on_arrays(kernel, [*(operands[number] for number in kernel.inputs), *outputs])
        return
    exact_sums = any(operand.size > _LONGEST_PLAIN_SUM for operand in operands)
    kernel = _kernel_of(name, op.applied(scalar_values(op)), wide_operands, wide, exact_sums)
    inputs = [operands[number] for number in kernel.inputs]
    execute(kernel.op, *inputs, *evaluate(kernel.sizes, known), *outputs)


def run_operator(
    op: relax.OperatorOp, operands: Sequence[NDArray[Any]], known: Known, wide: bool = False
) -> Any:
    """A 16-bit operand may be given in float32, and with `wide` the results are too."""
    for equality in op.applied().equalities:
        _require(equalities([(equality.kept, equality.other)], equality.message), known)
    type = widths.widened(op.result.type) if wide else op.result.type
    outputs = [_new(tensor, known) for tensor in types.tensors(type)]
    if op.OPERATOR.is_view:
        return operands[0].reshape(outputs[0].shape)
    if any(output.size for output in outputs):
        _compute(op, operands, outputs, known, wide)
    return assemble(op.result.type, iter(outputs), known)


def run_kernel(op: relax.CallTIROp, kernel: FuncOp, operands: Sequence[Any], known: Known) -> Any:
    """No operand is changed: one that the kernel updates is copied."""
    _require(op.bind(kernel).checks, known)
    given = list(operands)
    outputs: list[NDArray[Any]] = []
    for type, number in zip(op.outputs, op.inplace):
        if number < 0:
            output = _new(type, known)
            given.append(output)
        else:
            output = given[number] = given[number].copy()
        outputs.append(output)
    numbers = {parameter.value: number for parameter, number in op.placed(kernel)}
    execute(kernel, *[given[numbers[parameter.value]] for parameter in function.parameters(kernel)])
    return assemble(op.result.type, iter(outputs), known)


def signature_of(op: AnyFunction) -> Signature:
    """Of a Relax function or a plan. A function on a mesh has its whole types there."""
    if isinstance(op, FuncOp):
        return plan.Header.of(op.attributes[function.PLAN]).signature(op.sym_name.data)
    spmd = distributed.spmd_of(op)
    type = op.function_type if spmd is None else spmd.whole
    names = [name_of(argument, f"arg{number}") for number, argument in enumerate(op.args)]
    return graph_signature(op.sym_name.data, names, type)


def _known(sizes: Sizes) -> Known:
    return {size: const(value) for size, value in sizes.items()}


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
    """Only calls of recursive functions count towards `depth`."""

    def __init__(self, functions: _Functions, depth: int) -> None:
        self.functions = functions
        self.depth = depth
        self.values: dict[SSAValue, Any] = {}
        self.known: Known = {}
        self.unrounded: set[SSAValue] = set()

    def run(self, op: relax.FuncOp, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Frame:
        self.unrounded = widths.unrounded(op)
        signature = signature_of(op)
        leaves, found = signature.check(*arguments, **keywords)
        self.known = _known(found)
        self.values = dict(zip(op.args, signature.arguments_of(leaves)))
        spmd = distributed.spmd_of(op)
        if spmd is None:
            (result,) = yield from self._block(op.body.block)
            return at_rank(result, 0)
        if spmd.rank is not None:
            raise XtirError(
                f"{signature.name} is for rank {spmd.rank} alone, so only a compiled job runs it", op
            )
        ranks = range(spmd.mesh.size)
        for argument, type, name in zip(op.args, spmd.whole.inputs, signature.names):
            self.values[argument] = PerRank([shard_of(type, self.values[argument], r, name) for r in ranks])
        local = graph_signature(signature.name, signature.names, op.function_type)
        _, found = local.check(*[at_rank(self.values[argument], 0) for argument in op.args])
        self.known = _known(found)
        (result,) = yield from self._block(op.body.block)
        return whole_of(spmd.whole.outputs.data[0], [at_rank(result, rank) for rank in ranks])

    def _block(self, block: Block) -> Frame:
        *ops, last = block.ops
        for op in ops:
            try:
                found = yield from self._op(op, [self.values[operand] for operand in op.operands])
            except XtirError as error:
                raise type(error)(error.message, error.location or op) from None
            results = found if isinstance(op, relax.DataflowOp) else [found]
            self.values.update(zip(op.results, results))
        return [self.values[operand] for operand in last.operands]

    def _on_each_rank(self, op: Operation, operands: list[Any], count: int) -> Frame:
        """A branch runs once for all the ranks that take it."""
        taken: dict[bool, Any] = {}
        results: list[Any] = []
        for rank in range(count):
            own = [at_rank(operand, rank) for operand in operands]
            if isinstance(op, relax.IfOp):
                choice = bool(own[0])
                if choice not in taken:
                    taken[choice] = yield from self._op(op, [choice])
                results.append(at_rank(taken[choice], rank))
            else:
                results.append((yield from self._op(op, own)))
        return PerRank(results)

    def _call(self, op: relax.CallOp, operands: list[Any]) -> Frame:
        depth = self.depth + 1 if op.callee.data in self.functions.recursive else self.depth
        if depth > DEEPEST_CALLS:
            raise ExecutionError(TOO_DEEP)
        callee = self.functions.graphs[op.callee.data]
        _require(op.bind(callee).checks, self.known)
        return (yield _GraphCall(self.functions, depth).run(callee, operands, {}))

    def _op(self, op: Operation, operands: list[Any]) -> Frame:
        if isinstance(op, distributed.DistributedOp):
            return run_distributed(op, operands[0])
        for operand in operands:
            if isinstance(operand, PerRank):
                return (yield from self._on_each_rank(op, operands, len(operand.values)))
        match op:
            case relax.CallOp():
                return (yield from self._call(op, operands))
            case relax.DataflowOp():
                return (yield from self._block(op.region.block))
            case relax.IfOp():
                taken = op.then_region if operands[0] else op.else_region
                (result,) = yield from self._block(taken.block)
                return result
        return self._value(op, operands)

    def _value(self, op: Operation, operands: list[Any]) -> Any:
        match op:
            case relax.OperatorOp():
                return run_operator(op, operands, self.known, op.result in self.unrounded)
            case relax.CallTIROp():
                kernel = self.functions.launched(self.functions.kernels[op.callee.data])
                return run_kernel(op, kernel, operands, self.known)
            case relax.ConstantOp():
                return op.value.data.require()
            case relax.SizesOp():
                return assemble(op.result.type, iter(()), self.known)
            case relax.TupleOp():
                return tuple(operands)
            case relax.ItemOp():
                return operands[0][op.index.data]
            case relax.MatchCastOp():
                _require(equalities(op.unproven, op.message and op.message.data), self.known)
            case relax.AssertOp() if not operands[0]:
                raise ExecutionError(op.message.data)
        return operands[0]


def run_graph(
    functions: Mapping[str, AnyFunction],
    name: str,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    launched: Callable[[FuncOp], FuncOp],
) -> Any:
    """The result of one of `functions`. No argument is changed."""
    module = _Functions(functions, launched)
    if name not in module.graphs:
        raise XtirError(f"{name} is not a Relax function")
    return run_frames(_GraphCall(module, depth=0).run(module.graphs[name], arguments, keywords))


def _as_array(value: object) -> NDArray[Any]:
    return np.empty(0) if isinstance(value, tuple) else np.asarray(value)


def result_difference(want: object, got: object, name: str = "result") -> str | None:
    """How two results differ, if they do."""
    if isinstance(want, tuple) and isinstance(got, tuple) and len(want) == len(got):
        found = (result_difference(a, b, f"{name}[{n}]") for n, (a, b) in enumerate(zip(want, got)))
        return next(filter(None, found), None)
    want = _as_array(want)
    got = _as_array(got)
    if (want.shape, want.dtype) != (got.shape, got.dtype):
        return f"{name} is {got.dtype} of shape {got.shape}, not {want.dtype} of shape {want.shape}"
    return samples.difference(name, dtypes.named(want.dtype.name), want, got)
