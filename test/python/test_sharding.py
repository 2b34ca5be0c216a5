"""Sharded programs give the unsharded results in the reference executor, at every stage, and survive as text."""

import itertools
import random
import warnings

import numpy as np
import pytest
from relax_cases import CASES, arrays, function
from support import sample

import xtir
from xtir.dialects.executor.graphs import result_difference
from xtir.dialects.support.errors import XtirWarning
from xtir.relax import transform
from xtir.relax.distributed import DTensorType, Placement, PlacementSpec, device_mesh
from xtir.relax.distributed import transform as dist
from xtir.script import from_source
from xtir.script import relax as R
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import ir as I
from xtir.script.ir_builder import relax as B
from xtir.script.ir_builder.relax import distributed as D

STAGES = [
    dist.PropagateSharding(),
    dist.LegalizeRedistribute(),
    dist.LowerGlobalViewToLocalView(),
    dist.LowerDistIR(),
]
ROW, GRID = device_mesh((2,)), device_mesh((2, 2), [3, 1, 0, 2])
EVEN = {"n": 4, "m": 6}


def lowered(func, each=lambda mod: None):
    mod = xtir.IRModule.from_expr(func)
    for stage in STAGES:
        (mod := stage(mod)).op.verify()
        each(mod)
    return mod


def exchanges(mod):
    return [op.name.rpartition(".")[2] for op in mod["main"].op.walk() if ".ccl." in op.name]


def assert_survives_as_text(mod):
    xtir.ir.assert_structural_equal(from_source(mod.script())["main"], mod["main"])
    xtir.ir.assert_structural_equal(xtir.IRModule.from_op(xtir.ir.parse_mlir(str(mod.op))), mod)


@pytest.mark.filterwarnings("ignore::xtir.dialects.support.errors.XtirWarning")
@pytest.mark.parametrize("name", sample(CASES, 41))
def test_every_operator_on_every_axis(name):
    specs, body, _ = CASES[name]
    operands = list(arrays(specs, EVEN))
    expected = xtir.execute(function(body, specs, EVEN), *operands)
    places = [(n, axis) for n, x in enumerate(operands) for axis, size in enumerate(x.shape) if size % 2 == 0]
    for turn, (number, axis) in enumerate(places):

        def sharded(*given):
            given = list(given)
            given[number] = R.dist.annotate_sharding(given[number], ROW, f"S[{axis}]")
            return body(*given)

        func = function(sharded, specs, EVEN if turn % 2 else None)
        for source in (func, transform.LegalizeOps()(xtir.IRModule.from_expr(func))):
            try:
                mod = lowered(source)
            except xtir.XtirError as error:
                assert "equal shards" in str(error) or "conflict" in str(error)
            else:
                assert result_difference(expected, xtir.execute(mod, *operands)) is None, (number, axis)


@pytest.mark.parametrize(
    ("specs", "placements", "body", "result", "sent"),
    [
        (["f 4 6", "f 6"], ["S[1]"], lambda x, y: R.tanh(x * y), "S[1]", []),
        (["f 4 6", "f 6 8"], ["S[1]"], R.matmul, "R", ["allreduce"]),
        (["f 2 4 6", "f 2 6 8"], ["S[0]"], R.matmul, "S[0]", []),
        (["f 4 6", "f 8 6"], ["R", "S[0]"], R.linear, "S[1]", []),
        (["f 4 6", "f 6 8"], ["S[1]"], lambda x, y: R.einsum([x, y], "ij,jk->ki"), "R", ["allreduce"]),
        (["f 4 6"], ["S[1]"], lambda x: R.sum(x, 0), "S[0]", []),
        (["f 4 6"], ["S[0]"], lambda x: R.max(x, 0), "R", ["allreduce"]),
        (["f n 6"], ["S[0]"], R.mean, "R", ["allreduce"]),
        (["h 4 6", "h 6 8"], ["S[1]"], R.matmul, "R", ["allreduce"]),
        (["f 4 6"], ["S[0]"], R.nn.softmax, "S[0]", []),
        (["f 4 6", "f 6"], ["S[0]"], R.nn.rms_norm, "S[0]", []),
        (["f 2 8 3", "f 8", "f 8"], ["S[1]"], lambda *x: R.nn.group_norm(*x, 4, 1, [2]), "S[1]", []),
        (["f 2 4 3", *["f 4"] * 4], ["S[1]"], lambda *x: R.nn.batch_norm(*x, 1)[0], "S[1]", []),
        (["f 3 8"], ["S[1]"], lambda x: R.reshape(x, (3, 2, 4)), "S[1]", []),
        (["f n m 3"], ["S[0]"], lambda x: R.reshape(x, (-1, 3)), "S[0]", []),
        (["f 4 6 2"], ["S[1]"], lambda x: R.permute_dims(x, [2, 0, 1]), "S[2]", []),
        (["f 1 3 4 2", "f 1 5 2 2", "f 1 5 2 2"], ["S[2]"], R.nn.attention, "S[2]", []),
        (["f 1 4 2 2", "f 1 5 2 2", "f 1 5 2 2"], ["S[1]"], R.nn.attention, "S[1]", []),
        (["f 1 2 5 5", "f 4 2 3 3"], ["R", "S[0]"], lambda x, w: R.nn.conv2d(x, w, padding=1), "S[1]", []),
        (["f 1 2 5 5", "f 4 2 3 3"], ["S[1]"], R.nn.conv2d, "R", ["allreduce"]),
        (["f 6 4", "k 2"], ["S[1]"], lambda x, i: R.take(x, i, 0), "S[1]", []),
    ],
)
def test_what_follows_from_the_indices(specs, placements, body, result, sent):
    def sharded(*given):
        placed = [R.dist.annotate_sharding(x, ROW, text) for x, text in zip(given, placements)]
        return body(*placed, *given[len(placed) :])

    func, operands = function(sharded, specs), list(arrays(specs, EVEN))
    mod = lowered(func, assert_survives_as_text)
    assert (func.op.result_type.sharding.text, exchanges(mod)) == (result, sent)
    assert (
        result_difference(xtir.execute(function(body, specs), *operands), xtir.execute(mod, *operands))
        is None
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (R.nn.softmax, "nn.softmax needs all of axis 1"),
        (lambda x: R.cumsum(x, 1), "cumsum needs all of axis 1"),
        (R.tril, "tril needs all of axis 1"),
        (lambda x: R.flip(x, 1), "flip needs all of axis 1"),
    ],
)
def test_an_axis_that_cannot_be_split_is_gathered_with_a_warning(body, words):
    func = function(lambda x: body(R.dist.annotate_sharding(x, ROW, "S[1]")), ["f 4 6"])
    with pytest.warns(XtirWarning, match=words):
        assert exchanges(lowered(func)) == ["allgather"]


