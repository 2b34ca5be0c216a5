"""Lowers the statements of a device kernel to the `llvm` and `nvvm` dialects."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerType, UnitAttr, f32, i8, i32, i64
from xdsl.ir import Block, Operation, SSAValue

from xtir.backends.cuda import hopper, warps
from xtir.backends.cuda.memory import WIDEST_BYTES, DeviceMemory, NarrowIndices
from xtir.backends.cuda.ptx import LIBDEVICE
from xtir.backends.cuda.swizzles import PERIOD_BYTES, swizzles_in
from xtir.backends.gpu.launches import LARGEST_LOCAL_BYTES
from xtir.backends.llvm.body import Body
from xtir.backends.llvm.code import POINTER, integer, llvm_type
from xtir.backends.llvm.conversion import Conversion
from xtir.dialects import gpux, nvvm, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ZERO, Expr, maximum
from xtir.dialects.index.expr import product
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.gpus import DEFAULT, Instructions
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.async_copies import bytes_moved, fits_one_copy, source_of
from xtir.passes.analysis.threads import LaunchNest, is_aligned_vector
from xtir.passes.tirx.expand_math import takes_fast_exp

SHARED_MEMORY = "xtir_shared_memory"


class _Copy(NamedTuple):
    """What one `cp.async` does."""

    load: tirx.LoadOp
    store: tirx.StoreOp
    source: SSAValue
    """The value of the load, or of a branch that gives it or zero."""


def _asynchronous(mark: gpux.AsyncCopyOp) -> _Copy | None:
    """None if the copy has no instruction, and is made as a load and a store."""
    load = source_of(mark.loaded)
    store = mark.result.get_user_of_unique_use()
    if load is None or not isinstance(store, tirx.StoreOp):
        return None
    is_from_argument = isinstance(load.buffer.owner, Block)
    is_to_shared = isinstance(store.buffer.owner, tirx.AllocOp) and buffers.is_shared(store.buffer)
    if is_from_argument and is_to_shared and fits_one_copy(load, store):
        return _Copy(load, store, mark.loaded)
    return None


class DeviceBody(Body):
    indices: NarrowIndices
    memory: DeviceMemory

    def __init__(self, kernel: Conversion, nest: LaunchNest, instructions: Instructions) -> None:
        arguments = kernel.source.args
        slots = [nvvm.GLOBAL if buffers.is_buffer(argument) else i64 for argument in arguments]
        swizzles = swizzles_in(kernel.source)
        bulk_copies = find(kernel.source, gpux.BulkCopyOp)
        mappings = {op: hopper.mapping_of(op, swizzles, kernel.analysis) for op in bulk_copies}
        self.mappings = list(dict.fromkeys(mappings.values()))
        """The first parameters."""
        super().__init__(kernel, [*(POINTER for _ in self.mappings), *slots, nvvm.GLOBAL])
        parameters = self.code.prologue.args
        self.nest = nest
        self.instructions = instructions
        self.shared_bytes = ZERO
        self.code.library = LIBDEVICE
        self.indices = NarrowIndices(self.code, self.get, self._facts)
        self.memory = DeviceMemory(self.indices, swizzles)
        maps: dict[Operation, SSAValue] = {
            op: parameters[self.mappings.index(mappings[op])] for op in mappings
        }
        self.hopper = hopper.HopperLowering(self.memory, nest, kernel.analysis, maps)
        for argument, slot in zip(arguments, parameters[len(self.mappings) :]):
            self.values[argument] = self._unpacked(slot, argument)
        copies = list(filter(None, map(_asynchronous, find(kernel.source, gpux.AsyncCopyOp))))
        self._copies = {copy.store: copy for copy in copies}
        self._copied = {copy.source for copy in copies}
        """These values never pass through a register."""

    def _unpacked(self, slot: SSAValue, argument: SSAValue) -> SSAValue:
        if buffers.is_buffer(argument):
            return slot
        bits = self.code.resize(slot, IntegerType(dtypes.of(argument.type).bits))
        return self.code.convert("bitcast", bits, llvm_type(argument.type))

    def _leave(self, status: SSAValue) -> None:
        word = self.code.prologue.args[-1]
        self.code.op(llvm.StoreOp, [status, word], None, alignment=integer(8), volatile_=UnitAttr())
        self.code.add(llvm.ReturnOp())

    def _allocate(self, op: tirx.AllocOp) -> SSAValue:
        dtype = buffers.dtype_of(op.buffer)
        size = product(op.shape) * dtype.bytes
        if buffers.is_shared(op.buffer) and self.nest.is_known_on_host(size):
            is_swizzled = op.buffer in self.memory.swizzles
            return self._allocate_shared(size, PERIOD_BYTES if is_swizzled else gpux.SHARED_ALIGNMENT)
        if size.terms or size.offset > LARGEST_LOCAL_BYTES:
            problem = f"{name_of(op.buffer)} is too large for a thread, or of unknown size"
            raise XtirError(f"{problem}; run unify-thread-binding first", op)
        element = i8 if dtype is dtypes.BOOL else llvm_type(dtype.value)
        return self.code.stack(max(size.offset // dtype.bytes, 1), element=element, alignment=WIDEST_BYTES)

    def _allocate_shared(self, size: Expr, alignment: int) -> SSAValue:
        start = self.shared_bytes.ceildiv(alignment) * alignment
        self.shared_bytes = start + maximum(size, ZERO)
        base = self.code.add(llvm.AddressOfOp(SHARED_MEMORY, nvvm.SHARED))
        if start.terms:
            return self.code.offset(base, i8, self.indices.value(start))
        return self.code.offset(base, i8, start.offset)

    def value(self, op: Operation) -> SSAValue:
        result = op.results[0]
        if result in self._copied:
            return self.code.undefined(llvm_type(result.type))
        if isinstance(op, tirx.AddressOp):
            raise XtirError("a kernel cannot take the address of an element", op)
        if takes_fast_exp(op):
            return self._fast_exp(self.get(op.operands[0]))
        user = result.get_user_of_unique_use()
        if isinstance(op, tirx.LoadOp) and isinstance(user, gpux.LdMatrixOp):
            return self._load_matrices(op, user)
        return super().value(op)

    def _fast_exp(self, value: SSAValue) -> SSAValue:
        code = self.code

        def power_of_two(exponent: SSAValue) -> SSAValue:
            return code.intrinsic("nvvm.ex2.approx.ftz.f32", [exponent], f32)

        exponents = code.binary("fmul", value, math.log2(math.e))
        if not dtypes.lanes(value.type):
            return power_of_two(exponents)
        powers = code.undefined(value.type)
        for lane in range(dtypes.lanes(value.type)):
            powers = code.insert(powers, power_of_two(code.extract(exponents, lane)), lane)
        return powers

    def statement(self, op: Operation) -> None:
        match op:
            case tirx.ForOp(kind="launch"):
                index = self.code.op(nvvm.REGISTERS[op.axis], [], i32)
                self.values[op.value] = self.code.resize(index, i64)
                self.region(op.body)
            case tirx.ForOp():
                is_narrow = all(map(self.indices.fits, (op.start, op.stop, op.stop + op.step)))
                type = i32 if is_narrow else i64
                self.loop(op, self.indices.value(op.start, type), self.indices.value(op.stop, type))
            case tirx.StoreOp() if op in self._copies:
                self._copy(self._copies[op])
            case gpux.BulkCopyOp():
                self.hopper.copy(op)
            case gpux.SynchronizingOp():
                self.hopper.synchronize(op)
            case tirx.TimerOp():
                raise XtirError("a kernel of a GPU has no timers", op)
            case _:
                super().statement(op)

    def _copy(self, copy: _Copy) -> None:
        code = self.code
        size = bytes_moved(copy.load)
        destination = self.memory.pointer(copy.store)
        source = self.memory.pointer(copy.load)
        operands = [destination, source]
        if isinstance(copy.source.owner, tirx.IfOp):  # where it is not taken, no byte is read
            is_taken = self.get(copy.source.owner.condition)
            valid_source = code.select(is_taken, source, self.get(copy.load.buffer))
            count = code.select(is_taken, code.constant(size, i32), code.constant(0, i32))
            operands = [destination, valid_source, count]
        modifier = nvvm.CacheModifier("cg" if size == WIDEST_BYTES else "ca")
        code.op(nvvm.AsyncCopyOp, operands, None, size=integer(size, i32), modifier=modifier)

    def _load_matrices(self, load: tirx.LoadOp, user: gpux.LdMatrixOp) -> SSAValue:
        if self.get(load.buffer).type != nvvm.SHARED or load.mask is not None or not is_aligned_vector(load):
            raise XtirError("warp_ldmatrix needs rows of shared memory that start on 16 bytes", load)
        type = llvm_type(load.value.type)
        return warps.ldmatrix(self.code, self.memory.pointer(load), type, user.is_transposed)

    def _call(self, op: tirx.OpaqueOp) -> SSAValue:
        return _INSTRUCTIONS.get(type(op), DeviceBody._refuse)(self, op)

    def _refuse(self, op: tirx.OpaqueOp) -> NoReturn:
        name, _ = op.as_call()
        if isinstance(op, gpux.AllreduceOp):
            raise XtirError(f"{name} has no instruction; run lower-thread-allreduce first", op)
        problem = f"a kernel cannot call {name}"
        if isinstance(op, tirx.CallOp) and op.intrinsic is not None:
            problem += "; for tensor cores, tensorize with the wmma intrinsics"
        raise XtirError(problem, op)

    def _barrier(self, op: gpux.BarrierOp) -> SSAValue:
        if op.is_for_warp:
            return self.code.op(nvvm.WarpBarrierOp, [self.code.constant(-1, i32)], None)
        return self.code.op(nvvm.BarrierOp, [], None)

    def _shuffle(self, op: gpux.ShuffleOp) -> SSAValue:
        mask, value, lane, width, _ = map(self.get, op.operands)
        return warps.shuffle(self.code, op.kind.data, mask, value, lane, width)

    def _ldmatrix(self, op: gpux.LdMatrixOp) -> SSAValue:
        """The instruction has been emitted for its load."""
        if not isinstance(op.row.owner, tirx.LoadOp) or not op.row.has_one_use():
            raise XtirError("warp_ldmatrix takes a load that nothing else uses", op)
        return self.get(op.row)

    def _mma(self, op: gpux.MmaOp) -> SSAValue:
        factors = dtypes.of(op.a.type).name
        # Where there is none, `require_instructions` refuses the one that later GPUs have.
        instruction = self.instructions.mma_for(factors) or DEFAULT.instructions.mma_for(factors)
        assert instruction is not None
        return warps.mma(self.code, instruction, self.get(op.a), self.get(op.b), self.get(op.c))

    def _warpgroup_mma(self, op: gpux.WarpgroupMmaOp) -> SSAValue:
        return self.hopper.multiply(op)

    def _marked(self, op: gpux.LoadMarkOp) -> SSAValue:
        """The load or the store has seen the mark."""
        return self.get(op.loaded)

    def _commit(self, op: gpux.CommitGroupOp) -> SSAValue:
        return self.code.op(nvvm.CommitOp, [], None)

    def _wait(self, op: gpux.WaitGroupOp) -> SSAValue:
        return self.code.op(nvvm.WaitOp, [], None, n=integer(op.pending.value.data, i32))


_INSTRUCTIONS: dict[type[Operation], Callable[[DeviceBody, Any], SSAValue]] = {
    gpux.BarrierOp: DeviceBody._barrier,
    gpux.ShuffleOp: DeviceBody._shuffle,
    gpux.LdMatrixOp: DeviceBody._ldmatrix,
    gpux.MmaOp: DeviceBody._mma,
    gpux.WarpgroupMmaOp: DeviceBody._warpgroup_mma,
    gpux.AsyncCopyOp: DeviceBody._marked,
    gpux.ReadOnlyOp: DeviceBody._marked,
    gpux.CommitGroupOp: DeviceBody._commit,
    gpux.WaitGroupOp: DeviceBody._wait,
}


def has_instruction(instructions: Instructions, op: Operation) -> bool:
    """Any other op is expanded. So with no `cp.async`, a copy is a load and a store, and needs no wait."""
    if isinstance(op, gpux.AsyncCopyOp | gpux.CommitGroupOp | gpux.WaitGroupOp):
        return instructions.async_copy
    return type(op) in _INSTRUCTIONS or isinstance(op, gpux.SynchronizingOp)
