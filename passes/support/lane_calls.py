"""Turns TVM's calls on the registers of a lane, and its asynchronous copies, into the ops of `gpux`."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xtir.dialects import gpux, stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import var
from xtir.dialects.gpux import MMA_TYPES, THREAD_AXES, WARP_SIZE
from xtir.dialects.index import Expr, simplify
from xtir.dialects.index.expr import flat_index
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.lanes import picked, reinterpreted
from xtir.dialects.kernels.rewriting import ancestors, erase, move
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.annotations import SIDE
from xtir.passes.analysis.accesses import Analysis, users_of
from xtir.passes.analysis.threads import is_bound, threads_around
from xtir.passes.support.intrinsic_calls import Call, Pointer, size_of

_TYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"} | {name: name for name in dtypes.DTYPES}
_ROW_BYTES = 16
"""What `ldmatrix` takes from each lane."""
_SUMS = 8
"""How many elements of a tile each lane holds."""


def _lanes_around(op: tirx.CallOp | tirx.AccessOp) -> tirx.ForOp | None:
    return next((loop for loop in threads_around(op) if loop.axis == THREAD_AXES[0]), None)


def _lane(call: Call) -> Expr:
    loop = _lanes_around(call.op)
    if loop is None or (loop.extent.constant or 1) % WARP_SIZE:
        raise call.error(f"must stand in a loop over threadIdx.x, of a multiple of {WARP_SIZE} threads")
    return simplify(loop.var.expr % WARP_SIZE, call.facts)


def _own_sums(call: Call, number: int, count: int) -> Pointer:
    """These calls name the start of a warp's tile, where the others name a lane's part."""
    start = call.pointer(number, offset=number + 1)
    if buffers.scope_of(start.buffer) == "warp":
        return start + _lane(call) * count
    return start


def fill(call: Call) -> None:
    call.expect(3, "the number of a lane's elements, A.data and an offset")
    count = call.constant(0)
    if not 0 < count <= 1024:
        raise call.error("fills from 1 to 1024 elements")
    sums = _own_sums(call, 1, count)
    sums.store(call.emitter.constant(0, sums.dtype, count), call.emitter, call.facts)


def store(call: Call) -> None:
    call.expect(6, "m, n, a pointer, A.data, an offset and a stride")
    if (call.constant(0), call.constant(1)) != (SIDE, SIDE):
        raise call.error(f"is supported with m and n of {SIDE}")
    sums = _own_sums(call, 3, _SUMS)
    target = call.pointer(2)
    if buffers.dtype_of(target.buffer).name == "uint8":  # all of shared memory, after TVM has merged it
        target = call.pointer(2, sums.dtype)
    lane = _lane(call)
    stride = call.index(5)
    for pair in range(_SUMS // 2):
        place = (lane // 4 + pair % 2 * 8) * stride + lane % 4 * 2 + pair // 2 * 8
        values = (sums + pair * 2).load(call.emitter, call.facts, 2)
        (target + place).store(call.emitter.cast(values, sums.dtype, target.dtype), call.emitter, call.facts)


def _gather_bytes(call: Call, registers: Pointer, start: Pointer) -> None:
    """The instruction transposes no bytes, so TVM's call takes a stride here, and loads 32 by 16 of B."""
    lane = _lane(call)
    stride = call.index(6)
    values: list[SSAValue] = []
    for byte in range(_ROW_BYTES):
        row = byte % 8 // 4 * 16 + lane % 4 * 4 + byte % 4
        values.append((start + (row * stride + lane // 4 + byte // 8 * 8)).load(call.emitter, call.facts))
    registers.store(picked(call.emitter, values, range(_ROW_BYTES)), call.emitter, call.facts)


def _repeated(call: Call, rows: Pointer, matrices: int) -> Pointer:
    """`gpux.ldmatrix` loads four matrices. The lanes whose rows TVM's call ignores repeat those of others."""
    emitter = call.emitter
    step = _ROW_BYTES // buffers.dtype_of(rows.buffer).bytes
    own, source = (
        emitter.op("arith.index_cast", emitter.index(number), to=dtypes.INT32.value)
        for number in (rows.offset // step, _lane(call) % (8 * matrices))
    )
    mask, width = (emitter.constant(number, dtypes.INT32) for number in (-1, WARP_SIZE))
    chunk = emitter.value(gpux.ShuffleOp.get("idx", [mask, own, source, width, width]))
    offset = var(emitter.op("arith.index_cast", chunk, to=dtypes.INDEX)).expr * step
    return Pointer(rows.buffer, rows.origin, offset, rows.dtype)


def load_matrices(call: Call) -> None:
    call.expect(7, 'whether to transpose, 1, 2 or 4, ".b16", A.data, an offset, a pointer and an offset')
    transposed = bool(call.constant(0))
    matrices = call.constant(1)
    call.text(2, ".b16")
    registers = call.pointer(3, offset=4)
    dtype = registers.dtype
    if transposed and dtype.bytes == 1 and matrices == 4:
        _gather_bytes(call, registers, call.pointer(5, dtype))
        return
    if matrices not in (1, 2, 4) or dtype.bytes > 4 or (transposed and dtype.bytes != 2):
        raise call.error("loads 1, 2 or 4 matrices, and transposes elements of 16 bits")
    _lane(call)
    rows = call.pointer(5, dtype, offset=6)
    if matrices < 4:
        rows = _repeated(call, rows, matrices)
    stored = Pointer(rows.buffer, rows.origin, rows.offset, buffers.dtype_of(rows.buffer))
    row = stored.load(call.emitter, call.facts, _ROW_BYTES // stored.dtype.bytes)
    parts = reinterpreted(call.emitter, call.emitter.value(gpux.LdMatrixOp.get(row, transposed)), dtype)
    registers.store(
        picked(call.emitter, [parts], range(4 * matrices // dtype.bytes)), call.emitter, call.facts
    )


def _factor(call: Call, number: int, dtype: DType, given: int, wanted: int) -> SSAValue:
    """Over half as much of K, a lane has the first half of the registers. The rest is zero."""
    value = call.pointer(number, dtype, offset=number + 1).load(call.emitter, call.facts, given)
    zero = call.emitter.constant(0, dtype)
    return picked(call.emitter, [value, zero], [min(lane, given) for lane in range(wanted)])


def multiply(call: Call) -> None:
    call.expect(
        13, "a shape, two layouts, three types, A, B and C with their offsets, and whether to saturate"
    )
    left, right, sums = (dtypes.named(_TYPES.get(str(name), "bool")) for name in call.arguments[3:6])
    if left is not right or (left.name, sums.name) not in MMA_TYPES or call.constant(12):
        raise call.error(
            f"multiplies {', '.join(' to '.join(pair) for pair in MMA_TYPES)}, and does not saturate"
        )
    whole = 2 * SIDE // left.bytes
    depth = int(call.text(0, f"m16n8k{whole}", f"m16n8k{whole // 2}").partition("k")[2])
    call.text(1, "row")
    call.text(2, "col")
    _lane(call)
    a = _factor(call, 6, left, depth // 2, whole // 2)
    b = _factor(call, 8, left, depth // 4, whole // 4)
    c = call.pointer(10, sums, offset=11)
    total = call.emitter.value(gpux.MmaOp.get(a, b, c.load(call.emitter, call.facts, 4)))
    c.store(total, call.emitter, call.facts)


def copy(call: Call) -> None:
    """With a condition, it stores zeros where that fails."""
    call.expect(
        5, "a target and a source, each with an offset, a number of bytes, and perhaps a condition", 1
    )
    source = call.pointer(2, offset=3)
    target = call.pointer(0, call.result_type, offset=1)
    target = Pointer(target.buffer, target.origin, target.offset, source.dtype)
    size = call.constant(4)
    if size not in (4, 8, 16) or size % source.dtype.bytes or not target.ratio:
        raise call.error("copies 4, 8 or 16 bytes, in whole elements")
    lanes = size // source.dtype.bytes if size > source.dtype.bytes else 0
    emitter = call.emitter
    if len(call.arguments) == 5:
        value = source.load(emitter, call.facts, lanes)
    else:
        condition = emitter.cast(call.value(5), dtypes.of(call.value(5).type), dtypes.BOOL)
        zero = emitter.constant(0, source.dtype, lanes)
        branch = emitter.add(tirx.IfOp.get(condition, [zero.type]))
        taken = emitter.into(branch.then_body)
        taken.add(tirx.YieldOp.get(source.load(taken, call.facts, lanes)))
        emitter.into(branch.else_body).add(tirx.YieldOp.get(zero))
        value = branch.results[0]
    if buffers.dtype_of(target.buffer) is source.dtype:  # any other copy is done at once
        value = emitter.value(gpux.AsyncCopyOp.get(value))
    target.store(value, emitter, call.facts)


def _own_place(access: tirx.AccessOp, analysis: Analysis) -> tuple[list[Expr], int] | None:
    """Where an element lies among those of its lane, and how many of those follow each other in the buffer.

    The buffer has rows of 32 such runs. With an axis for the lanes, it keeps its other axes.
    """
    loop = _lanes_around(access)
    if loop is None:
        return None
    facts = analysis.facts_for(access)
    lane = simplify(loop.var.expr % WARP_SIZE, facts)
    shape = buffers.shape_of(access.buffer)
    indices = [simplify(analysis.at(access).resolve(index), facts) for index in access.exprs]
    if _has_axis_of_lanes(shape):
        return ([*indices[:-2], indices[-1]], 0) if indices[-2] == lane else None
    parts = None if lane.atom is None else simplify(flat_index(indices, shape), facts).linear_in(lane.atom)
    if parts is None or (run := parts[0].constant or 0) <= 0:
        return None
    row, place = parts[1].split_multiple(run * WARP_SIZE)
    if not facts.proves_all([place, run - 1 - place]):
        return None
    return [row * run + place], run


def _has_axis_of_lanes(shape: Sequence[Expr]) -> bool:
    return len(shape) > 1 and shape[-2] == WARP_SIZE


def to_registers(alloc: tirx.AllocOp) -> SSAValue:
    """Give each lane its own part of a buffer of the scope "warp"."""
    old = alloc.buffer
    shape = [size_of(old).ceildiv(WARP_SIZE)]
    if _has_axis_of_lanes(alloc.shape):
        shape = [*alloc.shape[:-2], alloc.shape[-1]]
    new = Emitter.before(alloc).value(tirx.AllocOp.get(name_of(old), buffers.dtype_of(old), shape, "local"))
    analysis = Analysis(alloc)
    runs: set[int] = set()
    for op in dict.fromkeys(users_of(old)):
        if isinstance(op, stir.OrderOp):
            erase(op)
        elif isinstance(op, tirx.AccessOp):
            place = _own_place(op, analysis)
            if place is None or len(place[0]) != len(shape) or len(runs := runs | {place[1]}) > 1:
                problem = "so each lane may only touch its own, at a multiple of threadIdx.x"
                raise XtirError(f"{name_of(old)} holds the registers of the tensor cores, {problem}", op)
            op.retarget(new, place[0])
    return new


def declare_in_threads(buffer: SSAValue) -> None:
    """Each warp has its own registers, wherever they are declared."""
    alloc = buffer.owner
    users = [op for op in users_of(buffer) if not isinstance(op, stir.OrderOp)]
    if not isinstance(alloc, tirx.AllocOp) or not users or any(size.terms for size in alloc.shape):
        return
    homes = [loop for loop in ancestors(users[0]) if is_bound(loop) and all(map(loop.is_ancestor, users))]
    if homes and not homes[0].is_ancestor(alloc):
        for order in dict.fromkeys(op for op in users_of(buffer) if isinstance(op, stir.OrderOp)):
            erase(order)
        assert homes[0].body.first_op is not None
        move([alloc], Emitter.before(homes[0].body.first_op))
