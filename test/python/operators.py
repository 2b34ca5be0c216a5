"""Unscheduled operators for the tests of the rules, written as lines of index notation."""

import re

from support import parse


def program(buffers, *stages, temporaries="", dtype="float32"):
    """A function from `"A[4, n] B[n]:int32"` and stages such as `"i=4 k=n: C[i] += A[i, k]"`.

    A stage reduces with `+=` or `max=` over the axes that do not index its result.
    """

    def declared(text):
        found = re.findall(r"(\w+)\[(.*?)\](?::(\w+))?", text)
        return [(name, f"({shape}{',' * bool(shape)})", own or dtype) for name, shape, own in found]

    parameters, types = declared(buffers), {name: t for name, _, t in declared(f"{buffers} {temporaries}")}
    sizes = sorted({size for _, shape, _ in parameters for size in re.findall(r"[a-z]\w*", shape)})
    lines = [f"{size} = T.int64()" for size in sizes]
    lines += [f'{name} = T.match_buffer(p{name}, {shape}, "{t}")' for name, shape, t in parameters]
    lines += [f'{name} = T.alloc_buffer({shape}, "{t}")' for name, shape, t in declared(temporaries)]
    for stage in stages:
        axes, name, indices, sign, value = re.fullmatch(r"(.*?): (\w+)\[(.*?)\] (\S*)= (.*)", stage).groups()
        names, extents = zip(*(axis.split("=") for axis in axes.split()))
        kinds = "".join("S" if re.search(rf"\b{axis}\b", indices) else "R" for axis in names)
        loops, place = ", ".join(f"{axis}_" for axis in names), f"{name}[{indices or '()'}]"
        lines += [f"for {loops} in T.grid({', '.join(extents)}):", f'    with T.sblock("{name}"):']
        lines += [f'        {", ".join(names)} = T.axis.remap("{kinds}", [{loops}])']
        if sign:
            seed = f"T.{types[name]}(0)" if sign == "+" else f'T.min_value("{types[name]}")'
            lines += ["        with T.init():", f"            {place} = {seed}"]
            value = f"{place} + {value}" if sign == "+" else f"T.max({place}, {value})"
        lines += [f"        {place} = {value}"]
    handles = ", ".join(f"p{name}: T.handle" for name, _, _ in parameters)
    return parse("\n".join(["@T.prim_func", f"def main({handles}):", *(f"    {line}" for line in lines)]))


def matmul(m, n, k, a="i, r", b="r, j", c="i, j", dtype="float32"):
    shapes = [re.sub(r"\w", lambda x: str({"i": m, "j": n, "r": k}[x[0]]), side) for side in (a, b, c)]
    stage = f"i={m} j={n} r={k}: C[{c}] += A[{a}] * B[{b}]"
    return program("A[{}] B[{}] C[{}]".format(*shapes), stage, dtype=dtype)


def batch_matmul(batch, m, n, k):
    return program(
        f"A[{batch}, {m}, {k}] B[{batch}, {n}, {k}] C[{batch}, {m}, {n}]",
        f"h={batch} i={m} j={n} r={k}: C[h, i, j] += A[h, i, r] * B[h, j, r]",
    )


def dense(m, n, k):
    """With a transposed weight, a bias, a scale that is computed late, and an activation."""
    return program(
        f"A[{m}, {k}] W[{n}, {k}] Bias[{n}] Y[{m}, {n}]",
        f"r={k} j={n}: B[r, j] = W[j, r]",
        f"i={m} j={n} r={k}: C[i, j] += A[i, r] * B[r, j]",
        f"j={n}: S[j] = Bias[j] * Bias[j] + Bias[j] * 3.0 + 1.0",
        f"i={m} j={n}: D[i, j] = C[i, j] * S[j] + Bias[j]",
        f"i={m} j={n}: Y[i, j] = T.max(D[i, j], 0.0)",
        temporaries=f"B[{k}, {n}] C[{m}, {n}] S[{n}] D[{m}, {n}]",
    )


