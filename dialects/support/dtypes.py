"""The element types, and the xDSL types of scalars and vectors of them."""

from __future__ import annotations

from functools import cache

from xdsl.dialects.builtin import IndexType, VectorType
from xdsl.ir import Attribute

from xtir.dialects.support.elements import (
    ALIGNMENT,
    BFLOAT16,
    BOOL,
    DTYPES,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    STORED,
    UINT8,
    DType,
    aligned_empty,
    holds,
    named,
    of_tensors,
)  # fmt: skip
from xtir.dialects.support.errors import XtirError

__all__ = [
    "ALIGNMENT", "BFLOAT16", "BOOL", "DTYPES", "FLOAT32", "FLOAT64", "INDEX", "INT8", "INT16", "INT32",
    "INT64", "STORED", "UINT8", "DType", "aligned_empty", "element", "holds", "lanes", "named", "of",
    "of_tensors", "supported", "vector",
]  # fmt: skip

INDEX = IndexType()
_BY_TYPE: dict[Attribute, DType] = {d.storage: d for d in DTYPES.values()} | {INDEX: INT64}


def element(type: Attribute) -> Attribute:
    """The type of one lane."""
    return type.element_type if isinstance(type, VectorType) else type


def supported(type: Attribute) -> bool:
    return element(type) in _BY_TYPE and (not isinstance(type, VectorType) or len(type.shape) == 1)


def of(type: Attribute) -> DType:
    """The element type of a scalar or a vector; `index` counts as int64."""
    if (found := _BY_TYPE.get(element(type))) is None:
        raise XtirError(f"the type {type} is not supported")
    return found


def lanes(type: Attribute) -> int:
    """The length of a vector type, and 0 for a scalar."""
    return type.shape.data[0].data if isinstance(type, VectorType) else 0


@cache
def vector(type: Attribute, count: int) -> Attribute:
    """`count` lanes of the element type of `type`; with 0, the scalar."""
    return VectorType(element(type), [count]) if count else element(type)
