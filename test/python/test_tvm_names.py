"""The small names that TVM's programs use: on modules, targets, devices and compiled code."""

import pickle

import numpy as np
import pytest
from both_packages import assert_same, floats, plain, tvm  # noqa: F401
from support import optional_module

import xtir
from xtir import relax
from xtir.s_tir import meta_schedule as ms
from xtir.script import from_source

X = floats(8, 8)
KERNEL = """
@T.prim_func(s_tir=True)
def twice(a: T.Buffer((8, 8), "float32"), b: T.Buffer((8, 8), "float32")):
    for i, j in T.grid(8, 8):
        with T.sblock("b"):
            vi, vj = T.axis.remap("SS", [i, j])
            b[vi, vj] = a[vi, vj] * 2
"""
GRAPH = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((8, 8), "float32"), w: R.Tensor((8, 8), "float32")):
        with R.dataflow():
            y = R.nn.relu(R.matmul(R.nn.relu(R.matmul(x, w)), w))
            R.output(y)
        return y
"""
WANTED = np.maximum(np.maximum(X @ X, 0) @ X, 0)


def test_a_lone_function_keeps_its_name(tvm, tmp_path):  # noqa: F811
    func = tvm.parse(KERNEL)
    renamed = func.with_attr("global_symbol", "other")
    assert [own.name_hint for own in tvm.IRModule.from_expr(func).get_global_vars()] == ["twice"]
    assert [own.name_hint for own in tvm.IRModule.from_expr(renamed).get_global_vars()] == ["other"]
    scheduled = tvm.s_tir.Schedule(func).mod
    assert [own.name_hint for own in scheduled.get_global_vars()] == ["main"]
    tvm.compile(scheduled, "llvm").export_library(str(tmp_path / "twice.so"))
    libraries = {
        "twice": tvm.runtime.load_module(str(tmp_path / "twice.so")),
        "other": tvm.tirx.build(tvm.IRModule({"main": renamed}), "llvm"),
        "main": tvm.compile(tvm.IRModule.from_expr(func), "llvm").jit(),
    }
    for name, library in libraries.items():
        out = tvm.runtime.empty((8, 8), "float32", tvm.device("cpu"))
        library.get_function(name)(tvm.runtime.from_dlpack(tvm.given(X)), out)
        assert_same(out.numpy(), X * 2)
        assert not library.implements_function("absent")


def test_editing_a_module(tvm):  # noqa: F811
    mod = tvm.parse(GRAPH).with_attrs({"a": [1], "b": [2]}).without_attr("a")
    assert (mod.get_attr("a"), list(mod.get_attr("b"))) == (None, [2])
    mod.update(tvm.IRModule.from_expr(tvm.parse(KERNEL)))
    name = mod.get_global_var("twice")
    mod.update_func(name, mod[name].with_attrs({"note": "new"}))
    assert sorted(own.name_hint for own, _ in mod.functions_items()) == ["main", "twice"]
    assert mod["twice"].attrs["note"] == "new" and name in mod

    x = tvm.relax.Var("x", tvm.relax.TensorType((8, 8)))
    builder = tvm.relax.BlockBuilder(mod)
    with builder.function("main2", [x]):
        made = builder.emit_te(tvm.topi.exp, x, primfunc_name_hint="later")
        later = builder.add_func(mod["twice"].without_attr("global_symbol"), "later")
        builder.emit_func_output(tvm.relax.call_tir(later, [made], x.ty))
    mod = builder.get()
    del mod["main"]
    assert_same(plain(tvm.machine(mod)["main2"](tvm.given(X))), np.exp(X) * 2)


def test_tensor_expressions_show_their_parts(tvm):  # noqa: F811
    a, k = tvm.te.placeholder((4, 8), name="a"), tvm.te.reduce_axis((0, 8))
    op = tvm.te.compute((4,), lambda i: tvm.te.sum(a[i][k], axis=k), name="b").op
    assert (op.name, len(op.axis), len(op.reduce_axis), op.input_tensors[0].shape[1].value) == ("b", 1, 1, 8)


def test_dropout_is_for_inference(tvm):  # noqa: F811
    mod = tvm.parse(
        GRAPH.replace("R.nn.relu(R.matmul(R.nn.relu(R.matmul(x, w)), w))", "R.nn.dropout(x, 0.5)")
    )
    assert_same(tvm.run(mod, X, X), [X, np.ones_like(X)])


def test_types_and_shapes_are_compared(tvm):  # noqa: F811
    x, w = tvm.parse(GRAPH)["main"].params
    tvm.ir.assert_structural_equal(x.ty, tvm.relax.TensorType((8, 8)))
    tvm.ir.assert_structural_equal(x.ty.shape, w.ty.shape, map_free_vars=True)
    with pytest.raises(ValueError):
        tvm.ir.assert_structural_equal(x.ty, tvm.relax.TensorType((8, 8), "int32"))


def test_names_of_functions_are_strings():
    (name,) = from_source(GRAPH).get_global_vars()
    assert name == "main" and pickle.loads(pickle.dumps(name)) == "main"


def test_parameters_that_come_last():
    x, unused, stray = (relax.Var(name, relax.TensorType(["n"])) for name in ("x", "unused", "stray"))
    builder = relax.BlockBuilder()
    with builder.function("main"):
        builder.emit_func_output((builder.emit(x), x + x), [unused, x])
    assert_same(plain(xtir.execute(builder.get(), X[0], X[1])), [X[1], X[1] * 2])
    with pytest.raises(xtir.ScriptError, match="stray is used, but is not among"), builder.function("other"):
        builder.emit_func_output(x + stray, [x])


def test_target_options_are_kept(tvm):  # noqa: F811
    options = {"kind": "llvm", "opt-level": 2, "fast-math": True, "libs": ["cblas"], "model": "any"}
    target = tvm.target.Target(options, host="llvm")
    assert (target.kind.name, target.host.kind.name, list(target.keys)) == ("llvm", "llvm", ["cpu"])
    assert target.attrs["opt-level"] == 2 and tvm.target.Target(target.export()).attrs["fast-math"]
    out = tvm.runtime.empty((8, 8), "float32")
    tvm.compile(tvm.parse(KERNEL), target)(tvm.given(X), out)
    assert_same(out.numpy(), X * 2)
    gpu = tvm.target.Target({"kind": "cuda", "arch": "sm_80", "mcpu": "sm_80"}, tvm.target.Target("llvm"))
    assert "gpu" in gpu.keys and gpu.host.kind.name == "llvm"


def test_flags_in_a_target_string():
    attrs = xtir.target.Target("llvm -fast-math -opt-level 0 -fast-math-nnan=false").attrs
    assert attrs == {"kind": "llvm", "fast-math": True, "opt-level": 0, "fast-math-nnan": False}


def test_the_virtual_machine(tvm):  # noqa: F811
    target = tvm.target.Target("llvm")
    pipeline = tvm.relax.get_default_pipeline(target)
    vm = tvm.relax.VirtualMachine(
        tvm.relax.build(tvm.parse(GRAPH), target, relax_pipeline=pipeline), tvm.cpu()
    )
    vm.set_input("main", tvm.given(X), w=tvm.given(X))
    vm.invoke_stateful("main")
    assert_same(plain(vm.get_outputs("main")), WANTED)
    vm.save_function("main", "saved", tvm.given(X), tvm.given(X))
    assert_same(plain(vm["saved"]()), WANTED)
    assert len(vm.time_evaluator("saved", tvm.cpu(), number=1, repeat=2)().results) == 2


def test_weights_of_an_onnx_model_stay_parameters(tvm):  # noqa: F811
    onnx = optional_module("onnx")
    helper = onnx.helper
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"]), helper.make_node("Add", ["y", "b"], ["z"])]
    x, z = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (8, 8)) for name in "xz")
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in (("b", X[0]), ("w", X.T))]
    model = helper.make_model(helper.make_graph(nodes, "dense", [x], [z], weights))
    from_onnx = optional_module(f"{tvm.root.__name__}.relax.frontend.onnx").from_onnx
    mod = tvm.relax.transform.DecomposeOpsForInference()(from_onnx(model, keep_params_in_input=True))
    mod, params = tvm.relax.frontend.detach_params(mod)
    assert [own.name for own in mod["main"].params] == ["x", "b", "w"] and mod["main"].attrs["num_input"] == 1
    assert "params" not in mod["main"].attrs
    assert_same(plain(tvm.machine(mod)["main"](tvm.given(X), *params["main"])), X @ X.T + X[0])


def test_tuning_as_passes(tmp_path):
    passes = relax.transform
    fused = relax.get_pipeline("zero")(from_source(GRAPH))
    (task,) = ms.relax_integration.extract_tasks(fused, "llvm", params={"w": X})
    assert task.weight == 2 and len(task.dispatched) == 1
    with xtir.target.Target("llvm"):
        tune = passes.MetaScheduleTuneTIR(tmp_path, max_trials_global=1, num_tuning_cores=1, cost_model="xgb")
        tuned = passes.MetaScheduleApplyDatabase(tmp_path)(tune(fused))
        with pytest.warns(xtir.XtirWarning, match="no record of twice"):
            passes.MetaScheduleApplyDatabase(tmp_path, enable_warning=True)(
                from_source(KERNEL + "\n" + GRAPH)
            )
    assert [func.attrs.get("tirx.is_scheduled") for func in tuned.prim_funcs.values()] == [True]
    assert_same(plain(xtir.compile(tuned)["main"](X, X)), WANTED)
    again = relax.get_pipeline("static_shape_tuning", target="llvm", total_trials=0, work_dir=tmp_path)
    assert xtir.ir.structural_equal(again(from_source(GRAPH)), tuned)


def test_passes_for_the_virtual_machine_say_what_to_do():
    with pytest.raises(AttributeError, match="leave it out"):
        relax.transform.VMShapeLower()


def test_reducers_of_ones_own(tvm):  # noqa: F811
    te = tvm.te
    x, k, j = te.placeholder((8, 8), name="x"), te.reduce_axis((0, 8)), te.reduce_axis((0, 8))
    product = te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype))
    argmax = te.comm_reducer(
        lambda a, b: [tvm.tirx.Select(a[1] >= b[1], old, new) for old, new in zip(a, b)],
        lambda place, value: (te.const(-1, place), te.min_value(value)),
    )
    products = te.compute((8,), lambda i: product(x[i, j], axis=j), name="products")
    places, _ = te.compute((8,), lambda i: argmax((k + 0, x[i, k]), axis=k), name="largest")
    found = [tvm.runtime.empty((8,), dtype) for dtype in ("float32", "int32")]
    tvm.compile(te.create_prim_func([x, products, places]), "llvm")(tvm.given(X), *found)
    assert_same(plain(found), [X.prod(1), X.argmax(1).astype("int32")])


def test_a_target_has_the_limits_that_rules_read(tvm):  # noqa: F811
    options = tvm.target.Target("nvidia/geforce-rtx-3090-ti").attrs
    assert (options["max_threads_per_block"], options["thread_warp_size"]) == (1024, 32)
