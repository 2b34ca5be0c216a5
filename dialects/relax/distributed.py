"""The ops that place tensors on a mesh, and those by which ranks communicate."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

from xdsl.dialects.builtin import DictionaryAttr, FunctionType, IntAttr, StringAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, result_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from xtir.dialects.core.indexed import parse_value
from xtir.dialects.index import Expr, Var
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.meshes import Mesh, MeshAttr, Sharding, parse_mesh, parse_sharding
from xtir.dialects.relax.syntax import RelaxOp, parse_result, print_result
from xtir.dialects.relax.types import TensorType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of

SPMD = "dist.spmd"
"""On a function that every rank runs on its own shards: the fields of `Spmd`."""
COMBINERS = ("sum", "prod", "min", "max", "avg")


def tensor_of(value: SSAValue) -> TensorType:
    if not isinstance(value.type, TensorType):
        raise XtirError(f"only a tensor can lie on a mesh, not {types.describe(value.type)}")
    return value.type


def placed(value: SSAValue, sharding: Sharding) -> TensorType:
    """The type of `value` with another placement."""
    sharding.check((type := tensor_of(value)).shape, name_of(value, "the tensor"))
    return type.placed(sharding)


class DistributedOp(RelaxOp):
    source = operand_def(TensorType)
    result = result_def(TensorType)

    @property
    def given(self) -> TensorType:
        return tensor_of(self.source)

    @property
    def made(self) -> TensorType:
        return tensor_of(self.result)

    def print_source(self, printer: Printer, after: str = "") -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.source)
        printer.print_string(after)


class PlacingOp(DistributedOp):
    """The same values with a placement."""

    @classmethod
    def get(cls, source: SSAValue, sharding: Sharding) -> Self:
        return cls.create(operands=[source], result_types=[placed(source, sharding)])

    @property
    def sharding(self) -> Sharding:
        if self.made.sharding is None:
            raise XtirError("the result needs a mesh and a placement")
        return self.made.sharding

    def check(self) -> None:
        types.prove(self.given.placed(self.sharding), self.made, "the result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, source = parser.pos, parse_value(parser)
        parser.parse_punctuation(",")
        parser.parse_keyword("mesh")
        try:
            return cls.get(source, parse_sharding(parser))
        except XtirError as error:
            parser.raise_error(error.message, start)

    def print(self, printer: Printer) -> None:
        self.print_source(printer, f", {self.sharding}")


@irdl_op_definition
class AnnotateShardingOp(PlacingOp):
    """Says how a tensor is to lie on a mesh. `propagate-sharding` places the others to match.

    %y = relax.dist.annotate_sharding %x, mesh [2, 2] "S[0], R"
    """

    name = "relax.dist.annotate_sharding"


@irdl_op_definition
class RedistributeOp(PlacingOp):
    """The same tensor in another placement, which may take communication.

    %y = relax.dist.redistribute %x, mesh [2] "R"
    """

    name = "relax.dist.redistribute"


class _ViewOp(DistributedOp):
    @classmethod
    def get(cls, source: SSAValue, type: Attribute) -> Self:
        return cls.create(operands=[source], result_types=[type])

    @staticmethod
    def check_shard(local: TensorType, whole: TensorType) -> None:
        if local.sharding is not None:
            raise XtirError("a rank's own tensor has no placement")
        types.match(whole.local, local, "the shard")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.get(parse_value(parser), parse_result(parser))

    def print(self, printer: Printer) -> None:
        self.print_source(printer)
        print_result(printer, self.result.type)


@irdl_op_definition
class ToLocalOp(_ViewOp):
    """The shard that this rank holds of a tensor. It moves no data.

    %shard = relax.dist.to_local %x : !relax.tensor<[4, 8], f32>
    """

    name = "relax.dist.to_local"

    def check(self) -> None:
        self.check_shard(self.made, self.given)


@irdl_op_definition
class ToGlobalOp(_ViewOp):
    """The tensor of which each rank holds this shard. Ranks that replicate it must hold equal values.

    %x = relax.dist.to_global %shard : !relax.tensor<[8, 8], f32, mesh [2] "S[0]">
    """

    name = "relax.dist.to_global"

    def check(self) -> None:
        if self.made.sharding is None:
            raise XtirError("the result needs a mesh and a placement")
        self.check_shard(self.given, self.made)


class CollectiveOp(DistributedOp):
    """An exchange among the ranks along one axis of a mesh, on their own tensors."""

    mesh = prop_def(MeshAttr)
    mesh_axis = prop_def(IntAttr)
    stored_axis = opt_prop_def(IntAttr, prop_name="axis")
    stored_combiner = opt_prop_def(StringAttr, prop_name="combiner")

    COMBINES: ClassVar[bool] = False
    GROWTH: ClassVar[int] = 0
    """1 if it joins the ranks' tensors along an axis, and -1 if it gives each rank one part."""

    @classmethod
    def get(cls, source: SSAValue, mesh: Mesh, mesh_axis: int, axis: int = 0, combiner: str = "sum") -> Self:
        properties: dict[str, Attribute] = {"mesh": MeshAttr(mesh), "mesh_axis": IntAttr(mesh_axis)}
        properties |= {"axis": IntAttr(axis)} if cls.GROWTH else {}
        properties |= {"combiner": StringAttr(combiner)} if cls.COMBINES else {}
        type = cls._infer(source, mesh, mesh_axis, axis, combiner)
        return cls.create(operands=[source], result_types=[type], properties=properties)

    @classmethod
    def _infer(cls, source: SSAValue, mesh: Mesh, mesh_axis: int, axis: int, combiner: str) -> TensorType:
        type, subject = tensor_of(source), name_of(source, "the tensor")
        if type.sharding is not None and type.sharding.is_split:
            raise XtirError(f"{subject} is sharded, but this takes a rank's own tensor; use redistribute")
        if not 0 <= mesh_axis < len(mesh.shape):
            raise XtirError(f"the mesh {list(mesh.shape)} has no axis {mesh_axis}")
        if combiner not in COMBINERS:
            raise XtirError(f"the ranks' tensors combine by {', '.join(COMBINERS)}, not by {combiner!r}")
        if cls.COMBINES and type.dtype.kind == "bool" and combiner not in ("min", "max"):
            raise XtirError(f"booleans combine by min or max, not by {combiner}")
        if cls.GROWTH and not 0 <= axis < len(type.shape):
            raise XtirError(f"{subject} has no axis {axis}")
        cut = Sharding.replicated(mesh).along(mesh_axis, axis if cls.GROWTH else None)
        if cls.GROWTH < 0:
            cut.check(type.shape, subject)
        shape = cut.local_shape(type.shape) if cls.GROWTH < 0 else cut.whole_shape(type.shape)
        return TensorType.of(shape, type.dtype, type.device)

    @property
    def axis(self) -> int:
        return 0 if self.stored_axis is None else self.stored_axis.data

    @property
    def combiner(self) -> str:
        return "sum" if self.stored_combiner is None else self.stored_combiner.data

    @property
    def parts(self) -> int:
        return self.mesh.data.shape[self.mesh_axis.data]

    def on(self, source: SSAValue, axis: int | None = None, combiner: str | None = None) -> Self:
        """The same exchange of another tensor."""
        own = self.axis if axis is None else axis
        return self.get(source, self.mesh.data, self.mesh_axis.data, own, combiner or self.combiner)

    def check(self) -> None:
        if (self.stored_axis is None) == bool(self.GROWTH) or (self.stored_combiner is None) == self.COMBINES:
            raise XtirError("the op lacks an axis or a combiner, or has one that it does not take")
        type = self._infer(self.source, self.mesh.data, self.mesh_axis.data, self.axis, self.combiner)
        types.prove(type, self.made, "the result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, source = parser.pos, parse_value(parser)
        combiner = parser.parse_identifier() if cls.COMBINES else "sum"
        axis = parser.parse_integer() if cls.GROWTH and parser.parse_keyword("axis") else 0
        parser.parse_keyword("over")
        mesh_axis = parser.parse_integer()
        parser.parse_keyword("of")
        parser.parse_keyword("mesh")
        try:
            op = cls.get(source, parse_mesh(parser), mesh_axis, axis, combiner)
        except XtirError as error:
            parser.raise_error(f"{cls.name}: {error.message}", start)
        type = parse_result(parser, op.result.type)
        op.drop_all_references()
        return cls.create(operands=[source], result_types=[type], properties=op.properties)

    def print(self, printer: Printer) -> None:
        words = f" {self.combiner}" * self.COMBINES + f" axis {self.axis}" * bool(self.GROWTH)
        self.print_source(printer, f"{words} over {self.mesh_axis.data} of mesh {self.mesh.data}")
        print_result(printer, self.result.type)


@irdl_op_definition
class AllReduceOp(CollectiveOp):
    """Gives each rank along a mesh axis the sum, prod, min, max or avg of all their tensors.

    %y = relax.ccl.allreduce %x sum over 0 of mesh [2]
    """

    name = "relax.ccl.allreduce"
    COMBINES: ClassVar[bool] = True


@irdl_op_definition
class AllGatherOp(CollectiveOp):
    """Gives each rank along a mesh axis all their tensors, joined along an axis.

    %y = relax.ccl.allgather %x axis 1 over 0 of mesh [2]
    """

    name = "relax.ccl.allgather"
    GROWTH: ClassVar[int] = 1


@irdl_op_definition
class ReduceScatterOp(CollectiveOp):
    """As an all-reduce, of whose result each rank gets only its part.

    %y = relax.ccl.reduce_scatter %x sum axis 0 over 0 of mesh [2]
    """

    name = "relax.ccl.reduce_scatter"
    COMBINES: ClassVar[bool] = True
    GROWTH: ClassVar[int] = -1


@irdl_op_definition
class BroadcastOp(CollectiveOp):
    """Gives each rank along a mesh axis the tensor of the first.

    %y = relax.ccl.broadcast %x over 0 of mesh [2]
    """

    name = "relax.ccl.broadcast"


@irdl_op_definition
class ScatterOp(CollectiveOp):
    """Gives each rank along a mesh axis its part of the tensor of the first.

    %y = relax.ccl.scatter %x axis 0 over 0 of mesh [2]
    """

    name = "relax.ccl.scatter"
    GROWTH: ClassVar[int] = -1


@irdl_op_definition
class ReplicaToShardOp(CollectiveOp):
    """Each rank keeps its part of its own tensor. Nothing is sent.

    %y = relax.dist.replica_to_shard %x axis 0 over 0 of mesh [2]
    """

    name = "relax.dist.replica_to_shard"
    GROWTH: ClassVar[int] = -1


OPS = (
    *(AnnotateShardingOp, RedistributeOp, ToLocalOp, ToGlobalOp, ReplicaToShardOp),
    *(AllReduceOp, AllGatherOp, ReduceScatterOp, BroadcastOp, ScatterOp),
)


class Spmd(NamedTuple):
    """What the ranks compute together, in a function whose own types are those of the shards."""

    mesh: Mesh
    whole: FunctionType
    """The type of the function before it was lowered, with the placements."""
    rank: int | None = None
    """The one rank that this copy is for, once the function depends on that."""

    def attribute(self) -> Attribute:
        fields = {"mesh": MeshAttr(self.mesh), "whole": self.whole}
        return to_attribute(fields | ({} if self.rank is None else {"rank": self.rank}))

    @staticmethod
    def of(attribute: Attribute) -> Spmd:
        fields: dict[str, Any] = from_attribute(attribute) if isinstance(attribute, DictionaryAttr) else {}
        mesh, whole, rank = (fields.get(key) for key in Spmd._fields)
        if not (
            isinstance(mesh, MeshAttr)
            and isinstance(whole, FunctionType)
            and len(whole.outputs) == 1
            and rank in (None, *range(mesh.data.size))
        ):
            raise XtirError(
                f"{SPMD} must have a mesh, a whole type of one result, and at most one of its ranks"
            )
        return Spmd(mesh.data, whole, rank)

    def shardings(self, listed: Sequence[Attribute]) -> list[Sharding | None]:
        """For each leaf of some types."""
        return [getattr(leaf, "sharding", None) for type in listed for leaf in types.leaves(type)]

    def check(self, local: FunctionType) -> None:
        wholes, owns = ([*type.inputs, *type.outputs] for type in (self.whole, local))
        meshes = {sharding.mesh for sharding in self.shardings(wholes) if sharding is not None}
        if len(wholes) != len(owns) or not all(map(types.same_kind, wholes, owns)) or meshes - {self.mesh}:
            raise XtirError(f"the whole type in {SPMD} does not fit the function")


def spmd_of(op: Operation) -> Spmd | None:
    return Spmd.of(op.attributes[SPMD]) if SPMD in op.attributes else None


def meshes_in(op: Operation) -> dict[Mesh, Operation]:
    """Each mesh that a function uses, with the first op that does."""
    if not isinstance(op, RelaxOp):
        return {}
    found: dict[Mesh, Operation] = {} if (spmd := spmd_of(op)) is None else {spmd.mesh: op}
    for inner in walk(op):
        if isinstance(inner, CollectiveOp):
            found.setdefault(inner.mesh.data, inner)
        for value in (*inner.results, *(a for region in inner.regions for a in region.block.args)):
            for sharding in types.shardings(value.type):
                found.setdefault(sharding.mesh, inner)
    return found


def mesh_of(op: Operation) -> Mesh | None:
    """The one mesh of a function."""
    if len(meshes := list((found := meshes_in(op)).keys())) > 1:
        raise XtirError(
            f"a function runs on one mesh, but this one uses both {meshes[0]} and {meshes[1]}",
            found[meshes[1]],
        )
    return next(iter(meshes), None)


def divisors(extents: Sequence[tuple[Expr, int]]) -> dict[Var, Expr] | tuple[Expr, int]:
    """Each size as a multiple of a new one, such that every extent is a multiple of its number.

    An extent for which that is not enough comes back instead, with its number.
    """
    factors: dict[Var, int] = {}

    def scaled(extent: Expr) -> Expr:
        return sizes.simplified(extent.substitute({v: v.expr * k for v, k in factors.items()}))

    for extent, parts in sorted(
        extents, key=lambda pair: (any(pair[0].calls()), len(pair[0].terms), len(pair[0].vars))
    ):
        for _ in range(4 * len(extent.vars) + 1):
            if (rest := scaled(extent).split_multiple(parts)[1]) == 0:
                break
            if not rest.terms:
                return extent, parts
            monomial, coefficient = next(iter(rest.terms.items()))
            size = sizes.symbols([monomial[0].expr])[0]
            factors[size] = factors.get(size, 1) * (parts // math.gcd(parts, coefficient))
        else:
            return extent, parts
    return {v: sizes.symbol(f"{v.value}_over_{k}").expr * k for v, k in factors.items()}
