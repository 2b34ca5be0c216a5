"""Passes and primitives tell the rewriter of every edit, and mix with xDSL's own patterns and driver."""

import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import operators
import pytest
from support import sample
from xdsl.dialects import arith
from xdsl.ir import Block, Region
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriterListener,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import DiagnosticException

import xtir
from xtir.dialects.core import edits
from xtir.passes.manager.patterns import apply_patterns
from xtir.passes.stir.convert_blocks_to_opaque import _RemoveAxes
from xtir.schedule.core import applying
from xtir.schedule.core.step import StepPattern
from xtir.tools.config import context_for
from xtir.tools.driver import XtirOptMain

pytestmark = pytest.mark.filterwarnings("ignore::xtir.dialects.support.errors.XtirWarning")
TESTS = Path(__file__).parents[1]


class Witness:
    """Listens to a rewriter, and compares what it heard with what really changed in a module."""

    def __init__(self, module):
        self.module = module
        self.inserted, self.removed, self.modified = set(), set(), set()
        self.listener = PatternRewriterListener(
            operation_insertion_handler=[lambda op: self.inserted.update(op.walk())],
            operation_removal_handler=[lambda op: self.removed.update(op.walk())],
            operation_modification_handler=[self.modified.add],
        )
        self.contents, self.places = self.snapshot()

    def snapshot(self):
        contents, places = {}, {}
        for op in self.module.walk():
            arguments = [block.args for region in op.regions for block in region.blocks]
            contents[op] = (tuple(op.operands), op.results, arguments, {**op.properties}, {**op.attributes})
            places[op] = op.parent
        return contents, places

    def unheard(self):
        contents, places = self.snapshot()
        found = [f"erased {op.name}" for op in self.contents.keys() - contents.keys() - self.removed]
        for op in contents.keys() - self.inserted:
            if op not in self.contents:
                found.append(f"inserted {op.name}")
            elif places[op] is not self.places[op]:
                found.append(f"moved {op.name}")
            elif contents[op] != self.contents[op] and op not in self.modified:
                found.append(f"modified {op.name}")
        stayed = (contents.keys() & self.contents.keys()) - self.inserted
        if [op for op in contents if op in stayed] != [op for op in self.contents if op in stayed]:
            found.append("reordered ops")
        return sorted(set(found))


def pipelines(path):
    """The options of each `xtir-opt` that runs passes on a lit file."""
    found = {}
    for line in re.findall(r"RUN: (?:%opt|xtir-opt %s) ([^|\n]*)", path.read_text()):
        words = shlex.split(line)
        options = [w for pair in zip(words, words[1:]) if pair[0] in ("-p", "--config") for w in pair]
        if "-p" in options and "%" not in "".join(options):
            found[tuple(options)] = None
    return list(found)


def cases(path, driver, most):
    """The modules of a lit file, apart from those that test the parser or the verifier."""
    language = path.suffix[1:]
    for text in sample(re.split(r"(?m)^(?://|#) -----$", path.read_text()), most):
        try:
            module = driver.parse(text, str(path), language)
            module.verify()
        except DiagnosticException:
            continue
        yield module


def each_pass(path, most):
    """Each module of a lit file with each pass of its pipelines, which the caller is to apply."""
    for options in sample(pipelines(path), 1):
        driver = XtirOptMain([str(path), *options])
        with context_for(driver.args.config):
            for module in cases(path, driver, most):
                yield (
                    module,
                    [lambda module, p=p: p.apply(driver.ctx, module) for p in driver.pipeline.passes],
                )


def lit_files(folder):
    files = sorted(file for file in (TESTS / folder).rglob("*") if file.suffix in (".py", ".mlir"))
    return [pytest.param(file, id=file.stem) for file in files if pipelines(file)]


