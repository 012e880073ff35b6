# REQUIRES: jax
# RUN: env PYTHONPATH=%root/tools/python:%root/tools:%root/test/Inputs %python %s %t
#
# Dimensions are of equal size, so that a pattern which confuses two of them still finds a match.

import jax
import jax.numpy as jnp
import numpy as np
from against_jax import compare, integers, normal, with_gradients
from bench.corpus import programs, spellings
from jax import lax

x, t = normal(4, 4, 4), integers(0, 4, 4, 4)
squares, heads = normal(3, 4, 4), normal(3, 2, 4, 2, 4)


def biased_attention(q, k, v, bias):
    scores = jnp.matmul(q, k.T, preferred_element_type=np.float32) + bias
    return jax.nn.softmax(scores).astype(v.dtype) @ v


def norm_that_rounds_late(x):
    centred = x - x.mean(-1, keepdims=True)
    scale = lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return centred.astype(jnp.bfloat16) * scale.astype(jnp.bfloat16)


def softmax_that_widens_late(x):
    e = jnp.exp((x - x.max(-1, keepdims=True)).astype(np.float32))
    return e / e.sum(-1, keepdims=True)


cases = {
    "transposed_softmax": with_gradients(
        lambda x: (
            jnp.exp(x - x.max(2, keepdims=True))
            / jnp.exp(x - x.max(2, keepdims=True)).sum(2).T[..., None]
        ),
        x,
    ),
    "where_softmax": with_gradients(
        lambda x, m: jax.nn.softmax(x, where=m), x, normal(4, 4, 4) > -1
    ),
    "weighted_log_sum_exp": with_gradients(lambda x, b: jax.nn.logsumexp(x, 1, b=b), x, abs(x)),
    "wrong_axis_pick": with_gradients(
        lambda x, t: jnp.take_along_axis(jax.nn.log_softmax(x, 1), t[..., None], 2), x, t
    ),
    "transposed_targets": with_gradients(
        lambda x, t: jax.nn.logsumexp(x, 2).T - spellings.picked(x, t), x, t
    ),
    "negated_loss": with_gradients(
        lambda x, t: spellings.picked(x, t) - jax.nn.logsumexp(x, 2), x, t
    ),
    "shared_target": with_gradients(lambda x, t: jax.nn.log_softmax(x)[:, :, t], x, np.int32(2)),
    "smoothed_loss": with_gradients(
        lambda x, t: (
            -0.9 * spellings.picked(jax.nn.log_softmax(x), t) - 0.1 * jax.nn.log_softmax(x).mean(-1)
        ),
        x,
        t,
    ),
    "one_hot_along_another_row": with_gradients(
        lambda x, t: (jax.nn.one_hot(t, 4) * jax.nn.log_softmax(x)).sum(1), x, t
    ),
    "two_targets": with_gradients(
        lambda x, t: programs.cross_entropy(x, t) + programs.cross_entropy(x, t.T), x, t
    ),
    "entropy": with_gradients(lambda x: (jax.nn.softmax(x) * jax.nn.log_softmax(x)).sum(-1), x),
    "second_derivative": with_gradients(jax.grad(lambda x, t: programs.cross_entropy(x, t)), x, t),
    "forward_derivative": (lambda x, y: jax.jvp(jax.nn.softmax, (x,), (y,)), x, x[::-1]),
    "one_tensor_as_q_k_and_v": with_gradients(
        lambda q: spellings.heads_first_attention(q, q, q), normal(4, 4, 4, 4)
    ),
    "gradient_of_q_alone": with_gradients(spellings.library_attention, *heads),
    "gradient_of_v_alone": with_gradients(
        lambda v, q, k: spellings.library_attention(q, k, v), *heads
    ),
    "query_softmax": with_gradients(
        lambda q, k, v: jax.nn.softmax(q @ k.T, 0) @ v, *squares, wrt=3
    ),
    "transposed_weights": with_gradients(
        lambda q, k, v: jax.nn.softmax(q @ k.T).T @ v, *squares, wrt=3
    ),
    "anticausal": with_gradients(
        lambda q, k, v: jax.nn.softmax(jnp.where(jnp.tri(4).T > 0, q @ k.T, -1e9)) @ v,
        *squares,
        wrt=3,
    ),
    "first_query_sees_nothing": with_gradients(
        lambda q, k, v: jax.nn.softmax(jnp.where(jnp.tri(4, k=-1) > 0, q @ k.T, -1e9)) @ v,
        *squares,
        wrt=3,
    ),
    "mlp_softmax": with_gradients(
        lambda x, a, b, c: jax.nn.softmax(x @ a + c) @ b,
        x,
        normal(4, 6),
        normal(6, 2),
        normal(6),
        wrt=3,
    ),
    "lengths": with_gradients(
        lambda q, k, v, n: jax.nn.dot_product_attention(
            q, k, v, key_value_seq_lengths=n, query_seq_lengths=n, local_window_size=(2, 1)
        ),
        *heads,
        np.int32([3, 1]),
        wrt=3,
    ),
    "rms_of_other": (
        lambda x, y: y * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-3),
        x,
        x[::-1],
    ),
    "rms_transposed": (
        lambda x: x.swapaxes(0, 1) * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-3),
        x,
    ),
    "rms_product": (lambda x, y: spellings.root_mean_square_norm(2 * x / y), x, abs(x) + 1),
    "bf16_norm": (
        lambda x, g: spellings.layer_norm(x.astype(np.float32)).astype(x.dtype) * g,
        x.astype(jnp.bfloat16),
        x[0, 0].astype(jnp.bfloat16),
    ),
    "bf16_logits": with_gradients(
        lambda x, t: spellings.normalizer_loss(x.astype(np.float32), t), x.astype(jnp.bfloat16), t
    ),
    "f16_attention": with_gradients(spellings.scaled_query_attention, *np.float16(heads), wrt=3),
    "lengths_that_count_the_batch": with_gradients(
        lambda q, k, v: (
            jax.nn.softmax(jnp.where(jnp.arange(4) <= jnp.arange(4)[:, None, None], q @ k.mT, -1e9))
            @ v
        ),
        *normal(3, 4, 4, 4),
        wrt=3,
    ),
    "f32_bias_on_bf16_heads": (
        biased_attention,
        *squares.astype(jnp.bfloat16),
        normal(4, 4) + 1000,
    ),
    "f32_attention_on_bf16_heads": (
        lambda x: (lambda q, k, v: jax.nn.softmax(q @ k.T) @ v)(*x.astype(np.float32)),
        squares.astype(jnp.bfloat16),
    ),
    "norm_that_rounds_late": (norm_that_rounds_late, x + 1000),
    "softmax_that_widens_late": (softmax_that_widens_late, np.round(4 * x).astype(jnp.bfloat16)),
    "sigmoid_that_widens_late": (
        lambda x: 1 / (1 + jnp.exp((-x).astype(np.float32))),
        x.astype(jnp.bfloat16),
    ),
    "softmax_beside_the_loss_of_hidden_rows": (
        lambda x, t: (spellings.picked(jax.nn.log_softmax(x), t), jax.nn.softmax(x)),
        x - 1e9,
        t,
    ),
}

compare(cases, floor=1)
