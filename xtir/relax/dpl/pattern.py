"""Patterns that describe Relax expressions."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from xtir.dialects.index import Expr
from xtir.dialects.relax import sizes, types
from xtir.dialects.support.errors import ScriptError, XtirError
from xtir.dialects.support.settings import Setting
from xtir.passes.manager.module import GlobalVar
from xtir.script.ir_builder.relax import annotations, nodes
from xtir.script.ir_builder.relax.expr import Constant, DataflowVar, Var
from xtir.script.ir_builder.relax.rewriting import COMMUTATIVE
from xtir.script.ir_builder.sizes import to_size
from xtir.script.ir_builder.tirx.expr import PrimExpr

Matches = dict["DFPattern", Any]
VarValues = Mapping[Var, Any]


@dataclass(frozen=True)
class Use:
    """That what `user` matches has what `producer` matches as an argument: at `index`, or anywhere for -1."""

    producer: DFPattern
    user: DFPattern
    index: int
    is_only: bool


USES: Setting[list[Use]] = Setting()
"""Those of the `PatternContext` that is open."""


def is_same(lhs: Any, rhs: Any) -> bool:
    if isinstance(lhs, tuple | nodes.Tuple) and isinstance(rhs, tuple | nodes.Tuple):
        return len(lhs) == len(rhs) and all(map(is_same, lhs, rhs))
    if isinstance(lhs, PrimExpr) or isinstance(rhs, PrimExpr):
        are_sizes = isinstance(lhs, PrimExpr | int) and isinstance(rhs, PrimExpr | int)
        return are_sizes and to_size(lhs) == to_size(rhs)
    same_as = getattr(lhs, "same_as", None)
    return lhs == rhs if same_as is None else same_as(rhs)


def _bound(expr: Any, values: VarValues) -> Any:
    """Looks through variables."""
    while isinstance(expr, Var) and (value := values.get(expr)) is not None:
        expr = value
    return expr


def _each(pairs: Sequence[tuple[DFPattern, Any]], found: Matches, values: VarValues) -> Iterator[Matches]:
    if not pairs:
        yield found
        return
    (pattern, expr), *rest = pairs
    for extended in pattern.ways(expr, found, values):
        yield from _each(rest, extended, values)


@dataclass(eq=False)
class DFPattern(ABC):
    """Calling one gives the pattern of a call. `|`, `&` and `~` combine them."""

    def subject(self, expr: Any, values: VarValues) -> Any:
        """What it matches of an expression: that itself, or what the variable is bound to."""
        return expr

    @abstractmethod
    def extend(self, expr: Any, found: Matches, values: VarValues) -> Iterable[Matches]:
        """Each way in which its parts match, consistently with `found`."""

    def ways(self, expr: Any, found: Matches, values: VarValues) -> Iterator[Matches]:
        """A pattern that stands in several places must match one value in them all."""
        expr = self.subject(expr, values)
        if self in found:
            if is_same(found[self], expr):
                yield found
            return
        for extended in self.extend(expr, found, values):
            yield extended | {self: expr}

    def extract_matched_expr(self, expr: Any, var2val: VarValues | None = None) -> Matches | None:
        """What each part matches. With `var2val`, a variable matches what its value does."""
        return next(self.ways(expr, {}, {} if var2val is None else var2val), None)

    def match(self, expr: Any, var2val: VarValues | None = None) -> bool:
        return self.extract_matched_expr(expr, var2val) is not None

    def __call__(
        self, *args: DFPattern, varg_default_wildcard: bool = False, add_constraint: bool = True
    ) -> CallPattern:
        return CallPattern(self, args, varg_default_wildcard, add_constraint)

    def __or__(self, other: DFPattern) -> OrPattern:
        return OrPattern(self, other)

    def __and__(self, other: DFPattern) -> AndPattern:
        return AndPattern(self, other)

    def __invert__(self) -> NotPattern:
        return NotPattern(self)

    def has_attr(self, attrs: Mapping[str, Any]) -> AttrPattern:
        return AttrPattern(self, attrs)

    def has_ty(self, ty: Any) -> TypePattern:
        return TypePattern(self, ty)

    def has_dtype(self, dtype: str) -> DataTypePattern:
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Sequence[Any]) -> ShapePattern:
        return ShapePattern(self, shape)

    def used_by(self, other: DFPattern | PatternSeq, index: int = -1) -> PatternSeq:
        return PatternSeq([self]).used_by(other, index)

    def only_used_by(self, other: DFPattern | PatternSeq, index: int = -1) -> PatternSeq:
        return PatternSeq([self]).only_used_by(other, index)

    __xor__ = used_by
    __rshift__ = only_used_by

    def fork_to(self, *users: DFPattern | PatternSeq) -> None:
        for user in users:
            self.used_by(user)

    def dup(self) -> DFPattern:
        """An equal pattern, which may match another value."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other


