"""A CUDA GPU, through pycuda. It uses the primary context, as PyTorch, CuPy and JAX do."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from xtir.backends.cuda.kernel import DeviceKernel
from xtir.backends.devices.device import Allocation, Device, Span
from xtir.dialects.caching import cached_property
from xtir.dialects.errors import ExecutionError, XtirError

_SHARED_WITHOUT_ASKING = 48 << 10
_OTHERWISE = "compile with emulate=True (--emulate) to run on the CPU"


class CudaDevice(Device):
    """It connects to the driver when it is first used."""

    kind = "cuda"

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._stream: Any = None
        self._depth = threading.local()
        self._functions = weakref.WeakKeyDictionary[DeviceKernel, list[Any]]()

    @cached_property
    def _driver(self) -> Any:
        try:
            driver = import_module("pycuda.driver")
        except ImportError as error:
            missing = isinstance(error, ModuleNotFoundError)
            cause = (
                'pycuda is missing; run `pip install "xtir[cuda]"`'
                if missing
                else f"there is no CUDA driver ({error})"
            )
            raise XtirError(f"cannot use a GPU: {cause}, or {_OTHERWISE}") from None
        try:
            driver.init()
            count = driver.Device.count()
        except driver.Error as error:
            raise XtirError(f"cannot use a GPU: {error}; {_OTHERWISE}") from None
        if not 0 <= self.index < count:
            raise XtirError(f"cannot use GPU {self.index}, as this machine has {count}; {_OTHERWISE}")
        return driver

    @cached_property
    def _handle(self) -> Any:
        return self._driver.Device(self.index)

    @cached_property
    def _context(self) -> Any:
        return self._handle.retain_primary_context()

    @cached_property
    def _pool(self) -> Any:
        return import_module("pycuda.tools").DeviceMemoryPool()

    @property
    def exist(self) -> bool:
        try:
            return self._driver is not None
        except XtirError:
            return False

    @contextmanager
    def current(self) -> Iterator[None]:
        """The context is current inside only, so whatever the caller had comes back."""
        driver, depth = self._driver, getattr(self._depth, "value", 0)
        with self.lock:
            try:
                if not depth:
                    self._context.push()
                self._depth.value = depth + 1
                try:
                    yield
                finally:
                    self._depth.value = depth
                    if not depth:
                        driver.Context.pop()
            except driver.Error as error:
                raise ExecutionError(f"the GPU reports: {error}") from None

    @property
    def stream_handle(self) -> int:
        return self._stream.handle if self._stream is not None else super().stream_handle

    @contextmanager
    def stream(self, stream: Any = None) -> Iterator[Any]:
        """Queue this thread's calls on a pycuda stream, by default a new one. Other threads wait meanwhile."""
        with self.current():
            if stream is not None and not isinstance(stream, self._driver.Stream):
                raise XtirError(f"stream takes a pycuda.driver.Stream, not {type(stream).__name__}")
            self.sync()  # the pool hands memory on in the order of one stream
            previous, self._stream = self._stream, stream or self._driver.Stream()
            try:
                yield self._stream
            finally:
                self.sync()
                self._stream = previous

    def sync(self, everything: bool = False) -> None:
        with self.current():
            (self._driver.Context if everything or self._stream is None else self._stream).synchronize()

    def allocate(self, size: int) -> Allocation:
        with self.current():
            try:
                block = self._pool.allocate(max(size, 1))
            except (self._driver.MemoryError, OverflowError):
                raise ExecutionError(f"the GPU is out of memory for {size} bytes") from None
        return Allocation(int(block), block)

    def upload(self, address: int, data: np.ndarray[Any, Any]) -> None:
        with self.current():
            self._driver.memcpy_htod_async(address, data, self._stream)
            self.sync()

    def download(self, address: int, data: np.ndarray[Any, Any]) -> None:
        with self.current():
            self._driver.memcpy_dtoh_async(data, address, self._stream)
            self.sync()

    def copy(self, destination: int, source: int, size: int) -> None:
        with self.current():
            self._driver.memcpy_dtod_async(destination, source, size, self._stream)

    def _load(self, kernel: DeviceKernel, count: int) -> list[Any]:
        """The module, the function, and the shared memory that it has been allowed."""
        arch, own = kernel.target.arch, "{}{}".format(*self._handle.compute_capability())
        if int(own) < int(arch[3:5]) or (arch.endswith("a") and own != arch[3:5]):
            remedy = (
                f'compile for "cuda -arch=sm_{min(int(own), 90)}"' if int(own) >= 80 else "xtir needs sm_80"
            )
            raise ExecutionError(f"code for {arch} cannot run on this GPU, which is sm_{own}; {remedy}")
        module = self._driver.module_from_buffer(kernel.ptx.encode() + b"\0")
        function = module.get_function(kernel.symbol)
        function.prepare("q" * count)
        return [module, function, _SHARED_WITHOUT_ASKING]

    def launch(self, kernel: DeviceKernel, sizes: Sequence[int], arguments: Sequence[Span | int]) -> None:
        driver, shared = self._driver, sizes[6]
        if (loaded := self._functions.get(kernel)) is None:
            loaded = self._functions[kernel] = self._load(kernel, len(arguments))
        if shared > loaded[2]:
            most = self._handle.get_attribute(driver.device_attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
            if shared > most:
                raise ExecutionError(
                    f"{kernel.name} needs {shared} bytes of shared memory, and this GPU has {most}"
                )
            loaded[1].set_attribute(driver.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
            loaded[2] = shared
        words = [a if isinstance(a, int) else a.address for a in arguments]
        loaded[1].prepared_async_call(
            tuple(sizes[:3]), tuple(sizes[3:6]), self._stream, *words, shared_size=shared
        )
