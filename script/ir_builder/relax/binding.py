"""Gives values to the parameters and the symbolic sizes of a finished function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.index import Expr, Var
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels.rewriting import clone, erase, find, replace_value
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.copying import specialize
from xtir.dialects.relax.function import NUM_INPUT, update_parameters
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.names import fresh_name, name_of, set_name
from xtir.passes.manager.module import PARAMS, Function
from xtir.script.ir_builder.relax import expr
from xtir.script.ir_builder.sizes import to_size


def _ops_for(value: Any, like: object) -> list[Operation]:
    """Ops of which the last gives a Python value, as a value of the kind of type `like`."""
    if isinstance(like, relax.TupleType) and isinstance(value, list | tuple) and len(value) == len(like.data):
        fields = [_ops_for(field, type) for field, type in zip(value, like.data)]
        whole = relax.TupleOp.get([ops[-1].results[0] for ops in fields])
        return [*(op for ops in fields for op in ops), whole]
    if isinstance(like, relax.ShapeType) and isinstance(value, list | tuple):
        return [relax.SizesOp.get([to_size(size) for size in value])]
    if isinstance(like, relax.SizeType):
        return [relax.SizesOp.get(to_size(value))]
    if not isinstance(value, expr.Constant):
        is_untyped = isinstance(value, int | float | list) and isinstance(like, relax.TensorType)
        value = expr.const(value, like.dtype if is_untyped and isinstance(like, relax.TensorType) else None)
    return [relax.ConstantOp.get(value.array)]


def _specialized(
    func: Function, given: Mapping[SSAValue, list[Operation]], known: dict[Var, Expr]
) -> Function:
    source = func.op
    block = Block()
    values: dict[SSAValue, SSAValue] = {}
    for argument in source.args:
        if argument in given:
            block.add_ops(given[argument])
            values[argument] = given[argument][-1].results[0]
        else:
            values[argument] = block.insert_arg(types.substitute(argument.type, known), len(block.args))
        values[argument].name_hint = argument.name_hint
    ops = specialize(list(source.body.ops)[:-1], known, values)
    if ops is None:
        shown = ", ".join(f"{size.value} = {sizes.show(value)}" for size, value in known.items())
        raise XtirError(f"the operators of {func.name} do not accept {shown}", source)
    result = values[source.returned]
    block.add_ops([*ops, relax.ReturnOp.create(operands=[result])])
    op = relax.FuncOp.get(func.name, block, result.type, private=False, pure=func.is_pure)
    op.sym_visibility = source.sym_visibility
    op.attributes = dict(source.attributes)
    op.location = source.location
    op.check()
    return Function(op, func.callees)


def _parameter(func: Function, key: object) -> SSAValue:
    if isinstance(key, expr.Var) and key.value in func.op.args and key.value is not None:
        return key.value
    name = key.name_hint if isinstance(key, expr.Var) else str(key)
    names = [name_of(argument) for argument in func.op.args]
    if names.count(name) > 1:
        raise XtirError(f"{func.name} has several parameters {name!r}; give one of its `params` as the key")
    if name not in names:
        hint = did_you_mean(name, names) or f"; it has {', '.join(names) or 'none'}"
        raise XtirError(f"{func.name} has no parameter {name!r}{hint}")
    return func.op.args[names.index(name)]


def bind_params(func: Function, values: Mapping[Any, object]) -> Function:
    """A symbolic size in the shape of a parameter takes the extent of its value."""
    given: dict[SSAValue, list[Operation]] = {}
    for key, value in values.items():
        parameter = _parameter(func, key)
        if parameter in given:
            raise XtirError(f"the parameter {name_of(parameter)} is given two values")
        given[parameter] = _ops_for(value, parameter.type)
    found = {parameter: ops[-1].results[0].type for parameter, ops in given.items()}
    pairs = [pair for p, type in found.items() for pair in zip(types.dims(p.type), types.dims(type))]
    known = sizes.solve(pairs, sizes.symbols(formal for formal, _ in pairs))
    for parameter, type in found.items():
        types.prove(types.substitute(parameter.type, known), type, f"the value for {name_of(parameter)}")
    bound = _specialized(func, given, known)
    if isinstance(inputs := func.attrs.get(NUM_INPUT), int):
        return bound.with_attr(NUM_INPUT, inputs - len(given.keys() & set(func.op.args[:inputs])))
    return bound


def bind_sizes(func: Function, values: Mapping[Any, object]) -> Function:
    known: dict[Var, Expr] = {}
    for key, value in values.items():
        size = to_size(key).atom
        if size not in func.op.sizes or not isinstance(size, Var):
            hint = did_you_mean(str(key), (own.value for own in func.op.sizes))
            raise XtirError(f"{func.name} has no symbolic size {key}{hint}")
        known[size] = to_size(value)
        if not sizes.holds(known[size]):
            raise XtirError(f"the size {key} cannot be negative")
    return _specialized(func, {}, known)


def lift_constants(func: Function, weights: Mapping[str, expr.Constant]) -> Function:
    """The opposite of `bind_params`: weights in use become its last parameters, and its `params`."""
    op = clone(func.op)
    block = op.body.block
    places: dict[int, list[relax.ConstantOp]] = {}
    for constant in find(op, relax.ConstantOp):
        places.setdefault(id(constant.value.data), []).append(constant)
    names = {name_of(argument) for argument in op.args}
    lifted: list[relax.ArrayAttr] = []
    for name, weight in weights.items():
        if id(weight.array) not in places:
            continue
        parameter = block.insert_arg(weight.array.type, len(block.args))
        set_name(parameter, own := fresh_name(name, names))
        names.add(own)
        lifted.append(relax.ArrayAttr(weight.array))
        for constant in places[id(weight.array)]:
            replace_value(constant.result, parameter)
            erase(constant)
    update_parameters(op)
    op.attributes |= {NUM_INPUT: to_attribute(len(func.op.args)), PARAMS: to_attribute(lifted)}
    return Function(op, func.callees)
