"""Passes as functions on modules, and their context."""

import sys
import types
from dataclasses import dataclass

import numpy as np
import pytest
from support import assert_compiles_right, parse
from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

import xtir
from xtir import s_tir, tirx
from xtir.ir import instrument
from xtir.passes.pipeline import LowerSTir
from xtir.plugin import FunctionPass
from xtir.s_tir.pipeline import PIPELINE_MAP, default_s_tir_pipeline
from xtir.transform import PassContext, Sequential, module_pass

DOUBLE = """
    @T.prim_func
    def main(A: T.Buffer((2, 8))):
        for i in range(2):
            for j in T.vectorized(8):
                with T.sblock("double"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    A[vi, vj] = A[vi, vj] * 2.0
    """


def test_passes_leave_their_input_unchanged():
    mod = xtir.IRModule.from_expr(parse(DOUBLE))
    before = mod.script()
    assert Sequential(LowerSTir().steps(mod.op))(mod).script() == LowerSTir()(mod).script() != before
    assert mod.script() == before


def spoil(func):
    func.op.attributes["spoiled"] = func.op.sym_name
    return func


def spoil_all(mod):
    spoil(mod["main"])
    mod["added"] = mod["main"]
    mod.attrs["list"].append(2)
    return mod


class Spoil(xtir.transform.Pass):
    def rewrite(self, module):
        module.body.block.last_op.attributes["spoiled"] = module.body.block.last_op.sym_name


class SpoilingRule(s_tir.dlight.ScheduleRule):
    def apply(self, func, target, tunable):
        return s_tir.Schedule(spoil(func))


def compile_with_added_pass(mod):
    with PassContext(config={"tirx.add_lower_pass": [(0, spoil_all)]}):
        xtir.compile(mod)


@pytest.mark.parametrize(
    "apply",
    [
        tirx.transform.prim_func_pass(lambda func, mod, ctx: spoil(func)),
        tirx.transform.prim_func_pass(lambda func, mod, ctx: spoil_all(mod)["main"]),
        module_pass(lambda mod, ctx: spoil_all(mod)),
        Sequential([spoil_all]),
        Spoil(),
        s_tir.dlight.ApplyDefaultSchedule(SpoilingRule()),
        lambda mod: xtir.compile(mod, tir_pipeline=lambda own: LowerSTir()(spoil_all(own))),
        compile_with_added_pass,
        lambda mod: Sequential([])(mod).functions.clear(),
    ],
)
def test_no_kind_of_pass_can_change_its_input(apply):
    mod = xtir.IRModule({"main": parse(DOUBLE)}, {"list": [1], "target": xtir.target.Target("llvm")})
    before = mod.script()
    with xtir.target.Target("llvm"):
        apply(mod)
    assert mod.script() == before


def test_a_lowered_function_compiles():
    func = parse(DOUBLE)
    assert_compiles_right(func, LowerSTir()(func)["main"])


def test_vectorization_can_be_turned_off():
    func = parse(DOUBLE)
    with PassContext(config={"tirx.disable_vectorize": True}):
        assert "vector<" not in str(LowerSTir()(func)["main"].op)
    assert "vector<8xf32>" in str(LowerSTir()(func)["main"].op)


def test_unknown_config_key():
    with pytest.raises(xtir.XtirError, match="did you mean tirx.disable_vectorize"):
        PassContext(config={"tir.disable_vectorize": True})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"s_tir.LoopPartition": {"partition_const_loops": True}}, "did you mean partition_const_loop"),
        ({"tirx.vtcm_capacity": "large"}, "takes a whole number"),
    ],
)
def test_bad_config(config, message):
    with pytest.raises(xtir.XtirError, match=message):
        PassContext(config=config)


def recording(log, name, **options):
    return module_pass(lambda mod, ctx: log.append(name) or mod, name=name, **options)


def test_a_sequence_follows_its_context():
    log = []
    passes = Sequential([recording(log, f"P{level}", opt_level=level) for level in range(5)])
    with PassContext(opt_level=2, disabled_pass=["P1"], required_pass=["P4"]):
        passes(parse(DOUBLE))
    assert log == ["P0", "P2", "P4"]


def test_required_passes_run_first():
    mod = Sequential([recording([], "P", required=["s_tir.ConvertBlocksToOpaque"])])(parse(DOUBLE))
    assert "T.axis" not in mod.script()


def test_passes_from_classes():
    @tirx.transform.prim_func_pass(opt_level=0)
    class Mark:
        def __init__(self, value):
            self.value = value

        def transform_function(self, func, mod, ctx):
            return func.with_attr("mark", self.value)

    assert Mark(3)(parse(DOUBLE))["main"].attrs["mark"] == 3
    with pytest.raises(xtir.XtirError, match="must return an object of IRModule, not NoneType"):
        module_pass(lambda mod, ctx: None)(parse(DOUBLE))


