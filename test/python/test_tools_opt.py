"""`xtir-opt` on bad flags, bad files and damaged text. What it prints is tested in test/tools/."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from xtir.passes.tirx.unroll_loop import UnrollLoop
from xtir.tools import opt
from xtir.tools.universe import get_all_passes

SOURCE = str(Path(__file__).parents[1] / "tools/Inputs/row_sums.py")
ROUNDS = int(os.environ.get("XTIR_FUZZ_ROUNDS", "150"))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        try:
            status = opt.main(arguments)
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    return call


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "unrol-loop"], "unknown pass 'unrol-loop'; did you mean unroll-loop?"),
        (["-p", "cse{"], "pass-pipeline:1:5"),
        (["-p", "cse{depth=1}"], "bad options for the pass cse"),
        (["-p", "compact-buffer-allocation{is-strict=3}"], "bad options for the pass compact-buffer"),
        (["-p", "convert-tirx-to-llvm"], "run lower-s-tir first"),
        (["-p", "lower-s-tir,convert-tirx-to-llvm", "-t", "tvmscript"], "llvm.func cannot be printed"),
        (["-t", "wgsl"], "invalid choice: 'wgsl'"),
        (["-t", "llvm{speed=1}"], '["speed"] not found'),
        (["-t", 'asm{target="tpu"}'], "unknown target kind"),
        (["-f", "c"], "invalid choice: 'c'"),
        (["-f", "py{a=1}"], "-f takes mlir or py"),
        (["-f", "mlir"], "row_sums.py:1:"),
        (["--shrink"], "does not support"),
        (["--fast"], "unrecognized arguments"),
        (["-o", "absent/out.mlir"], "cannot write absent/out.mlir"),
        (["-o", "."], "cannot write ."),
    ],
)
def test_bad_flags(command, arguments, message):
    status, printed = command(SOURCE, *arguments)
    assert status in (1, 2) and message in printed
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.mlir", None, "cannot read a.mlir: No such file"),
        (".", None, "cannot read .: Is a directory"),
        ("a.mlir", b"func\xff", "byte 4 is not UTF-8"),
        ("a.mlir", b"\0", "a.mlir:1:1"),
        ("a.mlir", b'"' + b"a" * 100, "before closing string literal"),
        ("a.py", b"\0", "null bytes"),
        ("a.py", b"", "there is no @T.prim_func"),
        ("a.mlir", b"builtin.module {" * 2000, "nested too deeply"),
        ("a.mlir", b"func.func @f() { return } func.func @f() { return }", "Redefinition"),
        ("a.mlir", b"%a = arith.constant 1 : i32", "arith.constant cannot be printed"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_files(command, name, data, message):
    if data is not None:
        Path(name).write_bytes(data)
    status, printed = command(name, "-t", "llvm")
    assert status == 1 and message in printed


def test_output_replaces_a_linked_file_and_keeps_its_mode(command):
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    assert command(SOURCE, "-o", "link") == (0, "")
    assert "func.func @main" in Path("real").read_text()
    assert Path("real").stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir()) == ["link", "real"]


def test_a_fault_is_no_refusal_and_no_traceback(command, monkeypatch):
    monkeypatch.delenv("XTIR_TRACEBACK", raising=False)
    monkeypatch.setattr(UnrollLoop, "run", lambda *_: 1 // 0)
    status, printed = command(SOURCE, "-p", "unroll-loop", "--print-diagnostics")
    assert status == 70 and printed.startswith("error: internal error: ZeroDivisionError")


def test_check_results_notices_a_wrong_pass(command, monkeypatch):
    monkeypatch.setattr(UnrollLoop, "run", lambda _, function: function.body.block.last_op.prev_op.detach())
    status, printed = command(SOURCE, "-p", "unroll-loop", "--check-results")
    assert status == 1 and "unroll-loop changed the result of main: B[" in printed


@pytest.mark.parametrize("name", get_all_passes())
def test_passes_load_under_their_names(name):
    assert get_all_passes()[name]().name == name


@pytest.mark.parametrize("form", ["py", "mlir", "generic", "lowered"])
def test_damaged_text_is_compiled_or_refused(command, form):
    options = {"generic": ["--print-op-generic"], "lowered": ["-p", "lower-s-tir"]}.get(form, [])
    text = Path(SOURCE).read_text() if form == "py" else command(SOURCE, *options)[1]
    file, tokens = Path("a.py" if form == "py" else "a.mlir"), re.findall(r"[%@]?[\w.]+|\s+|.", text)
    words = [n for n, token in enumerate(tokens) if not token.isspace()]
    generator, refused = random.Random(0), 0
    for _ in range(ROUNDS // 5 if form == "lowered" else ROUNDS):
        at = generator.choice(words)
        alike = [tokens[n] for n in words if tokens[n][0] == tokens[at][0]]
        new = generator.choice(
            ["", "0", "-1", "9" * 20, tokens[generator.choice(words)], *alike[:: len(alike) // 4 + 1]]
        )
        rest = tokens[at + 1 :] if generator.random() < 0.9 else []
        file.write_text("".join([*tokens[:at], new, *rest]))
        status, printed = command(str(file), "-t", "llvm")
        assert status == 0 or (status == 1 and "error: " in printed), f"{printed}\n{file.read_text()}"
        refused += status
    assert refused > 0


@pytest.mark.parametrize("language", ["py", "mlir"])
def test_start_up_loads_neither_numpy_nor_llvm(command, language):
    Path("a.mlir").write_text(command(SOURCE)[1])
    code = "import sys; from xtir.tools.opt import main; assert main() == 0; print(*sys.modules)"
    arguments = [SOURCE if language == "py" else "a.mlir", "-p", "lower-init-block", "-o", "b.mlir"]
    loaded = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).split()
    assert "xtir.dialects.stir" in loaded
    assert not {"numpy", "llvmlite", "xtir.schedule", "xtir.backends"} & set(loaded)
