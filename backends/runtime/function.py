"""A compiled function as a Python callable."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from xtir.backends.runtime.binary import Binary
from xtir.dialects.signature import Signature, Sizes
from xtir.dialects.signature.signature import nest
from xtir.dialects.signature.strided import contiguous
from xtir.dialects.support.errors import ExecutionError

Arrays = tuple[Any, ...]
"""An array, of the host or of a device, for each leaf of a result."""


class Origin(NamedTuple):
    """How a function is made again after pickling. The executable itself would make a cycle."""

    load: Callable[[Binary], Any]
    binary: Binary
    name: str

    def function(self) -> CompiledFunction:
        return self.load(self.binary)[self.name]


class CompiledFunction(ABC):
    """Call it with arrays, DLPack tensors and numbers, by position or by name.

    A PrimFunc writes its results in place. A Relax function returns new arrays, but for a result that is a
    parameter updated in place, which shares that parameter's memory.
    """

    origin: Origin

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self._try_directly: Callable[..., Arrays | int | None] = lambda *_: None
        """Runs a call whose arguments are plainly right. If it gives no tuple, nothing has run."""
        self._gives_numbers = not all(leaf.is_tensor for leaf in signature.results)

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin.function, (self.origin,)

    @abstractmethod
    def run(self, arguments: Sequence[object], named: Mapping[str, object]) -> Arrays:
        """Check the arguments of any call, and run it."""

    def __call__(self, /, *arguments: object, **named: object) -> Any:
        results = None if named else self._try_directly(*arguments)
        if type(results) is not tuple:
            results = (
                self._run_on_copies(arguments, named)
                if self.signature.is_strided
                else self.run(arguments, named)
            )
        tree = self.signature.result
        if tree is None:
            return None
        if self._gives_numbers:
            results = [leaf.from_array(array) for leaf, array in zip(self.signature.results, results)]
        return nest(tree, results)

    def _run_on_copies(self, arguments: Sequence[object], named: Mapping[str, object]) -> Arrays:
        with contiguous(self.signature, arguments, named) as passed:
            return self.run(passed, {})

    def no_memory(self, sizes: Sizes) -> ExecutionError:
        """The error for results that could not be allocated, unless the shape of one is at fault."""
        shapes = [self.signature.dims_at(leaf, sizes) for leaf in self.signature.results if not leaf.is_open]
        return ExecutionError(f"out of memory for a result of shape {max(shapes, key=math.prod, default=())}")
