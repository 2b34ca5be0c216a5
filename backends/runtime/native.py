"""Calls the entry of a function that was compiled for the CPU."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from xtir.backends.llvm.abi import Outcome, entry_symbol
from xtir.backends.runtime import packed
from xtir.backends.runtime.binary import Export
from xtir.backends.runtime.failures import FailureRecord, error_for
from xtir.backends.runtime.function import Arrays, CompiledFunction
from xtir.backends.runtime.support import LoadedCode, owner_type
from xtir.dialects.signature import Argument, Leaf, Signature
from xtir.dialects.support import dlpack
from xtir.dialects.support.elements import INT64
from xtir.dialects.support.tensors import Tensor

_CONTIGUOUS = 0x1
_WRITEABLE = 0x400
"""NumPy's flags."""


def _raise_failure(
    failures: Mapping[str, Sequence[FailureRecord]], callee: str, status: int, launch: int
) -> NoReturn:
    packed.reraise()
    if not launch:
        raise error_for(failures[callee], status)
    _, kernel, place = failures[callee][launch - 1]
    raise error_for(failures[kernel], status, place)


def _numbers(leaf: Leaf) -> tuple[int, int, int]:
    """The address of the type of the Python numbers that call.ll takes for a leaf, and their range."""
    if leaf.kind not in ("scalar", "size") or leaf.dtype.name in ("float16", "bfloat16"):
        return 0, 0, 0
    if leaf.dtype.is_float:
        return id(float), 0, 0
    low, high = leaf.dtype.limits
    return id(int), low, min(high, INT64.limits[1])


def _row(leaf: Leaf) -> bytes:
    flags = _CONTIGUOUS | _WRITEABLE if leaf.written else _CONTIGUOUS
    source = -1 if leaf.source is None else leaf.source
    return struct.pack("QIIqQqq", id(leaf.numpy), dlpack.code_of(leaf.dtype), flags, source, *_numbers(leaf))


def bind_entry(
    library: LoadedCode,
    name: str,
    export: Export,
    constants: Sequence[np.ndarray],
    failures: Mapping[str, Sequence[FailureRecord]],
) -> Callable[..., Arrays | int]:
    """A builtin from an array for each leaf to the results or an `Outcome`. call.ll describes its table."""
    signature = export.signature
    addresses = np.array([array.ctypes.data for array in constants], np.uint64)
    raise_failure = partial(_raise_failure, failures, export.callee)
    head = [
        library[entry_symbol(name)],
        addresses.ctypes.data,
        object.__basicsize__,
        id(np.ndarray),
        id(Tensor),
        id(raise_failure),
        len(signature.leaves),
        len(signature.results),
        id(owner_type()),
    ]
    rows = [_row(leaf) for leaf in (*signature.leaves, *signature.results)]
    table = struct.pack(f"{len(head)}Q", *head) + b"".join(rows)
    return library.builtin("xtir_call", table, signature, constants, addresses, raise_failure)


class NativeFunction(CompiledFunction):
    """The entry checks how the arguments relate. Python converts them, and explains a refusal."""

    def __init__(self, signature: Signature, entry: Callable[..., Arrays | int], direct: bool = True) -> None:
        super().__init__(signature)
        self._entry = entry
        if direct and signature.is_flat:
            self._try_directly = entry

    def run(self, arguments: Sequence[object], named: Mapping[str, object]) -> Arrays:
        return self.enter(self.signature.accept(self.signature.flatten(arguments, named)))

    def enter(self, values: Sequence[Argument]) -> Arrays:
        signature = self.signature
        outcome = self._entry(*[leaf.array_of(value) for leaf, value in zip(signature.leaves, values)])
        if isinstance(outcome, tuple):
            return outcome
        sizes = signature.relate(values)
        if outcome == Outcome.NO_RESULT.value:
            raise self.no_memory(sizes)
        raise signature.overflow(sizes)
