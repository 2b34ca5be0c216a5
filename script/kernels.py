"""Makes the PrimFuncs that Relax calls, from tensor expressions or from the stages of an operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from xtir.dialects import index, relax
from xtir.dialects.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from xtir.dialects.index import Expr
from xtir.dialects.relax import sizes, stages
from xtir.dialects.relax.operator import Applied
from xtir.script import te
from xtir.script.ir_builder.base import IRBuilder
from xtir.script.ir_builder.sizes import from_size, to_expr, to_size, variable
from xtir.script.ir_builder.tirx import statements
from xtir.script.ir_builder.tirx.expr import PrimExpr, Var, cast, choice, constant, convert
from xtir.script.ir_builder.tirx.operators import NAMES
from xtir.script.module import PrimFunc


class Kernel(NamedTuple):
    func: PrimFunc
    inputs: list[int]
    """The numbers of the operands that it takes."""
    sizes: list[Expr]
    """The sizes that it takes as scalars, since no extent is plainly one of them."""


def _copy(tensor: te.Tensor) -> te.Tensor:
    return te.compute(tensor.shape, lambda *i: tensor[i], f"{tensor.name}_copy")


def _lengths(tensor: te.Tensor) -> list[Expr]:
    steps = tensor.body.axes if isinstance(tensor.body, te.Reduce) else []
    return [to_size(axis.stop) - to_size(axis.start) for axis in steps]


def _runs_whenever(reduction: te.Tensor, reader: te.Tensor) -> bool:
    """Whether the reduction has a step wherever `reader` has anything to do."""
    given = [
        size - 1
        for size in (*map(to_size, reader.shape), *(_lengths(reader) if reader is not reduction else ()))
    ]
    wanted = [length - 1 for length in _lengths(reduction)]
    return sizes.facts(*given, *wanted).assume(given).proves_all(wanted)


def _define_empty_reductions(outputs: Sequence[te.Tensor]) -> None:
    """A block with no steps writes nothing, so where that can happen another stage gives the first value."""
    tensors = te.stages_of(outputs)
    for tensor in tensors:
        if isinstance(body := tensor.body, te.Reduce):
            readers = [t for t in tensors if any(p.op == "load" and p.args[0] is tensor for p in te.parts(t))]
            if not all(_runs_whenever(tensor, reader) for reader in readers + [tensor] * (tensor in outputs)):
                steps = te.Tensor(tensor.shape, tensor.type, f"{tensor.name}_steps")
                steps.axes, steps.body, length = (
                    tensor.axes,
                    body,
                    sizes.simplified(index.minimum(*_lengths(tensor))),
                )
                guarded = choice("if_then_else", to_expr(length) > 0, steps[tensor.axes], body.args[1])
                tensor.body = guarded if length.terms else body.args[1]


def kernel_of(name: str, operands: Sequence[te.Tensor], results: Sequence[te.Tensor]) -> Kernel:
    """Variables that have one name are one size, as they are in Relax."""
    outputs: list[te.Tensor] = []
    for result in results:
        outputs.append(_copy(result) if result.body is None or result in outputs else result)
    _define_empty_reductions(outputs)
    used = te.stages_of(outputs)
    numbers = [number for number, operand in enumerate(operands) if operand in used]
    inputs = [operands[number] for number in numbers]
    axes = {id(axis) for tensor in used for axis in tensor.axes}
    found = (
        part for tensor in used for part in te.parts(tensor) if type(part) is Var and id(part) not in axes
    )
    free = [(part, to_size(part)) for part in found]
    plain = {to_size(size) for tensor in (*inputs, *outputs) for size in tensor.shape}
    passed = [size for size in dict.fromkeys(size for _, size in free) if size not in plain]
    with IRBuilder() as builder, statements.prim_func(is_private=True) as frame:
        statements.func_name(name)
        frame.index_type(constant(0, INT64))
        for part, size in free:
            if (shared := to_expr(size)) is not part:
                frame.derived[part] = lambda shared=shared: frame.size(shared)
        te.emit_function(frame, [*inputs, *(variable(s.value) for s in sizes.symbols(passed)), *outputs])
    return Kernel(builder.get(), numbers, [size.expr for size in sizes.symbols(passed)])


def placeholder(type: relax.TensorType, name: str) -> te.Tensor:
    return te.Tensor([from_size(size) for size in type.shape], type.dtype, name)


class _Translation:
    """Turns an operator's stages into tensor expressions, with arithmetic on 16-bit floats in float32."""

    def __init__(self, stored: Mapping[stages.Tensor, DType], exact_sums: bool) -> None:
        self.exact_sums = exact_sums
        self.stored = stored
        """The dtypes of the operands and of the results."""
        self.tensors: dict[stages.Tensor, te.Tensor] = {}
        self.axes: dict[index.Var, Var] = {}
        self.terms: dict[int, tuple[stages.Term, PrimExpr]] = {}

    def tensor(self, stage: stages.Tensor) -> te.Tensor:
        if stage in self.tensors:
            return self.tensors[stage]
        name = stage.name.replace("[", "").replace("]", "")
        type = relax.TensorType.of(stage.shape, self.stored.get(stage, stage.dtype))
        tensor = placeholder(type, name)
        self.tensors[stage] = tensor
        if stage.body is None:
            return tensor
        tensor.axes = [Var(f"i{n}", INT64) for n in range(stage.ndim)]
        tensor.scan = stage.scan
        steps = [te.reduce_axis((0, to_expr(size)), f"k{n}") for n, size in enumerate(stage.steps)]
        own = {index.Var(axis.name): axis for axis in (*tensor.axes, *steps)}
        self.axes |= own
        value = self.value(stage.body(*(axis.expr for axis in own)))
        is_inner_half = stage not in self.stored and stages.is_half(stage.dtype)
        if is_inner_half and isinstance(value, PrimExpr) and value.type is FLOAT32:
            tensor.type = FLOAT32
        if self.exact_sums and stage.combiner == "sum" and stage.dtype is FLOAT32:
            tensor.type = FLOAT64
        tensor.body = cast(value, tensor.type)
        if stage.combiner is not None:
            tensor.body = te.reduce(stage.combiner, tensor.body, steps)
        return tensor

    def value(self, term: Any) -> Any:
        if isinstance(term, Expr):
            return to_expr(term, lambda v: self.axes[v] if v in self.axes else variable(v.value))
        if not isinstance(term, stages.Term):
            return term
        if id(term) not in self.terms:
            self.terms[id(term)] = term, self._apply(term)
        return self.terms[id(term)][1]

    def _apply(self, term: stages.Term) -> PrimExpr:
        if term.op == "load":
            return self.tensor(term.args[0])[[self.value(place) for place in term.args[1:]]]
        operands = [self.value(operand) for operand in term.args]
        if term.op == "Cast":
            return NAMES["Cast"](*operands)
        if term.op in ("Select", "if_then_else"):
            return NAMES[term.op](operands[0], *_with_typed_numbers(operands[1:]))
        operands = [_widened(operand) for operand in operands]
        if term.op == "negative":
            return -convert(operands[0])
        return NAMES[term.op](*_with_typed_numbers(operands))


