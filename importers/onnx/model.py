"""Builds a Relax function from the graph of a model."""

from __future__ import annotations

import re
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xtir.dialects.kernels.rewriting import paused_gc
from xtir.dialects.relax.function import OUTPUT_NAMES
from xtir.dialects.relax.sizes import symbol
from xtir.dialects.support.errors import XtirError, did_you_mean, location
from xtir.dialects.support.names import fresh_name
from xtir.importers.onnx.files import read_model, read_tensor
from xtir.importers.onnx.node import CONVERTERS, Node, Unsupported, dtype_name
from xtir.importers.onnx.shapes import Shapes
from xtir.passes.manager.module import IRModule
from xtir.passes.relax.canonicalize_bindings import CanonicalizeBindings
from xtir.passes.relax.dead_code_elimination import DeadCodeElimination
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import relax as R

OLDEST_OPSET = 7
_DEFAULT_DOMAINS = ("", "ai.onnx")
_MOST_LISTED = 40


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in (attribute for attribute in node.attribute if attribute.HasField("g")):
            yield from _nodes(attribute.g)


def _unknown_operators(graph: Any) -> list[str]:
    names = (n.op_type if n.domain in _DEFAULT_DOMAINS else f"{n.domain}.{n.op_type}" for n in _nodes(graph))
    counts = Counter(name for name in names if name not in CONVERTERS)
    return [f"{name} ({count} node{'s' * (count > 1)})" for name, count in sorted(counts.items())]


class _Importer:
    """A node that is not supported is noted, and those that depend on it are skipped."""

    def __init__(self, opset: int, path: str | None) -> None:
        self.opset, self.path, self.shapes = opset, path, Shapes()
        self.values: ChainMap[str, Any] = ChainMap()
        self.skipped: set[str] = set()
        self.unsupported: list[str] = []

    def graph(self, graph: Any) -> list[Any]:
        self.values = self.values.new_child()
        try:
            for tensor in graph.initializer:
                try:
                    self.values[tensor.name] = read_tensor(tensor, self.path)
                except Unsupported as error:
                    self.skip([tensor.name], f"the initializer {tensor.name!r}: {error.message}")
            for number, node in enumerate(graph.node):
                self._node(
                    node,
                    f"node {node.name!r} ({node.op_type})"
                    if node.name
                    else f"node {number} ({node.op_type})",
                )
            if self.skipped.intersection(names := [output.name for output in graph.output]):
                raise Unsupported("")
            return [self._lookup(name) for name in names]
        finally:
            self.values = self.values.parents

    def skip(self, outputs: Sequence[str], reason: str = "") -> None:
        self.skipped.update(filter(None, outputs))
        self.unsupported += [reason] * bool(reason)

    def _lookup(self, name: str) -> Any:
        if name not in self.values:
            raise XtirError(f"nothing before it defines the value {name!r}")
        return self.values[name]

    def _attribute(self, attribute: Any) -> Any:
        import onnx

        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return read_tensor(value, self.path)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _node(self, proto: Any, label: str) -> None:
        converter = CONVERTERS.get(proto.op_type) if proto.domain in _DEFAULT_DOMAINS else None
        if converter is None or self.skipped.intersection(proto.input):
            return self.skip(proto.output)
        place = location(label, 0, 0)
        try:
            with IRBuilder.current().with_source_span(place):
                inputs = [self._lookup(name) if name else None for name in proto.input]
                attributes = {attribute.name: self._attribute(attribute) for attribute in proto.attribute}
                found = converter(
                    Node(proto.op_type, self.opset, inputs, attributes, proto.output, self.shapes, self.graph)
                )
        except Unsupported as error:
            return self.skip(proto.output, error.message and f"{label}: {error.message}")
        except XtirError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # The converters take the types and the lengths of attributes on trust.
            raise XtirError(f"its inputs or its attributes are not valid ({error})", place) from None
        for name, value in zip(proto.output, found if isinstance(found, list) else [found]):
            self.values[name] = value
        return None


def _parameter_type(info: Any, given: Sequence[Any] | None, dtype: str | None, sizes: dict[str, Any]) -> Any:
    """`sizes` has the value of each named dimension, and receives those that get a name here."""
    kind, tensor = info.type.WhichOneof("value"), info.type.tensor_type
    if kind not in ("tensor_type", None):
        raise Unsupported(f"a {kind.removesuffix('_type')} is not supported")
    if given is None and not tensor.HasField("shape"):
        raise XtirError(f"the input {info.name!r} has no rank; give its shape in shape_dict")
    declared = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in tensor.shape.dim
    ]
    if given is not None and tensor.HasField("shape") and len(given) != len(declared):
        raise XtirError(
            f"the input {info.name!r} has {len(declared)} axes, but shape_dict gives it {len(given)}"
        )
    dims: list[Any] = []
    for axis, size in enumerate(declared if given is None else given):
        size = (
            f"{info.name}_dim{axis}"
            if size is None or (isinstance(size, str) and size in ("", "?"))
            else size
        )
        dims.append(sizes.setdefault(size, symbol(size).expr) if isinstance(size, str) else size)
    return R.Tensor(dims, dtype_name(tensor.elem_type) if tensor.elem_type or not dtype else dtype)


