"""Imports the programs that `torch.export` makes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from xtir.passes.manager.module import IRModule
from xtir.relax.block_builder import BlockBuilder

__all__ = ["from_exported_program"]

_Converter = Callable[[Any, Any], Any]


class _Importer:
    """What a custom converter is given, under TVM's names."""

    def __init__(self, importer: Any) -> None:
        self.block_builder = BlockBuilder()
        self.env = importer.env
        self.retrieve_args = importer.retrieve_args
        self.shape_of = importer.shape_of


def _convert(converter: _Converter, node: Any, importer: Any) -> Any:
    return converter(node, _Importer(importer))


def from_exported_program(
    exported_program: Any,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: Mapping[str, _Converter] | None = None,
    run_ep_decomposition: bool = True,
) -> IRModule:
    """A module whose `main` computes a `torch.export.ExportedProgram`, and returns a tuple.

    Dynamic dimensions become symbolic sizes, whose ranges each call checks. The weights become constants;
    or with `keep_params_as_input`, parameters after the inputs, whose values `detach_params` gives. Changes
    to buffers and inputs are not made, and a warning names them.

    `custom_convert_map` has a function for each overload, such as "add.Tensor", which is then not
    decomposed. It takes the node and an importer with `env`, `retrieve_args`, `shape_of` and
    `block_builder`. `no_bind_return_tuple` has no effect, as the IR is the same either way.
    """
    from xtir.importers.torch.exported import import_program

    return import_program(
        exported_program,
        custom={name: partial(_convert, own) for name, own in (custom_convert_map or {}).items()},
        sizes={},
        keep_params=keep_params_as_input,
        unwraps_single=unwrap_unit_return_tuple,
        decomposes=run_ep_decomposition,
    )
