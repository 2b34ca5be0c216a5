"""Random programs of a few stages on int32, so that every right schedule gives exactly the same results."""

import random
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Size:
    """A number, or `n` plus one."""

    constant: int
    symbolic: bool = False

    def __add__(self, more):
        return Size(self.constant + more, self.symbolic)

    def __str__(self):
        return str(self.constant) if not self.symbolic else f"(n + {self.constant})" if self.constant else "n"


@dataclass
class Buffer:
    name: str
    shape: list
    temporary: bool = False

    def __getitem__(self, indices):
        return f"{self.name}[{', '.join(indices) or '()'}]"


@dataclass
class Stage:
    """`axes` has a name, a kind, an extent and the arguments of `range` for each."""

    name: str
    axes: list
    body: list
    init: list = field(default_factory=list)
    where: str = ""

    def lines(self, shared=0):
        loops = [f"for {name[1:]} in range({bounds}):" for name, _, _, bounds in self.axes]
        block = [f"{name} = T.axis.{kind}({extent}, {name[1:]})" for name, kind, extent, _ in self.axes]
        block += [f"T.where({self.where})"] * bool(self.where)
        views = [line for line in self.body if "match_buffer" in line]
        block += views + ["with T.init():"] * bool(self.init) + [f"    {line}" for line in self.init]
        lines = [
            "    " * depth + text for depth, text in enumerate([*loops, f'with T.sblock("{self.name}"):'])
        ]
        block += [line for line in self.body if line not in views]
        return lines[shared:] + ["    " * len(lines) + line for line in block]


def _axes(shape, names="ijh", kind="spatial"):
    return [(f"v{name}", kind, str(size), str(size)) for name, size in zip(names, shape)]


def _indices(shape):
    return [f"v{name}" for name, _ in zip("ijh", shape)]


class Program:
    """With `regular`, every block is labelled truly and writes all of a buffer of its own."""

    def __init__(self, seed, regular=False, most=4):
        self.random, self.buffers, self.stages = random.Random(seed), [], []
        self.regular, self.symbolic = regular, self.random.random() < 0.25
        self.wide = self.symbolic or self.random.random() < 0.3
        self.fresh([self.size() for _ in range(self.random.choice([1, 2, 2, 2, 3]))])
        kinds = REGULAR if regular or self.random.random() < 0.4 else REGULAR + IRREGULAR * 2
        for _ in range(min(self.random.choice([1, 2, 2, 3, 3, 4]), most)):
            source = self.random.choice(self.buffers + self.buffers[-1:] * 6)
            self.stages.append(self.random.choice(kinds)(self, source) or elementwise(self, source))
        self.shares = [not regular and self.random.random() < 0.15 for _ in self.stages]

    def size(self):
        if (
            self.symbolic
            and not any(size.symbolic for b in self.buffers for size in b.shape)
            and self.random.random() < 0.7
        ):
            return Size(self.random.choice([0, 0, 2]), True)
        return Size(self.random.choice([1, 3, 4, 4, 6, 7, 8, 8, 12]))

    def fresh(self, shape, temporary=False):
        self.buffers.append(Buffer("ABCDEFGHJKLMPQRSUVW"[len(self.buffers)], list(shape), temporary))
        return self.buffers[-1]

    def result(self, shape):
        return self.fresh(shape, self.random.random() < 0.85)

    def operand(self, shape):
        """An earlier buffer of this shape, or a new input."""
        alike = [buffer for buffer in self.buffers if buffer.shape == shape]
        return self.random.choice(alike) if alike and self.random.random() < 0.6 else self.fresh(shape)

    def stage(self, axes, *body, **options):
        return Stage(f"s{len(self.stages)}", axes, list(body), **options)

    def text(self):
        lines, previous = [], None
        for stage, shares in zip(self.stages, self.shares):
            lines += stage.lines(
                int(
                    shares
                    and previous == stage.axes[:1] != []
                    and not any(b.temporary for b in self.buffers if self._read_in_shared(b, stage))
                )
            )
            previous = stage.axes[:1]
        read = "\n".join(
            line.partition("=")[2] for stage in self.stages for line in stage.body if line.count("[") > 0
        )
        head, names = ["n = T.int64()"] * any(s.symbolic for b in self.buffers for s in b.shape), []
        for number, buffer in enumerate(self.buffers):
            extents = "".join(
                f"{f'T.int64({s})' if self.wide and not s.symbolic else s}, " for s in buffer.shape
            )
            users = [s for s in self.stages if any(f"{buffer.name}[" in line for line in s.body)]
            if (
                buffer.temporary
                and len(users) > 1
                and f"{buffer.name}[" in read
                and number < len(self.buffers) - 1
            ):
                head.append(f'{buffer.name} = T.sblock_alloc_buffer(({extents}), "int32")')
            else:
                head.insert(
                    len(names) + (head[:1] == ["n = T.int64()"]),
                    f'{buffer.name} = T.match_buffer(p{buffer.name}, ({extents}), "int32")',
                )
                names.append(f"p{buffer.name}: T.handle")
        return "\n".join(
            [
                "@T.prim_func(s_tir=True)",
                f"def main({', '.join(names)}):",
                *(f"    {line}" for line in head + lines),
                "",
            ]
        )

    def _read_in_shared(self, buffer, stage):
        """In a shared loop, a temporary of the stage before would be read before all of it is written."""
        uses = [
            line
            for line in stage.body
            if f"{buffer.name}[" in line.partition("=")[2]
            and (not line.startswith(buffer.name) or " - 1 - " in line)
        ]
        return (
            any(line.count(f"{buffer.name}[") != line.count(buffer[_indices(buffer.shape)]) for line in uses)
            or bool(uses)
            and stage.axes[0][1] != "spatial"
        )


