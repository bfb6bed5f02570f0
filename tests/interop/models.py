"""What the tests of the published models share."""

import os
import subprocess
import sys
import types
from pathlib import Path
from typing import Any

import torch
from bridge import BUILD, TestInFolder
from safetensors.torch import load_file, save_file

# timm needs none of torchvision's compiled operators, and PyPI's build of them does not load beside
# a PyTorch without CUDA. This module would insist on them.
sys.modules["torchvision._meta_registrations"] = types.ModuleType("left out")

MODELS = Path(os.environ["EMBER_MODELS"])
Tensors = dict[str, Any]


def as_tensor(text: str | Path) -> Any:
    return torch.tensor(list(str(text).encode()), dtype=torch.uint8)


def report(line: str) -> None:
    print(f"\n{line}", end=" ", file=sys.stderr)


class ModelTest(TestInFolder):
    def run_model(self, command: str, model: Path, inputs: Tensors, **variables: str) -> Tensors:
        """Calls run_model.cpp."""
        given, taken = self.folder / "input", self.folder / "output"
        save_file(inputs, given)
        program = BUILD / "tests/interop/run_model"
        subprocess.run(
            [program, command, model, given, taken], check=True, env=os.environ | variables
        )
        return {name: tensor.clone() for name, tensor in load_file(taken).items()}

    def example(self, name: str, *arguments: str | Path, status: int = 0, typed: str = "") -> str:
        """What an example prints, run in the test's folder with `typed` as its input."""
        command = [BUILD / "examples" / name, *arguments]
        done = subprocess.run(
            command, check=False, input=typed, capture_output=True, text=True, cwd=self.folder
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr + done.stdout

    def check_against(
        self, name: str, ours: Tensors, logits: Any, parameters: Tensors, each: float
    ) -> None:
        """Logits within 1e-3, the gradient within 1e-3 of its norm, and each part within `each`."""
        self.assertEqual(ours["logits"].shape, logits.shape)
        difference = (ours["logits"] - logits).abs().max().item()
        errors = torch.stack([(ours[key] - p.grad).norm() for key, p in parameters.items()])
        norms = torch.stack([p.grad.norm() for p in parameters.values()])
        whole, worst = (errors.norm() / norms.norm()).item(), (errors / norms).max().item()
        report(
            f"{name} in {logits.dtype}: logits {difference:.1e}, gradient {whole:.1e}, {worst=:.1e}"
        )
        self.assertLess(difference, 1e-3)
        self.assertLess(whole, 1e-3)
        self.assertLess(worst, each)
