"""Reads the tables that list the workloads."""

import csv
import sys

from builds import ROOT

COMPILED = ":compiled"


def read_rows(paths: list[str], names: list[str]) -> list[dict[str, str]]:
    """The rows of the tables that these workloads and groups name, or else all of them."""
    table: list[dict[str, str]] = []
    for path in paths:
        with (ROOT / path).open() as file:
            table += csv.DictReader(file, delimiter="\t")
    chosen = []
    for name in names:
        rows = [
            row for row in table if name in (row["name"], workload_of(row["name"]), row["group"])
        ]
        if not rows:
            sys.exit(f"there is no workload or group named {name} in {' or '.join(paths)}")
        chosen += [row for row in rows if row not in chosen]
    return chosen or table


def workload_of(name: str) -> str:
    """Without the precision and the mode that may follow colons."""
    return name.partition(":")[0]
