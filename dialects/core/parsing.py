"""Parses MLIR text into ops that know their place in the source."""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import UNKNOWN_LOC, FileLineColLoc, ModuleOp
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.parser import Parser, ParserState
from xdsl.universe import Universe
from xdsl.utils.exceptions import DiagnosticException, ParseError, VerifyException
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from xtir.dialects import get_all_dialects
from xtir.dialects.support.errors import XtirError, location, remember_source

T = TypeVar("T")


class _Lexer(MLIRLexer):
    # xDSL's pattern takes exponential time on a string that is not closed. This one never backtracks.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        """xDSL prints a string as escaped UTF-8, but reads it back as bytes unless it is ASCII."""
        token = super()._lex_string_literal(start_pos)
        if token.kind is MLIRTokenKind.STRING_LIT:
            return token
        try:
            StringLiteral.from_span(token.span).bytes_contents.decode()
        except UnicodeDecodeError:
            return token
        return MLIRToken(MLIRTokenKind.STRING_LIT, token.span)


_MORE_SYNTAX = {
    "memref": "xtir.dialects.core.upstream_syntax",
    "scf": "xtir.dialects.core.upstream_syntax",
    "linalg": "xtir.dialects.kernels.linalg_syntax",
    "transform": "xtir.dialects.sched.scripts",
}
"""For a dialect of upstream's, the module with the ops and the syntax that xDSL lacks."""


@cache
def _read_by(name: str, parse: Callable[[Parser], Operation]) -> type[Operation]:
    """What xDSL's parser takes for the class of an op that `parse` reads."""
    return type(name, (Operation,), {"name": name, "parse": staticmethod(parse)})


class _LocatingParser(Parser):
    def __init__(self, context: Context, text: str, filename: str) -> None:
        super().__init__(context, "", filename)
        self._parser_state = ParserState(_Lexer(Input(text, filename)))
        self.filename = filename
        self.line_starts = _line_starts(text)

    def _get_op_by_name(self, name: str) -> type[Operation]:
        home = _MORE_SYNTAX.get(name.partition(".")[0])
        if home is not None:
            module = import_module(home)
            is_generic = self.lexer.input.content[self.pos - 1 : self.pos + 1] == '"('
            if name in module.SYNTAX and not is_generic:
                return _read_by(name, module.SYNTAX[name])
            if name in getattr(module, "OPS", ()):
                return module.OPS[name]
        try:
            return super()._get_op_by_name(name)
        except ParseError as error:  # it points at what follows the name, which may be on a later line
            self.raise_error(error.msg, max(self.lexer.input.content.rfind(name, 0, self.pos), 0))

    def parse_operation(self) -> Operation:
        start = self.pos
        try:
            op = super().parse_operation()
            if op.dialect_name() == "linalg":
                from xtir.dialects.kernels.linalg import correct_body  # which loads that dialect

                correct_body(op)
        except VerifyException as error:  # the parser has read on to the next op by now
            self.raise_error(str(error), start)
        except XtirError as error:
            self.raise_error(error.message, start)
        except (LookupError, AssertionError, AttributeError, TypeError, NotImplementedError) as error:
            self.raise_error(f"this op is malformed ({str(error) or type(error).__name__})", start)
        if op.location == UNKNOWN_LOC:
            op.location = _place(self.filename, self.line_starts, start)
        return op


def _line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in re.finditer("\n", text))]


def _place(filename: str, line_starts: list[int], offset: int) -> FileLineColLoc:
    line = bisect.bisect_right(line_starts, offset)
    return location(filename, line, offset - line_starts[line - 1] + 1)


@cache
def _dialects() -> dict[str, Callable[[], Dialect]]:
    return Universe.get_multiverse().all_dialects | get_all_dialects()


def default_context() -> Context:
    """A context that loads the dialects of xDSL, of xtir and of any other installed package on demand."""
    context = Context()
    for name, factory in _dialects().items():
        context.register_dialect(name, factory)
    return context


def parse_mlir(text: str, filename: str = "<string>", context: Context | None = None) -> ModuleOp:
    """The module in `text`, not yet verified. Any fault is an `XtirError` with its position."""
    remember_source(filename, text)
    if not text.strip():
        raise XtirError("the text is empty", location(filename, 1, 1))
    return _parse(context or default_context(), text, filename, Parser.parse_module)


def parse_attribute(text: str, filename: str = "<string>", context: Context | None = None) -> Attribute:
    return _parse(context or default_context(), text, filename, Parser.parse_attribute)


def _parse(context: Context, text: str, filename: str, rule: Callable[[Parser], T]) -> T:
    try:
        parser = _LocatingParser(context, text, filename)
        try:
            return rule(parser)
        except RecursionError:
            parser.raise_error("the text is nested too deeply", parser.pos)
        except ParseError:
            raise
        except (DiagnosticException, ValueError, OverflowError) as error:  # from an attribute's own checks
            parser.raise_error(str(error), parser.pos)
    except ParseError as error:
        raise XtirError(error.msg, _place(filename, _line_starts(text), error.span.start)) from None
