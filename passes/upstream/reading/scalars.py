"""Reads the ops on numbers. Arithmetic on indices becomes index expressions, which the proofs can follow."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

from xdsl.dialects import affine, arith, cf
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue
from xdsl.traits import IsTerminator

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import var
from xtir.dialects.core.traits import Native
from xtir.dialects.index import Expr, Var, const, maximum, minimum
from xtir.dialects.index.expr import negate
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.rewriting import clone, free_values, instantiate
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.passes.upstream.reading.arrays import Array, Window
from xtir.passes.upstream.reading.frame import ArrayType, Frame, Meaning, reads
from xtir.passes.upstream.reading.structured import applied

Binary = Callable[[Expr, Expr], Expr]
_ALWAYS: dict[str, Binary] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.minsi": minimum,
    "arith.maxsi": maximum,
}
_BY_POSITIVE: dict[str, Binary] = {"arith.floordivsi": operator.floordiv, "arith.ceildivsi": Expr.ceildiv}
_WITHOUT_SIGNS: dict[str, Binary] = {
    "arith.divsi": operator.floordiv,
    "arith.divui": operator.floordiv,
    "arith.ceildivui": Expr.ceildiv,
    "arith.remsi": operator.mod,
    "arith.remui": operator.mod,
}
_LARGEST_PRODUCT = 16


def _arithmetic(frame: Frame, name: str, lhs: Expr, rhs: Expr) -> Expr | None:
    if len(lhs.terms) * len(rhs.terms) > _LARGEST_PRODUCT:
        return None
    if name in _ALWAYS:
        return _ALWAYS[name](lhs, rhs)
    if name in _BY_POSITIVE and frame.kernel.facts.proves(rhs - 1):
        return _BY_POSITIVE[name](lhs, rhs)
    if name in _WITHOUT_SIGNS and frame.kernel.facts.proves_all([lhs, rhs - 1]):
        return _WITHOUT_SIGNS[name](lhs, rhs)
    return None


def _conditions(predicate: str | None, lhs: Expr, rhs: Expr) -> list[Expr] | None:
    equal = [lhs - rhs, rhs - lhs]
    ordered = {"slt": [rhs - lhs - 1], "sle": [rhs - lhs], "sgt": [lhs - rhs - 1], "sge": [lhs - rhs]}
    return {"eq": equal, "ne": negate(equal), **ordered}.get(predicate or "")


def _on_indices(frame: Frame, op: Operation) -> Meaning | None:
    if isinstance(op, arith.ConstantOp) and op.result.type == dtypes.INDEX:
        assert isinstance(op.value, IntegerAttr)
        return const(op.value.value.data)
    if list(op.operand_types) != [dtypes.INDEX, dtypes.INDEX]:
        return None
    lhs, rhs = frame.indices(op.operands)
    if not isinstance(op, arith.CmpiOp):
        return _arithmetic(frame, op.name, lhs, rhs)
    conditions = _conditions(scalar.predicate_of(op), lhs, rhs)
    return None if conditions is None else frame.kernel.emitter.test(conditions)


def _native(frame: Frame, op: Operation) -> list[Meaning]:
    """An op of xtir's own stays as it is."""
    values: dict[SSAValue, SSAValue] = {}
    indices: dict[Var, Expr] = {}
    for value in free_values(op):
        meaning = frame.meanings[value]
        if isinstance(meaning, Expr):
            indices[var(value)] = meaning
        elif isinstance(meaning, SSAValue):
            values[value] = meaning
        elif isinstance(meaning, Window) and meaning.is_whole:
            values[value] = meaning.buffer
        else:
            raise XtirError(f"{op.name} takes whole buffers only; use tirx.view for a part of one", op)
    instantiate([op], indices, frame.kernel.emitter, values)
    results = [values[result] for result in op.results]
    return [Window.whole(result) if buffers.is_buffer(result) else result for result in results]


@reads(Operation)
def read_other(frame: Frame, op: Operation) -> list[Meaning]:
    if op.has_trait(Native):
        return _native(frame, op)
    if (found := _on_indices(frame, op)) is not None:
        return [found]
    on_arrays = any(isinstance(frame.meanings[value], Array) for value in op.operands)
    gives_arrays = any(isinstance(type, ArrayType) for type in op.result_types)
    if on_arrays or gives_arrays or op.regions or op.has_trait(IsTerminator):
        problem = f"{op.name} is not supported in a primitive function"
        if op.dialect_name() in ("arith", "math"):
            problem = f"{op.name} is not supported on whole tensors; put it in a linalg.generic"
        raise XtirError(problem, op)
    operands = {value: frame.number(value) for value in op.operands}
    return list(frame.kernel.emitter.add(clone(op, operands)).results)


@reads(tirx.AssumeShapeOp)
def read_stated_shape(frame: Frame, op: tirx.AssumeShapeOp) -> None:
    stated = [e.substitute({v: frame.index(v.value) for v in e.vars}) for e in op.shape]
    pairs = list(zip(frame.array(op.buffer).shape, stated))
    frame.kernel.require_equal(pairs, "the shape of a buffer and the one that is stated for it")


@reads(affine.ApplyOp, affine.MinOp)
def read_affine(frame: Frame, op: affine.ApplyOp | affine.MinOp) -> list[Meaning]:
    return [reduce(minimum, applied(op.map.data, frame.indices(op.operands)))]


@reads(cf.AssertOp)
def read_assert(frame: Frame, op: cf.AssertOp) -> None:
    frame.kernel.emitter.add(tirx.AssertOp.get(frame.number(op.arg), op.msg.data))
