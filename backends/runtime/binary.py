"""Compiled code with all that is needed to call it, apart from any process."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ArrayAttr, FileLineColLoc
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Region

from xtir.backends.llvm.abi import FAILURE_BITS, FAILURES, timer_symbol
from xtir.backends.llvm.program import Program
from xtir.dialects import function, plan, tirx
from xtir.dialects.errors import BoundsError, ExecutionError, location
from xtir.dialects.rewriting import clone, find
from xtir.dialects.signature import Signature
from xtir.dialects.target import Target

if TYPE_CHECKING:
    from xtir.backends.devices.code import DeviceCode

Failure = tuple[str, str, Any]
"""A kind, a message, and a position as (file, line, column) or None."""


def failures_of(entries: Iterable[Attribute]) -> list[Failure]:
    found: list[Any] = [entry.data for entry in entries if isinstance(entry, ArrayAttr)]
    return [
        (
            kind.data,
            text.data,
            (at.filename.data, at.line.data, at.column.data) if isinstance(at, FileLineColLoc) else None,
        )
        for kind, text, at in found
    ]


def error_for(failures: Sequence[Failure], status: int, launched_at: Any = None) -> ExecutionError:
    kind, message, place = failures[status % (1 << FAILURE_BITS) - 1]
    at = location(*place) if (place := place or launched_at) else None
    if kind == "bounds":
        return BoundsError(f"index {status >> FAILURE_BITS} is out of bounds for {message}", at)
    return ExecutionError(message, at)


@dataclass
class Unit:
    """One object file, with the failures of its entry points, and the C functions and timers that it uses."""

    program: Program
    failures: dict[str, list[Failure]]
    externals: list[str]

    @staticmethod
    def of_kernels(lowered: Sequence[FuncOp], target: Target) -> Unit:
        from xtir.backends.llvm.convert import convert_function, declarations

        converted = [convert_function(source) for source in lowered]
        functions = [op for ops in converted for op in ops]
        tables: dict[str, Any] = {ops[-1].sym_name.data: ops[-1].attributes[FAILURES] for ops in converted}
        timers = [
            timer_symbol(f.sym_name.data, op.label.data) for f in lowered for op in find(f, tirx.StartTimerOp)
        ]
        return Unit(
            Program.of([*functions, *declarations(functions)], target),
            {symbol: failures_of(table.data) for symbol, table in tables.items()},
            [
                *sorted(
                    {call.callee.data for f in lowered for call in find(f, tirx.CallOp) if not call.intrinsic}
                ),
                *dict.fromkeys(timers),
            ],
        )


@dataclass
class Entry:
    """A function that can be called. `header` is a plan's interface, or a kernel without its statements."""

    symbol: str
    header: FuncOp | Attribute
    written: list[bool] = field(default_factory=list)

    def signature(self, name: str) -> Signature:
        if not isinstance(self.header, FuncOp):
            return plan.Header.of(self.header).signature(name)
        signature = Signature.of_kernel(self.header)
        leaves = [replace(leaf, written=flag) for leaf, flag in zip(signature.leaves, self.written)]
        return replace(signature, leaves=tuple(leaves))

    @staticmethod
    def of_kernel(source: FuncOp, symbol: str) -> Entry:
        block = Block(arg_types=source.body.block.arg_types)
        values: dict[Any, Any] = dict(zip(source.args, block.args))
        for old, new in values.items():
            new.name_hint = old.name_hint
        block.add_ops(
            [*(clone(op, values) for op in source.body.ops if isinstance(op, tirx.AssumeShapeOp)), ReturnOp()]
        )
        header = FuncOp(source.sym_name.data, source.function_type, Region(block), arg_attrs=source.arg_attrs)
        header.location = source.location
        return Entry(symbol, header, [parameter.written for parameter in function.parameters(source)])


@dataclass
class Binary:
    target: Target
    units: list[Unit]
    entries: dict[str, Entry]
    constants: list[Any] = field(default_factory=list)
    """The arrays that the plans refer to by number."""
    needs: dict[str, Any] | None = None
    """What the code needs of a machine, if it was compiled on another."""
    device: DeviceCode | None = None
    """For a GPU. The units are then the kernels that its plans run on the CPU."""
