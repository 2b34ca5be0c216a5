"""Compares errors and warnings with the `expected-error` comments of the input, as `mlir-opt` does."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from xtir.dialects.support.errors import XtirError, location

_COMMENT = re.compile(
    r"expected-(?P<kind>error|warning|note|remark)(?P<is_pattern>-re)? *"
    r"(?:@(?P<place>[+-]\d+|above|below|unknown))? *\{\{(?P<text>.*)\}\}\s*$"
)
_POSITION = re.compile(r"(?P<file>.*?):(?P<line>\d+):\d+: (?P<message>.*)")


@dataclass(frozen=True)
class Diagnostic:
    kind: str
    line: int | None
    """None if it has no place in the input."""
    message: str

    @staticmethod
    def of_error(error: XtirError, filename: str) -> Diagnostic:
        at = error.location
        is_here = at is not None and at.filename.data == filename
        return Diagnostic("error", at.line.data if at is not None and is_here else None, error.message)

    @staticmethod
    def of_warning(text: str, filename: str) -> Diagnostic:
        found = _POSITION.match(text)
        if found is None or found["file"] != filename:
            return Diagnostic("warning", None, text.partition("\n")[0])
        return Diagnostic("warning", int(found["line"]), found["message"])


@dataclass(frozen=True)
class Expectation:
    kind: str
    line: int | None
    pattern: re.Pattern[str]
    text: str
    comment_line: int

    def is_met_by(self, found: Diagnostic) -> bool:
        return (found.kind, found.line) == (self.kind, self.line) and bool(self.pattern.search(found.message))


def _pattern(text: str, is_pattern: bool) -> re.Pattern[str]:
    """In `expected-error-re`, what stands in double braces is a regular expression."""
    parts = re.split(r"\{\{(.*?\}*)\}\}", text) if is_pattern else [text]
    return re.compile("".join(f"(?:{part})" if n % 2 else re.escape(part) for n, part in enumerate(parts)))


def _target_line(place: str | None, own: int, commented: Sequence[int]) -> int | None:
    """`above` and `below` are the nearest lines that have no such comment themselves."""
    if place == "unknown":
        return None
    if place not in ("above", "below"):
        return own + int(place or 0)
    while own in commented:
        own += 1 if place == "below" else -1
    return own


def expectations(text: str, filename: str) -> list[Expectation]:
    lines = enumerate(text.split("\n"), 1)
    comments = {number: found for number, line in lines if (found := _COMMENT.search(line))}
    expected: list[Expectation] = []
    for number, comment in comments.items():
        try:
            pattern = _pattern(comment["text"], bool(comment["is_pattern"]))
        except re.error as error:
            raise XtirError(f"bad regular expression: {error}", location(filename, number, 1)) from None
        line = _target_line(comment["place"], number, list(comments))
        expected.append(Expectation(comment["kind"], line, pattern, comment["text"], number))
    return expected


def mismatches(expected: Sequence[Expectation], found: Sequence[Diagnostic], filename: str) -> list[str]:
    """A line for each diagnostic that no comment expects, and for each comment that none meets."""
    problems: list[str] = []
    for diagnostic in found:
        if not any(expectation.is_met_by(diagnostic) for expectation in expected):
            place = filename if diagnostic.line is None else f"{filename}:{diagnostic.line}"
            problems.append(f"{place}: unexpected {diagnostic.kind}: {diagnostic.message}")
    for expectation in expected:
        if not any(map(expectation.is_met_by, found)):
            what = f'{expectation.kind} "{expectation.text}"'
            problems.append(f"{filename}:{expectation.comment_line}: expected {what} was not produced")
    return problems
