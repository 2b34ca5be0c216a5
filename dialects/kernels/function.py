"""What makes a `func.func` a primitive function: its signature, attributes and verification."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeGuard

from xdsl.dialects import arith, func
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    IntegerAttr,
    MemRefType,
    StringAttr,
    UnrealizedConversionCastOp,
)
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.core.dominance import first_undominated
from xtir.dialects.core.indexed import var
from xtir.dialects.core.traits import Native
from xtir.dialects.index import Expr, Facts, Var
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.launch import PLAN as PLAN
from xtir.dialects.kernels.launch import LaunchOp
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of

SCALAR = "tirx.scalar"
"""On an index argument: the caller passes it, as an integer of this type."""
INDEX_TYPE = "tirx.index_type"
"""On a function: `i64` if its TVMScript spells extents as `T.int64`."""
ROOT_ANNOTATIONS = "stir.root_annotations"
"""On a function: the annotations of TVM's root block, which is the function itself here."""

STRIDED = "tirx.strided_params"
"""On a function: the numbers of the parameters that take an array with any strides."""

DEVICE_KERNEL = "tirx.is_global_func"
"""On a function: it runs on a GPU, and a host function launches it."""
DEEPEST_NESTING = 100
_FROM_UPSTREAM = frozenset(
    (*scalar.OPS.values(), arith.ConstantOp, func.ReturnOp, UnrealizedConversionCastOp)
)
"""The ops of xDSL's dialects that xtir computes with. They cannot be given the trait `Native`."""


@dataclass(frozen=True)
class Parameter:
    """An argument that the caller passes: a buffer if it has a shape, else a scalar."""

    value: BlockArgument
    name: str
    dtype: DType
    shape: tuple[Expr, ...] | None
    written: bool


def _needs_stated_shape(function: func.FuncOp, argument: BlockArgument) -> bool:
    """True of a symbolic size, and of a buffer that has one."""
    if isinstance(argument.type, MemRefType):
        return not argument.type.has_static_shape()
    return argument.type == dtypes.INDEX and _scalar_type(function, argument) is None


def stated_shapes(function: func.FuncOp) -> list[tirx.AssumeShapeOp]:
    """They usually come first, so the search ends once every size is accounted for."""
    unknown = {argument for argument in function.args if _needs_stated_shape(function, argument)}
    found: list[tirx.AssumeShapeOp] = []
    op = function.body.block.first_op
    while unknown and op is not None:
        if isinstance(op, tirx.AssumeShapeOp):
            found.append(op)
            unknown.difference_update(op.operands)
        op = op.next_op
    return found


def sizes(function: func.FuncOp) -> list[Var]:
    """The index arguments that the caller does not pass, because they follow from buffer shapes."""
    used = {v for op in stated_shapes(function) for v in op.operands[1:]}
    return [var(a) for a in function.args if a in used and _scalar_type(function, a) is None]


def sizes_by_name(function: func.FuncOp) -> dict[str, Expr]:
    """Every index argument, as index maps name them."""
    return {
        name_of(argument): var(argument).expr for argument in function.args if argument.type == dtypes.INDEX
    }


def _scalar_type(function: func.FuncOp, argument: BlockArgument) -> Attribute | None:
    if function.arg_attrs is None:
        return None
    return function.arg_attrs.data[argument.index].data.get(SCALAR)


def _is_written(buffer: SSAValue) -> bool:
    for use in buffer.uses:
        op = use.operation
        if use.index != 0:
            continue
        if tirx.is_write(op):
            return True
        if isinstance(op, tirx.ViewOp | tirx.ReshapeOp) and _is_written(op.buffer):
            return True
    return False


def parameters(function: func.FuncOp) -> list[Parameter]:
    implied = {v.value for v in sizes(function)}
    found: list[Parameter] = []
    for argument in function.args:
        if argument in implied:
            continue
        name = name_of(argument, f"arg{len(found)}")
        if buffers.is_buffer(argument):
            dtype = buffers.dtype_of(argument)
            shape = buffers.shape_of(argument)
        else:
            dtype = dtypes.of(_scalar_type(function, argument) or argument.type)
            shape = None
        found.append(Parameter(argument, name, dtype, shape, _is_written(argument)))
    return found


def entry_facts(function: func.FuncOp) -> Facts:
    """What holds on entry: no extent of a parameter is negative."""
    shapes = [e for op in stated_shapes(function) for e in op.shape]
    return Facts().assume([*(size.expr for size in sizes(function)), *shapes])


def attributes_of(function: Operation) -> dict[str, Any]:
    """The attributes that the user sees, as Python values."""
    hidden = (INDEX_TYPE, ROOT_ANNOTATIONS)
    return {key: from_attribute(value) for key, value in function.attributes.items() if key not in hidden}


