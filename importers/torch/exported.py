"""Builds a Relax module from a program that `torch.export` has made."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from xtir.dialects.support.errors import XtirError, warn
from xtir.importers.torch.graphs import CustomConverters, build_module, constant
from xtir.importers.torch.lowering import decompositions
from xtir.passes.manager.module import IRModule
from xtir.script.ir_builder.relax.binding import lift_constants
from xtir.script.ir_builder.relax.expr import Constant


def _decomposed(program: ExportedProgram, custom: CustomConverters) -> ExportedProgram:
    table = {op: function for op, function in decompositions().items() if op.__name__ not in custom}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # of PyTorch, about its own code
        return program.run_decompositions(table)


def _own_results(program: ExportedProgram, unwraps_single: bool, outputs: list[Any]) -> object:
    """What the model itself returns. An empty tuple keeps the place of a None."""
    specs = program.graph_signature.output_specs
    if changed := [spec.target for spec in specs if spec.kind is not OutputKind.USER_OUTPUT and spec.target]:
        remedy = "return the new values, or use torch.compile"
        warn(f"the program changes {', '.join(changed)}, but a Relax function does not; {remedy}")
    results = [
        () if value is None else value
        for value, spec in zip(outputs, specs)
        if spec.kind is OutputKind.USER_OUTPUT
    ]
    return results[0] if unwraps_single and len(results) == 1 else tuple(results)


def import_program(
    program: ExportedProgram,
    *,
    custom: CustomConverters,
    sizes: Mapping[str, int],
    keep_params: bool = False,
    unwraps_single: bool = False,
    decomposes: bool = True,
) -> IRModule:
    """`sizes` has the symbolic sizes that are to be constants."""
    if not isinstance(program, ExportedProgram):
        raise XtirError(f"expected what torch.export.export returns, found {type(program).__name__}")
    if decomposes:
        program = _decomposed(program, custom)
    state = {**program.state_dict, **program.constants}
    given: dict[str, object] = {}
    weights: dict[str, Constant] = {}
    for spec in program.graph_signature.input_specs:
        name = spec.arg.name
        if isinstance(spec.arg, ConstantArgument):
            given[name] = spec.arg.value
        elif spec.kind is not InputKind.USER_INPUT:
            tensor = state.get(spec.target or "")
            if not isinstance(tensor, torch.Tensor):
                raise XtirError(f"the program's state {name!r} is no tensor, which is not supported")
            given[name] = values = constant(tensor)
            if spec.kind is InputKind.PARAMETER:
                weights[name] = values
    module = build_module(
        program.graph_module,
        given,
        custom,
        sizes,
        partial(_own_results, program, unwraps_single),
        program.range_constraints,
    )
    if keep_params:
        module["main"] = lift_constants(module["main"], weights)
    return module


def import_file(path: str, sizes: Mapping[str, int]) -> IRModule:
    """Reads what `torch.export.save` has written. One result is returned as it is, and not in a tuple."""
    logging.getLogger("torch.export").setLevel(logging.ERROR)  # else it prints a traceback for a bad file
    try:
        with open(path, "rb") as file:
            program = torch.export.load(file)
    except Exception as error:  # PyTorch has no one kind of error for a bad file
        raise XtirError(f"cannot read {path} as an exported PyTorch program: {error}") from None
    return import_program(program, custom={}, sizes=sizes, unwraps_single=True)
