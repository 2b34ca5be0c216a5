"""Random steps, as Python source in which `b(2)` is the third block and `l(2, 0)` its outermost loop.

They mean the same to xtir's `Schedule` and to TVM's.
"""

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.kernels.rewriting import find
from xtir.schedule.core.lookups import loops_around

INTRINSICS = {
    "fuzz_dot": ("A: T.Buffer((2,), 'int32'), B: T.Buffer((2,), 'int32'), C: T.Buffer((), 'int32')", "R", "C[()] = C[()] + A[v] * B[v]", "C[()] = C[()] + A[1] * B[1] + A[0] * B[0]"),
    "fuzz_sum": ("A: T.Buffer((2,), 'int32'), C: T.Buffer((), 'int32')", "R", "C[()] = C[()] + A[v]", "C[()] = A[1] + A[0] + C[()]"),
    "fuzz_add": ("A: T.Buffer((2,), 'int32'), B: T.Buffer((2,), 'int32'), C: T.Buffer((2,), 'int32')", "S", "C[v] = A[v] + B[v]", "C[0:2] = A[0:2] + B[0:2]"),
    "fuzz_copy": ("A: T.Buffer((2,), 'int32'), C: T.Buffer((2,), 'int32')", "S", "C[v] = A[v]", "T.call_extern('int32', 'memcpy', C.access_ptr('w'), A.access_ptr('r'), T.int64(8))"),
}  # fmt: skip


def intrinsic_texts(name):
    parameters, kind, described, implemented = INTRINSICS[name]
    head = f"@T.prim_func(s_tir=True)\ndef main({parameters}):\n"
    block = f"  for i in range(2):\n    with T.sblock('b'):\n      v = T.axis.remap('{kind}', [i])\n      {described}\n"
    return head + block, f"{head}  {implemented}\n"


def namespace(sch):
    def blocks(scope):
        return [found for child in sch.get_child_blocks(scope) for found in (child, *blocks(child))]

    def block(number):
        return blocks(sch.get_sblock("root"))[number]

    return {"s": sch, "b": block, "l": lambda number, depth: sch.get_loops(block(number))[depth]}


def index_map(random, rank, injective=True):
    names = [f"i{n}" for n in range(rank)]
    parts = list(names)
    for _ in range(random.randint(1, 2) if rank else 0):
        at, how, factor = random.randrange(len(parts)), random.randrange(8), random.choice([2, 3, 4])
        if how < 3:
            parts[at : at + 1] = [f"({parts[at]}) // {factor}", f"({parts[at]}) % {factor}"]
        elif how < 6:
            random.shuffle(parts)
        elif how == 6 and at:
            parts[at - 1 : at + 1] = [f"({parts[at - 1]}) * {random.choice([4, 8, 12])} + {parts[at]}"]
        else:
            parts[at] = random.choice([f"{parts[at]} + 1", f"({parts[at]}) // 2"])
    return f"lambda {', '.join(names)}: [{', '.join(parts)}]"


