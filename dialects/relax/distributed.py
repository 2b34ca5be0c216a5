"""The ops that place tensors on a mesh, and those by which ranks communicate."""

from __future__ import annotations

from typing import ClassVar, NamedTuple, Self

from xdsl.dialects.builtin import DictionaryAttr, FunctionType, IntAttr, StringAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, result_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from xtir.dialects.core.indexed import parse_value
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.relax import types
from xtir.dialects.relax.meshes import Mesh, MeshAttr, Sharding, parse_mesh, parse_sharding
from xtir.dialects.relax.syntax import RelaxOp, parse_result, print_result
from xtir.dialects.relax.types import TensorType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of

SPMD = "dist.spmd"
"""On a function that every rank runs on its own shards: the fields of `Spmd`."""
COMBINERS = ("sum", "prod", "min", "max", "avg")

_GATHERS = 1
_SCATTERS = -1


def tensor_of(value: SSAValue) -> TensorType:
    """The type of a value that must be a tensor."""
    if not isinstance(value.type, TensorType):
        raise XtirError(f"only a tensor can lie on a mesh, not {types.describe(value.type)}")
    return value.type


def placed(value: SSAValue, sharding: Sharding) -> TensorType:
    """The type of `value` with another placement."""
    type = tensor_of(value)
    sharding.check(type.shape, name_of(value, "the tensor"))
    return type.placed(sharding)


class DistributedOp(RelaxOp):
    """An op on a mesh, from one tensor to another."""

    source = operand_def(TensorType)
    result = result_def(TensorType)

    @property
    def given(self) -> TensorType:
        """The type of the operand."""
        return tensor_of(self.source)

    @property
    def made(self) -> TensorType:
        """The type of the result."""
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
        start = parser.pos
        source = parse_value(parser)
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


class ViewOp(DistributedOp):
    """Goes between a whole tensor and the shards that the ranks hold of it, and moves no data."""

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
        source = parse_value(parser)
        return cls.get(source, parse_result(parser))

    def print(self, printer: Printer) -> None:
        self.print_source(printer)
        print_result(printer, self.result.type)


@irdl_op_definition
class ToLocalOp(ViewOp):
    """The shard that this rank holds of a tensor. It moves no data.

    %shard = relax.dist.to_local %x : !relax.tensor<[4, 8], f32>
    """

    name = "relax.dist.to_local"

    def check(self) -> None:
        self.check_shard(self.made, self.given)


