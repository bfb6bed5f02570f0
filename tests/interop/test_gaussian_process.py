"""The Gaussian process example against the same fit in PyTorch, on the example's own data."""

import math
import subprocess
from typing import Any

import torch
from bridge import BUILD, TestInFolder
from safetensors.torch import load_file


class Process:
    def __init__(self) -> None:
        shapes = {"log_lengths": (2,), "log_signal": (), "log_noise": ()}
        self.parameters = {
            name: torch.zeros(shape, dtype=torch.float64, requires_grad=True)
            for name, shape in shapes.items()
        }

    def covariance(self, a: Any, b: Any) -> Any:
        lengths = self.parameters["log_lengths"].exp()
        distances = torch.cdist(a / lengths, b / lengths)
        return (2 * self.parameters["log_signal"] - distances.square() / 2).exp()

    def observed_covariance(self, x: Any) -> Any:
        variance = (2 * self.parameters["log_noise"]).exp() + 1e-6
        return self.covariance(x, x) + variance * torch.eye(len(x), dtype=x.dtype)

    def fit(self, x: Any, y: Any) -> list[float]:
        """Returns the loss at each evaluation."""
        optimizer = torch.optim.LBFGS(
            self.parameters.values(), max_iter=100, line_search_fn="strong_wolfe"
        )
        losses = []

        def closure() -> Any:
            optimizer.zero_grad()
            covariance = self.observed_covariance(x)
            fit = y @ torch.linalg.solve(covariance, y) + torch.logdet(covariance)
            loss = (fit / len(y) + math.log(2 * math.pi)) / 2
            loss.backward()
            losses.append(loss.item())
            return loss

        optimizer.step(closure)
        return losses

    def predict(self, x: Any, y: Any, queries: Any) -> tuple[Any, Any]:
        shared = self.covariance(x, queries)
        weights = torch.linalg.solve(self.observed_covariance(x), shared)
        variance = (2 * self.parameters["log_signal"]).exp() - (weights * shared).sum(0)
        return y @ weights, variance.sqrt()


class GaussianProcess(TestInFolder):
    def test_every_evaluation_and_the_posterior(self) -> None:
        for seed in range(3):
            path = self.folder / f"{seed}.safetensors"
            program = BUILD / "examples/gaussian_process"
            command = [str(program), "--seed", str(seed), "--save", str(path)]
            lines = subprocess.check_output(command, text=True).splitlines()
            losses = [float(line.split()[-1]) for line in lines if line.startswith("evaluation")]
            ours = load_file(path)
            x, y = ours["x"], ours["y"].squeeze(1)

            process = Process()
            torch.testing.assert_close(losses, process.fit(x, y), rtol=1e-6, atol=1e-7)
            for name, value in process.parameters.items():
                torch.testing.assert_close(ours[f"process.{name}"], value, rtol=0, atol=1e-6)
            posterior = process.predict(x, y, ours["queries"])
            torch.testing.assert_close((ours["mean"], ours["stddev"]), posterior, rtol=0, atol=1e-6)
            self.assertAlmostEqual(ours["process.log_noise"].exp().item(), 0.1, delta=0.02)
