"""Checks the arguments of a call against a function's parameters, and solves for its symbolic sizes."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from xtir.dialects import dlpack, function
from xtir.dialects.dtypes import INDEX
from xtir.dialects.errors import ArgumentError, XtirError
from xtir.dialects.function import Parameter
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.indexed import show, var


class RemoteArray:
    """A contiguous array in the memory of a device."""

    def __init__(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], writeable: bool) -> None:
        self.address, self.shape, self.dtype, self.writeable = address, shape, dtype, writeable
        self.ndim, self.nbytes = len(shape), math.prod(shape) * dtype.itemsize


def is_writeable(array: Any) -> bool:
    return (array if isinstance(array, RemoteArray) else array.flags).writeable


def may_overlap(a: Any, b: Any) -> bool:
    if isinstance(a, RemoteArray) and isinstance(b, RemoteArray):
        return max(a.address, b.address) < min(a.address + a.nbytes, b.address + b.nbytes)
    return not isinstance(a, RemoteArray) and not isinstance(b, RemoteArray) and np.may_share_memory(a, b)


def source_of_copy(value: object) -> np.ndarray[Any, Any]:
    """The values of an array, a DLPack tensor or nested lists."""
    if isinstance(value, RemoteArray):
        return np.asarray(value)
    try:
        return dlpack.values_of(value)
    except BufferError as error:
        raise ArgumentError(f"the tensor cannot be copied: {error}") from None


NOT_ON_CPU = "is on a GPU, and the function runs on the CPU; pass its .numpy()"


class Signature:
    def __init__(self, op: FuncOp, written: Sequence[bool] = (), remote: bool = False) -> None:
        """`written` stands in for the statements of a function that has only its header.

        With `remote`, the function also takes arrays of a device.
        """
        self.name, self.remote = op.sym_name.data, remote
        self.parameters = function.parameters(op)
        self.parameters[: len(written)] = [
            replace(p, written=flag) for p, flag in zip(self.parameters, written)
        ]
        self.sizes = function.sizes(op)
        self.solutions = self._plan(op)
        self._shape_variables = {v for p in self.parameters for extent in p.shape or () for v in extent.vars}

    def shapes_use(self, scalar: Parameter) -> bool:
        return var(scalar.value) in self._shape_variables

    def _plan(self, op: FuncOp) -> list[tuple[Var, int, int]]:
        """For each size in turn, the parameter and the axis whose extent gives its value."""
        unknown, solutions = set(self.sizes), []
        extents = [(n, a, e) for n, p in enumerate(self.parameters) for a, e in enumerate(p.shape or ())]
        extents.sort(key=lambda entry: entry[2].atom is None)
        while unknown:
            for number, axis, extent in extents:
                if len(missing := extent.vars & unknown) == 1 and extent.stride(size := next(iter(missing))):
                    solutions.append((size, number, axis))
                    unknown.remove(size)
                    break
            else:
                names = show(*(size.expr for size in self.sizes if size in unknown))
                raise XtirError(
                    f"{names} cannot be found from the shapes of the arguments; pass it as a scalar", op
                )
        return solutions

    def _refuse(self, parameter: Parameter, problem: str) -> ArgumentError:
        return ArgumentError(f"argument {parameter.name} of {self.name} {problem}")

    def check(self, arguments: Sequence[Any]) -> tuple[list[Any], dict[Var, int]]:
        """The arguments as arrays and numbers, and the values of all index parameters."""
        if len(arguments) != len(self.parameters):
            names = ", ".join(p.name for p in self.parameters)
            raise ArgumentError(
                f"{self.name} takes {len(self.parameters)} arguments ({names}), not {len(arguments)}"
            )
        pairs = [
            (p, self.scalar(p, a) if p.shape is None else self._array(p, a))
            for p, a in zip(self.parameters, arguments)
        ]
        values = [value for _, value in pairs]
        sizes = self.solve(values)
        arrays = [(p, value) for p, value in pairs if p.shape is not None]
        for written, array in arrays:
            for other, candidate in arrays if written.written else ():
                if other is not written and may_overlap(array, candidate):
                    raise self._refuse(
                        written, f"is written, and overlaps argument {other.name}; pass a copy"
                    )
        return values, sizes

    def solve(self, values: Sequence[Any]) -> dict[Var, int]:
        """The index parameters that give the arrays their shapes."""
        known = {var(p.value): const(v) for p, v in zip(self.parameters, values) if p.value.type == INDEX}
        sources: dict[Var, str] = {}
        for size, number, axis in self.solutions:
            parameter = self.parameters[number]
            assert parameter.shape is not None
            extent = parameter.shape[axis].substitute(known)
            known[size] = const(
                max((values[number].shape[axis] - extent.offset) // (extent.stride(size) or 1), 0)
            )
            sources[size] = f", from axis {axis} of {parameter.name}"
        for parameter, value in zip(self.parameters, values):
            shape: tuple[Expr, ...] = parameter.shape or ()
            if shape and tuple(extent.substitute(known) for extent in shape) != value.shape:
                used = [size for size in known if any(size in extent.vars for extent in shape)]
                notes = "".join(
                    f"; {show(size.expr)} is {known[size]}{sources.get(size, '')}" for size in used
                )
                raise self._refuse(
                    parameter, f"must have shape ({show(*shape)}), but has shape {value.shape}{notes}"
                )
        return {size: value.offset for size, value in known.items()}

    def scalar(self, parameter: Parameter, value: Any) -> Any:
        dtype = parameter.dtype
        if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.shape):
            value = value.item()
        if not isinstance(value, numbers.Real if dtype.is_float else numbers.Integral):
            raise self._refuse(parameter, f"must be a scalar of type {dtype}, not {type(value).__name__}")
        low, high = (-(2**1023), 2**1023) if dtype.is_float else dtype.limits
        if isinstance(value, numbers.Integral) and not low <= int(value) <= high:
            raise self._refuse(parameter, f"does not fit in {dtype}")
        return float(value) if dtype.is_float else int(value)  # pyright: ignore[reportArgumentType]

    def _array(self, parameter: Parameter, value: Any) -> Any:
        assert parameter.shape is not None
        if isinstance(value, RemoteArray) and not self.remote:
            raise self._refuse(parameter, NOT_ON_CPU)
        if not isinstance(value, np.ndarray | RemoteArray):
            if not dlpack.is_tensor(value):
                raise self._refuse(
                    parameter, f"must be a NumPy array or a DLPack tensor, not {type(value).__name__}"
                )
            try:
                value = dlpack.host_array(value)
            except BufferError as error:
                raise self._refuse(parameter, f"cannot be used in place on the CPU: {error}") from None
        if value.dtype != parameter.dtype.numpy:
            raise self._refuse(parameter, f"must have dtype {parameter.dtype}, but has dtype {value.dtype}")
        if value.ndim != len(parameter.shape):
            raise self._refuse(
                parameter, f"must have shape ({show(*parameter.shape)}), but has shape {value.shape}"
            )
        if isinstance(value, np.ndarray) and not value.flags.c_contiguous:
            raise self._refuse(
                parameter, "must be contiguous in row-major order; use numpy.ascontiguousarray"
            )
        if parameter.written and not is_writeable(value):
            raise self._refuse(parameter, "is written, but the array is read-only")
        return value if isinstance(value, RemoteArray) else np.asarray(value)
