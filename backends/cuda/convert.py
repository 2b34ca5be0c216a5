"""Converts device kernels to the `llvm` and `nvvm` dialects.

Each argument has 8 bytes: a pointer to global memory, or the bits of a number. One more, the last, points to
a word that a failing thread sets to a status as on the CPU. The attribute `xtir.launch` has the grid, the
block and the bytes of shared memory, in terms of the arguments.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    IntegerType,
    ModuleOp,
    UnitAttr,
    i8,
    i32,
    i64,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from xtir.backends.cuda import warps
from xtir.backends.cuda.memory import WIDEST_BYTES, DeviceMemory, NarrowIndices
from xtir.backends.cuda.ptx import LIBDEVICE
from xtir.backends.gpu.launches import LARGEST_LOCAL_BYTES, launch_of, sole_launch
from xtir.backends.llvm.abi import FAILURES
from xtir.backends.llvm.body import Body
from xtir.backends.llvm.code import integer, llvm_type
from xtir.backends.llvm.conversion import Conversion
from xtir.backends.llvm.text import declarations
from xtir.dialects import buffers, dtypes, function, gpux, nvvm, tirx
from xtir.dialects.errors import XtirError
from xtir.dialects.expansion import expanded
from xtir.dialects.index import ZERO, maximum
from xtir.dialects.index.expr import product
from xtir.dialects.launch import LaunchOp
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import find, walk
from xtir.dialects.target import Target
from xtir.dialects.tirx.intrinsics import WARP_SIZE
from xtir.passes.analysis import threads
from xtir.passes.analysis.threads import is_aligned_vector
from xtir.passes.gpu.inject_ptx_async_copy import COPY_BYTES, source_of
from xtir.passes.gpu.merge_shared_memory_allocations import SHARED_ALIGNMENT

LAUNCH = "xtir.launch"
SHARED_MEMORY = "xtir_shared_memory"
_STREAMING_THREADS, _FEW_REGISTERS = 512, 8


def symbol_for(name: str) -> str:
    """A name of PTX has only letters, digits, `_` and `$`."""
    return "xtir_kernel_" + re.sub(r"[^A-Za-z0-9_]", lambda found: f"${ord(found[0]):x}$", name)


class _KernelBody(Body):
    indices: NarrowIndices
    memory: DeviceMemory

    def __init__(self, kernel: Conversion, nest: threads.LaunchNest) -> None:
        arguments = kernel.source.args
        super().__init__(kernel, [*map(self._slot, arguments), nvvm.GLOBAL])
        code, self.nest, self.shared_bytes = self.code, nest, ZERO
        code.library = LIBDEVICE
        self.indices = NarrowIndices(code, self.get, self._facts)
        self.memory = DeviceMemory(self.indices)
        for argument, slot in zip(arguments, code.prologue.args):
            if not buffers.is_buffer(argument):
                bits = code.resize(slot, IntegerType(dtypes.of(argument.type).bits))
                slot = code.convert("bitcast", bits, llvm_type(argument.type))
            self.values[argument] = slot
        self._copied = {
            op.operands[0].owner: store
            for op in walk(kernel.source)
            if isinstance(op, gpux.AsyncCopyOp) and (store := self._asynchronous(op)) is not None
        }
        """The stores that are asynchronous copies, by the op that would load their values."""

    @staticmethod
    def _slot(argument: SSAValue) -> Attribute:
        return nvvm.GLOBAL if buffers.is_buffer(argument) else i64

    def _asynchronous(self, mark: gpux.AsyncCopyOp) -> tirx.StoreOp | None:
        load, store = source_of(mark.operands[0]), mark.result and mark.result.get_user_of_unique_use()
        if load is None or not isinstance(store, tirx.StoreOp) or store.mask is not None:
            return None
        size = max(load.lanes, 1) * buffers.dtype_of(load.buffer).bytes
        places = isinstance(load.buffer.owner, Block) and isinstance(store.buffer.owner, tirx.AllocOp)
        fits = places and buffers.is_shared(store.buffer) and size in COPY_BYTES
        return store if fits and is_aligned_vector(load) and is_aligned_vector(store) else None

    def _leave(self, status: SSAValue) -> None:
        self.code.op(
            llvm.StoreOp,
            [status, self.code.prologue.args[-1]],
            None,
            alignment=integer(8),
            volatile_=UnitAttr(),
        )
        self.code.add(llvm.ReturnOp())

    def _allocate(self, op: tirx.AllocOp) -> SSAValue:
        code, type, name = self.code, buffers.dtype_of(op.buffer), name_of(op.buffer)
        size = product(op.shape) * type.bytes
        if buffers.is_shared(op.buffer) and self.nest.is_known_on_host(size):
            start = self.shared_bytes.ceildiv(SHARED_ALIGNMENT) * SHARED_ALIGNMENT
            self.shared_bytes = start + maximum(size, ZERO)
            base = code.add(llvm.AddressOfOp(SHARED_MEMORY, nvvm.SHARED))
            return code.offset(base, i8, self.indices.value(start) if start.terms else start.offset)
        if size.terms or size.offset > LARGEST_LOCAL_BYTES:
            raise XtirError(
                f"{name} is too large for a thread, or of unknown size; run unify-thread-binding first", op
            )
        element = i8 if type is dtypes.BOOL else llvm_type(type.value)
        return code.stack(max(size.offset // type.bytes, 1), element=element, alignment=WIDEST_BYTES)

    def value(self, op: Operation) -> SSAValue:
        if op in self._copied:
            return self.code.undefined(llvm_type(op.results[0].type))
        if isinstance(op, tirx.AddressOp):
            raise XtirError("a kernel cannot take the address of an element", op)
        user = op.results[0].get_user_of_unique_use()
        if isinstance(op, tirx.LoadOp) and isinstance(user, gpux.LdMatrixOp):
            if self.get(op.buffer).type != nvvm.SHARED or op.mask is not None or not is_aligned_vector(op):
                raise XtirError("warp_ldmatrix needs rows of shared memory that start on 16 bytes", op)
            type, transposed = llvm_type(op.value.type), user.is_transposed
            return warps.ldmatrix(self.code, self.memory.pointer(op), type, transposed)
        return super().value(op)

    def statement(self, op: Operation) -> None:
        code = self.code
        if isinstance(op, tirx.ForOp) and op.kind == "launch":
            self.values[op.value] = code.resize(code.op(nvvm.REGISTERS[op.axis], [], i32), i64)
            self.region(op.body)
        elif isinstance(op, tirx.ForOp):
            bounds = op.start, op.stop, op.stop + op.step
            type = i32 if all(map(self.indices.fits, bounds)) else i64
            self.loop(op, self.indices.value(op.start, type), self.indices.value(op.stop, type))
        elif (
            isinstance(op, tirx.StoreOp)
            and isinstance(mark := op.value.owner, gpux.AsyncCopyOp)
            and ((source := mark.operands[0]).owner in self._copied)
        ):
            self._copy(source, op)
        elif isinstance(op, tirx.TimerOp):
            raise XtirError("a kernel of a GPU has no timers", op)
        else:
            super().statement(op)

    def _copy(self, source: SSAValue, store: tirx.StoreOp) -> None:
        code, load = self.code, source_of(source)
        assert load is not None
        size = max(load.lanes, 1) * buffers.dtype_of(load.buffer).bytes
        operands = [self.memory.pointer(store), self.memory.pointer(load)]
        if isinstance(branch := source.owner, tirx.IfOp):
            inside = self.get(branch.condition)
            operands[1] = code.select(inside, operands[1], self.get(load.buffer))
            operands.append(code.select(inside, code.constant(size, i32), code.constant(0, i32)))
        modifier = nvvm.CacheModifier("cg" if size == WIDEST_BYTES else "ca")
        code.op(nvvm.AsyncCopyOp, operands, None, size=integer(size, i32), modifier=modifier)

    def _call(self, op: tirx.OpaqueOp) -> SSAValue:
        code, (name, _) = self.code, op.as_call()
        if isinstance(op, gpux.AllreduceOp):
            raise XtirError(f"{name} has no instruction; run lower-thread-allreduce first", op)
        if isinstance(op, tirx.CallOp | LaunchOp):
            remedy = "; for tensor cores, tensorize with the wmma intrinsics" * ("intrinsic" in op.properties)
            raise XtirError(f"a kernel cannot call {name}{remedy}", op)
        given = [self.get(operand) for operand in op.operands]
        match op:
            case gpux.ShuffleOp():
                kind = {"xor": "bfly"}.get(op.kind.data, op.kind.data)
                return warps.shuffle(code, kind, *given[:4])
            case gpux.BarrierOp() if op.is_for_warp:
                return code.op(nvvm.WarpBarrierOp, [code.constant(-1, i32)], None)
            case gpux.BarrierOp():
                return code.op(nvvm.BarrierOp, [], None)
            case gpux.CommitGroupOp():
                return code.op(nvvm.CommitOp, [], None)
            case gpux.WaitGroupOp():
                return code.op(nvvm.WaitOp, [], None, n=integer(op.pending.value.data, i32))
            case gpux.MmaOp():
                return warps.mma(code, dtypes.of(op.operands[0].type), *given)
            case gpux.LdMatrixOp() if not (isinstance(op.row.owner, tirx.LoadOp) and op.row.has_one_use()):
                raise XtirError(f"{name} takes a load that nothing else uses", op)
        return given[0]


def _promises(argument: SSAValue, nest: threads.LaunchNest) -> DictionaryAttr:
    if not buffers.is_buffer(argument):
        return DictionaryAttr({})
    marks: dict[str, Attribute] = {"llvm.align": integer(WIDEST_BYTES)}
    if threads.changes_across_barriers(argument, nest):
        return DictionaryAttr(marks)
    return DictionaryAttr({"llvm.noalias": UnitAttr(), **marks})


def convert_kernel(source: FuncOp, target: Target) -> llvm.FuncOp:
    source = expanded(source, keeps=lambda op: isinstance(op, gpux.GpuOp))
    kernel, nest = Conversion(source), sole_launch(source, ConvertTirxToNVVM.name)
    body = _KernelBody(kernel, nest)
    body.region(source.body.block)
    body.code.add(llvm.ReturnOp())
    launch = launch_of(source, nest, body.shared_bytes, target)
    types = body.code.prologue.arg_types
    status = DictionaryAttr({"llvm.noalias": UnitAttr(), "llvm.align": integer(WIDEST_BYTES)})
    attributes = ArrayAttr([*(_promises(argument, nest) for argument in source.args), status])
    converted = llvm.FuncOp(
        symbol_for(source.sym_name.data),
        llvm.LLVMFunctionType(types),
        llvm.LinkageAttr("external"),
        body=body.code.finish(),
        other_props={"arg_attrs": attributes},
    )
    # Left to itself, ptxas spills a few registers to fit one more block. A kernel that holds a tile gets all
    # that it can use, and one that only streams leaves room for enough threads to keep memory busy.
    count = max(nest.size().constant or target.max_num_threads, WARP_SIZE)
    held = [product(op.shape).offset for op in find(source, tirx.AllocOp) if not buffers.is_shared(op.buffer)]
    streams = sum(held) <= _FEW_REGISTERS
    converted.location = source.location
    converted.attributes |= {
        nvvm.KERNEL: UnitAttr(),
        nvvm.FEWEST_BLOCKS: integer(max(_STREAMING_THREADS // count, 1) if streams else 1, i32),
        LAUNCH: launch,
        FAILURES: ArrayAttr(kernel.failures),
        nvvm.MOST_THREADS: DenseArrayBase.from_list(i32, [count, 1, 1]),
    }
    return converted


def gpu_target(given: str | None, kind: str = "cuda") -> Target:
    """The given target, or else the current one if it is of this kind, or else the kind's default."""
    current = Target.current()
    target = (
        Target(given) if given else current if current is not None and current.kind == kind else Target(kind)
    )
    if target.kind != kind:
        raise XtirError(f'the target must be a GPU of the kind "{kind}", not {target}')
    return target


