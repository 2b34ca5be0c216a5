"""The kernel that broadcasts a tensor whose symbolic sizes may be 1."""

from __future__ import annotations

from xdsl.dialects.builtin import UnitAttr

from xtir.dialects.index import Expr, minimum
from xtir.dialects.ir import to_attribute
from xtir.dialects.relax import sizes
from xtir.dialects.relax.kernels import GraphKernel, operator_kernel
from xtir.dialects.relax.stages import Applied, Dims, Tensor, Term, compute
from xtir.dialects.relax.types import TensorType
from xtir.passes.analysis.kernels import OP_PATTERN, Pattern

STRETCHES = "relax.stretches"
"""On a kernel: if its result has the shape of its operand, it is a copy, which a plan need not make."""


def stretching_kernel(operand: Tensor, shape: Dims, is_wide: bool) -> GraphKernel:
    """Its extents are plain sizes of its own, so it serves any that the graph has."""
    given: list[Expr] = []
    wanted: list[Expr] = []
    for axis, (own, other) in enumerate(zip(operand.shape, shape)):
        given.append(sizes.symbol(f"n{axis}").expr if own.terms else own)
        wanted.append(given[-1] if own == other else sizes.symbol(f"m{axis}").expr)
    x = Tensor(tuple(given), operand.dtype, "x")

    def element(*i: Expr) -> Term:
        return x[
            [
                index if own == other else minimum(index, own - 1)
                for index, own, other in zip(i, given, wanted)
            ]
        ]

    result = compute("stretch", wanted, x.dtype, element)
    applied = Applied([x], [result], TensorType.of(wanted, x.dtype), [])
    kernel = operator_kernel("stretch", applied, [is_wide], is_wide)
    kernel.op.attributes[STRETCHES] = UnitAttr()
    kernel.op.attributes[OP_PATTERN] = to_attribute(int(Pattern.OPAQUE))
    return kernel
