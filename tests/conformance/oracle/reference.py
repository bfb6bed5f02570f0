"""What each operation must compute: PyTorch where it has the operation, else its definition."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass
class Sparse:
    """A hybrid COO operand. Gradients flow to `values`."""

    shape: list[int]
    indices: Tensor
    values: Tensor

    @property
    def sparse_dim(self) -> int:
        return len(self.indices)

    @property
    def nnz(self) -> int:
        return int(self.indices.shape[1])

    def dense(self) -> Tensor:
        zeros = torch.zeros(self.shape, dtype=self.values.dtype)
        return zeros.index_put(tuple(self.indices), self.values, accumulate=True)


@dataclass
class SparseResult:
    """A result that must be sparse, given by its dense equal."""

    dense: Tensor
    sparse_dim: int | None = None
    nnz: int | None = None


@dataclass
class Op:
    family: str
    params: list[str]
    call: Callable[..., Any]


OPS: dict[str, Op] = {}


def define(family: str, names: str, params: str, call: Callable[..., Any] | None = None) -> None:
    for name in names.split():
        OPS[name] = Op(
            family, params.split(), call or getattr(F, name, None) or getattr(torch, name)
        )


def dense(x: Any) -> Any:
    return x.dense() if isinstance(x, Sparse) else x


def interpolate(
    input: Tensor, size: Any = None, scale_factor: Any = None, **options: Any
) -> Tensor:
    """Antialiases one axis at a time, since PyTorch 2.14 goes wrong with both at once.

    Where a factor leaves an extent as it is, its forward skips that axis and its backward does not,
    so it fails its own gradcheck. And to a width of 1 it repeats the first row, unlike Pillow.
    """
    if not options.get("antialias"):
        return F.interpolate(input, size, scale_factor, **options)
    for axis in (1, 0):
        rows, columns = input.shape[-2:]
        if size is not None:
            input = F.interpolate(input, (rows, size[axis]), **options)
        elif int(columns * scale_factor[axis]) != columns:
            input = F.interpolate(input, scale_factor=(1.0, scale_factor[axis]), **options)
        input = input.mT.contiguous()
    return input


def binary(name: str) -> Callable[..., Tensor]:
    def call(input: Any, other: Any, **options: Any) -> Tensor:
        if not isinstance(input, Tensor):
            input = torch.tensor(input, dtype=torch.result_type(input, other))
        return getattr(torch, name)(input, other, **options)

    return call


def reduction(name: str) -> Callable[..., Tensor]:
    def call(input: Tensor, dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor:
        if dim is None and name not in ("argmax", "argmin"):
            dim = list(range(input.dim())) or 0
        if name == "prod" and isinstance(dim, list):
            return input.prod().reshape([1] * input.dim() if keepdim else [])
        return getattr(torch, name)(input, dim=dim, keepdim=keepdim, **options)

    return call


define("elementwise", "neg abs sign exp expm1 log log1p log2 sqrt rsqrt reciprocal square", "input")
define("elementwise", "sin cos tan erf floor ceil round trunc isnan isinf isfinite", "input")
define("elementwise", "tanh sigmoid relu relu6 silu logsigmoid logical_not", "input")
define("elementwise", "gelu", "input approximate")
define("elementwise", "leaky_relu", "input negative_slope")
define("elementwise", "elu", "input alpha")
define("elementwise", "softplus", "input beta threshold")
define("elementwise", "clamp", "input min max")
define(
    "elementwise",
    "where",
    "condition input other",
    lambda condition, input, other: torch.where(condition, input, other),
)
define("elementwise", "masked_fill", "input mask value")
define("elementwise", "pow", "input exponent", lambda input, exponent: torch.pow(input, exponent))
define("elementwise", "add_n", "tensors", lambda tensors: functools.reduce(torch.add, tensors))
define("elementwise", "lerp", "input end weight")
for _name in ["add", "sub"]:
    define("elementwise", _name, "input other alpha", binary(_name))
define("elementwise", "div", "input other rounding_mode", binary("div"))
for _name in [
    "mul",
    "floor_divide",
    "remainder",
    "fmod",
    "maximum",
    "minimum",
    "atan2",
    "logaddexp",
]:
    define("elementwise", _name, "input other", binary(_name))
for _name in ["eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or"]:
    define("elementwise", _name, "input other", binary(_name))

for _name in ["sum", "mean", "prod", "amax", "amin", "argmax", "argmin", "any", "all", "logsumexp"]:
    define("reduce", _name, "input dim keepdim", reduction(_name))
for _name in ["var", "std"]:
    define("reduce", _name, "input dim correction keepdim", reduction(_name))
define("reduce", "max min", "input dim keepdim")
define("reduce", "cumsum softmax log_softmax", "input dim")
define(
    "reduce",
    "vector_norm",
    "input ord dim keepdim",
    lambda input, **o: torch.linalg.vector_norm(input, **o),
)
define("reduce", "sort", "input dim descending", functools.partial(torch.sort, stable=True))


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True) -> tuple[Tensor, ...]:
    ordered = torch.sort(input, dim=dim, descending=largest, stable=True)
    return tuple(part.narrow(dim, 0, k) if input.dim() else part for part in ordered)


define("reduce", "topk", "input k dim largest", topk)
define("reduce", "argsort", "input dim descending", functools.partial(torch.argsort, stable=True))
define("reduce", "outer", "input other", lambda input, other: torch.outer(input, other))
define("reduce", "normalize", "input p dim eps")
define(
    "reduce",
    "cosine_similarity",
    "input other dim eps",
    lambda input, other, **o: F.cosine_similarity(input, other, **o),
)

define("shape", "reshape", "input shape")
define("shape", "permute flip", "input dims")
define("shape", "transpose", "input dim0 dim1")
define("shape", "squeeze unsqueeze", "input dim")
define("shape", "flatten", "input start_dim end_dim")
define("shape", "expand", "input shape", lambda input, shape: input.expand(shape))
define("shape", "repeat", "input repeats", lambda input, repeats: input.repeat(repeats))
define("shape", "narrow", "input dim start length")
define("shape", "select", "input dim index")
define(
    "shape",
    "slice",
    "input dim start end step",
    lambda input, **o: torch.ops.aten.slice(input, **o),
)
define("shape", "cat stack", "tensors dim")
define("shape", "split", "input sizes dim", lambda input, sizes, dim=0: input.split(sizes, dim))
define("shape", "chunk", "input chunks dim")
define("shape", "tril triu", "input diagonal")
define("shape", "pad", "input pad mode value")
define("shape", "index_select gather", "input dim index")
define("shape", "scatter scatter_add", "input dim index src")
define("shape", "index_add", "input dim index source alpha")
define("shape", "one_hot", "input num_classes")
define("shape", "unbind", "input dim")
define("shape", "roll", "input shifts dims")
define("shape", "diagonal", "input offset dim1 dim2")
define("shape", "nonzero", "input")


def made_like(name: str) -> Callable[..., Tensor]:
    """A function of numbers alone, whose dtype is that of the tensor `like`."""
    return lambda like, **args: getattr(torch, name)(*args.values(), dtype=like.dtype)


define("shape", "arange", "like start end step", made_like("arange"))
define("shape", "linspace", "like start end steps", made_like("linspace"))
define("shape", "eye", "like n m", made_like("eye"))
define(
    "shape",
    "unique",
    "input dim",
    functools.partial(torch.unique, return_inverse=True, return_counts=True),
)


def parse_subscripts(subscripts: str, index: Tensor | None) -> tuple[Any, ...]:
    """Python's subscripts with spaces between them, such as "1 0:4:2 ... None index"."""

    def item(word: str) -> Any:
        if ":" in word:
            return slice(*(int(bound) if bound else None for bound in word.split(":")))
        names = {"...": ..., "None": None, "index": index}
        return names[word] if word in names else int(word)

    return tuple(map(item, subscripts.split()))


