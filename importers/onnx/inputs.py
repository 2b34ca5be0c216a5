"""Declares the inputs of a model as the parameters of a Relax function."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from xtir.dialects.relax.sizes import symbol
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.names import fresh_name
from xtir.importers.onnx.graphs import GraphImporter
from xtir.importers.onnx.node import Size, Unsupported, dtype_name, unsupported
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


def _input_shape(info: ValueInfoProto, given: Sequence[Dimension | None] | None) -> list[Dimension]:
    """The shape `given`, or else the model's. An open dimension is named after its input and its axis."""
    kind = info.type.WhichOneof("value")
    if kind is not None and kind != "tensor_type":
        raise unsupported(f"a {kind.removesuffix('_type')}")

    has_rank = info.type.tensor_type.HasField("shape")
    declared = [_declared_dimension(dimension) for dimension in info.type.tensor_type.shape.dim]
    if given is None:
        if not has_rank:
            raise XtirError(f"the input {info.name!r} has no rank; give its shape in shape_dict")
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
    if isinstance(dtypes, Mapping):
        fallback = dtypes.get(info.name)
    else:
        fallback = dtypes
    declared = info.type.tensor_type.elem_type
    if fallback and not declared:
        return fallback
    return dtype_name(declared)


def _extent(dimension: Dimension, fixed_sizes: Mapping[str, int]) -> Size:
    if not isinstance(dimension, str):
        return dimension
    return fixed_sizes.get(dimension, symbol(dimension).expr)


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


def declare_inputs(
    graph: GraphProto,
    importer: GraphImporter,
    shapes: InputShapes,
    dtypes: InputDTypes,
    fixed_sizes: Mapping[str, int],
    sanitize: bool,
) -> None:
    """Adds a parameter for each input that has no initializer. `sanitize` makes its name an identifier."""
    initialized = {tensor.name for tensor in graph.initializer}
    inputs = {info.name: info for info in graph.input if info.name not in initialized}
    _check_input_names(shapes, inputs)

    parameter_names: set[str] = set()
    size_names: list[str] = []
    for name, info in inputs.items():
        wanted_name = _identifier(name) if sanitize else name
        parameter_name = fresh_name(wanted_name, parameter_names)
        parameter_names.add(parameter_name)
        try:
            dimensions = _input_shape(info, shapes.get(name))
            size_names += [dimension for dimension in dimensions if isinstance(dimension, str)]
            extents = [_extent(dimension, fixed_sizes) for dimension in dimensions]
            annotation = R.Tensor(extents, _input_dtype(info, dtypes))
            importer.define(name, R.arg(parameter_name, annotation))
        except Unsupported as error:
            importer.refuse([name], f"the input {name!r}: {error.message}")
    _check_size_names(fixed_sizes, size_names)
