"""TVM's operators on `te` tensors. Each runs the definition of the Relax operator that does the same."""

from collections.abc import Callable as _Callable
from typing import Any as _Any

from xtir.dialects.support.errors import did_you_mean as _did_you_mean
from xtir.topi import elementwise as _elementwise
from xtir.topi import image, nn, utils
from xtir.topi import tensors as _tensors
from xtir.topi.utils import get_const_tuple

_NAMES: dict[str, _Callable[..., _Any]] = {
    **_elementwise.FUNCTIONS,
    **{name: getattr(_tensors, name) for name in _tensors.__all__},
}
__all__ = ["get_const_tuple", "image", "nn", "utils", *_NAMES]  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> _Any:
    if name not in _NAMES:
        raise AttributeError(f"xtir.topi has no {name}{_did_you_mean(name, _NAMES)}")
    return _NAMES[name]


def __dir__() -> list[str]:
    return __all__
