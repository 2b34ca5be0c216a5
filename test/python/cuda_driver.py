"""A CUDA driver with no GPU, which logs its calls and runs the PTX that it is given on the GPU executor.

`make check-pycuda` puts the real pycuda on top of it, through a libcuda that is built here. Otherwise a small
stand-in for pycuda makes the calls. The tests expect the same calls of both.
"""

import ctypes
import importlib.util
import os
import re
import struct
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from xtir.backends.cuda import tensor_maps
from xtir.backends.cuda.kernel import CudaKernel
from xtir.backends.cuda.tensor_maps import TensorMap
from xtir.backends.emulator.device import EmulatedDevice
from xtir.backends.runtime.devices.device import DeviceSpan
from xtir.dialects.support import gpus

REAL = bool(os.environ.get("XTIR_TEST_PYCUDA"))
INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, ILLEGAL_ADDRESS = 1, 2, 100, 201, 700
MAJOR, MINOR, MOST_THREADS, MOST_SHARED, DYNAMIC_SHARED = 75, 76, 1, 97, 8
CONTEXT = 0xC0


class Refused(Exception):
    """With the driver's error code."""


class Driver:
    """Each method is the function of that name after `cu`, with its result in place of an output argument."""

    def __init__(self):
        self.memory, self.allocations, self.handles = EmulatedDevice(0), {}, [None]
        self.reset()

    def reset(self):
        self.log, self.failing, self.stack = [], {}, []
        self.attributes = {MAJOR: 9, MINOR: 0, MOST_THREADS: 1024, MOST_SHARED: 227 << 10}

    def call(self, name, *arguments):
        if name in self.failing:
            raise Refused(self.failing[name])
        if not name.startswith(("Init", "Device", "CtxPush")) and not self.stack:
            raise Refused(INVALID_CONTEXT)
        self.log.append((name, *arguments))
        return getattr(self, name)(*arguments) if hasattr(self, name) else None

    def names(self, *left_out):
        return [entry[0] for entry in self.log if not entry[0].startswith(left_out)]

    def _new(self, thing):
        self.handles.append(thing)
        return len(self.handles) - 1

    def DeviceGetCount(self):
        return 1

    def DeviceGetAttribute(self, attribute):
        return self.attributes[attribute]

    def DevicePrimaryCtxRetain(self):
        return CONTEXT

    def CtxPushCurrent(self, context):
        self.stack.append(context)

    def CtxPopCurrent(self):
        return self.stack.pop()

    def StreamCreate(self):
        return 0x100 + self._new(None)

    def MemAlloc(self, size):
        if size >> 34:
            raise Refused(OUT_OF_MEMORY)
        allocation = self.memory.allocate(size)
        self.allocations[allocation.address] = allocation, size
        return allocation.address

    def _host(self, address, size):
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def MemcpyHtoDAsync(self, destination, source, size, stream):
        self.memory.upload(destination, self._host(source, size))

    def MemcpyDtoHAsync(self, destination, source, size, stream):
        self.memory.download(source, self._host(destination, size))

    def MemcpyDtoDAsync(self, destination, source, size, stream):
        self.memory.copy(destination, source, size)

    def ModuleLoadDataEx(self, text):
        return self._new(text)

    def ModuleGetFunction(self, module, name):
        parameters = re.search(rf"\.entry {re.escape(name)}\((.*?)\)", self.handles[module], re.DOTALL)[1]
        maps = parameters.count(".param .align 64 .b8")
        assert parameters.count(".param") == maps + parameters.count(".param .u64")
        kernel = CudaKernel(name, name, None, None, [], text="", ptx=self.handles[module])
        pointers = [".ptr" in parameter for parameter in parameters.split(",")[maps:]]
        return self._new(SimpleNamespace(kernel=kernel, maps=maps, pointers=pointers, shared=48 << 10))

    def TensorMapEncodeTiled(
        self, out, type, rank, address, shape, strides, box, steps, order, swizzle, _, fill
    ):
        """With the conditions that cuda.h states. The map holds a handle."""
        size, swizzle = {0: 1, 1: 2, 2: 4, 4: 8}[type], (0, 32, 64, 128)[swizzle]
        strides = [size, *strides[: rank - 1]]
        is_aligned = out.value % 64 == 0 and all(
            n % 16 == 0 for n in (address.value, *strides[1:], box[0] * size)
        )
        fits = min(*shape, *box) > 0 and max(box) <= 256 and box[0] * size <= (swizzle or 1 << 30)
        if not is_aligned or not fits or list(steps) != [1] * rank or order or fill:
            raise Refused(INVALID_VALUE)
        handle = self._new(TensorMap(address.value, size, list(shape), strides, list(box), swizzle))
        ctypes.c_uint64.from_address(out.value).value = handle

    def FuncSetAttribute(self, function, attribute, value):
        assert attribute == DYNAMIC_SHARED
        self.handles[function].shared = value

    def LaunchKernel(self, function, grid, block, shared, stream, parameters):
        function = self.handles[function]
        maps, parameters = parameters[: 128 * function.maps], parameters[128 * function.maps :]
        if shared > function.shared or len(parameters) != 8 * len(function.pointers):
            raise Refused(INVALID_VALUE)

        def span(address):
            start = max(start for start in self.allocations if start <= address)
            return DeviceSpan(address, self.allocations[start][1] - (address - start), "memory")

        words = struct.unpack(f"{len(function.pointers)}q", parameters)
        arguments = [span(word) if is_pointer else word for word, is_pointer in zip(words, function.pointers)]
        maps = [self.handles[handle] for handle in struct.unpack("q120x" * function.maps, maps)]
        function.kernel.tensor_maps = lambda _, moved: [
            each._replace(address=moved[words.index(each.address)]) for each in maps
        ]
        self.memory.launch(function.kernel, [*grid, *block, shared], arguments)


