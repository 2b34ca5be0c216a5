"""How a step of a schedule is refused."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.errors import XtirError, quote

Text = str | Callable[[], str]
"""A sentence, or a function that finds it. Rules probe with steps that fail, and need no text."""


class ScheduleError(XtirError):
    """A step was refused, and the schedule is as it was.

    The message has the step and the condition that failed, then the source line, the evidence and a remedy.
    """

    def __init__(
        self, problem: str, about: Operation | None = None, *, detail: Text = "", remedy: Text = ""
    ) -> None:
        super().__init__(problem)
        self.about, self.detail, self.remedy = about, detail, remedy
        self.alternatives: Text = ""
        self.render_level = "detail"

    def __str__(self) -> str:
        if self.render_level == "none":
            return "(not rendered)"
        lines: list[Text] = [
            "" if self.about is None else quote(self.about),
            self.detail,
            self.remedy,
            self.alternatives,
        ]
        texts = [line if isinstance(line, str) else line() for line in lines if self.render_level == "detail"]
        at = self.location
        place = "" if at is None else f"{at.filename.data}:{at.line.data}:{at.column.data}: "
        return "\n  ".join([place + self.message, *filter(None, texts)])


class UnknownBlockError(ScheduleError, IndexError):
    """No block, or more than one, has the name that was asked for."""


def describe(op: Operation) -> str:
    """A block or a loop as a message names it."""
    if isinstance(op, tirx.ForOp):
        return f"loop {op.label}"
    return f'block "{op.label}"' if isinstance(op, stir.BlockOp) else "the root block"
