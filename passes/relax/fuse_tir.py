"""Makes one kernel of each group of kernels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import dropwhile

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax, stir, tirx
from xtir.dialects.index import Var
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, find, instantiate, move
from xtir.dialects.relax import types
from xtir.dialects.relax.copying import flatten_dataflow
from xtir.dialects.relax.function import COMPOSITE
from xtir.dialects.relax.kernel_builder import KernelBuilder
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import fresh_name
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import GraphPass, Graphs, replace, without_number

_SUFFIX = "_group"
"""Of the groups that `fuse-ops` makes."""


def _constants(group: relax.FuncOp) -> list[relax.ConstantOp]:
    """Those that a group holds. Its kernel takes them after its other inputs."""
    return [op for op in group.body.ops if isinstance(op, relax.ConstantOp)]


def _members(group: relax.FuncOp, graphs: Graphs) -> list[relax.CallTIROp]:
    ops = [
        op for op in group.body.ops if not isinstance(op, relax.SizesOp | relax.ConstantOp | relax.ReturnOp)
    ]
    calls = [op for op in ops if isinstance(op, relax.CallTIROp)]
    has_single_results = all(isinstance(call.result.type, relax.TensorType) for call in calls)
    has_plain_parameters = all(isinstance(a.type, relax.TensorType | relax.SizeType) for a in group.args)
    returns_call = isinstance(group.returned.owner, relax.CallTIROp)
    if not (calls == ops and has_single_results and has_plain_parameters and returns_call):
        raise XtirError(
            f"a {relax.PRIMITIVE} function must hold only calls of kernels with one result", group
        )
    for call in calls:
        if call.stored is not None or graphs.binding(call).checks:
            message = "a call cannot be fused if it works in place, or if its shapes need a check"
            raise XtirError(message, call)
    return calls


def _inline(
    call: relax.CallTIROp, buffers: dict[SSAValue, SSAValue], kernel: KernelBuilder, graphs: Graphs
) -> None:
    """Emit the body of a call's kernel, on the `buffers` of its operands and of its result."""
    given = [*call.operands, call.result]
    values: dict[SSAValue, SSAValue] = {}
    for parameter, number in graphs.places(call):
        if parameter.shape is not None:
            values[parameter.value] = buffers[given[number]]
    sizes = {size: kernel.size(value) for size, value in graphs.binding(call).sizes.items()}
    body = [op for op in graphs.kernel(call).body.ops if not isinstance(op, tirx.AssumeShapeOp | ReturnOp)]
    if sizes:
        instantiate(body, sizes, kernel.emitter, values)
    else:
        for op in body:
            kernel.emitter.add(clone(op, values))


def _fuse(group: relax.FuncOp, calls: list[relax.CallTIROp], graphs: Graphs) -> tuple[FuncOp, list[Var]]:
    """The kernel, and the sizes that it takes as scalars."""
    inputs = [argument for argument in group.args if isinstance(argument.type, relax.TensorType)]
    inputs += [constant.result for constant in _constants(group)]
    plain = {size for value in (*inputs, group.returned) for size in types.dims(value.type)}
    scalars = [size for size in group.sizes if size.expr not in plain]
    kernel = KernelBuilder(without_number(group.sym_name.data).removesuffix(_SUFFIX), scalars)
    buffers: dict[SSAValue, SSAValue] = {}
    for number, value in enumerate(inputs):
        (type,) = types.tensors(value.type)
        buffers[value] = kernel.buffer(f"p{number}", type.shape, type.dtype)
    for size in scalars:
        kernel.scalar(size)
    (type,) = types.tensors(group.returned.type)
    buffers[group.returned] = kernel.buffer("result", type.shape, type.dtype)
    for call in calls:
        if call.result not in buffers:
            (type,) = call.outputs
            buffers[call.result] = kernel.temporary(without_number(call.callee.data), type.shape, type.dtype)
    for call in calls:
        _inline(call, buffers, kernel, graphs)
    _tidy(kernel.op)
    return kernel.finish(), scalars


