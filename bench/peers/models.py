"""The models of bench/workloads/, as PyTorch modules."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from peers.data import images, uniform


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, *body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        self.shortcut = nn.Identity() if shortcut is None else shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class SelfAttention(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.project = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in self.project(x).chunk(3, -1)
        ]
        attended = nn.functional.scaled_dot_product_attention(*parts, is_causal=self.causal)
        return self.mix(attended.transpose(1, 2).flatten(2))


def transformer(blocks: int, width: int, heads: int, causal: bool, gelu: str = "none") -> nn.Module:
    layers = []
    for _ in range(blocks):
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        layers += [
            Residual(nn.LayerNorm(width), SelfAttention(width, heads, causal)),
            Residual(nn.LayerNorm(width), widen, nn.GELU(gelu), narrow),
        ]
    return nn.Sequential(*layers)


class Gpt(nn.Module):  # type: ignore[misc]
    VOCABULARY = 256
    LENGTH = 128

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(self.VOCABULARY, width)
        self.positions = nn.Parameter(uniform(self.LENGTH, width))
        self.blocks = transformer(4, width, heads, causal=True)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, self.VOCABULARY))

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.blocks(self.tokens(ids) + self.positions)).flatten(0, 1)


class Gpt2(nn.Module):  # type: ignore[misc]
    def __init__(self, vocabulary: int, length: int, blocks: int, width: int, heads: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(length, width)
        self.blocks = transformer(blocks, width, heads, causal=True, gelu="tanh")
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.norm(self.blocks(self.tokens(ids) + self.positions.weight))
        return nn.functional.linear(x, self.tokens.weight).flatten(0, 1)


class Lstm(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, units: int, classes: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, units, batch_first=True)
        self.head = nn.Linear(units, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0][:, -1])


def normalized_conv(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def classifier(layers: list[nn.Module], channels: int, classes: int) -> nn.Module:
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]
    return nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)


def resnet18(classes: int = 1000, base: int = 64) -> nn.Module:
    channels = base
    layers = [normalized_conv(3, channels, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for times in (1, 1, 2, 2, 4, 4, 8, 8):
        outputs = times * base
        stride = outputs // channels
        block = Residual(
            normalized_conv(channels, outputs, 3, stride),
            nn.ReLU(inplace=True),
            normalized_conv(outputs, outputs, 3),
            shortcut=normalized_conv(channels, outputs, 1, stride) if stride > 1 else None,
        )
        layers += [block, nn.ReLU(inplace=True)]
        channels = outputs
    return classifier(layers, channels, classes)


def inverted_residual(inputs: int, expansion: int, outputs: int, stride: int) -> nn.Module:
    wide = inputs * expansion
    body = [normalized_conv(inputs, wide, 1), nn.ReLU6(inplace=True)] if expansion > 1 else []
    body += [
        normalized_conv(wide, wide, 3, stride, groups=wide),
        nn.ReLU6(inplace=True),
        normalized_conv(wide, outputs, 1),
    ]
    return Residual(*body) if inputs == outputs else nn.Sequential(*body)


# Expansion, channels, blocks, and the first block's stride.
MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def mobilenet_v2() -> nn.Module:
    channels = 32
    layers = [normalized_conv(3, channels, 3, 2), nn.ReLU6(inplace=True)]
    for expansion, outputs, blocks, stride in MOBILENET_STAGES:
        for block in range(blocks):
            layers.append(inverted_residual(channels, expansion, outputs, 1 if block else stride))
            channels = outputs
    layers += [normalized_conv(channels, 1280, 1), nn.ReLU6(inplace=True)]
    return classifier(layers, 1280, 1000)


@dataclass
class Task:
    model: Callable[[], nn.Module]
    inputs: Callable[[], Tensor]


def tokens(batch: int) -> Tensor:
    return torch.randint(Gpt.VOCABULARY, (batch, Gpt.LENGTH))


TRAINING = {
    "step-gpt": Task(lambda: Gpt(128, 4), lambda: tokens(16)),
    "step-gpt-wide": Task(lambda: Gpt(512, 8), lambda: tokens(8)),
    "step-lstm": Task(lambda: Lstm(128, 256, 10), lambda: uniform(32, 64, 128)),
    "step-resnet18": Task(lambda: resnet18(10), lambda: images(32, 3, 64, 64)),
}

INFERENCE = {
    "infer-encoder": Task(
        lambda: transformer(6, 384, 12, causal=False), lambda: uniform(8, 128, 384)
    ),
    "infer-resnet18": Task(resnet18, lambda: images(1, 3, 224, 224)),
    "infer-mobilenetv2": Task(mobilenet_v2, lambda: images(1, 3, 224, 224)),
}
