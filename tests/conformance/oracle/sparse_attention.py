"""Softmax over stored entries, and products with a sparse result."""

import itertools
import math
from dataclasses import replace
from functools import partial

import torch
from record import Args
from reference import Sparse, SparseResult, define, distinct
from sweeps import Calls, floats, sometimes, sparse
from torch import Tensor


def stored(x: Sparse) -> Tensor:
    """1 where an entry is stored, even a zero, and 0 elsewhere."""
    return (replace(x, values=torch.ones_like(x.values)).dense() > 0).to(x.values.dtype)


def softmax(name: str, input: Sparse, dim: int) -> SparseResult:
    """Gradients come from the dense function, which must agree with torch.sparse's."""
    absent = stored(input) == 0
    in_use = ~absent.all(dim, keepdim=True)
    result = getattr(torch, name)(input.dense().masked_fill(absent & in_use, -math.inf), dim)
    result = result.masked_fill(absent, 0)
    theirs = torch.sparse_coo_tensor(
        input.indices, input.values.detach(), input.shape, check_invariants=True
    )
    theirs = getattr(torch.sparse, name)(theirs.coalesce(), dim % len(input.shape))
    torch.testing.assert_close(result, theirs.to_dense(), equal_nan=True)
    return SparseResult(result, input.sparse_dim, distinct(input))


def sparse_matmul(input: Sparse, other: Sparse) -> SparseResult:
    reached = stored(input) @ stored(other) > 0
    blocks = reached if other.sparse_dim == 2 else reached.any(1)
    return SparseResult(input.dense() @ other.dense(), other.sparse_dim, int(blocks.sum()))


def sampled_addmm(
    input: Sparse, mat1: Tensor, mat2: Tensor, beta: float = 1, alpha: float = 1
) -> SparseResult:
    result = (beta * input.dense() + alpha * (mat1 @ mat2)) * stored(input)
    return SparseResult(result, result.dim(), int(stored(input).expand_as(result).sum()))


define("sparse", "sparse.softmax", "input dim", partial(softmax, "softmax"))
define("sparse", "sparse.log_softmax", "input dim", partial(softmax, "log_softmax"))
define("sparse", "sparse.sparse_matmul", "input other", sparse_matmul)
define("sparse", "sparse.sampled_addmm", "input mat1 mat2 beta alpha", sampled_addmm)


def softmaxes() -> Calls:
    for op in ("sparse.softmax", "sparse.log_softmax"):
        for shape, nnz in itertools.product(([7], [4, 6], [3, 2, 4]), (0, 1, 11)):
            rank = len(shape)
            for split, dim in itertools.product(range(1, rank + 1), range(rank)):
                yield op, {"input": sparse(shape, split, nnz), "dim": dim - rank * (nnz % 2)}
        # Rows whose maxima lie far apart, then special values.
        places = torch.tensor([[0, 0, 1, 1, 3, 3], [0, 2, 1, 2, 0, 1]])
        values = torch.tensor([1000, 1001, -1000, -999, 0, 0], dtype=torch.float64)
        yield op, {"input": Sparse([4, 3], places, values), "dim": 1}
        values = torch.tensor([-math.inf, 1, math.nan, 2, -math.inf, -math.inf])
        yield op, {"input": Sparse([4, 3], places, values.double()), "dim": 1, "no_grad": True}


def products() -> Calls:
    for left, right, counts in itertools.product((1, 2), (1, 2), ((0, 4), (4, 0), (1, 1), (9, 12))):
        pair = {"input": sparse([5, 7], left, counts[0]), "other": sparse([7, 3], right, counts[1])}
        yield "sparse.sparse_matmul", pair
    for batch, inner, nnz in itertools.product(([], [2], [2, 3]), (0, 1, 19), (0, 9)):
        for shape in ([4, 5], [*batch, 4, 5])[: len(batch) + 1]:
            split = len(shape) - (inner == 1)
            args = {
                "input": sparse(shape, split, nnz),
                "mat1": floats(*batch, 4, inner),
                "mat2": floats(*batch, inner, 5),
            }
            yield "sparse.sampled_addmm", args | sometimes(beta=-0.5, alpha=2.0)


def refusals() -> Calls:
    matrix = Sparse([2, 3], torch.tensor([[0], [1]]), torch.ones(1))
    factors: Args = {"mat1": torch.ones(2, 4), "mat2": torch.ones(4, 3)}
    refused: list[tuple[str, Args]] = [
        ("softmax", {"input": matrix, "dim": 2}),
        ("log_softmax", {"input": matrix, "dim": -3}),
        ("sparse_matmul", {"input": matrix, "other": matrix}),
        ("sampled_addmm", factors | {"input": torch.ones(2, 3)}),
        ("sampled_addmm", factors | {"input": matrix, "mat1": torch.ones(1, 4)}),
        ("sampled_addmm", factors | {"input": matrix, "mat1": torch.ones(2, 5)}),
        ("sampled_addmm", factors | {"input": matrix, "mat1": torch.ones(1, 2, 4)}),
    ]
    for op, args in refused:
        yield f"sparse.{op}", args


SWEEPS = [softmaxes, products]
REFUSALS = [refusals]