def _widened(operand: Any) -> Any:
    if isinstance(operand, PrimExpr) and stages.is_half(operand.type):
        return cast(operand, FLOAT32)
    return operand


def _with_typed_numbers(operands: list[Any]) -> list[Any]:
    """A number takes the type of the operand beside it, which `T` would widen to 32 bits."""
    dtype = next((operand.type for operand in operands if isinstance(operand, PrimExpr)), BOOL)
    if dtype is BOOL:
        return operands
    numbers = (int, float) if dtype.is_float else int
    return [constant(operand, dtype) if isinstance(operand, numbers) else operand for operand in operands]


def scalar_values(op: relax.OperatorOp) -> tuple[float | int | None, ...]:
    """The number in each operand that is a constant of one element. Kernels hold these in their code."""
    arrays = map(relax.array_of, op.operands)
    return tuple(
        array.require().item() if array is not None and array.count == 1 else None for array in arrays
    )


def operator_kernel(
    name: str,
    applied: Applied,
    wide_operands: Sequence[bool] = (),
    wide_results: bool = False,
    exact_sums: bool = False,
) -> Kernel:
    """The `wide` flags say which operands, and whether the results, hold their 16-bit floats in float32.

    With `exact_sums`, float32 is summed in float64, for a kernel that will run in the order written.
    """

    def stored(tensor: stages.Tensor, is_wide: bool) -> DType:
        return stages.accumulator(tensor.dtype) if is_wide else tensor.dtype

    dtypes = {result: stored(result, wide_results) for result in applied.results}
    for operand, is_wide in zip_longest(applied.operands, wide_operands, fillvalue=False):
        assert isinstance(operand, stages.Tensor)
        dtypes[operand] = stored(operand, is_wide)
    translation = _Translation(dtypes, exact_sums)
    operands = [translation.tensor(operand) for operand in applied.operands]
    results = [_converted(translation.tensor(r), stored(r, wide_results)) for r in applied.results]
    return kernel_of(name.rpartition(".")[2], operands, results)


def _converted(tensor: te.Tensor, dtype: DType) -> te.Tensor:
    if tensor.type is dtype:
        return tensor
    return te.compute(tensor.shape, lambda *i: cast(tensor[i], dtype), f"{tensor.name}_cast")
