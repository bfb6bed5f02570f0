"""Builds Ember's tests and both sides of the benchmarks, from the bundle and PyTorch's packages."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from gpu.report import Command, Report

ROOT = Path(__file__).resolve().parent.parent.parent
BUNDLE = ROOT / "build-bundle/libraries.tar.xz"
CORES = len(os.sched_getaffinity(0))


def output_of(*command: str) -> str:
    """What a program prints, or nothing if it is missing or fails."""
    done = subprocess.run(["env", *command], check=False, capture_output=True, text=True)
    return done.stdout.strip() if done.returncode == 0 else ""


def package_folders(name: str) -> list[Path]:
    """Where a Python package lies, without importing it."""
    spec = importlib.util.find_spec(name)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or []]


def append_to(variable: str, *folders: Path) -> None:
    entries = [os.environ.get(variable, ""), *map(str, folders)]
    os.environ[variable] = os.pathsep.join(filter(None, entries))


def unpack_bundle(report: Report, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    report.run("Unpacking the bundle", ["tar", "-xf", BUNDLE, "-C", folder])
    # One from other scripts may lack something, but is still worth a try.
    current: Command = ["env", "-C", ROOT, "sha256sum", "--check", folder / "made-by.sha256"]
    report.run("The bundle is from this checkout's scripts/gpu-bundle", current)

    # The bundle's libraries do not say where their own dependencies are. Only those that the system
    # lacks go on the path, since an older OpenSSL, say, would break CMake.
    installed = output_of("/sbin/ldconfig", "--print-cache").split()
    lacking = folder / "lacking"
    lacking.mkdir()
    for library in folder.glob("usr/lib/*-linux-gnu/*.so.*"):
        if library.name not in installed:
            (lacking / library.name).symlink_to(library)
    append_to("LD_LIBRARY_PATH", lacking)
    append_to("PATH", folder / "usr/sanitizer")


def dependency_prefixes(report: Report, build: Path) -> list[Path]:
    """NVIDIA's libraries that come with PyTorch, and the bundle, unpacked."""
    prefixes = [
        folder / name for folder in package_folders("nvidia") for name in ("cu13", "cudnn", "nccl")
    ]
    append_to("LD_LIBRARY_PATH", *(prefix / "lib" for prefix in prefixes))
    if BUNDLE.exists():
        unpack_bundle(report, build / "bundle")
        prefixes.append(build / "bundle/usr")
    return prefixes


def architecture() -> str:
    """That of the first GPU, or an H100's where there is none."""
    found = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader") or "9.0"
    return found.split()[0].replace(".", "") + "-real"


def build_project(
    report: Report, name: str, source: Path, folder: Path, options: list[str], targets: list[str]
) -> bool:
    """Returns whether it could be configured."""
    configure: Command = ["cmake", "-S", source, "-B", folder, "-GNinja", *options]
    configured = report.run(f"Configuring {name}", [*configure, "-DCMAKE_BUILD_TYPE=Release"])[0]
    if configured:
        # It goes on past errors: what does build can still be checked.
        report.run(f"Building {name}", ["ninja", "-C", folder, f"-j{CORES}", "-k0", *targets])
    return configured


def build_ember(report: Report, build: Path, targets: list[str], emulated: bool) -> bool:
    options = [f"-DCMAKE_PREFIX_PATH={';'.join(map(str, dependency_prefixes(report, build)))}"]
    if emulated:
        options += ["-DEMBER_CUDA=emulated"]
    else:
        options += ["-DEMBER_CUDA=ON", f"-DCMAKE_CUDA_ARCHITECTURES={architecture()}"]
    configured = build_project(report, "Ember", ROOT, build, options, targets)
    if configured and "EMBER_HAS_CUDNN_FRONTEND" not in (build / "build.ninja").read_text():
        report.leave_out("cuDNN's attention", "the build found no cudnn_frontend.h of release 1.18")
    return configured


def build_peer(report: Report, build: Path, rehearsal: bool) -> None:
    folders = [Path(sys.prefix), *package_folders("torch")]  # where conda and pip put the headers
    options = [f"-DLIBTORCH={folder}" for folder in folders if (folder / "include/torch").is_dir()]
    if rehearsal:  # PyTorch's headers are then read once, and nothing is optimised
        options += ["-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_CXX_FLAGS_RELEASE=-O0"]
    source = ROOT / "bench/libtorch"
    build_project(
        report, "libtorch's side", source, build / "libtorch", options, ["bench_libtorch"]
    )
