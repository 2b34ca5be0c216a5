"""The driver of `xtir-opt`: reads MLIR or TVMScript, runs passes, and prints the result."""

from __future__ import annotations

import argparse
import re
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import IO

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.printer import Printer
from xdsl.universe import XDSL_UNIVERSE, Universe
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from xtir import __version__
from xtir.dialects.core.parsing import parse_mlir
from xtir.dialects.support import gpus
from xtir.dialects.support.errors import WARNING_LOGS, XtirError, XtirWarning, did_you_mean
from xtir.dialects.support.files import read_text, suffix_of, write_whole
from xtir.tools.config import add_config, context_for
from xtir.tools.diagnostics import Diagnostic, expectations, mismatches
from xtir.tools.paths import InputPath, OutputPath, guarded
from xtir.tools.universe import UNIVERSE

_SEPARATORS = {"mlir": "// -----", "py": "# -----"}

_LANGUAGES = {".py": "py", ".onnx": "onnx", ".pt2": "pt2"}
_SHORT_FORMATS = re.compile(r"^(?=(llvm|asm)(\{|$))")
"""xDSL has its own `llvm` format, so ours are registered as `xtir-llvm` and `xtir-asm`."""


class XtirOptMain(xDSLOptMain):
    """xDSL's driver, with errors that point at the source and output that is written whole or not at all."""

    version_format = f"xtir-opt {__version__}, on xdsl {{xdsl_version}}"

    def __init__(self, args: Sequence[str] | None = None) -> None:
        try:
            super().__init__(
                "Runs passes on MLIR (.mlir) or TVMScript (.py) text, or on an ONNX or PyTorch model.", args
            )
        except (ArgSpecParseError, ParseError, ValueError) as error:
            raise XtirError(str(error).strip()) from None
        if self.args.frontend not in (None, *_SEPARATORS):
            raise XtirError(f"-f takes mlir or py, not {self.args.frontend!r}")
        for option in ("shrink", "no_implicit_module"):
            if getattr(self.args, option):
                raise XtirError(f"xtir-opt does not support xdsl-opt's --{option.replace('_', '-')}")
        self.args.target = _SHORT_FORMATS.sub("xtir-", self.args.target.strip())

    def register_all_dialects(self) -> None:
        """Passes are registered here too, as each search for plugins takes 10 ms."""
        plugins = Universe.get_multiverse()
        for name, factory in (plugins.all_dialects | UNIVERSE.all_dialects).items():
            self.ctx.register_dialect(name, factory)
        self.available_passes = plugins.all_passes | UNIVERSE.all_passes

    def register_all_passes(self) -> None:
        """See `register_all_dialects`."""

    def register_all_frontends(self) -> None:
        """`parse` reads both languages, so only their names are needed here."""
        self.available_frontends = dict.fromkeys(_SEPARATORS, lambda _: ModuleOp([]))

    def register_all_targets(self) -> None:
        """xDSL's other formats know none of our ops, and some would print nothing without a word."""
        formats = UNIVERSE.all_targets
        self.available_targets = {"mlir": XDSL_UNIVERSE.all_targets["mlir"], **formats}
        self.available_targets |= {"llvm": formats["xtir-llvm"], "asm": formats["xtir-asm"]}

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        verify = arg_parser._option_string_actions["--verify-diagnostics"]
        verify.help = "Fail unless the errors and warnings are those that `expected-error` comments name"
        add_config(arg_parser.add_argument)
        arg_parser.add_argument(
            "--print-ir-after-all", action="store_true", help="Print the IR after each pass, to stderr"
        )
        arg_parser.add_argument(
            "--print-diagnostics",
            action="store_true",
            help="Print an error in place of that part's output, go on, and exit with 0",
        )
        arg_parser.add_argument(
            "--check-results",
            action="store_true",
            help="Run each function on seeded data before and after each pass, and fail if a result changes",
        )

    def setup_pipeline(self) -> None:
        for spec in parse_pipeline(self.args.passes):
            name = spec.name
            if name not in self.available_passes:
                raise XtirError(f"unknown pass {name!r}{did_you_mean(name, self.available_passes)}")
            try:
                self.available_passes[name]().from_spec(spec)
            except ValueError as error:
                raise XtirError(f"bad options for the pass {name}: {error}") from None
        super().setup_pipeline()

    def run(self) -> None:
        """It only prints, so it asks no driver what `cuda` stands for."""
        with guarded(self._files()), context_for(self.args.config), gpus.ASSUMED.entered(gpus.DEFAULT):
            self._run()

    def _files(self) -> argparse.Namespace:
        """xDSL declares the options that name files, so they get their types here."""
        scripts = [getattr(step, "script", None) for step in self.pipeline.passes]
        files = argparse.Namespace(
            file=InputPath(self.args.input_file or "-"),
            scripts=[InputPath(script) for script in scripts if isinstance(script, str)],
        )
        if self.args.output_file not in (None, "-"):
            files.output_file = OutputPath(self.args.output_file)
        return files

    def _run(self) -> None:
        path = self.args.input_file or "-"
        language = self.args.frontend or _LANGUAGES.get(suffix_of(path), "mlir")
        separator = _SEPARATORS.get(language, _SEPARATORS["mlir"])
        chunks = [""]  # a model is read by its importer
        if language not in ("onnx", "pt2"):
            chunks = list(self._chunks(read_text(path), separator))
        filename = "<stdin>" if path == "-" else path
        if self.args.verify_diagnostics:
            outputs = self._verified(chunks, filename, language)
        else:
            outputs = [self._process(chunk, filename, language) for chunk in chunks]
        text = f"{separator}\n".join(outputs)
        if self.args.output_file not in (None, "-"):
            write_whole(self.args.output_file, text.encode())
        elif sys.stdout is None:
            raise XtirError("cannot write the output: the standard output is closed")
        else:
            sys.stdout.write(text)

    def _verified(self, chunks: Sequence[str], filename: str, language: str) -> list[str]:
        """The output of each part, which is empty if that fails as its comments expect."""
        outputs: list[str] = []
        problems: list[str] = []
        for chunk in chunks:
            expected = expectations(chunk, filename)
            found: list[Diagnostic] = []
            log: list[str] = []
            with WARNING_LOGS.entered(log), warnings.catch_warnings(action="ignore", category=XtirWarning):
                try:
                    outputs.append(self._process(chunk, filename, language))
                except XtirError as error:
                    found.append(Diagnostic.of_error(error, filename))
                    outputs.append("")
            found += [Diagnostic.of_warning(text, filename) for text in log]
            problems += mismatches(expected, found, filename)
        if problems:
            raise XtirError("\n".join(["the diagnostics are not the expected ones", *problems]))
        return outputs

    def _process(self, text: str, filename: str, language: str) -> str:
        tolerated = self.args.parsing_diagnostics or self.args.print_diagnostics
        try:
            module = self.parse(text, filename, language)
            tolerated = self.args.print_diagnostics
            self.apply_passes(module)
            return self._output(module)
        except DiagnosticException as error:
            if tolerated:
                return f"error: {error}\n"
            if isinstance(error, XtirError):
                raise
            raise XtirError(str(error)) from None

    def _chunks(self, text: str, separator: str) -> Iterator[str]:
        """Each part starts with blank lines, so that its line numbers are those of the file."""
        if not self.args.split_input_file:
            yield text
            return
        skipped = 0
        line = re.compile(rf"^[ \t]*{separator}[ \t\r]*$", re.MULTILINE)
        for chunk in line.split(text):
            yield "\n" * skipped + chunk
            skipped += chunk.count("\n")

    def parse(self, text: str, filename: str, language: str) -> ModuleOp:
        if language == "mlir":
            return parse_mlir(text, filename, self.ctx)
        if language == "onnx":
            from xtir.importers.onnx import from_onnx

            return from_onnx(filename).op
        if language == "pt2":
            from xtir.tools.sources import read_exported

            return read_exported(filename, {}).op
        from xtir.passes.manager.module import IRModule
        from xtir.script import from_source

        return IRModule.of(from_source(text, filename=filename)).op

    def apply_passes(self, prog: ModuleOp) -> None:
        if self._verifies(prog):
            from xtir.dialects.kernels.function import verify_op

            verify_op(prog)
        for step in self.pipeline.passes:
            self._run_pass(step, prog)

    def _run_pass(self, step: ModulePass, module: ModuleOp) -> None:
        """xtir's passes go through the pass manager by themselves, as under any driver of xDSL's."""
        from xtir.passes.manager.base import verify_after

        before = module.clone() if self.args.check_results else None
        start = time.perf_counter()
        self._apply(step, module)
        if self.args.time_passes:
            print(f"{step.name} took {time.perf_counter() - start:.4f} s", file=sys.stderr)
        if self._verifies(module):
            verify_after(step.name, module)
        if before is not None:
            _compare(before, module, step)
        if self.args.print_between_passes and step is not self.pipeline.passes[-1]:
            _show(module, step, sys.stdout)
        if self.args.print_ir_after_all:
            _show(module, step, sys.stderr)

    def _apply(self, step: ModulePass, module: ModuleOp) -> None:
        try:
            step.apply(self.ctx, module)
        except Exception as error:
            if step.name in UNIVERSE.all_passes or isinstance(error, DiagnosticException):
                raise
            # xDSL's own passes refuse their input with exceptions of any class.
            raise XtirError(f"the pass {step.name} failed: {str(error) or type(error).__name__}") from None

    def _verifies(self, module: ModuleOp) -> bool:
        return not self.args.disable_verify and module.body.block.first_op is not None

    def _output(self, module: ModuleOp) -> str:
        try:
            return self.output_resulting_program(module)
        except (ValueError, NotImplementedError) as error:  # an option or an op that the format does not have
            raise XtirError(f"cannot print as {self.args.target}: {error}") from None


def _show(module: ModuleOp, step: ModulePass, stream: IO[str]) -> None:
    print(f"// IR after {step.name}:", file=stream)
    Printer(stream).print_op(module)
    print(file=stream)


def _compare(before: ModuleOp, after: ModuleOp, step: ModulePass) -> None:
    from xtir.tools.comparing import changed_function

    change = changed_function(before, after)
    if change is not None:
        func, how = change
        raise XtirError(f"{step.name} changed the result of {func.name}: {how}", func.op)
