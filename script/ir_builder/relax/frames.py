"""The frames of a Relax function: the function itself, dataflow regions and branches."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from xdsl.ir import Attribute, Block, OpResult, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import index, relax
from xtir.dialects.kernels.rewriting import replace_value
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.calls import bind_function, result_of_call
from xtir.dialects.relax.distributed import RedistributeOp
from xtir.dialects.relax.function import check_condition, outputs_of
from xtir.dialects.relax.syntax import RelaxOp
from xtir.dialects.support.dtypes import FLOAT32
from xtir.dialects.support.errors import ScriptError, XtirError
from xtir.dialects.support.names import fresh_name, name_of, set_name
from xtir.passes.manager.module import BaseFunc, Function, IRModule, set_function_attribute
from xtir.script.ir_builder.base import CallerFrame, IRBuilder, IRBuilderFrame
from xtir.script.ir_builder.ir import GlobalVar, IRModuleFrame, enclosing_module, is_declaration
from xtir.script.ir_builder.relax.annotations import Annotation, DTensor, Prim, ShapeExpr, as_annotation
from xtir.script.ir_builder.relax.expr import Constant, Node, Var, const
from xtir.script.ir_builder.sizes import to_size
from xtir.script.ir_builder.tirx.expr import PrimExpr

_OPEN = relax.TupleType(())
"""The type of a parameter until a match_cast gives it one."""
SKETCHED = relax.TensorType.of([], FLOAT32)
"""The type of the values of a sketch."""


class BlockFrame(IRBuilderFrame):
    """A frame that ops are appended to."""

    def __init__(self) -> None:
        super().__init__()
        self.block = Block()
        self.constants: dict[relax.Array, SSAValue] = {}
        self.nodes: dict[Node, SSAValue] = {}
        self.kept: set[SSAValue] = set()
        """What has been bound to a variable, and so stays even if nothing uses it."""
        self.last: Any = None
        """What `R.emit` was last given here."""


def is_building() -> bool:
    return IRBuilder.is_in_scope() and IRBuilder.current().find(FunctionFrame) is not None


def function_frame() -> FunctionFrame:
    if IRBuilder.is_in_scope():
        frame = IRBuilder.current().find(FunctionFrame)
        if frame is not None:
            return frame
    raise ScriptError("this can only be used in a Relax function, such as inside `with R.function():`")


def block_frame() -> BlockFrame:
    function_frame()
    frame = IRBuilder.current().frames[-1]
    if not isinstance(frame, BlockFrame):
        raise ScriptError("a value cannot be computed here; open R.Then or R.Else first")
    return frame


def add(op: RelaxOp) -> Var:
    """Check an op and append it. Returns its first result."""
    frame = block_frame()
    try:
        if op.is_impure and isinstance(frame, DataflowFrame):
            raise ScriptError("this has an effect, so it cannot stand in a dataflow block")
        if op.is_impure and function_frame().is_pure:
            raise ScriptError("this has an effect, so its function must be declared with pure=False")
        function_frame().require_sizes(op.used_sizes(), op.defined_sizes())
        if not isinstance(op, relax.OperatorOp) and not function_frame().is_sketch:
            op.check()
    except (XtirError, VerifyException) as error:
        op.drop_all_references()
        raise ScriptError(getattr(error, "message", str(error))) from None
    op.location = IRBuilder.current().location
    frame.block.add_op(op)
    function_frame().known.update(op.defined_sizes())
    if not op.results:
        return Var()
    return Var.of(op.results[0])


def _open_blocks() -> list[BlockFrame]:
    return [frame for frame in IRBuilder.current().frames if isinstance(frame, BlockFrame)]


def _constant(array: relax.Array) -> SSAValue:
    """An array is emitted once for all the places that can see it."""
    for frame in _open_blocks():
        if array in frame.constants and _visible(frame.constants[array]) is not None:
            return frame.constants[array]
    value = value_of(add(relax.ConstantOp.get(array)))
    block_frame().constants[array] = value
    return value


def _visible(value: SSAValue) -> SSAValue | None:
    """The value as the function that is being built has it here, if it does."""
    value = function_frame().remap.get(value, value)
    home = value.owner if isinstance(value.owner, Block) else value.owner.parent
    if any(frame.block is home for frame in _open_blocks()):
        return value
    region = None if home is None else home.parent_op()
    if isinstance(region, relax.DataflowOp) and value in (outputs := list(outputs_of(region.region))):
        return _visible(region.results[outputs.index(value)])
    return None


def _node_value(node: Node) -> SSAValue:
    if node.source is not None and node.source.results:
        if (value := _visible(node.source.results[0])) is not None:
            return value
    for frame in _open_blocks():
        if node in frame.nodes and _visible(frame.nodes[node]) is not None:
            return frame.nodes[node]
    value = block_frame().nodes[node] = value_of(node.emit())
    return value


def _variable_value(variable: Var) -> SSAValue:
    frame = function_frame()
    name = variable.name_hint or "this value"
    value = None if variable.value is None else _visible(variable.value)
    is_free = variable.ty is not None and not isinstance(variable.value, OpResult)
    if value is None and is_free and frame.finds_parameters:
        value = frame.add_parameter(variable).value
    if value is None and variable.value is None:
        raise ScriptError(f"{name} has no value")
    if value is None:
        raise ScriptError(
            f"{name} is not visible here; a value leaves its dataflow block only through R.output"
        )
    if value in frame.open_parameters:
        raise ScriptError(
            f"{name} needs a dtype and a rank; write them in its type, or use R.match_cast first"
        )
    return value


def value_of(item: object) -> SSAValue:
    """The SSA value for a variable, an expression, a constant, an array, a size, or a tuple of those."""
    if isinstance(item, Node):
        return _node_value(item)
    if isinstance(item, np.ndarray | np.generic | float | bool):
        item = const(item)
    if isinstance(item, Constant):
        return _constant(item.array)
    if isinstance(item, ShapeExpr):
        item = add(relax.SizesOp.get([function_frame().size(size) for size in item]))
    elif isinstance(item, tuple | list):
        item = add(relax.TupleOp.get([value_of(field) for field in item]))
    elif isinstance(item, numbers.Integral | PrimExpr | index.Expr):
        item = add(relax.SizesOp.get(function_frame().size(item)))
    if not isinstance(item, Var):
        raise ScriptError(f"expected a Relax value, found {type(item).__name__}")
    return _variable_value(item)


def placed_as(value: SSAValue, wanted: Attribute) -> SSAValue:
    """The value with the placements that a type states."""
    found = value.type
    if types.shardings(wanted) == types.shardings(found) or not types.same_kind(wanted, found):
        return value
    if isinstance(wanted, relax.TupleType):
        fields: list[SSAValue] = []
        for number, type in enumerate(wanted.data):
            field = value_of(add(relax.ItemOp.get(value, number)))
            fields.append(placed_as(field, type))
        return value_of(add(relax.TupleOp.get(fields)))
    if isinstance(wanted, relax.TensorType) and wanted.sharding is not None:
        return value_of(add(RedistributeOp.get(value, wanted.sharding)))
    return value


class FunctionFrame(BlockFrame, CallerFrame):
    def __init__(self, is_pure: bool, is_private: bool) -> None:
        super().__init__()
        self.is_pure = is_pure
        self.is_private = is_private
        self.name = "main"
        self.attrs: dict[str, Any] = {}
        self.declared_result: Annotation | None = None
        self.result: SSAValue | None = None
        self.callees: dict[str, BaseFunc] = {}
        self.known: set[index.Var] = set()
        self.reserved: set[index.Var] = set()
        """The names that `new_size` does not give."""
        self.aliases: dict[index.Var, index.Expr] = {}
        """The sizes that a match_cast has named."""
        self.open_parameters: dict[SSAValue, Var] = {}
        self.remap: dict[SSAValue, SSAValue] = {}
        """What stands here for the values of a function that is being rebuilt."""
        self.module: IRModule | None = None
        """Has the functions that it calls by their names alone."""
        self.inherited: Mapping[str, BaseFunc] = {}
        """The `callees` of a function that is being rebuilt."""
        self.finds_parameters = False
        """Whether a variable with no value becomes a parameter where it is used."""
        self.given_types: Iterator[Attribute] | None = None
        """Complete the types of the parameters in turn, where those leave parts open."""
        self.is_sketch = False
        """A sketch has the right ops, but its types mean nothing, and nothing in it is checked."""
        self._called: set[str] = set()

    def open(self, builder: IRBuilder) -> Self:
        if not all(isinstance(frame, IRModuleFrame) for frame in builder.frames):
            raise ScriptError("a function cannot be defined inside another; put both in a module")
        self.location = builder.location
        return self

    def size(self, value: object) -> index.Expr:
        return sizes.simplified(to_size(value).substitute(self.aliases))

    def new_size(self, hint: str = "size") -> index.Expr:
        """One for an op to define."""
        size = sizes.fresh(hint, self.known | self.reserved)
        self.reserved.add(size)
        return size.expr

    def require_sizes(self, exprs: Sequence[index.Expr], defined: Sequence[index.Var] = ()) -> None:
        if self.finds_parameters or self.is_sketch:
            return
        for size in sizes.symbols(exprs):
            if size not in self.known and size not in defined:
                raise ScriptError(
                    f"the size {size.value} has no value: no parameter or R.match_cast gives it one"
                )

    def resolve(self, annotation: object, like: Attribute | None = None) -> Attribute | None:
        """The type that an annotation stands for here, if it and `like` say enough."""
        type = as_annotation(annotation).complete(like, lambda: sizes.symbol("?").expr)
        if type is None:
            return None
        return types.substitute(type, self.aliases)

    def parameter_type(self, name: str, annotation: Annotation) -> Attribute | None:
        """Extents that the annotation leaves open become sizes of their own."""
        hint = name if isinstance(annotation, Prim) else f"{name}_dim"

        def fresh() -> index.Expr:
            size = sizes.symbol(fresh_name(hint, {size.value for size in self.known}))
            self.known.add(size)
            return size.expr

        if isinstance(annotation, DTensor) and annotation.shape is not None:
            annotation.sharding.check([to_size(size) for size in annotation.shape], name)
        like = None if self.given_types is None else next(self.given_types, None)
        if (type := annotation.complete(like, fresh)) is not None:
            self.known.update(sizes.symbols(types.dims(type)))
        return type

    def add_parameter(self, variable: Var) -> Var:
        if variable.is_view and variable.value is not None:
            own = self.add_parameter(Var(variable.name_hint, variable.ty))
            self.remap[variable.value] = self.block.args[-1]
            return own
        type = self.parameter_type(variable.name_hint, as_annotation(variable.ty))
        if type is None and self.is_sketch:
            type = SKETCHED
        variable.value = self.block.insert_arg(type or _OPEN, len(self.block.args))
        set_name(variable.value, variable.name_hint)
        if type is None:
            self.open_parameters[variable.value] = variable
        return variable

    def set_parameters(self, variables: Sequence[Var]) -> None:
        """Put the parameters that have been found in this order, and add those that nothing has used."""
        found = list(self.block.args)
        for variable in variables:
            earlier = None if variable.value is None else _visible(variable.value)
            self.add_parameter(variable)
            if earlier is not None and earlier in found:
                replace_value(earlier, self.block.args[-1])
                self.remap[earlier] = self.block.args[-1]
        for argument in found:
            if argument not in self.remap:
                raise ScriptError(f"{name_of(argument)} is used, but is not among the parameters")
            self.block.erase_arg(argument)
        self.finds_parameters = False

    def _free_name(self, hint: str) -> str:
        taken = {*self.callees, *self._called, *(self.module or ())}
        module = enclosing_module()
        if module is not None:
            taken.update(module.global_vars)
        return fresh_name(hint, taken)

    def _reserve(self, name: str) -> None:
        """A function of the module is called, so a callee that has its name takes another."""
        self._called.add(name)
        if name not in self.callees:
            return
        free = self._free_name(name)
        self.callees[free] = self.callees.pop(name)
        blocks = [frame.block for frame in _open_blocks()]
        for frame in IRBuilder.current().frames:
            if isinstance(frame, IfFrame):
                blocks += [region.block for region in frame.regions.values()]
        for op in (op for block in blocks for op in block.walk()):
            if isinstance(op, relax.AnyCall) and op.callee.data == name:
                op.set_callee(free)

    def _adopt(self, callee: BaseFunc) -> str:
        """The name under which this function calls one that is in no module."""
        for name, own in self.callees.items():
            if own is callee:
                return name
        name = self._free_name(callee.name)
        self.callees[name] = callee
        return name

    def callee(self, target: object) -> tuple[str, BaseFunc | None]:
        """The name of a function that this one is about to call, and its signature if that is known."""
        if isinstance(target, GlobalVar) and target.signature is None:
            target = self.inherited.get(target, target)
        if isinstance(target, GlobalVar):
            self._reserve(target.name_hint)
            if self.module is not None and target in self.module:
                return self.module[target].name, self.module[target]
            return target.name_hint, target.signature
        if not isinstance(target, BaseFunc) or is_declaration(target):
            raise ScriptError(
                f"expected a function of the module, such as cls.kernel, found {type(target).__name__}"
            )
        return self._adopt(target), target

    def call(self, callee: object, arguments: Sequence[object]) -> Var:
        name, function = self.callee(callee)
        if function is None:
            remedy = "give the module to the BlockBuilder or the mutator, or use mod.get_global_var"
            raise ScriptError(f"the function {name} is not known here; {remedy}")
        if not isinstance(function, Function):
            raise ScriptError(f"{name} is a PrimFunc; call it with R.call_tir")
        values = [value_of(argument) for argument in arguments]
        binding = bind_function(function.op, [value.type for value in values])
        result = result_of_call(function.op, binding, self.new_size)
        return add(relax.CallOp.get(name, values, result, not function.is_pure))

    def signature(self) -> Function:
        """A declaration with the parameters so far, and the declared result."""
        result = None
        if self.declared_result is not None:
            result = self.resolve(self.declared_result)
        if result is None or self.open_parameters or not self.known >= set(sizes.symbols(types.dims(result))):
            raise ScriptError(
                f"{self.name} needs complete types for its parameters and its result to be called here"
            )
        block = Block(arg_types=self.block.arg_types)
        for own, argument in zip(self.block.args, block.args):
            argument.name_hint = own.name_hint
        return Function(
            relax.FuncOp.get(self.name, block, result, private=self.is_private, pure=self.is_pure)
        )

    def finish(self, result: object) -> None:
        if IRBuilder.current().frames[-1] is not self or self.result is not None:
            raise ScriptError(
                "a function has one result, which is given outside its dataflow blocks and branches"
            )
        self.result = value_of(result)
        if self.declared_result and (wanted := self.resolve(self.declared_result, self.result.type)):
            self.result = placed_as(self.result, wanted)

    def _checked_result(self, value: SSAValue) -> SSAValue:
        """Sizes in the declared result that are not proved are checked at run time."""
        if self.declared_result is None or self.is_sketch:
            return value
        wanted = self.resolve(self.declared_result, value.type)
        if wanted is None:
            raise ScriptError(
                f"the result must be {self.declared_result}, but is {types.describe(value.type)}"
            )
        wanted = self.bind_sizes(wanted, value.type)
        if not types.match(wanted, value.type, "the result"):
            return value
        cast = relax.MatchCastOp.get(value, wanted, "the result")
        cast.location = self.location
        self.block.add_op(cast)
        return cast.result

    def bind_sizes(self, wanted: Attribute, found: Attribute) -> Attribute:
        """`wanted`, whose new sizes now stand for the extents of `found` in their places."""
        if not types.same_kind(wanted, found):
            return wanted
        new = [size for size in sizes.symbols(types.dims(wanted)) if size not in self.known]
        self.aliases |= sizes.solve(list(zip(types.dims(wanted), types.dims(found))), new)
        return types.substitute(wanted, self.aliases)

    def close(self, builder: IRBuilder) -> None:
        if self.open_parameters:
            name = name_of(next(iter(self.open_parameters)))
            raise ScriptError(f"the parameter {name} needs a dtype and a rank", self.location)
        if self.result is None:
            if self.declared_result is None or self.block.first_op is not None:
                raise ScriptError(
                    f"{self.name} has no result; give it one with R.func_ret_value", self.location
                )
            builder.result = self.signature()
            return
        result = self._checked_result(self.result)
        self.block.add_op(relax.ReturnOp.create(operands=[result], location=self.location))
        op = relax.FuncOp.get(self.name, self.block, result.type, private=self.is_private, pure=self.is_pure)
        op.location = self.location
        for key, value in self.attrs.items():
            set_function_attribute(op, key, value)
        if not self.is_sketch:
            op.check()
        builder.result = Function(op, self.callees)
        if (module := builder.find(IRModuleFrame)) is not None:
            module.define(self.name, builder.result)


def _region(frame: BlockFrame, values: Sequence[SSAValue]) -> Region:
    frame.block.add_op(relax.OutputOp.create(operands=values))
    return Region(frame.block)


def require_straight(what: str) -> None:
    if isinstance(block_frame(), DataflowFrame):
        raise ScriptError(f"{what} cannot stand in a dataflow block")


class DataflowFrame(BlockFrame):
    """After it closes, the variables in `output_vars` stand for the region's results."""

    def __init__(self) -> None:
        super().__init__()
        self.output_vars: list[Var] = []

    def open(self, builder: IRBuilder) -> Self:
        require_straight("another dataflow block")
        self.location = builder.location
        return self

    def close(self, builder: IRBuilder) -> None:
        values = list(dict.fromkeys(v.value for v in self.output_vars if v.value is not None))
        op = relax.DataflowOp.get(_region(self, values))
        add(op)
        op.location = self.location
        for value, result in zip(values, op.results):
            result.name_hint = value.name_hint
        results: dict[SSAValue | None, SSAValue] = dict(zip(values, op.results))
        for variable in self.output_vars:
            if variable.value in results:
                variable.value = results[variable.value]


