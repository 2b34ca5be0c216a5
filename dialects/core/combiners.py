"""The ops that a reduction combines its terms with."""

from xtir.dialects.support.dtypes import DType

_OF_FLOATS = ("arith.addf", "arith.mulf", "arith.maximumf", "arith.minimumf")
_OF_INTEGERS = (
    "arith.addi", "arith.muli", "arith.maxsi", "arith.minsi", "arith.maxui", "arith.minui",
    "arith.andi", "arith.ori", "arith.xori",
)  # fmt: skip
COMBINERS = (*_OF_FLOATS, *_OF_INTEGERS)
"""The ops whose chains may be regrouped when a schedule asks for it."""


def can_combine(combiner: str, dtype: DType) -> bool:
    if dtype.is_float:
        return combiner in _OF_FLOATS
    return combiner in _OF_INTEGERS
