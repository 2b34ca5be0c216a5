"""Turns views and recipes of statements into new ops, at one place of a function."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.index import ONE, Expr, Facts
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, free_values
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.script.ir_builder.tirx.expr import convert
from xtir.script.ir_builder.tirx.lowering import Lowering
from xtir.script.nodes.expressions import Variable
from xtir.script.nodes.statements import ITER_TYPES, For, SBlock, SBlockRealize, SeqStmt, Stmt

_AXIS_KINDS = {number: kind for kind, number in ITER_TYPES.items()}


def visible_at(op: Operation) -> list[SSAValue]:
    """The values that `op` could use, outermost first."""
    found: list[SSAValue] = []
    around: Operation | None = op
    while around is not None and around.parent is not None:
        earlier = around.prev_op
        while earlier is not None:
            found += reversed(earlier.results)
            earlier = earlier.prev_op
        found += reversed(around.parent.args)
        around = around.parent_op()
    return found[::-1]


def attributes_of(annotations: Mapping[str, object]) -> dict[str, Attribute]:
    return {key: to_attribute(value) for key, value in annotations.items()}


class Emission:
    """A statement's buffers and variables are those that `copies` gives for them, or else their namesakes."""

    def __init__(self, emitter: Emitter, copies: dict[Any, SSAValue], visible: Iterable[SSAValue]) -> None:
        self.emitter = emitter
        self.copies = copies
        self.visible = dict.fromkeys(visible)
        self.ops: dict[Operation, Operation] = {}
        """The copy of each op that a view stands for."""

    def inside(self, op: Operation) -> Emission:
        block = op.regions[0].block
        inner = Emission(self.emitter.into(block), self.copies, [*self.visible, *block.args])
        inner.ops = self.ops
        return inner

    def _resolved(self, used: Any) -> SSAValue:
        """`used` is a value, or a `tirx.Var` of the builder's."""
        if isinstance(used, Variable):
            used = used.ssa_value
        if self.copies.get(used) in self.visible:
            return self.copies[used]
        is_value = isinstance(used, SSAValue)
        if is_value and isinstance(used.owner, arith.ConstantOp):
            return self.emitter.value(clone(used.owner))
        name = name_of(used, "") if is_value else used.name
        for value in reversed(self.visible):
            if name and name_of(value, "") == name and (not is_value or value.type == used.type):
                return value
        what = f"{name or 'a value'}, a {used.type}," if is_value else name
        raise XtirError(f"the new statement uses {what} which is not defined at its place")

    def _lowering(self) -> Lowering:
        return Lowering(self.emitter, Facts(), self._resolved)

    def index(self, value: Any) -> Expr:
        return self._lowering().index(value)

    def _define(self, variable: Any, value: SSAValue) -> None:
        self.copies[variable.ssa_value if isinstance(variable, Variable) else variable] = value

    def copy(self, ops: Sequence[Operation]) -> Operation:
        """Returns the copy of the last."""
        values = {value: self._resolved(value) for value in free_values(*ops)}
        for op in ops:
            self.visible.update(dict.fromkeys(self.emitter.add(clone(op, values, self.ops)).results))
        self.copies.update(values)
        return self.ops[ops[-1]]

    def statement(self, stmt: object) -> Operation | None:
        """Returns its op, unless it is a sequence."""
        match stmt:
            case SeqStmt():
                for each in stmt.seq:
                    self.statement(each)
                return None
            case SBlockRealize() if not stmt.ops or isinstance(stmt.op, FuncOp):
                return self._realize(stmt)
            case Stmt() if stmt.ops and not isinstance(stmt, SBlock):
                return self.copy(stmt.ops)
            case For():
                return self._loop(stmt)
        remedy = "; put it in an SBlockRealize" if isinstance(stmt, SBlock) else ""
        raise XtirError(f"expected a statement, and not {type(stmt).__name__}{remedy}")

    def _loop(self, stmt: For) -> Operation:
        start = self.index(stmt.min)
        step = ONE if stmt.step is None else self.index(stmt.step)
        loop = tirx.ForOp.get(stmt.loop_var.name, start + self.index(stmt.extent), start=start, step=step)
        loop.set_kind(stmt.kind.word, stmt.thread_binding and stmt.thread_binding.thread_tag)
        loop.attributes = attributes_of(stmt.annotations)
        self.emitter.add(loop)
        self._define(stmt.loop_var, loop.value)
        self.inside(loop).statement(stmt.body)
        return loop

    def _realize(self, stmt: SBlockRealize) -> Operation:
        predicate = self._lowering().conditions(convert(stmt.predicate))
        if predicate is None:
            raise XtirError("the predicate of a block compares loop variables and sizes")
        return self.block(stmt.block, [self.index(value) for value in stmt.iter_values], predicate)

    def block(self, stmt: SBlock, bindings: Sequence[Expr], predicate: Sequence[Expr]) -> Operation:
        if len(bindings) != len(stmt.iter_vars):
            raise XtirError(
                f'block "{stmt.name_hint}" has {len(stmt.iter_vars)} axes, for {len(bindings)} bindings'
            )
        block = stir.BlockOp.get(stmt.name_hint)
        block.attributes = attributes_of(stmt.annotations)
        for axis, binding in zip(stmt.iter_vars, bindings):
            if axis.dom is None or axis.iter_type not in _AXIS_KINDS:
                raise XtirError(
                    "an axis of a block has a range, and is DataPar, CommReduce, Ordered or Opaque"
                )
            start = self.index(axis.dom.min)
            stop = start + self.index(axis.dom.extent)
            self._define(
                axis.var,
                block.add_axis(axis.var.name, _AXIS_KINDS[axis.iter_type], start, stop, binding).value,
            )
        block.set_axes(block.axes, predicate)
        self.emitter.add(block)
        if stmt.ops:
            self.ops[stmt.op] = block
        inner = self.inside(block)
        inner.contents(stmt)
        for access, regions in (("reads", stmt.reads), ("writes", stmt.writes)):
            inner._order(block, access, [region.source.value for region in regions])
        return block

    def contents(self, stmt: SBlock) -> None:
        """The buffers, the init and the body of a block."""
        for buffer in (*stmt.alloc_buffers, *(match.buffer for match in stmt.match_buffers)):
            if not isinstance(buffer.value.owner, tirx.AllocOp | tirx.ViewOp):
                raise XtirError(f"{buffer.name} is a parameter, so a block cannot declare it")
            self.copy([buffer.value.owner])
        if stmt.init is not None:
            self.inside(self.emitter.add(stir.InitOp.get())).statement(stmt.init)
        self.statement(stmt.body)

    def _order(self, block: stir.BlockOp, access: str, buffers: Sequence[SSAValue]) -> None:
        derived = stir.block_buffers(block, access)
        wanted = [self.copies[buffer] for buffer in buffers if self.copies.get(buffer) in derived]
        if wanted != derived[: len(wanted)] and block.body.first_op is not None:
            Emitter.before(block.body.first_op).add(stir.OrderOp.get(access, wanted))
