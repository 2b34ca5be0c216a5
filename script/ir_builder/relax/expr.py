"""The values of a Relax function as Python holds them. An operation on them is emitted at once."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from xtir.dialects import dlpack, dtypes, relax
from xtir.dialects.errors import ScriptError
from xtir.dialects.names import set_name
from xtir.script.ir_builder.relax.annotations import annotation_of, as_annotation


def _operators() -> Any:
    return import_module("xtir.script.ir_builder.relax.operators")


def _method(name: str, reflected: bool = False) -> Any:
    return lambda *operands: _operators().FUNCTIONS[name](*(operands[::-1] if reflected else operands))


class Expr:
    """Arithmetic and ordering emit operators. `==` is identity; use `R.equal` for elements."""

    ty: Any
    __array_ufunc__ = None

    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", True)
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _method("floor_divide", True)
    __mod__, __rmod__ = _method("floor_mod"), _method("floor_mod", True)
    __pow__, __rpow__ = _method("power"), _method("power", True)
    __matmul__, __rmatmul__ = _method("matmul"), _method("matmul", True)
    __lt__, __le__, __gt__, __ge__ = map(_method, ("less", "less_equal", "greater", "greater_equal"))
    __neg__, astype = _method("negative"), _method("astype")

    @property
    def struct_info(self) -> Any:
        """The name of `ty` in earlier TVM releases."""
        return self.ty

    def __getitem__(self, index: int) -> Var:
        return _operators().item(self, index)

    def __iter__(self) -> Iterator[Var]:
        if not hasattr(self.ty, "fields"):
            raise ScriptError(f"only a tuple can be unpacked, not {self.ty}")
        return iter([self[number] for number in range(len(self.ty.fields))])

    def __bool__(self) -> bool:
        raise ScriptError("this value is known only at run time; use R.If or R.where")


class Var(Expr):
    """A value in a function. One made by `Var(name, ty)` has none until it is bound."""

    def __init__(self, name: str = "", ty: Any = None) -> None:
        self.name_hint, self._declared = name, None if ty is None else as_annotation(ty)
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
        return self._declared if self.value is None else annotation_of(self.value.type)

    def rename(self, name: str) -> None:
        self.name_hint = name
        if self.value is not None and (self.value.name_hint is None or self.value.first_use is None):
            if self.value.owner is not getattr(self.value, "block", None):
                set_name(self.value, name)

    def __repr__(self) -> str:
        return f"{self.name_hint or 'value'}: {self.ty}"


class Constant(Expr):
    """A tensor of known values. It belongs to no function, and all that use it share its memory."""

    def __init__(self, array: relax.Array) -> None:
        self.array, self.ty = array, annotation_of(array.type)

    @property
    def data(self) -> np.ndarray[Any, Any]:
        return self.array.require()


@dataclass
class VarBinding:
    var: Var
    value: Any


def const(value: Any, dtype: Any = None) -> Constant:
    """A copy of an array, a number or nested lists. Python's numbers become int32 or float32 by default."""
    typed = hasattr(value, "__array__") or dlpack.is_tensor(value)
    try:
        source = dlpack.values_of(value)
    except (ValueError, TypeError, BufferError) as error:
        raise ScriptError(f"this is not an array of numbers: {error}") from None
    if source.dtype.kind in "OUS":
        raise ScriptError(f"a constant holds numbers of at most 64 bits, not {type(value).__name__}")
    narrowed = {"int64": "int32", "float64": "float32"}.get(source.dtype.name) if not typed else None
    wanted = dtypes.named(dtype or narrowed or source.dtype.name)
    with np.errstate(all="ignore"):
        converted = source.astype(wanted.numpy, copy=False)
    if not typed and not wanted.is_float and (converted != source).any():
        shown = value if isinstance(value, numbers.Number) else "an element"
        raise ScriptError(f"{shown} is not a value of {wanted}")
    return Constant(relax.Array.copy_of(converted, spelled=not typed))
