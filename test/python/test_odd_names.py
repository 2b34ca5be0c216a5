"""Any text can be a name, in every form that a program is printed, stored or compiled to."""

import io
import json
import os
import sys

import numpy as np
import onnx
import pytest
from gpu_support import assert_assembles
from onnx import helper, numpy_helper

import xtir
from xtir.dialects.core.parsing import parse_mlir
from xtir.s_tir import Schedule, Trace
from xtir.s_tir import meta_schedule as ms
from xtir.schedule.search.database import TuningRecord
from xtir.script import from_source
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import tirx as T
from xtir.tools import cli, opt

NAMES = [
    "größe矩阵\U0001f600\U0010ffff",
    "1 \"a\\5C'{0}%s$61$\n*/\r</b>\t\u2028#/../b:0",
    "ｉｆ²ﬁ\0",  # Python would read these letters as ASCII
]
ROLES = ["f", "n", "A", "B", "tmp", "i", "block", "v", "key"]
X = np.arange(1, 6, dtype=np.float32)


@pytest.fixture(params=NAMES, ids=ascii)
def odd(request, tmp_path, monkeypatch):
    """A name for each role. They differ only in characters that no identifier of C has."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XTIR_CACHE_DIR", str(tmp_path / "cache"))
    return {role: request.param + chr(0x3B1 + number) for number, role in enumerate(ROLES)}


def module(odd):
    with IRBuilder() as builder, T.prim_func():
        T.func_name(odd["f"])
        T.func_attr({odd["key"]: odd["key"]})
        n = IRBuilder.name(odd["n"], T.int64())
        A = T.arg(odd["A"], T.Buffer((n,), "float32"))
        B = T.arg(odd["B"], T.Buffer((n,), "float32"))
        tmp = IRBuilder.name(odd["tmp"], T.sblock_alloc_buffer((n,), "float32"))
        T.Assert(n > 1, odd["key"])
        for block, source, result in [(odd["block"], A, tmp), ("last", tmp, B)]:
            with T.serial(n) as i, T.sblock(block):
                v = IRBuilder.name(odd["v"], T.axis.spatial(n, IRBuilder.name(odd["i"], i)))
                result[v] = source[v] * 2.0
    return xtir.IRModule({odd["f"]: builder.get()})


def assert_runs(executable, odd):
    found = np.zeros_like(X)
    executable[odd["f"]](X, found)
    np.testing.assert_array_equal(found, X * 4)
    with pytest.raises(xtir.XtirError) as error:
        executable[odd["f"]](X[:1], found[:1])
    assert odd["key"] in error.value.message
    with pytest.raises(xtir.XtirError) as error:
        executable[odd["f"]](X.astype("int8"), found)
    assert odd["A"] in error.value.message


@pytest.mark.parametrize("options", [[], ["--print-op-generic"], ["--print-debuginfo"]], ids=str)
def test_ir_text(odd, options, tmp_path):
    mod = module(odd)
    (tmp_path / "in.mlir").write_text(str(mod.op))
    assert opt.main(["in.mlir", "-o", "out.mlir", *options]) == 0
    again = xtir.IRModule.from_op(parse_mlir((tmp_path / "out.mlir").read_text()))
    assert again.script() == mod.script()
    assert [parameter.name for parameter in again[odd["f"]].params] == [odd["A"], odd["B"]]


def test_tvmscript(odd):
    mod = module(odd)
    (func,) = from_source(mod.script()).functions.values()
    found = np.zeros_like(X)
    xtir.execute(func, X, found)
    np.testing.assert_array_equal(found, X * 4)
    assert func.attrs[odd["key"]] == odd["key"]
    assert Schedule(func).get_sblock(odd["block"])


@pytest.mark.parametrize("target", ["llvm", "cuda", "opencl"])
def test_code_cache_and_artifact(odd, target):
    emulate = target != "llvm"
    for _ in range(2):
        executable = xtir.compile(module(odd), target, schedule="default", emulate=emulate)
        assert_runs(executable, odd)
    assert executable.inspect_source()
    if target == "cuda":
        assert_assembles(executable, "sm_80")
    if target == "opencl" and xtir.opencl().exist:
        executable = xtir.compile(module(odd), target, schedule="default")
        emulate = False
    if not emulate:
        executable.export_library("a.xtir")
        assert_runs(xtir.load("a.xtir"), odd)


def test_traces(odd, tmp_path):
    sch = Schedule(module(odd))
    (loop,) = sch.get_loops(sch.get_sblock(odd["block"], odd["f"]))
    sch.annotate(sch.split(loop, [None, 2])[0], odd["key"], odd["key"])
    sch.cache_read(sch.get_sblock(odd["block"], odd["f"]), odd["A"], "local")
    from_json = Schedule(module(odd))
    Trace.apply_json_to_schedule(json.loads(json.dumps(sch.trace.as_json())), from_json)
    assert from_json.mod.script() == sch.mod.script()
    from_python = Schedule(module(odd))
    names = {"s_tir": xtir.s_tir}
    exec(str(sch.trace), names)
    names["apply_trace"](from_python)
    assert from_python.mod.script() == sch.mod.script()
    (tmp_path / "in.mlir").write_text(str(module(odd).op))
    (tmp_path / "größe.mlir").write_text(sch.trace.as_script())
    assert (
        opt.main(["in.mlir", "-p", 'apply-schedule{script="größe.mlir"}', "-t", "tvmscript", "-o", "o"]) == 0
    )
    assert (tmp_path / "o").read_text().strip() == sch.mod.script().strip()


def test_a_model(odd, capsys):
    x, y = (helper.make_tensor_value_info(odd[role], onnx.TensorProto.FLOAT, [odd["n"]]) for role in "AB")
    nodes = [
        helper.make_node("Mul", [odd["A"], odd["key"]], [odd["tmp"]], odd["block"]),
        helper.make_node("Relu", [odd["tmp"]], [odd["B"]], odd["v"]),
    ]
    graph = helper.make_graph(
        nodes, odd["f"], [x], [y], [numpy_helper.from_array(np.float32([4]), odd["key"])]
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), "模型.onnx")
    np.savez("x.npz", X)
    assert cli.main(["compile", "模型.onnx"]) == 0
    assert opt.main(["模型.onnx", "-o", "模型.mlir"]) == 0
    assert opt.main(["模型.onnx", "-o", "模型.py", "-t", "tvmscript"]) == 0
    for file in ["模型.onnx", "模型.onnx", "模型.xtir", "模型.mlir"]:
        status = cli.main(["run", file, "--inputs", "x.npz", "--output", "y.npz"])
        if "\0" in odd["B"]:
            assert status == 1 and "cannot hold the name" in capsys.readouterr().err
        else:
            np.testing.assert_array_equal(np.load("y.npz")[odd["B"]], X * 4)
    assert cli.main(["run", "模型.py", "--check"]) == 0
    assert cli.main(["run", "模型.onnx", "--profile", "--size", f"{odd['n']}=3"]) == 0
    assert cli.main(["explain", "模型.onnx", "--html", "模型.html"]) == 0


def test_a_database(odd):
    mod = module(odd)
    (task,) = ms.extract_tasks(mod, "llvm", sizes={odd["n"]: 64})
    sch = Schedule(task.mod)
    sch.annotate(sch.get_sblock(odd["block"]), odd["key"], odd["key"])
    database = ms.Database("größe?#%41.db")
    record = TuningRecord("rules", steps=sch.trace.as_json(), relative=0.5, bound=0.6)
    database.add(database.add_task(task, 1.0), record)
    assert xtir.ir.structural_equal(ms.Database("größe?#%41.db").query_ir_module(mod), sch.mod)


@pytest.mark.parametrize("file", ["矩阵.py", os.fsdecode(b"gr\xf6\xdfe.py")], ids=ascii)
def test_file_names_in_any_locale(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    source = '@T.prim_func\ndef 名(Ä: T.Buffer((4,), "int32")):\n    Ä[Ä[0]] = 1\n'
    (tmp_path / file).write_bytes(source.encode())
    assert cli.main(["compile", file]) == 0
    assert cli.main(["compile", file, "--target", "opencl"]) == 0
    assert cli.main(["explain", file]) == 0
    assert opt.main([file, "-t", "tvmscript"]) == 0
    assert "Ä[Ä[0]]".encode() in sys.stdout.buffer.getvalue()


def test_half_a_character_is_refused():
    with pytest.raises(xtir.ScriptError, match="3:15: this string has a surrogate"):
        from_source('@T.prim_func\ndef f():\n    assert 1, "\\ud83d"')
