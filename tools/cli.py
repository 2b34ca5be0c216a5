"""The command line of `xtir`. The compiler loads only once the arguments are good."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from importlib import import_module

from xtir import __version__
from xtir.tools.config import add_config, context_for
from xtir.tools.process import collect_rarely

_LARGEST_NUMBER = 2**63 - 1
_PROFILING = [("tirx.instrument_lwp", True), ("s_tir.lwp_max_depth", 2)]


def _natural(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and int(text) <= _LARGEST_NUMBER):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2**63 - 1")
    return int(text)


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE, such as n=128")
    return name, _natural(value)


def _add_source(add: Callable[..., object], more: str) -> None:
    add(
        "file",
        metavar="FILE",
        help=f"TVMScript (.py), which is never executed, MLIR (.mlir), ONNX (.onnx){more}",
    )
    add(
        "--target",
        metavar="T",
        help="such as 'llvm -mcpu=haswell' or cuda; default: the function's, or this host",
    )
    add(
        "--schedule",
        metavar="default|none|SCRIPT",
        default="default",
        help="the target's rules (the default), none, or a transform script (.mlir)",
    )
    add("--library", metavar="LIB.so", action="append", default=[], help="with functions for T.call_extern")
    add_config(add)


def _add_call(add: Callable[..., object]) -> None:
    add("--inputs", metavar="X.npz", help="the arguments, by parameter name or as arr_0, arr_1, ...")
    add("--function", metavar="NAME", help="the function to run; default: the only one, or main")
    add("--size", metavar="NAME=VALUE", type=_size, action="append", default=[], help="set a symbolic size")
    add("--seed", metavar="N", type=_natural, default=0, help="of the data used without --inputs; default: 0")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("xtir", description="A schedulable tensor compiler.")
    parser.add_argument("--version", action="version", version=f"xtir {__version__}")
    summary = "Compile a function, run it on given or seeded data, and print its speed."
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    add = commands.add_parser("run", help=summary, description=summary).add_argument
    _add_source(add, ", or what `xtir compile` wrote")
    add("--check", action="store_true", help="compare with the reference executor, and fail if they differ")
    add(
        "--emulate",
        action="store_true",
        help="run a GPU target on the GPU executor, which checks every access",
    )
    add("--profile", action="store_true", help="also time each kernel and its outer loops")
    add(
        "--output",
        metavar="Y.npz",
        help="where to save the results of one call, or the buffers that it writes",
    )
    _add_call(add)
    summary = (
        "Compile a model or a module to one file, which `xtir run` and `xtir.load` run without compiling."
    )
    add = commands.add_parser("compile", help=summary, description=summary).add_argument
    _add_source(add, "")
    add("-o", "--output", metavar="OUT.xtir", help="default: the name of FILE with .xtir, in this folder")
    add(
        "--size",
        metavar="NAME=VALUE",
        type=_size,
        action="append",
        default=[],
        help="fix a model's symbolic size",
    )
    summary = "Show which rule schedules a function and why, each step and pass, the assembly and the speed."
    add = commands.add_parser("explain", help=summary, description=summary).add_argument
    _add_source(add, "")
    add("--html", metavar="OUT.html", help="write all of it to one page, and print a summary")
    _add_call(add)
    return parser


def main(args: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(args)
    if args is None:
        collect_rarely()
    from xtir.tools.command import run_command

    def command() -> None:
        with context_for([*_PROFILING * getattr(options, "profile", False), *options.config]):
            import_module(f"xtir.tools.{options.command}").run(options)

    return run_command(command)
