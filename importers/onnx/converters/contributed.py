"""What the converters of ONNX Runtime's own operators, in the domain `com.microsoft`, share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from xtir.importers.onnx.node import CONVERTERS, Converter, Node, Size, Value, converts, unsupported
from xtir.script.ir_builder import relax as R

WINDOW = "auto_pad kernel_shape pads strides dilations"
"""The attributes that convolutions and pools share."""


def contributed(
    *op_types: str, attributes: str = "", inputs: Collection[int] | None = None, outputs: int = 1
) -> Callable[[Converter], Converter]:
    """As `converts`, with the attributes, the inputs and the number of outputs that the converter knows.

    These operators gain more with no new version of their domain, so a node that has others is refused.
    """

    def register(converter: Converter) -> Converter:
        def checked(node: Node) -> Value | list[Value]:
            for name in node.attributes:
                if name not in attributes.split():
                    raise unsupported(f"the attribute {name}")
            for number in range(len(node.inputs)):
                if inputs is not None and number not in inputs and node.has_input(number):
                    raise unsupported(f"input {number}")
            for number in range(outputs, len(node.outputs)):
                if node.has_output(number):
                    raise unsupported(f"output {number}")
            return converter(node)

        converts(*(f"com.microsoft.{op_type}" for op_type in op_types))(checked)
        return converter

    return register


def only_default(node: Node, **defaults: object) -> None:
    """Refuses a node in which one of these attributes has another value."""
    for name, default in defaults.items():
        if node.attr(name, default) != default:
            raise unsupported(f"{name}={node.attr(name)!r}")


def standard(node: Node, op_type: str, inputs: Sequence[Value | None], **attributes: object) -> Value:
    """The first output of an operator of the default domain, with the node's attributes and these."""
    inner = replace(
        node, op_type=op_type, inputs=inputs, attributes=node.attributes | attributes, outputs=["y"]
    )
    result = CONVERTERS[op_type](inner)
    return result[0] if isinstance(result, list) else result


def as_tensor(size: Size) -> Value:
    return R.reshape(R.shape_to_tensor([size]), [])


def with_bias(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias


def channels_first(x: Value) -> Value:
    return R.permute_dims(x, [0, -1, *range(1, x.ty.ndim - 1)])


def channels_last(x: Value) -> Value:
    return R.permute_dims(x, [0, *range(2, x.ty.ndim), 1])
