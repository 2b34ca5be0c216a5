"""Passes that are both xDSL module passes and functions from one `IRModule` to another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from xtir.dialects.core.buffers import shape_of
from xtir.dialects.kernels import function as functions
from xtir.dialects.kernels.rewriting import paused_gc, walk
from xtir.dialects.support import plugins
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.passes.manager.context import PassContext, PassInfo
from xtir.passes.manager.module import BaseFunc, IRModule

_NAMESPACES = {"stir": "s_tir.", "gpu": "s_tir.", "optional": "s_tir.", "tirx": "tirx.", "cpu": "tirx."}
"""TVM names a pass after its Python module."""


def require_lowered(function: Operation, name: str, earlier: Mapping[type[Operation], str]) -> None:
    """Refuse a function that still has ops which an earlier pass removes."""
    for op in walk(function):
        if type(op) in earlier:
            raise XtirError(f"{name} cannot handle {op.name}; run {earlier[type(op)]} first", op)


def require_flat(buffer: SSAValue, name: str, at: Operation) -> None:
    if len(shape_of(buffer)) != 1:
        raise XtirError(f"{name} needs {name_of(buffer)} to have one axis; run flatten-buffer first", at)


class Pass(ABC):
    """A rewrite of a module. Calling it on an `IRModule` gives a new one."""

    namespace: ClassVar[str | None] = None
    """What comes before its name, if not what its folder implies."""
    runs_with: ClassVar[str | None] = None
    """A config key that must be true for a default pipeline to run it."""
    runs_without: ClassVar[str | None] = None
    """One that must be false."""

    @property
    def info(self) -> PassInfo:
        package = type(self).__module__.removeprefix("xtir.passes.").partition(".")[0]
        return PassInfo(0, (self.namespace or _NAMESPACES.get(package, "")) + type(self).__name__)

    @property
    def is_built_in(self) -> bool:
        """The verifier runs after any other pass."""
        return plugins.is_built_in(type(self))

    def applies(self, module: ModuleOp) -> bool:
        """Whether a default pipeline runs it here. A pass that the user names always runs."""
        context = PassContext.current()
        if self.runs_with is not None and not context.option(self.runs_with):
            return False
        return self.runs_without is None or not context.option(self.runs_without)

    def cache_key(self) -> str | None:
        """Text that stands for all that it does; None if it runs code that the cache cannot know."""
        return None

    @abstractmethod
    def rewrite(self, module: ModuleOp) -> None:
        """The work of the pass, in place."""

    def __call__(self, mod: IRModule | BaseFunc | Operation) -> IRModule:
        """The transformed module; `mod` is not changed."""
        with paused_gc():
            given = IRModule.of(mod)
            module = given.op
            run_pass(self, module)
            result = IRModule.taken_from(module)
            result.aliases = dict(given.aliases)
            return result


def run_pass(step: Pass, module: ModuleOp) -> None:
    """Run one pass as the current context wants it. Every driver and every sequence comes through here."""
    context = PassContext.current()
    if context.instruments:
        before = IRModule.snapshot_of(module)
        if not context.requires(step.info):
            votes = [instrument.should_run(before, step.info) for instrument in context.instruments]
            if not all(votes):
                return
        for instrument in context.instruments:
            instrument.run_before_pass(before, step.info)
    step.rewrite(module)
    if not step.is_built_in:
        verify_after(step.info.name, module)
    if context.instruments:
        after = IRModule.snapshot_of(module)
        for instrument in context.instruments:
            instrument.run_after_pass(after, step.info)


def verify_after(name: str, module: ModuleOp) -> None:
    try:
        functions.verify_op(module)
    except XtirError as error:
        raise XtirError(f"the pass {name} left invalid IR: {error.message}", error.location) from None


def check_kernels(module: ModuleOp) -> None:
    """Built-in passes rely on this, and keep it true."""
    for op in module.ops:
        if functions.is_kernel(op):
            functions.check_supported(op)


@dataclass(frozen=True)
class NamedPass(ModulePass, Pass):
    """A pass that xDSL's drivers run too, by its `name`. Its fields are its options."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_kernels(op)
        run_pass(self, op)

    def cache_key(self) -> str | None:
        return repr(self) if plugins.is_versioned(type(self)) else None

    def option(self, name: str) -> Any:
        """A field of the pass; or, if that is unset, the entry of that name in the pass's config."""
        own = getattr(self, name)
        if own is not None:
            return own
        return PassContext.current().option(self.info.name)[name]


@dataclass(frozen=True)
class FunctionPass(NamedPass):
    """A pass that rewrites each primitive function on its own."""

    @abstractmethod
    def run(self, function: FuncOp) -> None:
        """Rewrite `function` in place."""

    def rewrite(self, module: ModuleOp) -> None:
        for op in list(module.ops):
            if functions.is_kernel(op):
                self.run(op)
