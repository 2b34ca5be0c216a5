"""The IR builder: its frames, and the modules, Relax functions and PrimFuncs that it builds."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import xtir
from xtir import relax, te
from xtir.script import ir_builder
from xtir.script import relax as R
from xtir.script.ir_builder import IRBuilder, IRBuilderFrame
from xtir.script.ir_builder import ir as I
from xtir.script.ir_builder import relax as relax_builder
from xtir.script.ir_builder import tirx as T

VECTOR = R.Tensor(("n",), "float32")
X = np.arange(6, dtype="float32")


def build(body, *types, **options):
    with IRBuilder() as builder, relax_builder.function(**options):
        R.func_ret_value(body(*(R.arg(name, type) for name, type in zip("xyz", types))))
    return builder.get()


def test_the_current_builder_is_local_to_its_thread():
    seen = []
    with IRBuilder() as outer:
        with IRBuilder() as inner:
            assert IRBuilder.current() is inner
        thread = threading.Thread(target=lambda: seen.append(IRBuilder.is_in_scope()))
        thread.start()
        thread.join()
        assert IRBuilder.current() is outer and seen == [False]
    with pytest.raises(xtir.ScriptError, match="with IRBuilder"):
        IRBuilder.current()


def test_callbacks_run_latest_first_and_not_after_an_error():
    calls = []
    with IRBuilder() as builder:
        with IRBuilderFrame() as frame:
            frame.add_callback(lambda: calls.append(1))
            frame.add_callback(lambda: calls.append(2))
        with pytest.raises(ZeroDivisionError), relax_builder.function() as frame, R.dataflow():
            frame.add_callback(lambda: calls.append(3))
            raise ZeroDivisionError
        assert builder.frames == [] and calls == [2, 1]
        with relax_builder.function():
            R.func_ret_value(R.arg("x", VECTOR))
    assert not IRBuilder.is_in_scope() and isinstance(builder.get(), relax.Function)


def test_names_and_spans():
    def body(x):
        with IRBuilder.current().with_source_span(xtir.ir.Span("net.cfg", 3, 3, 7, 9)):
            a, b = IRBuilder.name_many(["first", "second"], [x + 1, R.take(x, R.const([9]))])
        return a, b

    func = build(body, VECTOR)
    assert "second: R.Tensor((1,)" in func.script()
    with pytest.raises(xtir.BoundsError, match=r"net\.cfg:3:7: index 9"):
        xtir.compile(func)(X)
    with pytest.raises(xtir.ScriptError, match="2 names are given for 1"):
        IRBuilder.name_many(["a", "b"], [None])


def test_dialects_load_lazily_and_a_package_can_add_one(tmp_path):
    (tmp_path / "toy_builder.py").write_text("def answer():\n    return 42\n")
    (info := tmp_path / "toy-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[xtir.ir_builder]\nplugged = toy_builder\n")
    program = """
import sys
from xtir.script import ir_builder
ir_builder.register_dialect("toy", "toy_builder")
assert not {"toy_builder", "xtir.dialects.relax"} & set(sys.modules)
from xtir.script.ir_builder.toy import answer
assert answer() == ir_builder.toy.answer() == ir_builder.plugged.answer() == 42
assert ir_builder.relax.emit and "xtir.dialects.relax" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    with pytest.raises(AttributeError, match="did you mean relax"):
        _ = ir_builder.relx
    with pytest.raises(xtir.ScriptError, match="not free"):
        ir_builder.register_dialect("relax", "other")


