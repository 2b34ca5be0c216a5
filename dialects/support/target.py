"""Target descriptions: which machine to compile for, and the facts that schedules are derived from."""

from __future__ import annotations

import json
import math
import os
import re
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from xtir.dialects.support import cpus, gpus
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.settings import Setting

MOST_THREADS = 256
GPU_KINDS = ("cuda", "opencl")


class VectorUnit(NamedTuple):
    architecture: str
    bytes: int
    registers: int
    feature: str


_AVX512 = VectorUnit("x86_64", 64, 32, "avx512f")
_AVX2 = VectorUnit("x86_64", 32, 16, "avx2")
_SSE = VectorUnit("x86_64", 16, 16, "sse2")
_NEON = VectorUnit("aarch64", 16, 32, "neon")
_AVX512_PARTS = ("avx512vl", "avx512bw", "avx512dq")
"""AVX-512 is on with all of these or not at all: LLVM aborts on some masked stores with only a part of it."""
_CPUS = {
    "x86_64": """
        x86-64 x86-64-v2 x86-64-v3 x86-64-v4 core2 nehalem westmere sandybridge ivybridge core-avx2 haswell
        broadwell skylake alderlake raptorlake meteorlake skylake-avx512 cascadelake cooperlake icelake-client
        icelake-server tigerlake rocketlake sapphirerapids emeraldrapids graniterapids znver1 znver2 znver3
        znver4 znver5
    """.split(),
    "aarch64": """
        cortex-a53 cortex-a55 cortex-a72 cortex-a76 cortex-a78 neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2
        apple-m1 apple-m2 apple-m3 apple-m4
    """.split(),
}
_COMMON_OPTIONS = {
    "kind": str,
    "keys": list,
    "tag": str,
    "host": object,  # TVM prints one; the host of a CPU target is the target itself
    "device": str,
    "model": str,
    "libs": list,
    "from_device": int,
    "target_device_type": int,
}
_UNUSED_CPU_OPTIONS = {
    **dict.fromkeys(("mfloat-abi", "mabi", "jit"), str),
    **dict.fromkeys(("opt-level", "vector-width"), int),
    **{f"fast-math{part}": bool for part in ("", "-nnan", "-ninf", "-nsz", "-arcp", "-contract", "-reassoc")},
    "cl-opt": list,
}
"""TVM's, which are kept and have no effect."""
_CPU_OPTIONS = {
    **_COMMON_OPTIONS,
    "mcpu": str,
    "mtriple": str,
    "mattr": list,
    "num-cores": int,
    "vtcm-capacity": int,
    **_UNUSED_CPU_OPTIONS,
}
_GPU_OPTIONS = {
    **_COMMON_OPTIONS,
    "arch": str,
    "max_threads_per_block": int,
    "max_num_threads": int,
    "max_shared_memory_per_block": int,
    "thread_warp_size": int,
    "registers_per_block": int,
    "l2_cache_size_bytes": int,
}
_OPENCL_OPTIONS = {
    **_GPU_OPTIONS,
    "texture_spatial_limit": int,
    **dict.fromkeys(("texture_depth_limit", "max_function_args", "image_base_address_alignment"), int),
}
_OPTIONS_BY_KIND = {"llvm": _CPU_OPTIONS, "cuda": {**_GPU_OPTIONS, "mcpu": str}, "opencl": _OPENCL_OPTIONS}
_MAY_BE_ZERO = ("vtcm-capacity", "texture_spatial_limit", "from_device", "opt-level", "vector-width")
_USUAL_KEYS = {"llvm": ("cpu",), "cuda": ("cuda", "gpu"), "opencl": ("opencl", "gpu")}


class TargetKind(str):
    """A string such as "llvm"."""

    @property
    def name(self) -> str:
        return str(self)


class _GpuLimits(NamedTuple):
    threads: int
    """In a block."""
    shared_bytes: int
    image_side: int
    """In pixels."""


_OPENCL_LIMITS = _GpuLimits(256, 32 << 10, 8192)
_ADRENO_LIMITS = _GpuLimits(1024, 32 << 10, 16384)


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def _widest_unit(architecture: str, features: Collection[str]) -> VectorUnit:
    if architecture == "aarch64":
        return _NEON
    for unit in (_AVX512, _AVX2):
        if unit.feature in features:
            return unit
    return _SSE


def host_unit() -> VectorUnit:
    return _widest_unit(cpus.host_architecture(), cpus.host_features())


@cache
def _host_caches() -> dict[int, int]:
    sizes: dict[int, int] = {}
    for index in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        if _read(index / "type").strip() != "Instruction":
            with suppress(ValueError):
                level = int(_read(index / "level"))
                kibibytes = int(_read(index / "size").strip().removesuffix("K"))
                sizes[level] = kibibytes << 10
    return sizes


