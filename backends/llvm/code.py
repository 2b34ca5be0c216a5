"""Appends ops of the `llvm` dialect to a function under construction."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

from xdsl.dialects import arith, llvm
from xdsl.dialects.builtin import (
    UNKNOWN_LOC,
    AnyFloat,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    LocationAttr,
    bf16,
    i1,
    i8,
    i16,
    i32,
    i64,
)
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation

from xtir.dialects import llvmx
from xtir.dialects.core.nodes import append_new, new_op
from xtir.dialects.kernels import scalar
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.control import string

POINTER = llvm.LLVMPointerType()
_BINARY = {op.name.removeprefix("llvm."): op for op in llvm.LLVM.operations if issubclass(op, IRDLOperation)}
_CONTRACT = llvm.FastMathAttr([FastMathFlag.ALLOW_CONTRACT])
_ANY_ZERO = llvm.FastMathAttr([FastMathFlag.NO_SIGNED_ZEROS])
_NO_SIGNED_WRAP = IntegerAttr(1, i32)
_LARGEST_INLINE_OFFSET = 1 << 30


@cache
def llvm_type(type: Attribute) -> Attribute:
    """The type that holds a value. A bfloat16 is held as its bits, since few CPUs compute with it."""
    element = dtypes.element(type)
    held = i16 if element == bf16 else dtypes.of(element).value
    return dtypes.vector(held, dtypes.lanes(type))


@cache
def mangled(type: Attribute) -> str:
    """A type as it appears in the name of an intrinsic."""
    if isinstance(type, llvmx.PointersType):
        return f"v{type.data}p0"
    if type == POINTER:
        return "p0"
    if lanes := dtypes.lanes(type):
        return f"v{lanes}{dtypes.element(type)}"
    return str(type)


@cache
def _defaults(kind: type[IRDLOperation]) -> dict[str, Attribute]:
    definitions = kind.get_irdl_definition().properties.items()
    return {key: p.default_value for key, p in definitions if p.default_value is not None}


@cache
def integer(value: int, type: Attribute = i64) -> Attribute:
    assert isinstance(type, IntegerType)
    return IntegerAttr(value, type, truncate_bits=True)


@cache
def _words(values: tuple[int, ...]) -> Attribute:
    return DenseArrayBase.from_list(i32, values)


class Code:
    """`prologue` dominates everything, and holds the constants and the stack allocations."""

    def __init__(self, argument_types: Sequence[Attribute]) -> None:
        self.prologue = Block(arg_types=argument_types)
        self.region = Region(self.prologue)
        self.first = self.block = self.new_block()
        self.location: LocationAttr = UNKNOWN_LOC
        self.library = ""
        """What comes before the names of C's mathematical functions."""
        self._constants: dict[Hashable, SSAValue] = {}

    def finish(self) -> Region:
        self.prologue.add_op(llvm.BrOp(self.first))
        return self.region

    def new_block(self, *argument_types: Attribute) -> Block:
        block = Block(arg_types=argument_types)
        self.region.add_block(block)
        return block

    def add(self, op: Operation) -> Any:
        """Gives the result, if the op has one."""
        op.location = self.location
        append_new(self.block, op)
        return op.results[0] if op.results else None

    def op(
        self,
        kind: type[IRDLOperation],
        operands: Sequence[SSAValue],
        result: Attribute | None,
        /,
        **properties: Attribute,
    ) -> Any:
        results = () if result is None else (result,)
        return self.add(new_op(kind, operands, results, _defaults(kind) | properties))

    def _hoisted(self, key: Hashable, build: Callable[[], SSAValue]) -> SSAValue:
        if key not in self._constants:
            block = self.block
            self.block = self.prologue
            self._constants[key] = build()
            self.block = block
        return self._constants[key]

    def constant(self, value: float, type: Attribute = i64) -> SSAValue:
        def build() -> SSAValue:
            if lanes := dtypes.lanes(type):
                return self.splat(self.constant(value, dtypes.element(type)), lanes)
            if isinstance(type, AnyFloat):
                return self.op(llvm.ConstantOp, (), type, value=FloatAttr(value, type))
            return self.op(llvm.ConstantOp, (), type, value=integer(int(value), type))

        return self._hoisted((repr(value), type), build)

    def lane_numbers(self, type: Attribute) -> SSAValue:
        return self._hoisted(("lanes", type), lambda: self.intrinsic(f"stepvector.{mangled(type)}", (), type))

    def undefined(self, type: Attribute) -> SSAValue:
        return self._hoisted(("undefined", type), lambda: self.op(llvm.UndefOp, (), type))

    def stack(
        self, size: int, *, cleared: bool = False, element: Attribute = i8, alignment: int = 64
    ) -> SSAValue:
        def build() -> SSAValue:
            pointer = self.add(llvm.AllocaOp(self.constant(size), element, alignment))
            if cleared:
                operands = pointer, self.constant(0, i8), self.constant(size), self.constant(0, i1)
                self.intrinsic("memset.p0.i64", operands, None)
            return pointer

        return self._hoisted(object(), build)

    def variable(self, initial: int) -> SSAValue:
        """The address of an integer that has this value when the function starts."""

        def build() -> SSAValue:
            pointer = self.stack(1, element=i64, alignment=8)
            self.store(self.constant(initial), pointer)
            return pointer

        return self._hoisted(object(), build)

    def _like(self, lhs: SSAValue, rhs: SSAValue | float) -> SSAValue:
        return rhs if isinstance(rhs, SSAValue) else self.constant(rhs, lhs.type)

    def binary(self, name: str, lhs: SSAValue, rhs: SSAValue | float, *, exact: bool = False) -> SSAValue:
        """An instruction such as "add". `exact` promises that an integer result does not wrap."""
        flags: dict[str, Attribute] = {}
        if name in ("fadd", "fsub", "fmul") and dtypes.of(lhs.type).bits > 16:
            flags["fastmathFlags"] = _CONTRACT
        elif exact:
            flags["overflowFlags"] = _NO_SIGNED_WRAP
        return self.op(_BINARY[name], (lhs, self._like(lhs, rhs)), lhs.type, **flags)

    def compare(self, predicate: str, lhs: SSAValue, rhs: SSAValue | float) -> SSAValue:
        operands = lhs, self._like(lhs, rhs)
        result = dtypes.vector(i1, dtypes.lanes(lhs.type))
        if dtypes.of(lhs.type).is_float:
            number = scalar.PREDICATES[arith.CmpfOp.name].index(predicate)
            return self.op(llvmx.FCmpOp, operands, result, predicate=integer(number))
        number = scalar.PREDICATES[arith.CmpiOp.name].index(predicate)
        return self.op(llvm.ICmpOp, operands, result, predicate=integer(number))

    def is_not_null(self, pointer: SSAValue) -> SSAValue:
        return self.compare("ne", self.op(llvm.PtrToIntOp, [pointer], i64), 0)

    def clamp(self, value: SSAValue, limit: int) -> SSAValue:
        """The 64-bit integer from `-limit` to `limit` that is nearest to `value`."""
        capped = self.intrinsic("smin.i64", [value, self.constant(limit)], i64)
        return self.intrinsic("smax.i64", [capped, self.constant(-limit)], i64)

    def select(self, condition: SSAValue, if_true: SSAValue, if_false: SSAValue) -> SSAValue:
        return self.op(llvmx.SelectOp, (condition, if_true, if_false), if_true.type)

    def convert(self, instruction: str, value: SSAValue, element: Attribute) -> SSAValue:
        type = dtypes.vector(element, dtypes.lanes(value.type))
        if type == value.type:
            return value
        if instruction == "bitcast":
            return self.op(llvm.BitcastOp, (value,), type)
        return self.op(llvmx.ConvertOp, (value,), type, instruction=string(instruction))

    def resize(self, value: SSAValue, element: Attribute) -> SSAValue:
        """Sign-extend or truncate an integer."""
        is_wider = dtypes.of(element).bits > dtypes.of(value.type).bits
        return self.convert("sext" if is_wider else "trunc", value, element)

    def insert(self, vector: SSAValue, value: SSAValue, lane: int) -> SSAValue:
        return self.op(llvm.InsertElementOp, (vector, value, self.constant(lane, i32)), vector.type)

    def extract(self, vector: SSAValue, lane: int) -> SSAValue:
        return self.op(
            llvmx.ExtractElementOp, (vector, self.constant(lane, i32)), dtypes.element(vector.type)
        )

    def shuffle(self, lhs: SSAValue, rhs: SSAValue, picks: Sequence[int]) -> SSAValue:
        return self.op(
            llvm.ShuffleVectorOp, (lhs, rhs), dtypes.vector(lhs.type, len(picks)), mask=_words(tuple(picks))
        )

    def splat(self, value: SSAValue, lanes: int) -> SSAValue:
        if dtypes.lanes(value.type) == lanes:
            return value

        def build() -> SSAValue:
            undefined = self.undefined(dtypes.vector(value.type, lanes))
            return self.shuffle(self.insert(undefined, value, 0), undefined, [0] * lanes)

        if isinstance(value.owner, llvm.ConstantOp):
            return self._hoisted((value, lanes), build)
        return build()

    def offset(self, pointer: SSAValue, element: Attribute, count: SSAValue | int) -> SSAValue:
        if isinstance(count, int) and abs(count) >= _LARGEST_INLINE_OFFSET:
            count = self.constant(count)
        if isinstance(count, SSAValue):
            operands = [pointer, count]
            inline = llvm.GEP_USE_SSA_VAL
        elif count:
            operands = [pointer]
            inline = count
        else:
            return pointer
        return self.op(
            llvm.GEPOp,
            operands,
            pointer.type,
            elem_type=element,
            noWrapFlags=integer(0, i32),
            rawConstantIndices=_words((inline,)),
        )

    # Arrays may start at any address, and LLVM finds the alignment of our own allocations by itself.
    def load(self, pointer: SSAValue, type: Attribute) -> SSAValue:
        return self.op(llvm.LoadOp, (pointer,), type, alignment=integer(1), ordering=integer(0))

    def store(self, value: SSAValue, pointer: SSAValue) -> None:
        self.op(llvm.StoreOp, (value, pointer), None, alignment=integer(1))

    def intrinsic(
        self, name: str, operands: Sequence[SSAValue], result: Attribute | None, any_zero: bool = False
    ) -> Any:
        """With `any_zero`, the sign of a zero result does not matter."""
        properties: dict[str, Attribute] = {
            "intrin": string(f"llvm.{name}"),
            "op_bundle_sizes": _words(()),
            "operandSegmentSizes": _words((len(operands), 0)),
        }
        if any_zero:
            properties["fastmathFlags"] = _ANY_ZERO
        return self.op(llvm.CallIntrinsicOp, operands, result, **properties)

    def call(self, name: str, operands: Sequence[SSAValue], result: Attribute | None) -> Any:
        return self.add(llvm.CallOp(name, *operands, return_type=result))

    def jump(self, target: Block, *arguments: SSAValue) -> None:
        self.add(llvm.BrOp(target, *arguments))

    def branch(self, condition: SSAValue, if_true: Block, if_false: Block) -> None:
        self.add(llvm.CondBrOp(condition, if_true, [], if_false, []))

    def leave(self, status: SSAValue) -> None:
        self.add(llvm.ReturnOp(status))
