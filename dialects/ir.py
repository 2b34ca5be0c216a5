"""The `ir` dialect: information about a whole module, and Python values as attributes."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FloatAttr,
    IntegerAttr,
    ModuleOp,
    NoneAttr,
    StringAttr,
    UnitAttr,
    f64,
    i1,
    i64,
)
from xdsl.ir import Attribute, Data, Dialect
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    traits_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target

FORMAT_VERSION = 1
"""The version of the text of xtir's dialects. Text without an `ir.info` op has version 1."""


@irdl_attr_definition
class TargetAttr(Data[Target]):
    """A target, such as `#ir.target<{kind = "llvm", mcpu = "haswell"}>` or `#ir.target<"llvm">`."""

    name = "ir.target"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Target:
        with parser.in_angle_brackets():
            start = parser.pos
            try:
                return Target(from_attribute(parser.parse_attribute()))
            except XtirError as error:
                parser.raise_error(error.message, start)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_attribute(to_attribute(self.data.attrs))


@dataclass(frozen=True)
class GlobalInfo:
    """Something that a module's functions refer to, such as a virtual device."""

    kind: str
    fields: DictionaryAttr

    def __getattr__(self, name: str) -> Any:
        if name == "fields" or name not in self.fields.data:
            raise AttributeError(name)
        return from_attribute(self.fields.data[name])


@irdl_attr_definition
class GlobalInfoAttr(Data[GlobalInfo]):
    """`#ir.global_info<"vdevice" {target = "llvm", vdevice_id = 0, memory_scope = "global"}>`"""

    name = "ir.global_info"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> GlobalInfo:
        with parser.in_angle_brackets():
            return GlobalInfo(
                parser.parse_str_literal(), DictionaryAttr(parser.parse_optional_dictionary_attr_dict())
            )

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{StringAttr(self.data.kind)} {self.data.fields}>")


@irdl_op_definition
class InfoOp(IRDLOperation):
    """The format version of a module's text, the module's attributes, and any lists of global infos.

    ir.info version 1 {producer = "me"} globals {vdevice = [#ir.global_info<"dummy" {}>]}
    """

    name = "ir.info"
    version = prop_def(IntegerAttr)
    global_infos = opt_prop_def(DictionaryAttr)
    traits = traits_def(HasParent(ModuleOp))

    def __init__(self, attributes: Mapping[str, Attribute], version: int = FORMAT_VERSION) -> None:
        super().__init__(properties={"version": IntegerAttr(version, i64)}, attributes=attributes)

    def verify_(self) -> None:
        if not 1 <= (version := self.version.value.data) <= FORMAT_VERSION:
            raise VerifyException(
                f"this text has format version {version}, and this xtir reads up to {FORMAT_VERSION}; "
                "upgrade xtir"
            )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        parser.parse_keyword("version")
        start = parser.pos
        version = parser.parse_integer(allow_negative=False)
        op = cls(parser.parse_optional_attr_dict(), version)
        try:  # at once, since the ops of a later version would not parse
            op.verify_()
        except VerifyException as error:
            parser.raise_error(str(error), start)
        if parser.parse_optional_keyword("globals"):
            op.global_infos = DictionaryAttr(parser.parse_optional_attr_dict())
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(f" version {self.version.value.data}")
        printer.print_op_attributes(self.attributes)
        if self.global_infos is not None:
            printer.print_string(f" globals {self.global_infos}")


def to_attribute(value: Any) -> Attribute:
    """A number, string, target, None, or a list or dict of them, as an attribute."""
    match value:
        case Attribute():
            return value
        case None:
            return UnitAttr()
        case bool():
            return IntegerAttr(int(value), i1)
        case numbers.Integral() if -(1 << 63) <= int(value) < 1 << 63:
            return IntegerAttr(int(value), i64)
        case numbers.Real() if not isinstance(value, numbers.Integral):
            return FloatAttr(float(value), f64)
        case str():
            return StringAttr(value)
        case Target():
            return TargetAttr(value)
        case GlobalInfo():
            return GlobalInfoAttr(value)
        case list() | tuple():
            return ArrayAttr([to_attribute(item) for item in value])
        case Mapping():
            return DictionaryAttr({str(key): to_attribute(item) for key, item in value.items()})
    raise XtirError(f"an attribute is a 64-bit number, a string, a target, a list or a dict, not {value!r}")


def from_attribute(attribute: Attribute) -> Any:
    """The inverse of `to_attribute`; any other attribute comes back as it is."""
    match attribute:
        case UnitAttr() | NoneAttr():
            return None
        case IntegerAttr():
            return bool(attribute.value.data) if attribute.type == i1 else attribute.value.data
        case FloatAttr():
            return attribute.value.data
        case StringAttr() | TargetAttr() | GlobalInfoAttr():
            return attribute.data
        case ArrayAttr():
            return [from_attribute(item) for item in attribute.data]
        case DictionaryAttr():
            return {key: from_attribute(item) for key, item in attribute.data.items()}
    return attribute


IR = Dialect("ir", [InfoOp], [TargetAttr, GlobalInfoAttr])
