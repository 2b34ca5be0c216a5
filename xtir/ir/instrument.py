"""Instruments, which watch the passes of a `PassContext`."""

from xtir.passes.manager.context import PassInstrument
from xtir.passes.manager.instruments import (
    DumpIR,
    PassTimingInstrument,
    PrintAfterAll,
    PrintBeforeAll,
    pass_instrument,
)

__all__ = [
    "DumpIR",
    "PassInstrument",
    "PassTimingInstrument",
    "PrintAfterAll",
    "PrintBeforeAll",
    "pass_instrument",
]
