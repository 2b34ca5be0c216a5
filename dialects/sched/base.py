"""What all `sched` ops share: their form, their verifier and their syntax."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import IRDLOperation, prop_def, var_operand_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.nodes import new_op
from xtir.dialects.sched import syntax
from xtir.dialects.sched.arguments import PAYLOAD, REQUIRED, Kind, decode, encode, map_leaves, may_accept
from xtir.dialects.support.errors import XtirError, did_you_mean

_MOST_RESULTS = 1 << 16


class SchedOp(IRDLOperation):
    """One step of a schedule. Its operands are the handles among its arguments.

    The syntax is the required arguments in order, then any optional ones as `{name = value}`.
    """

    handles = var_operand_def()
    outputs = var_result_def()
    encoded = prop_def(DictionaryAttr, prop_name="arguments")

    PARAMETERS: ClassVar[dict[str, Kind]] = {}
    RESULT: ClassVar[Attribute | None] = None
    MANY: ClassVar[bool] = False
    """The number of results depends on the arguments or on the program."""
    PURE: ClassVar[bool] = False
    """It leaves the program as it is."""

    @classmethod
    def primitive(cls) -> str:
        """The name of its method: `split` for `sched.split`, and `my_tile` for a plugin's `my.tile`."""
        return cls.name.removeprefix("sched.").replace(".", "_")

    @classmethod
    def _result_types(cls, count: int) -> list[Attribute]:
        if cls.RESULT is None:
            return []
        if cls.MANY:
            return [cls.RESULT] * count
        return [cls.RESULT]

    @classmethod
    def get(cls, arguments: Mapping[str, object], results: int = 0, *, in_script: bool = False) -> Self:
        """The op; `results` counts only for one that has many."""
        cls.check(arguments, in_script)
        given = {
            key: arguments[key]
            for key, kind in cls.PARAMETERS.items()
            if arguments.get(key, kind.default) != kind.default
        }
        attribute, operands = encode(given)
        types = cls._result_types(results)
        return new_op(cls, operands, types, {"arguments": attribute})

    def with_results(self, count: int) -> Self:
        """A copy that has so many results."""
        return new_op(
            type(self), self.operands, self._result_types(count), self.properties, location=self.location
        )

    @classmethod
    def check(cls, arguments: Mapping[str, object], in_script: bool = False) -> None:
        for key in arguments:
            if key not in cls.PARAMETERS:
                raise XtirError(f"there is no parameter {key}{did_you_mean(key, cls.PARAMETERS)}")
        for key, kind in cls.PARAMETERS.items():
            value = arguments.get(key, kind.default)
            if value is REQUIRED:
                raise XtirError(f"{key} must be {kind.description}, but it is missing")
            if not (may_accept(kind, value) if in_script else kind.accepts(value)):
                raise XtirError(f"{key} must be {kind.description}, but it is {map_leaves(value, _describe)}")

    @property
    def arguments(self) -> dict[str, Any]:
        """Every parameter's value, defaults included."""
        given = decode(self.encoded, self.operands)
        return {key: kind.default for key, kind in self.PARAMETERS.items()} | given

    def verify_(self) -> None:
        try:
            self.check(self.arguments, in_script=True)
        except XtirError as error:
            raise VerifyException(error.message) from None
        if list(self.result_types) != self._result_types(len(self.results)):
            if self.RESULT is None:
                raise VerifyException("expected no result")
            raise VerifyException(f"expected results of type {self.RESULT}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, results = syntax.op_head(parser)
        arguments: dict[str, object] = {}
        for key, kind in cls.PARAMETERS.items():
            if kind.default is not REQUIRED:
                continue
            if arguments and kind is PAYLOAD:
                parser.parse_keyword("in")
            elif arguments:
                parser.parse_optional_punctuation(",")
            if kind.variadic:
                arguments[key] = syntax.parse_variadic(parser)
            else:
                arguments[key] = syntax.parse_argument(parser)
        arguments |= syntax.parse_entries(parser) or {}
        try:
            return cls.get(arguments, min(results, _MOST_RESULTS), in_script=True)
        except XtirError as error:
            parser.raise_error(f"{cls.name}: {error.message}", start)

    def print(self, printer: Printer) -> None:
        given = decode(self.encoded, self.operands)
        previous = None
        for key, kind in self.PARAMETERS.items():
            if kind.default is not REQUIRED:
                continue
            value = given.pop(key)
            items = value if kind.variadic and value else [value]
            for item in items:
                printer.print_string(_separator(previous, item, kind))
                syntax.print_argument(printer, item)
                previous = item
        if given:
            printer.print_string(" ")
            syntax.print_argument(printer, given)


def _separator(previous: object, item: object, kind: Kind) -> str:
    if kind is PAYLOAD and previous is not None:
        return " in "
    if isinstance(previous, SSAValue) and isinstance(item, SSAValue):
        return ", "
    return " "


def _describe(value: object) -> object:
    if isinstance(value, SSAValue):
        return f"a {value.type.name.removeprefix('sched.')}"
    return value
