"""One row in PyTorch: finding its names, checking its outputs and timing it."""

import time
from collections.abc import Callable
from statistics import median_low
from typing import Any

import torch

from torch_table import adapters, translate

NAMESPACES = (
    torch.nn.functional,
    torch,
    torch.special,
    torch.linalg,
    torch.sparse,
    torch.autograd.functional,
    torch.Tensor,
)

# This is to catch a wrong translation. The conformance cases hold Ember to its precision.
TOLERANCE = 1e-3


def defined(source: str, name: str) -> Any:
    """Runs a definition, and binds each name that it mentions now, so that no call searches."""
    scope: dict[str, Any] = {}
    exec(source, scope)
    for used in set(scope[name].__code__.co_names) - {name}:
        if hasattr(adapters, used):
            scope[used] = getattr(adapters, used)
        elif own := translate.helper(used):
            scope[used] = defined(own, used)
        elif spaces := [space for space in NAMESPACES if hasattr(space, used)]:
            scope[used] = getattr(spaces[0], used)
    return scope[name]


def median_microseconds(seconds: float, step: Callable[[], object]) -> float:
    """As tests/ops/table/sweep.cpp does it."""
    times: list[float] = []
    while not times or seconds > 0:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
        seconds -= times[-1]
    return median_low(times[1:] or times) * 1e6


def flattened(result: Any) -> list[Any]:
    if isinstance(result, torch.Tensor):
        return [result]
    return [tensor for part in result for tensor in flattened(part)]


def needing_gradients(tensors: list[Any]) -> list[Any]:
    return [tensor for tensor in tensors if tensor.requires_grad]


def pick_alike(x: Any, a: Any, b: Any) -> bool:
    """Whether two tensors are indices of equal elements along some dimension of `x`."""
    if a.dtype != torch.int64 or x.is_sparse or a.dim() != x.dim():
        return False
    return any(
        all(a.size(other) == x.size(other) for other in range(x.dim()) if other != dim)
        and all(picks.min() >= 0 and picks.max() < x.size(dim) for picks in (a, b))
        and torch.equal(x.gather(dim, a), x.gather(dim, b))
        for dim in range(x.dim())
    )


class Peer:
    def __init__(self, text: str, saved: dict[str, Any]) -> None:
        """`saved` holds the inputs and outputs that Ember's side has written."""
        self.call = defined(translate.row(text), "row")
        self.inputs: list[Any] = []
        self.varies: list[bool] = []
        self.upstream: list[Any] | None = None
        while (key := f"input{len(self.inputs)}") in saved:
            x = saved[key]
            if f"{key}.indices" in saved:
                shape = saved[f"{key}.shape"].tolist()
                x = adapters.sparse_coo(saved[f"{key}.indices"], x, shape)
                x = x if "coalesce" in text else x.coalesce()
                x = x.to_sparse_csr() if "sampled_addmm" in text else x
            self.inputs.append(x)
            self.varies.append(bool(saved[f"{key}.varies"]))
        self.check([saved[f"output{i}"] for i in range(sum("output" in key for key in saved))])

    def check(self, expected: list[Any]) -> None:
        # Of several writes to one place, the last stays only if one thread makes them all.
        threads, state = torch.get_num_threads(), torch.get_rng_state()
        torch.set_num_threads(1)
        try:
            outputs = [output.to_dense() for output in flattened(self.call(self.inputs))]
        finally:
            torch.set_num_threads(threads)
        shapes = [[list(x.shape) for x in side] for side in (outputs, expected)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"the outputs have shapes {shapes[0]}, and in Ember {shapes[1]}")
        if not torch.equal(state, torch.get_rng_state()):
            return  # the two libraries draw different numbers
        for i, pair in enumerate(zip(outputs, expected, strict=True)):
            theirs, ours = (x.double().nan_to_num(1e6, 2e6, -2e6) for x in pair)
            differs = (theirs - ours).norm() > TOLERANCE * ours.norm()
            # Indices follow their values, and PyTorch gives those of equal ones in any order.
            if differs and not (i > 0 and pick_alike(self.inputs[0], *pair)):
                raise ValueError(f"output {i} differs by up to {(theirs - ours).abs().max():.3g}")

    def forward(self, seconds: float) -> float:
        return median_microseconds(seconds, lambda: self.call(self.inputs))

    def backward(self, seconds: float) -> float:
        inputs = [
            x.detach().requires_grad_(v) for x, v in zip(self.inputs, self.varies, strict=True)
        ]
        leaves = needing_gradients(inputs)

        def outputs() -> list[Any]:
            return needing_gradients(flattened(self.call(inputs)))

        if self.upstream is None:
            self.upstream = [
                torch.rand(y.shape, dtype=y.dtype) if y.layout == torch.strided else y.detach()
                for y in outputs()
            ]
        if not self.upstream:
            raise ValueError("no output has a gradient")

        def step() -> None:
            torch.autograd.backward(outputs(), self.upstream)
            for leaf in leaves:
                leaf.grad = None

        return median_microseconds(seconds, step)
