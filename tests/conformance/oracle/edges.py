"""Small cases whose answers follow from the definitions. PyTorch 2.14 gets several wrong."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from record import Case, encode, record
from reference import Sparse, SparseResult
from torch import Tensor

INF, NAN, LN2 = math.inf, math.nan, math.log(2)


def f(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


def i(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.int64)


def stated(op: str, args: dict[str, Any], *out: Any, **grads: Tensor) -> Case:
    """A case with its answer written out; `grads` are those of the first output's sum."""
    case: Case = {"op": op, "args": encode(args), "out": encode(out)}
    if grads:
        case |= {"cotangents": encode([torch.ones_like(out[0])]), "grads": encode(grads)}
    return case


def answers() -> Iterator[Case]:
    yield stated(
        "logsumexp",
        {"input": f([[-INF, -INF], [INF, 1], [INF, -INF], [1000, 1000], [NAN, 0]]), "dim": [1]},
        f([-INF, INF, INF, 1000 + LN2, NAN]),
    )
    yield stated(
        "logsumexp",
        {"input": f([[0, 0], [-INF, -INF]]), "dim": [1]},
        f([LN2, -INF]),
        input=f([[0.5, 0.5], [0, 0]]),
    )
    yield stated(
        "logsumexp",
        {"input": f([-(2.0**30)] * 4), "dim": [0]},
        f(2 * LN2 - 2**30),
        input=f([0.25] * 4),
    )
    yield stated(
        "cross_entropy",
        {"input": f([[0, 0], [-INF, -INF]]), "target": i([0, -100])},
        f(LN2),
        input=f([[-0.5, 0.5], [0, 0]]),
    )
    yield stated(
        "logaddexp",
        {"input": f([-INF, 0]), "other": f([-INF, 0])},
        f([-INF, LN2]),
        input=f([0, 0.5]),
        other=f([0, 0.5]),
    )
    yield stated(
        "clamp",
        {"input": f([-1, 0, 2]), "min": -1.0, "max": 2.0},
        f([-1, 0, 2]),
        input=f([0, 1, 0]),
    )
    yield stated("remainder", {"input": f([2.0**127] * 65), "other": f([0.25])}, f([0] * 65))
    yield stated(
        "floor_divide",
        {"input": f([2, -2, INF, 1] * 5), "other": f([-INF, INF, 2, 0.1] * 5)},
        f([-1, -1, NAN, 9] * 5),
    )
    yield stated(
        "floor_divide", {"input": i([-(2**63)] * 33), "other": i([-1])}, i([-(2**63)] * 33)
    )
    yield stated(
        "pow",
        {"input": f([0, 0, 2]), "exponent": f([0, 2, 3])},
        f([1, 0, 8]),
        input=f([0, 0, 12]),
        exponent=f([0, 0, 8 * LN2]),
    )
    yield stated(
        "max_pool1d",
        {"input": f([[[1, 2, -INF, -INF]]]), "kernel_size": [2], "return_indices": True},
        f([[[2, -INF]]]),
        i([[[1, 2]]]),
        input=f([[[0, 1, 1, 0]]]),
    )
    yield stated(
        "max_pool1d",
        {"input": f([[[NAN, 1, 2, 3, NAN, 4, 5, 6, NAN]]]), "kernel_size": [3]},
        f([[[NAN] * 3]]),
    )
    yield stated(
        "avg_pool1d",
        {
            "input": f([[[3, 6, 9, 12]]]),
            "kernel_size": [3],
            "stride": [2],
            "padding": [1],
            "ceil_mode": True,
        },
        f([[[3, 9, 6]]]),
    )
    yield stated(
        "avg_pool1d",
        {"input": f([[[INF, 2.0**100, 1, 2, 3, 4]]]), "kernel_size": [2], "stride": [1]},
        f([[[INF, 2.0**99, 1.5, 2.5, 3.5]]]),
    )
    yield stated(
        "embedding_bag",
        {"input": i([[0, 1], [1, 0]]), "weight": f([[NAN], [1]]), "mode": "max"},
        f([[NAN], [NAN]]),
    )
    yield stated(
        "sparse.mul",
        {"input": Sparse([2, 1], i([[0, 1], [0, 0]]), f([2, 3])), "other": f([[1, 10, 100]])},
        SparseResult(f([[2, 20, 200], [3, 30, 300]])),
    )
    yield stated(
        "layer_norm",
        {"input": f([[49999, 50001] * 2]), "normalized_shape": [4], "eps": 0.0},
        f([[-1, 1] * 2]),
    )


def refusals() -> Iterator[Case]:
    table, line = f([[1, -8], [2, -6], [4, -7], [8, -5]]), f([[[1, 2]]])
    bag = {"input": i([0, 1, 2, 3]), "weight": table}
    for op, args in [
        ("add", {"input": table, "other": f([1, 2, 3])}),
        ("floor_divide", {"input": i([1] * 33), "other": i([1] * 32 + [0])}),
        ("sum", {"input": table, "dim": [2]}),
        ("sum", {"input": table, "dim": [1, -1]}),
        ("amax", {"input": f([]), "dim": [0]}),
        ("reshape", {"input": table, "shape": [3, -1]}),
        ("reshape", {"input": table, "shape": [2**61 + 1, 8]}),
        ("gather", {"input": table, "dim": 1, "index": i([[2]])}),
        ("matmul", {"input": table, "other": table}),
        ("cross_entropy", {"input": table, "target": i([0, 1, 2, 0])}),
        ("batch_norm", {"input": f([[5]]), "training": True}),
        ("conv1d", {"input": line, "weight": f([[[1, 2, 3]]])}),
        ("max_pool1d", {"input": line, "kernel_size": [2], "stride": [1], "padding": [2]}),
        (
            "max_pool1d",
            {
                "input": f([[[1]]]),
                "kernel_size": [2],
                "stride": [1],
                "padding": [1],
                "dilation": [2],
            },
        ),
        ("avg_pool1d", {"input": line, "kernel_size": [2], "stride": [0]}),
        ("embedding", {"input": i([4]), "weight": table}),
        ("embedding", {"input": i([-1]), "weight": table, "sparse": True}),
        ("embedding_bag", bag | {"offsets": i([0, 3, 1])}),
        ("embedding_bag", bag | {"offsets": i([1, 2])}),
        ("embedding_bag", bag | {"offsets": i([0, 5])}),
        ("embedding_bag", bag | {"offsets": i([0, 1, 2]), "include_last_offset": True}),
        ("sparse.to_dense", {"input": Sparse([2, 2], i([[0], [2]]), f([7]))}),
        (
            "sparse.add",
            {
                "input": Sparse([2, 2], i([[]]), torch.zeros(0, 2).double()),
                "other": Sparse([3, 2], i([[0]]), f([[1, 2]])),
            },
        ),
    ]:
        yield record(op, args, error=True)
