"""A plugin that fails a test which is skipped for any reason but those listed here."""

import re

import pytest

EXPECTED = [
    # The machine
    r"this CPU lacks .+",
    r"this CPU has no optional feature",
    r"this machine will not reserve 4\.4 GB of address space",
    r"the stored file has code for x86-64 Linux",
    r"it relies on the order in which Linux hands out pages",
    r"threads are counted in /proc",
    r"it needs a GPU",
    r"this machine has a GPU",
    r"this GPU lacks .+",
    r"the real driver is in the process",
    r"it tests the GPU executor's own checks",
    r"the device has no float16",
    # What `make test` cannot or does not install
    r"(torch|expecttest|tvm|triton) is not installed",
    r"there is no OpenCL device; install pocl-opencl-icd",
    r"there is no C compiler to build a library with",
    r"(ptxas|nvcc) is not here",
    r"the Hugging Face hub cannot be reached, and its cache lacks .+",
    # The case
    r"it is slow; `make test-all` runs it",
    r"only xtir has T\.masked_load\(place, mask\) and T\.vector_reduce",
]


def _fail_unless_expected(report):
    if not report.skipped:
        return
    reason = report.longrepr[2].removeprefix("Skipped: ")
    if not any(re.fullmatch(pattern, reason) for pattern in EXPECTED):
        report.outcome = "failed"
        report.longrepr = f"skipped for a reason that test/python/skips.py does not list: {reason}"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    report = yield
    _fail_unless_expected(report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    report = yield
    _fail_unless_expected(report)
    return report
