"""The arguments that `xtir run` calls a function with: those of an .npz file, or seeded ones."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import Any

import numpy as np

from xtir.dialects.executor.samples import sample_inputs
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.signature import Leaf, Signature
from xtir.dialects.support.dtypes import DType, named
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.tools.archives import Array, Region, read_archive


def by_name(signature: Signature) -> dict[str, Leaf]:
    """The leaves under their names in .npz files. As in MLIR text, a second `A` is `A_1`."""
    found: dict[str, Leaf] = {}
    for leaf in signature.leaves:
        name = leaf.name
        count = 0
        while name in found:
            count += 1
            name = f"{leaf.name}_{count}"
        found[name] = leaf
    return found


def named_sizes(signature: Signature, sizes: Mapping[str, int]) -> dict[Var, Expr]:
    """Those of `--size`."""
    own = {name: size for size, name in signature.size_names.items()}
    for name in sizes:
        if name not in own:
            known = f"; its sizes are {', '.join(own)}" if own else "; its shapes are all constant"
            raise XtirError(f"{signature.name} has no symbolic size {name!r}{known}")
    return {own[name]: const(value) for name, value in sizes.items()}


def given_arguments(signature: Signature, path: str, sizes: Mapping[str, int]) -> list[Any]:
    """The arrays of the file at `path`, and zeros for the written buffers that it leaves out."""
    leaves = by_name(signature)
    given = read_arguments(path, {name: leaf.dtype for name, leaf in leaves.items()})
    chosen = named_sizes(signature, sizes)
    known = _solve(signature, given, chosen)
    arguments: dict[str, Any] = dict(given)
    for name, leaf in leaves.items():
        if name in given or leaf.written:
            continue
        if leaf.is_tensor or not leaf.dims or leaf.dims[0].atom not in known:
            raise XtirError(f"{path} has no array {name}, which is an input of {signature.name}")
        arguments[name] = leaf.dims[0].substitute(known).offset
    for name, leaf in leaves.items():
        if name in given:
            _check_chosen(signature, name, leaf, given[name], chosen, known)
        elif leaf.written:
            arguments[name] = _zeros(signature, name, leaf, known)
    return [arguments[name] for name in leaves]


def read_arguments(
    path: str, dtypes: Mapping[str, DType | None], region: Region | None = None
) -> dict[str, Array]:
    """The arrays of a file, by the name of their parameter. `dtypes` has the parameters in order."""
    parameters = list(dtypes)
    names = {f"arr_{n}": name for n, name in enumerate(parameters)} | {name: name for name in parameters}
    given: dict[str, Array] = {}

    def part(key: str, shape: tuple[int, ...]) -> tuple[slice, ...]:
        if region is None or key not in names:
            return (slice(0, 0),) * len(shape)  # it is refused below
        return region(names[key], shape)

    for key, array in read_archive(path, region and part).items():
        if key not in names:
            hint = did_you_mean(key, parameters) or f"; the parameters are {', '.join(parameters)}"
            raise XtirError(f"{path} has an array {key!r}, which is no parameter{hint}")
        name = names[key]
        if name in given:
            raise XtirError(f"{path} gives {name} twice, by name and by position")
        # The .npy format has no name for bfloat16 or the stored types, and keeps their raw bytes.
        dtype = dtypes[name]
        if dtype is not None and (dtype is named("bfloat16") or dtype.is_stored):
            if array.dtype == np.dtype(f"V{dtype.bytes}"):
                array = array.view(dtype.numpy)
        given[name] = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    return given


def _equations(leaf: Leaf, array: Array) -> list[tuple[Expr, int]]:
    if leaf.is_tensor:
        return list(zip(leaf.dims, array.shape))
    return [(size, int(array)) for size in leaf.dims]


def _solve_one(equations: list[tuple[Expr, int]], known: Mapping[Var, Expr]) -> tuple[Var, int] | None:
    for extent, value in equations:
        rest = extent.substitute(known)
        if len(rest.vars) == 1:
            (size,) = rest.vars
            if stride := rest.stride(size):
                return size, (value - rest.offset) // stride
    return None


def _solve(signature: Signature, given: Mapping[str, Array], chosen: Mapping[Var, Expr]) -> dict[Var, Expr]:
    """The chosen sizes, and those that follow from the arrays. The call checks that they all agree."""
    leaves = by_name(signature)
    equations: list[tuple[Expr, int]] = []
    for name, array in given.items():
        leaf = leaves[name]
        if leaf.is_tensor:
            if array.ndim != len(leaf.dims):
                raise XtirError(f"{name} must have shape ({signature.show(*leaf.dims)}), not {array.shape}")
            equations += _equations(leaf, array)
        elif leaf.dims:
            if array.shape or array.dtype.kind not in "iu":
                raise XtirError(f"{name} must be one integer, not {array.dtype} of shape {array.shape}")
            equations[:0] = _equations(leaf, array)
    known = dict(chosen)
    equations.sort(key=lambda pair: pair[0].atom is None)  # plain sizes first
    while (solved := _solve_one(equations, known)) is not None:
        size, value = solved
        known[size] = const(value)
    return known


def _check_chosen(
    signature: Signature,
    name: str,
    leaf: Leaf,
    array: Array,
    chosen: Mapping[Var, Expr],
    known: Mapping[Var, Expr],
) -> None:
    for extent, value in _equations(leaf, array):
        found = extent.substitute(known)
        for size in chosen:
            if size in extent.vars and not found.vars and found != value:
                has = f"has shape {array.shape}" if leaf.is_tensor else f"is {value}"
                option = f"--size {signature.size_names[size]}={chosen[size]}"
                raise XtirError(f"{option} does not fit {name}, which {has}")


def _zeros(signature: Signature, name: str, leaf: Leaf, known: Mapping[Var, Expr]) -> Array:
    extents = [extent.substitute(known) for extent in leaf.dims]
    if unknown := sorted(signature.size_names[size] for extent in extents for size in extent.vars):
        raise XtirError(f"the inputs do not give the shape of {name}; add --size {unknown[0]}=VALUE")
    shape = [max(extent.offset, 0) for extent in extents]
    try:
        return np.zeros(shape, leaf.numpy)
    except (MemoryError, ValueError):
        raise XtirError(f"there is no memory for {name}, of shape {shape}") from None


def chosen_arguments(signature: Signature, options: argparse.Namespace) -> tuple[list[Any], dict[Var, int]]:
    """The checked arguments of a kernel, and its symbolic sizes."""
    sizes = dict(options.size)
    if options.inputs is not None:
        return signature.check(*given_arguments(signature, options.inputs, sizes))
    named_sizes(signature, sizes)
    return signature.check(*sample_inputs(signature, options.seed, sizes))
