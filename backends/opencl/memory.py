"""The loads and stores of a kernel as OpenCL C: on pointers, and on images."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.backends.opencl.text import VECTOR_LENGTHS, Text, Value
from xtir.dialects import buffers, tirx
from xtir.dialects.buffers import PIXEL
from xtir.dialects.dtypes import DType
from xtir.dialects.errors import XtirError
from xtir.dialects.index import LANE, Expr, simplify
from xtir.dialects.ir import from_attribute
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import is_vector, users_of
from xtir.passes.gpu.split_host_device import TEXTURE_WIDTHS

FAILED = "failed"
"""A thread that has failed cannot leave while others wait at a barrier. It goes on, and touches no memory."""


class Image(NamedTuple):
    width: int
    dtype: str
    is_written: bool


def _first(op: tirx.AccessOp) -> Expr | None:
    """The index of lane 0, if the lanes are neighbours."""
    first = op.exprs[0] - LANE.expr
    return None if any(map(is_vector, first.vars)) else first


def images_of(kernel: FuncOp) -> dict[SSAValue, Image]:
    """The textures that can be images here: those that are only read, or only written in whole pixels."""
    widths, found = kernel.attributes.get(TEXTURE_WIDTHS), dict[SSAValue, Image]()
    for buffer, width in zip(kernel.args, [] if widths is None else from_attribute(widths)):
        users = [op for op in users_of(buffer) if not isinstance(op, tirx.AssumeShapeOp)] if width else []
        in_pixels = (
            isinstance(op, tirx.StoreOp)
            and (first := _first(op)) is not None
            and (op.lanes or 1) % PIXEL == 0 == first.split_multiple(PIXEL)[1]
            and op.mask is None
            for op in users
        )
        if users and ((is_written := all(in_pixels)) or all(isinstance(op, tirx.LoadOp) for op in users)):
            found[buffer] = Image(width, buffers.dtype_of(buffer).name, is_written)
    return found


class Memory:
    def __init__(self, text: Text, images: dict[SSAValue, Image], goes_on: bool) -> None:
        self.text, self.images, self.goes_on, self.arithmetic = text, images, goes_on, text.arithmetic

    def storage(self, dtype: DType) -> str:
        """Without its extension, a half may only stand behind a pointer."""
        return {"bool": "uchar", "bfloat16": "ushort"}.get(dtype.name) or (
            "half" if dtype.name == "float16" else self.arithmetic.type(dtype)
        )

    def _parts(self, op: tirx.AccessOp) -> tuple[SSAValue, str, DType, list[str]]:
        """The buffer, its name, its dtype, and for each lane the condition under which it is touched."""
        if len(op.exprs) != 1:
            raise XtirError("OpenCL needs buffers of one axis; run flatten-buffer first", op)
        buffer, mask = root_buffer(op.buffer), [] if op.mask is None else [self.text.get(op.mask)]
        conditions = [
            " && ".join([f"!{FAILED}"] * self.goes_on + [value.lane(lane) for value in mask])
            for lane in range(op.lanes or 1)
        ]
        return buffer, self.text.get(buffer).lanes[0], buffers.dtype_of(buffer), conditions

    def _is_plain_vector(self, op: tirx.AccessOp, dtype: DType) -> bool:
        is_same = self.storage(dtype) == self.arithmetic.type(dtype) or dtype.name == "float16"
        return is_same and op.mask is None and op.lanes in VECTOR_LENGTHS and _first(op) is not None

    def _place(self, image: Image, element: Expr, lane: int) -> str:
        pixel, text = self.text.at_lane(element, lane) // PIXEL, self.text
        x, y = (
            text.index(simplify(e, text.facts), lane) for e in (pixel % image.width, pixel // image.width)
        )
        return f"(int2)({x}, {y})"

    def _sampled(self, op: tirx.LoadOp, name: str, image: Image) -> Value:
        """Reading beyond an image is harmless, so nothing needs a guard."""
        text, lanes, pixels = self.text, list[str](), list[Value]()
        for lane in range(op.lanes or 1):
            if (
                call := f"read_imagef({name}, nearest, {self._place(image, op.exprs[0], lane)})"
            ) not in text.known:
                text.known[call] = text.vector("float", PIXEL, call)
            pixel, channel = text.known[call], simplify(text.at_lane(op.exprs[0], lane) % PIXEL, text.facts)
            chosen = f"shuffle({pixel.whole}, (uint2)({text.index(channel, lane)})).s0"
            lanes.append(chosen if channel.terms else pixel.lanes[channel.offset])
            pixels.append(pixel)
        return pixels[0] if lanes == pixels[0].lanes else Value(lanes)

    def load(self, op: tirx.LoadOp) -> Value:
        text, (buffer, name, dtype, conditions) = self.text, self._parts(op)
        type = self.arithmetic.type(dtype)
        converts = dtype.name == "float16" and type == "float"
        if buffer in self.images:
            found = self._sampled(op, name, self.images[buffer])
            if op.mask is None and found.whole and type == "float":
                return found
            lanes = found.lanes
        elif self._is_plain_vector(op, dtype):
            call = f"vload{'_half' * converts}{op.lanes}(0, {name} + ({text.index(op.exprs[0])}))"
            return text.vector(
                type, op.lanes, f"{FAILED} ? ({type}{op.lanes})(0) : {call}" if self.goes_on else call
            )
        else:
            places = [text.index(op.exprs[0], lane) for lane in range(op.lanes or 1)]
            lanes = [f"vload_half({place}, {name})" if converts else f"{name}[{place}]" for place in places]
            lanes = [f"as_float((uint){x} << 16)" for x in lanes] if dtype.name == "bfloat16" else lanes
        return text.scalars(dtype, [f"{c} ? {x} : 0" if c else x for c, x in zip(conditions, lanes)])

    def store(self, op: tirx.StoreOp) -> None:
        text, (buffer, name, dtype, conditions) = self.text, self._parts(op)
        value, type, statements = text.get(op.value), self.arithmetic.type(dtype), dict[int, str]()
        converts = dtype.name == "float16" and type == "float"
        if (image := self.images.get(buffer)) is not None:
            for lane in range(0, op.lanes, PIXEL):
                is_whole = op.lanes == PIXEL and type == "float"
                pixel = (value if is_whole else Value(value.lanes[lane : lane + PIXEL])).vector("float")
                statements[lane] = f"write_imagef({name}, {self._place(image, op.exprs[0], lane)}, {pixel});"
        elif self._is_plain_vector(op, dtype):
            call = f"vstore{'_half' * converts}{op.lanes}"
            statements[0] = f"{call}({value.vector(type)}, 0, {name} + ({text.index(op.exprs[0])}));"
        else:
            for lane in range(op.lanes or 1):
                place, x = text.index(op.exprs[0], lane), value.lane(lane)
                x = f"as_uint({x}) >> 16" if dtype.name == "bfloat16" else x
                statements[lane] = (
                    f"vstore_half({x}, {place}, {name});" if converts else f"{name}[{place}] = {x};"
                )
        for lane, statement in statements.items():
            text.line(f"if ({conditions[lane]}) {statement}" if conditions[lane] else statement)
