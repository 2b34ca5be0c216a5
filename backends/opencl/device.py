"""An OpenCL device, through pyopencl."""

from __future__ import annotations

import itertools
import math
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from xtir.backends.opencl.kernel import Image, OpenCLKernel
from xtir.backends.runtime.devices.device import Allocation, Device, DeviceSpan
from xtir.backends.runtime.devices.kernel import DeviceKernel
from xtir.dialects.core.buffers import PIXEL
from xtir.dialects.support import dtypes
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.errors import ExecutionError, XtirError

_OTHERWISE = "compile with emulate=True (--emulate) to run on the CPU"
_OFFSET_BITS = 40
"""OpenCL has no addresses. Ours have the number of a block, and then an offset of so many bits."""
_PURPOSES = {"cl_khr_fp16": "float16; convert to float32 for the arithmetic", "cl_khr_fp64": "float64"}
Handle = Any
"""An object of pyopencl, which is not a dependency."""


class _Geometry(NamedTuple):
    width: int
    height: int
    dtype: str

    @property
    def pixels(self) -> tuple[int, int]:
        return self.width, self.height


class _Block:
    """Bytes in a buffer, or in an image while kernels use them as that texture."""

    def __init__(self, buffer: Handle) -> None:
        self.buffer = buffer
        self.images: dict[_Geometry, Handle] = {}
        self.forget_contents()

    def forget_contents(self) -> None:
        self.newest: _Geometry | None = None
        """The image that has what the buffer lacks."""
        self.current: set[_Geometry] = set()
        """The images that have the contents."""
        self.is_blank = True


class _BlockLoan:
    """Gives a block back to its list."""

    def __init__(self, block: _Block, home: list[_Block]) -> None:
        self.block = block
        self.home = home

    def __del__(self) -> None:
        self.block.forget_contents()
        self.home.append(self.block)


