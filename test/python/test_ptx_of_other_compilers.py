"""The GPU executor gives NumPy's results for PTX that xtir did not write, and only if it reads it right."""

import re

import ml_dtypes
import numpy as np
import pytest
from foreign_ptx import Boxes, by_nvcc, by_triton

import xtir
from xtir.backends.emulator import bulk_copies, collectives, warpgroups
from xtir.dialects.executor import warps


def whole(shape, dtype, most=4, seed=0):
    return np.random.default_rng(seed).integers(-most, most + 1, shape).astype(dtype)


def product(arch, dtype, sums, transposed="", tile=(64, 64, 32), sizes=(80, 96, 144), warps=4, boxes=False):
    """A kernel, and a function that runs it, or a changed copy, and tells whether it is right."""
    m, n, k = sizes
    a, b = whole((m, k), dtype, 3), whole((k, n), dtype, 3, seed=1)
    c = np.zeros((m, n), sums)
    constants = dict(zip("MNK", tile), TA="a" in transposed, TB="b" in transposed, warps=warps)
    left, right = Boxes(a, tile[::2]), Boxes(b, tile[:0:-1])
    if "a" in transposed:
        left = Boxes(a.T.copy(), left.box[::-1])
    if "b" in transposed:
        right = Boxes(b.T.copy(), right.box[::-1])
    if boxes:
        kernel = by_triton("matmul_of_boxes", arch, left, right, Boxes(c, tile[:2]), k, **constants)
    else:
        kernel = by_triton("matmul", arch, left.array, right.array, c, m, n, k, **constants)

    def is_right(changed=kernel):
        c[:] = 0
        changed.run(-(-m // tile[0]), -(-n // tile[1]))
        return np.array_equal(c, a.astype("float64") @ b.astype("float64"))

    return kernel, is_right


PRODUCTS = {
    "sm_80": ("m16n8k16.row.col.f32.f16.*ldmatrix.*trans", 80, "float16", "float32"),
    "sm_80, transposed": ("cp.async.cg.*m16n8k16.row.col.f32.bf16", 80, "bfloat16", "float32", "ab"),
    "sm_80, float16 sums": ("m16n8k16.row.col.f16.f16", 80, "float16", "float16", "b"),
    "sm_80, int8": ("m16n8k32.row.col.satfinite.s32.s8", 80, "int8", "int32", "b"),
    "sm_80, tf32": ("m16n8k8.row.col.f32.tf32", 80, "float32", "float32", "", (32, 32, 16)),
    "sm_80, odd sizes": ("ld.global.b16", 80, "float16", "float32", "", (32, 32, 16), (35, 21, 43)),
    "sm_90": ("wgmma.*m64n128k16.f32.f16", 90, "float16", "float32", "", (64, 128, 64), (80, 144, 272)),
    "sm_90, transposed": ("wgmma.*m64n32k16.f32.bf16", 90, "bfloat16", "float32", "ab", (64, 32, 32)),
    "sm_90, narrow": ("wgmma.*m64n16k16.f16.f16", 90, "float16", "float16", "", (64, 16, 16)),
    "sm_90, int8": ("wgmma.*m64n64k32.s32.s8", 90, "int8", "int32", "b", (64, 64, 64)),
    "sm_90, tf32": ("wgmma.*m64n64k8.f32.tf32", 90, "float32", "float32", "b"),
    "boxes": ("bulk.tensor.*mbarrier.*wgmma", 90, "float16", "float32", "", (64, 128, 32), (80, 136, 200), 4, True),
    "boxes, two warpgroups": ("bulk.tensor", 90, "bfloat16", "float32", "ab", (128, 64, 64), (136, 72, 264), 8, True),
    "boxes, narrow": ("stmatrix.*bulk_group", 90, "float16", "float16", "b", (64, 16, 16), (70, 24, 72), 4, True),
}  # fmt: skip


def named_product(name):
    return product(*PRODUCTS[name][1:])


@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name):
    kernel, is_right = named_product(name)
    for instruction in PRODUCTS[name][0].split(".*"):
        assert instruction in kernel.ptx
    assert is_right()


def attention_is_right(arch, dtype):
    q, k, v = (np.random.default_rng(0).normal(0, 0.5, (3, 100, 32))).astype(dtype)
    by_triton("attention", arch, q, k, v, found := np.zeros((100, 32), "float32"), 100, D=32, B=64).run(2)
    q, k, v = (array.astype("float64") for array in (q, k, v))
    weights = np.tril(np.exp(q @ k.T))
    return np.allclose(found, weights @ v / weights.sum(1, keepdims=True), atol=4e-3)


@pytest.mark.parametrize(("arch", "dtype"), [(80, "bfloat16"), (90, "float16")])
def test_attention(arch, dtype):
    assert attention_is_right(arch, dtype)


def test_reductions_and_scans():
    x = np.random.default_rng(0).normal(0, 2, (3, 700)).astype("float32")
    softmax, running, best = np.zeros_like(x), np.zeros_like(x), np.zeros(3, "int32")
    by_triton("row_statistics", 80, x, softmax, running, best, 700, B=1024).run(3)
    np.testing.assert_allclose(softmax, np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-5)
    np.testing.assert_allclose(running, x.astype("float64").cumsum(1), atol=1e-4)
    assert (best == x.argmax(1)).all()


@pytest.mark.parametrize(("arch", "dtype"), [(80, "int8"), (90, "float16")])
def test_transposes(arch, dtype):
    x = whole((80, 112), dtype, 100)
    by_triton("transpose", arch, x, y := np.zeros((112, 80), dtype), 80, 112, B=64).run(2, 2)
    assert (y == x.T).all()


def test_a_sorting_network():
    x = whole((2, 128), "int32", 1000)
    by_triton("sort", 80, x, y := np.zeros_like(x), B=128, warps=2).run(2)
    assert (y == np.sort(x)).all()


def shuffles_are_right(amount=3, width=8):
    x = whole(64, "int32", 1000)
    by_nvcc("shuffles", 64, x, y := np.zeros((6, 64), "int32"), amount, width).run(1)
    t = np.arange(64)
    first = t // width * width
    sources = [first + amount % width, t - amount, t + amount, t ^ amount]
    sources[1] = np.where(sources[1] >= first, sources[1], t)
    sources[2:] = [np.where(source < first + width, source, t) for source in sources[2:]]
    ballots = ((x.reshape(2, 32) & 1).astype("int64") << np.arange(32)).sum(1).astype("int32")
    return np.array_equal(y, [*x[sources], ballots.repeat(32), x.reshape(2, 32).max(1).repeat(32)])


@pytest.mark.parametrize(("amount", "width"), [(3, 8), (9, 8), (17, 32), (1, 2)])
def test_shuffles(amount, width):
    assert shuffles_are_right(amount, width)


def signed(number, bits=32):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def test_bits():
    x, y = np.random.default_rng(0).integers(0, 2**32, (2, 64), "uint32")
    x[:4] = 0, 1, 2**31, 2**32 - 1
    by_nvcc("bits", 64, x, y, z := np.zeros((12, 64), "uint32")).run(1)
    for t, (a, b) in enumerate(zip(x.tolist(), y.tolist())):
        data = (a | b << 32).to_bytes(8, "little")
        expected = [
            a * b >> 32,
            signed(a) * signed(b) >> 32,
            32 - a.bit_length(),
            a.bit_count(),
            int(f"{a:032b}"[::-1], 2),
            int.from_bytes(bytes(data[n] for n in (0, 5, 2, 7)), "little"),
            (a | b << 32) << t % 32 >> 32,
            toward_zero(signed(a), signed(b) >> 20 | 1),
            a % (b >> 9 | 1),
            signed(a << 5) >> 20,
            7 + sum(signed(data[n], 8) * signed(data[n + 4], 8) for n in range(4)),
            7 + sum(data[n] * data[n + 4] for n in range(4)),
        ]
        assert z[:, t].tolist() == [number % 2**32 for number in expected]


def test_wide_integers():
    x, y = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 32))
    by_nvcc("wide_integers", 32, x, y, z := np.zeros((3, 32), "int64")).run(1)
    for t, (a, b) in enumerate(zip(x.tolist(), y.tolist())):
        carried = signed((a % 2**64) * (b % 2**64) + 2**64 - 1 >> 64, 64)
        assert z[:, t].tolist() == [a * b >> 64, carried, toward_zero(a, b >> 40 | 1)]


