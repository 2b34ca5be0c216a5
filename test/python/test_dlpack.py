"""DLPack tensors on every path that takes an array, from a producer that owes nothing to NumPy's."""

import ctypes
import gc
import struct
from functools import cache

import ml_dtypes
import numpy as np
import pytest

import xtir
from xtir.dialects.support import dlpack
from xtir.script import from_source
from xtir.script import relax as R

CODES = {"float32": (2, 32), "bfloat16": (4, 16), "bool": (6, 8), "int8": (0, 8), "complex64": (5, 64)}
READ_ONLY, COPIED = 1, 2
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Producer:
    """Exports `array`, and counts the loans that are still out."""

    def __init__(self, array, *, major=1, flags=0, offset=0, strides=True, device=1, data=None):
        self.array, self.major, self.flags, self.device = array, major, flags, device
        self.loans, self.streams = 0, []
        self.deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.take_back)
        steps = [step // array.itemsize for step in array.strides]
        self.extents = np.array([*array.shape, *steps], "int64")
        shape = self.extents.ctypes.data
        self.tensor = struct.pack(
            "QiiiBBHQQQ",
            array.ctypes.data - offset if data is None else data,
            *(device, 0, array.ndim, *CODES[array.dtype.name], 1),
            *(shape, shape + 8 * array.ndim if strides else 0, offset),
        )

    def take_back(self, _):
        self.loans -= 1

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        self.loans += 1
        self.streams.append(stream)
        deleter = ctypes.cast(self.deleter, ctypes.c_void_p).value
        if max_version is None:
            self.managed = ctypes.create_string_buffer(self.tensor + struct.pack("QQ", 0, deleter))
            return new_capsule(self.managed, b"dltensor", None)
        head = struct.pack("IIQQQ", self.major, 0, 0, deleter, self.flags)
        self.managed = ctypes.create_string_buffer(head + self.tensor)
        return new_capsule(self.managed, b"dltensor_versioned", None)


class Unversioned(Producer):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class Negated(Producer):
    """Like a view of PyTorch's with the negative bit."""

    def is_neg(self):
        return True


class Immutable(bytes):
    def __dlpack__(self, stream=None):
        self.producer = Unversioned(np.frombuffer(self, "float32").reshape(2, 3))
        return self.producer.__dlpack__()


MODULE = """
from xtir.script import ir as I, relax as R, tirx as T
@I.ir_module
class Module:
    @T.prim_func
    def copy(A: T.Buffer((2, 3), "{0}"), B: T.Buffer((2, 3), "{0}")):
        for i, j in T.grid(2, 3):
            with T.sblock("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj]

    @R.function
    def main(x: R.Tensor((2, 3), "{0}")):
        return R.permute_dims(x)
"""
ENGINES = ["cpu", "gpu", "reference"]


@cache
def functions(engine, dtype="float32"):
    """A kernel that copies, and a graph that transposes."""
    mod = from_source(MODULE.format(dtype))
    if engine == "reference":
        return lambda a, b: xtir.execute(mod["copy"], a, b), lambda x: xtir.execute(mod, x)
    target = "cuda" if engine == "gpu" else "llvm"
    executable = xtir.compile(mod, target, schedule="default", emulate=engine == "gpu")
    return executable["copy"], executable["main"]


def numbers(dtype="float32"):
    return np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", [Producer, Unversioned])
@pytest.mark.parametrize("layout", [{}, {"offset": 24}, {"strides": False}], ids=str)
def test_tensors_are_read_and_written_in_place_and_given_back(engine, dtype, kind, layout):
    copy, transpose = functions(engine, dtype)
    source, result = kind(numbers(dtype), **layout), kind(np.zeros_like(numbers(dtype)), **layout)
    copy(source, result)
    assert result.array.tolist() == source.array.tolist()
    assert transpose(source).tolist() == source.array.T.tolist()
    if source.loans or result.loans:
        gc.collect()
    assert (source.loans, result.loans) == (0, 0)


@pytest.mark.parametrize("engine", ENGINES)
def test_strides(engine):
    copy, transpose = functions(engine)
    for view in (numbers()[::-1, ::-1], np.broadcast_to(numbers()[0], (2, 3)), numbers().reshape(3, 2).T):
        assert transpose(Producer(view)).tolist() == view.T.tolist()
        with pytest.raises(xtir.ArgumentError, match="contiguous"):
            copy(numbers(), Producer(view))


@pytest.mark.parametrize("engine", ENGINES)
def test_what_may_not_be_written_is_only_read(engine):
    copy, _ = functions(engine)
    fixed = Immutable(numbers().tobytes())
    for tensor in (Producer(numbers(), flags=READ_ONLY), Producer(numbers(), flags=COPIED), fixed):
        with pytest.raises(xtir.ArgumentError, match="read-only"):
            copy(numbers() + 1, tensor)
        copy(tensor, result := np.zeros((2, 3), "float32"))
        assert result.tolist() == numbers().tolist()


@pytest.mark.parametrize(
    ("tensor", "reason"),
    [
        (Negated(numbers()), "resolve_neg"),
        (Producer(numbers(), data=0), "no memory"),
        (Producer(numbers(), major=2), "version 2 of DLPack"),
        (Producer(numbers(), device=8), "another device"),
        (Producer(numbers("complex64")), "no dtype complex64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_on_every_path(tensor, reason):
    on_gpu = xtir.runtime.empty((2, 3), device=xtir.cuda(emulate=True))
    paths = [xtir.runtime.tensor, R.const, on_gpu.copyfrom]
    for copy, transpose in map(functions, ENGINES):
        paths += [transpose, lambda tensor, copy=copy: copy(tensor, numbers())]
    for path in paths:
        with pytest.raises(xtir.XtirError, match=reason):
            path(tensor)


@pytest.mark.parametrize("dtype", ["bfloat16", "bool", "int8"])
def test_copies(dtype):
    for array in (numbers(dtype), numbers(dtype)[:, ::2], numbers(dtype)[1, 2, ...], numbers(dtype)[:0]):
        tensor = Producer(array)
        for copy in (xtir.runtime.tensor(tensor), R.const(tensor).data):
            assert (copy.dtype, copy.shape, copy.tolist()) == (array.dtype, array.shape, array.tolist())
        assert tensor.loans == 0


def test_a_view_keeps_its_loan():
    tensor = Producer(numbers())
    view = dlpack.host_array(tensor)[1]
    assert tensor.loans == 1
    del view
    assert tensor.loans == 0


@pytest.mark.parametrize("kind", [Producer, Unversioned])
def test_the_producer_is_told_the_stream(kind):
    tensor = kind(numbers(), device=dlpack.CUDA, offset=8)
    shared = dlpack.read(tensor, stream=77)
    assert (shared.address, shared.device) == (tensor.array.ctypes.data, (dlpack.CUDA, 0))
    assert tensor.streams == [77]


def test_a_bfloat16_result_is_exported():
    result = functions("cpu", "bfloat16")[1](numbers("bfloat16"))
    again = dlpack.host_array(result)
    assert (again.dtype, again.tolist()) == (result.dtype, result.tolist())
    assert np.shares_memory(again, result)
