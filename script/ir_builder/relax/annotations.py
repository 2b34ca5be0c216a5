"""Types as programs write them. An annotation may leave parts open, where a type has them all."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import relax
from xtir.dialects.index import Expr
from xtir.dialects.ir import GlobalInfo
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.meshes import Sharding
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ScriptError, XtirError
from xtir.script.ir_builder.base import Extent, listed
from xtir.script.ir_builder.ir import device_name
from xtir.script.ir_builder.relax.meshes import Placement, sharding_for
from xtir.script.ir_builder.sizes import from_size, to_size, variable
from xtir.script.ir_builder.tirx.expr import DTypeLike
from xtir.script.ir_builder.tirx.operators import NAMES, TypeName
from xtir.script.parser.expressions import Evaluator, Namespace, Origin
from xtir.script.printer.graphs import type_text

Fill = Callable[[], Expr]


def _written(size: Any) -> Expr:
    """A size, where text may be an expression such as "n * 2"."""
    if not isinstance(size, str) or size.isidentifier():
        return to_size(size)

    try:
        tree = ast.parse(size.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        raise ScriptError(f"the extent {size!r} is not an expression") from None
    names: dict[str, Any] = {n.id: variable(n.id) for n in ast.walk(tree) if isinstance(n, ast.Name)}
    names |= {"T": Namespace("T", NAMES), "min": NAMES["min"], "max": NAMES["max"]}
    try:
        return to_size(Evaluator(Origin("<size>", trusted=False), names)(tree))
    except ScriptError as error:
        raise ScriptError(f"in the extent {size!r}: {error.message}") from None


def sizes_of(values: Any) -> list[Expr]:
    """The sizes in a list, or in a value of shape type."""
    if not isinstance(values, tuple) and isinstance(getattr(values, "ty", None), Shape):
        values = values.ty.values
    if not isinstance(values, list | tuple):
        raise ScriptError(f"a shape is a tuple of sizes, not {type(values).__name__}")
    return [_written(size) for size in values]


class ShapeExpr(tuple[Any, ...]):
    """A tuple of sizes that is a shape, and not a tuple, as a value of a function."""

    def __new__(cls, values: Iterable[Any] = ()) -> Self:
        extents = map(from_size, map(_written, values))
        return super().__new__(cls, [Extent(size) if isinstance(size, int) else size for size in extents])

    @property
    def values(self) -> Self:
        return self

    @property
    def ty(self) -> Shape:
        return Shape(tuple(self))


class Annotation:
    """`R.Any`: a value of any type."""

    def complete(self, like: Attribute | None, fill: Fill) -> Attribute | None:
        """The type, with its open parts from `like` or else from `fill`; None if those are not enough."""
        return like

    def refining(self, other: Annotation) -> Annotation:
        """This annotation, with what only `other` says."""
        return self

    def __repr__(self) -> str:
        type = self.complete(None, lambda: sizes.symbol("?").expr)
        if type is None:
            return f"R.{self.__class__.__name__}"
        return type_text(type)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Annotation) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


class _Shaped(Annotation):
    def __init__(self, values: object, ndim: int) -> None:
        if not isinstance(ndim, int) or not -1 <= ndim <= types.MOST_AXES:
            raise ScriptError(f"ndim must be from -1 to {types.MOST_AXES}")
        self._sizes: list[Expr] | None = None
        self.ndim = ndim
        if values is not None:
            self._sizes = sizes_of(values)
            self.ndim = len(self._sizes)
        if ndim not in (-1, self.ndim):
            raise ScriptError(f"ndim is {ndim}, but the shape has {self.ndim} axes")

    def _values(self) -> ShapeExpr | None:
        if self._sizes is None:
            return None
        return ShapeExpr(self._sizes)

    def _dims(self, like: Attribute | None, fill: Fill) -> Sequence[Expr] | None:
        if self._sizes is not None:
            return self._sizes
        if like is not None and self.ndim in (-1, len(types.dims(like))):
            return types.dims(like)
        if self.ndim == -1:
            return None
        return [fill() for _ in range(self.ndim)]


class Tensor(_Shaped):
    """`R.Tensor((n, 64), "float32")`. An extent may be text, such as "n" or "n * 2"."""

    def __init__(
        self,
        shape: object = None,
        dtype: DTypeLike | None = None,
        vdevice: str | GlobalInfo | None = None,
        ndim: int = -1,
    ) -> None:
        if isinstance(shape, str) and dtype is None:
            dtype = shape
            shape = None
        super().__init__(shape, ndim)
        self.dtype: str | None = None
        if dtype not in (None, "", "void"):
            self.dtype = dtypes.of_tensors(dtype).name
        self.vdevice = vdevice

    shape = property(_Shaped._values)

    @property
    def sharding(self) -> Sharding | None:
        return None

    def refining(self, other: Annotation) -> Annotation:
        if not isinstance(other, Tensor):
            return self
        shape = self._sizes
        if shape is None:
            shape = other._sizes
        ndim = max(self.ndim, other.ndim)
        return Tensor(shape, other.dtype or self.dtype, self.vdevice or other.vdevice, ndim)

    def _device(self) -> str:
        if not self.vdevice:
            return ""
        if isinstance(self.vdevice, _DeviceName):
            return str(self.vdevice)
        return device_name(self.vdevice)

    def complete(self, like: Attribute | None, fill: Fill) -> Attribute | None:
        if not isinstance(like, relax.TensorType):
            like = None
        shape = self._dims(like, fill)
        if shape is None:
            return None
        if self.dtype:
            dtype = dtypes.of_tensors(self.dtype)
        elif like is not None:
            dtype = like.dtype
        else:
            return None
        try:
            device = self._device()
            sharding = self.sharding
            if like is not None:
                device = device or like.device
                if len(like.shape) == len(shape):
                    sharding = sharding or like.sharding
            return relax.TensorType.of(shape, dtype, device, sharding)
        except VerifyException as error:
            raise XtirError(str(error)) from None


class DTensor(Tensor):
    """`R.DTensor((n, 64), "float32", "mesh[0]", "S[0]")`: a tensor of that whole shape on a mesh."""

    def __init__(
        self,
        shape: object = None,
        dtype: object = None,
        device_mesh: object = None,
        placement: object = "",
        *,
        ndim: int = -1,
    ) -> None:
        super().__init__(shape, dtype, None, ndim)
        self._mesh = device_mesh
        self.placement = Placement(str(placement))

    @property
    def sharding(self) -> Sharding:
        """A mesh's name is looked up only now, as Python evaluates a signature before its module exists."""
        return sharding_for(self._mesh, self.placement)

    @property
    def device_mesh(self) -> GlobalInfo:
        return self.sharding.mesh.info

    @property
    def tensor_ty(self) -> Tensor:
        return Tensor(self._sizes, self.dtype, ndim=self.ndim)