def gated(m, n, k):
    return program(
        f"A[{m}, {k}] U[{k}, {n}] V[{k}, {n}] Y[{m}, {n}]",
        f"i={m} j={n} r={k}: C[i, j] += A[i, r] * U[r, j]",
        f"i={m} j={n} r={k}: D[i, j] += A[i, r] * V[r, j]",
        f"i={m} j={n}: Y[i, j] = T.max(C[i, j], 0.0) * D[i, j]",
        temporaries=f"C[{m}, {n}] D[{m}, {n}]",
    )


def quantized(m, n, k):
    return program(
        f"A[{m}, {k}]:uint8 B[{n}, {k}]:int8 C[{m}, {n}]:int32",
        f'i={m} j={n} r={k}: C[i, j] += T.Cast("int32", A[i, r]) * T.Cast("int32", B[j, r])',
    )


def dequantized(m, n, k):
    return program(
        f"A[{m}, {k}] Q[{n}, {k}]:int8 S[{n}] C[{m}, {n}]",
        f'j={n} r={k}: B[j, r] = T.Cast("float32", Q[j, r]) * S[j]',
        f"i={m} j={n} r={k}: C[i, j] += A[i, r] * B[j, r]",
        temporaries=f"B[{n}, {k}]",
    )


def _padded(size, window, stride):
    pad = window // 2
    inside = " and ".join(f"{pad} <= {axis} and {axis} < {size + pad}" for axis in "yx")
    return pad, size + 2 * pad, (size + 2 * pad - window) // stride + 1, inside


def conv(batch, channels, filters, size, window, stride, layout="nchw"):
    pad, padded, out, inside = _padded(size, window, stride)

    def at(*parts):
        return ", ".join(str(parts["nchw".index(letter)]) for letter in layout)

    weights = (f"{filters}, {channels}, {window}, {window}", "f, c, p, q")
    weights = weights if layout == "nchw" else (f"{window}, {window}, {channels}, {filters}", "p, q, c, f")
    source, window_at = at("h", "c", f"y - {pad}", f"x - {pad}"), (f"y * {stride} + p", f"x * {stride} + q")
    return program(
        f"X[{at(batch, channels, size, size)}] W[{weights[0]}] Y[{at(batch, filters, out, out)}]",
        f"h={batch} c={channels} y={padded} x={padded}: P[{at(*'hcyx')}] = "
        f"T.if_then_else({inside}, X[{source}], 0.0)",
        f"h={batch} f={filters} y={out} x={out} c={channels} p={window} q={window}: "
        f"Y[{at(*'hfyx')}] += P[{at('h', 'c', *window_at)}] * W[{weights[1]}]",
        temporaries=f"P[{at(batch, channels, padded, padded)}]",
    )


def grouped_conv(groups, channels, filters, size):
    return program(
        f"X[{groups * channels}, {size + 2}, {size + 2}] W[{groups * filters}, {channels}, 3, 3] "
        f"Y[{groups * filters}, {size}, {size}]",
        f"f={groups * filters} y={size} x={size} c={channels} p=3 q=3: "
        f"Y[f, y, x] += X[f // {filters} * {channels} + c, y + p, x + q] * W[f, c, p, q]",
    )


def depthwise(channels, size, window, stride):
    pad, padded, out, inside = _padded(size, window, stride)
    return program(
        f"X[{channels}, {size}, {size}] W[{channels}, {window}, {window}] Y[{channels}, {out}, {out}]",
        f"c={channels} y={padded} x={padded}: P[c, y, x] = "
        f"T.if_then_else({inside}, X[c, y - {pad}, x - {pad}], 0.0)",
        f"c={channels} y={out} x={out} p={window} q={window}: "
        f"D[c, y, x] += P[c, y * {stride} + p, x * {stride} + q] * W[c, p, q]",
        f"c={channels} y={out} x={out}: Y[c, y, x] = T.max(D[c, y, x], 0.0)",
        temporaries=f"P[{channels}, {padded}, {padded}] D[{channels}, {out}, {out}]",
    )


def softmax(m, n, axis=1):
    kept, length, grid = ("i", m, f"i={m} j={n}") if axis else ("j", n, f"i={m} j={n}")
    return program(
        f"X[{m}, {n}] Y[{m}, {n}]",
        f"{grid}: Top[{kept}] max= X[i, j]",
        f"{grid}: E[i, j] = T.exp(X[i, j] - Top[{kept}])",
        f"{grid}: Sum[{kept}] += E[i, j]",
        f"{grid}: Y[i, j] = E[i, j] / Sum[{kept}]",
        temporaries=f"Top[{length}] E[{m}, {n}] Sum[{length}]",
    )


