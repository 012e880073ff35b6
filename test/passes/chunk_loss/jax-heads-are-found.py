# However a JAX program spells its loss, its temporaries stay far below the 823 MB of its logits.
# REQUIRES: jax
# RUN: env PYTHONPATH=%root/tools/python:%root/test/Inputs %python %s %t

import sys

import jax
import jax.numpy as jnp
import shardc
from against_jax import compare, integers, normal

BATCH, LENGTH, WIDTH, VOCAB = 4, 1024, 256, 50257


def picked(x, targets):
    return jnp.take_along_axis(x, targets[..., None], -1)[..., 0]


def from_log_softmax(logits, targets):
    return -picked(jax.nn.log_softmax(logits), targets).mean()


def from_one_hot(logits, targets):
    return -(jax.nn.one_hot(targets, VOCAB) * jax.nn.log_softmax(logits)).sum(-1).mean()


def shifted(logits, targets):
    return from_log_softmax(logits[:, :-1], targets[:, 1:])


def capped_and_masked(logits, targets):
    logits = 30 * jnp.tanh(logits / 30)
    losses = jax.nn.logsumexp(logits, -1) - picked(logits, targets)
    return (losses * (targets > 0)).sum() / (targets > 0).sum()


def with_z_loss(logits, targets):
    lse = jax.nn.logsumexp(logits, -1)
    return (lse - picked(logits, targets) + 1e-4 * lse**2).mean()


def with_smoothed_labels(logits, targets):
    labels = 0.9 * jax.nn.one_hot(targets, VOCAB) + 0.1 / VOCAB
    return -(labels * jax.nn.log_softmax(logits)).sum(-1).mean()


def with_uniform_term(logits, targets):
    logs = jax.nn.log_softmax(logits)
    return (-0.9 * picked(logs, targets) - 0.1 * logs.mean(-1)).mean()


def with_own_normalizer(logits, targets):
    logs = logits - jax.nn.logsumexp(logits, -1, keepdims=True)
    return -((0.9 * jax.nn.one_hot(targets, VOCAB) + 0.1 / VOCAB) * logs).sum(-1).mean()


def step(loss):
    return jax.value_and_grad(lambda h, w, targets: loss(h @ w.T, targets), (0, 1))


SMOOTHED = (with_smoothed_labels, with_uniform_term)
args = (
    jax.ShapeDtypeStruct((BATCH, LENGTH, WIDTH), jnp.float32),
    jax.ShapeDtypeStruct((VOCAB, WIDTH), jnp.float32),
    jax.ShapeDtypeStruct((BATCH, LENGTH), jnp.int32),
)
for loss in (from_log_softmax, from_one_hot, shifted, capped_and_masked, with_z_loss, *SMOOTHED):
    plan = shardc.explain(
        shardc.export(jax.jit(step(loss)), args, f"{sys.argv[1]}/{loss.__name__}")
    )
    assert plan["temporary_bytes"] < 150e6, (loss.__name__, plan["temporary_bytes"])

evaluation = jax.jit(lambda h, w, targets: with_own_normalizer(h @ w.T, targets))
for function in (evaluation, jax.jit(step(with_own_normalizer))):
    assert shardc.explain(shardc.export(function, args, sys.argv[1]))["temporary_bytes"] < 150e6

# These logits are just large enough for chunks on three ranks.
inputs = normal(521, 4), normal(VOCAB, 4), integers(0, VOCAB, 521)
compare({loss.__name__: (step(loss), *inputs) for loss in SMOOTHED})