def update_signature(function: func.FuncOp, scalars: dict[SSAValue, DType] | None = None) -> None:
    """Make the function's type follow its arguments; `scalars` are the index ones that callers pass."""
    edits.set_property(function, "function_type", FunctionType.from_lists(function.body.block.arg_types, []))
    if not scalars:
        return
    marks: list[DictionaryAttr] = []
    for argument in function.args:
        if argument in scalars:
            marks.append(DictionaryAttr({SCALAR: scalars[argument].storage}))
        else:
            marks.append(DictionaryAttr({}))
    edits.set_property(function, "arg_attrs", ArrayAttr(marks))


def verify_op(op: Operation) -> None:
    """Verify `op` and everything in it, with errors that point at the source."""
    for inner in op.walk():
        try:
            inner.verify(verify_nested_ops=False)
        except (VerifyException, ValueError, LookupError, AssertionError) as error:  # as xDSL's own ops raise
            raise XtirError(f"{inner.name}: {error}", inner) from None
        if isinstance(inner, func.FuncOp) and (found := first_undominated(inner)):
            user, value = found
            raise XtirError(f"%{value.name_hint or '?'} does not dominate its use in {user.name}", user)


@cache
def _is_known_kind(kind: type[Operation]) -> bool:
    return kind in _FROM_UPSTREAM or kind.has_trait(Native)


def is_known(op: Operation) -> bool:
    """Whether xtir knows what an op of a kernel computes. Of any other, it knows only that it is pure."""
    return _is_known_kind(type(op))


def is_primitive(op: Operation) -> TypeGuard[func.FuncOp]:
    return isinstance(op, func.FuncOp) and PLAN not in op.attributes


def is_kernel(op: Operation) -> TypeGuard[func.FuncOp]:
    """Whether passes work on a function. They leave alone one that is written in other dialects."""
    if not is_primitive(op) or op.is_declaration:
        return False
    if any(inner.has_trait(Native) for inner in op.body.walk()):
        return True
    return not op.function_type.outputs and all(map(is_known, op.body.walk()))


def is_private(op: Operation) -> bool:
    return op.properties.get("sym_visibility") == StringAttr("private")


def check_launch(call: LaunchOp, kernel: func.FuncOp) -> None:
    """A launch has an operand for each argument, symbolic sizes included."""
    if DEVICE_KERNEL not in kernel.attributes or tuple(call.operand_types) != kernel.body.block.arg_types:
        raise XtirError(f"{kernel.sym_name.data} is not a kernel that takes these arguments", call)


def check_supported(function: func.FuncOp) -> None:
    """Check that a function that verifies is one that xtir can schedule, run and compile."""
    name = function.sym_name.data
    if len(function.body.blocks) != 1 or function.function_type.outputs:
        raise XtirError(f"function {name} must have a body of one block and return nothing", function)
    if function.arg_attrs is not None and len(function.arg_attrs) != len(function.args):
        raise XtirError(f"function {name} must have one entry of arg_attrs per argument", function)
    for argument in function.args:
        try:
            if buffers.is_buffer(argument):
                buffers.checked_type(argument)
                buffers.shape_of(argument)
            elif not dtypes.supported(argument.type) or dtypes.lanes(argument.type):
                raise VerifyException(f"the type {argument.type} is not supported")
        except VerifyException as error:
            raise XtirError(f"parameter {name_of(argument)} of {name}: {error}", function) from None
    check_supported_ops(function.body.ops)


def check_supported_ops(ops: Iterable[Operation]) -> None:
    pending = [(op, 1) for op in ops]
    while pending:
        op, depth = pending.pop()
        _check_op(op, depth)
        pending += [(inner, depth + 1) for region in op.regions for inner in region.ops]


def _is_pure_function(op: Operation) -> bool:
    if not op.has_trait(Pure) or op.regions or len(op.results) != 1:
        return False
    return all(map(dtypes.supported, op.operand_types))


def _check_op(op: Operation, depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise XtirError(f"statements are nested more than {DEEPEST_NESTING} deep", op)
    if not is_known(op) and not _is_pure_function(op):
        remedy = "an op of another dialect must be Pure, have no regions, and give one number from numbers"
        raise XtirError(f"{op.name} is not supported in a primitive function; {remedy}", op)
    if isinstance(op, buffers.ShapeOp):
        return
    if not all(map(dtypes.supported, op.result_types)):
        raise XtirError(f"the type {op.results[0].type} is not supported", op)
    if isinstance(op, arith.ConstantOp) and scalar.constant_value(op.result) is None:
        raise XtirError("a constant must be a scalar; use tirx.broadcast for a vector", op)
    predicate = op.properties.get("predicate")
    predicates = scalar.PREDICATES.get(scalar.opcode(op), ())
    if (
        is_known(op)
        and isinstance(predicate, IntegerAttr)
        and not 0 <= predicate.value.data < len(predicates)
    ):
        raise XtirError(f"{predicate.value.data} is not a predicate of {scalar.opcode(op)}", op)
    if isinstance(op, UnrealizedConversionCastOp):
        types = [*op.operand_types, *op.result_types]
        if len(types) != 2 or not all(map(dtypes.supported, types)) or dtypes.of(types[0]).value != types[1]:
            raise XtirError("this cast may only take the sign off an unsigned parameter", op)
