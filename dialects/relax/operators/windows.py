"""Operators that slide a window over one, two or three axes: convolutions and pools."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum, minimum
from xtir.dialects.index.expr import product
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.layout import padded
from xtir.dialects.relax.stages import (
    Dims,
    Ints,
    Tensor,
    Term,
    accumulator,
    average,
    cast,
    compute,
    converted,
    has_rank,
    holding,
    reduction,
    require,
    same,
    where,
)
from xtir.dialects.support.dtypes import DType


class Layout:
    """An order of axes, such as "NHWC", beside the usual one in which definitions think.

    With `may_block`, it can end in a part of one axis, as "NCHW4c" has four channels side by side.
    """

    def __init__(self, option: str, given: str, usual: str, may_block: bool = False) -> None:
        block = re.fullmatch(r"([A-Z]+)([1-9]\d{0,3})([a-z])", given) if may_block else None
        self.given, self.size, self.blocked = (
            (block[1], int(block[2]), block[3].upper()) if block else (given, 1, "")
        )
        is_known = sorted(self.given) == sorted(usual) and self.blocked in usual[:2]
        hint = f", which may end in a block such as 4{usual[usual[0] == 'N'].lower()}" * may_block
        require(is_known, f"{option} must be an order of {usual!r}{hint}, not {given!r}")
        self.usual = usual

    def _arranged(self, items: Sequence[Any], parts: Callable[[Any], tuple[Any, Any]]) -> list[Any]:
        found = [items[self.usual.index(letter)] for letter in self.given]
        if self.blocked:
            found[axis], inner = parts(found[axis := self.given.index(self.blocked)])
            found.append(inner)
        return found

    def read(self, indices: Sequence[Any]) -> list[Any]:
        own = ((letter, indices[self.given.index(letter)]) for letter in self.usual)
        return [index * self.size + indices[-1] if letter == self.blocked else index for letter, index in own]

    def write(self, indices: Sequence[Any]) -> list[Any]:
        return self._arranged(indices, lambda index: (index // self.size, index % self.size))

    def widths(self, pairs: Sequence[Any]) -> list[Any]:
        return self._arranged(pairs, lambda pair: (pair, pair))

    def extents(self, shape: Sequence[Expr]) -> list[Expr]:
        def parts(size: Expr) -> tuple[Expr, Expr]:
            same(
                size,
                size // self.size * self.size,
                lambda: f"{sizes.show(size)} is no multiple of {self.size}",
            )
            return size // self.size, const(self.size)

        return self._arranged(shape, parts)

    def shape(self, x: Tensor) -> list[Expr]:
        has_rank(x, len(self.usual) + bool(self.blocked))
        if self.blocked:
            same(const(self.size), x.shape[-1], lambda: f"{x} must end in an axis of {self.size}")
        return self.read([*x.shape[: len(self.usual)], ZERO])


def _each(option: str, values: Sequence[Any], rank: int, least: int = 1) -> list[Any]:
    require(len(values) in (1, rank), f"{option} needs 1 or {rank} values, not {len(values)}")
    require(all(isinstance(v, Expr) or v >= least for v in values), f"{option} must be at least {least}")
    return list(values) * (rank // len(values))


class _Window:
    """How a window of extents `kernel` moves over `data`."""

    def __init__(
        self,
        data: Tensor,
        layout: Layout,
        kernel: Sequence[Expr],
        strides: Ints,
        padding: Dims,
        dilation: Ints,
    ) -> None:
        rank = len(kernel)
        self.data, self.layout, self.extents = data, layout, layout.shape(data)[2:]
        self.strides, self.dilation = _each("strides", strides, rank), _each("dilation", dilation, rank)
        require(len(padding) in (1, rank, 2 * rank), f"padding needs 1, {rank} or {2 * rank} values")
        both = list(padding) * (2 * rank // len(padding))
        self.before, self.after = both[:rank], both[rank:]
        self.spans = [(size - 1) * step + 1 for size, step in zip(kernel, self.dilation)]

    def places(self, ceil_mode: bool = False) -> list[Expr]:
        """How often the window fits. With `ceil_mode` it may overhang, but not start in the padding."""
        counts: list[Expr] = []
        for size, before, after, span, stride in zip(
            self.extents, self.before, self.after, self.spans, self.strides
        ):
            room = size + before + after - span
            count = (
                minimum(room.ceildiv(stride), (size + before - 1) // stride) if ceil_mode else room // stride
            )
            require(not sizes.holds(-count - 1), f"{self.data} is smaller than the window")
            counts.append(sizes.simplified(count + 1))
        return counts

    def source(self, counts: Sequence[Expr], value: Any, ceil_mode: bool = False) -> Tensor:
        """The data, with its padding and what an overhanging window needs."""
        needed = [(n - 1) * stride + span for n, stride, span in zip(counts, self.strides, self.spans)]
        beyond = [maximum(need - size - a, ZERO) for need, size, a in zip(needed, self.extents, self.before)]
        after = list(map(sizes.simplified, beyond)) if ceil_mode else self.after
        return padded(
            self.data, self.layout.widths([(ZERO, ZERO)] * 2 + list(zip(self.before, after))), value
        )

    def at(self, places: Sequence[Expr], steps: Sequence[Expr]) -> list[Expr]:
        return [
            p * stride + r * step for p, r, stride, step in zip(places, steps, self.strides, self.dilation)
        ]


def _convolve(
    window: _Window, weight: Any, shape: Sequence[Expr], groups: int, out: Layout, dtype: DType
) -> Tensor:
    """`weight` gives the element of the filters, whose `shape` is (outputs, inputs of a group, ...)."""
    data, (filters, depth, *kernel) = window.data, shape
    batch, channels = window.layout.shape(data)[:2]
    same(
        channels, depth * groups, lambda: f"{data} must have {sizes.show(depth * groups)} channels for weight"
    )
    same(filters, filters // groups * groups, lambda: f"the filters of weight do not form {groups} groups")
    counts, wide = window.places(), accumulator(dtype)
    source = window.source(counts, 0)

    def step(i: Dims, r: Dims) -> Term:
        n, f, *places = out.read(i)
        channel = r[0] if groups == 1 else f // (filters // groups) * depth + (ZERO if depth == 1 else r[0])
        element = source[window.layout.write([n, channel, *window.at(places, r[1:])])]
        return cast(element, wide) * cast(weight(f, *r), wide)

    result = reduction("conv", "sum", out.extents([batch, filters, *counts]), [depth, *kernel], wide, step)
    return converted(result, dtype)


def _convolutions(axes: str) -> None:
    rank, usual = len(axes), f"NC{axes}"

    def conv(
        data: Tensor, weight: Tensor, strides: Ints = (1,) * rank, padding: Dims = (ZERO,) * rank,
        dilation: Ints = (1,) * rank, groups: int = 1, data_layout: str = usual,
        kernel_layout: str = f"OI{axes}", out_layout: str | None = None, out_dtype: DType | None = None,
    ) -> Tensor:  # fmt: skip
        """`padding` is one width, one for each axis, or those before all axes and then those after."""
        require(groups > 0, "groups must be positive")
        filters = Layout("kernel_layout", kernel_layout, f"OI{axes}", True)
        shape = filters.shape(weight)
        window = _Window(
            data, Layout("data_layout", data_layout, usual, True), shape[2:], strides, padding, dilation
        )
        out = Layout("out_layout", out_layout or data_layout, usual, True)
        dtype = out_dtype or holding("numbers", data, weight)
        return _convolve(window, lambda *i: weight[filters.write(i)], shape, groups, out, dtype)

    def transposed(
        data: Tensor, weight: Tensor, strides: Ints = (1,) * rank, padding: Dims = (ZERO,) * rank,
        output_padding: Ints = (0,) * rank, dilation: Ints = (1,) * rank, groups: int = 1,
        data_layout: str = usual, kernel_layout: str = f"IO{axes}", out_layout: str | None = None,
        out_dtype: DType | None = None,
    ) -> Tensor:  # fmt: skip
        """A convolution of the data with zeros between its elements."""
        require(groups > 0, "groups must be positive")
        filters, layout = (
            Layout("kernel_layout", kernel_layout, f"IO{axes}"),
            Layout("data_layout", data_layout, usual),
        )
        inputs, outputs, *kernel = filters.shape(weight)
        given, depth = _Window(data, layout, kernel, strides, padding, dilation), inputs // groups
        same(inputs, depth * groups, lambda: f"the inputs of {weight} do not form {groups} groups")

        def spread(*i: Expr) -> Any:
            n, c, *places = layout.read(i)
            source = [n, c, *(p // stride for p, stride in zip(places, given.strides))]
            exact = [-(p % stride) for p, stride in zip(places, given.strides)]
            return where(exact, data[layout.write(source)], cast(0, data.dtype))

        def mirrored(f: Expr, c: Expr, *r: Expr) -> Term:
            first = [c, f] if groups == 1 else [f // outputs * depth + c, f % outputs]
            return weight[filters.write([*first, *(size - 1 - v for size, v in zip(kernel, r))])]

        extents = [(size - 1) * stride + 1 for size, stride in zip(given.extents, given.strides)]
        source = compute(data.name, layout.write([*layout.shape(data)[:2], *extents]), data.dtype, spread)
        extra = _each("output_padding", output_padding, rank, 0)
        widths = [span - 1 - width for span, width in zip(given.spans, given.before)]
        widths += [span - 1 - width + more for span, width, more in zip(given.spans, given.after, extra)]
        window = _Window(source, layout, kernel, (1,), tuple(widths), dilation)
        out = Layout("out_layout", out_layout or data_layout, usual)
        dtype = out_dtype or holding("numbers", data, weight)
        return _convolve(window, mirrored, [outputs * groups, depth, *kernel], groups, out, dtype)

    operator(f"nn.conv{rank}d")(conv)
    operator(f"nn.conv{rank}d_transpose")(transposed)


def _average(
    shape: Sequence[Expr], window: Sequence[Expr], dtype: DType, step: Callable[[Dims, Dims], Term],
    count: Callable[[Dims], Expr],
) -> Tensor:  # fmt: skip
    """`count` gives the number of elements in the window at some place of the result."""

    def total(name: str, wide: DType, summand: Callable[[Term, Dims], Term]) -> Tensor:
        return reduction(name, "sum", shape, window, wide, lambda i, r: summand(step(i, r), i))

    return average("pool", dtype, total, count)


def _pools(axes: str, kind: str) -> None:
    rank, usual = len(axes), f"NC{axes}"

    def pool(
        data: Tensor, pool_size: Ints = (1,) * rank, strides: Ints = (1,) * rank,
        padding: Dims = (ZERO,) * rank, dilation: Ints = (1,) * rank, ceil_mode: bool = False,
        count_include_pad: bool = kind == "avg" and rank != 2, layout: str = usual,
        out_layout: str | None = None,
    ) -> Tensor:  # fmt: skip
        dtype, kernel = holding("numbers", data), list(map(const, _each("pool_size", pool_size, rank)))
        order, out = (
            Layout("layout", layout, usual, True),
            Layout("out_layout", out_layout or layout, usual, True),
        )
        window = _Window(data, order, kernel, strides, padding, dilation)
        counts, lowest = window.places(ceil_mode), -math.inf if dtype.is_float else dtype.limits[0]
        source = window.source(counts, lowest if kind == "max" else 0, ceil_mode)
        shape = out.extents([*order.shape(data)[:2], *counts])

        def step(i: Dims, r: Dims) -> Term:
            n, c, *places = out.read(i)
            return source[order.write([n, c, *window.at(places, r)])]

        def count(places: list[Expr]) -> Expr:
            if source is data or (count_include_pad and not ceil_mode):
                return product(kernel)
            total = ONE
            for n, place in enumerate(places):
                start, step = place * window.strides[n] - window.before[n], window.dilation[n]
                first = ZERO if count_include_pad else maximum((-start).ceildiv(step), ZERO)
                end = window.extents[n] + (window.after[n] if count_include_pad else 0)
                total *= minimum((end - start).ceildiv(step), kernel[n]) - first
            return total

        if kind == "max":
            return reduction("max_pool", "max", shape, kernel, dtype, step)
        return _average(shape, kernel, dtype, step, lambda i: count(out.read(i)[2:]))

    operator(f"nn.{kind}_pool{rank}d")(pool)


def _adaptive_pool(axes: str) -> None:
    rank, usual = len(axes), f"NC{axes}"

    def pool(
        data: Tensor, output_size: Ints | None = None, layout: str = usual, out_layout: str | None = None
    ) -> Tensor:
        dtype = holding("floats", data)
        order, out = Layout("layout", layout, usual), Layout("out_layout", out_layout or layout, usual)
        batch, channels, *extents = order.shape(data)
        if output_size is None:
            return compute(
                "copy", out.write(order.shape(data)), dtype, lambda *i: data[order.write(out.read(i))]
            )
        counts: list[int] = _each("output_size", output_size, rank)
        ragged = [size % n != 0 for size, n in zip(extents, counts)]

        def spans(places: Sequence[Expr]) -> list[tuple[Expr, Expr]]:
            return [
                (p * size // n, ((p + 1) * size).ceildiv(n)) for p, size, n in zip(places, extents, counts)
            ]

        def step(i: Dims, r: Dims) -> Any:
            n, c, *places = out.read(i)
            source = [start + v for (start, _), v in zip(spans(places), r)]
            inside = [end - v - 1 for (_, end), v, uneven in zip(spans(places), source, ragged) if uneven]
            return where(inside, data[order.write([n, c, *source])], 0)

        longest = [size // n + 2 * uneven for size, n, uneven in zip(extents, counts, ragged)]
        shape = out.write([batch, channels, *counts])

        def count(i: Dims) -> Expr:
            return product(end - start for start, end in spans(out.read(i)[2:]))

        return _average(shape, longest, dtype, step, count)

    operator(f"nn.adaptive_avg_pool{rank}d")(pool)


for _axes in ("W", "HW", "DHW"):
    _convolutions(_axes)
    _pools(_axes, "max")
    _pools(_axes, "avg")
    _adaptive_pool(_axes)
