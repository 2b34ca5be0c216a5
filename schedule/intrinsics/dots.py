"""The intrinsics for CPUs that add four products of bytes to each of some sums: `C[i] += A[k] * B[i, k]`."""

from __future__ import annotations

VNNI_DOT_16x4_INTRIN = "dot_16x4_vnni"
AVX512_DOT_16x4_INTRIN = "dot_16x4_avx512"
ARM_DOT_4x4_i8_NEON_INTRIN = "dot_4x4_i8i8s32_neon"
ARM_DOT_4x4_i8_SDOT_INTRIN = "dot_4x4_i8i8s32_sdot"
ARM_DOT_4x4_u8_UDOT_INTRIN = "dot_4x4_u8u8u32_udot"
ARM_DOT_4x4_u8_HDOT_INTRIN = "dot_4x4_u8u8i32_hdot"


def _source(lanes: int, a: str, b: str, c: str, new_sums: str) -> str:
    """`new_sums` is an expression of `sums`, and of the bytes `four`, `repeated` and `rows`."""
    parameters = f'A: T.Buffer((4,), "{a}"), B: T.Buffer(({lanes}, 4), "{b}"), C: T.Buffer(({lanes},), "{c}")'
    return f"""
@T.prim_func
def desc({parameters}):
    for i, k in T.grid({lanes}, 4):
        with T.sblock("update"):
            vi, vk = T.axis.remap("SR", [i, k])
            C[vi] = C[vi] + T.Cast("{c}", A[vk]) * T.Cast("{c}", B[vi, vk])

@T.prim_func
def impl({parameters}):
    sums = T.meta_var(C[T.Ramp(0, 1, {lanes})])
    four = T.meta_var(A[T.Ramp(0, 1, 4)])
    repeated = T.meta_var(T.Shuffle([four], {[0, 1, 2, 3] * lanes}))
    rows = T.meta_var(B[T.Ramp(0, 1, {4 * lanes}) // 4, T.Ramp(0, 1, {4 * lanes}) % 4])
    C[0:{lanes}] = {new_sums}
"""


def _instruction(lanes: int, a: str, b: str, c: str, name: str) -> str:
    return _source(lanes, a, b, c, f'T.call_llvm_pure_intrin("{c}x{lanes}", "{name}", sums, repeated, rows)')


def _plain_vectors() -> str:
    """A product of two signed bytes fits in 16 bits."""
    products = 'T.Cast("int32", T.Cast("int16", repeated) * T.Cast("int16", rows))'
    terms = (f"T.Shuffle([{products}], {list(range(place, 16, 4))})" for place in range(4))
    return _source(4, "int8", "int8", "int32", " + ".join(("sums", *terms)))


_ON_ANY_CPU = _source(16, "uint8", "int8", "int32", "T.dot4(sums, four, rows)")
DOTS = {
    "dot_16x4_u8i8": _ON_ANY_CPU,
    AVX512_DOT_16x4_INTRIN: _ON_ANY_CPU,  # `vpmaddubsw` would saturate
    VNNI_DOT_16x4_INTRIN: _instruction(16, "uint8", "int8", "int32", "llvm.x86.avx512.vpdpbusd.512"),
    ARM_DOT_4x4_i8_NEON_INTRIN: _plain_vectors(),
    ARM_DOT_4x4_i8_SDOT_INTRIN: _instruction(4, "int8", "int8", "int32", "llvm.aarch64.neon.sdot"),
    ARM_DOT_4x4_u8_UDOT_INTRIN: _instruction(4, "uint8", "uint8", "uint32", "llvm.aarch64.neon.udot"),
    ARM_DOT_4x4_u8_HDOT_INTRIN: _instruction(4, "uint8", "uint8", "int32", "llvm.aarch64.neon.udot"),
}
"""The source of each, by its name."""
