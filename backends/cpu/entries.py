"""Generates the entry of a function, which docs/abi.md describes.

An entry is the start of every call: it checks the descriptors, solves the sizes, allocates the results, and
launches the plan of a Relax function or the one kernel of a PrimFunc. It follows the `Signature`, which finds
the same faults in Python and words them.
"""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects import llvm
from xdsl.dialects.builtin import DenseArrayBase, UnitAttr, i1, i8, i32, i64
from xdsl.ir import Block, SSAValue

from xtir.backends.llvm import abi, arithmetic
from xtir.backends.llvm.abi import CallField, Outcome
from xtir.backends.llvm.code import POINTER, Code
from xtir.backends.runtime.binary import Export
from xtir.dialects.index import Atom, Expr, Var, const
from xtir.dialects.signature import CalleeOperand, Leaf, Signature
from xtir.dialects.signature.leaves import LARGEST_SIZE
from xtir.dialects.support import dlpack, dtypes

_WITH_OVERFLOW = llvm.LLVMStructType.from_type_list([i64, i1])


class _EntryBuilder:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.code = Code([POINTER, POINTER, i64, POINTER])
        self.call, self.arguments, self.count, self.results = self.code.prologue.args
        self.sizes: dict[Var, SSAValue] = {}
        self.data: dict[CalleeOperand, SSAValue] = {}
        self.values: dict[Expr, SSAValue] = {}
        self.on_failure = self._exit(Outcome.REFUSED)

    def _exit(self, outcome: Outcome) -> Block:
        """A block that ends the call with no results."""
        code = self.code
        resumed = code.block
        block = code.block = code.new_block()
        if self.signature.results:
            code.call("xtir_delete_results", [self.results, code.constant(len(self.signature.results))], None)
        code.leave(code.constant(outcome.value))
        code.block = resumed
        return block

    def _require(self, condition: SSAValue) -> None:
        passed = self.code.new_block()
        self.code.branch(condition, passed, self.on_failure)
        self.code.block = passed

    def _set(self, field: CallField, value: SSAValue) -> None:
        self.code.store(value, self.code.offset(self.call, i64, field.value))

    def _blame(self, number: int) -> None:
        self._set(CallField.DETAIL, self.code.constant(number))

    def _checked(self, name: str, lhs: SSAValue, rhs: SSAValue) -> SSAValue:
        """A size that wrapped could pass for that of a smaller array."""
        code = self.code
        pair = code.intrinsic(f"{name}.with.overflow.i64", [lhs, rhs], _WITH_OVERFLOW)
        overflow = code.op(llvm.ExtractValueOp, [pair], i1, position=DenseArrayBase.from_list(i64, [1]))
        self._require(code.compare("eq", overflow, 0))
        return code.op(llvm.ExtractValueOp, [pair], i64, position=DenseArrayBase.from_list(i64, [0]))

    def _atom(self, atom: Atom) -> SSAValue:
        if isinstance(atom, Var):
            return self.sizes[atom]
        lhs = self._evaluate(atom.lhs)
        rhs = self._evaluate(atom.rhs)
        if atom.kind == "floordiv":
            return arithmetic.divide(self.code, "floordivsi", lhs, rhs, safe=False)
        if atom.kind == "mod":
            return arithmetic.divide(self.code, "floormod", lhs, rhs, safe=False)
        return self.code.intrinsic(f"s{atom.kind}.i64", [lhs, rhs], i64)

    def _evaluate(self, expr: Expr) -> SSAValue:
        if expr.atom is not None:
            return self._atom(expr.atom)
        if expr not in self.values:
            total = self.code.constant(expr.offset)
            for monomial, coefficient in expr.terms.items():
                term = self.code.constant(coefficient)
                for atom in monomial:
                    term = self._checked("smul", term, self._atom(atom))
                total = self._checked("sadd", total, term)
            self.values[expr] = total
        return self.values[expr]

    def _words(self, pointer: SSAValue, count: int) -> list[SSAValue]:
        return [self.code.load(self.code.offset(pointer, i64, number), i64) for number in range(count)]

    def _stack_words(self, values: list[SSAValue]) -> SSAValue:
        pointer = self.code.stack(max(len(values), 1), element=i64, alignment=8)
        for number, value in enumerate(values):
            self.code.store(value, self.code.offset(pointer, i64, number))
        return pointer

    def _scalar(self, number: int) -> SSAValue:
        """Its bits, or its value if it is an integer, in 64 bits."""
        code = self.code
        dtype = self.signature.leaves[number].dtype
        bits = code.load(
            self.data[CalleeOperand("argument", number)], dtypes.DTYPES[f"int{dtype.bytes * 8}"].value
        )
        if dtype is dtypes.BOOL:
            bits = code.compare("ne", bits, 0)
        return code.convert("sext" if dtype.kind == "int" else "zext", bits, i64)

    def _unpack(self, number: int, leaf: Leaf) -> list[SSAValue]:
        """Check an argument by itself, and give the numbers that its `dims` must equal."""
        code = self.code
        self._blame(number)
        descriptor = code.offset(self.arguments, i8, number * abi.DESCRIPTOR_BYTES)
        rank = len(_descriptor_shape(leaf))
        form = [code.constant(dlpack.code_of(leaf.dtype), i32), code.constant(rank, i32)]
        self._require(code.compare("ne", code.call("xtir_has_form", [descriptor, *form], i64), 0))
        data = self.data[CalleeOperand("argument", number)] = code.call("xtir_data", [descriptor], POINTER)
        extents = self._words(code.load(code.offset(descriptor, i8, abi.SHAPE_OFFSET), POINTER), rank)
        if leaf.kind == "tensor":
            return extents
        if leaf.kind == "scalar":
            return [self._scalar(number) for _ in leaf.dims]
        if leaf.kind == "shape":
            self._require(code.compare("eq", extents[0], len(leaf.dims)))
        values = self._words(data, len(leaf.dims))
        for value in values:
            self._require(code.compare("ule", value, LARGEST_SIZE))
        return values

    def _solve(self, found: list[list[SSAValue]]) -> None:
        code = self.code
        for size, number, axis, stride, rest in self.signature.solutions:
            value = found[number][axis]
            if stride != 1 or rest != 0:
                self._blame(number)
                value = self._checked("ssub", value, self._evaluate(rest))
                value = arithmetic.divide(code, "floordivsi", value, code.constant(stride), safe=False)
                value = code.intrinsic("smax.i64", [value, code.constant(0)], i64)
            self.sizes[size] = value

    def check_arguments(self) -> None:
        code = self.code
        leaves = self.signature.leaves
        for number in range(len(self.signature.results)):
            code.store(code.constant(0), code.offset(self.results, i64, number))
        self._blame(-1)
        self._require(code.compare("eq", self.count, len(leaves)))
        found = [self._unpack(number, leaf) for number, leaf in enumerate(leaves)]
        self._solve(found)
        for number, leaf in enumerate(leaves):
            self._blame(number)
            for dim, value in zip(leaf.dims, found[number]):
                if (expected := self._evaluate(dim)) is not value:
                    self._require(code.compare("eq", value, expected))
        for number in self.signature.written:
            self._blame(number)
            overlaps = code.call("xtir_overlaps", [self.arguments, self.count, code.constant(number)], i64)
            self._require(code.compare("eq", overlaps, 0))

    def allocate_results(self) -> None:
        code = self.code
        self.on_failure = self._exit(Outcome.NO_RESULT)
        for number, leaf in enumerate(self.signature.results):
            if leaf.is_open:
                self.data[CalleeOperand("result", number)] = code.offset(self.results, i64, number)
                continue
            self._blame(number)
            shape = [self._evaluate(extent) for extent in _descriptor_shape(leaf)]
            borrowed = code.op(llvm.ZeroOp, [], POINTER)
            if leaf.source is not None:
                borrowed = self.data[CalleeOperand("argument", leaf.source)]
            form = [code.constant(dlpack.code_of(leaf.dtype), i32), code.constant(len(shape), i32)]
            result = code.call("xtir_new_result", [*form, self._stack_words(shape), borrowed], POINTER)
            code.store(result, code.offset(self.results, i64, number))
            self._require(code.is_not_null(result))
            data = code.load(code.offset(result, i8, abi.RESULT_DATA_OFFSET), POINTER)
            self.data[CalleeOperand("result", number)] = data
            if not leaf.is_tensor:
                for place, dim in enumerate(leaf.dims):
                    code.store(self._evaluate(dim), code.offset(data, i64, place))

    def _operand(self, operand: CalleeOperand) -> SSAValue:
        if operand.kind == "size":
            return self.sizes[self.signature.sizes[operand.number]]
        if operand.kind == "argument" and not self.signature.leaves[operand.number].is_tensor:
            return self._scalar(operand.number)
        return self.data[operand]

    def launch(self, callee: str) -> None:
        code = self.code
        self.on_failure = self._exit(Outcome.FAILED)
        self._set(CallField.LAUNCH, code.constant(0))
        self._set(CallField.DEPTH, code.constant(0))
        slots = [self._operand(operand) for operand in self.signature.operands]
        is_plan = self.signature.result is not None
        if is_plan:
            slots.insert(0, self.call)
        status = code.call(callee, [self._stack_words(slots)], i64)
        self._set(CallField.DETAIL, status)
        self._require(code.compare("eq", status, 0))
        code.leave(code.constant(Outcome.DONE.value))


def _descriptor_shape(leaf: Leaf) -> tuple[Expr, ...]:
    if leaf.kind == "tensor":
        return leaf.dims
    if leaf.kind == "shape":
        return (const(len(leaf.dims)),)
    return ()


def _entry_function(name: str, export: Export) -> llvm.FuncOp:
    """Optimizing it would gain only nanoseconds."""
    entry = _EntryBuilder(export.signature)
    entry.check_arguments()
    entry.allocate_results()
    entry.launch(export.callee)
    return llvm.FuncOp(
        abi.entry_symbol(name),
        llvm.LLVMFunctionType(entry.code.prologue.arg_types, i64),
        llvm.LinkageAttr("external"),
        body=entry.code.finish(),
        other_props={"no_inline": UnitAttr(), "optimize_none": UnitAttr()},
    )


def entry_functions(exports: Mapping[str, Export]) -> list[llvm.FuncOp]:
    return [_entry_function(name, export) for name, export in exports.items()]
