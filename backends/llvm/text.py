"""Prints the `llvm` dialect as LLVM's own text. An op that is not in the table is an error."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from xdsl.dialects import llvm
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    FloatAttr,
    IntAttr,
    IntegerAttr,
    IntegerType,
    UnitAttr,
    VectorType,
    f16,
    f32,
    f64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.backends.llvm.nvvm_text import intrinsic_of
from xtir.dialects import llvmx, nvvm, scalar
from xtir.dialects.dtypes import ALIGNMENT
from xtir.dialects.errors import XtirError

_FLOATS: dict[Attribute, str] = {f16: "half", f32: "float", f64: "double"}

_FUNCTION_MARKS = {"no_inline": "noinline", "optimize_none": "optnone"}


@cache
def _type(type: Attribute) -> str:
    match type:
        case IntegerType():
            return f"i{type.width.data}"
        case VectorType():
            return f"<{type.get_shape()[0]} x {_type(type.element_type)}>"
        case llvmx.PointersType():
            return f"<{type.data} x ptr>"
        case llvm.LLVMPointerType():
            space = type.addr_space
            return f"ptr addrspace({space.data})" if isinstance(space, IntAttr) else "ptr"
        case llvm.LLVMStructType():
            return f"{{{', '.join(map(_type, type.types))}}}"
        case llvm.LLVMVoidType():
            return "void"
    if type not in _FLOATS:
        raise XtirError(f"the type {type} has no LLVM text")
    return _FLOATS[type]


def symbol(name: str) -> str:
    """A global's name, quoted so that any text is safe in it."""
    data = name.encode(errors="backslashreplace")
    return '@"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data) + '"'


def _literal(op: llvm.ConstantOp) -> str:
    value = op.value
    if isinstance(value, IntegerAttr):
        return str(int(value.value.data))  # the parser gives a bool for `true`
    if not isinstance(value, FloatAttr):
        raise XtirError(f"the constant {value} has no LLVM text", op)
    return "0x" + struct.pack(">d", value.value.data).hex()


def _marks(attributes: Any, number: int) -> str:
    entries = {} if attributes is None else attributes.data[number].data
    return "".join(
        f" {key.removeprefix('llvm.')}" + (f" {v.value.data}" if isinstance(v, IntegerAttr) else "")
        for key, v in entries.items()
    )