def thread_count() -> int:
    """`XTIR_NUM_THREADS`, or else the CPUs that this process may use."""
    if text := os.environ.get("XTIR_NUM_THREADS", "").strip():
        if not text.isdecimal() or not 1 <= int(text) <= MOST_THREADS:
            raise XtirError(f"XTIR_NUM_THREADS must be a number from 1 to {MOST_THREADS}, not {text!r}")
        return int(text)
    count = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        count = len(os.sched_getaffinity(0))
    with suppress(ValueError, ZeroDivisionError):  # a container's CPU quota
        quota, period = map(int, _read("/sys/fs/cgroup/cpu.max").split())
        count = min(count, math.ceil(quota / period))
    return min(count, MOST_THREADS)


_ENTERED: Setting[Target] = Setting()


def _options_named(name: str) -> dict[str, Any]:
    """Those that the first word of a target stands for."""
    if name in gpus.TAGS:
        return {"kind": "cuda", "arch": gpus.TAGS[name]}
    if name.startswith("nvidia/"):
        hint = did_you_mean(name, gpus.TAGS) or '; name the architecture, as in "cuda -arch=sm_75"'
        raise XtirError(f"unknown target tag {name!r}{hint}")
    if name == "adreno":
        return {"kind": "opencl", "device": name}
    return {"kind": name}


def _option_value(key: str, text: str) -> str | int | list[str]:
    type = (_CPU_OPTIONS | _OPENCL_OPTIONS).get(key)
    if type is list:
        return text.split(",")
    if type is int and text.isdecimal():
        return int(text)
    if type is bool and text.lower() in ("", "true", "1", "false", "0"):
        return text.lower() not in ("false", "0")
    return text


def _parse(text: str) -> dict[str, Any]:
    try:
        if text.lstrip().startswith("{"):
            return json.loads(text)
        kind, *words = shlex.split(text)
    except ValueError as error:
        raise XtirError(f"cannot read the target {text!r}: {error}") from None
    options = _options_named(kind)
    while words:
        key, _, value = words.pop(0).lstrip("-").partition("=")
        if not value and words and _CPU_OPTIONS.get(key) is not bool:
            value = words.pop(0)
        options[key] = _option_value(key, value)
    return options


@runtime_checkable
class Device(Protocol):
    """What `xtir.cpu` and `xtir.cuda` give."""

    @property
    def kind(self) -> str: ...

    @property
    def index(self) -> int: ...


def _kind_and_index(device: str | Device) -> tuple[str, int]:
    name = f"{device.kind}:{device.index}" if isinstance(device, Device) else device
    found = re.fullmatch(r"(cuda|cpu|llvm)(?::([0-9]{1,9}))?", name) if isinstance(name, str) else None
    if found is None:
        raise XtirError(f'from_device takes a CPU or a CUDA GPU, such as "cuda" or "cuda:1", not {device!r}')
    return found[1], int(found[2] or 0)


class _Options(dict[str, Any]):
    """The options that are given. A subscript also finds the usual limits of a GPU, as TVM's rules expect."""

    def __missing__(self, key: str) -> Any:
        name = "max_num_threads" if key == "max_threads_per_block" else key
        limits = ("arch", "max_num_threads", "max_shared_memory_per_block", "thread_warp_size")
        if name not in limits or self.get("kind") not in GPU_KINDS:
            raise KeyError(key)
        return getattr(Target(self), name)


