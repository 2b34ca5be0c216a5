"""What the Python tests share."""

import os
from importlib import import_module
from importlib.util import find_spec

import pytest

import xtir
from xtir.dialects.executor.samples import copies, mismatch, sample_arguments
from xtir.script import from_source

EVERYTHING = bool(os.environ.get("XTIR_TEST_ALL"))
slow = pytest.mark.skipif(not EVERYTHING, reason="it is slow; `make test-all` runs it")


def sample(cases, most):
    """At most so many cases, evenly spaced. `make test-all` runs them all."""
    cases = list(cases)
    return cases if EVERYTHING else cases[:: -(-len(cases) // most)]


def optional_module(name):
    """The test is skipped if the package is missing, and fails if it is broken."""
    if find_spec(name) is None:
        pytest.skip(f"{name} is not installed", allow_module_level=True)
    return import_module(name)


def parse(text):
    """The function `main` of some TVMScript, which may be indented."""
    return xtir.IRModule.from_expr(from_source(text))["main"]


def assert_compiles_right(original, scheduled=None, *, sizes=None, whole=True, **options):
    """Compile `scheduled`, or else `original`, and compare it with the reference executor on `original`."""
    arguments = sample_arguments(original.op, sizes=sizes, whole=whole)
    expected, found = copies(arguments), copies(arguments)
    xtir.execute(original, *expected)
    xtir.compile(scheduled or original, **options)["main"](*found)
    assert mismatch(original.op, expected, found) is None
