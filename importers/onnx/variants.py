"""Chooses the variant of a model for a call that the model's own import cannot serve."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from xtir.dialects.signature.variants import Arguments, Inputs, Variant, shape_of, values_of
from xtir.importers.onnx.inputs import Dimension, Input
from xtir.importers.onnx.node import NeedsVariant, Unsupported
from xtir.passes.manager.module import IRModule

_MOST_VALUES = 64
"""The elements of an input that a variant may be for."""


def usual_variant(inputs: Mapping[str, Input]) -> Variant:
    """As the model declares its inputs. One of unknown rank has no axes."""
    return Variant({name: own.shape or [] for name, own in inputs.items() if not own.has_default})


def _with_fewer_sizes(variant: Variant, arguments: Arguments) -> Variant | None:
    """The sizes that are 0 or 1 become constants, or else all of them."""
    for largest in (1, math.inf):
        shapes: dict[str, list[Dimension]] = {}
        for name, shape in variant.shapes.items():
            found = shape_of(arguments[name])
            shapes[name] = [extent if extent <= largest else own for own, extent in zip(shape, found)]
        if shapes != variant.shapes:
            return Variant(shapes, variant.values)
    return None


class ModelVariants:
    """`imported` gives the module of a variant, or raises `NeedsVariant`."""

    def __init__(self, inputs: Mapping[str, Input], imported: Callable[[Variant], IRModule]) -> None:
        self._declared = inputs
        self._imported = imported
        self.usual: Variant | None = usual_variant(inputs)
        """None if that cannot be imported."""
        optional = [name for name, own in inputs.items() if own.has_default]
        self.inputs = Inputs(list(self.usual.shapes), optional)

    def _most_general(self, arguments: Arguments) -> Variant | None:
        """A name that the call has for different sizes is split. None if an extent or a rank is wrong."""
        shapes: dict[str, list[Dimension]] = {}
        seen: dict[str, list[int]] = {}
        for name, own in self._declared.items():
            if name not in arguments:
                continue
            found = shape_of(arguments[name])
            declared = [f"{name}_dim{axis}" for axis in range(len(found))] if own.shape is None else own.shape
            if len(declared) != len(found):
                return None
            shapes[name] = []
            for dimension, extent in zip(declared, found):
                if isinstance(dimension, str):
                    extents = seen.setdefault(dimension, [])
                    if extent not in extents:
                        extents.append(extent)
                    dimension += "'" * extents.index(extent)
                elif dimension != extent:
                    return None
                shapes[name].append(dimension)
        return Variant(shapes)

    def variant_for(
        self, arguments: Arguments, failed: Variant | None, asks_for_shapes: bool
    ) -> tuple[Variant, IRModule] | None:
        variant = failed or self._most_general(arguments)
        if variant is not None and (failed is not None or variant == self.usual):
            variant = _with_fewer_sizes(variant, arguments) if asks_for_shapes else None
        while variant is not None:
            try:
                return variant, self._imported(variant)
            except NeedsVariant as need:
                variant = self._narrowed(variant, arguments, need)
        return None

    def _narrowed(self, variant: Variant, arguments: Arguments, need: NeedsVariant) -> Variant:
        shapes = {
            name: list[Dimension](shape_of(arguments[name])) for name in need.inputs if name in arguments
        }
        if shapes and all(math.prod(map(int, shape)) <= _MOST_VALUES for shape in shapes.values()):
            values = {name: values_of(arguments[name]) for name in shapes}
            return Variant(variant.shapes | shapes, variant.values | values)
        narrower = None if need.inputs else _with_fewer_sizes(variant, arguments)
        if narrower is None:
            problem = str(need).rpartition("; ")[0]
            raise Unsupported(
                f"{problem}; it must follow from shapes, or from inputs of up to {_MOST_VALUES} elements"
            )
        return narrower
