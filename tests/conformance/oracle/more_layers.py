"""CTC, the margin losses, grid_sample, pixel shuffles and recurrent cells, with seeded sweeps."""

import itertools
import math
import random
from typing import Any

import torch
import torch.nn.functional as F
from record import Args
from reference import define
from sweeps import Calls, fine, floats, integers, sometimes
from torch import Tensor

FAMILY = "more_layers"
REDUCTIONS = ("none", "mean", "sum")


def ctc_loss(
    input: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    reduction: str = "mean",
    **options: Any,
) -> Tensor:
    """PyTorch's, less the exp(input) by which its gradient exceeds the true one."""
    given = (targets, input_lengths, target_lengths)
    losses = F.ctc_loss(input, *given, reduction="none", **options)
    is_finite = F.ctc_loss(input, *given, options.get("blank", 0), "none").isfinite()
    frames = torch.arange(len(input)).view(-1, *[1] * (input.dim() - 2))
    surplus = (input.exp().sum(-1) * (frames < input_lengths)).sum(0) * is_finite
    losses = losses - (surplus - surplus.detach())
    if reduction == "mean":
        return (losses / target_lengths.clamp(min=1)).mean()
    return losses.sum() if reduction == "sum" else losses


def cell(
    kind: str, input: Tensor, h: Tensor | None = None, c: Tensor | None = None, **weights: Tensor
) -> Any:
    sizes = weights["weight_ih"].shape[1], weights["weight_hh"].shape[1]
    module = getattr(torch.nn, kind)(*sizes, bias="bias_ih" in weights)
    state = h if c is None else (h, c)
    return torch.func.functional_call(module, weights, (input, state))


define(
    FAMILY,
    "ctc_loss",
    "input targets input_lengths target_lengths blank reduction zero_infinity",
    ctc_loss,
)
define(
    FAMILY,
    "triplet_margin_loss",
    "input positive negative margin p eps swap reduction",
    lambda input, **rest: F.triplet_margin_loss(input, **rest),
)
define(
    FAMILY,
    "margin_ranking_loss",
    "input other target margin reduction",
    lambda input, other, **rest: F.margin_ranking_loss(input, other, **rest),
)
define(
    FAMILY,
    "cosine_embedding_loss",
    "input other target margin reduction",
    lambda input, other, **rest: F.cosine_embedding_loss(input, other, **rest),
)
define(
    FAMILY,
    "grid_sample",
    "input grid mode padding_mode align_corners",
    lambda align_corners=False, **rest: F.grid_sample(**rest, align_corners=align_corners),
)
define(FAMILY, "pixel_shuffle", "input upscale_factor")
define(FAMILY, "pixel_unshuffle", "input downscale_factor")
CELL = "weight_ih weight_hh bias_ih bias_hh input h"
define(FAMILY, "LSTMCell", f"{CELL} c", lambda **args: cell("LSTMCell", **args))
define(FAMILY, "GRUCell", CELL, lambda **args: cell("GRUCell", **args))


def alignments() -> Calls:
    for is_padded, reduction, blank, _ in itertools.product(
        (False, True), REDUCTIONS, (0, 2, 3), range(2)
    ):
        lengths = integers(3, high=5)
        labels = (blank + integers(3, 4, low=1, high=4)) % 4
        is_label = torch.arange(4) < lengths.unsqueeze(1)
        may_fail = random.random() < 0.5
        args: Args = {
            "input": floats(8, 3, 4).log_softmax(2).round(decimals=4),
            "targets": labels.where(is_label, blank) if is_padded else labels[is_label],
            "input_lengths": integers(3, low=0 if may_fail else 7, high=9),
            "target_lengths": lengths,
        }
        options = {"blank": blank, "reduction": reduction, "zero_infinity": may_fail}
        yield "ctc_loss", args | options
    for frames, length, reduction in ((1, 0, "mean"), (1, 1, "none"), (300, 140, "sum")):
        lone: Args = {
            "input": floats(frames, 5, high=0),
            "targets": integers(length, low=1, high=5).int(),
            "input_lengths": torch.tensor(frames),
            "target_lengths": torch.tensor(length),
        }
        yield "ctc_loss", lone | {"reduction": reduction}
    # A repeated label needs a blank between, which two frames have no room for.
    two = torch.tensor([2])
    repeated: Args = {"input": floats(2, 1, 3), "targets": torch.tensor([[1, 1]]), "no_grad": True}
    yield "ctc_loss", repeated | {"input_lengths": two, "target_lengths": two}


def signs(*shape: int) -> Tensor:
    return 2 * integers(*shape, high=2) - 1


