"""Reads the file that a command is given, in whichever language it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from xtir.backends.runtime.artifact import MAGIC
from xtir.backends.runtime.library import elf
from xtir.compiler import target_for
from xtir.dialects.core.parsing import default_context, parse_mlir
from xtir.dialects.kernels import function
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.files import read_text, suffix_of
from xtir.dialects.support.target import Target
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.script import from_source

_LANGUAGES = (".py", ".mlir", ".onnx", ".pt2")


def is_artifact(path: str) -> bool:
    if suffix_of(path) in (*_LANGUAGES, ".xtir"):
        return suffix_of(path) == ".xtir"

    if not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)).startswith((MAGIC, elf.MAGIC, elf.ARCHIVE_MAGIC))


def read_exported(path: str, sizes: Mapping[str, int]) -> IRModule:
    if find_spec("torch") is None:
        raise XtirError(f'{path} needs PyTorch to be read; pip install "xtir[torch]"')
    from xtir.importers.torch.exported import import_file

    return import_file(path, sizes)


def read_module(path: str, wanted: str | None = None, sizes: Mapping[str, int] | None = None) -> IRModule:
    """A lone function is `main`, unless `wanted` names it. `sizes` fixes the symbolic sizes of a model."""
    suffix = suffix_of(path)
    if suffix == ".onnx":
        from xtir.importers.onnx.model import import_model

        return import_model(path, sizes=sizes or {})
    if suffix == ".pt2":
        return read_exported(path, sizes or {})
    text = read_text(path)
    if suffix == ".mlir":
        module = parse_mlir(text, path)
        function.verify_op(module)
        if any(op.dialect_name() in ("linalg", "memref", "tensor") for op in module.walk()):
            from xtir.passes.upstream.convert_linalg_to_stir import ConvertLinalgToSTir

            ConvertLinalgToSTir().apply(default_context(), module)
        return IRModule.from_op(module)
    if suffix != ".py":
        raise XtirError(f"cannot tell the language of {path}; its name must end in .py, .mlir, .onnx or .pt2")
    found = from_source(text, filename=path)
    if isinstance(found, IRModule) or wanted in (None, "main"):
        return IRModule.of(found)
    return IRModule({found.name: found})


def choose_function(names: Sequence[str], wanted: str | None, path: str) -> str:
    """`wanted`, or else the only function, or else `main`."""
    if not names:
        raise XtirError(f"{path} has no function")
    if wanted is not None:
        if wanted not in names:
            hint = did_you_mean(wanted, names) or f"; it has {', '.join(names)}"
            raise XtirError(f"{path} has no function {wanted!r}{hint}")
        return wanted
    if len(names) == 1:
        return names[0]
    if "main" not in names:
        raise XtirError(f"{path} has several functions; choose one with --function: {', '.join(names)}")
    return "main"


def read_kernel(path: str, wanted: str | None, target: str | None) -> tuple[str, PrimFunc]:
    """A PrimFunc of the file, or a kernel that its Relax functions are lowered to."""
    mod = read_module(path, wanted)
    if mod.has_graphs and wanted not in mod.prim_funcs:
        from xtir.passes.graph_pipeline import LowerRelax

        with target_for(mod, target):
            mod = LowerRelax()(mod)
    name = choose_function(list(mod.prim_funcs), wanted, path)
    return name, mod[name]


def read_script(path: str) -> ModuleOp:
    if suffix_of(path) != ".mlir":
        raise XtirError(f"--schedule takes default, none or a transform script (.mlir), not {path!r}")
    script = parse_mlir(read_text(path), path)
    function.verify_op(script)
    return script


def scripted(mod: IRModule, target: str | None, schedule: str) -> tuple[IRModule, Target, str | None]:
    """The module after any script of `--schedule`; its target; and the schedule that is left to apply."""
    with target_for(mod, target) as machine:
        if schedule in ("default", "none"):
            return mod, machine, schedule
        from xtir.schedule.core.interpreter import apply_script

        return apply_script(mod, read_script(schedule)), machine, None
