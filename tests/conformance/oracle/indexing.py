"""The family `indexing`: its operations, their sweeps, and calls that must be refused."""

import itertools
import math
import random
from collections.abc import Callable
from typing import Any

import torch
from record import Args
from reference import define
from sweeps import Calls, extents, fine, floats, integers, sometimes
from torch import Tensor


def several(subscripts: str, indices: list[Tensor]) -> tuple[Any, ...]:
    """Subscripts with spaces between them, in which each "index" is the next of `indices`."""
    rest = iter(indices)
    names = {":": slice(None), "1:": slice(1, None), "...": ..., "None": None}
    return tuple(
        next(rest) if word == "index" else names[word] if word in names else int(word)
        for word in subscripts.split()
    )


def index_several(input: Tensor, subscripts: str, indices: list[Tensor]) -> Tensor:
    return input[several(subscripts, indices)]


def index_put_several(
    input: Tensor, subscripts: str, indices: list[Tensor], value: Tensor, adding: bool = False
) -> Tensor:
    result, where = input.clone(), several(subscripts, indices)
    result[where] = input[where] + value if adding else value
    return result


def interleave(input: Tensor, **options: Any) -> Tensor:
    result: Tensor = torch.repeat_interleave(input, **options)
    return result


def meshgrid(tensors: list[Tensor], indexing: str = "ij") -> Any:
    return torch.meshgrid(*tensors, indexing=indexing)


def searchsorted(sorted_sequence: Tensor, input: Any, **options: Any) -> Any:
    return torch.searchsorted(sorted_sequence, input, **options)


def unique_consecutive(input: Tensor, **options: Any) -> Any:
    return torch.unique_consecutive(input, **options)


for name, params, call in (
    ("index_several", "input subscripts indices", index_several),
    ("index_put_several", "input subscripts indices value adding", index_put_several),
    ("scatter_reduce", "input dim index src reduce include_self", None),
    ("segment_reduce", "data reduce lengths offsets axis unsafe initial", None),
    ("repeat_interleave", "input repeats dim output_size", interleave),
    ("masked_scatter", "input mask source", None),
    ("masked_select", "input mask", None),
    ("take_along_dim", "input indices dim", None),
    ("searchsorted", "sorted_sequence input out_int32 right side sorter", searchsorted),
    ("bucketize", "input boundaries out_int32 right", None),
    ("bincount", "input weights minlength", None),
    ("histc", "input bins min max", None),
    ("unique_consecutive", "input return_inverse return_counts dim", unique_consecutive),
    ("meshgrid", "tensors indexing", meshgrid),
    ("unfold", "input dimension size step", lambda input, **rest: input.unfold(**rest)),
    ("tile", "input dims", None),
    ("unflatten", "input dim sizes", None),
    ("movedim", "input source destination", None),
    ("tensor_split", "input sections indices tensor_indices_or_sections dim", None),
    ("diag", "input diagonal", None),
    ("diag_embed", "input offset dim1 dim2", None),
    ("tril_indices", "row col offset like", lambda like, **rest: torch.tril_indices(**rest)),
    ("triu_indices", "row col offset like", lambda like, **rest: torch.triu_indices(**rest)),
):
    define("indexing", name, params, call)

NO_GRAD = {"no_grad": True}


def subscripts() -> Calls:
    """No place is named twice in an assignment, where PyTorch leaves the result open."""
    x = floats(3, 4, 3, 4)
    pair, column = torch.tensor([2, -3]), torch.tensor([[1], [0], [-1]], dtype=torch.int32)
    flags, square = torch.tensor([True, False, True]), torch.arange(12).reshape(3, 4) % 7 == 2
    calls: list[tuple[str, list[Tensor]]] = [
        (words, [column, pair])
        for words in (
            "index index",
            ": index index",
            "... index index",
            "index : index",
            ": index : index",
            "1: index ... index",
            ": index None index",
            ": index 1 index",
            "0 : index index",
            "None index index None",
            ": : index ... index",
        )
    ]
    calls += [
        ("index index index index", [pair, column, pair, pair]),
        (": index index index", [torch.tensor(1), pair, column]),
        ("index : index index", [torch.tensor(1), pair, column]),
        ("index : index", [torch.tensor(1), torch.tensor(-1)]),
        ("index index", [flags, pair]),
        ("index : index", [flags, flags]),
        ("index index", [square, column]),
        ("index index", [square, square]),
        (": index index", [pair, square]),
        (": index index index", [pair, torch.tensor(True), pair]),
        (": index : index", [pair, torch.tensor(True)]),
        ("index index", [pair[:1], torch.tensor(False)]),
        ("index : index", [pair[:0], column]),
    ]
    wide = floats(9, 2, 11)
    cases = [(x, words, indices) for words, indices in calls]
    for table, words, indices in [*cases, (wide, "index : index", [pair, pair])]:
        args: Args = {"input": table, "subscripts": words, "indices": indices}
        shape = index_several(**args).shape
        untracked = NO_GRAD if table is wide else {}
        yield "index_several", args | untracked
        value = floats(*shape[random.randint(0, 1) :])
        yield "index_put_several", args | {"value": value} | sometimes(adding=True) | untracked


