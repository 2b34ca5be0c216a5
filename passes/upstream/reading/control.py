"""Reads loops, branches and calls. What a loop carries, or a branch yields, is kept in a buffer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from xdsl.dialects import affine, func, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, TensorType
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import tirx
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Expr, const, maximum, minimum
from xtir.dialects.kernels import scalar
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.passes.upstream.reading.arrays import Array, Window
from xtir.passes.upstream.reading.frame import Frame, Meaning, as_number, element_of, reads, sizes_of
from xtir.passes.upstream.reading.kernel import Kernel
from xtir.passes.upstream.reading.structured import applied

_MOST_CALLS = 32
"""Inside each other."""


def put(kernel: Kernel, meaning: Meaning, home: Window) -> None:
    """A number goes into a buffer without axes, and an index as 64 bits."""
    if isinstance(meaning, Array):
        kernel.copy(meaning, home)
        return
    number = as_number(meaning, kernel.emitter)
    if number.type == dtypes.INDEX:
        number = kernel.emitter.op("arith.index_cast", number, to=dtypes.INT64.value)
    home.store(number, [], kernel.emitter)


def _held(kernel: Kernel, home: Window, value: SSAValue) -> Meaning:
    if isinstance(value.type, TensorType | MemRefType):
        return home
    number = home.load([], kernel.emitter)
    if value.type == dtypes.INDEX:
        return var(kernel.emitter.op("arith.index_cast", number, to=dtypes.INDEX)).expr
    return number


def _cell(kernel: Kernel, op: Operation, value: SSAValue) -> Window:
    if not dtypes.supported(value.type) or dtypes.lanes(value.type):
        raise XtirError(f"{op.name} can pass on numbers and tensors, and no {value.type}", op)
    return kernel.allocate(name_of(value, "carried"), dtypes.of(value.type), [])


def _carriers(frame: Frame, op: Operation) -> list[Window]:
    """Where each value of a loop lives. Its first values are its last operands."""
    homes: list[Window] = []
    for number, result in enumerate(op.results, len(op.operands) - len(op.results)):
        if isinstance(result.type, TensorType):
            homes.append(frame.destination(op, number, result))
        elif isinstance(result.type, MemRefType):
            homes.append(frame.window(op.operands[number]))
        else:
            homes.append(_cell(frame.kernel, op, result))
            put(frame.kernel, frame.meanings[op.operands[number]], homes[-1])
    return homes


def _carry(kernel: Kernel, op: Operation, yielded: Sequence[Meaning], homes: Sequence[Window]) -> None:
    """All at once: a value that lies in one of the homes is saved before any of them is written."""
    carrying = {home.buffer for home in homes}
    saved: list[Meaning] = []
    for meaning, home, result in zip(yielded, homes, op.results):
        if meaning != home and isinstance(result.type, MemRefType):
            raise XtirError(f"{op.name} must pass a memref on as it got it; copy into that one", op)
        if isinstance(meaning, Window) and meaning != home and meaning.buffer in carrying:
            meaning = kernel.copy_of(meaning, "saved")
        saved.append(meaning)
    for meaning, home in zip(saved, homes):
        put(kernel, meaning, home)


def _loop(kernel: Kernel, name: str, start: Expr, stop: Expr, step: Expr) -> tuple[tirx.ForOp, Expr]:
    """The loop, and the value of the source's variable in it."""
    if not step.terms and step.offset > 0:
        loop = kernel.emitter.add(tirx.ForOp.get(name, stop, start=start, step=step))
        return loop, loop.var.expr
    kernel.emitter.add(tirx.AssertOp.get(kernel.emitter.test([step - 1]), "a loop's step must be positive"))
    loop = kernel.emitter.add(tirx.ForOp.get(name, (stop - start).ceildiv(maximum(step, const(1)))))
    return loop, start + loop.var.expr * step


