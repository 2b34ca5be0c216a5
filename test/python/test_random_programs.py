"""Compiled random loop nests give the reference executor's results."""

import pytest
from random_programs import check


@pytest.mark.parametrize("seed", range(1000, 1040))
def test_random_program(seed):
    check(seed)