def indexed(input: Tensor, subscripts: str, index: Tensor | None = None) -> Tensor:
    return input[parse_subscripts(subscripts, index)]


def index_put(
    input: Tensor, subscripts: str, value: Any, index: Tensor | None = None, adding: bool = False
) -> Tensor:
    """A copy of the input after `[subscripts] = value`, or when adding, `+= value`."""
    result, where = input.clone(), parse_subscripts(subscripts, index)
    result[where] = input[where] + value if adding else value
    return result


define("shape", "index", "input subscripts index", indexed)
define("shape", "index_put", "input subscripts value index adding", index_put)

define("matmul", "matmul", "input other")
define("matmul", "linear", "input weight bias")

define("conv", "conv1d conv2d conv3d", "input weight bias stride padding dilation groups")
define(
    "conv",
    "conv_transpose1d conv_transpose2d conv_transpose3d",
    "input weight bias stride padding output_padding groups dilation",
)


def pool(
    kind: str,
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    return_indices: bool = False,
) -> Any:
    """Pooling window by window. Unlike PyTorch it takes any padding below the kernel's extent."""

    def per_axis(value: Any) -> list[int]:
        values = [value] if isinstance(value, int) else list(value)
        return values * rank if len(values) == 1 else values

    extent = input.shape[-rank:]
    axes = []
    for n, k, s, p, d in zip(
        extent, *map(per_axis, (kernel_size, stride or kernel_size, padding, dilation)), strict=True
    ):
        span = n + 2 * p - d * (k - 1) - 1
        count = (span + (s - 1 if ceil_mode else 0)) // s + 1
        count -= ceil_mode and (count - 1) * s >= n + p
        taps = [[o * s - p + t * d for t in range(k)] for o in range(count)]
        axes.append([([t for t in row if 0 <= t < n], sum(t < n + p for t in row)) for row in taps])
        if count < 1 or not all(inside for inside, _ in axes[-1]):
            raise ValueError("a window holds no input element")
    flat, position = input.flatten(-rank), torch.arange(math.prod(extent)).reshape(extent)
    values, indices = [], []
    for window in itertools.product(*axes):
        at = position[
            torch.meshgrid(*[torch.tensor(inside) for inside, _ in window], indexing="ij")
        ].flatten()
        if kind == "max":
            best, where = flat[..., at].max(-1)
            values.append(best)
            indices.append(at[where])
        else:
            size = math.prod(padded for _, padded in window) if count_include_pad else len(at)
            values.append(
                flat[..., at].sum(-1) / (1 if kind == "sum" else divisor_override or size)
            )
    shape = [*input.shape[:-rank], *map(len, axes)]
    result = torch.stack(values, -1).reshape(shape)
    return (result, torch.stack(indices, -1).reshape(shape)) if return_indices else result


