"""Lowers what only a CPU has: the thread pool, the workspace, C functions, timers and polls for signals."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i8, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.backends.cpu.functions import CpuConversion, slot_offsets
from xtir.backends.cpu.polling import BUDGET, Budget, Counting
from xtir.backends.llvm import intrinsics
from xtir.backends.llvm.abi import timer_symbol
from xtir.backends.llvm.body import Body
from xtir.backends.llvm.code import POINTER, llvm_type
from xtir.dialects import tirx
from xtir.dialects.cells import CellType
from xtir.dialects.core import buffers
from xtir.dialects.index.expr import product
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.rewriting import free_values
from xtir.dialects.kernels.symbols import require_host_code
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.memory import root_buffer

_LARGEST_STACK_BUFFER = 16 << 10
_STACK_BUDGET = 128 << 10
_LARGEST_INDEX = (1 << 63) - 1
_MOST_LOOPS_IN_A_ROW = 32
"""LLVM takes quadratic time over a function, so each loop of a longer row becomes a function."""


def _passed_type(value: SSAValue) -> Attribute:
    return POINTER if buffers.is_buffer(value) or isinstance(value.type, CellType) else llvm_type(value.type)


def _captured(op: Operation) -> list[SSAValue]:
    variable = (value for value in free_values(op) if scalar.constant_value(value) is None)
    return list(dict.fromkeys(map(root_buffer, variable)))


def _require_c_types(op: tirx.CallOp, target: Target) -> None:
    for value in (*op.operands, *op.results):
        if buffers.is_buffer(value):
            continue
        dtype, lanes = dtypes.of(value.type), dtypes.lanes(value.type)
        # C widens an argument below 32 bits. The IR does not know its sign, so that is the script's job.
        if not lanes and dtype.bits < 32 and value is not op.result:
            raise XtirError(f"an argument of {op.callee.data} has fewer than 32 bits; cast it to int32", op)
        if lanes * dtype.bytes > target.vector_bytes:
            problem = f"{op.callee.data} takes or gives a vector of {lanes * dtype.bytes} bytes"
            raise XtirError(
                f"{problem}, and the target's registers have {target.vector_bytes}; pass a pointer", op
            )


class CpuBody(Body):
    """That of a kernel, or of one of its loops. It takes `before`, then the `inputs`, then `after`."""

    def __init__(
        self,
        conversion: CpuConversion,
        inputs: Sequence[SSAValue],
        *,
        before: Sequence[Attribute] = (),
        after: Sequence[Attribute] = (),
        in_task: bool = False,
    ) -> None:
        super().__init__(conversion, [*before, *map(_passed_type, inputs), *after])
        self.conversion = conversion
        self.in_task = in_task
        self.values.update(zip(inputs, self.code.prologue.args[len(before) :]))
        self.budget = Budget(self.code, self.require)
        self.stack_budget = _STACK_BUDGET
        self._exits: list[Block | None] = []
        """For each workspace that is held, where a failure goes to release it and those before it."""
        self._long_rows: set[Block | None] = set()
        self._started: dict[tuple[Block | None, str], SSAValue] = {}

    def finish(self) -> list[llvm.FuncOp]:
        """Lower the whole source."""
        block = self.conversion.source.body.block
        self.region(block)
        self.code.leave(self.code.constant(0))
        return self.conversion.finish(self.code, self._is_worth_optimizing(block))

    def _is_worth_optimizing(self, block: Block) -> bool:
        """What is left of a long row runs once."""
        return block not in self._long_rows

    def _is_long_row(self, block: Block) -> bool:
        """Further inside, loops come from unrolling, and work on a tile that must stay in registers."""
        loops = sum(isinstance(op, tirx.ForOp) for op in block.ops)
        return loops > _MOST_LOOPS_IN_A_ROW and len(self.kernel.analysis.inside(block).loops) <= 1

    def region(self, block: Block) -> list[SSAValue]:
        if self._is_long_row(block):
            self._long_rows.add(block)
        held = len(self._exits)
        yielded = super().region(block)
        while len(self._exits) > held:
            self._exits.pop()
            self.code.call("xtir_release", [], None)
        return yielded

    def statement(self, op: Operation) -> None:
        code = self.code
        match op:
            case tirx.ForOp() if op.is_lockstep:
                remedy = 'compile for "cuda", with emulate=True to run here'
                raise XtirError(f"threads that run together need a GPU; {remedy}", op)
            case tirx.ForOp() if op.kind == "parallel" and not self.in_task:
                self._parallel(op)
            case tirx.StartTimerOp():
                self._started[op.parent, op.label.data] = code.call("xtir_clock", [], i64)
            case tirx.StopTimerOp():
                symbol = timer_symbol(self.kernel.source.sym_name.data, op.label.data)
                counters = code.add(llvm.AddressOfOp(symbol, POINTER))
                code.call("xtir_add_time", [counters, self._started[op.parent, op.label.data]], None)
            case _ if op.regions and op.parent in self._long_rows:
                self._outlined(op)
            case _:
                super().statement(op)

    def require_success(self, status: SSAValue) -> None:
        self.require(self.code.compare("eq", status, 0), status)

    def _leave(self, status: SSAValue) -> None:
        code = self.code
        for number in reversed(range(len(self._exits))):
            if (known := self._exits[number]) is not None:
                code.jump(known, status)
                return
            exit = self._exits[number] = code.new_block(i64)
            code.jump(exit, status)
            code.block = exit
            status = exit.args[0]
            code.call("xtir_release", [], None)
        code.leave(status)

    def _allocate(self, op: tirx.AllocOp) -> SSAValue:
        code = self.code
        size = product(op.shape) * buffers.dtype_of(op.buffer).bytes
        if not size.terms and size.offset <= min(_LARGEST_STACK_BUFFER, self.stack_budget):
            self.stack_budget -= max(size.offset, 1)
            # LLVM may remove a branch on unwritten stack memory, and all the code after it.
            return code.stack(max(size.offset, 1), cleared=op.buffer in self.kernel.steering)
        return self.hold(code.call("xtir_acquire", [self.indices.byte_count(size)], POINTER), op)

    def hold(self, pointer: SSAValue, op: Operation) -> SSAValue:
        """What the workspace has given for the result of `op`, which is released at the end of its block."""
        self.check(self.code.is_not_null(pointer), f"out of memory for {name_of(op.results[0])}", op)
        self._exits.append(None)
        return pointer

    def _call(self, op: tirx.OpaqueOp) -> SSAValue:
        require_host_code(op)
        assert isinstance(op, tirx.CallOp)
        result = llvm_type(op.results[0].type) if op.results else None
        target = Target.current() or Target("llvm")
        if op.calls_llvm:
            name = intrinsics.full_name(op, target).removeprefix("llvm.")
            return self.code.intrinsic(name, list(map(self._intrinsic_argument, op.operands)), result)
        _require_c_types(op, target)
        return self.code.call(op.callee.data, [self.get(operand) for operand in op.operands], result)

    def _intrinsic_argument(self, value: SSAValue) -> SSAValue:
        """A pointer is an integer in `tirx`."""
        lowered = self.get(value)
        if isinstance(value.owner, tirx.AddressOp):
            return self.code.op(llvm.IntToPtrOp, [lowered], POINTER)
        return lowered

    def _end_iteration(self, loop: tirx.ForOp | tirx.WhileOp) -> None:
        counts = self.conversion.counts
        if isinstance(loop, tirx.WhileOp) or counts.counting(loop) is Counting.ITERATIONS:
            self.budget.spend_and_poll(self.code.constant(counts.of_iteration(loop)))

    def loop(self, op: tirx.ForOp, start: SSAValue, stop: SSAValue) -> None:
        counting = self.conversion.counts.counting(op)
        if counting is Counting.STRIPS:
            self._strips(op, start, stop)
            return
        self.iterate(op, start, stop)
        if counting is Counting.WHOLE:
            end = self.code.intrinsic("smax.i64", [start, stop], i64)
            self.budget.spend(self._ops_between(op, start, end))

    def _ops_between(self, op: tirx.ForOp, start: SSAValue, stop: SSAValue) -> SSAValue:
        iterations = self.code.binary("udiv", self.code.binary("sub", stop, start), op.step)
        return self.code.binary("mul", iterations, self.conversion.counts.of_iteration(op))

    def _strips(self, op: tirx.ForOp, start: SSAValue, stop: SSAValue) -> None:
        code = self.code
        iterations = 1 << (BUDGET // self.conversion.counts.of_iteration(op)).bit_length()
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
        self.iterate(op, first, last, on_break=done)
        self.budget.spend_and_poll(self._ops_between(op, first, last))
        code.jump(header, last)
        code.block = done

    def _after_call(self, op: Operation, status: SSAValue) -> None:
        """`op` has run in another function, with a budget of its own."""
        self.require_success(status)
        if self.conversion.counts.is_long(op):
            self.budget.poll()

    def _outlined(self, op: Operation) -> None:
        conversion = self.conversion
        captured = _captured(op)
        part = CpuBody(conversion, captured, in_task=self.in_task)
        part.stack_budget = self.stack_budget + _LARGEST_STACK_BUFFER
        part.current = self.current
        part.statement(op)
        part.code.leave(part.code.constant(0))
        name = f"loop{len(conversion.functions)}.{conversion.symbol}"
        callee = conversion.define_body(name, part.code, is_inlined=False)
        self._after_call(op, self.code.call(callee.sym_name.data, list(map(self.get, captured)), i64))

    def _define_task(self, op: tirx.ForOp, captured: Sequence[SSAValue]) -> str:
        """A function that runs a range of the iterations, for the pool."""
        conversion = self.conversion
        task = CpuBody(conversion, captured, after=[i64, i64], in_task=True)
        first, last = task.code.prologue.args[-2:]
        task.current = op
        task.loop(op, first, last)
        task.code.leave(task.code.constant(0))
        name = f"xtir.task{len(conversion.functions) // 2}.{conversion.symbol}"
        conversion.define_unpacker(
            name, conversion.define_body(name, task.code), direct=2, linkage="internal"
        )
        return name

    def _parallel(self, op: tirx.ForOp) -> None:
        if not op.is_canonical:
            raise XtirError("a parallel loop must count from zero by one; run canonicalize-loop first", op)
        code = self.code
        captured = _captured(op)
        name = self._define_task(op, captured)
        offsets = slot_offsets([_passed_type(value) for value in captured])
        closure = code.stack(max(offsets[-1], 1))
        for value, offset in zip(captured, offsets):
            code.store(self.get(value), code.offset(closure, i8, offset))
        task = code.add(llvm.AddressOfOp(name, POINTER))
        self._after_call(op, code.call("xtir_parallel", [task, closure, self.indices.value(op.stop)], i64))