def elementwise(p, x):
    at, other = _indices(x.shape), p.operand(x.shape[p.random.randint(0, len(x.shape)) :])
    term = other[at[len(at) - len(other.shape) :]]
    value = p.random.choice(
        [
            f"{x[at]} + {term}",
            f"{x[at]} * {term}",
            f"T.max({x[at]} - {term}, 1)",
            f"{x[at]} * {x[at]} + {term}",
        ]
    )
    return p.stage(_axes(x.shape), f"{p.result(x.shape)[at]} = {value}")


def transpose(p, x):
    at = _indices(x.shape)
    return p.stage(_axes(x.shape[::-1]), f"{p.result(x.shape[::-1])[at]} = {x[at[::-1]]} + 1")


def _along(p, x, least=0):
    """An axis of `x` with at least that constant in its size, and a function that changes an entry there."""
    options = [axis for axis, size in enumerate(x.shape) if size.constant >= least + (not size.symbolic)]
    axis = p.random.choice(options) if options else None
    return axis, lambda items, new: [new if n == axis else item for n, item in enumerate(items)]


def stencil(p, x):
    (axis, put), at = _along(p, x, 2), _indices(x.shape)
    if axis is None:
        return None
    shape = put(x.shape, x.shape[axis] + -2)
    if p.random.random() < 0.5:
        return p.stage(_axes(shape), f"{p.result(shape)[at]} = {x[at]} - {x[put(at, f'{at[axis]} + 2')]}")
    y = p.result(shape)[at]
    steps = _axes([3], "k", "reduce")
    return p.stage(_axes(shape) + steps, f"{y} = {y} + {x[put(at, f'{at[axis]} + vk')]}", init=[f"{y} = 0"])


