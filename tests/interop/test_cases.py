"""The committed conformance cases are those that the oracle writes."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from bridge import TestInFolder

CONFORMANCE = Path(__file__).resolve().parent.parent / "conformance"


def lines_of(folder: Path) -> dict[str, list[bytes]]:
    """Unpacked, since zlib and zlib-ng pack the same lines differently."""
    return {path.name: gzip.decompress(path.read_bytes()).splitlines() for path in folder.iterdir()}


class Cases(TestInFolder):
    def assert_writes_the_committed_cases(self, oracle: Path, **environment: str) -> None:
        command = [sys.executable, "-Wignore", f"{oracle}/make_cases.py", f"{self.folder}/made"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | environment)
        made, committed = lines_of(self.folder / "made"), lines_of(CONFORMANCE / "cases")
        self.assertEqual(made.keys(), committed.keys())
        for name, lines in committed.items():
            self.assertEqual(len(made[name]), len(lines), name)
            changed = [old[:60] for old, new in zip(lines, made[name], strict=True) if old != new]
            self.assertEqual(changed, [], name)

    def test_make_cases_reproduces_the_committed_files(self) -> None:
        self.assert_writes_the_committed_cases(CONFORMANCE / "oracle")

    def test_make_cases_replaces_a_result_that_is_off_by_more_than_rounding(self) -> None:
        for folder in ("oracle", "cases"):
            shutil.copytree(CONFORMANCE / folder, self.folder / folder)
        path = self.folder / "cases/loss.jsonl.gz"
        cases = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
        next(case for case in cases if "out" in case)["out"][0]["data"][0] += 1e-9
        path.write_bytes(gzip.compress("\n".join(map(json.dumps, cases)).encode()))
        # PyTorch's scalar kernels round as another processor would.
        self.assert_writes_the_committed_cases(
            self.folder / "oracle", ATEN_CPU_CAPABILITY="default"
        )
