"""Each operator, in each dtype, gives what float64 gives on large, tiny and special values.

A result may differ by its own rounding, and by what the rounding of float32 intermediates could cause.
"""

import zlib

import ml_dtypes
import numpy as np
import pytest
from relax_cases import CASES, SIZES, arrays, function
from support import EVERYTHING, sample

import xtir
from xtir.dialects import relax
from xtir.dialects.relax.operators import elementwise
from xtir.dialects.support import dtypes

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TRIALS = 60 if EVERYTHING else 12
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan]
CANCELLING = {"ewise_fma", "log_add_exp"}
"""Elementwise operators of several steps, whose result can be far smaller than those."""
NO_INTEGER_REFERENCE = ("power", "split", "nn.max_pool")
ON_BITS = {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "left_shift", "right_shift"}


def finfo(dtype):
    return ml_dtypes.finfo(dtypes.named(dtype).numpy)


def is_elementwise(name):
    operator = relax.OPERATORS[name.split()[0]]
    return operator.definition.__module__ == elementwise.__name__ and operator.name not in CANCELLING


def floats(random, shape, dtype, name, with_extremes):
    """Where steps multiply, large and tiny leave room for a square in float32."""
    info = finfo(dtype)
    largest, tiniest = float(info.max), float(info.smallest_subnormal)
    if not is_elementwise(name):
        largest, tiniest = min(largest, 1e15), max(tiniest, 1e-15)
    signs = random.choice([-1, 1], shape)
    regimes = [
        random.normal(0, 2, shape),
        largest * random.uniform(0.5, 1, shape),
        largest * random.uniform(0.01, 1, shape) * signs,
        largest**0.5 * random.uniform(0.5, 4, shape) * signs,
        tiniest * random.integers(1, 1000, shape) * signs,
        np.exp(random.uniform(np.log(tiniest), np.log(largest) - 1e-3, shape)) * signs,
    ]
    is_product = "prod" in name
    values = np.array(regimes[0 if is_product else random.integers(len(regimes))])
    if with_extremes:
        extremes = [*SPECIAL, largest, -largest, tiniest, 1, -1]
        count = values.size // 2 if is_elementwise(name) else 1
        values.flat[random.integers(values.size, size=count)] = random.choice(extremes, count)
    return values.astype(dtypes.named(dtype).numpy)


def integers(random, shape, dtype):
    low, high = dtypes.named(dtype).limits
    first, last = [(low, high), (high - 9, high), (low, low + 9), (max(low, -3), 3)][random.integers(4)]
    return random.integers(first, last, shape, dtype, endpoint=True)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def reference(numpy, operands, random, noise):
    """The results in float64, and how far they move when each float changes by `noise`."""
    wide = [x.astype("float64") if is_data else x for x, is_data in operands]
    results = [np.asarray(result, "float64") for result in as_tuple(numpy(*wide))]
    spreads = [np.zeros(result.shape) for result in results]
    for _ in range(8 if noise else 0):
        shaken = [
            x * (1 + random.uniform(-noise, noise, x.shape)) if is_data else x
            for x, (_, is_data) in zip(wide, operands)
        ]
        for spread, result, other in zip(spreads, results, as_tuple(numpy(*shaken))):
            np.fmax(spread, abs(other - result), out=spread)
    return results, spreads


def wrong_floats(name, got, want, spread):
    info = finfo(got.dtype.name)
    room = (
        (1 if info.bits == 16 else 16) * float(info.eps) * abs(want) + spread + float(info.smallest_subnormal)
    )
    if "gelu" in name:  # a factor near zero is one minus a number near one
        room += 8 * min(float(info.eps), 2**-23)
    wide = got.astype("float64")
    overflows = np.isinf(wide) & (np.sign(wide) == np.sign(want)) & (abs(want) + room >= float(info.max))
    is_right = (wide == want) | (np.isfinite(want) & (abs(wide - want) <= room)) | overflows
    is_right |= np.isnan(wide) & np.isnan(want)
    if "softmax" in name or "attention" in name:  # whether an infinity meets another, or a zero, is open
        is_right |= ~np.isfinite(wide) & ~np.isfinite(want)
    return ~is_right


