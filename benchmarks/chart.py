"""Draws docs/performance.svg from the ratios in the tables of docs/performance.md."""

from __future__ import annotations

from itertools import takewhile
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
_THREADS = ("2 threads", "1 thread")
"""The columns of ratios that follow a CPU's column of times. A table may lack the second."""


def _rows(paragraph: str) -> list[list[str]]:
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in paragraph.splitlines()]


def ratios() -> dict[str, dict[str, list[float]]]:
    """By CPU and by workload, down to the row of a table's mean."""
    found: dict[str, dict[str, list[float]]] = {}
    for paragraph in (DOCS / "performance.md").read_text().split("\n\n"):
        head, *rows = _rows(paragraph)
        for column, title in enumerate(head):
            if not title.startswith("Zen") or not title.endswith(": ms"):
                continue
            own = found.setdefault(title.removesuffix(": ms"), {})
            count = len(list(takewhile(lambda title: title.startswith("Ratio"), head[column + 1 :])))
            for row in takewhile(lambda row: row[0] != "Geometric mean", rows[1:]):
                cells = row[column + 1 : column + 1 + count]
                own[row[0]] = [*(float(cell.split()[0]) for cell in cells), 0.0][: len(_THREADS)]
    return found


def main() -> None:
    cpus = ratios()
    figure = Figure((9, 7.5), layout="constrained")
    panels = figure.subplots(1, len(cpus), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (cpu, rows) in zip(panels, cpus.items(), strict=True):
        for number, label in enumerate(_THREADS):
            places = [row + 0.4 * number - 0.2 for row in range(len(rows))]
            axes.barh(places, [values[number] for values in rows.values()], 0.38, label=label)
        axes.set_yticks(range(len(rows)), list(rows))
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=cpu, xlabel="The best peer's time over xtir's", ylim=(len(rows) - 0.4, -0.6))
    panels[-1].legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "xtir"}):
        figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
