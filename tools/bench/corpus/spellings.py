"""The ways in which JAX users and libraries write norms, attention and losses."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from .programs import attend


def layer_norm(x: Array) -> Array:
    return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)


def centred_layer_norm(x: Array) -> Array:
    x -= x.mean(-1, keepdims=True)
    return x * jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + 1e-5)


def one_pass_layer_norm(x: Array) -> Array:
    mean = x.mean(-1)
    variance = jnp.maximum(0.0, jnp.square(x).mean(-1) - jnp.square(mean))
    return (x - mean[..., None]) * jax.lax.rsqrt(variance[..., None] + 1e-6)


def root_mean_square_norm(x: Array) -> Array:
    return x * jnp.reciprocal(jnp.sqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6))


# Attention takes and returns batch x sequence x heads x width. Keys may have fewer heads.


def causal_mask(q: Array, k: Array) -> Array:
    return jnp.arange(q.shape[1])[:, None] >= jnp.arange(k.shape[1])


def repeated(x: Array, heads: int) -> Array:
    return jnp.repeat(x, heads // x.shape[2], 2)


def grouped_attention(q: Array, k: Array, v: Array) -> Array:
    return attend(q, k, v, causal_mask(q, k)).reshape(q.shape)


def heads_first_attention(q: Array, k: Array, v: Array) -> Array:
    mask = jnp.tril(jnp.ones((q.shape[1], k.shape[1]))) == 0
    q, k, v = (repeated(x, q.shape[2]).swapaxes(1, 2) for x in (q, k, v))
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    return (jax.nn.softmax(jnp.where(mask, -1e9, scores)) @ v).swapaxes(1, 2)


def scaled_query_attention(q: Array, k: Array, v: Array) -> Array:
    k, v = repeated(k, q.shape[2]), repeated(v, q.shape[2])
    positions = jnp.broadcast_to(jnp.arange(q.shape[1]), q.shape[:2])
    mask = (positions[:, :, None] >= positions[:, None, :])[:, None].astype(q.dtype)
    scores = jnp.einsum("...qhd,...khd->...hqk", q / jnp.sqrt(q.shape[-1]).astype(q.dtype), k)
    weights = jax.nn.softmax(jnp.where(mask, scores, jnp.finfo(q.dtype).min))
    return jnp.einsum("...hqk,...khd->...qhd", weights, v)


def library_attention(q: Array, k: Array, v: Array) -> Array:
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def plain_softmax(x: Array) -> Array:
    e = jnp.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def additive_mask_attention(q: Array, k: Array, v: Array) -> Array:
    k, v = repeated(k, q.shape[2]), repeated(v, q.shape[2])
    mask = (1 - jnp.tri(q.shape[1], dtype=q.dtype)) * -1e10
    scores = jnp.einsum("bshd,bthd->bhst", q, k) * q.shape[-1] ** -0.5 + mask
    return jnp.einsum("bhst,bthd->bshd", plain_softmax(scores), v)


def window_attention(q: Array, k: Array, v: Array) -> Array:
    distance = jnp.arange(q.shape[1])[:, None] - jnp.arange(k.shape[1])
    return attend(q, k, v, (distance >= 0) & (distance < q.shape[1] // 2)).reshape(q.shape)


def unmasked_attention(q: Array, k: Array, v: Array) -> Array:
    return jax.nn.dot_product_attention(q, k, v)


def linear_bias_attention(q: Array, k: Array, v: Array) -> Array:
    slopes = 2.0 ** -jnp.arange(1, q.shape[2] + 1)
    bias = slopes[:, None, None] * (jnp.arange(k.shape[1]) - jnp.arange(q.shape[1])[:, None])
    k, v = repeated(k, q.shape[2]), repeated(v, q.shape[2])
    scores = jnp.einsum("bshd,bthd->bhst", q, k) * q.shape[-1] ** -0.5 + bias.astype(q.dtype)
    weights = jax.nn.softmax(jnp.where(causal_mask(q, k), scores, -jnp.inf))
    return jnp.einsum("bhst,bthd->bshd", weights, v)


def picked(x: Array, targets: Array) -> Array:
    return jnp.take_along_axis(x, targets[..., None], -1)[..., 0]


def normalizer_loss(logits: Array, targets: Array) -> Array:
    return (jax.nn.logsumexp(logits, -1) - picked(logits, targets)).mean()


def shifted_loss(logits: Array, targets: Array) -> Array:
    logits -= jax.lax.stop_gradient(logits.max(-1, keepdims=True))
    return (jnp.log(jnp.exp(logits).sum(-1)) - picked(logits, targets)).mean()


def one_hot_loss(logits: Array, targets: Array) -> Array:
    hot = jax.nn.one_hot(targets, logits.shape[-1], dtype=logits.dtype)
    return -(hot * jax.nn.log_softmax(logits)).sum(-1).mean()


def summed_one_hot_loss(logits: Array, targets: Array) -> Array:
    hot = jax.nn.one_hot(targets, logits.shape[-1], dtype=logits.dtype)
    return -(jax.nn.log_softmax(logits) * hot).sum() / targets.size


def padded_loss(logits: Array, targets: Array) -> Array:
    counted = targets > 0
    return -jnp.where(counted, picked(jax.nn.log_softmax(logits), targets), 0).sum() / counted.sum()


def indexed_loss(logits: Array, targets: Array) -> Array:
    rows = jax.nn.log_softmax(logits.reshape(targets.size, -1))
    return -rows[jnp.arange(targets.size), targets.reshape(-1)].mean()


def regularized_loss(logits: Array, targets: Array) -> Array:
    """With the z-loss, which keeps the normalizer near zero."""
    normalizer = jax.nn.logsumexp(logits, -1)
    return (normalizer - picked(logits, targets) + 1e-4 * normalizer**2).mean()


NORMS = [layer_norm, centred_layer_norm, one_pass_layer_norm, root_mean_square_norm]
ATTENTIONS = [
    grouped_attention,
    heads_first_attention,
    scaled_query_attention,
    library_attention,
    additive_mask_attention,
    window_attention,
    unmasked_attention,
    linear_bias_attention,
]
LOSSES = [
    normalizer_loss,
    shifted_loss,
    one_hot_loss,
    summed_one_hot_loss,
    padded_loss,
    indexed_loss,
    regularized_loss,
]
