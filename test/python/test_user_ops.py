"""A package's own pure ops stand in a kernel: they are verified, scheduled, and lowered by a pass or an expansion."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from xdsl.dialects.builtin import FloatAttr, f32
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, prop_def, result_def, traits_def
from xdsl.traits import Pure

import xtir
from xtir import s_tir
from xtir.dialects.core.parsing import default_context
from xtir.passes.upstream.convert_tirx_to_scf import ConvertTirxToSCF
from xtir.plugin import Emitter, FunctionPass, HasExpansion, OpPattern, apply_patterns, dtypes
from xtir.script import from_source


class UnaryOp(IRDLOperation):
    x = operand_def(f32)
    result = result_def(f32)
    assembly_format = "$x attr-dict"


@irdl_op_definition
class SoftplusOp(UnaryOp, HasExpansion):
    name = "toy.softplus"
    traits = traits_def(Pure())

    def expand(self, emitter):
        return emitter.op("math.log", emitter.value(ShiftOp.by(1.0, emitter.op("math.exp", self.x))))


@irdl_op_definition
class ShiftOp(UnaryOp, HasExpansion):
    name = "toy.shift"
    amount = prop_def(FloatAttr)
    traits = traits_def(Pure())
    assembly_format = "$x `by` $amount attr-dict"

    @classmethod
    def by(cls, amount, x):
        return cls(operands=[x], result_types=[f32], properties={"amount": FloatAttr(amount, f32)})

    def expand(self, emitter):
        return emitter.op("arith.addf", self.x, emitter.constant(self.amount.value.data, dtypes.FLOAT32))


@irdl_op_definition
class SquareOp(UnaryOp):
    name = "toy.square"
    traits = traits_def(Pure())


@irdl_op_definition
class LogOp(UnaryOp):
    name = "toy.log"


class LowerSquare(OpPattern[SquareOp]):
    root = SquareOp

    def rewrite(self, op, rewriter):
        rewriter.replace(op, [], [Emitter.before(op).op("arith.mulf", op.x, op.x)])


@dataclass(frozen=True)
class LowerToy(FunctionPass):
    name = "lower-toy"

    def run(self, function):
        apply_patterns(function, LowerSquare())


def module(op):
    """B = op(A), and C = the sums of the rows of B."""
    context = default_context()
    context.load_dialect(Dialect("toy", [SoftplusOp, ShiftOp, SquareOp, LogOp]))
    text = f"""
    func.func @main(%A: memref<6x40xf32>, %C: memref<6xf32>) {{
      %B = tirx.alloc : memref<6x40xf32>
      tirx.for %i < 6 {{ tirx.for %j < 40 {{
        stir.block "B" (S %vi < 6 = %i, S %vj < 40 = %j) {{
          %x = tirx.load %A[%vi, %vj]
          %y = {op}
          tirx.store %y, %B[%vi, %vj]
        }}
      }} }}
      tirx.for %i < 6 {{ tirx.for %k < 40 {{
        stir.block "C" (S %vi < 6 = %i, R %vk < 40 = %k) {{
          stir.init {{
            %zero = arith.constant 0.0 : f32
            tirx.store %zero, %C[%vi]
          }}
          %c = tirx.load %C[%vi]
          %b = tirx.load %B[%vi, %vk]
          %sum = arith.addf %c, %b : f32
          tirx.store %sum, %C[%vi]
        }}
      }} }}
      func.return
    }}"""
    return xtir.IRModule.from_op(xtir.ir.parse_mlir(text, "toy.mlir", context))


A = np.linspace(-3, 3, 240, dtype="float32").reshape(6, 40)
SOFTPLUS = np.log1p(np.exp(A)).sum(1)


def result_of(call):
    call(A, sums := np.zeros(6, "float32"))
    return sums


def vectorized(mod):
    sch = s_tir.Schedule(mod)
    rows, columns = sch.get_loops("B")
    sch.vectorize(sch.split(columns, [None, 16])[1])
    sch.parallel(rows)
    return sch.mod


def test_an_expansion_runs_on_the_reference_executor_and_prints_as_tvmscript():
    mod = module("toy.softplus %x")
    for program in (mod, from_source(mod.script())):
        assert result_of(lambda *arrays: xtir.execute(program, *arrays)) == pytest.approx(SOFTPLUS, 1e-5)  # noqa: B023
    assert "toy.softplus" in str(mod.op)


def test_an_op_is_scheduled_and_its_expansion_vectorizes():
    sch = s_tir.Schedule(module("toy.softplus %x"), check_results=True)
    sch.compute_inline("B")
    assert str(sch.mod.op).count("toy.softplus") == 1
    executable = xtir.compile(vectorized(module("toy.softplus %x")))
    assert result_of(executable["main"]) == pytest.approx(SOFTPLUS, 1e-5)
    assert " x float>" in executable.inspect_source() and "expf" not in executable.inspect_source()


@pytest.mark.parametrize("target", ["llvm", "cuda", "opencl"])
def test_default_schedules_take_it(target):
    executable = xtir.compile(module("toy.softplus %x"), target, schedule="default", emulate=target != "llvm")
    assert result_of(executable["main"]) == pytest.approx(SOFTPLUS, 1e-5)


def test_the_export_to_scf_expands_it():
    passes = [s_tir.transform.LowerInitBlock(), s_tir.transform.ConvertBlocksToOpaque()]
    lowered = xtir.transform.Sequential([*passes, s_tir.transform.LowerOpaqueBlock()])(
        module("toy.softplus %x")
    )
    ConvertTirxToSCF().apply(default_context(), exported := lowered.op)
    assert "math.exp" in str(exported) and "toy." not in str(exported)


@pytest.mark.parametrize("phase", [0, 1, 3])
@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_a_pass_of_the_user_lowers_it(target, phase):
    with xtir.transform.PassContext(config={"tirx.add_lower_pass": [(phase, LowerToy())]}):
        executable = xtir.compile(
            module("toy.square %x"), target, schedule="default", emulate=target != "llvm"
        )
    assert result_of(executable["main"]) == pytest.approx((A * A).sum(1), 1e-5)


def test_an_unused_op_is_removed():
    mod = module("toy.shift %x by 2.0 : f32\n%unused = toy.square %x")
    assert result_of(xtir.compile(mod)["main"]) == pytest.approx((A + 2).sum(1), 1e-5)


def test_the_cache_follows_the_expansion(tmp_path, monkeypatch):
    monkeypatch.setenv("XTIR_CACHE_DIR", str(tmp_path))
    assert result_of(xtir.compile(module("toy.softplus %x"))["main"]) == pytest.approx(SOFTPLUS, 1e-5)
    monkeypatch.setattr(SoftplusOp, "expand", lambda self, emitter: emitter.op("math.absf", self.x))
    assert result_of(xtir.compile(module("toy.softplus %x"))["main"]) == pytest.approx(abs(A).sum(1), 1e-5)


@pytest.mark.parametrize(
    "use",
    [
        lambda mod: xtir.compile(vectorized(mod)),
        lambda mod: xtir.compile(mod, "cuda", schedule="default"),
        lambda mod: xtir.compile(mod, "opencl", schedule="default"),
        lambda mod: result_of(lambda *arrays: xtir.execute(mod, *arrays)),
        lambda mod: mod.script(),
    ],
)
def test_an_op_that_nothing_lowers_is_refused_at_its_place(use):
    with pytest.raises(xtir.XtirError, match=r"toy.mlir:7:11: xtir does not know toy.square"):
        use(module("toy.square %x"))


def test_an_op_that_is_not_pure_is_refused():
    with pytest.raises(xtir.XtirError, match=r"toy.mlir:7:11: toy.log is not supported .* must be Pure"):
        module("toy.log %x")


@pytest.mark.parametrize(
    ("expand", "message"),
    [
        (lambda op, emitter: None, "must give a value of the type of its result"),
        (
            lambda op, emitter: emitter.op("arith.addi", op.x, op.x),
            "in the expansion of toy.shift: arith.addi",
        ),
        (lambda op, emitter: emitter.value(ShiftOp.by(1.0, op.x)), "does not come to an end"),
    ],
)
def test_a_faulty_expansion_is_reported(expand, message, monkeypatch):
    monkeypatch.setattr(ShiftOp, "expand", expand)
    with pytest.raises(xtir.XtirError, match=f"toy.mlir:7:11: .*{message}"):
        xtir.compile(module("toy.shift %x by 1.0 : f32"))


def test_importing_xtir_patches_nothing():
    program = """
import importlib, pkgutil, sys
import xdsl.dialects.arith, xdsl.dialects.func, xdsl.dialects.llvm, xdsl.dialects.math, xdsl.xdsl_opt_main

def members():
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "xdsl":
            for key, value in list(vars(module).items()):
                found[name, key] = value
                if isinstance(value, type):
                    found |= {(name, key, field): member for field, member in vars(value).items()}
    return found

before, finders = members(), list(sys.meta_path)
import xtir.dialects, xtir.plugin, xtir.script.ir_builder.tirx, xtir.tools.driver
for module in pkgutil.walk_packages(xtir.dialects.__path__, "xtir.dialects."):
    importlib.import_module(module.name)
after = members()
assert [key for key, value in before.items() if after[key] is not value] == []
assert [key for key in after if len(key) == 3 and key[:2] in before and key not in before and key[2][:2] != "__"] == []
assert sys.meta_path == finders
"""
    subprocess.run([sys.executable, "-c", program], check=True)
