"""Installs the peers into a cache, and runs each in a process of its own."""

import os
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from builds import CACHE, ROOT, note, pytorch_python, run

REQUIREMENTS = ROOT / "bench/peers/requirements.txt"

# Intel's OpenMP keeps idle threads spinning for 0.2 s, which would slow down the next turn.
SETTLING_SECONDS = 0.25

Timer = Callable[[float], float]
"""Takes a turn of so many seconds, and returns the median microseconds of a step."""


@cache
def peers_python() -> Path:
    """The peers get an environment on top of PyTorch's, which stays as it is."""
    base = pytorch_python()
    version = zlib.crc32(f"{base}{run(base, '--version')}{REQUIREMENTS.read_text()}".encode())
    folder = CACHE / f"peers-{version:08x}"
    if not (folder / "ready").exists():
        note(f"Installing the peers into {folder}")
        run(base, "-m", "venv", "--clear", folder)
        theirs = run(base, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
        for packages in folder.glob("lib/python3*/site-packages"):
            (packages / "pytorch.pth").write_text(theirs)
        run(folder / "bin/pip", "install", "--disable-pip-version-check", "-r", REQUIREMENTS)
        (folder / "ready").touch()
    return folder / "bin/python"


@contextmanager
def started(peer: str, workload: str) -> Iterator[Timer]:
    """The process lives through all turns, since compiling can take a minute."""
    python = peers_python()
    compiled = python.parent.parent / "compiled"
    environment = {
        "TORCHINDUCTOR_CACHE_DIR": str(compiled / "inductor"),
        "JAX_COMPILATION_CACHE_DIR": str(compiled / "jax"),
        "JAX_PLATFORMS": "cpu",
        "PYTHONWARNINGS": "ignore",
        **os.environ,
    }
    with subprocess.Popen(
        [python, "-m", "peers", peer, workload],
        cwd=ROOT / "bench",
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def answer() -> str:
            line = process.stdout.readline() if process.stdout else ""
            time.sleep(SETTLING_SECONDS)
            return line or sys.exit(f"{peer} failed on {workload} with status {process.wait()}")

        def turn(seconds: float) -> float:
            print(seconds, file=process.stdin, flush=True)
            return float(answer())

        answer()
        yield turn
