# REQUIRES: jax
# RUN: env PYTHONPATH=%root/tools/python:%root/tools:%root/test/Inputs %python %s %t | FileCheck %s

import jax
import jax.numpy as jnp
import numpy as np
from against_jax import compare, integers, normal, print_network_ops, with_gradients
from bench.corpus import programs, spellings


def biased(q, k, v, bias):
    return jax.nn.dot_product_attention(q, k, v, bias)


def masked(q, k, v, mask):
    return jax.nn.dot_product_attention(q, k, v, mask=mask)


def weights_returned(q, k, v):
    weights = jax.nn.softmax(jnp.einsum("bshd,bthd->bhst", q, k))
    return jnp.einsum("bhst,bthd->bshd", weights, v), weights


x, gain = normal(3, 5, 12) * 3 + 1, normal(12)
holes = np.where(x < -1, -np.inf, x * 20).astype(np.float32)
targets = integers(0, 12, 3, 5)
strays = np.int32([[0, -1, 12, 3, -13]] * 3)
q, k, v = normal(2, 7, 4, 8), normal(2, 7, 2, 8), normal(2, 7, 2, 8)
mask = normal(2, 1, 7, 7) > 0
mask[0, 0, 3] = False  # a query that sees no key

cases = {
    "softmax": with_gradients(lambda x: jax.nn.softmax(x, 1), x),
    "softmax_with_holes": with_gradients(jax.nn.softmax, holes),
    "plain_softmax": with_gradients(spellings.plain_softmax, x),
    "log_softmax": with_gradients(lambda x: jax.nn.log_softmax(x, 0), x),
    "log_sum_exp": with_gradients(lambda x: jax.nn.logsumexp(x, 1), x),
    "log_sum_exp_of_infinities": (
        lambda x: jax.nn.logsumexp(x, 1),
        np.float32([[-np.inf] * 3, [0, np.inf, 1], [np.nan, 1, 2]]),
    ),
    "sum_along_another_row": (
        lambda x: jnp.exp(x - x.max(0)) / jnp.exp(x - x.max(0)).sum(1),
        normal(5, 5),
    ),
    "embedding": with_gradients(lambda table, ids: table[ids], x[0], strays),
}
# CHECK: softmax: softmax softmax_backward.
# CHECK-NEXT: softmax_with_holes: softmax softmax_backward.
# CHECK-NEXT: plain_softmax: softmax softmax_backward.
# CHECK-NEXT: log_softmax: log_softmax log_softmax_backward.
# CHECK-NEXT: log_sum_exp: softmax softmax_stats.
# CHECK-NEXT: log_sum_exp_of_infinities: softmax_stats.
# CHECK-NEXT: sum_along_another_row: exp.
# CHECK-NEXT: embedding: embedding embedding_backward.

for norm in spellings.NORMS:
    cases[norm.__name__] = (lambda x, gain, norm=norm: norm(x) * gain + gain[::-1], x, gain)
    cases[f"{norm.__name__}_gradient"] = with_gradients(norm, x)
cases["unbiased_variance"] = (
    lambda x: (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, ddof=1, keepdims=True) + 1e-5),
    x,
)
# CHECK-NEXT: layer_norm: layer_norm.
# CHECK-NEXT: layer_norm_gradient: moments.
# CHECK-NEXT: centred_layer_norm: layer_norm.
# CHECK-NEXT: centred_layer_norm_gradient: moments.
# CHECK-NEXT: one_pass_layer_norm: layer_norm.
# CHECK-NEXT: one_pass_layer_norm_gradient:.
# CHECK-NEXT: root_mean_square_norm: layer_norm.
# CHECK-NEXT: root_mean_square_norm_gradient:.
# CHECK-NEXT: unbiased_variance: moments.

for loss in (programs.cross_entropy, *spellings.LOSSES):
    cases[loss.__name__] = with_gradients(loss, x, targets)
for loss in (programs.cross_entropy, spellings.one_hot_loss, spellings.indexed_loss):
    cases[f"{loss.__name__}_with_strays"] = with_gradients(loss, x, strays)
cases["classes_first"] = with_gradients(
    lambda x, t: jnp.take_along_axis(jax.nn.log_softmax(x, 0), t[None], 0), x, integers(0, 3, 5, 12)
)
cases["two_picks"] = with_gradients(
    lambda x, t: jnp.take_along_axis(jax.nn.log_softmax(x), t, -1), x, integers(0, 12, 3, 5, 2)
)
# CHECK-NEXT: cross_entropy: cross_entropy cross_entropy_backward.
# CHECK-NEXT: normalizer_loss: cross_entropy cross_entropy_backward.
# CHECK-NEXT: shifted_loss: cross_entropy cross_entropy_backward.
# CHECK-NEXT: one_hot_loss: cross_entropy cross_entropy_backward.
# CHECK-NEXT: summed_one_hot_loss: cross_entropy cross_entropy_backward.
# CHECK-NEXT: padded_loss: cross_entropy cross_entropy_backward.
# CHECK-NEXT: indexed_loss: cross_entropy cross_entropy_backward.
# CHECK-NEXT: regularized_loss: cross_entropy softmax.
# CHECK-COUNT-3: _with_strays: cross_entropy cross_entropy_backward.
# CHECK-NEXT: classes_first: cross_entropy cross_entropy_backward.
# CHECK-NEXT: two_picks: log_softmax log_softmax_backward.

for attention in spellings.ATTENTIONS:
    cases[attention.__name__] = with_gradients(attention, q, k, v, wrt=3)
cases["masked"] = with_gradients(masked, q, k, v, mask, wrt=3)
cases["hidden_by_bias"] = with_gradients(biased, q, k, v, np.float32(~mask) * -1e9, wrt=3)
cases["numpy_triangle"] = with_gradients(
    lambda *qkv: programs.attend(*qkv, np.tri(7, 7, 1, bool)), q, k, v, wrt=3
)
cases["empty_row_is_nan"] = (programs.attend, q, k, v, mask[0, 0])
cases["learned_bias"] = with_gradients(biased, q, k, v, normal(1, 4, 7, 7), wrt=4)
cases["weights_returned"] = (weights_returned, k, v, v + 1)
cases["bf16_attention"] = (
    spellings.library_attention,
    *(x.astype(jnp.bfloat16) for x in (q, k, v)),
)
# CHECK-NEXT: grouped_attention: attention/causal attention_backward/causal.
# CHECK-NEXT: heads_first_attention: attention/causal attention_backward/causal.
# CHECK-NEXT: scaled_query_attention: attention/causal attention_backward/causal.
# CHECK-NEXT: library_attention: attention/causal attention_backward/causal.
# CHECK-NEXT: additive_mask_attention: attention/causal attention_backward/causal.
# CHECK-NEXT: window_attention: attention/causal attention_backward/causal.
# CHECK-NEXT: unmasked_attention: attention attention_backward.
# CHECK-NEXT: linear_bias_attention: attention/causal attention_backward/causal.
# CHECK-NEXT: masked: attention attention_backward.
# CHECK-NEXT: hidden_by_bias: attention attention_backward.
# CHECK-NEXT: numpy_triangle: attention/causal attention_backward/causal.
# CHECK-NEXT: empty_row_is_nan: attention.
# CHECK-NEXT: learned_bias: softmax softmax_backward.
# CHECK-NEXT: weights_returned: softmax.
# CHECK-NEXT: bf16_attention: attention/causal.

print_network_ops(cases)
compare(cases)
