"""Converts the ops in a lowered function to `scf`, `memref`, `arith`, `math`, `vector` and `cf`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from xdsl.dialects import arith, cf, memref, scf, vector
from xdsl.dialects.builtin import IntegerAttr, MemRefType, UnrealizedConversionCastOp, VectorType, i1, i64
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from xtir.dialects import gpux, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import LANE, ZERO, Expr, Var, const, maximum
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.symbols import require_host_code
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.errors import XtirError
from xtir.dialects.tirx.control import yielded
from xtir.passes.analysis.accesses import is_vector
from xtir.passes.upstream.builder import UpstreamBuilder


def plain_type(type: Attribute) -> Attribute:
    """Upstream's arithmetic takes integers with no sign, and its back ends know no scopes."""
    if isinstance(type, MemRefType):
        return MemRefType(dtypes.of(type.element_type).value, type.get_shape())
    if type == INDEX:
        return type
    return dtypes.of(type).value


def _buffer_type(op: buffers.ShapeOp) -> Attribute:
    return plain_type(buffers.buffer_type(buffers.dtype_of(op.buffer), op.shape))


def _is_contiguous(op: tirx.AccessOp) -> bool:
    """Upstream packs a vector of `i1` into bits, but gives each element of a memref a byte."""
    if not op.lanes or not op.exprs or dtypes.element(op.value.type) == i1:
        return False
    first_lane = [*op.exprs[:-1], op.exprs[-1] - LANE.expr]
    return not any(is_vector(variable) for index in first_lane for variable in index.vars)


