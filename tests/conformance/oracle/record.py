"""Turns an operation and its arguments into one line of a case file."""

import json
import math
import zlib
from typing import Any

import torch
from reference import OPS, Sparse, SparseResult
from torch import Tensor

Args = dict[str, Any]
Case = dict[str, Any]

FLOAT32_TOLERANCE = 1e-4
# Arguments that an operation may write to, and that take no gradient.
RUNNING_STATISTICS = ("running_mean", "running_var")


def shorten(x: float) -> float:
    """Thirteen digits are enough for a result; whole numbers stay exact."""
    return x if x.is_integer() else float(f"{x:.13g}")


def encode(value: Any) -> Any:
    match value:
        case Tensor():
            data = [
                shorten(x) if isinstance(x, float) else int(x) for x in value.flatten().tolist()
            ]
            return {
                "dtype": str(value.dtype).removeprefix("torch."),
                "shape": list(value.shape),
                "data": encode(data),
            }
        case Sparse():
            return {
                "shape": value.shape,
                "indices": encode(value.indices),
                "values": encode(value.values),
            }
        case SparseResult():
            facts = {"sparse_dim": value.sparse_dim, "nnz": value.nnz}
            return encode(value.dense) | {
                "sparse": {k: v for k, v in facts.items() if v is not None}
            }
        case float() if not math.isfinite(value):
            return str(value)
        case list() | tuple():
            return [encode(item) for item in value]
        case dict():
            return {key: encode(item) for key, item in value.items()}
    return value


def prepare(value: Any, path: str, narrow: bool, leaves: dict[str, Tensor] | None) -> Any:
    """A private copy of an argument; its float tensors join `leaves`, where given."""
    match value:
        case Tensor():
            copy = value.to(
                torch.float32 if narrow and value.dtype == torch.float64 else value.dtype, copy=True
            )
            if leaves is not None and copy.is_floating_point():
                leaves[path] = copy.requires_grad_()
            return copy
        case Sparse():
            return Sparse(
                value.shape, value.indices, prepare(value.values, f"{path}.values", narrow, leaves)
            )
        case list():
            return [prepare(item, f"{path}.{i}", narrow, leaves) for i, item in enumerate(value)]
    return value


def plain(result: Any) -> Tensor:
    return result.dense if isinstance(result, SparseResult) else result


def takes_gradient(op: str, name: str, args: Args) -> bool:
    if (
        "no_grad" in args
        or op in ("optimize", "accumulate", "floor_divide")
        or name in (*RUNNING_STATISTICS, "attn_mask")
    ):
        return False
    return name == "input" or OPS[op].family != "loss"


def rows_looked_up(args: Args) -> int:
    padding = args.get("padding_idx")
    return len(
        set(args["input"].flatten().tolist())
        - {None if padding is None else padding % len(args["weight"])}
    )


def evaluate(op: str, args: Args, narrow: bool) -> Case:
    leaves: dict[str, Tensor] = {}
    given = {
        name: prepare(value, name, narrow, leaves if takes_gradient(op, name, args) else None)
        for name, value in args.items()
        if name != "no_grad"
    }
    result = OPS[op].call(**given)
    outputs = list(result) if isinstance(result, tuple | list) else [result]
    found: Case = {"out": outputs}
    written = [name for name in RUNNING_STATISTICS if name in args] + ["weight"] * (
        "max_norm" in args
    )
    if written:
        found["after"] = {name: given[name] for name in written}
    live = [plain(out) for out in outputs if plain(out).requires_grad]
    if live:
        draws = torch.Generator().manual_seed(zlib.crc32(op.encode()))
        cotangents = [
            (torch.randint(1, 17, out.shape, generator=draws) / 4 - 2.125).to(out.dtype)
            for out in live
        ]
        grads = torch.autograd.grad(live, list(leaves.values()), cotangents, materialize_grads=True)
        found |= {"cotangents": cotangents, "grads": dict(zip(leaves, grads, strict=True))}
        if args.get("sparse") and "weight" in leaves:
            found["grads"]["weight"] = SparseResult(
                found["grads"]["weight"], 1, rows_looked_up(args)
            )
    return found


def holds_in_float32(op: str, args: Args, wide: Case) -> bool:
    """Whether the reference itself, run in float32, stays well inside the float32 tolerance."""

    def tensors(case: Case) -> list[Tensor]:
        return [plain(t).double() for t in (*case["out"], *case.get("grads", {}).values())]

    margin = FLOAT32_TOLERANCE / 8
    return all(
        torch.allclose(got, want, rtol=margin, atol=margin, equal_nan=True)
        for got, want in zip(tensors(evaluate(op, args, narrow=True)), tensors(wide), strict=True)
    )


def record(op: str, args: Args, error: bool = False) -> Case:
    """`args` may hold "no_grad": True, which leaves gradients out of the case."""
    case: Case = {
        "op": op,
        "args": encode({name: value for name, value in args.items() if name != "no_grad"}),
    }
    if error:
        return case | {"error": True}
    wide = evaluate(op, args, narrow=False)
    if '"float32"' in json.dumps(case) or not holds_in_float32(op, args, wide):
        case["as_written"] = True
    case.update(encode(wide))
    return case