def test_every_redistribution_on_a_grid():
    texts = [", ".join(pair) for pair in itertools.product(["R", "S[0]", "S[1]"], repeat=2)]
    (x,) = arrays(["i 4 8"])
    for old, new in itertools.product(texts, repeat=2):
        func = function(
            lambda x: R.dist.redistribute(R.dist.annotate_sharding(x, GRID, old), GRID, new), ["i 4 8"]
        )
        np.testing.assert_array_equal(xtir.execute(lowered(func), x), x, f"{old} to {new}")


def random_program(seed, mesh):
    """Square matrices, so that every step fits, and every mistaken axis gives other values."""
    draw = random.Random(seed)
    steps = [
        *(
            R.add,
            R.multiply,
            R.matmul,
            R.matmul,
            lambda x, _: R.permute_dims(x),
            lambda x, _: R.nn.softmax(x),
        ),
        lambda x, y: x + R.sum(y, 0),
        lambda x, y: x - R.max(y, 1, True),
        lambda x, y: x * R.mean(y),
        lambda x, _: R.reshape(R.permute_dims(R.reshape(x, (4, 2, 8)), [1, 0, 2]), (8, 8)),
        lambda x, y: R.concat([R.split(x, 2, 1)[1], R.split(y, 2, 1)[0]], 1),
        lambda x, _: x + R.const(np.arange(64, dtype="float32").reshape(8, 8) / 64),
    ]

    def place(how, x):
        text = ", ".join(draw.choice(["R", "S[0]", "S[1]"]) for _ in range(2))
        return x if mesh is None else how(x, mesh, text)

    def body(*values):
        values = [place(R.dist.annotate_sharding, values[0]), *values[1:]]
        for _ in range(6):
            found = draw.choice(steps)(values[-1] if draw.random() < 0.6 else values[0], draw.choice(values))
            values.append(place(R.dist.redistribute, found) if draw.random() < 0.3 else found)
        return values[-1], values[-2]

    return function(body, ["p 8 8"] * 3)


@pytest.mark.parametrize("first", sample(range(0, 60, 20), 1))
def test_random_programs(first):
    operands, accepted = list(arrays(["p 8 8"] * 3)), 0
    for seed in range(first, first + 20):
        expected, func = xtir.execute(random_program(seed, None), *operands), random_program(seed, GRID)
        source = transform.LegalizeOps()(xtir.IRModule.from_expr(func)) if seed % 2 else func

        def same(mod):
            assert result_difference(expected, xtir.execute(mod, *operands)) is None, seed

        try:
            with warnings.catch_warnings(action="ignore", category=XtirWarning):
                lowered(source, same)
            accepted += 1
        except xtir.XtirError as error:
            assert "conflict" in str(error), seed
    assert accepted >= 8


def test_the_builder_and_the_script_agree():
    with IRBuilder() as builder, I.ir_module():
        I.module_global_infos({"mesh": [D.DeviceMesh((2, 2), I.Range(0, 4))]})
        with B.function():
            placement = Placement([PlacementSpec.sharding(0), PlacementSpec.replica()])
            x = B.arg("x", DTensorType(B.Tensor((4, 6), "float32"), "mesh[0]", placement))
            y = B.emit(D.redistribute(x, "mesh[0]", Placement.from_text("R, S[1]")))
            assert (str(y.ty.placement), y.ty.device_mesh.shape) == ("R, S[1]", [2, 2])
            B.func_ret_value(y)

    @xtir.script.ir.ir_module
    class Written:
        xtir.script.ir.module_global_infos({"mesh": [R.device_mesh((2, 2), [0, 1, 2, 3])]})

        @R.function
        def main(x: R.DTensor((4, 6), "float32", "mesh[0]", "S[0], R")) -> R.DTensor((4, 6), "float32", "mesh[0]", "R, S[1]"):  # fmt: skip
            return x

    xtir.ir.assert_structural_equal(builder.get(), Written)


def test_replicas_that_differ_are_reported():
    def body(x):
        own = R.dist.to_local(R.dist.annotate_sharding(x, ROW, "S[0]"))
        return R.dist.to_global(own, R.DTensor((2,), "float32", ROW, "R"))

    with pytest.raises(xtir.ExecutionError, match="the copy on rank 1 differs"):
        xtir.execute(function(body, ["f 4"]), *arrays(["f 4"]))


def test_a_gpu_is_refused():
    with pytest.raises(xtir.XtirError, match="run on CPUs"):
        xtir.compile(function(lambda x: R.dist.annotate_sharding(x, ROW, "S[0]") + 1, ["f 4"]), "cuda")
