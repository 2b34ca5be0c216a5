"""What each architecture of NVIDIA's GPUs has, and which one is in this machine.

pycuda is imported on use, so that nothing waits for a driver until it asks about a device.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.settings import Setting

MOST_THREADS = 1024
SHARED_WITHOUT_ASKING = 48 << 10
"""A kernel that needs more bytes has to opt in."""
_OTHERWISE = "compile with emulate=True (--emulate) to run on the CPU"


class Mma(NamedTuple):
    """One `mma.sync` instruction of the tensor cores."""

    factors: str
    shape: tuple[int, int, int]
    """Its m, n and k."""


class Instructions(NamedTuple):
    """Those that only some GPUs have, and that LLVM cannot make of others.

    All have shuffles. LLVM expands float16 arithmetic and the `min` and `max` that propagate NaN where there
    is no instruction, and bfloat16 is computed in float32 everywhere.
    """

    mma: tuple[Mma, ...] = ()
    """The largest come first."""
    ldmatrix: bool = False
    async_copy: bool = False
    warpgroups: bool = False
    """`wgmma`, and with it bulk tensor copies and `mbarrier`."""

    def mma_for(self, factors: str) -> Mma | None:
        return next((mma for mma in self.mma if mma.factors == factors), None)


_BASIC = Instructions()  # Volta's tensor cores have other layouts, and no ldmatrix to fill them
_TURING = Instructions((Mma("float16", (16, 8, 8)), Mma("int8", (8, 8, 16))), ldmatrix=True)
_AMPERE = Instructions(
    (Mma("float16", (16, 8, 16)), Mma("bfloat16", (16, 8, 16)), Mma("int8", (16, 8, 32)), *_TURING.mma),
    ldmatrix=True,
    async_copy=True,
)


class Architecture(NamedTuple):
    capability: int
    """75 stands for the compute capability 7.5."""
    ptx: int
    """The lowest version that has it and its instructions, so that old drivers load the code. 65 is 6.5."""
    shared_bytes: int
    """The most that a block can opt in to."""
    instructions: Instructions
    suffix: str = ""
    """With "a", code is for this capability alone; with "f", also for the later ones of its major version."""
    threads: int = MOST_THREADS

    @property
    def name(self) -> str:
        return f"sm_{self.capability}{self.suffix}"

    def runs_on(self, capability: int) -> bool:
        if self.suffix == "a":
            return capability == self.capability
        if self.suffix == "f" and capability // 10 != self.capability // 10:
            return False
        return capability >= self.capability


_PORTABLE = (
    Architecture(50, 60, 48 << 10, _BASIC),  # shfl.sync came with PTX 6.0
    Architecture(52, 60, 48 << 10, _BASIC),
    Architecture(53, 60, 48 << 10, _BASIC),
    Architecture(60, 60, 48 << 10, _BASIC),
    Architecture(61, 60, 48 << 10, _BASIC),
    Architecture(62, 60, 48 << 10, _BASIC),
    Architecture(70, 60, 96 << 10, _BASIC),
    Architecture(72, 61, 96 << 10, _BASIC),
    Architecture(75, 65, 64 << 10, _TURING),
    Architecture(80, 70, 163 << 10, _AMPERE),
    Architecture(86, 71, 99 << 10, _AMPERE),
    Architecture(87, 74, 163 << 10, _AMPERE),
    Architecture(88, 90, 99 << 10, _AMPERE),
    Architecture(89, 78, 99 << 10, _AMPERE),
    Architecture(90, 78, 227 << 10, _AMPERE),
    Architecture(100, 86, 227 << 10, _AMPERE),
    Architecture(101, 86, 227 << 10, _AMPERE),
    Architecture(103, 88, 227 << 10, _AMPERE),
    Architecture(110, 90, 227 << 10, _AMPERE),
    Architecture(120, 87, 99 << 10, _AMPERE),
    Architecture(121, 88, 99 << 10, _AMPERE),
)
"""A driver translates their PTX for any later GPU."""


def _with_variants() -> Iterator[Architecture]:
    for portable in _PORTABLE:
        yield portable
        if portable.capability >= 90:
            instructions = portable.instructions._replace(warpgroups=portable.capability == 90)
            yield portable._replace(suffix="a", ptx=max(portable.ptx, 80), instructions=instructions)
        if portable.capability >= 100:
            yield portable._replace(suffix="f", ptx=max(portable.ptx, 88))


ARCHITECTURES = {architecture.name: architecture for architecture in _with_variants()}
DEFAULT = ARCHITECTURES["sm_80"]
OLDEST = _PORTABLE[0]

_PRODUCTS = {
    "sm_50": "geforce-gtx-750 geforce-gtx-750-ti geforce-gtx-950m geforce-gtx-960m",
    "sm_52": """
        tesla-m40 tesla-m60 geforce-gtx-950 geforce-gtx-960 geforce-gtx-970 geforce-gtx-980 geforce-gtx-980-ti
        geforce-gtx-titan-x
    """,
    "sm_53": "jetson-nano jetson-tx1 tegra-x1",
    "sm_60": "tesla-p100 quadro-gp100",
    "sm_61": """
        tesla-p4 tesla-p40 geforce-gtx-1050 geforce-gtx-1060 geforce-gtx-1070 geforce-gtx-1070-ti
        geforce-gtx-1080 geforce-gtx-1080-ti nvidia-titan-x nvidia-titan-xp
    """,
    "sm_62": "jetson-tx2",
    "sm_70": "nvidia-v100 nvidia-titan-v quadro-gv100",
    "sm_72": "jetson-agx-xavier",
    "sm_75": """
        nvidia-t4 geforce-rtx-2060 geforce-rtx-2070 geforce-rtx-2080 geforce-rtx-2080-ti nvidia-titan-rtx
        quadro-rtx-4000 quadro-rtx-5000 quadro-rtx-6000 quadro-rtx-8000
    """,
    "sm_80": "nvidia-a100 nvidia-a30",
    "sm_86": """
        nvidia-a2 nvidia-a10 nvidia-a10g nvidia-a16 nvidia-a40 rtx-a6000 geforce-rtx-3060 geforce-rtx-3070
        geforce-rtx-3070-ti geforce-rtx-3080 geforce-rtx-3080-ti geforce-rtx-3090 geforce-rtx-3090-ti
    """,
    "sm_87": "jetson-orin-nano jetson-agx-orin-32gb jetson-agx-orin-64gb",
    "sm_89": "nvidia-l4 nvidia-l40s geforce-rtx-4060 geforce-rtx-4070 geforce-rtx-4080 geforce-rtx-4090",
    "sm_90": "nvidia-h100 nvidia-h200",
    "sm_100": "nvidia-b100 nvidia-b200",
    "sm_110": "jetson-agx-thor",
    "sm_120": "geforce-rtx-5060-ti geforce-rtx-5070 geforce-rtx-5080 geforce-rtx-5090",
}
TAGS = {f"nvidia/{product}": arch for arch, products in _PRODUCTS.items() for product in products.split()}

ASSUMED: Setting[Architecture] = Setting()
"""While one is entered, it stands in for the device, and no driver is asked."""


def newest_for(capability: int) -> Architecture | None:
    """The last portable architecture whose code runs on such a GPU."""
    return next((each for each in reversed(_PORTABLE) if each.runs_on(capability)), None)


def open_driver(index: int) -> Any:
    """`pycuda.driver`, which has no type stubs, if it has a GPU of this number."""
    try:
        driver = import_module("pycuda.driver")
    except ModuleNotFoundError:
        cause = 'pycuda is missing; run `pip install "xtir[cuda]"`'
        raise XtirError(f"cannot use a GPU: {cause}, or {_OTHERWISE}") from None
    except ImportError as error:
        raise XtirError(f"cannot use a GPU: there is no CUDA driver ({error}), or {_OTHERWISE}") from None
    try:
        driver.init()
        count = driver.Device.count()
    except driver.Error as error:
        raise XtirError(f"cannot use a GPU: {error}; {_OTHERWISE}") from None
    if not 0 <= index < count:
        raise XtirError(f"cannot use GPU {index}, as this machine has {count}; {_OTHERWISE}")
    return driver


def of_device(index: int) -> Architecture:
    """The architecture to compile for a GPU of this machine, within that GPU's own limits."""
    driver = open_driver(index)
    try:
        device = driver.Device(index)
        major, minor = device.compute_capability()
        threads = device.get_attribute(driver.device_attribute.MAX_THREADS_PER_BLOCK)
        opted_in = device.get_attribute(driver.device_attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
    except driver.Error as error:
        raise XtirError(f"cannot use GPU {index}: {error}; {_OTHERWISE}") from None
    known = newest_for(10 * major + minor)
    if known is None:
        raise XtirError(f"GPU {index} is sm_{major}{minor}, and xtir needs {OLDEST.name}")
    shared_bytes = max(opted_in, SHARED_WITHOUT_ASKING)  # a GPU with no opt-in may report 0
    return known._replace(
        shared_bytes=min(shared_bytes, known.shared_bytes), threads=min(threads, known.threads)
    )


@cache
def _of_first_device() -> Architecture:
    try:
        return of_device(0)
    except XtirError:  # compiling needs no GPU, and a call reports why there is none
        return DEFAULT


def when_unnamed() -> Architecture:
    """What a `cuda` target with no `arch` stands for."""
    return ASSUMED.innermost() or _of_first_device()
