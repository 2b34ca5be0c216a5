"""Lowers `tirx.dot` to the instruction that the table of dot products has for it."""

from __future__ import annotations

from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerType
from xdsl.ir import Attribute, Operation, SSAValue

from xtir.backends.llvm.code import Code
from xtir.dialects import tirx
from xtir.dialects.support import dtypes
from xtir.dialects.support.dots import Dot, dots_of
from xtir.dialects.support.target import Target


def _computes(dot: Dot, op: tirx.DotOp) -> bool:
    sums = dtypes.vector(dot.sums.value, dot.lanes)
    if dot.chain:
        sums = dtypes.vector(dtypes.INT16.value, 2 * dot.lanes)
    rhs = dtypes.vector(dot.rhs.value, 4 * dot.lanes // dot.rhs.bytes)
    is_unsigned = dot.lhs.kind == "uint"
    return (op.sums.type, op.rhs.type, op.rows, bool(op.unsigned)) == (sums, rhs, dot.rows, is_unsigned)


def _entry_for(op: Operation) -> Dot | None:
    target = Target.current()
    if target is None or not isinstance(op, tirx.DotOp):
        return None
    return next((dot for dot in dots_of(target) if _computes(dot, op)), None)


def has_instruction(op: Operation) -> bool:
    """Whether the current target has an instruction for an op that also has an expansion."""
    return _entry_for(op) is not None


def _as(code: Code, value: SSAValue, type: Attribute) -> SSAValue:
    return value if value.type == type else code.op(llvm.BitcastOp, [value], type)


def _repeated(code: Code, part: SSAValue, like: SSAValue) -> SSAValue:
    length = dtypes.lanes(part.type)
    copies = dtypes.lanes(like.type) // length
    bits = length * dtypes.of(part.type).bits
    if bits == 32:  # as one number, it is broadcast by its load
        return _as(code, code.splat(_as(code, part, IntegerType(bits)), copies), like.type)
    return code.shuffle(part, part, [*range(length)] * copies)


def dot(code: Code, op: tirx.DotOp, sums: SSAValue, lhs: SSAValue, rhs: SSAValue) -> SSAValue:
    entry = _entry_for(op)
    assert entry is not None
    factors = [_as(code, factor, op.rhs.type) for factor in (_repeated(code, lhs, rhs), rhs)]
    if entry.accumulates:
        return code.intrinsic(entry.instruction, [sums, *factors], sums.type)
    return code.binary("add", sums, code.intrinsic(entry.instruction, factors, sums.type))
