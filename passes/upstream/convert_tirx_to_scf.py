"""Turns lowered functions into upstream's `scf`, `memref`, `arith`, `math` and `vector`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from xdsl.context import Context
from xdsl.dialects import arith, cf, memref, scf, vector
from xdsl.dialects.builtin import (
    IntegerAttr,
    MemRefType,
    ModuleOp,
    VectorType,
    i1,
    i64,
)
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import buffers, dtypes, edits, function, ir, scalar, stir, tirx
from xtir.dialects.dtypes import INDEX
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.expansion import expanded
from xtir.dialects.function import Parameter
from xtir.dialects.index import (
    LANE,
    ZERO,
    Expr,
    Var,
    const,
    maximum,
)
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.rewriting import (
    erase,
)
from xtir.dialects.signature import Signature
from xtir.dialects.symbols import require_host_code
from xtir.dialects.tirx.control import yielded
from xtir.passes.analysis.accesses import (
    is_vector,
)
from xtir.passes.infrastructure import OpPattern, apply_patterns, require_lowered
from xtir.passes.upstream.numbers import Numbers


def _plain_type(type: Attribute) -> Attribute:
    """Upstream's arithmetic takes integers with no sign, and its back ends know no scopes."""
    if isinstance(type, MemRefType):
        return MemRefType(dtypes.of(type.element_type).value, type.get_shape())
    return type if type == INDEX else dtypes.of(type).value


