"""One node of a model as its converter sees it, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from xtir.dialects.index import Expr
from xtir.dialects.relax import sizes
from xtir.dialects.signature.variants import FIX_SHAPES as FIX_SHAPES
from xtir.dialects.signature.variants import FIX_VALUES
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.importers.common.late_sizes import LateSizes
from xtir.importers.common.shapes import Shapes, expect, is_symbolic, sources_of
from xtir.importers.common.shapes import shape as shape
from xtir.script.ir_builder.relax.expr import Expr as RelaxExpr
from xtir.script.ir_builder.relax.frames import value_of

Value = RelaxExpr
"""A tensor of the model, as a variable or a constant of the Relax builder."""
Size = Expr | int
OptionT = TypeVar("OptionT")

DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
    27: "float6_e2m3fn",
    28: "float6_e3m2fn",
}
"""By their numbers in `TensorProto.DataType`."""
_REQUIRED = object()


class Unsupported(XtirError):
    """The model is valid, but uses something that xtir does not have."""


class NeedsVariant(Exception):
    """Something must be known now that follows from the elements of some `inputs`, or else from shapes."""

    def __init__(self, what: str, inputs: Sequence[str] = ()) -> None:
        self.inputs = inputs
        if inputs:
            super().__init__(f"{what} depends on the values of {', '.join(inputs)}; {FIX_VALUES}")
        else:
            super().__init__(f"{what} depends on the shapes of the inputs; {FIX_SHAPES}")


def dtype_name(number: int) -> str:
    """xtir's name for a `TensorProto.DataType`."""
    if number in DTYPES:
        return DTYPES[number]

    from onnx import TensorProto

    name = str(number)
    if number in TensorProto.DataType.values():
        name = TensorProto.DataType.Name(number)
    raise Unsupported(f"the element type {name} is not supported")


@dataclass
class Node:
    """`node[1]` is its second input. An attribute has whatever type the model gave it."""

    op_type: str
    opset: int
    inputs: Sequence[Value | None]
    """An input that is left out is None."""
    attributes: dict[str, Any]
    outputs: Sequence[str]
    shapes: Shapes
    late: LateSizes
    subgraph: Callable[..., list[Any]]
    """Emits a graph that is an attribute, on the inputs that follow it, and gives its outputs."""

    def __getitem__(self, number: int) -> Value:
        value = self.optional(number)
        if value is None:
            raise XtirError(f"input {number} is missing")
        return value

    def optional(self, number: int) -> Value | None:
        """An input, or None if it is left out."""
        if number >= len(self.inputs):
            return None
        return self.inputs[number]

    def has_input(self, number: int) -> bool:
        return self.optional(number) is not None

    def has_output(self, number: int) -> bool:
        return number < len(self.outputs) and bool(self.outputs[number])

    @property
    def x(self) -> Value:
        """The first input."""
        return self[0]

    def attr(self, name: str, default: object = _REQUIRED) -> Any:
        if name not in self.attributes and default is _REQUIRED:
            raise XtirError(f"the attribute {name} is missing")
        return self.attributes.get(name, default)

    def axis(self, default: int) -> int:
        """The attribute `axis`, counted from the front of the first input."""
        axis = self.attr("axis", default)
        rank = self.x.ty.ndim
        if not -rank <= axis < rank:
            raise XtirError(f"there is no axis {axis} among {rank}")
        return axis % rank

    def dtype(self, name: str, default: str) -> str:
        """The element type that an attribute gives, where 0 means none."""
        number = self.attr(name, 0)
        if not number:
            return default
        return dtype_name(number)

    def choice(self, name: str, default: str, options: Mapping[str, OptionT]) -> OptionT:
        """The option that an attribute names."""
        chosen = self.attr(name, default)
        if chosen not in options:
            raise Unsupported(f"{name}={chosen!r} is not supported")
        return options[chosen]

    def known(self, number: int) -> np.ndarray | None:
        """The elements of an input, as numbers and sizes; or None if they are known only at run time."""
        return self.shapes.values(value_of(self[number]))

    def constants(self, number: int, name: str, default: object = _REQUIRED) -> Any:
        """The elements of an input, as numbers. If a call decides them, that variant is compiled then.

        Older opsets have it as the attribute `name`.
        """
        if not self.has_input(number):
            return self.attr(name, default)
        elements = self.known(number)
        if elements is None or is_symbolic(elements):
            raise self.needs_variant(number, name)
        return elements.reshape(-1).tolist()

    def needs_variant(self, number: int, name: str) -> NeedsVariant:
        parameters, _ = sources_of(value_of(self[number]))
        return NeedsVariant(name, sorted(map(name_of, parameters)))

    def values(self, number: int, name: str, default: object = _REQUIRED) -> Any:
        """As `constants`, but an integer may be a symbolic size, also one that the running model finds."""
        if not self.has_input(number):
            return self.attr(name, default)
        elements = self.known(number)
        if elements is None:
            if any(extent.terms for extent in shape(self[number])):
                raise NeedsVariant(f"the length of {name}")
            elements = self.late.values(value_of(self[number]))
        if elements is None:
            raise self.needs_variant(number, name)
        return elements.reshape(-1).tolist()

    def extents(self, number: int, name: str) -> list[Size]:
        """As `values`, for sizes that must not be negative."""
        found: list[Size] = []
        for size in self.values(number, name):
            if isinstance(size, Expr) and not sizes.holds(size):
                expect(size, f"{name} must not be negative")
                size = self.late.at_least_zero(size)
            found.append(size)
        return found

    def scalar(self, number: int, name: str, default: object = _REQUIRED) -> Any:
        """The one element of what `values` gives."""
        values = self.values(number, name, default)
        if not isinstance(values, list):
            return values
        if len(values) != 1:
            raise XtirError(f"{name} must have one element, not {len(values)}")
        return values[0]


def unsupported(what: str) -> Unsupported:
    """The error for a feature of an operator that xtir lacks."""
    return Unsupported(f"{what} is not supported")


Converter = Callable[[Node], Value | list[Value]]
CONVERTERS: dict[str, Converter] = {}
"""By the name of the ONNX operator. Each gives a value, or a list with one for each output."""


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    """Registers the decorated function as the converter of some operators: "Relu", or "com.example.Mine"."""

    def register(converter: Converter) -> Converter:
        for op_type in op_types:
            CONVERTERS[op_type] = converter
        return converter

    return register
