"""Finds the values of the small tensors in which a model computes its shapes, in terms of symbolic sizes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.executor.graphs import run_operator
from xtir.dialects.index import Expr, const
from xtir.dialects.kernels.rewriting import free_values
from xtir.dialects.relax import sizes, stages
from xtir.dialects.relax.syntax import RelaxOp
from xtir.dialects.relax.values import checking_ops
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import ExecutionError, XtirError
from xtir.importers.common.evaluator import Conditions, Evaluator
from xtir.importers.common.ratios import Ratio, Unknown
from xtir.script.ir_builder.relax.expr import Expr as Value
from xtir.script.ir_builder.relax.frames import add
from xtir.script.ir_builder.sizes import to_size

_MOST_ELEMENTS = 1024
"""A result with more elements is left to run time."""
_TYPICAL_SIZE = const(1 << 10)


def shape(value: Value) -> list[Expr]:
    return [to_size(size) for size in value.ty.shape]


def expect(condition: Expr, message: str) -> None:
    """`condition` must be at least zero. If that depends on the sizes, each call checks it."""
    if sizes.holds(condition):
        return
    if sizes.holds(-condition - 1):
        raise XtirError(message)
    for op in checking_ops(stages.Equality.of_condition(condition, message)):
        add(op)


def sources_of(value: SSAValue) -> tuple[set[SSAValue], bool]:
    """The parameters whose elements `value` depends on, and whether it depends on symbolic sizes."""
    pending = [value]
    seen = {value}
    parameters: set[SSAValue] = set()
    uses_sizes = False
    while pending:
        value = pending.pop()
        op = value.owner
        if not isinstance(op, RelaxOp):
            parameters.add(value)
            continue
        uses_sizes |= _uses_symbolic_sizes(op)
        new = set(free_values(op)) - seen
        seen |= new
        pending += new
    return parameters, uses_sizes


def is_symbolic(array: np.ndarray) -> bool:
    """Whether the elements are Python objects, since some hold symbolic sizes."""
    return array.dtype == object


class Shapes:
    """Evaluates tensors of the function that is being built, each at most once.

    `advice` ends the message of each check that this adds, and tells the user how to do without it.
    """

    def __init__(self, advice: str) -> None:
        self._advice = advice
        self._evaluated: dict[SSAValue, list[np.ndarray] | None] = {}
        self._conditions: defaultdict[SSAValue, Conditions] = defaultdict(dict)

    def values(self, value: SSAValue) -> np.ndarray | None:
        """The elements of a tensor, as numbers and sizes; or None if they are known only at run time.

        Adds the checks under which they are right.
        """
        try:
            array = self.arrays(value)[0]
            if is_symbolic(array):
                array = object_array([as_size(element) for element in array.flat], array.shape)
        except (Unknown, RecursionError):
            return None
        for condition, message in self._conditions[value].items():
            expect(condition, f"{message}; {self._advice}")
        return array

    def arrays(self, value: SSAValue) -> list[np.ndarray]:
        """One array for a tensor, or one for each field of a tuple. A symbolic array holds `Ratio`s."""
        if value not in self._evaluated:
            try:
                self._evaluated[value] = self._evaluate(value)
            except (Unknown, ExecutionError):
                self._evaluated[value] = None
        arrays = self._evaluated[value]
        if arrays is None:
            raise Unknown
        return arrays

    def _evaluate(self, value: SSAValue) -> list[np.ndarray]:
        op = value.owner
        if isinstance(op, relax.ConstantOp):
            return [op.value.data.require()]
        if isinstance(op, relax.ItemOp):
            fields = self.arrays(op.source)
            self._conditions[value] = self._conditions[op.source]
            return [fields[op.index.data]]
        if not isinstance(op, relax.OperatorOp):
            raise Unknown
        if not all(is_small(result) for result in op.applied().results):
            raise Unknown

        operands: list[np.ndarray] = []
        for operand in op.operands:
            operands += self.arrays(operand)
            self._conditions[value] |= self._conditions[operand]
        if not _uses_symbolic_sizes(op) and not any(is_symbolic(array) for array in operands):
            return _run_on_numbers(op, operands)
        results, conditions = run_on_sizes(op, operands)
        self._conditions[value] |= conditions
        return results


def at_typical_sizes(value: SSAValue) -> np.ndarray | None:
    """The elements of a small tensor that follows from sizes alone, if each of those is large."""
    op = value.owner
    if isinstance(op, relax.ConstantOp):
        return op.value.data.require()
    if not isinstance(op, relax.OperatorOp) or not isinstance(value.type, relax.TensorType):
        return None
    if not is_small(value.type):
        return None
    operands = [array for array in map(at_typical_sizes, op.operands) if array is not None]
    if len(operands) < len(op.operands):
        return None
    known = dict.fromkeys(sizes.symbols(op.used_sizes()), _TYPICAL_SIZE)
    return np.asarray(run_operator(op, operands, known))


def _uses_symbolic_sizes(op: RelaxOp) -> bool:
    return any(size.terms for size in op.used_sizes())


def is_small(tensor: stages.Tensor | relax.TensorType) -> bool:
    """Whether the tensor has a static shape, and few enough elements to evaluate."""
    if any(extent.terms for extent in tensor.shape):
        return False
    return math.prod(extent.offset for extent in tensor.shape) <= _MOST_ELEMENTS


def _run_on_numbers(op: relax.OperatorOp, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    result = run_operator(op, operands, {})
    if isinstance(result, tuple):
        return list(result)
    return [result]


def run_on_sizes(op: relax.OperatorOp, operands: Sequence[np.ndarray]) -> tuple[list[np.ndarray], Conditions]:
    """The results, and the conditions under which they are right."""
    applied = op.applied()
    evaluator = Evaluator(dict(zip(applied.operands, operands)), applied.results[0].dtype)
    arrays: list[np.ndarray] = []
    for result in applied.results:
        shape = [extent.offset for extent in result.shape]
        elements = [evaluator.element(result, indices) for indices in np.ndindex(*shape)]
        arrays.append(_array_of(elements, shape, result.dtype))
    return arrays, evaluator.conditions


def _array_of(elements: Sequence[Ratio], shape: Sequence[int], dtype: DType) -> np.ndarray:
    """An array of `dtype` if no symbolic size is left in the elements, and else a symbolic one."""
    if any(element.numerator.terms for element in elements):
        return object_array(elements, shape)
    if dtype.is_float:
        numbers = [element.numerator.offset / element.denominator for element in elements]
    else:
        numbers = [dtype.wrap(element.numerator.offset) for element in elements]
    return np.array(numbers, dtype.numpy).reshape(shape)


def object_array(elements: Sequence[object], shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(elements, object).reshape(shape)


def as_size(element: Ratio) -> Expr | int:
    size = sizes.simplified(element.whole())
    return size if size.terms else size.offset
