"""Converts host plans to the `llvm` dialect.

A plan has a kernel's entry point, with one more slot before the others. It points to the words of a
context: the address of a table of the constants' addresses, the number of the failure that stands for a
launch whose kernel failed, and the depth of the calls. The plans of a module share both numberings.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i1, i8, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from xtir.backends.llvm.abi import COLLECTIVE, CallField, symbol_for
from xtir.backends.llvm.code import POINTER
from xtir.backends.llvm.convert import Body, Kernel
from xtir.dialects import plan, relax, tirx
from xtir.dialects.errors import XtirError
from xtir.dialects.relax.recursion import DEEPEST_CALLS, TOO_DEEP
from xtir.dialects.rewriting import find


class Plans:
    """`symbols` has the entry point of each kernel that is not compiled under its own name."""

    def __init__(self, sources: Sequence[FuncOp], symbols: Mapping[str, str]) -> None:
        self.names, self.symbols = {source.sym_name.data for source in sources}, symbols
        self.recursive = plan.recursive_plans(sources)
        self.constants: dict[relax.Array, int] = {}
        self.failures: dict[Attribute, int] = {}
        self.functions = [function for source in sources for function in self._convert(source)]

    def _convert(self, source: FuncOp) -> list[llvm.FuncOp]:
        plan.check_plan(source)
        kernel = Kernel(source)
        kernel.failures = self.failures
        return kernel.finish(_PlanBody(kernel, source, self))


class _PlanBody(Body):
    def __init__(self, kernel: Kernel, source: FuncOp, plans: Plans) -> None:
        super().__init__(kernel, source.args, extra=0, in_task=False, hidden=[POINTER])
        self.plans, self.context = plans, self.code.prologue.args[0]
        self.stack_budget = 0
        most = max((len(launch.operands) for launch in find(source, plan.LaunchOp)), default=0)
        self.slots = self.code.stack(8 * (most + 1))

    def _word(self, field: CallField) -> SSAValue:
        return self.code.offset(self.context, i64, field.value)

    def value(self, op: Operation) -> SSAValue:
        code = self.code
        match op:
            case plan.ViewOp():
                return self.get(op.operands[0])
            case plan.ConstantOp():
                number = self.plans.constants.setdefault(op.value.data, len(self.plans.constants))
                return code.load(
                    code.offset(code.load(self._word(CallField.CONSTANTS), POINTER), i64, number), POINTER
                )
            case tirx.LoadOp():
                if op.exprs or op.value.type != i1:
                    raise XtirError("a plan loads only conditions, which are bools of no axes", op)
                return code.compare("ne", code.load(self.get(op.buffer), i8), 0)
        return super().value(op)

    def statement(self, op: Operation) -> None:
        if isinstance(op, plan.LaunchOp):
            self._launch(op)
        elif isinstance(op, plan.CopyOp):
            size = self.indices.value(plan.bytes_of(op.source))
            operands = [self.get(op.destination), self.get(op.source), size, self.code.constant(0, i1)]
            self.code.intrinsic("memmove.p0.p0.i64", operands, None)
        elif isinstance(op, plan.CollectiveOp):
            numbers = (
                plan.COLLECTIVES.index(op.kind.data),
                op.mesh_axis.data,
                plan.COLLECTIVE_DTYPES.index(op.dtype),
            )
            size = self.indices.value(plan.bytes_of(op.source))
            self.code.call(
                COLLECTIVE, [*map(self.code.constant, numbers), *map(self.get, op.operands), size], None
            )
        else:
            super().statement(op)

    def _launch(self, op: plan.LaunchOp) -> None:
        code, name = self.code, op.callee.data
        is_plan = name in self.plans.names
        for number, value in enumerate(
            [self.context] * is_plan + [self.get(operand) for operand in op.operands]
        ):
            code.store(value, code.offset(self.slots, i64, number))
        if name in self.plans.recursive:
            depth = code.load(self._word(CallField.DEPTH), i64)
            failure = self.kernel.failure("error", TOO_DEEP, op)
            self.require(code.compare("slt", depth, DEEPEST_CALLS), code.constant(failure))
            code.store(code.binary("add", depth, 1), self._word(CallField.DEPTH))
            status = code.call(symbol_for(name), [self.slots], i64)
            code.store(depth, self._word(CallField.DEPTH))
        elif is_plan:
            status = code.call(symbol_for(name), [self.slots], i64)
        else:
            status = code.call(symbol := self.plans.symbols.get(name) or symbol_for(name), [self.slots], i64)
            launch = code.constant(self.kernel.failure("launch", symbol, op))
            code.store(
                code.select(code.compare("eq", status, 0), code.constant(0), launch),
                self._word(CallField.LAUNCH),
            )
        self.require(code.compare("eq", status, 0), status)
        self.budget.poll()
