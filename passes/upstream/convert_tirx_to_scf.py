"""Turns lowered functions into upstream's `scf`, `memref`, `arith`, `math` and `vector`."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import combinations

from xdsl.context import Context
from xdsl.dialects import cf, memref
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import ir, stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.index import ZERO, Var
from xtir.dialects.index.expr import product
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.expansion import expanded
from xtir.dialects.kernels.signatures import kernel_signature
from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.base import require_lowered
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.upstream.builder import UpstreamBuilder
from xtir.passes.upstream.statements import BodyConverter, plain_type


class _Export:
    """A new function that takes what the callers of `source` pass."""

    def __init__(self, source: FuncOp, by_lane: bool, callees: dict[str, FuncOp]) -> None:
        self.signature = kernel_signature(source)
        self.parameters = function.parameters(source)
        types = [plain_type(parameter.value.type) for parameter in self.parameters]
        self.result = FuncOp(source.sym_name.data, (types, []), visibility=source.sym_visibility)
        self.result.location = source.location
        self.result.attributes = {
            key: mark for key, mark in source.attributes.items() if key.startswith("llvm.")
        }
        self.to = UpstreamBuilder(Emitter(self.result.body.block.add_op, source.location), by_lane, callees)
        self.body = BodyConverter()
        for parameter, argument in zip(self.parameters, self.result.args):
            argument.name_hint = parameter.value.name_hint
            self.body.values[parameter.value] = argument

    def _extent(self, number: int, axis: int) -> SSAValue:
        return self.to.emitter.value(memref.DimOp(self.result.args[number], self.to.constant(axis)))

    def solve_sizes(self) -> None:
        for size, number, axis, stride, rest in self.signature.solutions:
            if self.signature.leaves[number].is_tensor:
                extent = self._extent(number, axis)
                self.body.values[extent] = extent
                self.body.values[size.value] = self.to.index(
                    (Var(extent).expr - rest) // stride, self.body.lookup
                )

    def check_shapes(self) -> None:
        """An extent needs no check if the type has it, or if it is a size that was read from there."""
        to = self.to
        solved = {(solution.leaf, solution.axis): solution.size.expr for solution in self.signature.solutions}
        for number, parameter in enumerate(self.parameters):
            for axis, extent in enumerate(parameter.shape or ()):
                if not extent.terms or solved.get((number, axis)) == extent:
                    continue
                fits = to.compare("eq", self._extent(number, axis), to.index(extent, self.body.lookup))
                to.emitter.add(cf.AssertOp(fits, f"axis {axis} of {parameter.name} has the wrong extent"))

    def check_overlaps(self) -> None:
        """Schedules and lowering count on a written buffer being no part of another."""
        to = self.to
        arrays = [parameter for parameter in self.parameters if parameter.shape is not None]
        pairs = [
            (first, second) for first, second in combinations(arrays, 2) if first.written or second.written
        ]
        if not pairs:
            return
        starts = {array.value: self.body.address(array.value, ZERO, to) for array in arrays}
        ends = {buffer: self.body.address(buffer, product(buffers.shape_of(buffer)), to) for buffer in starts}
        for first, second in pairs:
            start = to.plain("arith.maxui", starts[first.value], starts[second.value])
            end = to.plain("arith.minui", ends[first.value], ends[second.value])
            to.emitter.add(cf.AssertOp(to.compare("uge", start, end), f"{first.name} overlaps {second.name}"))


@dataclass
class _ConvertFunction(OpPattern[FuncOp]):
    root = FuncOp
    by_lane: bool
    check_overlaps: bool
    callees: dict[str, FuncOp] = field(default_factory=dict)

    def rewrite(self, op: FuncOp, rewriter: PatternRewriter) -> None:
        if not function.is_kernel(op):
            return
        function.check_supported(op)
        require_lowered(
            op, ConvertTirxToSCF.name, {stir.BlockOp: "lower-s-tir", tirx.ViewOp: "lower-match-buffer"}
        )
        source = expanded(op)
        export = _Export(source, self.by_lane, self.callees)
        export.solve_sizes()
        export.check_shapes()
        if self.check_overlaps:
            export.check_overlaps()
        export.body.region(source.body.block, export.to)
        export.to.emitter.add(ReturnOp())
        rewriter.replace(op, export.result, [])


def convert_module(module: ModuleOp, by_lane: bool, check_overlaps: bool = True) -> None:
    for op in list(module.ops):
        if op.name == "relax.func" or function.PLAN in op.attributes:
            raise XtirError(f"{ConvertTirxToSCF.name} converts PrimFuncs, and no Relax function", op)
        if isinstance(op, ir.InfoOp):
            edits.erase(op)
    pattern = _ConvertFunction(by_lane, check_overlaps)
    apply_patterns(module, pattern)
    defined = {op.sym_name.data for op in module.ops if isinstance(op, FuncOp)}
    edits.append(module.body.block, [op for name, op in pattern.callees.items() if name not in defined])


@dataclass(frozen=True)
class ConvertTirxToSCF(ModulePass):
    """Converts each function to `scf`, `memref`, `arith`, `math`, `vector` and `cf.assert`.

    Symbolic sizes are read with `memref.dim`, so the arguments are those that a caller passes. It asserts
    their shapes, and that a written buffer overlaps no other. xDSL's interpreter has no addresses, and needs
    `check-overlaps=false`. Integers lose their signs, and buffers their scopes. Comparisons, selects and
    casts that xDSL does not define on vectors are done lane by lane; the output format `upstream` keeps them
    whole. Runs after `lower-s-tir`, or after `lower-opaque-block` to leave the loops as they are.
    """

    name = "convert-tirx-to-scf"

    check_overlaps: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        convert_module(op, by_lane=True, check_overlaps=self.check_overlaps)
