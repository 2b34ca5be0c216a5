"""The Python functions that Relax functions call by name, and how every kind of execution calls them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xtir.dialects.support import dlpack
from xtir.dialects.support.errors import ExecutionError, XtirError, did_you_mean
from xtir.dialects.support.tensors import Tensor

PRINT = "relax.run.print"
DEBUG = "vm.builtin.invoke_debug_func"
_FUNCTIONS: dict[str, Callable[..., Any]] = {}


class PackedCall(NamedTuple):
    function: str
    arguments: list[object]
    """A number or a string; None for the next operand; or a list of those, for a tuple."""
    dps: bool


class MissingFunctionError(ExecutionError, ValueError):
    """No function has been registered under a name."""


def register_global_func(
    func_name: str | Callable[..., Any], f: Callable[..., Any] | None = None, override: bool = False
) -> Any:
    """Give a function a name for packed calls. Without `f`, it is a decorator."""
    if callable(func_name):
        return register_global_func(func_name.__name__, func_name, override)
    if f is None:
        return partial(register_global_func, func_name, override=override)
    if not isinstance(func_name, str) or not callable(f):
        raise XtirError("register_global_func takes a name and a function")
    if func_name in _FUNCTIONS and not override:
        raise XtirError(f"a function is registered as {func_name!r} already; pass override=True")
    _FUNCTIONS[func_name] = f
    return f


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    """The function that is registered under a name; or None, if that is allowed."""
    if name not in _FUNCTIONS and not allow_missing:
        hint = did_you_mean(name, _FUNCTIONS) or "; add it with xtir.register_global_func"
        raise MissingFunctionError(f"no function is registered as {name!r}{hint}")
    return _FUNCTIONS.get(name)


def _copied(argument: object, pairs: list[tuple[np.ndarray, np.ndarray]]) -> object:
    if isinstance(argument, tuple):
        return tuple(_copied(field, pairs) for field in argument)
    if not isinstance(argument, np.ndarray):
        return argument
    copy = argument.copy().view(Tensor)
    pairs.append((argument, copy))
    return copy


def _returned(name: str, result: object, count: int) -> Iterator[np.ndarray]:
    fields = result if isinstance(result, tuple | list) else [result]
    if len(fields) != count:
        raise ExecutionError(f"{name} must return {count} tensors, not {len(fields)}")
    return map(dlpack.values_of, fields)


def call_packed(name: str, arguments: Sequence[object], outputs: Sequence[np.ndarray], dps: bool) -> None:
    """Fill `outputs` by a function. It gets copies, since it may keep them after their memory is reused."""
    function = get_global_func(name)
    pairs: list[tuple[np.ndarray, np.ndarray]] = []
    given = [_copied(argument, pairs) for argument in arguments]
    fresh = [np.zeros_like(output).view(Tensor) for output in outputs if dps]
    result = function(*given, *fresh)
    if any(original.tobytes() != copy.tobytes() for original, copy in pairs):
        raise ExecutionError(f"{name} changed one of its inputs; have it give the new values as a result")
    if not outputs:
        return
    for output, found in zip(outputs, fresh or _returned(name, result, len(outputs))):
        if (found.shape, found.dtype) != (output.shape, output.dtype):
            raise ExecutionError(
                f"{name} must return {output.dtype} of shape {output.shape}, "
                f"not {found.dtype} of shape {found.shape}"
            )
        output[...] = found


@register_global_func(PRINT)
def _print(format: str, *values: object) -> None:
    print(format.format(*values) if format else " ".join(map(str, values)))


@register_global_func(DEBUG)
def _debug(token: np.ndarray, name: str, *arguments: object) -> np.ndarray:
    """The token orders the calls, which are pure to the compiler."""
    get_global_func(name)(*arguments)
    return token


@register_global_func("vm.builtin.debug_print")
def _debug_print(position: str, tensor: np.ndarray) -> None:
    print(f"{position}: shape = {tensor.shape}, dtype = {tensor.dtype}, data =\n{tensor}")
