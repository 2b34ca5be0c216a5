"""No command writes over a file that it reads, whatever the file is called."""

import argparse
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import xtir
from xtir.dialects.support.files import guarding_inputs, read_text, write_whole
from xtir.schedule.search.database import Database
from xtir.tools import cli, opt
from xtir.tools.paths import InputPath, OutputPath

KERNEL = """
@T.prim_func
def main(A: T.Buffer((8,))):
    for i in range(8):
        with T.sblock("b"):
            v = T.axis.spatial(8, i)
            A[v] = 1.0
"""


def model():
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [300]) for name in "xy")
    weights = numpy_helper.from_array(np.ones(300, np.float32), "w")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "g", [x], [y], [weights])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(KERNEL)
    Path("sub").mkdir()
    Path("sub/main.mlir").write_text(str(xtir.IRModule.from_expr(xtir.script.from_source(KERNEL)).op))
    Path("s.mlir").write_text(xtir.s_tir.Trace().as_script())
    onnx.save(model(), "sub/e.onnx", save_as_external_data=True, location="e.data")
    np.savez("i.npz", x=np.ones(300, np.float32))
    Database("d.db")
    for name in ("lib.so", "m0.xtir"):
        Path(name).write_bytes(b"never opened")
    os.link("k.py", "hard.png")
    os.symlink("k.py", "k.xtir")
    os.symlink("sub", "linked")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def status_of(line):
    program, *arguments = line.split()
    return (opt if program == "xtir-opt" else cli).main(arguments)


@pytest.mark.parametrize(
    ("line", "lost"),
    [
        ("xtir run k.py --output k.py", "k.py"),
        ("xtir run k.py --output ./sub/../k.py", "k.py"),
        ("xtir run k.py --output missing/../k.py", "k.py"),
        ("xtir run k.py --output hard.png", "k.py"),
        ("xtir run sub/e.onnx --inputs i.npz --output i.npz", "i.npz"),
        ("xtir run sub/e.onnx --output linked/e.data", "sub/e.data"),
        ("xtir run k.py --database d.db --output d.db", "d.db"),
        ("xtir run k.py --library lib.so --output lib.so", "lib.so"),
        ("xtir run m0.xtir --output m0.xtir", "m0.xtir"),
        ("xtir run m{rank}.xtir --output m0.xtir", "m0.xtir"),
        ("xtir compile k.py", "k.py"),
        ("xtir compile k.py --schedule s.mlir -o s.mlir", "s.mlir"),
        ("xtir compile sub/e.onnx -o sub/e.data", "sub/e.data"),
        ("xtir explain sub/e.onnx --inputs i.npz --html i.npz", "i.npz"),
        ("xtir space k.py --export k.py", "k.py"),
        ("xtir space k.py --dot k.xtir", "k.py"),
        ("xtir tune k.py --database k.py", "k.py"),
        ("xtir tune k.py --plot hard.png", "k.py"),
        ("xtir tune sub/main.mlir --export linked", "sub/main.mlir"),
        ("xtir-opt sub/main.mlir -o linked/main.mlir", "sub/main.mlir"),
        ("xtir-opt sub/e.onnx -o sub/e.data", "sub/e.data"),
        ('xtir-opt k.py -p apply-schedule{script="s.mlir"} -o s.mlir', "s.mlir"),
    ],
)
def test_an_output_may_not_be_an_input(line, lost, capsys):
    before = contents()
    assert status_of(line) == 1
    printed = capsys.readouterr()
    assert f"would overwrite {lost}, which this command reads" in printed.err
    assert printed.out == ""
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "xtir space k.py --dot new --export new",
        "xtir space k.py --dot sub/new --export linked/new",
        "xtir tune k.py --database new.png --plot new.png",
        "xtir tune k.py --export k.db",
        "xtir tune k.py --database out/main.mlir --export out",
    ],
)
def test_two_outputs_may_not_be_one_file(line, capsys):
    before = contents()
    assert status_of(line) == 1
    assert "are one file" in capsys.readouterr().err
    assert contents() == before


def test_the_standard_input_is_guarded_too():
    command = [sys.executable, "-c", "import sys, xtir.tools.opt as opt; sys.exit(opt.main())"]
    with open("k.py") as source:
        done = subprocess.run(
            [*command, "-f", "py", "-o", "k.py"], stdin=source, capture_output=True, text=True
        )
    assert done.returncode == 1 and "would overwrite the standard input" in done.stderr
    assert Path("k.py").read_text() == KERNEL


def test_earlier_outputs_and_devices_are_written():
    Path("default").write_text("old")
    assert status_of("xtir compile k.py --schedule default -o default") == 0
    assert list(xtir.load("default")) == ["main"]
    assert status_of("xtir space k.py --depth 0 --dot /dev/null --export /dev/null") == 0


def test_a_file_that_no_option_declares_is_guarded_once_it_is_read():
    with guarding_inputs():
        read_text("k.py")
        with pytest.raises(xtir.XtirError, match="hard.png would overwrite k.py"):
            write_whole("hard.png", b"")
    assert Path("hard.png").read_text() == KERNEL


def test_every_option_that_takes_free_text_says_whether_it_is_a_file():
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    actions = [action for command in commands.choices.values() for action in command._actions]
    untyped = {a.dest for a in actions if a.nargs != 0 and a.type is None and a.choices is None}
    assert untyped == {"target", "function"}
    assert {InputPath, OutputPath} <= {action.type for action in actions}


@pytest.mark.parametrize("line", ["xtir tune k.py --trials 1 --database", "xtir run k.py --database"])
@pytest.mark.parametrize("other", ["i.npz", "byte", "foreign.db", "sub", "pipe"])
def test_a_file_that_is_no_database_stays_as_it_is(line, other, capsys):
    Path("byte").write_text("1")
    os.mkfifo("pipe")
    with closing(sqlite3.connect("foreign.db")) as connection:
        connection.execute("PRAGMA user_version = 1")
    before = contents()
    assert status_of(f"{line} {other}") == 1
    assert "database" in capsys.readouterr().err
    assert contents() == before
