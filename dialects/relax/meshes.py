"""Meshes of ranks, and how a tensor lies on one."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard, TypeVar

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from xtir.dialects.index import Expr, const
from xtir.dialects.ir import GlobalInfo, to_attribute
from xtir.dialects.support.errors import XtirError

MOST_RANKS = 1 << 16
Placement = tuple[int | None, ...]
"""For each axis of a mesh, the axis of the tensor that is split along it, or None if it is replicated."""
ExtentT = TypeVar("ExtentT", int, Expr)

_PLACEMENT_ENTRY = re.compile(r"\s*(?:R|S\[(?P<axis>\d{1,2})\])\s*")


def _are_integers(values: object) -> TypeGuard[Sequence[int]]:
    if not isinstance(values, list | tuple | range):
        return False
    return all(isinstance(value, numbers.Integral) for value in values)


@dataclass(frozen=True)
class Mesh:
    """Ranks in a grid. `device_ids` has the rank at each place, in row-major order."""

    shape: tuple[int, ...]
    device_ids: tuple[int, ...]

    @staticmethod
    def of(shape: object, device_ids: object = None) -> Mesh:
        """A mesh from what a program gives, which is checked. By default the ranks are in order."""
        if not _are_integers(shape) or not shape or min(shape) < 1 or math.prod(shape) > MOST_RANKS:
            raise XtirError(
                f"the shape of a mesh is a list of positive integers, for up to {MOST_RANKS} ranks"
            )
        extents = tuple(int(extent) for extent in shape)
        count = math.prod(extents)
        if device_ids is None:
            device_ids = range(count)
        elif isinstance(device_ids, range):
            device_ids = device_ids[: count + 1]  # enough to refuse one that is too long to list
        if not _are_integers(device_ids) or sorted(device_ids) != list(range(count)):
            raise XtirError(f"a mesh of shape {extents} must list each of the ranks 0 to {count - 1} once")
        return Mesh(extents, tuple(int(rank) for rank in device_ids))

    @property
    def size(self) -> int:
        return len(self.device_ids)

    @property
    def is_ordered(self) -> bool:
        return self.device_ids == tuple(range(self.size))

    @property
    def splitting_axes(self) -> list[int]:
        """The axes that have more than one rank."""
        return [axis for axis, extent in enumerate(self.shape) if extent > 1]

    @property
    def info(self) -> GlobalInfo:
        """The mesh as a module lists it."""
        fields = {"shape": to_attribute(self.shape), "device_ids": to_attribute(self.device_ids)}
        return GlobalInfo("mesh", DictionaryAttr(fields))

    def _stride(self, axis: int) -> int:
        return math.prod(self.shape[axis + 1 :])

    def coordinate(self, rank: int, axis: int) -> int:
        """Where a rank stands along an axis."""
        place = self.device_ids.index(rank)
        return place // self._stride(axis) % self.shape[axis]

    def group(self, rank: int, axis: int) -> list[int]:
        """The ranks whose places differ from that of `rank` only along `axis`, in their order there."""
        stride = self._stride(axis)
        first = self.device_ids.index(rank) - self.coordinate(rank, axis) * stride
        return [self.device_ids[first + coordinate * stride] for coordinate in range(self.shape[axis])]

    def __str__(self) -> str:
        if self.is_ordered:
            return str(list(self.shape))
        return f"{list(self.shape)} ranks {list(self.device_ids)}"


def placement_of(text: str) -> Placement:
    """The placement that is written as `"S[0], R"`."""
    placement: list[int | None] = []
    for entry in str(text).split(","):
        match = _PLACEMENT_ENTRY.fullmatch(entry)
        if match is None:
            raise XtirError(f'{text!r} is not a placement; write "R" or "S[axis]" for each axis of the mesh')
        if match["axis"] is None:
            placement.append(None)
        else:
            placement.append(int(match["axis"]))
    return tuple(placement)


def _entry_text(axis: int | None) -> str:
    return "R" if axis is None else f"S[{axis}]"


def placement_text(placement: Iterable[int | None]) -> str:
    return ", ".join(_entry_text(axis) for axis in placement)


class Sharding(NamedTuple):
    """Where several mesh axes split one axis of a tensor, the first makes the coarsest cut."""

    mesh: Mesh
    placement: Placement

    @staticmethod
    def replicated(mesh: Mesh) -> Sharding:
        return Sharding(mesh, (None,) * len(mesh.shape))

    @property
    def text(self) -> str:
        return placement_text(self.placement)

    @property
    def is_split(self) -> bool:
        """Whether a rank holds less than the whole tensor."""
        return any(self.placement[mesh_axis] is not None for mesh_axis in self.mesh.splitting_axes)

    def cuts(self, axis: int) -> list[int]:
        """The mesh axes that split an axis of the tensor."""
        return [mesh_axis for mesh_axis in self.mesh.splitting_axes if self.placement[mesh_axis] == axis]

    def parts(self, axis: int) -> int:
        """Into how many shards an axis of the tensor is split."""
        return math.prod(self.mesh.shape[mesh_axis] for mesh_axis in self.cuts(axis))

    def along(self, mesh_axis: int, axis: int | None) -> Sharding:
        """The same, except that `mesh_axis` splits `axis`, or with None replicates the tensor."""
        placement = list(self.placement)
        placement[mesh_axis] = axis
        return Sharding(self.mesh, tuple(placement))

    def local_shape(self, shape: Sequence[ExtentT]) -> list[ExtentT]:
        return [extent // self.parts(axis) for axis, extent in enumerate(shape)]

    def whole_shape(self, shape: Sequence[ExtentT]) -> list[ExtentT]:
        return [extent * self.parts(axis) for axis, extent in enumerate(shape)]

    def region(self, shape: Sequence[int], rank: int) -> tuple[slice, ...]:
        """The part that a rank holds of a tensor of this whole shape."""
        slices: list[slice] = []
        for axis, length in enumerate(self.local_shape(shape)):
            part = 0
            for mesh_axis in self.cuts(axis):
                part = part * self.mesh.shape[mesh_axis] + self.mesh.coordinate(rank, mesh_axis)
            slices.append(slice(part * length, (part + 1) * length))
        return tuple(slices)

    def check(self, shape: Sequence[Expr | int], subject: str) -> None:
        """Refuse a shape that does not divide into equal shards. The call checks a symbolic extent."""
        if len(self.placement) != len(self.mesh.shape):
            raise XtirError(
                f'the placement "{self.text}" of {subject} needs one entry for each axis '
                f"of the mesh {list(self.mesh.shape)}"
            )
        for axis in self.placement:
            if axis is None:
                continue
            if axis >= len(shape):
                raise XtirError(f"{subject} has no axis {axis} to shard")
            extent = const(shape[axis]).constant
            parts = self.parts(axis)
            if extent is not None and extent % parts != 0:
                padded = extent + -extent % parts
                raise XtirError(
                    f"axis {axis} of {subject} has extent {extent}, which does not divide into {parts} equal "
                    f"shards; pad it to {padded}, or shard another axis"
                )

    def __str__(self) -> str:
        return f'mesh {self.mesh} "{self.text}"'


def parse_mesh(parser: AttrParser) -> Mesh:
    """`[2, 2]`, and optionally `ranks [0, 2, 1, 3]`."""

    def integers() -> list[int]:
        return parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)

    start = parser.pos
    shape = integers()
    device_ids = None
    if parser.parse_optional_keyword("ranks"):
        device_ids = integers()
    try:
        return Mesh.of(shape, device_ids)
    except XtirError as error:
        parser.raise_error(error.message, start)


def parse_sharding(parser: AttrParser) -> Sharding:
    """What follows the word `mesh`."""
    mesh = parse_mesh(parser)
    start = parser.pos
    try:
        return Sharding(mesh, placement_of(parser.parse_str_literal()))
    except XtirError as error:
        parser.raise_error(error.message, start)


@irdl_attr_definition
class MeshAttr(Data[Mesh]):
    """`#relax.mesh<[2, 2]>`, or `#relax.mesh<[2, 2] ranks [0, 2, 1, 3]>` for ranks in another order."""

    name = "relax.mesh"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Mesh:
        with parser.in_angle_brackets():
            return parse_mesh(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")
