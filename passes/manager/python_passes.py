"""Makes passes of what users write: functions on modules, classes with such a method, and xDSL's passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xtir.dialects.core.parsing import default_context
from xtir.dialects.support import plugins
from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.base import Pass
from xtir.passes.manager.context import PassContext, PassInfo
from xtir.passes.manager.module import Function, IRModule, PrimFunc

T = TypeVar("T")
PassLike = Pass | ModulePass | Callable[[IRModule], IRModule]


def _expect(result: object, kind: type[T], name: str) -> T:
    if not isinstance(result, kind):
        raise XtirError(
            f"the pass {name} must return an object of {kind.__name__}, not {type(result).__name__}"
        )
    return result


class _UserPass(Pass):
    METHOD: ClassVar[str] = "transform_module"
    _info: PassInfo
    _function: Callable[..., object]

    @property
    def info(self) -> PassInfo:
        return self._info

    @property
    def is_built_in(self) -> bool:
        return False

    def transform(self, mod: IRModule) -> IRModule:
        return _expect(self._function(mod, PassContext.current()), IRModule, self.info.name)

    def rewrite(self, module: ModuleOp) -> None:
        """The function may change or keep what it gets, since the module goes on with copies."""
        self.transform(IRModule.taken_from(module, skip_foreign=True)).copy_into(module)


class _UserFunctionPass(_UserPass):
    METHOD = "transform_function"

    def transform(self, mod: IRModule) -> IRModule:
        results: dict[str, PrimFunc] = {}
        for name, func in mod.prim_funcs.items():
            result = self._function(func, mod, PassContext.current())
            results[name] = _expect(result, PrimFunc, self.info.name)
        return mod.with_functions(results)


class _UserGraphPass(_UserPass):
    METHOD = "transform_function"

    def transform(self, mod: IRModule) -> IRModule:
        results: dict[str, Function] = {}
        for name, func in mod.functions_items():
            if isinstance(func, Function):
                result = self._function(func, mod, PassContext.current())
                results[name] = _expect(result, Function, self.info.name)
        return mod.with_functions(results)


class _XdslPass(Pass):
    """A `ModulePass` that knows nothing of xtir."""

    def __init__(self, step: ModulePass) -> None:
        self.step = step

    @property
    def info(self) -> PassInfo:
        return PassInfo(0, self.step.name)

    @property
    def is_built_in(self) -> bool:
        return False

    def cache_key(self) -> str | None:
        kind = type(self.step)
        if kind.__module__.startswith("xdsl.") or plugins.is_versioned(kind):
            return repr(self.step)
        return None

    def rewrite(self, module: ModuleOp) -> None:
        self.step.apply(default_context(), module)


def _define(
    base: type[_UserPass],
    opt_level: int | None,
    name: str | None,
    required: Sequence[str] | None,
    defined: Callable[..., object],
) -> Any:
    """A pass for a function, and a class of passes for a class."""
    info = PassInfo(opt_level or 0, name or getattr(defined, "__name__", "pass"), tuple(required or ()))
    if not isinstance(defined, type):
        return type(info.name, (base,), {"_info": info, "_function": staticmethod(defined)})()
    if not hasattr(defined, base.METHOD):
        raise XtirError(f"the class {defined.__name__} needs a method {base.METHOD}")
    members = {"_info": info, "_function": getattr(defined, base.METHOD), "__doc__": defined.__doc__}
    return type(defined.__name__, (base, defined), members)


def module_pass(
    pass_func: Callable[..., object] | None = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Sequence[str] | None = None,
) -> Any:
    """Make a pass of a function `(mod, ctx)`, or a class of passes of one with `transform_module`."""
    define = partial(_define, _UserPass, opt_level, name, required)
    return define if pass_func is None else define(pass_func)


def prim_func_pass(
    pass_func: Callable[..., object] | None = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Sequence[str] | None = None,
) -> Any:
    """Make a pass of a function `(func, mod, ctx)`, or a class of passes of one with `transform_function`."""
    define = partial(_define, _UserFunctionPass, opt_level, name, required)
    return define if pass_func is None else define(pass_func)


def function_pass(
    pass_func: Callable[..., object] | None = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Sequence[str] | None = None,
    traceable: bool = False,
) -> Any:
    """As `prim_func_pass`, for the Relax functions of a module. `traceable` has no effect."""
    define = partial(_define, _UserGraphPass, opt_level, name, required)
    return define if pass_func is None else define(pass_func)


def as_pass(step: PassLike, what: str) -> Pass:
    """`what` names the place that was given `step`, for the message if it is nothing like a pass."""
    if isinstance(step, Pass):
        return step
    if isinstance(step, ModulePass):
        return _XdslPass(step)
    if not callable(step) or isinstance(step, type):
        raise XtirError(f"{what} takes passes, such as CanonicalizeLoop(), not {step!r}")
    return module_pass(lambda mod, _: step(mod), name=getattr(step, "__name__", type(step).__name__))


def PrintIR(header: str = "") -> Pass:
    """A pass that prints the module."""

    def show(mod: IRModule, _: PassContext) -> IRModule:
        if header:
            print(f"# {header}")
        print(mod)
        return mod

    return module_pass(show, name="PrintIR")