def _tidy(kernel: FuncOp) -> None:
    """Allocations go to the top, as TVMScript has them, and each block gets a name of its own."""
    ops = list(dropwhile(lambda op: isinstance(op, tirx.AllocOp), kernel.body.ops))
    parameters = set(kernel.args)
    late = [op for op in ops if isinstance(op, tirx.AllocOp) and parameters.issuperset(op.operands)]
    if late:
        move(late, Emitter.before(ops[0]))
    taken: set[str] = set()
    for block in find(kernel, stir.BlockOp):
        if block.label in taken:
            block.rename(fresh_name(block.label, taken))
        taken.add(block.label)


def _key(group: relax.FuncOp, calls: list[relax.CallTIROp]) -> Hashable:
    """What equal groups share. A size is known by its type."""
    constants = [constant.result for constant in _constants(group)]
    values = [*group.args, *constants, *(call.result for call in calls)]
    numbers = {value: number for number, value in enumerate(values)}
    steps: list[Hashable] = []
    for call in calls:
        operands = [numbers.get(value, value.type) for value in call.operands]
        steps.append((call.callee.data, call.result.type, *operands))
    return group.function_type, tuple(value.type for value in constants), numbers[group.returned], *steps


@dataclass
class _FuseCall(OpPattern[relax.CallOp]):
    root = relax.CallOp
    graphs: Graphs
    fused: dict[Hashable, tuple[str, list[Var]]]
    made_for: dict[str, str]
    """For each kernel, the first group that it stands for."""

    def rewrite(self, op: relax.CallOp, rewriter: PatternRewriter) -> None:
        group = self.graphs.callee(op)
        if not isinstance(group, relax.FuncOp) or relax.PRIMITIVE not in group.attributes:
            return
        binding = op.bind(group)
        if binding.checks:
            return
        try:
            calls = _members(group, self.graphs)
        except XtirError:
            if COMPOSITE in group.attributes:  # a pattern may match what no one kernel can do
                return
            raise
        key = _key(group, calls)
        if key not in self.fused:
            kernel, scalars = _fuse(group, calls, self.graphs)
            self.fused[key] = self.graphs.add_kernel(kernel, group), scalars
        name, scalars = self.fused[key]
        self.made_for.setdefault(name, group.sym_name.data)
        passed: list[Operation] = [clone(constant) for constant in _constants(group)]
        passed += [relax.SizesOp.get(binding.sizes[size]) for size in scalars]
        operands = [value for value in op.operands if isinstance(value.type, relax.TensorType)]
        operands += [made.results[0] for made in passed]
        replace(op, *passed, relax.CallTIROp.get(name, operands, op.result.type))


def _take_over_names(graphs: Graphs, made_for: Mapping[str, str]) -> None:
    """A kernel gets the name of a user's group, once that is gone."""
    names = {
        kernel: group
        for kernel, group in made_for.items()
        if kernel in graphs.functions
        and group not in graphs.functions
        and not without_number(group).endswith(_SUFFIX)
    }
    for kernel, group in names.items():
        graphs.functions[group] = graphs.functions.pop(kernel)
        graphs.functions[group].sym_name = StringAttr(group)
    if not names:
        return
    for graph in graphs.graphs:
        for call in find(graph, relax.CallTIROp):
            call.set_callee(names.get(call.callee.data, call.callee.data))


@dataclass(frozen=True)
class FuseTIR(GraphPass):
    """Replaces each call of a `Primitive` function by a call of one kernel, which has all its blocks.

    Equal groups share a kernel. Private functions that are then unused are removed. A `Composite`
    function that cannot become one kernel stays.
    """

    name = "fuse-tir"

    def run(self, graphs: Graphs) -> None:
        for graph in graphs.graphs:
            if relax.PRIMITIVE in graph.attributes:
                flatten_dataflow(graph)
        pattern = _FuseCall(graphs, {}, {})
        for graph in graphs.graphs:
            apply_patterns(graph, pattern)
        graphs.remove_unused()
        _take_over_names(graphs, pattern.made_for)
