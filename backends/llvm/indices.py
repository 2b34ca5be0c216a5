"""Lowers index expressions and conditions, computing what is the same in every lane as a scalar."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from xdsl.dialects.builtin import f64, i1, i32, i64
from xdsl.ir import Attribute, SSAValue

from xtir.backends.llvm.arithmetic import divide
from xtir.backends.llvm.code import Code, mangled
from xtir.dialects.index import LANE, Atom, Expr, Facts, Var
from xtir.dialects.index.expr import Call, Monomial
from xtir.dialects.support import dtypes
from xtir.passes.analysis.accesses import is_vector

_NARROW = 1 << 30
_TOO_MANY_BYTES = 1 << 62


def split_lanes(expr: Expr) -> tuple[Expr, Expr]:
    """The terms that differ between lanes, and the rest."""
    return expr.partition(v for v in expr.vars if is_vector(v))


def _age(monomial: Monomial) -> tuple[object, ...]:
    return max(variable.key for atom in monomial for variable in atom.vars)


class Indices:
    """`facts` gives what is known at the op being lowered; `lookup`, the lowered form of an SSA value."""

    def __init__(
        self, code: Code, lookup: Callable[[SSAValue], SSAValue], facts: Callable[[], Facts]
    ) -> None:
        self.code = code
        self.lookup = lookup
        self.facts = facts
        self._computed: ChainMap[Hashable, SSAValue] = ChainMap()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed inside does not dominate what follows."""
        self._computed = self._computed.new_child()
        yield
        self._computed = self._computed.parents

    def remembered(self, key: Hashable, compute: Callable[[], SSAValue]) -> SSAValue:
        if (value := self._computed.get(key)) is None:
            value = self._computed[key] = compute()
        return value

    def value(self, expr: Expr, type: Attribute = i64) -> SSAValue:
        """`expr` as an integer, or as a vector of them."""
        code = self.code
        lanes = dtypes.lanes(type)
        if not expr.terms:
            return code.constant(expr.offset, type)
        if lanes:
            varying, uniform = split_lanes(expr)
            if uniform != 0:
                spread = self._spread(self.value(uniform), type)
                if not varying.terms:
                    return spread
                return code.binary("add", self.value(varying, type), spread)
        if expr.offset:
            return code.binary("add", self.value(expr - expr.offset, type), expr.offset, exact=not lanes)
        return self.remembered((expr, type), partial(self._sum, expr, type))

    def _spread(self, value: SSAValue, type: Attribute) -> SSAValue:
        return self.code.splat(self.code.resize(value, dtypes.element(type)), dtypes.lanes(type))

    def _sum(self, expr: Expr, type: Attribute) -> SSAValue:
        exact = not dtypes.lanes(type)
        terms: list[SSAValue] = []
        # Older variables belong to outer loops, so that the partial sums can be hoisted.
        for monomial in sorted(expr.terms, key=_age):
            factors = [self.remembered((atom, type), partial(self._atom, atom, type)) for atom in monomial]
            if expr.terms[monomial] != 1:
                factors.append(self.code.constant(expr.terms[monomial], type))
            terms.append(reduce(partial(self.code.binary, "mul", exact=exact), factors))
        return reduce(partial(self.code.binary, "add", exact=exact), terms)

    def _atom(self, atom: Atom, type: Attribute) -> SSAValue:
        if atom is LANE:
            return self.code.lane_numbers(type)
        if isinstance(atom, Var):
            return self._spread(self.lookup(atom.value), type)
        if atom.divides:
            return self._division(atom, type)
        operands = [self.value(atom.lhs, type), self.value(atom.rhs, type)]
        return self.code.intrinsic(f"s{atom.kind}.{mangled(type)}", operands, type)

    def _division(self, call: Call, type: Attribute) -> SSAValue:
        code = self.code
        is_remainder = call.kind == "mod"
        lhs = self.value(call.lhs, type)
        divisor = call.rhs.constant
        if divisor is not None and divisor > 0 and divisor.bit_count() == 1:
            if is_remainder:
                return code.binary("and", lhs, divisor - 1)
            return code.binary("ashr", lhs, divisor.bit_length() - 1)
        rhs = self.value(call.rhs, type)
        is_positive = self.facts().evident(call.rhs - 1)
        if is_positive and self.facts().evident(call.lhs):
            return code.binary("urem" if is_remainder else "udiv", lhs, rhs)
        return divide(code, "floormod" if is_remainder else "floordivsi", lhs, rhs, is_positive)

    def byte_count(self, size: Expr) -> SSAValue:
        """`size`, but zero if it is negative, and more than any memory holds if it would overflow."""
        code = self.code
        if not size.terms:
            return code.constant(min(max(size.offset, 0), _TOO_MANY_BYTES))
        estimate = code.constant(float(size.offset), f64)
        for monomial, coefficient in size.terms.items():
            term = code.constant(float(coefficient), f64)
            for atom in monomial:
                term = code.binary("fmul", term, code.convert("sitofp", self.value(atom.expr), f64))
            estimate = code.binary("fadd", estimate, term)
        count = code.select(code.compare("ogt", estimate, 0.0), self.value(size), code.constant(0))
        fits = code.compare("olt", estimate, float(_TOO_MANY_BYTES))
        return code.select(fits, count, code.constant(_TOO_MANY_BYTES))

    def lane_type(self, expr: Expr, lanes: int) -> Attribute:
        """32-bit lanes where bounds show that they are enough for `expr` and all its parts."""
        parts = [expr]
        for call in expr.calls():
            parts += [call.lhs, call.rhs, call.expr]
        facts = self.facts()
        is_narrow = all(abs(bound) < _NARROW for part in parts for bound in facts.bounds(part))
        return dtypes.vector(i32 if is_narrow else i64, lanes)

    def test(self, conditions: Sequence[Expr], lanes: int) -> SSAValue:
        if not conditions:
            return self.code.constant(1, dtypes.vector(i1, lanes))
        parts = [self.remembered((c, lanes, "test"), partial(self._holds, c, lanes)) for c in conditions]
        return reduce(partial(self.code.binary, "and"), parts)

    def _holds(self, condition: Expr, lanes: int) -> SSAValue:
        code = self.code
        varying, uniform = split_lanes(condition)
        if not varying.terms:
            holds = code.compare("sge", self.value(uniform - uniform.offset), -uniform.offset)
            return code.splat(holds, lanes)
        type = self.lane_type(varying, lanes)
        bound = self.value(uniform)
        if dtypes.element(type) == i32:
            bound = code.clamp(bound, _NARROW)
        return code.compare("sle", self.value(-varying, type), self._spread(bound, type))
