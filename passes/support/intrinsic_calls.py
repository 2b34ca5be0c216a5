"""Reads the arguments of TVM's GPU intrinsics, which address memory by pointers and flat offsets."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import var
from xtir.dialects.index import LANE, ZERO, Expr, Facts, Var, const, simplify
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.lanes import reinterpreted
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.intrinsics import SPELLINGS
from xtir.passes.analysis.accesses import Analysis

_ARITHMETIC: dict[str, Callable[[Expr, Expr], Expr]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.floordivsi": operator.floordiv,
    "tirx.floormod": operator.mod,
}


def in_source(buffer: SSAValue, indices: Sequence[Expr]) -> tuple[SSAValue, list[Expr]]:
    """The same element, without views."""
    place = list(indices)
    while isinstance(view := buffer.owner, tirx.ViewOp):
        buffer, place = view.source, view.source_indices(place)
    return buffer, place


def offset_of(buffer: SSAValue, indices: Sequence[Expr]) -> Expr:
    """How many elements lie before one, in the layout that the buffer has now."""
    source, place = in_source(buffer, indices)
    return flat_index(place, buffers.shape_of(source))


def unflattened(offset: Expr, shape: Sequence[Expr], facts: Facts) -> list[Expr]:
    """The indices of the element that lies so many after the first."""
    indices: list[Expr] = []
    for extent in reversed(shape[1:]):
        rows, rest = offset.divide(extent)
        if not facts.proves_all([rest, extent - 1 - rest]):
            rows += simplify(rest // extent, facts)
            rest = simplify(rest % extent, facts)
        indices.insert(0, rest)
        offset = rows
    return [offset, *indices][: len(shape)]


@dataclass(frozen=True)
class Pointer:
    """So many stored elements after the one at `origin`. It counts in elements of `dtype`."""

    buffer: SSAValue
    origin: Sequence[Expr]
    offset: Expr
    dtype: DType

    @property
    def ratio(self) -> int:
        """How many stored elements one of its own takes."""
        return self.dtype.bytes // buffers.dtype_of(self.buffer).bytes

    def __add__(self, count: Expr | int) -> Pointer:
        return replace(self, offset=self.offset + const(count) * self.ratio)

    def _indices(self, lanes: int, facts: Facts) -> list[Expr]:
        """Those of a run. If its length divides that of a row, it is taken to stay in one."""
        shape = buffers.shape_of(self.buffer)
        lane = LANE.expr if lanes else ZERO
        if lanes and (shape[-1].constant or 0) % lanes:
            steps = unflattened(self.offset + lane, shape, facts.with_range(LANE, ZERO, const(lanes)))
        else:
            steps = unflattened(self.offset, shape, facts)
            steps[-1] += lane
        return [start + step for start, step in zip(self.origin, steps)]

    def _stored_lanes(self, lanes: int) -> int:
        return lanes if self.ratio == 1 else max(lanes, 1) * self.ratio

    def load(self, emitter: Emitter, facts: Facts, lanes: int = 0) -> SSAValue:
        count = self._stored_lanes(lanes)
        stored = emitter.value(tirx.LoadOp.get(self.buffer, self._indices(count, facts), count))
        return reinterpreted(emitter, stored, self.dtype)

    def store(self, value: SSAValue, emitter: Emitter, facts: Facts) -> None:
        stored = reinterpreted(emitter, value, buffers.dtype_of(self.buffer))
        emitter.add(tirx.StoreOp.get(stored, self.buffer, self._indices(dtypes.lanes(stored.type), facts)))


class Call:
    """The arguments of an intrinsic, by their numbers."""

    def __init__(self, op: tirx.CallOp) -> None:
        self.op = op
        self.callee, self.arguments = op.as_call()
        self.result_type: DType | None = None
        """What TVM prints before the arguments of some calls."""
        if self.arguments and self.arguments[0] in dtypes.DTYPES:
            self.result_type = dtypes.named(self.arguments.pop(0))
        self.emitter = Emitter.before(op)
        self.facts = Analysis(op).at(op).facts

    def error(self, problem: str) -> XtirError:
        return XtirError(f"{SPELLINGS.get(self.callee, self.callee)} {problem}", self.op)

    def expect(self, count: int, what: str, optional: int = 0) -> None:
        if not count <= len(self.arguments) <= count + optional:
            raise self.error(f"takes {what}")

    def text(self, number: int, *choices: str) -> str:
        given = self.arguments[number]
        if given not in choices:
            raise self.error(f"takes {' or '.join(map(repr, choices))} as its argument {number + 1}")
        return str(given)

    def value(self, number: int) -> SSAValue:
        given = self.arguments[number]
        if not isinstance(given, SSAValue) or buffers.is_buffer(given) or dtypes.lanes(given.type):
            raise self.error(f"takes a number as its argument {number + 1}")
        return given

    def index(self, number: int) -> Expr:
        value = self.value(number)
        if dtypes.of(value.type).is_float:
            raise self.error(f"takes an integer as its argument {number + 1}")
        return self._expr(value)

    def constant(self, number: int) -> int:
        found = self.index(number).constant
        if found is None:
            raise self.error(f"takes a constant as its argument {number + 1}")
        return found

    def buffer(self, number: int) -> SSAValue:
        given = self.arguments[number]
        if not isinstance(given, SSAValue) or not buffers.is_buffer(given):
            raise self.error(f"takes A.data, for a buffer A, as its argument {number + 1}")
        return given

    def pointer(self, number: int, dtype: DType | None = None, offset: int | None = None) -> Pointer:
        """An address or `A.data`, plus the argument `offset` in elements of `dtype`."""
        given = self.arguments[number]
        if isinstance(given, SSAValue) and isinstance(address := given.owner, tirx.AddressOp):
            buffer = address.buffer
            start = offset_of(buffer, [self._resolved(index) for index in address.exprs])
        else:
            buffer = self.buffer(number)
            start = ZERO
        source, origin = in_source(buffer, [ZERO] * len(buffers.shape_of(buffer)))
        stored = buffers.dtype_of(source)
        dtype = dtype or stored
        if dtype.bytes % stored.bytes or not origin:
            raise self.error(f"cannot take {name_of(source)} for an array of {dtype}")
        pointer = Pointer(source, origin, start - offset_of(source, origin), dtype)
        return pointer if offset is None else pointer + self.index(offset)

    def _resolved(self, expr: Expr) -> Expr:
        return expr.substitute({variable: self._expr(variable.value) for variable in _computed(expr)})

    def _expr(self, value: SSAValue) -> Expr:
        """As in a subscript, the arithmetic has 64 bits."""
        op = value.owner
        if not isinstance(op, Operation):
            return self._opaque(value)
        match op:
            case arith.ConstantOp():
                return const(int(scalar.constant_value(value)))
            case tirx.IndexOp():
                return self._resolved(op.exprs[0])
            case tirx.OffsetOp():
                return offset_of(op.buffer, [self._resolved(index) for index in op.exprs])
            case arith.IndexCastOp() | arith.ExtSIOp():
                return self._expr(op.operands[0])
        if op.name in _ARITHMETIC:
            return _ARITHMETIC[op.name](*map(self._expr, op.operands))
        return self._opaque(value)

    def _opaque(self, value: SSAValue) -> Expr:
        if value.type != dtypes.INDEX:
            value = self.emitter.op("arith.index_cast", value, to=dtypes.INDEX)
        return var(value).expr


def _computed(expr: Expr) -> list[Var]:
    return [variable for variable in expr.vars if isinstance(variable.value.owner, Operation)]


def size_of(buffer: SSAValue) -> Expr:
    return product(buffers.shape_of(buffer))
