"""Parses index expressions and conditions in MLIR text."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.parser import AttrParser
from xdsl.utils.exceptions import ParseError

from xtir.dialects.index.expr import LANE, Expr, Var, conjunction, const, maximum, minimum


class Reader:
    """A recursive-descent parser. `variable` parses a variable if one comes next."""

    def __init__(self, parser: AttrParser, variable: Callable[[], Var | None]) -> None:
        self.parser = parser
        self.variable = variable

    def expr(self) -> Expr:
        total = self._term()
        while True:
            if self.parser.parse_optional_punctuation("+"):
                total += self._term()
            elif self.parser.parse_optional_punctuation("-"):
                total -= self._term()
            else:
                return total

    def exprs(self) -> list[Expr]:
        """`[a, b, ...]`"""
        return self.parser.parse_comma_separated_list(self.parser.Delimiter.SQUARE, self.expr)

    def _term(self) -> Expr:
        value = self._primary()
        while True:
            if self.parser.parse_optional_punctuation("*"):
                value *= self._primary()
            elif self.parser.parse_optional_keyword("floordiv"):
                value //= self._primary()
            elif self.parser.parse_optional_keyword("mod"):
                value %= self._primary()
            else:
                return value

    def _primary(self) -> Expr:
        parser = self.parser
        start = parser.pos
        if parser.parse_optional_punctuation("-"):
            return -self._primary()
        if parser.parse_optional_punctuation("("):
            value = self.expr()
            parser.parse_punctuation(")")
            return value
        if (number := parser.parse_optional_integer(allow_boolean=False, allow_negative=False)) is not None:
            if number >= 1 << 63:
                parser.raise_error("an index must fit in 64 bits", start)
            return const(number)
        if parser.parse_optional_keyword("lane"):
            return LANE.expr
        for word, combine in (("min", minimum), ("max", maximum)):
            if parser.parse_optional_keyword(word):
                values = parser.parse_comma_separated_list(parser.Delimiter.PAREN, self.expr)
                if not values:
                    parser.raise_error(f"{word} needs operands", start)
                return combine(*values)
        return parser.expect(self.variable, "expected an index expression").expr

    def conditions(self) -> list[Expr]:
        options = [self._conjunction()]
        while self.parser.parse_optional_keyword("or"):
            options.append(self._conjunction())
        if len(options) == 1:
            return options[0]
        return [maximum(*map(conjunction, options))]

    def _conjunction(self) -> list[Expr]:
        parts = self._comparison()
        while self.parser.parse_optional_keyword("and"):
            parts += self._comparison()
        return parts

    def _comparison(self) -> list[Expr]:
        parser = self.parser
        start = parser.pos
        if (truth := parser.parse_optional_boolean()) is not None:
            return [] if truth else [const(-1)]
        if parser.parse_optional_punctuation("("):
            try:
                inner = self.conditions()
                parser.parse_punctuation(")")
                return inner
            except ParseError:  # the parenthesis opens an expression instead
                parser._resume_from(start)
        lhs = self.expr()
        for symbol, sign in (("<", 1), (">", -1)):
            if parser.parse_optional_characters(symbol):
                is_strict = parser.parse_optional_punctuation("=") is None
                gap = (self.expr() - lhs) * sign
                return [gap - 1 if is_strict else gap]
        for _ in "==":
            parser.parse_punctuation("=", " or another comparison")
        difference = lhs - self.expr()
        return [difference, -difference]
