"""A step copies and analyses only the nests that it touches, so its work does not grow with the function."""

import sys

import pytest
from support import assert_compiles_right, parse

from xtir import s_tir


def chain(count):
    names = ["A", *(f"T{k}" for k in range(count - 1)), "B"]
    lines = ["@T.prim_func", "def main(A: T.Buffer((64,)), B: T.Buffer((64,))):"]
    lines += [f"    {name} = T.alloc_buffer((64,))" for name in names[1:-1]]
    for k in range(count):
        lines += [
            "    for i in range(64):",
            f'        with T.sblock("b{k}"):',
            "            v = T.axis.spatial(64, i)",
            f"            {names[k + 1]}[v] = {names[k]}[v] + 1",
        ]
    return parse("\n".join(lines))


def vectorize(sch, first, second):
    sch.vectorize(sch.split(sch.get_loops(first)[0], [None, 16])[1])


def inline(sch, first, second):
    sch.compute_inline(first)


def fold(sch, first, second):
    sch.reverse_compute_inline(second)


def move(sch, first, second):
    (consumer,) = sch.get_consumers(first)
    sch.compute_at(first, sch.split(sch.get_loops(consumer)[0], [None, 8])[0])


def cache(sch, first, second):
    sch.cache_read(second, 0, "local")
    sch.cache_write(first, 0, "local")


def store(sch, first, second):
    sch.set_scope(first, 0, "local")
    sch.transform_layout(first, ("write", 0), lambda i: (i // 8, i % 8))


STEPS = [vectorize, inline, fold, move, cache, store]


def apply_to_pairs(sch, steps, count):
    for k in range(0, count, 2):
        steps(sch, sch.get_sblock(f"b{k}"), sch.get_sblock(f"b{k + 1}"))


def calls_made(steps, count):
    """A measure of the work that does not depend on the machine's load."""
    sch = s_tir.Schedule(chain(count))
    calls = 0

    def count_call(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.setprofile(count_call)
    try:
        apply_to_pairs(sch, steps, count)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("steps", STEPS)
def test_ten_times_the_blocks_take_about_ten_times_the_work(steps):
    assert calls_made(steps, 100) < 13 * calls_made(steps, 10)


@pytest.mark.parametrize("steps", STEPS)
def test_steps_on_shared_nests_keep_results_and_can_be_taken_back(steps):
    func = chain(6)
    sch = s_tir.Schedule(func)
    sch.unroll(sch.get_loops("b5")[0])
    with pytest.raises(s_tir.ScheduleError), sch.transaction():
        apply_to_pairs(sch, steps, 4)
        sch.get_sblock("missing")
    apply_to_pairs(sch, steps, 4)
    sch.trace.apply_to_schedule(replayed := s_tir.Schedule(func, debug_mask="all"))
    assert sch.mod.script() == replayed.mod.script()
    assert_compiles_right(func, sch.mod["main"])


def test_a_mark_changes_no_op_that_was_handed_out_and_can_be_taken_back():
    sch = s_tir.Schedule(chain(2))
    sch.unroll(sch.get_loops("b1")[0])
    outer, inner = sch.split(sch.get_loops("b0")[0], [None, 16])
    with pytest.raises(s_tir.ScheduleError), sch.transaction():
        sch.parallel(outer)
        sch.annotate(outer, "key", 1)
        sch.get_sblock("missing")
    before = sch.get(outer)
    assert (before.kind, before.attributes) == ("serial", {})
    sch.parallel(outer)
    sch.vectorize(inner)
    assert (before.kind, sch.get(outer).kind, sch.get(inner).kind) == ("serial", "parallel", "vectorized")
