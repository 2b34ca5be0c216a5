"""The places of ops in the text, worked out only for the statements that are asked about."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cmp_to_key

from xdsl.ir import Operation

from xtir.dialects.core.nodes import precedes
from xtir.dialects.kernels.rewriting import OpT, walk
from xtir.dialects.support.caching import cached_property

_FEW_STATEMENTS = 4
"""So many are compared with each other, which spares numbering all those of a long function."""


class TextOrder:
    """`order[op]` sorts the ops in `root` as they are written. A statement is an op directly in `root`."""

    def __init__(self, root: Operation) -> None:
        self._root = root
        self._body = root.regions[0].block
        self._places: dict[Operation, tuple[Operation, int]] = {}
        """The statement of each op, and its number within that."""

    @cached_property
    def _ranks(self) -> dict[Operation, int]:
        return {statement: rank for rank, statement in enumerate(self._body.ops)}

    def _find(self, op: Operation) -> tuple[Operation, int] | None:
        place = self._places.get(op)
        if place is not None:
            return place
        statement = self._body.find_ancestor_op_in_block(op)
        if statement is None or statement in self._places:
            return None
        for number, inner in enumerate(walk(statement)):
            self._places[inner] = (statement, number)
        return self._places[op]

    def _place(self, op: Operation) -> tuple[Operation, int]:
        place = self._find(op)
        if place is None:
            raise KeyError(op)
        return place

    def __contains__(self, op: Operation) -> bool:
        place = self._find(op)
        if place is None:
            return False
        statement, _ = place
        return (
            statement.next_op is not None or statement is self._body.last_op
        )  # a schedule may have unlinked it

    def __getitem__(self, op: Operation) -> tuple[int, int]:
        if op is self._root:
            return (-1, 0)
        statement, number = self._place(op)
        return (self._ranks[statement], number)

    def precedes(self, first: Operation, second: Operation) -> bool:
        first_statement, first_number = self._place(first)
        second_statement, second_number = self._place(second)
        if first_statement is second_statement:
            return first_number < second_number
        if "_ranks" in vars(self):
            return self._ranks[first_statement] < self._ranks[second_statement]
        return precedes(first_statement, second_statement)

    def sorted(self, ops: Iterable[OpT]) -> list[OpT]:
        """`ops` must be distinct."""
        ops = list(ops)
        if len({self._place(op)[0] for op in ops}) > _FEW_STATEMENTS:
            return sorted(ops, key=self.__getitem__)
        return sorted(ops, key=cmp_to_key(lambda a, b: -1 if self.precedes(a, b) else 1))