for _rank in (1, 2, 3):
    for _kind, _params in (
        ("max", "dilation ceil_mode return_indices"),
        ("sum", "ceil_mode"),
        ("avg", "ceil_mode count_include_pad divisor_override"),
    ):
        define(
            "pool",
            f"{_kind}_pool{_rank}d",
            f"input kernel_size stride padding {_params}",
            functools.partial(pool, _kind, _rank),
        )
    define("pool", f"adaptive_avg_pool{_rank}d", "input output_size")
    define("pool", f"adaptive_max_pool{_rank}d", "input output_size return_indices")


def embedding(input: Tensor, weight: Tensor, sparse: bool = False, **options: Any) -> Tensor:
    return F.embedding(input, weight, **options)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    **options: Any,
) -> Tensor:
    """Look rows up, scale them, drop padding, reduce each bag. Every option works in every mode."""
    ids = input.flatten()
    rows = F.embedding(ids, weight, padding_idx=padding_idx, **options)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    if offsets is None:
        bounds = [bag * input.shape[1] for bag in range(input.shape[0] + 1)]
    else:
        bounds = offsets.tolist() + ([] if include_last_offset else [len(ids)])
    kept = ids != (-1 if padding_idx is None else padding_idx % len(weight))
    reductions: dict[str, Callable[[Tensor], Tensor]] = {
        "sum": lambda r: r.sum(0),
        "mean": lambda r: r.mean(0),
        "max": lambda r: r.max(0).values,
    }
    reduce = reductions[mode]
    bags = [rows[a:b][kept[a:b]] for a, b in itertools.pairwise(bounds)]
    return (
        torch.stack([reduce(bag) if len(bag) else bag.sum(0) for bag in bags]) if bags else rows[:0]
    )


