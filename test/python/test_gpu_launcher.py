"""The launcher, call by call, on a driver that has no GPU. See `cuda_driver`."""

import gc
import subprocess
import sys
import threading
from types import SimpleNamespace

import cuda_driver
import numpy as np
import pytest
from gpu_support import ON_HARDWARE, build
from support import parse

import xtir
from xtir.backends.runtime.devices.device import open_device
from xtir.script import from_source

pytestmark = pytest.mark.skipif(ON_HARDWARE, reason="the real driver is in the process")

MODEL = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        y = R.matmul(x, R.const([[1, 2], [3, 4], [5, 6], [7, 8]], "float32"))
        return R.nn.softmax(R.cumsum(y, 1))
"""


@pytest.fixture
def driver(monkeypatch):
    open_device.cache_clear()
    yield cuda_driver.install(monkeypatch)
    open_device.cache_clear()
    gc.collect()


def compiled(driver, func, target="cuda -arch=sm_80", schedule="default"):
    executable = xtir.compile(func, target, schedule=schedule)
    return executable


def work(driver):
    """The calls since the last time, without those that switch the context and ask for memory."""
    names, driver.log[:] = driver.names("CtxP", "MemAlloc"), []
    assert driver.stack == []
    return names


def test_a_call_with_host_arrays(driver):
    add = compiled(driver, build("program('A[n] B[n]', 'i=n: B[i] = A[i] + 1.0')"))
    assert driver.log == []
    add(a := np.arange(3000, dtype="float32"), b := np.zeros(3000, "float32"))
    assert (b == a + 1).all()
    upload = ["MemcpyHtoDAsync", "CtxSynchronize"]
    assert driver.names() == [
        *("Init", "DeviceGetCount", "DevicePrimaryCtxRetain", "CtxPushCurrent"),
        *["MemAlloc", *upload] * 3,  # A, B and the status
        *(
            "DeviceGetAttribute",
            "DeviceGetAttribute",
            "ModuleLoadDataEx",
            "ModuleGetFunction",
            "LaunchKernel",
        ),
        *("MemcpyDtoHAsync", "CtxSynchronize", "CtxPopCurrent"),
    ]
    assert next(entry[2:6] for entry in driver.log if entry[0] == "LaunchKernel") == (
        (6, 1, 1),
        (128, 1, 1),
        0,
        0,
    )
    driver.log.clear()
    add(a, b)
    assert "MemAlloc" not in driver.names() and "ModuleLoadDataEx" not in driver.names()
    add(np.zeros(0, "float32"), np.zeros(0, "float32"))
    assert driver.names().count("LaunchKernel") == 1


def on_gpu(*arrays):
    return [xtir.runtime.tensor(array, xtir.cuda()) for array in arrays]


def by_dlpack(array):
    return SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__)


def by_interface(array, **changes):
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | changes)


@pytest.mark.parametrize(
    ("foreign", "waits"), [(lambda array: array, []), (by_dlpack, ["CtxSynchronize"]), (by_interface, [])]
)
def test_device_arrays_are_used_in_place(driver, foreign, waits):
    turn = compiled(driver, build("permute((40, 24), 'ji')"))
    a, b = on_gpu(x := np.arange(960, dtype="float32").reshape(40, 24), np.zeros((24, 40), "float32"))
    turn(foreign(a), foreign(b))
    work(driver)
    turn(foreign(a), foreign(b))
    assert work(driver) == ["LaunchKernel", *waits]
    assert (b.numpy() == x.T).all()


def test_memory_serves_again_until_the_cache_is_emptied(driver):
    for size in (9000, 8900, 9100):
        on_gpu(np.zeros(size, "float32"))
    xtir.cuda().empty_cache()
    on_gpu(np.zeros(9000, "float32"))
    assert [entry[1] for entry in driver.log if entry[0] == "MemAlloc"] == [36864] * 2


def test_dlpack_keeps_bfloat16_and_the_memory(driver):
    double = compiled(driver, build("program('A[8] B[8]', 'i=8: B[i] = A[i] + A[i]', dtype='bfloat16')"))
    a, b = on_gpu(*[np.arange(8).astype(xtir.dialects.support.dtypes.named("bfloat16").numpy)] * 2)
    capsule, address = a.__dlpack__(), a.address
    del a
    assert address not in [array.address for array in on_gpu(np.zeros(8, "float16"))]
    double(SimpleNamespace(__dlpack__=lambda stream: capsule, __dlpack_device__=lambda: (2, 0)), b)
    assert b.numpy().tolist() == list(range(0, 16, 2))


def test_an_unaligned_array_goes_through_a_copy(driver):
    add = compiled(driver, build("program('A[8] B[8]', 'i=8: B[i] = A[i] + 1.0')"))
    (whole,) = on_gpu(np.arange(18, dtype="float32"))
    add(*(by_interface(whole, shape=(8,), data=(whole.address + 4 * start, False)) for start in (1, 9)))
    assert work(driver).count("MemcpyDtoDAsync") == 3
    assert whole.numpy().tolist() == [*range(9), *range(2, 10), 17]


def test_bad_device_arrays(driver):
    add = compiled(driver, build("program('A[2, 4] B[2, 4]', 'i=2 j=4: B[i, j] = A[i, j] + 1.0')"))
    a, b, wide = on_gpu(*(np.zeros((2, 4), type) for type in ("float32", "float32", "float64")))
    elsewhere = SimpleNamespace(__dlpack__=None, __dlpack_device__=lambda: (2, 1))
    for arguments, message in [
        ((a, a), "overlaps argument A"),
        ((wide, b), "must have dtype float32"),
        ((a.reshape((4, 2)), b), "must have shape"),
        ((by_interface(a, strides=(4, 8)), b), "must be contiguous"),
        ((a, by_interface(b, data=(b.address, True))), "read-only"),
        ((elsewhere, b), r"on cuda\(1\), and the function runs on cuda\(0\)"),
        ((xtir.runtime.empty((2, 4), device=xtir.cuda(emulate=True)), b), "emulated cuda"),
    ]:
        with pytest.raises(xtir.ArgumentError, match=message):
            add(*arguments)
    assert "LaunchKernel" not in work(driver)
    with pytest.raises(xtir.ArgumentError, match="CPU"):
        xtir.compile(build("program('A[2, 4] B[2, 4]', 'i=2 j=4: B[i, j] = A[i, j]')"))(a, b)
    for on_cpu in (xtir.compile(from_source(MODEL)), lambda x: xtir.execute(from_source(MODEL), x)):
        with pytest.raises(
            xtir.ArgumentError, match="x of main is on a GPU, and the function runs on the CPU"
        ):
            on_cpu(a)


def test_streams(driver):
    add = compiled(driver, build("program('A[8] B[8]', 'i=8: B[i] = A[i] + 1.0')"))
    a, b = on_gpu(np.ones(8, "float32"), np.zeros(8, "float32"))
    asked = []
    with xtir.cuda().stream() as stream:
        add(
            SimpleNamespace(
                __dlpack__=lambda stream: asked.append(stream) or a.__dlpack__(stream=stream),
                __dlpack_device__=a.__dlpack_device__,
            ),
            b,
        )
        assert b.__cuda_array_interface__["stream"] == stream.handle
    assert asked == [stream.handle] == [entry[5] for entry in driver.log if entry[0] == "LaunchKernel"]
    assert work(driver)[-1] == "StreamSynchronize"
    for changes in ({"stream": stream.handle}, {"version": 2, "stream": None}):
        add(by_interface(a, **changes), by_interface(b))
        assert work(driver) == ["CtxSynchronize", "LaunchKernel", "CtxSynchronize"]
    assert (b.numpy() == 2).all()


@pytest.fixture
def torch(monkeypatch, driver):
    """The parts of PyTorch that xtir meets. A tensor logs the stream that it is asked to have wait."""
    stream = SimpleNamespace(cuda_stream=0)

    class Tensor:
        def __init__(self, array):
            self.array = array
            self.__dlpack_device__ = array.__dlpack_device__

        def __dlpack__(self, stream):
            driver.log.append((f"wait on {stream}",))
            return self.array.__dlpack__(stream=-1)

    mock = SimpleNamespace(Tensor=Tensor, cuda=SimpleNamespace(current_stream=lambda index: stream))
    monkeypatch.setitem(sys.modules, "torch", mock)
    return mock


@pytest.mark.parametrize(("stream", "waits"), [(0, []), (0x500, ["CtxSynchronize"])])
def test_pytorchs_current_stream_is_ordered_on_both_sides_of_a_call(driver, torch, stream, waits):
    add = compiled(driver, build("program('A[8] B[8]', 'i=8: B[i] = A[i] + 1.0')"))
    model = compiled(driver, from_source(MODEL))
    a, b, x = map(torch.Tensor, on_gpu(*(np.ones(shape, "float32") for shape in (8, 8, (3, 4)))))
    add(a, b)
    model(x)
    work(driver)
    torch.cuda.current_stream(0).cuda_stream = stream
    add(a, b)
    assert work(driver) == ["wait on 1", "wait on 1", "LaunchKernel", *waits]
    model(x=x)
    assert work(driver) == ["wait on 1", *["LaunchKernel"] * len(model.kernels), *waits]


def test_pytorchs_default_stream_is_ordered_with_a_stream_of_ours(driver, torch):
    add = compiled(driver, build("program('A[8] B[8]', 'i=8: B[i] = A[i] + 1.0')"))
    a, b = on_gpu(np.ones(8, "float32"), np.zeros(8, "float32"))
    with xtir.cuda().stream():
        add(torch.Tensor(a), b)
        assert driver.names("CtxP")[-2:] == ["LaunchKernel", "StreamSynchronize"]


@pytest.mark.parametrize("export", [lambda array: array.__dlpack__(stream=0x500), by_interface])
def test_an_exported_array_may_be_in_use_on_any_stream(driver, export):
    add = compiled(driver, build("program('A[8] B[8]', 'i=8: B[i] = A[i] + 1.0')"))
    a, b = on_gpu(np.ones(8, "float32"), np.zeros(8, "float32"))
    add(a, b)
    export(b)
    work(driver)
    add(a, b)
    assert work(driver) == ["CtxSynchronize", "LaunchKernel", "CtxSynchronize"]
    b.numpy()
    assert work(driver)[:2] == ["CtxSynchronize", "MemcpyDtoHAsync"]
    address = b.address
    del b
    gc.collect()
    again = xtir.runtime.empty(8, device=xtir.cuda())
    assert again.address == address
    add(a, again)
    assert work(driver) == ["CtxSynchronize", "LaunchKernel"]


def test_much_shared_memory_is_asked_for(driver):
    func = parse("""
