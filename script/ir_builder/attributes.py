"""Turns what a program writes as an attribute or an annotation into plain values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xdsl.ir import Attribute, SSAValue

from xtir.dialects.ir import to_attribute
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.names import name_of


def plain(value: Any) -> Any:
    """`value` with constant expressions, such as `T.bool(True)`, turned into Python numbers."""
    if hasattr(value, "as_constant"):
        return value.as_constant()
    if isinstance(getattr(value, "value", None), SSAValue):
        return name_of(value.value)  # TVM's operators list buffers in "layout_free_placeholders"
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def annotations_of(values: Mapping[str, object] | None) -> dict[str, Attribute]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise ScriptError("annotations are given as a dict")
    return {str(key): to_attribute(plain(value)) for key, value in values.items()}
