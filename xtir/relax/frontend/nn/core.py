"""`Module`, and the containers of modules and of parameters."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any

from xtir.dialects.support.errors import ScriptError
from xtir.relax.frontend.nn import exporter, jit
from xtir.relax.frontend.nn.effects import Effect
from xtir.relax.frontend.nn.spec import ModuleSpec
from xtir.relax.frontend.nn.tensor import Parameter, Tensor, get_default_dtype, set_default_dtype, wrap_nested

__all__ = [
    "Effect", "Module", "ModuleDict", "ModuleList", "Parameter", "ParameterDict", "ParameterList", "Tensor",
    "get_default_dtype", "set_default_dtype", "wrap_nested",
]  # fmt: skip


class Module:
    """A model or a layer. Its attributes that are modules, parameters or effects are its parts."""

    define_subroutine = False
    """TVM then makes a function of `forward`. Here it is traced in place, as the pipeline would inline it."""

    def _parts(self) -> list[tuple[Any, Any]]:
        return list(vars(self).items())

    def _set_part(self, key: Any, part: object) -> None:
        setattr(self, key, part)

    def _named(self, kind: type, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, part in self._parts():
            if isinstance(part, kind):
                yield f"{prefix}{key}", part
            elif isinstance(part, Module):
                yield from part._named(kind, f"{prefix}{key}.")

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        return self._named(Parameter, prefix)

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def state_dict(
        self, *, prefix: str = "", destination: dict[str, Parameter] | None = None
    ) -> dict[str, Parameter]:
        found = OrderedDict[str, Parameter]() if destination is None else destination
        found.update(self.named_parameters(prefix))
        return found

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> tuple[list[str], list[str]]:
        """Take the data from parameters or arrays, by name. Gives the missing and the unknown names."""
        own = self.state_dict()
        missing = [name for name in own if name not in state_dict]
        unexpected = [name for name in state_dict if name not in own]
        if strict and (missing or unexpected):
            raise KeyError(f"the state lacks {missing}, and has the unknown {unexpected}")
        for name, given in state_dict.items():
            if name in own:
                own[name].data = given.data if isinstance(given, Parameter) else given
        return missing, unexpected

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        forward = getattr(self, "forward", None)
        if forward is None:
            raise ScriptError(f"{type(self).__name__} has no method forward")
        return forward(*args, **kwargs)

    def to(self, dtype: str | None = None) -> None:
        """Change the dtype of all its parameters, and its own attribute `dtype` if it has one."""
        for _, part in self._parts():
            if isinstance(part, Module | Parameter | Effect):
                part.to(dtype=dtype)
        if dtype is not None and isinstance(getattr(self, "dtype", None), str):
            self.dtype = dtype

    def _exporter(self, spec: Any, debug: bool) -> exporter.Exporter:
        effects = list(self._named(Effect, ""))
        return exporter.Exporter(
            ModuleSpec.from_raw(spec, self), list(self.named_parameters()), effects, debug
        )

    def export_tvm(self, spec: Any, debug: bool = False, allow_extern: bool = False) -> Any:
        """A module with a function for each method in `spec`, and the named parameters in their order.

        `debug` allows `op.print_` and `op.debug_func`. With `allow_extern`, an empty list comes third.
        """
        exporting = self._exporter(spec, debug)
        mod = exporting.export()
        return (mod, exporting.parameters, []) if allow_extern else (mod, exporting.parameters)

    def jit(
        self,
        spec: Any,
        device: object = "cpu",
        pipeline: Any = "default",
        out_format: str = "torch",
        debug: bool = False,
    ) -> jit.Model:
        """Compile the methods with the parameters' data. They then give torch's or NumPy's arrays."""
        return jit.Model(self._exporter(spec, debug), device, pipeline, out_format)


class _List(Module, MutableSequence[Any]):
    def __init__(self, items: Iterable[Any] | None) -> None:
        self._items = list(items or ())

    def _parts(self) -> list[tuple[Any, Any]]:
        return list(enumerate(self._items))

    def _set_part(self, key: Any, part: object) -> None:
        self._items[key] = part

    def __getitem__(self, idx: Any) -> Any:
        return self._items[idx]

    def __setitem__(self, idx: Any, item: Any) -> None:
        self._items[idx] = item

    def __delitem__(self, idx: Any) -> None:
        del self._items[idx]

    def __len__(self) -> int:
        return len(self._items)

    def insert(self, index: int, value: Any) -> None:
        self._items.insert(index, value)


class _Dict(Module, MutableMapping[str, Any]):
    __hash__ = object.__hash__  # pyright: ignore[reportAssignmentType]

    def __init__(self, items: Mapping[str, Any] | None) -> None:
        self._items = dict(items or {})

    def _parts(self) -> list[tuple[Any, Any]]:
        return list(self._items.items())

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._items[key] = item

    _set_part = __setitem__  # pyright: ignore[reportAssignmentType]

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class ModuleList(_List):
    """Calling it runs its modules one after another."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(modules)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x


class ModuleDict(_Dict):
    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        super().__init__(modules)


class ParameterList(_List):
    def __init__(self, params: Iterable[Parameter] | None = None) -> None:
        super().__init__(params)


class ParameterDict(_Dict):
    def __init__(self, params: Mapping[str, Parameter] | None = None) -> None:
        super().__init__(params)
