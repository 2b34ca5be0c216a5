"""What `xtir explain` finds out, as plain text and as one page of HTML."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape

from pygments import highlight
from pygments.formatters.html import HtmlFormatter

from xtir.dialects.support.highlighting import lexer_for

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
class Listing:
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
    listings: list[Listing] = field(default_factory=list)


def _listing_lines(listing: Listing) -> list[str]:
    title = f"-- {listing.title}"
    if listing.note:
        title += f"  ({listing.note})"
    return [title, *(f"    {line}".rstrip() for line in listing.code.splitlines())]


def as_text(sections: list[Section], with_listings: bool) -> str:
    lines: list[str] = []
    for section in sections:
        if not section.facts and not with_listings:
            continue
        lines.append(f"== {section.title}")
        width = max((len(label) for label, _ in section.facts), default=0)
        lines += [f"{label:<{width}}  {text}" for label, text in section.facts]
        if with_listings:
            for listing in section.listings:
                lines += _listing_lines(listing)
        lines.append("")
    return "\n".join(lines)


def _listing_html(listing: Listing) -> str:
    head = f"{escape(listing.title)}<small>{escape(listing.note)}</small>"
    if not listing.code:
        return f'<div class="plain">{head}</div>'
    code = highlight(listing.code, lexer_for(listing.language), HtmlFormatter(nowrap=True))
    tag = "<details open>" if listing.is_open else "<details>"
    return f"{tag}<summary>{head}</summary><pre>{code}</pre></details>"


def _colours(style: str) -> str:
    return "\n".join(HtmlFormatter(style=style).get_token_style_defs("pre"))


def as_html(title: str, sections: list[Section]) -> str:
    """It needs no other file, and has no script."""
    light_colours = _colours("default")
    dark_colours = _colours("github-dark")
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
        parts += map(_listing_html, section.listings)
        parts.append("</section>")
    return "\n".join([*parts, "</html>\n"])
