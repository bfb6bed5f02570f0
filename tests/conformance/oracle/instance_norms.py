"""Instance norm: its definition, and seeded sweeps."""

import itertools

from reference import define
from sweeps import Calls, floats, sometimes

define(
    "layers",
    "instance_norm",
    "input running_mean running_var weight bias use_input_stats momentum eps",
)


def instance_norms() -> Calls:
    shapes = ([1, 1, 5], [3, 2, 37], [2, 18, 3, 4], [2, 3, 2, 3, 2])
    for shape, use_input_stats in itertools.product(shapes, (False, True)):
        channels = shape[1]
        x = {"input": floats(*shape)}
        affine = sometimes(weight=floats(channels), bias=floats(channels), eps=0.25)
        running = {"running_mean": floats(channels), "running_var": floats(channels, low=0.5)}
        mode = {"use_input_stats": use_input_stats} | sometimes(momentum=0.75)
        yield "instance_norm", x | running | affine | mode
        if use_input_stats:
            yield "instance_norm", x | affine
    yield "instance_norm", {"input": floats(2, 2, 37) + 1000}
    yield "instance_norm", {"input": floats(0, 2, 3), "no_grad": True}
    running = {"running_mean": floats(2), "running_var": floats(2, low=0.5)}
    yield "instance_norm", {"input": floats(3, 2), "use_input_stats": False} | running


def instance_norm_refusals() -> Calls:
    x = {"input": floats(2, 3, 4)}
    yield "instance_norm", {"input": floats(2, 3, 1)}
    yield "instance_norm", {"input": floats(3)}
    yield "instance_norm", x | {"weight": floats(2)}
    yield "instance_norm", x | {"use_input_stats": False}
    yield "instance_norm", x | {"running_mean": floats(3)}


SWEEPS = [instance_norms]
REFUSALS = [instance_norm_refusals]
