"""An OpenCL device, through pyopencl."""

from __future__ import annotations

import itertools
import math
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import numpy as np

from xtir.backends.opencl.kernel import OpenCLKernel
from xtir.backends.runtime.devices.device import Allocation, Device, DeviceSpan
from xtir.backends.runtime.devices.kernel import DeviceKernel
from xtir.dialects import dtypes
from xtir.dialects.buffers import PIXEL
from xtir.dialects.caching import cached_property
from xtir.dialects.errors import ExecutionError, XtirError

_OTHERWISE = "compile with emulate=True (--emulate) to run on the CPU"
_OFFSET_BITS = 40
"""OpenCL has no addresses. Ours have the number of a block, and then an offset of so many bits."""
_PURPOSES = {"cl_khr_fp16": "float16; convert to float32 for the arithmetic", "cl_khr_fp64": "float64"}
Geometry = tuple[int, int, str]


class _Block:
    """Bytes in a buffer, or in an image while kernels use them as that texture."""

    def __init__(self, buffer: Any, size: int) -> None:
        self.buffer, self.size, self.images = buffer, size, dict[Geometry, Any]()
        self.newest: Geometry | None = None
        """The image that has what the buffer lacks."""
        self.current: set[Geometry] = set()
        self.is_blank = True


class _Loan:
    """Gives a block back to its list."""

    def __init__(self, block: _Block, home: list[_Block]) -> None:
        self.block, self.home = block, home

    def __del__(self) -> None:
        self.block.newest, self.block.current, self.block.is_blank = None, set(), True
        self.home.append(self.block)


