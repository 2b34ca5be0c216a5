"""What the reference executor knows of LLVM's intrinsics: the dot products of bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xtir.dialects import tirx
from xtir.dialects.support.errors import XtirError

_BYTES_OF_DOTS = {
    "llvm.x86.avx512.vpdpbusd": (np.uint8, np.int8),
    "llvm.aarch64.neon.sdot": (np.int8, np.int8),
    "llvm.aarch64.neon.udot": (np.uint8, np.uint8),
}
"""Each lane of the sums gets four products of bytes, of these types."""


def call_on_vectors(op: tirx.CallOp, arguments: Sequence[Any]) -> Any:
    """For an intrinsic, or for a C function that takes or gives a vector."""
    name = op.callee.data
    types = next((types for stem, types in _BYTES_OF_DOTS.items() if f"{name}.".startswith(f"{stem}.")), None)
    sizes = {np.asarray(argument).nbytes for argument in arguments}
    if types is None or len(arguments) != 3 or len(sizes) != 1 or op.result is None:
        raise XtirError(f"the reference executor cannot call {name}; only compiled code can", op)
    sums, *factors = arguments
    a, b = (np.ascontiguousarray(factor).view(type).astype(np.int32) for factor, type in zip(factors, types))
    return sums + (a * b).reshape(-1, 4).sum(1, dtype=np.int32)
