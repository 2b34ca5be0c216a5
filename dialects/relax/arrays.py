"""The values of constants. An attribute refers to its array, so passes never copy a weight."""

from __future__ import annotations

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from xtir.dialects.relax import sizes
from xtir.dialects.relax.types import TensorType, parse_dtype
from xtir.dialects.support import dtypes
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.dtypes import aligned_empty
from xtir.dialects.support.errors import XtirError

MOST_SPELLED = 256
"""A longer constant is printed only if it was read from text."""


class Array:
    """Values that never change. `values` is None if the text that it came from left them out."""

    def __init__(self, type: TensorType, values: NDArray[Any] | None, spelled: bool = False) -> None:
        self.type = type
        self.values = values
        self.count = math.prod(size.offset for size in type.shape)
        self.spelled = values is not None and (spelled or self.count <= MOST_SPELLED)
        if values is not None:
            values.flags.writeable = False

    @staticmethod
    def copy_of(source: NDArray[Any], spelled: bool = False) -> Array:
        dtype = dtypes.of_tensors(source.dtype.name)
        values = aligned_empty(source.shape, dtype)
        values[...] = source
        return Array(TensorType.of(source.shape, dtype), values, spelled)

    def require(self) -> NDArray[Any]:
        if self.values is None:
            raise XtirError("the values of this constant were left out of the text that it was read from")
        return self.values

    def raw(self) -> memoryview:
        return self.require().reshape(-1).view("uint8").data

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.raw()).digest()

    def __eq__(self, other: object) -> bool:
        """Long arrays are equal only to themselves, so that no pass reads through the weights."""
        if not isinstance(other, Array) or not (self.spelled and other.spelled):
            return self is other
        return self.type == other.type and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest) if self.spelled else id(self)


def _parse_number(parser: AttrParser) -> float:
    truth = parser.parse_optional_boolean()
    if truth is not None:
        return int(truth)
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    word = parser.parse_optional_keyword("inf") or parser.parse_optional_keyword("nan")
    return sign * (float(word) if word else parser.parse_number())


def _parse_values(parser: AttrParser, type: TensorType, start: int) -> NDArray[Any]:
    shape = [size.offset for size in type.shape]
    numbers = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: _parse_number(parser))
    if len(numbers) != math.prod(shape):
        parser.raise_error(f"{len(numbers)} values are given for {math.prod(shape)} elements", start)
    dtype = type.dtype.in_kernels
    if not dtype.is_float:
        low, high = dtype.limits
        for number in numbers:
            if not isinstance(number, int) or not low <= number <= high:
                parser.raise_error(f"{number} is not a value of {type.dtype}", start)
    with np.errstate(over="ignore"):
        return np.array(numbers, dtype.numpy).view(type.dtype.numpy).reshape(shape)


def _spelled(number: float) -> str:
    """MLIR needs a point in front of an exponent."""
    text = repr(number).lower()
    if isinstance(number, float) and "." not in text:
        return text.replace("e", ".0e")
    return text


@irdl_attr_definition
class ArrayAttr(Data[Array]):
    """`#relax.array<[2], f32, [1.5, -inf]>`, with the values in row-major order or else `omitted`.

    Those of a stored type are given by their codes.
    """

    name = "relax.array"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Array:
        with parser.in_angle_brackets():
            start = parser.pos
            shape = sizes.parse_sizes(parser)
            parser.parse_punctuation(",")
            type = TensorType.of(shape, parse_dtype(parser))
            parser.parse_punctuation(",")
            if any(size.terms for size in shape):
                parser.raise_error("the shape of a constant cannot be symbolic", start)
            if parser.parse_optional_keyword("omitted"):
                return Array(type, None)
            return Array.copy_of(_parse_values(parser, type, start), spelled=True)

    def print_parameter(self, printer: Printer) -> None:
        array = self.data
        values = "omitted"
        if array.spelled:
            numbers = array.require().view(array.type.dtype.in_kernels.numpy).reshape(-1).tolist()
            values = f"[{', '.join(map(_spelled, numbers))}]"
        with printer.in_angle_brackets():
            sizes.print_sizes(printer, array.type.shape)
            printer.print_string(f", {array.type.dtype.spelling}, {values}")