@pytest.mark.parametrize("path", lit_files("passes"))
def test_a_listener_hears_every_edit_of_a_pass(path):
    for module, passes in each_pass(path, 2):
        with suppress(DiagnosticException):  # some cases are refusals
            for apply in passes:
                witness, rewriter = Witness(module), PatternRewriter(InsertPoint.at_end(Block()))
                rewriter.extend_from_listener(witness.listener)
                with edits.Reporting(rewriter, module):
                    apply(module)
                assert witness.unheard() == []


class Bounded(RewritePattern):
    """Fails where a greedy driver would go on for ever."""

    def __init__(self, pattern):
        self.pattern, self.rewrites = pattern, 0

    def match_and_rewrite(self, op, rewriter):
        self.pattern.match_and_rewrite(op, rewriter)
        self.rewrites += rewriter.has_done_action
        assert self.rewrites < 300, f"{type(self.pattern).__name__} does not converge"


def run_by_xdsl(root, *patterns, inner_first=False):
    """A stand-in for `apply_patterns` that leaves the work to xDSL's greedy driver."""
    if edits.reporting_for(root) is not None:  # a pattern is calling
        apply_patterns(root, *patterns, inner_first=inner_first)
        return
    for pattern in patterns:
        witness = Witness(edits.outermost(root))
        walker = PatternRewriteWalker(
            Bounded(pattern),
            walk_reverse=inner_first,
            walk_regions_first=inner_first,
            listener=witness.listener,
        )
        changed = [region for region in root.regions if walker.rewrite_region(region)]
        assert witness.unheard() == []
        assert bool(changed) == bool(witness.inserted | witness.removed | witness.modified)


@pytest.mark.parametrize("path", lit_files("passes"))
def test_xdsls_driver_runs_the_patterns_of_a_pass_to_their_end(path, monkeypatch):
    for module, passes in each_pass(path, 2):
        for name, loaded in list(sys.modules.items()):
            if name.startswith("xtir.passes.") and vars(loaded).get("apply_patterns") is apply_patterns:
                monkeypatch.setattr(loaded, "apply_patterns", run_by_xdsl)
        try:
            for apply in passes:
                apply(module)
        except DiagnosticException:
            continue
        module.verify()


def step_by_xdsl(step):
    """A stand-in that has xDSL's driver run the pattern of a step, on a sequence that holds its op."""
    witness = Witness(step.function)
    sequence = Region(Block([step.op]))
    try:
        changed = PatternRewriteWalker(StepPattern(step), listener=witness.listener).rewrite_region(sequence)
    finally:
        step.op.detach()
    assert step.results is not None
    assert witness.unheard() == []
    assert changed == bool(witness.inserted | witness.removed | witness.modified)


@pytest.mark.parametrize("path", lit_files("schedule/primitives"))
def test_xdsls_driver_runs_each_primitive_and_hears_every_edit(path, monkeypatch):
    monkeypatch.setattr(applying, "_rewrite", step_by_xdsl)
    for module, passes in each_pass(path, 3):
        with suppress(DiagnosticException):  # some cases are refusals
            for apply in passes:
                apply(module)


def test_xdsls_driver_sees_whether_a_pattern_changed_anything():
    module = xtir.IRModule.from_expr(operators.in_place(4, 4)).op
    assert PatternRewriteWalker(_RemoveAxes()).rewrite_module(module)
    assert not PatternRewriteWalker(_RemoveAxes()).rewrite_module(module)


def test_apply_patterns_runs_plain_xdsl_patterns():
    class AddToSubtract(RewritePattern):
        @op_type_rewrite_pattern
        def match_and_rewrite(self, op: arith.AddfOp, rewriter: PatternRewriter):
            rewriter.replace(op, arith.SubfOp(op.lhs, rewriter.insert(arith.NegfOp(op.rhs))))

    for pattern in (AddToSubtract(), GreedyRewritePatternApplier([AddToSubtract()])):
        module = xtir.IRModule.from_expr(operators.matmul(4, 4, 4)).op
        apply_patterns(module, pattern)
        module.verify()
        names = [op.name for op in module.walk()]
        assert "arith.addf" not in names and names.index("arith.negf") + 1 == names.index("arith.subf")
