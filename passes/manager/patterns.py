"""Rewrite patterns, and the driver that offers each op to them once."""

from __future__ import annotations

from abc import abstractmethod
from types import UnionType
from typing import ClassVar, Generic, TypeVar, cast

from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from xtir.dialects.core import edits
from xtir.dialects.core.nodes import members_of
from xtir.dialects.kernels.rewriting import walk

OpT = TypeVar("OpT", bound=Operation)


class OpPattern(RewritePattern, Generic[OpT]):
    """A rewrite pattern for the ops of one class. `Emitter` and `edits` report to its rewriter."""

    root: ClassVar[type[Operation] | UnionType | tuple[type[Operation], ...]]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if members_of(self.root)[type(op)]:
            with edits.Reporting(rewriter, op):
                self.rewrite(cast(OpT, op), rewriter)

    @abstractmethod
    def rewrite(self, op: OpT, rewriter: PatternRewriter) -> None: ...


def apply_patterns(root: Operation, *patterns: RewritePattern, inner_first: bool = False) -> None:
    """Offer each op that is in `root` now to the patterns, once, until one of them removes it.

    If this is called from a pattern, the rewriter of that pattern hears of the edits too.
    """
    kinds = tuple(pattern.root if isinstance(pattern, OpPattern) else Operation for pattern in patterns)
    is_offered = members_of(kinds)
    ops = [op for op in walk(root) if is_offered[type(op)]]
    matches = [(pattern, members_of(kind)) for pattern, kind in zip(patterns, kinds)]
    if inner_first:
        ops.reverse()
    rewriter = PatternRewriter(InsertPoint.at_end(Block()))
    outer = edits.reporting_for(root)
    if outer is not None:
        rewriter.extend_from_listener(outer.rewriter)
    with edits.Reporting(rewriter, root, None if outer is None else outer.guard):
        for op in ops:
            for pattern, is_root in matches:
                if op.parent is None or not is_root[type(op)]:
                    continue
                rewriter.has_done_action = False
                rewriter.current_operation = op
                rewriter.insertion_point = InsertPoint.before(op)
                pattern.match_and_rewrite(op, rewriter)
                if outer is not None and rewriter.has_done_action:
                    outer.rewriter.has_done_action = True
