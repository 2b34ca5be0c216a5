"""Seeded random loop nests in TVMScript, and their comparison with the reference executor.

With test/fuzz on the path, `python random_programs.py FIRST LAST [TARGET]` runs a range of seeds, and prints the programs that fail.
"""

import random
import sys
import traceback
import warnings
from functools import partial
from itertools import pairwise

import numpy as np
from optional import RandomPipeline
from support import parse

import xtir
from xtir.dialects.executor.samples import copies
from xtir.dialects.kernels.function import verify_op
from xtir.dialects.kernels.rewriting import paused_gc
from xtir.dialects.support import dtypes
from xtir.passes.pipeline import LowerSTir

KINDS = ["serial", "serial", "parallel", "vectorized", "vectorized", "unroll"]
SIZE = 80


class Program:
    """Values stay whole numbers and are never multiplied as floats, so any regrouping gives the same bits."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = self.pick(*dtypes.DTYPES, "float32", "int32")
        self.lines, self.names = [], 0
        self.temporaries = self.pick([], ["U"], ["U", "V"])
        for name in self.temporaries:
            if self.chance(0.5):
                self.emit(1, f"for z in range({SIZE}):")
                self.emit(2, f"{name}[z] = A[z]")
        # Without a bound on n, most accesses need a check, and a check keeps a loop scalar.
        if bounded := self.chance(0.8):
            self.emit(1, "if 0 <= n and n <= 12:")
        self.own_element = self.pick(0.4, 0.9, 1)
        for _ in range(self.pick(1, 1, 2)):
            self.loop(1 + bounded, [])

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def index(self, loops):
        i, j = self.pick(loops[-1], *loops), self.pick(*loops)
        simple = [i, i, loops[-1], f"{i} + {self.pick(1, 2, 17)}", f"{j} * 4 + {i}"]
        return self.pick(
            *simple, *simple, f"{i} * {self.pick(2, 3, 4)}", f"{SIZE - 1} - {i}", f"{i} + {j}", "3", f"{i} + n",
            f"({i} * 7 + {j}) % {self.pick(5, 16, SIZE)}", f"({i} + {j}) // {self.pick(2, 3)}", f"G[{i}]",
            f"T.min({i} + 1, 9)", f"T.max({i} - 2, 0)", f"{i} % (n + 1)", f"({i} - 5) // 2 + 3", f"{i} // n",
            f"T.int64(G[{i}]) % {SIZE}",
        )  # fmt: skip

    def place(self, loops, written):
        name = self.pick(*(["B", "B", "M"] if written else ["A", "A", "A", "N", "B", "M"]), *self.temporaries)
        if name in "MN":
            return f"{name}[{self.pick(*loops)}, {self.pick(*loops, self.index(loops))}]"
        return f"{name}[{self.index(loops)}]"

    def condition(self, loops):
        i, j = self.pick(loops[-1], *loops), self.pick(*loops)
        simple = self.pick(
            f"{j} * 4 + {i} < {self.pick(7, 18, 'n')}", f"{i} >= {self.pick(1, 3, 'n', j)}", f"{i} % 2 == 0",
            f"{i} + {j} != 4", f"{i} == 0", f"{i} < n", f"{j} * 8 + {i} >= 3", f"G[{i}] > 20", "n > 4",
        )  # fmt: skip
        return f"({simple} {self.pick('and', 'or')} {self.condition(loops)})" if self.chance(0.25) else simple

    def value(self, loops, depth=2):
        if not depth or self.chance(0.3):
            constant = f"T.{self.dtype}(1)"
            return self.pick(
                *[self.place(loops, False)] * 4, constant, f'T.Cast("{self.dtype}", {loops[-1]})'
            )
        a, b = self.value(loops, depth - 1), self.value(loops, depth - 1)
        choice = f"{self.pick('T.if_then_else', 'T.Select')}({self.condition(loops)}, {a}, {b})"
        return self.pick(choice, f"T.if_then_else({a} < {b}, {b}, {a})", *[self.combine(a, b)] * 3)

    def combine(self, a, b):
        if self.dtype == "bool":
            return f"({a} {self.pick('&', '|', '^')} {b})"
        return self.pick(f"({a} + {b})", f"({a} - {b})", f"T.max({a}, {b})", f"T.min({a}, {b})")

    def loop(self, depth, loops):
        name, kind = self.fresh("i"), self.pick(*KINDS)
        outer = self.pick(*loops, "n")
        stop = self.pick(0, 1, 2, 3, 4, 4, 4, 5, 8, 8, *[13, 16] * (len(loops) < 2), "n", "n - 3", outer)
        start, step = self.pick(0, 0, 0, 0, 1, 2, outer), self.pick(1, 1, 1, 1, 2, 3)
        if loops and self.chance(0.15):
            self.tiles(depth, loops[0])
            return
        if not loops and self.chance(0.05):
            self.emit(depth, f"for {name} in T.vectorized({self.pick(33, 70, SIZE)}):")
            self.emit(depth + 1, f"B[{name}] = {self.combine(f'A[{SIZE - 1} - {name}]', f'A[{name} // 2]')}")
            return
        if self.chance(0.1):
            self.emit(depth, f'for {name} in T.serial({start}, {stop}, annotations={{"vector_reduce": 1}}):')
            inner, place = [*loops, name], f"B[{self.pick(*loops, 5)}]"
            if guarded := self.chance(0.4):
                self.emit(depth + 1, f"if {self.condition(inner)}:")
            term = self.pick(f"A[{self.index(inner)}]", self.place(inner, False))
            update = self.combine(place, term)
            if self.dtype in ("float16", "bfloat16", "float32", "float64"):  # sums would round differently
                update = f"T.max({place}, {term})"
            self.emit(depth + 1 + guarded, f"{place} = {update}")
            return
        self.emit(depth, f"for {name} in T.{kind}({start}, {stop}, step={step}):")
        self.body(depth + 1, [*loops, name])

    def tiles(self, depth, outer):
        """A square tile with ragged edges, which reads across rows."""
        i, j, size = self.fresh("i"), self.fresh("i"), self.pick(4, 4, 8)
        self.emit(depth, f"for {i} in T.{self.pick('serial', 'unroll')}({size}):")
        self.emit(depth + 1, f"for {j} in T.vectorized({size}):")
        self.emit(depth + 2, "with T.sblock():")
        self.emit(depth + 3, f"T.where({self.condition([outer, i, j])})")
        value = self.combine(f"N[{j}, {outer} * 4 + {i}]", self.value([outer, i, j], 1))
        self.emit(depth + 3, f"O[{outer}, {i}, {j}] = {value}")

    def body(self, depth, loops):
        for _ in range(self.pick(1, 1, 1, 2, 2, 3) if len(self.lines) < 12 else 1):
            self.statement(depth, loops)

    def statement(self, depth, loops):
        draw = self.random.random() if depth < 7 else 1
        if draw < 0.4 and len(loops) < 3:
            self.loop(depth, loops)
        elif 0.4 <= draw < 0.55:
            self.emit(depth, f"if {self.condition(loops)}:")
            self.body(depth + 1, loops)
            if self.chance(0.3):
                self.emit(depth, "else:")
                self.body(depth + 1, loops)
        elif 0.55 <= draw < 0.65 and self.temporaries:
            self.window(depth, loops)
        else:
            place = self.place(loops, True)
            if self.chance(self.own_element):  # an element of its own, so that the loops keep their kinds
                place = f"O[{', '.join([*loops, '0', '0'][:3])}]"
            value = self.value(loops)
            self.emit(depth, f"{place} = {self.combine(place, value) if self.chance(0.3) else value}")

    def window(self, depth, loops):
        """Fill a stretch of a temporary, and read it back."""
        name, first, i = self.pick(*self.temporaries), self.pick("0", self.index(loops)), self.fresh("w")
        count = self.pick(2, 4, 5, "n")
        self.emit(depth, f"for {i} in T.{self.pick(*KINDS)}({count}):")
        self.emit(depth + 1, f"{name}[{first} + {i}] = {self.value([*loops, i], 1)}")
        place = f"O[{', '.join([*loops, '0', '0'][:3])}]"
        self.emit(depth, f"for {i} in range({count}):")
        self.emit(depth + 1, f"{place} = {self.combine(place, f'{name}[{first} + {count} - 1 - {i}]')}")

    def text(self, fills=()):
        """With `fills`, the temporaries start with those values."""
        shapes = {"A": (SIZE,), "B": (SIZE,), "M": (16, SIZE), "N": (16, SIZE), "O": (16, 16, 16)}
        buffers = ", ".join(f'{name}: T.Buffer({shape}, "{self.dtype}")' for name, shape in shapes.items())
        lines = ["@T.prim_func", f'def main({buffers}, G: T.Buffer(({SIZE},), "int32"), n: T.int64):']
        for name in self.temporaries:
            lines.append(f'    {name} = T.alloc_buffer(({SIZE},), "{self.dtype}")')
        for name, fill in zip(self.temporaries, fills):
            lines += [f"    for z in range({SIZE}):", f"        {name}[z] = T.{self.dtype}({fill})"]
        return "\n".join(lines + self.lines)

    def arguments(self, n):
        draw = np.random.default_rng(n).integers
        shapes = (SIZE, SIZE, (16, SIZE), (16, SIZE), (16, 16, 16))
        arrays = [draw(0, 2 if self.dtype == "bool" else 50, shape) for shape in shapes]
        type = dtypes.named(self.dtype).numpy
        return [*(array.astype(type) for array in arrays), draw(0, 40, SIZE).astype("int32"), n]


def outcome(run, arguments):
    """The arrays after a run, or None if an index was out of bounds."""
    arguments = copies(arguments)
    try:
        run(*arguments)
    except xtir.BoundsError:
        return None
    return [array.astype(np.float64) if array.dtype.kind in "fV" else array for array in arguments[:5]]


def same(first, second):
    if first is None or second is None:
        return first is second
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second))


def reads_unwritten(program, arguments):
    """Whether the results depend on what the temporaries hold at the start."""
    fills = (0, 1) if program.dtype == "bool" else (*dtypes.named(program.dtype).limits, 0, 1, 100)
    if "int" in program.dtype:  # small negative numbers
        fills += tuple(map(dtypes.named(program.dtype).wrap, (-20, -100)))
    fills += ('"nan"',) * ("float" in program.dtype)
    funcs = (parse(program.text(pair)) for fill in fills for pair in ((fill, fill), (fill, 0), (0, fill)))
    outcomes = (outcome(partial(xtir.execute, func), arguments) for func in funcs)
    return not all(same(*pair) for pair in pairwise(outcomes))


def check(seed, target="llvm"):
    """Compare one program at three sizes. An odd seed gets random optional passes."""
    program = Program(seed)
    pipeline = RandomPipeline(seed) if seed % 2 else LowerSTir()
    with warnings.catch_warnings(), paused_gc():
        warnings.simplefilter("ignore", xtir.XtirWarning)
        func = parse(program.text())
        lowered = pipeline(xtir.IRModule({"main": func}))["main"].op
        verify_op(lowered)
        kernel = xtir.compile(lowered, target, tir_pipeline=xtir.transform.Sequential())["main"]
    for n in (0, 5, 11):
        arguments = program.arguments(n)
        expected, found = outcome(partial(xtir.execute, func), arguments), outcome(kernel, arguments)
        assert same(expected, found) or reads_unwritten(program, arguments), f"the results differ at n = {n}"


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        print(f"seed {seed}", end="\r", file=sys.stderr)  # in case the process dies
        try:
            check(seed, *sys.argv[3:])
        except Exception:
            print(f"seed {seed}\n{Program(seed).text()}\n{traceback.format_exc(-2)[-900:]}", flush=True)
