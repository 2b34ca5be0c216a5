"""Has TVM write the programs of `check.py`: a folder for each kernel, with its text at each stage and its values."""

import shutil
import sys
from pathlib import Path

import llm
import numpy as np
import operators
import rules
import tvm
from cases import CPU, as_main

SOURCES = {"operators": operators.CASES, "llm": llm.CASES, "rules": rules.CASES}
PACKED = "tirx.MakePackedAPI"
"""From this pass on a function has the C signature of TVM's run time, and takes no arrays."""


@tvm.instrument.pass_instrument
class Recorder:
    """Keeps the text after each pass that changes it."""

    def __init__(self, stages):
        self.stages = stages
        self.is_packed = False

    def run_after_pass(self, mod, info):
        self.is_packed |= info.name == PACKED
        if not self.is_packed and (text := mod.script()) != self.stages[-1][1]:
            self.stages.append((info.name.rpartition(".")[2], text))


def stages_of(case):
    """The name of each pass, with its result. The first is the kernel as it is given."""
    func = as_main(case.func)
    mod = tvm.tirx.transform.BindTarget(case.target.with_host(CPU))(tvm.IRModule({"main": func}))
    stages = [("given", mod.script())]
    with case.target, tvm.transform.PassContext(instruments=[Recorder(stages)], config=case.config):
        try:
            tvm.s_tir.pipeline.default_s_tir_pipeline()[0](mod)
        except tvm.error.InternalError as error:
            print(f"  its own pipeline stops after {stages[-1][0]}: {error}", file=sys.stderr)
    return [("given", func.script()), *stages[1:]]


def write(case, folder):
    """The folder appears when it is whole."""
    draft = folder.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    for number, (name, text) in enumerate(stages_of(case)):
        (draft / f"{number:02}-{name}.py").write_text(text)
    (draft / "target").write_text(case.target.kind.name)
    np.savez(draft / "arguments.npz", *case.arguments)
    np.savez(draft / "expected.npz", *case.expected)
    draft.rename(folder)


def main(root):
    for source, cases in SOURCES.items():
        for name, make in cases.items():
            if not (root / source / name).exists():
                print(f"TVM generates {source}/{name}", file=sys.stderr)
                write(make(), root / source / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
