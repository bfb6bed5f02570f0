"""Sweeps of interpolation, running sums, orders and directions, and of 16-bit floats."""

import itertools
import math
import random

import torch
from sweeps import SPECIAL, Calls, extents, fine, floats, integers, operands, sometimes
from torch import Tensor


def interpolations() -> Calls:
    for weight in (0, 1, 0.25, 0.75, -1.5, floats(11, low=-1, high=2), floats(3, 1), floats()):
        yield "lerp", {"input": floats(3, 1), "end": floats(3, 11), "weight": weight}
    yield "lerp", {"input": floats(0, 2), "end": floats(2), "weight": 0.5}
    for count in (3, 4, 7, 8, 11):
        shape = extents(6, 3)
        shapes = [[n if random.random() < 0.6 else 1 for n in shape] for _ in range(count)]
        yield "add_n", {"tensors": [floats(*own[random.randint(0, 2) :]) for own in shapes]}
    whole = integers(2, 19, high=200)
    yield "add_n", {"tensors": [whole.int(), whole[0].to(torch.uint8), whole > 99]}
    yield "add_n", {"tensors": [whole, floats(19).float(), floats(2, 1)]}
    yield "add_n", {"tensors": [floats(0, 3), floats(3)]}


def orders() -> Calls:
    special = torch.tensor(SPECIAL, dtype=torch.float64)
    for length, descending in itertools.product((9, 150), (False, True)):
        whole = integers(2, length, low=-9, high=9)
        odd = special[integers(2, length, high=len(SPECIAL))]
        for x in (odd, whole * 2**40, whole.int(), whole.to(torch.uint8), whole > 0):
            options = {"input": x, "no_grad": True}
            yield random.choice(["sort", "argsort"]), options | {"descending": descending}
            yield "topk", options | {"k": random.choice([0, 1, 4, length]), "largest": descending}
    for op, shape in itertools.product(("sort", "argsort", "cumsum"), ([], [0, 3], [3, 0])):
        yield op, {"input": floats(*shape), "dim": 0}
    for dim in (0, 1):
        yield "cumsum", {"input": integers(19, 21, low=-(2**31), high=2**31).int(), "dim": dim}
        yield "cumsum", {"input": floats(19, 21) > 0, "dim": dim}
        yield "cumsum", {"input": fine(19, 21), "dim": dim}


def directions() -> Calls:
    for rows, columns in ((1, 1), (3, 19), (0, 2)):
        yield "outer", {"input": floats(rows), "other": floats(columns)}
    yield "outer", {"input": integers(3, high=9), "other": floats(5)}
    for _ in range(8):
        shape = [*extents(2), random.choice([2, 9])]
        dim = random.randrange(-3, 3)
        order = random.choice([1.0, 3.0, math.inf])
        yield "normalize", {"input": fine(*shape) * 4} | sometimes(p=order, dim=dim, eps=1.5)
        other = fine(*[n if random.random() < 0.7 else 1 for n in shape][random.randint(0, 1) :])
        yield "cosine_similarity", {"input": fine(*shape), "other": other} | sometimes(dim=dim)
    with_zeros = floats(3, 5) * torch.tensor([[1], [0], [1]])
    yield "normalize", {"input": with_zeros, "no_grad": True}
    yield "cosine_similarity", {"input": with_zeros, "other": floats(5), "no_grad": True}


def narrow_floats() -> Calls:
    """Operations that round once, so that there is one right answer."""
    for dtype in (torch.float16, torch.bfloat16):

        def draw(*shape: int, dtype: torch.dtype = dtype) -> Tensor:
            return floats(*shape, low=0.25).to(dtype)

        calls = [operands(op, draw(3, 19), draw(19)) for op in ("add", "sub", "mul", "div")]
        calls += [operands("add", draw(19), draw(19, dtype=torch.float16))]
        calls += [(op, {"input": draw(35)}) for op in ("neg", "sqrt", "square", "round")]
        calls += [(op, {"input": draw(5, 37), "dim": [1]}) for op in ("sum", "amax")]
        calls += [(op, {"input": draw(5, 37), "dim": 1}) for op in ("cumsum", "sort", "max")]
        for op, args in calls:
            yield op, args | {"no_grad": True}


SWEEPS = [interpolations, orders, directions, narrow_floats]
