"""Traces the methods of a model into Relax functions."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xtir.dialects.kernels.rewriting import paused_gc
from xtir.dialects.relax.function import NUM_INPUT
from xtir.dialects.support.errors import ScriptError
from xtir.passes.manager.module import IRModule
from xtir.relax.block_builder import BlockBuilder
from xtir.relax.frontend.nn import spec
from xtir.relax.frontend.nn.effects import DEBUGGING, Effect, IOEffect
from xtir.relax.frontend.nn.tensor import Parameter, Tensor
from xtir.script.ir_builder.base import IRBuilder
from xtir.script.ir_builder.relax import annotations, statements
from xtir.script.ir_builder.relax.annotations import Annotation
from xtir.script.ir_builder.relax.expr import Expr, Var
from xtir.script.ir_builder.relax.frames import function_frame
from xtir.script.ir_builder.sizes import variable
from xtir.script.ir_builder.tirx.expr import PrimExpr

INITIALIZER = "_initialize_effect"


def _type_of(argument: spec.ArgumentSpec, name: str) -> Annotation:
    if isinstance(argument, spec.Tensor):
        return annotations.Tensor(list(argument.shape), argument.dtype)
    if isinstance(argument, spec.Int):
        return annotations.Shape([variable(name)])
    return annotations.Tuple([_type_of(item, f"{name}_{n}") for n, item in enumerate(argument.elements)])


def _argument(argument: spec.ArgumentSpec, name: str, value: Var) -> Any:
    """What the method gets."""
    if isinstance(argument, spec.Tensor):
        return Tensor(_expr=IRBuilder.name(name, value))
    if isinstance(argument, spec.Int):
        return variable(name)
    fields = [_argument(item, f"{name}_{n}", value[n]) for n, item in enumerate(argument.elements)]
    return tuple(fields) if isinstance(argument.elements, tuple) else fields


def _result(value: object, method: str) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_result(item, method) for item in value)
    if isinstance(value, Tensor):
        return value._expr
    if not isinstance(value, Expr | PrimExpr | int):
        raise ScriptError(f"{method} must return tensors, or lists of those; not {type(value).__name__}")
    return value


def _declare(variables: Sequence[Var], mode: str, packed_name: str) -> Iterator[Var]:
    """Add the parameters now. The values are taken out of a tuple only as they are asked for."""
    if mode == "plain":
        return iter([statements.arg(own.name_hint, own.ty) for own in variables])
    if mode == "none" or not variables:
        return iter(())
    packed = statements.arg(packed_name, annotations.Tuple([own.ty for own in variables]))
    return (IRBuilder.name(own.name_hint, packed[number]) for number, own in enumerate(variables))


class Exporter:
    """A function takes the method's arguments, then the state of the effects, and then the parameters."""

    def __init__(
        self,
        module_spec: spec.ModuleSpec,
        parameters: Sequence[tuple[str, Parameter]],
        effects: Sequence[tuple[str, Effect]],
        debug: bool,
    ) -> None:
        self.methods = dict(zip(module_spec.method_names, module_spec.method_specs))
        self.parameters = list(parameters)
        self.io = IOEffect() if debug else None
        self.effects = [*([("_io", self.io)] if self.io else []), *effects]
        self.builder = BlockBuilder()

    @paused_gc()
    def export(self) -> IRModule:
        if self.effects:
            self._emit_initializer()
        for name, method in self.methods.items():
            with self.builder.function(name, []):
                self._emit_method(name, method)
        return self.builder.get()

    def _emit_initializer(self) -> None:
        builder = self.builder
        with builder.function(INITIALIZER, []):
            with builder.dataflow():
                state = [own for name, effect in self.effects for own in effect.emit_init(name, builder)]
                result = builder.emit_output(tuple(state))
            builder.emit_func_output(result)

    @contextmanager
    def _bound(self, values: Iterator[Var]) -> Iterator[None]:
        """The parameters stand for these values while a method is traced. A tied one takes its last."""
        before = [(parameter, parameter._expr) for _, parameter in self.parameters]
        for (name, parameter), value in zip(self.parameters, [*values, *[None] * len(self.parameters)]):
            unpassed = f'the parameter {name}, which param_mode "none" does not pass,'
            parameter._expr = Var(unpassed, parameter._expr.ty) if value is None else value
        try:
            yield
        finally:
            for parameter, expr in before:
                parameter._expr = expr

    def _emit_method(self, name: str, method: spec.MethodSpec) -> None:
        specs = dict(zip(method.arg_names, method.arg_specs))
        inputs = {key: statements.arg(key, _type_of(own, key)) for key, own in specs.items()}
        effects = [] if method.effect_mode == "none" else self.effects
        states = [effect.create(key) for key, effect in effects]
        state_variables = [own for state in states for own in state]
        given_state = _declare(state_variables, method.effect_mode, "packed_effects")
        statements.func_attr({NUM_INPUT: len(function_frame().block.args)})
        weights = [Var(key, parameter._expr.ty) for key, parameter in self.parameters]
        given_weights = _declare(weights, method.param_mode, "packed_params")
        with (
            self.builder.dataflow(),
            self._bound(given_weights),
            DEBUGGING.entered(self.io if effects else None),
        ):
            for (_, effect), state in zip(effects, states):
                effect.set_state([next(given_state) for _ in state])
            arguments = {key: _argument(own, key, inputs[key]) for key, own in specs.items()}
            result = _result(_call(method.method, arguments), name)
            if effects:
                result = result, tuple(own for _, effect in effects for own in effect.finalize())
            output = self.builder.emit_output(result)
        self.builder.emit_func_output(output)


def _call(method: Any, arguments: dict[str, Any]) -> Any:
    """By name, since a spec may leave out an argument that has a default."""
    parameters = inspect.signature(method).parameters
    is_named = all(
        key in parameters and parameters[key].kind != inspect.Parameter.POSITIONAL_ONLY for key in arguments
    )
    return method(**arguments) if is_named else method(*arguments.values())
