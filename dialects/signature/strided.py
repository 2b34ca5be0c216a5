"""Lets a parameter that is declared with strides take an array that is not contiguous."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from xtir.dialects.signature.signature import Signature
from xtir.dialects.support import dlpack


def _on_host(value: object) -> object:
    if not isinstance(value, np.ndarray) and dlpack.is_tensor(value):
        with suppress(BufferError):  # the call says what is wrong with it
            return dlpack.host_array(value)
    return value


@contextmanager
def contiguous(
    signature: Signature, arguments: Sequence[object], named: Mapping[str, object]
) -> Iterator[list[object]]:
    """The arguments in order, with a copy of each such array. What the call writes goes back afterwards."""
    passed = list(signature.flatten(arguments, named))
    if not signature.is_strided:
        yield passed
        return
    given = list(map(_on_host, passed))
    signature.refuse_overlaps(given)
    passed = list(given)
    written: list[tuple[np.ndarray, np.ndarray]] = []
    for number, (leaf, array) in enumerate(zip(signature.leaves, given)):
        if leaf.strided and isinstance(array, np.ndarray) and not array.flags.c_contiguous:
            passed[number] = copy = np.ascontiguousarray(array)
            copy.flags.writeable = array.flags.writeable
            if leaf.written:
                written.append((array, copy))
    yield passed
    for array, copy in written:
        array[...] = copy
