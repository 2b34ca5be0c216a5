"""Builds modules."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xtir.dialects.errors import ScriptError
from xtir.dialects.ir import to_attribute
from xtir.script.ir_builder.base import IRBuilder, IRBuilderFrame
from xtir.script.module import IRModule

__all__ = ["ir_module", "meta_var", "module_attrs"]


class IRModuleFrame(IRBuilderFrame):
    def __init__(self) -> None:
        super().__init__()
        self.module = IRModule()

    def close(self, builder: IRBuilder) -> None:
        builder.result = self.module


def ir_module() -> IRModuleFrame:
    """A frame that collects the functions built inside it."""
    return IRModuleFrame()


def module_attrs(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the module."""
    if not IRBuilder.is_in_scope():
        return  # Python is running the body of an @I.ir_module class, which the parser reads afterwards
    if (frame := IRBuilder.current().find(IRModuleFrame)) is None:
        raise ScriptError("I.module_attrs must be used in a module")
    to_attribute(attrs)
    frame.module.attrs.update(attrs)


@dataclass
class meta_var:
    """Assigning `T.meta_var(value)` gives a name to the Python value itself, and emits nothing."""

    value: Any
