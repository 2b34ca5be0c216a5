"""Finds the products with few rows, and the operators that decode their matrices."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.index import ONE
from xtir.dialects.index.expr import product
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.relax import sizes, types, widths

_FEW_ROWS = 8


def matrix_of_few_rows(contraction: Operation) -> SSAValue | None:
    """The operand whose elements are each used a few times, or a symbolic number of times."""
    operands = [value for value in contraction.operands if isinstance(value.type, relax.TensorType)]
    if len(operands) != 2:
        return None
    for vectors, matrix in (operands, operands[::-1]):
        # Of m by k and k by n to m by n, the first and the last have m * m times the elements of the second.
        elements = product(types.dims(matrix.type))
        others = product([*types.dims(vectors.type), *types.dims(contraction.results[0].type)])
        others = others.substitute(dict.fromkeys(others.vars - elements.vars, ONE))
        if sizes.holds(elements * _FEW_ROWS**2 - others):
            return matrix
    return None


def _makers(matrix: SSAValue) -> list[relax.OperatorOp]:
    """The operators that work for `matrix` alone, back to any contraction."""
    found: list[relax.OperatorOp] = []
    pending = [matrix]
    while pending:
        value = pending.pop()
        op = value.owner
        if isinstance(op, relax.OperatorOp) and value.has_one_use() and not widths.is_contraction(op):
            found.append(op)
            pending += op.operands
    return found


def _reads_integers(op: relax.OperatorOp) -> bool:
    return any(not tensor.dtype.is_float for value in op.operands for tensor in types.tensors(value.type))


def views_in_decoding(graph: relax.FuncOp) -> set[relax.OperatorOp]:
    """The reshapes between the operators that make such a matrix from integers."""
    views: set[relax.OperatorOp] = set()
    for op in find(graph, relax.OperatorOp):
        matrix = matrix_of_few_rows(op) if widths.is_contraction(op) else None
        if matrix is None:
            continue
        makers = _makers(matrix)
        if any(map(_reads_integers, makers)):
            views.update(
                view for view in makers if view.OPERATOR.is_view and view.operands[0].owner in makers
            )
    return views
