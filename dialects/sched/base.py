"""What all `sched` ops share: their form, their verifier and their syntax."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import IRDLOperation, prop_def, var_operand_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.errors import XtirError, did_you_mean
from xtir.dialects.sched import arguments as kinds
from xtir.dialects.sched.arguments import PAYLOAD, REQUIRED, Kind

_NAMES = re.compile(r"(?:%[\w$.-]+(?::\d+)?\s*,\s*)*%[\w$.-]+(?::\d+)?\s*=\s*$")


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
    def get(cls, arguments: Mapping[str, Any], results: int = 0) -> Self:
        """The op; `results` counts only for one that has many."""
        cls.check(arguments)
        given = {
            key: arguments[key]
            for key, kind in cls.PARAMETERS.items()
            if arguments.get(key, kind.default) != kind.default
        }
        attribute, operands = kinds.encode(given)
        types = [] if cls.RESULT is None else [cls.RESULT] * (results if cls.MANY else 1)
        return cls.create(operands=operands, result_types=types, properties={"arguments": attribute})

    @classmethod
    def check(cls, arguments: Mapping[str, Any]) -> None:
        for key in (key for key in arguments if key not in cls.PARAMETERS):
            raise XtirError(f"there is no parameter {key}{did_you_mean(key, cls.PARAMETERS)}")
        for key, kind in cls.PARAMETERS.items():
            if not kind.accepts(value := arguments.get(key, kind.default)):
                found = (
                    "it is missing" if value is REQUIRED else f"it is {kinds.map_leaves(value, _describe)}"
                )
                raise XtirError(f"{key} must be {kind.description}, but {found}")

    @property
    def arguments(self) -> dict[str, Any]:
        """Every parameter's value, defaults included."""
        given = kinds.decode(self.encoded, self.operands)
        return {key: kind.default for key, kind in self.PARAMETERS.items()} | given

    def verify_(self) -> None:
        try:
            self.check(self.arguments)
        except XtirError as error:
            raise VerifyException(error.message) from None
        counted = self.MANY or len(self.results) == (self.RESULT is not None)
        if not counted or any(type != self.RESULT for type in self.result_types):
            raise VerifyException(
                f"expected {'no result' if self.RESULT is None else f'results of type {self.RESULT}'}"
            )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        # xDSL does not tell an op how many results it is given, so they are read from the text before it.
        source = parser.lexer.input.content
        start = source.rfind(cls.name, 0, parser.pos)
        names = _NAMES.search(source, max(start - 2000, 0), start) if cls.MANY else None
        count = sum(int(n or 1) for n in re.findall(r"%[\w$.-]+(?::(\d+))?", names[0])) if names else 0
        arguments: dict[str, Any] = {}
        for key, kind in cls.PARAMETERS.items():
            if kind.default is REQUIRED:
                if kind is PAYLOAD and arguments:
                    parser.parse_keyword("in")
                elif arguments:
                    parser.parse_optional_punctuation(",")
                arguments[key] = kinds.parse_argument(parser)
                if kind.variadic and not isinstance(arguments[key], list):
                    arguments[key] = [arguments[key]]
                    while parser.parse_optional_punctuation(","):
                        arguments[key].append(kinds.parse_argument(parser))
        try:
            return cls.get(arguments | (kinds.parse_entries(parser) or {}), min(count, 1 << 16))
        except XtirError as error:
            parser.raise_error(f"{cls.name}: {error.message}", start)

    def print(self, printer: Printer) -> None:
        given, previous = kinds.decode(self.encoded, self.operands), None
        for key, kind in self.PARAMETERS.items():
            if kind.default is REQUIRED:
                value = given.pop(key)
                for item in value if kind.variadic and value else [value]:
                    after_handle = isinstance(previous, SSAValue) and isinstance(item, SSAValue)
                    printer.print_string(
                        " in " if kind is PAYLOAD and previous is not None else ", " if after_handle else " "
                    )
                    kinds.print_argument(printer, previous := item)
        if given:
            printer.print_string(" ")
            kinds.print_argument(printer, given)


def _describe(value: Any) -> Any:
    return f"a {value.type.name.removeprefix('sched.')}" if isinstance(value, SSAValue) else value
