"""How a step of a schedule is refused."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.support.errors import XtirError, quote

Text = str | Callable[[], str]
"""A sentence, or a function that finds it. Rules probe with steps that fail, and need no text."""


class Remedy(NamedTuple):
    """Advice that is given only if it `works` on a `Trial` of the refused step."""

    text: str
    works: Callable[[Any], bool]


Advice = Text | Remedy | tuple[str | Remedy, ...]
"""Of several, each remedy that works is given, and plain text only if none does."""


class ScheduleError(XtirError):
    """A step was refused, and the schedule is as it was.

    The message has the step and the condition that failed, then the source line, the evidence and a remedy.
    """

    def __init__(
        self, problem: str, about: Operation | None = None, *, detail: Text = "", remedy: Advice = ""
    ) -> None:
        super().__init__(problem)
        self.about = about
        self.detail = detail
        self.remedy = remedy
        self.alternatives: Text = ""
        self.trial: Callable[[], object] | None = None
        """Makes what the remedies are tried on."""
        self.render_level = "detail"

    def _advice(self) -> str:
        if isinstance(self.remedy, str):
            return self.remedy
        if callable(self.remedy):
            return self.remedy()
        given = [self.remedy] if isinstance(self.remedy, Remedy) else self.remedy
        trial = None if self.trial is None else self.trial()
        working = [each.text for each in given if isinstance(each, Remedy) and trial and each.works(trial)]
        return "\n  ".join(dict.fromkeys(working or [each for each in given if isinstance(each, str)]))

    def __str__(self) -> str:
        if self.render_level == "none":
            return "(not rendered)"
        lines = [self.message]
        at = self.location
        if at is not None:
            lines = [f"{at.filename.data}:{at.line.data}:{at.column.data}: {self.message}"]
        if self.render_level == "detail":
            if self.about is not None:
                lines.append(quote(self.about))
            for text in (self.detail, self._advice, self.alternatives):
                lines.append(text if isinstance(text, str) else text())
        return "\n  ".join(filter(None, lines))


class UnknownBlockError(ScheduleError, IndexError):
    """No block, or more than one, has the name that was asked for."""


def describe(op: Operation) -> str:
    """A block or a loop as a message names it."""
    if isinstance(op, tirx.ForOp):
        return f"loop {op.label}"
    if isinstance(op, stir.BlockOp):
        return f'block "{op.label}"'
    return "the root block"
