"""Prepares a workload in one peer. Then, for each number of seconds that it reads from standard
input, it runs the workload for that long and prints the median microseconds of a step."""

import argparse
import importlib
import os
import sys

from peers.timing import microseconds, seconds_for

# A peer's module, and the arguments that its `prepare` takes after the workload's name.
PEERS: dict[str, tuple[str, dict[str, object]]] = {
    "eager": ("with_pytorch", {}),
    "eager-bf16": ("with_pytorch", {"precision": "bf16"}),
    "eager-mixed": ("with_pytorch", {"precision": "mixed"}),
    "compile": ("with_pytorch", {"compiled": True}),
    "compile-bf16": ("with_pytorch", {"compiled": True, "precision": "bf16"}),
    "compile-mixed": ("with_pytorch", {"compiled": True, "precision": "mixed"}),
    "jax": ("with_jax", {}),
    "ort": ("with_onnx_runtime", {}),
    "fbgemm": ("with_fbgemm", {}),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m peers", description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("workload")
    arguments = parser.parse_args()

    # The frameworks print too, and must not be taken for an answer.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    module_name, options = PEERS[arguments.peer]
    module = importlib.import_module(f"peers.{module_name}")
    if arguments.workload not in module.WORKLOADS:
        sys.exit(f"bench/peers/{module_name}.py has no workload named {arguments.workload}")
    step = module.prepare(arguments.workload, **options)
    seconds_for(step, 3)  # compiles
    print("ready", file=answers, flush=True)
    for seconds in map(float, sys.stdin):
        print(microseconds(step, seconds), file=answers, flush=True)


if __name__ == "__main__":
    main()
