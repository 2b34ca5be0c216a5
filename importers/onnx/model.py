"""Builds a Relax module from a model."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xtir.dialects.kernels.rewriting import paused_gc
from xtir.dialects.relax.function import OUTPUT_NAMES
from xtir.dialects.signature.variants import Variant
from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.files import ModelSource, read_model
from xtir.importers.onnx.graphs import DEFAULT_DOMAINS, GraphImporter
from xtir.importers.onnx.inputs import Input, InputDTypes, InputShapes, declare_inputs, read_inputs
from xtir.importers.onnx.node import CONVERTERS, NeedsVariant, Unsupported
from xtir.importers.onnx.sequences import returned
from xtir.importers.onnx.variants import ModelVariants, usual_variant
from xtir.passes.manager.module import IRModule
from xtir.passes.relax.canonicalize_bindings import CanonicalizeBindings
from xtir.passes.relax.dead_code_elimination import DeadCodeElimination
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.binding import lift_constants

if TYPE_CHECKING:
    from onnx import ModelProto

OLDEST_OPSET = 7
_TENSOR = (None, "tensor_type")


def _declared_opset(model: ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in DEFAULT_DOMAINS]
    return max(versions, default=OLDEST_OPSET)


def _check_opset(opset: int) -> None:
    import onnx

    newest = onnx.defs.onnx_opset_version()
    if opset > newest:
        raise XtirError(f"the model has opset {opset}, and the onnx package knows up to {newest}; upgrade it")


def _at_oldest_opset(model: ModelProto) -> ModelProto:
    import onnx.version_converter

    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError) as error:
        problem = f"the model has opset {_declared_opset(model)}, and onnx cannot bring it to {OLDEST_OPSET}"
        raise XtirError(f"{problem}: {error}") from None


def _inline_functions(model: ModelProto) -> ModelProto:
    """All but those that have a converter."""
    import onnx.inliner

    wanted = [
        (own.domain, own.name) for own in model.functions if f"{own.domain}.{own.name}" not in CONVERTERS
    ]
    if not wanted:
        return model
    try:
        if len(wanted) == len(model.functions):
            return onnx.inliner.inline_local_functions(model)
        return onnx.inliner.inline_selected_functions(model, wanted)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise XtirError(f"cannot inline the model's functions: {error}") from None


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None


def _reader(model: ModelProto, path: str | None) -> Callable[[], ModelProto]:
    """Gives the model again later. One that has a file is not held in memory."""
    if path is None:
        own = copy.deepcopy(model)
        return lambda: own
    path = os.path.abspath(path)
    stamp = _stamp(path)

    def read() -> ModelProto:
        if _stamp(path) != stamp:
            raise XtirError(f"this call needs another variant of {path}, which has changed; import it again")
        return read_model(path)[0]

    return read


def _placeholder(need: NeedsVariant, inputs: Mapping[str, Input], dtypes: InputDTypes) -> IRModule:
    """A function that only says why it needs a variant."""
    with IRBuilder() as builder, R.function(is_pure=False):
        declare_inputs(inputs, usual_variant(inputs), dtypes, GraphImporter(OLDEST_OPSET, None))
        R.assert_op(False, format=str(need))
        R.func_ret_value(())
    return IRModule.of(builder.get())


@dataclass
class _Import:
    opset: int | None
    path: str | None
    inputs: Mapping[str, Input]
    dtypes: InputDTypes
    keep_params: bool

    @paused_gc()
    def module(self, model: ModelProto, variant: Variant) -> IRModule:
        opset = self.opset or _declared_opset(model)
        if opset < OLDEST_OPSET:
            model = _at_oldest_opset(model)
        graph = _inline_functions(model).graph
        importer = GraphImporter(max(opset, OLDEST_OPSET), self.path)
        with IRBuilder() as builder, R.function():
            declare_inputs(self.inputs, variant, self.dtypes, importer)
            outputs = importer.emit_main_graph(graph)
            R.func_attr({OUTPUT_NAMES: [output.name for output in graph.output]})
            results = [returned(value, info.name) for value, info in zip(outputs, graph.output)]
            R.func_ret_value(results[0] if len(results) == 1 else tuple(results))
        module = CanonicalizeBindings()(builder.get())
        module = DeadCodeElimination()(module)
        if self.keep_params:
            module["main"] = lift_constants(module["main"], importer.weights)
        return module


def import_model(
    model: ModelSource,
    shapes: InputShapes | None = None,
    dtypes: InputDTypes = None,
    opset: int | None = None,
    sanitize: bool = False,
    *,
    sizes: Mapping[str, int],
    keep_params: bool = False,
    may_wait: bool = False,
) -> IRModule:
    """`from_onnx`, with `sizes` for the named dimensions that are to be constants.

    Only with `may_wait` does it take a model of which nothing can be compiled before a call.
    """
    proto, path = read_model(model)
    _check_opset(opset or _declared_opset(proto))
    inputs = read_inputs(proto.graph, shapes or {}, sizes, sanitize)
    importing = _Import(opset, path and os.path.abspath(path), inputs, dtypes, keep_params)
    read = _reader(proto, path)
    variants = ModelVariants(inputs, lambda variant: importing.module(read(), variant))
    try:
        for own in inputs.values():
            if own.shape is None and not own.has_default and own.info.type.WhichOneof("value") in _TENSOR:
                raise NeedsVariant(f"the rank of {own.info.name!r}, which the model leaves open,")
        module = importing.module(proto, usual_variant(inputs))
    except NeedsVariant as need:
        if keep_params or not may_wait:
            raise Unsupported(str(need)) from None
        module = _placeholder(need, inputs, dtypes)
        variants.usual = None
    if not keep_params:
        module["main"].variants = variants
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
        model,
        shape_dict,
        dtype_dict,
        opset,
        sanitize_input_names,
        sizes={},
        keep_params=keep_params_in_input,
        may_wait=True,
    )