def test_a_convolution_in_a_dataflow_block():
    with IRBuilder() as builder, relax_builder.function():
        R.func_name("main")
        data = R.arg("data", R.Tensor((1, 2, 5, 5), "float32"))
        weight = R.arg("weight", R.Tensor((3, 2, 3, 3), "float32"))
        bias = R.arg("bias", R.Tensor((1, 3, 1, 1), "float32"))
        with R.dataflow() as frame:
            options = {"strides": (2, 2), "dilation": (1, 1), "padding": (0, 0, 0, 0), "groups": 1}
            output = R.emit(R.nn.conv2d(data, weight, out_dtype="float32", **options))
            output = R.emit(output + bias)
            R.output(output)
        R.func_ret_value(frame.output_vars[0])
    vm = relax.VirtualMachine(relax.build(xtir.IRModule({"main": builder.get()}), "llvm"), xtir.cpu())
    ones = (xtir.runtime.tensor(np.ones(s, "float32")) for s in [(1, 2, 5, 5), (3, 2, 3, 3), (1, 3, 1, 1)])
    np.testing.assert_array_equal(vm["main"](*ones).numpy(), np.full((1, 3, 2, 2), 19))


def test_a_module_with_attributes_and_devices():
    with IRBuilder() as builder, I.ir_module():
        I.module_attrs({"tir.noalias": True, "gone": 1})
        with pytest.raises(xtir.ScriptError, match="allow_overwrite"):
            I.module_set_attr("gone", 2)
        I.module_set_attr("gone", None, allow_overwrite=True)
        assert I.module_get_attr("tir.noalias") is True and I.module_get_attr("gone") is None
        devices = [I.vdevice("llvm"), I.vdevice({"kind": "cuda"}, 0), I.vdevice("cuda", 1, "shared")]
        I.module_global_infos({"vdevice": devices, "other": [I.dummy_global_info()]})
        assert I.lookup_vdevice("cuda", 1).memory_scope == "shared" and I.lookup_vdevice("llvm") == devices[0]
        with pytest.raises(xtir.ScriptError, match="no virtual device cuda:2"):
            I.lookup_vdevice("cuda", 2)
        with relax_builder.function(is_pure=True):
            x = R.arg("x", R.Tensor((6,), "float32"))
            there, here = R.to_vdevice(x, "cuda:1"), R.to_vdevice(x, devices[0])
            with pytest.raises(xtir.ScriptError, match="x1 is on cuda:1:shared and x2 is on llvm:0:global"):
                _ = there + here
            R.func_ret_value(R.emit(here * 2.0))
        assert I.lookup_name("main") and not I.lookup_name("other")
    mod = builder.get()
    assert mod.attrs == {"tir.noalias": True}
    xtir.ir.assert_structural_equal(xtir.script.from_source(mod.script()), mod)
    xtir.ir.assert_structural_equal(xtir.IRModule.from_op(xtir.ir.parse_mlir(str(mod.op))), mod)
    np.testing.assert_array_equal(xtir.compile(mod, emulate=True)(X), X * 2)


def test_declared_functions_call_each_other():
    number = R.Tensor((), "int64")
    with IRBuilder() as inner, relax_builder.function():
        R.arg("n", number)
        R.func_ret_ty(R.Tensor((), "bool"))

    def parity(other, at_zero):
        def body(n):
            with R.If(R.equal(n, 0)) as choice:
                with R.Then():
                    R.emit(R.const(at_zero))
                with R.Else():
                    R.emit(other(n - 1))
            return choice.var

        return build(body, number)

    with IRBuilder() as builder, I.ir_module():
        even, odd = (I.decl_function(name, inner.get()) for name in ("even", "odd"))
        I.def_function("even", parity(odd, True))
        I.def_function("odd", parity(even, False))
        with pytest.raises(ValueError, match="must be a function"):
            I.decl_function("third", number)
    compiled = xtir.compile(builder.get())
    assert [bool(compiled["even"](n)) for n in (0, 7, 600)] == [True, False, True]
    with pytest.raises(xtir.ExecutionError, match="nested more than 1000 deep"):
        compiled["odd"](-1)
    with pytest.raises(xtir.ScriptError, match="never defined"), IRBuilder(), I.ir_module():
        I.decl_function("lost", inner.get())