class PatternSeq:
    """A chain of patterns, each of which is used by the next."""

    def __init__(self, patterns: Sequence[DFPattern], only_use: bool = False) -> None:
        self.patterns = list(patterns)
        self._only_use = only_use
        for producer, user in itertools.pairwise(self.patterns):
            _constrain(Use(producer, user, -1, only_use))

    def _joined(self, other: DFPattern | PatternSeq, index: int, is_only: bool) -> PatternSeq:
        following = other.patterns if isinstance(other, PatternSeq) else [other]
        _constrain(Use(self.patterns[-1], following[0], index, is_only))
        joined = PatternSeq([], is_only)
        joined.patterns = [*self.patterns, *following]
        return joined

    def used_by(self, other: DFPattern | PatternSeq, index: int = -1) -> PatternSeq:
        return self._joined(other, index, is_only=False)

    def only_used_by(self, other: DFPattern | PatternSeq, index: int = -1) -> PatternSeq:
        return self._joined(other, index, is_only=True)

    __xor__ = used_by
    __rshift__ = only_used_by

    def __getitem__(self, index: int) -> DFPattern:
        return self.patterns[index]

    def dup(self) -> PatternSeq:
        return PatternSeq([pattern.dup() for pattern in self.patterns], self._only_use)


def _constrain(use: Use) -> None:
    uses = USES.innermost()
    if uses is None:
        raise ScriptError("a constraint between patterns must be made inside `with PatternContext():`")
    uses.append(use)


@dataclass(eq=False)
class _Leaf(DFPattern):
    @abstractmethod
    def accepts(self, expr: Any) -> bool: ...

    def extend(self, expr: Any, found: Matches, values: VarValues) -> Iterable[Matches]:
        return [found] if self.accepts(expr) else []


class WildcardPattern(_Leaf):
    def accepts(self, expr: Any) -> bool:
        return True


@dataclass(eq=False)
class ExprPattern(_Leaf):
    expr: Any

    def accepts(self, expr: Any) -> bool:
        return is_same(self.expr, expr)


@dataclass(eq=False)
class VarPattern(_Leaf):
    name_hint: str = ""
    KIND = Var

    def accepts(self, expr: Any) -> bool:
        return isinstance(expr, self.KIND) and self.name_hint in ("", expr.name_hint)


class DataflowVarPattern(VarPattern):
    KIND = DataflowVar


@dataclass(eq=False)
class GlobalVarPattern(_Leaf):
    name_hint: str = ""

    def accepts(self, expr: Any) -> bool:
        return isinstance(expr, GlobalVar) and self.name_hint in ("", expr)


@dataclass(eq=False)
class ExternFuncPattern(_Leaf):
    global_symbol: str = ""

    def accepts(self, expr: Any) -> bool:
        return isinstance(expr, nodes.ExternFunc) and self.global_symbol in ("", expr)


class ConstantPattern(_Leaf):
    def subject(self, expr: Any, values: VarValues) -> Any:
        return _bound(expr, values)

    def accepts(self, expr: Any) -> bool:
        return isinstance(expr, Constant)


@dataclass(eq=False)
class PrimArrPattern(_Leaf):
    """A shape as a value."""

    fields: Sequence[Any]

    def accepts(self, expr: Any) -> bool:
        return isinstance(expr, annotations.ShapeExpr) and _fits(self.fields, expr)


def _fits(wanted: Sequence[Any], shape: Sequence[Any] | None) -> bool:
    """Whether some values of the symbolic sizes in `wanted` make it `shape`."""
    if shape is None or len(wanted) != len(shape):
        return False
    pairs: list[tuple[Expr, Expr]] = list(zip(annotations.sizes_of(wanted), annotations.sizes_of(shape)))
    found = sizes.solve(pairs, sizes.symbols(formal for formal, _ in pairs))
    return all(sizes.equal(formal.substitute(found), actual) for formal, actual in pairs)


