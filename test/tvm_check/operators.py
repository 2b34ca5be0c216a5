"""Relax operators, as TVM's LegalizeOps makes kernels of them."""

from functools import partial

from cases import CPU, Case, legalized, random_arguments, run_in_tvm
from tvm.relax import op

nn = op.nn
MATRIX = (5, 12)
IMAGE = (1, 4, 7, 6)
INTEGERS = (MATRIX, "int32")

OPERATORS = {
    **{
        name: (getattr(op, name), MATRIX) for name in "exp tanh sigmoid erf sin atan floor round sign".split()
    },
    **{name: (getattr(op, name), MATRIX, (12,)) for name in "add divide maximum less floor_divide".split()},
    **{name: (getattr(nn, name), MATRIX) for name in "relu gelu gelu_tanh silu leakyrelu softplus".split()},
    **{name: (getattr(nn, name), MATRIX) for name in "softmax log_softmax".split()},
    **{
        name: (partial(getattr(op, name), axis=1), MATRIX)
        for name in "sum mean max prod variance argmax argmin flip".split()
    },
    "power": (lambda x: op.power(x, x), MATRIX),
    "isnan": (op.isnan, MATRIX),
    "mod": (op.mod, MATRIX, MATRIX),
    "left_shift": (op.left_shift, INTEGERS, INTEGERS),
    "bitwise_xor": (op.bitwise_xor, INTEGERS, INTEGERS),
    "logical_and": (op.logical_and, (MATRIX, "bool"), (MATRIX, "bool")),
    "clip": (lambda x: op.clip(x, -0.25, 0.5), MATRIX),
    "astype": (lambda x: op.astype(x, "float16"), MATRIX),
    "where": (op.where, (MATRIX, "bool"), MATRIX, (12,)),
    "matmul": (op.matmul, (2, 5, 12), (12, 7)),
    "matmul_int8": (partial(op.matmul, out_dtype="int32"), (MATRIX, "int8"), ((12, 7), "int8")),
    "einsum": (lambda a, b: op.einsum([a, b], "ij,kj->ik"), MATRIX, MATRIX),
    "reshape": (lambda x: op.reshape(x, (3, 4, 5)), MATRIX),
    "permute_dims": (lambda x: op.permute_dims(x, (0, 2, 3, 1)), IMAGE),
    "broadcast_to": (lambda x: op.broadcast_to(x, (2, 5, 12)), MATRIX),
    "concat": (lambda a, b: op.concat([a, b], 1), MATRIX, (5, 3)),
    "stack": (lambda a, b: op.stack([a, b], 1), MATRIX, MATRIX),
    "split": (lambda x: op.split(x, 3, 1), MATRIX),
    "strided_slice": (lambda x: op.strided_slice(x, [1], [10], [1], [-3]), MATRIX),
    "tile": (lambda x: op.tile(x, (2, 2)), MATRIX),
    "repeat": (lambda x: op.repeat(x, 2, 0), MATRIX),
    "tril": (op.tril, MATRIX),
    "take": (partial(op.take, axis=1), MATRIX, ((4,), "int64")),
    "gather_elements": (partial(op.gather_elements, axis=1), MATRIX, ((5, 4), "int64")),
    "gather_nd": (op.gather_nd, MATRIX, ((4, 2), "int64")),
    "scatter_elements": (partial(op.scatter_elements, reduction="add"), MATRIX, ((2, 12), "int64"), (2, 12)),
    "scatter_nd": (partial(op.scatter_nd, reduction="add"), MATRIX, ((2, 1), "int64"), (2, 12)),
    "pad": (lambda x: nn.pad(x, [1, 1, 2, 0], "reflect"), MATRIX),
    "conv1d": (partial(nn.conv1d, padding=1), (1, 4, 9), (6, 4, 3)),
    "conv2d": (partial(nn.conv2d, padding=1, strides=2, groups=2), IMAGE, (6, 2, 3, 3)),
    "conv3d": (nn.conv3d, (1, 2, 4, 4, 4), (3, 2, 2, 2, 2)),
    "conv2d_transpose": (partial(nn.conv2d_transpose, strides=2), IMAGE, (4, 3, 3, 3)),
    "max_pool2d": (partial(nn.max_pool2d, pool_size=3, strides=2, padding=1), IMAGE),
    "avg_pool2d": (partial(nn.avg_pool2d, pool_size=3, strides=2, padding=1, ceil_mode=True), IMAGE),
    "adaptive_avg_pool2d": (partial(nn.adaptive_avg_pool2d, output_size=(3, 4)), IMAGE),
    "resize2d": (partial(op.image.resize2d, size=(10, 9)), IMAGE),
    "resize2d_cubic": (partial(op.image.resize2d, size=(10, 9), method="cubic"), IMAGE),
    "batch_norm": (partial(nn.batch_norm, axis=1), IMAGE, (4,), (4,), (4,), (4,)),
    "layer_norm": (partial(nn.layer_norm, axes=-1), MATRIX, (12,), (12,)),
    "group_norm": (partial(nn.group_norm, num_groups=2, channel_axis=1, axes=[2, 3]), IMAGE, (4,), (4,)),
    "rms_norm": (nn.rms_norm, MATRIX, (12,)),
    "nll_loss": (nn.nll_loss, MATRIX, ((5,), "int64")),
    "attention": (nn.attention, (1, 5, 2, 8), (1, 6, 2, 8), (1, 6, 2, 8)),
}


def _case(operator, *operands):
    func = legalized(operator, *operands)
    arguments = random_arguments(func)
    return Case(func, CPU, arguments, run_in_tvm(func, arguments))


CASES = {name: partial(_case, *row) for name, row in OPERATORS.items()}
