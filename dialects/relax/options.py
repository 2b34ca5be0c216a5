"""The options of an operator: their kinds, and how an op stores them."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr
from xdsl.ir import Attribute

from xtir.dialects.index import Expr, Var, const
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.relax import sizes
from xtir.dialects.relax.types import SizeType
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError, did_you_mean

OperatorOptions = dict[str, Any]
"""By name. The annotation of the definition's parameter says what each is."""
_MOST_REMEMBERED = 1024


def _integer(value: object) -> int:
    if isinstance(value, Expr):
        value = value.constant
    if not isinstance(value, int | numbers.Integral):
        raise TypeError
    integer = int(value)
    lowest, highest = dtypes.INT64.limits
    if not lowest <= integer <= highest:
        raise TypeError
    return integer


def _truth(value: object) -> bool:
    if not isinstance(value, int | numbers.Integral):
        raise TypeError
    return bool(value)


def _real(value: object) -> float:
    if not isinstance(value, float | numbers.Real):
        raise TypeError
    return float(value)


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return str(value)


def _dim(value: object) -> Expr:
    if isinstance(value, Expr):
        return value
    return const(_integer(value))


def _number(value: object) -> Expr | float:
    if isinstance(value, Expr):
        return value if value.terms else value.offset
    if isinstance(value, numbers.Integral):
        return _integer(value)
    return _real(value)


def _several(convert_one: Callable[[object], Hashable]) -> Callable[[object], Hashable]:
    """Converts a list to a tuple. A single value stands for a list of one."""

    def convert(value: object) -> Hashable:
        if isinstance(value, list | tuple):
            return tuple(map(convert_one, value))
        return (convert_one(value),)

    return convert


def _count_or_dims(value: object) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(_dim, value))
    return _integer(value)


class _Kind(NamedTuple):
    description: str
    convert: Callable[[object], Hashable]
    """Raises `TypeError` for a value of another kind."""


_KINDS = {
    "int": _Kind("an integer", _integer),
    "bool": _Kind("True or False", _truth),
    "float": _Kind("a number", _real),
    "str": _Kind("a string", _string),
    "DType": _Kind("a dtype", dtypes.of_tensors),
    "Number": _Kind("a number", _number),
    "Dim": _Kind("a size", _dim),
    "Ints": _Kind("integers", _several(_integer)),
    "Dims": _Kind("sizes", _several(_dim)),
    "tuple[float, ...]": _Kind("numbers", _several(_real)),
    "int | Dims": _Kind("sizes", _count_or_dims),
}
"""What an option may be, by its annotation in the definition."""


def _converted(parameter: inspect.Parameter, value: object) -> Hashable:
    """`value` in the form that the parameter's annotation names."""
    annotation: str = parameter.annotation
    if value is None and annotation.endswith("None"):
        return None
    if annotation == "DType | None" and value in ("", "void"):
        return None
    kind = _KINDS[annotation.removesuffix(" | None")]
    try:
        return kind.convert(value)
    except TypeError:
        raise XtirError(f"{parameter.name} must be {kind.description}, not {value!r}") from None


class _Float(NamedTuple):
    """A float that is compared by its hexadecimal text."""

    text: str


def exact(value: Hashable) -> Hashable:
    """A key in which 0, 0.0 and -0.0 differ, and a NaN equals itself."""
    if isinstance(value, tuple):
        return tuple([exact(item) for item in value])
    if isinstance(value, float):
        return _Float(value.hex())
    return value


def _encoded(value: Hashable) -> Attribute:
    """The attribute for the `exact` key of an option."""
    if isinstance(value, _Float):
        return to_attribute(float.fromhex(value.text))
    if isinstance(value, tuple):
        return ArrayAttr([_encoded(item) for item in value])
    if isinstance(value, Expr):
        if value.terms:
            return SizeType(value)
        return to_attribute(value.offset)
    if isinstance(value, dtypes.DType):
        return to_attribute(value.name)
    return to_attribute(value)


def _decoded(attribute: Attribute) -> object:
    if isinstance(attribute, ArrayAttr):
        return [_decoded(item) for item in attribute.data]
    if isinstance(attribute, SizeType):
        return attribute.data
    return from_attribute(attribute)


def decoded(attributes: Mapping[str, Attribute]) -> OperatorOptions:
    """The attributes as Python values, not yet checked."""
    return {key: _decoded(value) for key, value in attributes.items()}


def sizes_in(stored: DictionaryAttr) -> list[Expr]:
    """The symbolic sizes among an op's options."""
    found: list[Expr] = []
    for attribute in stored.data.values():
        if isinstance(attribute, SizeType):
            found.append(attribute.data)
        elif isinstance(attribute, ArrayAttr):
            found += [item.data for item in attribute.data if isinstance(item, SizeType)]
    return found


def substituted(options: OperatorOptions, mapping: Mapping[Var, Expr]) -> OperatorOptions:
    """The options for other values of the sizes."""

    def replaced(value: object) -> object:
        if isinstance(value, list | tuple):
            return tuple(map(replaced, value))
        if isinstance(value, Expr):
            return sizes.simplified(value.substitute(mapping))
        return value

    return {key: replaced(value) for key, value in options.items()}


class OptionTable:
    """The options of one operator. An op stores those that differ from their defaults."""

    def __init__(self, parameters: Mapping[str, inspect.Parameter]) -> None:
        self.parameters = parameters
        self.defaults: OperatorOptions = {}
        for key, parameter in parameters.items():
            if parameter.default is not parameter.empty:
                self.defaults[key] = _converted(parameter, parameter.default)

    def checked(self, given: Mapping[str, object]) -> OperatorOptions:
        """Every option, in the form that the definition takes."""
        for key in given:
            if key not in self.parameters:
                raise XtirError(f"there is no option {key}{did_you_mean(key, self.parameters)}")
        options: OperatorOptions = {}
        for key, parameter in self.parameters.items():
            if key in given:
                options[key] = _converted(parameter, given[key])
            elif key in self.defaults:
                options[key] = self.defaults[key]
            else:
                raise XtirError(f"the option {key} is missing")
        return options

    def stored(self, options: OperatorOptions) -> DictionaryAttr:
        """The attribute that an op keeps for its checked options."""
        values = [exact(options[key]) for key in self.parameters]
        return _stored(self, tuple(values))

    def loaded(self, stored: DictionaryAttr) -> OperatorOptions:
        """Every option of an op, in a new dict."""
        return dict(_loaded(self, stored))


@lru_cache(maxsize=_MOST_REMEMBERED)
def _stored(table: OptionTable, values: tuple[Hashable, ...]) -> DictionaryAttr:
    attributes: dict[str, Attribute] = {}
    for key, value in zip(table.parameters, values):
        is_default = key in table.defaults and value == exact(table.defaults[key])
        if not is_default:
            attributes[key] = _encoded(value)
    return DictionaryAttr(attributes)


@lru_cache(maxsize=_MOST_REMEMBERED)
def _loaded(table: OptionTable, stored: DictionaryAttr) -> OperatorOptions:
    return table.checked(decoded(stored.data))