class _Function:
    def __init__(self, op: llvm.FuncOp, intrinsics: dict[str, str]) -> None:
        self.op, self.intrinsics = op, intrinsics
        self.names: dict[SSAValue | Block, str] = {}
        self.incoming: dict[Block, list[tuple[Block, Sequence[SSAValue]]]] = {}

    def name(self, value: SSAValue | Block) -> str:
        if (name := self.names.get(value)) is None:
            owner = None if isinstance(value, Block) else value.owner
            inline = _INLINE.get(type(owner))
            if isinstance(owner, llvm.AddressOfOp) and owner.result.type == nvvm.SHARED:
                shared = symbol(owner.global_name.string_value())
                self.intrinsics[shared] = f"{shared} = external addrspace(3) global [0 x i8], align 128"
            name = self.names[value] = f"%v{len(self.names)}" if inline is None else inline(owner)
        return name

    def typed(self, *values: SSAValue) -> str:
        return ", ".join([f"{_type(value.type)} {self.name(value)}" for value in values])

    def text(self) -> str:
        op, signature = self.op, self.op.function_type
        head = f"{_marks(op.res_attrs, 0)} {_type(signature.output)} {symbol(op.sym_name.data)}"
        if (entry := op.body.first_block) is None:
            return f"declare{head}({', '.join(map(_type, signature.inputs))}) nounwind"
        for block in op.body.blocks:
            if isinstance(last := block.last_op, llvm.BrOp):
                self.incoming.setdefault(last.successor, []).append((block, last.operands))
        arguments = [f"{_type(a.type)}{_marks(op.arg_attrs, a.index)} {self.name(a)}" for a in entry.args]
        marks = " ".join(
            ["nounwind", *(text for key, text in _FUNCTION_MARKS.items() if key in op.properties)]
        )
        if isinstance(threads := op.attributes.get(nvvm.MOST_THREADS), DenseArrayBase):
            marks += f' "nvvm.maxntid"="{next(iter(threads.iter_values()))}"'
        if isinstance(blocks := op.attributes.get(nvvm.FEWEST_BLOCKS), IntegerAttr):
            marks += f' "nvvm.minctasm"="{blocks.value.data}"'
        head = " ptx_kernel" * (nvvm.KERNEL in op.attributes) + head
        lines = [f"define {op.linkage.linkage.data}{head}({', '.join(arguments)}) {marks} {{"]
        for block in op.body.blocks:
            lines.append(f"{self.name(block)[1:]}:")
            for argument in () if block is entry else block.args:
                sources = (
                    f"[{self.name(values[argument.index])}, {self.name(b)}]"
                    for b, values in self.incoming[block]
                )
                lines.append(f"  {self.name(argument)} = phi {_type(argument.type)} {', '.join(sources)}")
            lines += [self.instruction(inner) for inner in block.ops if type(inner) not in _INLINE]
        return "\n".join([*lines, "}"])

    def instruction(self, op: Operation) -> str:
        if (spell := _INSTRUCTIONS.get(type(op))) is None:
            raise XtirError(f"{op.name} has no LLVM text", op)
        return f"  {self.name(op.results[0])} = {spell(self, op)}" if op.results else f"  {spell(self, op)}"

    def binary(self, op: Operation) -> str:
        fast, wrap = op.properties.get("fastmathFlags"), op.properties.get("overflowFlags")
        flags = (
            "".join(f" {flag.value}" for flag in sorted(fast.data))
            if isinstance(fast, llvm.FastMathAttr)
            else ""
        )
        flags += " nsw" if isinstance(wrap, IntegerAttr) and wrap.value.data & 1 else ""
        return f"{op.name[5:]}{flags} {self.typed(op.operands[0])}, {self.name(op.operands[1])}"

    def plain(self, op: Operation) -> str:
        return f"{op.name.partition('.')[2]} {self.typed(*op.operands)}"

    def convert(self, op: Operation) -> str:
        name = op.instruction.data if isinstance(op, llvmx.ConvertOp) else op.name[5:]
        return f"{name} {self.typed(op.operands[0])} to {_type(op.results[0].type)}"

    def compare(self, op: Any) -> str:
        name, predicates = ("fcmp", "arith.cmpf") if isinstance(op, llvmx.FCmpOp) else ("icmp", "arith.cmpi")
        predicate = scalar.PREDICATES[predicates][op.predicate.value.data]
        return f"{name} {predicate} {self.typed(op.lhs)}, {self.name(op.rhs)}"

    def call(self, op: Any) -> str:
        result = _type(op.results[0].type) if op.results else "void"
        if isinstance(op, llvm.CallIntrinsicOp):
            callee = symbol(op.intrin.data)
            self.intrinsics[callee] = f"declare {result} {callee}({', '.join(map(_type, op.operand_types))})"
        else:
            callee = symbol(op.callee.string_value())
        fast = op.properties.get("fastmathFlags")
        flags = (
            "".join(f" {flag.value}" for flag in sorted(fast.data))
            if isinstance(fast, llvm.FastMathAttr)
            else ""
        )
        return f"call{flags} {result} {callee}({self.typed(*op.operands)})"

    def gpu_intrinsic(self, op: Operation) -> str:
        name, numbers = intrinsic_of(op)
        callee, result = symbol(f"llvm.nvvm.{name}"), _type(op.results[0].type) if op.results else "void"
        types = [*map(_type, op.operand_types), *["i32"] * len(numbers)]
        self.intrinsics[callee] = f"declare {result} {callee}({', '.join(types)})"
        arguments = [*map(self.typed, op.operands), *(f"i32 {n}" for n in numbers)]
        return f"call {result} {callee}({', '.join(arguments)})"

    def element_pointer(self, op: Any) -> str:
        constant = "" if len(op.operands) > 1 else f", i64 {next(iter(op.rawConstantIndices.iter_values()))}"
        return f"getelementptr {_type(op.elem_type)}, {self.typed(*op.operands)}{constant}"

    def shuffle(self, op: llvm.ShuffleVectorOp) -> str:
        return f"shufflevector {self.typed(*op.operands)}, {_picks(op.mask)}"

    def conditional_branch(self, op: llvm.CondBrOp) -> str:
        if len(op.operands) > 1:
            raise XtirError("a conditional branch with arguments has no LLVM text", op)
        return f"br {self.typed(op.operands[0])}, " + ", ".join(
            f"label {self.name(block)}" for block in op.successors
        )


@cache
def _picks(mask: Any) -> str:
    picks = [f"i32 {pick}" for pick in mask.iter_values()]
    return f"<{len(picks)} x i32> <{', '.join(picks)}>"


def _aligned(op: Any) -> str:
    if (ordering := op.properties.get("ordering")) is not None and ordering.value.data:
        raise XtirError("an atomic access has no LLVM text", op)
    return "" if op.alignment is None else f", align {op.alignment.value.data}"


