"""PyTorch, eager or under torch.compile, in float32, with bfloat16 weights, or under autocast."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from peers import Step
from peers.data import rotating, uniform
from peers.models import INFERENCE, TRAINING


@dataclass
class Mode:
    compiled: bool
    precision: str

    def stored(self, value: Any) -> Any:
        """A module or a tensor, with its floats in the dtype of the weights."""
        is_integer = torch.is_tensor(value) and not value.is_floating_point()
        return value.bfloat16() if self.precision == "bf16" and not is_integer else value

    def forward(self, function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        function = torch.compile(function) if self.compiled else function
        return torch.autocast("cpu")(function) if self.precision == "mixed" else function


def training(name: str, mode: Mode) -> Step:
    task = TRAINING[name]
    model = mode.stored(task.model())
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    with torch.no_grad():
        rows, classes = model(mode.stored(task.inputs())).shape
    batches = rotating(lambda: (mode.stored(task.inputs()), torch.randint(classes, (rows,))))
    loss = mode.forward(lambda x, labels: torch.nn.functional.cross_entropy(model(x), labels))

    def step() -> None:
        optimizer.zero_grad()
        loss(*next(batches)).backward()
        optimizer.step()

    return step


def inference(name: str, mode: Mode) -> Step:
    if mode.compiled:
        from torch._inductor import config

        config.freezing = True  # weights become constants, which it folds and packs
    task = INFERENCE[name]
    model = mode.stored(task.model().eval())
    forward = mode.forward(lambda x: model(x))
    inputs = mode.stored(task.inputs())
    torch.set_grad_enabled(False)
    return lambda: forward(inputs)


def square_product(_name: str, mode: Mode) -> Step:
    a, b = (mode.stored(uniform(1024, 1024)) for _ in range(2))
    multiply = mode.forward(torch.matmul)
    return lambda: multiply(a, b)


WORKLOADS: dict[str, Callable[[str, Mode], Step]] = {
    **dict.fromkeys(TRAINING, training),
    **dict.fromkeys(INFERENCE, inference),
    "matmul-1024": square_product,
}


def prepare(name: str, compiled: bool = False, precision: str = "float32") -> Step:
    return WORKLOADS[name](name, Mode(compiled, precision))
