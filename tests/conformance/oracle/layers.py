"""Seeded sweeps of normalisation, attention, modules, and the rarer activations and losses."""

import itertools
import math
import random

import torch
from record import Args
from sweeps import Calls, fine, floats, integers, sometimes
from torch import Tensor


def norms() -> Calls:
    for shape in ([3, 1], [2, 3, 19], [70, 5], [2, 150], [0, 4]):
        x = {"input": floats(*shape), "normalized_shape": shape[-1:]}
        weight = {"weight": floats(shape[-1])}
        yield "layer_norm", x | weight | {"bias": floats(shape[-1])} | sometimes(eps=0.25)
        yield "rms_norm", x | sometimes(**weight) | {"eps": 0.125}
    yield "rms_norm", {"input": floats(3, 9), "normalized_shape": [9]}
    yield "layer_norm", {"input": floats(3, 37) + 1000, "normalized_shape": [37]}
    for shape, training in itertools.product(([37, 18], [3, 18, 1], [3, 18, 21]), (False, True)):
        affine = sometimes(weight=floats(18), bias=floats(18))
        running = {"running_mean": floats(18), "running_var": floats(18, low=0.5)}
        yield "batch_norm", {"input": floats(*shape), "training": training} | running | affine
        yield "group_norm", {"input": floats(*shape), "num_groups": 2 + training} | affine


def attention() -> Calls:
    op = "scaled_dot_product_attention"

    def inputs(batch: list[int], queries: int, keys: int, shared: list[int] | None = None) -> Args:
        return {
            "query": floats(*batch, queries, 3, low=-1, high=1),
            "key": floats(*(shared or batch), keys, 3),
            "value": floats(*(shared or batch), keys, 2),
        }

    # These lengths end inside a block of queries and a tile of keys.
    for queries, keys in ((1, 1), (1, 70), (37, 9), (70, 150), (140, 135)):
        yield op, inputs([], queries, keys) | {"is_causal": True}
        yield op, inputs([2], queries, keys) | {"attn_mask": floats(2, 1, keys) > -1}
    blind = floats(35, 140) > 0
    blind[1], blind[2, :130] = False, False
    yield op, inputs([1], 35, 140) | {"attn_mask": blind}
    yield op, inputs([2, 3], 4, 5, [1, 3]) | {"attn_mask": floats(3, 4, 5), "scale": -0.5}
    for heads in (1, 2, 4):
        mask = {"attn_mask": floats(2, random.choice([1, 4]), 3, 5)}
        yield op, inputs([2, 4], 3, 5, [2, heads]) | {"enable_gqa": True} | mask


def module(name: str, options: Args) -> Args:
    named = dict(getattr(torch.nn, name)(**options).named_parameters())
    parameters = [floats(*value.shape, low=-1, high=1) for value in named.values()]
    return {"options": options, "keys": " ".join(named), "parameters": parameters}


def sequences(options: Args, batch: list[int], steps: int, width: int) -> Tensor:
    shape = [*batch, steps] if options.get("batch_first") else [steps, *batch]
    return floats(*shape, width, low=-1, high=1)


def recurrences() -> Calls:
    for name, layers, directions, kind in itertools.product(
        ("LSTM", "GRU"), (1, 2), (1, 2), ("lone", "batch", "lengths")
    ):
        options: Args = {"input_size": 2, "hidden_size": 3, "num_layers": layers}
        options |= {"bidirectional": directions == 2} | sometimes(bias=False, batch_first=True)
        options |= sometimes(proj_size=2) if name == "LSTM" else {}
        batch = [] if kind == "lone" else [3]
        args = module(name, options) | {"input": sequences(options, batch, 5, 2)}
        if kind == "lengths":
            args["lengths"] = integers(3, low=1, high=6)
        if random.random() < 0.6:
            args["h_0"] = floats(layers * directions, *batch, options.get("proj_size", 3))
            args |= {"c_0": floats(layers * directions, *batch, 3)} if name == "LSTM" else {}
        yield name, args


