import os

from skips import pytest_make_collect_report, pytest_runtest_makereport  # noqa: F401

from xtir.tools.process import collect_rarely

collect_rarely()
# Tests compile for themselves, and leave nothing in the user's cache. Those of the cache give it a folder.
os.environ["XTIR_CACHE_DIR"] = ""
# pytest keeps every core busy already. test_driver.py has the workers.
os.environ["XTIR_COMPILE_JOBS"] = "1"