def scatters() -> Calls:
    """Without `include_self`, nothing ties with the input, which PyTorch would count."""
    reductions = ("sum", "prod", "mean", "amax", "amin")
    for reduce, include_self in itertools.product(reductions, (True, False)):
        options = {"reduce": reduce, "include_self": include_self}
        for dim, index in (
            (0, integers(7, 3, high=4)),
            (-1, integers(3, 6, high=9)),
            (0, integers(6, 1, high=3).expand(6, 9)),
            (1, integers(2, 0, high=9)),
        ):
            src = integers(*index.shape, low=-2, high=3).double()
            x = integers(4, 9, low=-2, high=3).double() + (0 if include_self else 0.5)
            args = {"input": x, "dim": dim, "index": index, "src": src} | options
            yield "scatter_reduce", args | ({} if index.numel() else NO_GRAD)
            yield "scatter_reduce", args | {"src": floats(8, 9)} | NO_GRAD
        long = {"dim": 0, "index": integers(150, high=40)} | options
        yield "scatter_reduce", {"input": fine(41), "src": fine(150) + 1} | long
        for dtype in (torch.int64, torch.int32):
            x, src = (integers(n, low=-3, high=4).to(dtype) for n in (41, 150))
            yield "scatter_reduce", {"input": x, "src": src} | long
        x, src = floats(41), floats(150)
        x[:3], src[:9] = torch.tensor([math.nan, math.inf, -math.inf]), math.nan
        yield "scatter_reduce", {"input": x, "src": src} | long | NO_GRAD


def segments() -> Calls:
    lengths = torch.tensor([[2, 0, 3, 1], [0, 6, 0, 0]])
    for reduce, initial in itertools.product(("sum", "mean", "max", "min", "prod"), (None, 0.25)):
        options = {"reduce": reduce} | ({} if initial is None else {"initial": initial})
        yield "segment_reduce", {"data": fine(6), "lengths": lengths[0]} | options
        yield "segment_reduce", {"data": fine(6, 3, 3), "lengths": lengths[0].int()} | options
        yield "segment_reduce", {"data": fine(2, 6, 2), "lengths": lengths, "axis": 1} | options
        offsets = torch.tensor([1, 3, 3, 6])
        yield "segment_reduce", {"data": fine(7, 2), "offsets": offsets} | options


def selections() -> Calls:
    for shape, of_mask in (([3, 4], [3, 4]), ([3, 4], [4]), ([4], [3, 1]), ([], []), ([0, 2], [2])):
        args = {"input": floats(*shape), "mask": floats(*of_mask) > 0}
        yield "masked_select", args
        yield "masked_scatter", args | {"source": floats(5, 3)}
    for shape in ([3, 5], [1, 2], [3, 0]):
        indices = integers(*shape, low=-4, high=4)
        yield "take_along_dim", {"input": floats(3, 4), "indices": indices, "dim": -1}
        yield "take_along_dim", {"input": floats(3, 4), "indices": indices.abs()}
    yield "take_along_dim", {"input": floats(1, 4), "indices": integers(3, 2, high=4), "dim": 1}
    both = {"return_inverse": True, "return_counts": True} | NO_GRAD
    for shape in ([], [0], [30], [9, 2]):
        yield "unique_consecutive", {"input": integers(*shape, high=2)} | both
    for dim in (0, 1):
        yield "unique_consecutive", {"input": integers(9, 2, high=2).double(), "dim": dim} | both
    odd = torch.tensor([math.nan, math.nan, 0.0, -0.0, 1.0])
    yield "unique_consecutive", {"input": odd} | both


def searches() -> Calls:
    draws: list[Callable[..., Tensor]] = [
        lambda *shape: floats(*shape, low=-1, high=1),
        lambda *shape: integers(*shape, high=9) + 2**60,
        lambda *shape: integers(*shape, low=-9, high=9).int(),
    ]
    for right, length in itertools.product((False, True), (0, 1, 2, 7, 16, 45)):
        for draw in draws:
            rows, values = draw(2, length), draw(2, 11)
            args = {"sorted_sequence": rows.sort().values, "input": values} | NO_GRAD
            yield "searchsorted", args | {"right": right} | sometimes(out_int32=True)
            side = "right" if right else "left"
            unsorted = {"sorted_sequence": rows, "sorter": rows.argsort(), "side": side}
            yield "searchsorted", args | unsorted
            boundaries = rows[0].sort().values
            args = {"input": values.sort().values, "boundaries": boundaries, "right": right}
            yield "bucketize", args | NO_GRAD
    odd = torch.tensor([-math.inf, -0.0, 0.0, 2.0, math.inf, math.nan], dtype=torch.float64)
    for right, (bounds, values) in itertools.product(
        (False, True),
        ((odd[:5], odd), (odd[:5], 2), (torch.arange(4), 1.5), (torch.arange(4), odd)),
    ):
        yield "searchsorted", {"sorted_sequence": bounds, "input": values, "right": right} | NO_GRAD
    for count, minlength in itertools.product((0, 1, 200), (0, 4, 12)):
        args = {"input": integers(count, high=9), "minlength": minlength} | NO_GRAD
        yield "bincount", args
        yield "bincount", args | {"weights": floats(count).float()}
        yield "bincount", args | {"weights": integers(count, high=5)}
    for x in (floats(5, 41), floats(), floats(0, 2), torch.ones(3), odd):
        args = {"input": x, "bins": random.choice([1, 4, 16])} | NO_GRAD
        yield "histc", args | {"min": -2, "max": 2}
        if x is not odd:
            yield "histc", args


