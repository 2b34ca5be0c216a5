"""Writes a device kernel as OpenCL C 1.2.

A number is passed as the 8 bytes of its bits. Two more arguments follow: a word that a failing thread sets to
a status as on the CPU, and the local memory.
"""

from __future__ import annotations

import zlib
from typing import Any

from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.backends.gpu.launches import LARGEST_LOCAL_BYTES, launch_of, sole_launch
from xtir.backends.llvm.abi import FAILURE_BITS
from xtir.backends.llvm.conversion import Conversion
from xtir.backends.opencl.arithmetic import HELPERS, MOVES, ON_VECTORS, Arithmetic
from xtir.backends.opencl.kernel import OpenCLKernel
from xtir.backends.opencl.memory import FAILED, Memory, images_of
from xtir.backends.opencl.text import VECTOR_LENGTHS, Text, Value, identifier
from xtir.backends.runtime.failures import failures_of
from xtir.dialects import buffers, dtypes, gpux, scalar, tirx
from xtir.dialects.dtypes import FLOAT32, INT64
from xtir.dialects.errors import XtirError
from xtir.dialects.expansion import expanded
from xtir.dialects.index import ZERO, maximum
from xtir.dialects.index.expr import product
from xtir.dialects.indexed import IndexedOp
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import find, walk
from xtir.dialects.target import Target
from xtir.dialects.tirx.control import yielded
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES
from xtir.passes.analysis.kernels import OVERWRITES
from xtir.passes.analysis.loops import IRREGULAR, running_condition
from xtir.passes.analysis.threads import changes_across_barriers, fits_32_bits, is_written

_SAMPLER = (
    "__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;"
)
_ALIGNMENT = 16


def _types(op: Operation) -> set[str]:
    values = (*op.operands, *op.results)
    return {(buffers.dtype_of(v) if buffers.is_buffer(v) else dtypes.of(v.type)).name for v in values}


def _needs_half(op: Operation) -> bool:
    name = scalar.opcode(op)
    computes = isinstance(op, tirx.ReduceOp) or (name in scalar.OPS and name.partition(".")[2] not in MOVES)
    return computes and "float16" in _types(op) or {"float16", "float64"} <= _types(op)


