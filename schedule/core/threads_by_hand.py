"""Keeps primitives, whose proofs are about loops that run in order, off threads that run together."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.ir import Operation

from xtir.dialects import tirx
from xtir.dialects.kernels.rewriting import walk
from xtir.passes.analysis.cooperation import kernels_by_hand, thread_loops
from xtir.passes.analysis.threads import bound_loops
from xtir.schedule.core.errors import ScheduleError

_KEEP_THE_ORDER = ("split", "fuse", "unroll", "vectorize", "annotate", "unannotate", "add_unit_loop")
"""Each thread runs its statements in the same order after these. Lowering proves a vector's lanes itself."""


def _axes(root: tirx.ForOp) -> list[tuple[Operation, str, str]]:
    return [(loop, loop.kind, loop.axis) for loop in bound_loops(root)]


def _contents(root: tirx.ForOp) -> list[object]:
    return [(op, tuple(op.operands), dict(op.properties)) for op in walk(root)]


class KernelsByHand:
    """The kernels of a function whose threads run together, as they are before a step."""

    def __init__(self) -> None:
        self._before: dict[tirx.ForOp, tuple[list[tuple[Operation, str, str]], list[object]]] = {}

    def remember(self, statements: Iterable[Operation]) -> None:
        """Before the step edits them."""
        for statement in statements:
            for root in kernels_by_hand(statement):
                self._before[root] = (_axes(root), _contents(root))

    def check(self, statements: Iterable[Operation], primitive: str) -> None:
        """After the step: it has changed the meaning of none of them, and made no new one."""
        after = [root for statement in statements for root in kernels_by_hand(statement)]
        for root, (axes, contents) in self._before.items():
            if root in after and primitive in _KEEP_THE_ORDER and _axes(root) == axes:
                continue
            if root not in after or _contents(root) != contents:
                raise ScheduleError(
                    "would change a kernel whose threads run together",
                    root,
                    remedy=f"Edit its source. Only {', '.join(_KEEP_THE_ORDER)} work on its serial loops.",
                )
        for root in after:
            if root not in self._before:
                raise ScheduleError(
                    "would make threads depend on each other's writes, which changes the result",
                    [root, *thread_loops(root)][-1],
                    remedy="Give the writes and the reads of the shared buffer a bound loop each.",
                )
