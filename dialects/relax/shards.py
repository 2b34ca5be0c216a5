"""Cuts values into the ranks' shards, and joins those again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar, cast

import numpy as np
from xdsl.ir import Attribute

from xtir.dialects.relax.meshes import Sharding
from xtir.dialects.relax.types import TensorType, TupleType
from xtir.dialects.support.errors import ExecutionError, XtirError

ValueT = TypeVar("ValueT")
"""What a Relax value is at run time: an array, a size, or a tuple of those."""


def require_divisible(sharding: Sharding, array: np.ndarray, subject: str) -> None:
    """`Sharding.check`, as an error of a call."""
    try:
        sharding.check(array.shape, subject)
    except XtirError as error:
        raise ExecutionError(error.message) from None


def shard_of(type: Attribute, whole: ValueT, rank: int, subject: str) -> ValueT:
    """One rank's part of a value, in memory of its own unless that is all of it."""
    if isinstance(type, TupleType):
        assert isinstance(whole, tuple)
        fields: list[object] = []
        for number, (field_type, field) in enumerate(zip(type.data, whole)):
            fields.append(shard_of(field_type, field, rank, f"{subject}[{number}]"))
        return cast(ValueT, tuple(fields))
    if not isinstance(type, TensorType) or type.sharding is None or not type.sharding.is_split:
        return whole
    assert isinstance(whole, np.ndarray)
    require_divisible(type.sharding, whole, subject)
    region = type.sharding.region(whole.shape, rank)
    return cast(ValueT, np.array(whole[region], order="C"))


def whole_of(type: Attribute, shards: Sequence[ValueT]) -> ValueT:
    """A value from every rank's part. Of one with no placement it is that of rank 0."""
    if isinstance(type, TupleType):
        tuples = cast(Sequence[tuple[object, ...]], shards)
        fields: list[object] = []
        for number, field_type in enumerate(type.data):
            fields.append(whole_of(field_type, [own[number] for own in tuples]))
        return cast(ValueT, tuple(fields))
    if not isinstance(type, TensorType) or type.sharding is None:
        return shards[0]
    return cast(ValueT, _joined(type.sharding, cast(Sequence[np.ndarray], shards)))


def _joined(sharding: Sharding, shards: Sequence[np.ndarray]) -> np.ndarray:
    shape = sharding.whole_shape(shards[0].shape)
    whole = np.empty(shape, shards[0].dtype)
    # Of the ranks that replicate a part, the first is written last.
    for rank in reversed(range(len(shards))):
        whole[sharding.region(shape, rank)] = shards[rank]
    return whole
