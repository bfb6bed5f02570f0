"""The workloads of bench/gpu-targets.tsv in PyTorch at its best, on the same data as Ember's.

It takes the commands `save NAME FILE` and `time NAME SECONDS` as the C++ programs do. NAME may end
in :compiled. Without a command, it only tries whether torch.compile works here.
"""

import argparse
import contextlib
import gc
import itertools
import struct
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch._inductor import config

from peers.data import Stream, rotating
from peers.models import Gpt2, resnet18
from peers.timing import microseconds


def compiled(function: Callable[..., Tensor], device: str) -> Callable[..., Tensor]:
    """On the CPU it only traces: compiling C++ takes minutes, and shows nothing about a GPU."""
    backend = "aot_eager" if device == "cpu" else "inductor"
    result: Callable[..., Tensor] = torch.compile(function, backend=backend, fullgraph=True)
    return result


def initialised(model: nn.Module, stream: Stream) -> nn.Module:
    """In the order and the ranges of bench/workloads/models.cpp."""
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.Embedding):
                bound = layer.weight[0].numel() ** -0.5
                for parameter in layer.parameters():
                    parameter.copy_(stream.uniform(*parameter.shape, bound=bound))
    return model


class Training:
    def __init__(self, name: str, device: str, small: bool) -> None:
        workload, *modes = name.split(":")
        stream = Stream(device)
        with torch.device(device):
            if workload == "train-gpt2":
                batch, length, classes = (2, 64, 128) if small else (16, 1024, 50304)
                sizes = (2, 32, 2) if small else (12, 768, 12)
                self.model = initialised(Gpt2(classes, length, *sizes), stream)
                self.inputs = rotating(lambda: stream.ids(batch, length, limit=classes))
                rows = batch * length
            elif workload == "train-resnet18":
                rows, side, classes, base = (8, 40, 16, 4) if small else (256, 224, 1000, 64)
                self.model = initialised(resnet18(classes, base), stream)
                drawn = [stream.uniform(rows, 3, side, side) for _ in range(2)]
                self.inputs = itertools.cycle(
                    [images.contiguous(memory_format=torch.channels_last) for images in drawn]
                )
            else:
                raise ValueError(f"there is no workload named {name}")
        self.labels = rotating(lambda: stream.ids(rows, limit=classes))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)
        self.autocast = torch.autocast(device, torch.bfloat16, enabled="mixed" in modes)
        self.forward = compiled(self.loss, device) if "compiled" in modes else self.loss
        self.on_gpu = device == "cuda"

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.model(inputs), labels)

    def step(self) -> Tensor:
        self.optimizer.zero_grad()
        with self.autocast:
            loss = self.forward(next(self.inputs), next(self.labels))
        loss.backward()
        self.optimizer.step()
        if self.on_gpu:  # as the C++ programs do after any step of a millisecond or more
            torch.cuda.synchronize()
        return loss

    def results(self) -> bytes:
        """Of two steps, the loss and each gradient's norm, in the C++ programs' format."""
        results = []
        for _ in range(2):
            results.append([self.step().item()])
            results.append([parameter.grad.norm().item() for parameter in self.model.parameters()])
        return b"".join(
            struct.pack(f"=q{len(floats)}f", len(floats), *floats) for floats in results
        )


def perform(command: str, name: str, argument: str, device: str, small: bool) -> str:
    """Returns what to print."""
    training = Training(name, device, small)
    if command == "save":
        Path(argument).write_bytes(training.results())
        return ""
    training.step()  # compiles, and lets cuDNN try its algorithms
    return f"{microseconds(training.step, float(argument))}\n"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m peers.full_size", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--small", action="store_true", help="take the sizes of a rehearsal")
    parser.add_argument("words", nargs="*", metavar="COMMAND NAME ARGUMENT")
    arguments = parser.parse_args()
    device, words = arguments.device, arguments.words
    if len(words) % 3 != 0 or not set(words[::3]) <= {"save", "time"}:
        parser.error("expected the commands `save NAME FILE` and `time NAME SECONDS`")
    if not words:
        compiled(lambda x: x.sin() + 1, device)(torch.ones(8, device=device))

    torch.backends.cudnn.benchmark = True
    # Compiled kernels are kept between runs, but not their tuning: the GPU may have been busy.
    config.autotune_local_cache = False
    status = 0
    for command, name, argument in zip(words[::3], words[1::3], words[2::3], strict=True):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                answer = perform(command, name, argument, device, arguments.small)
        except Exception:
            traceback.print_exc()
            answer, status = "nan\n" if command == "time" else "", 1
        print(answer, end="", flush=True)
        torch.compiler.reset()  # or the second model would be compiled for changing shapes
        gc.collect()
        torch.cuda.empty_cache()
    return status


if __name__ == "__main__":
    sys.exit(main())
