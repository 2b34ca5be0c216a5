# RUN: %opt -p 'align-vector-guards' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main(
# CHECK:       if i * 4 < 12:
@T.prim_func
def between_vectors(A: T.Buffer((16,))):
    for i in range(4):
        for j in T.vectorized(4):
            if i * 4 + j < 12:
                A[i * 4 + j] = 1.0


# -----


# CHECK-LABEL: def main(
# CHECK:       if i * 4 + j < 10:
@T.prim_func
def inside_a_vector(A: T.Buffer((16,))):
    for i in range(4):
        for j in T.vectorized(4):
            if i * 4 + j < 10:
                A[i * 4 + j] = 1.0


# -----


# CHECK-LABEL: def main(
# CHECK:       if i * 4 < n // 4 * 4:
@T.prim_func
def aligned_size(a: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n,))
    if n % 4 == 0:
        for i in range((n + 3) // 4):
            for j in T.vectorized(4):
                if i * 4 + j < n:
                    A[i * 4 + j] = 1.0
