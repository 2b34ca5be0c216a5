"""The reference executor for Relax: one op at a time, each operator by the loops of its definition."""

from __future__ import annotations

import itertools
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
from xtir.dialects.relax.interface import Interface, Known, assemble, evaluate, shapes_of
from xtir.dialects.relax.shards import shard_of, whole_of
from xtir.passes.analysis.launching import as_launched
from xtir.passes.distributed.executor import PerRank, at_rank, run_distributed
from xtir.script.kernels import operator_kernel, scalar_values
from xtir.script.module import Function, IRModule

_DEEPEST_CALLS = 100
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


def interface_of(op: relax.FuncOp | FuncOp) -> Interface:
    """Of a Relax function or a plan. A function on a mesh has its whole types there."""
    if isinstance(op, FuncOp):
        header = plan.Header.of(op.attributes[function.PLAN])
        return Interface(op.sym_name.data, header.names, header.type.inputs.data)
    type = op.function_type if (spmd := distributed.spmd_of(op)) is None else spmd.whole
    return Interface(
        op.sym_name.data, [name_of(a, f"arg{n}") for n, a in enumerate(op.args)], type.inputs.data
    )


class _Call:
    def __init__(self, module: IRModule, depth: int) -> None:
        self.module, self.depth = module, depth
        self.values: dict[SSAValue, Any] = {}
        self.known: Known = {}
        self.unrounded: set[SSAValue] = set()

    def run(self, op: relax.FuncOp, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        self.unrounded = widths.unrounded(op)
        interface = interface_of(op)
        leaves = interface.collect(arguments, keywords)
        self.known = interface.solve(shapes_of(leaves))
        self.values = dict(zip(op.args, interface.assembled(leaves, self.known)))
        if (spmd := distributed.spmd_of(op)) is None:
            return at_rank(self._block(op.body.block)[0], 0)
        if spmd.rank is not None:
            raise XtirError(
                f"{interface.name} is for rank {spmd.rank} alone, so only a compiled job runs it", op
            )
        ranks = range(spmd.mesh.size)
        for argument, type, name in zip(op.args, interface.parameters, interface.names):
            self.values[argument] = PerRank([shard_of(type, self.values[argument], r, name) for r in ranks])
        local = Interface(interface.name, interface.names, op.body.block.arg_types)
        self.known = local.solve(shapes_of(local.collect([at_rank(self.values[a], 0) for a in op.args], {})))
        found = self._block(op.body.block)[0]
        return whole_of(spmd.whole.outputs.data[0], [at_rank(found, rank) for rank in ranks])

    def _block(self, block: Block) -> list[Any]:
        *ops, last = block.ops
        for op in ops:
            try:
                found = self._op(op, [self.values[operand] for operand in op.operands])
            except XtirError as error:
                raise type(error)(error.message, error.location or op) from None
            self.values.update(zip(op.results, found if isinstance(op, relax.DataflowOp) else [found]))
        return [self.values[operand] for operand in last.operands]

    def _on_each_rank(self, op: Operation, operands: list[Any], count: int) -> PerRank:
        """A branch runs once for all the ranks that take it."""
        rows = [[at_rank(operand, rank) for operand in operands] for rank in range(count)]
        if not isinstance(op, relax.IfOp):
            return PerRank([self._op(op, row) for row in rows])
        taken = {choice: self._op(op, [choice]) for choice in {bool(row[0]) for row in rows}}
        return PerRank([at_rank(taken[bool(row[0])], rank) for rank, row in enumerate(rows)])

    def _op(self, op: Operation, operands: list[Any]) -> Any:
        if isinstance(op, distributed.DistributedOp):
            return run_distributed(op, operands[0])
        for operand in (operand for operand in operands if isinstance(operand, PerRank)):
            return self._on_each_rank(op, operands, len(operand.values))
        match op:
            case relax.OperatorOp():
                return run_operator(op, operands, self.known, op.result in self.unrounded)
            case relax.CallTIROp():
                return run_kernel(op, self.module[op.callee.data].op, operands, self.known)
            case relax.CallOp():
                if self.depth > _DEEPEST_CALLS:
                    raise ExecutionError(f"calls are nested more than {_DEEPEST_CALLS} deep")
                _require(op.bind(callee := self.module[op.callee.data].op).checks, self.known)
                return _Call(self.module, self.depth + 1).run(callee, operands, {})
            case relax.ConstantOp():
                return op.value.data.require()
            case relax.SizesOp():
                return assemble(op.result.type, iter(()), self.known)
            case relax.TupleOp():
                return tuple(operands)
            case relax.ItemOp():
                return operands[0][op.index.data]
            case relax.DataflowOp():
                return self._block(op.region.block)
            case relax.IfOp():
                return self._block(op.regions[0 if operands[0] else 1].block)[0]
            case relax.MatchCastOp():
                _require(equalities(op.unproven, op.message and op.message.data), self.known)
            case relax.AssertOp() if not operands[0]:
                raise ExecutionError(op.message.data)
        return operands[0]


def execute_graph(module: IRModule, name: str, *arguments: Any, **keywords: Any) -> Any:
    """The result of a Relax function of the module. No argument is changed."""
    if not isinstance(func := module[name], Function):
        raise XtirError(f"{name} is not a Relax function")
    return _Call(module, 0).run(func.op, arguments, keywords)


def sample_sizes(interface: Interface, given: Mapping[str, int], ranks: int = 1) -> Known:
    """Those that are not `given` are small, and multiples of the number of ranks."""
    defaults = zip(interface.sizes, itertools.cycle(samples.SIZES))
    return {size: const(given.get(size.value, value * ranks)) for size, value in defaults}


def sample_inputs(
    interface: Interface, seed: int, given: Mapping[str, int], whole: bool = False
) -> list[Any]:
    """Seeded arguments, as `sample_arguments` makes for a kernel. `given` has symbolic sizes by name."""
    random = np.random.default_rng(seed)
    known = sample_sizes(interface, given)
    tensors = (leaf for leaf in interface.leaves if isinstance(leaf, relax.TensorType))
    try:
        values = iter(
            [samples.sample_values(random, t.dtype, interface.shape(t, known), whole) for t in tensors]
        )
    except (MemoryError, ValueError) as error:
        raise (
            error if isinstance(error, XtirError) else XtirError("there is no memory for the inputs")
        ) from None
    return [assemble(type, values, known) for type in interface.parameters]


def result_difference(want: Any, got: Any, name: str = "result") -> str | None:
    """How two results differ, if they do."""
    if isinstance(want, tuple) and isinstance(got, tuple) and len(want) == len(got):
        found = (result_difference(a, b, f"{name}[{n}]") for n, (a, b) in enumerate(zip(want, got)))
        return next(filter(None, found), None)
    want, got = (np.asarray(np.empty(0) if isinstance(value, tuple) else value) for value in (want, got))
    if (want.shape, want.dtype) != (got.shape, got.dtype):
        return f"{name} is {got.dtype} of shape {got.shape}, not {want.dtype} of shape {want.shape}"
    return samples.difference(name, named(want.dtype.name), want, got)
