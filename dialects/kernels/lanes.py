"""Emits what regroups the lanes of vectors, or their bits."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.index import LANE
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType


def _lanes_at(emitter: Emitter, value: SSAValue, picks: Sequence[int]) -> SSAValue:
    """A vector of some lanes of `value`. A scalar is a lane."""
    count = dtypes.lanes(value.type)
    if not count:
        return emitter.broadcast(value, len(picks))
    if list(picks) == list(range(count)):
        return value
    return emitter.value(tirx.ShuffleOp.get(value, value, picks))


def picked(emitter: Emitter, values: Sequence[SSAValue], picks: Sequence[int]) -> SSAValue:
    """Lanes of scalars and vectors that are laid end to end. One pick gives a scalar."""
    result = None
    start = 0
    for value in values:
        own = range(start, start + max(dtypes.lanes(value.type), 1))
        start = own.stop
        if not any(pick in own for pick in picks):
            continue
        spread = _lanes_at(emitter, value, [pick - own.start if pick in own else 0 for pick in picks])
        if result is not None:
            merged = [lane + len(picks) * (pick in own) for lane, pick in enumerate(picks)]
            spread = emitter.value(tirx.ShuffleOp.get(result, spread, merged))
        result = spread
    assert result is not None
    if len(picks) > 1:
        return result
    combiner = "arith.maximumf" if dtypes.of(result.type).is_float else "arith.ori"
    return emitter.value(tirx.ReduceOp.get(combiner, result))


def _integer(dtype: DType) -> DType:
    return dtypes.named(f"uint{dtype.bits}")


def _same_bits(emitter: Emitter, value: SSAValue, dtype: DType) -> SSAValue:
    if dtypes.element(value.type) == dtype.value:
        return value
    return emitter.op("arith.bitcast", value, to=dtype.value)


def _joined(emitter: Emitter, parts: SSAValue, wide: DType) -> SSAValue:
    bits = dtypes.of(parts.type).bits
    ratio = wide.bits // bits
    total = None
    for place in range(ratio):
        part = picked(emitter, [parts], range(place, dtypes.lanes(parts.type), ratio))
        part = emitter.op("arith.extui", part, to=wide.value)
        if total is None:
            total = part
        else:
            shifted = emitter.op("arith.shli", part, emitter.constant(place * bits, wide))
            total = emitter.op("arith.ori", total, shifted)
    assert total is not None
    return total


def _cut_up(emitter: Emitter, words: SSAValue, narrow: DType) -> SSAValue:
    wide = dtypes.of(words.type)
    ratio = wide.bits // narrow.bits
    count = max(dtypes.lanes(words.type), 1) * ratio
    repeated = _lanes_at(emitter, words, [lane // ratio for lane in range(count)])
    shifts = emitter.op(
        "arith.index_cast", emitter.index(LANE.expr % ratio * narrow.bits, count), to=wide.value
    )
    return emitter.op("arith.trunci", emitter.op("arith.shrui", repeated, shifts), to=narrow.value)


def reinterpreted(emitter: Emitter, value: SSAValue, dtype: DType) -> SSAValue:
    """The bits of `value` in as many lanes of `dtype` as they fill. The first lane has the lowest ones."""
    source = dtypes.of(value.type)
    if source.bits != dtype.bits:
        regroup = _joined if source.bits < dtype.bits else _cut_up
        value = regroup(emitter, _same_bits(emitter, value, _integer(source)), _integer(dtype))
    return _same_bits(emitter, value, dtype)


def transposed(rows: list[SSAValue], emitter: Emitter) -> list[SSAValue]:
    """A square of vectors, turned. Longer vectors are turned in runs of neighbouring lanes.

    It swaps the off-diagonal squares of each size in turn.
    """
    rows = list(rows)
    lanes = dtypes.lanes(rows[0].type)
    run = lanes // len(rows)
    size = 1
    while size < len(rows):
        low = list(range(lanes))
        for lane in range(lanes):
            if lane // run & size:
                low[lane] += lanes - size * run  # from the second row
        high = [pick + size * run for pick in low]
        for top in range(len(rows)):
            if not top & size:
                pair = rows[top], rows[top + size]
                rows[top] = emitter.value(tirx.ShuffleOp.get(*pair, low))
                rows[top + size] = emitter.value(tirx.ShuffleOp.get(*pair, high))
        size *= 2
    return rows
