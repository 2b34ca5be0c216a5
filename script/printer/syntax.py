"""Writes Python's literals and identifiers."""

from __future__ import annotations

import keyword
import math
import unicodedata
from collections.abc import Mapping, Sequence

from xdsl.ir import Attribute

from xtir.dialects.support.target import Target


def _escaped(character: str) -> str:
    if character == '"':
        return '\\"'
    return repr(character)[1:-1]


def literal(value: object) -> str:
    """A Python value of an attribute as source text."""
    match value:
        case str():
            return f'"{"".join(map(_escaped, value))}"'
        case float() if not math.isfinite(value):
            return f'T.float64("{value}")'
        case list() | tuple():
            return f"[{', '.join(map(literal, value))}]"
        case Mapping():
            return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
        case Target():
            return f"T.target({literal(value.attrs)})"
        case Attribute():
            return literal(str(value))
    return repr(value)


def tuple_text(items: Sequence[str]) -> str:
    if len(items) == 1:
        return f"({items[0]},)"
    return f"({', '.join(items)})"


def _identifier(hint: str) -> str:
    letters = unicodedata.normalize("NFKC", hint)
    stem = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in letters)
    if not stem.isidentifier() or keyword.iskeyword(stem):
        return f"_{stem}"
    return stem


def _numbered(stem: str, number: int) -> str:
    if number:
        return f"{stem}_{number}"
    return stem


class Names:
    """Hands out Python identifiers that are unique among those in scope."""

    def __init__(self, *reserved: str) -> None:
        self.taken = {name: (name, 0) for name in ("T", "I", "range", *reserved)}
        """The stem and the number of each, oldest first."""
        self._next: dict[str, int] = {}
        """By stem, where the search for a free number starts."""

    def fresh(self, hint: str) -> str:
        stem = _identifier(hint)
        number = self._next.get(stem, 0)
        while _numbered(stem, number) in self.taken:
            number += 1
        name = _numbered(stem, number)
        self.taken[name] = stem, number
        self._next[stem] = number + 1
        return name

    def keep_first(self, count: int) -> None:
        """Free the later names, as their scope ends."""
        while len(self.taken) > count:
            _, (stem, number) = self.taken.popitem()
            self._next[stem] = number