def test_emit_te_with_sizes_that_no_extent_has():
    m = T.Var("m", "int64")

    def window_sums(x, width, scale):
        k = te.reduce_axis((0, width), "k")
        sums = te.compute((x.shape[0] - m + 1,), lambda i: te.sum(x[i + k], axis=k), "sums")
        return [te.compute(sums.shape, lambda i: te.exp(sums[i] * scale)), x]

    func = build(lambda x, _: R.emit_te(window_sums, x, m, scale=0.1), VECTOR, R.Shape([m]))
    user_kernel = te.create_prim_func([a := te.placeholder((2,)), te.compute((2,), lambda i: a[i])])
    mod = xtir.IRModule({"main": func, "window_sums": user_kernel})
    assert list(mod) == ["main", "window_sums", "window_sums1"]
    sums, same = xtir.compile(mod)["main"](X, (3,))
    np.testing.assert_allclose(sums, np.exp(np.convolve(X, np.ones(3), "valid") * 0.1), 1e-6)
    np.testing.assert_array_equal(same, X)
    np.testing.assert_array_equal(xtir.compile(func)(X, (0,))[0], np.ones(7))


def test_create_prim_func_can_be_scheduled():
    n = te.var("n")
    a, b, k = te.placeholder((n, 8), name="A"), te.placeholder((8, 4), name="B"), te.reduce_axis((0, 8), "k")
    c = te.compute((n, 4), lambda i, j: te.max(a[i, k] * b[k, j], axis=k, where=k > 1), name="C")
    sch = xtir.s_tir.Schedule(
        te.create_prim_func([a, b, te.compute((n, 4), lambda *i: te.max(c[i], 0.5), name="D")])
    )
    sch.reverse_compute_at("D", sch.get_loops("C")[0])
    x, y, out = (np.random.default_rng(0).random(shape, "float32") for shape in [(3, 8), (8, 4), (3, 4)])
    xtir.compile(sch.mod)(x, y, out)
    np.testing.assert_array_equal(out, np.maximum((x[:, 2:, None] * y[2:]).max(1), 0.5))
    with pytest.raises(xtir.ScriptError, match="placeholder B is read, but is not a parameter"):
        te.create_prim_func([a, c])
    with pytest.raises(xtir.ScriptError, match="whole body"):
        te.create_prim_func([a, te.compute((n,), lambda i: te.sum(a[i, k], k) + 1)])


def test_bindings_casts_tuples_and_shapes():
    def body(x, y):
        rows, columns = T.int64(), T.int64()
        x = R.emit_match_cast(x, R.Tensor((rows, columns), "float32"))
        flat = R.emit_var_binding(relax.VarBinding(relax.Var("flat", R.Tensor(ndim=1)), R.flatten(x)))
        y = R.emit_match_cast(y, R.Tensor((rows * columns,)))
        total = R.emit_with_ty("relax.add", [flat, y], R.Tensor(dtype="float32"))
        return R.tuple(total, R.shape([columns, rows + 1]), R.tuple())

    compiled = xtir.compile(build(body, R.Tensor, R.Tensor(ndim=1, dtype="float32")))
    total, shape, nothing = compiled(X.reshape(2, 3), X)
    assert (total.tolist(), shape, nothing) == ((2 * X).tolist(), (3, 3), ())
    with pytest.raises(xtir.ExecutionError, match="y_dim must equal"):
        compiled(X.reshape(2, 3), X[:5])


def leaks(x):
    with R.dataflow():
        hidden = IRBuilder.name("hidden", x + 1)
    return hidden


def asserts_in_dataflow(x):
    with R.dataflow():
        R.assert_op(R.const(True))


def branches_differ(x):
    with R.If(R.const(True)):
        with R.Then():
            R.emit(x)
        with R.Else():
            R.emit(R.stack([x, x]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (leaks, "hidden is not visible here"),
        (asserts_in_dataflow, "cannot stand in a dataflow block"),
        (branches_differ, "branch"),
        (lambda x: R.assert_op(R.const(True)), "pure=False"),
        (lambda x: R.emit(x, R.Tensor(("n",), "int32")), r"must be an int32 tensor"),
        (lambda x: (R.func_ret_type(R.Shape()), x)[1], "the result must be R.Shape"),
        (lambda x: x[0], "only a tuple can be indexed"),
        (lambda x: R.output(x), "directly in a dataflow block"),
        (lambda x: "text", "expected a Relax value, found str"),
        (lambda x: x if x > 0 else -x, "known only at run time"),
        (lambda x: R.emit_te(lambda t: 1, x), "must return one or more te tensors"),
    ],
)
def test_misuse(body, message):
    with pytest.raises(xtir.XtirError, match=message):
        build(body, VECTOR)
    assert not IRBuilder.is_in_scope()


