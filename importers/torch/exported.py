"""Builds a Relax module from a program that `torch.export` has made."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind

from xtir.dialects.support.errors import XtirError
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
        program.graph_module, given, custom, sizes, unwraps_single, program.range_constraints
    )
    if keep_params:
        module["main"] = lift_constants(module["main"], weights)
    return module


def import_file(path: str, sizes: Mapping[str, int]) -> IRModule:
    """Reads what `torch.export.save` has written. One result is returned as it is, and not in a tuple."""
    try:
        with open(path, "rb") as file:
            program = torch.export.load(file)
    except Exception as error:  # PyTorch has no one kind of error for a bad file
        raise XtirError(f"cannot read {path} as an exported PyTorch program: {error}") from None
    return import_program(program, custom={}, sizes=sizes, unwraps_single=True)
