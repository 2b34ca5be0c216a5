"""`@T.prim_func`, `@T.macro`, `@R.function` and `@I.ir_module` on live Python objects."""

from __future__ import annotations

import ast
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

from xtir.dialects.support.errors import ScriptError
from xtir.passes.manager.module import IRModule
from xtir.script.ir_builder import ir as module_builder
from xtir.script.ir_builder.base import IRBuilderFrame
from xtir.script.ir_builder.tirx import statements
from xtir.script.ir_builder.tirx.calls import OwnModule
from xtir.script.parser.expressions import Evaluator, Origin
from xtir.script.parser.limits import deep_stack
from xtir.script.parser.modules import Deferred, parse_module
from xtir.script.parser.statements import Macro, check_macro_options, parse_function


@deep_stack()
def _syntax(definition: Any) -> tuple[Any, Origin]:
    try:
        lines, first = inspect.getsourcelines(definition)
        filename = inspect.getsourcefile(definition) or "<unknown>"
    except (OSError, TypeError):
        name = getattr(definition, "__name__", definition)
        raise ScriptError(
            f"the source of {name} is not available; put it in a file, or use from_source"
        ) from None
    text = "".join(lines)
    if text[0].isspace():  # an indented definition parses as the body of a statement, with its columns kept
        statement: Any = ast.parse(f"if 1:\n{text}").body[0]
        return statement.body[0], Origin(filename, True, first - 2)
    return ast.parse(text).body[0], Origin(filename, True, first - 1)


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("xtir.script."):
        frame = frame.f_back
    return frame


def _is_class_body(frame: FrameType) -> bool:
    return not frame.f_code.co_flags & inspect.CO_NEWLOCALS and frame.f_locals is not frame.f_globals


def _visible_names(definition: object) -> Mapping[str, Any]:
    """The names around a definition. Annotations may use locals that its closure lacks."""
    frame = _caller()
    scopes = [dict(frame.f_locals)]
    if _is_class_body(frame) and frame.f_back is not None:
        scopes.append(dict(frame.f_back.f_locals))
    closure: dict[str, Any] = {}
    if inspect.isfunction(definition):
        for name, cell in zip(definition.__code__.co_freevars, definition.__closure__ or ()):
            with suppress(ValueError):
                closure[name] = cell.cell_contents
    return ChainMap(closure, *scopes, getattr(definition, "__globals__", frame.f_globals))


class _Configured:
    """A decorator with its options. In a `with` statement it is the IR builder's frame instead."""

    def __init__(self, decorate: Callable[[Any], Any], make_frame: Callable[[], IRBuilderFrame]) -> None:
        self._decorate = decorate
        self._make_frame = make_frame

    def __call__(self, definition: object) -> Any:
        return self._decorate(definition)

    def __enter__(self) -> Any:
        self._frame = self._make_frame()
        return self._frame.__enter__()

    def __exit__(self, *error: object) -> None:
        self._frame.__exit__(*error)


def _relax_frame(pure: bool, private: bool) -> IRBuilderFrame:
    from xtir.script.ir_builder.relax.frames import FunctionFrame  # Relax loads only when it is used

    return FunctionFrame(pure, private)


def prim_func(
    func: Any = None, private: bool = False, check_well_formed: bool = True, s_tir: bool = False
) -> Any:
    """Parse the decorated function as a `PrimFunc`. Every function is verified and can be scheduled."""
    if func is None:
        return _Configured(partial(prim_func, private=private), partial(statements.prim_func, private))
    if not inspect.isfunction(func):
        raise ScriptError("@T.prim_func decorates a function")
    names = _visible_names(func)
    if (class_name := _caller().f_locals.get("__qualname__")) is not None:  # it may be a module
        names = ChainMap({class_name.rpartition(".")[2]: OwnModule()}, names)  # pyright: ignore[reportArgumentType]
    return parse_function(*_syntax(func), names, private)


def macro(func: Any = None, hygienic: bool = True) -> Any:
    """Make the decorated function's statements part of each `PrimFunc` that calls it."""
    check_macro_options({"hygienic": hygienic})
    if func is None:
        return macro
    return Macro(*_syntax(func), _visible_names(func))


inline = macro


def function(f: Any = None, pure: bool = True, private: bool = False, check_well_formed: bool = True) -> Any:
    """Parse the decorated function as a Relax function."""
    if f is None:
        return _Configured(lambda f: function(f, pure, private), partial(_relax_frame, pure, private))
    if not inspect.isfunction(f):
        raise ScriptError("@R.function decorates a function")
    deferred = Deferred(*_syntax(f), _visible_names(f), {"pure": pure, "private": private})
    if "__qualname__" in _caller().f_locals:  # in a class, which may be a module
        return deferred
    return deferred.alone


def ir_module(mod: Any = None, check_well_formed: bool = True, s_tir: bool = False) -> Any:
    """Collect the functions of the decorated class in an `IRModule`."""
    if mod is None:
        return _Configured(module_of, module_builder.ir_module)
    return module_of(mod)


def module_of(mod: Any) -> IRModule:
    if not inspect.isclass(mod):
        raise ScriptError("@I.ir_module decorates a class")
    try:
        node, origin = _syntax(mod)
    except ScriptError:  # a notebook keeps the source of functions only
        node = ast.parse("class Module: pass").body[0]
        assert isinstance(node, ast.ClassDef)
        node.name = mod.__name__
        origin = Origin("<unknown>", True)
    return parse_module(node, Evaluator(origin, _visible_names(mod)), vars(mod))