class OpenCLDevice(Device):
    """Devices are numbered through all platforms, the GPUs first. It connects when it is first used."""

    kind = "opencl"

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._loans, self._numbers = weakref.WeakValueDictionary[int, _Loan](), itertools.count(1)
        self._functions, self._idle = (
            weakref.WeakKeyDictionary[DeviceKernel, Any](),
            dict[int, list[_Block]](),
        )

    @cached_property
    def _cl(self) -> Any:
        try:
            return import_module("pyopencl")
        except ImportError:
            remedy = 'run `pip install "xtir[opencl]"`'
            raise XtirError(f"cannot use OpenCL: pyopencl is missing; {remedy}, or {_OTHERWISE}") from None

    @cached_property
    def _handle(self) -> Any:
        cl, found = self._cl, list[Any]()
        with suppress(cl.Error):  # there is no platform
            for platform in cl.get_platforms():
                with suppress(cl.Error):
                    found += platform.get_devices()
        if not 0 <= self.index < len(found):
            remedy = f"install a GPU's OpenCL driver or PoCL (pocl-opencl-icd), or {_OTHERWISE}"
            raise XtirError(
                f"cannot use OpenCL device {self.index}, as this machine has {len(found)}; {remedy}"
            )
        return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)[self.index]

    @cached_property
    def _queue(self) -> Any:
        return self._cl.CommandQueue(self._cl.Context([self._handle]))

    @property
    def exist(self) -> bool:
        try:
            return self._handle is not None
        except XtirError:
            return False

    @contextmanager
    def current(self) -> Iterator[None]:
        with self.lock:
            name = self._handle.name
            try:
                yield
            except self._cl.Error as error:
                raise ExecutionError(f"{name} reports: {error}") from None

    def sync(self, everything: bool = False) -> None:
        with self.current():
            self._queue.finish()

    def empty_cache(self) -> None:
        for blocks in self._idle.values():
            blocks.clear()

    def allocate(self, size: int) -> Allocation:
        with self.current():
            if size > (most := min(self._handle.max_mem_alloc_size, 1 << _OFFSET_BITS)):
                raise ExecutionError(f"{self._handle.name} has buffers of up to {most} bytes, not of {size}")
            idle, cl = self._idle.setdefault(size := self.block_size(size, most), []), self._cl
            block = (
                idle.pop()
                if idle
                else _Block(cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size), size)
            )
            self._loans[number := next(self._numbers)] = loan = _Loan(block, idle)
            return Allocation(number << _OFFSET_BITS, loan)

    def _buffer(self, address: int, writes: bool) -> tuple[Any, int]:
        block, offset = self._loans[address >> _OFFSET_BITS].block, address % (1 << _OFFSET_BITS)
        if (newest := block.newest) is not None:
            self._cl.enqueue_copy(
                self._queue, block.buffer, block.images[newest], offset=0, origin=(0, 0), region=newest[:2]
            )
        block.newest, block.is_blank = None, block.is_blank and not writes
        block.current = set() if writes else block.current
        return block.buffer, offset

    def _image(self, span: DeviceSpan, width: int, dtype: str, writes: bool, kernel: OpenCLKernel) -> Any:
        cl, handle, block = self._cl, self._handle, self._loans[span.address >> _OFFSET_BITS].block
        geometry = width, max(span.size // (width * PIXEL * dtypes.named(dtype).bytes), 1), dtype
        if geometry not in block.images:
            most = (handle.image2d_max_width, handle.image2d_max_height) if handle.image_support else (0, 0)
            if width > most[0] or geometry[1] > most[1]:
                problem = f"{span.name} has {geometry[:2]} pixels, and {handle.name} allows {most}"
                raise ExecutionError(f"{problem}; lower the target's texture_spatial_limit, or set it to 0")
            channels = cl.channel_type.FLOAT if dtype == "float32" else cl.channel_type.HALF_FLOAT
            format = cl.ImageFormat(cl.channel_order.RGBA, channels)
            block.images[geometry] = cl.create_image(
                self._queue.context, cl.mem_flags.READ_WRITE, format, geometry[:2]
            )
        if (
            geometry not in block.current
            and not block.is_blank
            and span.size
            and not (writes and kernel.overwrites)
        ):
            buffer = self._buffer(span.address, writes=False)[0]
            cl.enqueue_copy(
                self._queue, block.images[geometry], buffer, offset=0, origin=(0, 0), region=geometry[:2]
            )
        elif writes and not kernel.overwrites and block.newest not in (None, geometry):
            self._buffer(span.address, writes=False)
        block.current = {geometry} if writes else block.current | {geometry}
        if writes and span.size:
            block.newest, block.is_blank = geometry, False
        return block.images[geometry]

    def upload(self, address: int, data: np.ndarray[Any, Any]) -> None:
        with self.current():
            buffer, offset = self._buffer(address, writes=True)
            self._cl.enqueue_copy(self._queue, buffer, data, dst_offset=offset)

    def download(self, address: int, data: np.ndarray[Any, Any]) -> None:
        with self.current():
            buffer, offset = self._buffer(address, writes=False)
            self._cl.enqueue_copy(self._queue, data, buffer, src_offset=offset)

    def copy(self, destination: int, source: int, size: int) -> None:
        with self.current():
            (old, start), (new, place) = (
                self._buffer(source, writes=False),
                self._buffer(destination, writes=True),
            )
            self._cl.enqueue_copy(self._queue, new, old, byte_count=size, src_offset=start, dst_offset=place)

    def _load(self, kernel: OpenCLKernel) -> Any:
        cl, handle = self._cl, self._handle
        for name in (name for name in kernel.extensions if name not in handle.extensions.split()):
            raise ExecutionError(
                f"{handle.name} lacks {name}, and {kernel.name} computes in {_PURPOSES[name]}"
            )
        if any(kernel.images) and not handle.image_support:
            raise ExecutionError(f"{handle.name} has no images; set the target's texture_spatial_limit to 0")
        is_exact = handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-cl-std=CL1.2", "-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(is_exact)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            return cl.Kernel(cl.Program(self._queue.context, kernel.source).build(options), kernel.symbol)

    def launch(
        self, kernel: DeviceKernel, sizes: Sequence[int], arguments: Sequence[DeviceSpan | int]
    ) -> None:
        assert isinstance(kernel, OpenCLKernel)
        cl, handle, block, shared = self._cl, self._handle, sizes[3:6], sizes[6]
        if (function := self._functions.get(kernel)) is None:
            function = self._functions[kernel] = self._load(kernel)
        threads = function.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, handle)
        for key, needed, most in (
            ("max_num_threads", math.prod(block), threads),
            ("max_shared_memory_per_block", shared, handle.local_mem_size),
        ):
            if needed > most:
                raise ExecutionError(
                    f"{kernel.name} needs {needed}, where {handle.name} allows -{key}={most}"
                )
        for number, (argument, image) in enumerate(itertools.zip_longest(arguments, kernel.images)):
            if isinstance(argument, int):
                function.set_arg(number, np.int64(argument))
            elif image:
                function.set_arg(number, self._image(argument, image[0], image[1], image[2], kernel))
            else:
                function.set_arg(number, self._buffer(argument.address, argument.writes)[0])
        function.set_arg(len(arguments), cl.LocalMemory(max(shared, 16)))
        cl.enqueue_nd_range_kernel(self._queue, function, [a * b for a, b in zip(sizes, block)], block)
