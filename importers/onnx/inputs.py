"""Declares the inputs of a model as the parameters of a Relax function."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xtir.dialects.relax.sizes import symbol
from xtir.dialects.signature.variants import Variant
from xtir.dialects.support.dtypes import named
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.names import fresh_name
from xtir.importers.onnx.graphs import GraphImporter
from xtir.importers.onnx.node import Unsupported, dtype_name, unsupported
from xtir.script.ir_builder import relax as R

if TYPE_CHECKING:
    from onnx import GraphProto, TensorShapeProto, ValueInfoProto

Dimension = int | str
"""An extent, or the name of a symbolic size."""
InputShapes = Mapping[str, Sequence[Dimension | None]]
"""Shapes that replace those in the model, by the name of the input."""
InputDTypes = str | Mapping[str, str] | None
"""The dtype of the inputs that have none in the model: one for all, or by name."""


def _declared_dimension(dimension: TensorShapeProto.Dimension) -> Dimension:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return dimension.dim_value
    return dimension.dim_param


def _is_unnamed(dimension: Dimension) -> bool:
    return isinstance(dimension, str) and dimension in ("", "?")


def _input_shape(info: ValueInfoProto, given: Sequence[Dimension | None] | None) -> list[Dimension] | None:
    """The shape `given`, or else the model's, if it has one. An open dimension is named after its axis."""
    has_rank = info.type.tensor_type.HasField("shape")
    declared = [_declared_dimension(dimension) for dimension in info.type.tensor_type.shape.dim]
    if given is None:
        if not has_rank:
            return None
        given = declared
    elif has_rank and len(given) != len(declared):
        raise XtirError(
            f"the input {info.name!r} has {len(declared)} axes, but shape_dict gives it {len(given)}"
        )

    dimensions: list[Dimension] = []
    for axis, dimension in enumerate(given):
        if dimension is None or _is_unnamed(dimension):
            dimensions.append(f"{info.name}_dim{axis}")
        else:
            dimensions.append(dimension)
    return dimensions


def _input_dtype(info: ValueInfoProto, dtypes: InputDTypes) -> str:
    """The model's element type, or else the one in `dtypes`."""
    kind = info.type.WhichOneof("value")
    if kind is not None and kind != "tensor_type":
        raise unsupported(f"a {kind.removesuffix('_type')} as an input of the whole model")
    if isinstance(dtypes, Mapping):
        fallback = dtypes.get(info.name)
    else:
        fallback = dtypes
    declared = info.type.tensor_type.elem_type
    if fallback and not declared:
        return fallback
    return dtype_name(declared)


def _identifier(name: str) -> str:
    name = re.sub(r"\W", "_", name)
    if name.isidentifier():
        return name
    return f"input_{name}"


def _check_input_names(shapes: InputShapes, inputs: Mapping[str, ValueInfoProto]) -> None:
    for name in shapes:
        if name not in inputs:
            hint = did_you_mean(name, inputs) or f"; it has {', '.join(inputs)}"
            raise XtirError(f"the model has no input {name!r}{hint}")


def _check_size_names(fixed_sizes: Mapping[str, int], size_names: Sequence[str]) -> None:
    for name in fixed_sizes:
        if name not in size_names:
            known = ", ".join(dict.fromkeys(size_names)) or "none"
            raise XtirError(f"the model has no symbolic size {name!r}; it has {known}")


class Input(NamedTuple):
    info: ValueInfoProto
    shape: list[Dimension] | None
    """None if not even its rank is known."""
    has_default: bool


def read_inputs(
    graph: GraphProto, shapes: InputShapes, fixed_sizes: Mapping[str, int], sanitize: bool
) -> dict[str, Input]:
    """By the names of their parameters. `sanitize` makes those identifiers."""
    initialized = {tensor.name for tensor in graph.initializer}
    _check_input_names(shapes, {info.name: info for info in graph.input})
    inputs: dict[str, Input] = {}
    size_names: list[str] = []
    for info in graph.input:
        name = fresh_name(_identifier(info.name) if sanitize else info.name, inputs)
        shape = _input_shape(info, shapes.get(info.name))
        if shape is not None:
            size_names += [dimension for dimension in shape if isinstance(dimension, str)]
            shape = [fixed_sizes.get(own, own) if isinstance(own, str) else own for own in shape]
        inputs[name] = Input(copy.deepcopy(info), shape, info.name in initialized)
    _check_size_names(fixed_sizes, size_names)
    return inputs


def declare_inputs(
    inputs: Mapping[str, Input], variant: Variant, dtypes: InputDTypes, importer: GraphImporter
) -> None:
    """Adds a parameter for each input that the variant has."""
    for name, shape in variant.shapes.items():
        info = inputs[name].info
        try:
            dtype = _input_dtype(info, dtypes)
        except Unsupported as error:
            importer.refuse([info.name], f"the input {info.name!r}: {error.message}")
            continue
        extents: list[Any] = [symbol(extent).expr if isinstance(extent, str) else extent for extent in shape]
        value = R.arg(name, R.Tensor(extents, dtype))
        if name in variant.values:
            value = R.const(np.array(variant.values[name], named(dtype).numpy).reshape(extents))
        importer.define(info.name, value)
