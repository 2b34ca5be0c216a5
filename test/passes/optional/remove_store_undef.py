# RUN: %opt -p 'remove-store-undef' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main
# CHECK-NOT:   undef
# CHECK:       if not {{.*}}i < 14
# CHECK-NOT:   undef
# CHECK:       if i < 14:
# CHECK-NEXT:    S[i] = A[i]
# CHECK:       A[0] = T.undef("float32") * T.float32(0.0)
@T.prim_func
def padded(A: T.Buffer((14,))):
    S = T.alloc_buffer((16,))
    for i in range(16):
        S[i] = T.undef() + 1
    for i in range(16):
        S[i] = T.Select(i < 14, T.undef("float32"), 2.0)
    for i in range(16):
        S[i] = T.if_then_else(i < 14, A[i], T.undef("float32"))
    for i in range(14):
        A[i] = S[13 - i]
    A[0] = T.undef("float32") * 0.0
