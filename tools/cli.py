"""The command line of `xtir`. The compiler loads only once the arguments are good."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from pathlib import Path

from xtir import __version__
from xtir.tools.config import add_config, context_for
from xtir.tools.paths import InputPath, OutputPath, guarded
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


def _positive(text: str) -> int:
    number = _natural(text)
    if not number:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return number


def _factors(text: str) -> list[int]:
    return [_positive(part) for part in text.split(",")]


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < 1e9:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")


def _schedule(text: str) -> str:
    if text in ("default", "none"):
        return text
    return InputPath(text)


def _add_file(add: Callable[..., object], more: str = "") -> None:
    add(
        "file",
        metavar="FILE",
        type=InputPath,
        help=f"TVMScript (.py), which is never executed, MLIR (.mlir), ONNX (.onnx), PyTorch (.pt2){more}",
    )
    add(
        "--target",
        metavar="T",
        help="such as 'llvm -mcpu=haswell' or cuda; default: the function's, or this host",
    )
    add_config(add)


def _add_source(add: Callable[..., object], more: str) -> None:
    _add_file(add, more)
    add(
        "--schedule",
        metavar="default|none|SCRIPT",
        type=_schedule,
        default="default",
        help="the target's rules (the default), none, or a transform script (.mlir)",
    )
    add(
        "--library",
        metavar="LIB.so",
        type=InputPath,
        action="append",
        default=[],
        help="with functions for T.call_extern",
    )
    add(
        "--database",
        metavar="D.db",
        type=InputPath,
        help="use the schedules with which `xtir tune` has beaten the default",
    )


def _add_search(add: Callable[..., object], function: str) -> None:
    _add_file(add)
    add("--function", metavar="NAME", help=function)
    add("--size", metavar="NAME=VALUE", type=_size, action="append", default=[], help="set a symbolic size")


def _add_space(add: Callable[..., object]) -> None:
    _add_search(add, "a PrimFunc, or a kernel of a model; default: the only one, or main")
    add("--depth", metavar="N", type=_natural, default=3, help="the most steps of a schedule; default: 3")
    add("--primitives", metavar="A,B", type=lambda text: text.split(","), help="default: all")
    add("--factors", metavar="A,B", type=_factors, default=[4, 16], help="of splits; default: 4,16")
    add("--top", metavar="N", type=_positive, default=5, help="how many of the best to show; default: 5")
    add("--no-bound", action="store_true", help="also list the schedules that cannot be among the best")
    add("--budget", metavar="SECONDS", type=_seconds, default=30, help="when to stop; default: 30")
    add("--dot", metavar="OUT.dot", type=OutputPath, help="write more of the tree, for Graphviz")
    add("--export", metavar="OUT.mlir", type=OutputPath, help="write the best as a transform script")


def _add_tune(add: Callable[..., object]) -> None:
    _add_search(add, "one PrimFunc; default: all the kernels of the file")
    add("--budget", metavar="SECONDS", type=_seconds, help="default: 60, unless --trials is given")
    add("--trials", metavar="N", type=_natural, help="the most candidates to measure")
    add(
        "--database",
        metavar="D.db",
        type=OutputPath,
        help="made or resumed; default: the name of FILE with .db, in this folder",
    )
    add("--space", choices=["all", "rules", "generic"], default="all", help="where to search; default: all")
    add(
        "--export", metavar="OUT.mlir|FOLDER", type=OutputPath, help="write each winner as a transform script"
    )
    add(
        "--plot",
        metavar="OUT.png",
        type=OutputPath,
        help="plot the best time against the trials; also .svg or .pdf",
    )
    add("--workers", metavar="N", type=_positive, help="processes that build; default: one for each CPU")
    add("--mpi", action="store_true", help="build and measure on the workers of mpi4py.futures")
    add(
        "--timeout",
        metavar="SECONDS",
        type=_seconds,
        default=20,
        help="for building a candidate; default: 20",
    )
    add("--seed", metavar="N", type=_natural, help="of the random draws")
    add("--quiet", action="store_true", help="show no progress")


def _add_call(add: Callable[..., object]) -> None:
    add(
        "--inputs",
        metavar="X.npz",
        type=InputPath,
        help="the arguments, by parameter name or as arr_0, arr_1, ...",
    )
    add("--function", metavar="NAME", help="the function to run; default: the only one, or main")
    add("--size", metavar="NAME=VALUE", type=_size, action="append", default=[], help="set a symbolic size")
    add("--seed", metavar="N", type=_natural, default=0, help="of the data used without --inputs; default: 0")


def _add_run(add: Callable[..., object]) -> None:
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
        type=OutputPath,
        help="where to save the results of one call, or the buffers that it writes",
    )
    _add_call(add)


def _add_compile(add: Callable[..., object]) -> None:
    _add_source(add, "")
    add(
        "-o",
        "--output",
        metavar="OUT.xtir",
        type=OutputPath,
        help="a .so, .a or .o is a library for C; default: the name of FILE with .xtir, in this folder",
    )
    add(
        "--cpus",
        metavar="A,B",
        type=lambda text: text.split(","),
        help="those that a library has code for; default: the target's, or x86-64-v2,x86-64-v3,x86-64-v4",
    )
    add(
        "--size",
        metavar="NAME=VALUE",
        type=_size,
        action="append",
        default=[],
        help="fix a model's symbolic size",
    )


def _add_explain(add: Callable[..., object]) -> None:
    _add_source(add, "")
    add(
        "--html", metavar="OUT.html", type=OutputPath, help="write all of it to one page, and print a summary"
    )
    _add_call(add)


_COMMANDS = {
    "run": (_add_run, "Compile a function, run it on given or seeded data, and print its speed."),
    "compile": (
        _add_compile,
        "Compile a model or a module to one file, for `xtir run` and `xtir.load`, or to a library for C.",
    ),
    "explain": (
        _add_explain,
        "Show which rule schedules a function and why, each step and pass, the assembly and the speed.",
    ),
    "space": (
        _add_space,
        "Enumerate the legal schedules of a function, prune them, and show the best by the cost model.",
    ),
    "tune": (
        _add_tune,
        "Search for schedules that beat the default ones on this machine, and keep them in a database.",
    ),
}
"""The options and the summary of each. Its `run` is in the module of its name."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("xtir", description="A schedulable tensor compiler.")
    parser.add_argument("--version", action="version", version=f"xtir {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (add_options, summary) in _COMMANDS.items():
        add_options(commands.add_parser(name, help=summary, description=summary).add_argument)
    return parser


def _database(options: argparse.Namespace) -> AbstractContextManager[object]:
    if getattr(options, "schedule", None) is None or options.database is None:
        return nullcontext()
    from xtir.dialects.support.errors import XtirError
    from xtir.schedule.search.database import Database

    if options.schedule != "default":
        raise XtirError("--database takes the place of --schedule; give one of them")
    return Database(options.database, create=False)


def _emulated_gpu(options: argparse.Namespace) -> AbstractContextManager[object]:
    """With --emulate, no step asks a driver what `cuda` stands for."""
    if not getattr(options, "emulate", False):
        return nullcontext()
    from xtir.dialects.support import gpus

    return gpus.ASSUMED.entered(gpus.DEFAULT)


def _name_default_outputs(options: argparse.Namespace) -> None:
    stem = Path(options.file).stem
    if options.command == "compile" and not options.output:
        options.output = OutputPath(f"{stem}.xtir")
    if options.command == "tune" and not options.database:
        options.database = OutputPath(f"{stem}.db")


def main(args: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(args)
    _name_default_outputs(options)
    if args is None:
        collect_rarely()
    from xtir.tools.command import run_command

    def command() -> None:
        config = options.config
        if getattr(options, "profile", False):
            config = _PROFILING + config
        with guarded(options), context_for(config), _database(options), _emulated_gpu(options):
            import_module(f"xtir.tools.{options.command}").run(options)

    return run_command(command)
