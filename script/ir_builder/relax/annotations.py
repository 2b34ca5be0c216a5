"""Types as programs write them. An annotation may leave parts open, where a type has them all."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import dtypes, relax
from xtir.dialects.errors import ScriptError, XtirError
from xtir.dialects.index import Expr
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.meshes import Sharding
from xtir.script.ir_builder.ir import device_name
from xtir.script.ir_builder.relax.meshes import Placement, sharding_for
from xtir.script.ir_builder.sizes import from_size, to_size, variable
from xtir.script.ir_builder.tirx.operators import NAMES, TypeName

Fill = Callable[[], Expr]


def _written(size: Any) -> Expr:
    """A size, where text may be an expression such as "n * 2"."""
    if not isinstance(size, str) or size.isidentifier():
        return to_size(size)
    from xtir.script.parser.expressions import Evaluator, Namespace, Origin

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
    if isinstance(getattr(values, "ty", None), Shape):
        values = values.ty.values
    if not isinstance(values, list | tuple):
        raise ScriptError(f"a shape is a tuple of sizes, not {type(values).__name__}")
    return [_written(size) for size in values]


class Annotation:
    """`R.Any`: a value of any type."""

    def complete(self, like: Attribute | None, fill: Fill) -> Attribute | None:
        """The type, with its open parts from `like` or else from `fill`; None if those are not enough."""
        return like

    def refining(self, other: Annotation) -> Annotation:
        """This annotation, with what only `other` says."""
        return self

    def __repr__(self) -> str:
        from xtir.script.printer.graphs import type_text

        type = self.complete(None, lambda: sizes.symbol("?").expr)
        return f"R.{self.__class__.__name__}" if type is None else type_text(type)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Annotation) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


class _Shaped(Annotation):
    def __init__(self, values: Any, ndim: int) -> None:
        self._sizes = None if values is None else sizes_of(values)
        if not isinstance(ndim, int) or not -1 <= ndim <= types.MOST_AXES:
            raise ScriptError(f"ndim must be from -1 to {types.MOST_AXES}")
        self.ndim = ndim if self._sizes is None else len(self._sizes)
        if ndim not in (-1, self.ndim):
            raise ScriptError(f"ndim is {ndim}, but the shape has {self.ndim} axes")

    def _values(self) -> tuple[Any, ...] | None:
        return None if self._sizes is None else tuple(map(from_size, self._sizes))

    def _dims(self, like: Attribute | None, fill: Fill) -> Sequence[Expr] | None:
        if self._sizes is not None:
            return self._sizes
        if like is not None and self.ndim in (-1, len(types.dims(like))):
            return types.dims(like)
        return None if self.ndim == -1 else [fill() for _ in range(self.ndim)]


class Tensor(_Shaped):
    """`R.Tensor((n, 64), "float32")`. An extent may be text, such as "n" or "n * 2"."""

    def __init__(self, shape: Any = None, dtype: Any = None, vdevice: Any = None, ndim: int = -1) -> None:
        shape, dtype = (None, shape) if isinstance(shape, str) and dtype is None else (shape, dtype)
        super().__init__(shape, ndim)
        self.dtype = None if dtype in (None, "", "void") else dtypes.named(dtype).name
        self.vdevice = vdevice

    shape = property(_Shaped._values)

    @property
    def sharding(self) -> Sharding | None:
        return None

    def refining(self, other: Annotation) -> Annotation:
        if not isinstance(other, Tensor):
            return self
        shape = other._sizes if self._sizes is None else self._sizes
        return Tensor(
            shape, other.dtype or self.dtype, self.vdevice or other.vdevice, max(self.ndim, other.ndim)
        )

    def complete(self, like: Attribute | None, fill: Fill) -> Attribute | None:
        like = like if isinstance(like, relax.TensorType) else None
        shape, dtype = self._dims(like, fill), dtypes.named(self.dtype) if self.dtype else like and like.dtype
        if shape is None or not isinstance(dtype, dtypes.DType):
            return None
        device = (
            self.vdevice if isinstance(self.vdevice, _Device) else self.vdevice and device_name(self.vdevice)
        )
        try:
            sharding = self.sharding or (like.sharding if like and len(like.shape) == len(shape) else None)
            return relax.TensorType.of(shape, dtype, str(device or (like.device if like else "")), sharding)
        except VerifyException as error:
            raise XtirError(str(error)) from None


class DTensor(Tensor):
    """`R.DTensor((n, 64), "float32", "mesh[0]", "S[0]")`: a tensor of that whole shape on a mesh."""

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = None,
        device_mesh: Any = None,
        placement: Any = "",
        *,
        ndim: int = -1,
    ) -> None:
        super().__init__(shape, dtype, None, ndim)
        self._mesh, self.placement = device_mesh, Placement(str(placement))

    @property
    def sharding(self) -> Sharding:
        """A mesh's name is looked up only now, as Python evaluates a signature before its module exists."""
        return sharding_for(self._mesh, self.placement)

    @property
    def device_mesh(self) -> Any:
        return self.sharding.mesh.info

    @property
    def tensor_ty(self) -> Tensor:
        return Tensor(self._sizes, self.dtype, ndim=self.ndim)


