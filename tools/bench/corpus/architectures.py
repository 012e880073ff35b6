"""Further architectures, so that the planner is not tuned to one decoder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec as P

from . import spellings
from .hints import hint
from .programs import Arg, Program, cross_entropy, specs


def rotate(x: Array) -> Array:
    half = x.shape[-1] // 2
    angle = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-jnp.arange(half) / half)
    low, high = jnp.split(x, 2, -1)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)


@dataclass(frozen=True)
class Blocks:
    """A stack of transformer layers."""

    norm: Callable[[Array], Array]
    attention: Callable[[Array, Array, Array], Array]
    layers: int = 2
    width: int = 192
    heads: int = 12
    kv_heads: int = 12
    biases: bool = False
    rotary: bool = False
    gated: bool = False
    parallel: bool = False  # attention and the MLP read the same input
    scan: bool = False
    remat: bool = False

    def weights(self, tp: str | None, fsdp: str | None) -> Any:
        w, d, hidden = self.width, self.width // self.heads, 4 * self.width
        kv = Arg((w, self.kv_heads, d), P(fsdp, tp if self.kv_heads > 1 else None))
        layer = {
            "q": Arg((w, self.heads, d), P(fsdp, tp)),
            "k": kv,
            "v": kv,
            "o": Arg((self.heads, d, w), P(tp, None, fsdp)),
            "up": Arg((w, hidden), P(fsdp, tp)),
            "down": Arg((hidden, w), P(tp, fsdp)),
            "gain1": Arg((w,), P()),
            "gain2": Arg((w,), P()),
        }
        if self.gated:
            layer["gate"] = layer["up"]
        if self.biases:
            layer |= {f"{name}_bias": Arg((w,), P()) for name in ("o", "down", "gain1", "gain2")}
            layer["up_bias"] = Arg((hidden,), P(tp))
        if not self.scan:
            return [layer] * self.layers
        return {k: Arg((self.layers, *a.shape), P(None, *a.spec)) for k, a in layer.items()}

    def layer(self, x: Array, weights: dict[str, Array]) -> Array:
        def biased(y: Array, name: str) -> Array:
            return y + weights[f"{name}_bias"] if self.biases else y

        h = biased(self.norm(x) * weights["gain1"], "gain1")
        q, k, v = (jnp.einsum("bsw,whd->bshd", h, weights[name]) for name in "qkv")
        if self.rotary:
            q, k = rotate(q), rotate(k)
        mixed = biased(jnp.einsum("bshd,hdw->bsw", self.attention(q, k, v), weights["o"]), "o")
        h = x if self.parallel else hint(x + mixed)
        h = biased(self.norm(h) * weights["gain2"], "gain2")
        up = hint(biased(h @ weights["up"], "up"), "tp")
        up = jax.nn.silu(hint(h @ weights["gate"], "tp")) * up if self.gated else jax.nn.gelu(up)
        return hint(x + mixed + biased(up @ weights["down"], "down"))

    def __call__(self, weights: Any, x: Array) -> Array:
        # A new function, since JAX would reuse the trace of an old one, with or without hints.
        def layer(x: Array, weights: Any) -> Array:
            return self.layer(x, weights)

        step = jax.checkpoint(layer) if self.remat else layer
        if self.scan:
            return self.norm(jax.lax.scan(lambda x, w: (step(x, w), None), x, weights)[0])
        for layer_weights in weights:
            x = step(x, layer_weights)
        return self.norm(x)


def axes(mesh: dict[str, int]) -> list[str | None]:
    return [name if name in mesh else None for name in ("dp", "cp", "tp")]


def gradients(
    mesh: dict[str, int], loss: Callable[..., Array], weights: Any, *data: Any
) -> Program:
    return Program(mesh, jax.value_and_grad(loss), (weights, *data), (P(), specs(weights)))


def language_model(
    blocks: Blocks,
    criterion: Callable[[Array, Array], Array],
    mesh: dict[str, int],
    tokens: tuple[int, int],
    fsdp: bool = False,
) -> Program:
    """With rotary positions the head is a weight of its own. Otherwise it is tied."""
    dp, cp, tp = axes(mesh)
    vocab, stored = 3072, dp if fsdp else None
    weights = {
        "embed": Arg((vocab, blocks.width), P(tp, stored)),
        "blocks": blocks.weights(tp, stored),
    }
    if blocks.rotary:
        weights["head"] = Arg((blocks.width, vocab), P(stored, tp))
    else:
        weights["positions"] = Arg((tokens[1], blocks.width), P())

    def loss(weights: Any, ids: Array, targets: Array) -> Array:
        x = hint(jnp.take(weights["embed"], ids, 0))
        x = blocks(weights["blocks"], x if blocks.rotary else x + weights["positions"])
        logits = x @ (weights["head"] if blocks.rotary else weights["embed"].T)
        return criterion(hint(logits, "tp"), targets)

    ids = Arg(tokens, P(dp, cp), vocab)
    return gradients(mesh, loss, weights, ids, ids)


def vision_transformer(blocks: Blocks, mesh: dict[str, int], batch: int) -> Program:
    dp, _, tp = axes(mesh)
    side, patch, classes, w = 64, 8, 100, blocks.width
    weights = {
        "patch": Arg((patch, patch, 3, w), P()),
        "class": Arg((1, 1, w), P()),
        "positions": Arg(((side // patch) ** 2 + 1, w), P()),
        "blocks": blocks.weights(tp, None),
        "head": Arg((w, classes), P()),
    }

    def loss(weights: Any, images: Array, labels: Array) -> Array:
        # With faint images all tokens are alike, and the gradients of q and k are rounding noise.
        images *= 100
        layout = ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(
            images, weights["patch"], (patch, patch), "VALID", dimension_numbers=layout
        )
        x = jnp.concatenate([jnp.tile(weights["class"], (batch, 1, 1)), x.reshape(batch, -1, w)], 1)
        x = blocks(weights["blocks"], hint(x + weights["positions"]))
        return spellings.one_hot_loss(x[:, 0] @ weights["head"], labels)

    images, labels = Arg((batch, side, side, 3), P(dp)), Arg((batch,), P(dp), classes)
    return gradients(mesh, loss, weights, images, labels)


def padded_encoder(mesh: dict[str, int], batch: int, length: int) -> Program:
    """Inference on sequences of several lengths, pooled into one vector each."""
    dp, _, tp = axes(mesh)
    blocks = Blocks(spellings.layer_norm, spellings.unmasked_attention, biases=True)

    def encode(weights: Any, x: Array, lengths: Array) -> Array:
        real = jnp.arange(length) <= lengths[:, None]
        bias = jnp.where(real, 0.0, -1e9)[:, None, None]
        masked = replace(blocks, attention=lambda *qkv: jax.nn.dot_product_attention(*qkv, bias))
        return (masked(weights, x) * real[..., None]).sum(1) / real.sum(1, keepdims=True)

    data = Arg((batch, length, blocks.width), P(dp)), Arg((batch,), P(dp), length)
    return Program(mesh, encode, (blocks.weights(tp, None), *data), P(dp))


def top_two_experts(mesh: dict[str, int], tokens: int, width: int, count: int) -> Program:
    """Every expert sees every token, and the router's two best are mixed."""

    def loss(weights: Any, x: Array) -> Array:
        scores, chosen = jax.lax.top_k(x @ weights["router"], 2)
        mix = (jax.nn.one_hot(chosen, count) * jax.nn.softmax(scores)[..., None]).sum(1)
        h = jax.nn.relu(jnp.einsum("tw,ewh->eth", x, weights["up"]))
        y = jnp.einsum("eth,ehw,te->tw", h, weights["down"], mix)
        return ((y - x) ** 2).mean()

    weights = {
        "router": Arg((width, count), P()),
        "up": Arg((count, width, 2 * width), P("ep")),
        "down": Arg((count, 2 * width, width), P("ep")),
    }
    return gradients(mesh, loss, weights, Arg((tokens, width), P("dp")))


