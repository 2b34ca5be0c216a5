"""Opens the frames of a Relax function, and binds its values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xdsl.ir import Attribute, SSAValue
from xdsl.rewriter import Rewriter

from xtir.dialects import relax
from xtir.dialects.relax import types
from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.attributes import annotations_of
from xtir.script.ir_builder.relax import frames
from xtir.script.ir_builder.relax.annotations import as_annotation
from xtir.script.ir_builder.relax.expr import Var, VarBinding
from xtir.script.ir_builder.relax.frames import add, block_frame, function_frame, value_of


def function(is_pure: bool = True, is_private: bool = False) -> frames.FunctionFrame:
    """A frame that builds one function. With a return type and no result, it builds a declaration."""
    return frames.FunctionFrame(is_pure, is_private)


def arg(name: str, ty: object) -> Var:
    """Add a parameter."""
    return function_frame().add_parameter(Var(name, as_annotation(ty)))


def func_name(name: str) -> None:
    if not isinstance(name, str):
        raise ScriptError("the name of a function is a string")
    function_frame().name = name


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the function."""
    function_frame().attrs |= annotations_of(attrs)


def func_ret_type(ret_ty: object) -> None:
    """Declare the type of the result."""
    function_frame().declared_result = as_annotation(ret_ty)


def func_ret_value(value: object) -> None:
    """Give the function its result."""
    function_frame().finish(value)


def dataflow() -> frames.DataflowFrame:
    """A block of pure operators, of which only the outputs are visible afterwards."""
    return frames.DataflowFrame()


def output(*values: object) -> None:
    """Make values visible after their dataflow block, both as they are and as its `output_vars`."""
    frame = block_frame()
    if not isinstance(frame, frames.DataflowFrame):
        raise ScriptError("R.output must stand directly in a dataflow block")
    for item in values:
        value = value_of(item)
        is_own = isinstance(item, Var) and item.value is value and not item.is_view
        if is_own and isinstance(item, Var) and value.owner.parent is frame.block:
            frame.output_vars.append(item)
        else:
            frame.output_vars.append(Var.of(value))


def If(condition: object) -> frames.IfFrame:
    return frames.IfFrame(condition)


def Then() -> frames.BranchFrame:
    return frames.BranchFrame(0)


def Else() -> frames.BranchFrame:
    return frames.BranchFrame(1)


def _wanted(ty: object, found: Attribute) -> Attribute:
    frame = function_frame()
    wanted = frame.resolve(ty, found)
    if wanted is None:
        raise ScriptError(f"the value must be {as_annotation(ty)}, but is {types.describe(found)}")
    return frame.bind_sizes(wanted, found)


def _annotated(value: object, annotation: object) -> SSAValue:
    found = value_of(value)
    wanted = _wanted(annotation, found.type)
    if types.shardings(wanted):
        is_new = isinstance(found.owner, relax.OperatorOp) and found.first_use is None and not found.name_hint
        if is_new and isinstance(value, Var) and not types.match(wanted, found.type, "the value"):
            found = Rewriter.replace_value_with_new_type(found, wanted)
            value.value = found
        found = frames.placed_as(found, wanted)
        wanted = _wanted(annotation, found.type)
    if types.match(wanted, found.type, "the value"):
        return value_of(add(relax.MatchCastOp.get(found, wanted)))
    return found


def emit(value: object, annotate_ty: object = None) -> Var:
    """A variable for a value. Sizes in `annotate_ty` that are not proved are checked at run time."""
    if annotate_ty is None:
        variable = Var.of(value_of(value))
    else:
        variable = Var.of(_annotated(value, annotate_ty))
    block_frame().last = variable
    block_frame().kept.add(value_of(variable))
    return variable


def emit_match_cast(value: object, ty: object) -> Var:
    """The value under a type. New sizes in it name the value's extents; the others are checked."""
    frame = function_frame()
    if isinstance(value, Var) and value.value in frame.open_parameters:
        assert value.value is not None
        if block_frame() is not frame and not isinstance(block_frame(), frames.DataflowFrame):
            raise ScriptError(f"{value.name_hint} must get its dtype and its rank before any branch")
        merged = as_annotation(ty).refining(value.ty)
        if (type := frame.parameter_type(value.name_hint, merged)) is not None:
            del frame.open_parameters[value.value]
            value.value = Rewriter.replace_value_with_new_type(value.value, type)
    found = value_of(value)
    variable = add(relax.MatchCastOp.get(found, _wanted(ty, found.type)))
    block_frame().last = variable
    return variable


def emit_var_binding(value: VarBinding) -> Var:
    """Give a variable that has no value yet the value of the binding."""
    if not isinstance(value, VarBinding) or value.var.value is not None:
        raise ScriptError("emit_var_binding takes a VarBinding of a variable that has no value yet")
    value.var.value = emit(value.value, value.var.ty).value
    value.var.rename(value.var.name_hint)
    return value.var
