"""Visitors, mutators, dataflow patterns and rewriters, as TVM's users write them."""

import numpy as np
import pytest
from both_packages import Package, assert_same, floats, plain, tvm  # noqa: F401

import xtir
from xtir import relax
from xtir.relax import dpl
from xtir.script import from_source
from xtir.script import relax as R
from xtir.script import tirx as T

X, W, B = floats(3, 4), floats(4, 4), floats(4)
DENSE = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 4), "float32"), b: R.Tensor((4,), "float32")):
        with R.dataflow():
            product = R.matmul(x, w)
            biased = R.add(product, b)
            active = R.nn.relu(biased)
            scaled = R.multiply(active, R.const([1, 2, 3, 4], "float32"))
            flat = R.reshape(scaled, (-1, 2))
            total = R.sum(flat, axis=[1], keepdims=True)
            R.output(total)
        return total
"""
EVERYTHING = """
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def double(a: T.Buffer((3, 4), "float32"), b: T.Buffer((3, 4), "float32")):
        for i, j in T.grid(3, 4):
            with T.sblock("b"):
                vi, vj = T.axis.remap("SS", [i, j])
                b[vi, vj] = a[vi, vj] * 2

    @R.function(private=True)
    def helper(x: R.Tensor((3, 4), "float32")) -> R.Tensor((3, 4), "float32"):
        return R.exp(x)

    @R.function(pure=False)
    def main(x: R.Tensor(("n", 4), "float32"), flag: R.Tensor((), "bool")):
        cls = Module
        fixed = R.match_cast(x, R.Tensor((3, 4), "float32"))
        if flag:
            chosen = cls.helper(fixed)
        else:
            chosen = R.exp(R.negative(fixed))
        with R.dataflow():
            doubled = R.call_tir(cls.double, (chosen,), out_ty=R.Tensor((3, 4), "float32"))
            halves = R.split(doubled, 2, axis=1)
            joined = R.concat((halves[1], halves[0]), axis=1)
            clipped = R.clip(R.strided_slice(joined, [0], [0], [2]), 0.0, 9.0)
            R.output(clipped, doubled)
        return (clipped, R.exp(doubled))
