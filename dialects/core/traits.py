"""The traits and interfaces by which an op of a kernel says what it means."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol, Self

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation, prop_def, traits_def
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.traits import HasCanonicalizationPatternsTrait, OpTrait

from xtir.dialects.core import edits
from xtir.dialects.support.dtypes import DType


@dataclass(frozen=True)
class Native(OpTrait):
    """xtir's analyses and back ends know what the op does. Any other op in a kernel must be `Pure`."""


@dataclass(frozen=True)
class Convergent(OpTrait):
    """The threads that take part in the op must reach it together."""


class NativeOp(IRDLOperation):
    traits = traits_def(Native())


CallArgument = SSAValue | str | int


class OpaqueOp(NativeOp):
    """An op with effects that the analyses cannot see. TVMScript writes it as a call."""

    def as_call(self) -> tuple[str, list[CallArgument]]:
        """The name and the arguments of that call."""
        raise NotImplementedError


class CallsSymbol(IRDLOperation):
    """An op that calls or launches a function of its module."""

    symbol = prop_def(SymbolRefAttr, prop_name="callee")

    @property
    def callee(self) -> StringAttr:
        return self.symbol.root_reference

    def set_callee(self, name: str) -> None:
        edits.set_property(self, "callee", SymbolRefAttr(name))

    @classmethod
    def create(cls, **fields: Any) -> Self:
        """In the generic syntax of version 1 of the text, the callee is a string."""
        op = super().create(**fields)
        if isinstance(name := op.properties.get("callee"), StringAttr):
            op.symbol = SymbolRefAttr(name)
        return op


class OpBuilder(Protocol):
    """What an expansion emits its ops with. It is an `Emitter`."""

    def value(self, op: Operation) -> SSAValue: ...

    def constant(self, value: float, dtype: DType, lanes: int = 0) -> SSAValue: ...

    def op(
        self, name: str, *operands: SSAValue, to: Attribute | None = None, predicate: str | None = None
    ) -> SSAValue: ...


class HasExpansion(Operation):
    """An op that is defined by simpler ones. They run wherever there is no instruction for it."""

    def expand(self, emitter: OpBuilder) -> SSAValue | None:
        """Emit ops that do the same, and return the value that replaces the result, if there is one."""
        raise NotImplementedError


class _CallCanonicalize(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, HasCanonicalizer):
            with edits.Reporting(rewriter, op):
                op.canonicalize(rewriter)


@dataclass(frozen=True)
class _Canonicalizes(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (_CallCanonicalize(),)


class HasCanonicalizer(Operation):
    """An op that xDSL's `canonicalize` simplifies through a method, like MLIR's `hasCanonicalizeMethod`."""

    traits = traits_def(_Canonicalizes())

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        """Simplify the op from its operands alone, or do nothing."""
        raise NotImplementedError
