"""The lines that the commands print."""

from __future__ import annotations

from operator import attrgetter
from typing import NamedTuple

from xtir.backends.runtime.executable import Executable
from xtir.dialects.signature import Signature, Sizes
from xtir.tools.timing import Measurement, is_emulated

_WORST_LINES = 3
_LONGEST_LINE = 150


class Preparation(NamedTuple):
    """What came before the first call: "compile" or "load"."""

    label: str
    seconds: float


def report(label: str, text: str) -> None:
    print(f"{label:<9}{text}", flush=True)


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    if seconds >= 1e-3:
        return f"{seconds * 1e3:.2f} ms"
    return f"{seconds * 1e6:.2f} us"


def report_function(signature: Signature, sizes: Sizes, preparation: Preparation) -> None:
    text = signature.name
    if values := signature.describe(sizes):
        text += f" with {values}"
    report("function", text)
    report(preparation.label, f"{preparation.seconds:.2f} s")


def _report_traffic(executable: Executable, space: str, counter: str) -> None:
    faults_of = attrgetter(counter)
    rows = [row for row in executable.traffic() if row.space == space]
    requests = sum(row.requests for row in rows)
    report(space, f"{requests:,} requests, {sum(map(faults_of, rows)):,} {counter.replace('_', ' ')}")
    worst = sorted(filter(faults_of, rows), key=faults_of, reverse=True)
    for row in worst[:_WORST_LINES]:
        kind = "stores" if row.writes else "loads"
        text = f"{faults_of(row):,} in {row.bytes}-byte {kind} of {row.kernel}: {row.line or 'no source'}"
        report("", text[:_LONGEST_LINE])


def report_time(executable: Executable, measured: Measurement) -> None:
    took = duration(measured.seconds)
    if is_emulated(executable):
        report("run", f"{took} on the GPU executor: no race, divergent barrier or bad access")
        _report_traffic(executable, "global", "uncoalesced")
        _report_traffic(executable, "shared", "bank_conflicts")
    elif measured.calls > 1:
        report("run", f"{took} (median of {measured.calls} calls)")
    else:
        report("run", f"{took} (one call)")
