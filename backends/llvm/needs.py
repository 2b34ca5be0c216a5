"""What code for a target needs of a machine, and whether this one has it."""

from __future__ import annotations

import re
import sys
from typing import TypedDict

from xtir.dialects.support import cpus
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target

# LLVM ends the process on some triples, so these are checked first.
_SYSTEMS = {
    "linux": r"(-\w+)?-linux(-gnu|-musl|-android\d*)?",
    "darwin": r"-apple-(darwin|macosx?|ios)[\d.]*",
    "win32": r"-(pc|w64|unknown)-windows-(msvc|gnu)",
}


def system_of(target: Target) -> str:
    """The target's operating system, as `sys.platform` names it."""
    architecture = target.mtriple.partition("-")[0]
    if not (rest := target.mtriple.removeprefix(architecture)):
        return sys.platform
    for system, pattern in _SYSTEMS.items():
        if re.fullmatch(pattern, rest):
            return system
    raise XtirError(f"unsupported triple {target.mtriple!r}; write one such as {architecture}-linux-gnu")


class Needs(TypedDict):
    """What a machine must have to run some code."""

    architecture: str
    system: str
    features: list[str]


def needs_of(target: Target) -> Needs | None:
    if target.is_gpu:
        return None
    return Needs(architecture=target.architecture, system=system_of(target), features=sorted(target.features))


def unmet_need(needs: Needs | None) -> str | None:
    """What this host lacks, if anything."""
    if not needs:
        return None
    if needs["architecture"] != cpus.host_architecture():
        return needs["architecture"]
    if needs["system"] != sys.platform:
        return f"the system {needs['system']}"
    missing = [name for name in needs["features"] if name not in cpus.host_features()]
    return ", ".join(missing) or None
