"""The determinant."""

from __future__ import annotations

from typing import Any

from xtir.dialects.relax.stages import axis_of, holding, same
from xtir.script.ir_builder import tirx as T
from xtir.script.ir_builder.relax.algorithms.heaps import is_less
from xtir.script.ir_builder.relax.algorithms.procedures import (
    Buffer,
    Local,
    block,
    call_procedure,
    checking,
    described,
    scratch,
    typed,
    when,
)
from xtir.script.ir_builder.relax.expr import Var


def _eliminate(matrices: Buffer, result: Buffer) -> None:
    size = matrices.shape[-1]
    work = scratch("work", matrices.shape, "float64")
    with block("det", *result.shape) as which:
        with T.grid(size, size) as (row, column):
            work[*which, row, column] = matrices[*which, row, column]
        product = Local("product", 1, "float64")
        with T.serial(size) as step:
            best = Local("best", step)
            with T.serial(step + 1, size) as row:
                largest = T.fabs(work[*which, best.value, step])
                with when(is_less(largest, T.fabs(work[*which, row, step]))):
                    best.value = row
            with T.serial(step, size) as column:
                held = T.bind(work[*which, best.value, column])
                work[*which, best.value, column] = work[*which, step, column]
                work[*which, step, column] = held
            pivot = T.bind(work[*which, step, step])
            product.value *= T.Select(best.value == step, pivot, -pivot)
            with when(pivot != 0), T.serial(step + 1, size) as row:
                factor = T.bind(work[*which, row, step] / pivot)
                with T.serial(step + 1, size) as column:
                    work[*which, row, column] -= factor * work[*which, step, column]
        result[tuple(which)] = product.value


def det(x: Any) -> Var:
    """Of the matrices in the last two axes, by elimination with partial pivoting in float64."""
    with checking("det"):
        matrices = described("x", x)
        dtype = holding("floats", matrices)
        rows = matrices.shape[axis_of(matrices, -2)]
        same(rows, matrices.shape[-1], lambda: f"{matrices} must hold square matrices")
    results = {"result": typed(matrices.shape[:-2], "float64")}
    return call_procedure("det", _eliminate, {"matrices": x.astype("float64")}, results).astype(dtype.name)