def resample(p, x):
    (axis, put), at = _along(p, x), _indices(x.shape)
    if axis is None:
        return None
    size, v = x.shape[axis], at[axis]
    options = [(size, f"{size} - 1 - {v}"), (size, f"({v} + 1) % {size}")]
    if not size.symbolic:
        options += [(Size(size.constant * 2), f"{v} // 2")] * 2 + [
            (Size((size.constant + 1) // 2), f"{v} * 2")
        ]
    size, index = p.random.choice(options)
    return p.stage(_axes(put(x.shape, size)), f"{p.result(put(x.shape, size))[at]} = {x[put(at, index)]} + 2")


def flatten(p, x):
    if len(x.shape) != 2 or any(size.symbolic for size in x.shape):
        return None
    shape, width = [Size(x.shape[0].constant * x.shape[1].constant)], x.shape[1]
    return p.stage(_axes(shape), f"{p.result(shape)[['vi']]} = {x[[f'vi // {width}', f'vi % {width}']]}")


def pad(p, x):
    (axis, put), at = _along(p, x), _indices(x.shape)
    if axis is None:
        return None
    shape, v = put(x.shape, x.shape[axis] + 3), at[axis]
    value = f"T.if_then_else(1 <= {v} and {v} < {x.shape[axis]} + 1, {x[put(at, f'{v} - 1')]}, 5)"
    return p.stage(_axes(shape), f"{p.result(shape)[at]} = {value}")


def _reduction(p, x, kind="reduce"):
    """The axes, the element of `x` and that of the result."""
    steps = p.random.sample(range(len(x.shape)), p.random.randint(1, min(len(x.shape), 2)))
    kept = [size for axis, size in enumerate(x.shape) if axis not in steps]
    spatial, reducing = iter(_indices(kept)), iter(["vk", "vr"])
    at = [next(reducing if axis in steps else spatial) for axis in range(len(x.shape))]
    return _axes(kept) + _axes([x.shape[axis] for axis in sorted(steps)], "kr", kind), x[at], kept


def reduce(p, x):
    if not x.shape:
        return None
    axes, term, kept = _reduction(p, x)
    y = p.result(kept)[_indices(kept)]
    update, seed = p.random.choice(
        [(f"{y} + {term}", 0)] * 3
        + [(f"T.max({y}, {term})", -9), (f"{y} * {term}", 1), (f"T.min({y}, {term})", 99)]
    )
    return p.stage(axes, f"{y} = {update}", init=[f"{y} = {seed}"])


def matmul(p, x):
    if len(x.shape) != 2:
        return None
    w = p.fresh([Size(p.random.choice([3, 4, 8])), x.shape[1]])
    shape = [x.shape[0], w.shape[0]]
    y = p.result(shape)[["vi", "vj"]]
    axes = _axes(shape) + _axes(x.shape[1:], "k", "reduce")
    return p.stage(axes, f"{y} = {y} + {x[['vi', 'vk']]} * {w[['vj', 'vk']]}", init=[f"{y} = 0"])


def argmax(p, x):
    if not x.shape:
        return None
    axes, term, kept = _reduction(p, x)
    place, best = (p.fresh(kept)[_indices(kept)] for _ in "iv")
    keep = f"{best} {p.random.choice(['>=', '>'])} {term}"
    body = [
        f'a: T.let[T.int32] = T.Select({keep}, {place}, T.Cast("int32", vk))',
        f"b: T.let[T.int32] = T.Select({keep}, {best}, {term})",
    ]
    return p.stage(axes, *body, f"{place} = a", f"{best} = b", init=[f"{place} = -1", f"{best} = -9"])


def gather(p, x):
    (axis, put), at = _along(p, x), _indices(x.shape)
    if axis is None:
        return None
    index = f"{p.fresh([x.shape[axis]])[[at[axis]]]} % {x.shape[axis]}"
    return p.stage(_axes(x.shape), f"{p.result(x.shape)[at]} = {x[put(at, index)]}")


def rows(p, x):
    """A block for each row, with views and a loop, a block or a call inside."""
    if len(x.shape) != 2 or x.shape[1].symbolic:
        return None
    y, width = p.result(x.shape), x.shape[1]
    views = [
        f'{v} = T.match_buffer({b.name}[vi, 0:{width}], ({width},), "int32", offset_factor=1)'
        for v, b in (("X", x), ("Y", y))
    ]
    inner = [
        f"for j in range({width}):",
        f'    with T.sblock("s{len(p.stages)}_inner"):',
        f"        vj = T.axis.spatial({width}, j)",
    ]
    body = p.random.choice([[inner[0], "    Y[j] = X[j] * 3"], [*inner, "        Y[vj] = X[vj] * 3"]])
    if not p.regular and p.random.random() < 0.4:
        body = [
            f'T.call_extern("int32", "memcpy", Y.access_ptr("w"), X.access_ptr("r"), T.int64({width.constant * 4}))'
        ]
    return p.stage(_axes(x.shape[:1]), *views, *body)


def in_place(p, x):
    at, other = _indices(x.shape), p.operand(x.shape)
    return p.stage(_axes(x.shape), f"{x[at]} = {p.random.choice([f'{x[at]} * 2 + ', ''])}{other[at]}")


def scan(p, x):
    """Its axes are all labelled spatial, though each element needs another of the same buffer."""
    (axis, put), at = _along(p, x, 1), _indices(x.shape)
    if axis is None:
        return None
    axes, size, ahead = _axes(x.shape), x.shape[axis], p.random.random() < 0.4
    axes[axis] = (*axes[axis][:3], str(size + -1) if ahead else f"1, {size}")
    other = put(at, f"{at[axis]} {'+' if ahead else '-'} 1")
    if len(at) > 1 and p.random.random() < 0.5:
        other[axis - 1] = f"{x.shape[axis - 1]} - 1 - {at[axis - 1]}"
    return p.stage(axes, f"{x[at]} = {x[at]} + {x[other]}")


def mislabelled(p, x):
    """A reduction that is not regroupable, has no init, or calls its steps spatial."""
    if not x.shape:
        return None
    axes, term, kept = _reduction(p, x, p.random.choice(["reduce", "reduce", "spatial"]))
    y = p.fresh(kept)[_indices(kept)]
    update = p.random.choice([f"{y} * 3 + {term}", f"{y} + {term}", f"{term} - {y}", term])
    if p.random.random() < 0.3:
        axes[0] = (axes[0][0], "reduce", *axes[0][2:])
    return p.stage(axes, f"{y} = {update}", init=[f"{y} = 2"] * (p.random.random() < 0.6))


def partial(p, x):
    """It writes some of a parameter: by a predicate, by the bounds of a loop, or along a diagonal."""
    if not x.shape:
        return None
    axes, at, where = _axes(x.shape), _indices(x.shape), ""
    y, size, how = p.fresh(x.shape), x.shape[0], p.random.randrange(7)
    if how == 0:
        where = p.random.choice(["i % 2 == 0", "i < 2", f"i + {at[-1][1:]} > 2"])
    elif how < 5:
        axes[0] = (*axes[0][:3], [f"1, {size}", f"0, {size}, 2", "0", f"{size} - 1"][how - 1])
    elif len(at) > 1 and how == 5:
        axes[1] = (*axes[1][:3], f"T.min(i + 1, {x.shape[1]})")
    else:
        y.shape = [size, size]
        return p.stage(axes, f"{y[['vi', 'vi']]} = {x[at]}")
    if p.random.random() < 0.3:
        y.shape = x.shape[1:]
        axes[0] = (axes[0][0], "reduce", *axes[0][2:])
        return p.stage(axes, f"{y[at[1:]]} = {y[at[1:]]} + {x[at]}", init=[f"{y[at[1:]]} = 0"], where=where)
    return p.stage(axes, f"{y[at]} = {x[at]} + 3", where=where)


def scatter(p, x):
    if len(x.shape) != 1:
        return None
    y = p.fresh([Size(4)])[[f"{x[['vi']]} % 4"]]
    return p.stage(_axes(x.shape), f"{y} = {y} * 2 + 1")


REGULAR = (
    [elementwise] * 4
    + [stencil] * 4
    + [reduce, matmul] * 3
    + [transpose, resample, resample, flatten, pad, pad, argmax, gather, rows]
)
IRREGULAR = [in_place, in_place, scan, scan, mislabelled, mislabelled, partial, partial, partial, scatter]
