"""Reads the tables that list the workloads."""

import csv
import sys

from builds import ROOT

COMPILED = ":compiled"
CPU_TABLES = ["bench/targets.tsv", "bench/peers.tsv"]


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


def by_name(rows: list[dict[str, str]]) -> dict[str, list[dict[str, str]]]:
    """A workload that is in several tables has a target in each."""
    return {row["name"]: [same for same in rows if same["name"] == row["name"]] for row in rows}


def peers_of(row: dict[str, str]) -> list[str]:
    """The row's target is against the fastest of these."""
    return row.get("against", "libtorch").split(",")


def workload_of(name: str) -> str:
    """Without the precision and the mode that may follow colons."""
    return name.partition(":")[0]