def layer_norm(m, n):
    grid, count = f"i={m} j={n}", f'T.Cast("float32", {n})'
    return program(
        f"X[{m}, {n}] G[{n}] Y[{m}, {n}]",
        f"{grid}: Sum[i] += X[i, j]",
        f"i={m}: Mean[i] = Sum[i] / {count}",
        f"{grid}: D[i, j] = X[i, j] - Mean[i]",
        f"{grid}: Square[i] += D[i, j] * D[i, j]",
        f"i={m}: Scale[i] = T.rsqrt(Square[i] / {count} + 0.001)",
        f"{grid}: Y[i, j] = D[i, j] * Scale[i] * G[j]",
        temporaries=f"Sum[{m}] Mean[{m}] D[{m}, {n}] Square[{m}] Scale[{m}]",
    )


def attention(heads, m, d):
    scores = f"h={heads} i={m} j={m}"
    return program(
        f"Q[{heads}, {m}, {d}] K[{heads}, {m}, {d}] V[{heads}, {m}, {d}] Y[{heads}, {m}, {d}]",
        f"{scores} r={d}: S[h, i, j] += Q[h, i, r] * K[h, j, r]",
        f"{scores}: Top[h, i] max= S[h, i, j]",
        f"{scores}: E[h, i, j] = T.exp(S[h, i, j] - Top[h, i])",
        f"{scores}: Sum[h, i] += E[h, i, j]",
        f"{scores}: P[h, i, j] = E[h, i, j] / Sum[h, i]",
        f"h={heads} i={m} r={d} j={m}: Y[h, i, r] += P[h, i, j] * V[h, j, r]",
        temporaries=" ".join(f"{b}[{heads}, {m}{f', {m}' * (len(b) == 1)}]" for b in "S Top E Sum P".split()),
    )


def total(shape, kept, sign="+", dtype="float32"):
    """A reduction of X[i, j, ...] that keeps the axes named in `kept`."""
    axes = dict(zip("ijkl", shape))
    return program(
        f"X[{', '.join(map(str, shape))}] Y[{', '.join(str(axes[a]) for a in kept)}]",
        f"{' '.join(f'{a}={n}' for a, n in axes.items())}: Y[{', '.join(kept)}] {sign}= X[{', '.join(axes)}]",
        dtype=dtype,
    )


def gemv(m, k, a="i, r"):
    shape = f"{m}, {k}" if a == "i, r" else f"{k}, {m}"
    return program(
        f"A[{shape}] X[{k}] Bias[{m}] Y[{m}]",
        f"i={m} r={k}: S[i] += A[{a}] * X[r]",
        f"i={m}: Y[i] = S[i] + Bias[i]",
        temporaries=f"S[{m}]",
    )


def permute(shape, order, dtype="float32"):
    axes = dict(zip("ijkl", shape))
    return program(
        f"X[{', '.join(map(str, shape))}] Y[{', '.join(str(axes[a]) for a in order)}]",
        f"{' '.join(f'{a}={axes[a]}' for a in order)}: Y[{', '.join(order)}] = X[{', '.join(axes)}]",
        dtype=dtype,
    )


def split_heads(m, heads, d):
    return program(
        f"X[{m}, {heads * d}] Y[{heads}, {m}, {d}]",
        f"i={m} h={heads} j={d}: R[i, h, j] = X[(i * {heads * d} + h * {d} + j) // {heads * d}, "
        f"(h * {d} + j) % {heads * d}]",
        f"h={heads} i={m} j={d}: Y[h, i, j] = R[i, h, j]",
        temporaries=f"R[{m}, {heads}, {d}]",
    )


def embedding(m, n):
    return program(f"W[7, {n}] I[{m}]:int32 Y[{m}, {n}]", f"i={m} j={n}: Y[i, j] = W[I[i] % 7, j]")


def concatenate(m, n):
    return program(
        f"A[{m}, {n}] B[{m}, {n}] Y[{m}, 2 * {n}]",
        f"i={m} j=2*{n}: Y[i, j] = T.if_then_else(j < {n}, A[i, j], B[i, j - {n}])",
    )


