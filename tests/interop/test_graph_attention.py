"""The graph-attention example against PyTorch, from the same graph and initial weights.

PyTorch gets dense masks, so that the two share no sparse algorithm.
"""

import math
import re
import subprocess
from typing import Any

import numpy as np
import torch
from bridge import BUILD, TestInFolder
from torch.nn import functional

NODES, STEPS, COMMUNITIES = 600, 31, 4


def train_in_pytorch(start: dict[str, Any]) -> tuple[list[float], float]:
    """The loss of each step, and the accuracy on the nodes without labels."""
    edges, features = start.pop("edges"), start.pop("features")
    weights = {key: weight.requires_grad_() for key, weight in start.items()}
    graph = torch.zeros(NODES, NODES).index_put(tuple(edges), torch.ones(()))
    labels = torch.arange(NODES) % COMMUNITIES

    def attend(layer: str, links: Any, x: Any) -> Any:
        query, key, value = (
            functional.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))
            for name in (f"{layer}.query", f"{layer}.key", f"{layer}.value")
        )
        scores = query @ key.T / math.sqrt(key.size(1))
        return scores.masked_fill(links == 0, -math.inf).softmax(1) @ value

    def logits() -> Any:
        return attend("far", graph @ graph, functional.elu(attend("near", graph, features)))

    optimizer = torch.optim.Adam(weights.values(), lr=0.01)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = functional.cross_entropy(logits()[: NODES // 4], labels[: NODES // 4])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, float((logits().argmax(1) == labels)[NODES // 4 :].float().mean())


class GraphAttention(TestInFolder):
    def test_losses_and_accuracy(self) -> None:
        path = self.folder / "start.npz"
        options = ["--nodes", str(NODES), "--steps", str(STEPS), "--save-start", str(path)]
        printed = subprocess.check_output([BUILD / "examples/graph_attention", *options], text=True)
        with np.load(path) as saved:
            losses, accuracy = train_in_pytorch({key: torch.tensor(saved[key]) for key in saved})

        ours = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
        torch.testing.assert_close(ours, losses[::5], rtol=1e-3, atol=1e-5)
        self.assertGreater(accuracy, 0.7)
        self.assertAlmostEqual(float(printed.split()[-1]), accuracy, delta=0.005)