class Target:
    """A machine to compile for: `"llvm"` (this host), `"llvm -mcpu=haswell"`, `"cuda"`, `"adreno"`.

    `"cuda"` with no `arch` is this machine's first GPU, or `sm_80` if there is none.
    A dict takes the same options. As a context manager it becomes `Target.current()`.
    """

    def __init__(self, target: TargetLike, host: TargetLike | None = None) -> None:
        if isinstance(target, Target):
            target = target.attrs
        if not isinstance(target, str | Mapping):
            raise XtirError(f"a target is a string or a dict, not {type(target).__name__}")
        self.attrs = _Options(_parse(target) if isinstance(target, str) else target)
        if host is not None:
            self.attrs["host"] = host
        if isinstance(given := self.attrs.get("host"), Target):
            self.attrs["host"] = given.attrs
        for key in ("keys", "libs", "mattr", "cl-opt"):
            if isinstance(self.attrs.get(key), tuple):
                self.attrs[key] = list(self.attrs[key])
        self.kind = TargetKind(self.attrs.get("kind", ""))
        if self.kind not in ("llvm", *GPU_KINDS):
            known = "'llvm', 'cuda', 'opencl' and 'adreno'"
            raise XtirError(f"unknown target kind {self.kind!r}; the supported kinds are {known}")
        self._check_options()
        self.architecture = self._architecture()
        if self.kind == "cuda":
            self._check_cuda()
        elif self.kind == "opencl":
            self._check_opencl()

    def _check_options(self) -> None:
        options = _OPTIONS_BY_KIND[self.kind]
        for key, value in self.attrs.items():
            if key not in options:
                raise XtirError(f"unknown target option {key!r}{did_you_mean(str(key), options)}")
            least = 0 if key in _MAY_BE_ZERO else 1
            if not isinstance(value, options[key]) or (options[key] is int and value < least):
                raise XtirError(f"{value!r} is not a valid value for the target option {key!r}")

    def _check_opencl(self) -> None:
        if "arch" in self.attrs:
            raise XtirError("an OpenCL target has no arch")

    def _check_cuda(self) -> None:
        """A target with no `arch` is held to its GPU's limits only when it is `resolved`."""
        arch = self.attrs.get("arch")
        if arch is not None and arch not in gpus.ARCHITECTURES:
            raise XtirError(f"unknown arch {arch!r}; xtir compiles for {', '.join(gpus.ARCHITECTURES)}")
        possible = [each for each in gpus.ARCHITECTURES.values() if arch in (None, each.name)]
        limits = {
            "max_threads_per_block": gpus.MOST_THREADS,
            "max_num_threads": gpus.MOST_THREADS,
            "max_shared_memory_per_block": max(each.shared_bytes for each in possible),
        }
        for key, limit in limits.items():
            if self.attrs.get(key, limit) > limit:
                raise XtirError(f"{key} is at most {limit} on {arch or 'any GPU'}, not {self.attrs[key]}")
        if self.attrs.get("thread_warp_size", 32) != 32:
            raise XtirError("thread_warp_size is 32 on every CUDA GPU")

    @staticmethod
    def from_device(device: str | Device) -> Target:
        """The target of a device of this machine: `"cuda"`, `"cuda:1"`, `xtir.cuda(1)`, `"cpu"`."""
        if getattr(device, "is_emulated", False):
            return Target("cuda").resolved(gpus.DEFAULT)
        kind, index = _kind_and_index(device)
        if kind != "cuda":
            return Target("llvm")
        return Target("cuda").resolved(gpus.of_device(index))

    def resolved(self, gpu: gpus.Architecture | None = None) -> Target:
        """The same on any machine: `cuda` with no `arch` gets that of `gpu`, by default the device's."""
        if self.kind != "cuda" or "arch" in self.attrs:
            return self
        gpu = gpu or self.gpu
        usual = gpus.ARCHITECTURES[gpu.name]
        options: dict[str, Any] = {"arch": gpu.name}
        if gpu.threads != usual.threads:
            options["max_num_threads"] = gpu.threads
        if gpu.shared_bytes != usual.shared_bytes:
            options["max_shared_memory_per_block"] = gpu.shared_bytes
        return Target(options | self.attrs)

    @property
    def gpu(self) -> gpus.Architecture:
        """The architecture of a `cuda` target. The GPU executor runs the kernels of others as the default."""
        if self.kind != "cuda":
            return gpus.DEFAULT
        if "arch" in self.attrs:
            return gpus.ARCHITECTURES[self.attrs["arch"]]
        return gpus.when_unnamed()

    def has_tensor_cores(self, factors: str) -> bool:
        """Whether they multiply matrices of this dtype."""
        return self.kind == "cuda" and self.gpu.instructions.mma_for(factors) is not None

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self.attrs.get("keys", _USUAL_KEYS[self.kind]))

    @property
    def tag(self) -> str:
        return self.attrs.get("tag", "")

    @property
    def host(self) -> Target | None:
        return Target(self.attrs["host"]) if self.attrs.get("host") else None

    def with_host(self, host: TargetLike | None = None) -> Target:
        return Target(self, host)

    def export(self) -> dict[str, Any]:
        return dict(self.attrs)

    @property
    def is_gpu(self) -> bool:
        return self.kind in GPU_KINDS

    @property
    def is_adreno(self) -> bool:
        return self.kind == "opencl" and "adreno" in (self.attrs.get("device"), *self.attrs.get("keys", ()))

    @property
    def has_warps(self) -> bool:
        """Whether threads may exchange values by shuffles. OpenCL 1.2 has no subgroups."""
        return self.kind != "opencl"

    @property
    def _usual_limits(self) -> _GpuLimits:
        if self.is_adreno:
            return _ADRENO_LIMITS
        if self.kind == "opencl":
            return _OPENCL_LIMITS
        return _GpuLimits(self.gpu.threads, self.gpu.shared_bytes, image_side=0)

    @property
    def texture_spatial_limit(self) -> int:
        """The pixels along a side of an image. With 0, textures are plain buffers."""
        return self.attrs.get("texture_spatial_limit", self._usual_limits.image_side)

    @property
    def arch(self) -> str:
        if self.kind == "opencl":
            return "adreno" if self.is_adreno else "any"
        return self.gpu.name

    @property
    def max_num_threads(self) -> int:
        """The threads that one block of a GPU may have."""
        given = (self.attrs[key] for key in ("max_threads_per_block", "max_num_threads") if key in self.attrs)
        return min(given, default=self._usual_limits.threads)

    @property
    def thread_warp_size(self) -> int:
        return self.attrs.get("thread_warp_size", 32 if self.has_warps else 1)

    @property
    def max_shared_memory_per_block(self) -> int:
        return self.attrs.get("max_shared_memory_per_block", self._usual_limits.shared_bytes)

    @property
    def _triple_architecture(self) -> str:
        return cpus.architecture_named(self.mtriple.split("-")[0])

    def _architecture(self) -> str:
        given = self._triple_architecture
        if given and given not in _CPUS:
            raise XtirError(f"unsupported triple {self.mtriple!r}; xtir compiles for x86_64 and aarch64")
        if self.mcpu in ("", "native", "generic"):
            return given or cpus.host_architecture()
        for architecture, names in _CPUS.items():
            if self.mcpu in names:
                if given not in ("", architecture):
                    raise XtirError(f"mcpu {self.mcpu!r} does not belong to the triple {self.mtriple!r}")
                return architecture
        known = [name for names in _CPUS.values() for name in names]
        hint = did_you_mean(self.mcpu, known) or f"; the CPUs are {', '.join(known)}"
        raise XtirError(f"unknown mcpu {self.mcpu!r}{hint}")

    @cached_property
    def llvm_cpu(self) -> tuple[str, tuple[str, ...]]:
        """The `mcpu` and `mattr` that LLVM is given."""
        for feature in self.mattr:
            cpus.check_feature(self.architecture, feature)
        mcpu = self.mcpu.removeprefix("native")
        detected: tuple[str, ...] = ()
        if self.is_host:
            mcpu, detected = cpus.host_cpu()
        mattr = (*detected, *self.mattr)
        if self.mattr and "avx512f" in cpus.features_of(self.architecture, mcpu, mattr):
            if any(f"-{name}" in self.mattr for name in _AVX512_PARTS):
                mattr += ("-avx512f",)
            else:
                mattr += tuple(f"+{name}" for name in _AVX512_PARTS)
        return mcpu, mattr

    @cached_property
    def features(self) -> frozenset[str]:
        """The optional instruction sets that code for this CPU may use."""
        if self.is_host and not self.mattr:
            return cpus.host_features().intersection(cpus.OPTIONAL_FEATURES.get(self.architecture, ()))
        return cpus.features_of(self.architecture, *self.llvm_cpu)

    @cached_property
    def _unit(self) -> VectorUnit:
        return _widest_unit(self.architecture, self.features)

    @property
    def mcpu(self) -> str:
        return "" if self.is_gpu else self.attrs.get("mcpu", "")

    @property
    def mtriple(self) -> str:
        return self.attrs.get("mtriple", "")

    @property
    def mattr(self) -> list[str]:
        return [str(feature) for feature in self.attrs.get("mattr", [])]

    @property
    def is_host(self) -> bool:
        """Whether the target leaves the CPU to be detected."""
        return self.mcpu in ("", "native") and self._triple_architecture in ("", cpus.host_architecture())

    @property
    def vector_bytes(self) -> int:
        return self._unit.bytes

    @property
    def vector_registers(self) -> int:
        return self._unit.registers

    @property
    def scales_floats(self) -> bool:
        """Whether one instruction multiplies a vector by powers of two."""
        return not self.is_gpu and self._unit == _AVX512

    @property
    def num_cores(self) -> int:
        return self.attrs.get("num-cores") or thread_count()

    def cache_bytes(self, level: int) -> int:
        """The size of one core's level 1 or level 2 data cache."""
        if self.is_host and _host_caches().get(level):
            return _host_caches()[level]
        if level == 1:
            return 32 << 10
        return 1 << 20 if self._unit == _AVX512 else 512 << 10

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of the innermost `with` statement of this thread."""
        target = _ENTERED.innermost()
        if target is None and not allow_none:
            raise XtirError('no target is set; run this under `with xtir.target.Target("llvm"):`')
        return target

    def __enter__(self) -> Target:
        _ENTERED.enter(self)
        return self

    def __exit__(self, *_: object) -> None:
        _ENTERED.leave()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and self.attrs == other.attrs

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return json.dumps(dict(sorted(self.attrs.items())))


TargetLike = Target | str | Mapping[str, Any]
"""What `Target` is made from."""
