"""What a graph needs to know about a kernel: how it reads its inputs, and whether it equals another."""

from __future__ import annotations

import io
from enum import IntEnum

from xdsl.dialects.builtin import FileLineColLoc, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.printer import Printer

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ZERO, Expr
from xtir.dialects.index.expr import product
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import ancestors, clone, enclosing, find, walk
from xtir.dialects.support.errors import location_of
from xtir.passes.analysis.accesses import Analysis, has_calls, variables_in
from xtir.passes.analysis.regions import is_covered

OP_PATTERN = "op_pattern"
IS_SCHEDULED = "tirx.is_scheduled"
OVERWRITES = "tirx.overwrites"
"""On a kernel: its textures' earlier contents need not be kept where it writes them only in part."""
_MANY_COLUMNS = 64


class Pattern(IntEnum):
    """The kinds of kernel, under TVM's numbers."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCTION = 3
    CONTRACTION = 4
    OPAQUE = 8


def _moving(indices: tuple[Expr, ...]) -> list[Expr]:
    return [index for index in indices if index.terms]


def _keeps_order_of_axes(load: tirx.LoadOp, place: tuple[Expr, ...]) -> bool:
    return [index for index in _moving(place) if index in load.exprs] == _moving(load.exprs)


def _block_pattern(block: stir.BlockOp) -> Pattern:
    stores = find(block, tirx.StoreOp)
    if len({store.buffer for store in stores}) != 1:
        return Pattern.OPAQUE
    place = stores[-1].exprs
    loads = find(block, tirx.LoadOp)
    inputs = [load for load in loads if load.buffer is not stores[-1].buffer]
    if block.init is not None:
        steps = {axis.var for axis in block.axes if axis.kind == "R"}
        used = [variables_in(load.exprs) for load in inputs]
        stepping = {variables for variables in used if variables & steps}
        return Pattern.CONTRACTION if len(stepping) > 1 else Pattern.REDUCTION
    if len(inputs) < len(loads):
        return Pattern.OPAQUE
    if all(load.exprs == place for load in inputs):
        return Pattern.ELEMENTWISE
    if all(_keeps_order_of_axes(load, place) for load in inputs):
        return Pattern.BROADCAST
    return Pattern.INJECTIVE


def pattern_of(kernel: FuncOp) -> Pattern:
    """A kernel that is scheduled, or that works outside blocks, is opaque."""
    if IS_SCHEDULED in kernel.attributes or function.ROOT_ANNOTATIONS in kernel.attributes:
        return Pattern.OPAQUE
    for op in walk(kernel):
        loose = isinstance(op, tirx.StoreOp | tirx.LoadOp) and enclosing(op, stir.BlockOp) is None
        marked = isinstance(op, tirx.ForOp) and (op.kind != "serial" or bool(op.attributes))
        if loose or marked or isinstance(op, tirx.OpaqueOp | tirx.WhileOp | tirx.ViewOp | tirx.ReshapeOp):
            return Pattern.OPAQUE
    return max(map(_block_pattern, find(kernel, stir.BlockOp)), default=Pattern.OPAQUE)


def only_moves(kernel: Operation) -> bool:
    """Whether it is one copy whose indices need no division, such as a transpose or a slice."""
    loads = find(kernel, tirx.LoadOp)
    stores = find(kernel, tirx.StoreOp)
    copies = len(loads) == len(stores) == 1 and stores[0].value is loads[0].value
    return copies and not may_fail(kernel) and not has_calls(loads[0].exprs)


def turns_rows(kernel: Operation) -> bool:
    """Of a kernel that `only_moves`: whether neighbours in its result are not so in its input."""
    (load,) = find(kernel, tirx.LoadOp)
    (store,) = find(kernel, tirx.StoreOp)
    return variables_in(load.exprs[-1:]) != variables_in(store.exprs[-1:])


def has_window(block: stir.BlockOp) -> bool:
    """Whether an index adds a reduce axis to a spatial one."""
    moving = [axis for axis in block.axes if axis.extent != 1]
    spatial = {axis.var for axis in moving if axis.kind == "S"}
    reducing = {axis.var for axis in moving if axis.kind == "R"}
    indices = [index for load in find(block, tirx.LoadOp) for index in load.exprs]
    return any(index.vars & spatial and index.vars & reducing for index in indices)


def reads_along_rows(kernel: FuncOp, parameter: SSAValue) -> bool:
    """Whether a contraction needs an operand in its own order: it is convolved, or serves many columns."""
    block = next((block for block in find(kernel, stir.BlockOp) if block.init), None)
    if block is None:
        return False
    loads = [load for load in find(block, tirx.LoadOp) if load.buffer is parameter]
    if not loads or has_window(block):
        return parameter is next(filter(buffers.is_buffer, kernel.args))
    columns = variables_in(find(block, tirx.StoreOp)[-1].exprs[-1:])
    are_many = any(
        axis.var in columns and (axis.extent.constant or 0) >= _MANY_COLUMNS for axis in block.axes
    )
    return are_many and all(variables_in(load.exprs).isdisjoint(columns) for load in loads)


def may_fail(kernel: Operation) -> bool:
    """Whether it asserts, or takes an index from its data."""
    for op in walk(kernel):
        if isinstance(op, tirx.AssertOp | tirx.CheckIndexOp):
            return True
        if isinstance(op, tirx.AccessOp):
            if not all(isinstance(index, BlockArgument) for index in op.operands[op.fixed :]):
                return True
    return False


def forget_names(kernel: FuncOp) -> None:
    for op in walk(kernel):
        for result in op.results:
            result.name_hint = None
        for region in op.regions:
            for argument in region.block.args:
                argument.name_hint = None
        if isinstance(op, stir.BlockOp):
            op.rename("")


def labels_of(kernel: FuncOp) -> str:
    """The names and the positions in a kernel."""
    names: list[str | None] = []
    locations: list[FileLineColLoc | None] = []
    for op in walk(kernel):
        locations.append(location_of(op))
        names += [result.name_hint for result in op.results]
        for region in op.regions:
            names += [argument.name_hint for argument in region.block.args]
        if isinstance(op, stir.BlockOp):
            names.append(op.label)
    positions = [(at.filename.data, at.line.data, at.column.data) for at in locations if at is not None]
    return repr((names, positions))


def fingerprint(kernel: FuncOp) -> str:
    """Text that equal kernels share. Names and positions count only if messages show them."""
    copy = clone(kernel)
    copy.sym_name = StringAttr("")
    forget_names(copy)
    stream = io.StringIO()
    Printer(stream).print_op(copy)
    if may_fail(kernel):
        stream.write(labels_of(kernel))
    return stream.getvalue()


def work_of(kernel: FuncOp) -> Expr:
    """About how many elements it computes or combines."""
    work = ZERO
    for store in find(kernel, tirx.StoreOp):
        work += product(loop.extent for loop in ancestors(store) if isinstance(loop, tirx.ForOp))
    return work


def updated_in_place(op: FuncOp) -> list[int]:
    """The parameters that are written, and whose earlier contents may be read."""
    analysis = Analysis(op)
    found: list[int] = []
    for number, parameter in enumerate(function.parameters(op)):
        if not parameter.written:
            continue
        if not all(
            access.writes or is_covered(access, 0) for access in analysis.accesses_to(parameter.value)
        ):
            found.append(number)
    return found


def is_from_data(index: Expr) -> bool:
    return not all(isinstance(variable.value, BlockArgument) for variable in index.vars)


def looks_up(parameter: SSAValue) -> bool:
    """Whether a kernel takes only rows of it that its data names, as of an embedding."""
    users = [use.operation for use in parameter.uses if not isinstance(use.operation, stir.OrderOp)]
    return all(
        isinstance(op, tirx.LoadOp) and not op.lanes and any(map(is_from_data, op.exprs)) for op in users
    )