class _Writer:
    def __init__(self, source: FuncOp) -> None:
        ops = walk(source.body.block)
        self.kernel, self.nest, self.shared_bytes = Conversion(source), sole_launch(source, "opencl"), ZERO
        has_half = any(map(_needs_half, ops)) or any(
            a.type == dtypes.DTYPES["float16"].value for a in source.args
        )
        self.extensions = ["cl_khr_fp16"] * has_half + ["cl_khr_fp64"] * any(
            "float64" in _types(op) for op in ops
        )
        self.arithmetic = Arithmetic(has_half)
        self.text = Text(self.kernel.analysis, self.arithmetic)
        may_fail = any(isinstance(op, tirx.AssertOp | tirx.CheckIndexOp) for op in ops)
        waits = any(isinstance(op, gpux.BarrierOp) for op in ops)
        self.memory = Memory(self.text, images_of(source), may_fail and waits)
        arrays = filter(buffers.is_buffer, source.args)
        self.exchanged = {array for array in arrays if changes_across_barriers(array, self.nest)}
        """The arrays through which work-items may pass values to each other."""
        self.parameters = list(map(self._parameter, source.args))
        if self.memory.goes_on:
            self.text.line(f"bool {FAILED} = false;")
        self.region(source.body.block)

    def _parameter(self, argument: SSAValue) -> str:
        text = self.text
        text.values[argument] = Value([name := text.name(argument)])
        if (image := self.memory.images.get(argument)) is not None:
            return f"__{'write' if image.is_written else 'read'}_only image2d_t {name}"
        if buffers.is_buffer(argument):
            type = self.memory.storage(buffers.dtype_of(argument))
            if argument in self.exchanged:
                return f"__global {type} *{name}"
            if is_written(argument):
                return f"__global {type} *restrict {name}"
            return f"__global const {type} *restrict {name}"
        if (dtype := dtypes.of(argument.type)) is not INT64:
            word = dtypes.DTYPES.get(f"int{dtype.bits}", dtype)
            bits = self.arithmetic.apply("trunci", [name], INT64, word)
            value = self.arithmetic.apply("bitcast", [bits], word, dtype) if dtype.is_float else bits
            text.values[argument] = text.scalars(dtype, [value])
        return f"long {name}"

    def region(self, block: Block) -> None:
        for op in block.ops:
            self.text.op = op if isinstance(op, IndexedOp) else self.text.op
            if not op.results:
                self.statement(op)
            elif scalar.constant_value(op.results[0]) is None and not isinstance(op, tirx.ReshapeOp):
                self.text.values[op.results[0]] = self.value(op)

    def _allocate(self, op: tirx.AllocOp) -> str:
        text, dtype, name = self.text, buffers.dtype_of(op.buffer), self.text.name(op.buffer)
        size, type = product(op.shape) * dtype.bytes, self.memory.storage(dtype)
        if buffers.is_shared(op.buffer) and self.nest.is_known_on_host(size):
            start = self.shared_bytes.ceildiv(_ALIGNMENT) * _ALIGNMENT
            self.shared_bytes = start + maximum(size, ZERO)
            text.line(
                f"__local {type} *{name} = (__local {type} *)(shared + ({text.index(start // _ALIGNMENT)}));"
            )
        elif size.terms or size.offset > LARGEST_LOCAL_BYTES:
            raise XtirError(f"{name_of(op.buffer)} is too large for a thread, or of unknown size", op)
        elif type == "half" and not self.arithmetic.computes_in_half:
            text.line(f"ushort {name}_bits[{max(size.offset // 2, 1)}];")
            text.line(f"half *{name} = (half *){name}_bits;")
        else:
            cleared = " = {0}" * (op.buffer in self.kernel.steering)
            text.line(f"{type} {name}[{max(size.offset // dtype.bytes, 1)}]{cleared};")
        return name

    def value(self, op: Operation) -> Value:
        text, result = self.text, op.results[0]
        if isinstance(op, tirx.AllocOp):
            return Value([self._allocate(op)])
        dtype, lanes = dtypes.of(result.type), range(dtypes.lanes(result.type) or 1)
        match op:
            case tirx.LoadOp():
                return self.memory.load(op)
            case tirx.IndexOp() | tirx.OffsetOp():
                return text.scalars(dtype, [text.index(op.exprs[0], lane) for lane in lanes])
            case tirx.TestOp():
                return text.scalars(dtype, [text.test(op.exprs, lane) for lane in lanes])
            case tirx.UndefOp():
                return Value([self.arithmetic.constant(0, dtype)])
            case tirx.AddressOp():
                raise XtirError("a kernel cannot take the address of an element", op)
            case tirx.OpaqueOp():
                self._call(op)
                return text.get(op.operands[0])
            case tirx.IfOp():
                return self._choice(op)
        operands = [text.get(operand) for operand in op.operands]
        match op:
            case tirx.BroadcastOp():
                return Value(operands[0].lanes * len(lanes))
            case tirx.ShuffleOp():
                return Value([(operands[0].lanes + operands[1].lanes)[pick] for pick in op.picks])
            case tirx.ReduceOp():
                parts = list(operands[0].lanes)
                while len(parts) > 1:
                    combined = self.arithmetic.apply(
                        op.combiner.data.partition(".")[2], parts[:2], dtype, dtype
                    )
                    parts = parts[2:] + text.scalars(dtype, [combined]).lanes
                return Value(parts)
        return self._lanewise(op, operands) if scalar.opcode(op) in scalar.OPS else operands[0]

    def _lanewise(self, op: Operation, operands: list[Value]) -> Value:
        name, predicate = scalar.opcode(op).partition(".")[2], scalar.predicate_of(op)
        source, result = dtypes.of(op.operands[0].type), dtypes.of(op.results[0].type)
        if name == "sigmoid":
            raise XtirError(f"{op.name} has no instruction; run expand-math first", op)
        if (
            (count := dtypes.lanes(op.results[0].type)) in VECTOR_LENGTHS
            and name in ON_VECTORS
            and result is FLOAT32
        ):
            wholes = [operand.vector("float") for operand in operands]
            return self.text.vector("float", count, self.arithmetic.apply(name, wholes, source, result))
        each = ([operand.lane(lane) for operand in operands] for lane in range(count or 1))
        if predicate is not None:
            return self.text.scalars(
                result, [self.arithmetic.compare(predicate, a, b, source) for a, b in each]
            )
        return self.text.scalars(result, [self.arithmetic.apply(name, own, source, result) for own in each])

    def _choice(self, op: tirx.IfOp) -> Value:
        text, type = self.text, self.arithmetic.type(dtypes.of(op.results[0].type))
        count = dtypes.lanes(op.results[0].type)
        is_vector = count in VECTOR_LENGTHS and type != "bool"
        zero = f"({type}{count})(0)"
        found = (
            text.vector(type, count, zero)
            if is_vector
            else Value([text.let(type, "0") for _ in range(count or 1)])
        )
        for head, region in zip((f"if ({text.get(op.condition).lanes[0]})", "else"), op.regions):
            with text.scope(head):
                self.region(region.block)
                given = text.get(yielded(region.block))
                for pair in (
                    [(found.whole, given.vector(type))] if is_vector else zip(found.lanes, given.lanes)
                ):
                    text.line("{} = {};".format(*pair))
        return found

    def _fail(self, condition: str, status: str) -> None:
        with self.text.scope(f"if ({f'!{FAILED} && ' * self.memory.goes_on}!({condition}))"):
            self.text.line(f"*status = {status};")
            self.text.line(f"{FAILED} = true;" if self.memory.goes_on else "return;")

    def _loop(self, op: tirx.ForOp) -> None:
        text = self.text
        type = "int" if all(fits_32_bits(e, text.facts) for e in (op.start, op.stop + op.step)) else "long"
        if op.kind == "launch":
            kind, axes = ("group", BLOCK_AXES) if op.axis in BLOCK_AXES else ("local", THREAD_AXES)
            text.values[op.value] = Value([text.let(type, f"get_{kind}_id({axes.index(op.axis)})", op.value)])
            return self.region(op.body)
        text.values[op.value] = Value([name := text.name(op.value)])
        start, stop = text.index(op.start), text.index(op.stop)
        with text.scope(f"for ({type} {name} = {start}; {name} < {stop}; {name} += {op.step})"):
            self.region(op.body)
            if IRREGULAR in op.attributes and (condition := running_condition(op)) is not None:
                text.line(f"if (!{text.get(condition).lanes[0]}) break;")
        return None

    def _call(self, op: tirx.OpaqueOp) -> None:
        name, _ = op.as_call()
        if isinstance(op, gpux.BarrierOp):
            fences = "CLK_LOCAL_MEM_FENCE"
            if self.exchanged:  # whichever scope it names, as on CUDA
                fences += " | CLK_GLOBAL_MEM_FENCE"
            self.text.line(f"barrier({fences});")
        elif isinstance(op, gpux.AllreduceOp):
            raise XtirError(f"{name} has no instruction; run lower-thread-allreduce first", op)
        elif gpux.is_collective(op):
            raise XtirError(f"{name} needs the warps of CUDA; on OpenCL, use shared memory", op)
        else:
            raise XtirError(f"a kernel cannot call {name}", op)

    def statement(self, op: Operation) -> None:
        text = self.text
        match op:
            case tirx.StoreOp():
                self.memory.store(op)
            case tirx.ForOp():
                self._loop(op)
            case tirx.IfOp():
                for head, region in zip((f"if ({text.get(op.condition).lanes[0]})", "else"), op.regions):
                    if head != "else" or region.block.first_op is not None:
                        with text.scope(head):
                            self.region(region.block)
            case tirx.WhileOp():
                with text.scope(f"while ({f'!{FAILED}' if self.memory.goes_on else 'true'})"):
                    self.region(op.header)
                    text.line(f"if (!{text.get(yielded(op.header)).lanes[0]}) break;")
                    self.region(op.body)
            case tirx.AssertOp():
                self._fail(
                    text.get(op.condition).lanes[0], str(self.kernel.failure("error", op.message.data, op))
                )
            case tirx.CheckIndexOp():
                index, limit = text.let("long", text.index(op.exprs[0])), (1 << 63 - FAILURE_BITS) - 1
                number = self.kernel.failure("bounds", op.subject.data, op)
                status = f"clamp({index}, -{limit}L, {limit}L) * {1 << FAILURE_BITS} + {number}"
                self._fail(f"0 <= {index} && {index} < {text.index(op.exprs[1])}", status)
            case tirx.OpaqueOp():
                self._call(op)
            case tirx.TimerOp():
                raise XtirError("a kernel of a GPU has no timers", op)


