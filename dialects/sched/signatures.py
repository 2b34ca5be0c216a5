"""Makes a `sched` op, its verifier and a method of `Schedule` out of one typed signature."""

from __future__ import annotations

import functools
import inspect
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from xdsl.irdl import irdl_op_definition

from xtir.dialects.sched import arguments as kinds
from xtir.dialects.sched.arguments import BlockType, IntType, Kind, LoopType
from xtir.dialects.sched.base import SchedOp
from xtir.dialects.sched.handles import ExprRV, LoopRV, SBlockRV

MethodT = TypeVar("MethodT", bound=Callable[..., object])

DECLARED: dict[Callable[..., object], type[SchedOp]] = {}
"""The op of each declared method."""

_KINDS: dict[object, Kind] = {
    bool: kinds.FLAG,
    int: kinds.INTEGER,
    float: kinds.NUMBER,
    str: kinds.STRING,
    NoneType: kinds.NONE,
    LoopRV: kinds.LOOP,
    ExprRV: kinds.SAMPLE,
}
_RESULT_TYPES = {SBlockRV: BlockType(), LoopRV: LoopType(), ExprRV: IntType(), NoneType: None}


class Caller(ABC):
    """What a class with declared methods needs."""

    @abstractmethod
    def _call(self, kind: type[SchedOp], /, *values: Any, **named: Any) -> Any:
        """Build the op from Python's arguments, run it, and return the handles on its results."""


def _kind_of(annotation: object) -> Kind:
    origin = get_origin(annotation)
    inner = get_args(annotation)
    if origin is Annotated:
        return inner[1]
    if origin is Literal:
        return kinds.one_of(*inner)
    if origin is Sequence:
        return kinds.list_of(_kind_of(inner[0]))
    if origin in (Union, UnionType):
        return functools.reduce(operator.or_, map(_kind_of, inner))
    return _KINDS[annotation]


def _op_class(declaration: Callable[..., object], pure: bool, in_payload: bool) -> type[SchedOp]:
    hints = get_type_hints(declaration, include_extras=True)
    required: dict[str, Kind] = {}
    optional: dict[str, Kind] = {}
    for parameter in list(inspect.signature(declaration).parameters.values())[1:]:
        kind = _kind_of(hints[parameter.name])
        if parameter.kind is parameter.VAR_POSITIONAL:
            required[parameter.name] = kinds.list_of(kind, variadic=True)
        elif parameter.default is parameter.empty:
            required[parameter.name] = kind
        else:
            optional[parameter.name] = replace(kind, default=parameter.default)
    if in_payload:
        required["payload"] = kinds.PAYLOAD
    result = hints["return"]
    many = get_origin(result) is list
    if many:
        (result,) = get_args(result)
    members = {
        "__module__": declaration.__module__,
        "__doc__": declaration.__doc__,
        "name": f"sched.{declaration.__name__}",
    }
    name = declaration.__name__.title().replace("_", "")
    op: type[SchedOp] = irdl_op_definition(type(f"{name}Op", (SchedOp,), members))
    op.PARAMETERS = required | optional
    op.RESULT = _RESULT_TYPES[result]
    op.MANY = many
    op.PURE = pure
    return op


def declare(*, pure: bool = False, in_payload: bool = False) -> Callable[[MethodT], MethodT]:
    """Declare a primitive by a method with no body, whose docstring shows the op in a transform script.

    A `pure` one leaves the program as it is. With `in_payload`, the op also takes the argument of the
    sequence, which Python's caller does not pass.
    """

    def make_method(declaration: MethodT) -> MethodT:
        op = _op_class(declaration, pure, in_payload)

        @functools.wraps(declaration)
        def method(self: Caller, /, *values: Any, **named: Any) -> Any:
            declaration(self, *values, **named)  # Python words the error for a call that does not fit
            return self._call(op, *values, **named)

        DECLARED[method] = op
        return cast(MethodT, method)

    return make_method
