"""The stages of a product with weights in a block format, and those that prepare its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from xtir.dialects.index import Expr, const
from xtir.dialects.relax.operators.unpacking import block_scales
from xtir.dialects.relax.stages import Dims, F, Tensor, Term, cast, compute, reduction
from xtir.dialects.support.dtypes import FLOAT32, INT32, UINT8, DType
from xtir.passes.relax.support.block_formats import Factor, Format, combined


class Rounding(NamedTuple):
    """What a format needs of the other operand. Formats that need the same share it."""

    block_size: int
    group: int
    dtype: DType
    shift: int | None
    """The sum of a group's codes is multiplied by this integer; or, if it is None, by their scale."""

    @staticmethod
    def of(format: Format, block_size: int) -> Rounding:
        return Rounding(
            block_size, format.group, format.dot.lhs, format.shift if format.offset == 0 else None
        )


def quantized(rounding: Rounding, x: Tensor) -> list[Tensor]:
    """The codes of `round_in_blocks`, and for each group its scale and its weighted sum."""
    block_size, group, dtype, shift = rounding
    shape = (*x.shape[:-1], x.shape[-1] // group)
    of_blocks = block_scales(x, block_size)

    def code(*i: Expr) -> Term:
        return cast(cast(F.round(x[i] / of_blocks[(*i[:-1], i[-1] // block_size)]), INT32), dtype)

    def summand(i: Dims, steps: Dims) -> Term:
        return cast(codes[(*i[:-1], i[-1] * group + steps[0])], INT32)

    codes = compute("codes", x.shape, dtype, code)
    scales = compute("scales", shape, FLOAT32, lambda *i: of_blocks[(*i[:-1], i[-1] * group // block_size)])
    sums = reduction("code_sums", "sum", shape, [group], INT32, summand)
    if shift is None:
        return [
            codes,
            scales,
            compute("totals", shape, FLOAT32, lambda *i: cast(sums[i], FLOAT32) * scales[i]),
        ]
    return [codes, scales, compute("totals", shape, INT32, lambda *i: sums[i] * shift)]


def _stored_code(format: Format, tensors: Sequence[Tensor], panel: Expr, dot: Expr, *place: Expr) -> Term:
    """`dot` counts the dot products of a column."""
    if format.planes == (8,):
        return tensors[0][panel, dot, *place]
    parts: list[Term] = []
    for number, bits in enumerate(format.planes):
        byte = tensors[number][panel, dot // (8 // bits), *place]
        part = F.shift_right(byte, cast(dot % (8 // bits) * bits, UINT8)) & (1 << bits) - 1
        parts.append(F.shift_left(part, sum(format.planes[:number])) if number else part)
    return reduce(F.bitwise_or, parts)


def _over_groups(format: Format, rows: Dims, term: Callable[[Dims, Dims], Term]) -> Tensor:
    """The sums of a term, which takes the rows, the panel and the lane, and then the group."""
    shape = *rows, const(format.panels), const(format.width)
    in_panels = reduction("in_panels", "sum", shape, [format.groups], FLOAT32, term)

    def element(*i: Expr) -> Term:
        return in_panels[(*i[:-1], i[-1] // format.width, i[-1] % format.width)]

    return compute("block_product", (*rows, format.columns), FLOAT32, element)


def product(format: Format, codes: Tensor, scales: Tensor, totals: Tensor, *tensors: Tensor) -> Tensor:
    """Of the results of `quantized` with the weights."""
    rows = codes.shape[:-1]
    depth = format.dot.depth
    dots = format.group // depth
    panels, groups, width = map(const, (format.panels, format.groups, format.width))
    weights = tensors[0]
    if format.planes != (8,):
        shape = panels, format.steps // depth, width, depth
        weights = compute("unpacked", shape, format.code_type, lambda *i: _stored_code(format, tensors, *i))

    def of_groups(name: str, factor: Factor) -> Tensor:
        return compute(name, (panels, groups, width), FLOAT32, lambda *i: format.term(factor, tensors, *i))

    weight_scales = of_groups("weight_scales", format.scale)
    offsets = of_groups(
        "offsets", combined("addf", format.offset, combined("mulf", format.shift, format.scale))
    )

    def code_product(i: Dims, steps: Dims) -> Term:
        *row, panel, group, lane = i
        dot = group * dots + steps[0]
        code = codes[(*row, dot * depth + steps[1])]
        return cast(code, INT32) * cast(weights[panel, dot, lane, steps[1]], INT32)

    sums = reduction("group_sums", "sum", (*rows, panels, groups, width), [dots, depth], INT32, code_product)

    def scaled(i: Dims, steps: Dims) -> Term:
        *row, panel, lane = i
        own, theirs = (*row, *steps), (panel, *steps, lane)
        total = sums[(*row, *theirs)]
        scale = weight_scales[theirs] * scales[own]
        if format.offset == 0:
            return cast(total + totals[own], FLOAT32) * scale
        return cast(total, FLOAT32) * scale + offsets[theirs] * totals[own]

    return _over_groups(format, rows, scaled)


def _weight(format: Format, tensors: Sequence[Tensor], panel: Expr, step: Expr, lane: Expr) -> Term:
    depth = format.dot.depth
    code = cast(_stored_code(format, tensors, panel, step // depth, lane, step % depth), INT32)
    place = panel, step // format.group, lane
    scaled = cast(code + format.shift, FLOAT32) * format.term(format.scale, tensors, *place)
    return scaled if format.offset == 0 else scaled + format.term(format.offset, tensors, *place)


def product_of_floats(format: Format, x: Tensor, *tensors: Tensor) -> Tensor:
    """For activations that are not rounded. Each weight is decoded before it is multiplied."""
    rows = x.shape[:-1]
    panels, groups, width = map(const, (format.panels, format.groups, format.width))
    shape = panels, format.steps, width
    weights = compute("unpacked", shape, FLOAT32, lambda *i: _weight(format, tensors, *i))

    def term(i: Dims, steps: Dims) -> Term:
        *row, panel, group, lane = i
        step = group * format.group + steps[0]
        return x[(*row, step)] * weights[panel, step, lane]

    sums = reduction("group_sums", "sum", (*rows, panels, groups, width), [format.group, 1], FLOAT32, term)
    return _over_groups(format, rows, lambda i, steps: sums[(*i[:-1], *steps, i[-1])])


def decoded(format: Format, *tensors: Tensor) -> Tensor:
    """The weights as floats, with a row for each column."""

    def weight(column: Expr, step: Expr) -> Term:
        return _weight(format, tensors, column // format.width, step, column % format.width)

    return compute("decode", (format.columns, format.steps), FLOAT32, weight)