def draw(random, func, kind):
    """One or more steps that belong together. `kind`, from 0 to 1, picks the primitives."""
    blocks, choice = find(func.op, stir.BlockOp), random.choice
    if not blocks:
        return []
    n = random.randrange(len(blocks))
    block, b, depth = blocks[n], f"b({n})", len(loops_around(blocks[n]))
    before, after = max(n - choice([1, 1, 2]), 0), min(n + choice([1, 1, 2]), len(blocks) - 1)

    def loop(number=n):
        return f"l({number}, {random.randrange(max(len(loops_around(blocks[number])), 1))})"

    def buffer(access):
        found = stir.block_buffers(block, f"{access}s")
        number = random.randrange(max(len(found), 1))
        return number, len(buffers.shape_of(found[number])) if found else 1

    def cache_map(access):
        number, found = buffer(access)[0], stir.block_buffers(block, f"{access}s")
        exprs = [
            e for op in find(block, tirx.AccessOp) if found and op.buffer is found[number] for e in op.exprs
        ]
        used = [f"i{k}" for k, axis in enumerate(block.axes) if any(axis.var in e.vars for e in exprs)]
        random.shuffle(used)
        used[:1] = choice([used[:1], [f"{i} {sign} 2" for i in used[:1] for sign in ("//", "%")]])
        return f"{number}, 'local', lambda {', '.join(f'i{k}' for k in range(len(block.axes)))}: [{', '.join(used)}]"

    def layout():
        access = choice(["read", "write"])
        number, rank = buffer(access)
        return f"s.transform_layout({b}, ('{access}', {number}), {index_map(random, rank)}{choice(['', ', pad_value=0'])})"

    first, factor = random.randrange(max(depth - 1, 1)), choice([2, 2, 3, 4, 4, 5])
    scope, read = choice(["local", "global", "global", "shared"]), buffer("read")[0]
    split = f"s.split({loop()}, {choice([[None, factor]] * 4 + [[factor, None], [None, 2, 2], [1, None]])})"
    order = random.sample(range(depth), random.randint(min(depth, 2), depth))
    options = [
        *[[split]] * 5,
        *[[f"s.fuse(l({n}, {first}), l({n}, {first + 1}))"]] * 2,
        *[[f"s.reorder({', '.join(f'l({n}, {k})' for k in order)})"]] * 4,
        *[[f"s.merge(l({before}, {k}), l({n}, {k}))"] for k in (0, first)],
        [f"s.loop_partition({loop()}, {choice([[2, None], [1, 2, None], [None, 1], [3]])})"],
        [f"s.add_unit_loop({choice([b, loop()])})"],
        [f"s.reorder_block_iter_var({b}, {random.sample(range(len(block.axes)), len(block.axes))})"],
        *[[f"s.{kind}({loop()})"] for kind in ("parallel", "parallel", "vectorize", "vectorize", "unroll")],
        [f"s.bind({loop()}, '{choice(['blockIdx.x', 'threadIdx.x', 'vthread.x'])}')"],
        *[[f"s.cache_read({b}, {read}, '{scope}'{choice(['', f', [{b}]'])})"]] * 2,
        *[[f"s.cache_write({b}, 0, '{scope}'{choice(['', '', f', [b({after})]'])})"]] * 2,
        [f"s.reindex({b}, ('read', {read}))"], [f"s.reindex({b}, ('write', 0))"],
        [f"s.reindex_cache_read({b}, {cache_map('read')})"], [f"s.reindex_cache_write({b}, {cache_map('write')})"],
        *[[f"s.cache_inplace({b}, {read}, '{scope}')"], [f"s.cache_index({b}, 'global')"]] * 2,
        [f"s.read_at({loop()}, {b}, {read}, '{scope}')"], [f"s.write_at({loop()}, {b}, 0, '{scope}')"],
        *[[f"s.compute_at({b}, {loop(after)}{choice(['', ', True', ', False, -2'])})"]] * 7,
        *[[f"s.reverse_compute_at({b}, {loop(before)}{choice(['', ', True'])})"]] * 7,
        *[[f"s.split(l({after}, 0), [None, {factor}])", f"s.compute_at({b}, l({after}, {k}))", f"s.rolling_buffer(b({after - 1}), 0)"] for k in (0, 0, 1, 2)],
        [f"s.rolling_buffer({b}, 0)"],
        *[[f"s.compute_inline({b})"], [f"s.reverse_compute_inline({b})"]] * 3,
        *[[f"s.fuse_reduction_epilogue({b}, b({after}))"]] * 4,
        *[[f"s.decompose_reduction({b}, {loop()})"], [f"s.rfactor({choice([loop(), f'l({n}, -1)'])}, {choice([0, -1, 1])})"]] * 3,
        [f"s.storage_align({b}, 0, {choice([0, -2])}, 8, 1)"], [f"s.set_scope({b}, 0, '{scope}')"],
        *[[f"s.blockize({loop()})"]] * 2, [f"s.blockize([{b}, b({after})])"],
        *[[f"s.split(l({n}, -1), [None, 2])", f"s.tensorize(l({n}, -1), '{name}')"] for name in INTRINSICS],
        *[[layout()], [f"s.transform_block_layout({b}, {index_map(random, len(block.axes))})"]] * 2,
        *[[f"s.decompose_padding({b}, {loop()})"]] * 3,
        [f"s.pad_einsum({b}, {[choice([1, 2, 4, 5]) for _ in block.axes]})"],
        [f"s.annotate({(target := choice([b, loop()]))}, 'note', 1)", f"s.unannotate({target}, 'note')"][: choice([1, 2, 2])],
        [f"s.split({(tiled := loop())}, s.sample_perfect_tile({tiled}, {choice([2, 3])}))"],
        [f"s.split({tiled}, s.sample_partitioned_tile({tiled}, 3, 1, 2))"],
        [f"s.split({tiled}, [None, s.sample_categorical([1, 2], [0.5, 0.5]) * 2])", "s.enter_postproc()"],
        [f"s.compute_at({b}, s.sample_compute_location({b}))"],
    ]  # fmt: skip
    return options[int(kind * len(options))]
