"""Integer index expressions, and the prover and simplifier for them."""

from xtir.dialects.index.expr import LANE, ONE, ZERO, Atom, Call, Expr, Var, const, maximum, minimum
from xtir.dialects.index.facts import Facts
from xtir.dialects.index.simplify import simplify, simplify_conditions

__all__ = [
    "LANE", "ONE", "ZERO", "Atom", "Call", "Expr", "Facts", "Var",
    "const", "maximum", "minimum", "simplify", "simplify_conditions",
]  # fmt: skip
