"""Gives xtir's output for a folder of kernels to upstream's `mlir-opt`, and runs what upstream makes of it.

Each kernel is scheduled by the default rules, and exported twice: as `scf` and `vector`, and as `llvm`.
"""

import argparse
import ctypes
import io
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

import xtir
from xtir.backends.cpu.convert import ConvertTirxToLLVM
from xtir.dialects.core.parsing import default_context
from xtir.dialects.executor.samples import copies, mismatch, sample_arguments
from xtir.passes.pipeline import LowerSTir
from xtir.passes.upstream.convert_tirx_to_scf import ConvertTirxToSCF
from xtir.schedule.dlight.apply import ApplyTargetRules
from xtir.tools.formats import UpstreamFormat
from xtir.tools.sources import read_module

TO_LLVM = (
    "--convert-math-to-llvm --convert-math-to-libm --convert-vector-to-scf --convert-scf-to-cf --arith-expand "
    "--expand-strided-metadata --convert-vector-to-llvm --convert-to-llvm --reconcile-unrealized-casts"
).split()


def tool(command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise xtir.XtirError(f"{Path(command[0]).name} refuses it: {done.stderr[:600]}")
    return done.stdout


def exported(module):
    UpstreamFormat().emit(default_context(), module, text := io.StringIO())
    return text.getvalue()


def call(text, func, arguments):
    """Compile upstream's LLVM text. It passes a memref as two pointers, an offset, the sizes and the strides."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1
    )
    with llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine) as engine:
        engine.finalize_object()
        words = []
        for parameter, value in zip(func.params, arguments):
            if parameter.shape is None:
                words.append(np.ctypeslib.as_ctypes_type(parameter.dtype.numpy)(value))
            else:
                strides = [stride // value.itemsize for stride in value.strides]
                words += map(
                    ctypes.c_int64, [value.ctypes.data, value.ctypes.data, 0, *value.shape, *strides]
                )
        ctypes.CFUNCTYPE(None, *map(type, words))(engine.get_function_address("main"))(*words)


def check_function(func, opt, translate, arguments=None):
    with xtir.target.Target("llvm"):
        mod = ApplyTargetRules()(xtir.IRModule({"main": func}))
        lowered = LowerSTir()(mod)
        ConvertTirxToLLVM().apply(default_context(), module := lowered.op)
        tool([translate, "--mlir-to-llvmir"], tool([opt], exported(module)))
        ConvertTirxToSCF().apply(default_context(), module := lowered.op)
        texts = [exported(mod.op), str(module)]
        arguments = arguments or sample_arguments(func.op)
        xtir.compile(mod)["main"](*(expected := copies(arguments)))
    for text in texts:
        call(
            tool([translate, "--mlir-to-llvmir"], tool([opt, *TO_LLVM], text)),
            func,
            found := copies(arguments),
        )
        if (wrong := mismatch(func.op, expected, found)) is not None:
            raise xtir.XtirError(f"upstream's code differs from xtir's: {wrong}")


def check_file(path, opt, translate):
    for library in Path(opt).resolve().parents[1].glob("lib/libmlir_float16_utils.so*"):
        llvm.load_library_permanently(str(library))  # conversions that the CPU may lack
    try:
        for func in read_module(str(path)).prim_funcs.values():
            check_function(func, opt, translate)
    except xtir.XtirError as error:
        return f"{path}: {error}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with .py or .mlir files, at any depth")
    parser.add_argument("--bin", help="the folder of mlir-opt and mlir-translate; default: the PATH")
    options = parser.parse_args()
    opt, translate = (shutil.which(name, path=options.bin or None) for name in ("mlir-opt", "mlir-translate"))
    files = sorted(file for suffix in ("py", "mlir") for file in options.folder.rglob(f"*.{suffix}"))
    if opt is None or translate is None or not files:
        parser.error("it needs mlir-opt, mlir-translate and a folder of kernels")
    with ProcessPoolExecutor() as pool:
        failures = list(filter(None, pool.map(partial(check_file, opt=opt, translate=translate), files)))
    print(*failures, f"{len(files)} files, {len(failures)} failures", sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
