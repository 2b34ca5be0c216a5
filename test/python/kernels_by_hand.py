"""Kernels whose threads work together, as people write them by hand, each with its result in NumPy.

A kernel reads `A` and writes `B`. The comments `# function`, `# block` and `# thread` mark the places where its
shared buffers may be declared.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from support import parse

PLACES = ("function", "block", "thread")


class Case(NamedTuple):
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    shared: dict[str, tuple[int, ...]]
    body: str
    expected: Callable

    def function(self, place, barriers=True):
        lines = [
            f'{name} = T.alloc_buffer({shape}, "float32", scope="shared")'
            for name, shape in self.shared.items()
        ]
        body = re.sub(
            rf"( *)# {place}\n", lambda found: "".join(f"{found[1]}{s}\n" for s in lines), self.body
        )
        body = body.replace("SYNC", 'T.tvm_storage_sync("shared")' if barriers else "T.evaluate(0)")
        parameters = f'A: T.Buffer({self.shapes[0]}, "float32"), B: T.Buffer({self.shapes[1]}, "float32")'
        return parse(f"@T.prim_func(s_tir=True)\ndef main({parameters}):{body}")

    def check(self, run):
        a = np.random.default_rng(0).integers(-9, 10, self.shapes[0]).astype("float32")
        b = np.zeros(self.shapes[1], "float32")
        run(a, b)
        np.testing.assert_array_equal(b, self.expected(a))


REVERSE = """
    # function
    for b in T.thread_binding(2, thread="blockIdx.x"):
        # block
        for t in T.thread_binding(32, thread="threadIdx.x"):
            # thread
            S[t] = A[b, t]
            SYNC
            B[b, t] = S[31 - t]
"""
MATMUL = """
    # function
    for by in T.thread_binding(3, thread="blockIdx.y"):
        for bx in T.thread_binding(3, thread="blockIdx.x"):
            # block
            for ty in T.thread_binding(4, thread="threadIdx.y"):
                for tx in T.thread_binding(4, thread="threadIdx.x"):
                    # thread
                    total = T.alloc_buffer((1,), "float32", scope="local")
                    total[0] = T.float32(0)
                    for k in range(3):
                        L[ty, tx] = T.if_then_else(
                            by * 4 + ty < 10 and k * 4 + tx < 10, A[0, by * 4 + ty, k * 4 + tx], T.float32(0)
                        )
                        R[ty, tx] = T.if_then_else(
                            k * 4 + ty < 10 and bx * 4 + tx < 10, A[1, k * 4 + ty, bx * 4 + tx], T.float32(0)
                        )
                        SYNC
                        for r in T.unroll(4):
                            total[0] = total[0] + L[ty, r] * R[r, tx]
                        SYNC
                    if by * 4 + ty < 10 and bx * 4 + tx < 10:
                        B[by * 4 + ty, bx * 4 + tx] = total[0]
"""
MATMUL_IN_BLOCKS = """
    # function
    total = T.sblock_alloc_buffer((1,), "float32", scope="local")
    for by in T.thread_binding(2, thread="blockIdx.y"):
        for bx in T.thread_binding(2, thread="blockIdx.x"):
            # block
            for ty in T.thread_binding(4, thread="threadIdx.y"):
                for tx in T.thread_binding(4, thread="threadIdx.x"):
                    with T.sblock("cta"):
                        # thread
                        total[0] = T.float32(0)
                        for k in range(2):
                            with T.sblock("fetch"):
                                i, j = T.axis.remap("SS", [ty, tx])
                                L[i, j] = A[0, by * 4 + i, k * 4 + j]
                                R[i, j] = A[1, k * 4 + i, bx * 4 + j]
                            SYNC
                            for r in range(4):
                                with T.sblock("update"):
                                    i, j, vr = T.axis.remap("SSR", [ty, tx, r])
                                    total[0] = total[0] + L[i, vr] * R[vr, j]
                            SYNC
                        B[by * 4 + ty, bx * 4 + tx] = total[0]
