"""GGUF's quantized formats. Each function gives weight `i` of a block, whose bytes `byte(n)` reads.

The compiler derives the rest from these: how to pack the weights, and how to multiply them as integers.
"""

from functools import cache

from xtir import te
from xtir.relax.frontend import nn
from xtir.script import tirx as T


def half(byte, at):
    bits = byte(at).astype("uint16") | byte(at + 1).astype("uint16") << 8
    return T.reinterpret("float16", bits).astype("float32")


def field(byte, width, number=0):
    """One of the groups of `width` bits in a byte, counted from the lowest."""
    return byte >> T.Cast("uint8", number * width) & (1 << width) - 1


def signed(byte):
    return T.reinterpret("int8", byte).astype("float32")


def centered(code, middle):
    return (code.astype("int16") - T.int16(middle)).astype("float32")


def nibble(byte, at, i, run):
    """Of bytes that hold `run` weights in their low halves, and the next `run` in their high ones."""
    return field(byte(at + i // (2 * run) * run + i % run), 4, i // run % 2)


def q8_0(byte, i):
    return half(byte, 0) * signed(byte(2 + i))


def q4_0(byte, i):
    return half(byte, 0) * centered(nibble(byte, 2, i, 16), 8)


def q5_0(byte, i):
    code = nibble(byte, 6, i, 16) | field(byte(2 + i // 8), 1, i % 8) << 4
    return half(byte, 0) * centered(code, 16)


def with_scale_and_minimum(byte, i, code):
    """Each 32 weights have two factors of 6 bits. The last four pairs fill the gaps of the first four."""
    group = i // 32

    def factor(which):
        first = byte(4 + 4 * which + group % 4)
        spread = field(byte(12 + group % 4), 4, which) | field(first, 2, 3) << 4
        return half(byte, 2 * which) * T.Select(group < 4, field(first, 6), spread).astype("float32")

    return factor(0) * code.astype("float32") - factor(1)


def q4_k(byte, i):
    return with_scale_and_minimum(byte, i, nibble(byte, 16, i, 32))


def q5_k(byte, i):
    return with_scale_and_minimum(
        byte, i, nibble(byte, 48, i, 32) | field(byte(16 + i % 32), 1, i // 32) << 4
    )


def q6_k(byte, i):
    code = nibble(byte, 0, i, 64) | field(byte(128 + i // 128 * 32 + i % 32), 2, i // 32 % 4) << 4
    return half(byte, 208) * signed(byte(192 + i // 16)) * centered(code, 32)


# The function, the weights in a block, and the bytes that they take.
FORMATS = {
    "Q8_0": (q8_0, 32, 34),
    "Q4_0": (q4_0, 32, 18),
    "Q5_0": (q5_0, 32, 22),
    "Q4_K": (q4_k, 256, 144),
    "Q5_K": (q5_k, 256, 176),
    "Q6_K": (q6_k, 256, 210),
}


@cache
def decoder(format, rows, length):
    """The kernel for a matrix with so many rows, each of `length` bytes."""
    weight, count, size = FORMATS[format]
    data = te.placeholder((rows, length), "uint8", "data")

    def element(row, k):
        return weight(lambda n: data[row, k // count * size + n], k % count)

    return te.create_prim_func([data, te.compute((rows, length // size * count), element, "weights")])


def decode(data: nn.Tensor, format: str) -> nn.Tensor:
    """The floats of a matrix whose rows are blocks of bytes."""
    _, count, size = FORMATS[format]
    rows, length = data.shape
    out = nn.Tensor.placeholder([rows, length // size * count], "float32")
    return nn.op.tensor_ir_op(decoder(format, rows, length), f"decode_{format.lower()}", [data], out)