def adam_step(ranks: int, batch: int, width: int) -> Program:
    """Data parallelism with whole weights and sharded optimiser state, clipping and dropout."""

    def loss(weights: Any, x: Array, labels: Array) -> Array:
        for key, w in zip(jax.random.split(jax.random.key(0), 3), weights, strict=True):
            x = jnp.tanh(x @ w) * jax.random.bernoulli(key, 0.9, x.shape) / 0.9
        return cross_entropy(x, labels)

    def step(weights: Any, means: Any, squares: Any, x: Array, labels: Array) -> Any:
        grads = jax.grad(loss)(weights, x, labels)
        scale = jnp.minimum(1, 0.01 / jnp.sqrt(sum((g * g).sum() for g in grads)))
        means = [0.9 * m + 0.1 * scale * g for m, g in zip(means, grads, strict=True)]
        squares = [
            0.99 * abs(s) + (0.1 * scale * g) ** 2 for s, g in zip(squares, grads, strict=True)
        ]
        updates = jax.tree.map(lambda m, s: m / (jnp.sqrt(s) + 1e-3), means, squares)
        return jax.tree.map(lambda w, u: w - 0.01 * u, weights, updates), means, squares

    weights, state = [Arg((width, width), P())] * 3, [Arg((width, width), P("dp"))] * 3
    data = Arg((batch, width), P("dp")), Arg((batch,), P("dp"), width)
    return Program(
        {"dp": ranks}, step, (weights, state, state, *data), specs((weights, state, state))
    )


