"""Prints the `llvm` dialect as LLVM's own text. An op that is not in the table is an error."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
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
    StringAttr,
    UnitAttr,
    VectorType,
    bf16,
    f16,
    f32,
    f64,
)
from xdsl.ir import Attribute, Block, BlockArgument, Operation, SSAValue

from xtir.backends.llvm.debug_text import DebugText
from xtir.backends.llvm.nvvm_text import inline_ptx_of, intrinsic_of
from xtir.dialects import llvmx, nvvm
from xtir.dialects.kernels import scalar
from xtir.dialects.support.dtypes import ALIGNMENT
from xtir.dialects.support.errors import XtirError

_FLOATS: dict[Attribute, str] = {bf16: "bfloat", f16: "half", f32: "float", f64: "double"}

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
            if isinstance(type.addr_space, IntAttr):
                return f"ptr addrspace({type.addr_space.data})"
            return "ptr"
        case llvm.LLVMStructType():
            return f"{{{', '.join(map(_type, type.types))}}}"
        case llvm.LLVMVoidType():
            return "void"
    if type not in _FLOATS:
        raise XtirError(f"the type {type} has no LLVM text")
    return _FLOATS[type]


def _escaped(byte: int) -> str:
    if 32 <= byte < 127 and byte not in b'"\\':
        return chr(byte)
    return f"\\{byte:02X}"


def _quoted(text: str) -> str:
    return '"' + "".join(map(_escaped, text.encode(errors="backslashreplace"))) + '"'


def symbol(name: str) -> str:
    """A global's name, quoted so that any text is safe in it."""
    return f"@{_quoted(name)}"


def _literal(op: llvm.ConstantOp) -> str:
    value = op.value
    if isinstance(value, IntegerAttr):
        return str(int(value.value.data))  # the parser gives a bool for `true`
    if not isinstance(value, FloatAttr):
        raise XtirError(f"the constant {value} has no LLVM text", op)
    return "0x" + struct.pack(">d", value.value.data).hex()


def _marks(attributes: ArrayAttr[DictionaryAttr] | None, number: int) -> str:
    """Those of an argument or a result."""
    if attributes is None:
        return ""
    text = ""
    for key, value in attributes.data[number].data.items():
        text += f" {key.removeprefix('llvm.')}" if key.startswith("llvm.") else f" {_quoted(key)}"
        if isinstance(value, IntegerAttr):
            text += f" {value.value.data}"
        elif isinstance(value, llvm.LLVMArrayType):
            text += f"([{value.size.data} x {_type(value.type)}])"
    return text


def _function_marks(op: llvm.FuncOp) -> str:
    given = op.attributes | op.properties  # xDSL's custom syntax reads these properties as attributes
    marks = ["nounwind", *(text for key, text in _FUNCTION_MARKS.items() if key in given)]
    if (
        isinstance(passed := given.get("passthrough"), ArrayAttr)
        and StringAttr("alwaysinline") in passed.data
    ):
        marks.append("alwaysinline")
    if isinstance(threads := op.attributes.get(nvvm.MOST_THREADS), DenseArrayBase):
        marks.append(f'"nvvm.maxntid"="{next(iter(threads.iter_values()))}"')
    if isinstance(blocks := op.attributes.get(nvvm.FEWEST_BLOCKS), IntegerAttr):
        marks.append(f'"nvvm.minctasm"="{blocks.value.data}"')
    return " ".join(marks)


def _flags(op: Operation) -> str:
    text = ""
    if isinstance(fast := op.properties.get("fastmathFlags"), llvm.FastMathAttr):
        text += "".join(f" {flag.value}" for flag in sorted(fast.data))
    if isinstance(wrap := op.properties.get("overflowFlags"), IntegerAttr) and wrap.value.data & 1:
        text += " nsw"
    return text


def _result_type(op: Operation) -> str:
    return _type(op.results[0].type) if op.results else "void"


def _mnemonic(op: Operation) -> str:
    return op.name.partition(".")[2]


