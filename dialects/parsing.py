"""Parses MLIR text into ops that know their place in the source."""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable
from functools import cache

from xdsl.context import Context
from xdsl.dialects.builtin import UNKNOWN_LOC, FileLineColLoc, ModuleOp
from xdsl.ir import Dialect, Operation
from xdsl.parser import Parser
from xdsl.universe import Universe
from xdsl.utils.exceptions import DiagnosticException, ParseError, VerifyException
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from xtir.dialects import get_all_dialects
from xtir.dialects.errors import XtirError, location, remember_source

# xDSL's pattern takes exponential time on a string that is not closed. This one never backtracks.
MLIRLexer._unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')
_lex_string_literal = MLIRLexer._lex_string_literal


def _lex_utf8_literal(self: MLIRLexer, start_pos: int) -> MLIRToken:
    """xDSL prints a string as escaped UTF-8, but reads it back as bytes unless it is ASCII."""
    token = _lex_string_literal(self, start_pos)
    if token.kind is MLIRTokenKind.STRING_LIT:
        return token
    try:
        StringLiteral.from_span(token.span).bytes_contents.decode()
    except UnicodeDecodeError:
        return token
    return MLIRToken(MLIRTokenKind.STRING_LIT, token.span)


MLIRLexer._lex_string_literal = _lex_utf8_literal


class _LocatingParser(Parser):
    def __init__(self, context: Context, text: str, filename: str) -> None:
        self.filename = filename
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        super().__init__(context, text, filename)

    def parse_operation(self) -> Operation:
        start = self.pos
        try:
            op = super().parse_operation()
            if op.dialect_name() == "linalg":
                from xtir.dialects.linalg import correct_body  # which loads that dialect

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
    parser = _LocatingParser.__new__(_LocatingParser)
    try:
        parser.__init__(context or default_context(), text, filename)
        return parser.parse_module()
    except ParseError as error:
        message, offset = error.msg, error.span.start
    except RecursionError:
        message, offset = "the text is nested too deeply", parser.pos
    except (DiagnosticException, ValueError, OverflowError) as error:  # from an attribute's own checks
        message, offset = str(error), parser.pos
    raise XtirError(message, _place(filename, parser.line_starts, offset))
