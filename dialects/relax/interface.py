"""What a caller sees of a Relax function: checks its arguments, and shapes its results."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from xtir.dialects import dlpack
from xtir.dialects.errors import ArgumentError, did_you_mean
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.types import ShapeType, TensorType, TupleType
from xtir.dialects.signature import NOT_ON_CPU, RemoteArray, is_writeable, may_overlap

Known = Mapping[Var, Expr]
_LARGEST_SIZE = (1 << 48) - 1


def evaluate(exprs: Sequence[Expr], known: Known) -> tuple[int, ...]:
    return tuple([expr.substitute(known).offset for expr in exprs])


def assemble(type: Attribute, tensors: Iterator[Any], known: Known) -> Any:
    """The Python value of a type: an array from `tensors`, an int, or a tuple."""
    if isinstance(type, TupleType):
        return tuple([assemble(field, tensors, known) for field in type.data])
    if isinstance(type, TensorType):
        return next(tensors)
    values = evaluate(types.dims(type), known)
    return values if isinstance(type, ShapeType) else values[0]


class Interface:
    """`updated` numbers the leaves of the parameters that the function overwrites."""

    remote = False
    """The function also takes arrays of a device."""

    def __init__(
        self, name: str, names: Sequence[str], parameters: Sequence[Attribute], updated: Sequence[int] = ()
    ) -> None:
        self.name, self.names, self.parameters, self.updated = name, list(names), list(parameters), updated
        self.leaves = [leaf for type in parameters for leaf in types.leaves(type)]
        self.labels = [label for name, type in zip(names, parameters) for label in _labels(name, type)]
        self.sizes = sizes.symbols(size for leaf in self.leaves for size in types.dims(leaf))
        self._dtypes = [leaf.dtype.numpy if isinstance(leaf, TensorType) else None for leaf in self.leaves]
        self._flat = self.leaves == self.parameters

    def _refuse(self, label: str, problem: str) -> ArgumentError:
        return ArgumentError(f"argument {label} of {self.name} {problem}")

    def _ordered(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        known, rest = ", ".join(self.names), self.names[len(arguments) :]
        for key in (key for key in named if key not in rest):
            if key in self.names:
                raise self._refuse(key, "is given twice")
            hint = did_you_mean(key, self.names) or f"; it takes {known or 'none'}"
            raise ArgumentError(f"{self.name} has no parameter {key!r}{hint}")
        if len(arguments) > len(self.names) or not named:
            raise ArgumentError(
                f"{self.name} takes {len(self.names)} arguments ({known}), not {len(arguments)}"
            )
        for key in (key for key in rest if key not in named):
            raise self._refuse(key, "is missing")
        return [*arguments, *(named[key] for key in rest)]

    def _flatten(self, label: str, type: Attribute, value: Any) -> list[Any]:
        if not isinstance(type, TupleType):
            return [value]
        if not isinstance(value, tuple | list) or len(value) != len(type.data):
            raise self._refuse(label, f"must be a tuple of {len(type.data)}")
        fields = enumerate(zip(type.data, value))
        return [leaf for n, (field, item) in fields for leaf in self._flatten(f"{label}[{n}]", field, item)]

    def collect(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """For each leaf of the parameters, a contiguous array of its dtype, or a tuple of sizes."""
        if named or len(arguments) != len(self.names):
            arguments = self._ordered(arguments, named)
        if not self._flat:
            triples = zip(self.names, self.parameters, arguments)
            arguments = [leaf for triple in triples for leaf in self._flatten(*triple)]
        found = [
            value
            if isinstance(value, np.ndarray) and value.dtype is self._dtypes[n] and value.flags.c_contiguous
            else self._leaf(n, value)
            for n, value in enumerate(arguments)
        ]
        for number in self.updated:
            if not is_writeable(found[number]):
                raise self._refuse(self.labels[number], "is updated in place, but the array is read-only")
            for other, value in enumerate(found):
                if other != number and type(value) is not tuple and may_overlap(found[number], value):
                    problem = f"is updated in place, and overlaps argument {self.labels[other]}; pass a copy"
                    raise self._refuse(self.labels[number], problem)
        return found

    def _leaf(self, number: int, value: Any) -> Any:
        leaf, label = self.leaves[number], self.labels[number]
        if not isinstance(leaf, TensorType):
            several = isinstance(value, tuple | list | np.ndarray) and np.ndim(value) == 1
            values = list(value) if several and isinstance(leaf, ShapeType) else [value]
            if not all(isinstance(v, numbers.Integral) and 0 <= int(v) <= _LARGEST_SIZE for v in values):
                wanted = "a tuple of whole numbers" if isinstance(leaf, ShapeType) else "a whole number"
                raise self._refuse(label, f"must be {wanted} from 0 to 2**48 - 1, not {value!r}")
            return tuple(map(int, values))
        if isinstance(value, RemoteArray) and not self.remote:
            raise self._refuse(label, NOT_ON_CPU)
        if not isinstance(value, np.ndarray | np.generic | RemoteArray):
            value = self._array(label, leaf, value)
        if value.dtype != leaf.dtype.numpy:
            raise self._refuse(label, f"must have dtype {leaf.dtype}, but has dtype {value.dtype}")
        if isinstance(value, RemoteArray):
            return value
        if number in self.updated and not value.flags.c_contiguous:
            raise self._refuse(label, "is updated in place, so it must be contiguous in row-major order")
        return np.asarray(value, order="C")

    def _array(self, label: str, leaf: TensorType, value: Any) -> Any:
        if isinstance(value, int | float) and not leaf.shape:
            low, high = leaf.dtype.limits
            if not (leaf.dtype.is_float or (isinstance(value, int) and low <= value <= high)):
                raise self._refuse(label, f"is {value}, which is not a value of {leaf.dtype}")
            with np.errstate(over="ignore"):
                return np.array(value, leaf.dtype.numpy)
        if not dlpack.is_tensor(value):
            raise self._refuse(label, f"must be a NumPy array or a DLPack tensor, not {type(value).__name__}")
        try:
            return dlpack.host_array(value)
        except BufferError as error:
            raise self._refuse(label, f"cannot be used on the CPU: {error}") from None

    def solve(self, shapes: Sequence[tuple[int, ...]]) -> dict[Var, Expr]:
        """The symbolic sizes that give the leaves these shapes."""
        formal = [types.dims(leaf) for leaf in self.leaves]
        pairs = [(size, const(n)) for dims, shape in zip(formal, shapes) for size, n in zip(dims, shape)]
        known = {size: const(max(value.offset, 0)) for size, value in sizes.solve(pairs, self.sizes).items()}
        for ranks_only in (True, False):
            for label, dims, shape in zip(self.labels, formal, shapes):
                if len(dims) != len(shape) or (not ranks_only and evaluate(dims, known) != shape):
                    used = [] if ranks_only else sizes.symbols(dims)
                    notes = "".join(f"; {size.value} is {known[size]}" for size in used)
                    raise self._refuse(
                        label, f"must have shape ({sizes.show(*dims)}), but has shape {shape}{notes}"
                    )
        return known

    def assembled(self, leaves: Sequence[Any], known: Known) -> list[Any]:
        """The arguments, from what `collect` gave."""
        tensors = (leaf for leaf in leaves if not isinstance(leaf, tuple))
        return [assemble(type, tensors, known) for type in self.parameters]

    def shape(self, type: TensorType, known: Known) -> tuple[int, ...]:
        """The shape of a tensor that a call with these sizes makes."""
        shape = evaluate(type.shape, known)
        if min(shape, default=0) < 0:
            values = ", ".join(f"{size.value}={value}" for size, value in known.items())
            raise ArgumentError(f"with {values}, {self.name} would make a tensor of shape {shape}")
        return shape


def shapes_of(leaves: Sequence[Any]) -> tuple[tuple[int, ...], ...]:
    return tuple([leaf if type(leaf) is tuple else leaf.shape for leaf in leaves])


def _labels(name: str, type: Attribute) -> list[str]:
    if not isinstance(type, TupleType):
        return [name]
    return [label for n, field in enumerate(type.data) for label in _labels(f"{name}[{n}]", field)]
