"""Meshes of ranks, and how a tensor lies on one."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from xtir.dialects.index import Expr
from xtir.dialects.ir import GlobalInfo, to_attribute
from xtir.dialects.support.errors import XtirError

MOST_RANKS = 1 << 16
Placement = tuple[int | None, ...]
"""For each axis of a mesh, the axis of the tensor that is split along it, or None if it is replicated."""


def _integers(values: Any) -> bool:
    return isinstance(values, list | tuple | range) and all(isinstance(n, numbers.Integral) for n in values)


@dataclass(frozen=True)
class Mesh:
    """Ranks in a grid. `device_ids` has the rank at each place, in row-major order."""

    shape: tuple[int, ...]
    device_ids: tuple[int, ...]

    @staticmethod
    def of(shape: Any, device_ids: Any = None) -> Mesh:
        if not _integers(shape) or not shape or min(shape) < 1 or math.prod(shape) > MOST_RANKS:
            raise XtirError(
                f"the shape of a mesh is a list of positive integers, for up to {MOST_RANKS} ranks"
            )
        count = math.prod(shape := tuple(map(int, shape)))
        ids = range(count) if device_ids is None else device_ids
        if not _integers(ids[: count + 1] if isinstance(ids, range) else ids) or (
            sorted(ids[: count + 1]) != list(range(count))
        ):
            raise XtirError(f"a mesh of shape {shape} must list each of the ranks 0 to {count - 1} once")
        return Mesh(shape, tuple(map(int, ids)))

    @property
    def size(self) -> int:
        return len(self.device_ids)

    @property
    def is_ordered(self) -> bool:
        return self.device_ids == tuple(range(self.size))

    @property
    def info(self) -> GlobalInfo:
        fields = {"shape": self.shape, "device_ids": self.device_ids}
        return GlobalInfo("mesh", DictionaryAttr({key: to_attribute(v) for key, v in fields.items()}))

    def coordinate(self, rank: int, axis: int) -> int:
        return self.device_ids.index(rank) // math.prod(self.shape[axis + 1 :]) % self.shape[axis]

    def group(self, rank: int, axis: int) -> list[int]:
        """The ranks whose places differ from that of `rank` only along `axis`, in their order there."""
        step = math.prod(self.shape[axis + 1 :])
        first = self.device_ids.index(rank) - self.coordinate(rank, axis) * step
        return list(self.device_ids[first::step][: self.shape[axis]])

    def __str__(self) -> str:
        return f"{list(self.shape)}" + ("" if self.is_ordered else f" ranks {list(self.device_ids)}")


def placement_of(text: str) -> Placement:
    found = [re.fullmatch(r"\s*(?:R|S\[(\d{1,2})\])\s*", part) for part in str(text).split(",")]
    if None in found:
        raise XtirError(f'{text!r} is not a placement; write "R" or "S[axis]" for each axis of the mesh')
    return tuple(None if match[1] is None else int(match[1]) for match in found if match)


def placement_text(placement: Iterable[int | None]) -> str:
    return ", ".join("R" if axis is None else f"S[{axis}]" for axis in placement)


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
        return any(axis is not None and n > 1 for axis, n in zip(self.placement, self.mesh.shape))

    def cuts(self, axis: int) -> list[int]:
        """The mesh axes that split an axis of the tensor."""
        return [n for n, own in enumerate(self.placement) if own == axis and self.mesh.shape[n] > 1]

    def parts(self, axis: int) -> int:
        return math.prod(self.mesh.shape[n] for n in self.cuts(axis))

    def along(self, mesh_axis: int, axis: int | None) -> Sharding:
        return Sharding(self.mesh, (*self.placement[:mesh_axis], axis, *self.placement[mesh_axis + 1 :]))

    def local_shape(self, shape: Sequence[Any]) -> list[Any]:
        return [size // self.parts(axis) for axis, size in enumerate(shape)]

    def whole_shape(self, shape: Sequence[Any]) -> list[Any]:
        return [size * self.parts(axis) for axis, size in enumerate(shape)]

    def region(self, shape: Sequence[int], rank: int) -> tuple[slice, ...]:
        """The part that a rank holds of a tensor of this whole shape."""
        found: list[slice] = []
        for axis, length in enumerate(self.local_shape(shape)):
            part = 0
            for n in self.cuts(axis):
                part = part * self.mesh.shape[n] + self.mesh.coordinate(rank, n)
            found.append(slice(part * length, (part + 1) * length))
        return tuple(found)

    def check(self, shape: Sequence[Expr | int], subject: str) -> None:
        """A symbolic extent is checked by the call."""
        if len(self.placement) != len(self.mesh.shape):
            raise XtirError(
                f'the placement "{self.text}" of {subject} needs one entry for each axis '
                f"of the mesh {list(self.mesh.shape)}"
            )
        for axis in (axis for axis in self.placement if axis is not None):
            if axis >= len(shape):
                raise XtirError(f"{subject} has no axis {axis} to shard")
            extent = size if isinstance(size := shape[axis], int) else size.constant
            if extent is not None and extent % (parts := self.parts(axis)):
                raise XtirError(
                    f"axis {axis} of {subject} has extent {extent}, which does not divide into {parts} equal "
                    f"shards; pad it to {extent + -extent % parts}, or shard another axis"
                )

    def __str__(self) -> str:
        return f'mesh {self.mesh} "{self.text}"'


def parse_mesh(parser: AttrParser) -> Mesh:
    """`[2, 2]`, and optionally `ranks [0, 2, 1, 3]`."""

    def integers() -> list[int]:
        return parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)

    start, shape = parser.pos, integers()
    try:
        return Mesh.of(shape, integers() if parser.parse_optional_keyword("ranks") else None)
    except XtirError as error:
        parser.raise_error(error.message, start)


def parse_sharding(parser: AttrParser) -> Sharding:
    """What follows the word `mesh`."""
    mesh, start = parse_mesh(parser), parser.pos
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