def two_towers(ranks: int, batch: int, width: int) -> Program:
    """A contrastive loss, in which each example is compared with those of all ranks."""

    def loss(weights: Any, left: Array, right: Array) -> Array:
        a, b = (jnp.tanh(x @ w) for x, w in zip((left, right), weights, strict=True))
        a, b = (x / jnp.linalg.norm(x, axis=-1, keepdims=True) for x in (a, b))
        logits, pairs = 10 * a @ b.T, jnp.arange(batch)
        return cross_entropy(logits, pairs) + cross_entropy(logits.T, pairs)

    x = Arg((batch, width), P("dp"))
    return gradients({"dp": ranks}, loss, [Arg((width, 64), P())] * 2, x, x)


def two_dimensional_mlp(batch: int, width: int) -> Program:
    """Weights sharded along both dimensions, so that the norms run along a sharded one."""

    def loss(weights: Any, x: Array) -> Array:
        for up, down in weights:
            x += jax.nn.gelu(spellings.layer_norm(x) @ up) @ down
        return (x**2).mean()

    layer = Arg((width, 4 * width), P("x", "y")), Arg((4 * width, width), P("y", "x"))
    return gradients({"x": 2, "y": 3}, loss, [layer] * 2, Arg((batch, width), P(None, "x")))


GPT = Blocks(spellings.layer_norm, spellings.heads_first_attention, biases=True)
FLAX = Blocks(spellings.one_pass_layer_norm, spellings.scaled_query_attention, biases=True)
LLAMA = Blocks(
    spellings.root_mean_square_norm,
    spellings.library_attention,
    kv_heads=4,
    rotary=True,
    gated=True,
)
PALM = replace(LLAMA, attention=spellings.grouped_attention, kv_heads=1, parallel=True)
PLAIN = Blocks(spellings.centred_layer_norm, spellings.additive_mask_attention)
DP_TP = {"dp": 2, "tp": 2}

ARCHITECTURES = {
    "gpt_tp3": language_model(GPT, spellings.normalizer_loss, {"tp": 3}, (4, 96)),
    "gpt_dp": language_model(GPT, spellings.indexed_loss, {"dp": 4}, (8, 64)),
    "flax_fsdp_tp": language_model(FLAX, spellings.one_hot_loss, DP_TP, (16, 128), fsdp=True),
    "llama_tp": language_model(LLAMA, spellings.padded_loss, {"tp": 4}, (2, 192)),
    "llama_remat": language_model(
        replace(LLAMA, remat=True), spellings.shifted_loss, {"dp": 4}, (16, 128), fsdp=True
    ),
    "llama_scan": language_model(
        replace(LLAMA, scan=True, layers=3), cross_entropy, DP_TP, (4, 64)
    ),
    "llama_scan_remat": language_model(
        replace(LLAMA, scan=True, remat=True, layers=3), cross_entropy, DP_TP, (16, 128), fsdp=True
    ),
    "palm_dp_tp": language_model(PALM, spellings.regularized_loss, {"dp": 2, "tp": 3}, (4, 128)),
    "plain_three_axes": language_model(
        PLAIN, spellings.summed_one_hot_loss, {"dp": 2, "cp": 2, "tp": 2}, (2, 256)
    ),
    "window_context": language_model(
        replace(LLAMA, attention=spellings.window_attention), cross_entropy, {"cp": 4}, (1, 512)
    ),
    "linear_bias_tp": language_model(
        replace(GPT, attention=spellings.linear_bias_attention), cross_entropy, {"tp": 6}, (2, 128)
    ),
    "vision": vision_transformer(replace(FLAX, attention=spellings.unmasked_attention), DP_TP, 8),
    "padded_encoder": padded_encoder(DP_TP, 8, 96),
    "top_two_experts": top_two_experts({"dp": 2, "ep": 4}, 512, 128, 8),
    "adam_step": adam_step(4, 256, 384),
    "two_towers": two_towers(4, 1024, 256),
    "two_dimensional_mlp": two_dimensional_mlp(256, 192),
}
