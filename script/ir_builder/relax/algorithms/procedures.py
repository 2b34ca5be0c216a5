"""Calls a kernel that is written as statements, and made for the shapes of its operands."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

from xtir.dialects.index import Expr
from xtir.dialects.relax import stages, types
from xtir.dialects.relax.values import checking_ops
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ScriptError, XtirError
from xtir.script.ir_builder import tirx as T
from xtir.script.ir_builder.base import IRBuilder
from xtir.script.ir_builder.relax import calls
from xtir.script.ir_builder.relax.annotations import Tensor
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.frames import add, value_of
from xtir.script.ir_builder.sizes import from_size, to_size
from xtir.script.ir_builder.tirx.expr import Operand, PrimExpr


class Buffer(Protocol):
    """One of a kernel, as it is used here: by single elements."""

    @property
    def shape(self) -> Sequence[Any]: ...

    @property
    def dtype(self) -> str: ...

    def __getitem__(self, indices: Any, /) -> Any: ...

    def __setitem__(self, indices: Any, value: Any, /) -> None: ...


def described(name: str, operand: object) -> stages.Tensor:
    """An operand as the checks of `stages` take it."""
    type = value_of(operand).type
    if not isinstance(type, types.TensorType):
        raise ScriptError(f"{name} must be a tensor, but is {types.describe(type)}")
    return stages.Tensor(type.shape, type.dtype, name)


@contextmanager
def checking(operator: str) -> Iterator[None]:
    """The checks of `stages` inside name the operator. Those that depend on sizes are left to each call."""
    try:
        with stages.collecting(stretching=False) as equalities:
            yield
    except XtirError as error:
        raise ScriptError(f"R.{operator}: {error.message}") from None
    for equality in dict.fromkeys(equalities):
        for check in checking_ops(equality):
            add(check)


def typed(shape: Sequence[Expr | PrimExpr | int], dtype: object) -> Tensor:
    return Tensor([from_size(to_size(extent)) for extent in shape], str(dtype))


def call_procedure(
    name: str,
    body: Callable[..., None],
    operands: Mapping[str, object],
    results: Mapping[str, Tensor],
    takes_codes: bool = False,
) -> Var:
    """`body` takes a buffer for each operand and result. With `takes_codes`, a stored type is its bytes."""
    values = {key: Var.of(value_of(operand)) for key, operand in operands.items()}
    parameters = {key: value.ty for key, value in values.items()} | dict(results)
    variables: dict[Expr, PrimExpr] = {}

    def extent_of(size: Expr) -> PrimExpr:
        if not size.terms:
            return T.int64(size.offset)
        return variables.setdefault(size, T.Var(f"n{len(variables)}", "int64"))

    place = IRBuilder.current().location
    with IRBuilder() as builder:
        builder.location = place
        with T.prim_func(is_private=True):
            T.func_name(name)
            buffers: list[Buffer] = []
            for key, type in parameters.items():
                shape = [extent_of(to_size(extent)) for extent in type.shape]
                dtype = dtypes.of_tensors(type.dtype)
                if dtype.is_stored and not takes_codes:
                    raise stages.only_stored(dtype)
                buffers.append(T.arg(key, T.Buffer(shape, dtype.in_kernels.name)))
            body(*buffers)
    return calls.call_tir(builder.get(), list(values.values()), list(results.values()))


def scratch(name: str, shape: Sequence[Operand], dtype: str) -> Buffer:
    return IRBuilder.name(name, T.decl_buffer(shape, dtype))


@contextmanager
def block(name: str, *extents: Operand, ordered: Sequence[int] = ()) -> Iterator[list[PrimExpr]]:
    """A block for each place in `extents`. Its instances are independent, except along the `ordered` axes."""
    with ExitStack() as frames:
        loops = [frames.enter_context(T.serial(extent)) for extent in extents]
        frames.enter_context(T.sblock(name))
        axes: list[PrimExpr] = []
        for number, (extent, loop) in enumerate(zip(extents, loops)):
            declare = T.axis.scan if number in ordered else T.axis.spatial
            axes.append(declare(extent, loop, "int64"))
        yield axes


@contextmanager
def when(condition: Operand) -> Iterator[None]:
    with T.If(condition), T.Then():
        yield


def asserted(x: object, condition: object, message: str) -> Var:
    """A copy of a small tensor. The call ends with `message` where `condition`, of its shape, is false."""

    def body(given: Buffer, is_valid: Buffer, copy: Buffer) -> None:
        with block("check", *given.shape) as place:
            T.Assert(is_valid[tuple(place)], message)
            copy[tuple(place)] = given[tuple(place)]

    return call_procedure("check", body, {"x": x, "is_valid": condition}, {"copy": Var.of(value_of(x)).ty})


class Local:
    """A variable of a kernel."""

    def __init__(self, name: str, first: Operand, dtype: str = "int64") -> None:
        self._cell = IRBuilder.name(name, T.alloc_local((1,), dtype))
        self._dtype = dtype
        self.value = first

    @property
    def value(self) -> Any:
        """It is read where a statement uses it."""
        return self._cell[0]

    @value.setter
    def value(self, new: Operand) -> None:
        self._cell[0] = T.cast(new, self._dtype)
