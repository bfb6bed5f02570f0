"""Compares the workloads' results with PyTorch's, and those of compiled steps with eager ones."""

import tempfile

from gpu.report import Command, Report
from gpu.workloads import COMPILED, FULL_SIZE, STEPS, WORKLOADS, Programs


def compare(
    report: Report, subject: str, reference: Command, ember: Command, pairs: list[tuple[str, str]]
) -> None:
    """Each pair names a workload of the reference, and the one of Ember's that must agree."""
    ember = ["env", "EMBER_REQUIRE_CUDNN=1", *ember]  # a fallback would agree just as well
    with tempfile.TemporaryDirectory() as folder:
        saves = [word for name, _ in pairs for word in ("save", name, f"{folder}/{name}")]
        checks = [word for name, ours in pairs for word in ("check", ours, f"{folder}/{name}")]
        report.run(f"Results of {subject}", [*reference, *saves])
        report.run(f"Results of Ember against {subject}", [*ember, *checks])


def compare_workloads(report: Report, programs: Programs) -> None:
    same = [(name, name) for name in WORKLOADS]
    compare(report, "libtorch", programs.libtorch, programs.ember, same)


def compare_training(report: Report, programs: Programs) -> list[str]:
    """Returns the full-size workloads that PyTorch can run, whose kernels are now in its cache."""
    can_compile = report.attempt("torch.compile", programs.python)
    modes = ("", COMPILED) if can_compile else ("",)
    pairs = [(name + mode, name) for name in FULL_SIZE for mode in modes]
    compare(report, "PyTorch's full-size training", programs.python, programs.ember, pairs)

    later = [*programs.ember, "--after", "5"]  # a compiled step's first calls run for real
    replays = [(name, name + COMPILED) for name in [*STEPS, *FULL_SIZE]]
    compare(report, "eager steps, for compiled ones", later, later, replays)
    return [name for name, _ in pairs]
