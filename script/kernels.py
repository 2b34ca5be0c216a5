"""Makes the PrimFuncs that `R.emit_te` calls, from tensor expressions."""

from __future__ import annotations

from collections.abc import Sequence

from xtir.dialects import index, relax
from xtir.dialects.index import Expr
from xtir.dialects.relax import sizes
from xtir.dialects.relax.kernels import GraphKernel, has_steps
from xtir.dialects.support.dtypes import INT64
from xtir.script import te
from xtir.script.ir_builder.base import IRBuilder
from xtir.script.ir_builder.sizes import from_size, to_expr, to_size, variable
from xtir.script.ir_builder.tirx import statements
from xtir.script.ir_builder.tirx.expr import Var, choice, constant


def _copy(tensor: te.Tensor) -> te.Tensor:
    return te.compute(tensor.shape, lambda *i: tensor[i], f"{tensor.name}_copy")


def _lengths(tensor: te.Tensor) -> list[Expr]:
    if not isinstance(tensor.body, te.Reduce):
        return []
    return [to_size(axis.stop) - to_size(axis.start) for axis in tensor.body.axes]


def _define_empty_reductions(outputs: Sequence[te.Tensor]) -> None:
    """A block with no steps writes nothing, so where that can happen another stage gives the first value."""
    tensors = te.stages_of(outputs)
    for tensor in tensors:
        if not isinstance(tensor.body, te.Reduce):
            continue
        readers = [reader for reader in tensors if tensor in te.sources_of(reader)]
        uses = [[*map(to_size, reader.shape), *_lengths(reader)] for reader in readers]
        if tensor in outputs:
            uses.append([to_size(extent) for extent in tensor.shape])
        if all(has_steps(_lengths(tensor), extents) for extents in uses):
            continue
        length = sizes.simplified(index.minimum(*_lengths(tensor)))
        reduction = te.Tensor(tensor.shape, tensor.type, f"{tensor.name}_steps")
        reduction.axes = tensor.axes
        reduction.body = tensor.body
        if tensor.body.stages:
            tensor.body.stages[tensor.body.stages.index(tensor)] = reduction
        tensor.body = first = tensor.body.args[1]
        if length.terms:
            tensor.body = choice("if_then_else", to_expr(length) > 0, reduction[tensor.axes], first)


def _free_variables(tensors: Sequence[te.Tensor]) -> list[Var]:
    axes = {id(axis) for tensor in tensors for axis in tensor.axes}
    parts = [part for tensor in tensors for part in te.parts(tensor)]
    return [part for part in parts if type(part) is Var and id(part) not in axes]


def kernel_of(name: str, operands: Sequence[te.Tensor], results: Sequence[te.Tensor]) -> GraphKernel:
    """Variables that have one name are one size, as they are in Relax."""
    outputs: list[te.Tensor] = []
    for result in results:
        needs_own_stage = result.body is None or result in outputs
        outputs.append(_copy(result) if needs_own_stage else result)
    _define_empty_reductions(outputs)
    used = te.stages_of(outputs)
    numbers = [number for number, operand in enumerate(operands) if operand in used]
    inputs = [operands[number] for number in numbers]
    free = _free_variables(used)
    plain = {to_size(size) for tensor in (*inputs, *outputs) for size in tensor.shape}
    passed = sizes.symbols(size for size in map(to_size, free) if size not in plain)
    with IRBuilder() as builder, statements.prim_func(is_private=True) as frame:
        statements.func_name(name)
        frame.index_type(constant(0, INT64))
        for part in free:
            shared = to_expr(to_size(part))
            if shared is not part:
                frame.derived[part] = lambda shared=shared: frame.size(shared)
        te.emit_function(frame, [*inputs, *(variable(size.value) for size in passed), *outputs])
    return GraphKernel(builder.get().op, numbers, [size.expr for size in passed])


def placeholder(type: relax.TensorType, name: str) -> te.Tensor:
    return te.Tensor([from_size(size) for size in type.shape], type.dtype, name)