def shapes() -> Calls:
    for _ in range(12):
        shape = extents(3, 5)
        x, dim = {"input": floats(*shape)}, random.randrange(-3, 3)
        extent = shape[dim]
        window = {"size": random.randint(0, extent), "step": random.randint(1, 3)}
        yield "unfold", x | {"dimension": dim} | window
        yield "tile", x | {"dims": [random.randint(0, 2) for _ in range(random.randint(0, 4))]}
        yield "unflatten", x | {"dim": dim, "sizes": random.choice([[1, -1], [extent, 1, 1]])}
        moved = random.randint(1, 3)
        source, destination = random.sample(range(3), moved), random.sample(range(-3, 0), moved)
        yield "movedim", x | {"source": source, "destination": destination}
        yield "tensor_split", x | {"sections": random.randint(1, 6), "dim": dim}
        cuts = integers(3, low=-6, high=7)
        yield "tensor_split", x | {"indices": cuts.tolist(), "dim": dim}
        yield "tensor_split", x | {"tensor_indices_or_sections": cuts}
        yield "repeat_interleave", x | {"repeats": random.randint(0, 3)} | sometimes(dim=dim)
        repeats = integers(random.choice([1, extent]), high=4)
        yield "repeat_interleave", x | {"repeats": repeats, "dim": dim}
        yield "repeat_interleave", {"input": repeats}
        dim1, dim2 = random.sample(range(4), 2)
        offset = random.randint(-3, 3)
        yield "diag_embed", x | {"offset": offset, "dim1": dim1, "dim2": dim2 - 4}
        yield "diag", {"input": floats(*shape[: random.randint(1, 2)]), "diagonal": offset}
        lines = [floats(n) for n in shape[: random.randint(1, 3)]]
        yield "meshgrid", {"tensors": lines} | sometimes(indexing="xy")
        matrix = {"row": shape[0] - 1, "col": shape[1], "offset": offset * 2}
        for op in ("tril_indices", "triu_indices"):
            yield op, matrix | {"like": integers(high=1)}
    yield "unfold", {"input": floats(), "dimension": 0, "size": 1, "step": 1}
    yield "meshgrid", {"tensors": [floats(), floats(3), floats(0)], "indexing": "xy"}
    yield "repeat_interleave", {"input": floats(0), "repeats": integers(0, high=1)}


def refused() -> Calls:
    x, line, pair = {"input": floats(2, 3)}, floats(3), torch.tensor([0, 3])
    yield "index_several", x | {"subscripts": "index index", "indices": [pair * 0, pair]}
    yield "index_several", x | {"subscripts": "index index", "indices": [pair * 0, line < 9]}
    scattered = {"input": line, "dim": 0, "src": line, "reduce": "amax"}
    yield "scatter_reduce", scattered | {"index": pair}
    for lengths in ([1, 1], [4, -1]):
        yield "segment_reduce", {"data": line, "reduce": "sum", "lengths": torch.tensor(lengths)}
    yield "repeat_interleave", x | {"repeats": -pair, "dim": 0}
    yield "repeat_interleave", x | {"repeats": pair, "dim": 1}
    yield "masked_select", x | {"mask": line}
    yield "masked_scatter", x | {"mask": line < 9, "source": line}
    yield "take_along_dim", x | {"indices": pair[None], "dim": 1}
    yield "searchsorted", {"sorted_sequence": floats(3, 2)} | x
    yield "bucketize", x | {"boundaries": floats(1, 1)}
    yield "bincount", {"input": -pair}
    yield "histc", x | {"min": 1, "max": 0}
    yield "meshgrid", {"tensors": [line, pair]}
    yield "unfold", x | {"dimension": 0, "size": 3, "step": 1}
    yield "unflatten", x | {"dim": 1, "sizes": [2, -1]}
    yield "movedim", x | {"source": [0, 1], "destination": [1, -1]}
    yield "tensor_split", x | {"sections": 0}
    yield "diag", {"input": floats(1, 1, 1)}
    yield "diag_embed", x | {"dim1": 2, "dim2": -1}


SWEEPS = [subscripts, scatters, segments, selections, searches, shapes]
REFUSALS = [refused]
