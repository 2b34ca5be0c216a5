"""Visitors and mutators of Relax functions, with a method for each kind of expression."""

from __future__ import annotations

from typing import Any, TypeVar

from xtir.dialects import relax
from xtir.dialects.kernels.rewriting import erase
from xtir.dialects.support.errors import ScriptError
from xtir.passes.manager.module import BaseFunc, Function, GlobalVar, IRModule
from xtir.relax.block_builder import BlockBuilder
from xtir.script.ir_builder.relax import nodes, rebuilding
from xtir.script.ir_builder.relax.annotations import ShapeExpr
from xtir.script.ir_builder.relax.expr import Constant, DataflowVar, Var, VarBinding
from xtir.script.ir_builder.relax.frames import block_frame, function_frame, is_building, value_of

ClassT = TypeVar("ClassT", bound=type)

_METHODS: dict[type, str] = {
    DataflowVar: "visit_dataflow_var_",
    Var: "visit_var_",
    nodes.Call: "visit_call_",
    nodes.Op: "visit_op_",
    Constant: "visit_generic_const_",
    nodes.Tuple: "visit_tuple_",
    nodes.TupleGetItem: "visit_tuple_getitem_",
    ShapeExpr: "visit_shape_expr_",
    GlobalVar: "visit_global_var_",
    nodes.ExternFunc: "visit_extern_func_",
    str: "visit_string_imm_",
    nodes.If: "visit_if_",
    nodes.SeqExpr: "visit_seq_expr_",
    Function: "visit_function_",
}


def children(expr: Any) -> list[Any]:
    """The expressions that stand directly in a call, a tuple, an item of one, or a branch."""
    match expr:
        case nodes.Call():
            return [expr.op, *expr.args]
        case nodes.Tuple():
            return list(expr.fields)
        case nodes.TupleGetItem():
            return [expr.tuple_value]
        case nodes.If():
            return [expr.cond, expr.true_branch, expr.false_branch]
    return []


class ExprFunctor:
    """Sends each expression, binding and block to the method for its kind."""

    def visit_expr(self, expr: Any) -> Any:
        if isinstance(expr, IRModule):
            raise ScriptError("visit_expr takes a function of a module, or an expression")
        for kind, method in _METHODS.items():
            if isinstance(expr, kind):
                return getattr(self, method)(expr)
        return self.visit_expr_fallback_(expr)

    def _leaf(self, op: Any) -> Any:
        return op

    visit_op_ = visit_generic_const_ = visit_shape_expr_ = visit_global_var_ = _leaf
    visit_extern_func_ = visit_string_imm_ = visit_expr_fallback_ = _leaf
    visit_var_def_ = visit_dataflow_var_def_ = _leaf

    def visit_var_def(self, var: Var) -> Any:
        return self.visit_dataflow_var_def_(var) if isinstance(var, DataflowVar) else self.visit_var_def_(var)

    def visit_binding(self, binding: Any) -> Any:
        method = "visit_match_cast_" if isinstance(binding, nodes.MatchCast) else "visit_var_binding_"
        return getattr(self, method)(binding)

    def visit_binding_block(self, block: nodes.BindingBlock) -> Any:
        method = "visit_dataflow_block_" if isinstance(block, nodes.DataflowBlock) else "visit_binding_block_"
        return getattr(self, method)(block)


class PyExprVisitor(ExprFunctor):
    """Visits all of a function in order. A subclass overrides the methods for what it looks for."""

    def _visit_children(self, op: Any) -> None:
        for child in children(op):
            self.visit_expr(child)

    visit_call_ = visit_tuple_ = visit_tuple_getitem_ = visit_if_ = _visit_children
    visit_var_ = visit_dataflow_var_ = _visit_children

    def visit_function_(self, op: Function) -> None:
        for parameter in op.params:
            self.visit_var_def(parameter)
        self.visit_expr(op.body)

    def visit_seq_expr_(self, op: nodes.SeqExpr) -> None:
        for block in op.blocks:
            self.visit_binding_block(block)
        self.visit_expr(op.body)

    def visit_binding_block_(self, block: nodes.BindingBlock) -> None:
        for binding in block.bindings:
            self.visit_binding(binding)

    def visit_var_binding_(self, binding: nodes.Binding) -> None:
        self.visit_expr(binding.value)
        self.visit_var_def(binding.var)

    visit_dataflow_block_ = visit_binding_block_
    visit_match_cast_ = visit_var_binding_


def _drop_scraps() -> None:
    """An operator is emitted where it is called, even if a mutator then makes no use of it."""
    frame = block_frame()
    for op in reversed(list(frame.block.ops)):
        is_scrap = isinstance(op, relax.OperatorOp | relax.ConstantOp) and op.result not in frame.kept
        if is_scrap and op.results[0].first_use is None:
            erase(op)