class BodyConverter:
    """`_CONVERSIONS` has the method for each op."""

    def __init__(self) -> None:
        self.values: dict[SSAValue, SSAValue] = {}

    def lookup(self, variable: Var) -> SSAValue:
        return self.values[variable.value]

    def region(self, block: Block, to: UpstreamBuilder) -> list[SSAValue]:
        """Convert the ops of `block`, and return what it yields."""
        for op in block.ops:
            to.emitter.location = op.location
            value = _CONVERSIONS[type(op)](self, op, to)
            if op.results:
                assert value is not None
                value.name_hint = value.name_hint or op.results[0].name_hint
                self.values[op.results[0]] = value
        for op in block.ops:
            if isinstance(op, tirx.AllocOp):
                to.emitter.add(memref.DeallocOp.get(self.values[op.buffer]))
        if isinstance(block.last_op, tirx.YieldOp):
            return [self.values[yielded(block)]]
        return []

    def _indices(self, exprs: Iterable[Expr], to: UpstreamBuilder, lane: int = 0) -> list[SSAValue]:
        """The values in one lane."""

        def lookup(variable: Var) -> SSAValue:
            return to.lane(self.lookup(variable), lane)

        return [to.index(expr.substitute({LANE: const(lane)}), lookup) for expr in exprs]

    # Numbers

    def _constant(self, op: arith.ConstantOp, to: UpstreamBuilder) -> SSAValue:
        return to.constant(scalar.constant_value(op.result), op.result.type)

    def _undefined(self, op: tirx.UndefOp, to: UpstreamBuilder) -> SSAValue:
        return to.constant(0, op.result.type)

    def _index(self, op: tirx.IndexOp, to: UpstreamBuilder) -> SSAValue:
        return to.broadcast(to.index(op.exprs[0], self.lookup, op.lanes), op.lanes)

    def _test(self, op: tirx.TestOp, to: UpstreamBuilder) -> SSAValue:
        return to.test(op.exprs, self.lookup, op.lanes)

    def _signless(self, op: UnrealizedConversionCastOp, to: UpstreamBuilder) -> SSAValue:
        return self.values[op.operands[0]]

    def _lanewise(self, op: Operation, to: UpstreamBuilder) -> SSAValue:
        operands = [self.values[operand] for operand in op.operands]
        element = dtypes.element(op.results[0].type)
        return to.apply(scalar.opcode(op), operands, element, scalar.predicate_of(op))

    def _broadcast(self, op: tirx.BroadcastOp, to: UpstreamBuilder) -> SSAValue:
        return to.broadcast(self.values[op.scalar], dtypes.lanes(op.result.type))

    def _shuffle(self, op: tirx.ShuffleOp, to: UpstreamBuilder) -> SSAValue:
        return to.shuffle(self.values[op.lhs], self.values[op.rhs], op.picks)

    def _reduce(self, op: tirx.ReduceOp, to: UpstreamBuilder) -> SSAValue:
        kind = op.combiner.data.removeprefix("arith.")
        if not kind.startswith(("min", "max")):
            kind = kind[:-1]  # "addf" and "addi" are both "add"
        reduction = vector.ReductionOp.build(  # its constructor gives the result the type of the vector
            operands=[self.values[op.vector], None],
            result_types=[op.result.type],
            properties={"kind": vector.CombiningKindAttr(vector.CombiningKindFlag(kind))},
        )
        return to.emitter.value(reduction)

    # Buffers

    def _allocate(self, op: tirx.AllocOp, to: UpstreamBuilder) -> SSAValue:
        sizes = self._indices([maximum(extent, ZERO) for extent in op.shape if extent.terms], to)
        return to.emitter.value(memref.AllocOp(sizes, [], _buffer_type(op), IntegerAttr(64, i64)))

    def _reshape(self, op: tirx.ReshapeOp, to: UpstreamBuilder) -> SSAValue:
        def number_or_value(expr: Expr) -> SSAValue | int:
            if expr.terms:
                return to.index(expr, self.lookup)
            return expr.offset

        sizes = [number_or_value(extent) for extent in op.shape]
        strides = [number_or_value(product(op.shape[axis + 1 :])) for axis in range(len(op.shape))]
        source = self.values[op.source]
        return to.emitter.value(
            memref.ReinterpretCastOp.from_dynamic(source, [0], sizes, strides, _buffer_type(op))
        )

    def _offset(self, op: tirx.OffsetOp, to: UpstreamBuilder) -> SSAValue:
        return to.index(flat_index(op.exprs, buffers.shape_of(op.buffer)), self.lookup)

    def _address(self, op: tirx.AddressOp, to: UpstreamBuilder) -> SSAValue:
        return self.address(op.buffer, flat_index(op.exprs, buffers.shape_of(op.buffer)), to)

    def address(self, buffer: SSAValue, offset: Expr, to: UpstreamBuilder) -> SSAValue:
        start = to.emitter.value(memref.ExtractAlignedPointerAsIndexOp.get(self.values[buffer]))
        distance = to.index(offset * buffers.dtype_of(buffer).bytes, self.lookup)
        return to.plain("arith.index_cast", to.plain("arith.addi", start, distance), to=i64)

    def _access_element(self, op: tirx.AccessOp, lane: int, to: UpstreamBuilder) -> Operation:
        buffer = self.values[op.buffer]
        indices = self._indices(op.exprs, to, lane)
        if isinstance(op, tirx.LoadOp):
            return to.emitter.add(memref.LoadOp.get(buffer, indices))
        return to.emitter.add(memref.StoreOp.get(to.lane(self.values[op.value], lane), buffer, indices))

    def _access_lane(self, op: tirx.AccessOp, lane: int, to: UpstreamBuilder) -> Operation:
        """The access of one lane, under its mask. For a load, the op that is returned gives the value."""
        if op.mask is None:
            return self._access_element(op, lane, to)
        types = [dtypes.element(type) for type in op.result_types]
        enabled = to.lane(self.values[op.mask], lane)
        branch = to.emitter.add(scf.IfOp(enabled, types, Region(Block()), Region(Block())))
        if_on, if_off = (to.into(region.block) for region in branch.regions)
        if_off.emitter.add(scf.YieldOp(*(if_off.constant(0, type) for type in types)))
        if_on.emitter.add(scf.YieldOp(*self._access_element(op, lane, if_on).results))
        return branch

    def _load(self, op: tirx.LoadOp, to: UpstreamBuilder) -> SSAValue:
        type = op.value.type
        if not isinstance(type, VectorType):
            return self._access_lane(op, 0, to).results[0]
        if not _is_contiguous(op):
            return to.gathered(type, lambda lane: self._access_lane(op, lane, to).results[0])
        buffer = self.values[op.buffer]
        indices = self._indices(op.exprs, to)
        if op.mask is None:
            return to.emitter.value(vector.LoadOp(buffer, indices, type))
        zeros = to.constant(0, type)
        return to.emitter.value(vector.MaskedLoadOp(buffer, indices, self.values[op.mask], zeros))

    def _store(self, op: tirx.StoreOp, to: UpstreamBuilder) -> None:
        if not _is_contiguous(op):
            for lane in range(op.lanes or 1):
                self._access_lane(op, lane, to)
            return
        buffer = self.values[op.buffer]
        value = self.values[op.value]
        indices = self._indices(op.exprs, to)
        if op.mask is None:
            to.emitter.add(vector.StoreOp(value, buffer, indices))
        else:
            to.emitter.add(vector.MaskedStoreOp(buffer, indices, self.values[op.mask], value))

    # Control flow

    def _arm(self, block: Block, to: UpstreamBuilder) -> Region:
        converted = Block()
        inner = to.into(converted)
        inner.emitter.add(scf.YieldOp(*self.region(block, inner)))
        return Region(converted)

    def _branch(self, op: tirx.IfOp, to: UpstreamBuilder) -> SSAValue | None:
        then_region = self._arm(op.then_body, to)
        else_region = Region()
        if op.else_body.first_op is not None:
            else_region = self._arm(op.else_body, to)
        branch = to.emitter.add(
            scf.IfOp(self.values[op.condition], op.result_types, then_region, else_region)
        )
        return next(iter(branch.results), None)

    def _loop(self, op: tirx.ForOp, to: UpstreamBuilder) -> None:
        if op.is_lockstep:
            raise XtirError('threads that run together have no form in scf; compile for "cuda"', op)
        start, stop, step = self._indices(op.exprs, to)
        body = Block(arg_types=[INDEX])
        body.args[0].name_hint = op.value.name_hint
        self.values[op.value] = body.args[0]
        self.region(op.body, to.into(body))
        if op.kind == "parallel":
            body.add_op(scf.ReduceOp())
            to.emitter.add(scf.ParallelOp([start], [stop], [step], Region(body)))
        else:
            body.add_op(scf.YieldOp())
            to.emitter.add(scf.ForOp(start, stop, step, [], body))

    def _while(self, op: tirx.WhileOp, to: UpstreamBuilder) -> None:
        header = Block()
        header.add_op(scf.ConditionOp(*self.region(op.header, to.into(header))))
        body = Block()
        self.region(op.body, to.into(body))
        body.add_op(scf.YieldOp())
        to.emitter.add(scf.WhileOp([], [], [header], [body]))

    def _assert(self, op: tirx.AssertOp, to: UpstreamBuilder) -> None:
        to.emitter.add(cf.AssertOp(self.values[op.condition], op.message))

    def _check_index(self, op: tirx.CheckIndexOp, to: UpstreamBuilder) -> None:
        index, extent = op.exprs
        inside = to.test([index, extent - 1 - index], self.lookup)
        to.emitter.add(cf.AssertOp(inside, f"an index is out of bounds for {op.subject.data}"))

    def _call(self, op: tirx.OpaqueOp, to: UpstreamBuilder) -> SSAValue | None:
        require_host_code(op)
        operands: list[SSAValue] = []
        for operand in op.operands:
            if buffers.is_buffer(operand):
                operands.append(self.address(operand, ZERO, to))
            else:
                operands.append(self.values[operand])
        callee, _ = op.as_call()
        return next(iter(to.call(callee, operands, op.result_types).results), None)

    def _nothing(self, op: Operation, to: UpstreamBuilder) -> None:
        pass