_WITHOUT_EFFECT = ("MemFree", "ModuleUnload", "StreamDestroy", "FuncSetBlockShape", "DevicePrimaryCtxRelease")


def _serve(driver, name, words):
    """One call of libcuda, from the words of its arguments."""
    name = re.sub(r"^cu|_v\d$", "", name)
    low = [word & 0xFFFFFFFF for word in words]

    def give(value, type=ctypes.c_uint64, place=0):
        type.from_address(words[place]).value = value

    if name == "GetErrorString":
        give(ctypes.cast(_ERROR_TEXT, ctypes.c_void_p).value, place=1)
    elif name == "DriverGetVersion":
        give(13000, ctypes.c_int32)
    elif name in ("DeviceGet", "CtxGetDevice"):
        give(0, ctypes.c_int32)
    elif name == "DeviceGetCount":
        give(driver.call(name), ctypes.c_int32)
    elif name == "DeviceGetAttribute":
        give(driver.call(name, low[1]), ctypes.c_int32)
    elif name == "DeviceComputeCapability":
        for place, attribute in enumerate((MAJOR, MINOR)):
            give(driver.call("DeviceGetAttribute", attribute), ctypes.c_int32, place)
    elif name in ("DevicePrimaryCtxRetain", "CtxPopCurrent", "StreamCreate"):
        give(driver.call(name))
    elif name == "MemAlloc":
        give(driver.call(name, words[1]))
    elif name == "ModuleLoadDataEx":
        give(driver.call(name, ctypes.string_at(words[1]).decode()))
    elif name == "ModuleGetFunction":
        give(driver.call(name, words[1], ctypes.string_at(words[2]).decode()))
    else:
        _serve_command(driver, name, words, low)


def _serve_command(driver, name, words, low):
    """A call that gives nothing back. `low` has the low halves of the words."""
    if name == "FuncSetAttribute":
        driver.call(name, words[0], *low[1:3])
    elif name == "LaunchKernel":
        _, buffer, _, length = (ctypes.c_uint64 * 4).from_address(words[10])
        parameters = ctypes.string_at(buffer, ctypes.c_uint64.from_address(length).value)
        driver.call(name, words[0], tuple(low[1:4]), tuple(low[4:7]), low[7], words[8], parameters)
    elif name.startswith("Memcpy"):
        driver.call(name, *words[:4])
    elif name in ("CtxPushCurrent", "StreamSynchronize"):
        driver.call(name, words[0])
    elif name in ("Init", "CtxSynchronize"):
        driver.call(name)
    else:
        assert name in _WITHOUT_EFFECT, name


_ERROR_TEXT = ctypes.create_string_buffer(b"refused")


