"""Converts lowered functions to the `llvm` dialect.

A function `f` becomes `i64 @xtir.kernel.f(ptr arguments)`. Each argument, symbolic sizes included, has a
slot of 8 bytes in the order of the function's block arguments. The result is 0, or else a failure: its
number from 1 in the low 16 bits, and the offending index above them. The function's `xtir.failures`
attribute describes each failure.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr, UnitAttr, i8, i64
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.backends.llvm import arithmetic
from xtir.backends.llvm.abi import FAILURE_BITS, FAILURES, symbol_for, timer_symbol
from xtir.backends.llvm.code import POINTER, Code, llvm_type
from xtir.backends.llvm.indices import Indices
from xtir.backends.llvm.memory import Memory, steering
from xtir.backends.llvm.polling import BUDGET, Budget, Counting, Work
from xtir.dialects import buffers, dtypes, scalar, tirx
from xtir.dialects.caching import cached_property
from xtir.dialects.errors import XtirError, location_of
from xtir.dialects.index import Facts
from xtir.dialects.index.expr import product
from xtir.dialects.indexed import IndexedOp
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import free_values
from xtir.dialects.symbols import require_host_code
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import IRREGULAR, running_condition

_LARGEST_STACK_BUFFER = 16 << 10
_STACK_BUDGET = 128 << 10
_LARGEST_INDEX = (1 << 63) - 1
_MOST_LOOPS_IN_A_ROW = 32
"""LLVM takes quadratic time over a function, so each loop of a longer row becomes a function."""


class Kernel:
    """What the functions that come from one kernel share."""

    def __init__(self, source: FuncOp) -> None:
        self.source, self.name = source, symbol_for(source.sym_name.data)
        self.analysis = Analysis(source)
        self.work = Work(self.analysis)
        self.functions: list[llvm.FuncOp] = []
        self.failures: dict[Attribute, int] = {}

    @cached_property
    def steering(self) -> set[SSAValue]:
        return steering(self.source)

    def failure(self, kind: str, message: str, op: Operation) -> int:
        entry = ArrayAttr([StringAttr(kind), StringAttr(message), location_of(op) or op.location])
        if len(self.failures) + 1 >> FAILURE_BITS:
            raise XtirError("the function has too many run-time checks", op)
        return self.failures.setdefault(entry, len(self.failures) + 1)

    def define_body(self, name: str, body: Body) -> llvm.FuncOp:
        types = body.code.prologue.arg_types
        distinct = ArrayAttr(
            [DictionaryAttr({"llvm.noalias": UnitAttr()} if t == POINTER else {}) for t in types]
        )
        inner = llvm.FuncOp(
            f"xtir.body.{name}",
            llvm.LLVMFunctionType(types, i64),
            body=body.code.finish(),
            other_props={"arg_attrs": distinct},
        )
        self.functions.append(inner)
        return inner

    def define(self, name: str, body: Body, extra: int, linkage: str) -> llvm.FuncOp:
        """Define `body`, and a function `name` that unpacks all but `extra` of its arguments from slots."""
        inner, types = self.define_body(name, body), body.code.prologue.arg_types
        code = Code([POINTER, *[i64] * extra])
        slots, *passed = code.prologue.args
        packed = types[: len(types) - extra]
        loaded = [
            code.load(code.offset(slots, i8, offset), type) for type, offset in zip(packed, _slots(packed))
        ]
        code.leave(code.call(inner.sym_name.data, [*loaded, *passed], i64))
        outer = llvm.FuncOp(
            name,
            llvm.LLVMFunctionType(code.prologue.arg_types, i64),
            llvm.LinkageAttr(linkage),
            body=code.finish(),
        )
        self.functions.append(outer)
        return outer

    def finish(self, body: Body) -> list[llvm.FuncOp]:
        """Lower the source into `body`. Of the functions that this makes, the last is the entry point."""
        body.region(self.source.body.block)
        body.code.leave(body.code.constant(0))
        entry = self.define(self.name, body, extra=0, linkage="external")
        if body.is_long_row(self.source.body.block):  # what is left of it runs once
            self.functions[-2].properties.update(no_inline=UnitAttr(), optimize_none=UnitAttr())
        entry.attributes[FAILURES] = ArrayAttr(self.failures)
        return self.functions


def _slots(types: Sequence[Attribute]) -> list[int]:
    """The byte offset of each value, and then the total size."""
    offsets = [0]
    for type in types:
        offsets.append(offsets[-1] + 8 * max(dtypes.lanes(type), 1))
    return offsets


def _passed_type(value: SSAValue) -> Attribute:
    return POINTER if buffers.is_buffer(value) else llvm_type(value.type)


def _captured(op: Operation) -> list[SSAValue]:
    return list({root_buffer(v): None for v in free_values(op) if scalar.constant_value(v) is None})


class Body:
    """Lowers the ops of a kernel, or of one parallel loop, into one function."""

    polls = True
    """Whether long loops call the run time, so that a signal can stop them."""

    def __init__(
        self,
        kernel: Kernel,
        inputs: Sequence[SSAValue],
        extra: int,
        in_task: bool,
        hidden: Sequence[Attribute] = (),
    ) -> None:
        self.kernel, self.in_task = kernel, in_task
        self.code = Code([*hidden, *map(_passed_type, inputs), *[i64] * extra])
        self.values: dict[SSAValue, SSAValue] = dict(zip(inputs, self.code.prologue.args[len(hidden) :]))
        self.indices = Indices(self.code, self.get, self._facts)
        self.memory = Memory(self.indices)
        self.budget = Budget(self.code, self.require)
        self._current: Any = None
        self.stack_budget = _STACK_BUDGET
        self._exits: list[Block | None] = []
        """For each workspace that is held, where a failure goes to release it and those before it."""
        self._started: dict[tuple[Block | None, str], SSAValue] = {}

    def _facts(self) -> Facts:
        return self.kernel.analysis.facts_for(self._current)

    def get(self, value: SSAValue) -> SSAValue:
        if (found := self.values.get(value)) is not None:
            return found
        if (number := scalar.constant_value(value)) is not None:
            return arithmetic.constant(self.code, number, value.type)
        return self.values[root_buffer(value)]

    def region(self, block: Block) -> list[SSAValue]:
        """Lower the ops of `block`, and return what it yields."""
        held, yielded = len(self._exits), []
        long_row = self.is_long_row(block)
        with self.indices.scope():
            for op in block.ops:
                self.code.location = op.location
                if isinstance(op, IndexedOp):
                    self._current = op
                if isinstance(op, tirx.YieldOp):
                    yielded = [self.get(op.operands[0])]
                elif long_row and op.regions and not op.results and not self._forks(op):
                    self._outlined(op)
                elif not op.results:
                    self.statement(op)
                elif scalar.constant_value(op.results[0]) is None and not isinstance(op, tirx.ReshapeOp):
                    self.values[op.results[0]] = self.value(op)
        for _ in self._exits[held:]:
            self.code.call("xtir_release", [], None)
        del self._exits[held:]
        return yielded

    def _forks(self, op: Operation) -> bool:
        return isinstance(op, tirx.ForOp) and op.kind == "parallel" and not self.in_task

    def is_long_row(self, block: Block) -> bool:
        """Further inside, loops come from unrolling, and work on a tile that must stay in registers."""
        loops = sum(isinstance(op, tirx.ForOp) for op in block.ops)
        return loops > _MOST_LOOPS_IN_A_ROW and len(self.kernel.analysis.inside(block).loops) <= 1

    def _outlined(self, op: Operation) -> None:
        part = Body(self.kernel, captured := _captured(op), extra=0, in_task=self.in_task)
        part.stack_budget, part._current = self.stack_budget + _LARGEST_STACK_BUFFER, op
        part.statement(op)
        part.code.leave(part.code.constant(0))
        callee = self.kernel.define_body(f"loop{len(self.kernel.functions)}.{self.kernel.name}", part)
        callee.properties["no_inline"] = UnitAttr()
        status = self.code.call(callee.sym_name.data, list(map(self.get, captured)), i64)
        self.require(self.code.compare("eq", status, 0), status)
        if self.kernel.work.is_long(op):
            self.budget.poll()

    def _leave(self, status: SSAValue) -> None:
        code = self.code
        for number in reversed(range(len(self._exits))):
            known = self._exits[number]
            exit = self._exits[number] = known or code.new_block(i64)
            code.jump(exit, status)
            if known is not None:
                return
            code.block, status = exit, exit.args[0]
            code.call("xtir_release", [], None)
        code.leave(status)

    def value(self, op: Operation) -> SSAValue:
        code = self.code
        match op:
            case tirx.LoadOp():
                return self.memory.load(op, None if op.mask is None else self.get(op.mask))
            case tirx.IndexOp():
                return self.indices.value(op.exprs[0], llvm_type(op.result.type))
            case tirx.TestOp():
                return self.indices.test(op.exprs, op.lanes)
            case tirx.UndefOp():
                return arithmetic.constant(code, 0, op.result.type)
            case tirx.OffsetOp():
                return self.indices.value(op.exprs[0])
            case tirx.AddressOp():
                return self.memory.address(op)
            case tirx.OpaqueOp():
                return self._call(op)
            case tirx.AllocOp():
                return self._allocate(op)
            case tirx.IfOp():
                return self._branch(op)[0]
        operands = [self.get(operand) for operand in op.operands]
        match op:
            case tirx.BroadcastOp():
                return code.splat(operands[0], dtypes.lanes(op.result.type))
            case tirx.ShuffleOp():
                return code.shuffle(operands[0], operands[1], op.picks)
            case tirx.Dot4Op():
                return arithmetic.dot4(code, *operands)
            case tirx.ReduceOp():
                return arithmetic.reduce(code, op, op.combiner.data, operands[0])
        if (opcode := scalar.opcode(op)) not in scalar.OPS:  # the cast of an unsigned parameter
            return operands[0]
        return arithmetic.lanewise(code, op, opcode, operands, dtypes.of(op.results[0].type))

    def statement(self, op: Operation) -> None:
        code = self.code
        match op:
            case tirx.StoreOp():
                self.memory.store(op, self.get(op.value), None if op.mask is None else self.get(op.mask))
            case tirx.ForOp() if op.is_lockstep:
                raise XtirError(
                    'threads that run together need a GPU; compile for "cuda", with emulate=True to run here',
                    op,
                )
            case tirx.ForOp() if self._forks(op):
                self._parallel(op)
            case tirx.ForOp():
                self.loop(op, self.indices.value(op.start), self.indices.value(op.stop))
            case tirx.IfOp():
                self._branch(op)
            case tirx.WhileOp():
                self._while(op)
            case tirx.AssertOp():
                self.require(
                    self.get(op.condition), code.constant(self.kernel.failure("error", op.message.data, op))
                )
            case tirx.CheckIndexOp():
                self._check_index(op)
            case tirx.PrefetchOp():
                self.memory.prefetch(op)
            case tirx.OpaqueOp():
                self._call(op)
            case tirx.StartTimerOp():
                self._started[op.parent, op.label.data] = code.call("xtir_clock", [], i64)
            case tirx.StopTimerOp():
                counters = llvm.AddressOfOp(
                    timer_symbol(self.kernel.source.sym_name.data, op.label.data), POINTER
                )
                code.call(
                    "xtir_add_time", [code.add(counters), self._started[op.parent, op.label.data]], None
                )
            case _:
                assert isinstance(op, ReturnOp | tirx.AssumeShapeOp | tirx.OpaqueAccessOp | tirx.AssumeOp)

    def _call(self, op: tirx.OpaqueOp) -> SSAValue:
        require_host_code(op)
        assert isinstance(op, tirx.CallOp)
        # C widens an argument below 32 bits. The IR does not know its sign, so that is the script's job.
        if any(not buffers.is_buffer(value) and dtypes.of(value.type).bits < 32 for value in op.operands):
            raise XtirError(f"an argument of {op.callee.data} has fewer than 32 bits; cast it to int32", op)
        result = llvm_type(op.results[0].type) if op.results else None
        return self.code.call(op.callee.data, [self.get(operand) for operand in op.operands], result)

    def require(self, condition: SSAValue, status: SSAValue) -> None:
        code = self.code
        failed, passed = code.new_block(), code.new_block()
        code.branch(condition, passed, failed)
        code.block = failed
        self._leave(status)
        code.block = passed

    def _check_index(self, op: tirx.CheckIndexOp) -> None:
        code, limit = self.code, (1 << 63 - FAILURE_BITS) - 1
        index = shown = self.indices.value(op.exprs[0])
        for intrinsic, bound in (("smin.i64", limit), ("smax.i64", -limit)):
            shown = code.intrinsic(intrinsic, [shown, code.constant(bound)], i64)
        status = code.binary(
            "or", code.binary("shl", shown, FAILURE_BITS), self.kernel.failure("bounds", op.subject.data, op)
        )
        inside = code.compare("sge", index, 0), code.compare("slt", index, self.indices.value(op.exprs[1]))
        self.require(code.binary("and", *inside), status)

    def _allocate(self, op: tirx.AllocOp) -> SSAValue:
        code, size = self.code, product(op.shape) * buffers.dtype_of(op.buffer).bytes
        if not size.terms and size.offset <= min(_LARGEST_STACK_BUFFER, self.stack_budget):
            self.stack_budget -= max(size.offset, 1)
            # LLVM may remove a branch on unwritten stack memory, and all the code after it.
            return code.stack(max(size.offset, 1), cleared=op.buffer in self.kernel.steering)
        pointer = code.call("xtir_acquire", [self.indices.byte_count(size)], POINTER)
        failure = self.kernel.failure("error", f"out of memory for {name_of(op.buffer)}", op)
        self.require(code.compare("ne", code.op(llvm.PtrToIntOp, [pointer], i64), 0), code.constant(failure))
        self._exits.append(None)
        return pointer

    def _branch(self, op: tirx.IfOp) -> Sequence[SSAValue]:
        code = self.code
        arms, done = (code.new_block(), code.new_block()), code.new_block(*map(llvm_type, op.result_types))
        code.branch(self.get(op.condition), *arms)
        for code.block, region in zip(arms, op.regions):
            code.jump(done, *self.region(region.block))
        code.block = done
        return done.args

    def _while(self, op: tirx.WhileOp) -> None:
        code = self.code
        header = code.new_block()
        body = code.new_block()
        done = code.new_block()
        code.jump(header)
        code.block = header
        code.branch(self.region(op.header)[0], body, done)
        code.block = body
        self.region(op.body)
        if self.polls:
            self.budget.spend_and_poll(code.constant(self.kernel.work.of_iteration(op)))
        code.jump(header)
        code.block = done

    def loop(self, op: tirx.ForOp, start: SSAValue, stop: SSAValue) -> None:
        code = self.code
        counting = self.kernel.work.counting(op) if self.polls else Counting.NONE
        if counting is Counting.STRIPS:
            self._strips(op, start, stop)
            return
        self._iterate(op, start, stop, counts=counting is Counting.ITERATIONS)
        if counting is Counting.WHOLE:
            self.budget.spend(self._ops_between(op, start, code.intrinsic("smax.i64", [start, stop], i64)))

    def _ops_between(self, op: tirx.ForOp, start: SSAValue, stop: SSAValue) -> SSAValue:
        iterations = self.code.binary("udiv", self.code.binary("sub", stop, start), op.step)
        return self.code.binary("mul", iterations, self.kernel.work.of_iteration(op))

    def _strips(self, op: tirx.ForOp, start: SSAValue, stop: SSAValue) -> None:
        code = self.code
        iterations = 1 << (BUDGET // self.kernel.work.of_iteration(op)).bit_length()
        longest = code.constant(op.step * min(iterations, _LARGEST_INDEX // op.step))
        header = code.new_block(i64)
        strip = code.new_block()
        done = code.new_block()
        code.jump(header, start)
        code.block = header
        first = header.args[0]
        code.branch(code.compare("slt", first, stop), strip, done)
        code.block = strip
        length = code.intrinsic("umin.i64", [code.binary("sub", stop, first), longest], i64)
        last = code.binary("add", first, length, exact=True)
        self._iterate(op, first, last, on_break=done)
        self.budget.spend_and_poll(self._ops_between(op, first, last))
        code.jump(header, last)
        code.block = done

    def _iterate(
        self,
        op: tirx.ForOp,
        start: SSAValue,
        stop: SSAValue,
        counts: bool = False,
        on_break: Block | None = None,
    ) -> None:
        code = self.code
        header = code.new_block(start.type)
        body = code.new_block()
        done = code.new_block()
        code.jump(header, start)
        code.block = header
        counter = header.args[0]
        self.values[op.value] = code.resize(counter, i64)
        code.branch(code.compare("slt", counter, stop), body, done)
        code.block = body
        self.region(op.body)
        if counts:
            self.budget.spend_and_poll(code.constant(self.kernel.work.of_iteration(op)))
        if IRREGULAR in op.attributes and (condition := running_condition(op)) is not None:
            following = code.new_block()
            code.branch(self.get(condition), following, done if on_break is None else on_break)
            code.block = following
        code.jump(header, code.binary("add", counter, op.step, exact=True))
        code.block = done

    def _parallel(self, op: tirx.ForOp) -> None:
        if not op.is_canonical:
            raise XtirError("a parallel loop must count from zero by one; run canonicalize-loop first", op)
        code, captured = self.code, _captured(op)
        task = Body(self.kernel, captured, extra=2, in_task=True)
        task.loop(op, *task.code.prologue.args[-2:])
        task.code.leave(task.code.constant(0))
        name = f"xtir.task{len(self.kernel.functions) // 2}.{self.kernel.name}"
        self.kernel.define(name, task, extra=2, linkage="internal")
        offsets = _slots([_passed_type(value) for value in captured])
        closure = code.stack(max(offsets[-1], 1))
        for value, offset in zip(captured, offsets):
            code.store(self.get(value), code.offset(closure, i8, offset))
        status = code.call(
            "xtir_parallel",
            [code.add(llvm.AddressOfOp(name, POINTER)), closure, self.indices.value(op.stop)],
            i64,
        )
        self.require(code.compare("eq", status, 0), status)
        if self.kernel.work.is_long(op):
            self.budget.poll()