@irdl_op_definition
class ToGlobalOp(ViewOp):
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
    """Whether it reduces the ranks' tensors, and so has a combiner."""
    GROWTH: ClassVar[int] = 0
    """`_GATHERS`, `_SCATTERS`, or 0 if it keeps the shape of the tensor and so has no axis."""

    @classmethod
    def get(cls, source: SSAValue, mesh: Mesh, mesh_axis: int, axis: int = 0, combiner: str = "sum") -> Self:
        properties: dict[str, Attribute] = {"mesh": MeshAttr(mesh), "mesh_axis": IntAttr(mesh_axis)}
        if cls.GROWTH:
            properties["axis"] = IntAttr(axis)
        if cls.COMBINES:
            properties["combiner"] = StringAttr(combiner)
        type = cls._infer(source, mesh, mesh_axis, axis, combiner)
        return cls.create(operands=[source], result_types=[type], properties=properties)

    @classmethod
    def _infer(cls, source: SSAValue, mesh: Mesh, mesh_axis: int, axis: int, combiner: str) -> TensorType:
        """Check the operand and the options, and give the type of the result."""
        type = tensor_of(source)
        subject = name_of(source, "the tensor")
        if type.sharding is not None and type.sharding.is_split:
            raise XtirError(f"{subject} is sharded, but this takes a rank's own tensor; use redistribute")
        if not 0 <= mesh_axis < len(mesh.shape):
            raise XtirError(f"the mesh {list(mesh.shape)} has no axis {mesh_axis}")
        if combiner not in COMBINERS:
            raise XtirError(f"the ranks' tensors combine by {', '.join(COMBINERS)}, not by {combiner!r}")
        if cls.COMBINES and type.dtype.kind == "bool" and combiner not in ("min", "max"):
            raise XtirError(f"booleans combine by min or max, not by {combiner}")
        if not cls.GROWTH:
            return type.local
        if not 0 <= axis < len(type.shape):
            raise XtirError(f"{subject} has no axis {axis}")
        sharding = Sharding.replicated(mesh).along(mesh_axis, axis)
        if cls.GROWTH == _SCATTERS:
            sharding.check(type.shape, subject)
            shape = sharding.local_shape(type.shape)
        else:
            shape = sharding.whole_shape(type.shape)
        return TensorType.of(shape, type.dtype, type.device)

    @property
    def gathers(self) -> bool:
        """Whether it joins the ranks' tensors along `axis`."""
        return self.GROWTH == _GATHERS

    @property
    def scatters(self) -> bool:
        """Whether it gives each rank one part along `axis`."""
        return self.GROWTH == _SCATTERS

    @property
    def axis(self) -> int:
        return 0 if self.stored_axis is None else self.stored_axis.data

    @property
    def combiner(self) -> str:
        return "sum" if self.stored_combiner is None else self.stored_combiner.data

    @property
    def parts(self) -> int:
        """How many ranks take part."""
        return self.mesh.data.shape[self.mesh_axis.data]

    def check(self) -> None:
        has_axis = self.stored_axis is not None
        has_combiner = self.stored_combiner is not None
        takes_axis = self.gathers or self.scatters
        if has_axis != takes_axis or has_combiner != self.COMBINES:
            raise XtirError("the op lacks an axis or a combiner, or has one that it does not take")
        type = self._infer(self.source, self.mesh.data, self.mesh_axis.data, self.axis, self.combiner)
        types.prove(type, self.made, "the result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        source = parse_value(parser)
        combiner = "sum"
        if cls.COMBINES:
            combiner = parser.parse_identifier()
        axis = 0
        if cls.GROWTH:
            parser.parse_keyword("axis")
            axis = parser.parse_integer()
        parser.parse_keyword("over")
        mesh_axis = parser.parse_integer()
        parser.parse_keyword("of")
        parser.parse_keyword("mesh")
        try:
            op = cls.get(source, parse_mesh(parser), mesh_axis, axis, combiner)
        except XtirError as error:
            parser.raise_error(f"{cls.name}: {error.message}", start)
        # The text may state another type than the inferred one, which the verifier then checks.
        type = parse_result(parser, op.result.type)
        op.drop_all_references()
        return cls.create(operands=[source], result_types=[type], properties=op.properties)

    def print(self, printer: Printer) -> None:
        self.print_source(printer)
        if self.COMBINES:
            printer.print_string(f" {self.combiner}")
        if self.GROWTH:
            printer.print_string(f" axis {self.axis}")
        printer.print_string(f" over {self.mesh_axis.data} of mesh {self.mesh.data}")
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
    GROWTH: ClassVar[int] = _GATHERS


@irdl_op_definition
class ReduceScatterOp(CollectiveOp):
    """As an all-reduce, of whose result each rank gets only its part.

    %y = relax.ccl.reduce_scatter %x sum axis 0 over 0 of mesh [2]
    """

    name = "relax.ccl.reduce_scatter"
    COMBINES: ClassVar[bool] = True
    GROWTH: ClassVar[int] = _SCATTERS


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
    GROWTH: ClassVar[int] = _SCATTERS


@irdl_op_definition
class ReplicaToShardOp(CollectiveOp):
    """Each rank keeps its part of its own tensor. Nothing is sent.

    %y = relax.dist.replica_to_shard %x axis 0 over 0 of mesh [2]
    """

    name = "relax.dist.replica_to_shard"
    GROWTH: ClassVar[int] = _SCATTERS


OPS = (
    AnnotateShardingOp,
    RedistributeOp,
    ToLocalOp,
    ToGlobalOp,
    ReplicaToShardOp,
    AllReduceOp,
    AllGatherOp,
    ReduceScatterOp,
    BroadcastOp,
    ScatterOp,
)


class Spmd(NamedTuple):
    """What the ranks compute together, in a function whose own types are those of the shards."""

    mesh: Mesh
    whole: FunctionType
    """The type of the function before it was lowered, with the placements."""
    rank: int | None = None
    """The one rank that this copy is for, once the function depends on that."""

    def attribute(self) -> Attribute:
        fields: dict[str, Attribute | int] = {"mesh": MeshAttr(self.mesh), "whole": self.whole}
        if self.rank is not None:
            fields["rank"] = self.rank
        return to_attribute(fields)

    @staticmethod
    def of(attribute: Attribute) -> Spmd:
        """The inverse of `attribute`."""
        if isinstance(attribute, DictionaryAttr):
            fields = from_attribute(attribute)
            mesh = fields.get("mesh")
            whole = fields.get("whole")
            rank = fields.get("rank")
            if isinstance(mesh, MeshAttr) and isinstance(whole, FunctionType):
                is_valid_rank = rank is None or rank in range(mesh.data.size)
                if len(whole.outputs) == 1 and is_valid_rank:
                    return Spmd(mesh.data, whole, rank)
        raise XtirError(f"{SPMD} must have a mesh, a whole type of one result, and at most one of its ranks")

    def check(self, local: FunctionType) -> None:
        """`local` is the function's own type, that of the shards."""
        whole_types = [*self.whole.inputs, *self.whole.outputs]
        local_types = [*local.inputs, *local.outputs]
        meshes = {sharding.mesh for type in whole_types for sharding in types.shardings(type)}
        has_same_length = len(whole_types) == len(local_types)
        has_same_kinds = all(map(types.same_kind, whole_types, local_types))
        if not (has_same_length and has_same_kinds and meshes <= {self.mesh}):
            raise XtirError(f"the whole type in {SPMD} does not fit the function")


def spmd_of(op: Operation) -> Spmd | None:
    """None unless `op` is a function that works on shards."""
    if SPMD not in op.attributes:
        return None
    return Spmd.of(op.attributes[SPMD])


def meshes_in(op: Operation) -> dict[Mesh, Operation]:
    """Each mesh that a function uses, with the first op that does."""
    if not isinstance(op, RelaxOp):
        return {}
    first_users: dict[Mesh, Operation] = {}
    spmd = spmd_of(op)
    if spmd is not None:
        first_users[spmd.mesh] = op
    for inner in walk(op):
        if isinstance(inner, CollectiveOp):
            first_users.setdefault(inner.mesh.data, inner)
        defined: list[SSAValue] = list(inner.results)
        for region in inner.regions:
            defined += region.block.args
        for value in defined:
            for sharding in types.shardings(value.type):
                first_users.setdefault(sharding.mesh, inner)
    return first_users


def mesh_of(op: Operation) -> Mesh | None:
    """The one mesh of a function, if it has any."""
    first_users = meshes_in(op)
    if not first_users:
        return None
    mesh, *others = first_users
    if others:
        raise XtirError(
            f"a function runs on one mesh, but this one uses both {mesh} and {others[0]}",
            first_users[others[0]],
        )
    return mesh
