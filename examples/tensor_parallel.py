"""A transformer block whose heads and hidden units are split between two ranks.

Only `wq` and `w1` are placed by hand. The other weights follow, and a call takes two all-reduces.

    mpiexec -n 2 xtir run examples/tensor_parallel.py --check
"""

from xtir.script import ir as I
from xtir.script import relax as R
from xtir.script import tirx as T

WIDTH = 64
HEADS = 4
HEAD_WIDTH = WIDTH // HEADS
HIDDEN = 256


@I.ir_module
class Block:
    I.module_global_infos({"mesh": [R.device_mesh((2,))]})

    @R.function
    def main(
        x: R.Tensor(("batch", "length", WIDTH), "float32"),
        scale1: R.Tensor((WIDTH,), "float32"),
        shift1: R.Tensor((WIDTH,), "float32"),
        wq: R.DTensor((WIDTH, WIDTH), "float32", "mesh[0]", "S[1]"),
        wk: R.Tensor((WIDTH, WIDTH), "float32"),
        wv: R.Tensor((WIDTH, WIDTH), "float32"),
        wo: R.Tensor((WIDTH, WIDTH), "float32"),
        scale2: R.Tensor((WIDTH,), "float32"),
        shift2: R.Tensor((WIDTH,), "float32"),
        w1: R.DTensor((WIDTH, HIDDEN), "float32", "mesh[0]", "S[1]"),
        b1: R.Tensor((HIDDEN,), "float32"),
        w2: R.Tensor((HIDDEN, WIDTH), "float32"),
    ):
        batch = T.int64()
        length = T.int64()

        # Self-attention
        normed = R.nn.layer_norm(x, scale1, shift1, axes=[-1])
        q = R.reshape(R.matmul(normed, wq), (batch, length, HEADS, HEAD_WIDTH))
        k = R.reshape(R.matmul(normed, wk), (batch, length, HEADS, HEAD_WIDTH))
        v = R.reshape(R.matmul(normed, wv), (batch, length, HEADS, HEAD_WIDTH))
        heads = R.nn.attention(q, k, v, scale=0.01, causal_mask="TopLeft")
        attended = R.reshape(heads, (batch, length, WIDTH))
        y = x + R.matmul(attended, wo)

        # Feed-forward
        normed_y = R.nn.layer_norm(y, scale2, shift2, axes=[-1])
        hidden = R.nn.gelu(R.matmul(normed_y, w1) + b1)
        return y + R.matmul(hidden, w2)
