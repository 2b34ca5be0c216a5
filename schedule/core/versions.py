"""The versions of a function under a schedule, which share the statements that a step leaves alone.

A statement here is an op directly in the function: a loop nest, or an allocation. A statement that anyone
has seen never changes. The next step puts copies in the place of those that it edits, so its cost does not
depend on the rest of the function, and taking it back only links the old statements in again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue, Use

from xtir.dialects import stir
from xtir.dialects.kernels.rewriting import clone, parent_of, walk
from xtir.passes.analysis.text_order import TextOrder


class NeedsWholeFunction(Exception):
    """A step is about to edit what it has no copy of. It is run again, on a copy of the whole function."""


class WorkingFunction:
    """A `FuncOp` whose body holds the statements of one version at a time."""

    def __init__(self, op: FuncOp, *, shared: bool) -> None:
        self.op = op
        self.body = op.body.block
        self.shared = shared
        """It is in a module or in another schedule, so it must stay as it is."""
        self.linked = self.statements()
        """The statements of the version that it holds."""
        self.finished = set(self.linked)
        """Those of them that are in the body now, and not replaced by a step under way."""
        self._blocks: dict[str, dict[stir.BlockOp, None]] = defaultdict(dict)
        self._add_blocks(op)

    def statements(self) -> tuple[Operation, ...]:
        found: list[Operation] = []
        op = self.body.first_op
        while op is not None:
            found.append(op)
            op = op._next_op
        return tuple(found)

    def blocks_named(self, label: str) -> list[stir.BlockOp]:
        """In no particular order."""
        return list(self._blocks.get(label, ()))

    def _add_blocks(self, root: Operation) -> None:
        for op in walk(root):
            if type(op) is stir.BlockOp:
                self._blocks[op.label][op] = None

    def statement_of(self, op: Operation) -> Operation | None:
        """The statement in the body that is, or holds, `op`."""
        while op.parent is not self.body:
            parent = parent_of(op)
            if parent is None:
                return None
            op = parent
        if op.next_op is None and op is not self.body.last_op:
            return None
        return op

    def _outer_uses(self, ops: Iterable[Operation]) -> Iterator[tuple[SSAValue, Use]]:
        """The uses of the function's arguments and of the results of its statements."""
        for op in ops:
            for value, use in zip(op._operands, op._operand_uses):
                owner = value.owner
                if owner is self.body or owner.parent is self.body:
                    yield value, use

    def finish(self, statement: Operation) -> None:
        self.finished.add(statement)
        self._add_blocks(statement)

    def unlink(self, statement: Operation) -> list[SSAValue]:
        """Take a statement out of the body, and out of the uses of the values there, which are returned.

        It keeps its operands and its parent, so whoever still has one of its ops can go on analysing that.
        """
        self.body.detach_op(statement)
        statement.parent = self.body
        self.finished.discard(statement)
        ops = walk(statement)
        for op in ops:
            if type(op) is stir.BlockOp:
                self._blocks[op.label].pop(op, None)
        uses = list(self._outer_uses(ops))
        for value, use in uses:
            value.remove_use(use)
        return [value for value, _ in uses]

    def _relink(self, statement: Operation, previous: Operation | None) -> None:
        statement.parent = None
        if previous is not None:
            self.body.insert_op_after(statement, previous)
        else:
            assert self.body.first_op is not None
            self.body.insert_op_before(statement, self.body.first_op)
        if len(statement._operand_uses) < len(statement._operands):  # it was erased, and has no regions
            statement.operands = statement._operands
        else:
            for value, use in self._outer_uses(walk(statement)):
                value.add_use(use)
        self.finish(statement)

    def restore(self, statements: tuple[Operation, ...]) -> None:
        """Go back to an earlier version."""
        assert not self.shared
        wanted = set(map(id, statements))
        present = self.statements()
        for statement in present:
            if id(statement) not in wanted:
                self.unlink(statement)
        missing = wanted.difference(map(id, present))
        previous = None
        for statement in statements:
            if id(statement) in missing:
                self._relink(statement, previous)
            previous = statement
        self.linked = statements


