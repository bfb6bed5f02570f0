"""Seeded sweeps of interpolate."""

import itertools
import random

from record import Args
from sweeps import Calls, extents, floats, sometimes


def resampling() -> Calls:
    for rank, linear, by_size, _ in itertools.product(
        (1, 2, 3), (False, True), (False, True), range(4)
    ):
        factors = [random.choice([0.5, 0.7, 1.0, 1.5, 2.0, 3.3]) for _ in range(rank)]
        args: Args = {"input": floats(2, 1, *(n + 1 for n in extents(rank, 9 // rank)))}
        args |= {"size": extents(rank, 12 // rank)} if by_size else {"scale_factor": factors}
        if linear:
            args |= {"mode": ("linear", "bilinear", "trilinear")[rank - 1]} | sometimes(
                align_corners=True
            )
        yield "interpolate", args


def filtered_resampling() -> Calls:
    filters: list[Args] = [
        {"mode": "bicubic"},
        {"mode": "bicubic", "align_corners": True},
        {"mode": "bicubic", "antialias": True},
        {"mode": "bilinear", "antialias": True},
    ]
    for options, by_size, _ in itertools.product(filters, (False, True), range(6)):
        factors = [random.choice([0.26, 0.5, 0.7, 1.0, 1.05, 1.5, 2.0]) for _ in range(2)]
        args: Args = {"input": floats(1, 2, *(n + 3 for n in extents(2, 10)))}
        args |= {"size": extents(2, 9)} if by_size else {"scale_factor": factors}
        yield "interpolate", args | options