class _Converter:
    def __init__(self) -> None:
        self.values: dict[SSAValue, SSAValue] = {}

    def lookup(self, variable: Var) -> SSAValue:
        return self.values[variable.value]

    def function(self, source: FuncOp, by_lane: bool, callees: dict[str, FuncOp]) -> FuncOp:
        signature = Signature.of_kernel(source)
        parameters = function.parameters(source)
        passed = [parameter.value for parameter in parameters]
        result = FuncOp(
            source.sym_name.data,
            ([_plain_type(a.type) for a in passed], []),
            visibility=source.sym_visibility,
        )
        result.location = source.location
        result.attributes = {k: v for k, v in source.attributes.items() if k.partition(".")[0] == "llvm"}
        for old, new in zip(passed, result.args):
            self.values[old], new.name_hint = new, old.name_hint
        to = Numbers(Emitter(result.body.block.add_op, source.location), by_lane, callees)
        for size, number, axis, stride, rest in signature.solutions:
            if signature.leaves[number].is_tensor:
                found = Var(to.emitter.value(memref.DimOp(result.args[number], to.constant(axis))))
                self.values[found.value] = found.value
                self.values[size.value] = to.index((found.expr - rest) // stride, self.lookup)
        self.check_shapes(signature, parameters, to)
        if not by_lane:  # xDSL's interpreter has no addresses
            self.check_overlaps(parameters, to)
        self.region(source.body.block, to)
        to.emitter.add(ReturnOp())
        return result

    def check_shapes(self, signature: Signature, parameters: list[Parameter], to: Numbers) -> None:
        solved = {(solution.leaf, solution.axis): solution.size for solution in signature.solutions}
        for number, parameter in enumerate(parameters):
            if parameter.shape is None:
                continue
            for axis, extent in enumerate(buffers.shape_of(parameter.value)):
                size = solved.get((number, axis))
                if extent.terms and (size is None or extent != size.expr):
                    found = to.emitter.value(memref.DimOp(self.values[parameter.value], to.constant(axis)))
                    fits = to.compare("eq", found, to.index(extent, self.lookup))
                    to.emitter.add(cf.AssertOp(fits, f"axis {axis} of {parameter.name} has the wrong extent"))

    def check_overlaps(self, parameters: list[Parameter], to: Numbers) -> None:
        """Schedules and lowering count on a written buffer being no part of another."""
        arrays = [parameter for parameter in parameters if parameter.shape is not None]
        pairs = [pair for pair in combinations(arrays, 2) if pair[0].written or pair[1].written]
        starts = {array.value: self.address(array.value, ZERO, to) for array in arrays if pairs}
        ends = {buffer: self.address(buffer, product(buffers.shape_of(buffer)), to) for buffer in starts}
        for first, second in pairs:
            start = to.plain("arith.maxui", starts[first.value], starts[second.value])
            end = to.plain("arith.minui", ends[first.value], ends[second.value])
            to.emitter.add(cf.AssertOp(to.compare("uge", start, end), f"{first.name} overlaps {second.name}"))

    def region(self, block: Block, to: Numbers) -> list[SSAValue]:
        """Convert the ops of `block`, and return what it yields."""
        for op in block.ops:
            to.emitter.location = op.location
            if not op.results:
                self.statement(op, to)
            else:
                value = self.values[op.results[0]] = self.value(op, to)
                value.name_hint = value.name_hint or op.results[0].name_hint
        for alloc in (op for op in block.ops if isinstance(op, tirx.AllocOp)):
            to.emitter.add(memref.DeallocOp.get(self.values[alloc.buffer]))
        return [self.values[yielded(block)]] if isinstance(block.last_op, tirx.YieldOp) else []

    def indices(self, exprs: Iterable[Expr], to: Numbers, lane: int = 0) -> list[SSAValue]:
        """The values in one lane."""
        return [
            to.index(e.substitute({LANE: const(lane)}), lambda v: to.lane(self.lookup(v), lane))
            for e in exprs
        ]

    def value(self, op: Operation, to: Numbers) -> SSAValue:
        operands, type = [self.values[operand] for operand in op.operands], op.results[0].type
        match op:
            case arith.ConstantOp() | tirx.UndefOp():
                return to.constant(
                    scalar.constant_value(op.result) if isinstance(op, arith.ConstantOp) else 0, type
                )
            case tirx.IndexOp():
                return to.broadcast(to.index(op.exprs[0], self.lookup, op.lanes), op.lanes)
            case tirx.TestOp():
                return to.test(op.exprs, self.lookup, op.lanes)
            case tirx.LoadOp():
                return self.load(op, to)
            case tirx.IfOp():
                return self.branch(op, to).results[0]
            case tirx.AllocOp():
                sizes = self.indices((maximum(e, ZERO) for e in op.shape if e.terms), to)
                return to.emitter.value(
                    memref.AllocOp(sizes, [], self._buffer_type(op), IntegerAttr(64, i64))
                )
            case tirx.ReshapeOp():
                strides = [product(op.shape[axis + 1 :]) for axis in range(len(op.shape))]
                mixed = [
                    [to.index(e, self.lookup) if e.terms else e.offset for e in own]
                    for own in (op.shape, strides)
                ]
                return to.emitter.value(
                    memref.ReinterpretCastOp.from_dynamic(
                        operands[0], [0], mixed[0], mixed[1], self._buffer_type(op)
                    )
                )
            case tirx.OffsetOp() | tirx.AddressOp():
                offset = flat_index(op.exprs, buffers.shape_of(op.buffer))
                if isinstance(op, tirx.OffsetOp):
                    return to.index(offset, self.lookup)
                return self.address(op.buffer, offset, to)
            case tirx.OpaqueOp():
                return self.call(op, to).results[0]
            case tirx.BroadcastOp():
                return to.broadcast(operands[0], dtypes.lanes(type))
            case tirx.ShuffleOp():
                return to.shuffle(operands[0], operands[1], op.picks)
            case tirx.ReduceOp():
                short = op.combiner.data.removeprefix("arith.")
                kind = vector.CombiningKindFlag(short if short.startswith(("min", "max")) else short[:-1])
                # The op's own constructor gives the result the type of the vector.
                properties = {"kind": vector.CombiningKindAttr(kind)}
                reduction = vector.ReductionOp.build(
                    operands=[operands[0], None], result_types=[type], properties=properties
                )
                return to.emitter.value(reduction)
        if (opcode := scalar.opcode(op)) not in scalar.OPS:  # the cast of an unsigned parameter
            return operands[0]
        return to.apply(opcode, operands, dtypes.element(type), scalar.predicate_of(op))

    @staticmethod
    def _buffer_type(op: buffers.ShapeOp) -> Attribute:
        return _plain_type(buffers.buffer_type(buffers.dtype_of(op.buffer), op.shape))

    def address(self, buffer: SSAValue, offset: Expr, to: Numbers) -> SSAValue:
        start = to.emitter.value(memref.ExtractAlignedPointerAsIndexOp.get(self.values[buffer]))
        distance = to.index(offset * buffers.dtype_of(buffer).bytes, self.lookup)
        return to.plain("arith.index_cast", to.plain("arith.addi", start, distance), to=i64)

    def call(self, op: tirx.OpaqueOp, to: Numbers) -> Operation:
        require_host_code(op)
        operands = [
            self.address(o, ZERO, to) if buffers.is_buffer(o) else self.values[o] for o in op.operands
        ]
        return to.call(op.as_call()[0], operands, op.result_types)

    @staticmethod
    def _is_contiguous(op: tirx.AccessOp) -> bool:
        """Upstream packs a vector of `i1` into bits, but gives each element of a memref a byte."""
        starts = [*op.exprs[:-1], *(last - LANE.expr for last in op.exprs[-1:])]
        steady = not any(is_vector(variable) for start in starts for variable in start.vars)
        return bool(op.exprs) and steady and dtypes.element(op.value.type) != i1

    def _by_lane(self, op: tirx.AccessOp, lane: int, to: Numbers) -> Any:
        """The access of one lane, under its mask. A load gives its value."""
        buffer, is_load, element = (
            self.values[op.buffer],
            isinstance(op, tirx.LoadOp),
            dtypes.element(op.value.type),
        )
        inner, branch = to, None
        if op.mask is not None:
            enabled = to.lane(self.values[op.mask], lane)
            branch = to.emitter.add(scf.IfOp(enabled, [element] * is_load, Region(Block()), Region(Block())))
            inner, other = (to.into(region.block) for region in branch.regions)
            other.emitter.add(scf.YieldOp(*([other.constant(0, element)] if is_load else [])))
        indices = self.indices(op.exprs, inner, lane)
        access = inner.emitter.add(
            memref.LoadOp.get(buffer, indices)
            if is_load
            else memref.StoreOp.get(inner.lane(self.values[op.value], lane), buffer, indices)
        )
        if branch is not None:
            inner.emitter.add(scf.YieldOp(*access.results))
        return (branch or access).results[0] if is_load else None

    def load(self, op: tirx.LoadOp, to: Numbers) -> SSAValue:
        buffer, type = self.values[op.buffer], op.value.type
        if not isinstance(type, VectorType):
            return self._by_lane(op, 0, to)
        if not self._is_contiguous(op):
            return to.gathered(type, lambda lane: self._by_lane(op, lane, to))
        indices = self.indices(op.exprs, to)
        if op.mask is None:
            return to.emitter.value(vector.LoadOp(buffer, indices, type))
        return to.emitter.value(
            vector.MaskedLoadOp(buffer, indices, self.values[op.mask], to.constant(0, type))
        )

    def store(self, op: tirx.StoreOp, to: Numbers) -> None:
        buffer, value = self.values[op.buffer], self.values[op.value]
        if not op.lanes or not self._is_contiguous(op):
            for lane in range(op.lanes or 1):
                self._by_lane(op, lane, to)
        elif op.mask is None:
            to.emitter.add(vector.StoreOp(value, buffer, self.indices(op.exprs, to)))
        else:
            to.emitter.add(
                vector.MaskedStoreOp(buffer, self.indices(op.exprs, to), self.values[op.mask], value)
            )

    def branch(self, op: tirx.IfOp, to: Numbers) -> Operation:
        regions = [Region(Block()), Region(Block() if op.else_body.first_op else [])]
        for old, new in zip(op.regions, regions):
            for inner in map(to.into, new.blocks):
                inner.emitter.add(scf.YieldOp(*self.region(old.block, inner)))
        return to.emitter.add(scf.IfOp(self.values[op.condition], op.result_types, regions[0], regions[1]))

    def statement(self, op: Operation, to: Numbers) -> None:
        """Hints, timers and stated shapes have no counterpart."""
        match op:
            case tirx.StoreOp():
                self.store(op, to)
            case tirx.IfOp():
                self.branch(op, to)
            case tirx.ForOp() if op.is_lockstep:
                raise XtirError('threads that run together have no form in scf; compile for "cuda"', op)
            case tirx.ForOp():
                (start, stop, step), body = self.indices(op.exprs, to), Block(arg_types=[INDEX])
                self.values[op.value], body.args[0].name_hint = body.args[0], op.value.name_hint
                self.region(op.body, to.into(body))
                body.add_op(scf.ReduceOp() if op.kind == "parallel" else scf.YieldOp())
                parallel = op.kind == "parallel"
                to.emitter.add(
                    scf.ParallelOp([start], [stop], [step], Region(body))
                    if parallel
                    else scf.ForOp(start, stop, step, [], body)
                )
            case tirx.WhileOp():
                header, body = Block(), Block()
                header.add_op(scf.ConditionOp(*self.region(op.header, to.into(header))))
                self.region(op.body, to.into(body))
                body.add_op(scf.YieldOp())
                to.emitter.add(scf.WhileOp([], [], [header], [body]))
            case tirx.AssertOp():
                to.emitter.add(cf.AssertOp(self.values[op.condition], op.message))
            case tirx.CheckIndexOp():
                inside = to.test([op.exprs[0], op.exprs[1] - 1 - op.exprs[0]], self.lookup)
                to.emitter.add(cf.AssertOp(inside, f"an index is out of bounds for {op.subject.data}"))
            case tirx.OpaqueOp():
                self.call(op, to)


@dataclass
class _ConvertFunction(OpPattern[FuncOp]):
    root = FuncOp
    by_lane: bool
    callees: dict[str, FuncOp] = field(default_factory=dict)

    def rewrite(self, op: FuncOp, rewriter: PatternRewriter) -> None:
        if function.is_kernel(op):
            function.check_supported(op)
            require_lowered(
                op, ConvertTirxToSCF.name, {stir.BlockOp: "lower-s-tir", tirx.ViewOp: "lower-match-buffer"}
            )
            rewriter.replace(op, _Converter().function(expanded(op), self.by_lane, self.callees), [])


def convert_module(module: ModuleOp, by_lane: bool) -> None:
    for op in list(module.ops):
        if op.name == "relax.func" or function.PLAN in op.attributes:
            raise XtirError(f"{ConvertTirxToSCF.name} converts PrimFuncs, and no Relax function", op)
        if isinstance(op, ir.InfoOp):
            erase(op)
    apply_patterns(module, pattern := _ConvertFunction(by_lane))
    defined = {op.sym_name.data for op in module.ops if isinstance(op, FuncOp)}
    edits.append(module.body.block, [op for name, op in pattern.callees.items() if name not in defined])


@dataclass(frozen=True)
class ConvertTirxToSCF(ModulePass):
    """Converts each function to `scf`, `memref`, `arith`, `math`, `vector` and `cf.assert`.

    Symbolic sizes are read with `memref.dim`, so the arguments are those that a caller passes, and their
    shapes are asserted. Integers lose their signs, and buffers their scopes. Comparisons, selects and casts
    that xDSL does not define on vectors are done lane by lane. The output format `upstream` keeps them whole,
    and also asserts that a written buffer overlaps no other. Runs after `lower-s-tir`, or after
    `lower-opaque-block` to leave the loops as they are.
    """

    name = "convert-tirx-to-scf"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        convert_module(op, by_lane=True)
