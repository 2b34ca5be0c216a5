"""Converts host plans to the `llvm` dialect.

A plan is launched as a kernel is, with one more slot before the others. That points to the `XtirCall` of its
entry. The plans of a module share the numbers of their constants and of their failures.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects import llvm
from xdsl.dialects.builtin import i1, i8, i32, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.backends.cpu.body import CpuBody
from xtir.backends.cpu.functions import SLOT_BYTES, CpuConversion
from xtir.backends.llvm.abi import COLLECTIVE, RESULT_DATA_OFFSET, CallField, symbol_for
from xtir.backends.llvm.code import POINTER
from xtir.backends.runtime import packed
from xtir.dialects import cells, plan, relax, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ZERO
from xtir.dialects.kernels.rewriting import find, walk
from xtir.dialects.relax.recursion import DEEPEST_CALLS, TOO_DEEP
from xtir.dialects.support import dlpack
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of

_MOST_OPTIMIZED_ARGUMENTS = 128
"""LLVM takes quadratic time to schedule their moves, which is all that a plan does with them."""
_MOST_OPTIMIZED_LAUNCHES = 500
"""Optimizing more takes seconds, and saves nanoseconds on each."""


class Plans:
    """`symbols` has the symbol of each kernel that is not compiled under its own name."""

    def __init__(self, sources: Sequence[FuncOp], symbols: Mapping[str, str]) -> None:
        self.names = {source.sym_name.data for source in sources}
        self.symbols = symbols
        self.recursive = plan.recursive_plans(sources)
        self.constants: dict[relax.Array, int] = {}
        self.failures: dict[Attribute, int] = {}
        self.functions: list[llvm.FuncOp] = []
        for source in sources:
            plan.check_plan(source)
            conversion = CpuConversion(source)
            conversion.failures = self.failures
            self.functions += _PlanBody(conversion, self).finish()


class _PlanBody(CpuBody):
    def __init__(self, conversion: CpuConversion, plans: Plans) -> None:
        super().__init__(conversion, conversion.source.args, before=[POINTER])
        self.plans = plans
        self.context = self.code.prologue.args[0]
        self.stack_budget = 0  # so that deep recursion fits any thread's stack
        most = max((len(launch.operands) for launch in find(conversion.source, plan.LaunchOp)), default=0)
        self.slots = self.code.stack(SLOT_BYTES * (most + 1))

    def _field(self, field: CallField) -> SSAValue:
        return self.code.offset(self.context, i64, field.value)

    def _constant(self, array: relax.Array) -> SSAValue:
        number = self.plans.constants.setdefault(array, len(self.plans.constants))
        table = self.code.load(self._field(CallField.CONSTANTS), POINTER)
        return self.code.load(self.code.offset(table, i64, number), POINTER)

    def value(self, op: Operation) -> SSAValue:
        code = self.code
        match op:
            case plan.ViewOp():
                return self.get(op.operands[0])
            case plan.ConstantOp():
                return self._constant(op.value.data)
            case plan.PickOp():
                return code.select(*map(self.get, op.operands[:3]))
            case tirx.LoadOp():
                return self._load(op)
            case cells.CellOp():
                words = [self.hold(code.call("xtir_acquire_block", [], POINTER), op)]
                return self._stack_words(words + [code.constant(0)] * cells.rank_of(op.result))
            case cells.PlaceOp():
                return self._place(op)
            case cells.ExtentOp():
                return code.load(code.offset(self.get(op.cell), i64, 1 + op.axis.data), i64)
        return super().value(op)

    def _load(self, op: tirx.LoadOp) -> SSAValue:
        code = self.code
        if op.value.type == i1 and not op.exprs:
            return code.compare("ne", code.load(self.get(op.buffer), i8), 0)
        if op.value.type != i64 or len(op.exprs) > 1:
            raise XtirError(
                "a plan loads only conditions of no axes, and int64 sizes of one axis or none", op
            )
        return code.load(code.offset(self.get(op.buffer), i64, self.indices.value(sum(op.exprs, ZERO))), i64)

    def _stack_words(self, words: Sequence[SSAValue]) -> SSAValue:
        slots = self.code.stack(SLOT_BYTES * max(len(words), 1))
        for number, word in enumerate(words):
            self.code.store(word, self.code.offset(slots, i64, number))
        return slots

    def _place(self, op: cells.PlaceOp) -> SSAValue:
        """A cell is its block of the workspace, and then its extents. A result's is the entry's slot."""
        code = self.code
        cell = self.get(op.cell)
        extents = list(map(self.indices.value, op.shape))
        message = f"out of memory for {name_of(op.result, 'a tensor')}"
        if not isinstance(op.cell.owner, cells.CellOp):
            dtype = dlpack.code_of(buffers.dtype_of(op.result))
            form = [code.constant(dtype, i32), code.constant(len(extents), i32), self._stack_words(extents)]
            code.call("xtir_delete_results", [cell, code.constant(1)], None)
            result = code.call("xtir_new_result", [*form, code.op(llvm.ZeroOp, [], POINTER)], POINTER)
            code.store(result, cell)
            self.check(code.is_not_null(result), message, op)
            return code.load(code.offset(result, i8, RESULT_DATA_OFFSET), POINTER)
        size = self.indices.byte_count(plan.bytes_of(op.result))
        kept = code.constant(0) if op.keep is None else size
        memory = code.call("xtir_resize", [code.load(cell, POINTER), size, kept], POINTER)
        self.check(code.is_not_null(memory), message, op)
        for axis, extent in enumerate(extents):
            code.store(extent, code.offset(cell, i64, 1 + axis))
        return memory

    def _swap(self, op: cells.SwapOp) -> None:
        code = self.code
        for number, type in enumerate([POINTER, *[i64] * cells.rank_of(op.first)]):
            first, second = (code.offset(self.get(cell), i64, number) for cell in op.operands)
            held = code.load(first, type)
            code.store(code.load(second, type), first)
            code.store(held, second)

    def _copy(self, op: plan.CopyOp) -> None:
        code = self.code
        size = self.indices.value(plan.bytes_of(op.source))
        destination = self.get(op.destination)
        if op.row is not None:
            destination = code.offset(destination, i8, code.binary("mul", self.get(op.row), size))
        is_volatile = code.constant(0, i1)
        code.intrinsic("memmove.p0.p0.i64", [destination, self.get(op.source), size, is_volatile], None)

    def statement(self, op: Operation) -> None:
        match op:
            case plan.LaunchOp():
                self.require_success(self._launch(op))
                self.budget.poll()
            case plan.CopyOp():
                self._copy(op)
            case cells.SwapOp():
                self._swap(op)
            case plan.CollectiveOp():
                self._exchange(op)
            case plan.CallPackedOp():
                self._call_packed(op)
            case _:
                super().statement(op)

    def _call_packed(self, op: plan.CallPackedOp) -> None:
        code = self.code
        kinds: list[packed.Operand] = []
        words: list[SSAValue] = []
        for operand in op.operands:
            words.append(self.get(operand))
            if buffers.is_buffer(operand):
                shape = buffers.shape_of(operand)
                kinds.append((buffers.dtype_of(operand).name, len(shape)))
                words += map(self.indices.value, shape)
            else:
                kinds.append(None)
        slots = self._stack_words(words)
        description = np.frombuffer(packed.described(op.call, kinds), np.uint8)
        address = self._constant(relax.Array.copy_of(description))
        status = code.call(packed.SYMBOL, [address, code.constant(description.size), slots], i64)
        self.check(code.compare("eq", status, 0), f"{op.function.data} failed", op)

    def _exchange(self, op: plan.CollectiveOp) -> None:
        kind = plan.COLLECTIVES.index(op.kind.data)
        dtype = plan.COLLECTIVE_DTYPES.index(op.dtype)
        size = self.indices.value(plan.bytes_of(op.source))
        numbers = map(self.code.constant, (kind, op.mesh_axis.data, dtype))
        self.code.call(COLLECTIVE, [*numbers, self.get(op.source), self.get(op.destination), size], None)

    def _launch(self, op: plan.LaunchOp) -> SSAValue:
        """Gives the status."""
        code = self.code
        name = op.callee.data
        values = [self.get(operand) for operand in op.operands]
        if name in self.plans.names:
            values.insert(0, self.context)
        for number, value in enumerate(values):
            code.store(value, code.offset(self.slots, i64, number))
        if name in self.plans.recursive:
            return self._recurse(op)
        if name in self.plans.names:
            return code.call(symbol_for(name), [self.slots], i64)
        symbol = self.plans.symbols.get(name) or symbol_for(name)
        status = code.call(symbol, [self.slots], i64)
        launch = code.constant(self.kernel.failure("launch", symbol, op))
        failed = code.select(code.compare("eq", status, 0), code.constant(0), launch)
        code.store(failed, self._field(CallField.LAUNCH))
        return status

    def _is_worth_optimizing(self, block: Block) -> bool:
        launches = sum(isinstance(op, plan.LaunchOp) for op in walk(block))
        is_short = len(block.args) <= _MOST_OPTIMIZED_ARGUMENTS and launches <= _MOST_OPTIMIZED_LAUNCHES
        return is_short and super()._is_worth_optimizing(block)

    def _recurse(self, op: plan.LaunchOp) -> SSAValue:
        code = self.code
        depth = code.load(self._field(CallField.DEPTH), i64)
        self.check(code.compare("slt", depth, DEEPEST_CALLS), TOO_DEEP, op)
        code.store(code.binary("add", depth, 1), self._field(CallField.DEPTH))
        status = code.call(symbol_for(op.callee.data), [self.slots], i64)
        code.store(depth, self._field(CallField.DEPTH))
        return status
