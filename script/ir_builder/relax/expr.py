"""The values of a Relax function as Python holds them. An operation on them is emitted at once."""

from __future__ import annotations

import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from xtir.dialects import relax
from xtir.dialects.relax.function import outputs_of
from xtir.dialects.support import dlpack, dtypes
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.names import set_name
from xtir.dialects.support.tensors import Tensor
from xtir.script.ir_builder.relax.annotations import annotation_of, as_annotation

OPERATIONS: dict[str, Callable[..., Var]] = {}
"""What emits each Python operator of an `Expr`. `operators.py` fills it, as it defines the operators."""


def _method(name: str) -> Callable[..., Var]:
    return lambda *operands: OPERATIONS[name](*operands)


def _reflected(name: str) -> Callable[..., Var]:
    return lambda self, other: OPERATIONS[name](other, self)


class Expr:
    """Arithmetic and ordering emit operators. `==` is identity; use `R.equal` for elements."""

    ty: Any
    __array_ufunc__ = None

    __add__ = _method("add")
    __sub__ = _method("subtract")
    __mul__ = _method("multiply")
    __truediv__ = _method("divide")
    __floordiv__ = _method("floor_divide")
    __mod__ = _method("floor_mod")
    __pow__ = _method("power")
    __matmul__ = _method("matmul")

    __radd__ = _reflected("add")
    __rsub__ = _reflected("subtract")
    __rmul__ = _reflected("multiply")
    __rtruediv__ = _reflected("divide")
    __rfloordiv__ = _reflected("floor_divide")
    __rmod__ = _reflected("floor_mod")
    __rpow__ = _reflected("power")
    __rmatmul__ = _reflected("matmul")

    __lt__ = _method("less")
    __le__ = _method("less_equal")
    __gt__ = _method("greater")
    __ge__ = _method("greater_equal")
    __neg__ = _method("negative")
    __getitem__ = _method("item")
    astype = _method("astype")

    @property
    def struct_info(self) -> Any:
        """The name of `ty` in earlier TVM releases."""
        return self.ty

    def same_as(self, other: object) -> bool:
        return self is other

    def __iter__(self) -> Iterator[Var]:
        if not hasattr(self.ty, "fields"):
            raise ScriptError(f"only a tuple can be unpacked, not {self.ty}")
        return iter([self[number] for number in range(len(self.ty.fields))])

    def __bool__(self) -> bool:
        raise ScriptError("this value is known only at run time; use R.If or R.where")


class Var(Expr):
    """A value in a function. One made by `Var(name, ty)` has none until it is bound."""

    is_view = False
    """A view shows a value of a function that may be finished. It is never changed."""

    def __init__(self, name: str = "", ty: object = None, *, name_hint: str = "") -> None:
        self.name_hint = name or name_hint
        self._declared = None
        if ty is not None:
            self._declared = as_annotation(ty)
        self.value: SSAValue | None = None

    @staticmethod
    def of(value: SSAValue, name: str = "") -> Var:
        variable = Var(name)
        variable.value = value
        return variable

    @property
    def name(self) -> str:
        return self.name_hint

    @property
    def ty(self) -> Any:
        if self.value is None:
            return self._declared
        return annotation_of(self.value.type)

    def same_as(self, other: object) -> bool:
        if not isinstance(other, Var) or self.value is None or other.value is None:
            return self is other
        return inner_value(self.value) is inner_value(other.value)

    def rename(self, name: str) -> None:
        """A parameter keeps its name in the IR, and so does a named value that has been used."""
        if self.is_view:
            return
        self.name_hint = name
        if not isinstance(self.value, OpResult):
            return
        if self.value.name_hint is None or self.value.first_use is None:
            set_name(self.value, name)

    def __repr__(self) -> str:
        return f"{self.name_hint or 'value'}: {self.ty}"


class DataflowVar(Var):
    """A variable that does not leave its dataflow block."""


def inner_value(value: SSAValue) -> SSAValue:
    """For a result of a dataflow region, the value that the region outputs."""
    while isinstance(value, OpResult) and isinstance(value.op, relax.DataflowOp):
        value = outputs_of(value.op.region)[value.index]
    return value


class Node(Expr, ABC):
    """An expression that is emitted where it is first used. One that shows an op has that as its `source`."""

    source: Operation | None = None

    @abstractmethod
    def emit(self) -> object:
        """Compute it in the function that is being built, and give what stands for its value."""


class Constant(Expr):
    """A tensor of known values. It belongs to no function, and all that use it share its memory."""

    def __init__(self, array: relax.Array) -> None:
        self.array = array
        self.ty = annotation_of(array.type)

    @property
    def data(self) -> np.ndarray[Any, Any]:
        return self.array.require()

    @property
    def value(self) -> Tensor:
        return self.data.view(Tensor)

    def same_as(self, other: object) -> bool:
        return isinstance(other, Constant) and other.array == self.array


@dataclass
class VarBinding:
    var: Var
    value: Any


def const(value: object, dtype: object = None) -> Constant:
    """A copy of an array, a number or nested lists. Python's numbers become int32 or float32 by default."""
    typed = hasattr(value, "__array__") or dlpack.is_tensor(value)
    try:
        source = dlpack.values_of(value)
    except (ValueError, TypeError, BufferError) as error:
        raise ScriptError(f"this is not an array of numbers: {error}") from None
    if source.dtype.kind in "OUS":
        raise ScriptError(f"a constant holds numbers of at most 64 bits, not {type(value).__name__}")
    default = source.dtype.name
    if not typed:
        default = {"int64": "int32", "float64": "float32"}.get(default, default)
    wanted = dtypes.of_tensors(dtype or default)
    with np.errstate(all="ignore"):
        converted = source.astype(wanted.numpy, copy=False)
    if not typed and "float" not in wanted.name and (converted != source).any():
        shown = value if isinstance(value, numbers.Number) else "an element"
        raise ScriptError(f"{shown} is not a value of {wanted}")
    return Constant(relax.Array.copy_of(converted, spelled=not typed))