_INLINE: dict[Any, Callable[[Any], str]] = {
    llvm.ConstantOp: _literal,
    llvm.UndefOp: lambda op: "undef",
    llvm.ZeroOp: lambda op: "zeroinitializer",
    llvm.AddressOfOp: lambda op: symbol(op.global_name.string_value()),
}
_INSTRUCTIONS: dict[Any, Callable[[_Function, Any], str]] = {
    **dict.fromkeys(
        (llvm.AddOp, llvm.SubOp, llvm.MulOp, llvm.SDivOp, llvm.UDivOp, llvm.SRemOp, llvm.URemOp),
        _Function.binary,
    ),
    **dict.fromkeys(
        (llvm.AndOp, llvm.OrOp, llvm.XOrOp, llvm.ShlOp, llvm.LShrOp, llvm.AShrOp), _Function.binary
    ),
    **dict.fromkeys((llvm.FAddOp, llvm.FSubOp, llvm.FMulOp, llvm.FDivOp), _Function.binary),
    **dict.fromkeys(
        (llvm.FNegOp, llvmx.SelectOp, llvm.InsertElementOp, llvmx.ExtractElementOp), _Function.plain
    ),
    **dict.fromkeys((llvmx.ConvertOp, llvm.BitcastOp, llvm.PtrToIntOp), _Function.convert),
    **dict.fromkeys((llvm.ICmpOp, llvmx.FCmpOp), _Function.compare),
    **dict.fromkeys((llvm.CallOp, llvm.CallIntrinsicOp), _Function.call),
    **dict.fromkeys((llvm.GEPOp, llvmx.GetElementPtrOp), _Function.element_pointer),
    llvm.ShuffleVectorOp: _Function.shuffle,
    llvm.CondBrOp: _Function.conditional_branch,
    llvm.BrOp: lambda f, op: f"br label {f.name(op.successor)}",
    llvm.ReturnOp: lambda f, op: f"ret {f.typed(*op.operands) or 'void'}",
    llvm.AllocaOp: lambda f, op: f"alloca {_type(op.elem_type)}, {f.typed(op.size)}{_aligned(op)}",
    llvm.LoadOp: lambda f, op: (
        f"load {_type(op.results[0].type)}, {f.typed(op.ptr)}{_aligned(op)}"
        + ", !invariant.load !{}" * ("invariant" in op.attributes)
    ),
    llvm.StoreOp: lambda f, op: (
        f"store {'volatile ' * ('volatile_' in op.properties)}{f.typed(*op.operands)}{_aligned(op)}"
    ),
    llvm.ExtractValueOp: lambda f, op: f"{f.plain(op)}, {next(iter(op.position.iter_values()))}",
    **dict.fromkeys(nvvm.NVVM.operations, _Function.gpu_intrinsic),
}


def _declaration(name: str, user: Operation) -> llvm.FuncOp:
    linkage = llvm.LinkageAttr("external")
    if isinstance(user, llvm.AddressOfOp):  # a timer's counters; the linker asks for no more than a symbol
        return llvm.FuncOp(name, llvm.LLVMFunctionType([]), linkage)
    properties: dict[str, Attribute | None] = {}
    if name == "xtir_acquire":
        fresh = DictionaryAttr({"llvm.noalias": UnitAttr(), "llvm.align": IntegerAttr(ALIGNMENT, 64)})
        properties["res_attrs"] = ArrayAttr([fresh])
    type = llvm.LLVMFunctionType(user.operand_types, next(iter(user.result_types), None))
    return llvm.FuncOp(name, type, linkage, other_props=properties)


def _symbol_used_by(op: Operation) -> str | None:
    if isinstance(op, llvm.CallOp) and op.callee is not None:
        return op.callee.string_value()
    if isinstance(op, llvm.AddressOfOp) and op.result.type == llvm.LLVMPointerType():
        return op.global_name.string_value()
    return None


def declarations(functions: Sequence[llvm.FuncOp]) -> list[llvm.FuncOp]:
    """Those of the symbols that `functions` use and do not define."""
    known = {function.sym_name.data for function in functions}
    found: list[llvm.FuncOp] = []
    for function in functions:
        for block in function.body.blocks:
            for op in block.ops:
                name = _symbol_used_by(op)
                if name is not None and name not in known:
                    known.add(name)
                    found.append(_declaration(name, op))
    return found


def llvm_text(functions: Sequence[llvm.FuncOp]) -> str:
    intrinsics: dict[str, str] = {}
    bodies = [_Function(function, intrinsics).text() for function in functions]
    return "\n\n".join([*bodies, *intrinsics.values()]) + "\n"
