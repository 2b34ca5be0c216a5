"""A signature as JSON. docs/abi.md describes the format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xtir.dialects.index import ZERO, Atom, Expr, Var, const
from xtir.dialects.index.expr import apply, product
from xtir.dialects.signature.leaves import OPEN, Leaf
from xtir.dialects.signature.signature import CalleeOperand, Ranks, Signature, Tree
from xtir.dialects.support import elements

Json = Any


def _atom_to_json(atom: Atom, sizes: Sequence[Var]) -> Json:
    if isinstance(atom, Var):
        return ["size", sizes.index(atom)]
    return [atom.kind, _expr_to_json(atom.lhs, sizes), _expr_to_json(atom.rhs, sizes)]


def _expr_to_json(expr: Expr, sizes: Sequence[Var]) -> Json:
    if expr.atom is OPEN:
        return None
    if not expr.terms:
        return expr.offset
    if expr.atom is not None:
        return _atom_to_json(expr.atom, sizes)
    terms: list[Json] = []
    for monomial, coefficient in expr.terms.items():
        terms.append(["product", coefficient, *(_atom_to_json(atom, sizes) for atom in monomial)])
    return ["sum", expr.offset, *terms]


def _expr_from_json(stored: Json, sizes: Sequence[Var]) -> Expr:
    if stored is None:
        return OPEN.expr
    if isinstance(stored, int):
        return const(stored)
    kind, *parts = stored
    if kind == "size":
        return sizes[parts[0]].expr
    operands = [_expr_from_json(part, sizes) for part in parts]
    if kind == "sum":
        return sum(operands, ZERO)
    if kind == "product":
        return product(operands)
    return apply(kind, *operands)


def _leaf_to_json(leaf: Leaf, sizes: Sequence[Var]) -> Json:
    return {
        "name": leaf.name,
        "kind": leaf.kind,
        "dtype": leaf.dtype.name,
        "dims": [_expr_to_json(dim, sizes) for dim in leaf.dims],
        "written": leaf.written,
        "source": leaf.source,
        "device": leaf.device,
        "placement": leaf.placement,
        **({"strided": True} if leaf.strided else {}),
    }


def _leaf_from_json(stored: Json, sizes: Sequence[Var]) -> Leaf:
    fields = dict(stored)
    fields["dtype"] = elements.of_tensors(stored["dtype"])
    fields["dims"] = tuple(_expr_from_json(dim, sizes) for dim in stored["dims"])
    if stored["placement"] is not None:
        fields["placement"] = tuple(stored["placement"])
    return Leaf(**fields)


def _tree_from_json(stored: Json) -> Tree:
    if isinstance(stored, int):
        return stored
    return tuple(map(_tree_from_json, stored))


def to_json(signature: Signature) -> Json:
    stored = {
        "name": signature.name,
        "sizes": list(signature.size_names.values()),
        "names": signature.names,
        "parameters": signature.parameters,
        "leaves": [_leaf_to_json(leaf, signature.sizes) for leaf in signature.leaves],
        "operands": signature.operands,
        "results": [_leaf_to_json(leaf, signature.sizes) for leaf in signature.results],
        "output_names": signature.output_names,
    }
    if signature.result is not None:
        stored["result"] = signature.result
    if signature.ranks is not None:
        stored["ranks"] = signature.ranks._asdict() | {"whole": to_json(signature.ranks.whole)}
    return stored


def from_json(stored: Json) -> Signature:
    sizes = tuple(map(Var, stored["sizes"]))
    result = None
    if "result" in stored:
        result = _tree_from_json(stored["result"])
    ranks = None
    if "ranks" in stored:
        mesh = stored["ranks"]
        ranks = Ranks(tuple(mesh["shape"]), tuple(mesh["device_ids"]), from_json(mesh["whole"]), mesh["only"])
    return Signature(
        name=stored["name"],
        sizes=sizes,
        names=tuple(stored["names"]),
        parameters=tuple(map(_tree_from_json, stored["parameters"])),
        leaves=tuple(_leaf_from_json(leaf, sizes) for leaf in stored["leaves"]),
        operands=tuple(CalleeOperand(*operand) for operand in stored["operands"]),
        result=result,
        results=tuple(_leaf_from_json(leaf, sizes) for leaf in stored["results"]),
        output_names=tuple(stored["output_names"]),
        ranks=ranks,
    )
