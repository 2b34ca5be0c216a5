"""The primitives that attach values to blocks and loops."""

from __future__ import annotations

from typing import Any

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation

from xtir.dialects.errors import did_you_mean
from xtir.dialects.function import ROOT_ANNOTATIONS
from xtir.dialects.ir import to_attribute
from xtir.dialects.sched import ops
from xtir.passes.analysis.loops import ASSUME_INDEPENDENT
from xtir.schedule.errors import ScheduleError, describe
from xtir.schedule.step import Step, primitive


def _annotations(op: Operation) -> dict[str, Attribute]:
    if not isinstance(op, FuncOp):
        return dict(op.attributes)
    found = op.attributes.get(ROOT_ANNOTATIONS)
    return dict(found.data) if isinstance(found, DictionaryAttr) else {}


def _set_annotations(op: Operation, annotations: dict[str, Attribute]) -> None:
    if not isinstance(op, FuncOp):
        op.attributes = annotations
    elif annotations:
        op.attributes[ROOT_ANNOTATIONS] = DictionaryAttr(annotations)
    else:
        del op.attributes[ROOT_ANNOTATIONS]


@primitive(ops.AnnotateOp)
def annotate(step: Step, block_or_loop: Operation, ann_key: str, ann_val: Any) -> None:
    """Attaches a value to a block or a loop, in place of any other under that key.

    The key `assume_independent` overrides a proof, so it needs `enable_check=False`.
    """
    if ann_key == ASSUME_INDEPENDENT and step.checked:
        remedy = "Make the schedule with enable_check=False to give your word for it."
        raise ScheduleError(
            "would switch off the proof that the iterations are independent", block_or_loop, remedy=remedy
        )
    _set_annotations(block_or_loop, _annotations(block_or_loop) | {ann_key: to_attribute(ann_val)})


@primitive(ops.UnannotateOp)
def unannotate(step: Step, block_or_loop: Operation, ann_key: str) -> None:
    """Removes an annotation, which must exist."""
    annotations = _annotations(block_or_loop)
    if annotations.pop(ann_key, None) is None:
        raise ScheduleError(
            f"finds no such annotation on {describe(block_or_loop)}{did_you_mean(ann_key, annotations)}",
            block_or_loop,
        )
    _set_annotations(block_or_loop, annotations)
