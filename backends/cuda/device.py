"""A CUDA GPU, through pycuda. It uses the primary context, as PyTorch, CuPy and JAX do."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from xtir.backends.cuda.kernel import CudaKernel
from xtir.backends.runtime.devices.device import Allocation, Device, DeviceSpan
from xtir.backends.runtime.devices.kernel import DeviceKernel
from xtir.dialects.caching import cached_property
from xtir.dialects.errors import ExecutionError, XtirError

_SHARED_WITHOUT_ASKING = 48 << 10
_OTHERWISE = "compile with emulate=True (--emulate) to run on the CPU"


class _Loan:
    """Gives a block back to its list. pycuda's own pool aborts if that happens with no context current."""

    def __init__(self, block: Any, home: list[Any]) -> None:
        self.block, self.home = block, home

    def __del__(self) -> None:
        self.home.append(self.block)


class CudaDevice(Device):
    """It connects to the driver when it is first used."""

    kind = "cuda"

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._stream: Any = None
        self._depth = threading.local()
        self._functions = weakref.WeakKeyDictionary[DeviceKernel, list[Any]]()
        self._idle: dict[int, list[Any]] = {}
        self._exported: set[int] = set()
        self._retired: list[Any] = []
        """Modules that wait for the context to be current, which releasing them needs."""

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
                        self._retired.clear()
                        driver.Context.pop()
            except driver.Error as error:
                raise ExecutionError(f"the GPU reports: {error}") from None

    @property
    def stream_handle(self) -> int:
        return self._stream.handle if self._stream is not None else super().stream_handle

    @contextmanager
    def stream(self, stream: Any = None) -> Iterator[Any]:
        """Queue this thread's calls on a pycuda stream, by default a new one. Other threads wait."""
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

    def mark_exported(self, address: int) -> None:
        self._exported.add(address)

    def is_exported(self, address: int) -> bool:
        return address in self._exported

    def empty_cache(self) -> None:
        """Give the driver the memory of arrays that are gone, which is otherwise kept for new ones."""
        with self.current():
            self.sync(everything=True)
            for blocks in self._idle.values():
                blocks.clear()

    def allocate(self, size: int) -> Allocation:
        with self.current():
            rounded = self.block_size(size)
            idle = self._idle.setdefault(rounded, [])
            for _ in range(2):
                try:
                    block = idle.pop() if idle else self._driver.mem_alloc(rounded)
                    self._reclaim(int(block))
                    return Allocation(int(block), _Loan(block, idle))
                except (self._driver.MemoryError, OverflowError):
                    self.empty_cache()
        raise ExecutionError(f"the GPU is out of memory for {size} bytes")

    def _reclaim(self, address: int) -> None:
        """A library lets go of an array as soon as it has queued its last use."""
        self._wait_for_others(address)
        self._exported.discard(address)

    def _wait_for_others(self, address: int) -> None:
        if self.is_exported(address):
            self.sync(everything=True)

    def upload(self, address: int, data: np.ndarray[Any, Any]) -> None:
        with self.current():
            self._wait_for_others(address)
            self._driver.memcpy_htod_async(address, data, self._stream)
            self.sync()

    def download(self, address: int, data: np.ndarray[Any, Any]) -> None:
        with self.current():
            self._wait_for_others(address)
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
        assert isinstance(kernel, CudaKernel)
        module = self._driver.module_from_buffer(kernel.ptx.encode() + b"\0")
        function = module.get_function(kernel.symbol)
        function.prepare("q" * count)
        weakref.finalize(kernel, self._retired.append, (module, function)).atexit = False
        return [module, function, _SHARED_WITHOUT_ASKING]

    def launch(
        self, kernel: DeviceKernel, sizes: Sequence[int], arguments: Sequence[DeviceSpan | int]
    ) -> None:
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