"""
TREE_SUM = """
    # function
    for b in T.thread_binding(2, thread="blockIdx.x"):
        # block
        for t in T.thread_binding(64, thread="threadIdx.x"):
            # thread
            S[t] = T.float32(0)
            for i in range((150 - t + 63) // 64):
                S[t] = S[t] + A[b, i * 64 + t]
            SYNC
            for level in range(6):
                if t < (32 >> level):
                    S[t] = S[t] + S[t + (32 >> level)]
                SYNC
            if t == 0:
                B[b] = S[0]
"""
TREE_MAX_BY_WHILE = """
    # function
    for b in T.thread_binding(2, thread="blockIdx.x"):
        # block
        for t in T.thread_binding(32, thread="threadIdx.x"):
            # thread
            half = T.alloc_buffer((1,), "int32", scope="local")
            S[t] = A[b, t]
            half[0] = 16
            SYNC
            while half[0] > 0:
                if t < half[0]:
                    S[t] = T.max(S[t], S[t + half[0]])
                SYNC
                half[0] = half[0] // 2
            B[b, t] = A[b, t] - S[0]
"""
TRANSPOSE = """
    # function
    for by in T.thread_binding(2, thread="blockIdx.y"):
        for bx in T.thread_binding(3, thread="blockIdx.x"):
            # block
            for ty in T.thread_binding(2, thread="threadIdx.y"):
                for tx in T.thread_binding(8, thread="threadIdx.x"):
                    # thread
                    for j in range(4):
                        if by * 8 + j * 2 + ty < 13 and bx * 8 + tx < 21:
                            S[j * 2 + ty, tx] = A[by * 8 + j * 2 + ty, bx * 8 + tx]
                    SYNC
                    for j in range(4):
                        if bx * 8 + j * 2 + ty < 21 and by * 8 + tx < 13:
                            B[bx * 8 + j * 2 + ty, by * 8 + tx] = S[tx, j * 2 + ty]
"""
SCAN = """
    # function
    for b in T.thread_binding(2, thread="blockIdx.x"):
        # block
        for t in T.thread_binding(32, thread="threadIdx.x"):
            # thread
            S[0, t] = A[b, t]
            SYNC
            for level in range(5):
                if t >= (1 << level):
                    S[(level + 1) % 2, t] = S[level % 2, t] + S[level % 2, t - (1 << level)]
                else:
                    S[(level + 1) % 2, t] = S[level % 2, t]
                SYNC
            B[b, t] = S[1, t]
"""
SCAN_IN_PLACE = """
    # function
    for b in T.thread_binding(2, thread="blockIdx.x"):
        # block
        for t in T.thread_binding(32, thread="threadIdx.x"):
            # thread
            S[t] = A[b, t]
            for level in T.unroll(5):
                SYNC
                left = T.if_then_else(t >= (1 << level), S[t - (1 << level)], T.float32(0))
                SYNC
                S[t] = S[t] + left
            B[b, t] = S[t]
"""
STENCIL = """
    # function
    for b in T.thread_binding(2, thread="blockIdx.x"):
        # block
        for t in T.thread_binding(16, thread="threadIdx.x"):
            # thread
            S[t] = A[b * 16 + t]
            if t < 2:
                S[16 + t] = A[b * 16 + 16 + t]
            SYNC
            B[b * 16 + t] = S[t] + S[t + 1] + S[t + 2]
"""
BROADCAST = """
    # function
    for b in T.thread_binding(2, thread="blockIdx.x"):
        # block
        for t in T.thread_binding(32, thread="threadIdx.x"):
            # thread
            if t == 31:
                S[0] = A[b, t]
            SYNC
            B[b, t] = A[b, t] - S[0]
"""
VECTOR_COPY = """
    # function
    for b in T.thread_binding(2, thread="blockIdx.x"):
        # block
        for t in T.thread_binding(8, thread="threadIdx.x"):
            # thread
            for v in T.vectorized(4):
                S[t * 4 + v] = A[b, t * 4 + v]
            SYNC
            for v in T.vectorized(4):
                B[b, t * 4 + v] = S[28 - t * 4 + v]
"""
SIBLING_LOOPS = """
    # function
    for b in T.thread_binding(2, thread="blockIdx.x"):
        # block
        for t in T.thread_binding(32, thread="threadIdx.x"):
            S[t] = A[b, t]
        SYNC
        for t in T.thread_binding(16, thread="threadIdx.x"):
            B[b, t] = S[t] + S[31 - t]
"""
THROUGH_GLOBAL = """
    for b in T.thread_binding(2, thread="blockIdx.x"):
        for t in T.thread_binding(32, thread="threadIdx.x"):
            B[b, 0, t] = A[b, t]
            SYNC
            B[b, 1, t] = B[b, 0, 31 - t]
"""

CASES = {
    "reverse": Case(((2, 32), (2, 32)), {"S": (32,)}, REVERSE, lambda a: a[:, ::-1]),
    "matmul": Case(((2, 10, 10), (10, 10)), {"L": (4, 4), "R": (4, 4)}, MATMUL, lambda a: a[0] @ a[1]),
    "matmul_in_blocks": Case(
        ((2, 8, 8), (8, 8)), {"L": (4, 4), "R": (4, 4)}, MATMUL_IN_BLOCKS, lambda a: a[0] @ a[1]
    ),
    "tree_sum": Case(((2, 150), (2,)), {"S": (64,)}, TREE_SUM, lambda a: a.sum(1)),
    "tree_max_by_while": Case(
        ((2, 32), (2, 32)), {"S": (32,)}, TREE_MAX_BY_WHILE, lambda a: a - a.max(1, keepdims=True)
    ),
    "transpose": Case(((13, 21), (21, 13)), {"S": (8, 9)}, TRANSPOSE, lambda a: a.T),
    "scan": Case(((2, 32), (2, 32)), {"S": (2, 32)}, SCAN, lambda a: a.cumsum(1)),
    "scan_in_place": Case(((2, 32), (2, 32)), {"S": (32,)}, SCAN_IN_PLACE, lambda a: a.cumsum(1)),
    "stencil": Case(((34,), (32,)), {"S": (18,)}, STENCIL, lambda a: a[:-2] + a[1:-1] + a[2:]),
    "broadcast": Case(((2, 32), (2, 32)), {"S": (1,)}, BROADCAST, lambda a: a - a[:, -1:]),
    "vector_copy": Case(
        ((2, 32), (2, 32)), {"S": (32,)}, VECTOR_COPY, lambda a: a.reshape(2, 8, 4)[:, ::-1].reshape(2, 32)
    ),
    "sibling_loops": Case(
        ((2, 32), (2, 16)), {"S": (32,)}, SIBLING_LOOPS, lambda a: (a + a[:, ::-1])[:, :16]
    ),
    "through_global": Case(((2, 32), (2, 2, 32)), {}, THROUGH_GLOBAL, lambda a: np.stack([a, a[:, ::-1]], 1)),
}


def placements():
    """Each kernel with each place that it has for its shared buffers."""
    found = []
    for name, case in CASES.items():
        places = [place for place in PLACES if f"# {place}" in case.body]
        found += [(name, place) for place in places or ["function"]]
    return found
