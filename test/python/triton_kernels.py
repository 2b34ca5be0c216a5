"""Kernels for Triton. Its PTX for them is right on hardware, so it shows whether the GPU executor is."""

import triton
import triton.language as tl


@triton.jit
def _tile(base, rows, columns, height, width, TRANSPOSED: tl.constexpr):
    """Pointers into a matrix that may be stored transposed."""
    if TRANSPOSED:
        pointers = base + rows[:, None] + columns[None, :] * height
    else:
        pointers = base + rows[:, None] * width + columns[None, :]
    return pointers


@triton.jit
def matmul(
    a, b, c, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TA: tl.constexpr, TB: tl.constexpr
):
    rows = tl.program_id(0) * M + tl.arange(0, M)
    columns = tl.program_id(1) * N + tl.arange(0, N)
    sums = tl.zeros((M, N), c.dtype.element_ty)
    for start in range(0, k, K):
        steps = start + tl.arange(0, K)
        left = tl.load(_tile(a, rows, steps, m, k, TA), (rows[:, None] < m) & (steps[None, :] < k), 0)
        right = tl.load(_tile(b, steps, columns, k, n, TB), (steps[:, None] < k) & (columns[None, :] < n), 0)
        sums = tl.dot(left, right, sums, out_dtype=c.dtype.element_ty)
    tl.store(_tile(c, rows, columns, m, n, False), sums, (rows[:, None] < m) & (columns[None, :] < n))


@triton.jit
def matmul_of_boxes(
    a, b, c, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TA: tl.constexpr, TB: tl.constexpr
):
    row = tl.program_id(0) * M
    column = tl.program_id(1) * N
    sums = tl.zeros((M, N), c.dtype)
    for start in range(0, k, K):
        left = a.load([start, row]).T if TA else a.load([row, start])
        right = b.load([column, start]).T if TB else b.load([start, column])
        sums = tl.dot(left, right, sums, out_dtype=c.dtype)
    c.store([row, column], sums)


@triton.jit
def attention(q, k, v, out, length, D: tl.constexpr, B: tl.constexpr):
    """Causal, with an online softmax. The second product takes its left operand from registers."""
    rows = tl.program_id(0) * B + tl.arange(0, B)
    features = tl.arange(0, D)
    queries = tl.load(q + rows[:, None] * D + features[None, :], rows[:, None] < length, 0)
    highest = tl.full((B,), float("-inf"), tl.float32)
    total = tl.zeros((B,), tl.float32)
    sums = tl.zeros((B, D), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * B, B):
        keys = start + tl.arange(0, B)
        places = keys[:, None] * D + features[None, :]
        scores = tl.dot(queries, tl.load(k + places, keys[:, None] < length, 0).T)
        scores = tl.where(keys[None, :] <= rows[:, None], scores, float("-inf"))
        raised = tl.maximum(highest, tl.max(scores, 1))
        weights = tl.exp(scores - raised[:, None])
        decay = tl.exp(highest - raised)
        total = total * decay + tl.sum(weights, 1)
        values = tl.load(v + places, keys[:, None] < length, 0)
        sums = tl.dot(weights.to(values.dtype), values, sums * decay[:, None])
        highest = raised
    tl.store(out + rows[:, None] * D + features[None, :], sums / total[:, None], rows[:, None] < length)


@triton.jit
def row_statistics(x, softmax, running, best, n, B: tl.constexpr):
    columns = tl.arange(0, B)
    places = tl.program_id(0) * n + columns
    row = tl.load(x + places, columns < n, float("-inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(softmax + places, weights / tl.sum(weights, 0), columns < n)
    tl.store(running + places, tl.cumsum(tl.where(columns < n, row, 0), 0), columns < n)
    tl.store(best + tl.program_id(0), tl.argmax(row, 0))


@triton.jit
def transpose(x, y, m, n, B: tl.constexpr):
    rows = tl.program_id(0) * B + tl.arange(0, B)
    columns = tl.program_id(1) * B + tl.arange(0, B)
    is_inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(
        _tile(y, rows, columns, m, n, True),
        tl.load(_tile(x, rows, columns, m, n, False), is_inside),
        is_inside,
    )


@triton.jit
def sort(x, y, B: tl.constexpr):
    places = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(y + places, tl.sort(tl.load(x + places)))