"""


def dense(activation=lambda y: np.maximum(y, 0)):
    return (activation(X @ W + B) * np.float32([1, 2, 3, 4])).reshape(-1, 2).sum(1, keepdims=True)


def calls_in(package, func):
    found = []
    package.relax.analysis.post_order_visit(
        func, lambda e: isinstance(e, package.relax.Call) and found.append(e)
    )
    return found


def names_in(package, func):
    return [getattr(call.op, "name", None) or call.op.name_hint for call in calls_in(package, func)]


def test_what_a_function_shows(tvm):  # noqa: F811
    func = tvm.parse(DENSE)["main"]
    (block,) = func.body.blocks
    product, _, _, scaled, flat, total = block.bindings
    assert isinstance(block, tvm.relax.DataflowBlock) and func.body.body.same_as(total.var)
    assert isinstance(product.var, tvm.relax.DataflowVar) and not isinstance(total.var, tvm.relax.DataflowVar)
    assert product.value.op == tvm.ir.Op.get("relax.matmul") and product.value.args[1].same_as(func.params[1])
    assert scaled.value.args[1].value.numpy().tolist() == [1, 2, 3, 4] and scaled.value.attrs is None
    assert isinstance(flat.value.args[1], tvm.relax.ShapeExpr) and flat.var.ty.shape.values[1].value == 2
    assert list(total.value.attrs.axis) == [1] and total.value.attrs.keepdims
    assert isinstance(total.value.ty, tvm.relax.TensorType) and total.var.name == "total"
    assert [user.name for user in tvm.relax.analysis.udchain(block)[product.var]] == ["biased"]
    assert [own.name for own in tvm.relax.analysis.free_vars(product.value)] == ["x", "w"]
    assert tvm.relax.analysis.get_var2val(func)[total.var].op.name == "relax.sum"


def mutated(package, mod, visit_call):
    @package.functor.mutator
    class Mutator(package.relax.PyExprMutator):
        def visit_call_(self, call):
            return visit_call(self, call)

    mutator = Mutator(mod)
    for name, func in mod.functions_items():
        if isinstance(func, package.relax.Function):
            mutator.builder_.update_func(name, mutator.visit_expr(func))
    return mutator.builder_.get()


@pytest.mark.parametrize("flag", [True, False])
def test_a_mutator_reaches_everything(tvm, flag):  # noqa: F811
    def visit_call(self, call):
        call = self.visit_expr_post_order(call)
        if getattr(call.op, "name", "") == "relax.exp":
            return self.builder_.call_te(tvm.topi.tanh, call.args[0])
        return tvm.relax.Call(call.op, call.args, call.attrs, call.ty_args)

    mod = mutated(tvm, tvm.parse(EVERYTHING), visit_call)
    assert not any("relax.exp" in names_in(tvm, mod[name]) for name in ("main", "helper"))
    if not tvm.is_xtir:
        return  # its virtual machine crashes on these branches
    doubled = np.tanh(X if flag else -X) * 2
    assert_same(tvm.run(mod, X, np.array(flag)), [np.roll(doubled, 2, 1)[:2].clip(0, 9), np.tanh(doubled)])


def test_a_mutator_that_changes_nothing_keeps_the_text():
    mod = from_source(EVERYTHING.replace("if flag:", 'R.assert_op(flag, format="no")\n        if flag:'))
    assert mutated(Package("xtir"), mod, lambda _, call: call).script() == mod.script()
    assert relax.PyExprMutator().visit_expr(mod["main"]).script() == mod["main"].script()
    with pytest.raises(xtir.ScriptError, match="must give an expression for relax"):
        mutated(Package("xtir"), mod, lambda *_: None)


def test_a_new_type_reaches_all_that_follows(tvm):  # noqa: F811
    def visit_call(self, call):
        call = self.visit_expr_post_order(call)
        if call.op.name != "relax.reshape":
            return call
        tvm.relax.op.exp(call.args[0])
        return tvm.relax.op.astype(call.args[0], "float64")

    @tvm.functor.mutator
    class Mutator(tvm.relax.PyExprMutator):
        visit_call_ = visit_call

        def visit_function_(self, func):
            return tvm.relax.Function(func.params, self.visit_expr(func.body), None, func.is_pure, func.attrs)

    mod = tvm.parse(DENSE)
    mod["main"] = Mutator(mod).visit_expr(mod["main"])
    assert "relax.exp" not in names_in(tvm, mod["main"])
    assert_same(tvm.run(mod, X, W, B), dense().reshape(3, 2).sum(1, keepdims=True).astype("float64"))


def test_fusing_by_hand(tvm):  # noqa: F811
    def visit_call(self, call):
        call = self.visit_expr_post_order(call)
        product = self.lookup_binding(call.args[0]) if call.op.name == "relax.add" else None
        if product is None:
            return call
        given = [*product.args, call.args[1]]
        x, w, b = (tvm.relax.Var(name, value.ty) for name, value in zip("xwb", given))
        builder = tvm.relax.BlockBuilder()
        with builder.function("fused_dense", [x, w, b], private=True):
            with builder.dataflow():
                result = builder.emit_output(tvm.relax.op.matmul(x, w) + b)
            builder.emit_func_output(result)
        fused = builder.get()["fused_dense"].with_attr("Primitive", 1)
        return tvm.relax.Call(self.builder_.add_func(fused, "fused_dense"), given)

    passes = tvm.relax.transform
    mod = passes.DeadCodeElimination()(mutated(tvm, tvm.parse(DENSE), visit_call))
    assert names_in(tvm, mod["main"])[:2] == ["fused_dense", "relax.nn.relu"]
    mod = passes.FuseTIR()(passes.LegalizeOps()(mod))
    assert isinstance(mod["fused_dense"], tvm.tirx.PrimFunc)
    assert_same(tvm.run(mod, X, W, B), dense())


def test_a_function_from_expressions(tvm):  # noqa: F811
    relax = tvm.relax
    x = relax.Var("x", relax.TensorType((3, 4)))
    inner, outer = relax.DataflowVar("inner", x.ty), relax.Var("outer", x.ty)
    bindings = [relax.VarBinding(inner, relax.op.exp(x)), relax.VarBinding(outer, relax.op.add(inner, x))]
    body = relax.SeqExpr([relax.DataflowBlock(bindings)], outer)
    mod = tvm.IRModule({"main": relax.Function([x], body, x.ty).with_attr("global_symbol", "main")})
    assert_same(tvm.run(mod, X), np.exp(X) + X)


PATTERNS = {
    "op('nn.relu')(op('add')(wildcard(), op('matmul')(wildcard(), wildcard())))": ["active"],
    "op('add')(op('matmul')(is_var('w'), wildcard()), wildcard())": [],
    "op('matmul')(is_var('x'), is_var()) | op('sum')(wildcard())": ["product", "total"],
    "op('multiply')(wildcard(), is_const())": ["scaled"],
    "op('multiply')(wildcard(), ~is_const()) & op('multiply')(is_const(), is_const())": [],
    "op('add')(same, same)": [],
    "op('sum')(wildcard()).has_attr({'keepdims': True})": ["total"],
    "op('sum')(wildcard()).has_attr({'keepdims': False})": [],
    "op('reshape')(wildcard(), varg_default_wildcard=True)": ["flat"],
    "op('reshape')(wildcard())": [],
    "op('add')(wildcard(), wildcard().has_shape([4])).has_dtype('float32')": ["biased"],
    "op('add')(wildcard(), wildcard()).has_dtype('float16')": [],
    "op('matmul')(wildcard(), wildcard().has_ty(TensorType(ndim=2)))": ["product"],
    "op('matmul')(wildcard(), wildcard().has_ty(TensorType((4, 5))))": [],
    "make_fused_bias_activation_pattern('relax.matmul', True, 'relax.nn.relu')": ["active"],
}


@pytest.mark.parametrize("text", PATTERNS)
def test_patterns(tvm, text):  # noqa: F811
    names = {"op": lambda name: tvm.dpl.is_op(f"relax.{name}"), "same": tvm.dpl.wildcard()}
    pattern = eval(text, {**vars(tvm.dpl), **names, "TensorType": tvm.relax.TensorType})
    func = tvm.parse(DENSE)["main"]
    values = tvm.relax.analysis.get_var2val(func)
    bindings = func.body.blocks[0].bindings
    assert [binding.var.name for binding in bindings if pattern.match(binding.value, values)] == PATTERNS[
        text
    ]


def test_patterns_of_tuples_kernels_and_loose_expressions(tvm):  # noqa: F811
    dpl, func = tvm.dpl, tvm.parse(EVERYTHING)["main"]
    halves = dpl.is_op("relax.split")(dpl.is_call_tir("double", [dpl.wildcard()]))
    first, second = (dpl.is_tuple_get_item(halves, number) for number in range(2))
    values = tvm.relax.analysis.get_var2val(func)
    (joined,) = (value for variable, value in values.items() if variable.name == "joined")
    concat = dpl.is_op("relax.concat")
    assert concat(dpl.is_tuple([second, first])).match(joined, values)
    assert not concat(dpl.is_tuple([first, second])).match(joined, values)
    assert concat(dpl.is_tuple([first, second], unordered=True)).match(joined, values)
    x = tvm.relax.Var("x", tvm.relax.TensorType((3,)))
    assert dpl.is_op("relax.exp")(dpl.is_op("relax.nn.relu")(dpl.is_var("x"))).match(
        tvm.relax.op.exp(tvm.relax.op.nn.relu(x))
    )


def test_rewrite_call_goes_on_until_nothing_changes(tvm):  # noqa: F811
    mod = tvm.parse(DENSE.replace("R.nn.relu(biased)", "R.nn.relu(R.nn.relu(R.nn.relu(R.nn.relu(biased))))"))
    x, relu = tvm.dpl.wildcard(), tvm.dpl.is_op("relax.nn.relu")
    mod["main"] = tvm.dpl.rewrite_call(
        relu(relu(x)), lambda _, found: tvm.relax.op.nn.relu(found[x]), mod["main"]
    )
    assert names_in(tvm, mod["main"]).count("relax.nn.relu") == 1
    rewriter = tvm.dpl.PatternMatchingRewriter.from_pattern(
        relu(x), lambda _, found: tvm.relax.op.abs(found[x])
    )
    assert_same(tvm.run(rewriter(mod), X, W, B), dense(np.abs))


def test_a_rewriter_that_never_ends_is_stopped():
    x = dpl.wildcard()
    with pytest.raises(xtir.ScriptError, match="still changes after"):
        func = from_source('@R.function\ndef f(a: R.Tensor((2,), "float32")):\n    return R.add(a, R.exp(a))')
        y = dpl.wildcard()
        dpl.rewrite_call(dpl.is_op("relax.add")(x, y), lambda _, found: found[y] + found[x], func)


PARALLEL = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 4), "float32"), w: R.Tensor((4, 4), "float32")):
        with R.dataflow():
            q = R.matmul(x, w)
            early = R.exp(q)
            other = R.permute_dims(w)
            k = R.matmul(x, other)
            result = (early, k)
            R.output(result)
        return result
"""


