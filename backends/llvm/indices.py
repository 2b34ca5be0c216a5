"""Lowers index expressions and conditions, computing what is the same in every lane as a scalar."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from xdsl.dialects.builtin import f64, i1, i32, i64
from xdsl.ir import Attribute, SSAValue

from xtir.backends.llvm.arithmetic import divide
from xtir.backends.llvm.code import Code, mangled
from xtir.dialects import dtypes
from xtir.dialects.index import LANE, Atom, Expr, Facts, Var
from xtir.passes.analysis.accesses import is_vector

_NARROW = 1 << 30
_TOO_MANY_BYTES = 1 << 62


def split_lanes(expr: Expr) -> tuple[Expr, Expr]:
    """The terms that differ between lanes, and the rest."""
    return expr.partition(v for v in expr.vars if is_vector(v))


class Indices:
    """`facts` gives what is known at the op being lowered; `lookup`, the lowered form of an SSA value."""

    def __init__(
        self, code: Code, lookup: Callable[[SSAValue], SSAValue], facts: Callable[[], Facts]
    ) -> None:
        self.code = code
        self.lookup = lookup
        self.facts = facts
        self._computed: ChainMap[Any, SSAValue] = ChainMap()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed inside does not dominate what follows."""
        self._computed = self._computed.new_child()
        yield
        self._computed = self._computed.parents

    def remembered(self, key: Any, compute: Callable[[], SSAValue]) -> SSAValue:
        if (value := self._computed.get(key)) is None:
            value = self._computed[key] = compute()
        return value

    def value(self, expr: Expr, type: Attribute = i64) -> SSAValue:
        """`expr` as an integer, or as a vector of them."""
        code, lanes = self.code, dtypes.lanes(type)
        if not expr.terms:
            return code.constant(expr.offset, type)
        if lanes:
            varying, uniform = split_lanes(expr)
            if uniform != 0:
                scalar = code.splat(code.resize(self.value(uniform), dtypes.element(type)), lanes)
                return code.binary("add", self.value(varying, type), scalar) if varying.terms else scalar
        if expr.offset:
            return code.binary("add", self.value(expr - expr.offset, type), expr.offset, exact=not lanes)
        return self.remembered((expr, type), lambda: self._sum(expr, type))

    def _sum(self, expr: Expr, type: Attribute) -> SSAValue:
        code, exact = self.code, not dtypes.lanes(type)
        terms: list[SSAValue] = []
        # Older variables belong to outer loops, so that the partial sums can be hoisted.
        for monomial, coefficient in sorted(
            expr.terms.items(), key=lambda t: max(v.key for a in t[0] for v in a.vars)
        ):
            factors = [
                self.remembered((atom, type), lambda atom=atom: self._atom(atom, type)) for atom in monomial
            ]
            factors += [code.constant(coefficient, type)] if coefficient != 1 else []
            terms.append(reduce(lambda a, b: code.binary("mul", a, b, exact=exact), factors))
        return reduce(lambda a, b: code.binary("add", a, b, exact=exact), terms)

    def _atom(self, atom: Atom, type: Attribute) -> SSAValue:
        code = self.code
        if atom is LANE:
            return code.lane_numbers(type)
        if isinstance(atom, Var):
            return code.splat(code.resize(self.lookup(atom.value), dtypes.element(type)), dtypes.lanes(type))
        lhs, divisor = self.value(atom.lhs, type), atom.rhs.constant
        if atom.divides and divisor is not None and divisor & (divisor - 1) == 0:
            return (
                code.binary("and", lhs, divisor - 1)
                if atom.kind == "mod"
                else code.binary("ashr", lhs, divisor.bit_length() - 1)
            )
        rhs = self.value(atom.rhs, type)
        if not atom.divides:
            return code.intrinsic(f"s{atom.kind}.{mangled(type)}", [lhs, rhs], type)
        positive = self.facts().evident(atom.rhs - 1)
        if positive and self.facts().evident(atom.lhs):
            return code.binary("urem" if atom.kind == "mod" else "udiv", lhs, rhs)
        return divide(code, "floormod" if atom.kind == "mod" else "floordivsi", lhs, rhs, positive)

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
        parts = [expr, *(side for call in expr.calls() for side in (call.lhs, call.rhs))]
        parts += [call.expr for call in expr.calls()]
        narrow = all(abs(bound) < _NARROW for part in parts for bound in self.facts().bounds(part))
        return dtypes.vector(i32 if narrow else i64, lanes)

    def test(self, conditions: Sequence[Expr], lanes: int) -> SSAValue:
        code = self.code
        parts = [self.remembered((c, lanes, "test"), lambda c=c: self._holds(c, lanes)) for c in conditions]
        return reduce(
            lambda a, b: code.binary("and", a, b), parts or [code.constant(1, dtypes.vector(i1, lanes))]
        )

    def _holds(self, condition: Expr, lanes: int) -> SSAValue:
        code = self.code
        varying, uniform = split_lanes(condition)
        if not varying.terms:
            return code.splat(
                code.compare("sge", self.value(uniform - uniform.offset), -uniform.offset), lanes
            )
        type, bound = self.lane_type(varying, lanes), self.value(uniform)
        if dtypes.element(type) == i32:
            for intrinsic, limit in (("smin.i64", _NARROW), ("smax.i64", -_NARROW)):
                bound = code.intrinsic(intrinsic, [bound, code.constant(limit)], i64)
        return code.compare(
            "sle", self.value(-varying, type), code.splat(code.resize(bound, dtypes.element(type)), lanes)
        )
