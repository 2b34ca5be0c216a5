"""What `xtir explain` finds out, as plain text and as one page of HTML."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape

from xtir.script.highlighting import lexer_for

_STYLE = """
:root { color-scheme: light dark; --faint: #667; --rule: #8884; --code: #8881 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72em; margin: 0 auto; padding: 0 1em 4em }
nav { position: sticky; top: 0; padding: .6em 0; background: Canvas; border-bottom: 1px solid var(--rule) }
nav a { margin-right: 1.2em; white-space: nowrap; display: inline-block }
h1, summary, td { overflow-wrap: anywhere }
section { scroll-margin-top: 3em }
th { text-align: left; vertical-align: top; padding-right: 1.5em; white-space: nowrap }
summary, .plain { font-family: ui-monospace, monospace; font-size: 13px; padding: .15em 0 }
summary { cursor: pointer }
.plain { color: var(--faint); padding-left: 1.1em; overflow-wrap: anywhere }
small { color: var(--faint); margin-left: 1em }
pre { margin: .3em 0 .8em; padding: .7em; overflow-x: auto; font-size: 12.5px; background: var(--code) }
@media (prefers-color-scheme: dark) { :root { --faint: #9aa } }
"""


@dataclass
class Entry:
    """A step or a pass, with the text that it led to if it changed anything."""

    title: str
    note: str = ""
    code: str = ""
    language: str = "python"
    is_open: bool = False


@dataclass
class Section:
    title: str
    facts: list[tuple[str, str]] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)


def as_text(sections: list[Section], with_entries: bool) -> str:
    lines: list[str] = []
    for section in (section for section in sections if section.facts or with_entries):
        width = max((len(label) for label, _ in section.facts), default=0)
        lines += [f"== {section.title}", *(f"{label:<{width}}  {text}" for label, text in section.facts)]
        for entry in section.entries if with_entries else ():
            lines.append(f"-- {entry.title}" + f"  ({entry.note})" * bool(entry.note))
            lines += [f"    {line}".rstrip() for line in entry.code.splitlines()]
        lines.append("")
    return "\n".join(lines)


def as_html(title: str, sections: list[Section]) -> str:
    """It needs no other file, and has no script."""
    from pygments import formatters, highlight

    light, dark = (
        formatters.get_formatter_by_name("html", style=s, nowrap=True) for s in ("default", "github-dark")
    )
    light_colours, dark_colours = ("\n".join(f.get_token_style_defs("pre")) for f in (light, dark))
    parts = [
        '<!DOCTYPE html>\n<html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<title>{escape(title)}</title><link rel="icon" href="data:,">',
        f"<style>{_STYLE}@media (prefers-color-scheme: light) {{ {light_colours} }}",
        f"@media (prefers-color-scheme: dark) {{ {dark_colours} }}</style>",
        f"<h1>{escape(title)}</h1><nav>",
        *(f'<a href="#s{number}">{escape(section.title)}</a>' for number, section in enumerate(sections)),
        "</nav>",
    ]
    for number, section in enumerate(sections):
        rows = "".join(f"<tr><th>{escape(label)}<td>{escape(text)}" for label, text in section.facts)
        parts.append(f'<section id="s{number}"><h2>{escape(section.title)}</h2><table>{rows}</table>')
        for entry in section.entries:
            head = f"{escape(entry.title)}<small>{escape(entry.note)}</small>"
            if entry.code:
                code = highlight(entry.code, lexer_for(entry.language), light)
                parts.append(
                    f"<details{' open' * entry.is_open}><summary>{head}</summary><pre>{code}</pre></details>"
                )
            else:
                parts.append(f'<div class="plain">{head}</div>')
        parts.append("</section>")
    return "\n".join([*parts, "</html>\n"])
