"""Lowers the intrinsics in which the lanes of a warp work together."""

from __future__ import annotations

from xdsl.dialects import llvm
from xdsl.dialects.builtin import DenseArrayBase, IntegerType, f32, i32, i64
from xdsl.ir import Attribute, SSAValue

from xtir.backends.llvm.code import Code, integer
from xtir.dialects import dtypes, nvvm
from xtir.dialects.tirx.intrinsics import WARP_SIZE

_MMA_TYPES = {"float16": "f16", "bfloat16": "bf16", "int8": "s8"}


def _bitcast(code: Code, value: SSAValue, type: Attribute) -> SSAValue:
    return value if value.type == type else code.op(llvm.BitcastOp, [value], type)


def _registers(code: Code, vector: SSAValue, type: Attribute) -> list[SSAValue]:
    """The 32-bit parts of a vector."""
    count = dtypes.lanes(vector.type) * dtypes.of(vector.type).bits // 32
    words = _bitcast(code, vector, dtypes.vector(f32 if type == f32 else i32, count))
    return [_bitcast(code, code.extract(words, number), type) for number in range(count)]


def _vector(code: Code, struct: SSAValue, type: Attribute) -> SSAValue:
    assert isinstance(struct.type, llvm.LLVMStructType)
    fields = struct.type.types.data
    word = f32 if fields[0] == f32 else i32
    words = code.undefined(dtypes.vector(word, len(fields)))
    for number, field in enumerate(fields):
        part = code.op(llvm.ExtractValueOp, [struct], field, position=DenseArrayBase.from_list(i64, [number]))
        words = code.insert(words, _bitcast(code, part, word), number)
    return _bitcast(code, words, type)


def shuffle(
    code: Code, kind: str, mask: SSAValue, value: SSAValue, amount: SSAValue, width: SSAValue
) -> SSAValue:
    mask, amount, width = (code.resize(number, i32) for number in (mask, amount, width))
    segments = code.binary("shl", code.binary("sub", code.constant(WARP_SIZE, i32), width), 8)
    clamp = code.binary("or", segments, 0 if kind == "up" else WARP_SIZE - 1)

    def move(word: SSAValue) -> SSAValue:
        return code.op(nvvm.ShuffleOp, [mask, word, amount, clamp], word.type, kind=nvvm.ShflKind(kind))

    if (bits := dtypes.of(value.type).bits) == 32:
        return move(value)
    if bits == 64:
        halves = _bitcast(code, value, dtypes.vector(i32, 2))
        for lane in (0, 1):
            halves = code.insert(halves, move(code.extract(halves, lane)), lane)
        return _bitcast(code, halves, value.type)
    word = move(code.convert("zext", _bitcast(code, value, IntegerType(bits)), i32))
    return _bitcast(code, code.convert("trunc", word, IntegerType(bits)), value.type)


def ldmatrix(code: Code, pointer: SSAValue, type: Attribute, transposed: bool) -> SSAValue:
    layout, result = nvvm.MmaLayout("col" if transposed else "row"), nvvm.struct_of(*[i32] * 4)
    return _vector(
        code, code.op(nvvm.LdMatrixOp, [pointer], result, num=integer(4, i32), layout=layout), type
    )


def mma(code: Code, dtype: dtypes.DType, a: SSAValue, b: SSAValue, c: SSAValue) -> SSAValue:
    factors, element = _MMA_TYPES[dtype.name], dtypes.element(c.type)
    registers = [r for vector in (a, b) for r in _registers(code, vector, nvvm.MmaOp.FACTORS[factors])]
    registers += _registers(code, c, element if dtypes.of(element).bits == 32 else dtypes.vector(element, 2))
    return _vector(code, code.add(nvvm.MmaOp.get(factors, registers)), c.type)
