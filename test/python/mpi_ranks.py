"""What each rank of test_mpi.py's jobs runs. The argument names a function here."""

import sys
import warnings

import numpy as np
from relax_cases import arrays, function
from test_sharding import GRID, ROW, random_program

import xtir
from xtir.dialects.executor.graphs import result_difference
from xtir.script import relax as R


def assert_matches(func, operands):
    main = xtir.compile(func)["main"]
    found = main.gather(main(*main.shards(*operands)))
    assert result_difference(xtir.execute(func, *operands), found) is None
    return main


def programs():
    warnings.simplefilter("ignore")
    ran = 0
    for seed in range(8):
        try:
            assert_matches(random_program(seed, GRID), list(arrays(["p 8 8"] * 3)))
            ran += 1
        except xtir.XtirError as error:
            assert "conflict" in str(error)
    assert ran >= 4


def collectives():
    def body(*given):
        found, on = [], {"device_mesh": ROW}
        for x in (R.dist.to_local(R.dist.annotate_sharding(x, ROW, "S[0]")) for x in given):
            found += [R.ccl.allreduce(x, kind, **on) for kind in ("sum", "prod", "max", "avg")]
            found += [R.ccl.allgather(x, axis=1, **on), R.ccl.broadcast_from_worker0(x, **on)]
            found += [R.ccl.reduce_scatter(x, axis=1, **on), R.ccl.scatter_from_worker0(x, axis=1, **on)]
        return tuple(R.ccl.allgather(x, **on) for x in found)

    specs = ["f n 6", "h n 6", "i n 6"]
    main = assert_matches(function(body, specs), list(arrays(specs, {"n": 4})))
    assert main(*main.shards(*arrays(specs, {"n": 0})))[0].shape == (0, 6)


def weights():
    w1, w2, x = arrays(["f 64 128", "f 128 64", "f 3 64"])

    def body(x):
        return R.matmul(
            R.nn.relu(R.matmul(x, R.dist.annotate_sharding(R.const(w1), ROW, "S[1]"))), R.const(w2)
        )

    built = xtir.compile(func := function(body, ["f n 64"]))
    assert sum(array.nbytes for array in built.binary.constants) <= 0.6 * (w1.nbytes + w2.nbytes)
    assert assert_matches(func, [x]).bytes_sent == x.nbytes


def refused(call, words):
    try:
        call()
    except xtir.XtirError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error about {words}")


def summing():
    return xtir.compile(function(lambda x: R.sum(R.dist.annotate_sharding(x, ROW, "S[0]")), ["f n"]))["main"]


def mistakes():
    main = summing()
    refused(lambda: main(np.ones(2, ["float32", "float64"][main.rank])), "must have dtype float32")
    refused(lambda: main(np.ones(2 + main.rank, "float32")), "the ranks differ")
    refused(lambda: main.shards(np.ones(5, "float32")), "axis 0 of x has extent 5")
    assert main(np.ones(2, "float32")) == 4


def copies():
    """On a grid, `x` is replicated along one axis and `y` along both."""
    scaled = function(
        lambda x, y: R.multiply(R.dist.annotate_sharding(x, GRID, "S[0], R"), y), ["f 4", "f 1"]
    )
    main = xtir.compile(scaled)["main"]
    row, column = (np.full(2, n, "float32") for n in divmod(GRID.device_ids.index(main.rank), 2))
    two = np.full(1, 2, "float32")
    refused(lambda: main(column, two), "ranks 3 and 1 pass different values")
    refused(lambda: main(row, row[:1]), "ranks 3 and 0 pass different values")
    assert main.gather(main(row, two)).tolist() == [0, 0, 2, 2]


def own_tensors():
    main = xtir.compile(function(lambda x: R.ccl.allreduce(x, "sum", device_mesh=ROW), ["f 1"]))["main"]
    assert main(np.full(1, main.rank + 1, "float32")) == 3


def exception():
    if (main := summing()).rank == 1:
        raise RuntimeError("the user's own")
    main(np.ones(2, "float32"))


def bounds():
    func = function(lambda x, i: R.sum(R.take(x, R.dist.annotate_sharding(i, ROW, "S[0]"))), ["f 3", "k 2"])
    main = xtir.compile(func)["main"]
    main(np.ones(3, "float32"), np.array([9 * main.rank]))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
    print("finished")
