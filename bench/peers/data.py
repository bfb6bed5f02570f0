"""Random data of the kinds that bench/harness/data.hpp draws."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

T = TypeVar("T")


def rotating(draw: Callable[[], T]) -> Iterator[T]:
    """Sixteen batches in rotation."""
    return itertools.cycle([draw() for _ in range(16)])


def uniform(*shape: int) -> torch.Tensor:
    return torch.rand(shape) * 2 - 1


def images(*shape: int) -> torch.Tensor:
    """In the faster of PyTorch's memory formats."""
    return uniform(*shape).contiguous(memory_format=torch.channels_last)


def skewed_ids(count: int, rows: int) -> torch.Tensor:
    ranks = (rows ** torch.rand(count, dtype=torch.float64)).long() - 1
    return ranks * 2654435761 % rows


class Stream:
    """The very numbers of bench/harness/data.cpp, a block at a time. int64 wraps as uint64 does."""

    BLOCK = 1 << 20

    def __init__(self, device: str) -> None:
        # The state that follows `x` by i + 1 steps is `factors[i] * x + terms[i]`.
        self.factors = torch.tensor([6364136223846793005], device=device)
        self.terms = torch.tensor([1442695040888963407], device=device)
        while len(self.factors) < self.BLOCK:
            self.terms = torch.cat([self.terms, self.factors * self.terms[-1] + self.terms])
            self.factors = torch.cat([self.factors, self.factors * self.factors[-1]])
        self.state = 1

    def units(self, *shape: int) -> torch.Tensor:
        blocks = []
        for left in range(math.prod(shape), 0, -self.BLOCK):
            states = self.factors[:left] * self.state + self.terms[:left]
            self.state = int(states[-1])
            blocks.append(((states >> 32) & 0xFFFFFFFF).double() / 2**32)
        return torch.cat(blocks).view(shape)

    def uniform(self, *shape: int, bound: float = 1) -> torch.Tensor:
        return (self.units(*shape) * (2 * bound) - bound).float()

    def ids(self, *shape: int, limit: int) -> torch.Tensor:
        return (self.units(*shape) * limit).long()
