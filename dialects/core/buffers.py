"""Buffers are SSA values of memref type; this module gives their element type, scope and shape."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, NoneAttr, StringAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.indexed import IndexedOp
from xtir.dialects.index import Expr, const
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import XtirError, did_you_mean

TEXTURE = "global.texture"
PIXEL = 4
"""The scope of an image, and the elements of one of its pixels."""
SCOPES = (
    "global", "shared", "shared.dyn", "local", "warp", "wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator",
    "wmma.rows", "m16n8k8.matrixA", "m16n8k8.matrixB", "m16n8k8.matrixC",
)  # fmt: skip
"""The storage scopes. "global" and "local" may also have a tag, as in "global.vtcm"."""


class ShapeOp(IndexedOp):
    """An op that states the shape of a buffer."""

    @property
    def buffer(self) -> SSAValue:
        return self.results[0]

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.exprs

    def verify_shape(self) -> None:
        static = checked_type(self.buffer).get_shape()
        try:
            require_scope(scope_of(self.buffer))
        except XtirError as error:
            raise VerifyException(error.message) from None
        if len(static) != len(self.shape):
            raise VerifyException(f"{len(self.shape)} extents are given for {self.buffer.type}")
        for size, extent in zip(static, self.shape):
            if size != DYNAMIC_INDEX and extent != size:
                raise VerifyException(f"an extent differs from the size {size} in {self.buffer.type}")


def require_scope(scope: str) -> None:
    """A misspelt "shared" would be private to each thread, or have no barriers."""
    if scope not in SCOPES and not re.fullmatch(r"(global|local)\.[\w.-]+", scope):
        hint = did_you_mean(scope, SCOPES) or f"; the usual ones are {', '.join(SCOPES[:4])}"
        raise XtirError(f"unknown storage scope {scope!r}{hint}")


@cache
def _memref(dtype: DType, sizes: tuple[int, ...], scope: str) -> MemRefType:
    require_scope(scope)
    return MemRefType(
        dtype.storage, sizes, memory_space=NoneAttr() if scope == "global" else StringAttr(scope)
    )


def buffer_type(dtype: DType, shape: Sequence[Expr], scope: str = "global") -> MemRefType:
    return _memref(dtype, tuple([DYNAMIC_INDEX if e.terms else max(e.offset, 0) for e in shape]), scope)


def is_buffer(value: SSAValue) -> bool:
    return isinstance(value.type, MemRefType)


def checked_type(buffer: SSAValue) -> MemRefType[Attribute]:
    type = buffer.type
    if not isinstance(type, MemRefType):
        raise VerifyException(f"expected a memref, found {type}")
    element = type.element_type
    if not dtypes.supported(element) or dtypes.lanes(element) or element == dtypes.INDEX:
        raise VerifyException(f"a buffer cannot hold elements of type {element}")
    if not isinstance(type.layout, NoneAttr):
        raise VerifyException("a buffer is contiguous and row-major, so its type has no layout")
    return type


def _type(buffer: SSAValue) -> MemRefType[Attribute]:
    assert isinstance(buffer.type, MemRefType)
    return buffer.type


def dtype_of(buffer: SSAValue) -> DType:
    return dtypes.of(_type(buffer).element_type)


def scope_of(buffer: SSAValue) -> str:
    space = _type(buffer).memory_space
    return space.data if isinstance(space, StringAttr) else "global"


def is_shared(buffer: SSAValue) -> bool:
    """Whether the threads of a GPU's block, or of a warp, have it in common."""
    return scope_of(buffer).startswith(("shared", "warp"))


def is_texture(buffer: SSAValue) -> bool:
    return scope_of(buffer).startswith(TEXTURE)


def is_per_thread(buffer: SSAValue) -> bool:
    return not is_shared(buffer) and not scope_of(buffer).startswith("global")


def shape_op(buffer: SSAValue) -> ShapeOp | None:
    """The op that defines `buffer`, or that states the shape of a parameter."""
    if isinstance(buffer.owner, ShapeOp):
        return buffer.owner
    users = (use.operation for use in buffer.uses)
    return next((op for op in users if isinstance(op, ShapeOp) and op.buffer is buffer), None)


def shape_of(buffer: SSAValue) -> tuple[Expr, ...]:
    sizes = _type(buffer).get_shape()
    if DYNAMIC_INDEX not in sizes:
        return tuple(map(const, sizes))
    if (op := shape_op(buffer)) is None:
        raise VerifyException(f"a buffer of type {buffer.type} needs a tirx.assume_shape")
    return op.shape
