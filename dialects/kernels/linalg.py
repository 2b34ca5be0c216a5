"""What the named ops of `linalg` compute, as upstream MLIR specifies it.

The bodies that xDSL hides in them leave out the casts, and that of a pool takes its maximum with the window.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.abstract_ops import ConvOperation, NamedOperation
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import BOOL, DType
from xtir.dialects.support.errors import XtirError

_ARITHMETIC = {
    "add": {"float": "addf", "int": "addi", "uint": "addi", "bool": "ori"},
    "sub": {"float": "subf", "int": "subi", "uint": "subi"},
    "mul": {"float": "mulf", "int": "muli", "uint": "muli", "bool": "andi"},
    "max": {"float": "maximumf", "int": "maxsi", "uint": "maxui"},
    "min": {"float": "minimumf", "int": "minsi", "uint": "minui"},
}
_FUNCTIONS = ("exp", "log", "sqrt")


def _element_type(operand: SSAValue) -> Attribute:
    type = operand.type
    return type.element_type if isinstance(type, MemRefType | TensorType) else type


def _as_integer(dtype: DType, is_unsigned: bool) -> DType:
    if is_unsigned and dtype.kind == "int":
        return dtypes.named(f"u{dtype}")
    return dtype


def cast(
    value: SSAValue, source: DType, target: DType, emitter: Emitter, is_unsigned: bool = False
) -> SSAValue:
    """Without `is_unsigned`, signless integers count as signed, `i1` too. An `i1` gets the lowest bit."""
    if source is target:
        return value
    if source is BOOL and not is_unsigned:
        return emitter.op("arith.select", value, emitter.constant(-1, target), emitter.constant(0, target))
    source = _as_integer(source, is_unsigned)
    if target is BOOL:
        number = emitter.cast(value, source, dtypes.INT64)
        lowest = emitter.op("arith.andi", number, emitter.constant(1, dtypes.INT64))
        return emitter.cast(lowest, dtypes.INT64, BOOL)
    return emitter.cast(value, source, _as_integer(target, is_unsigned))


def _elementwise(op: NamedOperation, elements: Sequence[SSAValue], emitter: Emitter) -> SSAValue:
    name = op.name.removeprefix("linalg.")
    *given, result = [dtypes.of(_element_type(operand)) for operand in op.operands]
    wanted = [result, result]
    if name == "select":
        wanted = [BOOL, result, result]
    elif name in _FUNCTIONS:
        wanted = [result]
    if given != wanted:
        raise XtirError(f"{op.name} to {result} takes {', '.join(map(str, wanted))}, and casts nothing", op)
    if name == "select":
        return emitter.op("arith.select", *elements[:3])
    if name in _FUNCTIONS and result.is_float:
        return emitter.op(f"math.{name}", elements[0])
    return _arithmetic(op, name, elements[0], elements[1], emitter)


def _arithmetic(op: Operation, name: str, lhs: SSAValue, rhs: SSAValue, emitter: Emitter) -> SSAValue:
    dtype = dtypes.of(_element_type(op.operands[-1]))
    opcode = _ARITHMETIC.get(name, {}).get(dtype.kind)
    if opcode is None:
        raise XtirError(f"{op.name} is not defined on {dtype}; write a linalg.generic", op)
    return emitter.op(f"arith.{opcode}", lhs, rhs)


def compute(op: NamedOperation, elements: Sequence[SSAValue], emitter: Emitter) -> SSAValue:
    """The new element of the result, from an element of each operand."""
    types = [dtypes.of(_element_type(operand)) for operand in op.operands]
    is_unsigned = "cast_unsigned" in str(op.attributes.get("cast"))

    def operand(number: int) -> SSAValue:
        return cast(elements[number], types[number], types[-1], emitter, is_unsigned)

    match op:
        case linalg.FillOp() | linalg.CopyOp():
            return operand(0)
        case linalg.PoolingNchwMaxOp():
            return _arithmetic(op, "max", elements[-1], operand(0), emitter)
        case linalg.MatmulOp() | ConvOperation():
            factors = [operand(0), operand(1)]
        case linalg.QuantizedMatmulOp():
            factors = [_arithmetic(op, "sub", operand(n), operand(n + 2), emitter) for n in (0, 1)]
        case _:
            return _elementwise(op, elements, emitter)
    product = _arithmetic(op, "mul", factors[0], factors[1], emitter)
    return _arithmetic(op, "add", elements[-1], product, emitter)


def correct_body(op: Operation) -> None:
    """Give a named op its specified body, without which one on mixed types does not verify."""
    types = [_element_type(operand) for operand in op.operands]
    if not isinstance(op, NamedOperation) or not all(map(dtypes.supported, types)):
        return
    body = Block(arg_types=types)
    emitter = Emitter(body.add_op, op.location)
    emitter.add(linalg.YieldOp(compute(op, body.args, emitter)))
    op.body.erase_block(0)
    op.body.add_block(body)
