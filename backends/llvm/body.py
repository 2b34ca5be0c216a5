"""Lowers the statements of a kernel to the `llvm` dialect, as far as CPUs and GPUs agree."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from xdsl.dialects.builtin import i64
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.backends.llvm import arithmetic, dots
from xtir.backends.llvm.abi import FAILURE_BITS
from xtir.backends.llvm.code import Code, llvm_type
from xtir.backends.llvm.conversion import Conversion
from xtir.backends.llvm.indices import Indices
from xtir.backends.llvm.memory import MemoryLowering
from xtir.dialects import tirx
from xtir.dialects.core.indexed import IndexedOp
from xtir.dialects.index import Facts
from xtir.dialects.kernels import scalar
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.loops import IRREGULAR, running_condition

_LARGEST_SHOWN_INDEX = (1 << (63 - FAILURE_BITS)) - 1


class Body(ABC):
    """One function under construction. `values` has the lowered form of each value of the source."""

    def __init__(self, kernel: Conversion, argument_types: Sequence[Attribute]) -> None:
        self.kernel = kernel
        self.code = Code(argument_types)
        self.values: dict[SSAValue, SSAValue] = {}
        self.indices = Indices(self.code, self.get, self._facts)
        self.memory = MemoryLowering(self.indices)
        self.current: IndexedOp | None = None
        """The latest op with index expressions."""

    @abstractmethod
    def _leave(self, status: SSAValue) -> None:
        """End the function with a failure."""

    @abstractmethod
    def _allocate(self, op: tirx.AllocOp) -> SSAValue: ...

    @abstractmethod
    def _call(self, op: tirx.OpaqueOp) -> SSAValue: ...

    def _end_iteration(self, loop: tirx.ForOp | tirx.WhileOp) -> None:  # noqa: B027
        """What follows the body of a loop."""

    def _facts(self) -> Facts:
        assert self.current is not None
        return self.kernel.analysis.facts_for(self.current)

    def get(self, value: SSAValue) -> SSAValue:
        if (found := self.values.get(value)) is not None:
            return found
        if (number := scalar.constant_value(value)) is not None:
            return arithmetic.constant(self.code, number, value.type)
        return self.values[root_buffer(value)]

    def _mask(self, op: tirx.AccessOp) -> SSAValue | None:
        return None if op.mask is None else self.get(op.mask)

    def region(self, block: Block) -> list[SSAValue]:
        """Lower the ops of `block`, and return what it yields."""
        yielded: list[SSAValue] = []
        with self.indices.scope():
            for op in block.ops:
                self.code.location = op.location
                if isinstance(op, IndexedOp):
                    self.current = op
                if isinstance(op, tirx.YieldOp):
                    yielded = [self.get(op.operands[0])]
                elif not op.results:
                    self.statement(op)
                elif scalar.constant_value(op.results[0]) is None and not isinstance(op, tirx.ReshapeOp):
                    self.values[op.results[0]] = self.value(op)
        return yielded

    def value(self, op: Operation) -> SSAValue:
        match op:
            case tirx.LoadOp():
                return self.memory.load(op, self._mask(op))
            case tirx.IndexOp():
                return self.indices.value(op.exprs[0], llvm_type(op.result.type))
            case tirx.TestOp():
                return self.indices.test(op.exprs, op.lanes)
            case tirx.UndefOp():
                return arithmetic.constant(self.code, 0, op.result.type)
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
        return self._computed(op, [self.get(operand) for operand in op.operands])

    def _computed(self, op: Operation, operands: Sequence[SSAValue]) -> SSAValue:
        code = self.code
        match op:
            case tirx.BroadcastOp():
                return code.splat(operands[0], dtypes.lanes(op.result.type))
            case tirx.ShuffleOp():
                return code.shuffle(operands[0], operands[1], op.picks)
            case tirx.DotOp():
                return dots.dot(code, op, *operands)
            case tirx.ReduceOp():
                return arithmetic.reduce(code, op, op.combiner.data, operands[0])
        opcode = scalar.opcode(op)
        if opcode not in scalar.OPS:  # the cast of an unsigned parameter
            return operands[0]
        return arithmetic.lanewise(code, op, opcode, operands, dtypes.of(op.results[0].type))

    def statement(self, op: Operation) -> None:
        match op:
            case tirx.StoreOp():
                self.memory.store(op, self.get(op.value), self._mask(op))
            case tirx.ForOp():
                self.loop(op, self.indices.value(op.start), self.indices.value(op.stop))
            case tirx.IfOp():
                self._branch(op)
            case tirx.WhileOp():
                self._while(op)
            case tirx.AssertOp():
                self.check(self.get(op.condition), op.message.data, op)
            case tirx.CheckIndexOp():
                self._check_index(op)
            case tirx.PrefetchOp():
                self.memory.prefetch(op)
            case tirx.OpaqueOp():
                self._call(op)
            case _:
                assert isinstance(op, ReturnOp | tirx.AssumeShapeOp | tirx.OpaqueAccessOp | tirx.AssumeOp)

    def require(self, condition: SSAValue, status: SSAValue) -> None:
        """Leave with `status` unless `condition` holds."""
        code = self.code
        failed = code.new_block()
        passed = code.new_block()
        code.branch(condition, passed, failed)
        code.block = failed
        self._leave(status)
        code.block = passed

    def check(self, condition: SSAValue, message: str, op: Operation) -> None:
        self.require(condition, self.code.constant(self.kernel.failure("error", message, op)))

    def _check_index(self, op: tirx.CheckIndexOp) -> None:
        code = self.code
        index = self.indices.value(op.exprs[0])
        shown = code.binary("shl", code.clamp(index, _LARGEST_SHOWN_INDEX), FAILURE_BITS)
        status = code.binary("or", shown, self.kernel.failure("bounds", op.subject.data, op))
        not_negative = code.compare("sge", index, 0)
        below_extent = code.compare("slt", index, self.indices.value(op.exprs[1]))
        self.require(code.binary("and", not_negative, below_extent), status)

    def _branch(self, op: tirx.IfOp) -> Sequence[SSAValue]:
        code = self.code
        arms = [code.new_block(), code.new_block()]
        done = code.new_block(*map(llvm_type, op.result_types))
        code.branch(self.get(op.condition), *arms)
        for arm, region in zip(arms, op.regions):
            code.block = arm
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
        self._end_iteration(op)
        code.jump(header)
        code.block = done

    def loop(self, op: tirx.ForOp, start: SSAValue, stop: SSAValue) -> None:
        self.iterate(op, start, stop)

    def iterate(self, op: tirx.ForOp, start: SSAValue, stop: SSAValue, on_break: Block | None = None) -> None:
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
        self._end_iteration(op)
        if IRREGULAR in op.attributes and (condition := running_condition(op)) is not None:
            following = code.new_block()
            code.branch(self.get(condition), following, done if on_break is None else on_break)
            code.block = following
        code.jump(header, code.binary("add", counter, op.step, exact=True))
        code.block = done
