"""Turns functions of `linalg`, `memref`, `tensor` and `scf` into kernels of loops and blocks."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith, memref
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects.core import buffers, edits
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find, remove_dead_code, walk
from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.upstream.reading.frame import Symbols
from xtir.passes.upstream.reading.functions import reachable, read_function
from xtir.passes.upstream.reading.structured import STRUCTURED, Structure

_UPSTREAM = ("linalg", "memref", "tensor", "bufferization", "scf", "affine")


class _ConvertNumberExtreme(OpPattern[Operation]):
    """`maxnumf` ignores a NaN, where `maximumf` gives it."""

    root = arith.MaxnumfOp, arith.MinnumfOp

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        emitter = Emitter.before(op)

        def unless_nan(value: SSAValue, other: SSAValue) -> SSAValue:
            is_nan = emitter.op("arith.cmpf", value, value, predicate="uno")
            return emitter.op("arith.select", is_nan, other, value)

        lhs, rhs = op.operands
        extreme = emitter.op(op.name.replace("numf", "imumf"), unless_nan(lhs, rhs), unless_nan(rhs, lhs))
        rewriter.replace(op, [], [extreme])


def _may_be_written(buffer: SSAValue, functions: dict[str, FuncOp]) -> bool:
    pending = [buffer]
    for value in pending:
        for use in value.uses:
            op = use.operation
            followers: list[SSAValue] = []
            if isinstance(op, CallOp) and (callee := functions.get(op.callee.string_value())):
                followers = list(callee.args[use.index : use.index + 1])
            elif isinstance(op, STRUCTURED):
                if use.index >= Structure.of(op).inputs:
                    return True
            elif use.index != 0 or not (op.results or isinstance(op, memref.CopyOp)):
                return True
            else:
                followers = list(filter(buffers.is_buffer, op.results))
            pending += [follower for follower in followers if follower not in pending]
    return False


def _symbols(module: ModuleOp) -> Symbols:
    functions = {op.sym_name.data: op for op in module.ops if function.is_primitive(op)}
    defined = {name: op for name, op in functions.items() if not op.is_declaration}
    globals = {op.sym_name.data: op for op in module.ops if isinstance(op, memref.GlobalOp)}
    gets = find(module, memref.GetGlobalOp)
    written = {op.name_.string_value() for op in gets if _may_be_written(op.memref, defined)}
    variables = [
        name
        for name, op in globals.items()
        if not isinstance(op.initial_value, DenseIntOrFPElementsAttr) or (name in written and not op.constant)
    ]
    return Symbols(functions, globals, variables)


def _converted(source: FuncOp, symbols: Symbols) -> FuncOp:
    kernel = read_function(source, symbols)
    apply_patterns(kernel, _ConvertNumberExtreme())
    remove_dead_code(kernel)
    function.verify_op(kernel)
    function.check_supported(kernel)
    return kernel


def _has_linalg(source: FuncOp) -> bool:
    return any(isinstance(op, STRUCTURED) for op in walk(source))


def _is_for_this_pass(source: FuncOp, symbols: Symbols) -> bool:
    ops = [op for callee in reachable(source, symbols) for op in walk(callee)]
    return any(op.dialect_name() in _UPSTREAM or isinstance(op, CallOp) for op in ops) or any(
        type.name == "tensor" for type in (*source.function_type.inputs, *source.function_type.outputs)
    )


class _Conversion:
    """Decides what becomes of each function, before any is changed."""

    def __init__(self, module: ModuleOp) -> None:
        self.symbols = _symbols(module)
        self.kernels: dict[FuncOp, FuncOp] = {}
        self.refused: dict[FuncOp, XtirError] = {}
        sources = [op for op in self.symbols.functions.values() if not op.is_declaration]
        called = {callee for source in sources for callee in self._callees(source)}
        inner = [source for source in sources if source in called and function.is_private(source)]
        for source in sources:
            if source not in inner and (source in called or _is_for_this_pass(source, self.symbols)):
                self._convert(source)
        still_called = {callee for source in self.refused for callee in self._callees(source)}
        for source in inner:
            if source in still_called and _has_linalg(source):
                self._convert(source)
        self.inlined = [source for source in inner if source not in still_called]
        for caller, error in self.refused.items():
            for callee in self._callees(caller):
                if callee in self.kernels and self.kernels[callee].function_type != callee.function_type:
                    raise error

    def _callees(self, source: FuncOp) -> list[FuncOp]:
        return reachable(source, self.symbols)[1:]

    def _convert(self, source: FuncOp) -> None:
        try:
            self.kernels[source] = _converted(source, self.symbols)
        except XtirError as error:
            if _has_linalg(source):
                raise
            self.refused[source] = error


@dataclass(frozen=True)
class ConvertLinalgToSTir(ModulePass):
    """Turns each function of `linalg`, on memrefs or tensors, into loops and blocks that can be scheduled.

    It takes `linalg.generic` and the named ops, which compute what upstream MLIR specifies, casts included.
    A block is named after its op: "matmul", "generic", "generic1". A `linalg.fill` becomes the init of the
    reduction that follows it, if that has a constant length. Around them may stand `scf.for`, `scf.if`,
    `scf.parallel`, `affine`'s loops and maps, and the ops of `memref` and `tensor` that allocate, copy,
    slice, reshape, pad, load and store. Calls are inlined, and a private function that was only called goes.

    The kernel takes the function's arguments, then each global that is written or has no value, then a buffer
    for each result. Unknown extents become leading `index` arguments, which `convert-tirx-to-scf` takes away
    again. A function without `linalg` that has other ops than these is left as it is.
    """

    name = "convert-linalg-to-stir"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        conversion = _Conversion(op)
        for source, kernel in conversion.kernels.items():
            Emitter.before(source).add(kernel)
        for source in (*conversion.kernels, *conversion.inlined):
            edits.erase(source)
        needed = {get.name_.string_value() for get in find(op, memref.GetGlobalOp)}
        for name, declared in conversion.symbols.globals.items():
            if name not in needed and function.is_private(declared):
                edits.erase(declared)
