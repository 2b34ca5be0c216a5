"""Runs the definition of a Relax operator on `te` tensors. `topi` is made of this."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from xdsl.ir import SSAValue

from xtir.dialects import index, relax
from xtir.dialects.index import Expr
from xtir.dialects.kernels import scalar
from xtir.dialects.relax import elements, sizes
from xtir.dialects.relax.kernels import Stage, axis_variable, operator_stages
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import ScriptError, XtirError
from xtir.dialects.support.names import fresh_name
from xtir.script import te
from xtir.script.ir_builder.sizes import to_expr, to_size
from xtir.script.ir_builder.tirx.expr import PrimExpr, Var, cast, choice, constant, convert, logical
from xtir.script.ir_builder.tirx.lowering import Lowering


class _Lanewise(PrimExpr):
    """The very op that the operator's own kernel has."""

    def __init__(self, element: elements.Lanewise, operands: Sequence[PrimExpr]) -> None:
        super().__init__(f"{element.opcode} {element.predicate}", operands, element.dtype)
        self.element = element

    def emit(self, lower: Lowering) -> SSAValue:
        operands = [lower.value(operand) for operand in self.args]
        return lower.emitter.value(scalar.create(self.element.opcode, operands, None, self.element.predicate))


class _Translation:
    """From the stages of one use of an operator to `te` stages."""

    def __init__(self) -> None:
        self.variables: dict[index.Var, PrimExpr] = {}
        self.tensors: dict[object, te.Tensor] = {}

    def _symbol(self, variable: Var) -> Expr:
        """Two variables are two sizes, even if they have one name."""
        for size, known in self.variables.items():
            if known is variable:
                return size.expr
        size = sizes.symbol(fresh_name(variable.name or "n", {size.value for size in self.variables}))
        self.variables[size] = variable
        return size.expr

    def size(self, value: object) -> Expr:
        return to_size(value, self._symbol)

    def option(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.option(item) for item in value]
        if isinstance(value, PrimExpr):
            return value.as_constant() if value.op == "const" else self.size(value)
        return value

    def extent(self, size: Expr) -> int | PrimExpr:
        return to_expr(size, self.variables.__getitem__) if size.terms else size.offset

    def tensor(self, stage: Stage) -> te.Tensor:
        if stage in self.tensors:
            return self.tensors[stage]
        assert stage.body is not None
        made = self.tensors[stage] = te.Tensor(list(map(self.extent, stage.shape)), stage.dtype, stage.name)
        made.scan = stage.scan
        made.axes = [Var(f"i{number}", "int64") for number in range(made.ndim)]
        steps = [te.reduce_axis((0, self.extent(size)), f"k{n}") for n, size in enumerate(stage.steps)]
        axes = {axis_variable(number): axis for number, axis in enumerate([*made.axes, *steps])}
        body = self._expression(stage.body, self.variables | axes, {})
        made.body = body if stage.combiner is None else te.reduce(stage.combiner, body, steps)
        return made

    def _expression(
        self, element: elements.Element, leaves: dict[index.Var, PrimExpr], done: dict[object, PrimExpr]
    ) -> PrimExpr:
        if element not in done:
            operands = [self._expression(operand, leaves, done) for operand in element.operands]
            done[element] = self._combined(element, operands, leaves)
        return done[element]

    def _combined(
        self, element: elements.Element, operands: list[PrimExpr], leaves: dict[index.Var, PrimExpr]
    ) -> PrimExpr:
        match element:
            case elements.Literal():
                return constant(element.value, element.dtype)
            case elements.IndexTest():
                tests = [to_expr(condition, leaves.__getitem__) >= 0 for condition in element.conditions]
                return reduce(partial(logical, "and"), tests) if tests else convert(True)
            case elements.Lookup() if isinstance(element.source, Stage):
                return self.tensor(element.source)[operands]
            case elements.Conversion():
                return cast(operands[0], element.dtype)
            case elements.Alternative():
                return choice("if_then_else", *operands)
            case elements.Lanewise():
                return _Lanewise(element, operands)
        place = element.as_index()
        assert place is not None
        return cast(to_expr(place, leaves.__getitem__), element.dtype)


def as_tensor(value: Any, like: DType | None = None) -> te.Tensor:
    """A number or an expression becomes a tensor of no axes. A number takes the dtype `like` if it fits."""
    if isinstance(value, te.Tensor):
        return value
    if like is not None and isinstance(value, numbers.Real):
        if like.is_float or (isinstance(value, int) and like.limits[0] <= value <= like.limits[1]):
            value = constant(value if isinstance(value, int) else float(value), like)
    return te.compute((), lambda: value, "scalar")


def _number_in(tensor: te.Tensor) -> float | None:
    is_number = not tensor.ndim and tensor.body is not None and tensor.body.op == "const"
    return tensor.body.args[0] if is_number and tensor.body is not None else None


def apply(name: str, *operands: te.Tensor, **options: Any) -> Any:
    """The result of an operator, or a list of its results."""
    definition = relax.OPERATORS[name]
    translation = _Translation()
    for operand in operands:
        if not isinstance(operand, te.Tensor):
            raise ScriptError(
                f"{name} takes te tensors, not {type(operand).__name__}; use it through emit_te"
            )
    types = [relax.TensorType.of(map(translation.size, x.shape), x.type) for x in operands]
    try:
        checked = definition.table.checked({key: translation.option(value) for key, value in options.items()})
        applied = definition.apply(types, checked, [_number_in(operand) for operand in operands])
    except XtirError as error:
        raise ScriptError(f"{name}: {error.message}") from None
    inputs, outputs = operator_stages(applied)
    translation.tensors.update(zip(inputs, operands))
    results = [translation.tensor(stage) for stage in outputs]
    for kept, other, message, _ in applied.equalities:
        for result in results:
            result.checks.append((translation.extent(kept), translation.extent(other), message))
    return results if isinstance(applied.type, relax.TupleType) else results[0]


def named(name: str, stage: te.Tensor) -> te.Tensor:
    """A schedule finds a block by the name of its stage, so the usual ones get TVM's."""
    stage.name = name
    return stage


def converted(x: te.Tensor, dtype: object) -> te.Tensor:
    return x if not dtype or str(dtype) == x.dtype else apply("astype", x, dtype=str(dtype))


def unified(*operands: Any) -> list[te.Tensor]:
    """Tensors of one dtype, as expressions of these would have."""
    known = [operand.type for operand in operands if isinstance(operand, te.Tensor | PrimExpr)]
    like = reduce(operator.add, (constant(0, type) for type in known)).type if known else None
    tensors = [as_tensor(operand, like) for operand in operands]
    common = reduce(operator.add, (constant(0, tensor.type) for tensor in tensors)).type
    return [converted(tensor, common) for tensor in tensors]


def broadcast(name: str, *operands: Any) -> te.Tensor:
    """An elementwise operator, on tensors, expressions and numbers."""
    return named("compute" if len(operands) == 1 else f"T_{name}", apply(name, *unified(*operands)))


te.OPERATIONS.update(broadcast=broadcast, converted=converted)
