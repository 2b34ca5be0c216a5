"""Non-maximum suppression."""

from __future__ import annotations

from functools import partial
from typing import Any

from xtir.dialects.index import const
from xtir.dialects.relax.stages import accumulator, has_rank, has_shape, holding, one_of
from xtir.script.ir_builder import tirx as T
from xtir.script.ir_builder.relax import expr
from xtir.script.ir_builder.relax.algorithms.heaps import Entry, Heap
from xtir.script.ir_builder.relax.algorithms.procedures import (
    Buffer,
    Local,
    block,
    call_procedure,
    checking,
    described,
    scratch,
    typed,
    when,
)
from xtir.script.ir_builder.relax.algorithms.selecting import counted
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.operators import FUNCTIONS, make_tuple
from xtir.script.ir_builder.tirx.expr import PrimExpr

_BATCH = 64
"""A box is compared with so many chosen ones at a time, without a branch."""


def _scores_lower(first: Entry, second: Entry) -> PrimExpr:
    """For entries of a score and a position. Of equal scores, the first box is taken first."""
    return (first[0] < second[0]) | ((first[0] == second[0]) & (first[1] > second[1]))


def _area(box: Entry) -> PrimExpr:
    top, left, bottom, right = box
    return (bottom - top) * (right - left)


def _overlaps(first: Entry, second: Entry, threshold: PrimExpr) -> PrimExpr:
    """Whether their intersection over their union exceeds the threshold."""
    height = T.bind(T.min(first[2], second[2]) - T.max(first[0], second[0]))
    width = T.bind(T.min(first[3], second[3]) - T.max(first[1], second[1]))
    common = T.bind(height * width)
    return (height > 0) & (width > 0) & (common / (_area(first) + _area(second) - common) > threshold)


def _sorted_corners(boxes: Buffer, sample: PrimExpr, position: PrimExpr) -> Entry:
    y0, x0, y1, x1 = (T.bind(boxes[sample, position, number]) for number in range(4))
    return [T.bind(side) for side in (T.min(y0, y1), T.min(x0, x1), T.max(y0, y1), T.max(x0, x1))]


def _choose(
    boxes: Buffer,
    scores: Buffer,
    most: Buffer,
    iou_threshold: Buffer,
    score_threshold: Buffer,
    chosen: Buffer,
    counts: Buffer,
    *,
    has_score_threshold: bool,
) -> None:
    """Boxes leave a heap in the order of their scores, so only those that are looked at get sorted."""
    batch, classes, length = scores.shape
    waiting = [scratch("scores", scores.shape, scores.dtype), scratch("positions", scores.shape, "int64")]
    sides = scratch("sides", [batch, classes, 4, length], boxes.dtype)
    with block("suppress", batch, classes) as row:
        threshold = T.bind(iou_threshold[()])
        heap = Heap(waiting, row, _scores_lower)
        size, count = Local("size", 0), Local("count", 0)
        with T.serial(length) as position:
            score = T.bind(scores[*row, position])
            with when(score > score_threshold[()] if has_score_threshold else score == score):
                heap[size.value] = [score, position]
                size.value += 1
        heap.arrange(T.bind(size.value))
        with T.While((size.value > 0) & (count.value < most[()])):
            _, position = heap.pop(T.bind(size.value))
            size.value -= 1
            box = _sorted_corners(boxes, row[0], position)
            start, hits = Local("start", 0), Local("hits", 0, "int32")
            with T.While((start.value < count.value) & (hits.value == 0)):
                first = T.bind(T.max(start.value, 0))
                with T.serial(first, T.min(T.min(first + _BATCH, T.bind(count.value)), length)) as slot:
                    other = [T.bind(sides[*row, side, slot]) for side in range(4)]
                    hits.value |= _overlaps(box, other, threshold).astype("int32")
                start.value += _BATCH
            with when(hits.value == 0):
                for side, value in enumerate(box):
                    sides[*row, side, count.value] = value
                chosen[*row, count.value] = position
                count.value += 1
        counts[tuple(row)] = count.value


def _list_chosen(chosen: Buffer, counts: Buffer, rows: Buffer) -> None:
    with block("list", 1):
        listed = Local("listed", 0)
        with T.grid(*counts.shape) as (sample, kind), T.serial(T.bind(counts[sample, kind])) as slot:
            for column, value in enumerate((sample, kind, chosen[sample, kind, slot])):
                rows[listed.value, column] = value.astype("int64")
            listed.value += 1


def _scalar(value: Any, dtype: str) -> Var:
    tensor = value if isinstance(value, expr.Expr) else expr.const(value, dtype)
    return FUNCTIONS["reshape"](tensor, []).astype(dtype)


def all_class_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_boxes_per_class: object,
    iou_threshold: object,
    score_threshold: object,
    output_format: str = "onnx",
) -> Var:
    """A row of a sample, a class and a box for each box that is kept; and a vector with the number of rows.

    `boxes` has two opposite corners for each sample and box, and `scores` is of (batch, classes, boxes).
    A `score_threshold` of None takes every box whose score is not a NaN.
    """
    with checking("vision.all_class_non_max_suppression"):
        one_of("output_format", output_format, "onnx")
        corners, ranking = described("boxes", boxes), described("scores", scores)
        dtype = accumulator(holding("floats", corners, ranking)).name
        has_rank(ranking, 3)
        batch, classes, length = ranking.shape
        has_shape(corners, [batch, length, const(4)])
    operands = {
        "boxes": boxes.astype(dtype),
        "scores": scores.astype(dtype),
        "most": _scalar(max_output_boxes_per_class, "int64"),
        "iou_threshold": _scalar(iou_threshold, dtype),
        "score_threshold": _scalar(0 if score_threshold is None else score_threshold, dtype),
    }
    results = {"chosen": typed(ranking.shape, "int64"), "counts": typed([batch, classes], "int64")}
    body = partial(_choose, has_score_threshold=score_threshold is not None)
    chosen, counts = call_procedure("suppress", body, operands, results)
    total = counted(counts)
    listing = {"rows": typed([total, 3], "int64")}
    rows = call_procedure("list_boxes", _list_chosen, {"chosen": chosen, "counts": counts}, listing)
    return make_tuple(rows, FUNCTIONS["shape_to_tensor"]([total]))
