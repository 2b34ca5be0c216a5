# RUN: %opt -p 'use-assume-to-reduce-branches' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK: C[vi, vj] = A[vi, vj] * T.float32(2.0)
@T.prim_func
def overcomputed(X: T.Buffer((4, 4)), C: T.Buffer((4, 4))):
    A = T.alloc_buffer((4, 4))
    for i, j in T.grid(4, 4):
        A[i, j] = T.if_then_else(i * 4 + j < 14, X[i, j], 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("assume"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.assume(vi * 4 + vj < 14 or A[vi, vj] == 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = T.if_then_else(vi * 4 + vj >= 14, 0.0, A[vi, vj] * 2.0)


# -----


# CHECK: C[vi, vj] = A[vi, vj] * T.float32(2.0)
@T.prim_func
def other_spelling(X: T.Buffer((4, 4)), C: T.Buffer((4, 4))):
    A = T.alloc_buffer((4, 4))
    for i, j in T.grid(4, 4):
        A[i, j] = T.if_then_else(i * 4 + j < 14, X[i, j], 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("assume"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.assume(vi * 4 + vj < 14 or A[vi, vj] == 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = T.if_then_else(vi == 3 and vj >= 2, 0.0, A[vi, vj] * 2.0)


# -----


# CHECK: C[vi, vj] = T.if_then_else(
@T.prim_func
def other_value(X: T.Buffer((4, 4)), C: T.Buffer((4, 4))):
    A = T.alloc_buffer((4, 4))
    for i, j in T.grid(4, 4):
        A[i, j] = T.if_then_else(i * 4 + j < 14, X[i, j], 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("assume"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.assume(vi * 4 + vj < 14 or A[vi, vj] == 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = T.if_then_else(vi * 4 + vj >= 14, 0.0, A[vi, vj] + 1.0)


# -----


# CHECK: C[vi, vj] = T.if_then_else(
@T.prim_func
def wider_than_the_padding(X: T.Buffer((4, 4)), C: T.Buffer((4, 4))):
    A = T.alloc_buffer((4, 4))
    for i, j in T.grid(4, 4):
        A[i, j] = T.if_then_else(i * 4 + j < 14, X[i, j], 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("assume"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.assume(vi * 4 + vj < 14 or A[vi, vj] == 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = T.if_then_else(vi == 3, 0.0, A[vi, vj] * 2.0)


# -----


# CHECK: C[vi, vj] = T.if_then_else(
@T.prim_func
def other_element(X: T.Buffer((4, 4)), C: T.Buffer((4, 4))):
    A = T.alloc_buffer((4, 4))
    for i, j in T.grid(4, 4):
        A[i, j] = T.if_then_else(i * 4 + j < 14, X[i, j], 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("assume"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.assume(vi * 4 + vj < 14 or A[vi, vj] == 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = T.if_then_else(vi * 4 + vj >= 14, 0.0, A[vj, vi] * 2.0)


# -----


# CHECK: C[vi, vj] = T.if_then_else(
@T.prim_func
def unknown_operand(X: T.Buffer((4, 4)), C: T.Buffer((4, 4))):
    A = T.alloc_buffer((4, 4))
    for i, j in T.grid(4, 4):
        A[i, j] = T.if_then_else(i * 4 + j < 14, X[i, j], 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("assume"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.assume(vi * 4 + vj < 14 or A[vi, vj] == 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = T.if_then_else(vi * 4 + vj >= 14, 0.0, A[vi, vj] * X[vi, vj])


# -----


# CHECK: C[vi, vj] = T.if_then_else(
@T.prim_func
def written_later(X: T.Buffer((4, 4)), C: T.Buffer((4, 4))):
    A = T.alloc_buffer((4, 4))
    for i, j in T.grid(4, 4):
        A[i, j] = T.if_then_else(i * 4 + j < 14, X[i, j], 0.0)
    for i, j in T.grid(4, 4):
        with T.sblock("assume"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.assume(vi * 4 + vj < 14 or A[vi, vj] == 0.0)
    A[3, 3] = 1.0
    for i, j in T.grid(4, 4):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = T.if_then_else(vi * 4 + vj >= 14, 0.0, A[vi, vj] * 2.0)
