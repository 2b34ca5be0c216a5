"""Replaces operators by calls of kernels."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass

from xdsl.ir import Attribute, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import Rewriter

from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find, walk
from xtir.dialects.relax import types, widths
from xtir.dialects.relax.kernels import GraphKernel, operator_kernel
from xtir.dialects.relax.options import exact
from xtir.dialects.relax.stages import Equality
from xtir.dialects.relax.values import checking_ops, scalar_values
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.target import Target
from xtir.passes.analysis.kernels import may_fail
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.decoding import views_in_decoding
from xtir.passes.relax.support.graphs import GraphPass, Graphs, erase_unused_constant, replace
from xtir.passes.relax.support.stretching import stretching_kernel
from xtir.passes.support.dots import usable_dot


@dataclass
class _Legalize(OpPattern[relax.OperatorOp]):
    root = relax.OperatorOp
    graphs: Graphs
    graph: relax.FuncOp
    skipped: Collection[relax.OperatorOp]
    unrounded: set[SSAValue]
    """The values that will hold float32. They keep their declared types until all operators are gone."""
    made: dict[Hashable, tuple[GraphKernel, str]]

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        if op in self.skipped:
            return
        emitter = Emitter.before(op)
        stretched = self._stretched(op, emitter)
        operands = stretched
        for equality in dict.fromkeys(op.applied().equalities):
            if equality.stretched is None:
                operands = self._checked(operands, equality, emitter)
        if op.OPERATOR.apply([value.type for value in operands], op.options).type != op.result.type:
            operands = stretched
        kernel, name = self._kernel(op, tuple(value.type for value in operands))
        sizes = [emitter.value(relax.SizesOp.get(size)) for size in kernel.sizes]
        given = dict.fromkeys(op.operands)
        call = relax.CallTIROp.get(name, [*(operands[n] for n in kernel.inputs), *sizes], op.result.type)
        if op.result in self.unrounded:
            self.unrounded.remove(op.result)
            self.unrounded.add(call.result)
        replace(op, call)
        for value in given:
            erase_unused_constant(value)

    def _stretched(self, op: relax.OperatorOp, emitter: Emitter) -> list[SSAValue]:
        """The operands, of which those with a symbolic size that may be 1 are broadcast by a kernel."""
        applied = op.applied()
        for equality in applied.equalities:
            if equality.stretched is not None:
                for check in checking_ops(equality):
                    emitter.add(check)
        operands = list(op.operands)
        for number, shape in applied.stretched_shapes().items():
            source = operands[number]
            is_wide = source in self.unrounded
            kernel = stretching_kernel(applied.operands[number], shape, is_wide)
            name = self.graphs.add_kernel(kernel.op, self.graph)
            call = relax.CallTIROp.get(name, [source], types.with_dims(source.type, shape))
            operands[number] = emitter.value(call)
            if is_wide:
                self.unrounded.add(call.result)
        return operands

    def _checked(self, operands: list[SSAValue], equality: Equality, emitter: Emitter) -> list[SSAValue]:
        """Check an equality, on the operands if they have its size, so that the kernel sees one size."""
        found = list(operands)
        for number, value in enumerate(operands):
            type = value.type
            is_broadcast = equality.kept == 1
            if is_broadcast or not isinstance(type, relax.TensorType) or equality.other not in type.shape:
                continue
            shape = [equality.kept if size == equality.other else size for size in type.shape]
            wanted = relax.TensorType.of(shape, type.dtype, type.device)
            found[number] = emitter.value(relax.MatchCastOp.get(value, wanted, equality.message))
            if value in self.unrounded:
                self.unrounded.add(found[number])
        if found == operands:
            for check in checking_ops(equality):
                emitter.add(check)
        return found

    def _kernel(self, op: relax.OperatorOp, given: tuple[Attribute, ...]) -> tuple[GraphKernel, str]:
        values = scalar_values(op)
        wide_operands = tuple(value in self.unrounded for value in op.operands)
        wide_results = op.result in self.unrounded
        key = (op.name, op.stored, given, exact(values), wide_operands, wide_results)
        if key in self.made:
            return self.made[key]
        try:
            applied = op.OPERATOR.apply(given, op.options, values)
            kernel = operator_kernel(op.OPERATOR.name, applied, wide_operands, wide_results)
        except XtirError as error:
            raise XtirError(f"{op.name}: {error.message}", op) from None
        if may_fail(kernel.op):
            # It is not shared, so that its error points at its own operator.
            for inner in walk(kernel.op):
                inner.location = op.location
            return kernel, self.graphs.add_kernel(kernel.op, self.graph)
        self.made[key] = kernel, self.graphs.add_kernel(kernel.op, self.graph)
        return self.made[key]


def _call_own_kernels(graph: relax.FuncOp, graphs: Graphs) -> None:
    for op in find(graph, relax.CallPackedOp):
        if (call := op.as_kernel_call(graphs.functions)) is not None:
            replace(op, call)
            try:
                call.check()
            except XtirError as error:
                raise XtirError(error.message, call) from None


def _has_dots_of_floats(op: relax.OperatorOp, target: Target | None) -> bool:
    """Whether a CPU has an instruction that multiplies floats of its two operands' type as they are."""
    dtypes = [tensor.dtype for value in op.operands for tensor in types.tensors(value.type)]
    if target is None or len(dtypes) != 2 or not all(dtype.is_float for dtype in dtypes):
        return False
    return usable_dot(target, *dtypes, steps=2, rows=None) is not None


