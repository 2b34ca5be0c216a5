"""Cuts values into the ranks' shards, and joins those again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from xtir.dialects.relax.meshes import Sharding
from xtir.dialects.relax.types import TensorType, TupleType
from xtir.dialects.support.errors import ExecutionError, XtirError


def require_divisible(sharding: Sharding, array: Any, subject: str) -> None:
    try:
        sharding.check(array.shape, subject)
    except XtirError as error:
        raise ExecutionError(error.message) from None


def shard_of(type: Attribute, whole: Any, rank: int, subject: str) -> Any:
    """One rank's part of a value, in memory of its own unless that is all of it."""
    if isinstance(type, TupleType):
        return tuple(
            shard_of(t, v, rank, f"{subject}[{n}]") for n, (t, v) in enumerate(zip(type.data, whole))
        )
    if not isinstance(type, TensorType) or type.sharding is None or not type.sharding.is_split:
        return whole
    require_divisible(type.sharding, whole, subject)
    return np.array(whole[type.sharding.region(whole.shape, rank)], order="C")


def whole_of(type: Attribute, shards: Sequence[Any]) -> Any:
    """A value from every rank's part. Of one with no placement it is that of rank 0."""
    if isinstance(type, TupleType):
        return tuple(whole_of(field, own) for field, own in zip(type.data, zip(*shards)))
    if not isinstance(type, TensorType) or (sharding := type.sharding) is None:
        return shards[0]
    whole = np.empty(shape := sharding.whole_shape(shards[0].shape), shards[0].dtype)
    for rank in reversed(range(len(shards))):
        whole[sharding.region(shape, rank)] = shards[rank]
    return whole
