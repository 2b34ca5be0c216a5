"""Passes on the weights of a function: its parameters after the first `num_input`."""

from __future__ import annotations

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, erase, replace_value
from xtir.dialects.relax import sizes, types, widths
from xtir.dialects.relax.copying import flatten_dataflow
from xtir.dialects.relax.function import NUM_INPUT, update_parameters
from xtir.dialects.relax.syntax import RelaxOp
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import set_name
from xtir.passes.manager.base import Pass
from xtir.passes.manager.module import PARAMS, Function, IRModule
from xtir.passes.manager.python_passes import module_pass
from xtir.script.ir_builder.relax.rebuilding import without_unused


def _with_weights(mod: IRModule) -> dict[str, Function]:
    return {name: f for name, f in mod.functions_items() if isinstance(f, Function) and NUM_INPUT in f.attrs}


def _weights(func: Function, op: relax.FuncOp) -> list[SSAValue]:
    count = func.attrs[NUM_INPUT]
    if not isinstance(count, int) or not 0 <= count <= len(op.args):
        raise XtirError(f"{NUM_INPUT} must be from 0 to {len(op.args)}, the number of parameters", op)
    return list(op.args[count:])


def _take_from_tuple(block: Block, values: list[SSAValue], name: str) -> None:
    """Replace some parameters of a block by one that has them all."""
    whole = block.insert_arg(relax.TupleType(tuple(value.type for value in values)), len(block.args))
    set_name(whole, name)
    assert block.first_op is not None
    emitter = Emitter.before(block.first_op)
    for number, value in enumerate(values):
        field = emitter.value(relax.ItemOp.get(whole, number))
        field.name_hint = value.name_hint
        replace_value(value, field)
    for argument in [argument for argument in block.args if argument in values]:
        block.erase_arg(argument)


def BundleModelParams(param_tuple_name: str | None = None) -> Pass:
    """Makes one tuple of the weights of each function."""

    def bundle(mod: IRModule, _: object) -> IRModule:
        for name, func in _with_weights(mod).items():
            op = clone(func.op)
            _take_from_tuple(op.body.block, _weights(func, op), param_tuple_name or "model_params")
            update_parameters(op)
            mod = mod.with_functions({name: Function(op)})
        return mod

    return module_pass(bundle, name="BundleModelParams")


def _liftable(graph: relax.FuncOp, weights: list[SSAValue]) -> list[Operation]:
    """The ops that need no input; but not those held in float32, which a 16-bit parameter would round."""
    extents = [(size, size) for weight in weights for size in types.dims(weight.type)]
    known_sizes = set(sizes.solve(extents, graph.sizes))
    unrounded = widths.unrounded(graph)
    known = set(weights)
    found: list[Operation] = []
    for op in graph.body.ops:
        if not isinstance(op, RelaxOp) or op.regions or op.is_impure or not known.issuperset(op.operands):
            continue
        if op.results[0] not in unrounded and known_sizes.issuperset(sizes.symbols(op.used_sizes())):
            known.add(op.results[0])
            found.append(op)
    return found


def _lift(func: Function) -> tuple[Function, Function]:
    graph = clone(func.op)
    flatten_dataflow(graph)
    weights = _weights(func, graph)
    ops = _liftable(graph, weights)
    from_weights = set(weights)
    for op in ops:
        if not from_weights.isdisjoint(op.operands):
            from_weights.add(op.results[0])
    lifted = [op for op in ops if op.results[0] in from_weights]
    moved = set(lifted)
    values = [*weights, *(op.results[0] for op in lifted)]
    needed = [value for value in values if any(use.operation not in moved for use in value.uses)]

    body = Block(arg_types=[weight.type for weight in weights])
    copies: dict[SSAValue, SSAValue] = dict(zip(weights, body.args))
    body.add_ops([clone(op, copies) for op in ops])
    result = Emitter(body.add_op).value(relax.TupleOp.get([copies[value] for value in needed]))
    body.add_op(relax.ReturnOp.create(operands=[result]))
    _take_from_tuple(body, list(body.args), "params")
    transform = relax.FuncOp.get(f"{func.name}_transform_params", body, result.type, private=False)

    block = graph.body.block
    for value in needed:
        parameter = block.insert_arg(value.type, len(block.args))
        parameter.name_hint = value.name_hint
        replace_value(value, parameter)
    for op in reversed(lifted):
        erase(op)
    for argument in [argument for argument in block.args if argument in weights]:
        block.erase_arg(argument)
    update_parameters(graph)
    graph.attributes.pop(PARAMS, None)
    return Function(graph), without_unused(Function(transform)).with_attr(NUM_INPUT, 0)


def LiftTransformParams(shared_transform: bool = False) -> Pass:
    """Moves what `f` computes from its weights alone to `f_transform_params`, which has to run only once.

    That takes a tuple of the weights. It returns a tuple of what `f` now takes in their place.
    """
    if shared_transform:
        raise XtirError("LiftTransformParams has no shared_transform in xtir; each function gets its own")

    def lift(mod: IRModule, _: object) -> IRModule:
        for name, func in _with_weights(mod).items():
            if not name.endswith("transform_params"):
                rest, transform = _lift(func)
                mod = mod.with_functions({name: rest, transform.name: transform})
        return mod

    return module_pass(lift, name="LiftTransformParams")
