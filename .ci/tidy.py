"""Runs clang-tidy on the builds' sources, except those that passed before and have not changed.

usage: python3 .ci/tidy.py CACHE_FOLDER BUILD_FOLDER...
A source is read as the first build compiles it that does not give it to nvcc.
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
TIDY = "clang-tidy-22"
FLAGS = ["--extra-arg=-Wno-error", "--extra-arg=-Wno-c2y-extensions"]  # doctest has __COUNTER__

Entry = dict[str, str]  # one of compile_commands.json, and the folder of that as "build"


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


def passes(entry: Entry, passed: Path) -> bool:
    stamp = passed / fingerprint(entry)
    if not stamp.exists():
        command = [TIDY, "--quiet", *FLAGS, "-p", entry["build"], entry["file"]]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
    stamp.touch()
    return True


def main(passed: Path, builds: list[str]) -> int:
    passed.mkdir(parents=True, exist_ok=True)
    entries: dict[str, Entry] = {}
    for build in builds:
        for entry in json.loads(Path(build, "compile_commands.json").read_text()):
            if " -x cu " not in entry["command"]:
                entries.setdefault(entry["file"], entry | {"build": build})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda entry: passes(entry, passed), entries.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} sources pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
