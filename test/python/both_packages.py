"""Runs a test under xtir, and under TVM where that is installed, so that TVM checks what the test expects."""

from importlib import import_module

import numpy as np
import pytest
from support import optional_module

import xtir


class Package:
    """`package.relax`, `package.nn` and so on, from xtir or from TVM."""

    HOMES = {
        "nn": "relax.frontend.nn",
        "op": "relax.frontend.nn.op",
        "spec": "relax.frontend.nn.spec",
        "dpl": "relax.dpl",
        "functor": "relax.expr_functor",
        "topi": "topi",
        "te": "te",
        "relax": "relax",
    }

    def __init__(self, name):
        self.root = optional_module(name)
        self.is_xtir = name == "xtir"

    def __getattr__(self, name):
        if name in self.HOMES:
            return import_module(f"{self.root.__name__}.{self.HOMES[name]}")
        return getattr(self.root, name)

    def parse(self, text):
        script = import_module(f"{self.root.__name__}.script")
        return script.from_source(text, {"I": script.ir, "R": script.relax, "T": script.tirx})

    def given(self, value):
        if isinstance(value, list | tuple):
            return [self.given(item) for item in value]
        return self.runtime.tensor(value) if isinstance(value, np.ndarray) else value

    def machine(self, mod):
        return self.relax.VirtualMachine(self.compile(mod, "llvm"), self.cpu())

    def run(self, mod, *arguments):
        """The result of `main` in plain arrays. xtir's comes from its executor, which is quicker."""
        if self.is_xtir:
            return plain(xtir.execute(mod, *arguments))
        return plain(self.machine(mod)["main"](*self.given(arguments)))


def plain(result):
    if isinstance(result, np.ndarray):
        return np.asarray(result)
    return result.numpy() if hasattr(result, "numpy") else [plain(item) for item in result]


def assert_same(found, wanted, tolerance=1e-4):
    """Arrays of one shape and dtype, or lists of those."""
    if isinstance(wanted, list | tuple):
        assert len(found) == len(wanted)
        for pair in zip(found, wanted):
            assert_same(*pair, tolerance)
    else:
        np.testing.assert_allclose(found, np.asarray(wanted), rtol=tolerance, atol=tolerance, strict=True)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


@pytest.fixture(params=["xtir", "tvm"])
def tvm(request):
    return Package(request.param)
