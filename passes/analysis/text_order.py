"""The places of ops in the text, worked out only for the statements that are asked about."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.ir import Operation

from xtir.dialects.caching import cached_property
from xtir.dialects.rewriting import OpT, walk


class TextOrder:
    """`order[op]` sorts the ops in `root` as they are written. A statement is an op directly in `root`."""

    def __init__(self, root: Operation) -> None:
        self._root = root
        self._body = root.regions[0].block
        self._places: dict[Operation, tuple[Operation, int]] = {}
        """The statement of each op, and its number within that."""

    @cached_property
    def _ranks(self) -> dict[Operation, int]:
        ranks: dict[Operation, int] = {}
        statement = self._body.first_op
        while statement is not None:
            ranks[statement] = len(ranks)
            statement = statement.next_op
        return ranks

    def _place(self, op: Operation) -> tuple[Operation, int] | None:
        if op not in self._places:
            statement = self._body.find_ancestor_op_in_block(op)
            if statement is not None and statement not in self._places:
                for number, inner in enumerate(walk(statement)):
                    self._places[inner] = (statement, number)
        return self._places.get(op)

    def __contains__(self, op: Operation) -> bool:
        place = self._place(op)
        return place is not None and place[0] in self._ranks

    def __getitem__(self, op: Operation) -> tuple[int, int]:
        if op is self._root:
            return (-1, 0)
        place = self._place(op)
        if place is None:
            raise KeyError(op)
        return (self._ranks[place[0]], place[1])

    def precedes(self, first: Operation, second: Operation) -> bool:
        a = self._place(first)
        b = self._place(second)
        if a is not None and b is not None and a[0] is b[0]:
            return a[1] < b[1]
        return self[first] < self[second]

    def sorted(self, ops: Iterable[OpT]) -> list[OpT]:
        return sorted(ops, key=self.__getitem__)
