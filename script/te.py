"""Tensor expressions: tensors defined element by element, and the PrimFuncs that compute them."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, NoReturn

from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import INT32, INT64, DType
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.names import fresh_name
from xtir.passes.manager.module import PrimFunc
from xtir.script.ir_builder.base import Extent, IRBuilder
from xtir.script.ir_builder.tirx import buffers, statements
from xtir.script.ir_builder.tirx.expr import PrimExpr, Var, binary, cast, choice, constant, convert
from xtir.script.ir_builder.tirx.frames import PrimFuncFrame

_COMBINERS = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}


OPERATIONS: dict[str, Callable[..., Tensor]] = {}
"""What does arithmetic on whole tensors. `te_operators.py` fills it."""
Check = tuple[Any, Any, str]
"""Two sizes that must be equal, and the message if they are not."""


def _operator(name: str) -> Callable[..., Tensor]:
    return lambda *operands: OPERATIONS["broadcast"](name, *operands)


def _reflected(name: str) -> Callable[..., Tensor]:
    return lambda self, other: OPERATIONS["broadcast"](name, other, self)


class Operation(NamedTuple):
    """What defines a tensor, under TVM's names."""

    name: str
    axis: Sequence[Var]
    reduce_axis: Sequence[Var]
    input_tensors: Sequence[Tensor]


class TensorSlice:
    """`A[i]` of a tensor with more axes, on the way to `A[i][j]`."""

    def __init__(self, tensor: Tensor, indices: Sequence[Any]) -> None:
        self.tensor = tensor
        self.indices = indices

    def __getitem__(self, key: Any) -> Any:
        return self.tensor[(*self.indices, *(key if isinstance(key, tuple) else [key]))]

    def as_expr(self, *_: object) -> NoReturn:
        tensor = self.tensor
        raise ScriptError(f"{tensor.name} has {tensor.ndim} axes, but {len(self.indices)} indices are given")

    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __rtruediv__ = as_expr


