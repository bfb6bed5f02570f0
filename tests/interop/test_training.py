"""From PyTorch's weights, Ember follows its float64 loss. training.cpp holds each model's twin."""

from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.torch
import torch
from bridge import TestInFolder, call
from torch import nn, optim
from torch.nn.functional import cross_entropy
from torch.optim import lr_scheduler

STEPS = 50
TOLERANCE = 1e-8
BATCHES, SAMPLES = 4, 8

Batch = dict[str, Any]


def labels() -> Any:
    return torch.randint(4, (BATCHES, SAMPLES))


class Training(TestInFolder):
    def setUp(self) -> None:
        super().setUp()
        torch.manual_seed(0)
        torch.set_default_dtype(torch.float64)
        self.addCleanup(torch.set_default_dtype, torch.float32)

    def check_follows(
        self,
        name: str,
        model: Any,
        batches: Batch,
        loss_of: Callable[[Batch], Any],
        steppers: list[Any],
        max_norm: float | None = None,
    ) -> None:
        safetensors.torch.save_model(model, str(self.folder / "start.safetensors"))
        np.savez(self.folder / "batches.npz", **{key: x.numpy() for key, x in batches.items()})
        call("train_model", name, self.folder)

        losses = []
        for step in range(STEPS):
            model.zero_grad()
            loss = loss_of({key: x[step % BATCHES] for key, x in batches.items()})
            loss.backward()
            if max_norm is not None:
                nn.utils.clip_grad_norm_(model.parameters(), max_norm)
            for stepper in steppers:
                stepper.step()
            losses.append(loss.item())

        gap = np.abs(np.load(self.folder / "losses.npy") - losses).max()
        print(f"\n{name}: the loss goes from {losses[0]:.3f} to {losses[-1]:.3f}, within {gap:.1e}")
        self.assertLess(losses[-1], losses[0] / 2)
        self.assertLessEqual(gap, TOLERANCE)
        trained = safetensors.torch.load_file(self.folder / "trained.safetensors")
        torch.testing.assert_close(trained, dict(model.state_dict()), rtol=0, atol=TOLERANCE)
        model.load_state_dict(trained)

    def check_classifier(self, name: str, model: Any, x: Any, steppers: list[Any]) -> None:
        def loss_of(batch: Batch) -> Any:
            return cross_entropy(model(batch["x"]), batch["y"])

        self.check_follows(name, model, {"x": x, "y": labels()}, loss_of, steppers)

    def test_mlp(self) -> None:
        model = nn.Sequential(
            nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 4)
        )
        groups = [
            {"params": model[0].parameters()},
            {"params": model[2].parameters(), "weight_decay": 0},
            {"params": model[4].parameters(), "lr": 0.2},
        ]
        optimizer = optim.SGD(groups, lr=0.1, momentum=0.9, weight_decay=0.01, nesterov=True)
        schedule = lr_scheduler.StepLR(optimizer, 20, gamma=0.5)
        x = torch.randn(BATCHES, SAMPLES, 10)
        self.check_classifier("mlp", model, x, [optimizer, schedule])

    def test_cnn_with_batch_norm(self) -> None:
        model = nn.Sequential(
            *(nn.Conv2d(2, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 4)),
        )
        optimizer = optim.SGD(model.parameters())
        schedule = lr_scheduler.OneCycleLR(optimizer, 0.05, STEPS)
        x = torch.randn(BATCHES, SAMPLES, 2, 8, 8)
        self.check_classifier("cnn", model, x, [optimizer, schedule])

    def test_lstm(self) -> None:
        lstm = nn.LSTM(6, 8, num_layers=2, batch_first=True, bidirectional=True)
        model = nn.ModuleDict(
            {"words": nn.Embedding(20, 6), "lstm": lstm, "head": nn.Linear(16, 4)}
        )

        def loss_of(batch: Batch) -> Any:
            packed = nn.utils.rnn.pack_padded_sequence(
                model.words(batch["ids"]), batch["lengths"], batch_first=True, enforce_sorted=False
            )
            packed, (h_n, c_n) = lstm(packed)
            output, _ = nn.utils.rnn.pad_packed_sequence(packed, batch_first=True, total_length=7)
            features = output.mean(1) + torch.cat([h_n[-2], c_n[-1]], 1)
            return cross_entropy(model.head(features), batch["y"])

        batches = {
            "ids": torch.randint(20, (BATCHES, SAMPLES, 7)),
            "lengths": torch.randint(1, 8, (BATCHES, SAMPLES)),
            "y": labels(),
        }
        optimizer = optim.Adam(model.parameters(), lr=0.03)
        schedule = lr_scheduler.ExponentialLR(optimizer, 0.99)
        self.check_follows("lstm", model, batches, loss_of, [optimizer, schedule], max_norm=0.5)

    def test_transformer_with_tied_weights(self) -> None:
        layers = nn.ModuleList(
            nn.TransformerEncoderLayer(16, 4, 24, 0, "gelu", batch_first=True, norm_first=first)
            for first in (True, False)
        )
        words, places, head = nn.Embedding(20, 16), nn.Embedding(7, 16), nn.Linear(16, 20)
        head.weight = words.weight
        model = nn.ModuleDict({"words": words, "places": places, "layers": layers, "head": head})
        mask = nn.Transformer.generate_square_subsequent_mask(7)

        def loss_of(batch: Batch) -> Any:
            x = words(batch["ids"][:, :-1]) + places.weight
            for layer in layers:
                x = layer(x, mask)
            return cross_entropy(head(x).flatten(0, 1), batch["ids"][:, 1:].flatten())

        groups = [
            {"params": [p for p in model.parameters() if p.dim() > 1]},
            {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0},
        ]
        optimizer = optim.AdamW(groups, lr=0.02, betas=(0.9, 0.95), weight_decay=0.1)
        warm_up = lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=10)
        decay = lr_scheduler.CosineAnnealingLR(optimizer, 40)
        schedule = lr_scheduler.SequentialLR(optimizer, [warm_up, decay], [10])
        batches = {"ids": torch.randint(20, (BATCHES, SAMPLES, 8))}
        self.check_follows("transformer", model, batches, loss_of, [optimizer, schedule])

    def test_sparse_bags(self) -> None:
        words, head = nn.EmbeddingBag(200, 8, sparse=True), nn.Linear(8, 4)
        model = nn.ModuleDict({"words": words, "head": head})

        def loss_of(batch: Batch) -> Any:
            return cross_entropy(head(words(batch["ids"], batch["offsets"])), batch["y"])

        batches = {
            "ids": torch.randint(200, (BATCHES, 40)),
            "offsets": torch.tensor([0, 1, 6, 6, 15, 20, 22, 31]).repeat(BATCHES, 1),
            "y": labels(),
        }
        sparse = optim.SparseAdam(words.parameters(), lr=0.05)
        dense = optim.Adagrad(head.parameters(), lr=0.1)
        self.check_follows("bags", model, batches, loss_of, [sparse, dense])