class Version(NamedTuple):
    function: WorkingFunction
    statements: tuple[Operation, ...]

    @staticmethod
    def of(op: FuncOp, *, shared: bool) -> Version:
        function = WorkingFunction(op, shared=shared)
        return Version(function, function.linked)

    def copy(self, copies: dict[Operation, Operation]) -> FuncOp:
        """A new function with these statements. `copies` receives the copy of each op."""
        old = self.function.op
        body = Block(arg_types=self.function.body.arg_types)
        values: dict[SSAValue, SSAValue] = {}
        for before, after in zip(old.args, body.args):
            after._name = before._name
            values[before] = after
        for statement in self.statements:
            body.add_op(clone(statement, values, copies))
        new = FuncOp.create(
            properties=old.properties,
            attributes=old.attributes,
            location=old.location,
            regions=[Region(body)],
        )
        copies[old] = new
        return new


class WholeDraft:
    """A copy of a function, which a step may edit in any way."""

    def __init__(self, base: Version) -> None:
        self.copies: dict[Operation, Operation] = {}
        self.function = base.copy(self.copies)

    def changed(self) -> list[Operation]:
        """The ops in which anything may differ from the version before."""
        return [self.function]

    def commit(self) -> Version:
        return Version.of(self.function, shared=False)

    def abandon(self) -> None:
        """There is nothing to take back."""


class Draft:
    """A function in which a step may edit the statements that it has claimed, and add and erase others."""

    def __init__(self, base: Version) -> None:
        assert base.statements is base.function.linked and not base.function.shared
        self.base = base
        self.function = base.function.op
        self.copies: dict[Operation, Operation] = {}
        self._working = base.function
        self._touched: dict[Operation, None] = {}
        self._erased: list[Operation] = []
        self._reachable: dict[SSAValue, None] = {}

    def claim(self, ops: Iterable[Operation]) -> list[Operation]:
        """Put copies in the place of the statements that hold `ops`. Returns those that are new."""
        claimed: list[Operation] = []
        for op in ops:
            if op is self.function:
                raise NeedsWholeFunction
            statement = self._working.statement_of(op)
            if statement is None or statement not in self._working.finished:
                continue
            if statement.results or statement is self._working.body.last_op:
                raise NeedsWholeFunction
            copy = clone(statement, ops=self.copies)
            self._working.body.insert_op_before(copy, statement)
            self._reachable.update(dict.fromkeys(self._working.unlink(statement)))
            self._touched[copy] = None
            claimed.append(copy)
        return claimed

    def before_change(self, op: Operation) -> None:
        statement = self._working.statement_of(op)
        if statement is None or statement in self._working.finished:
            raise NeedsWholeFunction
        self._touched[statement] = None

    def before_erase(self, op: Operation) -> None:
        if op in self._working.finished and not op.regions:
            self._erased.append(op)
        else:
            self.before_change(op)

    def changed(self) -> list[Operation]:
        """The statements that are new, in their order."""
        found = [op for op in self._touched if self._working.statement_of(op) is op]
        if len(found) < 2:
            return found
        return TextOrder(self.function).sorted(found)

    def _tidy(self) -> None:
        """Forget the uses by ops that the step made or detached, and then did not insert."""
        working = self._working
        for statement in self._erased:
            working.finished.discard(statement)
            statement.parent = working.body
        values = list(self._reachable)
        for value in values:
            if isinstance(value.owner, Operation):
                values += value.owner.operands
            for use in value.uses:  # the newest come first
                statement = working.statement_of(use.operation)
                if statement is None:
                    value.remove_use(use)
                elif statement in working.finished:
                    break

    def commit(self) -> Version:
        self._tidy()
        for statement in self.changed():
            self._working.finish(statement)
        self._working.linked = self._working.statements()
        return Version(self._working, self._working.linked)

    def abandon(self) -> None:
        self._tidy()
        self._working.restore(self.base.statements)
