"""Keeps users' names in the name hints of SSA values, so that they survive printing and parsing.

xDSL reserves a `_1` suffix for telling equal hints apart, and takes ASCII only. So `i_0` is stored as
`i.0`, and any other character as its code point between dollar signs.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Container
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.ir import SSAValue


def set_name(value: SSAValue, name: str) -> None:
    escaped = re.sub(r"^[0-9]|[^A-Za-z0-9_]", lambda m: f"${ord(m[0]):x}$", name)
    value.name_hint = re.sub(r"_(?=[0-9])", ".", escaped) or None


def name_of(value: SSAValue, default: str = "v") -> str:
    hint = value.name_hint
    if hint is None:
        return default
    return re.sub(r"\$(10[0-9a-f]{4}|[0-9a-f]{1,5})\$", lambda m: chr(int(m[1], 16)), hint.replace(".", "_"))


def fresh_name(hint: str, taken: Container[str]) -> str:
    """`hint`, or else the first of `hint1`, `hint2`, ... that is not taken."""
    return next(name for name in (f"{hint}{n or ''}" for n in itertools.count()) if name not in taken)
