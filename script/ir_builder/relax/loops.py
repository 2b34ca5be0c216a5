"""Builds the loop of a Relax function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from xdsl.ir import Attribute, Region, SSAValue

from xtir.dialects import index, relax
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.function import check_condition
from xtir.dialects.relax.loops import stacked
from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.base import IRBuilder
from xtir.script.ir_builder.relax.annotations import as_annotation
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.frames import (
    BlockFrame,
    add,
    block_frame,
    function_frame,
    require_straight,
    value_of,
)
from xtir.script.ir_builder.sizes import from_size


class StateChanges(ScriptError):
    """A step changes an extent of the state that its type fixes. `type` has new sizes for those."""

    type: Attribute


class LoopFrame(BlockFrame):
    """`step` and `state` are those of the body. After it closes, `var` is the last state and all rows."""

    def __init__(self, count: object, first: object, condition: object, ty: object) -> None:
        super().__init__()
        self._given = [sizes.BEYOND - 1 if count is None else count, first]
        if condition is not None:
            self._given.append(condition)
        self._annotation = ty
        self.outputs: list[SSAValue] = []
        self.var = Var()

    def open(self, builder: IRBuilder) -> Self:
        require_straight("a loop")
        function = function_frame()
        self.location = builder.location
        self.operands = list(map(value_of, self._given))
        if not isinstance(self.operands[0].type, relax.SizeType):
            raise ScriptError("the count of a loop is a size; R.tensor_to_shape gives those in a tensor")
        for condition in self.operands[2:]:
            check_condition(condition.type)
        self._outer = set(function.known)
        self._aliases = dict(function.aliases)
        self._step = function.new_size("step")
        self.step: Any = from_size(self._step)
        self.block.insert_arg(relax.SizeType(self._step), 0)
        self.state = Var.of(self.block.insert_arg(self._state_type(), 1))
        function.known.update(
            size for type in self.block.arg_types for size in sizes.symbols(types.dims(type))
        )
        return self

    def _state_type(self) -> Attribute:
        first = self.operands[1].type
        if self._annotation is None:
            return first
        type = as_annotation(self._annotation).complete(None, function_frame().new_size)
        if type is None:
            raise ScriptError("the type of a loop's state needs its dtypes and its ranks")
        return types.substitute(type, function_frame().aliases)

    def _require_stable(self) -> None:
        declared, following = self.block.arg_types[1], self.outputs[0].type
        if not types.same_kind(declared, following):
            types.match(declared, following, "the next state")
        pairs = list(zip(types.dims(declared), types.dims(following)))
        changes = [own.vars <= self._outer and not sizes.equal(own, other) for own, other in pairs]
        if any(changes):
            own, other = pairs[changes.index(True)]
            error = StateChanges(
                f"a step makes an extent of the state {sizes.show(other)} where it was {sizes.show(own)}; "
                "give it a new size in the loop's `ty`, or check it with R.match_cast"
            )
            function = function_frame()
            new = [function.new_size() if is_new else own for (own, _), is_new in zip(pairs, changes)]
            error.type = types.with_dims(declared, new)
            raise error

    def _result_type(self) -> Attribute:
        rows = self.outputs[1].type
        extents = types.dims(rows)
        new = {
            size: function_frame().new_size() for size in dict.fromkeys(extents) if size.vars - self._outer
        }
        rows = types.with_dims(rows, [new.get(size, size) for size in extents])
        length = self._step
        if len(self.operands) == 2:
            length = index.maximum(types.dims(self.operands[0].type)[0], index.ZERO)
        return relax.TupleType((self.block.arg_types[1], stacked(rows, length)))

    def close(self, builder: IRBuilder) -> None:
        function = function_frame()
        function.reserved |= function.known
        function.known = self._outer
        function.aliases = self._aliases
        builder.location = self.location
        if len(self.outputs) != len(self.operands):
            raise ScriptError(
                "the body of a loop ends with R.step, which has a condition if the loop has one"
            )
        try:
            self._require_stable()
        except StateChanges:
            for op in walk(self.block):
                op.operands = []
            raise
        self.block.add_op(relax.OutputOp.create(operands=self.outputs))
        self.var.value = add(relax.LoopOp.get(self.operands, Region(self.block), self._result_type())).value
        block_frame().last = self.var


def loop(count: object, first: object = (), condition: object = None, ty: object = None) -> LoopFrame:
    """Up to `count` steps from the state `first`, while `condition` holds. None sets no limit.

    A step may change those extents of the state that `ty` leaves open, or gives new sizes.
    """
    return LoopFrame(count, first, condition, ty)


def step(state: object, rows: object = (), condition: object = None) -> Var:
    """End the body of a loop. The variable that it gives is the loop's result."""
    frame = block_frame()
    if not isinstance(frame, LoopFrame) or frame.outputs:
        raise ScriptError("R.step stands once, directly in a loop")
    frame.outputs = [value_of(value) for value in (state, rows, condition) if value is not None]
    return frame.var


def iterated(
    count: object, first: object, body: Callable[[Any, Var], object], condition: object = None
) -> LoopFrame:
    """A loop whose `body(step, state)` ends with `R.step`. It is built until its type is stable."""
    type = None
    while True:
        try:
            with loop(count, first, condition, type) as frame:
                body(frame.step, frame.state)
            return frame
        except StateChanges as error:
            type = error.type
