"""Reads a whole function, and gives the kernel its signature."""

from __future__ import annotations

from xdsl.dialects import memref
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    DictionaryAttr,
    MemRefType,
    NoneAttr,
    StridedLayoutAttr,
    StringAttr,
    TensorType,
)
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Attribute, Operation, SSAValue

from xtir.dialects.core import buffers, edits
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Expr
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.passes.upstream.reading import blocks, memory  # noqa: F401 (they register their readers)
from xtir.passes.upstream.reading.arrays import Array, Window
from xtir.passes.upstream.reading.control import body_of, put
from xtir.passes.upstream.reading.frame import ArrayType, Frame, Meaning, Symbols, element_of
from xtir.passes.upstream.reading.kernel import EqualSizes, Kernel


def reachable(source: FuncOp, symbols: Symbols) -> list[FuncOp]:
    """The function, and all that it calls."""
    found = [source]
    for caller in found:
        for call in find(caller, CallOp):
            callee = symbols.functions.get(call.callee.string_value())
            if callee is not None and callee not in found:
                found.append(callee)
    return found


def _allows_contiguous(type: MemRefType) -> bool:
    layout = type.layout
    if not isinstance(layout, StridedLayoutAttr):
        return isinstance(layout, NoneAttr)
    needed: int | None = 1
    for stride, size in zip(reversed(layout.get_strides()), reversed(type.get_shape())):
        if stride not in (None, needed):
            return False
        needed = None if needed is None or size == DYNAMIC_INDEX else needed * size
    return layout.get_offset() in (None, 0)


def _buffer_type(type: Attribute, at: Operation) -> MemRefType:
    """What a caller passes in the place of a memref or a tensor."""
    element = element_of(type, at).storage
    if isinstance(type, TensorType):
        return MemRefType(element, type.get_shape())
    assert isinstance(type, MemRefType)
    if not _allows_contiguous(type):
        remedy = "take the whole buffer, and make this a memref.subview of it"
        raise XtirError(f"a buffer is contiguous and row-major, unlike {type}; {remedy}", at)
    space = type.memory_space if isinstance(type.memory_space, StringAttr) else NoneAttr()
    return MemRefType(element, type.get_shape(), memory_space=space)


def _parameters(frame: Frame, source: FuncOp) -> dict[SSAValue, SSAValue]:
    """Give the kernel the arguments of `source`, and return what has become of each."""
    kernel = frame.kernel
    copies: dict[SSAValue, SSAValue] = {}
    for argument in source.args:
        name = name_of(argument, f"arg{argument.index}")
        if not isinstance(argument.type, ArrayType):
            copy = kernel.argument(name, argument.type)
            frame.meanings[argument] = var(copy).expr if copy.type == dtypes.INDEX else copy
        else:
            window = kernel.parameter(
                name, _buffer_type(argument.type, source), _stated_shape(frame, argument)
            )
            frame.meanings[argument] = window
            copy = window.buffer
        copies[argument] = copy
    return copies


def _stated_shape(frame: Frame, argument: SSAValue) -> list[Expr] | None:
    stated = buffers.shape_op(argument)
    if stated is None or not all(size in frame.meanings for size in stated.operands[1:]):
        return None
    sizes = {var(size): frame.index(size) for size in stated.operands[1:]}
    return [extent.substitute(sizes) for extent in stated.shape]


def _add_variables(frame: Frame, source: FuncOp) -> None:
    symbols = frame.symbols
    gets = [op for callee in reachable(source, symbols) for op in find(callee, memref.GetGlobalOp)]
    used = {op.name_.string_value() for op in gets}
    for name in symbols.variables:
        if name in used:
            declared = symbols.globals[name]
            frame.globals[name] = frame.kernel.parameter(name, _buffer_type(declared.type, declared))


def _add_results(kernel: Kernel, source: FuncOp, results: list[Meaning]) -> None:
    """Each result is one more parameter, which takes the place of its temporary where it can."""
    taken: dict[SSAValue, SSAValue] = {}
    for number, (result, type) in enumerate(zip(results, source.function_type.outputs)):
        name = f"result{number}" if len(results) > 1 else "result"
        if not isinstance(result, Array):
            put(kernel, result, kernel.parameter(name, MemRefType(dtypes.of(type).storage, [])))
            continue
        is_known = all(kernel.is_known_on_entry(size) for extent in result.shape for size in extent.vars)
        home = kernel.parameter(name, _buffer_type(type, source), result.shape if is_known else None)
        if (
            is_known
            and isinstance(result, Window)
            and result.buffer not in taken
            and kernel.is_own_temporary(result)
        ):
            taken[result.buffer] = home.buffer
        else:
            put(kernel, result, home)
    for temporary, parameter in taken.items():
        edits.replace_value(temporary, parameter)


def _set_signature(result: FuncOp, source: FuncOp, copies: dict[SSAValue, SSAValue]) -> None:
    marks: dict[SSAValue, dict[str, Attribute]] = {argument: {} for argument in result.args}
    implied = {size.value for size in function.sizes(source)}
    for number, argument in enumerate(source.args):
        if argument.type == dtypes.INDEX and argument not in implied:
            marks[copies[argument]][function.SCALAR] = dtypes.INT64.storage
        if source.arg_attrs is not None and number < len(source.arg_attrs):
            marks[copies[argument]] |= source.arg_attrs.data[number].data
    function.update_signature(result)
    if any(marks.values()):
        result.arg_attrs = ArrayAttr(map(DictionaryAttr, marks.values()))


def _attempt(source: FuncOp, symbols: Symbols, equal: EqualSizes) -> FuncOp:
    kernel = Kernel(source, equal)
    frame = Frame(kernel, symbols, (source,))
    body = body_of(source)
    copies = _parameters(frame, source)
    _add_variables(frame, source)
    _add_results(kernel, source, frame.read(body))
    kernel.emitter.add(ReturnOp())
    _set_signature(kernel.function, source, copies)
    return kernel.function


def read_function(source: FuncOp, symbols: Symbols) -> FuncOp:
    """A new kernel. Reading finds which unknown extents are equal, so it is read again with those merged."""
    equal = EqualSizes()
    while True:
        known = len(equal)
        result = _attempt(source, symbols, equal)
        if len(equal) == known:
            return result
