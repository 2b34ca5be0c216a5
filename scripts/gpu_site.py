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
KIT, SITE = ROOT / ".kit", ROOT / "build/gpu"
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
    pip(
        "download",
        "--no-deps",
        "--no-binary",
        "pycuda",
        "-d",
        folder,
        *PROJECT["optional-dependencies"]["cuda"],
    )


def pack(python: str, machine: str) -> None:
    """llvmlite is large and often there already, so it has a folder of its own."""
    shutil.rmtree(KIT, ignore_errors=True)
    platforms = [f"--platform=manylinux{tag}_{machine}" for tag in ("2014", "_2_27", "_2_28")]
    for folder, names in (("base", ["xdsl", "loky", "tqdm"]), ("llvmlite", ["llvmlite"])):
        wanted = [r for r in PROJECT["dependencies"] if r.startswith(tuple(names))]
        wanted += FOR_PYCUDA * (folder == "base")
        pip(
            "download",
            "--only-binary=:all:",
            "--python-version",
            python,
            *platforms,
            "-d",
            KIT / folder,
            *wanted,
        )
    download_pycuda(KIT / "base")


def build_pycuda(work: Path) -> None:
    """Without cuRAND, and against a libcuda with one symbol, which makes the linker record the need of it."""
    if (compiler := shutil.which("nvcc")) is None and "CUDA_HOME" not in os.environ:
        sys.exit("error: pycuda needs the CUDA headers; put nvcc on PATH, or set CUDA_HOME")
    home = os.path.expanduser(os.environ.get("CUDA_HOME", "")) or Path(compiler).resolve().parents[1]
    if not Path(home, "include/cuda.h").exists():
        home = "/usr/local/cuda"
    if not KIT.exists():
        download_pycuda(work)
    with tarfile.open(next((KIT / "base" if KIT.exists() else work).glob("pycuda-*.tar.gz"))) as archive:
        archive.extractall(work / "source", filter="data")
    (source,) = (work / "source").iterdir()
    run(
        "cc",
        "-shared",
        "-xc",
        "-",
        "-Wl,-soname,libcuda.so.1",
        "-o",
        work / "libcuda.so",
        input=b"int cuInit;",
    )
    options = [
        f"--cuda-root={home}",
        "--no-cuda-enable-curand",
        f"--cudadrv-lib-dir={work}",
        "--cxxflags=-g0",
    ]
    run(sys.executable, "configure.py", *options, folder=source, stdout=subprocess.DEVNULL)
    pip("install", "--no-index", "--no-deps", "--no-build-isolation", "--target", SITE, source)


def install() -> None:
    sources = ["--no-index", *(f"--find-links={folder}" for folder in KIT.iterdir())] if KIT.exists() else []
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
        pack(options.python, options.machine) if options.action == "pack" else install()
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: this failed: {' '.join(error.cmd)}")


if __name__ == "__main__":
    main()
