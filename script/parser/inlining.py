"""Replaces the calls between the PrimFuncs of a module by the statements of their callees."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xdsl.dialects.builtin import UnrealizedConversionCastOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Expr, Var
from xtir.dialects.index.expr import product
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, erase, find, instantiate, remove_dead_code, walk
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ScriptError, did_you_mean
from xtir.dialects.support.names import name_of
from xtir.passes.manager.module import PrimFunc
from xtir.script.ir_builder.tirx.calls import FUNCTION_CALL
from xtir.script.parser.limits import MOST_STATEMENTS, TOO_MANY_STATEMENTS

_MOST_COPIED_OPS = 4 * MOST_STATEMENTS


def _calls(caller: FuncOp) -> list[tirx.CallOp]:
    return [
        op for op in find(caller, tirx.CallOp) if op.intrinsic is not None and op.callee.data == FUNCTION_CALL
    ]


def _fits(parameter: function.Parameter, operand: SSAValue) -> bool:
    if parameter.shape is not None:
        return buffers.is_buffer(operand) and buffers.dtype_of(operand) is parameter.dtype
    return operand.type in (parameter.value.type, parameter.dtype.value)


def _seen_as(operand: SSAValue, rank: int) -> tuple[Expr, ...]:
    """The shape of a buffer. A parameter of one axis takes any buffer as a flat one."""
    shape = buffers.shape_of(operand)
    return (product(shape),) if rank == 1 else shape


def _sizes(callee: FuncOp, values: Mapping[SSAValue, SSAValue]) -> dict[Var, Expr]:
    """The callee's index arguments: those that are passed, and those that follow from the shapes."""
    sizes: dict[Var, Expr] = {}
    for argument, operand in values.items():
        if argument.type == dtypes.INDEX:
            passed = operand.owner
            sizes[var(argument)] = passed.exprs[0] if isinstance(passed, tirx.IndexOp) else var(operand).expr
    for stated in function.stated_shapes(callee):
        for extent, given in zip(stated.shape, _seen_as(values[stated.buffer], len(stated.shape))):
            unknown = [size for size in extent.vars if size not in sizes]
            if len(unknown) == 1 and (parts := extent.substitute(sizes).linear_in(unknown[0])) is not None:
                factor, rest = parts
                sizes[unknown[0]] = (given - rest) // factor
    return sizes


def _as_declared(operand: SSAValue, shape: list[Expr], call: tirx.CallOp) -> SSAValue:
    """A parameter of one axis may have any length; the bounds are those of the caller's buffer."""
    own = buffers.shape_of(operand)
    if len(shape) == 1:
        shape = [product(own)]
    if tuple(shape) == own:
        return operand
    if product(shape) != product(own) or isinstance(operand.owner, tirx.ViewOp):
        raise ScriptError(f"the callee declares another shape for {name_of(operand)}", call)
    return Emitter.before(call).value(tirx.ReshapeOp.get(operand, shape))


def _inline(call: tirx.CallOp, name: str, callee: FuncOp) -> None:
    parameters = function.parameters(callee)
    if len(parameters) != len(call.operands) or not all(map(_fits, parameters, call.operands)):
        kinds = (f"{'a buffer of ' * (p.shape is not None)}{p.dtype}" for p in parameters)
        raise ScriptError(f"{name} takes ({', '.join(kinds)})", call)
    while isinstance(call.prev_op, tirx.OpaqueAccessOp):
        erase(call.prev_op)
    values: dict[SSAValue, SSAValue] = {p.value: operand for p, operand in zip(parameters, call.operands)}
    sizes = _sizes(callee, values)
    for size in function.sizes(callee):
        if size not in sizes:
            raise ScriptError(
                f"the size {name_of(size.value)} of {name} does not follow from this call", call
            )
    for parameter in parameters:
        if parameter.shape is not None:
            shape = [extent.substitute(sizes) for extent in parameter.shape]
            values[parameter.value] = _as_declared(values[parameter.value], shape, call)
    for cast in find(callee, UnrealizedConversionCastOp):  # it takes the sign off a parameter
        values[cast.results[0]] = values[cast.operands[0]]
    skipped = tirx.AssumeShapeOp | UnrealizedConversionCastOp | ReturnOp
    statements = [op for op in callee.body.ops if not isinstance(op, skipped)]
    instantiate(statements, sizes, Emitter.before(call), values)
    erase(call)


class _Inliner:
    def __init__(self, functions: Mapping[str, FuncOp]) -> None:
        self.functions = functions
        self.done: dict[str, FuncOp | None] = {}
        """None while a function's own calls are replaced."""
        self.called: set[str] = set()
        self.copied_ops = 0

    def without_calls(self, name: str) -> FuncOp:
        if (known := self.done.get(name)) is not None:
            return known
        caller = self.functions[name]
        self.done[name] = None
        if _calls(caller):
            caller = clone(caller)
            for call in _calls(caller):
                self._replace(call)
            remove_dead_code(caller)
            function.check_supported(caller)
            function.verify_op(caller)
        self.done[name] = caller
        return caller

    def _replace(self, call: tirx.CallOp) -> None:
        name = str(call.as_call()[1][0])
        if name not in self.functions:
            raise ScriptError(f"the module has no PrimFunc {name}{did_you_mean(name, self.functions)}", call)
        if name in self.done and self.done[name] is None:
            raise ScriptError(f"this call makes {name} recursive; use a loop", call)
        callee = self.without_calls(name)
        self.called.add(name)
        self.copied_ops += len(walk(callee))
        if self.copied_ops > _MOST_COPIED_OPS:
            raise ScriptError(f"{TOO_MANY_STATEMENTS} after its calls are expanded", call)
        _inline(call, name, callee)


def with_calls_inlined(members: Mapping[str, Any]) -> dict[str, Any]:
    """The members of a module. A kernel that TVM has split off is a part of its host again, and no member."""
    inliner = _Inliner({name: func.op for name, func in members.items() if isinstance(func, PrimFunc)})
    result = dict(members)
    for name, given in inliner.functions.items():
        if (inlined := inliner.without_calls(name)) is not given:
            result[name] = PrimFunc(inlined)
    for name in inliner.called:
        if function.DEVICE_KERNEL in inliner.functions[name].attributes:
            del result[name]
    return result
