"""Runs the `RUN:` lines of the .mlir and .py files under test/, except in the folders of `config.excludes`."""

import atexit
import os
import shlex
import subprocess
import sys
import tempfile

import lit.formats

config = globals()["config"]
config.name = "xtir"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".py"]
config.excludes = [
    "library_check",
    "lit.cfg.py",
    "python",
    "arm",
    "fuzz",
    "model_check",
    "preload",
    "tvm_check",
    "upstream_check",
    "Inputs",
]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.test_source_root, "..", "build", "lit")
config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
config.environment["XTIR_TRACEBACK"] = "1"
config.environment["XTIR_CACHE_DIR"] = ""

# Cases are separated by `// -----`. Each is executed before and after each pass. A refusal or a changed
# result is printed in place of the case's output, so every case needs a CHECK line of its own.
config.substitutions.append(("%opt", "xtir-opt %s --split-input-file --print-diagnostics --check-results"))

# These two commands are forked from one process, so that no RUN line waits for imports.
preload = os.path.join(config.test_source_root, "preload")
folder = tempfile.TemporaryDirectory()
address = os.path.join(folder.name, "socket")
server = subprocess.Popen(
    [sys.executable, os.path.join(preload, "server.py"), address],
    env=config.environment,
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
)
atexit.register(folder.cleanup)
atexit.register(server.terminate)
if not server.stdout.readline():
    globals()["lit_config"].fatal("test/preload/server.py did not start")
client = shlex.join([sys.executable, "-IS", os.path.join(preload, "client.py"), address])
config.real_commands = list(config.substitutions)
for command in ("xtir-opt", "filecheck"):
    config.substitutions.append((rf"(?<!\S){command}(?!\S)", f"{client} {command}"))
