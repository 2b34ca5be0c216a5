"""Prints pip constraints that pin each requirement of pyproject.toml to its lower bound."""

import re
import sys
import tomllib
from itertools import chain
from pathlib import Path


def main() -> None:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    python = project["requires-python"].removeprefix(">=")
    if python != f"{sys.version_info.major}.{sys.version_info.minor}":
        sys.exit(f"error: the lowest declared Python is {python}; run make with PYTHON=python{python}")
    pins: set[str] = set()
    for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
        bound = re.match(r"([\w.-]+)>=([\w.]+)", requirement)
        if bound is not None:
            pins.add(f"{bound[1]}=={bound[2]}")
    print(*sorted(pins), sep="\n")


if __name__ == "__main__":
    main()