class _FunctionText:
    """`declared` collects the declarations of the intrinsics and the globals that the function uses."""

    def __init__(self, op: llvm.FuncOp, declared: dict[str, str], debug: DebugText) -> None:
        self.op = op
        self.declared = declared
        self.debug = debug if nvvm.KERNEL in op.attributes else None
        """Only a GPU's kernels keep their source positions."""
        self.names: dict[SSAValue | Block, str] = {}

    def name(self, value: SSAValue | Block) -> str:
        name = self.names.get(value)
        if name is None:
            name = self.names[value] = self._new_name(value)
        return name

    def _new_name(self, value: SSAValue | Block) -> str:
        if isinstance(value, Block) or type(value.owner) not in _INLINE:
            return f"%v{len(self.names)}"
        text = _INLINE[type(value.owner)](value.owner)
        if isinstance(value.owner, llvm.AddressOfOp) and value.type == nvvm.SHARED:
            self.declared[text] = (
                f"{text} = external addrspace(3) global [0 x i8], align {nvvm.SHARED_BASE_ALIGNMENT}"
            )
        return text

    def typed(self, *values: SSAValue) -> str:
        return ", ".join([f"{_type(value.type)} {self.name(value)}" for value in values])

    def text(self) -> str:
        op = self.op
        head = f"{_marks(op.res_attrs, 0)} {_type(op.function_type.output)} {symbol(op.sym_name.data)}"
        if (entry := op.body.first_block) is None:
            return f"declare{head}({', '.join(map(_type, op.function_type.inputs))}) nounwind"
        marks = _function_marks(op)
        if self.debug is not None:
            head = f" ptx_kernel{head}"
            marks += f" {self.debug.enter_function(op)}"
        arguments = [f"{_type(a.type)}{_marks(op.arg_attrs, a.index)} {self.name(a)}" for a in entry.args]
        lines = [f"define {op.linkage.linkage.data}{head}({', '.join(arguments)}) {marks} {{"]
        jumps: dict[Block, dict[Block, Sequence[SSAValue]]] = {}
        for block in op.body.blocks:
            if isinstance(last := block.last_op, llvm.BrOp):
                jumps.setdefault(last.successor, {})[block] = last.operands
        for block in op.body.blocks:
            lines.append(f"{self.name(block).removeprefix('%')}:")
            if block is not entry:
                lines += [self._phi(argument, jumps[block]) for argument in block.args]
            lines += [self._instruction(inner) for inner in block.ops if type(inner) not in _INLINE]
        return "\n".join([*lines, "}"])

    def _phi(self, argument: BlockArgument, jumps: Mapping[Block, Sequence[SSAValue]]) -> str:
        name = self.name(argument)
        sources = [f"[{self.name(values[argument.index])}, {self.name(b)}]" for b, values in jumps.items()]
        return f"  {name} = phi {_type(argument.type)} {', '.join(sources)}"

    def _instruction(self, op: Operation) -> str:
        if (spell := _INSTRUCTIONS.get(type(op))) is None:
            raise XtirError(f"{op.name} has no LLVM text", op)
        start = f"  {self.name(op.results[0])} = " if op.results else "  "
        if self.debug is None:
            return start + spell(self, op)
        return f"{start}{spell(self, op)}, {self.debug.attachment(op)}"

    def binary(self, op: Operation) -> str:
        return f"{_mnemonic(op)}{_flags(op)} {self.typed(op.operands[0])}, {self.name(op.operands[1])}"

    def plain(self, op: Operation) -> str:
        return f"{_mnemonic(op)} {self.typed(*op.operands)}"

    def convert(self, op: Operation) -> str:
        name = op.instruction.data if isinstance(op, llvmx.ConvertOp) else _mnemonic(op)
        return f"{name} {self.typed(op.operands[0])} to {_result_type(op)}"

    def compare(self, op: llvm.ICmpOp | llvmx.FCmpOp) -> str:
        numbered_as = "arith.cmpf" if isinstance(op, llvmx.FCmpOp) else "arith.cmpi"
        predicate = scalar.PREDICATES[numbered_as][op.predicate.value.data]
        return f"{_mnemonic(op)} {predicate} {self.typed(op.lhs)}, {self.name(op.rhs)}"

    def call(self, op: llvm.CallOp) -> str:
        if op.callee is None:
            raise XtirError("an indirect call has no LLVM text", op)
        callee = symbol(op.callee.string_value())
        return f"call{_flags(op)} {_result_type(op)} {callee}({self.typed(*op.operands)})"

    def _call_intrinsic(self, op: Operation, name: str, numbers: Sequence[int]) -> str:
        """`numbers` are 32-bit constants that follow the operands."""
        callee = symbol(name)
        types = [*map(_type, op.operand_types), *("i32" for _ in numbers)]
        self.declared[callee] = f"declare {_result_type(op)} {callee}({', '.join(types)})"
        arguments = [*map(self.typed, op.operands), *(f"i32 {number}" for number in numbers)]
        return f"call{_flags(op)} {_result_type(op)} {callee}({', '.join(arguments)})"

    def intrinsic(self, op: llvm.CallIntrinsicOp) -> str:
        return self._call_intrinsic(op, op.intrin.data, ())

    def gpu_intrinsic(self, op: Operation) -> str:
        name, numbers = intrinsic_of(op)
        return self._call_intrinsic(op, f"llvm.nvvm.{name}", numbers)

    def _assembly(self, op: Operation, text: str, constraints: str) -> str:
        callee = f"asm sideeffect {_quoted(text)}, {_quoted(constraints)}"
        return f"call {_result_type(op)} {callee}({self.typed(*op.operands)}) convergent"

    def assembly(self, op: llvm.InlineAsmOp) -> str:
        return self._assembly(op, op.asm_string.data, op.constraints.data)

    def inline_ptx(self, op: nvvm.HopperOp) -> str:
        return self._assembly(op, *inline_ptx_of(op))

    def element_pointer(self, op: llvm.GEPOp | llvmx.GetElementPtrOp) -> str:
        text = f"getelementptr {_type(op.elem_type)}, {self.typed(*op.operands)}"
        if isinstance(op, llvm.GEPOp) and len(op.operands) == 1:
            text += f", i64 {next(iter(op.rawConstantIndices.iter_values()))}"
        return text

    def load(self, op: llvm.LoadOp) -> str:
        text = f"load {_result_type(op)}, {self.typed(op.ptr)}{_aligned(op)}"
        if "invariant" in op.attributes:
            text += ", !invariant.load !{}"
        return text

    def store(self, op: llvm.StoreOp) -> str:
        name = "store volatile" if "volatile_" in op.properties else "store"
        return f"{name} {self.typed(*op.operands)}{_aligned(op)}"

    def shuffle(self, op: llvm.ShuffleVectorOp) -> str:
        return f"shufflevector {self.typed(*op.operands)}, {_picks(op.mask)}"

    def conditional_branch(self, op: llvm.CondBrOp) -> str:
        if len(op.operands) > 1:
            raise XtirError("a conditional branch with arguments has no LLVM text", op)
        if_true, if_false = op.successors
        return f"br {self.typed(op.operands[0])}, label {self.name(if_true)}, label {self.name(if_false)}"


