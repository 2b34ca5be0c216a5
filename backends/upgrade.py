"""Reads the older versions of the artifact format.

Version 3 has an entry and a signature for each function, where the older ones have its header as IR text.
Version 2 lists all the CPU features that the code may use, and its code polls for signals.
"""

from __future__ import annotations

from dataclasses import replace

from xdsl.dialects.func import FuncOp

from xtir.backends.cpu.entries import entry_functions
from xtir.backends.llvm.needs import Needs
from xtir.backends.llvm.program import LlvmProgram
from xtir.backends.runtime.artifact import Contents, export_to_json
from xtir.backends.runtime.binary import Binary, Export, Unit
from xtir.dialects import plan
from xtir.dialects.core.parsing import parse_attribute, parse_mlir
from xtir.dialects.kernels.signatures import kernel_signature
from xtir.dialects.signature import Signature
from xtir.dialects.signature.stored import Json
from xtir.dialects.support import cpus
from xtir.dialects.support.target import Target

_VECTOR_FEATURES = {32: "+avx2", 64: "+avx512f"}


def _needs_of_version_1(needs: Json, target: Target) -> Needs:
    """It listed what it detected of a host. Of any other CPU it had only `mattr` and a feature or two."""
    implied = [f"+{name}" for name in needs["features"]]
    if needs["vector_bytes"] in _VECTOR_FEATURES:
        implied.append(_VECTOR_FEATURES[needs["vector_bytes"]])
    mcpu = target.mcpu.removeprefix("native")
    features = cpus.features_of(needs["architecture"], mcpu, (*target.mattr, *implied))
    return Needs(architecture=needs["architecture"], system=needs["system"], features=sorted(features))


def _signature(name: str, entry: Json) -> Signature:
    if "plan" in entry:
        return plan.Header.of(parse_attribute(entry["plan"])).signature(name)
    header = parse_mlir(entry["kernel"], "<header>").body.block.first_op
    assert isinstance(header, FuncOp)
    signature = kernel_signature(header)
    leaves = [replace(leaf, written=written) for leaf, written in zip(signature.leaves, entry["written"])]
    return replace(signature, leaves=tuple(leaves))


def _kernel(stored: Json, target: Target) -> Json:
    symbol, launch, failures, first, second = stored
    fields = {"symbol": symbol, "launch": launch, "failures": failures}
    if target.kind == "opencl":
        return fields | {"texts": {"body": second}, "details": first}
    return fields | {"texts": {"text": first, "ptx": second}, "details": {}}


def upgraded(old: Contents) -> Binary:
    index = dict(old.index)
    target = Target(index["target"])
    if old.version == 1 and index["needs"]:
        index["needs"] = _needs_of_version_1(index["needs"], target)
    index["exports"] = {}
    for name, entry in index["entries"].items():
        index["exports"][name] = export_to_json(Export(_signature(name, entry), entry["symbol"]))
    if target.is_gpu:
        kernels = index["device"]["kernels"]
        index["device"]["kernels"] = {name: _kernel(kernel, target) for name, kernel in kernels.items()}
    binary = replace(old, index=index).binary()
    if not target.is_gpu:
        binary.units.append(Unit(LlvmProgram.of(entry_functions(binary.exports), target)))
    return binary
