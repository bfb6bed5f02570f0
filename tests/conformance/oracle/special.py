"""Special functions, bits, scans and quantiles: their definitions, sweeps and refusals."""

import itertools
import math
import random

import torch
from reference import define
from sweeps import SPECIAL, Calls, extents, fine, floats, integers, sometimes
from torch import Tensor

# Where each is swept, away from its poles.
DOMAINS = {
    "log10": (0.01, 50),
    "asin": (-0.99, 0.99),
    "acos": (-0.99, 0.99),
    "atan": (-9, 9),
    "sinh": (-4, 4),
    "cosh": (-4, 4),
    "erfc": (-4, 4),
    "erfinv": (-0.999, 0.999),
    "lgamma": (0.01, 12),
    "digamma": (0.01, 12),
}
LOGICAL = ["bitwise_and", "bitwise_or", "bitwise_xor"]
SHIFTS = ["bitwise_left_shift", "bitwise_right_shift"]
SCANS = ["cumprod", "cummax", "cummin", "logcumsumexp"]


def define_binary(name: str) -> None:
    """By position, since PyTorch has another keyword for a leading number."""
    define("special", name, "input other", lambda input, other: getattr(torch, name)(input, other))


define("special", " ".join([*DOMAINS, "bitwise_not"]), "input")
define("special", "polygamma", "n input", lambda n, input: torch.polygamma(n, input))
for _name in ("xlogy", *LOGICAL, *SHIFTS):
    define_binary(_name)
define("special", "nan_to_num", "input nan posinf neginf")
define("special", "clamp_tensor", "input min max", torch.clamp)
define("special", " ".join(SCANS), "input dim")
define("special", "diff", "input n dim prepend append")
define("special", "median", "input dim keepdim")
define("special", "quantile", "input q dim keepdim interpolation")


def doubles(*values: float) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


def functions() -> Calls:
    for op, (low, high) in DOMAINS.items():
        for shape in ([], [0, 2], [3, 19]):
            x = low + (fine(*shape) + 0.5) * (high - low)
            yield op, {"input": x.round(decimals=6)}
        yield op, {"input": doubles(*SPECIAL), "no_grad": True}
        yield op, {"input": integers(5, high=4)}
    between_poles = doubles(-0.5, -0.0625, -1.25, -2.75, -9.5, -40.375)
    for op in ("lgamma", "digamma"):
        yield op, {"input": between_poles}
    yield "erfinv", {"input": 1 - 2 ** -torch.arange(1.0, 13.0).double()}
    for n in (2, 3, 5):
        yield "polygamma", {"n": n, "input": floats(19, low=0.25, high=20)}
        yield "polygamma", {"n": n, "input": between_poles[1:]}


def replacements() -> Calls:
    special = doubles(*SPECIAL)
    yield "xlogy", {"input": special[:, None], "other": special, "no_grad": True}
    yield "xlogy", {"input": floats(3, 1), "other": floats(19, low=0.25)}
    yield "xlogy", {"input": doubles(0, 0, 2), "other": doubles(-1, 2, 3)}
    yield "xlogy", {"input": 2, "other": floats(5, low=0.25)}
    yield "xlogy", {"input": integers(5, high=3), "other": 2.5}
    yield "nan_to_num", {"input": special, "nan": 2.0, "posinf": 7.0, "neginf": -9.0}
    for dtype in (torch.float16, torch.float32):
        yield "nan_to_num", {"input": special.to(dtype), "no_grad": True}
    yield "nan_to_num", {"input": integers(5, high=9), "nan": 1.0}

    x, low, high = torch.cartesian_prod(*[doubles(0, 1, 2)] * 3).T  # every order and tie
    for bounds in ({"min": low, "max": high}, {"min": low}, {"max": high}):
        yield "clamp_tensor", {"input": x} | bounds
    yield "clamp_tensor", {"input": floats(19), "min": floats(3, 1), "max": floats()}
    yield (
        "clamp_tensor",
        {"input": integers(9, high=9), "min": floats(9), "max": integers(1, high=9)},
    )
    with_nan = {"input": special, "min": special.roll(1), "max": special.roll(2)}
    yield "clamp_tensor", with_nan | {"no_grad": True}


