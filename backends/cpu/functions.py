"""The LLVM functions that one kernel or plan becomes on a CPU.

A function `f` becomes `i64 @xtir.kernel.f(ptr slots)`. Each argument, symbolic sizes included, has a slot of
8 bytes, in the order of the function's block arguments. The result is 0, or else a failure: its number from 1
in the low 16 bits, and the offending index above them. The attribute `xtir.failures` describes each failure.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr, UnitAttr, i8, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from xtir.backends.cpu.polling import OpCounts
from xtir.backends.llvm.abi import FAILURES, symbol_for
from xtir.backends.llvm.code import POINTER, Code
from xtir.backends.llvm.conversion import Conversion
from xtir.dialects.support import dtypes

SLOT_BYTES = 8
_DISTINCT = DictionaryAttr({"llvm.noalias": UnitAttr()})
_UNMARKED = DictionaryAttr({})


def slot_offsets(types: Sequence[Attribute]) -> list[int]:
    """The byte offset of each value, and then the total size. A vector has a slot for each lane."""
    offsets = [0]
    for type in types:
        offsets.append(offsets[-1] + SLOT_BYTES * max(dtypes.lanes(type), 1))
    return offsets


class CpuConversion(Conversion):
    def __init__(self, source: FuncOp) -> None:
        super().__init__(source)
        self.symbol = symbol_for(source.sym_name.data)
        self.counts = OpCounts(self.analysis)
        self.functions: list[llvm.FuncOp] = []

    def define_body(self, name: str, code: Code, is_inlined: bool = True) -> llvm.FuncOp:
        """A function that takes its arguments one by one. No two of its pointers overlap.

        Left to itself, LLVM would optimize it, inline it, and optimize it again.
        """
        types = code.prologue.arg_types
        marks = ArrayAttr([_DISTINCT if type == POINTER else _UNMARKED for type in types])
        function = llvm.FuncOp(
            f"xtir.body.{name}",
            llvm.LLVMFunctionType(types, i64),
            body=code.finish(),
            other_props={"arg_attrs": marks},
        )
        if is_inlined:
            function.passthrough = ArrayAttr([StringAttr("alwaysinline")])
        else:
            function.no_inline = UnitAttr()
        self.functions.append(function)
        return function

    def define_unpacker(self, name: str, body: llvm.FuncOp, direct: int, linkage: str) -> llvm.FuncOp:
        """A function that calls `body` with the contents of slots, and then with `direct` integers."""
        types = body.function_type.inputs.data
        packed = types[: len(types) - direct]
        code = Code([POINTER, *[i64] * direct])
        slots, *passed = code.prologue.args
        loaded = [
            code.load(code.offset(slots, i8, at), type) for type, at in zip(packed, slot_offsets(packed))
        ]
        code.leave(code.call(body.sym_name.data, [*loaded, *passed], i64))
        function = llvm.FuncOp(
            name,
            llvm.LLVMFunctionType(code.prologue.arg_types, i64),
            llvm.LinkageAttr(linkage),
            body=code.finish(),
        )
        self.functions.append(function)
        return function

    def finish(self, code: Code, is_optimized: bool) -> list[llvm.FuncOp]:
        """All the functions, given the code of the source's own block. The last is the one to launch."""
        body = self.define_body(self.symbol, code, is_inlined=is_optimized)
        launched = self.define_unpacker(self.symbol, body, direct=0, linkage="external")
        if not is_optimized:
            body.optimize_none = UnitAttr()
            launched.no_inline = UnitAttr()
            launched.optimize_none = UnitAttr()
        launched.attributes[FAILURES] = ArrayAttr(self.failures)
        return self.functions
