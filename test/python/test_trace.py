"""Traces: their forms, their replay and their edits."""

import json

import operators as op
import pytest

import xtir
from xtir.s_tir import Schedule, ScheduleError, Trace
from xtir.s_tir.schedule import InstructionKind

VERSION_1 = """{"format": "xtir.trace", "version": 1, "steps": [
  {"op": "get_block", "arguments": {"name": "C", "payload": {"handle": "f"}}, "results": ["b0"]},
  {"op": "get_loops", "arguments": {"block": {"handle": "b0"}}, "results": ["l1", "l2", "l3"]},
  {"op": "sample_perfect_tile", "arguments": {"loop": {"handle": "l1"}, "n": 2, "decision": [2, 8]}, "results": ["v4", "v5"]},
  {"op": "split", "arguments": {"loop": {"handle": "l1"}, "factors": [{"handle": "v4"}, {"handle": "v5"}]}, "results": ["l6", "l7"]},
  {"op": "transform_layout", "arguments": {"block": {"handle": "b0"}, "buffer": ["read", 1], "index_map": {"map": "(i0, i1) -> [i1, i0]"}}, "results": []},
  {"op": "enter_postproc", "arguments": {}, "results": []},
  {"op": "annotate", "arguments": {"block_or_loop": {"handle": "l6"}, "ann_key": "k", "ann_val": {"dict": {"a": {"float": "inf"}}}}, "results": []}
]}"""


def fresh(**options):
    return Schedule(op.matmul(16, 8, 4), **options)


@pytest.fixture
def sch():
    sch = fresh()
    block = sch.get_sblock("C")
    i, _, _ = sch.get_loops(block)
    outer, _ = sch.split(i, sch.sample_perfect_tile(i, 2, decision=[2, 8]))
    sch.transform_layout(block, ("read", 1), lambda k, j: (j, k))
    sch.enter_postproc()
    sch.annotate(outer, "k", {"a": float("inf")})
    return sch


def test_version_1_of_the_json_form(sch):
    assert sch.trace.as_json() == json.loads(VERSION_1)
    Trace.apply_json_to_schedule(json.loads(VERSION_1), other := fresh())
    assert other.mod.script() == sch.mod.script()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "upgrade xtir"),
        ("xtir.trace", "other", "not a trace"),
        ('"split"', '"splat"', "step 4"),
    ],
)
def test_bad_json(old, new, message):
    with pytest.raises(xtir.XtirError, match=message):
        Trace.from_json(json.loads(VERSION_1.replace(old, new)))


def test_the_python_form_runs(sch):
    names = {"s_tir": xtir.s_tir}
    exec(str(sch.trace), names)
    names["apply_trace"](other := fresh())
    assert other.mod.script() == sch.mod.script()


def test_decisions(sch):
    trace = sch.trace
    ((inst, decision),) = trace.decisions.items()
    assert (inst.kind, decision) == (InstructionKind.get("SamplePerfectTile"), [2, 8]) and inst.kind.is_pure
    assert (len(inst.inputs), inst.attrs, len(inst.outputs)) == (1, [2, 16], 2)
    trace.with_decision(inst, [4, 4], remove_postproc=True).apply_to_schedule(other := fresh())
    assert "T.grid(4, 4, 8, 4)" in other.mod.script()
    trace.apply_to_schedule(other := fresh(), True, lambda inst, inputs, attrs, decision: decision[::-1])
    assert "T.grid(8, 2, 8, 4)" in other.mod.script()
    Trace(trace.insts, {}).apply_to_schedule(other := fresh(seed=5))
    assert len(other.trace.decisions) == 1


def test_simplified_drops_unused_getters(sch):
    count = len(sch.trace.insts)
    sch.get_loops("C")
    assert len(sch.trace.simplified().insts) == count
    assert [inst.kind.name for inst in sch.trace.simplified(True).insts][-1] == "TransformLayout"


def test_a_refused_replay_changes_nothing(sch):
    other = Schedule(op.program("A[16, 8, 4] C[16, 8]", "i=16 j=8 k=4: C[i, j] += A[i, j, k]"))
    before = other.mod.script()
    with pytest.raises(ScheduleError, match="finds no buffer 1"):
        sch.trace.apply_to_schedule(other)
    assert other.mod.script() == before and not other.trace.insts
