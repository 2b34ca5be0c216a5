"""Reads the named ops of `linalg` that xDSL lacks, each as the `linalg.generic` that it stands for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import (
    AffineMapAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    ShapedType,
    StringAttr,
    i64,
)
from xdsl.dialects.linalg import Linalg
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.abstract_ops import NamedOperation
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap
from xdsl.parser import Parser

from xtir.dialects.core.indexed import parse_body, parse_value
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.linalg import cast
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError

_REDUCTIONS = {
    "dot": ("add", "k", "k", ""),
    "matvec": ("add", "m k", "k", "m"),
    "vecmat": ("add", "k", "k n", "n"),
    "matmul_transpose_a": ("add", "k m", "k n", "m n"),
    "matmul_transpose_b": ("add", "m k", "n k", "m n"),
    "batch_matmul": ("add", "b m k", "b k n", "b m n"),
    "batch_matmul_transpose_a": ("add", "b k m", "b k n", "b m n"),
    "batch_matmul_transpose_b": ("add", "b m k", "b n k", "b m n"),
    "batch_matvec": ("add", "b m k", "b k", "b m"),
    "batch_vecmat": ("add", "b k", "b k n", "b n"),
    "batch_reduce_matmul": ("add", "b m k", "b k n", "m n"),
    "conv_1d": ("add", "w+q", "q", "w"),
    "conv_2d": ("add", "h+p w+q", "p q", "h w"),
    "conv_1d_nwc_wcf": ("add", "n w+q c", "q c f", "n w f"),
    "conv_1d_ncw_fcw": ("add", "n c w+q", "f c q", "n f w"),
    "depthwise_conv_2d_nhwc_hwc": ("add", "n h+p w+q c", "p q c", "n h w c"),
    "depthwise_conv_2d_nchw_chw": ("add", "n c h+p w+q", "c p q", "n c h w"),
    "pooling_nhwc_sum": ("add", "n h+p w+q c", "p q", "n h w c"),
    "pooling_nchw_sum": ("add", "n c h+p w+q", "p q", "n c h w"),
    "pooling_nhwc_max": ("max", "n h+p w+q c", "p q", "n h w c"),
    "pooling_nhwc_min": ("min", "n h+p w+q c", "p q", "n h w c"),
}
"""How terms are combined, and the indices of each operand. A sum is a window, which may be strided."""

_FUNCTIONS = {
    **{name: f"math.{name}" for name in ("ceil", "floor", "rsqrt", "tanh", "erf", "powf")},
    "abs": "math.absf",
    "negf": "arith.negf",
}


def _element(value: SSAValue) -> Attribute:
    return getattr(value.type, "element_type", value.type)


@dataclass
class _Head:
    """`{attributes} ins(%a, %b : ...) outs(%c : ...)`"""

    name: str
    attributes: dict[str, Attribute]
    inputs: list[SSAValue]
    outputs: list[SSAValue]

    @staticmethod
    def parse(parser: Parser, name: str) -> _Head:
        def operands(keyword: str) -> list[SSAValue]:
            if not parser.parse_optional_keyword(keyword):
                return []
            with parser.in_parens():
                values = parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_value(parser))
                parser.parse_punctuation(":")
                types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
            if types != [value.type for value in values]:
                raise XtirError(f"the types in {keyword} are not those of its operands")
            return values

        attributes = parser.parse_optional_attr_dict()
        head = _Head(name, attributes, operands("ins"), operands("outs"))
        if len(head.outputs) != 1 or not isinstance(head.outputs[0].type, ShapedType):
            raise XtirError(f"linalg.{name} has one output")
        return head

    def expect_inputs(self, count: int) -> None:
        if len(self.inputs) != count:
            raise XtirError(f"linalg.{self.name} takes {count} inputs, not {len(self.inputs)}")

    def empty_body(self) -> Block:
        return Block(arg_types=map(_element, (*self.inputs, *self.outputs)))

    def generic(self, body: Block, maps: Sequence[AffineMap], reductions: int) -> Operation:
        """The reductions are the last axes."""
        kinds = [IteratorTypeAttr.parallel()] * (maps[0].num_dims - reductions)
        kinds += [IteratorTypeAttr.reduction()] * reductions
        results = [output.type for output in self.outputs if output.type.name == "tensor"]
        label = StringAttr(f"linalg.{self.name}")
        region = body.parent or Region(body)
        op = linalg.GenericOp(
            self.inputs, self.outputs, region, list(map(AffineMapAttr, maps)), kinds, results, label
        )
        op.attributes |= self.attributes
        return op

    def elementwise(self, body: Block) -> Operation:
        (output,) = self.outputs
        assert isinstance(output.type, ShapedType)
        return self.generic(body, [AffineMap.identity(output.type.get_num_dims())] * len(body.args), 0)


def _skip_result(parser: Parser) -> None:
    if parser.parse_optional_punctuation("->"):
        parser.parse_type()


def _window_steps(head: _Head, key: str, count: int) -> list[int]:
    given = head.attributes.pop(key, None)
    if given is None:
        return [1] * count
    if not isinstance(given, DenseIntOrFPElementsAttr) or len(given) != count:
        raise XtirError(f"linalg.{head.name} takes {count} {key}")
    return [int(step) for step in given.get_values()]


def _maps(head: _Head, places: Sequence[str]) -> list[AffineMap]:
    axes = list(dict.fromkeys(" ".join((places[2], places[1], places[0])).replace("+", " ").split()))
    windows = [index for index in places[0].split() if "+" in index]
    strides = dict(zip(windows, _window_steps(head, "strides", len(windows))))
    dilations = dict(zip(windows, _window_steps(head, "dilations", len(windows))))

    def index(text: str) -> AffineExpr:
        first, *window = (AffineDimExpr(axes.index(axis)) for axis in text.split("+"))
        return first * strides[text] + window[0] * dilations[text] if window else first

    return [AffineMap(len(axes), 0, tuple(map(index, place.split()))) for place in places]


def _reduction(name: str, parser: Parser) -> Operation:
    head = _Head.parse(parser, name)
    head.attributes |= parser.parse_optional_attr_dict()
    _skip_result(parser)
    head.expect_inputs(2)
    if "indexing_maps" in head.attributes:
        raise XtirError(f"linalg.{name} with indexing maps is not supported; write a linalg.generic")
    combiner, *places = _REDUCTIONS[name]
    body = head.empty_body()
    emitter = Emitter(body.add_op)
    *types, result = (dtypes.of(argument.type) for argument in body.args)
    if any(dtype.kind == "uint" for dtype in (*types, result)) or result is dtypes.BOOL:
        raise XtirError(f"linalg.{name} computes on floats and on signless integers of at least 8 bits")
    is_unsigned = "cast_unsigned" in str(head.attributes.pop("cast", ""))
    term = cast(body.args[0], types[0], result, emitter, is_unsigned)
    if not name.startswith("pooling"):
        factor = cast(body.args[1], types[1], result, emitter, is_unsigned)
        term = emitter.op(str(scalar.opcode_for("mul", result)), term, factor)
    emitter.add(linalg.YieldOp(emitter.op(str(scalar.opcode_for(combiner, result)), body.args[2], term)))
    maps = _maps(head, places)
    return head.generic(body, maps, maps[0].num_dims - len(maps[2].results))


def _function(name: str, parser: Parser) -> Operation:
    head = _Head.parse(parser, name)
    _skip_result(parser)
    head.expect_inputs(2 if name in ("div", "powf") else 1)
    body = head.empty_body()
    emitter = Emitter(body.add_op)
    *operands, output = body.args
    dtype = dtypes.of(output.type)
    if any(operand.type != dtype.value for operand in operands) or not (dtype.is_float or name == "div"):
        raise XtirError(f"linalg.{name} takes floats of the type of its result, and casts nothing")
    if name == "square":
        result = emitter.op("arith.mulf", operands[0], operands[0])
    elif name == "reciprocal":
        result = emitter.op("arith.divf", emitter.constant(1, dtype), operands[0])
    elif name == "div":
        result = emitter.op("arith.divf" if dtype.is_float else "arith.divsi", *operands)
    else:
        result = emitter.op(_FUNCTIONS[name], *operands)
    emitter.add(linalg.YieldOp(result))
    return head.elementwise(body)


def _short_body(parser: Parser) -> str | None:
    """The op in `{ arith.addf }`."""
    if not parser.parse_optional_punctuation("{"):
        return None
    name = parser.parse_identifier()
    if name not in scalar.OPS or name in scalar.PREDICATES:
        raise XtirError(f"{name} cannot be the short form of a body; write the region out")
    parser.parse_punctuation("}")
    return name


def _region(parser: Parser) -> Block:
    arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
    return parse_body(parser, arguments).block


def _map(parser: Parser) -> Operation:
    """`linalg.map { arith.addf } ins(...) outs(...)`, or with a region at the end."""
    short = _short_body(parser)
    head = _Head.parse(parser, "map")
    head.attributes |= parser.parse_optional_attr_dict()
    element = _element(head.outputs[0])
    if short is None:
        body = _region(parser)
        if len(body.args) == len(head.inputs):
            body.insert_arg(element, len(body.args))
    else:
        body = head.empty_body()
        emitter = Emitter(body.add_op)
        emitter.add(linalg.YieldOp(emitter.op(short, *body.args[:-1], to=element)))
    return head.elementwise(body)


def _reduce(parser: Parser) -> Operation:
    """xDSL's own `linalg.reduce`, unless it has the short form or two element types."""
    short = _short_body(parser)
    head = _Head.parse(parser, "reduce")
    head.expect_inputs(1)
    parser.parse_keyword("dimensions")
    parser.parse_punctuation("=")
    reduced = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
    head.attributes |= parser.parse_optional_attr_dict()
    if short is None:
        body = _region(parser)
    else:
        body = head.empty_body()
        emitter = Emitter(body.add_op)
        emitter.add(linalg.YieldOp(emitter.op(short, body.args[1], body.args[0])))
    (source,), (target,) = head.inputs, head.outputs
    if _element(source) == _element(target):
        return _own_reduce(head, reduced, body)
    assert isinstance(source.type, ShapedType)
    rank = source.type.get_num_dims()
    order = [*(axis for axis in range(rank) if axis not in reduced), *reduced]
    everything = AffineMap(rank, 0, tuple(AffineDimExpr(order.index(axis)) for axis in range(rank)))
    kept = AffineMap(rank, 0, tuple(map(AffineDimExpr, range(rank - len(reduced)))))
    return head.generic(body, [everything, kept], len(reduced))


def _own_reduce(head: _Head, reduced: Sequence[int], body: Block) -> Operation:
    dimensions = DenseArrayBase.from_list(i64, reduced)
    op = linalg.ReduceOp(head.inputs[0], head.outputs[0], dimensions, body.parent or Region(body))
    op.attributes |= head.attributes
    return op


def _with_attributes(kind: type[NamedOperation], parser: Parser) -> Operation:
    """Upstream has the attributes of every named op in front."""
    attributes = parser.parse_optional_attr_dict()
    op = kind.parse(parser)
    op.attributes |= attributes
    return op


_NAMED = [
    kind for kind in Linalg.operations if issubclass(kind, NamedOperation) and "parse" not in vars(kind)
]
SYNTAX: dict[str, Callable[[Parser], Operation]] = {
    **{kind.name: partial(_with_attributes, kind) for kind in _NAMED if not kind.PRINT_ATTRS_IN_FRONT},
    **{f"linalg.{name}": partial(_reduction, name) for name in _REDUCTIONS},
    **{f"linalg.{name}": partial(_function, name) for name in (*_FUNCTIONS, "div", "square", "reciprocal")},
    "linalg.map": _map,
    "linalg.reduce": _reduce,
}
