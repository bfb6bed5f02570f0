"""Sweeps of arange, linspace and eye."""

import torch
from sweeps import Calls


def ranges() -> Calls:
    for dtype in (torch.float64, torch.int64, torch.int32):
        like = {"like": torch.zeros(1, dtype=dtype), "no_grad": True}
        bounds: list[tuple[float, float, float]] = [(0, 7, 1), (3, -8, -4), (-5, 70, 3), (2, 2, 1)]
        if dtype.is_floating_point:
            bounds += [(0, 1, 0.1), (1, 1.3, 0.1), (2.5, -1, -0.75)]
        for start, end, step in bounds:
            yield "arange", like | {"start": start, "end": end, "step": step}
        # In an integer dtype PyTorch can fall just short of a whole value, as 2 for 3 in
        # linspace(9, -9, 40)[13]. Ember gives the exact one, which tests/ops checks.
        for start, end, steps in ((0, 2, 99), (-3, 8, 7), (9, -9, 38), (4, 6, 1), (0, 1, 0)):
            yield "linspace", like | {"start": start, "end": end, "steps": steps}
        for n, m in ((3, 3), (2, 5), (19, 4), (0, 2)):
            yield "eye", like | {"n": n, "m": m}
