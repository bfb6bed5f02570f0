"""Seeded sweeps over shapes and options.

Most values are multiples of 1/16: exact in every float type, and often tied.
"""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

import torch
from record import Args
from reference import OPS, Sparse
from torch import Tensor

Calls = Iterator[tuple[str, Args]]
SPECIAL = [
    math.nan,
    math.inf,
    -math.inf,
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.0,
    30.0,
    -30.0,
    200.0,
    -200.0,
    800.0,
    -800.0,
]
UNARY = [name for name, op in OPS.items() if op.family == "elementwise" and op.params == ["input"]]
ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "div",
    "floor_divide",
    "remainder",
    "fmod",
    "maximum",
    "minimum",
    "pow",
]


def floats(*shape: int, low: float = -4, high: float = 4) -> Tensor:
    return torch.randint(int(low * 16), int(high * 16) + 1, shape).double() / 16


def fine(*shape: int) -> Tensor:
    """Values that a narrower type would round."""
    return (torch.rand(shape, dtype=torch.float64) - 0.5).round(decimals=6)


def integers(*shape: int, low: int = 0, high: int) -> Tensor:
    return torch.randint(low, high, shape)


def extents(rank: int, most: int = 4) -> list[int]:
    return [random.randint(1, most) for _ in range(rank)]


def sometimes(**options: Any) -> Args:
    return {name: value for name, value in options.items() if random.random() < 0.5}


def sparse(shape: list[int], sparse_dim: int, nnz: int) -> Sparse:
    indices = torch.stack([integers(nnz, high=n) for n in shape[:sparse_dim]])
    return Sparse(shape, indices, floats(nnz, *shape[sparse_dim:]))


def operands(op: str, left: Any, right: Any) -> tuple[str, Args]:
    return op, {"input": left, "exponent" if op == "pow" else "other": right}


