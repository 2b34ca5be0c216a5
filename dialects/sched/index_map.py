"""Maps from one tuple of indices to another, as layout primitives take them."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import SSAValue
from xdsl.parser import AttrParser

from xtir.dialects.errors import XtirError
from xtir.dialects.index import ZERO, Call, Expr, Facts, Var, const, simplify, text
from xtir.dialects.index.digits import invert
from xtir.dialects.index.expr import variables
from xtir.dialects.index.ranges import interval
from xtir.dialects.index.reader import Reader
from xtir.dialects.indexed import position
from xtir.dialects.names import name_of


def _expr(value: Any) -> Expr:
    if isinstance(value, numbers.Integral):
        return const(int(value))
    if not isinstance(value, Expr):
        raise XtirError(f"an index is an integer or an expression of integers, not {type(value).__name__}")
    return value


def _plain(exprs: Sequence[Expr]) -> list[Any]:
    return [e if e.terms else e.offset for e in exprs]


class IndexMap:
    """`IndexMap.from_func(lambda i, j: (i // 16, j, i % 16))`.

    A map may use the symbolic sizes of a function. It keeps them by name, in `symbols`.
    """

    def __init__(self, ndim: int, final_indices: Sequence[Expr], symbols: Sequence[str] = ()) -> None:
        self.ndim = ndim
        self.final_indices = tuple(final_indices)
        self.symbols = tuple(symbols)

    @property
    def initial_indices(self) -> tuple[Expr, ...]:
        return tuple(position(n).expr for n in range(self.ndim))

    @staticmethod
    def from_func(
        mapping_function: Callable[..., Any],
        ndim: int | None = None,
        inverse_index_map: Any = None,
        *,
        index_dtype: str = "int64",
    ) -> IndexMap:
        """The map that a function computes; `ndim` is needed if it takes `*indices`.

        The last two arguments are accepted and not needed: inverses are derived, and indices have 64 bits.
        """
        if not callable(mapping_function):
            raise XtirError(f"expected a function or an IndexMap, not {type(mapping_function).__name__}")
        parameters = inspect.signature(mapping_function).parameters.values()
        count = sum(
            p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) and p.default is p.empty
            for p in parameters
        )
        if any(p.kind is p.VAR_POSITIONAL for p in parameters):
            if ndim is None:
                raise XtirError("a map that takes *indices needs ndim")
            count = max(count, ndim)
        try:
            result = mapping_function(*(position(n).expr for n in range(count)))
        except TypeError as error:
            raise XtirError(f"an index map may use +, -, *, // and % on its indices: {error}") from None
        final = [_expr(e) for e in (result if isinstance(result, list | tuple) else [result])]
        sizes = [v for v in variables(final) if isinstance(v.value, SSAValue)]
        renamed = {size: position(count + n).expr for n, size in enumerate(sizes)}
        return IndexMap(
            count, [e.substitute(renamed) for e in final], [name_of(size.value) for size in sizes]
        )

    def apply(self, indices: Sequence[Expr], sizes: Mapping[str, Expr]) -> list[Expr]:
        if len(indices) != self.ndim:
            raise XtirError(f"the index map takes {self.ndim} indices, not {len(indices)}")
        if missing := [name for name in self.symbols if name not in sizes]:
            raise XtirError(f"the index map uses {missing[0]}, which is not a size of the function")
        values = [*indices, *(sizes[name] for name in self.symbols)]
        return [e.substitute({position(n): v for n, v in enumerate(values)}) for e in self.final_indices]

    def bounds(
        self, shape: Sequence[Expr], sizes: Mapping[str, Expr], facts: Facts
    ) -> list[tuple[Expr, Expr]]:
        """Inclusive bounds of each final index, over the initial indices within `shape`."""
        ranges = {Var("index"): (ZERO, extent) for extent in shape}
        for index, (start, stop) in ranges.items():
            facts = facts.with_range(index, start, stop)
        # As in TVM, a remainder takes its whole period, even where the indices do not reach the end of it.
        found = [
            (ZERO, e.atom.rhs - 1)
            if isinstance(e.atom, Call) and e.atom.kind == "mod" and facts.evident(e.atom.rhs - 1)
            else interval(e, ranges, facts)
            for e in self.apply([index.expr for index in ranges], sizes)
        ]
        if None in found:
            raise XtirError("the range of the index map cannot be bounded")
        return [(simplify(b[0], facts), simplify(b[1], facts)) for b in found if b is not None]

    def map_indices(self, indices: Sequence[Any]) -> list[Any]:
        return _plain(self.apply([_expr(index) for index in indices], {}))

    def map_shape(self, shape: Sequence[Any]) -> list[Any]:
        """The shape that holds every mapped index."""
        return _plain([high + 1 for _, high in self.bounds([_expr(e) for e in shape], {}, Facts())])

    def map_tensor(self, arr_src: Any) -> Any:
        """A NumPy array in the new layout, with zeros in any padding."""
        import numpy as np

        source = np.asarray(arr_src)
        result = np.zeros(self.map_shape(source.shape), source.dtype)
        grid = np.indices(source.shape)
        operators = {"floordiv": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum}

        def value(expr: Expr) -> Any:
            total = np.full(source.shape, expr.offset)
            for monomial, coefficient in expr.terms.items():
                factors = (
                    grid[a.value] if isinstance(a, Var) else operators[a.kind](value(a.lhs), value(a.rhs))
                    for a in monomial
                )
                total += math.prod(factors, start=coefficient)
            return total

        result[tuple(map(value, self.final_indices))] = source
        return result

    def non_surjective_inverse(self, shape: Sequence[Any]) -> tuple[IndexMap, Callable[..., bool]]:
        """The inverse on a box of indices, and a function that tells whether a mapped index is padding."""
        extents, indices, facts = [_expr(e) for e in shape], [Var("index") for _ in shape], Facts()
        for index, extent in zip(indices, extents):
            facts = facts.with_range(index, ZERO, extent)
        final = self.apply([index.expr for index in indices], {})
        solved = invert(final, [position(n) for n in range(len(final))], indices, facts)
        if len(solved) < len(indices) or any(extent.terms for extent in extents):
            raise XtirError(f"cannot invert {self} on the shape {tuple(shape)}")
        for number, extent in enumerate(self.map_shape(shape)):
            facts = facts.with_range(position(number), ZERO, const(extent))
        inverse = IndexMap(len(final), [simplify(solved[index], facts) for index in indices])

        def is_padding(*point: int) -> bool:
            old = inverse.map_indices(point)
            return self.map_indices(old) != list(point) or not all(
                0 <= i < int(n) for i, n in zip(old, extents)
            )

        return inverse, is_padding

    def inverse(self, shape: Sequence[Any]) -> IndexMap:
        """The inverse on a box of indices, which the map must take to a box without padding."""
        inverse = self.non_surjective_inverse(shape)[0]
        if math.prod(self.map_shape(shape)) != math.prod(map(int, shape)):
            raise XtirError(f"{self} pads the shape {tuple(shape)}; use non_surjective_inverse")
        return inverse

    def is_equivalent_to(self, other_map: IndexMap) -> bool:
        pairs = zip(self.final_indices, other_map.final_indices)
        return self._form == other_map._form and all(Facts().proves_equal(a, b) for a, b in pairs)

    @property
    def _form(self) -> tuple[Any, ...]:
        return self.ndim, len(self.final_indices), self.symbols

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IndexMap) and (self._form, self.final_indices) == (
            other._form,
            other.final_indices,
        )

    def __hash__(self) -> int:
        return hash((self._form, self.final_indices))

    def _texts(self, words: dict[str, str]) -> tuple[str, str]:
        def name(variable: Var) -> str:
            return f"i{variable.value}" if variable.value < self.ndim else f"s{variable.value - self.ndim}"

        writer = text.Writer(name, lambda variable: variable.key, words)
        initial, final = (
            ", ".join(writer.expr(e)[0] for e in side) for side in (self.initial_indices, self.final_indices)
        )
        return initial, final

    def mlir(self) -> str:
        """`(i0, i1)[s0 = "n"] -> [i0 * s0 + i1]`"""
        initial, final = self._texts(text.MLIR)
        symbols = ", ".join(f's{n} = "{name}"' for n, name in enumerate(self.symbols))
        return f"({initial}){f'[{symbols}]' * bool(symbols)} -> [{final}]"

    @staticmethod
    def parse(parser: AttrParser) -> IndexMap:
        def symbol() -> tuple[str, str]:
            name = parser.parse_identifier()
            parser.parse_punctuation("=")
            return name, parser.parse_str_literal()

        def variable() -> Var | None:
            name = parser.parse_optional_identifier()
            return position(names.index(name)) if name in names else None

        indices = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_identifier)
        symbols = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, symbol) or []
        names = [*indices, *(name for name, _ in symbols)]
        parser.parse_punctuation("->")
        return IndexMap(len(indices), Reader(parser, variable).exprs(), [size for _, size in symbols])

    def __repr__(self) -> str:
        if self.symbols:
            return f"IndexMap.from_text({self.mlir()!r})"
        initial, final = self._texts(text.PYTHON)
        return f"lambda {initial}: [{final}]"

    @staticmethod
    def from_text(source: str) -> IndexMap:
        """The map that a transform script spells as `map` followed by `source`."""
        from xdsl.context import Context
        from xdsl.parser import Parser
        from xdsl.utils.exceptions import ParseError

        try:
            return IndexMap.parse(Parser(Context(), source))
        except ParseError as error:
            raise XtirError(f"cannot read the index map {source!r}: {error.msg}") from None