def _load_libcuda(driver):
    folder = Path(importlib.util.find_spec("pycuda").submodule_search_locations[0])
    names = set(re.findall(rb"\0(cu[A-Z]\w+)(?=\0)", next(folder.glob("_driver*.so")).read_bytes()))
    words = [f"w{n}" for n in range(11)]
    head, body = ", ".join(f"long {word}" for word in words), f"long words[] = {{{', '.join(words)}}};"
    source = "int (*serve)(const char *, long *);\n" + "".join(
        f'int {name}({head}) {{ {body} return serve ? serve("{name}", words) : 0; }}\n'
        for name in map(bytes.decode, names)
    )
    with tempfile.TemporaryDirectory() as temporary:
        command = [
            "cc",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-Wl,-soname,libcuda.so.1",
            "-o",
            f"{temporary}/libcuda.so.1",
        ]
        subprocess.run(command, input=source.encode(), check=True)
        library = ctypes.CDLL(f"{temporary}/libcuda.so.1", ctypes.RTLD_GLOBAL)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
    def serve(name, words):
        try:
            _serve(driver, name.decode(), words[:11])
        except Refused as refusal:
            return refusal.args[0]
        except Exception as error:
            print(f"{name}: {error!r}", file=sys.stderr)
            return ILLEGAL_ADDRESS
        return 0

    driver.serve, hook = serve, ctypes.c_void_p.in_dll(library, "serve")
    hook.value = ctypes.cast(serve, ctypes.c_void_p).value
    __import__("atexit").register(setattr, hook, "value", None)


def _stand_in(driver):
    """The parts of pycuda that xtir uses."""

    class Error(Exception):
        pass

    class Exhausted(Error):
        pass

    def call(name, *arguments):
        try:
            return driver.call(name, *arguments)
        except Refused as refusal:
            raise (Exhausted if refusal.args[0] == OUT_OF_MEMORY else Error)(
                f"cu{name} failed: refused"
            ) from None

    class Stream:
        def __init__(self):
            self.handle = call("StreamCreate")

        def synchronize(self):
            call("StreamSynchronize", self.handle)

    class Device:
        count = staticmethod(lambda: call("DeviceGetCount"))

        def __init__(self, index):
            self.get_attribute = lambda attribute: call("DeviceGetAttribute", attribute)

        def compute_capability(self):
            return self.get_attribute(MAJOR), self.get_attribute(MINOR)

        def retain_primary_context(self):
            context = call("DevicePrimaryCtxRetain")
            return SimpleNamespace(push=lambda: call("CtxPushCurrent", context))

    class Function:
        def __init__(self, handle):
            self.handle = handle

        def prepare(self, types):
            self.types = types

        def set_attribute(self, attribute, value):
            call("FuncSetAttribute", self.handle, attribute, value)

        def prepared_async_call(self, grid, block, stream, *words, shared_size):
            call(
                "LaunchKernel",
                self.handle,
                grid,
                block,
                shared_size,
                handle(stream),
                struct.pack(self.types, *words),
            )

    def module_from_buffer(text):
        module = call("ModuleLoadDataEx", text.rstrip(b"\0").decode())
        return SimpleNamespace(get_function=lambda name: Function(call("ModuleGetFunction", module, name)))

    def handle(stream):
        return 0 if stream is None else stream.handle

    api = SimpleNamespace(
        Error=Error, MemoryError=Exhausted, Stream=Stream, Device=Device, module_from_buffer=module_from_buffer,
        init=lambda: call("Init"), mem_alloc=lambda size: call("MemAlloc", size),
        Context=SimpleNamespace(pop=lambda: call("CtxPopCurrent"), synchronize=lambda: call("CtxSynchronize")),
        memcpy_htod_async=lambda to, data, s: call("MemcpyHtoDAsync", to, data.ctypes.data, data.nbytes, handle(s)),
        memcpy_dtoh_async=lambda data, at, s: call("MemcpyDtoHAsync", data.ctypes.data, at, data.nbytes, handle(s)),
        memcpy_dtod_async=lambda to, at, size, s: call("MemcpyDtoDAsync", to, at, size, handle(s)),
        device_attribute=SimpleNamespace(MAX_THREADS_PER_BLOCK=MOST_THREADS, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN=MOST_SHARED),
        function_attribute=SimpleNamespace(MAX_DYNAMIC_SHARED_SIZE_BYTES=DYNAMIC_SHARED),
    )  # fmt: skip
    return {"pycuda.driver": api}


_driver = Driver()


def _encode(*arguments):
    try:
        _driver.call("TensorMapEncodeTiled", *arguments)
    except Refused as refusal:
        return refusal.args[0]
    return 0


def install(monkeypatch):
    """The driver, with an empty log."""
    if REAL and not hasattr(_driver, "serve"):
        _load_libcuda(_driver)
    for name, module in {} if REAL else _stand_in(_driver).items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(gpus, "_of_first_device", cache(gpus._of_first_device.__wrapped__))
    monkeypatch.setattr(tensor_maps, "_encoder", lambda: _encode)
    tensor_maps.encoded.cache_clear()
    _driver.reset()
    return _driver
