"""Lowers the loads and stores of a kernel. A GPU has only aligned vectors of up to 16 bytes, and no masks."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from xdsl.dialects import llvm
from xdsl.dialects.builtin import UnitAttr, i32, i64
from xdsl.ir import Attribute, SSAValue

from xtir.backends.llvm.code import POINTER, integer
from xtir.backends.llvm.indices import Indices
from xtir.backends.llvm.memory import MemoryLowering
from xtir.dialects import buffers, dtypes, gpux, tirx
from xtir.dialects.index import LANE, Expr, const, simplify
from xtir.passes.analysis.accesses import is_vector
from xtir.passes.analysis.threads import fits_32_bits, is_written

WIDEST_BYTES = 16


class NarrowIndices(Indices):
    """Computes in 32 bits where the bounds allow it, as 64 take two registers and two instructions."""

    def fits(self, expr: Expr) -> bool:
        return fits_32_bits(expr, self.facts())

    def value(self, expr: Expr, type: Attribute = i64) -> SSAValue:
        if type != i64 or not expr.terms or not self.fits(expr):
            return super().value(expr, type)
        return self.remembered((expr, "wide"), lambda: self.code.resize(self.value(expr, i32), i64))


class DeviceMemory(MemoryLowering):
    def pointer(self, op: tirx.AccessOp, lane: int = 0) -> SSAValue:
        """The address of one lane."""
        varying, uniform = self._index(op)
        if any(v is not LANE and is_vector(v) for v in varying.vars):
            offsets = self.indices.value(varying, dtypes.vector(i64, op.lanes))
            base = self._address(op.buffer, uniform)
            return self.code.offset(base, self._element(op.buffer), self.code.extract(offsets, lane))
        index = varying.substitute({LANE: const(lane)})
        return self._address(
            op.buffer, uniform + (simplify(index, self.indices.facts()) if any(index.calls()) else index)
        )

    def _width(self, op: tirx.AccessOp) -> int:
        """How many lanes one instruction can take."""
        varying, uniform = self._index(op)
        if varying != LANE.expr:
            return 1
        if self.indices.lookup(op.buffer).type == POINTER:  # registers have no alignment
            return op.lanes
        width = min(op.lanes & -op.lanes, WIDEST_BYTES // buffers.dtype_of(op.buffer).bytes)
        while uniform.split_multiple(width)[1] != 0:
            width //= 2
        return width

    @staticmethod
    def _alignment(op: tirx.AccessOp, pointer: SSAValue, width: int) -> Attribute:
        return integer(buffers.dtype_of(op.buffer).bytes * (1 if pointer.type == POINTER else width))

    def _read(self, op: tirx.LoadOp, pointer: SSAValue, width: int) -> SSAValue:
        type = dtypes.vector(self._element(op.buffer), width if width > 1 else 0)
        alignment = self._alignment(op, pointer, width)
        value = self.code.op(llvm.LoadOp, [pointer], type, alignment=alignment, ordering=integer(0))
        is_marked = any(isinstance(use.operation, gpux.ReadOnlyOp) for use in op.value.uses)
        if is_marked and not is_written(op.buffer):
            value.owner.attributes["invariant"] = UnitAttr()  # a property upstream, which xDSL's op lacks
        return value

    def _write(self, op: tirx.StoreOp, value: SSAValue, pointer: SSAValue, width: int) -> None:
        self.code.op(llvm.StoreOp, [value, pointer], None, alignment=self._alignment(op, pointer, width))

    def _either(
        self, condition: SSAValue, first: Callable[[], SSAValue | None], second: Callable[[], SSAValue | None]
    ) -> SSAValue | None:
        code, ends = self.code, []
        arms = code.new_block(), code.new_block()
        code.branch(condition, *arms)
        for code.block, emit in zip(arms, (first, second)):
            with self.indices.scope():
                ends.append((emit(), code.block))
        done = code.new_block(*(value.type for value, _ in ends[:1] if value is not None))
        for value, code.block in ends:
            code.jump(done, *filter(None, [value]))
        code.block = done
        return next(iter(done.args), None)

    def _masked(
        self,
        op: tirx.AccessOp,
        mask: SSAValue,
        whole: Callable[[], SSAValue | None],
        by_lane: Callable[[], SSAValue | None],
    ) -> SSAValue | None:
        if self._width(op) == 1 or self.indices.lookup(op.buffer).type == POINTER:
            return by_lane()
        lanes = [self.code.extract(mask, lane) for lane in range(op.lanes)]
        return self._either(reduce(lambda a, b: self.code.binary("and", a, b), lanes), whole, by_lane)

    def load(self, op: tirx.LoadOp, mask: SSAValue | None) -> SSAValue:
        code, element = self.code, self._element(op.buffer)

        def joined(scalars: list[SSAValue]) -> SSAValue:
            empty = code.undefined(dtypes.vector(element, op.lanes))
            return reduce(
                lambda vector, item: code.insert(vector, item[1], item[0]), enumerate(scalars), empty
            )

        def whole() -> SSAValue:
            width = self._width(op)
            pointers = [self.pointer(op, lane) for lane in range(0, op.lanes, width)]
            read = {pointer: self._read(op, pointer, width) for pointer in dict.fromkeys(pointers)}
            if width == op.lanes > 1:
                return read[pointers[0]]
            return joined(
                [read[p] if width == 1 else code.extract(read[p], n) for p in pointers for n in range(width)]
            )

        def one(lane: int) -> SSAValue:
            assert mask is not None
            zero = code.constant(0, element)
            return (
                self._either(
                    code.extract(mask, lane), lambda: self._read(op, self.pointer(op, lane), 1), lambda: zero
                )
                or zero
            )

        if not op.lanes:
            value = self._read(op, self.pointer(op), 1)
        else:
            value = (
                whole()
                if mask is None
                else self._masked(op, mask, whole, lambda: joined(list(map(one, range(op.lanes)))))
            )
        assert value is not None
        return code.compare("ne", value, 0) if buffers.dtype_of(op.buffer) is dtypes.BOOL else value

    def store(self, op: tirx.StoreOp, value: SSAValue, mask: SSAValue | None) -> None:
        code, value = self.code, self.code.convert("zext", value, self._element(op.buffer))

        def part(lane: int, width: int) -> None:
            if width == 1:
                stored = code.extract(value, lane)
            else:
                stored = value if width == op.lanes else code.shuffle(value, value, range(lane, lane + width))
            self._write(op, stored, self.pointer(op, lane), width)

        def whole() -> None:
            for lane in range(0, op.lanes, width := self._width(op)):
                part(lane, width)

        def by_lane() -> None:
            assert mask is not None
            for lane in range(op.lanes):
                self._either(code.extract(mask, lane), lambda lane=lane: part(lane, 1), lambda: None)

        if not op.lanes:
            self._write(op, value, self.pointer(op), 1)
        elif mask is None:
            whole()
        else:
            self._masked(op, mask, whole, by_lane)

    def prefetch(self, op: tirx.PrefetchOp) -> None:
        """A GPU hides latency with its other warps."""