class OpenCLDevice(Device):
    """Devices are numbered through all platforms, the GPUs first. It connects when it is first used."""

    kind = "opencl"

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._loans = weakref.WeakValueDictionary[int, _BlockLoan]()
        self._numbers = itertools.count(1)
        self._functions = weakref.WeakKeyDictionary[DeviceKernel, Handle]()
        self._idle: dict[int, list[_Block]] = {}

    @cached_property
    def _cl(self) -> Handle:
        try:
            return import_module("pyopencl")
        except ImportError:
            remedy = 'run `pip install "xtir[opencl]"`'
            raise XtirError(f"cannot use OpenCL: pyopencl is missing; {remedy}, or {_OTHERWISE}") from None

    @cached_property
    def _handle(self) -> Handle:
        cl = self._cl
        found: list[Handle] = []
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
    def _queue(self) -> Handle:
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
            most = min(self._handle.max_mem_alloc_size, 1 << _OFFSET_BITS)
            if size > most:
                raise ExecutionError(f"{self._handle.name} has buffers of up to {most} bytes, not of {size}")
            rounded = self.block_size(size, most)
            idle = self._idle.setdefault(rounded, [])
            if idle:
                block = idle.pop()
            else:
                block = _Block(self._cl.Buffer(self._queue.context, self._cl.mem_flags.READ_WRITE, rounded))
            number = next(self._numbers)
            loan = _BlockLoan(block, idle)
            self._loans[number] = loan
            return Allocation(number << _OFFSET_BITS, loan)

    def _locate(self, address: int) -> tuple[_Block, int]:
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        return self._loans[number].block, offset

    def _copy_pixels(self, destination: Handle, source: Handle, geometry: _Geometry) -> None:
        self._cl.enqueue_copy(
            self._queue, destination, source, offset=0, origin=(0, 0), region=geometry.pixels
        )

    def _update_buffer(self, block: _Block) -> None:
        if block.newest is not None:
            self._copy_pixels(block.buffer, block.images[block.newest], block.newest)
            block.newest = None

    def _buffer(self, address: int, writes: bool) -> tuple[Handle, int]:
        """The buffer with the block's present contents, and the offset in it."""
        block, offset = self._locate(address)
        self._update_buffer(block)
        if writes:
            block.is_blank = False
            block.current = set()
        return block.buffer, offset

    def _new_image(self, geometry: _Geometry, name: str) -> Handle:
        cl = self._cl
        handle = self._handle
        most = (handle.image2d_max_width, handle.image2d_max_height)
        if geometry.width > most[0] or geometry.height > most[1]:
            problem = f"{name} has {geometry.pixels} pixels, and {handle.name} allows {most}"
            raise ExecutionError(f"{problem}; lower the target's texture_spatial_limit, or set it to 0")
        channels = cl.channel_type.FLOAT if geometry.dtype == "float32" else cl.channel_type.HALF_FLOAT
        format = cl.ImageFormat(cl.channel_order.RGBA, channels)
        return cl.create_image(self._queue.context, cl.mem_flags.READ_WRITE, format, geometry.pixels)

    def _image(self, span: DeviceSpan, image: Image, overwrites: bool) -> Handle:
        """The image with the block's present contents, unless the kernel overwrites them all."""
        block, _ = self._locate(span.address)
        row_bytes = image.width * PIXEL * dtypes.named(image.dtype).bytes
        geometry = _Geometry(image.width, max(span.size // row_bytes, 1), image.dtype)
        if geometry not in block.images:
            block.images[geometry] = self._new_image(geometry, span.name)
        needs_contents = not (image.is_written and overwrites)
        if needs_contents and geometry not in block.current and not block.is_blank and span.size:
            self._update_buffer(block)
            self._copy_pixels(block.images[geometry], block.buffer, geometry)
        elif needs_contents and image.is_written and block.newest != geometry:
            self._update_buffer(block)
        if image.is_written:
            block.current = set()
            if span.size:
                block.newest = geometry
                block.is_blank = False
        block.current.add(geometry)
        return block.images[geometry]

    def upload(self, address: int, data: np.ndarray) -> None:
        with self.current():
            buffer, offset = self._buffer(address, writes=True)
            self._cl.enqueue_copy(self._queue, buffer, data, dst_offset=offset)

    def download(self, address: int, data: np.ndarray) -> None:
        with self.current():
            buffer, offset = self._buffer(address, writes=False)
            self._cl.enqueue_copy(self._queue, data, buffer, src_offset=offset)

    def copy(self, destination: int, source: int, size: int) -> None:
        with self.current():
            old, start = self._buffer(source, writes=False)
            new, place = self._buffer(destination, writes=True)
            self._cl.enqueue_copy(self._queue, new, old, byte_count=size, src_offset=start, dst_offset=place)

    def _load(self, kernel: OpenCLKernel) -> Handle:
        cl = self._cl
        handle = self._handle
        for name in kernel.extensions:
            if name not in handle.extensions.split():
                raise ExecutionError(
                    f"{handle.name} lacks {name}, and {kernel.name} computes in {_PURPOSES[name]}"
                )
        if any(kernel.images) and not handle.image_support:
            raise ExecutionError(f"{handle.name} has no images; set the target's texture_spatial_limit to 0")
        options = ["-cl-std=CL1.2", "-w"]
        if handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            return cl.Kernel(cl.Program(self._queue.context, kernel.source).build(options), kernel.symbol)

    def _require(self, kernel: OpenCLKernel, option: str, needed: int, most: int) -> None:
        if needed > most:
            raise ExecutionError(
                f"{kernel.name} needs {needed}, where {self._handle.name} allows -{option}={most}"
            )

    def launch(
        self, kernel: DeviceKernel, sizes: Sequence[int], arguments: Sequence[DeviceSpan | int]
    ) -> None:
        assert isinstance(kernel, OpenCLKernel)
        cl = self._cl
        block = sizes[3:6]
        shared_bytes = sizes[6]
        if kernel not in self._functions:
            self._functions[kernel] = self._load(kernel)
        function = self._functions[kernel]
        most_threads = function.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._handle)
        self._require(kernel, "max_num_threads", math.prod(block), most_threads)
        self._require(kernel, "max_shared_memory_per_block", shared_bytes, self._handle.local_mem_size)
        for number, (argument, image) in enumerate(itertools.zip_longest(arguments, kernel.images)):
            if isinstance(argument, int):
                function.set_arg(number, np.int64(argument))
            elif image is not None:
                function.set_arg(number, self._image(argument, image, kernel.overwrites))
            else:
                function.set_arg(number, self._buffer(argument.address, argument.writes)[0])
        function.set_arg(len(arguments), cl.LocalMemory(max(shared_bytes, 16)))
        all_threads = [blocks * threads for blocks, threads in zip(sizes[:3], block)]
        cl.enqueue_nd_range_kernel(self._queue, function, all_threads, block)
