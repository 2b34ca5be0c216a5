"""Builds a Relax module from a functional graph of ATen operators, and tells which nodes it can take."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from xtir.dialects.index import Expr, Var
from xtir.dialects.kernels.rewriting import paused_gc
from xtir.dialects.relax import sizes
from xtir.dialects.support.errors import XtirError, location
from xtir.importers.common.precision import as_result
from xtir.importers.common.shapes import shape
from xtir.importers.torch.call import Call, Size, Value, dtype_name, traced, unsupported, used_results
from xtir.importers.torch.converters import CONVERTERS
from xtir.importers.torch.converters.scalars import scalar_arithmetic
from xtir.importers.torch.symbols import Symbols, expression
from xtir.importers.torch.tensors import cast, is_float, reshape
from xtir.passes.manager.module import IRModule
from xtir.passes.relax.canonicalize_bindings import CanonicalizeBindings
from xtir.passes.relax.dead_code_elimination import DeadCodeElimination
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.expr import Constant
from xtir.script.ir_builder.relax.frames import function_frame

CustomConverters = Mapping[str, Callable[[fx.Node, Any], Any]]
"""By the name of the overload, such as "add.Tensor". Each takes the node and the `GraphImporter`."""

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_MOST_LISTED = 40
_MOST_VERDICTS = 4096


def constant(values: Any) -> Constant:
    """A copy of an array or of a tensor."""
    if isinstance(values, torch.Tensor):
        _check_tensor(values)
        with unset_fake_temporarily():
            return R.const(values.detach().cpu().resolve_neg().contiguous())
    return R.const(values)


def _name(node: fx.Node) -> str:
    return getattr(node.target, "__name__", str(node.target))


def _check_tensor(tensor: torch.Tensor) -> None:
    dtype_name(tensor.dtype)
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise unsupported("a sparse or nested tensor")


def _check_tensors(node: fx.Node) -> None:
    values = tree_leaves([traced(node.all_input_nodes), node.meta.get("val")])
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    for tensor in tensors:
        _check_tensor(tensor)
    if len({tensor.device for tensor in tensors}) > 1:
        raise unsupported("an operator on several devices")


def _extents(value: Any) -> Sequence[Any]:
    if isinstance(value, torch.Tensor):
        _check_tensor(value)
        return value.shape
    return [value] if isinstance(value, torch.SymInt) else []


def _plain(size: Expr) -> Size:
    return size if size.terms else size.offset


def _schema_arguments(node: fx.Node) -> Iterator[Any]:
    for number, formal in enumerate(node.target._schema.arguments):  # pyright: ignore
        if number < len(node.args):
            yield node.args[number]
        else:
            yield node.kwargs.get(formal.name, formal.default_value)


class GraphImporter:
    """Emits nodes into the function that is being built. `env` has the value of each node so far."""

    def __init__(self, custom: CustomConverters, fixed_sizes: Mapping[str, int]) -> None:
        self.env: dict[fx.Node, Any] = {}
        self.symbols = Symbols(fixed_sizes)
        self._custom = custom

    def retrieve_args(self, node: fx.Node) -> list[Any]:
        """The positional arguments, with values in the place of nodes."""
        return list(self.values(node.args))

    @staticmethod
    def shape_of(tensor: Any) -> Any:
        return tensor.ty.shape if isinstance(tensor, Value) else tensor.shape

    def values(self, argument: Any) -> Any:
        return map_arg(argument, self.env.__getitem__)

    def declare(self, inputs: Sequence[fx.Node]) -> None:
        """Adds a parameter for each node. One that was traced as a number must be that number."""
        self.symbols.declare(extent for node in inputs for extent in _extents(traced(node)))
        for node in inputs:
            value = traced(node)
            if isinstance(value, torch.Tensor):
                extents = [self.symbols.size(extent) for extent in value.shape]
                self.env[node] = R.arg(node.name, R.Tensor(extents, dtype_name(value.dtype)))
            elif isinstance(value, torch.SymInt) or type(value) is int:
                size = self.symbols.size(value)
                R.arg(node.name, R.Prim(value=size))
                self.env[node] = _plain(size)
            elif isinstance(value, torch.SymFloat | float):
                self.env[node] = R.arg(node.name, R.Tensor([], "float64"))
            else:
                raise unsupported(f"the input {node.name!r}, a {type(value).__name__},")

    def emit_body(self, module: fx.GraphModule) -> list[Any]:
        """The outputs of a graph whose placeholders have values."""
        for node in module.graph.nodes:
            if node.op == "get_attr":
                attribute = operator.attrgetter(node.target)(module)
                self.env[node] = constant(attribute) if isinstance(attribute, torch.Tensor) else attribute
            elif node.op not in ("placeholder", "output"):
                try:
                    self.emit(node)
                except XtirError as error:
                    raise _all_refusals(node, error, self._custom) from error.__cause__
        return tree_leaves(self.retrieve_args(module.graph.output_node()))

    def _cond(
        self, condition: Any, then: fx.GraphModule, otherwise: fx.GraphModule, operands: Sequence[Any]
    ) -> list[Value]:
        with R.If(reshape(cast(condition, "bool"), [])) as frame:
            for branch, module in ((R.Then(), then), (R.Else(), otherwise)):
                with branch, self.symbols.region():
                    self.env.update(zip(module.graph.find_nodes(op="placeholder"), operands))
                    R.emit(tuple(self.emit_body(module)))
        return list(frame.var)

    def emit(self, node: fx.Node) -> None:
        """The ops that a node becomes, and its errors, are located at its name."""
        place = location(f"node {node.name!r} ({_name(node)})", 0, 0)
        with IRBuilder.current().with_source_span(place):
            if _name(node) in self._custom:
                self.env[node] = self.conformed(self._custom[_name(node)](node, self), traced(node))
            elif node.target is operator.getitem:
                fields, number = self.retrieve_args(node)
                self.env[node] = fields[number] if node.users else None
            else:
                self.env[node] = self.conformed(self._converted(node), traced(node))

    def _converted(self, node: fx.Node) -> Any:
        call = Call(node, self.symbols)
        try:
            if node.target is torch.ops.higher_order.cond:
                return self._cond(*self.retrieve_args(node))
            if str(node.target) in CONVERTERS:
                _check_tensors(node)
                return CONVERTERS[str(node.target)](call, *self.values(list(_schema_arguments(node))))
            if not isinstance(node.target, torch._ops.OperatorBase) and _is_scalar(traced(node)):
                return scalar_arithmetic(call, *self.retrieve_args(node))
        except XtirError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # Any number may be symbolic, also where a Relax operator needs a constant.
            raise XtirError(f"its arguments are not supported ({error})") from error
        raise XtirError("it has no converter")

    def conformed(self, found: Any, wanted: Any) -> Any:
        """A result with PyTorch's dtype, and with its sizes in PyTorch's terms, which its guards simplify."""
        if found is None or wanted is None:
            return found
        if isinstance(wanted, list | tuple):
            return [self.conformed(own, other) for own, other in zip(found, wanted)]
        if not isinstance(wanted, torch.Tensor):
            return _plain(found) if isinstance(found, Expr) else found

        if not isinstance(found, Constant):
            found = R.emit(found)
        dtype = dtype_name(wanted.dtype)
        found = as_result(found, dtype) if is_float(dtype) else cast(found, dtype)
        own = shape(found)
        for size, extent in zip(own, wanted.shape):
            if self.symbols.find(extent) is None:
                self.symbols.learn(extent, size)
        extents = [self.symbols.size(extent) for extent in wanted.shape]
        if len(own) != len(extents) or any(sizes.equal(*pair) is False for pair in zip(own, extents)):
            raise XtirError(f"it has the shape ({sizes.show(*own)}), but ({sizes.show(*extents)}) in PyTorch")
        return found if own == extents else R.match_cast(found, R.Tensor(extents))


def _is_scalar(value: object) -> bool:
    return isinstance(value, (*_SYMBOLIC, int, float))


def _described(argument: Any) -> Hashable:
    """All that a converter can see of a traced argument."""
    if isinstance(argument, torch.Tensor):
        if argument.layout is not torch.strided or argument.is_nested:
            return "not strided"
        layout = [argument.shape, argument.stride(), argument.storage_offset()]
        return argument.dtype, argument.device, _described(layout)
    if isinstance(argument, list | tuple):
        return tuple(map(_described, argument))
    if isinstance(argument, _SYMBOLIC):
        return expression(argument)
    return repr(argument)


_VERDICTS: dict[Hashable, str | None] = {}


def _refusal(node: fx.Node) -> str | None:
    """Why a node cannot be converted, which is found by converting it alone."""
    arguments = traced([node.args, list(node.kwargs.items()), node])
    key = node.target, _described(arguments), used_results(node)
    if key not in _VERDICTS:
        if len(_VERDICTS) >= _MOST_VERDICTS:
            _VERDICTS.clear()
        importer = GraphImporter({}, {})
        try:
            with IRBuilder(), R.function():
                importer.declare(node.all_input_nodes)
                importer.emit(node)
                R.func_ret_value(())
            _VERDICTS[key] = None
        except XtirError as error:
            _VERDICTS[key] = error.message
    return _VERDICTS[key]


def _can_enter(value: Any) -> bool:
    """Whether a compiled function can take it. An integer must be a size, which this makes a guard."""
    if isinstance(value, torch.SymInt):
        return statically_known_true(value >= 0) or (value.node.hint is not None and bool(value >= 0))
    if isinstance(value, int):
        return not isinstance(value, bool) and value >= 0
    return not isinstance(value, torch.SymBool)


def _can_leave(node: fx.Node) -> bool:
    """Whether a compiled function can give its value as it is. Other scalars leave as tensors."""
    value = traced(node)
    if isinstance(value, torch.SymInt):
        is_from_float = any(isinstance(own, torch.SymFloat) for own in traced(node.all_input_nodes))
        return not is_from_float and not free_unbacked_symbols(value)
    return type(value) is int or not _is_scalar(value)


def is_supported(node: fx.Node) -> bool:
    """Whether `import_graph` takes a call, in any piece of its graph. A `getitem` goes with its source."""
    if node.op != "call_function":
        return False
    if node.target is operator.getitem:
        return is_supported(node.all_input_nodes[0])
    if not _can_leave(node) or not all(map(_can_enter, traced(node.all_input_nodes))):
        return False
    return _refusal(node) is None


def _all_refusals(failed: fx.Node, error: XtirError, custom: CustomConverters) -> XtirError:
    """One error for the node that has failed, and for all those after it that would."""
    problems = {failed: error.message}
    nodes = list(failed.graph.nodes)
    for node in nodes[nodes.index(failed) + 1 :]:
        if node.op == "call_function" and node.target is not operator.getitem and _name(node) not in custom:
            has_condition = any(isinstance(value, torch.SymBool) for value in traced(node.all_input_nodes))
            stands_alone = not has_condition and node.target is not torch.ops.higher_order.cond
            if stands_alone and (message := _refusal(node)) is not None:
                problems[node] = message
    counts = Counter((_name(node), message) for node, message in problems.items())
    lines = ["xtir cannot import this graph:"]
    for (name, message), count in list(counts.items())[:_MOST_LISTED]:
        lines.append(f"{name} ({count} {'node' if count == 1 else 'nodes'}): {message}")
    if len(counts) > _MOST_LISTED:
        lines.append(f"and {len(counts) - _MOST_LISTED} more")
    lines.append("give converters in custom_convert_map, or use torch.compile, which leaves these to PyTorch")
    return XtirError("\n  ".join(lines))


def _returned(value: Any, given_sizes: set[Var]) -> Any:
    if isinstance(value, Expr) and not value.vars <= given_sizes:
        return cast(value, "int64")
    if value is None or isinstance(value, Value | Expr) or type(value) is int:
        return value
    if isinstance(value, bool | float):
        return cast(value, "bool" if isinstance(value, bool) else "float64")
    raise unsupported(f"an output that is a {type(value).__name__}")


@paused_gc()
def build_module(
    graph_module: fx.GraphModule,
    given: Mapping[str, object],
    custom: CustomConverters,
    fixed_sizes: Mapping[str, int],
    pack: Callable[[list[Any]], object],
    ranges: Mapping[Any, Any],
) -> IRModule:
    """`given` has the constant or the Python value of each placeholder that is to be no parameter.

    `ranges` has the bounds that a call must check, by SymPy expression. `pack` makes the result of the
    outputs, some of which may be None.
    """
    graph = graph_module.graph
    importer = GraphImporter(custom, fixed_sizes)
    with IRBuilder() as builder, R.function():
        importer.declare([node for node in graph.find_nodes(op="placeholder") if node.name not in given])
        importer.symbols.check(ranges)
        given_sizes = set(function_frame().known)
        for node in graph.find_nodes(op="placeholder"):
            if node.name in given:
                importer.env[node] = importer.conformed(given[node.name], traced(node))
        outputs = importer.emit_body(graph_module)
        R.func_ret_value(pack([_returned(value, given_sizes) for value in outputs]))
    return DeadCodeElimination()(CanonicalizeBindings()(builder.get()))


def _without_none(outputs: list[Any]) -> tuple[Any, ...]:
    return tuple(value for value in outputs if value is not None)


def import_graph(
    graph_module: fx.GraphModule,
    constants: Mapping[str, np.ndarray] | None = None,
    custom_convert_map: CustomConverters | None = None,
) -> IRModule:
    """A module whose `main` computes a functional ATen graph, whose nodes have `meta["val"]`.

    It takes each placeholder that is not named in `constants`: a tensor, a float, or an integer of at least
    zero. It returns a tuple of the outputs that are not None. A float, a bool, or an integer that depends on
    data comes as a tensor of no axes.
    """
    given = {name: constant(values) for name, values in (constants or {}).items()}
    return build_module(
        graph_module, given, custom_convert_map or {}, fixed_sizes={}, pack=_without_none, ranges={}
    )
