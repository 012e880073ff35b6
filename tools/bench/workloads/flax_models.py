"""Ordinary models in Flax. Each returns logits, and draws a batch of inputs and labels."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from ..corpus.architectures import rotate


def _dense(features: int, name: str, x: Any) -> Any:
    return nn.Dense(features, use_bias=False, name=name)(x)


class LlamaLayer(nn.Module):
    heads: int
    hidden: int

    @nn.compact
    def __call__(self, x: Any) -> Any:
        width, h = x.shape[-1], nn.RMSNorm()(x)
        q, k, v = (
            _dense(features, name, h).reshape(*x.shape[:2], -1, width // self.heads)
            for name, features in {"query": width, "key": width // 3, "value": width // 3}.items()
        )
        mixed = jax.nn.dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        x += _dense(width, "out", mixed.reshape(x.shape))
        h = nn.RMSNorm()(x)
        h = nn.silu(_dense(self.hidden, "gate", h)) * _dense(self.hidden, "up", h)
        return x + _dense(width, "down", h)


class Layer(nn.Module):
    """That of GPT-2 and of ViT."""

    heads: int
    hidden: int

    @nn.compact
    def __call__(self, x: Any, mask: Any = None) -> Any:
        x += nn.MultiHeadDotProductAttention(self.heads)(nn.LayerNorm()(x), mask=mask)
        h = nn.gelu(nn.Dense(self.hidden, name="up")(nn.LayerNorm()(x)))
        return x + nn.Dense(x.shape[-1], name="down")(h)


class Transformer(nn.Module):
    layers: int
    width: int
    heads: int
    hidden: int
    classes: int

    def learned(self, name: str, *shape: int) -> Any:
        return self.param(name, nn.initializers.normal(), shape)


class LanguageModel(Transformer):
    length: int

    @nn.nowrap
    def sample(self, random: np.random.Generator, batch: int) -> list[np.ndarray]:
        ids = random.integers(0, self.classes, (batch, self.length + 1), np.int32)
        return [ids[:, :-1], ids[:, 1:]]


class Llama(LanguageModel):
    @nn.compact
    def __call__(self, ids: Any) -> Any:
        tokens = nn.Embed(self.classes, self.width, name="tokens")
        x = tokens(ids)
        for _ in range(self.layers):
            x = LlamaLayer(self.heads, self.hidden)(x)
        return tokens.attend(nn.RMSNorm()(x))


class GPT2(LanguageModel):
    @nn.compact
    def __call__(self, ids: Any) -> Any:
        tokens = nn.Embed(self.classes, self.width, name="tokens")
        x = tokens(ids) + self.learned("positions", self.length, self.width)
        for _ in range(self.layers):
            x = Layer(self.heads, self.hidden)(x, nn.make_causal_mask(ids))
        return tokens.attend(nn.LayerNorm()(x))


class ViT(Transformer):
    side: int
    patch: int

    @nn.compact
    def __call__(self, images: Any) -> Any:
        x = nn.Conv(self.width, (self.patch, self.patch), self.patch, "VALID")(images)
        first = jnp.tile(self.learned("class", self.width), (len(x), 1, 1))
        x = jnp.concatenate([first, x.reshape(len(x), -1, self.width)], 1)
        x += self.learned("positions", *x.shape[1:])
        for _ in range(self.layers):
            x = Layer(self.heads, self.hidden)(x)
        return nn.Dense(self.classes)(nn.LayerNorm()(x)[:, 0])

    @nn.nowrap
    def sample(self, random: np.random.Generator, batch: int) -> list[np.ndarray]:
        images = random.standard_normal((batch, self.side, self.side, 3), np.float32)
        return [images, random.integers(0, self.classes, batch, np.int32)]


class MLP(nn.Module):
    layers: int
    width: int
    classes: int

    @nn.compact
    def __call__(self, x: Any) -> Any:
        for _ in range(self.layers):
            x = nn.gelu(nn.Dense(self.width)(x))
        return nn.Dense(self.classes)(x)

    @nn.nowrap
    def sample(self, random: np.random.Generator, batch: int) -> list[np.ndarray]:
        features = random.standard_normal((batch, self.width), np.float32)
        return [features, random.integers(0, self.classes, batch, np.int32)]


MODELS: dict[str, Any] = {"llama": Llama, "gpt2": GPT2, "vit": ViT, "mlp": MLP}