def test_roundings():
    a, b = np.random.default_rng(0).normal(0, 12, (2, 256)).astype("float32")
    by_nvcc("roundings", 256, a, b, z := np.zeros((11, 256), "float32")).run(1)
    wide = a.astype("float64")
    for found, exact, sign, dtype in [
        (z[0], wide + b, -1, "float32"),
        (z[1], wide * b, 1, "float32"),
        (z[2], wide * b + a, -np.sign(z[2]), "float32"),
        (z[3], wide, -np.sign(z[3]), "float16"),
    ]:
        beyond = np.nextafter(found.astype(dtype), np.asarray(-sign * np.inf, dtype))
        assert ((found - exact) * sign >= 0).all() and ((beyond - exact) * sign < 0).all()
    low, high = a.astype("float16"), b.astype("float16")
    floors = np.clip(np.floor(a * np.float32(1e8)), -(2**31), 2**31)
    expected = [low * (high + 1), high * (low + 1), b.astype(ml_dtypes.bfloat16).astype("float32"), floors]
    np.testing.assert_array_equal(z[4:], [*expected, np.rint(a), np.minimum(a, b), np.clip(a, 0, 1)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_functions_of_libdevice(dtype):
    """The large arguments take the slow paths, which are calls with tables and carries."""
    x = (np.random.default_rng(0).normal(0, 1, 64) * np.logspace(-3, 30, 64)).astype(dtype)
    by_nvcc(f"functions_{dtype}", 64, x, y := np.zeros((7, 64), dtype)).run(1)
    a = x.astype("float64")
    power = abs(a) ** np.array(0.7, dtype)
    expected = [
        np.sin(a),
        np.tan(a),
        np.exp(a / (1 + abs(a))),
        np.log(abs(a)),
        power,
        np.arctan(a),
        np.fmod(a, 3),
    ]
    np.testing.assert_allclose(y, expected, 4 * np.finfo(dtype).eps)


def test_divergent_loops_in_a_call():
    x = whole((2 * 45, 9), "int32", 50)
    by_nvcc("insertion_sort", 45, x, y := np.zeros_like(x)).run(2)
    assert (y == np.sort(x)).all()


def test_atomics():
    x = whole(1000, "uint8", 128)
    by_nvcc("histogram", 64, x, counts := np.zeros(16, "int32"), 1000).run(3)
    assert (counts == np.bincount(x // 16)).all()


@pytest.mark.parametrize(("name", "width"), [("pipelined_reverse", 64), ("producer_and_consumer", 32)])
def test_pipelines(name, width):
    x = whole((5, width), "int32", 1000)
    by_nvcc(name, 64, x, y := np.zeros_like(x), 5).run(1)
    assert (y == x[:, ::-1]).all()


def swapped(numbers):
    """0 and 1 change places, and so do 2 and 3, and so on."""
    return numbers ^ 1


MISTAKES = {
    "rows of A": ("sm_80", warps, "left_layout", lambda found: (swapped(found[0]), found[1])),
    "columns of A": ("sm_80", warps, "left_layout", lambda found: (found[0], found[1] ^ 8)),
    "columns of A in int8": ("sm_80, int8", warps, "left_layout", lambda found: (found[0], found[1] ^ 16)),
    "rows of B": ("sm_80", warps, "right_layout", lambda found: (found[0] ^ 8, found[1])),
    "columns of B": ("sm_80, int8", warps, "right_layout", lambda found: (found[0], swapped(found[1]))),
    "rows of the sums": ("sm_80", warps, "sum_layout", lambda found: (found[0] ^ 8, found[1])),
    "columns of the sums": ("sm_90", warps, "sum_layout", lambda found: (found[0], found[1] ^ 8)),
    "ldmatrix": ("sm_80", warps, "ldmatrix", lambda found: np.roll(found, 4, 2)),
    "stmatrix": ("boxes, narrow", warps, "ldmatrix", lambda found: np.roll(found, 2, 2)),
    "start": ("sm_90", warpgroups, "decoded", lambda found: found._replace(start=found.start & ~32)),
    "leading offset": ("sm_90", warpgroups, "decoded", lambda found: found._replace(leading=found.leading // 2)),
    "stride offset": ("sm_90", warpgroups, "decoded", lambda found: found._replace(stride=found.stride // 2)),
    "swizzle": ("sm_90", warpgroups, "decoded", lambda found: found._replace(swizzle=found.swizzle // 2)),
    "transposition of A": ("sm_90, transposed", warpgroups, "_form_of", lambda found: found._replace(transposes_a=False)),
    "transposition of B": ("sm_90", warpgroups, "_form_of", lambda found: found._replace(transposes_b=False)),
    "swizzle of a matrix": ("sm_90", warpgroups, "swizzled", lambda found: found ^ (found >> 3 & 16)),
    "swizzle of a box": ("boxes", bulk_copies, "swizzled", lambda found: found ^ (found >> 3 & 16)),
}  # fmt: skip


def plant(monkeypatch, module, name, change):
    right = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments, **named: change(right(*arguments, **named)))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_in_the_executor_shows(mistake, monkeypatch):
    name, *planted = MISTAKES[mistake]
    _, is_right = named_product(name)
    plant(monkeypatch, *planted)
    try:
        assert not is_right()
    except xtir.ExecutionError as error:
        assert re.search("uninitialised|out of bounds|race", error.message)


def test_a_mistake_in_the_shuffles_shows(monkeypatch):
    plant(monkeypatch, collectives, "shuffle_source", lambda found: (found[0] & 15, found[1]))
    assert not shuffles_are_right()


def test_a_mistake_in_the_registers_of_a_warpgroup_shows(monkeypatch):
    plant(monkeypatch, warps, "left_layout", lambda found: (found[0], found[1] ^ 8))
    assert not attention_is_right(90, "float16")


@pytest.mark.parametrize(
    ("name", "deleted", "message"),
    [
        ("sm_80", r"cp\.async\.wait_group", "a wait for that copy is missing"),
        ("sm_90", r"fence\.proxy\.async", "no fence.proxy.async follows"),
        ("sm_90", r"wgmma\.fence", "a wgmma.fence is missing"),
        ("sm_90", r"wgmma\.wait_group\.sync\.aligned 0", "a wgmma.wait_group is missing"),
        ("sm_90", r"wgmma\.wait_group\.sync\.aligned 1", "is written while wgmma reads it"),
        ("sm_90", r"wgmma\.commit_group", "wait.* is missing"),
        ("boxes", r"mbarrier\.try_wait[^;]*;\s*@!complete bra", "a wait for that copy is missing"),
        ("boxes", r"@%p\d+ mbarrier\.arrive", "deadlock: .* lacks 1 arrivals"),
        ("boxes", r"@%p\d+ mbarrier\.init", "not initialised"),
        ("boxes", r"fence\.proxy\.async", "no fence.proxy.async follows"),
        ("boxes", r"cp\.async\.bulk\.wait_group", "the block ends while a bulk copy reads"),
    ],
)
def test_a_missing_wait_fence_or_arrival_is_reported(name, deleted, message):
    kernel, is_right = named_product(name)
    text, count = re.subn(rf"{deleted}[^;]*;", "", kernel.ptx)
    assert count
    with pytest.raises(xtir.ExecutionError, match=message):
        is_right(kernel._replace(ptx=text))