@dataclass(frozen=True, kw_only=True)
class LegalizeOps(GraphPass):
    """Replaces each operator by a `relax.call_tir` of a private kernel. Equal kernels are made once.

    Sizes that an operator needs equal get a `relax.match_cast`, and a constant of one element becomes part
    of the kernel. It leaves the `skip-ops`, and with `keep-views` the reshapes, which a plan does for free.
    An operand whose symbolic size may be a 1 that broadcasts gets a kernel, which a plan runs only then.
    A `dps` packed call of the module's own PrimFunc becomes a `relax.call_tir` too.

    A 16-bit result that only operators read becomes float32. If the current target is a GPU, the operands
    of a contraction are rounded, for the tensor cores; and a reshape in the decoding of a matrix becomes a
    kernel all the same, so that the decoding can be fused with its product. A CPU with dot products of
    bfloat16 gets those operands rounded too.
    """

    name = "legalize-ops"
    skip_ops: tuple[str, ...] | None = None
    keep_views: bool = False

    def run(self, graphs: Graphs) -> None:
        known = {operator.op.name: operator for operator in relax.OPERATORS.values()}
        asked = set(self.skip_ops or ())
        for name in sorted(asked):
            if name not in known:
                raise XtirError(f"there is no operator {name}{did_you_mean(name, known)}")
        views = {name for name, operator in known.items() if operator.is_view and self.keep_views}
        target = Target.current()
        is_gpu = target is not None and target.is_gpu

        def is_left(op: relax.OperatorOp) -> bool:
            return op.name in asked

        def rounds_operands(op: relax.OperatorOp) -> bool:
            return is_left(op) or ((is_gpu or _has_dots_of_floats(op, target)) and widths.is_contraction(op))

        made: dict[Hashable, tuple[GraphKernel, str]] = {}
        for graph in graphs.graphs:
            _call_own_kernels(graph, graphs)
            unrounded = widths.unrounded(graph, rounds_operands, is_left)
            skipped = {op for op in find(graph, relax.OperatorOp) if op.name in views}
            if relax.PRIMITIVE in graph.attributes:
                skipped.clear()
            elif is_gpu:
                skipped -= views_in_decoding(graph)
            skipped.update(filter(is_left, find(graph, relax.OperatorOp)))
            apply_patterns(graph, _Legalize(graphs, graph, skipped, unrounded, made))
            for value in unrounded:
                Rewriter.replace_value_with_new_type(value, widths.widened(value.type))