def test_a_prim_func_from_frames():
    with IRBuilder() as builder, T.prim_func():
        T.func_name("scale")
        T.func_attr({"tirx.noalias": True})
        T.func_ret(None)
        a = T.match_buffer(T.arg("a", T.handle()), (2, 3), "float32")
        b = T.sblock_alloc_buffer((2, 3), "float32")
        for suffix, source, target in (("_in", a, b), ("_out", b, a)):
            with (
                T.frame_scope([T.serial(2), T.serial(3)]) as loops,
                T.block_name_suffix_context(suffix),
                T.sblock("copy"),
            ):
                T.sblock_attr({"note": 1})
                place = T.axis.remap("SS", loops)
                target[place] = source[place] * T.func_gen("Float32")(2)
    assert (
        'T.sblock("copy_in")' in builder.get().script() and 'T.sblock("copy_out")' in builder.get().script()
    )
    xtir.compile(builder.get())(array := X.reshape(2, 3).copy())
    np.testing.assert_array_equal(array.ravel(), X * 4)
    with pytest.raises(xtir.ScriptError, match="returns nothing"), IRBuilder(), T.prim_func():
        T.func_ret("int32")
    assert [item.value for item in I.meta_var([1, 2])] == [1, 2]


def test_the_decorators_of_tvmscript_open_frames_too():
    with IRBuilder() as builder, xtir.script.ir.ir_module(), R.function(pure=False):
        R.func_ret_value(R.arg("x", VECTOR))
    assert not builder.get()["main"].is_pure


def test_block_builder():
    bb, x = relax.BlockBuilder(), relax.Var("x", VECTOR)
    with bb.function("main", [x]):
        with bb.dataflow():
            doubled = bb.emit_te(
                lambda t: te.compute(t.shape, lambda i: t[i] * 2), bb.emit(relax.op.nn.relu(x - 2))
            )
            result = bb.emit_output(doubled)
        bb.emit_func_output(result)
    np.testing.assert_array_equal(xtir.compile(bb.get())(X), np.maximum(X - 2, 0) * 2)


@R.rewriter
class Fma:
    @R.function
    def pattern(a: VECTOR, b: VECTOR, c: VECTOR):
        return R.add(R.multiply(a, b), c)

    @R.function
    def replacement(a: VECTOR, b: VECTOR, c: VECTOR):
        return R.ewise_fma(a, b, c)


@R.rewriter
class Doubling:
    @R.function
    def pattern(a: R.Tensor(("n",), "float32")):
        return a * 2

    @R.function
    def replacement(a: R.Tensor(("n",), "float32")):
        return a + a


def test_rewriters():
    @R.function
    def before(x: R.Tensor((6,), "float32"), y: R.Tensor((1,), "float32")):
        with R.dataflow():
            product = x * x
            turned = R.exp(x) + product
            kept = (turned * y + x) * 3
            result = kept * 2
            R.output(result, product)
        return result, product

    after = (Fma | Doubling)(before)
    counts = [after.script().count(f"R.{name}(") for name in ("ewise_fma", "multiply", "add")]
    assert counts == [1, 3, 2] and "ewise_fma" not in before.script()
    np.testing.assert_allclose(xtir.compile(after)(X, X[2:3]), xtir.execute(before, X, X[2:3]), 1e-6)
    with pytest.raises(xtir.XtirError, match="the result of replacement must be"):
        R.rewriter(xtir.IRModule({"pattern": build(R.exp, VECTOR), "replacement": build(R.sum, VECTOR)}))
