"""Builds a Relax module from a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from xtir.dialects.kernels.rewriting import paused_gc
from xtir.dialects.relax.function import OUTPUT_NAMES
from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.files import ModelSource, read_model
from xtir.importers.onnx.graphs import DEFAULT_DOMAINS, GraphImporter
from xtir.importers.onnx.inputs import InputDTypes, InputShapes, declare_inputs
from xtir.passes.manager.module import IRModule
from xtir.passes.relax.canonicalize_bindings import CanonicalizeBindings
from xtir.passes.relax.dead_code_elimination import DeadCodeElimination
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.binding import lift_constants

if TYPE_CHECKING:
    from onnx import ModelProto

OLDEST_OPSET = 7


def _declared_opset(model: ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in DEFAULT_DOMAINS]
    return max(versions, default=OLDEST_OPSET)


def _check_opset(opset: int) -> None:
    import onnx

    newest = onnx.defs.onnx_opset_version()
    if opset > newest:
        raise XtirError(f"the model has opset {opset}, and the onnx package knows up to {newest}; upgrade it")
    if opset < OLDEST_OPSET:
        raise XtirError(
            f"the model has opset {opset}; bring it to {OLDEST_OPSET} with onnx.version_converter"
        )


def _inline_functions(model: ModelProto) -> ModelProto:
    import onnx.inliner

    if not model.functions:
        return model
    try:
        return onnx.inliner.inline_local_functions(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise XtirError(f"cannot inline the model's functions: {error}") from None


@paused_gc()
def import_model(
    model: ModelSource,
    shapes: InputShapes | None = None,
    dtypes: InputDTypes = None,
    opset: int | None = None,
    sanitize: bool = False,
    *,
    sizes: Mapping[str, int],
    keep_params: bool = False,
) -> IRModule:
    """`from_onnx`, with `sizes` for the named dimensions that are to be constants."""
    proto, path = read_model(model)
    opset = opset or _declared_opset(proto)
    _check_opset(opset)
    graph = _inline_functions(proto).graph

    importer = GraphImporter(opset, path)
    with IRBuilder() as builder, R.function():
        declare_inputs(graph, importer, shapes or {}, dtypes, sizes, sanitize)
        outputs = importer.emit_main_graph(graph)
        R.func_attr({OUTPUT_NAMES: [output.name for output in graph.output]})
        if len(outputs) == 1:
            R.func_ret_value(outputs[0])
        else:
            R.func_ret_value(tuple(outputs))
    module = CanonicalizeBindings()(builder.get())
    module = DeadCodeElimination()(module)
    if keep_params:
        module["main"] = lift_constants(module["main"], importer.weights)
    return module


def from_onnx(
    model: ModelSource,
    shape_dict: Mapping[str, Sequence[int | str]] | None = None,
    dtype_dict: str | Mapping[str, str] | None = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = False,
) -> IRModule:
    """A module whose `main` computes a model, which is given as a `ModelProto` or by its path.

    Named dimensions become symbolic sizes. `shape_dict` replaces the shapes of inputs, and `dtype_dict`
    is for inputs that have no type. The weights become constants; or with `keep_params_in_input`,
    parameters after the inputs, whose values `detach_params` gives.
    """
    return import_model(
        model, shape_dict, dtype_dict, opset, sanitize_input_names, sizes={}, keep_params=keep_params_in_input
    )