@cache
def _picks(mask: DenseArrayBase[IntegerType]) -> str:
    picks = [f"i32 {pick}" for pick in mask.iter_values()]
    return f"<{len(picks)} x i32> <{', '.join(picks)}>"


def _aligned(op: llvm.AllocaOp | llvm.LoadOp | llvm.StoreOp) -> str:
    if isinstance(ordering := op.properties.get("ordering"), IntegerAttr) and ordering.value.data:
        raise XtirError("an atomic access has no LLVM text", op)
    return "" if op.alignment is None else f", align {op.alignment.value.data}"


_INLINE: dict[type, Callable[[Any], str]] = {
    llvm.ConstantOp: _literal,
    llvm.UndefOp: lambda op: "undef",
    llvm.ZeroOp: lambda op: "zeroinitializer",
    llvm.AddressOfOp: lambda op: symbol(op.global_name.string_value()),
}
_INSTRUCTIONS: dict[type, Callable[[_FunctionText, Any], str]] = {
    **dict.fromkeys(
        (llvm.AddOp, llvm.SubOp, llvm.MulOp, llvm.SDivOp, llvm.UDivOp, llvm.SRemOp, llvm.URemOp),
        _FunctionText.binary,
    ),
    **dict.fromkeys(
        (llvm.AndOp, llvm.OrOp, llvm.XOrOp, llvm.ShlOp, llvm.LShrOp, llvm.AShrOp), _FunctionText.binary
    ),
    **dict.fromkeys((llvm.FAddOp, llvm.FSubOp, llvm.FMulOp, llvm.FDivOp), _FunctionText.binary),
    **dict.fromkeys(
        (llvm.FNegOp, llvmx.SelectOp, llvm.InsertElementOp, llvmx.ExtractElementOp), _FunctionText.plain
    ),
    **dict.fromkeys(
        (llvmx.ConvertOp, llvm.BitcastOp, llvm.PtrToIntOp, llvm.IntToPtrOp), _FunctionText.convert
    ),
    **dict.fromkeys((llvm.ICmpOp, llvmx.FCmpOp), _FunctionText.compare),
    llvm.CallOp: _FunctionText.call,
    llvm.CallIntrinsicOp: _FunctionText.intrinsic,
    **dict.fromkeys((llvm.GEPOp, llvmx.GetElementPtrOp), _FunctionText.element_pointer),
    llvm.ShuffleVectorOp: _FunctionText.shuffle,
    llvm.CondBrOp: _FunctionText.conditional_branch,
    llvm.BrOp: lambda f, op: f"br label {f.name(op.successor)}",
    llvm.ReturnOp: lambda f, op: f"ret {f.typed(*op.operands) or 'void'}",
    llvm.AllocaOp: lambda f, op: f"alloca {_type(op.elem_type)}, {f.typed(op.size)}{_aligned(op)}",
    llvm.LoadOp: _FunctionText.load,
    llvm.StoreOp: _FunctionText.store,
    llvm.ExtractValueOp: lambda f, op: f"{f.plain(op)}, {next(iter(op.position.iter_values()))}",
    **dict.fromkeys(nvvm.NVVM.operations, _FunctionText.gpu_intrinsic),
    **{kind: _FunctionText.inline_ptx for kind in nvvm.NVVM.operations if issubclass(kind, nvvm.HopperOp)},
    llvm.InlineAsmOp: _FunctionText.assembly,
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
    declared: dict[str, str] = {}
    debug = DebugText()
    bodies = [_FunctionText(function, declared, debug).text() for function in functions]
    return "\n\n".join([*bodies, *declared.values(), *debug.definitions()]) + "\n"
