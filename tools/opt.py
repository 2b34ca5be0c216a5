"""The entry point of `xtir-opt`."""

from __future__ import annotations

from collections.abc import Sequence

from xtir.tools.process import collect_rarely


def main(args: Sequence[str] | None = None) -> int:
    if args is None:
        collect_rarely()
    from xtir.tools.command import run_command
    from xtir.tools.driver import XtirOptMain

    return run_command(lambda: XtirOptMain(args).run())
