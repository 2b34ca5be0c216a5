"""The reference executor for Relax: one op at a time, each operator by the loops of its definition."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import executor, function, plan, relax
from xtir.dialects.dtypes import aligned_empty, named
from xtir.dialects.errors import ExecutionError, XtirError
from xtir.dialects.executor import samples
from xtir.dialects.index import const
from xtir.dialects.names import name_of
from xtir.dialects.relax import distributed, sizes, types, widths
from xtir.dialects.relax.calls import Check, equalities
from xtir.dialects.relax.interface import Known, assemble, evaluate, graph_signature
from xtir.dialects.relax.recursion import DEEPEST_CALLS, TOO_DEEP, Frame, recursive_functions, run_frames
from xtir.dialects.relax.shards import shard_of, whole_of
from xtir.dialects.rewriting import find
from xtir.dialects.signature import Signature, Sizes
from xtir.passes.analysis.launching import as_launched
from xtir.passes.distributed.executor import PerRank, at_rank, run_distributed
from xtir.script.kernels import operator_kernel, scalar_values
from xtir.script.module import Function, IRModule

_LONGEST_PLAIN_SUM = 1024
"""Compiled code adds longer float32 sums in blocks, and the executor in float64."""


def _require(checks: Sequence[Check], known: Known) -> None:
    for check in (check for check in checks if min(evaluate(check.conditions, known)) < 0):
        raise ExecutionError(check.message)


def _new(type: relax.TensorType, known: Known) -> np.ndarray[Any, Any]:
    if min(shape := evaluate(type.shape, known), default=0) < 0:
        raise ExecutionError(f"a tensor would have the shape ({sizes.show(*type.shape)}), which is negative")
    return aligned_empty(shape, type.dtype)


def run_operator(op: relax.OperatorOp, operands: Sequence[Any], known: Known, wide: bool = False) -> Any:
    """A 16-bit operand may be given in float32, and with `wide` the results are too."""
    applied = op.applied(scalar_values(op))
    _require([c for e in applied.equalities for c in equalities([(e.kept, e.other)], e.message)], known)
    type = widths.widened(op.result.type) if wide else op.result.type
    outputs = [_new(leaf, known) for leaf in types.leaves(type)]
    if op.OPERATOR.is_view:
        return operands[0].reshape(outputs[0].shape)
    if not any(output.size for output in outputs):
        return assemble(op.result.type, iter(outputs), known)
    wide_operands = [operand.dtype == np.float32 for operand in operands]
    exact_sums = any(operand.size > _LONGEST_PLAIN_SUM for operand in operands)
    kernel = operator_kernel(op.OPERATOR.name, applied, wide_operands, wide, exact_sums)
    executor.execute(
        kernel.func, *(operands[n] for n in kernel.inputs), *evaluate(kernel.sizes, known), *outputs
    )
    return assemble(op.result.type, iter(outputs), known)


def run_kernel(op: relax.CallTIROp, kernel: FuncOp, operands: Sequence[Any], known: Known) -> Any:
    """No operand is changed: one that the kernel updates is copied."""
    _require(op.bind(kernel).checks, known)
    given = [value.copy() if number in op.inplace else value for number, value in enumerate(operands)]
    outputs = [
        _new(type, known) if number < 0 else given[number] for type, number in zip(op.outputs, op.inplace)
    ]
    given += [output for output, number in zip(outputs, op.inplace) if number < 0]
    numbers = {parameter.value: number for parameter, number in op.placed(kernel)}
    arguments = [given[numbers[parameter.value]] for parameter in function.parameters(kernel)]
    executor.execute(as_launched(kernel), *arguments)
    return assemble(op.result.type, iter(outputs), known)


def signature_of(op: relax.FuncOp | FuncOp) -> Signature:
    """Of a Relax function or a plan. A function on a mesh has its whole types there."""
    if isinstance(op, FuncOp):
        return plan.Header.of(op.attributes[function.PLAN]).signature(op.sym_name.data)
    type = op.function_type if (spmd := distributed.spmd_of(op)) is None else spmd.whole
    return graph_signature(op.sym_name.data, [name_of(a, f"arg{n}") for n, a in enumerate(op.args)], type)


def _known(sizes: Sizes) -> Known:
    return {size: const(value) for size, value in sizes.items()}


class _Call:
    """Only calls of the `recursive` functions count towards `depth`."""

    def __init__(self, module: IRModule, recursive: set[str], depth: int) -> None:
        self.module = module
        self.recursive = recursive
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
        if (spmd := distributed.spmd_of(op)) is None:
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
            self.values.update(zip(op.results, found if isinstance(op, relax.DataflowOp) else [found]))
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
        depth = self.depth + 1 if op.callee.data in self.recursive else self.depth
        if depth > DEEPEST_CALLS:
            raise ExecutionError(TOO_DEEP)
        callee = self.module[op.callee.data].op
        _require(op.bind(callee).checks, self.known)
        return (yield _Call(self.module, self.recursive, depth).run(callee, operands, {}))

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
                (result,) = yield from self._block(op.regions[0 if operands[0] else 1].block)
                return result
        return self._value(op, operands)

    def _value(self, op: Operation, operands: list[Any]) -> Any:
        match op:
            case relax.OperatorOp():
                return run_operator(op, operands, self.known, op.result in self.unrounded)
            case relax.CallTIROp():
                return run_kernel(op, self.module[op.callee.data].op, operands, self.known)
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


def execute_graph(module: IRModule, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """The result of a Relax function of the module. No argument is changed."""
    if not isinstance(func := module[name], Function):
        raise XtirError(f"{name} is not a Relax function")
    callees: dict[str, set[str]] = {}
    for caller, graph in module.functions.items():
        if isinstance(graph, Function):
            callees[caller] = {call.callee.data for call in find(graph.op, relax.CallOp)}
    return run_frames(_Call(module, recursive_functions(callees), depth=0).run(func.op, arguments, keywords))


def result_difference(want: Any, got: Any, name: str = "result") -> str | None:
    """How two results differ, if they do."""
    if isinstance(want, tuple) and isinstance(got, tuple) and len(want) == len(got):
        found = (result_difference(a, b, f"{name}[{n}]") for n, (a, b) in enumerate(zip(want, got)))
        return next(filter(None, found), None)
    want, got = (np.asarray(np.empty(0) if isinstance(value, tuple) else value) for value in (want, got))
    if (want.shape, want.dtype) != (got.shape, got.dtype):
        return f"{name} is {got.dtype} of shape {got.shape}, not {want.dtype} of shape {want.shape}"
    return samples.difference(name, named(want.dtype.name), want, got)