def bits() -> Calls:
    for dtype in (torch.uint8, torch.int32, torch.int64):
        x = integers(3, 37, low=-(2**62), high=2**62).to(dtype)
        yield "bitwise_not", {"input": x}
        for op in LOGICAL:
            yield op, {"input": x, "other": random.choice([x[0].flip(0), 93, x[:, :1] > 99])}
        for op in SHIFTS:
            yield op, {"input": x[0, :3, None], "other": torch.arange(-2, 67).to(dtype)}
            yield op, {"input": x, "other": 3}
            yield op, {"input": 77, "other": torch.arange(9).to(dtype)}
    mask = floats(37) > 0
    yield "bitwise_not", {"input": mask}
    for op, other in itertools.product(LOGICAL, (mask.flip(0), 3)):
        yield op, {"input": mask, "other": other}


def scans() -> Calls:
    for op in SCANS:
        for _ in range(4):
            yield (
                op,
                {"input": floats(*extents(3, 5), low=-2, high=2), "dim": random.randrange(-3, 3)},
            )
        for shape in ([], [0, 3], [3, 0], [2, 259], [150]):
            yield op, {"input": 1 + floats(*shape) / 16, "dim": 0}
        for start in (0, 1, 2):
            x = doubles(*SPECIAL)[start:].flip(0)
            yield op, {"input": torch.stack([x, x.flip(0)]), "dim": 1, "no_grad": True}
    yield "cumprod", {"input": doubles(2, 0, 3, 0, 4, 0, 2, 3, 1, 2, 3, 0).view(3, 4), "dim": 1}
    yield "logcumsumexp", {"input": doubles(-900, -899, 0, -math.inf, 900, 901, 3), "dim": 0}
    whole = integers(3, 40, low=-9, high=9)
    for op, x in itertools.product(SCANS[:3], (whole | 1, whole.int(), whole > -7)):
        yield op, {"input": x, "dim": 1}

    for n, dim in itertools.product((0, 1, 2, 7), (0, -1)):
        ends = sometimes(prepend=floats(3, 3), append=floats(3, 3))
        yield "diff", {"input": floats(3, 3), "n": n, "dim": dim} | ends
    for x in (whole, whole.to(torch.uint8), whole > 0, floats(0, 2), floats(2, 0)):
        yield "diff", {"input": x} | sometimes(n=2)


def quantiles() -> Calls:
    with_nan = doubles(3, 1, math.nan, 2, math.nan, 5, 4, 6, 8, 7).view(2, 5)
    tied = integers(4, 6, high=3)
    for x in (floats(), floats(3, 4), fine(2, 151), tied.double(), tied.int(), with_nan):
        yield "median", {"input": x}
        yield "median", {"input": x, "dim": -1} | sometimes(keepdim=True)
    yield "median", {"input": floats(0)}
    yield "median", {"input": floats(0, 3), "dim": 1}

    for mode in ("linear", "lower", "higher", "nearest", "midpoint"):
        for q in (0.3, doubles(0.625)[0], doubles(0, 0.125, 0.375, 0.5, 0.8, 1)):
            options = sometimes(dim=random.randrange(-3, 3), keepdim=True)
            yield "quantile", {"input": fine(2, 5, 3), "q": q, "interpolation": mode} | options
        options = {"dim": 1, "interpolation": mode, "no_grad": True}
        yield "quantile", {"input": with_nan, "q": doubles(0, 0.6)} | options
    yield "quantile", {"input": fine(), "q": doubles(0.25, 0.5), "dim": 0}


def refused() -> Calls:
    table, whole = floats(2, 3), integers(3, high=9)
    yield "bitwise_not", {"input": table}
    yield "bitwise_and", {"input": whole, "other": 0.5}
    yield "bitwise_left_shift", {"input": whole > 0, "other": whole > 0}
    yield "polygamma", {"n": -1, "input": table}
    yield "clamp_tensor", {"input": table}
    yield "clamp_tensor", {"input": table, "min": floats(2)}
    for op in (*SCANS, "diff", "median"):
        yield op, {"input": table, "dim": 2}
    yield "logcumsumexp", {"input": whole, "dim": 0}
    yield "diff", {"input": floats()}
    yield "diff", {"input": table, "n": -1}
    yield "diff", {"input": table, "prepend": floats(3, 1)}
    yield "median", {"input": floats(0, 3), "dim": 0}
    for q in (1.5, math.nan, doubles(0.5, -0.25), doubles(0.5)[None]):
        yield "quantile", {"input": table, "q": q}
    yield "quantile", {"input": whole, "q": 0.5}
    yield "quantile", {"input": floats(0), "q": 0.5}


SWEEPS = [functions, replacements, bits, scans, quantiles]
REFUSALS = [refused]