def test_rewrite_bindings_joins_parallel_products(tvm):  # noqa: F811
    dpl, op = tvm.dpl, tvm.relax.op
    with dpl.PatternContext() as context:
        x, first, second = dpl.wildcard(), dpl.wildcard(), dpl.wildcard()
        products = [dpl.is_op("relax.matmul")(x, weight) for weight in (first, second)]

    def rewriter(matches, _):
        joined = op.matmul(matches[x], op.concat([matches[first], matches[second]], axis=1))
        return {
            matches[own]: op.strided_slice(joined, [1], [4 * n], [4 * n + 4])
            for n, own in enumerate(products)
        }

    mod = tvm.parse(PARALLEL)
    assert {context.match_dfb(mod["main"].body.blocks[0])[own].name for own in products} == {"q", "k"}
    mod["main"] = dpl.rewrite_bindings(context, rewriter, mod["main"])
    assert mod.script().count("R.matmul") == 1
    assert_same(tvm.run(mod, X, W), [np.exp(X @ W), X @ W.T])


def test_constraints_on_uses(tvm):  # noqa: F811
    (block,) = tvm.parse(PARALLEL)["main"].body.blocks
    for only, wanted in ((False, 2), (True, 0)):
        with tvm.dpl.PatternContext() as context:
            weight, user = (
                tvm.dpl.is_var("w"),
                tvm.dpl.is_op("relax.permute_dims")(tvm.dpl.wildcard(), add_constraint=False),
            )
            (weight.only_used_by if only else weight.used_by)(user)
            assert len(context.match_dfb(block) or ()) == wanted


