"""Seeded arguments for any function, and the comparison of two runs on them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.func import FuncOp

from xtir.dialects.executor.interpreter import run_function
from xtir.dialects.executor.operations import Array, Numbers
from xtir.dialects.index import Var
from xtir.dialects.kernels import function
from xtir.dialects.kernels.signatures import kernel_signature
from xtir.dialects.signature import Signature
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import ExecutionError, XtirError

SIZES = (37, 19, 11, 7, 5)
"""Primes, so that no tile divides a symbolic size and no two sizes are confused."""
TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-10}
"""The relative error, in the 2-norm of a whole array, that regrouping and elementary functions may cause."""


def sample_values(random: np.random.Generator, dtype: DType, shape: Sequence[int], whole: bool) -> Array:
    if dtype.is_float and whole:
        drawn = random.integers(-4, 5, shape)
    elif dtype.is_float:
        drawn = random.uniform(0.1, 1, shape)
    elif whole and dtype.kind != "bool":
        drawn = random.integers(0, 4, shape)
    else:
        drawn = random.integers(0, 2, shape)
    return np.asarray(drawn).astype(dtype.numpy)


def sample_sizes(signature: Signature, given: Mapping[str, int], ranks: int = 1) -> dict[Var, int]:
    """Those that are not `given` by name are small, and multiples of the number of ranks."""
    sizes: dict[Var, int] = {}
    for (size, name), usual in zip(signature.size_names.items(), itertools.cycle(SIZES)):
        sizes[size] = given.get(name, usual * ranks)
    return sizes


def sample_inputs(
    signature: Signature, seed: int, given: Mapping[str, int], whole: bool = False
) -> list[Numbers]:
    """Floats from 0.1 to 1 and integers from {0, 1}; with `whole`, small whole numbers, which add exactly."""
    random = np.random.default_rng(seed)
    sizes = sample_sizes(signature, given)
    values: list[object] = []
    for leaf in signature.leaves:
        dims = tuple(dim.evaluate(sizes) for dim in leaf.dims)
        if leaf.is_tensor:
            shape = [max(extent, 0) for extent in dims]
            try:
                values.append(sample_values(random, leaf.dtype, shape, whole))
            except (MemoryError, ValueError):
                raise XtirError(f"there is no memory for {leaf.name}, of shape {shape}") from None
        elif leaf.kind == "shape":
            values.append(dims)
        elif dims:
            values.append(dims[0])
        else:
            values.append(sample_values(random, leaf.dtype, (), whole).item())
    return signature.arguments_of(values)


def sample_arguments(
    op: FuncOp, seed: int = 0, sizes: Mapping[str, int] | None = None, *, whole: bool = False
) -> list[Numbers]:
    """`sample_inputs` for a kernel. `sizes` gives symbolic sizes and index scalars."""
    return sample_inputs(kernel_signature(op), seed, sizes or {}, whole)


def copies(arguments: Sequence[Numbers]) -> list[Numbers]:
    return [argument.copy() if isinstance(argument, np.ndarray) else argument for argument in arguments]


def _float_errors(dtype: DType, want: Array, got: Array) -> Array | None:
    """The error of each element, unless together they are within the tolerance."""
    with np.errstate(all="ignore"):
        same = (want == got) | (np.isnan(want) & np.isnan(got))
        error = np.where(same, 0, abs(want - got))
        error = np.where(np.isnan(error), np.inf, error)
        finite = np.where(np.isfinite(want), want, 0)
        scale = max(abs(finite).max(initial=0), np.finfo(np.float64).tiny)
        if np.linalg.norm(error / scale) > TOLERANCES[dtype.name] * np.linalg.norm(finite / scale):
            return error
    return None


def difference(name: str, dtype: DType, want: Array, got: Array) -> str | None:
    """How two arrays differ, if they do. Floats may differ within `TOLERANCES`."""
    if dtype.is_float:
        with np.errstate(all="ignore"):
            want = want.astype(np.float64)
            got = got.astype(np.float64)
        error = _float_errors(dtype, want, got)
    elif dtype.is_stored:
        error = np.asarray(want.view(np.uint8) != got.view(np.uint8))
    else:
        error = np.asarray(want != got)
    if error is None or not error.any():
        return None
    index = np.unravel_index(error.argmax(), error.shape)
    return f"{name}[{', '.join(map(str, index))}] is {got[index]}, not {want[index]}"


def mismatch(op: FuncOp, expected: Sequence[Numbers], found: Sequence[Numbers]) -> str | None:
    """How the arrays of two runs of `op` differ, if they do."""
    for parameter, want, got in zip(function.parameters(op), expected, found):
        if parameter.shape is None:
            continue
        problem = difference(parameter.name, parameter.dtype, want, got)
        if problem is not None:
            return problem
    return None


def changed_result(
    before: FuncOp, after: FuncOp, kernels: Sequence[Mapping[str, FuncOp] | None] = (None, None)
) -> str | None:
    """Run both functions on the same seeded arguments, and say how their results differ, if they do.

    `kernels` has those that each may launch.
    """
    arguments = sample_arguments(before, whole=True)
    expected = copies(arguments)
    found = copies(arguments)
    try:
        run_function(before, expected, {}, kernels[0] or {})
    except ExecutionError as error:
        message = f"results cannot be compared, as the function fails on seeded arguments: {error.message}"
        raise XtirError(message, error.location) from None
    try:
        run_function(after, found, {}, kernels[1] or {})
    except ExecutionError as error:
        return f"the function now fails: {error.message}"
    return mismatch(before, expected, found)
