"""Random data of the kinds that bench/harness/data.hpp draws."""

import itertools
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
