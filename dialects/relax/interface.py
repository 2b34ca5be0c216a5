"""What a caller sees of a Relax function: its signature, and the Python values of its types."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Attribute

from xtir.dialects.index import Expr, Var
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.types import ShapeType, TensorType, TupleType
from xtir.dialects.signature import CalleeOperand, Leaf, Signature, Tree
from xtir.dialects.signature.leaves import OPEN
from xtir.dialects.support.dtypes import INT64

Known = Mapping[Var, Expr]


def evaluate(exprs: Sequence[Expr], known: Known) -> tuple[int, ...]:
    return tuple([expr.substitute(known).offset for expr in exprs])


def assemble(type: Attribute, tensors: Iterator[object], known: Known) -> Any:
    """The Python value of a type: an array from `tensors`, an int, or a tuple."""
    if isinstance(type, TupleType):
        return tuple([assemble(field, tensors, known) for field in type.data])
    if isinstance(type, TensorType):
        return next(tensors)
    values = evaluate(types.dims(type), known)
    return values if isinstance(type, ShapeType) else values[0]


def _leaf_of(name: str, type: Attribute) -> Leaf:
    dims = tuple(types.dims(type))
    if isinstance(type, ShapeType):
        return Leaf(name, "shape", INT64, dims)
    if not isinstance(type, TensorType):
        return Leaf(name, "size", INT64, dims)
    placement = None if type.sharding is None else type.sharding.placement
    return Leaf(name, "tensor", type.dtype, dims, device=type.device, placement=placement)


def _add_leaves(name: str, type: Attribute, leaves: list[Leaf]) -> Tree:
    if isinstance(type, TupleType):
        return tuple(_add_leaves(f"{name}[{n}]", field, leaves) for n, field in enumerate(type.data))
    leaves.append(_leaf_of(name, type))
    return len(leaves) - 1


def graph_signature(
    name: str,
    names: Sequence[str],
    type: FunctionType,
    updated: Sequence[int] = (),
    sources: Sequence[int] = (),
) -> Signature:
    """`updated` and `sources` are those of a plan's header."""
    leaves: list[Leaf] = []
    parameters = [_add_leaves(own, input, leaves) for own, input in zip(names, type.inputs)]
    for number in updated:
        leaves[number] = replace(leaves[number], written=True)
    results: list[Leaf] = []
    result = _add_leaves("result", type.outputs.data[0], results)
    tensors = [number for number, leaf in enumerate(results) if leaf.is_tensor]
    for number, source in zip(tensors, sources):
        if source >= 0:
            results[number] = replace(results[number], source=source)
    symbols = sizes.symbols(dim for leaf in leaves for dim in leaf.dims)
    for number, leaf in enumerate(results):
        is_open = [bool(dim.vars.difference(symbols)) for dim in leaf.dims]
        if any(is_open):
            dims = tuple(OPEN.expr if unknown else dim for dim, unknown in zip(leaf.dims, is_open))
            results[number] = replace(leaf, dims=dims)
    operands = [CalleeOperand("size", number) for number in range(len(symbols))]
    operands += [CalleeOperand("argument", number) for number, leaf in enumerate(leaves) if leaf.is_tensor]
    operands += [CalleeOperand("result", number) for number in tensors if results[number].source is None]
    return Signature(
        name=name,
        sizes=tuple(symbols),
        names=tuple(names),
        parameters=tuple(parameters),
        leaves=tuple(leaves),
        operands=tuple(operands),
        result=result,
        results=tuple(results),
    )