@T.prim_func
def main(A: T.Buffer((32,), "int32")):
    t = T.launch_thread("threadIdx.x", 32)
    S = T.alloc_buffer((32, 512), "int32", scope="shared.dyn")
    S[t, t % 2 * 511] = t
    A[t] = S[31 - t, (31 - t) % 2 * 511]
""")
    compiled(driver, func, schedule=None)(a := np.zeros(32, "int32"))
    assert a.tolist() == list(range(31, -1, -1))
    assert [entry[2:] for entry in driver.log if entry[0] == "FuncSetAttribute"] == [(8, 65536)]
    driver.attributes[cuda_driver.MOST_SHARED] = 50_000
    with pytest.raises(xtir.ExecutionError, match="65536 bytes of shared memory, and this GPU has 50000"):
        compiled(driver, func, schedule=None)(a)


def test_a_model_keeps_its_weights_and_workspace_on_the_device(driver, tmp_path):
    mod, x = from_source(MODEL), np.random.default_rng(0).random((5, 4), "float32") / 9
    model, expected = compiled(driver, mod), xtir.execute(mod, x)
    np.testing.assert_allclose(model(x), expected, 1e-5)
    model(remote := on_gpu(x)[0])
    driver.log.clear()
    result = model(remote)
    assert driver.names("CtxP") == ["LaunchKernel"] * len(model.kernels)
    np.testing.assert_allclose(result.numpy(), expected, 1e-5)
    model.export_library(tmp_path / "model.xtir")
    loaded = xtir.load(tmp_path / "model.xtir")
    assert loaded.inspect_source() == model.inspect_source()
    np.testing.assert_allclose(xtir.relax.VirtualMachine(loaded, xtir.cuda())["main"](x), expected, 1e-5)


def test_a_model_comes_from_the_cache(driver, tmp_path, monkeypatch):
    monkeypatch.setenv("XTIR_CACHE_DIR", str(tmp_path))
    x = np.ones((3, 4), "float32") / 9
    xtir.compile(from_source(MODEL), "cuda")
    monkeypatch.delattr("xtir.backends.cuda.ptx.generate")
    second = xtir.compile(from_source(MODEL), "cuda")
    np.testing.assert_allclose(second(x), xtir.execute(from_source(MODEL), x), 1e-5)


def test_calls_from_several_threads(driver):
    add, results = (
        compiled(driver, build("program('A[8] B[8]', 'i=8: B[i] = A[i] + 1.0')")),
        np.zeros((4, 8), "float32"),
    )
    threads = [threading.Thread(target=add, args=(np.full(8, n, "float32"), results[n])) for n in range(4)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    assert results[:, 0].tolist() == [1, 2, 3, 4] and driver.stack == []


def test_what_the_gpu_refuses(driver):
    func = build("program('W[7] I[4]:int32 Y[4]', 'i=4: Y[i] = W[I[i]]')")
    arrays = xtir.dialects.executor.samples.sample_arguments(func.op)
    take = compiled(driver, func)
    next(array for array in arrays if array.dtype.kind == "i")[2] = 10**6
    with pytest.raises(xtir.BoundsError, match="index 1000000 is out of bounds"):
        take(*arrays)
    next(array for array in arrays if array.dtype.kind == "i")[2] = 0
    take(*arrays)
    with pytest.raises(xtir.ExecutionError, match="out of memory"):
        xtir.runtime.empty(1 << 40, device=xtir.cuda())
    driver.attributes[cuda_driver.MAJOR] = 8
    with pytest.raises(xtir.ExecutionError, match='which is sm_80; compile for "cuda -arch=sm_80"'):
        compiled(driver, func, "cuda -arch=sm_90")(*arrays)
    driver.failing["LaunchKernel"] = cuda_driver.ILLEGAL_ADDRESS
    with pytest.raises(xtir.ExecutionError, match="the GPU reports: cuLaunchKernel failed"):
        take(*arrays)
    assert driver.stack == []
    with pytest.raises(xtir.XtirError, match="cannot use GPU 3, as this machine has 1"):
        xtir.cuda(3).sync()


def test_no_device(driver):
    driver.failing["Init"] = cuda_driver.NO_DEVICE
    assert not xtir.cuda().exist
    with pytest.raises(xtir.XtirError, match="cannot use a GPU: cuInit failed.*emulate=True"):
        compiled(driver, build("gemv(4, 4)"))(*(np.zeros(shape, "float32") for shape in [(4, 4), 4, 4]))


def test_with_no_driver_compiling_works_and_calling_says_so(tmp_path):
    if (
        subprocess.run(
            [sys.executable, "-c", "import pycuda.driver as d; d.init()"], capture_output=True
        ).returncode
        == 0
    ):
        pytest.skip("this machine has a GPU")
    (source := tmp_path / "f.py").write_text(build("gemv(4, 4)").script())
    xtir_command = [sys.executable, "-c", "import sys; from xtir.tools.cli import main; sys.exit(main())"]
    assert (
        subprocess.run(
            [*xtir_command, "compile", source, "--target", "cuda", "-o", tmp_path / "f.xtir"]
        ).returncode
        == 0
    )
    done = subprocess.run([*xtir_command, "run", tmp_path / "f.xtir"], capture_output=True, text=True)
    assert done.returncode == 1 and "error: cannot use a GPU: " in done.stderr and "--emulate" in done.stderr


def test_bulk_copies_get_tensor_maps_which_are_kept(driver, tmp_path):
    path = tmp_path / "product.xtir"
    compiled(driver, build("tensor_matmul('m', 72, 136)"), "cuda -arch=sm_90a").export_library(path)
    product = xtir.load(path)
    a, b = (
        np.random.default_rng(0).integers(-3, 4, shape).astype("float16") for shape in [(70, 136), (136, 72)]
    )
    arrays = [xtir.runtime.tensor(array, xtir.cuda(0)) for array in (a, b, np.zeros((70, 72), "float32"))]
    work(driver)
    product(*arrays)
    assert work(driver).count("TensorMapEncodeTiled") == 2
    product(*arrays)
    assert work(driver) == ["LaunchKernel"]
    assert (arrays[2].numpy() == a.astype("float32") @ b).all()
    driver.failing["TensorMapEncodeTiled"] = cuda_driver.INVALID_VALUE
    with pytest.raises(xtir.ExecutionError, match="driver refuses a bulk copy's tensor"):
        product(a[:9], b, np.zeros((9, 72), "float32"))