@dataclass(frozen=True)
class ConvertTirxToNVVM(ModulePass):
    """Converts each device kernel to the `llvm` and `nvvm` dialects. Host functions stay as they are.

    A kernel with more threads, blocks or shared memory than `target` allows is an error. Runs after
    `split-host-device`.
    """

    name = "convert-tirx-to-nvvm"

    target: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        converted: list[llvm.FuncOp] = []
        for source in [inner for inner in op.ops if function.is_kernel(inner)]:
            function.check_supported(source)
            if function.DEVICE_KERNEL in source.attributes:
                with gpu_target(self.target) as target:
                    converted.append(convert_kernel(source, target))
                Rewriter.replace_op(source, converted[-1], [])
            for loop in threads.bound_loops(source) if source.parent is not None else ():
                raise XtirError(
                    f"{self.name} cannot handle a host function with threads; run split-host-device first",
                    loop,
                )
        if any(isinstance(inner, llvm.AddressOfOp) for kernel in converted for inner in kernel.walk()):
            memory = llvm.LLVMArrayType(0, i8)
            op.body.block.add_op(
                llvm.GlobalOp(memory, SHARED_MEMORY, "external", addr_space=3, alignment=SHARED_ALIGNMENT)
            )
        op.body.block.add_ops(declarations(converted))
