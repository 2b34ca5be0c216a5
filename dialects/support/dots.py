"""The table of the CPUs' dot-product instructions.

Graph passes ask it which types to multiply, packing asks for the layout of the weights, the rules for an
intrinsic to tensorize with, and the back end for LLVM's name.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from xtir.dialects.support.dtypes import BFLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, DType, holds
from xtir.dialects.support.target import Target

LARGEST_SHORT_SUM = 128
"""Weights of one sign that add up to so much, times bytes of 255, still fit in 16 bits."""
_SHORT_CHAINS = (4, 2, 1)


@dataclass(frozen=True)
class Dot:
    """`C[j] += A[k] * B[j, k]`, for the `lanes` columns `j` of a vector of 32-bit sums and `depth` steps `k`.

    So B must have `depth` steps of each column side by side.
    """

    instruction: str
    """LLVM's intrinsic."""
    feature: str | None
    lanes: int
    lhs: DType
    rhs: DType
    rows: int = 1
    """With 2, the lanes are two rows of A times two columns of B."""
    accumulates: bool = True
    """Else an addition follows, and the product needs a register meanwhile."""
    chain: int = 0
    """Unless 0, so many instructions are summed in 16 bits, and then widened.

    That is exact only for weights that keep those sums in range, which `SHORT_SUMS` says of a block.
    """

    @property
    def is_turned(self) -> bool:
        """Whether B is the unsigned operand of its instruction, which is the first."""
        return self.rhs is UINT8

    @property
    def turned(self) -> Dot:
        return replace(self, lhs=self.rhs, rhs=self.lhs)

    @property
    def sums(self) -> DType:
        return FLOAT32 if self.lhs.is_float else INT32

    @property
    def depth(self) -> int:
        return 4 // self.lhs.bytes * self.rows

    @property
    def steps(self) -> int:
        """How many one use of the intrinsic takes."""
        return self.depth * max(self.chain, 1)

    @property
    def columns(self) -> int:
        return self.lanes // self.rows

    @property
    def cost(self) -> float:
        """The time of one step for one vector of sums, as a multiple of that of a float32 multiply-add."""
        if self.chain:
            return (2 * self.chain + 1) * 0.7 / self.steps
        return (1 if self.accumulates else 1.35) / self.depth

    def takes(self, lhs: DType, rhs: DType) -> bool:
        """Whether its operands can hold all the values of these types."""
        return holds(self.lhs, lhs) and holds(self.rhs, rhs)


def _x86_pairs(of_bytes: str, of_words: str, features: tuple[str, str | None], lanes: int) -> Iterator[Dot]:
    for chain in _SHORT_CHAINS:
        yield Dot(of_bytes, features[0], lanes, UINT8, INT8, accumulates=False, chain=chain)
    yield Dot(of_words, features[1], lanes, INT16, INT16, accumulates=False)


DOTS = {
    "x86_64": (
        Dot("x86.avx512.vpdpbusd.512", "avx512vnni", 16, UINT8, INT8),
        Dot("x86.avx512.vpdpwssd.512", "avx512vnni", 16, INT16, INT16),
        Dot("x86.avx512bf16.dpbf16ps.512", "avx512bf16", 16, BFLOAT16, BFLOAT16),
        Dot("x86.avx512.vpdpbusd.256", "avxvnni", 8, UINT8, INT8),
        Dot("x86.avx512.vpdpwssd.256", "avxvnni", 8, INT16, INT16),
        *_x86_pairs("x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512", ("avx512bw", "avx512bw"), 16),
        *_x86_pairs("x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd", ("avx2", "avx2"), 8),
        *_x86_pairs("x86.ssse3.pmadd.ub.sw.128", "x86.sse2.pmadd.wd", ("ssse3", None), 4),
    ),
    "aarch64": (
        Dot("aarch64.neon.smmla.v4i32.v16i8", "i8mm", 4, INT8, INT8, rows=2),
        Dot("aarch64.neon.sdot.v4i32.v16i8", "dotprod", 4, INT8, INT8),
        Dot("aarch64.neon.usmmla.v4i32.v16i8", "i8mm", 4, UINT8, INT8, rows=2),
        Dot("aarch64.neon.usdot.v4i32.v16i8", "i8mm", 4, UINT8, INT8),
        Dot("aarch64.neon.bfdot.v4f32.v8bf16", "bf16", 4, BFLOAT16, BFLOAT16),
    ),
}
"""For each architecture. Of those that take the same operands, the faster comes first."""


@cache
def dots_of(target: Target) -> tuple[Dot, ...]:
    """Those that the target has for its whole vectors."""
    if target.is_gpu:
        return ()
    present = {None, *target.features}
    listed = DOTS.get(target.architecture, ())
    return tuple(dot for dot in listed if dot.feature in present and dot.lanes * 4 == target.vector_bytes)


def choose_dot(
    target: Target, lhs: DType, rhs: DType, *, steps: int, rows: int | None, short_steps: int = 0
) -> Dot | None:
    """The fastest for a product whose innermost loops over steps and over rows are so long.

    `rows` is None if that is symbolic. `short_steps` is what `SHORT_SUMS` promises.
    """
    for dot in dots_of(target):
        fits = steps % dot.steps == 0 and (dot.rows == 1 or (rows is not None and rows % dot.rows == 0))
        if fits and dot.takes(lhs, rhs) and (not dot.chain or dot.steps <= short_steps):
            return dot
    return None


def for_codes(dots: Iterable[Dot]) -> list[Dot]:
    """Those that multiply one row of signed bytes with the codes of weights, which may be unsigned."""
    of_integers = [dot for dot in dots if dot.rows == 1 and not dot.lhs.is_float]
    return [dot.turned if dot.lhs is UINT8 else dot for dot in of_integers]


def multiply_add(target: Target) -> Dot:
    """That of float32, as a dot product of one step."""
    return Dot("fmuladd", None, target.vector_bytes // FLOAT32.bytes, FLOAT32, FLOAT32)
