"""Puts what the GPU tests and benchmarks need, and this Python lacks, into a folder for PYTHONPATH.

`pack` downloads a kit, and `install` then needs no network. pycuda is built here, as it has no wheels.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KIT = ROOT / ".kit"
SITE = ROOT / "build/gpu"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
FOR_PYCUDA = ["pytools", "platformdirs", "mako"]
FOR_TESTS = ["pytest", "pytest-xdist", "onnx", "setuptools"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(SITE), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def run(*command: object, folder: Path = ROOT, **options: object) -> None:
    subprocess.run(list(map(str, command)), cwd=folder, env=ENVIRONMENT, check=True, **options)


def pip(*arguments: object, **options: object) -> None:
    run(sys.executable, "-m", "pip", *arguments, "-q", **options)


def is_installed(requirement: str) -> bool:
    try:
        pip("install", "--dry-run", "--no-index", "--no-deps", requirement, stderr=subprocess.DEVNULL)
    except subprocess.CalledProcessError:
        return False
    return True


def download_pycuda(folder: Path) -> None:
    (pycuda,) = PROJECT["optional-dependencies"]["cuda"]
    pip("download", "--no-deps", "--no-binary", "pycuda", "-d", folder, pycuda)


def dependencies(*names: str) -> list[str]:
    return [requirement for requirement in PROJECT["dependencies"] if requirement.startswith(names)]


def pack(python: str, machine: str) -> None:
    """llvmlite is large and often there already, so it has a folder of its own."""
    shutil.rmtree(KIT, ignore_errors=True)
    platforms = [f"--platform=manylinux{tag}_{machine}" for tag in ("2014", "_2_27", "_2_28")]
    download = ["download", "--only-binary=:all:", "--python-version", python, *platforms]
    pip(*download, "-d", KIT / "base", *dependencies("xdsl", "loky", "tqdm"), *FOR_PYCUDA)
    pip(*download, "-d", KIT / "llvmlite", *dependencies("llvmlite"))
    download_pycuda(KIT / "base")


def build_pycuda(work: Path) -> None:
    """Without cuRAND, and against a libcuda with one symbol, which makes the linker record the need of it."""
    compiler = shutil.which("nvcc")
    if compiler is None and "CUDA_HOME" not in os.environ:
        sys.exit("error: pycuda needs the CUDA headers; put nvcc on PATH, or set CUDA_HOME")
    home = os.path.expanduser(os.environ.get("CUDA_HOME", "")) or Path(compiler).resolve().parents[1]
    if not Path(home, "include/cuda.h").exists():
        home = "/usr/local/cuda"
    downloads = KIT / "base"
    if not KIT.exists():
        downloads = work
        download_pycuda(downloads)
    with tarfile.open(next(downloads.glob("pycuda-*.tar.gz"))) as archive:
        archive.extractall(work / "source", filter="data")
    (source,) = (work / "source").iterdir()
    link = ["cc", "-shared", "-xc", "-", "-Wl,-soname,libcuda.so.1", "-o", work / "libcuda.so"]
    run(*link, input=b"int cuInit;")
    options = [
        f"--cuda-root={home}",
        "--no-cuda-enable-curand",
        f"--cudadrv-lib-dir={work}",
        "--cxxflags=-g0",
    ]
    run(sys.executable, "configure.py", *options, folder=source, stdout=subprocess.DEVNULL)
    pip("install", "--no-index", "--no-deps", "--no-build-isolation", "--target", SITE, source)


def install() -> None:
    sources: list[str] = []
    if KIT.exists():
        sources = ["--no-index", *(f"--find-links={folder}" for folder in KIT.iterdir())]
    wanted = [*PROJECT["dependencies"], *FOR_PYCUDA, *FOR_TESTS, "wheel"]
    if missing := [requirement for requirement in wanted if not is_installed(requirement)]:
        pip("install", *sources, "--upgrade", "--target", SITE, *missing)
    if not is_installed("pycuda"):
        print("building pycuda, which takes a minute or two", file=sys.stderr)
        with tempfile.TemporaryDirectory() as work:
            build_pycuda(Path(work))
    pip("install", "--no-index", "--no-deps", "--no-build-isolation", "--upgrade", "--target", SITE, ROOT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["pack", "install"])
    parser.add_argument(
        "--python", default="3.12", help="the version on the GPU's machine; default: %(default)s"
    )
    parser.add_argument("--machine", default="x86_64", help="its processor; default: %(default)s")
    options = parser.parse_args()
    try:
        if options.action == "pack":
            pack(options.python, options.machine)
        else:
            install()
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: this failed: {' '.join(error.cmd)}")


if __name__ == "__main__":
    main()
