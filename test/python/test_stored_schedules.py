"""The IR text, the traces and the tuning database that the first release wrote still open, and apply."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support import assert_compiles_right

import xtir
from xtir import s_tir
from xtir.dialects.core.parsing import parse_mlir
from xtir.s_tir import meta_schedule as ms

STORED = Path(__file__).parent / "data/version1/schedule"
TARGET = "llvm -mcpu=x86-64 -num-cores=2"


def function_in(text):
    return xtir.IRModule.from_op(parse_mlir(text))["main"]


def stored_function(name):
    return function_in((STORED / name).read_text())


def replay_script(sch):
    s_tir.Trace.from_module(parse_mlir((STORED / "trace.mlir").read_text())).apply_to_schedule(sch)


def replay_json(sch):
    s_tir.Trace.apply_json_to_schedule(json.loads((STORED / "trace.json").read_text()), sch)


def replay_python(sch):
    names = {"s_tir": s_tir}
    exec((STORED / "trace.txt").read_text(), names)
    names["apply_trace"](sch)


@pytest.mark.parametrize("replay", [replay_script, replay_json, replay_python])
def test_a_trace_gives_the_program_that_it_gave(replay):
    sch = s_tir.Schedule(stored_function("kernel.mlir"))
    replay(sch)
    assert sch.mod["main"].script() == stored_function("scheduled.mlir").script()


def test_a_scheduled_function_compiles():
    assert_compiles_right(stored_function("kernel.mlir"), stored_function("scheduled.mlir"), sizes={"n": 11})


def test_a_database_knows_its_function_and_its_traces_apply(tmp_path):
    path = shutil.copy(STORED / "kernel.db", tmp_path)
    with closing(sqlite3.connect(path)) as connection:
        (source,) = connection.execute("SELECT source FROM tasks").fetchone()
    database = ms.Database(path, create=False)
    assert database.query_schedule(function_in(source), TARGET) is not None
    func = stored_function("kernel.mlir")
    records = database.get_top_k(func, 9, TARGET)
    assert {record.space for record in records} == {"default", "rules", "generic"}
    for record in records:
        sch = s_tir.Schedule(func)
        record.trace.apply_to_schedule(sch)
        assert_compiles_right(func, sch.mod["main"], sizes={"n": 11})
