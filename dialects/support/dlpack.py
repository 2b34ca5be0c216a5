"""Reads the tensors of other libraries through DLPack, and makes capsules of our own."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from xtir.dialects.support import elements

CPU = 1
CUDA = 2
CUDA_MANAGED = 13
_CUDA_PINNED = 3
_ROCM_PINNED = 11
_ON_HOST = (CPU, _CUDA_PINNED, _ROCM_PINNED, CUDA_MANAGED)

_VERSION = (1, 0)
_READ_ONLY = 1
_COPIED = 2
_BFLOAT = 4
_KINDS = {0: "int", 1: "uint", 2: "float", _BFLOAT: "bfloat", 5: "complex", 6: "bool"}
_FLOAT8 = {
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
"""DLPack packs the types below 8 bits, so those go as uint8, with one element in each."""
FOREIGN_CODES = {"bfloat16": _BFLOAT, **_FLOAT8}
"""Of the types that NumPy does not export."""
_PRODUCER_ERRORS = (AssertionError, BufferError, RuntimeError, TypeError, ValueError)

_LAZY_VIEWS = {
    "is_neg": "its memory holds the negatives of its values; pass its .resolve_neg()",
    "is_conj": "its memory holds the conjugates of its values; pass its .resolve_conj()",
}
"""PyTorch's views that are applied on reading. A capsule has no place to say so."""


class _NotShared(BufferError):
    """The tensor's values exist, but its library cannot show them to us in place."""


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


class _Unversioned(ctypes.Structure):
    _fields_ = (("tensor", _DLTensor), ("context", ctypes.c_void_p), ("deleter", _Deleter))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", _Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_CAPSULES = (
    (b"dltensor_versioned", b"used_dltensor_versioned", _Versioned),
    (b"dltensor", b"used_dltensor", _Unversioned),
)
"""A capsule's name, its name once a consumer owns the tensor, and what it points to."""


def _capsule_function(name: str, result: type) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_has_name = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
_pointer_in = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)
_rename = _capsule_function("PyCapsule_SetName", ctypes.c_int)


class _Loan:
    """The producer's memory, which goes back to it when this object goes."""

    def __init__(self, managed: _Versioned | _Unversioned, producer: object) -> None:
        self.managed = managed
        self._producer = producer
        self._address = ctypes.addressof(managed)

    def __del__(self) -> None:
        if self.managed.deleter:
            self.managed.deleter(self._address)


