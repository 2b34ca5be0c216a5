"""The arguments that `xtir run` calls a function with: those of an .npz file, or seeded ones."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from xtir.dialects.dtypes import INDEX, DType, named
from xtir.dialects.errors import XtirError, did_you_mean
from xtir.dialects.executor.samples import sample_arguments
from xtir.dialects.function import Parameter
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.indexed import show, var
from xtir.dialects.names import name_of
from xtir.tools.archives import Array, Region, read_archive


def by_name(parameters: Sequence[Parameter]) -> dict[str, Parameter]:
    """The parameters under their names in .npz files. As in MLIR text, a second `A` is `A_1`."""
    found: dict[str, Parameter] = {}
    for parameter in parameters:
        name, count = parameter.name, 0
        while name in found:
            name = f"{parameter.name}_{(count := count + 1)}"
        found[name] = parameter
    return found


def _chosen_sizes(op: FuncOp, sizes: Mapping[str, int]) -> dict[Var, Expr]:
    indices = {name_of(argument): var(argument) for argument in op.args if argument.type == INDEX}
    for name in (name for name in sizes if name not in indices):
        known = f"; its sizes are {', '.join(indices)}" if indices else "; its shapes are all constant"
        raise XtirError(f"{op.sym_name.data} has no symbolic size {name!r}{known}")
    return {indices[name]: const(value) for name, value in sizes.items()}


def seeded_arguments(op: FuncOp, seed: int, sizes: Mapping[str, int]) -> list[Any]:
    _chosen_sizes(op, sizes)
    return sample_arguments(op, seed, sizes)


def given_arguments(op: FuncOp, own: Sequence[Parameter], path: str, sizes: Mapping[str, int]) -> list[Any]:
    """The arrays of the file at `path`, and zeros for the written buffers that it leaves out."""
    parameters = by_name(own)
    given = read_arguments(path, {name: parameter.dtype for name, parameter in parameters.items()})
    known = _solve(parameters, given, chosen := _chosen_sizes(op, sizes))
    arguments: list[Any] = []
    for name, parameter in parameters.items():
        if name in given:
            arguments.append(given[name])
        elif var(parameter.value) in known:
            arguments.append(known[var(parameter.value)].offset)
        elif not parameter.written:
            raise XtirError(f"{path} has no array {name}, which is an input of {op.sym_name.data}")
        else:
            arguments.append(None)
    for number, (name, parameter) in enumerate(parameters.items()):
        if arguments[number] is None:
            arguments[number] = _zeros(name, parameter, known)
        elif name in given:
            _check_chosen(name, parameter, given[name], chosen, known)
    return arguments


def read_arguments(
    path: str, dtypes: Mapping[str, DType | None], region: Region | None = None
) -> dict[str, Array]:
    """The arrays of a file, by the name of their parameter. `dtypes` has the parameters in order."""
    parameters = list(dtypes)
    names = {f"arr_{n}": name for n, name in enumerate(parameters)} | {name: name for name in parameters}
    given: dict[str, Array] = {}

    def part(key: str, shape: tuple[int, ...]) -> tuple[slice, ...]:
        return region(names[key], shape) if region and key in names else (slice(0, 0),) * len(shape)

    for key, array in read_archive(path, region and part).items():
        if key not in names:
            hint = did_you_mean(key, parameters) or f"; the parameters are {', '.join(parameters)}"
            raise XtirError(f"{path} has an array {key!r}, which is no parameter{hint}")
        if (name := names[key]) in given:
            raise XtirError(f"{path} gives {name} twice, by name and by position")
        # The .npy format has no name for bfloat16, and stores it as two raw bytes.
        if dtypes[name] is named("bfloat16") and array.dtype == np.dtype("V2"):
            array = array.view(named("bfloat16").numpy)
        given[name] = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    return given


def _solve(
    parameters: Mapping[str, Parameter], given: Mapping[str, Array], chosen: Mapping[Var, Expr]
) -> dict[Var, Expr]:
    """The chosen sizes, and those that follow from the arrays. The call checks that they all agree."""
    equations: list[tuple[Expr, int]] = []
    for name, array in given.items():
        parameter = parameters[name]
        if parameter.shape is not None:
            if array.ndim != len(parameter.shape):
                raise XtirError(f"{name} must have shape ({show(*parameter.shape)}), not {array.shape}")
            equations += zip(parameter.shape, array.shape)
        elif parameter.value.type == INDEX:
            if array.shape or array.dtype.kind not in "iu":
                raise XtirError(f"{name} must be one integer, not {array.dtype} of shape {array.shape}")
            equations.insert(0, (var(parameter.value).expr, int(array)))
    known = dict(chosen)
    for extent, value in sorted(equations, key=lambda pair: pair[0].atom is None) * len(equations):
        extent = extent.substitute(known)
        if len(extent.vars) == 1 and (stride := extent.stride(size := next(iter(extent.vars)))):
            known[size] = const((value - extent.offset) // stride)
    return known


def _check_chosen(
    name: str, parameter: Parameter, array: Array, chosen: Mapping[Var, Expr], known: Mapping[Var, Expr]
) -> None:
    if parameter.shape is not None:
        pairs = list(zip(parameter.shape, array.shape))
    else:
        pairs = [(var(parameter.value).expr, int(array))] if parameter.value.type == INDEX else []
    for extent, value in pairs:
        for size in (size for size in chosen if size in extent.vars):
            if not (found := extent.substitute(known)).vars and found != value:
                has = f"is {value}" if parameter.shape is None else f"has shape {array.shape}"
                raise XtirError(f"--size {show(size.expr)}={chosen[size]} does not fit {name}, which {has}")


def _zeros(name: str, parameter: Parameter, known: Mapping[Var, Expr]) -> Array:
    extents = [extent.substitute(known) for extent in parameter.shape or ()]
    if unknown := sorted(show(size.expr) for extent in extents for size in extent.vars):
        raise XtirError(f"the inputs do not give the shape of {name}; add --size {unknown[0]}=VALUE")
    shape = [max(extent.offset, 0) for extent in extents]
    try:
        return np.zeros(shape, parameter.dtype.numpy)
    except (MemoryError, ValueError):
        raise XtirError(f"there is no memory for {name}, of shape {shape}") from None


def chosen_arguments(op: FuncOp, parameters: Sequence[Parameter], options: argparse.Namespace) -> list[Any]:
    if options.inputs is None:
        return seeded_arguments(op, options.seed, dict(options.size))
    return given_arguments(op, parameters, options.inputs, dict(options.size))
