"""Variants of a function, for the calls that one compile cannot serve. docs/onnx.md describes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xtir.dialects.signature.arrays import source_of_copy

FIX_SHAPES = "fix the shapes with shape_dict"
"""Ends the message of each check that a variant for the call's shapes would not need."""
FIX_VALUES = "make it an initializer, or call what xtir.compile makes of from_onnx's own result"
"""The same, for a variant for the values of some inputs."""
Arguments = Mapping[str, object]
"""Those of a call, by their names."""


def shape_of(argument: Any) -> tuple[int, ...]:
    return tuple(argument.shape) if hasattr(argument, "shape") else source_of_copy(argument).shape


def values_of(argument: object) -> list[Any]:
    return source_of_copy(argument).reshape(-1).tolist()


class Inputs(NamedTuple):
    required: Sequence[str]
    optional: Sequence[str]
    """Those that have defaults, and are given by name."""

    def named(self, arguments: Sequence[object], named: Arguments) -> Arguments | None:
        """None if no variant could take the call."""
        given = dict(zip(self.required, arguments)) | dict(named)
        if len(given) != len(arguments) + len(named):
            return None
        return given if set(self.required) <= given.keys() <= {*self.required, *self.optional} else None


@dataclass
class Variant:
    """The calls that it is for."""

    shapes: dict[str, list[int | str]]
    """Of each input. Extents that have one name are equal."""
    values: dict[str, list[Any]] = field(default_factory=dict)
    """The elements of those that have become constants."""

    def fits(self, arguments: Arguments) -> bool:
        if arguments.keys() != self.shapes.keys():
            return False
        sizes: dict[str, int] = {}
        for name, wanted in self.shapes.items():
            found = shape_of(arguments[name])
            if len(found) != len(wanted):
                return False
            for own, extent in zip(wanted, found):
                if extent != (sizes.setdefault(own, extent) if isinstance(own, str) else own):
                    return False
        pairs = ((values_of(arguments[name]), own) for name, own in self.values.items())
        return all(np.array_equal(found, own, equal_nan=True) for found, own in pairs)
