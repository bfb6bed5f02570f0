"""Finds or installs libtorch, and builds the benchmark programs against each library."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EMBER_BUILD = ROOT / "build"
EMULATED_BUILD = ROOT / "build-emulated"
LIBTORCH_BUILD = EMBER_BUILD / "libtorch"
LIBTORCH_VERSION = "2.14"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ember"


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(*command: str | Path) -> str:
    """Returns what a command prints. If it fails, shows that and ends the program."""
    try:
        done = subprocess.run(command, check=False, text=True, stdout=subprocess.PIPE)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    if done.returncode != 0:
        sys.exit(
            f"{done.stdout}failed with status {done.returncode}: {' '.join(map(str, command))}"
        )
    return done.stdout


def libtorch_under(prefix: Path) -> Path | None:
    """The folder with include/ and lib/, in an unpacked libtorch or in a Python environment."""
    for folder in (prefix, *prefix.glob("lib/python3*/site-packages/torch")):
        if (folder / "include/torch").is_dir() and any(folder.glob("lib/libtorch_cpu.*")):
            return folder
    return None


def install_libtorch(prefix: Path) -> None:
    note(
        f"Installing libtorch {LIBTORCH_VERSION} into {prefix}. Set EMBER_LIBTORCH to use your own."
    )
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda:
        channel = ("--override-channels", "--channel", "conda-forge")
        run(
            conda,
            "create",
            "--yes",
            "--prefix",
            prefix,
            *channel,
            f"pytorch-cpu={LIBTORCH_VERSION}",
        )
    else:
        run(sys.executable, "-m", "venv", prefix)
        run(prefix / "bin/pip", "install", f"torch=={LIBTORCH_VERSION}.*")


def find_libtorch() -> Path:
    if chosen := os.environ.get("EMBER_LIBTORCH"):
        prefix = Path(chosen).resolve()
    else:
        prefix = CACHE / "libtorch"
        if not libtorch_under(prefix):
            install_libtorch(prefix)
    return libtorch_under(prefix) or sys.exit(
        f"{prefix} holds no libtorch: expected include/torch and lib/libtorch_cpu.so"
    )


def pytorch_python() -> Path:
    """The interpreter of the environment that libtorch comes from."""
    folder = find_libtorch()
    prefix = folder.parents[3] if folder.match("site-packages/torch") else folder
    python = prefix / "bin/python"
    if not python.exists():
        sys.exit("this needs PyTorch, but EMBER_LIBTORCH names a libtorch without Python")
    return python


def configure(source: Path, folder: Path, *options: str) -> None:
    if not (folder / "CMakeCache.txt").exists():
        options += ("-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
        if shutil.which("ninja"):
            options += ("-GNinja",)
        if shutil.which("ccache"):
            options += ("-DCMAKE_CXX_COMPILER_LAUNCHER=ccache",)
    run("cmake", "-S", source, "-B", folder, *options)
    settings = (folder / "CMakeCache.txt").read_text().splitlines()
    sanitized = any(line.startswith("EMBER_SANITIZER:") and line[-1] != "=" for line in settings)
    if sanitized or "CMAKE_BUILD_TYPE:STRING=Release" not in settings:
        sys.exit(f"{folder} is not a plain Release build, so its times would mislead")


def build(folder: Path, target: str) -> None:
    note(f"Building {target}")
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(min(os.cpu_count() or 1, 8))
    run("cmake", "--build", folder, "--parallel", jobs, "--target", target)


def build_with_ember(program: str) -> Path:
    configure(ROOT, EMBER_BUILD, "-DEMBER_BUILD_BENCHMARKS=ON")
    build(EMBER_BUILD, f"{program}_ember")
    return EMBER_BUILD / "bench" / f"{program}_ember"


def build_in_emulator() -> Path:
    """Counts do not depend on optimisation, but they do on cuDNN's front end."""
    frontend = run("bash", "-c", 'source "$0" && install_cudnn_frontend', ROOT / "scripts/setup.sh")
    options = ("-DEMBER_CUDA=emulated", f"-DEMBER_CUDNN_FRONTEND_INCLUDE_DIR={frontend.strip()}")
    configure(ROOT, EMULATED_BUILD, "-DEMBER_BUILD_BENCHMARKS=ON", *options)
    build(EMULATED_BUILD, "bench_unoptimised")
    return EMULATED_BUILD / "bench/bench_unoptimised"


def build_with_libtorch(program: str) -> Path:
    configure(ROOT / "bench/libtorch", LIBTORCH_BUILD, f"-DLIBTORCH={find_libtorch()}")
    build(LIBTORCH_BUILD, f"{program}_libtorch")
    return LIBTORCH_BUILD / f"{program}_libtorch"
