# Fused ops are spelled so that XLA stores and computes about what it does for JAX's own spelling.
# REQUIRES: jax
# RUN: %python %s

import re

import jax
import jax.numpy as jnp
import shardc
from jax import ShapeDtypeStruct as Shaped


def ratios(function, *args):
    """Our temporary bytes and arithmetic, over those of jax.jit."""
    ours, theirs = (jit(function).lower(*args).compile() for jit in (shardc.jit, jax.jit))
    return (
        ours.memory_analysis().temp_size_in_bytes / theirs.memory_analysis().temp_size_in_bytes,
        ours.cost_analysis()["flops"] / theirs.cost_analysis()["flops"],
    )


def attention(q, k, v, precision=None):
    scores = jnp.einsum("sd,td->st", q, k, precision=precision)
    return (jnp.einsum("st,td->sd", jax.nn.softmax(scores), v) ** 2).sum()


def products(type, **options):
    """Each dot's precision and types, in attention and its gradient."""
    step = jax.grad(lambda *args: attention(*args, **options), (0, 1, 2))
    text = shardc.jit(step).lower(*[Shaped((64, 16), type)] * 3).as_text()
    return re.findall(r"dot_general.*", text)


# The backward pass reads the forward pass's scores, and does not compute them again.
_, flops = ratios(jax.grad(attention, (0, 1, 2)), *[Shaped((256, 64), jnp.float32)] * 3)
assert flops < 1.05, flops
assert {"DEFAULT" in dot for dot in products(jnp.float32)} == {True}
assert {"HIGHEST" in dot for dot in products(jnp.float32, precision="highest")} == {True}
# Operands have 16 bits, and so have the scores if JAX's had.
assert not any(re.search(r"f32>,|f32>\)|64x64xf32", dot) for dot in products(jnp.bfloat16))


def loss(hidden, head, targets):
    return -jnp.take_along_axis(jax.nn.log_softmax(hidden @ head), targets[:, None], 1).mean()


shapes = (
    Shaped((4096, 64), jnp.float32),
    Shaped((64, 8192), jnp.float32),
    Shaped((4096,), jnp.int32),
)
memory, _ = ratios(jax.value_and_grad(loss, (0, 1)), *shapes)
assert memory < 0.15, memory

# A 16-bit table's gradient is added up in f32, but not in a copy of the table.
step = shardc.jit(jax.grad(lambda table, ids: (table[ids] ** 2).sum()))
lowered = step.lower(Shaped((8192, 64), jnp.bfloat16), Shaped((32,), jnp.int32))
assert lowered.compile().memory_analysis().temp_size_in_bytes < 8192 * 64

# A checkpoint's products are still there twice when XLA has merged equal ops.
layer = jax.checkpoint(lambda x, w: jnp.tanh(jnp.tanh(x @ w) @ w))
step = jax.value_and_grad(lambda x, w: layer(layer(x, w), w).sum(), 1)
memory, flops = ratios(step, Shaped((512, 64), jnp.float32), Shaped((64, 64), jnp.float32))
assert memory < 1.05 and 0.98 < flops < 1.02, (memory, flops)