@dataclass(frozen=True)
class SharedTensor:
    """Another library's memory, which is valid as long as `owner` lives."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    """In bytes. None stands for row-major order."""
    dtype: np.dtype[Any]
    device: tuple[int, int]
    writeable: bool
    owner: object


def code_of(dtype: elements.DType) -> int:
    """The four bytes of a `DLDataType`, as one little-endian number."""
    kind = dtype.in_kernels.name.rstrip("0123456789")
    code = _FLOAT8.get(dtype.name) or next(code for code, name in _KINDS.items() if name == kind)
    lanes = 1
    return code | dtype.bytes * 8 << 8 | lanes << 16


def is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def device_of(value: Any) -> tuple[int, int]:
    """DLPack's number for the kind of device that holds `value`, and the device's index."""
    if not hasattr(value, "__dlpack_device__"):
        return CPU, 0
    try:
        kind, index = value.__dlpack_device__()
    except _PRODUCER_ERRORS as error:
        raise BufferError(str(error)) from None
    return int(kind), int(index)


def _capsule_from(value: Any, stream: int | None) -> object:
    options = {} if stream is None else {"stream": stream}
    try:
        try:
            return value.__dlpack__(max_version=_VERSION, **options)
        except TypeError:  # the protocol before DLPack 1.0
            return value.__dlpack__(**options)
    except _PRODUCER_ERRORS as error:
        raise _NotShared(str(error)) from None


def _borrow(value: object, stream: int | None) -> _Loan:
    capsule = _capsule_from(value, stream)
    for name, used_name, layout in _CAPSULES:
        if _has_name(capsule, name):
            managed = layout.from_address(_pointer_in(capsule, name))
            _rename(capsule, used_name)
            return _Loan(managed, value)
    raise BufferError("its __dlpack__ does not give an unused DLPack capsule")


def _dtype_of(tensor: _DLTensor) -> np.dtype[Any]:
    for name, code in _FLOAT8.items():
        if (tensor.code, tensor.bits, tensor.lanes) == (code, 8, 1):
            return elements.STORED[name].numpy
    if tensor.code not in _KINDS:
        raise BufferError(f"xtir has no dtype for DLPack's code {tensor.code} of {tensor.bits} bits")
    name = f"{_KINDS[tensor.code]}{tensor.bits}"
    if tensor.lanes != 1:
        name += f"x{tensor.lanes}"
    if name == "bool8":
        name = "bool"
    if name not in elements.DTYPES:
        raise BufferError(f"xtir has no dtype {name}")
    return elements.DTYPES[name].numpy


def _has_memory(value: Any, tensor: _DLTensor) -> bool:
    """PyTorch exports its fake, zero and wrapper tensors at a null pointer plus their storage offset."""
    offset = value.storage_offset() if hasattr(value, "storage_offset") else 0
    return tensor.data not in (0, offset * tensor.bits // 8)


def _is_writeable(value: Any, managed: _Versioned | _Unversioned) -> bool:
    if isinstance(managed, _Versioned):
        return not managed.flags & (_READ_ONLY | _COPIED)  # what is written to a copy is lost
    # An unversioned capsule has no flags. Libraries of immutable arrays say so by Python's buffer protocol.
    try:
        return not memoryview(value).readonly
    except _PRODUCER_ERRORS:
        return True


def read(value: Any, stream: int | None = None) -> SharedTensor:
    """The memory of a DLPack tensor on any device. A `BufferError` says why it cannot be used.

    The producer of a tensor on a GPU orders its pending work before `stream`, which is in DLPack's numbering.
    """
    for query, problem in _LAZY_VIEWS.items():
        if hasattr(value, query) and getattr(value, query)():
            raise BufferError(problem)
    loan = _borrow(value, stream)
    managed = loan.managed
    if isinstance(managed, _Versioned) and managed.major != _VERSION[0]:
        raise BufferError(f"it speaks version {managed.major} of DLPack, and xtir version {_VERSION[0]}")
    tensor = managed.tensor
    dtype = _dtype_of(tensor)
    shape = tuple(tensor.shape[: tensor.ndim])
    if math.prod(shape) and not _has_memory(value, tensor):
        raise BufferError("it has no memory of its own; pass a plain tensor")
    strides = None
    if tensor.strides:
        strides = tuple(stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim])
    address = tensor.data + tensor.byte_offset
    writeable = _is_writeable(value, managed)
    return SharedTensor(address, shape, strides, dtype, tuple(tensor.device), writeable, loan)


def _array_at(tensor: SharedTensor) -> np.ndarray[Any, Any]:
    """An array at the tensor's address. NumPy's array interface cannot name bfloat16, so it goes as bits."""
    layout = {
        "version": 3,
        "shape": tensor.shape,
        "strides": tensor.strides,
        "typestr": np.dtype(f"u{tensor.dtype.itemsize}").str,
        "data": (tensor.address, not tensor.writeable),
    }
    return np.asarray(SimpleNamespace(__array_interface__=layout, owner=tensor.owner)).view(tensor.dtype)


def host_array(value: object) -> np.ndarray[Any, Any]:
    """An array that shares the memory of a DLPack tensor, and keeps it alive."""
    tensor = read(value)
    if tensor.device[0] not in _ON_HOST:
        raise _NotShared("it is on another device; copy it to the host first")
    if 0 in tensor.shape:
        return np.empty(tensor.shape, tensor.dtype)
    return _array_at(tensor)


def values_of(value: object) -> np.ndarray[Any, Any]:
    """`numpy.asarray` that also knows DLPack. The result may be a copy."""
    if isinstance(value, np.ndarray) or not is_tensor(value):
        return np.asarray(value)
    try:
        return host_array(value)
    except _NotShared as refusal:
        if not hasattr(value, "__array__"):
            raise
        try:
            return np.asarray(value)
        except _PRODUCER_ERRORS:
            raise refusal from None


def capsule_of(tensor: SharedTensor) -> object:
    """NumPy makes the capsule and its deleter, for an array that it never reads. We relabel it."""
    array = _array_at(tensor)
    code = FOREIGN_CODES.get(tensor.dtype.name)
    if code is not None:
        array = array.view(f"u{array.itemsize}")
    capsule = array.__dlpack__()
    exported = _DLTensor.from_address(_pointer_in(capsule, b"dltensor"))
    exported.device[:] = tensor.device
    if code is not None:
        exported.code = code
    return capsule
