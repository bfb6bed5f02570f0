"""What Ember spells differently, in PyTorch. Each name here serves the rows that call it."""

import builtins
import math
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint as torch_checkpoint

INFINITY = math.inf
NewAxis = None
Device = SimpleNamespace(cpu=partial(torch.device, "cpu"))

unfold = Tensor.unfold  # not that of torch.nn.functional
stddev = torch.std


def Slice(start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    return builtins.slice(start, end, step)


def slice(x: Any, dim: int, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return torch.ops.aten.slice.Tensor(x, dim, start, end, step)


Tensor.slice = slice


def add_n(terms: Any) -> Any:
    """PyTorch adds a sparse tensor to a dense one, and not the reverse."""
    if len(terms) == 1:
        return terms[0].clone()
    return reduce(torch.add, sorted(terms, key=lambda term: term.is_sparse))


def on_tensors(function: Any) -> Any:
    """For functions that take no plain numbers."""
    return lambda *operands: function(*map(torch.as_tensor, operands))


maximum = on_tensors(torch.maximum)
minimum = on_tensors(torch.minimum)
atan2 = on_tensors(torch.atan2)
logaddexp = on_tensors(torch.logaddexp)


def flip(x: Any, dims: Any) -> Any:
    return x.flip(dims or ())


def prod(x: Any, dims: Any = None) -> Any:
    if isinstance(dims, tuple):
        return reduce(torch.prod, sorted(dims, reverse=True), x)
    return x.prod() if dims is None else x.prod(dims)


def logsumexp(x: Any, dims: Any = None, **options: Any) -> Any:
    return x.logsumexp(tuple(range(x.dim())) if dims is None else dims, **options)


def vector_norm(x: Any, dim: Any = None, **options: Any) -> Any:
    return torch.linalg.vector_norm(x, dim=dim, **options)


def sort(x: Any, dim: int = -1, **options: Any) -> Any:
    return torch.sort(x, dim=dim, stable=True, **options)


def with_inverse_and_counts(function: Any, x: Any, **options: Any) -> Any:
    found = function(x, return_inverse=True, return_counts=True, **options)
    return SimpleNamespace(values=found[0])


unique_all = partial(with_inverse_and_counts, torch.unique)
unique_consecutive_all = partial(with_inverse_and_counts, torch.unique_consecutive)


def instance_norm(x: Any, fields: Any = (), **options: Any) -> Any:
    return functional.instance_norm(x, *fields, **options)


def with_default_generator(function: Any) -> Any:
    return lambda *args, generator=None, **options: function(*args, **options)


gumbel_softmax = with_default_generator(functional.gumbel_softmax)
dropout2d = with_default_generator(functional.dropout2d)


def layer_norm(x: Any, shape: Any, **options: Any) -> Any:
    return functional.layer_norm(x, (shape,) if isinstance(shape, int) else shape, **options)


def interpolate(x: Any, mode: str = "nearest", **options: Any) -> Any:
    prefix = "" if mode in ("nearest", "area") else ["", "bi", "tri"][x.dim() - 3]
    return functional.interpolate(x, mode=prefix + mode, **options)


def scaled_dot_product_attention(q: Any, k: Any, v: Any, **options: Any) -> Any:
    if offset := options.pop("causal_offset", 0):
        mask = torch.ones(q.size(-2), k.size(-2), dtype=torch.bool).tril(offset)
        options |= {"is_causal": False, "attn_mask": mask}
    return functional.scaled_dot_product_attention(q, k, v, **options)


sum_pool2d = partial(functional.avg_pool2d, divisor_override=1)
sum_pool3d = partial(functional.avg_pool3d, divisor_override=1)


def sum_pool1d(x: Any, size: int, stride: int) -> Any:
    return sum_pool2d(x.unsqueeze(-2), (1, size), (1, stride)).squeeze(-2)


def with_constant_weights(loss: Any) -> Any:
    """PyTorch gives the weights of these losses no gradient, so it has less to do than Ember."""
    return lambda x, target, **options: loss(
        x, target, **{k: v.detach() if "weight" in k else v for k, v in options.items()}
    )


binary_cross_entropy = with_constant_weights(functional.binary_cross_entropy)
binary_cross_entropy_with_logits = with_constant_weights(
    functional.binary_cross_entropy_with_logits
)


def checkpoint(function: Any, inputs: Any) -> Any:
    return torch_checkpoint(function, inputs, use_reentrant=False)


# Linear algebra, where `torch` has older functions of the same names

cholesky = torch.linalg.cholesky
solve = torch.linalg.solve
qr = torch.linalg.qr
svd = torch.linalg.svd


def solve_triangular(a: Any, b: Any, triangle: str, **options: Any) -> Any:
    return torch.linalg.solve_triangular(a, b, upper=triangle == "upper", **options)


def eigvalsh(x: Any, uplo: str = "lower") -> Any:
    return torch.linalg.eigvalsh(x, uplo[0].upper())


# Sparse tensors


def sparse_or_dense(name: str) -> Any:
    if_sparse, if_dense = getattr(torch.sparse, name), getattr(torch, name)
    return lambda x, *args, **options: (if_sparse if x.is_sparse else if_dense)(x, *args, **options)


softmax = sparse_or_dense("softmax")
log_softmax = sparse_or_dense("log_softmax")
sparse_coo = partial(torch.sparse_coo_tensor, check_invariants=True)
sparse_csr = partial(torch.sparse_csr_tensor, check_invariants=False)


def matmul(a: Any, b: Any) -> Any:
    """Only torch.sparse.mm gives a sparse operand a sparse gradient."""
    return torch.sparse.mm(a, b) if a.is_sparse else a @ b


def to_csr(x: Any) -> Any:
    return SimpleNamespace(values=x.to_sparse_csr().values())


# Those helpers of the rows that the translation cannot follow


def bag(x: Any, mode: str, sparse: bool) -> Any:
    weights = x[3] if len(x) > 3 else None
    return functional.embedding_bag(*x[:3], mode=mode, sparse=sparse, per_sample_weights=weights)


def lengths_within(data: Any) -> Any:
    half = len(data) // 2
    return torch.tensor([half, 0, len(data) - half])


def signless(found: Any) -> Any:
    values = ("S", "eigenvalues")
    return [
        x if any(x is getattr(found, name, None) for name in values) else x.square() for x in found
    ]


def same_draws() -> Any:
    return SimpleNamespace(get=lambda: None)


def dropped(x: Any) -> Any:
    return functional.dropout(x, 0.25)


attend_dropping = partial(functional.scaled_dot_product_attention, dropout_p=0.25)
