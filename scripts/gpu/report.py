"""Runs the steps of scripts/gpu-check against one deadline, and writes down how each ended."""

import math
import subprocess
import threading
import time
from collections.abc import Sequence
from pathlib import Path

Command = Sequence[str | Path]


class Report:
    """report.md and log.txt. Both grow as the steps end, so a run that is cut short leaves them."""

    def __init__(self, folder: Path, minutes: float, has_targets: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.text = (folder / "report.md").open("w", buffering=1)
        self.log = (folder / "log.txt").open("w", buffering=1)
        self.deadline = time.monotonic() + 60 * minutes
        self.has_targets = has_targets
        self.lock = threading.Lock()
        self.failures: list[str] = []

    def write(self, line: str) -> None:
        print(line, flush=True)
        print(line, file=self.text)

    def table(self, title: str, *columns: str) -> None:
        self.write(f"\n## {title}\n")
        self.row(*columns)
        self.write("|---" * len(columns) + "|")

    def row(self, *cells: str) -> None:
        self.write("| " + " | ".join(cells) + " |")

    def leave_out(self, name: str, reason: str) -> None:
        with self.lock:
            self.row(name, f"left out: {reason}", "")

    def execute(self, name: str, command: Command, seconds: float) -> tuple[str, str]:
        """Runs a command within the time that is left, and logs it. Returns outcome and output."""
        limit = max(min(seconds, self.deadline - time.monotonic()), 0.01)
        # timeout(1) ends the children of a build or of CTest as well.
        limited = ["timeout", "--kill-after=5", f"{limit:.2f}", *command]
        done = subprocess.run(
            limited, check=False, capture_output=True, text=True, errors="replace"
        )
        outcome = {0: "passed", 124: "OUT OF TIME"}.get(done.returncode, "FAILED")
        with self.lock:
            print(f"==== {name}: {outcome}\n{done.stdout}{done.stderr}", file=self.log)
        return outcome, done.stdout

    def run(self, name: str, command: Command, seconds: float = math.inf) -> tuple[bool, str]:
        """Runs a step. Returns its success and its output."""
        started = time.monotonic()
        outcome, output = self.execute(name, command, seconds)
        with self.lock:
            self.row(name, outcome, f"{time.monotonic() - started:.0f}")
            if outcome != "passed":
                self.failures.append(name)
        return outcome == "passed", output

    def attempt(self, tool: str, command: Command) -> bool:
        """Whether a tool works on this machine. If not, it is left out, which is no failure."""
        works = self.execute(f"Trying {tool}", command, math.inf)[0] == "passed"
        if not works:
            self.leave_out(tool, "it does not work on this machine, and log.txt says why")
        return works

    def judge(self, name: str, figure: float, target: float) -> str:
        if figure >= target or not self.has_targets:
            return f"{figure:.2f}"
        self.failures.append(name)
        return f"{figure:.2f} MISSES {target:g}"
