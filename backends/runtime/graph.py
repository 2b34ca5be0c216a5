"""A compiled Relax function as a Python callable."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from xtir.backends.llvm.abi import CONTEXT_WORDS, FAILED_LAUNCH
from xtir.backends.runtime.binary import Failure, error_for
from xtir.backends.runtime.jit import Library
from xtir.backends.runtime.kernel import MOST_REMEMBERED_SHAPES, address_of
from xtir.backends.runtime.tensors import Tensor
from xtir.dialects import plan, relax
from xtir.dialects.dtypes import aligned_empty
from xtir.dialects.errors import ExecutionError
from xtir.dialects.relax import types
from xtir.dialects.relax.interface import Interface, assemble, shapes_of

_Context = ctypes.c_int64 * CONTEXT_WORDS


class GraphInterface:
    """What a call of a plan takes and makes, wherever it runs."""

    def __init__(self, name: str, header: Attribute) -> None:
        found = plan.Header.of(header)
        self.interface = Interface(name, found.names, found.type.inputs.data, found.updated)
        self.result_type, self.output_names = found.type.outputs.data[0], list(found.output_names)
        tensors = [leaf for leaf in types.leaves(self.result_type) if isinstance(leaf, relax.TensorType)]
        self.outputs = list(zip(tensors, found.sources))
        self._solved: dict[Any, tuple[Any, list[int], list[tuple[int, ...]]]] = {}

    def solved(self, leaves: Sequence[Any]) -> tuple[Any, list[int], list[tuple[int, ...]]]:
        """The symbolic sizes, by name and in order, and the shapes of the results."""
        return self._solved.get(key := shapes_of(leaves)) or self._solve(key)

    @staticmethod
    def empty(tensor: relax.TensorType, shape: tuple[int, ...]) -> Any:
        try:
            return aligned_empty(shape, tensor.dtype)
        except (MemoryError, ValueError):
            raise ExecutionError(f"out of memory for a result of shape {shape}") from None

    def _solve(self, shapes: Any) -> tuple[Any, list[int], list[tuple[int, ...]]]:
        known = self.interface.solve(shapes)
        outputs = [self.interface.shape(tensor, known) for tensor, _ in self.outputs]
        if len(self._solved) > MOST_REMEMBERED_SHAPES:
            self._solved.clear()
        return self._solved.setdefault(
            shapes, (known, [known[size].offset for size in self.interface.sizes], outputs)
        )


class Graph(GraphInterface):
    """Call it with arrays, by position or by name. It returns an array, or a tuple for a tuple.

    A result that is a parameter updated in place shares that parameter's memory. All others are new.
    """

    def __init__(
        self, name: str, header: Attribute, library: Library, symbol: str, constants: Sequence[Any],
        failures: Mapping[str, Sequence[Failure]],
    ) -> None:  # fmt: skip
        super().__init__(name, header)
        self._constants = constants
        self._entry = library.entry(symbol)
        self._table = np.array([address_of(array) for array in constants], np.uint64)
        self._failures, self._own_failures = failures, failures[symbol]

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        leaves = self.interface.collect(arguments, named)
        known, sizes, shapes = self.solved(leaves)
        context, results = _Context(address_of(self._table)), list[Any]()
        slots = [ctypes.addressof(context), *sizes, *[address_of(a) for a in leaves if type(a) is not tuple]]
        for (tensor, source), shape in zip(self.outputs, shapes):
            results.append(self.empty(tensor, shape) if source < 0 else leaves[source].reshape(shape))
            slots += [address_of(results[-1])] if source < 0 else []
        if status := self._entry(struct.pack(f"{len(slots)}q", *slots)):
            if launch := context[FAILED_LAUNCH]:
                _, kernel, place = self._own_failures[launch - 1]
                raise error_for(self._failures[kernel], status, place)
            raise error_for(self._own_failures, status)
        return assemble(self.result_type, (result.view(Tensor) for result in results), known)
