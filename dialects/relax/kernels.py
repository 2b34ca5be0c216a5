"""Makes the kernel of an operator: one nest of loops around one block, for each of its stages."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core.indexed import var
from xtir.dialects.index import ZERO, Expr, Var, minimum
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax import elements, sizes
from xtir.dialects.relax.elements import Element, Literal, Lookup, Operand, Scope
from xtir.dialects.relax.kernel_builder import KernelBuilder
from xtir.dialects.relax.stages import Applied, Dims, Tensor, Term, Value, accumulator, cast, is_half
from xtir.dialects.support.dtypes import FLOAT32, FLOAT64, INDEX, INT64, DType
from xtir.dialects.support.names import fresh_name, set_name

_COMBINERS = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}
_FIRST_AXIS_SERIAL = 1 << 61


class GraphKernel(NamedTuple):
    """A kernel that is made for a call in a graph."""

    op: FuncOp
    inputs: list[int]
    """The numbers of the operands that it takes."""
    sizes: list[Expr]
    """The sizes that it takes as scalars, since no extent is plainly one of them."""


@cache
def axis_variable(number: int) -> Var:
    """Stands for an axis of whichever stage it is used in. The steps count on from the other axes."""
    return Var(number, _FIRST_AXIS_SERIAL + number)


def _axes(count: int) -> list[Expr]:
    return [axis_variable(number).expr for number in range(count)]


@dataclass(eq=False)
class Stage:
    """A `Tensor` in the dtype of its buffer, with its body as an element."""

    name: str
    shape: Dims
    dtype: DType
    body: Element | None = None
    steps: Dims = ()
    combiner: str | None = None
    scan: int | None = None

    def own_element(self) -> Element:
        return Lookup(self, self.dtype, [elements.of_index(axis) for axis in _axes(len(self.shape))])

    def identity(self) -> Element:
        low, high = (-math.inf, math.inf) if self.dtype.is_float else self.dtype.limits
        values = {"sum": 0, "prod": 1, "min": high, "max": low}
        return Literal(values[str(self.combiner)], self.dtype)

    def parts(self) -> Iterator[Element]:
        return iter(()) if self.body is None else self.body.parts()

    def sources(self) -> list[Stage]:
        found = (part.source for part in self.parts() if isinstance(part, Lookup))
        return [source for source in found if isinstance(source, Stage)]

    def exprs(self) -> Iterator[Expr]:
        yield from reversed(self.shape)
        yield from reversed(self.steps)
        for part in self.parts():
            index = part.as_index()
            if index is not None:
                yield index
            yield from part.as_conditions() or ()


def _with_codes(term: Value, dtype: DType) -> Value:
    """An element of a stored type, with the code of each number in the place of that number."""
    if isinstance(term, int | float):
        return cast(np.array(term).astype(dtype.numpy).view("uint8").item(), dtype.in_kernels)
    assert isinstance(term, Term)
    if term.op == "Cast":
        return _with_codes(term.args[1], dtype)
    if term.op in ("Select", "if_then_else"):
        condition, *arms = term.args
        return Term(term.op, condition, *(_with_codes(arm, dtype) for arm in arms))
    return term


class _Typing:
    """Finds the dtype of each stage. One of 16-bit floats that is computed in float32 stays so."""

    def __init__(self, stored: Mapping[Tensor, DType], exact_sums: bool) -> None:
        self.stored = stored
        """The dtypes of the operands and of the results."""
        self.exact_sums = exact_sums
        self.stages: dict[Tensor, Stage] = {}
        self.elements: dict[Term | Var, Element] = {}

    def stage(self, tensor: Tensor) -> Stage:
        if tensor in self.stages:
            return self.stages[tensor]
        name = tensor.name.replace("[", "").replace("]", "")
        dtype = self.stored.get(tensor, tensor.dtype.in_kernels)
        stage = Stage(name, tensor.shape, dtype, None, tensor.steps, tensor.combiner, tensor.scan)
        self.stages[tensor] = stage
        if tensor.body is None:
            return stage
        body = tensor.body(*_axes(tensor.ndim + len(tensor.steps)))
        value = self.operand(_with_codes(body, tensor.dtype) if tensor.dtype.is_stored else body)
        is_inner_half = tensor not in self.stored and is_half(tensor.dtype)
        if is_inner_half and isinstance(value, Element) and value.dtype is FLOAT32:
            stage.dtype = FLOAT32
        if self.exact_sums and tensor.combiner == "sum" and tensor.dtype is FLOAT32:
            stage.dtype = FLOAT64
        stage.body = elements.converted(value, stage.dtype)
        return stage

    def operand(self, term: Value) -> Operand:
        if isinstance(term, Expr):
            atom = term.atom
            if not isinstance(atom, Var):
                return elements.of_index(term)
            if atom not in self.elements:
                self.elements[atom] = elements.of_index(term)
            return self.elements[atom]
        if not isinstance(term, Term):
            return term
        if term not in self.elements:
            self.elements[term] = self._element(term)
        return self.elements[term]

    def _element(self, term: Term) -> Element:
        if term.op == "load":
            source = self.stage(term.args[0])
            places = [elements.converted(self.operand(place), INT64) for place in term.args[1:]]
            return Lookup(source, source.dtype, places)
        if term.op == "Cast":
            dtype, source = term.args
            return elements.converted(self.operand(source), dtype)
        return elements.applied(term.op, [self.operand(operand) for operand in term.args])


def _outputs(results: Sequence[Stage], stored: Sequence[DType]) -> list[Stage]:
    """A stage of its own for each result, in the dtype in which that is stored."""
    outputs: list[Stage] = []
    for stage, dtype in zip(results, stored):
        if stage.dtype is not dtype:
            body = elements.converted(stage.own_element(), dtype)
            stage = Stage(f"{stage.name}_cast", stage.shape, dtype, body)
        elif stage.body is None or stage in outputs:
            stage = Stage(f"{stage.name}_copy", stage.shape, dtype, stage.own_element())
        outputs.append(stage)
    return outputs


def _in_order(outputs: Sequence[Stage]) -> dict[Stage, list[Stage]]:
    """The outputs and all that they read, each after what it reads, and with that."""
    order: dict[Stage, list[Stage]] = {}
    entered: set[Stage] = set()

    def visit(stage: Stage) -> None:
        if stage not in entered:
            entered.add(stage)
            sources = stage.sources()
            for source in sources:
                visit(source)
            order[stage] = sources

    for output in outputs:
        visit(output)
    return order


def has_steps(lengths: Sequence[Expr], extents: Sequence[Expr]) -> bool:
    """Whether none of `lengths` is zero wherever none of `extents` is."""
    if all(not length.terms and length.offset > 0 for length in lengths):
        return True
    given = [extent - 1 for extent in extents]
    wanted = [length - 1 for length in lengths]
    return sizes.facts(*given, *wanted).assume(given).proves_all(wanted)


def _define_empty_reductions(outputs: Sequence[Stage]) -> None:
    """A block with no steps writes nothing, so where that can happen another stage gives the first value."""
    order = _in_order(outputs)
    for stage in order:
        if stage.combiner is None:
            continue
        uses = [[*reader.shape, *reader.steps] for reader, sources in order.items() if stage in sources]
        if stage in outputs:
            uses.append(list(stage.shape))
        if all(has_steps(stage.steps, extents) for extents in uses):
            continue
        reduction = replace(stage, name=f"{stage.name}_steps")
        length = sizes.simplified(minimum(*stage.steps))
        stage.body = stage.identity()
        stage.steps = ()
        stage.combiner = None
        if length.terms:
            is_run = elements.IndexTest([length - 1])
            stage.body = elements.Alternative(is_run, reduction.own_element(), stage.body)


def _passed_sizes(stages: Sequence[Stage], parameters: Sequence[Stage]) -> list[Var]:
    plain = {extent for stage in parameters for extent in stage.shape}
    used = sizes.symbols(expr for stage in stages for expr in stage.exprs())
    return [size for size in used if isinstance(size.value, str) and size.expr not in plain]


def _emit_block(stage: Stage, name: str, kernel: KernelBuilder) -> tuple[Emitter, list[Expr]]:
    """An emitter for the body of the stage's block, and the block's axes."""
    emitter = kernel.emitter
    block = stir.BlockOp.get(name)
    axes: list[stir.Axis] = []
    for number, size in enumerate((*stage.shape, *stage.steps)):
        if number >= len(stage.shape):
            kind = "R"
            label = f"k{number - len(stage.shape)}"
        else:
            kind = "C" if number == stage.scan else "S"
            label = f"i{number}"
        extent = kernel.size(size)
        loop = emitter.add(tirx.ForOp.get(label, extent))
        emitter = emitter.into(loop.body)
        argument = block.body.insert_arg(INDEX, number)
        set_name(argument, f"v_{label}")
        axes.append(stir.Axis(kind, var(argument), ZERO, extent, loop.var.expr))
    block.set_axes(axes, [])
    emitter.add(block)
    return emitter.into(block.body), [axis.var.expr for axis in axes]


def _emit_stage(stage: Stage, name: str, kernel: KernelBuilder, buffers: Mapping[object, SSAValue]) -> None:
    assert stage.body is not None
    emitter, axes = _emit_block(stage, name, kernel)
    variables = kernel.sizes | {axis_variable(number): axis for number, axis in enumerate(axes)}

    def store(emitter: Emitter, element: Element) -> None:
        value = Scope(emitter, variables, buffers).value(element)
        emitter.add(tirx.StoreOp.get(value, buffers[stage], axes[: len(stage.shape)]))

    if stage.combiner is None:
        store(emitter, stage.body)
    else:
        store(emitter.into(emitter.add(stir.InitOp.get()).body), stage.identity())
        store(emitter, elements.binary(_COMBINERS[stage.combiner], stage.own_element(), stage.body))


def _kernel(name: str, operands: Sequence[Stage], outputs: Sequence[Stage]) -> GraphKernel:
    order = _in_order(outputs)
    numbers = [number for number, operand in enumerate(operands) if operand in order]
    inputs = [operands[number] for number in numbers]
    passed = _passed_sizes(list(order), [*inputs, *outputs])
    kernel = KernelBuilder(name, passed)
    buffers: dict[object, SSAValue] = {}
    for stage in inputs:
        buffers[stage] = kernel.buffer(stage.name, stage.shape, stage.dtype)
    for size in passed:
        kernel.scalar(size)
    for stage in outputs:
        buffers[stage] = kernel.buffer(stage.name, stage.shape, stage.dtype)
    for stage in order:
        if stage not in buffers:
            buffers[stage] = kernel.temporary(kernel.fresh(stage.name), stage.shape, stage.dtype)
    block_names: set[str] = set()
    for stage in order:
        if stage.body is not None:
            block_name = fresh_name(stage.name, block_names)
            block_names.add(block_name)
            _emit_stage(stage, block_name, kernel, buffers)
    return GraphKernel(kernel.finish(), numbers, [size.expr for size in passed])


def _stored(tensor: Tensor, is_wide: bool) -> DType:
    return accumulator(tensor.dtype) if is_wide else tensor.dtype.in_kernels


def operator_stages(
    applied: Applied, wide_operands: Sequence[bool] = (), wide_results: bool = False, exact_sums: bool = False
) -> tuple[list[Stage], list[Stage]]:
    """Those of the operands, and those of the results.

    The `wide` flags say which operands, and whether the results, hold their 16-bit floats in float32.
    With `exact_sums`, float32 is summed in float64, for a kernel that will run in the order written.
    """
    result_dtypes = [_stored(result, wide_results) for result in applied.results]
    stored = dict(zip(applied.results, result_dtypes))
    for number, operand in enumerate(applied.operands):
        stored[operand] = _stored(operand, number < len(wide_operands) and wide_operands[number])
    typing = _Typing(stored, exact_sums)
    operands = [typing.stage(operand) for operand in applied.operands]
    return operands, _outputs([typing.stage(result) for result in applied.results], result_dtypes)


def operator_kernel(
    name: str,
    applied: Applied,
    wide_operands: Sequence[bool] = (),
    wide_results: bool = False,
    exact_sums: bool = False,
) -> GraphKernel:
    """The kernel of `operator_stages`."""
    operands, outputs = operator_stages(applied, wide_operands, wide_results, exact_sums)
    _define_empty_reductions(outputs)
    return _kernel(name.rpartition(".")[2], operands, outputs)