define(
    "embedding",
    "embedding",
    "input weight padding_idx max_norm norm_type scale_grad_by_freq sparse",
    embedding,
)
define(
    "embedding",
    "embedding_bag",
    "input weight offsets max_norm norm_type scale_grad_by_freq mode sparse "
    "per_sample_weights include_last_offset padding_idx",
    embedding_bag,
)


def sparse_sum(terms: list[Any], result: Tensor) -> Any:
    """Sparse terms sum to a sparse one, at the largest sparse_dim of those that store anything."""
    if not all(isinstance(term, Sparse) for term in terms):
        return result
    return SparseResult(result, max((term.sparse_dim for term in terms if term.nnz), default=None))


def distinct(x: Sparse) -> int:
    return len(set(map(tuple, x.indices.T.tolist())))


def to_sparse(input: Any, sparse_dim: int) -> SparseResult:
    return SparseResult(dense(input) * 1, sparse_dim)


define(
    "sparse",
    "sparse.add",
    "input other alpha",
    lambda input, other, alpha=1: sparse_sum([input, other], dense(input) + alpha * dense(other)),
)
define(
    "sparse",
    "sparse.sub",
    "input other alpha",
    lambda input, other, alpha=1: sparse_sum([input, other], dense(input) - alpha * dense(other)),
)
define(
    "sparse",
    "sparse.mul",
    "input other",
    lambda input, other: SparseResult(dense(input) * dense(other)),
)
define("sparse", "sparse.matmul", "input other", lambda input, other: dense(input) @ dense(other))
define(
    "sparse",
    "sparse.transpose",
    "input dim0 dim1",
    lambda input, dim0, dim1: SparseResult(input.dense().transpose(dim0, dim1)),
)
define(
    "sparse",
    "sparse.coalesce",
    "input",
    lambda input: SparseResult(input.dense(), input.sparse_dim, distinct(input)),
)
define("sparse", "sparse.sum", "input", lambda input: input.dense().sum())
define("sparse", "sparse.to_dense", "input", lambda input: input.dense())
define("sparse", "sparse.to_sparse", "input sparse_dim", to_sparse)
define(
    "sparse",
    "accumulate",
    "gradients",
    lambda gradients: sparse_sum(gradients, sum(map(dense, gradients))),
)

define(
    "layers",
    "batch_norm",
    "input running_mean running_var weight bias training momentum eps",
    lambda input, running_mean=None, running_var=None, **o: F.batch_norm(
        input, running_mean, running_var, **o
    ),
)
define("layers", "layer_norm", "input normalized_shape weight bias eps")
define("layers", "group_norm", "input num_groups weight bias eps")
define("layers", "interpolate", "input size scale_factor mode align_corners antialias", interpolate)
define("layers", "rms_norm", "input normalized_shape weight eps")
define(
    "layers", "scaled_dot_product_attention", "query key value attn_mask is_causal scale enable_gqa"
)
define("layers", "hardsigmoid", "input", lambda input: F.relu6(input + 3) / 6)
define("layers", "hardswish mish selu", "input")
define("layers", "hardtanh", "input min_val max_val")
define("layers", "prelu", "input weight")
define("layers", "glu", "input dim")
define("layers", "smooth_l1_loss", "input target reduction beta")
define("layers", "kl_div", "input target reduction log_target")
define("layers", "binary_cross_entropy", "input target reduction")


def call_module(
    name: str, options: Any, keys: str, parameters: Any, *args: Any, **more: Any
) -> Any:
    """Calls a module of torch.nn with these parameters in place of its own."""
    module = getattr(torch.nn, name)(**options, dtype=parameters[0].dtype)
    named = dict(zip(keys.split(), parameters, strict=True))
    return torch.func.functional_call(module, named, args, more, strict=True)


