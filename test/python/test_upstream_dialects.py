"""`linalg` in and `scf` out: both are checked against NumPy, the second on xDSL's own interpreter."""

import numpy as np
import pytest
from support import parse
from xdsl.dialects import arith, cf
from xdsl.dialects import memref as memrefs
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.interpreter import Interpreter, InterpreterFunctions, impl, register_impls
from xdsl.interpreters import register_implementations
from xdsl.interpreters.shaped_array import ShapedArray
from xdsl.interpreters.utils.ptr import TypedPtr

import xtir
from xtir.dialects.core.parsing import default_context
from xtir.passes.upstream.convert_linalg_to_stir import ConvertLinalgToSTir
from xtir.passes.upstream.convert_tirx_to_scf import ConvertTirxToSCF


def memref(shape):
    return f"memref<{shape}{'x' * bool(shape)}f32>"


def named(op, *shapes, rest=""):
    values, types = ", ".join(["%a", "%b"][: len(shapes) - 1]), ", ".join(map(memref, shapes[:-1]))
    return shapes, f"linalg.{op} ins({values} : {types}) outs(%c : {memref(shapes[-1])}) {rest}"


def generic(maps, kinds, body, *shapes):
    maps = ", ".join(f"affine_map<({', '.join('ijk'[: len(kinds)])}) -> ({m})>" for m in maps)
    kinds = ", ".join({"S": '"parallel"', "R": '"reduction"'}[kind] for kind in kinds)
    block = ", ".join(f"{name}: f32" for name in ["%x", "%y"][: len(shapes) - 1] + ["%z"])
    head = f"generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
    return named(head, *shapes, rest=f"{{ ^bb0({block}):\n{body}\nlinalg.yield %r : f32 }}")


def filled(case):
    shapes, text = case
    return (
        shapes,
        f"%k = arith.constant 2.0 : f32\nlinalg.fill ins(%k : f32) outs(%c : {memref(shapes[-1])})\n{text}",
    )


PRODUCT = "%p = arith.mulf %x, %y : f32\n%r = arith.addf %z, %p : f32"
CASES = {
    "matmul": (named("matmul", "5x7", "7x19", "5x19"), lambda a, b, c: c + a @ b),
    "filled": (filled(named("matmul", "5x7", "7x19", "5x19")), lambda a, b, c: 2 + a @ b),
    "dynamic": (filled(named("matmul", "?x?", "?x?", "?x?")), lambda a, b, c: 2 + a @ b),
    "add": (named("add", "6x?", "?x6", "?x?"), lambda a, b, c: a + b),
    "mul": (named("mul", "3x4", "3x4", "3x4"), lambda a, b, c: a * b),
    "transpose": (named("transpose", "2x3x4", "4x2x3", rest="permutation = [2, 0, 1]"), lambda a, c: a.transpose(2, 0, 1)),
    "broadcast": (named("broadcast", "3", "3x4", rest="dimensions = [1]"), lambda a, c: a[:, None] + 0 * c),
    "dot": (filled(generic(["i", "i", ""], "R", PRODUCT, "9", "9", "")), lambda a, b, c: 2 + a @ b),
    "window": (generic(["i + j", "j", "i"], "SR", PRODUCT, "9", "3", "7"), lambda a, b, c: c + np.correlate(a, b)),
    "maximum": (
        filled(generic(["i, j", "i"], "SR", "%r = arith.maxnumf %x, %z : f32", "4x6", "4")),
        lambda a, c: np.maximum(a.max(1), 2),
    ),
    "index": (
        generic(
            ["j, i", "i, j"],
            "SS",
            "%i = linalg.index 0 : index\n%n = arith.index_cast %i : index to i32\n"
            "%f = arith.sitofp %n : i32 to f32\n%r = arith.addf %x, %f : f32",
            "4x3",
            "3x4",
        ),
        lambda a, c: a.T + np.arange(3)[:, None],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_linalg_keeps_its_meaning(name):
    (shapes, text), reference = CASES[name]
    names = ["%a", "%b"][: len(shapes) - 1] + ["%c"]
    signature = ", ".join(f"{name}: {memref(shape)}" for name, shape in zip(names, shapes))
    module = xtir.ir.parse_mlir(f"func.func @main({signature}) {{\n{text}\nfunc.return\n}}")
    ConvertLinalgToSTir().apply(default_context(), module)
    func, rng = xtir.IRModule.from_op(module)["main"], np.random.default_rng(0)
    sizes = [[int(n) for n in shape.replace("?", "6").split("x") if n] for shape in shapes]
    arrays = [np.array(rng.integers(-4, 5, size), np.float32) for size in sizes]
    for run in (
        lambda *a: xtir.execute(func, *a),
        xtir.compile(parse(func.script()), schedule="default")["main"],
    ):
        run(*arrays[:-1], found := arrays[-1].copy())
        np.testing.assert_array_equal(found, reference(*arrays))


def test_scf_keeps_the_results():
    func = parse("""
        @T.prim_func
        def main(A: T.Buffer((5, 3)), B: T.Buffer((3, 7)), C: T.Buffer((5, 7))):
            for i, j, k in T.grid(5, 7, 3):
                with T.sblock("C"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    with T.init():
                        C[vi, vj] = 0.0
                    C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
        """)
    sch = xtir.s_tir.Schedule(func)
    sch.split(sch.get_loops("C")[1], [None, 4])
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), sch.get_loops("C")[0])
    steps = xtir.s_tir.transform
    passes = [steps.LowerInitBlock(), steps.ConvertBlocksToOpaque(), steps.LowerOpaqueBlock()]
    ConvertTirxToSCF(check_overlaps=False).apply(
        default_context(), module := xtir.transform.Sequential(passes)(sch.mod).op
    )
    register_implementations(interpreter := Interpreter(module), default_context())
    a, b = np.arange(15.0).reshape(5, 3), np.arange(21.0).reshape(3, 7)
    arrays = [
        ShapedArray(TypedPtr.new_float32(x.ravel().tolist()), list(x.shape)) for x in (a, b, np.ones((5, 7)))
    ]
    interpreter.call_op("main", tuple(arrays))
    assert arrays[2].data == (a @ b).ravel().tolist()