class PyExprMutator(ExprFunctor):
    """Builds a function anew, with what the methods of a subclass give in the place of each expression.

    `builder_` emits into the new function, and has the module that was given.
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        self._mod = mod

    @property
    def builder_(self) -> BlockBuilder:
        """TVM's decorator sets a mutator up, so a subclass need not call `__init__`."""
        if "_builder" not in vars(self):
            self._builder = BlockBuilder(getattr(self, "_mod", None))
        return self._builder

    @property
    def _substitutes(self) -> dict[Var, Any]:
        return vars(self).setdefault("_var_remap", {})

    def set_var_remap(self, old_var: Var, new_var: Any) -> None:
        self._substitutes[old_var] = new_var

    def get_var_remap(self, var: Var) -> Any:
        """What stands for a variable from now on: itself, unless it has been remapped or has a new type."""
        if var in self._substitutes or var.value is None or not is_building():
            return self._substitutes.get(var, var)
        new = function_frame().remap.get(var.value, var.value)
        return var if new.type == var.value.type else nodes.variable_for(new)

    def lookup_binding(self, var: Var) -> Any:
        return self.builder_.lookup_binding(self._substitutes.get(var, var))

    def visit_var_(self, op: Var) -> Any:
        return self.get_var_remap(op)

    visit_dataflow_var_ = visit_var_

    def visit_expr_post_order(self, expr: Any) -> Any:
        """The expression with its parts visited; itself, if none of those changes."""
        if isinstance(expr, Function | nodes.SeqExpr | nodes.If | Var):
            method = next(method for kind, method in _METHODS.items() if isinstance(expr, kind))
            return getattr(PyExprMutator, method)(self, expr)
        old = children(expr)
        new = [self.visit_expr(child) for child in old]
        if all(after is before for before, after in zip(old, new)):
            return expr
        if isinstance(expr, nodes.Call):
            return nodes.Call(new[0], new[1:], expr.attrs, expr.ty_args)
        return nodes.Tuple(new) if isinstance(expr, nodes.Tuple) else nodes.TupleGetItem(new[0], expr.index)

    visit_call_ = visit_tuple_ = visit_tuple_getitem_ = visit_expr_post_order

    def _rebuilt(self, func: Function, body: nodes.SeqExpr) -> Function:
        module = self.builder_.module
        return rebuilding.rebuilt(func, lambda: self.visit_expr(body), module, self.visit_var_def)

    def visit_function_(self, op: Function) -> Function:
        return self._rebuilt(op, op.body)

    def visit_seq_expr_(self, op: nodes.SeqExpr) -> Any:
        """It emits the bindings, and gives the value. Outside a function, it gives a whole new body."""
        owner = None if op.block is None else op.block.parent_op()
        if not is_building() and isinstance(owner, relax.FuncOp):
            return self._rebuilt(Function(owner, op.callees), op).body
        for block in op.blocks:
            self.visit_binding_block(block)
        return self.visit_expr(op.body)

    def visit_with_new_scope(self, expr: Any) -> Any:
        return self.visit_expr(expr)

    def visit_if_(self, op: nodes.If) -> Any:
        return nodes.emit_branches(op, self.visit_expr(op.cond), self.visit_expr)

    def visit_binding_block_(self, block: nodes.BindingBlock) -> Any:
        nodes.emit_block(block, self.visit_binding, _drop_scraps)
        return type(block)([])

    visit_dataflow_block_ = visit_binding_block_

    def _bind(self, old: Var, binding: nodes.Binding) -> None:
        nodes.emit_binding(binding)
        if binding.var is not old and old.value is not None:
            function_frame().remap[old.value] = value_of(binding.var)

    def visit_var_binding_(self, binding: VarBinding) -> None:
        value = self.visit_expr(binding.value)
        if value is None or isinstance(value, BaseFunc):
            raise ScriptError(f"{type(self).__name__} must give an expression for {binding.value!r}")
        self._bind(binding.var, VarBinding(self.visit_var_def(binding.var), value))

    def visit_match_cast_(self, binding: nodes.MatchCast) -> None:
        value = self.visit_expr(binding.value)
        self._bind(binding.var, nodes.MatchCast(self.visit_var_def(binding.var), value, binding.ty))


def _checked(cls: ClassT, base: type) -> ClassT:
    if not isinstance(cls, type) or not issubclass(cls, base):
        raise ScriptError(f"this decorates a subclass of relax.{base.__name__}")
    return cls


def visitor(cls: ClassT) -> ClassT:
    """TVM needs this decorator on each visitor. Here it only checks the base class."""
    return _checked(cls, PyExprVisitor)


def mutator(cls: ClassT) -> ClassT:
    """TVM needs this decorator on each mutator. Here it only checks the base class."""
    return _checked(cls, PyExprMutator)
