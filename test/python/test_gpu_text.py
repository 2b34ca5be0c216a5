"""Lowered GPU text of version 1, where the ops of `gpux` are calls, still computes the same."""

from pathlib import Path

import numpy as np
import pytest
from gpu_support import compile_gpu
from xdsl.parser import Parser

import xtir
from xtir.dialects.core.parsing import default_context, parse_mlir

DATA = Path(__file__).with_name("data")


def by_xdsl(text):
    return Parser(default_context(), text).parse_module()


def whole_numbers(shape, dtype):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("read", [parse_mlir, by_xdsl])
def test_tensor_cores_in_the_custom_syntax(read):
    module = read((DATA / "version1_tensor_cores.mlir").read_text())
    assert "tirx.call" not in str(module)
    a = whole_numbers((32, 160), "float16")
    b = whole_numbers((160, 32), "float16")
    executable = compile_gpu(xtir.IRModule.from_op(module))
    executable["main"](a, b, c := np.empty((32, 32), "float32"))
    assert (c == a.astype("float32") @ b.astype("float32")).all()
    assert all(
        name in executable.inspect_source() for name in ("mma.sync", "ldmatrix", "cp.async.wait_group")
    )


@pytest.mark.parametrize("read", [parse_mlir, by_xdsl])
def test_shuffles_in_the_generic_syntax(read):
    mod = xtir.IRModule.from_op(read((DATA / "version1_row_sums.mlir").read_text()))
    rows = whole_numbers((2, 256), "float32")
    for run in (compile_gpu(mod)["main"], lambda *arrays: xtir.execute(mod, *arrays)):
        run(rows, sums := np.zeros(2, "float32"))
        assert (sums == rows.sum(1)).all()


def test_xdsls_own_parser_reads_names_that_are_not_ascii():
    text = 'func.func @main(%c: i1) { stir.block "größe" { tirx.assert %c, "zu groß" } func.return }'
    printed = str(parse_mlir(text))
    assert printed.isascii() and str(by_xdsl(printed)) == printed