def _joined(first: Attribute, second: Attribute) -> Attribute:
    """The type of either, with a new size for each pair of sizes that may differ."""
    if not types.same_kind(first, second):
        return first
    new: dict[tuple[index.Expr, index.Expr], index.Expr] = {}
    pairs = list(zip(types.dims(first), types.dims(second)))
    for own, other in dict.fromkeys(pairs):
        if own != other and (own.vars != other.vars or not sizes.equal(own, other)):
            new[own, other] = function_frame().new_size()
    return types.with_dims(first, [new.get(pair, pair[0]) for pair in pairs]) if new else first


class IfFrame(IRBuilderFrame):
    """After it closes, `var` is the value that the chosen branch emitted last."""

    def __init__(self, condition: object) -> None:
        super().__init__()
        self._given = condition
        self.regions: dict[int, Region] = {}
        self.type: Attribute | None = None
        """That of the result, if it is not to follow from the branches."""
        self.var = Var()

    def open(self, builder: IRBuilder) -> Self:
        require_straight("a branch")
        self.condition = value_of(self._given)
        self.location = builder.location
        check_condition(self.condition.type)
        return self

    def close(self, builder: IRBuilder) -> None:
        if len(self.regions) != 2:
            raise ScriptError("an `if` in Relax needs both of its branches")
        builder.location = self.location
        regions = self.regions[0], self.regions[1]
        type = self.type or _joined(*(outputs_of(region)[0].type for region in regions))
        self.var.value = add(relax.IfOp.get(self.condition, *regions, type=type)).value
        block_frame().last = self.var


class BranchFrame(BlockFrame):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number
        self.add_callback(self._finish)

    def open(self, builder: IRBuilder) -> Self:
        match builder.frames:
            case [*_, IfFrame() as parent] if self.number not in parent.regions:
                self.parent = parent
                self.aliases = dict(function_frame().aliases)
                return self
        raise ScriptError("R.Then and R.Else each stand once, directly in an R.If")

    def _finish(self) -> None:
        if self.last is None:
            raise ScriptError("a branch must end by emitting its result")
        self.parent.regions[self.number] = _region(self, [value_of(self.last)])
        function_frame().aliases = self.aliases
