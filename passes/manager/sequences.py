"""Passes that run other passes: a user's `Sequential`, and the default pipelines with their places."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp

from xtir.dialects.support import plugins
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.passes.manager.base import NamedPass, Pass, check_kernels, run_pass
from xtir.passes.manager.context import PassContext, PassInfo, plain_name
from xtir.passes.manager.python_passes import PassLike, as_pass
from xtir.passes.manager.registry import get_all_passes


def _required(name: str) -> Pass:
    known = get_all_passes()
    for own, load in known.items():
        if plain_name(own) == plain_name(name):
            return as_pass(load()(), "required")
    raise XtirError(f"there is no pass {name!r} to require{did_you_mean(name, known)}")


def run_passes(steps: Iterable[Pass], module: ModuleOp) -> None:
    """Run those of `steps` that the context enables, each after the passes that it requires."""
    is_checked = False
    for step in steps:
        if not PassContext.current().enables(step.info):
            continue
        for each in [*map(_required, step.info.required), step]:
            if each.is_built_in and not is_checked:
                check_kernels(module)
            run_pass(each, module)
            is_checked = each.is_built_in


def cache_key_of(steps: Iterable[Pass]) -> str | None:
    keys: list[str] = []
    for step in steps:
        key = step.cache_key()
        if key is None:
            return None
        keys.append(key)
    return f"[{', '.join(keys)}]"


class Sequential(Pass):
    """Passes, or any functions from module to module, run one after another.

    It leaves out those that the `PassContext` disables, and those above its `opt_level`.
    """

    def __init__(
        self,
        passes: Iterable[PassLike] = (),
        opt_level: int = 0,
        name: str = "sequential",
        required: Sequence[str] | None = None,
    ) -> None:
        self.passes = [as_pass(step, "Sequential") for step in passes]
        self.name = name
        self._info = PassInfo(opt_level, name, tuple(required or ()))

    @property
    def info(self) -> PassInfo:
        return self._info

    def cache_key(self) -> str | None:
        key = cache_key_of(self.passes)
        if key is None or not plugins.is_versioned(type(self)):
            return None
        return f"{self.info} {key}"

    def rewrite(self, module: ModuleOp) -> None:
        run_passes(self.passes, module)


@dataclass(frozen=True)
class Place:
    """A point of a pipeline, where the config may add passes."""

    name: str


@dataclass(frozen=True)
class Pipeline(NamedPass):
    """A list of passes and places. Each of its passes says itself whether it applies."""

    ADDED_BY: ClassVar[str]
    """The config key with pairs of a place, by its name or its number, and a pass."""

    @abstractmethod
    def layout(self) -> Sequence[Pass | Place]: ...

    def in_force(self) -> AbstractContextManager[object]:
        """What its own options change for its passes."""
        return nullcontext()

    def _added(self, places: Sequence[str]) -> dict[str, list[Pass]]:
        added: dict[str, list[Pass]] = {place: [] for place in places}
        for entry in PassContext.current().option(self.ADDED_BY):
            match entry:
                case (int(number), step) if number >= 0:
                    place = places[min(number, len(places) - 1)]
                case (str(place), step) if place in places:
                    pass
                case _:
                    raise XtirError(
                        f"{self.ADDED_BY} takes pairs of a place and a pass, not {entry!r}; "
                        f"a place is a number from 0, or one of {', '.join(places)}"
                    )
            added[place].append(as_pass(step, self.ADDED_BY))
        return added

    def _steps(self, is_wanted: Callable[[Pass], bool]) -> Iterator[Pass]:
        layout = self.layout()
        added = self._added([entry.name for entry in layout if isinstance(entry, Place)])
        for entry in layout:
            if isinstance(entry, Place):
                yield from added[entry.name]
            elif is_wanted(entry):
                yield entry

    def steps(self, module: ModuleOp) -> list[Pass]:
        """The passes that apply to a module, in the current context."""
        with self.in_force():
            return list(self._steps(lambda step: step.applies(module)))

    def cache_key(self) -> str | None:
        with self.in_force():
            key = cache_key_of(self._steps(lambda _: True))
        if key is None or super().cache_key() is None:
            return None
        return f"{self!r} {key}"

    def rewrite(self, module: ModuleOp) -> None:
        with self.in_force():
            # Each pass is asked only when its turn comes, as those before it change the module.
            run_passes(self._steps(lambda step: step.applies(module)), module)


class PipelineMap(dict[str, Callable[..., PassLike]]):
    """The functions that make pipelines, by the names that `xtir.compile` takes."""

    def make(self, name: str, **options: object) -> PassLike:
        if name not in self:
            plugins.load()
        if name not in self:
            raise XtirError(f"there is no pipeline {name!r}{did_you_mean(name, self)}")
        return self[name](**options)
