"""Checks results: the tests that use a GPU, and compute-sanitizer."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu.building import output_of
from gpu.report import Command, Report


def against_the_cpu(build: Path, elements: int) -> Command:
    table = build / "tests/op_table"
    return [table, "--device", "cuda", "--test-case=the GPU against*", "--large", str(elements)]


def run_together(report: Report, steps: dict[str, Command], seconds: float) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: report.run(name, steps[name], seconds), steps))


def check_results(report: Report, build: Path, rehearsal: bool, skip: str | None) -> None:
    ctest: Command = ["ctest", "--test-dir", build, "--label-regex", "cuda"]
    built = output_of(*map(str, ctest), "--show-only")
    for test, step, need in (
        ("nccl", "NCCL, with a thread for each GPU", "nccl.h"),
        ("distributed_own_gpu", "Two ranks under MPI", "MPI"),
    ):
        if f": {test}" not in built:
            report.leave_out(step, f"the build found no {need}")

    # Processes take turns on a GPU, so more of them than this only wait for each other.
    tests: Command = [*ctest, "--parallel", "3", "--output-on-failure", "--no-tests=error"]
    if skip:
        tests = [*tests, "--exclude-regex", skip]
        report.leave_out("The tests that match --skip", "not asked for")
    elements = 5000 if rehearsal else 2_000_000
    steps = {
        "Conformance files, table of operations, kernels and examples": tests,
        f"CPU against GPU, and repeatability, on {elements:,} elements": against_the_cpu(
            build, elements
        ),
    }
    run_together(report, steps, 3600 if rehearsal else 240)


def sanitize(report: Report, build: Path, rehearsal: bool) -> None:
    if rehearsal:
        report.run("Finding compute-sanitizer", ["compute-sanitizer", "--version"])
        report.leave_out("compute-sanitizer's tools", "they need a GPU")
        return
    # The vendor's kernels would take most of the time, and are not ours to mend.
    sanitizer = ["compute-sanitizer", "--kernel-name", "kns=ember", "--error-exitcode", "1"]
    steps: dict[str, Command] = {
        f"compute-sanitizer's {tool}": [*sanitizer, "--tool", tool, *against_the_cpu(build, 5000)]
        for tool in ("memcheck", "racecheck", "synccheck")
    }
    run_together(report, steps, 150)
