"""Colours TVMScript, MLIR and assembly, for terminals, notebooks and pages."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from xtir.dialects.support.errors import XtirError

if TYPE_CHECKING:
    from pygments.lexer import Lexer

_STYLES = {"light": "default", "dark": "github-dark", "ansi": "default"}
"""Pygments' name for each of TVM's."""


def lexer_for(language: str) -> Lexer:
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


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _on_colour_terminal() -> bool:
    if sys.stdout is None or not sys.stdout.isatty():
        return False
    return os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")


def show(text: str, style: str | None = None) -> None:
    """Print TVMScript or MLIR: as HTML in a notebook, in colour on a terminal, and else as it is."""
    if style is not None and style not in _STYLES:
        raise XtirError(f"the style is one of {', '.join(_STYLES)}, not {style!r}")
    if not (style or _in_notebook() or _on_colour_terminal()):
        print(text)
        return
    from pygments import highlight
    from pygments.formatters import get_formatter_by_name

    is_mlir = text.startswith(("builtin.module", "func.func"))
    lexer = lexer_for("mlir" if is_mlir else "python")
    if _in_notebook() and style != "ansi":
        formatter = get_formatter_by_name("html", noclasses=True, style=_STYLES[style or "light"])
        views = {"text/html": highlight(text, lexer, formatter), "text/plain": text}
        sys.modules["IPython.display"].display(views, raw=True)
        return
    if style is None or style == "ansi":
        formatter = get_formatter_by_name("terminal")
    else:
        formatter = get_formatter_by_name("terminal256", style=_STYLES[style])
    print(highlight(text, lexer, formatter), end="")