def _identifier(name: str) -> str:
    name = re.sub(r"\W", "_", name)
    return name if name.isidentifier() else f"input_{name}"


def _declare_inputs(
    graph: Any,
    importer: _Importer,
    shapes: Mapping[str, Any],
    dtypes: Any,
    fixed: Mapping[str, int],
    sanitize: bool,
) -> None:
    constant = {tensor.name for tensor in graph.initializer}
    inputs = {info.name: info for info in graph.input if info.name not in constant}
    for name in (name for name in shapes if name not in inputs):
        raise XtirError(
            f"the model has no input {name!r}{did_you_mean(name, inputs) or '; it has ' + ', '.join(inputs)}"
        )
    sizes, names = dict[str, Any](), set[str]()
    for key, info in inputs.items():
        dtype = dtypes.get(key) if isinstance(dtypes, Mapping) else dtypes
        names.add(name := fresh_name(_identifier(key) if sanitize else key, names))
        try:
            _parameter_type(info, shapes.get(key), dtype, sizes)
            importer.values[key] = R.arg(
                name, _parameter_type(info, shapes.get(key), dtype, {**sizes, **fixed})
            )
        except Unsupported as error:
            importer.skip([key], f"the input {key!r}: {error.message}")
    for name in (name for name in fixed if name not in sizes):
        raise XtirError(f"the model has no symbolic size {name!r}; it has {', '.join(sizes) or 'none'}")


def _convert(graph: Any, importer: _Importer) -> None:
    try:
        outputs = importer.graph(graph)
    except Unsupported:
        outputs = []
    unknown = _unknown_operators(graph)
    if problems := [f"unsupported operators: {', '.join(unknown)}"] * bool(unknown) + importer.unsupported:
        more = [f"and {len(problems) - _MOST_LISTED} more"] * (len(problems) > _MOST_LISTED)
        raise Unsupported("\n  ".join(["xtir cannot import this model:", *problems[:_MOST_LISTED], *more]))
    R.func_attr({OUTPUT_NAMES: [output.name for output in graph.output]})
    R.func_ret_value(outputs[0] if len(outputs) == 1 else tuple(outputs))


@paused_gc()
def import_model(
    model: Any, shapes: Mapping[str, Any] | None = None, dtypes: Any = None, opset: int | None = None,
    sanitize: bool = False, *, sizes: Mapping[str, int],
) -> IRModule:  # fmt: skip
    """`from_onnx`, with `sizes` for the named dimensions that are to be constants."""
    model, path = read_model(model)
    import onnx.inliner

    versions = [entry.version for entry in model.opset_import if entry.domain in _DEFAULT_DOMAINS]
    version, newest = opset or max(versions, default=OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if version > newest:
        raise XtirError(
            f"the model has opset {version}, and the onnx package knows up to {newest}; upgrade it"
        )
    if version < OLDEST_OPSET:
        raise XtirError(
            f"the model has opset {version}; bring it to {OLDEST_OPSET} with onnx.version_converter"
        )
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
            raise XtirError(f"cannot inline the model's functions: {error}") from None
    importer = _Importer(version, path)
    with IRBuilder() as builder, R.function():
        _declare_inputs(model.graph, importer, shapes or {}, dtypes, sizes, sanitize)
        _convert(model.graph, importer)
    return DeadCodeElimination()(CanonicalizeBindings()(builder.get()))


def from_onnx(
    model: Any,
    shape_dict: Mapping[str, Sequence[int | str]] | None = None,
    dtype_dict: str | Mapping[str, str] | None = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = False,
) -> IRModule:
    """A module whose `main` computes a model, which is given as a `ModelProto` or by its path.

    Named dimensions become symbolic sizes. `shape_dict` replaces the shapes of inputs, and `dtype_dict`
    is for inputs that have no type. The weights become constants.
    """
    if keep_params_in_input:
        raise XtirError("keep_params_in_input is not supported: the weights become constants")
    return import_model(model, shape_dict, dtype_dict, opset, sanitize_input_names, sizes={})