@dataclass(eq=False)
class _Compound(DFPattern):
    def subject(self, expr: Any, values: VarValues) -> Any:
        return _bound(expr, values)


@dataclass(eq=False)
class CallPattern(_Compound):
    """With `args` None, any arguments match. With `varg_default_wildcard`, any further ones do."""

    op: Any
    args: Sequence[DFPattern] | None
    varg_default_wildcard: bool = False
    add_constraint: bool = field(default=True, repr=False)

    def __post_init__(self) -> None:
        for part in (self.op, *(self.args or ())):
            if not isinstance(part, DFPattern):
                raise ScriptError(f"a pattern is made of patterns, such as wildcard(), not {part!r}")
        if self.add_constraint and USES.innermost() is not None:
            for argument in self.args or ():
                _constrain(Use(argument, self, -1, is_only=False))

    def extend(self, expr: Any, found: Matches, values: VarValues) -> Iterable[Matches]:
        if not isinstance(expr, nodes.Call):
            return
        if self.args is not None:
            spare = len(expr.args) - len(self.args)
            if spare < 0 or (spare and not self.varg_default_wildcard):
                return
        orders = [expr.args]
        if isinstance(expr.op, nodes.Op) and expr.op.name in COMMUTATIVE:
            orders.append(expr.args[::-1])
        for arguments in orders:
            yield from _each([(self.op, expr.op), *zip(self.args or (), arguments)], found, values)


@dataclass(eq=False)
class TuplePattern(_Compound):
    fields: Sequence[DFPattern]

    def orders(self, fields: Sequence[Any]) -> Iterable[Sequence[Any]]:
        return [fields]

    def extend(self, expr: Any, found: Matches, values: VarValues) -> Iterable[Matches]:
        if isinstance(expr, nodes.Tuple) and len(expr) == len(self.fields):
            for fields in self.orders(expr.fields):
                yield from _each(list(zip(self.fields, fields)), found, values)

    def __getitem__(self, index: int) -> TupleGetItemPattern:
        return TupleGetItemPattern(self, range(len(self.fields))[index])

    def __len__(self) -> int:
        return len(self.fields)


class UnorderedTuplePattern(TuplePattern):
    def orders(self, fields: Sequence[Any]) -> Iterable[Sequence[Any]]:
        return itertools.permutations(fields)


@dataclass(eq=False)
class TupleGetItemPattern(_Compound):
    tuple: DFPattern
    index: int | None = None

    def extend(self, expr: Any, found: Matches, values: VarValues) -> Iterable[Matches]:
        if isinstance(expr, nodes.TupleGetItem) and self.index in (None, -1, expr.index):
            yield from self.tuple.ways(expr.tuple_value, found, values)


@dataclass(eq=False)
class OrPattern(DFPattern):
    left: DFPattern
    right: DFPattern

    def extend(self, expr: Any, found: Matches, values: VarValues) -> Iterable[Matches]:
        yield from self.left.ways(expr, found, values)
        yield from self.right.ways(expr, found, values)


@dataclass(eq=False)
class AndPattern(DFPattern):
    left: DFPattern
    right: DFPattern

    def extend(self, expr: Any, found: Matches, values: VarValues) -> Iterable[Matches]:
        return _each([(self.left, expr), (self.right, expr)], found, values)


@dataclass(eq=False)
class NotPattern(DFPattern):
    reject: DFPattern

    def extend(self, expr: Any, found: Matches, values: VarValues) -> Iterable[Matches]:
        return [] if any(True for _ in self.reject.ways(expr, found, values)) else [found]


@dataclass(eq=False)
class _Filter(DFPattern):
    pattern: DFPattern

    @abstractmethod
    def accepts(self, expr: Any) -> bool: ...

    def subject(self, expr: Any, values: VarValues) -> Any:
        return self.pattern.subject(expr, values)

    def extend(self, expr: Any, found: Matches, values: VarValues) -> Iterable[Matches]:
        return self.pattern.ways(expr, found, values) if self.accepts(_bound(expr, values)) else []