def hidden(*shape: int) -> Tensor:
    """A mask that leaves each query the first key."""
    return (floats(*shape) > 1) & (torch.arange(shape[-1]) > 0)


def attention_modules() -> Calls:
    for is_batched, is_self, weights, _ in itertools.product((False, True), repeat=4):
        batch = [3] if is_batched else []
        options: Args = {"embed_dim": 4, "num_heads": 2}
        options |= sometimes(bias=False, add_bias_kv=True, add_zero_attn=True, batch_first=True)
        options |= {} if is_self else sometimes(kdim=3, vdim=5)
        args = module("MultiheadAttention", options) | {"query": sequences(options, batch, 4, 4)}
        keys = 4 if is_self else 6
        if not is_self:
            args["key"] = sequences(options, batch, keys, options.get("kdim", 4))
            args["value"] = sequences(options, batch, keys, options.get("vdim", 4))
        each_head = [2 * math.prod(batch), 4, keys]
        masks: list[Args] = [
            {"is_causal": True},
            {"attn_mask": hidden(4, keys)},
            {"attn_mask": hidden(*each_head)},
        ]
        args |= random.choice(masks) | sometimes(key_padding_mask=hidden(*batch, keys))
        if random.random() < 0.25:
            args = {name: value for name, value in args.items() if name != "is_causal"}
            args |= {"attn_mask": floats(*each_head), "key_padding_mask": floats(*batch, keys)}
        args |= sometimes(average_attn_weights=False) if weights else {"need_weights": False}
        yield "MultiheadAttention", args


def transformer_layers() -> Calls:
    for kind, norm_first, _ in itertools.product(("Encoder", "Decoder"), (False, True), range(2)):
        options: Args = {"d_model": 6, "nhead": 2, "dim_feedforward": 5, "dropout": 0.0}
        options |= {"norm_first": norm_first}
        options |= sometimes(activation="gelu", layer_norm_eps=0.25, batch_first=True, bias=False)
        args = module(f"Transformer{kind}Layer", options)
        args |= {"input": sequences(options, [2], 4, 6), "key_padding_mask": hidden(2, 4)}
        if kind == "Decoder":
            args |= {"memory": sequences(options, [2], 3, 6), "key_padding_mask": hidden(2, 3)}
        yield "TransformerLayer", args


def activations() -> Calls:
    steps = torch.arange(-16, 17, dtype=torch.float64) / 4
    for op in ("hardtanh", "hardsigmoid", "hardswish", "mish", "selu"):
        yield op, {"input": torch.stack([steps, steps * 25])}
    yield "hardtanh", {"input": steps, "min_val": -2.0, "max_val": 0.5}
    for weight in (floats(1), floats(3)):
        yield "prelu", {"input": floats(2, 3, 4), "weight": weight}
    yield "glu", {"input": floats(2, 3, 4)}
    yield "glu", {"input": floats(2, 3, 4), "dim": 0}


def losses() -> Calls:
    for reduction, beta in (("none", 0.5), ("mean", 1.0), ("sum", 0.0)):
        pair = {"input": floats(3, 7), "target": floats(3, 7), "reduction": reduction}
        yield "smooth_l1_loss", pair | {"beta": beta}
        shares = {"input": fine(3, 7) + 0.5, "target": floats(3, 7, low=0, high=1)}
        yield "binary_cross_entropy", pair | shares
        yield "kl_div", pair | {"log_target": True}
    ends = torch.tensor([0, 0, 1, 1], dtype=torch.float64)
    extreme = {"input": ends, "target": ends.roll(1), "reduction": "none", "no_grad": True}
    yield "binary_cross_entropy", extreme
    yield "kl_div", extreme
    shares = {"input": floats(3, 7), "target": floats(3, 7, low=0.125, high=1)}
    yield "kl_div", shares | {"reduction": "batchmean"}


SWEEPS = [norms, attention, recurrences, attention_modules, transformer_layers, activations, losses]
