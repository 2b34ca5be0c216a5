"""Calls a function that was compiled for a GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from xtir.backends.runtime.devices.arrays import DeviceArray
from xtir.backends.runtime.devices.driver import Driver
from xtir.backends.runtime.devices.mirror import Mirror
from xtir.backends.runtime.devices.streams import borrowed
from xtir.backends.runtime.function import Arrays, CompiledFunction
from xtir.dialects.signature import Argument, Leaf, Signature, Sizes
from xtir.dialects.support import dtypes
from xtir.dialects.support.tensors import Tensor


def _number(leaf: Leaf, value: Argument) -> np.generic:
    """The IR's integers are signless, and held as signed ones."""
    return leaf.array_of(value).view(dtypes.of(leaf.dtype.value).numpy).flat[0]


def _array(value: Argument) -> np.ndarray | DeviceArray:
    assert isinstance(value, np.ndarray | DeviceArray)
    return value


class DeviceFunction(CompiledFunction):
    """It takes arrays of the GPU in place, and copies those of the host there and back.

    If any argument is on the GPU, the results stay there. Otherwise they come to the host.
    """

    def __init__(self, signature: Signature, callee: str, driver: Driver) -> None:
        super().__init__(signature)
        self._callee = callee
        self._driver = driver

    def run(self, arguments: Sequence[object], named: Mapping[str, object]) -> Arrays:
        signature = self.signature
        device = self._driver.device
        with device.current(), borrowed(signature.flatten(arguments, named), device) as adopted:
            values = signature.accept(adopted, on_device=True)
            sizes = signature.relate(values)
            results = {
                number: self._result(leaf, signature.dims_at(leaf, sizes), values, sizes)
                for number, leaf in enumerate(signature.results)
                if not leaf.is_open
            }
            operands: list[Mirror | np.generic] = []
            written: list[tuple[Mirror, np.ndarray | DeviceArray]] = []
            for kind, number in signature.operands:
                if kind == "size":
                    operands.append(np.int64(sizes[signature.sizes[number]]))
                elif kind == "result" and number not in results:
                    operands.append(Mirror(0))
                elif kind == "result":
                    mirror = Mirror.of(results[number], device)
                    mirror.on_host = False  # it has nothing to upload
                    operands.append(mirror)
                    written.append((mirror, results[number]))
                elif signature.leaves[number].is_tensor:
                    mirror = Mirror.of(_array(values[number]), device)
                    operands.append(mirror)
                    if signature.leaves[number].written:
                        written.append((mirror, _array(values[number])))
                else:
                    operands.append(_number(signature.leaves[number], values[number]))
            steps = self._driver.call(self._callee, operands)
            for mirror, array in written:
                mirror.deliver(array, device)
            for slot, (kind, number) in enumerate(signature.operands):
                if kind == "result" and number not in results:
                    array = self._result(signature.results[number], tuple(steps.shapes[slot]), values, sizes)
                    steps.slots[slot].copy_to(array, device)
                    results[number] = array
        return tuple([results[number] for number in range(len(results))])

    def _result(
        self, leaf: Leaf, dims: tuple[int, ...], values: Sequence[Argument], sizes: Sizes
    ) -> np.ndarray | DeviceArray:
        if not leaf.is_tensor:
            return np.array(dims, np.int64)
        if leaf.source is not None:
            shared = _array(values[leaf.source]).reshape(dims)
            return shared if isinstance(shared, DeviceArray) else shared.view(Tensor)
        if not leaf.device.startswith("llvm") and any(isinstance(value, DeviceArray) for value in values):
            return DeviceArray.empty(self._driver.device, dims, leaf.numpy)
        try:
            return dtypes.aligned_empty(dims, leaf.dtype).view(Tensor)
        except (MemoryError, ValueError):
            raise self.no_memory(sizes) from None
