"""Builds a Relax function anew from a finished one, so that a change of type reaches all that follows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from xdsl.ir import Block, Operation, OpResult, SSAValue

from xtir.dialects import relax
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import clone, erase, walk
from xtir.dialects.support.errors import ScriptError
from xtir.passes.manager.module import Function, IRModule
from xtir.passes.relax.dead_code_elimination import remove_dead_ops
from xtir.script.equality import structural_equal
from xtir.script.ir_builder.base import IRBuilder
from xtir.script.ir_builder.relax import nodes, statements
from xtir.script.ir_builder.relax.expr import Var, VarBinding
from xtir.script.ir_builder.relax.frames import function_frame, value_of

_MOST_SWEEPS = 200


def rebuilt(
    func: Function,
    body: Callable[[], object],
    module: IRModule | None = None,
    parameter_for: Callable[[Var], Var] = lambda parameter: parameter,
) -> Function:
    """A function with the head of `func`, whose result `body` emits. That may use the variables of `func`."""
    with IRBuilder() as builder:
        builder.location = func.op.location
        with statements.function(func.is_pure, function.is_private(func.op)) as frame:
            frame.name = func.name
            frame.attrs = dict(func.op.attributes)
            frame.module = module
            frame.reserved = func.op.all_sizes
            frame.inherited = func.callees
            for argument, parameter in zip(func.op.args, func.params):
                frame.add_parameter(parameter_for(parameter))
                frame.remap[argument] = frame.block.args[-1]
            statements.func_ret_value(body())
    return builder.get()


def without_unused(func: Function) -> Function:
    op = clone(func.op)
    remove_dead_ops(op.body.block)
    return Function(op, func.callees)


class Bindings(Mapping[Var, Any]):
    """What each variable of any function is bound to. It can be looked into, but not listed."""

    def __getitem__(self, variable: Var) -> Any:
        bound = nodes.binding_of(variable)
        if bound is None:
            raise KeyError(variable)
        return bound

    def __iter__(self) -> Any:
        return iter(())

    def __len__(self) -> int:
        return 0


def emit_sequence(
    sequence: nodes.SeqExpr,
    after_binding: Callable[[nodes.Binding], object] = lambda _: None,
    after_block: Callable[[nodes.BindingBlock], object] = lambda _: None,
) -> object:
    """Emit a body and those of its branches, with a call after each binding and as each block ends."""

    def emit(binding: nodes.Binding) -> None:
        if isinstance(choice := binding.value, nodes.If):
            chosen = nodes.emit_branches(
                choice, choice.cond, lambda branch: emit_sequence(branch, after_binding, after_block)
            )
            binding = VarBinding(binding.var, chosen)
        after_binding(binding)

    for block in sequence.blocks:
        nodes.emit_block(block, emit, lambda block=block: after_block(block))
    return sequence.body


def until_unchanged(func: Function, sweep: Callable[[Function], Function | None]) -> Function:
    """`sweep` gives None if it has found nothing to change."""
    for _ in range(_MOST_SWEEPS):
        swept = sweep(func)
        if swept is None:
            return func
        swept = without_unused(swept)
        if structural_equal(swept, func):
            return swept
        func = swept
    raise ScriptError(
        f"{func.name} still changes after {_MOST_SWEEPS} sweeps; "
        "the pattern must stop matching what the rewriter makes"
    )


def _drop_effect(replaced: SSAValue, replacement: SSAValue) -> None:
    """A call with an effect would outlast the removal of unused values."""
    is_unused = replaced is not replacement and replaced.first_use is None
    if is_unused and isinstance(replaced, OpResult) and getattr(replaced.op, "is_impure", False):
        erase(replaced.op)


def rewrite_call(pattern: Any, rewriter: Callable[[Any, Any], Any], func: Function) -> Function:
    """Replace each match by `rewriter(expression, matches)`, until nothing changes. Unused values go."""

    def sweep(current: Function) -> Function | None:
        changed: list[Var] = []

        def rewrite(binding: nodes.Binding) -> None:
            given = binding.value
            if isinstance(binding, VarBinding) and binding.var.value is not None:
                value = value_of(given)
                given = nodes.node_for(value.op) if isinstance(value, OpResult) else given
                matches = pattern.extract_matched_expr(given, Bindings())
                replacement = given if matches is None else rewriter(given, matches)
                if replacement is not given:
                    changed.append(binding.var)
                    _drop_effect(value, value_of(replacement))
                binding = VarBinding(binding.var, replacement)
            nodes.emit_binding(binding)

        result = rebuilt(current, lambda: emit_sequence(current.body, rewrite))
        return result if changed else None

    if not isinstance(func, Function):
        raise ScriptError(f"rewrite_call takes a Relax function, not {type(func).__name__}")
    return until_unchanged(func, sweep)


def _needed(op: Operation, block: Block) -> Iterable[Operation]:
    owners = (operand.owner for inner in walk(op) for operand in inner.operands)
    return [owner for owner in owners if isinstance(owner, Operation) and owner.parent is block]


def dependence_order(ops: Sequence[Operation], block: Block) -> list[Operation] | None:
    """Each op after those that it uses, and otherwise in the given order; None if there is a cycle."""
    placed: dict[Operation, None] = {}
    entered: set[Operation] = set()
    pending = [(op, False) for op in reversed(ops)]
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            placed[op] = None
        elif op not in placed:
            if op in entered:
                return None
            entered.add(op)
            pending.append((op, True))
            pending += [(earlier, False) for earlier in _needed(op, block)]
    return list(placed)


def sort_block(block: Block) -> None:
    """Put the ops of a block that has no effects after those that they use."""
    order = dependence_order(list(block.ops), block)
    if order is None:
        raise ScriptError("a replacement uses the value that it replaces, or one that follows from that")
    ends = [op for op in order if isinstance(op, relax.OutputOp | relax.ReturnOp)]
    for op in [*(op for op in order if op not in ends), *ends]:
        block.add_op(block.detach_op(op))


def replace_bindings(replacements: Mapping[Var, object]) -> None:
    """In the dataflow block that is open, have the earlier users of some variables use other values."""
    frame = function_frame()
    block: Any = IRBuilder.current().frames[-1]
    earlier = set(block.block.ops)
    values = {value_of(variable): value_of(new) for variable, new in replacements.items()}
    for old, new in values.items():
        if new.type != old.type:
            raise ScriptError(f"a replacement must have the type {Var.of(old).ty}, not {Var.of(new).ty}")
        old.replace_uses_with_if(new, lambda use: use.operation in earlier)
    frame.remap = {key: values.get(value, value) for key, value in frame.remap.items()}
    for output in block.output_vars:
        output.value = values.get(output.value, output.value)
    sort_block(block.block)
