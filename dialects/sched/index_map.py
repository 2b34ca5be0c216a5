"""Maps from one tuple of indices to another, as layout primitives take them."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from xdsl.context import Context
from xdsl.ir import SSAValue
from xdsl.parser import AttrParser, Parser
from xdsl.utils.exceptions import ParseError

from xtir.dialects.core.indexed import position
from xtir.dialects.index import ZERO, Call, Expr, Facts, Var, const, simplify, text
from xtir.dialects.index.digits import invert
from xtir.dialects.index.expr import variables
from xtir.dialects.index.ranges import interval
from xtir.dialects.index.reader import Reader
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike


def _expr(value: object) -> Expr:
    value = getattr(value, "index_expr", value)  # of a view, such as the extent of a loop
    if isinstance(value, numbers.Integral):
        return const(int(value))
    if not isinstance(value, Expr):
        raise XtirError(f"an index is an integer or an expression of integers, not {type(value).__name__}")
    return value


def _plain(exprs: Sequence[Expr]) -> list[int | Expr]:
    return [e if e.terms else e.offset for e in exprs]


def _index_count(function: Callable[..., object], ndim: int | None) -> int:
    """How many indices a function takes."""
    count = 0
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            if ndim is None:
                raise XtirError("a map that takes *indices needs ndim")
            return max(count, ndim)
        is_positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        if is_positional and parameter.default is parameter.empty:
            count += 1
    return count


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
        mapping_function: Callable[..., object],
        ndim: int | None = None,
        inverse_index_map: object = None,
        *,
        index_dtype: str = "int64",
    ) -> IndexMap:
        """The map that a function computes; `ndim` is needed if it takes `*indices`.

        The last two arguments are accepted and not needed: inverses are derived, and indices have 64 bits.
        """
        if not callable(mapping_function):
            raise XtirError(f"expected a function or an IndexMap, not {type(mapping_function).__name__}")
        count = _index_count(mapping_function, ndim)
        try:
            result = mapping_function(*(position(n).expr for n in range(count)))
        except TypeError as error:
            raise XtirError(f"an index map may use +, -, *, // and % on its indices: {error}") from None
        if not isinstance(result, list | tuple):
            result = [result]
        final = [_expr(e) for e in result]
        sizes = [v for v in variables(final) if isinstance(v.value, SSAValue)]
        renamed = {size: position(count + n).expr for n, size in enumerate(sizes)}
        return IndexMap(
            count, [e.substitute(renamed) for e in final], [name_of(size.value) for size in sizes]
        )

    def apply(self, indices: Sequence[Expr], sizes: Mapping[str, Expr]) -> list[Expr]:
        if len(indices) != self.ndim:
            raise XtirError(f"the index map takes {self.ndim} indices, not {len(indices)}")
        for name in self.symbols:
            if name not in sizes:
                raise XtirError(f"the index map uses {name}, which is not a size of the function")
        values = [*indices, *(sizes[name] for name in self.symbols)]
        mapping = {position(number): value for number, value in enumerate(values)}
        return [e.substitute(mapping) for e in self.final_indices]

    def bounds(
        self, shape: Sequence[Expr], sizes: Mapping[str, Expr], facts: Facts
    ) -> list[tuple[Expr, Expr]]:
        """Inclusive bounds of each final index, over the initial indices within `shape`."""
        ranges = {Var("index"): (ZERO, extent) for extent in shape}
        for index, (start, stop) in ranges.items():
            facts = facts.with_range(index, start, stop)
        found: list[tuple[Expr, Expr]] = []
        for final in self.apply([index.expr for index in ranges], sizes):
            atom = final.atom
            if isinstance(atom, Call) and atom.kind == "mod" and facts.evident(atom.rhs - 1):
                # As in TVM, a remainder takes its whole period, even where the indices do not reach its end.
                ends = (ZERO, atom.rhs - 1)
            else:
                ends = interval(final, ranges, facts)
            if ends is None:
                raise XtirError("the range of the index map cannot be bounded")
            found.append((simplify(ends[0], facts), simplify(ends[1], facts)))
        return found

    def map_indices(self, indices: Sequence[int | Expr]) -> list[int | Expr]:
        return _plain(self.apply([_expr(index) for index in indices], {}))

    def map_shape(self, shape: Sequence[int | Expr]) -> list[int | Expr]:
        """The shape that holds every mapped index."""
        return _plain([high + 1 for _, high in self.bounds([_expr(e) for e in shape], {}, Facts())])

    def map_tensor(self, arr_src: ArrayLike) -> np.ndarray:
        """A NumPy array in the new layout, with zeros in any padding."""
        import numpy as np

        source = np.asarray(arr_src)
        result = np.zeros([int(extent) for extent in self.map_shape(source.shape)], source.dtype)
        grid = np.indices(source.shape)
        operators = {"floordiv": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum}

        def factor(atom: Var | Call) -> np.ndarray:
            if isinstance(atom, Var):
                return grid[atom.value]
            return operators[atom.kind](value(atom.lhs), value(atom.rhs))

        def value(expr: Expr) -> np.ndarray:
            total = np.full(source.shape, expr.offset)
            for monomial, coefficient in expr.terms.items():
                total += math.prod(map(factor, monomial), start=coefficient)
            return total

        result[tuple(map(value, self.final_indices))] = source
        return result

    def non_surjective_inverse(self, shape: Sequence[int | Expr]) -> tuple[IndexMap, Callable[..., bool]]:
        """The inverse on a box of indices, and a function that tells whether a mapped index is padding."""
        extents = [_expr(e) for e in shape]
        indices = [Var("index") for _ in shape]
        facts = Facts()
        for index, extent in zip(indices, extents):
            facts = facts.with_range(index, ZERO, extent)
        final = self.apply([index.expr for index in indices], {})
        solved = invert(final, [position(n) for n in range(len(final))], indices, facts)
        if len(solved) < len(indices) or any(extent.terms for extent in extents):
            raise XtirError(f"cannot invert {self} on the shape {tuple(shape)}")
        for number, extent in enumerate(self.map_shape(shape)):
            facts = facts.with_range(position(number), ZERO, _expr(extent))
        inverse = IndexMap(len(final), [simplify(solved[index], facts) for index in indices])

        def is_padding(*point: int) -> bool:
            old = inverse.map_indices(point)
            is_inside = all(0 <= int(index) < int(extent) for index, extent in zip(old, extents))
            return not is_inside or self.map_indices(old) != list(point)

        return inverse, is_padding

    def inverse(self, shape: Sequence[int | Expr]) -> IndexMap:
        """The inverse on a box of indices, which the map must take to a box without padding."""
        inverse = self.non_surjective_inverse(shape)[0]
        if math.prod(map(int, self.map_shape(shape))) != math.prod(map(int, shape)):
            raise XtirError(f"{self} pads the shape {tuple(shape)}; use non_surjective_inverse")
        return inverse

    def is_equivalent_to(self, other_map: IndexMap) -> bool:
        pairs = zip(self.final_indices, other_map.final_indices)
        return self._form == other_map._form and all(Facts().proves_equal(a, b) for a, b in pairs)

    @property
    def _form(self) -> tuple[int, int, tuple[str, ...]]:
        return self.ndim, len(self.final_indices), self.symbols

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, IndexMap):
            return False
        return self._form == other._form and self.final_indices == other.final_indices

    def __hash__(self) -> int:
        return hash((self._form, self.final_indices))

    def _texts(self, words: dict[str, str]) -> tuple[str, str]:
        def name(variable: Var) -> str:
            if variable.value < self.ndim:
                return f"i{variable.value}"
            return f"s{variable.value - self.ndim}"

        writer = text.Writer(name, lambda variable: variable.key, words)
        initial = ", ".join(writer.expr(e)[0] for e in self.initial_indices)
        final = ", ".join(writer.expr(e)[0] for e in self.final_indices)
        return initial, final

    def mlir(self) -> str:
        """`(i0, i1)[s0 = "n"] -> [i0 * s0 + i1]`"""
        initial, final = self._texts(text.MLIR)
        symbols = ", ".join(f's{n} = "{name}"' for n, name in enumerate(self.symbols))
        if symbols:
            return f"({initial})[{symbols}] -> [{final}]"
        return f"({initial}) -> [{final}]"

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
        try:
            return IndexMap.parse(Parser(Context(), source))
        except ParseError as error:
            raise XtirError(f"cannot read the index map {source!r}: {error.msg}") from None
