"""Under Autocast, Ember is as close to float64 as PyTorch is. autocast.cpp holds each twin."""

import copy
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from bridge import TestInFolder, call
from torch import nn
from torch.nn import functional

# Each error is a sample of rounding noise, so one of few elements scatters more than all together.
EACH, TOGETHER = 1.5, 1.1

Tensors = dict[str, Any]
Forward = Callable[[Any, Tensors], Any]


def run(model: Any, forward: Forward, inputs: Tensors, upstream: Any, mixed: bool) -> Tensors:
    """The output and all gradients, under autocast or in float64."""
    dtype = torch.float32 if mixed else torch.float64
    model = copy.deepcopy(model).to(dtype)
    leaves = {
        name: x.detach().to(dtype).requires_grad_()
        for name, x in inputs.items()
        if x.is_floating_point()
    }
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        output = forward(model, inputs | leaves)
    output.backward(upstream.to(output.dtype))
    leaves |= dict(model.named_parameters())
    return {"output": output.detach()} | {name: x.grad.to_dense() for name, x in leaves.items()}


def error(actual: Any, exact: Any) -> float:
    return float((torch.as_tensor(actual).double() - exact).norm() / exact.norm())


class Autocast(TestInFolder):
    def setUp(self) -> None:
        super().setUp()
        torch.manual_seed(0)

    def check(self, name: str, model: Any, forward: Forward, inputs: Tensors) -> None:
        upstream = torch.randn_like(forward(copy.deepcopy(model), inputs))
        np.savez(self.folder / "weights.npz", **model.state_dict())
        np.savez(self.folder / "inputs.npz", upstream=upstream, **inputs)
        call("run_mixed", name, self.folder)

        results = dict(np.load(self.folder / "results.npz"))
        exact = run(model, forward, inputs, upstream, mixed=False)
        peer = run(model, forward, inputs, upstream, mixed=True)
        self.assertEqual(results.keys(), exact.keys())
        ours = {key: error(results[key], exact[key]) for key in exact}
        theirs = {key: error(peer[key], exact[key]) for key in exact}
        our_mean, their_mean = (sum(each.values()) / len(each) for each in (ours, theirs))
        worst = max(ours[key] / theirs[key] for key in exact)
        print(
            f"\n{name}: off by {our_mean:.2e}, PyTorch by {their_mean:.2e}; at worst {worst:.2f}x"
        )
        for key in exact:
            with self.subTest(key):
                self.assertEqual(results[key].dtype, np.float32)
                self.assertLessEqual(ours[key], EACH * theirs[key])
        self.assertLessEqual(our_mean, TOGETHER * their_mean)
        self.assertGreater(our_mean, 1e-4, "it did not run in bfloat16")

    def check_function(self, name: str, function: Callable[..., Any], **inputs: Any) -> None:
        self.check(name, nn.Module(), lambda _, given: function(**given), inputs)

    def test_products(self) -> None:
        self.check_function(
            "products",
            lambda x, weight, bias, right: functional.linear(x, weight, bias) @ right,
            x=torch.randn(4, 50, 700),
            weight=torch.randn(90, 700),
            bias=torch.randn(90),
            right=torch.randn(4, 90, 33),
        )

    def test_attention(self) -> None:
        self.check_function(
            "attention",
            lambda query, key, value, mask: functional.scaled_dot_product_attention(
                query, key, value, mask, enable_gqa=True
            ),
            query=torch.randn(2, 4, 70, 32),
            key=torch.randn(2, 2, 300, 32),
            value=torch.randn(2, 2, 300, 32),
            mask=torch.randn(70, 300),
        )

    def test_losses_and_reductions(self) -> None:
        def losses(x: Any, weight: Any, target: Any, labels: Any) -> Any:
            logits, shares = functional.linear(x, weight), target.sigmoid()
            binary = functional.binary_cross_entropy_with_logits(logits, shares, reduction="none")
            each = [
                functional.cross_entropy(logits, labels, reduction="none"),
                binary.mean(1),
                functional.mse_loss(logits, shares, reduction="none").mean(1),
                *(logits.log_softmax(1).mean(1), logits.logsumexp(1), logits.var(1)),
            ]
            return torch.stack(each)

        self.check_function(
            "losses",
            losses,
            x=torch.randn(128, 64),
            weight=torch.randn(500, 64) / 4,
            target=torch.randn(128, 500),
            labels=torch.randint(500, (128,)),
        )

    def test_convolutions_and_norms(self) -> None:
        model = nn.Sequential(
            *(nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.SiLU()),
            *(nn.Conv2d(32, 32, 3, stride=2, groups=32), nn.GroupNorm(4, 32), nn.GELU()),
            *(nn.Conv2d(32, 64, 1), nn.AvgPool2d(2), nn.ConvTranspose2d(64, 32, 3, stride=2)),
        )
        inputs = {"x": torch.randn(8, 16, 21, 21)}
        self.check("convolutions", model, lambda model, given: model(given["x"]), inputs)

    def test_transformer_with_shared_weights(self) -> None:
        def twice(layer: Any, given: Tensors) -> Any:
            x = given["x"]
            mask = nn.Transformer.generate_square_subsequent_mask(40, dtype=x.dtype)
            return layer(layer(x, mask, is_causal=True), mask, is_causal=True)

        layer = nn.TransformerEncoderLayer(64, 4, 128, 0, "gelu", batch_first=True, norm_first=True)
        self.check("transformer", layer, twice, {"x": torch.randn(4, 40, 64)})

    def test_recurrent_layers(self) -> None:
        # oneDNN has no bfloat16 LSTM for a processor without AVX-512.
        self.enterContext(torch.backends.mkldnn.flags(enabled=False))
        for name, kind in {"lstm": nn.LSTM, "gru": nn.GRU}.items():
            inputs = {"x": torch.randn(60, 8, 32)}
            self.check(name, kind(32, 64, 2), lambda layer, given: layer(given["x"])[0], inputs)

    def test_sparse_bags(self) -> None:
        words = nn.EmbeddingBag(200, 64, sparse=True)
        model = nn.Sequential(OrderedDict(words=words, head=nn.Linear(64, 64)))
        inputs = {"ids": torch.randint(200, (64, 5))}
        self.check("bags", model, lambda model, given: model(given["ids"]), inputs)