@register_impls
class Addresses(InterpreterFunctions):
    """What xDSL's interpreter lacks. A memref is a NumPy array."""

    @impl(memrefs.DimOp)
    def dim(self, interpreter, op, values):
        return (IntegerAttr(values[0].shape[values[1].value.data], IndexType()),)

    @impl(memrefs.ExtractAlignedPointerAsIndexOp)
    def address(self, interpreter, op, values):
        return (IntegerAttr(values[0].ctypes.data, IndexType()),)

    @impl(arith.MaxUIOp)
    def maximum(self, interpreter, op, values):
        return (max(values, key=lambda number: number.value.data),)

    @impl(arith.MinUIOp)
    def minimum(self, interpreter, op, values):
        return (min(values, key=lambda number: number.value.data),)

    @impl(cf.AssertOp)
    def check(self, interpreter, op, values):
        if not values[0].value.data:
            raise ValueError(op.msg.data)
        return ()


def test_the_export_checks_its_arguments():
    func = parse("""
        @T.prim_func
        def main(a: T.handle, b: T.handle):
            n = T.int64()
            A = T.match_buffer(a, (n,))
            B = T.match_buffer(b, (n + 1,))
            for i in range(n - 8):
                B[i] = A[i]
        """)
    module = xtir.IRModule.from_expr(func).op
    ConvertTirxToSCF().apply(default_context(), module)
    interpreter = Interpreter(module, index_bitwidth=64)
    register_implementations(interpreter, default_context())
    interpreter.register_implementations(Addresses())
    memory = np.zeros(9, "float32")
    interpreter.call_op("main", (memory[:4], memory[4:]))
    interpreter.call_op("main", (memory[5:], memory[:5]))
    with pytest.raises(ValueError, match="A overlaps B"):
        interpreter.call_op("main", (memory[:4], memory[3:8]))
    with pytest.raises(ValueError, match="axis 0 of B has the wrong extent"):
        interpreter.call_op("main", (memory[:4], memory[5:]))
