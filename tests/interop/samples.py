"""Tensors of every kind, and what the bridge is expected to make of them."""

from typing import Any

import torch

OWN_DTYPES = [torch.bool, torch.uint8, torch.int32, torch.int64]
OWN_DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]

# What the integers that Ember lacks load as.
WIDENED = {torch.int8: torch.int32, torch.int16: torch.int32, torch.uint16: torch.int32}
WIDENED |= {torch.uint32: torch.int64, torch.uint64: torch.int64}

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]
FLOAT8 += [torch.float8_e8m0fnu]

CHANGES = ["same", "float64", "transposed", "stepped"]


def tensors(dtypes: list[Any]) -> dict[str, Any]:
    found = {}
    for dtype in dtypes:
        values = torch.arange(24) * 4.25 - (34 if dtype.is_signed else 0)
        found[f"{dtype} größe"] = values.reshape(2, 3, 4).to(dtype)
        found[f"{dtype} 0-d"] = values[3].to(dtype).clone()
        found[f"{dtype} empty"] = torch.zeros(2, 0, 3, dtype=dtype)
    return found


def changed(tensor: Any, how: str) -> Any:
    tensor = tensor.to(WIDENED.get(tensor.dtype, tensor.dtype))
    if how == "float64":
        return tensor.double()
    if how == "transposed" and tensor.dim() > 1:
        return tensor.transpose(0, -1)
    if how == "stepped" and tensor.dim() > 0:
        return tensor[..., 1::2]
    return tensor


def assert_equal(got: Any, expected: Any) -> None:
    """Also compares keys, shapes and dtypes."""
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