def cumulative_sum(m, n, axis):
    step, before = ("j", "i, j - 1") if axis else ("i", "i - 1, j")
    return program(
        f"X[{m}, {n}] Y[{m}, {n}]",
        f"i={m} j={n}: Y[i, j] = X[i, j] + T.if_then_else({step} > 0, Y[{before}], 0.0)",
    )


def in_place(m, n):
    return program(f"X[{m}, {n}] B[{n}]", f"j={n} i={m}: X[i, j] = X[i, j] * 2.0 + B[j]")


def argmax(m, n):
    return parse(f"""
    @T.prim_func
    def main(X: T.Buffer(({m}, {n}), "float32"), I: T.Buffer(({m},), "int32"), V: T.Buffer(({m},), "float32")):
        for i, k in T.grid({m}, {n}):
            with T.sblock("argmax"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    I[vi] = -1
                    V[vi] = T.min_value("float32")
                index: T.let[T.int32] = T.Select(V[vi] >= X[vi, vk], I[vi], vk)
                value: T.let[T.float32] = T.Select(V[vi] >= X[vi, vk], V[vi], X[vi, vk])
                I[vi] = index
                V[vi] = value
    """)


SMALL = [
    "matmul(1, 1, 1)", "matmul(8, 8, 8)", "matmul(33, 70, 35)", "matmul(7, 130, 1)", "matmul(50, 3, 40)",
    "matmul(20, 40, 30, a='r, i')", "matmul(20, 40, 30, b='j, r')", "matmul(20, 40, 30, c='j, i')",
    "matmul(3, 21, 150, b='j, r')", "matmul(4, 64, 9000)", "matmul(2, 200, 700)", "matmul(130, 260, 20)",
    "matmul(9, 20, 11, dtype='float64')", "matmul(9, 20, 11, dtype='float16')", "matmul(9, 70, 11, dtype='int8')",
    "matmul('m', 'n', 'k')", "matmul('m', 48, 16)", "batch_matmul(3, 17, 19, 8)", "batch_matmul('b', 'm', 'm', 8)",
    "dense(13, 40, 24)", "dense(1, 40, 200)", "dense(3, 40, 200)", "dense('m', 40, 24)", "gated(10, 33, 12)",
    "quantized(10, 40, 33)", "dequantized(1, 20, 130)", "dequantized(12, 20, 30)", "conv(1, 4, 32, 14, 3, 1)",
    "conv(2, 3, 17, 15, 3, 2)", "conv(1, 8, 12, 9, 1, 1)", "conv(1, 5, 20, 8, 3, 1, 'nhwc')",
    "conv('b', 3, 16, 6, 3, 1)", "grouped_conv(3, 4, 8, 6)", "depthwise(5, 18, 3, 1)", "depthwise(5, 19, 5, 2)",
    "softmax(37, 10)", "softmax(9, 300)", "softmax(1, 9001)", "softmax(40, 50, 0)", "softmax('m', 'n')",
    "layer_norm(70, 96)", "layer_norm('m', 'n')", "attention(2, 20, 16)", "total((100, 650), '')",
    "total((300, 70), 'j')", "total((21000, 3), 'j')", "total((100, 3), 'i', 'max')", "total((9, 10, 11), 'j', 'max')",
    "total(('m', 'n'), 'j')", "total(('m', 'n'), '')", "total((5, 300), 'i', dtype='int8')", "total((0, 4), 'j')",
    "gemv(37, 301)", "gemv(301, 137, 'r, i')", "gemv('m', 'k')", "gemv('m', 'k', 'r, i')", "permute((300, 270), 'ji')",
    "permute((2, 20, 5, 7), 'iklj')", "permute((50, 3), 'ji')", "permute((3, 50), 'ji', 'int8')",
    "permute(('m', 'n'), 'ji')", "split_heads(9, 3, 8)", "embedding(9, 37)", "concatenate(5, 21)",
    "cumulative_sum(20, 37, 0)", "cumulative_sum(20, 37, 1)", "in_place(20, 37)", "argmax(20, 37)",
]  # fmt: skip
"""Calls of the functions above, with shapes that are small, ragged, empty or symbolic."""