def _counted(frame: Frame, op: Operation, start: Expr, stop: Expr, step: Expr) -> list[Meaning]:
    kernel = frame.kernel
    body = op.regions[0].block
    counter, *carried = body.args
    homes = _carriers(frame, op)
    loop, position = _loop(kernel, name_of(counter, "i"), start, stop, step)
    frame.owned.update(carried)
    with kernel.inside(loop.body):
        first: Meaning = position
        if counter.type != dtypes.INDEX:
            first = kernel.emitter.op("arith.index_cast", kernel.emitter.index(position), to=counter.type)
        values = [_held(kernel, home, value) for home, value in zip(homes, carried)]
        _carry(kernel, op, frame.read(body, [first, *values]), homes)
    return [_held(kernel, home, result) for home, result in zip(homes, op.results)]


def _bound(frame: Frame, value: SSAValue) -> Expr:
    number = scalar.constant_value(value)
    return frame.index(value) if number is None else const(number)


@reads(scf.ForOp)
def read_for(frame: Frame, op: scf.ForOp) -> list[Meaning]:
    return _counted(frame, op, _bound(frame, op.lb), _bound(frame, op.ub), _bound(frame, op.step))


@reads(affine.ForOp)
def read_affine_for(frame: Frame, op: affine.ForOp) -> list[Meaning]:
    start = reduce(maximum, applied(op.lowerBoundMap.data, frame.indices(op.lowerBoundOperands)))
    stop = reduce(minimum, applied(op.upperBoundMap.data, frame.indices(op.upperBoundOperands)))
    return _counted(frame, op, start, stop, const(op.step.value.data))


@reads(scf.ParallelOp)
def read_parallel(frame: Frame, op: scf.ParallelOp) -> None:
    if op.results:
        raise XtirError("scf.parallel with a reduction is not supported; write an scf.for", op)
    kernel = frame.kernel
    block = kernel.block
    positions: list[Expr] = []
    for counter, *bounds in zip(op.body.block.args, op.lowerBound, op.upperBound, op.step):
        with kernel.inside(block):
            loop, position = _loop(kernel, name_of(counter, "i"), *frame.indices(bounds))
        loop.set_kind("serial" if positions else "parallel")
        positions.append(position)
        block = loop.body
    with kernel.inside(block):
        frame.read(op.body.block, positions)


def _result_home(frame: Frame, op: scf.IfOp, result: SSAValue) -> Window:
    if not isinstance(result.type, TensorType):
        return _cell(frame.kernel, op, result)
    sizes = sizes_of(result)
    if DYNAMIC_INDEX in sizes:
        raise XtirError("a tensor that scf.if gives must have a known shape; write into a memref", op)
    frame.owned.add(result)
    return frame.kernel.allocate(
        name_of(result, "tensor"), element_of(result.type, op), list(map(const, sizes))
    )


@reads(scf.IfOp)
def read_if(frame: Frame, op: scf.IfOp) -> list[Meaning]:
    kernel = frame.kernel
    homes = [_result_home(frame, op, result) for result in op.results]
    branch = kernel.emitter.add(tirx.IfOp.get(frame.number(op.cond)))
    for source, target in zip(op.regions, branch.regions):
        if source.blocks:
            with kernel.inside(target.block):
                for meaning, home in zip(frame.read(source.block), homes):
                    put(kernel, meaning, home)
    return [_held(kernel, home, result) for home, result in zip(homes, op.results)]


def body_of(function: func.FuncOp) -> Block:
    if len(function.body.blocks) != 1:
        name = function.sym_name.data
        raise XtirError(f"function {name} must have a body of one block; write its branches in scf", function)
    return function.body.block


@reads(func.CallOp)
def read_call(frame: Frame, op: func.CallOp) -> list[Meaning]:
    """The callee is inlined."""
    name = op.callee.string_value()
    callee = frame.symbols.functions.get(name)
    if callee is None or callee.is_declaration:
        raise XtirError(f"@{name} has no body to inline; call a C function with tirx.call", op)
    if callee in frame.callers or len(frame.callers) > _MOST_CALLS:
        raise XtirError(f"@{name} is recursive, or more than {_MOST_CALLS} calls deep", op)
    inner = Frame(frame.kernel, frame.symbols, (*frame.callers, callee), frame.globals)
    return inner.read(body_of(callee), [frame.meanings[value] for value in op.arguments])
