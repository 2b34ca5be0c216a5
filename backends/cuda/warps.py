"""Lowers the intrinsics in which the lanes of a warp work together."""

from __future__ import annotations

from xdsl.dialects import llvm
from xdsl.dialects.builtin import DenseArrayBase, IntegerType, f32, i32, i64
from xdsl.ir import Attribute, SSAValue

from xtir.backends.llvm.code import Code, integer
from xtir.dialects import nvvm
from xtir.dialects.gpux import WARP_SIZE
from xtir.dialects.support import dtypes
from xtir.dialects.support.gpus import Mma

_SHUFFLE_KINDS = {"idx": "idx", "up": "up", "down": "down", "xor": "bfly"}


def _bitcast(code: Code, value: SSAValue, type: Attribute) -> SSAValue:
    if value.type == type:
        return value
    return code.op(llvm.BitcastOp, [value], type)


def _word_for(register: Attribute) -> Attribute:
    """The type of the lanes in which registers of a type are put together."""
    return f32 if register == f32 else i32


def registers_of(code: Code, vector: SSAValue, type: Attribute) -> list[SSAValue]:
    """The 32-bit parts of a vector."""
    count = dtypes.lanes(vector.type) * dtypes.of(vector.type).bits // 32
    words = _bitcast(code, vector, dtypes.vector(_word_for(type), count))
    return [_bitcast(code, code.extract(words, number), type) for number in range(count)]


def fields_of(code: Code, struct: SSAValue) -> list[SSAValue]:
    assert isinstance(struct.type, llvm.LLVMStructType)
    return [
        code.op(llvm.ExtractValueOp, [struct], field, position=DenseArrayBase.from_list(i64, [number]))
        for number, field in enumerate(struct.type.types)
    ]


def vector_of(code: Code, registers: list[SSAValue], type: Attribute) -> SSAValue:
    """The inverse of `registers_of`."""
    word = _word_for(registers[0].type)
    words = code.undefined(dtypes.vector(word, len(registers)))
    for number, register in enumerate(registers):
        words = code.insert(words, _bitcast(code, register, word), number)
    return _bitcast(code, words, type)


def _in_groups(registers: list[SSAValue], size: int) -> list[list[SSAValue]]:
    return [registers[start : start + size] for start in range(0, len(registers), size)]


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
    return vector_of(code, fields_of(code, loaded), type)


def mma(code: Code, instruction: Mma, a: SSAValue, b: SSAValue, c: SSAValue) -> SSAValue:
    """A product of 16 rows over 32 bytes. A smaller instruction takes parts of the same registers.

    Those of `a` are its upper and lower 8 rows over the first 16 bytes, and then over the rest. Those of `b`
    are its first 16 bytes and the rest.
    """
    factor_register = nvvm.MmaOp.factor_register(instruction)
    sum_register = dtypes.element(c.type)
    if dtypes.of(sum_register).bits == 16:
        sum_register = dtypes.vector(sum_register, 2)
    left = registers_of(code, a, factor_register)
    right = registers_of(code, b, factor_register)
    sums = registers_of(code, c, sum_register)
    left_count, right_count = nvvm.MmaOp.factor_counts(instruction)
    bands = 16 // instruction.shape[0]
    left_parts = _in_groups(left, left_count)
    results: list[SSAValue] = []
    for band, own in enumerate(_in_groups(sums, len(sums) // bands)):
        for left_part, right_part in zip(left_parts[band::bands], _in_groups(right, right_count)):
            own = fields_of(code, code.add(nvvm.MmaOp.get(instruction, [*left_part, *right_part, *own])))
        results += own
    return vector_of(code, results, c.type)
