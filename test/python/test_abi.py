"""A program in C calls an entry as docs/abi.md describes it."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from test_documentation import blocks

import xtir
from xtir.backends.runtime import jit
from xtir.script import from_source
from xtir.script import relax as R

MODEL = """
@R.function
def main(ids: R.Tensor(("n", 2), "int64"), pad: R.Prim(value="k")):
    return R.take(table, ids), R.zeros((k - 1,), "int8"), R.shape([n * k])
"""
DLPACK = """
#include <stddef.h>
#include <stdint.h>
typedef struct { int32_t device_type, device_id; } DLDevice;
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;
typedef struct {
  void *data; DLDevice device; int32_t ndim; DLDataType dtype; int64_t *shape, *strides; uint64_t byte_offset;
} DLTensor;
typedef struct DLManagedTensorVersioned {
  uint32_t major, minor; void *manager_ctx; void (*deleter)(struct DLManagedTensorVersioned *); uint64_t flags;
  DLTensor dl_tensor;
} DLManagedTensorVersioned;
"""
CALLER = """
#define CHECK(condition) if (!(condition)) return __LINE__
#define ENDS(outcome, number) CHECK(entry(&call, in, 2, out) == outcome && call.detail == number && !out[0] && !out[2])

int first_failed_line(XtirEntry *entry, void *table) {
  int64_t ids[] = {-1, 1, 2, 3, 4}, shape[] = {2, 2}, strides[] = {2, 1}, k = 3;
  DLTensor in[] = {{ids, {1, 0}, 2, {0, 64, 1}, shape, strides, 8}, {&k, {1, 0}, 0, {0, 64, 1}, NULL, NULL, 0}};
  DLManagedTensorVersioned *out[3];
  XtirCall call = {&table, 7, 7, 7};

  CHECK(entry(&call, in, 2, out) == XTIR_DONE);
  DLTensor taken = out[0]->dl_tensor;
  CHECK(out[0]->major == 1 && taken.device.device_type == 1 && taken.dtype.code == 2 && taken.dtype.bits == 32);
  CHECK(taken.ndim == 2 && taken.shape[0] == 2 && (size_t)taken.data % 64 == 0 && ((float *)taken.data)[3] == 40);
  CHECK(out[1]->dl_tensor.shape[0] == 2 && *(int64_t *)out[2]->dl_tensor.data == 6);
  for (int n = 0; n < 3; n++) out[n]->deleter(out[n]);

  CHECK(entry(&call, in, 1, out) == XTIR_REFUSED && call.detail == -1);
  strides[0] = 1; ENDS(XTIR_REFUSED, 0); strides[0] = 2;
  shape[0] = -2; ENDS(XTIR_REFUSED, 0); shape[0] = 2;
  shape[1] = strides[0] = 1; ENDS(XTIR_REFUSED, 0); shape[1] = strides[0] = 2;
  in[0].device.device_type = 2; ENDS(XTIR_REFUSED, 0); in[0].device.device_type = 1;
  in[1].dtype.bits = 32; ENDS(XTIR_REFUSED, 1); in[1].dtype.bits = 64;
  k = -1; ENDS(XTIR_REFUSED, 1);
  k = 0; ENDS(XTIR_NO_RESULT, 1);
  k = 1;
  ids[4] = 99;
  CHECK(entry(&call, in, 2, out) == XTIR_FAILED && call.detail >> 16 == 99 && call.launch > 0 && !out[0]);
  return 0;
}
"""


def test_a_caller_in_c(tmp_path):
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler to build a library with")
    ((_, declarations),) = blocks("docs/abi.md", "c")
    source = DLPACK + declarations + CALLER
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "caller.so"]
    subprocess.run(command, input=source, text=True, check=True)

    binary = xtir.compile(from_source(MODEL, {"table": R.const(np.arange(9) * 10, "float32")})).binary
    library = jit.Library([unit.program.object_code for unit in binary.units], ["xtir.entry.main"], {}, None)
    (table,) = binary.constants
    addresses = map(ctypes.c_void_p, (library["xtir.entry.main"], table.ctypes.data))
    line = ctypes.CDLL(tmp_path / "caller.so").first_failed_line(*addresses)
    assert line == 0, source.splitlines()[line - 1]


def test_a_result_outlives_its_model():
    model = xtir.compile(from_source('@R.function\ndef f(s: R.Shape(["n"])):\n  return R.ones((n,), "int8")'))
    kept = model((100,))[10:]
    del model
    assert kept.sum() == 90 and kept.flags.writeable
