"""Passes that are both xDSL module passes and functions from one `IRModule` to another."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from xtir.dialects import function as functions
from xtir.dialects.errors import XtirError, did_you_mean
from xtir.dialects.rewriting import clone, walk
from xtir.script.module import IRModule, PrimFunc

OpT = TypeVar("OpT", bound=Operation)

CONFIG = {"tirx.disable_vectorize": False, "strict_math": False}
"""The keys of a `PassContext`'s config, with their defaults."""


class _Entered(threading.local):
    def __init__(self) -> None:
        self.stack: list[PassContext] = []


_entered = _Entered()


class PassContext:
    """Options for the passes that run inside `with PassContext(...):`. No pass depends on `opt_level`."""

    def __init__(self, opt_level: int = 2, *, config: Mapping[str, Any] | None = None) -> None:
        self.opt_level = opt_level
        self.config = dict(config or {})
        for key in self.config:
            if key not in CONFIG:
                raise XtirError(f"unknown config key {key!r}{did_you_mean(str(key), CONFIG)}")

    @staticmethod
    def current() -> PassContext:
        return _entered.stack[-1] if _entered.stack else PassContext()

    def option(self, key: str) -> Any:
        return self.config.get(key, CONFIG[key])

    def __enter__(self) -> Self:
        _entered.stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _entered.stack.pop()


class OpPattern(RewritePattern, Generic[OpT]):
    """A rewrite pattern for the ops of one class."""

    root: ClassVar[Any]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, self.root):
            self.rewrite(op, rewriter)  # pyright: ignore[reportArgumentType]

    @abstractmethod
    def rewrite(self, op: OpT, rewriter: PatternRewriter) -> None: ...


def apply_patterns(root: Operation, *patterns: OpPattern[Any], inner_first: bool = False) -> None:
    """Offer each op that is in `root` now to the patterns, once, until one of them removes it."""
    ops, roots = walk(root), tuple(pattern.root for pattern in patterns)
    for op in reversed(ops) if inner_first else ops:
        if isinstance(op, roots):
            for pattern in patterns:
                if op.parent is not None and isinstance(op, pattern.root):
                    pattern.match_and_rewrite(op, PatternRewriter(op))


def require_lowered(function: FuncOp, name: str, earlier: Mapping[type[Operation], str]) -> None:
    """Refuse a function that still has ops which an earlier pass removes."""
    for op in walk(function):
        if type(op) in earlier:
            raise XtirError(f"{name} cannot handle {op.name}; run {earlier[type(op)]} first", op)


@dataclass(frozen=True)
class FunctionPass(ModulePass):
    """A pass that rewrites each primitive function on its own."""

    @abstractmethod
    def run(self, function: FuncOp) -> None:
        """Rewrite `function` in place."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in [f for f in op.ops if functions.is_primitive(f) and not f.is_declaration]:
            functions.check_supported(function)
            self.run(function)

    def __call__(self, mod: IRModule) -> IRModule:
        """The transformed module; `mod` is not changed."""
        mod = IRModule.from_expr(mod)
        copies = {name: clone(func.op) for name, func in mod.prim_funcs.items()}
        for function in copies.values():
            self.run(function)
        return mod.with_functions({name: PrimFunc(op) for name, op in copies.items()})


class Sequential:
    """Passes, or any functions from module to module, run one after another."""

    def __init__(
        self,
        passes: Iterable[Callable[[IRModule], IRModule]] = (),
        opt_level: int = 0,
        name: str = "sequential",
    ) -> None:
        self.passes: Sequence[Callable[[IRModule], IRModule]] = list(passes)
        self.name = name

    def __call__(self, mod: IRModule) -> IRModule:
        for step in self.passes:
            mod = step(mod)
        return mod