def chain(package, *names):
    pattern = package.dpl.wildcard()
    for name in names:
        pattern = package.dpl.is_op(f"relax.{name}")(pattern, varg_default_wildcard=True)
    return pattern


@pytest.mark.parametrize("bind_constants", [True, False])
def test_fuse_ops_by_pattern(tvm, bind_constants):  # noqa: F811
    tail = chain(tvm, "multiply", "reshape", "sum")
    patterns = [
        ("a.refused", chain(tvm, "matmul", "add"), {}, lambda context: len(context.matched_bindings) != 2),
        tvm.relax.transform.FusionPattern("a.tail", tail, {"sum": tail}, None, lambda found: {"kept": "yes"}),
        ("a.head", chain(tvm, "add", "nn.relu")),
    ]
    mod = tvm.relax.transform.FuseOpsByPattern(patterns, bind_constants)(tvm.parse(DENSE))
    _, head, tail = names = names_in(tvm, mod["main"])
    assert names == [
        "relax.matmul",
        "fused_relax_add_relax_nn_relu",
        "fused_relax_multiply_relax_reshape_relax_sum",
    ]
    assert (mod[head].attrs["Composite"], mod[tail].attrs["kept"]) == ("a.head", "yes")
    tensors = [own for own in mod[tail].params if isinstance(own.ty, tvm.relax.TensorType)]
    assert len(tensors) == (1 if bind_constants else 2)
    if tvm.is_xtir:
        assert_same(plain(xtir.compile(mod)["main"](X, W, B)), dense())
        assert xtir.ir.structural_equal(from_source(mod.script()), mod)


