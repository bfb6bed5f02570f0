"""JAX, with each whole step under jax.jit."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from peers import Step

Tree = Any
"""Arrays, nested in tuples, lists and dicts."""

KEYS = map(jax.random.key, itertools.count())


def uniform(*shape: int) -> jax.Array:
    return jax.random.uniform(next(KEYS), shape, minval=-1, maxval=1)


def ids(limit: int, *shape: int) -> jax.Array:
    return jax.random.randint(next(KEYS), shape, 0, limit)


def new_linear(inputs: int, outputs: int) -> Tree:
    return uniform(inputs, outputs) / inputs**0.5, uniform(outputs) / inputs**0.5


def linear(layer: Tree, x: jax.Array) -> jax.Array:
    return x @ layer[0] + layer[1]


def new_norm(width: int) -> Tree:
    return jnp.ones(width), jnp.zeros(width)


def norm(layer: Tree, x: jax.Array) -> jax.Array:
    return jax.nn.standardize(x) * layer[0] + layer[1]


def training(
    model: Callable[[Tree, jax.Array], jax.Array], weights: Tree, draw: Callable[[], Tree]
) -> Step:
    """A step of Adam on the cross entropy. `draw` gives a batch's inputs and labels."""
    adam = optax.adam(1e-3)

    def loss(weights: Tree, inputs: jax.Array, labels: jax.Array) -> jax.Array:
        logits = model(weights, inputs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def advance(state: Tree, batch: Tree) -> Tree:
        weights, moments = state
        change, moments = adam.update(jax.grad(loss)(weights, *batch), moments)
        return optax.apply_updates(weights, change), moments

    compiled = jax.jit(advance, donate_argnums=0)
    batches = itertools.cycle([draw() for _ in range(16)])
    state = weights, adam.init(weights)

    def step() -> None:
        nonlocal state
        state = jax.block_until_ready(compiled(state, next(batches)))

    return step


def tiny_chain() -> Step:
    def total(w: jax.Array, x: jax.Array, b: jax.Array) -> jax.Array:
        for _ in range(100):
            x = jnp.tanh(x * w + b)
        return x.sum()

    gradient = jax.jit(jax.grad(total))
    arguments = [uniform(16) for _ in range(3)]
    return lambda: gradient(*arguments).block_until_ready()


def gpt_step() -> Step:
    vocabulary, width, heads, batch, length = 256, 128, 4, 16, 128

    def new_block() -> Tree:
        attention = new_norm(width), new_linear(width, 3 * width), new_linear(width, width)
        return (
            *attention,
            new_norm(width),
            new_linear(width, 4 * width),
            new_linear(4 * width, width),
        )

    def model(weights: Tree, tokens: jax.Array) -> jax.Array:
        x = weights["tokens"][tokens] + weights["positions"]
        for first_norm, project, mix, second_norm, widen, narrow in weights["blocks"]:
            parts = linear(project, norm(first_norm, x)).reshape(batch, length, 3 * heads, -1)
            attended = jax.nn.dot_product_attention(*jnp.split(parts, 3, 2), is_causal=True)
            x += linear(mix, attended.reshape(x.shape))
            x += linear(narrow, jax.nn.gelu(linear(widen, norm(second_norm, x)), approximate=False))
        return linear(weights["head"], norm(weights["norm"], x))

    weights = {
        "tokens": uniform(vocabulary, width),
        "positions": uniform(length, width),
        "blocks": [new_block() for _ in range(4)],
        "norm": new_norm(width),
        "head": new_linear(width, vocabulary),
    }
    return training(model, weights, lambda: [ids(vocabulary, batch, length) for _ in range(2)])


WORKLOADS = {"tiny-chain": tiny_chain, "step-gpt": gpt_step}


def prepare(name: str) -> Step:
    return WORKLOADS[name]()