def margins() -> Calls:
    for shape, reduction in itertools.product(([], [5], [4, 3], [2, 3, 4], [0, 3]), REDUCTIONS):
        triple = {name: floats(*shape) for name in ("input", "positive", "negative")}
        options = sometimes(margin=2.5, p=random.choice([1.0, 3.0]), eps=0.03, swap=True)
        yield "triplet_margin_loss", triple | options | {"reduction": reduction}
        pair: Args = {"input": floats(*shape), "other": floats(*shape), "reduction": reduction}
        yield "margin_ranking_loss", pair | {"target": signs(*shape)} | sometimes(margin=0.5)
        if len(shape) in (1, 2):
            target = {"target": signs(*shape[:-1])}
            yield "cosine_embedding_loss", pair | target | sometimes(margin=-0.3)
    same = floats(2, 3)
    yield "triplet_margin_loss", {"input": same, "positive": same, "negative": same, "eps": 0.0}
    yield "margin_ranking_loss", {"input": same, "other": same, "target": signs(1, 3)}
    zero: Args = {"input": torch.zeros(3, 2).double(), "other": floats(3, 2), "reduction": "none"}
    yield "cosine_embedding_loss", zero | {"target": torch.tensor([1, -1, 0])}


def grids() -> Calls:
    for mode, padding, corners in itertools.product(
        ("bilinear", "nearest"), ("zeros", "border", "reflection"), (False, True)
    ):
        options: Args = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        for shape in ([2, 3, 4, 5], [1, 2, 1, 1], [0, 2, 3, 3], [1, 0, 2, 2]):
            points = 8 * fine(shape[0], 3, 4, 2)
            yield "grid_sample", {"input": floats(*shape), "grid": points} | options
        # Points on the edges and centres of pixels.
        exact = integers(1, 5, 6, 2, low=-12, high=13).double() / 8
        side = 4 + corners
        yield "grid_sample", {"input": floats(1, 2, side, side), "grid": exact} | options
        if padding != "zeros" or mode == "nearest":
            odd = torch.tensor([math.nan, 0.1, 0.3, math.nan]).double().view(1, 1, 2, 2)
            undefined: Args = {"input": floats(1, 1, 3, 3), "grid": odd, "no_grad": True}
            yield "grid_sample", undefined | options


def shuffles() -> Calls:
    for batch, r in itertools.product(([], [2], [2, 1, 2]), (1, 2, 3)):
        yield "pixel_shuffle", {"input": floats(*batch, 2 * r * r, 2, 3), "upscale_factor": r}
        yield "pixel_unshuffle", {"input": floats(*batch, 2, 2 * r, r), "downscale_factor": r}
    yield "pixel_shuffle", {"input": integers(4, 2, 2, high=99), "upscale_factor": 2}


def cells() -> Calls:
    for kind, batch, units, has_state in itertools.product(
        ("LSTMCell", "GRUCell"), ([], [3], [0]), (2, 17), (False, True)
    ):
        rows = units * (4 if kind == "LSTMCell" else 3)
        args = {
            "weight_ih": floats(rows, 3) / 4,
            "weight_hh": floats(rows, units) / 8,
            "input": floats(*batch, 3),
        }
        if random.random() < 0.7:
            args |= {"bias_ih": floats(rows) / 4, "bias_hh": floats(rows) / 4}
        if has_state:
            states = "hc" if kind == "LSTMCell" else "h"
            args |= {name: floats(*batch, units) / 4 for name in states}
        yield kind, args


def refused() -> Calls:
    """Calls that must throw."""
    one = torch.tensor([1])
    ctc: Args = {
        "input": floats(3, 1, 4),
        "targets": one,
        "input_lengths": one,
        "target_lengths": one,
    }
    yield "ctc_loss", ctc | {"blank": 4}
    yield "ctc_loss", ctc | {"input_lengths": 4 * one}
    yield "ctc_loss", ctc | {"target_lengths": -one}
    yield "ctc_loss", ctc | {"targets": one.view(1, 1), "target_lengths": 2 * one}
    x = floats(2, 3)
    yield "triplet_margin_loss", {"input": x, "positive": x, "negative": x[0]}
    yield "triplet_margin_loss", {"input": x, "positive": x, "negative": x, "margin": 0.0}
    yield "margin_ranking_loss", {"input": x, "other": x, "target": signs(3)}
    yield "cosine_embedding_loss", {"input": x, "other": x, "target": signs(2, 3)}
    yield "cosine_embedding_loss", {"input": x, "other": x, "target": signs(3)}
    yield "grid_sample", {"input": floats(1, 1, 2, 2), "grid": floats(2, 1, 1, 2)}
    yield "grid_sample", {"input": floats(1, 1, 2, 2), "grid": floats(1, 1, 1, 3)}
    yield "grid_sample", {"input": floats(1, 1, 0, 2), "grid": floats(1, 1, 1, 2)}
    yield "pixel_shuffle", {"input": floats(6, 1, 1), "upscale_factor": 2}
    yield "pixel_shuffle", {"input": floats(4, 1, 1), "upscale_factor": 0}
    yield "pixel_unshuffle", {"input": floats(1, 2, 3), "downscale_factor": 2}
    yield "pixel_unshuffle", {"input": x, "downscale_factor": 1}


SWEEPS = [alignments, margins, grids, shuffles, cells]
REFUSALS = [refused]
