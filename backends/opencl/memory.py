"""The loads and stores of a kernel as OpenCL C: on pointers, and on images."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xtir.backends.opencl.kernel import Image
from xtir.backends.opencl.text import VECTOR_LENGTHS, CValue, KernelText
from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.buffers import PIXEL
from xtir.dialects.index import LANE, Expr, simplify
from xtir.dialects.ir import from_attribute
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.tirx.annotations import TEXTURE_WIDTHS
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import is_vector, users_of

FAILED = "failed"
"""A thread that has failed cannot leave while others wait at a barrier. It goes on, and touches no memory."""
_STORAGE = {"bool": "uchar", "bfloat16": "ushort", "float16": "half"}
"""Without its extension, a half may only stand behind a pointer."""


def _first(op: tirx.AccessOp) -> Expr | None:
    """The index of lane 0, if the lanes are neighbours."""
    first = op.exprs[0] - LANE.expr
    if any(map(is_vector, first.vars)):
        return None
    return first


def _stores_whole_pixels(op: Operation) -> bool:
    if not isinstance(op, tirx.StoreOp) or op.mask is not None or not op.lanes or op.lanes % PIXEL:
        return False
    first = _first(op)
    return first is not None and first.split_multiple(PIXEL)[1] == 0


def images_of(kernel: FuncOp) -> dict[SSAValue, Image]:
    """The textures that can be images here: those that are only read, or only written in whole pixels."""
    if TEXTURE_WIDTHS not in kernel.attributes:
        return {}
    images: dict[SSAValue, Image] = {}
    for buffer, width in zip(kernel.args, from_attribute(kernel.attributes[TEXTURE_WIDTHS])):
        users = [op for op in users_of(buffer) if not isinstance(op, tirx.AssumeShapeOp)]
        if not width or not users:
            continue
        is_written = all(map(_stores_whole_pixels, users))
        if is_written or all(isinstance(op, tirx.LoadOp) for op in users):
            images[buffer] = Image(width, buffers.dtype_of(buffer).name, is_written)
    return images


class CMemory:
    def __init__(self, text: KernelText, images: dict[SSAValue, Image], goes_on: bool) -> None:
        self.text = text
        self.arithmetic = text.arithmetic
        self.images = images
        self.goes_on = goes_on
        """Whether a thread that has failed goes on."""

    def storage(self, dtype: DType) -> str:
        return _STORAGE.get(dtype.name) or self.arithmetic.type(dtype)

    def _name(self, op: tirx.AccessOp) -> str:
        if len(op.exprs) != 1:
            raise XtirError("OpenCL needs buffers of one axis; run flatten-buffer first", op)
        return self.text.get(root_buffer(op.buffer)).scalar

    def _condition(self, op: tirx.AccessOp, lane: int) -> str:
        """Under which a lane touches memory; nothing if it always does."""
        conditions: list[str] = []
        if self.goes_on:
            conditions.append(f"!{FAILED}")
        if op.mask is not None:
            conditions.append(self.text.get(op.mask).lane(lane))
        return " && ".join(conditions)

    def _converts_half(self, dtype: DType) -> bool:
        return dtype.name == "float16" and not self.arithmetic.computes_in_half

    def _is_plain_vector(self, op: tirx.AccessOp, dtype: DType) -> bool:
        has_function = self.storage(dtype) == self.arithmetic.type(dtype) or dtype.name == "float16"
        return has_function and op.mask is None and op.lanes in VECTOR_LENGTHS and _first(op) is not None

    def _vector_function(self, stem: str, op: tirx.AccessOp, dtype: DType) -> str:
        if self._converts_half(dtype):
            return f"{stem}_half{op.lanes}"
        return f"{stem}{op.lanes}"

    def _coordinates(self, image: Image, element: Expr, lane: int) -> str:
        text = self.text
        pixel = text.at_lane(element, lane) // PIXEL
        x = text.index(simplify(pixel % image.width, text.facts), lane)
        y = text.index(simplify(pixel // image.width, text.facts), lane)
        return f"(int2)({x}, {y})"

    def _sampled(self, op: tirx.LoadOp, name: str, image: Image) -> CValue:
        """Reading beyond an image is harmless, so nothing needs a guard."""
        text = self.text
        lanes: list[str] = []
        pixels: list[CValue] = []
        for lane in range(op.lanes or 1):
            call = f"read_imagef({name}, nearest, {self._coordinates(image, op.exprs[0], lane)})"
            if call not in text.known:
                text.known[call] = text.vector("float", PIXEL, call)
            pixel = text.known[call]
            pixels.append(pixel)
            channel = simplify(text.at_lane(op.exprs[0], lane) % PIXEL, text.facts)
            if channel.terms:
                lanes.append(f"shuffle({pixel.whole}, (uint2)({text.index(channel, lane)})).s0")
            else:
                lanes.append(pixel.lanes[channel.offset])
        if lanes == pixels[0].lanes:
            return pixels[0]
        return CValue(lanes)

    def _load_element(self, name: str, place: str, dtype: DType) -> str:
        if self._converts_half(dtype):
            return f"vload_half({place}, {name})"
        if dtype.name == "bfloat16":
            return f"as_float((uint){name}[{place}] << 16)"
        return f"{name}[{place}]"

    def _load_vector(self, op: tirx.LoadOp, name: str, dtype: DType) -> CValue:
        type = self.arithmetic.type(dtype)
        call = f"{self._vector_function('vload', op, dtype)}(0, {name} + ({self.text.index(op.exprs[0])}))"
        if self.goes_on:
            call = f"{FAILED} ? ({type}{op.lanes})(0) : {call}"
        return self.text.vector(type, op.lanes, call)

    def load(self, op: tirx.LoadOp) -> CValue:
        name = self._name(op)
        dtype = buffers.dtype_of(op.buffer)
        image = self.images.get(root_buffer(op.buffer))
        if image is not None:
            sampled = self._sampled(op, name, image)
            if op.mask is None and sampled.whole and self.arithmetic.type(dtype) == "float":
                return sampled
            lanes = list(sampled.lanes)
        elif self._is_plain_vector(op, dtype):
            return self._load_vector(op, name, dtype)
        else:
            places = [self.text.index(op.exprs[0], lane) for lane in range(op.lanes or 1)]
            lanes = [self._load_element(name, place, dtype) for place in places]
        for lane, element in enumerate(lanes):
            if condition := self._condition(op, lane):
                lanes[lane] = f"{condition} ? {element} : 0"
        return self.text.scalars(dtype, lanes)

    def _store_element(self, name: str, place: str, element: str, dtype: DType) -> str:
        if self._converts_half(dtype):
            return f"vstore_half({element}, {place}, {name});"
        if dtype.name == "bfloat16":
            return f"{name}[{place}] = as_uint({element}) >> 16;"
        return f"{name}[{place}] = {element};"

    def _guarded(self, statement: str, op: tirx.StoreOp, lane: int) -> None:
        if condition := self._condition(op, lane):
            statement = f"if ({condition}) {statement}"
        self.text.line(statement)

    def store(self, op: tirx.StoreOp) -> None:
        name = self._name(op)
        dtype = buffers.dtype_of(op.buffer)
        type = self.arithmetic.type(dtype)
        value = self.text.get(op.value)
        image = self.images.get(root_buffer(op.buffer))
        if image is not None:
            for lane in range(0, op.lanes, PIXEL):
                pixel = value
                if op.lanes != PIXEL or type != "float":
                    pixel = CValue(value.lanes[lane : lane + PIXEL])
                coordinates = self._coordinates(image, op.exprs[0], lane)
                self._guarded(f"write_imagef({name}, {coordinates}, {pixel.vector('float')});", op, lane)
        elif self._is_plain_vector(op, dtype):
            function = self._vector_function("vstore", op, dtype)
            self._guarded(
                f"{function}({value.vector(type)}, 0, {name} + ({self.text.index(op.exprs[0])}));", op, 0
            )
        else:
            for lane in range(op.lanes or 1):
                place = self.text.index(op.exprs[0], lane)
                self._guarded(self._store_element(name, place, value.lane(lane), dtype), op, lane)