def _is_option(wanted: Any, given: Any) -> bool:
    if isinstance(given, tuple):
        listed = tuple(wanted) if isinstance(wanted, list | tuple) else (wanted,)
        return is_same(listed, given) or (len(given) == 1 and all(is_same(own, given[0]) for own in listed))
    return is_same(wanted, given)


@dataclass(eq=False)
class AttrPattern(_Filter):
    attrs: Mapping[str, Any]

    def accepts(self, expr: Any) -> bool:
        given = dict(getattr(expr, "attrs", None) or {})
        return all(key in given and _is_option(value, given[key]) for key, value in self.attrs.items())


@dataclass(eq=False)
class DataTypePattern(_Filter):
    dtype: str

    def accepts(self, expr: Any) -> bool:
        return getattr(getattr(expr, "ty", None), "dtype", None) == str(self.dtype)


@dataclass(eq=False)
class ShapePattern(_Filter):
    shape: Sequence[Any]

    def accepts(self, expr: Any) -> bool:
        return _fits(self.shape, getattr(getattr(expr, "ty", None), "shape", None))


@dataclass(eq=False)
class TypePattern(_Filter):
    ty: Any

    def accepts(self, expr: Any) -> bool:
        def unknown() -> Expr:
            return sizes.symbol("?").expr

        own = getattr(expr, "ty", None)
        found = None if own is None else own.complete(None, unknown)
        try:
            wanted = annotations.as_annotation(self.ty).complete(found, unknown)
        except XtirError:
            return False
        if found is None or wanted is None or not types.same_kind(wanted, found):
            return False
        return _fits(types.dims(wanted), types.dims(found))


wildcard = WildcardPattern
is_const = ConstantPattern
is_expr = ExprPattern
is_shape = PrimArrPattern
is_tuple_get_item = TupleGetItemPattern
reject = NotPattern


def is_var(name: str = "") -> VarPattern:
    return VarPattern(name)


def is_dfv(name: str = "") -> DataflowVarPattern:
    return DataflowVarPattern(name)


def is_gv(name: str = "") -> GlobalVarPattern:
    return GlobalVarPattern(name)


def is_op(op_name: str) -> ExprPattern:
    return ExprPattern(nodes.Op.get(op_name))


def is_tuple(fields: Sequence[DFPattern], unordered: bool = False) -> TuplePattern:
    return UnorderedTuplePattern(fields) if unordered else TuplePattern(fields)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DataTypePattern:
    return DataTypePattern(wildcard() if pattern is None else pattern, dtype)


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> AttrPattern:
    return AttrPattern(wildcard() if pattern is None else pattern, attrs)


def _call_through(op_name: str, callee: DFPattern, args: Any) -> CallPattern:
    fields = TuplePattern(args) if isinstance(args, list | tuple) else args
    call = is_op(op_name)(callee, wildcard() if args is None else fields, add_constraint=False)
    if isinstance(fields, TuplePattern) and USES.innermost() is not None:
        for argument in fields.fields:
            _constrain(Use(argument, call, -1, is_only=False))
    return call


def is_call_tir(func_name: str, args: Sequence[DFPattern] | TuplePattern | None = None) -> CallPattern:
    return _call_through("relax.call_tir", GlobalVarPattern(func_name), args)


def is_call_dps_packed(func_name: str, args: Sequence[DFPattern] | TuplePattern | None = None) -> CallPattern:
    return _call_through("relax.call_dps_packed", ExternFuncPattern(func_name), args)


def is_call_packed(func_name: str, args: Sequence[DFPattern] | None = None) -> CallPattern:
    return CallPattern(ExternFuncPattern(func_name), args)


def make_fused_bias_activation_pattern(
    op_name: str, with_bias: bool = False, activation: str | None = None, allow_reshape: bool = False
) -> DFPattern:
    """An operator on two operands, then perhaps the sum with a bias, then perhaps an activation."""
    pattern = is_op(op_name)(wildcard(), wildcard())
    if with_bias:
        bias: DFPattern = wildcard()
        if allow_reshape:
            bias = is_op("relax.reshape")(wildcard(), wildcard()) | bias
        pattern = is_op("relax.add")(pattern, bias)
    return is_op(activation)(pattern) if activation else pattern
