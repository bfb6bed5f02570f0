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

    def __init__(self, folder: Path, minutes: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.text = (folder / "report.md").open("w", buffering=1)
        self.log = (folder / "log.txt").open("w", buffering=1)
        self.deadline = time.monotonic() + 60 * minutes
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

    def run(self, name: str, command: Command, seconds: float = math.inf) -> tuple[bool, str]:
        """Runs a step within the time that is left. Returns its success and its output."""
        started = time.monotonic()
        limit = max(min(seconds, self.deadline - started), 0.01)
        # timeout(1) ends the children of a build or of CTest as well.
        limited = ["timeout", "--kill-after=5", f"{limit:.2f}", *command]
        done = subprocess.run(
            limited, check=False, capture_output=True, text=True, errors="replace"
        )
        outcome = {0: "passed", 124: "OUT OF TIME"}.get(done.returncode, "FAILED")
        with self.lock:
            print(f"==== {name}: {outcome}\n{done.stdout}{done.stderr}", file=self.log)
            self.row(name, outcome, f"{time.monotonic() - started:.0f}")
            if done.returncode != 0:
                self.failures.append(name)
        return done.returncode == 0, done.stdout

    def judge(self, name: str, figure: float, target: float) -> str:
        if figure >= target:
            return f"{figure:.2f}"
        self.failures.append(name)
        return f"{figure:.2f} MISSES {target:g}"
