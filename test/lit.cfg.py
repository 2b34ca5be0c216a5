"""Runs the `RUN:` lines of the .mlir and .py files under test/, except those in python/, arm/, fuzz/ and upstream_check/."""

import os
import sys

import lit.formats

config = globals()["config"]
config.name = "xtir"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".py"]
config.excludes = ["lit.cfg.py", "python", "arm", "fuzz", "upstream_check", "Inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.test_source_root, "..", "build", "lit")
config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
config.environment["XTIR_TRACEBACK"] = "1"
config.environment["XTIR_CACHE_DIR"] = ""

# Cases are separated by `// -----`. Each is executed before and after each pass. A refusal or a changed
# result is printed in place of the case's output, so every case needs a CHECK line of its own.
config.substitutions.append(("%opt", "xtir-opt %s --split-input-file --verify-diagnostics --check-results"))