_WITHOUT_COUNTERPART = (
    ReturnOp, tirx.YieldOp, tirx.AssumeOp, tirx.AssumeShapeOp, tirx.OpaqueAccessOp, tirx.PrefetchOp,
    tirx.StartTimerOp, tirx.StopTimerOp,
)  # fmt: skip
_CONVERSIONS: dict[type[Operation], Callable[[BodyConverter, Any, UpstreamBuilder], SSAValue | None]] = {
    **dict.fromkeys(_WITHOUT_COUNTERPART, BodyConverter._nothing),
    **dict.fromkeys(scalar.OPS.values(), BodyConverter._lanewise),
    **dict.fromkeys((tirx.CallOp, *gpux.CALLS.values()), BodyConverter._call),
    arith.ConstantOp: BodyConverter._constant,
    tirx.UndefOp: BodyConverter._undefined,
    tirx.IndexOp: BodyConverter._index,
    tirx.TestOp: BodyConverter._test,
    UnrealizedConversionCastOp: BodyConverter._signless,
    tirx.LanewiseOp: BodyConverter._lanewise,
    tirx.BroadcastOp: BodyConverter._broadcast,
    tirx.ShuffleOp: BodyConverter._shuffle,
    tirx.ReduceOp: BodyConverter._reduce,
    tirx.AllocOp: BodyConverter._allocate,
    tirx.ReshapeOp: BodyConverter._reshape,
    tirx.OffsetOp: BodyConverter._offset,
    tirx.AddressOp: BodyConverter._address,
    tirx.LoadOp: BodyConverter._load,
    tirx.StoreOp: BodyConverter._store,
    tirx.IfOp: BodyConverter._branch,
    tirx.ForOp: BodyConverter._loop,
    tirx.WhileOp: BodyConverter._while,
    tirx.AssertOp: BodyConverter._assert,
    tirx.CheckIndexOp: BodyConverter._check_index,
}
