"""Compiles LLVM text in a process of its own, as LLVM aborts on what it cannot select.

usage: probe.py TRIPLE CPU FEATURES < TEXT. It prints one line of JSON, unless it is aborted.
"""

import json
import resource
import sys

import llvmlite.binding as binding


def main(triple: str, cpu: str, features: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, reloc="pic"
    )
    try:
        module = binding.parse_assembly(sys.stdin.read())
        module.triple = triple
        module.verify()
    except RuntimeError as error:
        print(json.dumps({"error": str(error)}))
        return
    declared = [function.name for function in module.functions if function.is_declaration]
    print(json.dumps({"declared": declared, "assembly": machine.emit_assembly(module)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