def convert_kernel(source: FuncOp, target: Target) -> OpenCLKernel:
    source = expanded(source)
    writer, name = _Writer(source), source.sym_name.data
    mark = "" if identifier(name) == name else f"_{zlib.crc32(name.encode(errors='surrogatepass')):08x}"
    symbol, launch = (
        f"xtir_{identifier(name)}{mark}",
        launch_of(source, writer.nest, writer.shared_bytes, target),
    )
    parameters = ",\n    ".join(
        [*writer.parameters, "__global volatile long *status", "__local uint4 *shared"]
    )
    block = [size.constant for size in launch.data[3:6]]
    known = f" __attribute__((reqd_work_group_size{tuple(block)}))" * all(size and size > 0 for size in block)
    body = "\n".join([f"__kernel{known}\nvoid {symbol}(\n    {parameters}) {{", *writer.text.lines, "}\n"])
    head = [f"#pragma OPENCL EXTENSION {extension} : enable" for extension in writer.extensions]
    head += [_SAMPLER] * bool(find(source, tirx.LoadOp) and "read_imagef(" in body)
    head += [text for helper, text in HELPERS.items() if f"{helper}(" in body]
    images: Any = [writer.memory.images.get(argument) for argument in source.args]
    failures = failures_of(ArrayAttr(writer.kernel.failures))
    return OpenCLKernel(
        name, symbol, target, launch, failures, None, head, body, images, writer.extensions,
        OVERWRITES in source.attributes,
    )  # fmt: skip
