"""Colours TVMScript, MLIR and assembly, for terminals, notebooks and pages."""

from __future__ import annotations

import os
import sys
from typing import Any

from xtir.dialects.errors import XtirError

_STYLES = {"light": "default", "dark": "github-dark", "ansi": "default"}
"""Pygments' name for each of TVM's."""


def lexer_for(language: str) -> Any:
    """Of "python", "mlir", "diff" or "asm"."""
    from pygments import lexers, token
    from pygments.lexer import RegexLexer

    if language != "mlir":
        return lexers.get_lexer_by_name({"asm": "gas"}.get(language, language), stripnl=False)
    rules = [
        (r"//.*", token.Comment),
        (r'"(?:[^"\\\n]|\\.)*"', token.String),
        (r"[a-z_]\w*(?:\.\w+)+", token.Keyword),
        (r"@[\w$.]+", token.Name.Function),
        (r"%[\w$.]+|\w+|\s+|.", token.Text),
    ]
    return type("MLIRLexer", (RegexLexer,), {"tokens": {"root": rules}})(stripnl=False)


def show(text: str, style: str | None = None) -> None:
    """Print TVMScript or MLIR: as HTML in a notebook, in colour on a terminal, and else as it is."""
    if style is not None and style not in _STYLES:
        raise XtirError(f"the style is one of {', '.join(_STYLES)}, not {style!r}")
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    on_terminal = sys.stdout is not None and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    if not in_notebook and not (style or on_terminal and not os.environ.get("NO_COLOR")):
        print(text)
        return
    from pygments import formatters, highlight

    lexer = lexer_for("mlir" if text.startswith(("builtin.module", "func.func")) else "python")
    if in_notebook and style != "ansi":
        formatter = formatters.get_formatter_by_name("html", noclasses=True, style=_STYLES[style or "light"])
        sys.modules["IPython.display"].display(
            {"text/html": highlight(text, lexer, formatter), "text/plain": text}, raw=True
        )
    else:
        kind = "terminal" if style in (None, "ansi") else "terminal256"
        print(
            highlight(text, lexer, formatters.get_formatter_by_name(kind, style=_STYLES[style or "ansi"])),
            end="",
        )
