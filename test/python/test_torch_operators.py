"""A sample of PyTorch's own operator samples. `make check-torch-ops` runs them all."""

import pytest
from support import optional_module, sample

optional_module("torch")
optional_module("expecttest")
from torch_cases import cases_of, core_operators, describe, verdicts

LEFT_TO_PYTORCH = {"_fft_c2r", "_fft_r2c", "as_strided", "native_dropout", "rand", "randn", "randperm"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", sample(core_operators(), 10))
def test_operator(name):
    cases = cases_of(name, most=3)
    allowed = ("pass", "fallback") if name in LEFT_TO_PYTORCH else ("pass",)
    assert cases
    for case, (verdict, reason) in zip(cases, verdicts(cases)):
        assert verdict in allowed, f"{describe(case)}: {reason}"
