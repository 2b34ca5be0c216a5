"""Programs as people write them: their results against NumPy's and TVM's, and their printed forms."""

import numpy as np
import pytest
from script_support import assert_round_trips, function_text, parse_one, results
from support import optional_module

from xtir.dialects.executor.samples import copies

SIGNATURE = (
    'A: T.Buffer((8,), "float32"), M: T.Buffer((4, 8), "float32"), P: T.Buffer((8,), "int32"), '
    'S: T.Buffer((8,), "int8"), U: T.Buffer((8,), "uint8"), H: T.Buffer((8,), "float16"), '
    'n: T.int32, x: T.float32, O: T.Buffer((8,), "float64")'
)
A = np.array([3, -1.5, 4, 1, -5, 9, 2.5, 6], np.float32)
M = np.random.default_rng(0).integers(-9, 9, (4, 8)).astype(np.float32)
P = np.array([2, 0, 3, 1, 7, 5, 6, 4], np.int32)
S = np.array([100, -128, 127, -7, 7, 1, -1, 64], np.int8)
U = np.array([200, 255, 128, 7, 1, 3, 127, 64], np.uint8)
H = np.array([300, -400, 0.5, 1, 2, 3, 4, 5], np.float16)
ARGUMENTS = [A, M, P, S, U, H, 5, 0.5, np.zeros(8)]
I, WIDE_S, WIDE_U = np.arange(8), S.astype(np.int64), U.astype(np.int64)

