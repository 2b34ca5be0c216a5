"""One node of a model as its converter sees it, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xtir.dialects.index import Expr
from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.shapes import Shapes
from xtir.script.ir_builder.relax.frames import value_of
from xtir.script.ir_builder.sizes import to_size

DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16",
}  # fmt: skip
"""By their numbers in `TensorProto.DataType`."""
_REQUIRED: Any = object()


class Unsupported(XtirError):
    """The model is valid, but uses something that xtir does not have."""


def dtype_name(number: int) -> str:
    if number not in DTYPES:
        from onnx import TensorProto

        known = number in TensorProto.DataType.values()
        raise Unsupported(
            f"the element type {TensorProto.DataType.Name(number) if known else number} is not supported"
        )
    return DTYPES[number]


def shape(value: Any) -> list[Expr]:
    return [to_size(size) for size in value.ty.shape]


@dataclass
class Node:
    op_type: str
    opset: int
    inputs: Sequence[Any]
    """An input that is left out is None."""
    attributes: dict[str, Any]
    outputs: Sequence[str]
    shapes: Shapes
    subgraph: Callable[[Any], list[Any]]
    """Emits a graph that is an attribute, and gives its outputs."""

    def __getitem__(self, number: int) -> Any:
        if (found := self.optional(number)) is None:
            raise XtirError(f"input {number} is missing")
        return found

    def optional(self, number: int) -> Any:
        return self.inputs[number] if number < len(self.inputs) else None

    @property
    def x(self) -> Any:
        return self[0]

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        if name not in self.attributes and default is _REQUIRED:
            raise XtirError(f"the attribute {name} is missing")
        return self.attributes.get(name, default)

    def axis(self, default: Any = _REQUIRED) -> int:
        """The attribute `axis`, counted from the front of the first input."""
        axis, rank = self.attr("axis", default), self.x.ty.ndim
        if not -rank <= axis < rank:
            raise XtirError(f"there is no axis {axis} among {rank}")
        return axis % rank

    def values(self, number: int, name: str, default: Any = _REQUIRED) -> Any:
        """The elements of an input that must be known now. Older opsets have it as an attribute."""
        if self.optional(number) is None:
            return self.attr(name, default)
        if (found := self.shapes.values(value_of(self[number]))) is None:
            if self.shapes.follows_from_sizes(value_of(self[number])):
                raise Unsupported(
                    f"{name} is computed from symbolic sizes in a way that xtir cannot follow exactly; "
                    "fix the shapes with shape_dict"
                )
            raise Unsupported(
                f"{name} must follow from constants and from the shapes of the inputs, not from data"
            )
        return found.reshape(-1).tolist()

    def scalar(self, number: int, name: str, default: Any = _REQUIRED) -> Any:
        found = self.values(number, name, default)
        if isinstance(found, list) and len(found) != 1:
            raise XtirError(f"{name} must have one element, not {len(found)}")
        return found[0] if isinstance(found, list) else found

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])

    def choice(self, name: str, default: str, options: dict[str, Any]) -> Any:
        if (value := self.attr(name, default)) not in options:
            raise Unsupported(f"{name}={value!r} is not supported")
        return options[value]

    @staticmethod
    def refuse(condition: object, what: str) -> None:
        if condition:
            raise Unsupported(f"{what} is not supported")


Converter = Callable[[Node], Any]
CONVERTERS: dict[str, Converter] = {}
"""By the name of the ONNX operator. Each gives a value, or a list with one for each output."""


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register