def elementwise() -> Calls:
    special = torch.tensor(SPECIAL, dtype=torch.float64)
    for op in [*UNARY, "gelu", "leaky_relu", "elu", "softplus"]:
        for shape in ([], [0, 3], [7], [3, 11], [67]):
            positive = op in ("log", "log2", "log1p", "sqrt", "rsqrt", "reciprocal")
            yield op, {"input": floats(*shape, low=0.125 if positive else -4)}
        extremes = special[3:] if op in ("gelu", "silu", "sign") else special.repeat(2)
        yield op, {"input": extremes, "no_grad": True}
        yield op, {"input": extremes.float(), "no_grad": True}
        yield op, {"input": fine(19) + 1}
    for op in [*ARITHMETIC, "atan2", "logaddexp", "eq", "ne", "lt", "le", "gt", "ge"]:
        for rank in range(8):
            shape = [
                *extents(rank, 3 if rank < 5 else 2)[:-1],
                random.choice([1, 3, 5, 9, 17][: 8 - rank]),
            ][:rank]
            left, right = ([n if random.random() < 0.7 else 1 for n in shape] for _ in range(2))
            divisor = floats(*right[random.randint(0, rank // 2) :], low=0.25, high=3)
            yield operands(
                op, floats(*left, low=0.25 if op == "pow" else -4), divisor * random.choice([1, -1])
            )
        name, args = operands(op, special[:10, None], special[:10])
        yield name, args | {"no_grad": True}
        yield operands(op, floats(2, 0, 3), floats(3, low=1))
    for op, dtype in itertools.product(ARITHMETIC, (torch.int32, torch.int64)):
        divisors = integers(35, low=1, high=6) * (
            1 if op == "pow" else integers(35, high=2) * 2 - 1
        )
        yield operands(op, integers(35, low=-9, high=10).to(dtype), divisors.to(dtype))
    for op in ("add", "sub", "mul", "div", "floor_divide", "remainder", "pow"):
        yield operands(op, floats(19, low=0.25), 1.5)
        yield (
            operands(op, 1.5, floats(19, low=0.25))
            if op != "floor_divide"
            else operands(op, floats(19), -2)
        )
        yield operands(op, integers(9, low=1, high=9), 2.5)
        yield operands(op, integers(9, low=1, high=9), floats(9, low=1).float())
        yield operands(op, floats(9, low=1).float(), floats(9, low=1))
    negative, whole = floats(33, high=-0.25), integers(33, low=-3, high=5)
    yield "pow", {"input": negative, "exponent": whole}
    yield "pow", {"input": negative, "exponent": whole.double(), "no_grad": True}
    for count in (1, 2, 5, 9):
        yield (
            "add_n",
            {"tensors": [floats(*random.choice([(3, 11), (11,), (3, 1)])) for _ in range(count)]},
        )
    for op in ("add", "sub", "mul", "div", "pow"):
        yield operands(op, fine(3, 11) + 1, fine(11) + 1)
    for op in ("add", "sub", "mul"):
        yield operands(op, *integers(2, 35, high=256).to(torch.uint8))
        yield operands(op, *integers(2, 35, low=-(2**31), high=2**31).int())
    yield "leaky_relu", {"input": floats(41), "negative_slope": 0.25}
    yield "elu", {"input": floats(41), "alpha": 0.5}
    yield "gelu", {"input": floats(41), "approximate": "tanh"}
    yield "clamp", {"input": floats(41), "min": -1.0, "max": 2.0}
    yield (
        "where",
        {"condition": floats(3, 1, 9) > 0, "input": floats(4, 9), "other": floats(3, 4, 1)},
    )
    yield "masked_fill", {"input": floats(4, 9), "mask": floats(9) > 0, "value": -math.inf}


def reductions() -> Calls:
    for _ in range(12):
        shape = [*extents(random.randint(0, 3)), random.choice([2, 5, 9, 19])]
        random.shuffle(shape)
        dim, keepdim = random.randrange(-len(shape), len(shape)), random.random() < 0.5
        dims = random.sample(range(len(shape)), random.randint(1, len(shape)))
        for op in ["sum", "mean", "amax", "amin", "logsumexp", "vector_norm"]:
            yield op, {"input": floats(*shape), "dim": dims, "keepdim": keepdim}
        for op in ["max", "min", "argmax", "argmin"]:
            yield (
                op,
                {"input": floats(*shape, low=-0.25, high=0.25), "dim": dim, "keepdim": keepdim},
            )
        for op in ["softmax", "log_softmax", "cumsum", "sort"]:
            yield op, {"input": floats(*shape), "dim": dim}
        yield (
            random.choice(["var", "std"]),
            {"input": floats(*shape), "correction": random.randint(0, 1)},
        )
        yield "prod", {"input": floats(*shape, low=-1.25, high=1.25), "dim": dim}
        yield "topk", {"input": floats(*shape), "k": random.randint(1, shape[dim]), "dim": dim}
    for op in ["sum", "mean", "logsumexp", "var"]:
        yield op, {"input": fine(9, 37), "dim": [random.randint(0, 1)]}
    for op, dim in itertools.product(
        ["amax", "amin", "max", "min", "argmax", "argmin", "sort"],
        (0, 1),
    ):
        holed = floats(5, 19).masked_fill(torch.rand(5, 19) < 0.06, math.nan)
        yield op, {"input": holed, "dim": [dim] if op in ("amax", "amin") else dim, "no_grad": True}
    for op, shape, dim in itertools.product(("logsumexp", "sum"), ([0], [2, 0, 4]), (0, -1)):
        yield op, {"input": floats(*shape), "dim": [dim]}
    yield "logsumexp", {"input": floats(2, 0, 4), "dim": [1], "keepdim": True}


def products() -> Calls:
    for left, right in [
        ([5], [5]),
        ([3, 5], [5]),
        ([5], [5, 3]),
        ([7, 19], [19, 17]),
        ([2, 1, 3, 4], [3, 4, 5]),
        ([2, 3, 4], [4, 5]),
        ([4], [2, 4, 5]),
        ([3, 0], [0, 4]),
        ([0, 3], [3, 4]),
        ([1, 33], [33, 1]),
    ]:
        yield "matmul", {"input": floats(*left), "other": floats(*right)}
    yield "matmul", {"input": fine(7, 19), "other": fine(19, 5)}
    yield "matmul", {"input": fine(131, 150), "other": fine(150, 127)}
    for batch in ([], [5], [2, 3], [0]):
        yield (
            "linear",
            {"input": floats(*batch, 9), "weight": floats(17, 9)} | sometimes(bias=floats(17)),
        )


def convolutions() -> Calls:
    for rank, transposed, _ in itertools.product((1, 2, 3), (False, True), range(12)):
        groups = random.choice([1, 1, 2, 4])
        inputs, outputs = (
            groups * random.randint(1, 3 if groups < 4 and rank < 3 else 1) for _ in range(2)
        )
        kernel, stride, dilation = (
            extents(rank, 3),
            extents(rank, 4 - max(rank - 1, 1)),
            extents(rank, 2),
        )
        size = [
            d * (k - 1) + random.randint(1, 12 // rank**2 + 1)
            for k, d in zip(kernel, dilation, strict=True)
        ]
        channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
        args = {
            "input": floats(random.randint(1, 2), inputs, *size),
            "weight": floats(*channels, *kernel, low=-1, high=1),
            "stride": stride,
            "padding": [random.randrange(k) for k in kernel],
            "dilation": dilation,
            "groups": groups,
        }
        if transposed:
            args["output_padding"] = [random.randrange(s) for s in stride]
        yield f"conv{'_transpose' * transposed}{rank}d", args | sometimes(bias=floats(outputs))
    yield "conv2d", {"input": fine(2, 17, 7, 9), "weight": fine(18, 17, 3, 3), "padding": [1, 1]}
    yield (
        "conv2d",
        {"input": fine(2, 9, 7, 11), "weight": fine(9, 1, 3, 3), "padding": [1, 1], "groups": 9},
    )


def pools() -> Calls:
    for rank, kind, _ in itertools.product((1, 2, 3), ("max", "avg", "sum"), range(20)):
        kernel = extents(rank, (9, 5, 3)[rank - 1])
        size = [k + random.randint(0, (40, 9, 3)[rank - 1]) for k in kernel]
        args = {
            "input": floats(*extents(random.randint(1, 2), 2), *size, low=-2, high=0.5),
            "kernel_size": kernel,
        }
        args |= sometimes(
            stride=extents(rank, 3), padding=[random.randrange(k) for k in kernel], ceil_mode=True
        )
        if kind == "max":
            dilation = [2 if 2 * k <= n else 1 for k, n in zip(kernel, size, strict=True)]
            args |= sometimes(dilation=dilation, return_indices=True)
        if kind == "avg":
            args |= sometimes(count_include_pad=False) or sometimes(divisor_override=7)
        yield f"{kind}_pool{rank}d", args
    for rank, kind, _ in itertools.product((1, 2, 3), ("max", "avg"), range(5)):
        yield (
            f"adaptive_{kind}_pool{rank}d",
            {"input": floats(2, 2, *extents(rank, 15 // rank)), "output_size": extents(rank)},
        )
    for kind, ceil_mode in itertools.product(("max", "avg", "sum"), (False, True)):
        yield (
            f"{kind}_pool2d",
            {
                "input": floats(2, 3, 20, 20),
                "kernel_size": [4, 5],
                "stride": [2, 3],
                "padding": [2, 3],
                "ceil_mode": ceil_mode,
            },
        )
        yield f"{kind}_pool1d", {"input": floats(1, 2, 150), "kernel_size": [64], "stride": [1]}
        yield (
            f"{kind}_pool2d",
            {"input": floats(1, 1, 19, 27), "kernel_size": [8, 8], "stride": [1, 1]},
        )


def embeddings() -> Calls:
    def table() -> Args:
        rows = random.randint(2, 9)
        args = {"weight": floats(rows, random.choice([1, 3, 8, 17, 33]), high=1)}
        args |= sometimes(
            padding_idx=random.randrange(-rows, rows), scale_grad_by_freq=True, sparse=True
        )
        return args | ({"max_norm": 2.0} if random.random() < 0.1 else {})

    for _ in range(40):
        args = table()
        yield (
            "embedding",
            args | {"input": integers(*extents(random.randint(0, 3)), high=len(args["weight"]))},
        )
    for mode, _ in itertools.product(("sum", "mean", "max"), range(50)):
        args = table() | {"mode": mode}
        if random.random() < 0.25:
            args["input"] = integers(*extents(2), high=len(args["weight"]))
        else:
            bounds = [
                0,
                *itertools.accumulate(
                    random.choice([0, 0, 1, 2, 5, 9]) for _ in range(random.randint(1, 5))
                ),
            ]
            dtype, last = random.choice([torch.int32, torch.int64]), random.random() < 0.3
            args["input"] = integers(bounds[-1], high=len(args["weight"])).to(dtype)
            args |= {
                "offsets": torch.tensor(bounds if last else bounds[:-1], dtype=dtype),
                "include_last_offset": last,
            }
        yield "embedding_bag", args | sometimes(per_sample_weights=floats(*args["input"].shape))
    for op in ("embedding", "embedding_bag"):
        yield (
            op,
            {
                "input": integers(2, 3, high=1),
                "weight": floats(4, 5),
                "padding_idx": 0,
                "sparse": True,
            },
        )


def sparse_algebra() -> Calls:
    for shape in ([2, 3, 1], [4, 3, 5], [6, 9]):
        splits = range(1, len(shape) + 1)
        for op, left, right, counts in itertools.product(
            ("add", "sub", "mul"), splits, splits, ((0, 0), (0, 3), (3, 0), (5, 4))
        ):
            pair = {
                "input": sparse(shape, left, counts[0]),
                "other": sparse(shape, right, counts[1]),
            }
            yield f"sparse.{op}", pair | (sometimes(alpha=-1.5) if op != "mul" else {})
        for split, nnz in itertools.product(splits, (0, 7)):
            for op in ("add", "sub", "mul"):
                yield f"sparse.{op}", {"input": sparse(shape, split, nnz), "other": floats(*shape)}
                yield f"sparse.{op}", {"input": floats(*shape), "other": sparse(shape, split, nnz)}
            yield "sparse.mul", {"input": sparse(shape, split, nnz), "other": 2.5}
            for op in ("coalesce", "to_dense", "sum"):
                yield f"sparse.{op}", {"input": sparse(shape, split, nnz)}
            for target in splits:
                yield "sparse.to_sparse", {"input": sparse(shape, split, nnz), "sparse_dim": target}
            for dim0, dim1 in itertools.combinations(range(len(shape)), 2):
                yield (
                    "sparse.transpose",
                    {"input": sparse(shape, split, nnz), "dim0": dim0, "dim1": dim1},
                )
        for _ in range(25):
            terms = [
                sparse(shape, random.choice(splits), random.choice([0, 0, 2, 6]))
                if random.random() < 0.85
                else floats(*shape)
                for _ in range(random.randint(2, 5))
            ]
            yield "accumulate", {"gradients": terms}
    for split, nnz, width in itertools.product((1, 2), (0, 12), (1, 17)):
        yield "sparse.matmul", {"input": sparse([6, 9], split, nnz), "other": floats(9, width)}
        yield "sparse.matmul", {"input": floats(width, 6), "other": sparse([6, 9], split, nnz)}


def optimizers() -> Calls:
    settings: list[tuple[str, dict[str, object]]] = [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("Adagrad", {}),
        ("Adam", {}),
        ("Adam", {"betas": [0.8, 0.9], "weight_decay": 0.1, "amsgrad": True}),
        ("AdamW", {"weight_decay": 0.1}),
        ("RMSprop", {}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
        ("SparseAdam", {}),
        ("RowwiseAdagrad", {"eps": 1e-8}),
    ]
    for name, options in settings:
        for splits in ([], [1], [1, 2]):
            steps = [
                sparse([6, 9], random.choice(splits), nnz) if splits else floats(6, 9)
                for nnz in (4, 0, 9, 2, 5)
            ]
            yield (
                "optimize",
                {
                    "optimizer": name,
                    "options": {"lr": 0.125} | options,
                    "parameter": floats(6, 9),
                    "gradients": steps,
                },
            )


def layers() -> Calls:
    for shape in ([4, 6], [3, 6, 5], [2, 6, 3, 3], [2, 6, 2, 2, 3]):
        affine = {"weight": floats(6), "bias": floats(6)}
        for training in (False, True):
            yield (
                "batch_norm",
                {
                    "input": floats(*shape),
                    "running_mean": floats(6),
                    "running_var": floats(6, low=0.5),
                    "training": training,
                }
                | sometimes(**affine),
            )
        yield "group_norm", {"input": floats(*shape), "num_groups": 2} | affine
        yield (
            "layer_norm",
            {"input": floats(*shape), "normalized_shape": shape[1:], "weight": floats(*shape[1:])},
        )
        yield "rms_norm", {"input": floats(*shape), "normalized_shape": shape[1:], "eps": 1e-5}
    for options in (
        {},
        {"is_causal": True},
        {"attn_mask": floats(5, 7) > -2},
        {"attn_mask": floats(5, 7), "scale": 0.25},
    ):
        yield (
            "scaled_dot_product_attention",
            {
                "query": floats(2, 2, 5, 8, low=-1, high=1),
                "key": floats(2, 2, 7, 8),
                "value": floats(2, 2, 7, 3),
            }
            | options,
        )
    for reduction, _ in itertools.product(("none", "mean", "sum"), range(3)):
        classes = {"input": floats(9, 11), "target": integers(9, high=11), "reduction": reduction}
        classes |= sometimes(weight=floats(11, low=0.25), ignore_index=3)
        yield "cross_entropy", classes | sometimes(label_smoothing=0.25)
        yield "nll_loss", classes
        for op in ("mse_loss", "l1_loss", "huber_loss", "binary_cross_entropy_with_logits"):
            yield (
                op,
                {
                    "input": floats(3, 7),
                    "target": floats(3, 7, low=0, high=1),
                    "reduction": reduction,
                },
            )


def shapes() -> Calls:
    for _ in range(4):
        x, dim = floats(3, 4, 5), random.randrange(-3, 3)
        picks = integers(6, high=x.shape[dim])
        yield "reshape", {"input": x, "shape": random.choice([[-1], [6, -1, 2], [12, 5]])}
        yield "permute", {"input": x, "dims": random.sample(range(3), 3)}
        yield (
            "slice",
            {
                "input": x,
                "dim": dim,
                "start": random.randint(-3, 2),
                "end": random.randint(-1, 9),
                "step": random.randint(1, 3),
            },
        )
        yield "select", {"input": x, "dim": dim, "index": random.randint(-3, 2)}
        yield "expand", {"input": floats(3, 1, 5), "shape": [2, -1, 4, 5]}
        yield random.choice(["cat", "stack"]), {"tensors": [x, floats(3, 4, 5)], "dim": dim}
        yield "index_select", {"input": x, "dim": dim, "index": picks}
        yield (
            "index_add",
            {"input": x, "dim": dim, "index": picks, "source": x.index_select(dim, picks) / 2},
        )
        yield "gather", {"input": x, "dim": dim, "index": integers(2, 3, 4, high=3)}
        yield (
            "scatter_add",
            {"input": x, "dim": dim, "index": integers(2, 3, 4, high=3), "src": floats(2, 3, 4)},
        )
        yield (
            "pad",
            {
                "input": x,
                "pad": extents(4, 2),
                "mode": random.choice(["constant", "reflect", "replicate"]),
            },
        )


def of_each_dtype(*shape: int) -> Iterator[Tensor]:
    yield floats(*shape)
    yield floats(*shape)
    for dtype in (torch.bool, torch.uint8, torch.int32, torch.int64):
        yield integers(*shape, high=3).to(dtype)


def rearrangements() -> Calls:
    for x in [*of_each_dtype(3, 4, 5), floats(2, 0, 3), floats(1, 3, 1)]:
        dims = random.sample(range(-3, 0), random.randint(1, 3))
        yield "flip", {"input": x, "dims": dims}
        shifts = [random.randint(-7, 7) for _ in range(len(dims) + 1)]
        yield "roll", {"input": x, "shifts": shifts, "dims": [*dims, 0]}
        yield "roll", {"input": x, "shifts": shifts[:1]}
        yield "repeat", {"input": x, "repeats": extents(random.randint(3, 4), 2)}
        yield "unbind", {"input": x, "dim": random.choice([0, -1])}
        for op in ("tril", "triu"):
            yield op, {"input": x, "diagonal": random.randint(-5, 6)}
        dim1, dim2 = random.sample(range(3), 2)
        yield "diagonal", {"input": x, "offset": random.randint(-4, 4), "dim1": dim1, "dim2": dim2}
        yield "nonzero", {"input": x, "no_grad": True}
        yield "unique", {"input": x, "no_grad": True}
    for dim in (0, 1, -1):
        yield "unique", {"input": integers(2, 9, 2, high=2).transpose(1, dim), "dim": dim}
    special = torch.tensor([math.nan, 1, -math.inf, 0, 1], dtype=torch.float64)
    for op, x in itertools.product(("nonzero", "unique"), (special, floats(), floats(0))):
        yield op, {"input": x, "no_grad": True}
    yield "tril", {"input": special.expand(3, 5), "no_grad": True}
    yield "repeat", {"input": floats(2, 3), "repeats": [2, 0, 1]}
    for mode, rank, _ in itertools.product(
        ("constant", "reflect", "replicate", "circular"), (1, 2, 3), range(4)
    ):
        amounts = [random.randint(-1, 3) for _ in range(2 * rank)]
        yield "pad", {"input": floats(1, *[4] * rank), "pad": amounts, "mode": mode}
    for x in of_each_dtype(2, 3):
        yield "pad", {"input": x, "pad": [2, -1, 0, 1], "value": 1}


def indexing() -> Calls:
    for x, src in zip(of_each_dtype(3, 4, 9), of_each_dtype(3, 4, 9), strict=True):
        dim = random.randrange(-3, 3)
        distinct = torch.rand(x.shape).argsort(dim)[:2, :3, :7]
        repeated = integers(3, 2, 9, high=3)
        yield "scatter", {"input": x, "dim": dim, "index": distinct, "src": src[:2, :3, :7]}
        yield "scatter_add", {"input": x, "dim": dim, "index": repeated, "src": src[:, :2]}
        yield "gather", {"input": x, "dim": dim, "index": repeated}
        for along in (0, dim):
            picks = {"input": x, "dim": along, "index": integers(x.shape[along], high=3).int()}
            yield "index_select", picks
            yield "index_add", picks | {"source": src}
    yield "one_hot", {"input": integers(2, 3, high=5), **sometimes(num_classes=6)}
    number = {"input": floats(), "dim": 0, "index": integers(high=1)}
    yield from (("gather", number), ("index_select", number))
    yield from ((op, number | {"src": floats()}) for op in ("scatter", "scatter_add"))

    def mask(*shape: int) -> Tensor:
        return torch.rand(shape) < 0.5

    for subscripts, index in [
        ("1 0:4:2 ...", None),
        ("... None -2: -1", None),
        ("None : 3:1", None),
        ("index", torch.randperm(3)[:2] - 3),
        ("index", torch.zeros(0, 2, dtype=torch.int64)),
        ("... index", torch.randperm(5)[:4].reshape(2, 2)),
        ("-1 None 1: index", torch.randperm(5)[:3].int()),
        (":2 index ::2", integers(high=4)),
        ("index", mask(3, 4, 5)),
        ("index 1:", mask(3, 4)),
        ("::2 index", mask(4, 5)),
        ("0 index None", mask(4)),
        ("1 index", torch.tensor(True)),
        ("index ...", torch.tensor(False)),
    ]:
        for x in (floats(3, 4, 5), integers(3, 4, 5, high=9)):
            args: Args = {"input": x, "subscripts": subscripts}
            args |= {} if index is None else {"index": index}
            shape = OPS["index"].call(**args).shape
            yield "index", args
            for value in (7, floats(*shape).to(x.dtype), floats(*shape[-1:]).to(x.dtype)):
                yield "index_put", args | {"value": value} | sometimes(adding=True)


SWEEPS = [
    elementwise,
    reductions,
    products,
    convolutions,
    pools,
    embeddings,
    sparse_algebra,
    optimizers,
    layers,
    shapes,
    rearrangements,
    indexing,
]