class _Device(str):
    """The name of a device that has been looked up."""


class Shape(_Shaped):
    """`R.Shape(["n", 64])`."""

    def __init__(self, values: Any = None, ndim: int = -1) -> None:
        super().__init__(values, ndim)

    values = property(_Shaped._values)

    def complete(self, like: Attribute | None, fill: Fill) -> Attribute | None:
        dims = self._dims(like if isinstance(like, relax.ShapeType) else None, fill)
        return None if dims is None else relax.ShapeType(tuple(dims))


class Prim(Annotation):
    """One size: `R.Prim("int64")` or `T.int64`, or `R.Prim(value="n")` to name it."""

    def __init__(self, dtype: Any = "int64", value: Any = None) -> None:
        if dtypes.named(dtype or "int64").kind != "int":
            raise ScriptError(f'a scalar in Relax is a size; use R.Tensor((), "{dtype}") for a {dtype}')
        self.size = None if value is None else _written(value)

    def complete(self, like: Attribute | None, fill: Fill) -> Attribute | None:
        if self.size is not None:
            return relax.SizeType(self.size)
        return like if isinstance(like, relax.SizeType) else relax.SizeType(fill())


class Tuple(Annotation):
    """`R.Tuple(R.Tensor(...), R.Shape(...))`."""

    def __init__(self, *fields: Any) -> None:
        listed = len(fields) == 1 and isinstance(fields[0], list | tuple)
        self.fields = [as_annotation(field) for field in (fields[0] if listed else fields)]

    def complete(self, like: Attribute | None, fill: Fill) -> Attribute | None:
        others = like.data if isinstance(like, relax.TupleType) else ()
        others = others if len(others) == len(self.fields) else [None] * len(self.fields)
        fields: list[Any] = [field.complete(other, fill) for field, other in zip(self.fields, others)]
        return None if None in fields else relax.TupleType(tuple(fields))


def annotation_of(type: Attribute) -> Any:
    match type:
        case relax.TensorType() if type.sharding is not None:
            return DTensor(type.shape, type.dtype, type.sharding.mesh, type.sharding.text)
        case relax.TensorType():
            return Tensor(type.shape, type.dtype, _Device(type.device) if type.device else None)
        case relax.TupleType():
            return Tuple(*map(annotation_of, type.data))
        case relax.SizeType():
            return Prim(value=type.data)
    return Shape(types.dims(type))


def as_annotation(value: Any) -> Annotation:
    if isinstance(value, type) and issubclass(value, Annotation):
        return value()
    if isinstance(value, TypeName):
        return Prim(value.type)
    if isinstance(value, relax.TensorType | relax.ShapeType | relax.SizeType | relax.TupleType):
        return annotation_of(value)
    if not isinstance(value, Annotation):
        raise ScriptError(f"expected a type such as R.Tensor(...), found {type(value).__name__}")
    return value
