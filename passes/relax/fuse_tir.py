"""Makes one kernel of each group of kernels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax, stir, tirx
from xtir.dialects.dtypes import INT64
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.index import Var
from xtir.dialects.names import fresh_name
from xtir.dialects.relax import types
from xtir.dialects.rewriting import find, instantiate, move
from xtir.passes.graphs import GraphPass, Graphs, replace
from xtir.passes.infrastructure import OpPattern, apply_patterns
from xtir.script.ir_builder.base import IRBuilder
from xtir.script.ir_builder.sizes import from_size, variable
from xtir.script.ir_builder.tirx import buffers, statements
from xtir.script.ir_builder.tirx.expr import constant
from xtir.script.ir_builder.tirx.frames import lowering


def _members(group: relax.FuncOp, graphs: Graphs) -> list[relax.CallTIROp]:
    *ops, _ = (op for op in group.body.ops if not isinstance(op, relax.SizesOp))
    calls = [
        op for op in ops if isinstance(op, relax.CallTIROp) and isinstance(op.result.type, relax.TensorType)
    ]
    plain = all(isinstance(argument.type, relax.TensorType | relax.SizeType) for argument in group.args)
    if not plain or calls != ops or not isinstance(group.returned.owner, relax.CallTIROp):
        raise XtirError(
            f"a {relax.PRIMITIVE} function must hold only calls of kernels with one result", group
        )
    for call in (call for call in calls if call.stored is not None or call.bind(graphs.callee(call)).checks):
        raise XtirError("a call cannot be fused if it works in place, or if its shapes need a check", call)
    return calls


def _spec(value: SSAValue) -> buffers.Buffer:
    assert isinstance(type := value.type, relax.TensorType)
    return buffers.Buffer([from_size(size) for size in type.shape], type.dtype)


def _fuse(group: relax.FuncOp, calls: list[relax.CallTIROp], graphs: Graphs) -> tuple[FuncOp, list[Var]]:
    """The kernel, and the sizes that it takes as scalars."""
    inputs = [argument for argument in group.args if isinstance(argument.type, relax.TensorType)]
    plain = {size for value in (*inputs, group.returned) for size in types.dims(value.type)}
    scalars = [size for size in group.sizes if size.expr not in plain]
    with IRBuilder() as builder, statements.prim_func(is_private=True) as frame:
        statements.func_name(group.sym_name.data.rstrip("0123456789").removesuffix("_group"))
        frame.index_type(constant(0, INT64))
        made: dict[SSAValue, SSAValue] = {}
        for number, value in enumerate(inputs):
            made[value] = buffers.arg(f"p{number}", _spec(value)).value
        for size in scalars:
            buffers.arg(size.value, variable(size.value))
        made[group.returned] = buffers.arg("result", _spec(group.returned)).value
        for call in (call for call in calls if call.result not in made):
            spec, name = _spec(call.result), call.callee.data.rstrip("0123456789")
            made[call.result] = IRBuilder.name(name, buffers.decl_buffer(spec.shape, spec.dtype)).value
        for call in calls:
            kernel, lower, given = graphs.callee(call), lowering(), [*call.operands, call.result]
            own = {size: lower.index(from_size(value)) for size, value in call.bind(kernel).sizes.items()}
            placed = {
                p.value: made[given[number]] for p, number in call.placed(kernel) if p.shape is not None
            }
            body = [op for op in kernel.body.ops if not isinstance(op, tirx.AssumeShapeOp | ReturnOp)]
            instantiate(body, own, lower.emitter, dict(placed))  # pyright: ignore[reportArgumentType]
        _tidy(frame.op)
    return builder.get().op, scalars


def _tidy(kernel: FuncOp) -> None:
    """Allocations go to the top, as TVMScript has them, and each block gets a name of its own."""
    body = [op for op in kernel.body.ops if not isinstance(op, tirx.AssumeShapeOp | tirx.AllocOp)]
    fixed = [
        op for op in kernel.body.ops if isinstance(op, tirx.AllocOp) and set(op.operands) <= set(kernel.args)
    ]
    if body:
        move(fixed, Emitter.before(body[0]))
    taken: set[str] = set()
    for block in find(kernel, stir.BlockOp):
        block.rename(fresh_name(block.label, taken))
        taken.add(block.label)


@dataclass
class _Replace(OpPattern[relax.CallOp]):
    root = relax.CallOp
    graphs: Graphs
    fused: dict[Any, tuple[str, list[Var]]]

    def rewrite(self, op: relax.CallOp, rewriter: PatternRewriter) -> None:
        group = self.graphs.callee(op)
        if relax.PRIMITIVE not in group.attributes or (binding := op.bind(group)).checks:
            return
        calls = _members(group, self.graphs)
        numbers = {value: n for n, value in enumerate([*group.args, *(call.result for call in calls)])}
        steps = [
            (call.callee, call.result.type, *(numbers.get(v, v.type) for v in call.operands))
            for call in calls
        ]
        if (key := (group.function_type, numbers[group.returned], *steps)) not in self.fused:
            kernel, scalars = _fuse(group, calls, self.graphs)
            self.fused[key] = self.graphs.add_kernel(kernel, group), scalars
        name, scalars = self.fused[key]
        passed = [relax.SizesOp.get(binding.sizes[size]) for size in scalars]
        tensors = [value for value in op.operands if isinstance(value.type, relax.TensorType)]
        replace(
            op,
            *passed,
            relax.CallTIROp.get(name, [*tensors, *(size.result for size in passed)], op.result.type),
        )


@dataclass(frozen=True)
class FuseTIR(GraphPass):
    """Replaces each call of a `Primitive` function by a call of one kernel, which has all its blocks.

    Equal groups share a kernel. Private functions that are then unused are removed.
    """

    name = "fuse-tir"

    def run(self, graphs: Graphs) -> None:
        pattern = _Replace(graphs, {})
        for graph in graphs.graphs:
            apply_patterns(graph, pattern)
        graphs.remove_unused()
