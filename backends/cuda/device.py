"""A CUDA GPU, through pycuda. It uses the primary context, as PyTorch, CuPy and JAX do."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from xtir.backends.cuda import tensor_maps
from xtir.backends.cuda.kernel import CudaKernel
from xtir.backends.runtime.devices.device import Allocation, Device, DeviceSpan
from xtir.backends.runtime.devices.kernel import DeviceKernel
from xtir.dialects.support import gpus
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.errors import ExecutionError, XtirError

Handle = Any
"""An object of pycuda, which has no type stubs."""


@dataclass
class _Loaded:
    module: Handle
    function: Handle
    allowed_shared_bytes: int = gpus.SHARED_WITHOUT_ASKING


class _Loan:
    """Gives a block back to its list. pycuda's own pool aborts if that happens with no context current."""

    def __init__(self, block: Handle, home: list[Handle]) -> None:
        self.block = block
        self.home = home

    def __del__(self) -> None:
        self.home.append(self.block)


class CudaDevice(Device):
    """It connects to the driver when it is first used."""

    kind = "cuda"

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._stream: Handle = None
        self._depth = threading.local()
        self._functions = weakref.WeakKeyDictionary[DeviceKernel, _Loaded]()
        self._idle: dict[int, list[Handle]] = {}
        self._exported: set[int] = set()
        self._retired: list[Handle] = []
        """Modules that wait for the context to be current, which releasing them needs."""

    @cached_property
    def _driver(self) -> Handle:
        return gpus.open_driver(self.index)

    @cached_property
    def _handle(self) -> Handle:
        return self._driver.Device(self.index)

    @cached_property
    def _context(self) -> Handle:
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
        driver = self._driver
        depth = getattr(self._depth, "value", 0)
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
        if self._stream is None:
            return super().stream_handle
        return self._stream.handle

    @contextmanager
    def stream(self, stream: Handle = None) -> Iterator[Handle]:
        """Queue this thread's calls on a pycuda stream, by default a new one. Other threads wait."""
        with self.current():
            if stream is not None and not isinstance(stream, self._driver.Stream):
                raise XtirError(f"stream takes a pycuda.driver.Stream, not {type(stream).__name__}")
            self.sync()  # the pool hands memory on in the order of one stream
            previous = self._stream
            self._stream = stream or self._driver.Stream()
            try:
                yield self._stream
            finally:
                self.sync()
                self._stream = previous

    def sync(self, everything: bool = False) -> None:
        with self.current():
            if everything or self._stream is None:
                self._driver.Context.synchronize()
            else:
                self._stream.synchronize()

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
            for _ in range(2):  # the second time, the cache has been given back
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

    def upload(self, address: int, data: np.ndarray) -> None:
        with self.current():
            self._wait_for_others(address)
            self._driver.memcpy_htod_async(address, data, self._stream)
            self.sync()

    def download(self, address: int, data: np.ndarray) -> None:
        with self.current():
            self._wait_for_others(address)
            self._driver.memcpy_dtoh_async(data, address, self._stream)
            self.sync()

    def copy(self, destination: int, source: int, size: int) -> None:
        with self.current():
            self._driver.memcpy_dtod_async(destination, source, size, self._stream)

    def _require_architecture(self, wanted: gpus.Architecture) -> None:
        major, minor = self._handle.compute_capability()
        own = 10 * major + minor
        if wanted.runs_on(own):
            return
        remedy = f"xtir needs {gpus.OLDEST.name}"
        if (fitting := gpus.newest_for(own)) is not None:
            remedy = f'compile for "cuda -arch={fitting.name}"'
        raise ExecutionError(f"code for {wanted.name} cannot run on this GPU, which is sm_{own}; {remedy}")

    def _load(self, kernel: CudaKernel, argument_count: int) -> _Loaded:
        self._require_architecture(kernel.target.gpu)
        module = self._driver.module_from_buffer(kernel.ptx.encode() + b"\0")
        function = module.get_function(kernel.symbol)
        function.prepare(f"{tensor_maps.BYTES}s" * len(kernel.mapped) + "q" * argument_count)
        weakref.finalize(kernel, self._retired.append, (module, function)).atexit = False
        return _Loaded(module, function)

    def _allow_shared_memory(self, loaded: _Loaded, size: int, name: str) -> None:
        driver = self._driver
        most = self._handle.get_attribute(driver.device_attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
        if size > most:
            raise ExecutionError(f"{name} needs {size} bytes of shared memory, and this GPU has {most}")
        loaded.function.set_attribute(driver.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, size)
        loaded.allowed_shared_bytes = size

    def launch(
        self, kernel: DeviceKernel, sizes: Sequence[int], arguments: Sequence[DeviceSpan | int]
    ) -> None:
        assert isinstance(kernel, CudaKernel)
        grid = tuple(sizes[:3])
        block = tuple(sizes[3:6])
        shared_bytes = sizes[6]
        if kernel not in self._functions:
            self._functions[kernel] = self._load(kernel, len(arguments))
        loaded = self._functions[kernel]
        if shared_bytes > loaded.allowed_shared_bytes:
            self._allow_shared_memory(loaded, shared_bytes, kernel.name)
        words = [argument if isinstance(argument, int) else argument.address for argument in arguments]
        maps = map(tensor_maps.encoded, kernel.tensor_maps(sizes, words))
        loaded.function.prepared_async_call(
            grid, block, self._stream, *maps, *words, shared_size=shared_bytes
        )
