"""Random small programs whose shapes depend on two sizes, as ONNX models and as Relax functions.

A program is a chain of steps on `x`, of shape (n, m), and may use `y`, of shape (m, n). Many are invalid for
some sizes. The choices depend on the seed and on ranks alone, so every size gives the same program.
"""

import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from xtir.dialects.index import maximum, minimum
from xtir.relax.frontend.onnx import from_onnx
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.sizes import to_size

END = 2**63 - 1
BOUNDS = (0, 0, 1, 1, 2, 3, 7, -1, -1, -2, -3, -9, END, END, -END, -END - 1)
STEPS = (1, 1, 1, 2, 3, -1, -1, -2)
SCALES = (0.5, 2.0, 1.5, 0.6, 1.05, 1 / 3, 1.0, 2.1)
COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


def inputs(n, m):
    values = np.random.default_rng(n * 100 + m).integers(-9, 10, (2, n * m)).astype("float32")
    return values[0].reshape(n, m), values[1].reshape(m, n)


class Model:
    """Each method that starts with `step_` takes the name of a tensor of `self.rank` axes, and gives another."""

    assumes_inbound = False

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.nodes = []
        self.constants = []
        self.rank = 2
        self.result = "x"
        steps = [name for name in dir(self) if name.startswith("step_")] + ["step_slice"] * 4
        for _ in range(self.random.randint(1, 4)):
            self.result = getattr(self, self.pick(steps))(self.result)

    def proto(self, n, m):
        shapes = {"x": [n, m], "y": [m, n]}
        given = [helper.make_tensor_value_info(key, TensorProto.FLOAT, dims) for key, dims in shapes.items()]
        results = [onnx.ValueInfoProto(name=self.result)]
        graph = helper.make_graph(self.nodes, "random", given, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=10)

    def module(self, n, m):
        return from_onnx(self.proto(n, m))

    def __str__(self):
        return onnx.printer.to_text(self.proto("n", "m"))

    def node(self, op_type, *operands, outputs=1, **attributes):
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                array = np.asarray(operand)
                array = array.astype("float32") if array.dtype == float else array
                operand = f"c{len(self.constants)}"
                self.constants.append(numpy_helper.from_array(array, operand))
            names.append(operand)
        results = [f"v{len(self.nodes)}_{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, **attributes))
        return self.pick(results)

    def axis(self):
        return self.random.randrange(self.rank)

    def extent(self, x, axis):
        return self.node("Shape", x, start=axis, end=axis + 1)

    def number(self, x, depth=2):
        """A vector of one integer, computed from the sizes. It may be negative."""
        kind = self.pick(["extent", "extent", "input", "binary", "binary", "divide", "unary", "float"])
        if kind == "input":
            return self.extent("y", self.pick([0, 1]))
        if kind == "extent" or depth == 0:
            return self.extent(x, self.axis())
        inner = self.number(x, depth - 1)
        if kind == "unary":
            return self.node(self.pick(["Neg", "Neg", "Abs"]), inner)
        if kind == "divide":
            return self.node(self.pick(["Div", "Div", "Mod"]), inner, [self.pick([2, 3, -2, -3])])
        if kind == "float":
            floats = self.node("Cast", inner, to=TensorProto.FLOAT)
            floats = self.node(self.pick(["Mul", "Div", "Sub"]), floats, [self.pick([0.5, 1.5, 3.0])])
            floats = self.node(self.pick(["Floor", "Ceil", "Identity"]), floats)
            return self.node("Cast", floats, to=TensorProto.INT64)
        other = self.number(x, 0) if self.random.random() < 0.3 else [self.pick([1, 2, 3, -1])]
        return self.node(self.pick(["Add", "Sub", "Sub", "Mul", "Min", "Max"]), inner, other)

    def bound(self, x):
        return self.number(x) if self.random.random() < 0.4 else [self.pick(BOUNDS)]

    def vector(self, x, axis, number, others=None):
        """The shape of `x`, or else `others` on each axis, with `number` at `axis`."""
        parts = [self.extent(x, n) if others is None else [others] for n in range(self.rank)]
        parts[axis] = number
        return self.node("Concat", *parts, axis=0)

    def sliced(self, x, axis):
        step = self.pick(STEPS)
        start = self.bound(x)
        end = self.bound(x)
        if end == [END] and step < 0:  # ONNX Runtime departs from the specification there
            end = [-END]
        return self.node("Slice", x, start, end, [axis], [step])

    def step_slice(self, x):
        return self.sliced(x, self.axis())

    def step_concat(self, x):
        axis = self.axis()
        return self.node("Concat", self.sliced(x, axis), x, axis=axis)

    def step_split(self, x):
        axis = self.axis()
        if self.pick([True, False]):
            count = self.pick([2, 3])
            return self.node("Split", x, outputs=count, axis=axis, num_outputs=count)
        first = self.number(x, 1)
        lengths = self.node("Concat", first, self.node("Sub", self.extent(x, axis), first), axis=0)
        return self.node("Split", x, lengths, outputs=2, axis=axis)

    def step_pad(self, x):
        widths = self.node("Concat", self.pick([[0], [1], [2], [-1]]), self.number(x, 1), axis=0)
        mode = self.pick(["constant", "constant", "edge", "reflect", "wrap"])
        return self.node("Pad", x, widths, self.pick([-0.0, 5.0]), [self.axis()], mode=mode)

    def step_reshape(self, x):
        parts = [self.extent(x, axis) for axis in range(self.rank)]
        self.random.shuffle(parts)
        if self.rank > 1 and self.pick([True, False]):
            parts[:2] = [self.node("Mul", *parts[:2])]
        allowzero = self.pick([0, 0, 1])
        if not allowzero and self.pick([True, False]):
            parts[self.random.randrange(len(parts))] = [-1]
        self.rank = len(parts)
        return self.node("Reshape", x, self.node("Concat", *parts, axis=0), allowzero=allowzero)

    def step_flatten(self, x):
        flat = self.node("Flatten", x, axis=self.axis())
        self.rank = 2
        return flat

    def step_squeeze(self, x):
        """The rank is not known after it, so only its first extent is used."""
        squeezed = self.node("Squeeze", self.node("Unsqueeze", x, [0]))
        first = self.node("ReduceProd", self.extent(squeezed, 0))
        return self.node("Add", x, self.node("Cast", first, to=TensorProto.FLOAT))

    def step_transpose(self, x):
        return self.node("Transpose", x)

    def step_tile(self, x):
        return self.node("Tile", x, self.vector(x, self.axis(), self.number(x, 1), others=1))

    def step_expand(self, x):
        count = self.number(x, 1)
        if self.rank > 2 or self.pick([True, False]):
            return self.node("Expand", x, self.vector(x, self.axis(), count, others=1))
        self.rank += 1
        return self.node("Expand", x, self.vector(x, 0, count, others=1))

    def step_broadcast(self, x):
        total = self.node("Add", x, self.pick(["x", "y"]))
        self.rank = max(self.rank, 2)
        if self.pick([True, False]):
            return total
        return self.node(
            "ConstantOfShape", self.node("Shape", total), value=numpy_helper.from_array(np.ones(1, "float32"))
        )

    def step_reduce(self, x):
        name = self.pick(["ReduceSum", "ReduceMax", "ReduceL1"])
        reduced = self.node(name, x, [self.axis()])
        return self.node("Max", x, reduced) if self.pick([True, False]) else reduced

    def step_position(self, x):
        position = self.node("ArgMax", x, axis=self.axis(), select_last_index=self.pick([0, 1]))
        return self.node("Cast", position, to=TensorProto.FLOAT)

    def step_scan(self, x):
        return self.node("CumSum", x, self.axis(), reverse=self.pick([0, 1]), exclusive=self.pick([0, 1]))

    def step_matmul(self, x):
        if self.rank != 2:
            x = self.step_flatten(x)
        return self.node("MatMul", x, self.node("Transpose", x))

    def step_triangle(self, x):
        if self.rank != 2:
            x = self.step_flatten(x)
        return self.node("Trilu", x, self.node("Squeeze", self.number(x), [0]), upper=self.pick([0, 1]))

    def step_gather(self, x):
        start = self.node("Squeeze", self.number(x, 1), [0])
        stop = self.node("Squeeze", self.number(x), [0])
        indices = self.node("Range", start, stop, self.pick([1, 2, -1, -2]))
        return self.node("Gather", x, indices, axis=self.axis())

    def step_number(self, x):
        return self.node("Add", x, self.node("Cast", self.number(x), to=TensorProto.FLOAT))

    def step_resize(self, x):
        options = {
            "mode": self.pick(["nearest", "linear"]),
            "coordinate_transformation_mode": self.pick(COORDINATES),
            "nearest_mode": self.pick(ROUNDINGS),
        }
        if self.pick([True, False]):
            return self.node("Resize", x, "", "", self.vector(x, self.axis(), self.number(x, 1)), **options)
        scales = [1.0] * self.rank
        scales[self.axis()] = self.pick(SCALES)
        return self.node("Resize", x, "", scales, **options)

    def step_window(self, x):
        if self.rank != 2:
            x = self.step_flatten(x)
        rows = self.node("Unsqueeze", x, [1])
        width = self.pick([1, 2, 3])
        options = {"kernel_shape": [width], "strides": [self.pick([1, 2, 3])]}
        if self.pick([True, False]):
            options["auto_pad"] = self.pick(["SAME_UPPER", "SAME_LOWER"])
        else:
            options["pads"] = [self.random.randrange(width), self.random.randrange(width)]
        name = self.pick(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
        if "Conv" in name:
            filters = self.pick([1, 8])
            shape = (filters, 1, width) if name == "Conv" else (1, filters, width)
            result = self.node(name, rows, np.arange(1.0, filters * width + 1).reshape(shape), **options)
        else:
            result = self.node(name, rows, ceil_mode=self.pick([0, 1]), **options)
        return self.node("ReduceSum", result, [1], keepdims=0)


class Function:
    """Each method that starts with `step_` takes a tensor, and gives another."""

    assumes_inbound = False

    def __init__(self, seed):
        self.seed = seed

    def module(self, n, m):
        self.random = random.Random(self.seed)
        self.pick = self.random.choice
        steps = [name for name in dir(self) if name.startswith("step_")] + ["step_slice"] * 3
        with IRBuilder() as builder, R.function():
            x = R.arg("x", R.Tensor([n, m], "float32"))
            self.y = R.arg("y", R.Tensor([m, n], "float32"))
            for _ in range(self.random.randint(1, 4)):
                x = getattr(self, self.pick(steps))(x)
            R.func_ret_value(x)
        return builder.get()

    def __str__(self):
        return self.module("n", "m").script()

    def axis(self, x):
        return self.random.randrange(x.ty.ndim)

    def number(self, x):
        """A size that may be negative."""
        a = to_size(x.ty.shape[self.axis(x)])
        b = to_size(self.y.ty.shape[self.axis(self.y)])
        return self.pick(
            [a, b, a - 1, a - 2, 3 - a, -b, a - b, a // 2, (a - 4) // -3, a % 3, minimum(a, b), maximum(a, b)]
        )

    def bound(self, x):
        return self.pick([self.number(x), self.pick(BOUNDS), self.pick(BOUNDS)])

    def matrix(self, x):
        return x if x.ty.ndim == 2 else R.nn.batch_flatten(x)

    def sliced(self, x, axis):
        return R.strided_slice(x, [axis], [self.bound(x)], [self.bound(x)], [self.pick(STEPS)])

    def step_slice(self, x):
        return self.sliced(x, self.axis(x))

    def step_inbound(self, x):
        axis = self.axis(x)
        last = to_size(x.ty.shape[axis]) - 1
        start, end = (minimum(maximum(self.number(x), -last), last) for _ in range(2))
        self.assumes_inbound = True
        return R.strided_slice(x, [axis], [start], [end], [self.pick(STEPS)], True)

    def step_concat(self, x):
        axis = self.axis(x)
        return R.concat([x, self.sliced(x, axis), self.sliced(x, axis)], axis)

    def step_split(self, x):
        cuts = self.pick([2, 3, [self.number(x)], [1, self.number(x)]])
        return R.split(x, cuts, self.axis(x))[self.pick([0, 1])]

    def step_pad(self, x):
        widths = [0] * (2 * x.ty.ndim)
        axis = self.axis(x)
        widths[2 * axis : 2 * axis + 2] = self.random.sample([self.number(x), self.pick([0, 1, 2, -1])], 2)
        return R.nn.pad(x, widths, self.pick(["constant", "reflect", "replicate", "circular"]), 3.0)

    def step_reshape(self, x):
        return R.reshape(x, self.pick([[-1], [-1, 2], list(x.ty.shape)[::-1]]), True)

    def step_squeeze(self, x):
        wider = R.expand_dims(R.sum(x, self.axis(x), True), 0)
        return R.reshape(R.cumsum(R.squeeze(R.stack([wider, wider], -1)), 0), [-1])

    def step_flip(self, x):
        return R.permute_dims(R.flip(x, self.axis(x)))

    def step_tile(self, x):
        return R.repeat(R.tile(x, [self.number(x)]), self.pick([1, 2]), self.axis(x))

    def step_broadcast(self, x):
        total = x + self.pick([self.y, R.permute_dims(self.y), R.sum(self.y, 0)])
        return self.pick([total, R.ones(total.ty.shape, "float32")])

    def step_reduce(self, x):
        reduced = self.pick([R.sum, R.max, R.min, R.mean, R.variance])(x, self.axis(x), True)
        return self.pick([reduced, x - reduced])

    def step_position(self, x):
        return self.pick([R.argmax, R.argmin])(x, self.axis(x), True).astype("float32")

    def step_along(self, x):
        return self.pick([R.cumsum, R.nn.softmax, R.nn.log_softmax])(x, self.axis(x))

    def step_matmul(self, x):
        x = self.matrix(x)
        return self.pick([R.matmul(R.permute_dims(x), x), R.einsum([x, x], "ij,kj->ik")])

    def step_triangle(self, x):
        x = self.matrix(x)
        return self.pick([R.tril, R.triu])(x, self.number(x)) + R.eye(*x.ty.shape, 1)

    def step_take(self, x):
        indices = R.arange(self.number(x), self.number(x), self.pick(STEPS))
        return R.take(x, indices, self.axis(x), self.pick(["fast", "wrap", "clip"]))

    def step_resize(self, x):
        shape = list(x.ty.shape)
        shape[self.axis(x)] = self.pick([self.number(x), self.number(x), 1, 3])
        method = self.pick(["nearest_neighbor", "linear", "cubic"])
        return R.image.resize(x, shape, None, method, self.pick(COORDINATES), self.pick(ROUNDINGS))

    def step_pool(self, x):
        rows = R.expand_dims(self.matrix(x), 1)
        width = self.pick([1, 2, 3])
        pool = self.pick([R.nn.max_pool1d, R.nn.avg_pool1d, R.nn.adaptive_avg_pool1d])
        if pool is R.nn.adaptive_avg_pool1d:
            return R.squeeze(pool(rows, width), 1)
        padding = self.random.randrange(width)
        return R.squeeze(pool(rows, width, self.pick([1, 2]), padding, ceil_mode=self.pick([True, False])), 1)