def test_groups_with_several_results_and_for_other_compilers():
    package = Package("xtir")
    mod = from_source(PARALLEL.replace("(early, k)", "(early, k, R.matmul(k, w), R.exp(k))"))
    patterns = [("a.b", chain(package, "matmul", "exp"))]
    grouped = relax.transform.FuseOpsByPattern(patterns, annotate_codegen=True)(mod)
    assert [func.attrs.get("Codegen") for func in grouped.functions.values()].count("a") == 2
    assert_same(plain(xtir.compile(grouped)["main"](X, W)), plain(xtir.execute(mod, X, W)))

    through_another = from_source(PARALLEL.replace("R.matmul(x, other)", "R.add(q, early)"))
    patterns = [("a.b", chain(package, "matmul", "add"))]
    assert list(relax.transform.FuseOpsByPattern(patterns)(through_another)) == ["main"]


def test_bind_params(tvm):  # noqa: F811
    passes, mod = tvm.relax.transform, tvm.parse(DENSE)
    bound = passes.BindParams("main", {"w": W, mod["main"].params[2]: tvm.given(B)})(mod)
    assert [own.name for own in bound["main"].params] == ["x"]
    assert_same(tvm.run(bound, X), dense())
    for fixed in (passes.BindParams("main", {"x": X})(mod), passes.BindSymbolicVars({"n": 3})(mod)):
        assert int(fixed["main"].body.body.ty.shape[0]) == 6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: p.BindParams("main", {"ww": W}), "no parameter 'ww'; did you mean w"),
        (lambda p: p.BindParams("mian", {}), "no Relax function mian; did you mean main"),
        (
            lambda p: p.BindParams("main", {"w": X}),
            r"the value for w must be a float32 tensor of shape \(4, 4\)",
        ),
        (lambda p: p.BindParams("main", {"w": W.astype("float64")}), "but is a float64"),
        (lambda p: p.BindSymbolicVars({"m": 1}), "no function has the symbolic size m"),
        (lambda p: p.BindSymbolicVars({"n": -1}), "cannot be negative"),
        (lambda p: p.LegalizeOps({"relax.ad": None}), "no operator relax.ad; did you mean relax.add"),
        (lambda p: p.FuseOpsByPattern([], entry_functions=["f"]), "no function f"),
        (lambda p: p.MetaScheduleTuneTIR("unused", 1), "no PrimFunc to tune; run LegalizeOps"),
        (lambda p: p.MetaScheduleApplyDatabase(), "needs a work_dir"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(xtir.XtirError, match=message):
        make(relax.transform)(from_source(DENSE))


def test_transposed_products():
    mod = relax.transform.FuseTransposeMatmul()(from_source(PARALLEL))
    assert "permute_dims" not in mod.script()
    assert_same(plain(xtir.execute(mod, X, W)), [np.exp(X @ W), X @ W.T])


def test_a_rewriter_for_any_rank_and_dtype():
    @R.rewriter
    class Twice:
        @R.function
        def pattern(a: R.Tensor):
            return a + a

        @R.function
        def replacement(a: R.Tensor):
            return a * 2

    @R.rewriter
    class Rotate:
        @T.prim_func(private=True)
        def swap(a: T.Buffer((2,), "float32"), b: T.Buffer((2,), "float32")):
            for i in range(2):
                b[i] = a[1 - i]

        @R.function
        def pattern(a: R.Tensor(dtype="float32")):
            halves = R.split(a, 2)
            return R.concat((halves[1], halves[0]))

        @R.function
        def replacement(a: R.Tensor(dtype="float32")):
            return R.flip(a, 0) if a.ty.ndim > 1 else R.call_tir(Rotate.swap, a, a.ty)  # noqa: F821

    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), i: R.Tensor((2,), "int8"), v: R.Tensor((2,), "float32")):
        ints, halves = R.split(i, 2), R.split(v, 2)
        return x + x, i + i, x + R.exp(x), R.concat((ints[1], ints[0])), R.concat((halves[1], halves[0]))

    rewritten = (Twice | Rotate)(xtir.IRModule({"main": main}))
    text = rewritten.script()
    assert [text.count(f"R.{name}(") for name in ("multiply", "add", "concat", "call_tir")] == [2, 1, 1, 1]
    arguments = X, np.int8([3, 100]), B[:2]
    assert_same(plain(xtir.execute(rewritten, *arguments)), plain(xtir.execute(main, *arguments)))