class Tensor:
    """A placeholder, or a stage whose `body` gives the element at its `axes`."""

    def __init__(self, shape: Any, dtype: DType, name: str) -> None:
        extents = shape if isinstance(shape, list | tuple) else [shape]
        self.shape = tuple(Extent(n) if isinstance(n, numbers.Integral) else convert(n) for n in extents)
        self.type = dtype
        self.name = str(name)
        self.axes: list[Var] = []
        self.body: PrimExpr | None = None
        self.scan: int | None = None
        """An axis along which the body reads the stage's own earlier elements."""
        self.checks: list[Check] = []

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "subtract", "multiply", "divide"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = map(_reflected, ("add", "subtract", "multiply", "divide"))
    __floordiv__, __mod__, __neg__ = map(_operator, ("floor_divide", "floor_mod", "negative"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("less", "less_equal", "greater", "greater_equal"))

    def astype(self, dtype: str) -> Tensor:
        return OPERATIONS["converted"](self, dtype)

    @property
    def op(self) -> Operation:
        steps = self.body.axes if isinstance(self.body, Reduce) else []
        return Operation(self.name, self.axes, steps, list(dict.fromkeys(sources_of(self))))

    @property
    def dtype(self) -> str:
        return self.type.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> Any:
        indices = key if isinstance(key, tuple | list) else [key]
        if len(indices) < self.ndim:
            return TensorSlice(self, indices)
        if len(indices) > self.ndim:
            TensorSlice(self, indices).as_expr()
        return PrimExpr("load", [self, [convert(index) for index in indices], None], self.type)

    def __call__(self, *indices: Any) -> PrimExpr:
        return self[indices]

    def __iter__(self) -> Any:
        raise ScriptError("a tensor cannot be iterated over")


class ReduceAxis(Var):
    def __init__(self, start: Any, stop: Any, name: str) -> None:
        super().__init__(name, _index_type([start, stop]))
        self.start = start
        self.stop = stop


class Reduce(PrimExpr):
    def __init__(self, combiner: str, value: PrimExpr, axes: Sequence[ReduceAxis], first: PrimExpr) -> None:
        super().__init__("reduction", [value, first], value.type)
        self.combiner = combiner
        self.axes = axes

    def emit(self, _: object) -> Any:
        raise ScriptError("a reduction must be the whole body of its te.compute; give it a stage of its own")


def _index_type(extents: Sequence[Any]) -> DType:
    if any(convert(extent).type.bits == 64 for extent in extents):
        return INT64
    return INT32


def var(name: str = "tindex", dtype: str = "int32", span: Any = None) -> Var:
    """A symbolic size or a scalar parameter."""
    return Var(name, dtype)


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """An input. It holds float32 by default."""
    return Tensor(shape, dtypes.named(dtype or "float32"), name)


def reduce_axis(dom: Sequence[Any], name: str = "rv", thread_tag: str = "", span: Any = None) -> ReduceAxis:
    """An index that a reduction runs over, from `dom[0]` up to `dom[1]`."""
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise ScriptError("the domain of a reduce axis is a pair (start, stop)")
    return ReduceAxis(dom[0], dom[1], name)


def _identity(combiner: str, dtype: DType) -> PrimExpr:
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return constant({"sum": 0, "prod": 1, "min": high, "max": low}[combiner], dtype)


def reduce(combiner: str, expr: Any, axis: Any, where: Any = None, init: Any = None) -> PrimExpr:
    """`expr` combined over one reduce axis or a list of them, at the places `where` a condition holds."""
    is_listed = isinstance(axis, tuple | list)
    axes = list(axis) if is_listed else [axis]
    value = convert(expr)
    if not axes or not all(isinstance(each, ReduceAxis) for each in axes):
        if combiner in ("min", "max") and not is_listed:
            return binary(combiner, expr, axis)
        raise ScriptError(f"te.{combiner} runs over axes that te.reduce_axis makes")
    identity = _identity(combiner, value.type)
    if where is not None:
        value = choice("if_then_else", where, value, identity)
    return Reduce(combiner, value, axes, identity if init is None else cast(init, value.type))


sum, prod, min, max = (partial(reduce, combiner) for combiner in _COMBINERS)


def _axis_names(fcompute: Callable[..., Any], rank: int, extra: Sequence[str] | None) -> list[str]:
    parameters = inspect.signature(fcompute).parameters.values()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    if any(p.kind == p.VAR_POSITIONAL for p in parameters):
        names += extra or [f"i{n}" for n in range(len(names), rank)]
    if len(names) != rank:
        raise ScriptError(f"the shape has {rank} axes, but the function takes {len(names)} indices")
    return names


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """A tensor whose elements `fcompute` gives; or one tensor for each expression, if it gives several."""
    extents = Tensor(shape, INT32, name).shape
    axes = [Var(axis, _index_type(extents)) for axis in _axis_names(fcompute, len(extents), varargs_names)]

    def stage(value: Any, name: str) -> Tensor:
        body = convert(value)
        tensor = Tensor(extents, body.type, name)
        tensor.axes = axes
        tensor.body = body
        return tensor

    found = fcompute(*axes)
    if isinstance(found, tuple | list):
        return tuple(stage(value, f"{name}_v{number}") for number, value in enumerate(found))
    return stage(found, name)


def parts(tensor: Tensor) -> Iterator[PrimExpr]:
    """Each expression in the shape and in the body of a tensor, once."""
    pending: list[object] = [tensor.body, *tensor.shape]
    seen: set[int] = set()
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += reversed(item)
        elif isinstance(item, PrimExpr) and id(item) not in seen:
            seen.add(id(item))
            yield item
            pending += reversed(item.args)
            if isinstance(item, Reduce):
                pending += [[axis.start, axis.stop] for axis in item.axes]


def sources_of(tensor: Tensor) -> list[Tensor]:
    """The tensors that it reads."""
    return [part.args[0] for part in parts(tensor) if part.op == "load"]


def stages_of(results: Sequence[Tensor]) -> list[Tensor]:
    """The results and all that they read, each after what it reads."""
    order: dict[Tensor, None] = {}
    entered: set[Tensor] = set()
    pending = [(tensor, False) for tensor in reversed(results)]
    while pending:
        tensor, is_ready = pending.pop()
        if is_ready:
            order[tensor] = None
        elif tensor not in entered:
            entered.add(tensor)
            pending.append((tensor, True))
            pending += [(source, False) for source in reversed(sources_of(tensor))]
    return list(order)


def checks_of(results: Sequence[Tensor]) -> list[Check]:
    return [check for tensor in stages_of(results) for check in tensor.checks]


def _emit_stage(frame: PrimFuncFrame, tensor: Tensor, target: buffers.BufferValue, name: str) -> None:
    body = tensor.body
    assert body is not None
    ranges: list[tuple[Var, Any, Any]] = [(axis, 0, size) for axis, size in zip(tensor.axes, tensor.shape)]
    if isinstance(body, Reduce):
        ranges += [(axis, axis.start, axis.stop) for axis in body.axes]
    with ExitStack() as nest:
        loops: list[PrimExpr] = []
        for axis, start, stop in ranges:
            loops.append(IRBuilder.name(axis.name, nest.enter_context(statements.serial(start, stop))))
        nest.enter_context(statements.sblock(name))
        for number, ((axis, start, stop), loop) in enumerate(zip(ranges, loops)):
            declare = statements.axis.spatial if number < tensor.ndim else statements.axis.reduce
            if number == tensor.scan:
                declare = statements.axis.scan
            value = IRBuilder.name(f"v_{axis.name}", declare((start, stop), loop))
            frame.bound[axis] = value.args[0]
        if isinstance(body, Reduce):
            with statements.init():
                target[tensor.axes] = body.args[1]
            body = binary(_COMBINERS[body.combiner], target[tensor.axes], body.args[0])
        target[tensor.axes] = body
    for axis, _, _ in ranges:
        del frame.bound[axis]


def emit_function(
    frame: PrimFuncFrame, parameters: Sequence[Tensor | Var], checks: Sequence[Check] = ()
) -> None:
    """Give an open function its parameters, and the loops that compute those that are not placeholders."""
    values: dict[Tensor, buffers.BufferValue] = {}
    taken: set[str] = set()

    def named(hint: str) -> str:
        name = fresh_name(hint, taken)
        taken.add(name)
        return name

    for item in parameters:
        if not isinstance(item, Tensor | Var) or item in values:
            raise ScriptError("the parameters must be distinct tensors and variables")
        if isinstance(item, Var):
            buffers.arg(named(item.name or "n"), item)
        else:
            values[item] = buffers.arg(named(item.name), buffers.Buffer(item.shape, item.type))
    stages = stages_of(list(values))
    for tensor in stages:
        if tensor in values:
            continue
        if tensor.body is None:
            raise ScriptError(f"the placeholder {tensor.name} is read, but is not a parameter")
        values[tensor] = IRBuilder.name(named(tensor.name), buffers.decl_buffer(tensor.shape, tensor.type))
    frame.bound.update({tensor: value.value for tensor, value in values.items()})
    for kept, other, message in checks:
        statements.Assert(binary("eq", kept, other), message)
    taken.clear()
    for tensor in stages:
        if tensor.body is not None:
            _emit_stage(frame, tensor, values[tensor], named(tensor.name))


def create_prim_func(ops: Sequence[Tensor | Var], index_dtype_override: str | None = None) -> PrimFunc:
    """The function with these parameters that computes each one that is not a placeholder."""
    with IRBuilder() as builder, statements.prim_func() as frame:
        frame.index_type(constant(0, dtypes.named(index_dtype_override or "int32")))
        emit_function(frame, ops, checks_of([item for item in ops if isinstance(item, Tensor)]))
    return builder.get()
