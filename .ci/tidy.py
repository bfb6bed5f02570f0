"""Runs clang-tidy on a build's sources, except those that passed before and have not changed.

usage: python3 .ci/tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-19"

Entry = dict[str, str]  # one of compile_commands.json


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def tidy_version() -> str:
    output = subprocess.check_output([TIDY, "--version"], text=True)
    return next(line for line in output.splitlines() if "version" in line)


def fingerprint(entry: Entry) -> str:
    """Covers the flags, the settings and every file read, but not where the checkout lies."""
    command = [word for word in shlex.split(entry["command"]) if word != "-Werror"]
    output = command.index("-o")
    del command[output : output + 2]
    rule = subprocess.check_output([*command, "-M"], cwd=entry["directory"], text=True)
    names = re.findall(r"(?:\\ |[^\s\\])+", rule.partition(": ")[2])
    files = [Path(entry["directory"], name.replace("\\ ", " ")) for name in names]
    files += [folder / ".clang-tidy" for folder in Path(entry["file"]).parents]
    facts = [tidy_version(), *command, *(digest(file) for file in files if file.exists())]
    return hashlib.sha256("\n".join(facts).replace(str(ROOT), "").encode()).hexdigest()


def passes(entry: Entry, build: Path, passed: Path) -> bool:
    stamp = passed / fingerprint(entry)
    if not stamp.exists():
        command = [TIDY, "--quiet", "--extra-arg=-Wno-error", "-p", str(build), entry["file"]]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
    stamp.touch()
    return True


def main(build: Path, passed: Path) -> int:
    passed.mkdir(parents=True, exist_ok=True)
    listed: list[Entry] = json.loads((build / "compile_commands.json").read_text())
    entries = {entry["file"]: entry for entry in listed}.values()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda entry: passes(entry, build, passed), entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} sources pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
