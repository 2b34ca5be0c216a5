"""The tensors and the parameters of a model, while its methods are traced."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from xtir.dialects.relax import sizes
from xtir.dialects.signature import source_of_copy
from xtir.dialects.support import dtypes, tensors
from xtir.dialects.support.errors import ArgumentError, ScriptError
from xtir.script.ir_builder.base import IRBuilder, Span
from xtir.script.ir_builder.relax import annotations, statements
from xtir.script.ir_builder.relax.expr import Constant, Expr, Var, const
from xtir.script.ir_builder.relax.frames import is_building
from xtir.script.ir_builder.relax.operators import FUNCTIONS
from xtir.script.ir_builder.sizes import to_size

_defaults = {"dtype": "float32"}


def get_default_dtype() -> str:
    return _defaults["dtype"]


def set_default_dtype(dtype: str) -> None:
    """That of the parameters which are made from now on with none of their own."""
    _defaults["dtype"] = dtypes.named(dtype).name


def unwrap(value: Any) -> Any:
    """The Relax expressions of the tensors in a value."""
    if isinstance(value, list | tuple):
        return [unwrap(item) for item in value]
    return value._expr if isinstance(value, Tensor) else value


def callers_position() -> Span:
    """The innermost line on the stack that is not xtir's own."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith(
        ("xtir.", "contextlib")
    ):
        frame = frame.f_back
    return Span(frame.f_code.co_filename, frame.f_lineno, frame.f_lineno, 1, 1)


@contextmanager
def at_caller() -> Iterator[None]:
    """What is emitted inside gets the position of the model's line, for errors now and at run time."""
    if not is_building():
        raise ScriptError("the tensors of a model can be used only while export_tvm or jit traces it")
    with IRBuilder.current().with_source_span(callers_position()):
        yield


def wrap_nested(expr: Any, name: str) -> Any:
    """A tensor for a Relax expression, or a tuple of those for a tuple."""
    variable = statements.emit(expr)
    if not getattr(expr, "name_hint", ""):
        IRBuilder.name(name, variable)
    if isinstance(variable.ty, annotations.Tuple):
        return tuple(wrap_nested(field, f"{name}_{number}") for number, field in enumerate(variable))
    if not isinstance(variable.ty, annotations.Tensor):
        raise ScriptError(f"expected a tensor or a tuple of tensors, found {variable.ty}")
    return Tensor(_expr=variable)


@at_caller()
def apply(operator: str, name: str, *args: Any, **options: Any) -> Any:
    """Emit a Relax operator on tensors, and name its result."""
    given = {key: unwrap(value) for key, value in options.items()}
    return wrap_nested(FUNCTIONS[operator](*unwrap(args), **given), name)


def _method(operator: str) -> Callable[..., Tensor]:
    return lambda *operands: apply(operator, operator, *operands)


def _reflected(operator: str) -> Callable[..., Tensor]:
    return lambda self, other: apply(operator, operator, other, self)


def _listed(items: Sequence[Any]) -> Any:
    """`x.reshape(2, 3)` and `x.reshape([2, 3])` say the same."""
    return items[0] if len(items) == 1 and isinstance(items[0], list | tuple) else list(items)


class Tensor:
    """A value in the method that is being traced. Its extents are integers or symbolic sizes."""

    __array_ufunc__ = None

    def __init__(self, *, _expr: Expr) -> None:
        self._expr = _expr

    @staticmethod
    def from_const(data: object) -> Tensor:
        return Tensor(_expr=const(data))

    @staticmethod
    def from_scalar(data: float, dtype: str) -> Tensor:
        return Tensor(_expr=const(data, dtype))

    @staticmethod
    def from_ty(ty: object, name: str = "tensor") -> Tensor:
        return Tensor(_expr=Var(name, ty))

    @staticmethod
    def placeholder(shape: Sequence[Any], dtype: str, name: str = "tensor") -> Tensor:
        """A tensor with no value, which describes the result of a kernel."""
        return Tensor.from_ty(annotations.Tensor(list(shape), dtype), name)

    @property
    def shape(self) -> list[Any]:
        return [int(size) if isinstance(size, numbers.Integral) else size for size in self._expr.ty.shape]

    @property
    def ndim(self) -> int:
        return self._expr.ty.ndim

    @property
    def dtype(self) -> str:
        return self._expr.ty.dtype

    def __repr__(self) -> str:
        extents = ", ".join(sizes.show(to_size(size)) for size in self.shape)
        return f'Tensor([{extents}], "{self.dtype}")'

    def __bool__(self) -> bool:
        raise ScriptError("a tensor's values are known only at run time; use op.where, or `is None`")

    __add__, __sub__, __mul__, __truediv__ = map(_method, ("add", "subtract", "multiply", "divide"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = map(_reflected, ("add", "subtract", "multiply", "divide"))
    __lt__, __le__, __gt__, __ge__ = map(_method, ("less", "less_equal", "greater", "greater_equal"))
    __neg__, __matmul__, maximum, minimum = map(_method, ("negative", "matmul", "maximum", "minimum"))

    def astype(self, dtype: str) -> Tensor:
        """With a tensor's own dtype it does nothing, as in TVM."""
        return self if str(dtype) == self.dtype else apply("astype", "astype", self, dtype)

    def reshape(self, *shape: Any) -> Tensor:
        return apply("reshape", "reshape", self, _listed(shape))

    def permute_dims(self, *axes: Any) -> Tensor:
        return apply("permute_dims", "permute_dims", self, _listed(axes) or None)

    def repeat(self, repeats: int, axis: int | None = None) -> Tensor:
        return apply("repeat", "repeat", self, repeats, axis)


class Parameter(Tensor):
    """A weight. It becomes a parameter of each exported function. `attrs` is for the user's own notes."""

    def __init__(self, shape: Sequence[Any], dtype: str | None = None) -> None:
        super().__init__(_expr=Var("param", annotations.Tensor(list(shape), dtype or get_default_dtype())))
        self._data: tensors.Tensor | None = None
        self.attrs: dict[str, Any] = {}

    @property
    def data(self) -> Any:
        """Its values, if it has been given any. `Module.jit` uses them."""
        return self._data

    @data.setter
    def data(self, data: object) -> None:
        if data is None:
            self._data = None
            return
        source = source_of_copy(data.data if isinstance(data, Constant) else data)
        extents = [size for size in zip(self.shape, source.shape) if isinstance(size[0], int)]
        if source.ndim != self.ndim or any(wanted != found for wanted, found in extents):
            raise ArgumentError(f"the data of {self!r} cannot have the shape {source.shape}")
        if source.dtype.name != self.dtype:
            raise ArgumentError(f"the data of {self!r} cannot be {source.dtype}; convert it first")
        self._data = np.array(source, order="C").view(tensors.Tensor)

    def to(self, dtype: str | None = None) -> None:
        if dtype is None or str(dtype) == self.dtype:
            return
        if self._data is not None:
            raise ArgumentError(f"{self!r} has data, so its dtype cannot change; call `to` before loading it")
        self._expr = Var("param", annotations.Tensor(self.shape, dtype))
