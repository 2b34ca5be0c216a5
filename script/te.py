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
from xtir.script.ir_builder.base import Extent, IRBuilder, listed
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


Combiner = Callable[[Sequence[PrimExpr], Sequence[PrimExpr]], Sequence[Any]]
"""From the results so far and the next values, to the new results."""


class Reduce(PrimExpr):
    """One result of a reduction. Its `args` are the values to combine, its first value and any condition."""

    def __init__(
        self, combiner: Combiner, values: Sequence[PrimExpr], axes: Sequence[ReduceAxis], first: PrimExpr
    ) -> None:
        super().__init__("reduction", [list(values), first], first.type)
        self.combiner = combiner
        self.axes = axes
        self.results = [self]
        """Those that are found together, as the place and the value of a maximum are."""
        self.stages: list[Tensor] = []
        """If there are several, the tensor of each."""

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
    first = identity if init is None else cast(init, value.type)
    return Reduce(lambda old, new: [binary(_COMBINERS[combiner], old[0], new[0])], [value], axes, first)


sum, prod, min, max = (partial(reduce, combiner) for combiner in _COMBINERS)


def comm_reducer(fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce") -> Any:
    """A reduction like `sum`, of one value or of a tuple. `fidentity` takes the dtype of each."""

    def reducer(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Any:
        is_tuple = isinstance(expr, tuple | list)
        axes = listed(axis)
        if not axes or not all(isinstance(each, ReduceAxis) for each in axes):
            raise ScriptError(f"{name} runs over axes that te.reduce_axis makes")
        values = [convert(value) for value in listed(expr)]
        firsts = listed(fidentity(*(value.dtype for value in values)) if init is None else init)
        if len(firsts) != len(values):
            raise ScriptError(f"{name} combines {len(values)} values, but starts from {len(firsts)}")

        def combined(old: Sequence[PrimExpr], new: Sequence[PrimExpr]) -> list[PrimExpr]:
            found = listed(fcombine(old, new) if is_tuple else fcombine(old[0], new[0]))
            if len(found) != len(old):
                raise ScriptError(f"{name} must give {len(old)} values, but gives {len(found)}")
            found = [cast(result, like.type) for result, like in zip(found, old)]
            if where is None:
                return found
            return [choice("if_then_else", where, result, kept) for result, kept in zip(found, old)]

        results = [Reduce(combined, values, axes, cast(a, b.type)) for a, b in zip(firsts, values)]
        for result in results:
            result.results = results
            result.args = (*result.args, None if where is None else convert(where))
        return tuple(results) if is_tuple else results[0]

    return reducer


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
        stages = [stage(value, f"{name}_v{number}") for number, value in enumerate(found)]
    else:
        stages = [stage(found, name)]
    for tensor in stages:
        if isinstance(tensor.body, Reduce) and len(tensor.body.results) > 1:
            if [id(each.body) for each in stages] != list(map(id, tensor.body.results)):
                raise ScriptError("a te.compute gives all the results of its reduction, in their order")
            tensor.body.stages = stages
    return tuple(stages) if isinstance(found, tuple | list) else stages[0]


def _found_together(tensor: Tensor) -> list[Tensor]:
    return tensor.body.stages if isinstance(tensor.body, Reduce) and tensor.body.stages else [tensor]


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
            order.update(dict.fromkeys(_found_together(tensor)))
        elif tensor not in entered:
            entered.add(tensor)
            pending.append((tensor, True))
            pending += [(source, False) for source in reversed(sources_of(tensor))]
    return list(order)


def checks_of(results: Sequence[Tensor]) -> list[Check]:
    return [check for tensor in stages_of(results) for check in tensor.checks]


def _emit_reduction(body: Reduce, targets: Sequence[buffers.BufferValue], axes: list[Var]) -> None:
    with statements.init():
        for target, result in zip(targets, body.results):
            target[axes] = result.args[1]
    updates = body.combiner([convert(target[axes]) for target in targets], body.args[0])
    if len(updates) > 1:
        updates = [buffers.bind(update) for update in updates]
    for target, update in zip(targets, updates):
        target[axes] = update


def _emit_stage(
    frame: PrimFuncFrame, tensor: Tensor, targets: Sequence[buffers.BufferValue], name: str
) -> None:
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
            _emit_reduction(body, targets, tensor.axes)
        else:
            targets[0][tensor.axes] = body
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
        together = _found_together(tensor)
        if tensor.body is not None and tensor is together[0]:
            _emit_stage(frame, tensor, [values[each] for each in together], named(tensor.name))


def create_prim_func(ops: Sequence[Tensor | Var], index_dtype_override: str | None = None) -> PrimFunc:
    """The function with these parameters that computes each one that is not a placeholder."""
    with IRBuilder() as builder, statements.prim_func() as frame:
        frame.index_type(constant(0, dtypes.named(index_dtype_override or "int32")))
        emit_function(frame, ops, checks_of([item for item in ops if isinstance(item, Tensor)]))
    return builder.get()