class _DeviceName(str):
    """The name of a device that has been looked up."""


class Shape(_Shaped):
    """`R.Shape(["n", 64])`."""

    def __init__(self, values: object = None, ndim: int = -1) -> None:
        super().__init__(values, ndim)

    values = property(_Shaped._values)

    def complete(self, like: Attribute | None, fill: Fill) -> Attribute | None:
        if not isinstance(like, relax.ShapeType):
            like = None
        dims = self._dims(like, fill)
        if dims is None:
            return None
        return relax.ShapeType(tuple(dims))


class Prim(Annotation):
    """One size: `R.Prim("int64")` or `T.int64`, or `R.Prim(value="n")` to name it."""

    def __init__(self, dtype: object = "int64", value: object = None) -> None:
        if dtypes.named(dtype or "int64").kind != "int":
            raise ScriptError(f'a scalar in Relax is a size; use R.Tensor((), "{dtype}") for a {dtype}')
        self.size: Expr | None = None
        if value is not None:
            self.size = _written(value)

    def complete(self, like: Attribute | None, fill: Fill) -> Attribute | None:
        if self.size is not None:
            return relax.SizeType(self.size)
        if isinstance(like, relax.SizeType):
            return like
        return relax.SizeType(fill())


class Tuple(Annotation):
    """`R.Tuple(R.Tensor(...), R.Shape(...))`."""

    def __init__(self, *fields: object) -> None:
        if len(fields) == 1:
            fields = tuple(listed(fields[0]))
        self.fields = [as_annotation(field) for field in fields]

    def complete(self, like: Attribute | None, fill: Fill) -> Attribute | None:
        others: Sequence[Attribute | None] = [None] * len(self.fields)
        if isinstance(like, relax.TupleType) and len(like.data) == len(self.fields):
            others = like.data
        fields = [field.complete(other, fill) for field, other in zip(self.fields, others)]
        complete = tuple(field for field in fields if field is not None)
        if len(complete) < len(fields):
            return None
        return relax.TupleType(complete)


def annotation_of(type: Attribute) -> Any:
    match type:
        case relax.TensorType() if type.sharding is not None:
            return DTensor(type.shape, type.dtype, type.sharding.mesh, type.sharding.text)
        case relax.TensorType() if type.device:
            return Tensor(type.shape, type.dtype, _DeviceName(type.device))
        case relax.TensorType():
            return Tensor(type.shape, type.dtype)
        case relax.TupleType():
            return Tuple(*map(annotation_of, type.data))
        case relax.SizeType():
            return Prim(value=type.data)
    return Shape(types.dims(type))


def as_annotation(value: object) -> Annotation:
    if isinstance(value, type) and issubclass(value, Annotation):
        return value()
    if isinstance(value, TypeName):
        return Prim(value.type)
    if isinstance(value, relax.TensorType | relax.ShapeType | relax.SizeType | relax.TupleType):
        return annotation_of(value)
    if not isinstance(value, Annotation):
        raise ScriptError(f"expected a type such as R.Tensor(...), found {type(value).__name__}")
    return value
