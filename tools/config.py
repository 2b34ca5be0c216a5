"""The option `--config KEY=VALUE`, which the commands share."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager


def _entry(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals:
        return key, True
    try:
        return key, json.loads(value)
    except (ValueError, RecursionError):
        raise argparse.ArgumentTypeError(f"the value in {text!r} is not JSON, such as true or 2") from None


def add_config(add: Callable[..., object]) -> None:
    help = "set a key of the passes' config to a JSON value, by default true"
    add("--config", metavar="KEY=VALUE", type=_entry, action="append", default=[], help=help)


def context_for(entries: Sequence[tuple[str, object]]) -> AbstractContextManager[object]:
    from xtir.passes.manager.context import PassContext

    return PassContext(config=dict(entries))