def test_weights_are_bundled_or_transformed_once(tvm):  # noqa: F811
    text = DENSE.replace("R.matmul(x, w)", "R.matmul(x, R.permute_dims(R.add(w, R.const(1.0))))")
    mod = tvm.parse(text)
    mod["main"] = mod["main"].with_attr("num_input", 1)
    weights = [W.T - 1, B]
    assert_same(tvm.run(tvm.relax.transform.BundleModelParams()(mod), X, weights), dense())
    lifted = tvm.relax.transform.LiftTransformParams()(mod)
    assert "relax.permute_dims" not in names_in(tvm, lifted["main"])
    vm = tvm.machine(lifted)
    transformed = vm["main_transform_params"](tvm.given(weights))
    assert_same(plain(transformed), [B, W])
    assert_same(plain(vm["main"](tvm.given(X), *transformed)), dense())


def test_a_pass_on_dataflow_blocks(tvm):  # noqa: F811
    @tvm.functor.mutator
    class Absolute(tvm.relax.PyExprMutator):
        def visit_call_(self, call):
            return tvm.relax.op.abs(call.args[0]) if call.op.name == "relax.nn.relu" else call

    @tvm.relax.transform.dataflowblock_pass(opt_level=0)
    def by_mutator(block, mod, _):
        return Absolute(mod).visit_binding_block(block)

    @tvm.relax.transform.dataflowblock_pass(opt_level=0)
    class Unchanged:
        def transform_dataflowblock(self, block, mod, _):
            return tvm.relax.DataflowBlock(list(block.bindings))

    assert_same(tvm.run(Unchanged()(by_mutator(tvm.parse(DENSE))), X, W, B), dense(np.abs))


def test_a_group_with_a_convolution_and_its_weights_compiles():
    filters, bias, image = R.const(floats(8, 8, 3, 3)), R.const(floats(8, 1, 1)), floats(1, 8, 6, 6)

    @R.function
    def main(x: R.Tensor((1, 8, 6, 6), "float32")):
        with R.dataflow():
            y = R.nn.relu(R.nn.conv2d(R.nn.relu(R.nn.conv2d(x, filters, padding=1) + bias), filters) + bias)
            R.output(y)
        return y

    pattern = dpl.make_fused_bias_activation_pattern("relax.nn.conv2d", True, "relax.nn.relu")
    grouped = relax.transform.FuseOpsByPattern([("a.conv", pattern)])(main)
    assert len(grouped.functions) == 3
    assert_same(plain(xtir.compile(grouped)["main"](image)), xtir.execute(main, image), 1e-3)
