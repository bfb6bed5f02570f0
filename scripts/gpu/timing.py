"""Times the workloads beside PyTorch, once their results agree."""

import csv
import math
import tempfile
from pathlib import Path
from statistics import median

from gpu.building import ROOT, output_of
from gpu.report import Command, Report

ROUNDS = 3

# How often each reads or writes a tensor of 256 MiB.
PASSES = {
    "copy-large": 2,
    "add-large": 3,
    "gelu-large": 2,
    "sum-rows-large": 1,
    "sum-columns-large": 1,
    "logsumexp-rows-large": 1,
    "softmax-rows-large": 2,
}

Times = dict[str, float]


def workloads(program: Path) -> list[str]:
    written = output_of(str(program), "list").split()
    with (ROOT / "bench/targets.tsv").open() as file:
        return [
            row["name"]
            for row in csv.DictReader(file, delimiter="\t")
            if row["name"] in written and row["group"] != "neighbours"
        ]


def compare_results(report: Report, ember: Command, peer: Command, names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for step, program, verb in (
            ("PyTorch's results", peer, "save"),
            ("Ember's results against them", ember, "check"),
        ):
            words = [word for name in names for word in (verb, name, f"{folder}/{name}")]
            report.run(step, [*program, *words])


def turn(report: Report, step: str, program: Command, names: list[str]) -> Times:
    """One process times all workloads, since starting one can take seconds."""
    commands = [word for name in names for word in ("time", name, "0.04")]
    figures = [float(word) for word in report.run(step, [*program, *commands])[1].split()]
    return dict(zip(names, figures + [math.nan] * len(names), strict=False))


def medians(turns: list[Times]) -> Times:
    measured = {name: [t[name] for t in turns if not math.isnan(t[name])] for name in turns[0]}
    return {name: median(times) if times else math.nan for name, times in measured.items()}


def write_tables(report: Report, ours: Times, theirs: Times, cudnn: Times, large: Times) -> None:
    report.table("Beside PyTorch", "Workload", "Ember, µs", "PyTorch, µs", "Ratio")
    for name, time in ours.items():
        target = 3 if name.startswith("bag-") and name.endswith(("-sgd", "-adagrad")) else 1
        ratio = report.judge(f"{name} beside PyTorch", theirs[name] / time, target)
        report.row(name, f"{time:.1f}", f"{theirs[name]:.1f}", ratio)

    report.table("Pooling beside cuDNN", "Workload", "Ember, µs", "cuDNN, µs", "Ratio")
    for name, time in cudnn.items():
        ratio = report.judge(f"{name} beside cuDNN", time / ours[name], 2)
        report.row(name, f"{ours[name]:.1f}", f"{time:.1f}", ratio)

    report.table("Bandwidth", "Workload", "GB/s", "Share of a copy's")
    rates = {name: passes * 2**28 / large[name] / 1000 for name, passes in PASSES.items()}
    for name, rate in rates.items():
        report.row(name, f"{rate:.0f}", report.judge(name, rate / rates["copy-large"], 0.8))


def measure(report: Report, build: Path, rehearsal: bool) -> list[Times]:
    """Ember's times, PyTorch's, those of cuDNN's pooling, and those of large tensors."""
    small = ["--small"] if rehearsal else []
    ember: Command = [build / "bench/bench_ember", "--device", "cuda", *small]
    peer_device = "cpu" if rehearsal else "cuda"
    peer: Command = [build / "libtorch/bench_libtorch", "--device", peer_device, *small]
    names = workloads(build / "bench/bench_ember")
    compare_results(report, ember, peer, names)

    large = turn(report, "Timing large tensors", ember, list(PASSES))
    # The cuDNN engine takes no maximum that needs a gradient, so those would time Ember twice.
    pools = [
        name
        for name in names
        if name.startswith(("pool1d", "pool2d", "pool3d")) and not name.endswith("max-train")
    ]
    cudnn = turn(report, "Timing cuDNN's pooling", [*ember, "--cudnn-pooling"], pools)
    turns = [
        turn(report, f"Timing {library}, round {number + 1}", program, names)
        for number in range(1 if rehearsal else ROUNDS)
        for library, program in (("Ember", ember), ("PyTorch", peer))
    ]
    return [medians(turns[0::2]), medians(turns[1::2]), cudnn, large]
