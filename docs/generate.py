"""Writes the op, operator, pass and primitive references in docs/reference/ from the docstrings."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import json
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from xtir.dialects import get_all_dialects, relax, sched
from xtir.dialects.sched.arguments import REQUIRED
from xtir.passes.cpu.pipeline import CPU_LOWERING
from xtir.passes.gpu.pipeline import GPU_LOWERING
from xtir.passes.graph_pipeline import GRAPH_LOWERING
from xtir.passes.manager.config import CONFIG, HINTS
from xtir.passes.manager.sequences import Place
from xtir.schedule.core.step import PRIMITIVES
from xtir.tools.universe import get_all_passes

_NOTE = "<!-- Written by `make docs` from the docstrings. Edit those, not this file. -->"
_PIPELINES = {
    "lower-s-tir": {"For a CPU:": CPU_LOWERING, "For a GPU:": GPU_LOWERING},
    "lower-relax": {"In this order:": GRAPH_LOWERING},
}


@cache
def _docstrings(module: str) -> dict[str, str]:
    """They are read from the source, since `inspect.getdoc` takes the indent off a closing example."""
    tree = ast.parse(Path(str(sys.modules[module].__file__)).read_text())
    definitions = [node for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    return {node.name: ast.get_docstring(node, clean=False) or "" for node in definitions}


def _is_example(paragraph: str) -> bool:
    """Whether it is code with no indent, as the formatter leaves an example that follows the summary."""
    is_prose = re.search(r"(?<!\.\.)[.:][)`\"]?$", paragraph) and not paragraph.startswith("%")
    return not (is_prose or paragraph.startswith((" ", "- ", "1. ")))


def _text(documented: Any) -> str:
    if not (text := _docstrings(documented.__module__).get(documented.__name__, documented.__doc__)):
        raise ValueError(f"{documented.__module__}.{documented.__name__} has no docstring")
    summary, *paragraphs = re.sub(r"(?m)^ {4}", "", text).strip().split("\n\n")
    parts = [summary]
    for paragraph in paragraphs:
        if _is_example(paragraph):
            paragraph = textwrap.indent(paragraph, "    ")
        parts.append(paragraph)
    return "\n\n".join(parts)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    body = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    if not body:
        return []
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]
    return ["\n".join(lines)]


def _purpose(dialect: str) -> str:
    text = str(sys.modules[f"xtir.dialects.{dialect}"].__doc__).removeprefix(f"The `{dialect}` dialect: ")
    return text[0].upper() + text[1:].rstrip()


def _ops() -> list[str]:
    parts = [
        "The ops of xtir's dialects, apart from the [schedule primitives](primitives.md) of `sched` and the\n"
        "[operators](operators.md) of `relax`."
    ]
    for name, load in get_all_dialects().items():
        if name != "sched":
            parts += [
                f"## The `{name}` dialect",
                _purpose(load().name),
            ]
            for op in sorted(load().operations, key=lambda op: op.name):
                if not issubclass(op, relax.OperatorOp):
                    parts += [f"### `{op.name}`", _text(op)]
    return parts


def _operators() -> list[str]:
    def parameter(p: inspect.Parameter) -> str:
        if p.default is p.empty:
            return p.name
        return f"{p.name}={p.default!r}"

    parts = [
        "Each is a function of `R` and an op of the `relax` dialect, whose options are attributes:\n\n"
        "    y = R.nn.softmax(x, axis=0)\n"
        "    %y = relax.nn.softmax(%x) {axis = 0} : !relax.tensor<[n, 4], f32>"
    ]
    groups: dict[str, list[list[str]]] = {}
    for name, operator in sorted(relax.OPERATORS.items()):
        signature = ", ".join(map(parameter, operator.signature.parameters.values()))
        notes = " ".join((operator.definition.__doc__ or "").split())
        groups.setdefault(operator.definition.__module__, []).append([f"`{name}({signature})`", notes])
    for module, rows in sorted(groups.items()):
        title = module.rpartition(".")[2].title()
        purpose = str(sys.modules[module].__doc__)
        parts += [f"## {title}", purpose, *_table(["Operator", "Notes"], rows)]
    return parts


def _default(value: object) -> str:
    if value is dataclasses.MISSING:
        return "required"
    if value is None:
        return "unset"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    return f"`{value}`"


def _option(field: dataclasses.Field[Any]) -> list[str]:
    type = str(field.type).removesuffix(" | None")
    return [f"`{field.name.replace('_', '-')}`", f"`{type}`", _default(field.default)]


def _step(step: Any) -> str:
    if isinstance(step, Place):
        return f'The place `"{step.name}"`'
    link = f"[`{step.name}`](#{step.name})"
    if step.runs_with is not None:
        return f"{link}, with the config `{step.runs_with}`"
    if step.runs_without is not None:
        return f"{link}, without the config `{step.runs_without}`"
    return link


def _passes() -> list[str]:
    parts = ["Run them with `xtir-opt -p 'first,second{option=value}'`."]
    for name, load in sorted(get_all_passes().items()):
        parts += [f"## `{name}`", _text(load())]
        parts += _table(["Option", "Type", "Default"], map(_option, dataclasses.fields(load())))
        for title, steps in _PIPELINES.get(name, {}).items():
            lines = (f"{number}. {_step(step)}" for number, step in enumerate(steps, 1))
            parts += [title, "\n".join(lines)]
    rows = (
        [f"`{key}`", f"`{json.dumps(value, default=dict)}`", meaning]
        for key, (value, meaning) in CONFIG.items()
    )
    parts += [
        "## Config",
        "The keys of `PassContext(config=...)` and of `--config`.",
        *_table(["Key", "Default", "Meaning"], rows),
        f"These keys of TVM's are accepted, and change nothing: {', '.join(f'`{key}`' for key in HINTS)}.",
    ]
    return parts


def _primitives() -> list[str]:
    parts = ["Each primitive is a method of `s_tir.Schedule`, and an op of the `sched` dialect."]
    for name, op in sched.OPS.items():
        parts += [f"## `{name}`", _text(PRIMITIVES[op].rewrite), f"In a transform script: {_text(op)}"]
        rows = [
            [f"`{key}`", kind.description, "required" if kind.default is REQUIRED else f"`{kind.default!r}`"]
            for key, kind in op.PARAMETERS.items()
        ]
        parts += _table(["Parameter", "Takes", "Default"], rows)
    return parts


def pages() -> dict[str, str]:
    """The text of each page, by its file name."""
    contents = {"Ops": _ops(), "Operators": _operators(), "Passes": _passes(), "Primitives": _primitives()}
    return {f"{t.lower()}.md": "\n\n".join([_NOTE, f"# {t}", *parts]) + "\n" for t, parts in contents.items()}


if __name__ == "__main__":
    folder = Path(__file__).parent / "reference"
    folder.mkdir(exist_ok=True)
    for file, text in pages().items():
        (folder / file).write_text(text)
        print(f"wrote docs/reference/{file}")
