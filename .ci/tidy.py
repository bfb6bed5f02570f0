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
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-22"
FLAGS = ["-Wno-unknown-warning-option", "-Wno-c2y-extensions"]  # doctest has __COUNTER__


@dataclass
class Unit:
    """One source, or a unity batch of them."""

    sources: list[Path]
    compiler: str
    flags: list[str]


def read_unit(entry: dict[str, str]) -> Unit:
    """From an entry of compile_commands.json."""
    compiler, *words = shlex.split(entry["command"])
    unwanted = ("-Werror", "-fschedule-insns", "-fsched-pressure")  # clang lacks the last two
    flags = [word for word in words[: words.index("-o")] if word not in unwanted]
    file = Path(entry["file"])
    if file.parent.name != "Unity":
        return Unit([file], compiler, [flag for flag in flags if flag != "-Wno-shadow"])
    return Unit(list(map(Path, re.findall('#include "(.*)"', file.read_text()))), compiler, flags)


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def tidy_version() -> str:
    output = subprocess.check_output([TIDY, "--version"], text=True)
    return next(line for line in output.splitlines() if "version" in line)


def fingerprint(unit: Unit) -> str:
    """Covers the flags, the settings and every file read, but not where the checkout lies."""
    includes = "".join(f'#include "{source}"\n' for source in unit.sources)
    command = [unit.compiler, *unit.flags, "-M", "-x", "c++", "-"]
    rule = subprocess.check_output(command, input=includes, text=True)
    names = re.findall(r"(?:\\ |[^\s\\])+", rule.partition(": ")[2])
    files = [Path(name.replace("\\ ", " ")) for name in names]
    files += [Path(__file__), *(folder / ".clang-tidy" for folder in unit.sources[0].parents)]
    facts = [tidy_version(), *command, *(digest(file) for file in files if file.exists())]
    return hashlib.sha256("\n".join(facts).replace(str(ROOT), "").encode()).hexdigest()


def complaints(unit: Unit) -> str:
    """Some checks look at the main file alone, so a batch is not included but joined into one.

    An overlay puts that file in the place of the first source, where the folder's settings apply.
    """
    first = str(unit.sources[0])
    texts = {source: source.read_text().removesuffix("\n").split("\n") for source in unit.sources}
    places = [f"{source}:{i + 1}:" for source, lines in texts.items() for i in range(len(lines))]
    with tempfile.TemporaryDirectory() as folder:
        joined, overlay = Path(folder, "joined.cpp"), Path(folder, "overlay.json")
        joined.write_text("".join(f"{line}\n" for lines in texts.values() for line in lines))
        files = [{"type": "file", "name": first, "external-contents": str(joined)}]
        overlay.write_text(json.dumps({"version": 0, "use-external-names": False, "roots": files}))
        command = [TIDY, "--quiet", f"--vfsoverlay={overlay}", first, "--", *unit.flags, *FLAGS]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 0:
        return ""
    report = result.stdout or result.stderr or f"{first}: {TIDY} ended with {result.returncode}"
    return re.sub(rf"{re.escape(first)}:(\d+):", lambda match: places[int(match[1]) - 1], report)


def passes(unit: Unit, passed: Path) -> bool:
    stamp = passed / fingerprint(unit)
    if not stamp.exists() and (report := complaints(unit)):
        print(report, flush=True)
        return False
    stamp.touch()
    return True


def main(passed: Path, builds: list[str]) -> int:
    passed.mkdir(parents=True, exist_ok=True)
    units: list[Unit] = []
    seen: set[Path] = set()
    for build in builds:
        for entry in json.loads(Path(build, "compile_commands.json").read_text()):
            if " -x cu " not in entry["command"]:
                unit = read_unit(entry)
                if not seen.issuperset(unit.sources):
                    units.append(unit)
                    seen.update(unit.sources)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: passes(unit, passed), units))
    print(f"clang-tidy: {sum(results)} of {len(units)} batches pass, with {len(seen)} sources")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
