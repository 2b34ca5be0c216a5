"""Passes that are both xDSL module passes and functions from one `IRModule` to another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import UnionType
from typing import Any, ClassVar, Generic, TypeVar, cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from xtir.dialects import edits
from xtir.dialects import function as functions
from xtir.dialects.buffers import shape_of
from xtir.dialects.errors import XtirError
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import clone, walk
from xtir.passes.context import PassContext, PassInfo
from xtir.script.module import IRModule, PrimFunc

OpT = TypeVar("OpT", bound=Operation)

_NAMESPACES = {"stir": "s_tir.", "gpu": "s_tir.", "tirx": "tirx."}
"""TVM names a pass after its Python module."""


class OpPattern(RewritePattern, Generic[OpT]):
    """A rewrite pattern for the ops of one class. `Emitter` and `edits` report to its rewriter."""

    root: ClassVar[type[Operation] | UnionType | tuple[type[Operation], ...]]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, self.root):
            with edits.Reporting(rewriter, op):
                self.rewrite(cast(OpT, op), rewriter)

    @abstractmethod
    def rewrite(self, op: OpT, rewriter: PatternRewriter) -> None: ...


def apply_patterns(root: Operation, *patterns: RewritePattern, inner_first: bool = False) -> None:
    """Offer each op that is in `root` now to the patterns, once, until one of them removes it.

    If this is called from a pattern, the rewriter of that pattern hears of the edits too.
    """
    kinds = tuple(pattern.root if isinstance(pattern, OpPattern) else Operation for pattern in patterns)
    ops = [op for op in walk(root) if isinstance(op, kinds)]
    if inner_first:
        ops.reverse()
    rewriter = PatternRewriter(InsertPoint.at_end(Block()))
    outer = edits.reporting_for(root)
    if outer is not None:
        rewriter.extend_from_listener(outer.rewriter)
    with edits.Reporting(rewriter, root, None if outer is None else outer.guard):
        for op in ops:
            for pattern, kind in zip(patterns, kinds):
                if op.parent is None or not isinstance(op, kind):
                    continue
                rewriter.has_done_action = False
                rewriter.current_operation = op
                rewriter.insertion_point = InsertPoint.before(op)
                pattern.match_and_rewrite(op, rewriter)
                if outer is not None and rewriter.has_done_action:
                    outer.rewriter.has_done_action = True


def require_lowered(function: Operation, name: str, earlier: Mapping[type[Operation], str]) -> None:
    """Refuse a function that still has ops which an earlier pass removes."""
    for op in walk(function):
        if type(op) in earlier:
            raise XtirError(f"{name} cannot handle {op.name}; run {earlier[type(op)]} first", op)


def require_flat(buffer: SSAValue, name: str, at: Operation) -> None:
    if len(shape_of(buffer)) != 1:
        raise XtirError(f"{name} needs {name_of(buffer)} to have one axis; run flatten-buffer first", at)


class Pass(ABC):
    """A function from one `IRModule` to another, which the instruments of the `PassContext` see."""

    copies_what_it_changes: ClassVar[bool] = False
    """Whether `transform` can do without a copy of the whole module."""

    @property
    def info(self) -> PassInfo:
        package = type(self).__module__.removeprefix("xtir.passes.").partition(".")[0]
        return PassInfo(0, _NAMESPACES.get(package, "") + type(self).__name__)

    @abstractmethod
    def transform(self, mod: IRModule) -> IRModule:
        """The work of the pass."""

    def __call__(self, mod: IRModule) -> IRModule:
        """The transformed module; `mod` is not changed."""
        mod = IRModule.from_expr(mod)
        own = mod.with_functions({}) if self.copies_what_it_changes else mod.clone()
        return PassContext.current().run(self.info, self.transform, own)


@dataclass(frozen=True)
class FunctionPass(ModulePass, Pass):
    """A pass that rewrites each primitive function on its own."""

    copies_what_it_changes = True

    @abstractmethod
    def run(self, function: FuncOp) -> None:
        """Rewrite `function` in place."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in [f for f in op.ops if functions.is_kernel(f)]:
            functions.check_supported(function)
            self.run(function)

    def transform(self, mod: IRModule) -> IRModule:
        copies = {name: clone(func.op) for name, func in mod.prim_funcs.items()}
        for function in copies.values():
            self.run(function)
        return mod.with_functions({name: PrimFunc(op) for name, op in copies.items()})

    def option(self, name: str) -> Any:
        """A field of the pass; or, if that is unset, the entry of that name in the pass's config."""
        own = getattr(self, name)
        return PassContext.current().option(self.info.name)[name] if own is None else own
