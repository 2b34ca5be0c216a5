"""Passes that are written as Python functions on modules, and sequences of passes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from xtir.dialects.errors import XtirError, did_you_mean
from xtir.passes.context import PassContext, PassInfo, plain_name
from xtir.passes.infrastructure import Pass
from xtir.passes.registry import get_all_passes
from xtir.script.module import IRModule, PrimFunc

Transform = Callable[[IRModule], IRModule]


def _registered(name: str) -> Transform:
    known = {plain_name(own): load for own, load in get_all_passes().items()}
    if plain_name(name) not in known or not issubclass(kind := known[plain_name(name)](), Pass):
        raise XtirError(f"there is no pass {name!r} to require{did_you_mean(name, get_all_passes())}")
    return kind()  # pyright: ignore[reportAbstractUsage]


class Sequential(Pass):
    """Passes, or any functions from module to module, run one after another.

    It leaves out those that the `PassContext` disables, and those above its `opt_level`.
    """

    copies_what_it_changes = True

    def __init__(
        self,
        passes: Iterable[Transform] = (),
        opt_level: int = 0,
        name: str = "sequential",
        required: Sequence[str] | None = None,
    ) -> None:
        self.passes = list(passes)
        for step in (step for step in self.passes if not callable(step) or isinstance(step, type)):
            raise XtirError(f"Sequential takes passes, such as CanonicalizeLoop(), not {step!r}")
        self.name, self._info = name, PassInfo(opt_level, name, tuple(required or ()))

    @property
    def info(self) -> PassInfo:
        return self._info

    def transform(self, mod: IRModule) -> IRModule:
        for step in self.passes:
            if not isinstance(step, Pass):
                mod = mod.clone()
            elif PassContext.current().enables(step.info):
                for name in step.info.required:
                    mod = _registered(name)(mod)
            else:
                continue
            mod = _expect(step(mod), IRModule, getattr(step, "__name__", type(step).__name__))
        return mod


def _expect(result: Any, kind: type, name: str) -> Any:
    if not isinstance(result, kind):
        raise XtirError(
            f"the pass {name} must return an object of {kind.__name__}, not {type(result).__name__}"
        )
    return result


class _ModulePass(Pass):
    _info: PassInfo
    _function: Callable[..., Any]
    METHOD = "transform_module"

    @property
    def info(self) -> PassInfo:
        return self._info

    def transform(self, mod: IRModule) -> IRModule:
        return _expect(self._function(mod, PassContext.current()), IRModule, self.info.name)


class _PrimFuncPass(_ModulePass):
    METHOD = "transform_function"

    def transform(self, mod: IRModule) -> IRModule:
        context, name = PassContext.current(), self.info.name
        return mod.with_functions(
            {
                key: _expect(self._function(f, mod, context), PrimFunc, name)
                for key, f in mod.prim_funcs.items()
            }
        )


def _define(
    base: type[_ModulePass], opt_level: int | None, name: str | None, required: Any, defined: Any
) -> Any:
    info = PassInfo(opt_level or 0, name or getattr(defined, "__name__", "pass"), tuple(required or ()))
    if not isinstance(defined, type):
        return type(info.name, (base,), {"_info": info, "_function": staticmethod(defined)})()
    if not hasattr(defined, base.METHOD):
        raise XtirError(f"the class {defined.__name__} needs a method {base.METHOD}")
    members = {"_info": info, "_function": getattr(defined, base.METHOD), "__doc__": defined.__doc__}
    return type(defined.__name__, (base, defined), members)


def module_pass(
    pass_func: Any = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Sequence[str] | None = None,
) -> Any:
    """Make a pass of a function `(mod, ctx)`, or a class of passes of one with `transform_module`."""
    define = partial(_define, _ModulePass, opt_level, name, required)
    return define if pass_func is None else define(pass_func)


def prim_func_pass(
    pass_func: Any = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Sequence[str] | None = None,
) -> Any:
    """Make a pass of a function `(func, mod, ctx)`, or a class of passes of one with `transform_function`."""
    define = partial(_define, _PrimFuncPass, opt_level, name, required)
    return define if pass_func is None else define(pass_func)


def PrintIR(header: str = "") -> Pass:
    """A pass that prints the module."""

    def show(mod: IRModule, _: PassContext) -> IRModule:
        print(f"# {header}\n" * bool(header) + str(mod))
        return mod

    return module_pass(show, name="PrintIR")
