"""The workloads that are compared and timed, and the programs that run them."""

import csv
import sys
from dataclasses import dataclass
from pathlib import Path

from gpu.building import ROOT
from gpu.report import Command

COMPILED = ":compiled"


@dataclass
class Programs:
    """Each takes the commands of bench/harness/harness.cpp."""

    ember: Command
    libtorch: Command
    python: Command


def programs_in(build: Path, bench: str, rehearsal: bool) -> Programs:
    small = ["--small"] if rehearsal else []
    peer = ["--device", "cpu" if rehearsal else "cuda", *small]
    python = [
        "env",
        f"PYTHONPATH={ROOT / 'bench'}",
        f"TORCHINDUCTOR_CACHE_DIR={build / 'inductor'}",
    ]
    return Programs(
        ember=[build / "bench" / bench, "--device", "cuda", *small],
        libtorch=[build / "libtorch/bench_libtorch", *peer],
        python=[*python, sys.executable, "-m", "peers.full_size", *peer],
    )


def targets_in(table: str) -> dict[str, float]:
    with (ROOT / "bench" / table).open() as file:
        rows = csv.DictReader(file, delimiter="\t")
        return {row["name"]: float(row["target"]) for row in rows if row["group"] != "neighbours"}


# The targets of the first table are the CPU's.
WORKLOADS = list(targets_in("targets.tsv"))
FULL_SIZE = targets_in("gpu-targets.tsv")
BAG_STEPS = [name for name in WORKLOADS if name.endswith(("-sgd", "-adagrad"))]
STEPS = [name for name in WORKLOADS if name.startswith("step-")] + BAG_STEPS