# The value of O[i]. A leading `!` marks what TVM refuses or computes otherwise.
EXPRESSIONS = {
    "A[i] * x + n": A * 0.5 + 5,
    "S[i] * 100": WIDE_S * 100,
    "U[i] - 201": WIDE_U - 201,
    "U[i] + 100 > 255": U > 155,
    "U[i] << 4": U << 4,
    "(U[i] >> 4 & 15) - 8": (WIDE_U >> 4) - 8,
    "T.fmod(A[i] * 1e20, 7.0) + T.truncmod(A[i], 2.0)": np.fmod(A * 1e20, 7) + np.fmod(A, 2),
    "S[i] + S[i]": S + S,
    "U[i] + U[i]": U + U,
    "U[i] + S[i]": U + S.view(np.uint8),
    "-S[i]": -S,
    "~U[i]": ~U,
    "T.abs(S[i])": abs(S),
    "S[i] // T.int8(3)": S // 3,
    "S[i] % T.int8(-3)": S % -3,
    "T.truncdiv(S[i], 3)": np.trunc(S / 3),
    "T.truncmod(S[i], 3)": np.fmod(S, 3),
    "T.truncdiv(i - 4, 3)": np.trunc((I - 4) / 3),
    "(i - 4) // 3 + (i - 4) % 3 * 10": (I - 4) // 3 + (I - 4) % 3 * 10,
    "T.ceildiv(i, 3)": -(-I // 3),
    "U[i] // T.uint8(3) + U[i] % T.uint8(7)": U // 3 + U % 7,
    "U[i] >> T.uint8(1)": U >> 1,
    "S[i] >> T.int8(1)": S >> 1,
    "T.max(U[i], T.uint8(100))": np.maximum(U, 100),
    "U[i] < T.uint8(130)": U < 130,
    "(P[i] & 5 | 8) ^ i": (P & 5 | 8) ^ I,
    "T.popcount(U[i])": np.bitwise_count(U),
    "!T.clz(P[i] + 1)": [32 - int(p + 1).bit_length() for p in P],
    "!i * 1000000000": (I * 10**9).astype(np.int32),
    "T.int64(1000000000) * i": I * 10**9,
    'T.Cast("int8", i * 50)': (I * 50).astype(np.int8),
    'T.Cast("uint8", i - 3)': (I - 3).astype(np.uint8),
    'T.Cast("uint32", S[i])': S.astype(np.uint32),
    'T.Cast("uint64", S[i]) >> T.uint64(60)': S.astype(np.uint64) >> np.uint64(60),
    'T.cast(A[i], "int32")': np.trunc(A),
    'A[i].astype("bool")': A != 0,
    '!T.Cast("float32", T.Cast("bfloat16", A[i] + 256))': [260, 254, 260, 256, 251, 264, 258, 262],
    'T.reinterpret("uint32", A[i])': A.view(np.uint32),
    'T.reinterpret("int8", U[i])': U.view(np.int8),
    "H[i] * H[i]": [np.inf, np.inf, 0.25, 1, 4, 9, 16, 25],
    "H[i] * 300.0": H.astype(np.float32) * 300,
    "T.hypot(H[i], H[i] - H[i])": abs(H),
    "T.hypot(A[i] * 1e30, T.float32(4e30))": np.hypot(A * 1e30, np.float32(4e30)),
    "!T.hypot(A[i] * 0, T.float32(0))": 0 * I,
    "T.ldexp(A[i], T.float32(3))": A * 8,
    "(T.nextafter(A[i], T.float32(1)) - A[i]) * 1e9": (np.nextafter(A, np.float32(1)) - A) * 1e9,
    "!T.nextafter(T.float32(0), A[i]) * 1e38": np.nextafter(np.float32(0), A) * 1e38,
    "T.exp10(A[i])": 10.0**A,
    "T.sigmoid(A[i]) + T.rsqrt(T.abs(A[i]))": 1 / (1 + np.exp(-A)) + abs(A) ** -0.5,
    "T.pow(T.abs(A[i]), x)": abs(A) ** 0.5,
    "!A[i] ** 2": A**2,
    "T.nearbyint(A[i]) + T.floor(A[i]) * 16 + T.ceil(A[i]) * 256": np.rint(A) + np.floor(A) * 16 + np.ceil(A) * 256,
    "T.isnan(T.sqrt(A[i]))": A < 0,
    "T.isinf(H[i] * H[i]) or not T.isfinite(A[i])": I < 2,
    'T.max(T.min_value("float32"), A[i]) + T.min(T.max_value("int8"), S[i])': A + S,
    '!T.max_value("uint64") > T.Cast("uint64", U[i])': I >= 0,
    "T.Select(A[i] > 0, A[i], -A[i])": abs(A),
    "T.if_then_else(i > 0 and A[i - 1] > 0, A[i - 1], 0.0)": [0, 3, 0, 4, 1, 0, 9, 2.5],
    "A[i + 1] if i < 7 else x": [*A[1:], 0.5],
    "!1 <= i < n": (I >= 1) & (I < 5),
    "i == 2 or i != n and not i < 4": (I == 2) | (I != 5) & (I >= 4),
    "T.And(i > 1, T.Not(T.Or(P[i] == 3, i == 6)))": (I > 1) & (P != 3) & (I != 6),
    "A[P[P[i]]]": A[P[P]],
    "A[U[i] % 8]": A[U % 8],
    "A[T.min(T.max(i * 2 - 3, 0), 7)]": A[np.clip(I * 2 - 3, 0, 7)],
    "M[i >> 1, i & 3]": M[I >> 1, I & 3],
    "!max(A[i], 0) + abs(i - 3) + float(i) + len(M.shape)": np.maximum(A, 0) + abs(I - 3) + I + 2,
    "A[A.shape[0] - 1 - i]": A[::-1],
}  # fmt: skip

STATEMENTS = {
    "steps": ("for i in T.serial(1, 8, step=3):\n  O[i] = A[i]", A * (I % 3 == 1)),
    "scalar bound": ("for i in range(2, n):\n  O[i] = i", I * ((I >= 2) & (I < 5))),
    "loaded bound": ("for i in range(8):\n  for j in range(P[i]):\n    O[i] += 2", P * 2),
    "triangle": ("for i in range(8):\n  for j in range(i + 1):\n    O[i] += A[j]", A.cumsum()),
    "!downward": ("for i in range(6, -1, -1):\n  O[i] = O[i + 1] + 1", 7 - I),
    "!symbolic step": ("for i in range(1, 8, n):\n  O[i] = 1", I % 5 == 1),
    "!loop variable kept": ("k = 0\nfor i in range(7, 2, -2):\n  k = i\nO[0] = k", (I == 0) * 3),
    "kinds": (
        "for i in T.parallel(2):\n  for j in T.unroll(2):\n    for k in T.vectorized(2):\n"
        "      O[i * 4 + j * 2 + k] = A[i * 4 + j * 2 + k]",
        A,
    ),
    "grid with a start": ("for i, j in T.grid((1, 2), 2):\n  O[i * 2 + j] = 1", (I >= 2) & (I < 6)),
    "grid as a list": ("for ij in T.grid(2, 4):\n  k = ij[1]\n  O[ij[0] * 4 + k] = M[ij[0], k]", M[:2, :4].ravel()),
    "elif": (
        "for i in range(8):\n  if A[i] < 0:\n    O[i] = -1\n  elif i < n:\n    O[i] = 1\n  else:\n    O[i] = 2",
        np.where(A < 0, -1, np.where(I < 5, 1, 2)),
    ),
    "while": ("for i in range(8):\n  k = P[i]\n  while k > 0:\n    k = k // 2\n    O[i] += 1", [2, 0, 2, 1, 3, 3, 3, 3]),
    "!while stops at its first false operand": ("k = 0\nwhile k < 8 and A[k] < 100:\n  k += 1\nO[0] = k", (I == 0) * 8),
    "accumulator": ("s = T.float32(0)\nfor i in range(8):\n  s += A[i]\n  O[i] = s", A.cumsum()),
    "typed variable": ("s: T.int8 = 0\nfor i in range(8):\n  s = s + S[i]\n  O[i] = s", S.cumsum(dtype=np.int8)),
    "declared variable": ("for i in range(8):\n  v: T.float32\n  if i < n:\n    v = A[i]\n  else:\n    v = x\n  O[i] = v", np.where(I < 5, A, 0.5)),
    "!variable from a static branch": ("if 2 > 1:\n  s = 1\nelse:\n  s = 2\nfor i in range(8):\n  s *= 2\n  O[i] = s", 2 ** (I + 1)),
    "let keeps its value": ("O[0] = 1\nv: T.let = O[0]\nw = O[0] + 1\nO[0] = 5\nO[1] = v\nO[2] = w", [5, 1, 2, 0, 0, 0, 0, 0]),
    "!declared variable converts": ("s: T.int32 = 0\nfor i in range(8):\n  s = s + 1.5\n  O[i] = s", I + 1),
    "!swap": ("a = 0\nb = 1\nfor i in range(8):\n  O[i] = a\n  a, b = b, a + b", [0, 1, 1, 2, 3, 5, 8, 13]),
    "!swap of elements": ("O[0] = 1\nO[0], O[1] = O[1], O[0]", I == 1),
    "!two targets": ("O[0] = O[1] = O[0] + 1", I < 2),
    "augmented": ("for i in range(8):\n  O[i] = A[i]\n  O[i] *= 4\n  O[i] -= 1\n  O[i] /= 2", A * 2 - 0.5),
    "assert": ('assert n > 0, "n is positive"\nO[0] = 1', I == 0),
    "hints": ('T.assume(n > 0)\nwith T.attr(0, "pragma_scope", "seq"):\n  O[0] = 1', I == 0),
    "vectors": ("O[0:4] = T.Cast('float64x4', A[T.Ramp(4, 1, 4)] * T.float32x4(2))", [*A[4:] * 2, 0, 0, 0, 0]),
    "!strided vector": ("O[0:8:2] = A[1:8:2] + 1", np.where(I % 2, 0, np.roll(A, -1) + 1)),
    "vload": ('O.vstore([4], A.vload([0], "float32x4").astype("float64x4"))', [0, 0, 0, 0, *A[:4]]),
    "!vector keeps its value": ("O[0:8] = A[0:8]\nv = O[0:4]\nO[0:4] = 0\nO[4:8] = v", [0, 0, 0, 0, *A[:4]]),
    "!vector variable": ("v = T.float32x8(0)\nfor i in range(4):\n  v += M[i, 0:8]\nO[0:8] = v", M.sum(0)),
    "!vector at a loaded place": ("O[0:4] = A[P[0] : P[0] + 4]", [*A[2:6], 0, 0, 0, 0]),
    "!gather": ("O[0:8] = A[P[0:8]]", A[P]),
    "!mask": ("m = T.Ramp(0, 1, 8) < n\nT.masked_store(O[0:8], T.masked_load(A[3:11], m), m)", [*A[3:], 0, 0, 0]),
    "!shuffle and reduce": ('O[0:2] = T.Shuffle([A[0:4], A[4:8]], [7, 0])\nO[2] = T.vector_reduce("max", U[0:8])', [6, 3, 255, 0, 0, 0, 0, 0]),
    "!vector select": ("O[0:8] = T.Select(U[0:8] > T.uint8(127), S[0:8], T.int8(0))", np.where(U > 127, S, 0)),
    "reshape": ("F = T.decl_buffer((32,), data=M.data)\nfor i in range(8):\n  O[i] = F[i * 4]", M.ravel()[::4]),
    "reduction": (
        """
        for i, k in T.grid(8, 4):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                T.reads(M[vk, vi])
                T.writes(O[vi])
                T.sblock_attr({"key": [1, "a"]})
                with T.init():
                    O[vi] = 0.0
                O[vi] += M[vk, vi]
        """,
        M.sum(0),
    ),
    "reduction from one": (
        """
        for i in range(8):
            for k in range(1, 4):
                with T.sblock("sum"):
                    vi = T.axis.S(8, i)
                    vk = T.axis.R((1, 4), k)
                    with T.init():
                        O[vi] = 100.0
                    O[vi] += M[vk, vi]
        """,
        M[1:].sum(0) + 100,
    ),
    "predicate": (
        """
        for i0, i1 in T.grid(3, 3):
            with T.sblock("copy"):
                vi = T.axis.spatial(8, i0 * 3 + i1)
                T.where(i0 * 3 + i1 < 8)
                O[vi] = A[vi]
        """,
        A,
    ),
    "!loaded predicate": (
        'for i in range(8):\n  with T.sblock("b"):\n    vi = T.axis.opaque(8, P[i])\n    T.where(A[i] > 0)\n    O[vi] = 1',
        np.isin(I, P[A > 0]),
    ),
    "nested blocks and views": (
        """
        for i in range(2):
            with T.sblock("outer"):
                vi = T.axis.spatial(2, i)
                row = T.match_buffer(M[vi + 1, 2:6], (4,), "float32", offset_factor=1)
                tile = T.sblock_alloc_buffer((4,), scope="local")
                for j in range(4):
                    with T.sblock("load"):
                        vj = T.axis.remap("S", [j])
                        tile[vj] = row[vj]
                for j in range(4):
                    with T.sblock("store"):
                        vj = T.axis.spatial(4, j)
                        O[vi * 4 + vj] = tile[vj]
        """,
        M[1:3, 2:6].ravel(),
    ),
    "!view at a loaded place": (
        'with T.sblock("b"):\n  w = T.match_buffer(A[P[0] : P[0] + 2], (2,))\n  O[0] = w[1]',
        (I == 0) * A[3],
    ),
    "argmax": (
        """
        best = T.sblock_alloc_buffer((8,))
        place = T.sblock_alloc_buffer((8,), "int32")
        for i, k in T.grid(8, 4):
            with T.sblock("argmax"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    place[vi] = -1
                    best[vi] = T.min_value("float32")
                new_place: T.let[T.int32] = T.Select(best[vi] >= M[vk, vi], place[vi], vk)
                new_best: T.let[T.float32] = T.Select(best[vi] >= M[vk, vi], best[vi], M[vk, vi])
                place[vi] = new_place
                best[vi] = new_best
        for i in range(8):
            O[i] = place[i]
        """,
        M.argmax(0),
    ),
    "!threads and scopes": (
        """
        staged = T.sblock_alloc_buffer((8,), scope="shared.dyn")
        for b in T.thread_binding(2, thread="blockIdx.x", annotations={"pragma_unroll_explicit": 1}):
            for t in T.thread_binding(0, 4, "threadIdx.x"):
                with T.sblock("stage"):
                    v = T.axis.spatial(8, b * 4 + t)
                    staged[v] = A[v]
            for t in T.thread_binding(4, "vthread.x"):
                O[b * 4 + t] = staged[b * 4 + 3 - t]
        """,
        A.reshape(2, 4)[:, ::-1].ravel(),
    ),
    "!older spellings": (
        """
        with T.block("root"):
            B = T.alloc_buffer([8], dtype="float32")
            for i in T.serial(0, 8):
                with T.block("B"):
                    vi = T.axis.S(T.Range(0, 8), i)
                    T.reads([A[vi]])
                    T.block_attr({"layout_free_placeholders": [A]})
                    B[vi] = T.exp(A[vi] * 0, dtype="float32")
                    O[vi] = T.if_then_else(vi < 4, B[vi], T.float32(0), dtype="float32")
        """,
        I < 4,
    ),
    "inner macro": (
        "@T.inline\ndef put(k, scale=2):\n  O[k] = A[k] * scale\nfor i in range(4):\n  put(i)\n  put(i + 4, scale=3)",
        A * (2 + I // 4),
    ),
    "macros change variables": (
        "s = 0\nt = 1\n@T.inline\ndef add(v):\n  s = s + v\n@T.inline\ndef double(v):\n  v *= 2\n"
        "add(P[0])\ndouble(t)\ndouble(v=t)\nO[0] = s + t",
        (I == 0) * 6,
    ),
    "!recursive macro": (
        "@T.macro\ndef fill(k):\n  if k < 8:\n    O[k] = k\n    fill(k + 1)\nfill(0)",
        I,
    ),
    "!macro with a result": (
        "@T.macro\ndef total(*terms, power=1):\n  s = terms[0] + terms[1]\n  return s * power\n"
        "for i in range(8):\n  O[i] = total(A[i], x, power=2)",
        A * 2 + 1,
    ),
}  # fmt: skip
CASES = {
    **{
        name: (f"for i in range(8):\n  O[i] = {name.removeprefix('!')}", e) for name, e in EXPRESSIONS.items()
    },
    **STATEMENTS,
}


@pytest.mark.parametrize("name", CASES)
def test_result_and_round_trip(name):
    body, expected = CASES[name]
    function = parse_one(function_text(SIGNATURE, body))
    np.testing.assert_allclose(results(function, ARGUMENTS)[-1], np.array(expected, np.float64), rtol=1e-6)
    assert_round_trips(function, ARGUMENTS)


@pytest.mark.parametrize("name", CASES)
def test_tvm_reads_the_printed_text(name):
    tvm = optional_module("tvm")
    body, expected = CASES[name]
    text = parse_one(function_text(SIGNATURE, body)).script()
    if name in ("!mask", "!shuffle and reduce"):
        pytest.skip("only xtir has T.masked_load(place, mask) and T.vector_reduce")
    function = tvm.script.from_source(text)
    if name in STATEMENTS and not name.startswith("!"):  # compiling the expressions too would be slow
        arguments = [tvm.runtime.tensor(a) if isinstance(a, np.ndarray) else a for a in copies(ARGUMENTS)]
        tvm.compile(function, "llvm")["main"](*arguments)
        np.testing.assert_allclose(arguments[-1].numpy(), np.array(expected, np.float64), rtol=1e-5)
