"""Times the workloads beside PyTorch, and judges the times."""

import math
from dataclasses import dataclass
from statistics import median

from gpu.report import Command, Report
from gpu.workloads import BAG_STEPS, COMPILED, FULL_SIZE, STEPS, WORKLOADS, Programs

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


@dataclass
class Measurements:
    """In microseconds."""

    ember: Times
    pytorch: Times
    cudnn_pooling: Times


def turn(
    report: Report, step: str, program: Command, names: list[str], seconds: float = 0.04
) -> Times:
    """One process times all workloads, since starting one can take seconds."""
    commands = [word for name in names for word in ("time", name, str(seconds))]
    figures = [float(word) for word in report.run(step, [*program, *commands])[1].split()]
    return dict(zip(names, figures + [math.nan] * len(names), strict=False))


def medians(turns: list[Times]) -> Times:
    measured = {name: [t[name] for t in turns if not math.isnan(t[name])] for name in turns[0]}
    return {name: median(times) if times else math.nan for name, times in measured.items()}


def measure(
    report: Report, programs: Programs, peer_training: list[str], rehearsal: bool
) -> Measurements:
    ember = programs.ember
    # A full-size step is long and steady enough for one turn.
    seconds = 0.04 if rehearsal else 1
    training = [name + mode for name in FULL_SIZE for mode in ("", COMPILED)]
    ours = turn(report, "Timing full-size training", ember, training, seconds)
    theirs = turn(report, "Timing PyTorch's", programs.python, peer_training, seconds)

    ours |= turn(report, "Timing compiled steps", ember, [name + COMPILED for name in STEPS])
    ours |= turn(report, "Timing large tensors", ember, list(PASSES))
    # The cuDNN engine takes no maximum that needs a gradient, so those would time Ember twice.
    pools = [
        name
        for name in WORKLOADS
        if name.startswith(("pool1d", "pool2d", "pool3d")) and not name.endswith("max-train")
    ]
    cudnn = turn(report, "Timing cuDNN's pooling", [*ember, "--cudnn-pooling"], pools)
    turns = [
        turn(report, f"Timing {library}, round {number + 1}", program, WORKLOADS)
        for number in range(1 if rehearsal else 3)
        for library, program in (("Ember", ember), ("libtorch", programs.libtorch))
    ]
    return Measurements(ours | medians(turns[0::2]), theirs | medians(turns[1::2]), cudnn)


def write_tables(report: Report, times: Measurements) -> None:
    ours, theirs = times.ember, times.pytorch

    report.table("Full-size training", "Workload", "Ember, ms", "PyTorch", "PyTorch, ms", "Ratio")
    for name, target in FULL_SIZE.items():
        for mode, peer_mode in (("", ""), (COMPILED, ""), (COMPILED, COMPILED)):
            peer, time = "torch.compile" if peer_mode else "eager", ours[name + mode]
            cells = ["", "left out"]
            if (peer_time := theirs.get(name + peer_mode)) is not None:
                ratio = report.judge(f"{name}{mode} beside {peer}", peer_time / time, target)
                cells = [f"{peer_time / 1000:.2f}", ratio]
            report.row(name + mode, f"{time / 1000:.2f}", peer, *cells)

    report.table("Beside libtorch", "Workload", "Ember, µs", "libtorch, µs", "Ratio")
    for name in WORKLOADS:
        target = 3 if name in BAG_STEPS else 1
        ratio = report.judge(f"{name} beside libtorch", theirs[name] / ours[name], target)
        report.row(name, f"{ours[name]:.1f}", f"{theirs[name]:.1f}", ratio)

    report.table("Compiled steps", "Workload", "Eager, µs", "Compiled, µs", "Ratio")
    for name in STEPS:
        eager, time = ours[name], ours[name + COMPILED]
        report.row(name, f"{eager:.1f}", f"{time:.1f}", f"{eager / time:.2f}")

    report.table("Pooling beside cuDNN", "Workload", "Ember, µs", "cuDNN, µs", "Ratio")
    for name, time in times.cudnn_pooling.items():
        ratio = report.judge(f"{name} beside cuDNN", time / ours[name], 2)
        report.row(name, f"{ours[name]:.1f}", f"{time:.1f}", ratio)

    report.table("Bandwidth", "Workload", "GB/s", "Share of a copy's")
    rates = {name: passes * 2**28 / ours[name] / 1000 for name, passes in PASSES.items()}
    for name, rate in rates.items():
        report.row(name, f"{rate:.0f}", report.judge(name, rate / rates["copy-large"], 0.8))
