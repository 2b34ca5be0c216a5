"""Checks the arguments of a call, solves for its symbolic sizes, and words what is wrong with them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from xtir.dialects.index import Expr, Var, text
from xtir.dialects.signature.arrays import may_overlap
from xtir.dialects.signature.leaves import Argument, Leaf, Misfit
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.elements import INT64
from xtir.dialects.support.errors import ArgumentError, did_you_mean
from xtir.dialects.support.names import name_of

Tree = int | tuple["Tree", ...]
"""How a parameter or a result is made of leaves: the number of one, or a tuple of trees."""
Sizes = Mapping[Var, int]


class CalleeOperand(NamedTuple):
    """What the kernel or the plan behind a signature takes in one of its places."""

    kind: Literal["size", "argument", "result"]
    number: int


class Solution(NamedTuple):
    """`dims[axis]` of leaf number `leaf` is `size * stride + rest`, and earlier solutions give `rest`."""

    size: Var
    leaf: int
    axis: int
    stride: int
    rest: Expr


class Ranks(NamedTuple):
    """The mesh of a function whose own leaves are shards."""

    shape: tuple[int, ...]
    device_ids: tuple[int, ...]
    whole: Signature
    only: int | None
    """The one rank that the code is for, if it depends on that."""


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    sizes: tuple[Var, ...]
    names: tuple[str, ...]
    """Those of the parameters."""
    parameters: tuple[Tree, ...]
    leaves: tuple[Leaf, ...]
    operands: tuple[CalleeOperand, ...]
    result: Tree | None = None
    """None for a PrimFunc, which works in place."""
    results: tuple[Leaf, ...] = ()
    output_names: tuple[str, ...] = ()
    ranks: Ranks | None = None

    @cached_property
    def solutions(self) -> list[Solution]:
        """Where each size comes from, in turn: by preference a scalar, then an extent that is only it."""
        places: list[tuple[int, int, Expr]] = []
        for number, leaf in enumerate(self.leaves):
            places += [(number, axis, dim) for axis, dim in enumerate(leaf.dims) if dim.terms]
        places.sort(key=lambda place: (self.leaves[place[0]].kind != "scalar", place[2].atom is None))
        unknown = set(self.sizes)
        solutions: list[Solution] = []
        while (solution := _next_solution(places, unknown)) is not None:
            solutions.append(solution)
            unknown.remove(solution.size)
        return solutions

    @cached_property
    def is_flat(self) -> bool:
        """Whether no parameter is a tuple."""
        return all(isinstance(tree, int) for tree in self.parameters)

    @cached_property
    def is_strided(self) -> bool:
        return any(leaf.strided for leaf in self.leaves)

    @cached_property
    def written(self) -> list[int]:
        return [number for number, leaf in enumerate(self.leaves) if leaf.written]

    @cached_property
    def size_names(self) -> dict[Var, str]:
        names: dict[Var, str] = {}
        for size in self.sizes:
            names[size] = size.value if isinstance(size.value, str) else name_of(size.value)
        return names

    def show(self, *exprs: Expr) -> str:
        writer = text.Writer(self.size_names.__getitem__, self.sizes.index, text.PYTHON)
        return ", ".join(writer.expr(expr)[0] for expr in exprs)

    def _refusal(self, name: str, problem: str) -> ArgumentError:
        return ArgumentError(f"argument {name} of {self.name} {problem}")

    def flatten(self, arguments: Sequence[object], named: Mapping[str, object]) -> Sequence[object]:
        """What a call gives for each leaf."""
        if named or len(arguments) != len(self.names):
            arguments = self._in_order(arguments, named)
        if self.is_flat:
            return arguments
        values: list[object] = []
        for name, tree, argument in zip(self.names, self.parameters, arguments):
            self._add_fields(name, tree, argument, values)
        return values

    def _in_order(self, arguments: Sequence[object], named: Mapping[str, object]) -> list[object]:
        listed = ", ".join(self.names)
        rest = self.names[len(arguments) :]
        for name in named:
            if name not in self.names:
                hint = did_you_mean(name, self.names) or f"; it takes {listed or 'none'}"
                raise ArgumentError(f"{self.name} has no parameter {name!r}{hint}")
            if name not in rest:
                raise self._refusal(name, "is given twice")
            if rest.count(name) > 1:
                raise ArgumentError(f"{self.name} has several parameters {name!r}; pass them by position")
        if not named:
            raise ArgumentError(
                f"{self.name} takes {len(self.names)} arguments ({listed}), not {len(arguments)}"
            )
        for name in rest:
            if name not in named:
                raise self._refusal(name, "is missing")
        return [*arguments, *(named[name] for name in rest)]

    def _add_fields(self, name: str, tree: Tree, value: object, values: list[object]) -> None:
        if isinstance(tree, int):
            values.append(value)
            return
        if not isinstance(value, tuple | list) or len(value) != len(tree):
            raise self._refusal(name, f"must be a tuple of {len(tree)}")
        for number, (field, item) in enumerate(zip(tree, value)):
            self._add_fields(f"{name}[{number}]", field, item, values)

    def accept(self, values: Sequence[object], on_device: bool = False) -> list[Argument]:
        """Check the value of each leaf by itself. A Relax function copies one that it cannot use in place."""
        may_copy = self.result is not None
        accepted: list[Argument] = []
        for leaf, value in zip(self.leaves, values):
            try:
                accepted.append(leaf.accept(value, may_copy, on_device))
            except Misfit as problem:
                raise self._refusal(leaf.name, str(problem)) from None
        return accepted

    def relate(self, values: Sequence[Argument]) -> dict[Var, int]:
        """Check accepted values against each other, and give the symbolic sizes."""
        sizes = self.solve([leaf.dims_of(value) for leaf, value in zip(self.leaves, values)])
        self.refuse_overlaps(values)
        return sizes

    def refuse_overlaps(self, values: Sequence[object]) -> None:
        for written in self.written:
            for number, other in enumerate(self.leaves):
                if number != written and may_overlap(values[written], values[number]):
                    problem = f"is written, and overlaps argument {other.name}; pass a copy"
                    raise self._refusal(self.leaves[written].name, problem)

    def check(self, /, *arguments: object, **named: object) -> tuple[list[Argument], dict[Var, int]]:
        """All the checks of a call on the CPU. Gives the value of each leaf, and the symbolic sizes."""
        values = self.accept(self.flatten(arguments, named))
        return values, self.relate(values)

    def solve(self, found: Sequence[tuple[int, ...]]) -> dict[Var, int]:
        """The symbolic sizes for which the `dims` of the leaves have these values."""
        for leaf, dims in zip(self.leaves, found):
            if len(dims) != len(leaf.dims):
                raise self._wrong_shape(leaf, dims, {})
        sizes: dict[Var, int] = {}
        for size, number, axis, stride, rest in self.solutions:
            sizes[size] = (found[number][axis] - rest.evaluate(sizes)) // stride
            if self.leaves[number].kind != "scalar":
                sizes[size] = max(sizes[size], 0)
        for leaf, dims in zip(self.leaves, found):
            if tuple([dim.evaluate(sizes) for dim in leaf.dims]) != dims:
                raise self._wrong_shape(leaf, dims, sizes)
        return {size: sizes[size] for size in self.sizes}

    def _wrong_shape(self, leaf: Leaf, found: tuple[int, ...], sizes: Sizes) -> ArgumentError:
        problem = f"must have shape ({self.show(*leaf.dims)}), but has shape {found}"
        for solution in self.solutions:
            if solution.size in sizes and any(solution.size in dim.vars for dim in leaf.dims):
                problem += f"; {self.size_names[solution.size]} is {sizes[solution.size]}"
                source = self.leaves[solution.leaf]
                if source.is_tensor:
                    problem += f", from axis {solution.axis} of {source.name}"
        return self._refusal(leaf.name, problem)

    def dims_at(self, leaf: Leaf, sizes: Sizes) -> tuple[int, ...]:
        """The shape of a tensor, or the value of a size or a shape, in a call with these sizes."""
        dims = tuple([dim.evaluate(sizes) for dim in leaf.dims])
        if leaf.is_tensor and min(dims, default=0) < 0:
            given = self.describe(sizes)
            raise ArgumentError(f"with {given}, {self.name} would make a tensor of shape {dims}")
        if not leaf.is_tensor and any(INT64.wrap(dim) != dim for dim in dims):
            raise self.overflow(sizes)
        return dims

    def overflow(self, sizes: Sizes) -> ArgumentError:
        return ArgumentError(f"with {self.describe(sizes)}, the sizes of {self.name} exceed 64 bits")

    def describe(self, sizes: Sizes) -> str:
        return ", ".join(f"{name}={sizes[size]}" for size, name in self.size_names.items())

    def arguments_of(self, values: Sequence[object]) -> list[Any]:
        """The inverse of `flatten`."""
        return [nest(tree, values) for tree in self.parameters]


def nest(tree: Tree, values: Sequence[object]) -> Any:
    if isinstance(tree, int):
        return values[tree]
    return tuple([nest(field, values) for field in tree])


def _next_solution(places: Sequence[tuple[int, int, Expr]], unknown: set[Var]) -> Solution | None:
    for leaf, axis, dim in places:
        missing = dim.vars & unknown
        if len(missing) == 1:
            (size,) = missing
            if stride := dim.stride(size):
                return Solution(size, leaf, axis, stride, dim - size.expr * stride)
    return None
