"""The intrinsics for CPUs that add a few products to each of some sums: `C[i] += A[k] * B[i, k]`.

There is one for each entry of the table of dot products, and there are TVM's.
"""

from __future__ import annotations

from itertools import chain

from xtir.dialects.support import dots
from xtir.dialects.support.dots import Dot
from xtir.dialects.support.dtypes import INT8, UINT8, DType, holds

VNNI_DOT_16x4_INTRIN = "dot_16x4_vnni"
AVX512_DOT_16x4_INTRIN = "dot_16x4_avx512"
ARM_DOT_4x4_i8_NEON_INTRIN = "dot_4x4_i8i8s32_neon"
ARM_DOT_4x4_i8_SDOT_INTRIN = "dot_4x4_i8i8s32_sdot"
ARM_DOT_4x4_u8_UDOT_INTRIN = "dot_4x4_u8u8u32_udot"
ARM_DOT_4x4_u8_HDOT_INTRIN = "dot_4x4_u8u8i32_hdot"


def _letters(dtype: DType) -> str:
    return f"{'bf' if dtype.is_float else dtype.name[0]}{dtype.bits}"


def intrinsic_name(dot: Dot, rhs: DType) -> str:
    """Such as "dot_16x4_u8i8". B has the type `rhs`, and is widened in registers if that is narrower."""
    sizes = f"{dot.columns}x{dot.steps}"
    if dot.rows > 1:
        sizes = f"{dot.rows}x{sizes}"
    return f"dot_{sizes}_{_letters(dot.lhs)}{_letters(rhs)}{'_short' if dot.chain else ''}"


def _tile(name: str, rows: int, columns: int, *outer: int) -> str:
    """The text of a vector with all of the last two axes of a buffer."""
    lane = f"T.Ramp(0, 1, {rows * columns})"
    return f"{name}[{''.join(f'{index}, ' for index in outer)}{lane} // {columns}, {lane} % {columns}]"


def _dot(dot: Dot, sums: str, a: str, b: str) -> str:
    if dot.is_turned:
        return f"T.dot({sums}, {b}, T.Shuffle([{a}], {[*range(dot.depth)] * dot.columns}))"
    return f"T.dot({sums}, {a}, {b})"


def _short_sums(dot: Dot) -> str:
    pairs = 2 * dot.lanes
    partial = f"T.Broadcast(T.int16(0), {pairs})"
    for link in range(dot.chain):
        rows = _tile("B", dot.lanes, dot.depth, *([link] if dot.chain > 1 else []))
        partial = _dot(dot, partial, f"A[T.Ramp({link * dot.depth}, 1, {dot.depth})]", rows)
    return f"T.dot(C[0:{dot.lanes}], T.Broadcast(T.int16(1), {pairs}), {partial})"


def _of_entry(dot: Dot, rhs: DType) -> str:
    shapes = [(dot.steps,), (dot.columns, dot.depth), (dot.columns,)]
    loops = {"j": dot.columns, "k": dot.depth}
    a, b, c = "A[vk]", "B[vj, vk]", "C[vj]"
    sums = f"C[0:{dot.lanes}]"
    rows = f'T.Cast("{dot.rhs}x{dot.columns * dot.depth}", {_tile("B", dot.columns, dot.depth)})'
    new_sums = _dot(dot, sums, f"A[0:{dot.depth}]", rows)
    if dot.chain:
        new_sums = _short_sums(dot)
    if dot.chain > 1:
        shapes[1] = (dot.chain, *shapes[1])
        loops = {"j": dot.columns, "link": dot.chain, "k": dot.depth}
        a, b = f"A[vlink * {dot.depth} + vk]", "B[vlink, vj, vk]"
    if dot.rows > 1:
        shapes = [(dot.rows, dot.depth), shapes[1], (dot.rows, dot.columns)]
        loops = {"i": dot.rows, **loops}
        a, c = "A[vi, vk]", "C[vi, vj]"
        sums = _tile("C", dot.rows, dot.columns)
        both = ", ".join(f"A[{row}, 0:{dot.depth}]" for row in range(dot.rows))
        lhs = f"T.Shuffle([{both}], {list(range(dot.rows * dot.depth))})"
        new_sums = f"T.dot({sums}, {lhs}, {rows}, rows={dot.rows})"
    declared = zip("ABC", shapes, (dot.lhs, rhs, dot.sums))
    parameters = ", ".join(f'{name}: T.Buffer({shape}, "{dtype}")' for name, shape, dtype in declared)
    kinds = "".join("S" if name in "ij" else "R" for name in loops)
    return f"""
@T.prim_func
def desc({parameters}):
    for {", ".join(loops)} in T.grid{tuple(loops.values())}:
        with T.sblock("update"):
            {", ".join(f"v{name}" for name in loops)} = T.axis.remap("{kinds}", [{", ".join(loops)}])
            {c} = {c} + T.Cast("{dot.sums}", {a}) * T.Cast("{dot.sums}", {b})

@T.prim_func
def impl({parameters}):
    {sums} = {new_sums}
"""


def _of_table() -> dict[str, str]:
    sources: dict[str, str] = {}
    listed = list(chain(*dots.DOTS.values()))
    for dot in (*listed, *dots.for_codes(listed)):
        for rhs in (dot.rhs, INT8, UINT8):
            if holds(dot.rhs, rhs):
                sources[intrinsic_name(dot, rhs)] = _of_entry(dot, rhs)
    return sources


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


_OF_TABLE = _of_table()
DOTS = {
    **_OF_TABLE,
    AVX512_DOT_16x4_INTRIN: _OF_TABLE["dot_16x4_u8i8"],  # `vpmaddubsw` would saturate
    VNNI_DOT_16x4_INTRIN: _instruction(16, "uint8", "int8", "int32", "llvm.x86.avx512.vpdpbusd.512"),
    ARM_DOT_4x4_i8_NEON_INTRIN: _plain_vectors(),
    ARM_DOT_4x4_i8_SDOT_INTRIN: _instruction(4, "int8", "int8", "int32", "llvm.aarch64.neon.sdot"),
    ARM_DOT_4x4_u8_UDOT_INTRIN: _instruction(4, "uint8", "uint8", "uint32", "llvm.aarch64.neon.udot"),
    ARM_DOT_4x4_u8_HDOT_INTRIN: _instruction(4, "uint8", "uint8", "int32", "llvm.aarch64.neon.udot"),
}
"""The source of each, by its name."""
