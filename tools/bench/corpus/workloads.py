"""Programs that are no transformer's training step. They show whether the planner generalises."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec as P

from . import spellings
from .architectures import gradients
from .programs import Arg, Program, cross_entropy, specs


def recommender(ranks: int, batch: int, rows: int, width: int) -> Program:
    """As in DLRM: tables sharded by rows, their pairwise products, and a data-parallel MLP."""
    tables, dense, hidden = 4, 16, 256

    def loss(weights: Any, features: Array, ids: Array, clicked: Array) -> Array:
        bags = [table[ids[:, i]].sum(1) for i, table in enumerate(weights["tables"])]
        vectors = jnp.stack([jax.nn.relu(features @ weights["bottom"]), *bags], 1)
        pairs = jnp.einsum("bid,bjd->bij", vectors, vectors).reshape(batch, -1)
        return cross_entropy(jax.nn.relu(pairs @ weights["top"]) @ weights["out"], clicked)

    weights = {
        "tables": [Arg((rows, width), P("dp"))] * tables,
        "bottom": Arg((dense, width), P()),
        "top": Arg(((tables + 1) ** 2, hidden), P()),
        "out": Arg((hidden, 2), P()),
    }
    features, ids = Arg((batch, dense), P("dp")), Arg((batch, tables, 4), P("dp"), rows)
    return gradients({"dp": ranks}, loss, weights, features, ids, Arg((batch,), P("dp"), 2))


def low_rank_adapters(mesh: dict[str, int], tokens: int, width: int) -> Program:
    """LoRA: the gradients of small whole adapters beside large sharded weights that stay."""

    def loss(adapters: Any, frozen: Any, x: Array) -> Array:
        for (a, b, c, d), (up, down) in zip(adapters, frozen, strict=True):
            h = spellings.root_mean_square_norm(x)
            h = jax.nn.gelu(h @ up + h @ a @ b)
            x += h @ down + h @ c @ d
        return (x**2).mean()

    rank, hidden, layers = 8, 4 * width, 3
    shapes = (width, rank), (rank, hidden), (hidden, rank), (rank, width)
    adapters = [[Arg(shape, P()) for shape in shapes]] * layers
    frozen = [(Arg((width, hidden), P("dp", "tp")), Arg((hidden, width), P("tp", "dp")))] * layers
    return gradients(mesh, loss, adapters, frozen, Arg((tokens, width), P("dp")))


def residual_network(ranks: int, batch: int, channels: int) -> Program:
    """Convolutions with batch normalisation, and filters that are stored in shards."""

    def convolve(x: Array, filters: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(x, filters, (1, 1), "SAME", dimension_numbers=layout)
        return jnp.tanh((y - y.mean((0, 1, 2))) * jax.lax.rsqrt(y.var((0, 1, 2)) + 1e-5))

    def loss(weights: Any, images: Array, labels: Array) -> Array:
        x = convolve(images, weights["stem"])
        for filters in weights["blocks"]:
            x += convolve(x, filters)
        return cross_entropy(x.mean((1, 2)) @ weights["head"], labels)

    weights = {
        "stem": Arg((3, 3, 3, channels), P()),
        "blocks": [Arg((3, 3, channels, channels), P(None, None, None, "dp"))] * 2,
        "head": Arg((channels, 10), P("dp")),
    }
    images, labels = Arg((batch, 16, 16, 3), P("dp")), Arg((batch,), P("dp"), 10)
    return gradients({"dp": ranks}, loss, weights, images, labels)


def recurrent_network(ranks: int, batch: int, length: int, width: int) -> Program:
    """A gated cell that is scanned over time, with data parallelism."""

    def loss(weights: Any, x: Array) -> Array:
        def step(state: Array, item: Array) -> tuple[Array, Array]:
            gate, new = jnp.split(item @ weights["input"] + state @ weights["state"], 2, -1)
            state += jax.nn.sigmoid(gate) * (jnp.tanh(new) - state)
            return state, state

        states = jax.lax.scan(step, jnp.zeros((batch, width)), x)[1]
        return ((states[:-1] - x[1:]) ** 2).mean()

    weights = dict.fromkeys(("input", "state"), Arg((width, 2 * width), P()))
    return gradients({"dp": ranks}, loss, weights, Arg((length, batch, width), P(None, "dp")))


def mixer_step(mesh: dict[str, int], batch: int, patches: int, width: int) -> Program:
    """An MLP-Mixer's step with momentum. Its layers are scanned, recomputed and fully sharded."""

    @jax.checkpoint
    def layer(x: Array, weights: Any) -> tuple[Array, None]:
        x += jnp.einsum("bpw,pq->bqw", spellings.layer_norm(x), weights["mix"])
        return x + jax.nn.gelu(spellings.layer_norm(x) @ weights["up"]) @ weights["down"], None

    def step(weights: Any, momenta: Any, x: Array) -> Any:
        grads = jax.grad(lambda w: (jax.lax.scan(layer, x, w)[0] ** 2).mean())(weights)
        momenta = jax.tree.map(lambda m, g: 0.9 * m + g, momenta, grads)
        return jax.tree.map(lambda w, m: w - 0.1 * m, weights, momenta), momenta

    layers = 8
    weights = {
        "mix": Arg((layers, patches, patches), P(None, "dp")),
        "up": Arg((layers, width, 4 * width), P(None, "dp", "tp")),
        "down": Arg((layers, 4 * width, width), P(None, "tp", "dp")),
    }
    x = Arg((batch, patches, width), P("dp"))
    return Program(mesh, step, (weights, weights, x), specs((weights, weights)))


def factorization(mesh: dict[str, int], rows: int, columns: int, rank: int) -> Program:
    """Multiplicative updates of a non-negative factorisation of a matrix that lies on a grid."""

    def update(data: Array, left: Array, right: Array) -> tuple[Array, Array]:
        data, left, right = abs(data), abs(left), abs(right)
        for _ in range(2):
            right *= (left.T @ data) / (left.T @ left @ right + 1e-6)
            left *= (data @ right.T) / (left @ (right @ right.T) + 1e-6)
        return left, right

    left, right = Arg((rows, rank), P("x")), Arg((rank, columns), P(None, "y"))
    data = Arg((rows, columns), P("x", "y"))
    return Program(mesh, update, (data, left, right), (left.spec, right.spec))


WORKLOADS = {
    "recommender": recommender(4, 1024, 16384, 64),
    "low_rank_adapters": low_rank_adapters({"dp": 2, "tp": 4}, 2048, 256),
    "residual_network": residual_network(4, 32, 64),
    "recurrent_network": recurrent_network(4, 64, 16, 128),
    "mixer_step": mixer_step({"dp": 4, "tp": 2}, 16, 64, 256),
    "factorization": factorization({"x": 2, "y": 4}, 2048, 2048, 32),
}
