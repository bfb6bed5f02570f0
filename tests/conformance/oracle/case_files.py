"""Writes one gzipped JSON Lines file per family of operations.

PyTorch's last digits depend on the processor's vector unit and on the libraries that it was built
with. So a committed case stays as it is while the new one differs from it by rounding alone.
"""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from record import Case
from reference import OPS

COMMITTED = Path(__file__).resolve().parent.parent / "cases"
# Far below what the runner allows Ember. Results of other dtypes must be equal.
ROUNDING = {"float64": 1e-11, "float32": 1e-6}


def within_rounding(old: Any, new: Any, tolerance: float = 0) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        tolerance = ROUNDING.get(old.get("dtype", ""), 0)
        return old.keys() == new.keys() and all(
            within_rounding(old[key], new[key], tolerance) for key in old
        )
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(
            within_rounding(a, b, tolerance) for a, b in zip(old, new, strict=True)
        )
    if isinstance(old, float) and isinstance(new, float):
        return abs(old - new) <= tolerance * (1 + abs(new))
    return bool(old == new)


def read(path: Path) -> dict[str, Case]:
    lines = gzip.decompress(path.read_bytes()).splitlines() if path.exists() else []
    return {case["id"]: case for case in map(json.loads, lines)}


def write(cases: Iterable[Case], folder: Path) -> None:
    families: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        family = families[OPS[case["op"]].family]
        family.append({"id": f"{case['op']}/{len(family) + 1}"} | case)
    folder.mkdir(parents=True, exist_ok=True)
    for name, family in sorted(families.items()):
        committed = read(COMMITTED / f"{name}.jsonl.gz")
        # gzip.compress would write a header that depends on Python's version.
        with (
            (folder / f"{name}.jsonl.gz").open("wb") as file,
            gzip.GzipFile("", "wb", fileobj=file, mtime=0) as packed,
        ):
            for case in family:
                old = committed.get(case["id"])
                stays = old and old["args"] == case["args"] and within_rounding(old, case)
                line = json.dumps(old if stays else case, separators=(",", ":"))
                packed.write(f"{line}\n".encode())
        print(f"{name}: {len(family)} cases")
