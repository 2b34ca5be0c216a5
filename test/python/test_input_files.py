"""Files as people save them, files past the limits, and damaged MLIR."""

import random
import re
from pathlib import Path

import pytest

import xtir
from xtir.dialects.support import files
from xtir.script import from_source
from xtir.tools import opt

ROOT = Path(__file__).parents[2]
SCRIPT = (ROOT / "examples/matmul.py").read_text()
TEXTS = {".py": SCRIPT, ".mlir": str(xtir.IRModule.from_expr(from_source(SCRIPT)).op)}
FORMS = {
    "windows": lambda text, comment: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text, comment: text.replace("    ", "\t"),
    "comments": lambda text, comment: text.replace("\n", f"  {comment} größe 矩阵\n"),
    "no last newline": lambda text, comment: text.rstrip(),
}


def printed(path, text, capsys):
    path.write_bytes(text.encode())
    assert opt.main([str(path), "-t", "tvmscript"]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_a_file_changes_nothing(suffix, form, tmp_path, capsys):
    text = FORMS[form](TEXTS[suffix], "#" if suffix == ".py" else "//")
    expected = printed(tmp_path / f"clean{suffix}", TEXTS[suffix], capsys)
    assert printed(tmp_path / f"My Kernel{suffix.upper()}", text, capsys) == expected


def test_text_past_the_limits_is_refused(monkeypatch):
    for read in (from_source, xtir.ir.parse_mlir):
        with pytest.raises(xtir.XtirError, match="more than 1,000,000 lines"):
            read("x\n" * 1_000_001)
    monkeypatch.setattr(files, "_MOST_TEXT_BYTES", 100)
    with pytest.raises(xtir.XtirError, match="more than 1 GiB"):
        files.read_text(str(ROOT / "README.md"))


def test_an_open_string_is_refused_at_once():
    with pytest.raises(xtir.XtirError, match="1:1: End of file reached before closing string"):
        xtir.ir.parse_mlir('"' + "a" * 100)


def test_mutated_mlir_is_read_or_refused(tmp_path, capsys):
    rng, statuses = random.Random(0), set()
    texts = [
        re.sub(r"(?m)^// [A-Z].*\n", "", file.read_text()) for file in sorted(ROOT.glob("test/**/*.mlir"))
    ]
    cases = [case for text in texts for case in text.split("// -----") if 20 < len(case) < 1500]
    for _ in range(150):
        tokens = re.findall(r"[%@]?[\w.]+|\s+|.", rng.choice(cases))
        tokens[rng.randrange(len(tokens))] = rng.choice([*tokens, "", '"', "-1", "9" * 20])
        (path := tmp_path / "case.mlir").write_text("".join(tokens))
        statuses.add(status := opt.main([str(path)]))
        assert status < 2, "".join(tokens) + capsys.readouterr().err
    assert statuses == {0, 1}