def recurrent(
    name: str, options: Any, keys: str, parameters: Any, input: Tensor, **start: Tensor
) -> tuple[Tensor, ...]:
    first = options.get("batch_first", False)
    state = (start["h_0"], start["c_0"]) if "c_0" in start else start.get("h_0")
    if "lengths" in start:
        rnn = torch.nn.utils.rnn
        packed = rnn.pack_padded_sequence(input, start["lengths"], first, enforce_sorted=False)
        output, state = call_module(name, options, keys, parameters, packed, state)
        output, _ = rnn.pad_packed_sequence(output, first, total_length=input.shape[int(first)])
    else:
        output, state = call_module(name, options, keys, parameters, input, state)
    return (output, *state) if isinstance(state, tuple) else (output, state)


def causal(query: Tensor, key: Tensor, options: Any) -> Tensor:
    dim = int(options.get("batch_first", False) and query.dim() == 3)
    return torch.ones(query.shape[dim], key.shape[dim], dtype=torch.bool).triu(1)


def multihead_attention(
    options: Any, keys: str, parameters: Any, query: Tensor, is_causal: bool = False, **o: Any
) -> Any:
    """Without a key and a value, it is self-attention."""
    key, value = o.pop("key", query), o.pop("value", query)
    if is_causal:
        o["attn_mask"] = causal(query, key, options)
    output, weights = call_module(
        "MultiheadAttention", options, keys, parameters, query, key, value, **o
    )
    return output if weights is None else (output, weights)


def transformer_layer(
    options: Any,
    keys: str,
    parameters: Any,
    input: Tensor,
    key_padding_mask: Tensor,
    memory: Tensor | None = None,
) -> Any:
    """A causal encoder layer, or with a memory a decoder layer whose padding is that one's."""
    call = functools.partial(call_module, options=options, keys=keys, parameters=parameters)
    mask = causal(input, input, options)
    if memory is None:
        return call(
            "TransformerEncoderLayer",
            src=input,
            src_mask=mask,
            src_key_padding_mask=key_padding_mask,
        )
    return call(
        "TransformerDecoderLayer",
        tgt=input,
        memory=memory,
        tgt_mask=mask,
        memory_key_padding_mask=key_padding_mask,
    )


MODULE = "options keys parameters"
define("layers", "LSTM", f"{MODULE} input h_0 c_0 lengths", functools.partial(recurrent, "LSTM"))
define("layers", "GRU", f"{MODULE} input h_0 lengths", functools.partial(recurrent, "GRU"))
define(
    "layers",
    "MultiheadAttention",
    f"{MODULE} query key value key_padding_mask attn_mask is_causal need_weights "
    "average_attn_weights",
    multihead_attention,
)
define("layers", "TransformerLayer", f"{MODULE} input key_padding_mask memory", transformer_layer)
define("loss", "cross_entropy", "input target weight ignore_index reduction label_smoothing")
define("loss", "nll_loss", "input target weight ignore_index reduction")
define("loss", "mse_loss l1_loss", "input target reduction")
define("loss", "huber_loss", "input target reduction delta")
define("loss", "binary_cross_entropy_with_logits", "input target weight reduction pos_weight")


def optimize(
    optimizer: str, options: dict[str, Any], parameter: Tensor, gradients: list[Any]
) -> Tensor:
    """The parameter after one step per gradient."""
    parameter = parameter.clone()
    if optimizer == "RowwiseAdagrad":
        state = torch.zeros(len(parameter), 1, dtype=parameter.dtype)
        for gradient in map(dense, gradients):
            state += gradient.square().mean(1, keepdim=True)
            parameter -= options["lr"] * gradient / (state.sqrt() + options["eps"])
        return parameter
    stepper = getattr(torch.optim, optimizer)([parameter], **options)
    for gradient in gradients:
        if optimizer == "SparseAdam":
            stored = (
                gradient
                if isinstance(gradient, Sparse)
                else Sparse(list(gradient.shape), torch.arange(len(gradient))[None], gradient)
            )
            parameter.grad = torch.sparse_coo_tensor(
                stored.indices, stored.values, stored.shape, check_invariants=True
            )
        else:
            parameter.grad = dense(gradient).clone()
        stepper.step()
    return parameter


define("optim", "optimize", "optimizer options parameter gradients", optimize)
