"""Lowers the intrinsics in which the lanes of a warp work together."""

from __future__ import annotations

from xdsl.dialects import llvm
from xdsl.dialects.builtin import DenseArrayBase, IntegerType, f32, i32, i64
from xdsl.ir import Attribute, SSAValue

from xtir.backends.llvm.code import Code, integer
from xtir.dialects import nvvm
from xtir.dialects.gpux import WARP_SIZE
from xtir.dialects.support import dtypes

_MMA_TYPES = {"float16": "f16", "bfloat16": "bf16", "int8": "s8"}
_SHUFFLE_KINDS = {"idx": "idx", "up": "up", "down": "down", "xor": "bfly"}


def _bitcast(code: Code, value: SSAValue, type: Attribute) -> SSAValue:
    if value.type == type:
        return value
    return code.op(llvm.BitcastOp, [value], type)


def _word_for(register: Attribute) -> Attribute:
    """The type of the lanes in which registers of a type are put together."""
    return f32 if register == f32 else i32


def _registers(code: Code, vector: SSAValue, type: Attribute) -> list[SSAValue]:
    """The 32-bit parts of a vector."""
    count = dtypes.lanes(vector.type) * dtypes.of(vector.type).bits // 32
    words = _bitcast(code, vector, dtypes.vector(_word_for(type), count))
    return [_bitcast(code, code.extract(words, number), type) for number in range(count)]


def _vector(code: Code, struct: SSAValue, type: Attribute) -> SSAValue:
    """The inverse of `_registers`, for the fields of a struct."""
    assert isinstance(struct.type, llvm.LLVMStructType)
    fields = struct.type.types.data
    word = _word_for(fields[0])
    words = code.undefined(dtypes.vector(word, len(fields)))
    for number, field in enumerate(fields):
        part = code.op(llvm.ExtractValueOp, [struct], field, position=DenseArrayBase.from_list(i64, [number]))
        words = code.insert(words, _bitcast(code, part, word), number)
    return _bitcast(code, words, type)


def shuffle(
    code: Code, kind: str, mask: SSAValue, value: SSAValue, amount: SSAValue, width: SSAValue
) -> SSAValue:
    """The instruction moves 32 bits. Its last operand has the segments' mask, above the lane to clamp at."""
    mask, amount, width = (code.resize(number, i32) for number in (mask, amount, width))
    segments = code.binary("shl", code.binary("sub", code.constant(WARP_SIZE, i32), width), 8)
    clamp = code.binary("or", segments, 0 if kind == "up" else WARP_SIZE - 1)

    def move(word: SSAValue) -> SSAValue:
        operands = [mask, word, amount, clamp]
        return code.op(nvvm.ShuffleOp, operands, word.type, kind=nvvm.ShflKind(_SHUFFLE_KINDS[kind]))

    bits = dtypes.of(value.type).bits
    if bits == 32:
        return move(value)
    if bits == 64:
        halves = _bitcast(code, value, dtypes.vector(i32, 2))
        for lane in (0, 1):
            halves = code.insert(halves, move(code.extract(halves, lane)), lane)
        return _bitcast(code, halves, value.type)
    word = move(code.convert("zext", _bitcast(code, value, IntegerType(bits)), i32))
    return _bitcast(code, code.convert("trunc", word, IntegerType(bits)), value.type)


def ldmatrix(code: Code, pointer: SSAValue, type: Attribute, transposed: bool) -> SSAValue:
    layout = nvvm.MmaLayout("col" if transposed else "row")
    four_words = nvvm.struct_of(i32, i32, i32, i32)
    loaded = code.op(nvvm.LdMatrixOp, [pointer], four_words, num=integer(4, i32), layout=layout)
    return _vector(code, loaded, type)


def mma(code: Code, dtype: dtypes.DType, a: SSAValue, b: SSAValue, c: SSAValue) -> SSAValue:
    factors = _MMA_TYPES[dtype.name]
    factor_register = nvvm.MmaOp.FACTORS[factors]
    sum_register = dtypes.element(c.type)
    if dtypes.of(sum_register).bits == 16:
        sum_register = dtypes.vector(sum_register, 2)
    registers = _registers(code, a, factor_register)
    registers += _registers(code, b, factor_register)
    registers += _registers(code, c, sum_register)
    return _vector(code, code.add(nvvm.MmaOp.get(factors, registers)), c.type)