def wrong_integers(got, want, spread, exact):
    """A result that does not fit wraps. NumPy's `exact` integers decide where float64 has too few digits."""
    low, high = dtypes.named(got.dtype.name).limits
    room = spread + abs(want) * 2**-50
    fits = (want - room >= low) & (want + room <= high)
    wrong = fits & ~(abs(got.astype("float64") - want) < 1 + room)
    return wrong & (got != exact) if np.asarray(exact).dtype.kind in "iub" else wrong


def typed(name, dtype):
    """The operands of a case with its data in `dtype`, and which those are."""
    specs = CASES[name][0]
    data_kinds = "fpdh" if any(spec[0] in "fpdh" for spec in specs) else "iu"
    is_data = [spec[0] in data_kinds for spec in specs]
    return [dtype + spec[1:] if flag else spec for spec, flag in zip(specs, is_data)], is_data


def takes_integers(name):
    try:
        function(CASES[name][1], typed(name, "int32")[0])
    except xtir.ScriptError as error:
        assert "must hold floats" in str(error)
        return False
    return name.split()[0] not in ("astype", "demote", "full_like")


def variants():
    for name, (specs, _, _) in CASES.items():
        kinds = {spec[0] for spec in specs}
        if name.split()[0] in {*ON_BITS, "narrow", "unpack_bits"} or kinds <= set("kb"):
            continue
        if name == "round_within":
            yield name, "float32"
        elif kinds & set("fpdh") or name.split()[0] in ("argmax", "argmin", "mod", "nn.relu6"):
            yield from ((name, dtype) for dtype in FLOATS)
        if name == "matmul widened":  # to int32, which would narrow the others
            yield from ((name, dtype) for dtype in INTEGERS[:5])
        elif takes_integers(name):
            yield from ((name, dtype) for dtype in INTEGERS)


def draw(random, name, dtype, trial):
    operands = list(arrays(CASES[name][0]))
    for number, is_data in enumerate(typed(name, dtype)[1]):
        shape = operands[number].shape
        if is_data and dtype in INTEGERS:
            operands[number] = integers(random, shape, dtype)
        elif is_data:
            # As in padding, a weight meets zeros between the data, so it must be finite.
            is_weight = "transpose" in name and number == 1
            operands[number] = floats(random, shape, dtype, name, trial % 2 and not is_weight)
    return operands


@pytest.mark.parametrize(("name", "dtype"), sample(variants(), 41))
def test_operator(name, dtype):
    _, body, numpy = CASES[name]
    specs, is_data = typed(name, dtype)
    compiled = xtir.compile(function(body, specs, SIZES))
    random = np.random.default_rng(zlib.crc32(f"{name} {dtype}".encode()))
    noise = 2.0 ** (-19 if dtype in FLOATS[:3] else -48)
    if is_elementwise(name) and dtype not in ("int64", "uint64"):
        noise = 0
    for trial in range(TRIALS):
        operands = draw(random, name, dtype, trial)
        with np.errstate(all="ignore"):
            wanted, spreads = reference(numpy, list(zip(operands, is_data)), random, noise)
            for got, want, spread in zip(as_tuple(compiled(*operands)), wanted, spreads, strict=True):
                if got.dtype.name in FLOATS:
                    wrong = wrong_floats(name, got, want, spread)
                else:
                    is_known = dtype in ("int64", "uint64") and not name.startswith(NO_INTEGER_REFERENCE)
                    wrong = wrong_integers(got, want, spread, numpy(*operands) if is_known else want)
                assert not wrong.any(), f"trial {trial} gives {got[wrong][:3]} for {want[wrong][:3]}"