def test_instruments_see_and_skip_the_steps_of_a_compile(tmp_path):
    @instrument.pass_instrument
    class NoVectors:
        def should_run(self, mod, info):
            return info.name != "tirx.UnrollLoop"

    timing = instrument.PassTimingInstrument()
    with PassContext(instruments=[NoVectors(), timing, instrument.DumpIR(tmp_path)]):
        assert_compiles_right(parse(DOUBLE))
    assert "\n  tirx.VectorizeLoop: " in timing.render() and "UnrollLoop" not in timing.render()
    (dump,) = tmp_path.glob("*_tirx.FlattenBuffer.py")
    assert_compiles_right(parse(DOUBLE), parse(dump.read_text()))


def test_added_passes_and_pipelines(monkeypatch):
    log = []
    monkeypatch.setitem(
        PIPELINE_MAP, "mine", lambda: Sequential([recording(log, "own"), default_s_tir_pipeline()])
    )
    with PassContext(
        config={"tirx.add_lower_pass": [(2, recording(log, "late")), (0, recording(log, "early"))]}
    ):
        assert_compiles_right(parse(DOUBLE), tir_pipeline="mine")
    assert log == ["own", "early", "late"]
    with pytest.raises(xtir.XtirError, match="did you mean mine"):
        xtir.compile(parse(DOUBLE), tir_pipeline="mime")


def test_renew_defs_shares_nothing():
    renewed = s_tir.renew_defs(func := parse(DOUBLE))
    assert xtir.ir.structural_equal(func, renewed) and set(func.op.walk()).isdisjoint(renewed.op.walk())


def test_profile_counts_calls():
    with PassContext(config={"tirx.instrument_lwp": True}):
        executable = xtir.compile(parse(DOUBLE))
    for _ in range(3):
        executable["main"](np.ones((2, 8), np.float32))
    (total,) = executable.profile()
    assert (total.function, total.label, total.calls) == ("main", "total", 3)


def test_show_highlights_where_it_can(capsys, monkeypatch):
    (func := parse(DOUBLE)).show()
    assert capsys.readouterr().out.strip() == func.script().strip()
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    s_tir.Schedule(func).show()
    assert "\x1b[" in capsys.readouterr().out
    shown, shell = [], types.SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(
        sys.modules, "IPython.display", types.SimpleNamespace(display=lambda d, raw: shown.append(d))
    )
    func.show()
    assert "<span" in shown[0]["text/html"] and not capsys.readouterr().out


def test_passes_keep_the_names_that_tvm_gives_them():
    assert s_tir.transform.ThreadSync("shared").info.name == "s_tir.ThreadSync"
    assert s_tir.transform.HoistExpression().info.name == "s_tir.HoistExpression"
    assert tirx.transform.NarrowDataType(32).info.name == "tirx.NarrowDataType"
    assert tirx.transform.SplitHostDevice().info.name == "tirx.SplitHostDevice"


def store_before_its_value(func):
    store = next(op for op in func.walk() if op.name == "tirx.store")
    block = store.parent
    store.detach()
    block.insert_op_before(store, block.first_op)


@dataclass(frozen=True)
class Faulty(FunctionPass):
    name = "faulty"

    def run(self, function):
        store_before_its_value(function)


@dataclass(frozen=True)
class PlainFaulty(ModulePass):
    name = "plain-faulty"

    def apply(self, ctx, op):
        store_before_its_value(op)


def faulty_function(mod):
    store_before_its_value(mod["main"].op)
    return mod


@pytest.mark.parametrize(
    ("step", "name"),
    [(Faulty(), "Faulty"), (PlainFaulty(), "plain-faulty"), (faulty_function, "faulty_function")],
)
def test_the_verifier_names_a_pass_that_leaves_invalid_ir(step, name):
    message = f"the pass {name} left invalid IR"
    with pytest.raises(xtir.XtirError, match=message):
        Sequential([step])(parse(DOUBLE))
    with (
        PassContext(config={"tirx.add_lower_pass": [("blocks", step)]}),
        pytest.raises(xtir.XtirError, match=message),
    ):
        xtir.compile(parse(DOUBLE))


def test_a_pass_of_xdsl_runs_in_a_pipeline():
    with PassContext(config={"tirx.add_lower_pass": [("vectors", CommonSubexpressionElimination())]}):
        assert_compiles_right(parse(DOUBLE))
    misspelled = PassContext(config={"tirx.add_lower_pass": [("vector", lambda mod: mod)]})
    with misspelled, pytest.raises(xtir.XtirError, match="one of blocks, flat, vectors, storage"):
        xtir.compile(parse(DOUBLE))
