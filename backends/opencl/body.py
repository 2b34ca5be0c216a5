"""Writes the statements of a device kernel as OpenCL C."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from xdsl.dialects.builtin import UnrealizedConversionCastOp, f16
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.backends.gpu.launches import LARGEST_LOCAL_BYTES, sole_launch
from xtir.backends.llvm.abi import FAILURE_BITS
from xtir.backends.llvm.conversion import Conversion
from xtir.backends.opencl.arithmetic import MOVES, ON_VECTORS, Arithmetic
from xtir.backends.opencl.memory import FAILED, CMemory, images_of
from xtir.backends.opencl.text import VECTOR_LENGTHS, CValue, KernelText
from xtir.dialects import gpux, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import IndexedOp
from xtir.dialects.gpux import BLOCK_AXES, THREAD_AXES
from xtir.dialects.index import ZERO, Expr, maximum
from xtir.dialects.index.expr import product
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.rewriting import find, walk
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import FLOAT32, INT64, DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.control import yielded
from xtir.passes.analysis.loops import IRREGULAR, running_condition
from xtir.passes.analysis.threads import changes_across_barriers, fits_32_bits, is_written

_SHARED_ALIGNMENT = 16
"""The size of the `uint4` that local memory is declared in."""
_LARGEST_SHOWN_INDEX = (1 << (63 - FAILURE_BITS)) - 1


def _type_names(op: Operation) -> set[str]:
    names: set[str] = set()
    for value in (*op.operands, *op.results):
        if buffers.is_buffer(value):
            names.add(buffers.dtype_of(value).name)
        else:
            names.add(dtypes.of(value.type).name)
    return names


def _needs_half(op: Operation) -> bool:
    """A conversion to or from a double cannot go through a float, as that would round twice."""
    types = _type_names(op)
    if "float16" not in types:
        return False
    opcode = scalar.opcode(op)
    computes = isinstance(op, tirx.ReduceOp) or (opcode in scalar.OPS and _short(opcode) not in MOVES)
    return computes or "float64" in types


def _extensions(source: FuncOp) -> list[str]:
    ops = walk(source.body.block)
    extensions: list[str] = []
    if any(map(_needs_half, ops)) or f16 in source.body.block.arg_types:
        extensions.append("cl_khr_fp16")
    if any("float64" in _type_names(op) for op in ops):
        extensions.append("cl_khr_fp64")
    return extensions


def _short(opcode: str) -> str:
    return opcode.partition(".")[2]


def _lanes(op: Operation) -> range:
    """Those of the result. A scalar has one."""
    return range(dtypes.lanes(op.results[0].type) or 1)


class BodyWriter:
    """`_WRITERS` has the method for each op."""

    def __init__(self, source: FuncOp) -> None:
        self.kernel = Conversion(source)
        self.nest = sole_launch(source, "opencl")
        self.shared_bytes = ZERO
        self.extensions = _extensions(source)
        self.arithmetic = Arithmetic(computes_in_half="cl_khr_fp16" in self.extensions)
        self.text = KernelText(self.kernel.analysis, self.arithmetic)
        may_fail = bool(find(source, tirx.AssertOp) or find(source, tirx.CheckIndexOp))
        has_barriers = bool(find(source, gpux.BarrierOp))
        self.memory = CMemory(self.text, images_of(source), goes_on=may_fail and has_barriers)
        arrays = filter(buffers.is_buffer, source.args)
        self.exchanged = {array for array in arrays if changes_across_barriers(array, self.nest)}
        """The arrays through which work-items may pass values to each other."""
        self.parameters = [self._parameter(argument) for argument in source.args]
        if self.memory.goes_on:
            self.text.line(f"bool {FAILED} = false;")

    def _parameter(self, argument: SSAValue) -> str:
        name = self.text.name(argument)
        if buffers.is_buffer(argument):
            self.text.values[argument] = CValue([name])
            return self._array_parameter(argument, name)
        self.text.values[argument] = self._unpacked(name, dtypes.of(argument.type))
        return f"long {name}"

    def _array_parameter(self, array: SSAValue, name: str) -> str:
        image = self.memory.images.get(array)
        if image is not None:
            access = "__write_only" if image.is_written else "__read_only"
            return f"{access} image2d_t {name}"
        type = self.memory.storage(buffers.dtype_of(array))
        if array in self.exchanged:
            return f"__global {type} *{name}"
        if is_written(array):
            return f"__global {type} *restrict {name}"
        return f"__global const {type} *restrict {name}"

    def _unpacked(self, word: str, dtype: DType) -> CValue:
        if dtype is INT64:
            return CValue([word])
        bits = dtypes.DTYPES.get(f"int{dtype.bits}", dtype)
        value = self.arithmetic.apply("trunci", [word], INT64, bits)
        if dtype.is_float:
            value = self.arithmetic.apply("bitcast", [value], bits, dtype)
        return self.text.scalars(dtype, [value])

    def region(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, IndexedOp):
                self.text.op = op
            if op.results and scalar.constant_value(op.results[0]) is not None:
                continue  # it is written out at each use
            value = _WRITERS[type(op)](self, op)
            if value is not None:
                self.text.values[op.results[0]] = value

    # Buffers

    def _allocate(self, op: tirx.AllocOp) -> CValue:
        text = self.text
        name = text.name(op.buffer)
        dtype = buffers.dtype_of(op.buffer)
        type = self.memory.storage(dtype)
        size = product(op.shape) * dtype.bytes
        count = max(size.offset // dtype.bytes, 1)
        if buffers.is_shared(op.buffer) and self.nest.is_known_on_host(size):
            self._allocate_shared(name, type, size)
        elif size.terms or size.offset > LARGEST_LOCAL_BYTES:
            raise XtirError(f"{name_of(op.buffer)} is too large for a thread, or of unknown size", op)
        elif type == "half" and not self.arithmetic.computes_in_half:
            text.line(f"ushort {name}_bits[{count}];")
            text.line(f"half *{name} = (half *){name}_bits;")
        elif op.buffer in self.kernel.steering:  # a compiler may remove a branch on unwritten memory
            text.line(f"{type} {name}[{count}] = {{0}};")
        else:
            text.line(f"{type} {name}[{count}];")
        return CValue([name])

    def _allocate_shared(self, name: str, type: str, size: Expr) -> None:
        start = self.shared_bytes.ceildiv(_SHARED_ALIGNMENT) * _SHARED_ALIGNMENT
        self.shared_bytes = start + maximum(size, ZERO)
        place = self.text.index(start // _SHARED_ALIGNMENT)
        self.text.line(f"__local {type} *{name} = (__local {type} *)(shared + ({place}));")

    def _load(self, op: tirx.LoadOp) -> CValue:
        return self.memory.load(op)

    def _store(self, op: tirx.StoreOp) -> None:
        self.memory.store(op)

    # Numbers

    def _index(self, op: tirx.IndexOp | tirx.OffsetOp) -> CValue:
        return self.text.scalars(INT64, [self.text.index(op.exprs[0], lane) for lane in _lanes(op)])

    def _test(self, op: tirx.TestOp) -> CValue:
        return self.text.scalars(dtypes.BOOL, [self.text.test(op.exprs, lane) for lane in _lanes(op)])

    def _undefined(self, op: tirx.UndefOp) -> CValue:
        return CValue([self.arithmetic.constant(0, dtypes.of(op.result.type))])

    def _signless(self, op: UnrealizedConversionCastOp) -> CValue:
        return self.text.get(op.operands[0])

    def _broadcast(self, op: tirx.BroadcastOp) -> CValue:
        return CValue(self.text.get(op.scalar).lanes * dtypes.lanes(op.result.type))

    def _shuffle(self, op: tirx.ShuffleOp) -> CValue:
        lanes = self.text.get(op.lhs).lanes + self.text.get(op.rhs).lanes
        return CValue([lanes[pick] for pick in op.picks])

    def _reduce(self, op: tirx.ReduceOp) -> CValue:
        dtype = dtypes.of(op.result.type)
        parts = self.text.get(op.vector).lanes
        while len(parts) > 1:
            combined = self.arithmetic.apply(_short(op.combiner.data), parts[:2], dtype, dtype)
            parts = parts[2:] + self.text.scalars(dtype, [combined]).lanes
        return CValue(parts)

    def _lanewise(self, op: Operation) -> CValue:
        name = _short(scalar.opcode(op))
        if name == "sigmoid":
            raise XtirError(f"{op.name} has no instruction; run expand-math first", op)
        operands = [self.text.get(operand) for operand in op.operands]
        source = dtypes.of(op.operands[0].type)
        result = dtypes.of(op.results[0].type)
        count = dtypes.lanes(op.results[0].type)
        if count in VECTOR_LENGTHS and name in ON_VECTORS and result is FLOAT32:
            wholes = [operand.vector("float") for operand in operands]
            return self.text.vector("float", count, self.arithmetic.apply(name, wholes, source, result))
        predicate = scalar.predicate_of(op)
        texts: list[str] = []
        for lane in _lanes(op):
            scalars = [operand.lane(lane) for operand in operands]
            if predicate is None:
                texts.append(self.arithmetic.apply(name, scalars, source, result))
            else:
                texts.append(self.arithmetic.compare(predicate, scalars[0], scalars[1], source))
        return self.text.scalars(result, texts)

    # Control flow

    def _variable_for(self, op: tirx.IfOp, type: str) -> CValue:
        count = dtypes.lanes(op.results[0].type)
        if count in VECTOR_LENGTHS and type != "bool":
            return self.text.vector(type, count, f"({type}{count})(0)")
        return CValue([self.text.let(type, "0") for _ in _lanes(op)])

    def _assign(self, variable: CValue, value: CValue, type: str) -> None:
        if variable.whole is not None:
            self.text.line(f"{variable.whole} = {value.vector(type)};")
            return
        for target, lane in zip(variable.lanes, value.lanes):
            self.text.line(f"{target} = {lane};")

    def _choice(self, op: tirx.IfOp) -> CValue:
        type = self.arithmetic.type(dtypes.of(op.results[0].type))
        variable = self._variable_for(op, type)
        for head, block in self._arms(op):
            with self.text.scope(head):
                self.region(block)
                self._assign(variable, self.text.get(yielded(block)), type)
        return variable

    def _arms(self, op: tirx.IfOp) -> list[tuple[str, Block]]:
        arms = [(f"if ({self.text.get(op.condition).scalar})", op.then_body)]
        if op.else_body.first_op is not None:
            arms.append(("else", op.else_body))
        return arms

    def _branch(self, op: tirx.IfOp) -> CValue | None:
        if op.results:
            return self._choice(op)
        for head, block in self._arms(op):
            with self.text.scope(head):
                self.region(block)
        return None

    def _loop(self, op: tirx.ForOp) -> None:
        text = self.text
        is_narrow = fits_32_bits(op.start, text.facts) and fits_32_bits(op.stop + op.step, text.facts)
        type = "int" if is_narrow else "long"
        if op.kind == "launch":
            text.values[op.value] = CValue([text.let(type, _AXES[op.axis], op.value)])
            self.region(op.body)
            return
        name = text.name(op.value)
        text.values[op.value] = CValue([name])
        start = text.index(op.start)
        stop = text.index(op.stop)
        with text.scope(f"for ({type} {name} = {start}; {name} < {stop}; {name} += {op.step})"):
            self.region(op.body)
            if IRREGULAR in op.attributes and (condition := running_condition(op)) is not None:
                self._break_unless(condition)

    def _break_unless(self, condition: SSAValue) -> None:
        self.text.line(f"if (!{self.text.get(condition).scalar}) break;")

    def _while(self, op: tirx.WhileOp) -> None:
        running = f"!{FAILED}" if self.memory.goes_on else "true"
        with self.text.scope(f"while ({running})"):
            self.region(op.header)
            self._break_unless(yielded(op.header))
            self.region(op.body)

    def _require(self, condition: str, status: str) -> None:
        fails = f"!({condition})"
        ending = "return;"
        if self.memory.goes_on:
            fails = f"!{FAILED} && {fails}"
            ending = f"{FAILED} = true;"
        with self.text.scope(f"if ({fails})"):
            self.text.line(f"*status = {status};")
            self.text.line(ending)

    def _assert(self, op: tirx.AssertOp) -> None:
        number = self.kernel.failure("error", op.message.data, op)
        self._require(self.text.get(op.condition).scalar, str(number))

    def _check_index(self, op: tirx.CheckIndexOp) -> None:
        index = self.text.let("long", self.text.index(op.exprs[0]))
        number = self.kernel.failure("bounds", op.subject.data, op)
        shown = f"clamp({index}, -{_LARGEST_SHOWN_INDEX}L, {_LARGEST_SHOWN_INDEX}L)"
        inside = f"0 <= {index} && {index} < {self.text.index(op.exprs[1])}"
        self._require(inside, f"{shown} * {1 << FAILURE_BITS} + {number}")

    def _barrier(self, op: gpux.BarrierOp) -> None:
        fences = "CLK_LOCAL_MEM_FENCE"
        if self.exchanged:  # whichever scope it names, as on CUDA
            fences += " | CLK_GLOBAL_MEM_FENCE"
        self.text.line(f"barrier({fences});")

    def _nothing(self, op: Operation) -> None:
        pass

    def _refuse(self, op: Operation) -> NoReturn:
        if isinstance(op, tirx.AddressOp):
            raise XtirError("a kernel cannot take the address of an element", op)
        if not isinstance(op, tirx.OpaqueOp):
            raise XtirError("a kernel of a GPU has no timers", op)
        name, _ = op.as_call()
        if isinstance(op, gpux.AllreduceOp):
            raise XtirError(f"{name} has no instruction; run lower-thread-allreduce first", op)
        if gpux.is_collective(op):
            raise XtirError(f"{name} needs the warps of CUDA; on OpenCL, use shared memory", op)
        raise XtirError(f"a kernel cannot call {name}", op)


_AXES = {
    **{axis: f"get_group_id({number})" for number, axis in enumerate(BLOCK_AXES)},
    **{axis: f"get_local_id({number})" for number, axis in enumerate(THREAD_AXES)},
}
_WITHOUT_TEXT = (
    ReturnOp, tirx.YieldOp, tirx.ReshapeOp, tirx.AssumeOp, tirx.AssumeShapeOp, tirx.OpaqueAccessOp,
    tirx.PrefetchOp,
)  # fmt: skip
_REFUSED = (tirx.AddressOp, tirx.StartTimerOp, tirx.StopTimerOp, tirx.CallOp, *gpux.CALLS.values())
_WRITERS: dict[type[Operation], Callable[[BodyWriter, Any], CValue | None]] = {
    **dict.fromkeys(_WITHOUT_TEXT, BodyWriter._nothing),
    **dict.fromkeys(_REFUSED, BodyWriter._refuse),
    **dict.fromkeys(scalar.OPS.values(), BodyWriter._lanewise),
    tirx.AllocOp: BodyWriter._allocate,
    tirx.LoadOp: BodyWriter._load,
    tirx.StoreOp: BodyWriter._store,
    tirx.IndexOp: BodyWriter._index,
    tirx.OffsetOp: BodyWriter._index,
    tirx.TestOp: BodyWriter._test,
    tirx.UndefOp: BodyWriter._undefined,
    UnrealizedConversionCastOp: BodyWriter._signless,
    tirx.BroadcastOp: BodyWriter._broadcast,
    tirx.ShuffleOp: BodyWriter._shuffle,
    tirx.ReduceOp: BodyWriter._reduce,
    tirx.LanewiseOp: BodyWriter._lanewise,
    tirx.IfOp: BodyWriter._branch,
    tirx.ForOp: BodyWriter._loop,
    tirx.WhileOp: BodyWriter._while,
    tirx.AssertOp: BodyWriter._assert,
    tirx.CheckIndexOp: BodyWriter._check_index,
    gpux.BarrierOp: BodyWriter._barrier,
}
