"""Compares a loss and its gradients under shardc.jit with those under jax.jit: see steps.py."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .steps import SIZES, Sizes, median_seconds, mesh_shape, print_comparison, print_row


def _norm(x: Any) -> Any:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype)


def _loss(weights: Any, ids: Any, targets: Any) -> Any:
    table, layers = weights
    x = table[ids]
    for *projections, out, up, down in layers:
        q, k, v = (jnp.einsum("btd,dhe->bthe", _norm(x), each) for each in projections)
        x += jnp.einsum("bthe,hed->btd", jax.nn.dot_product_attention(q, k, v, is_causal=True), out)
        x += jax.nn.silu(_norm(x) @ up) @ down
    scores = jax.nn.log_softmax((_norm(x) @ table.T).astype(jnp.float32))
    return -jnp.take_along_axis(scores, targets[..., None], -1).mean()


def _arguments(sizes: Sizes, mesh: Mesh) -> tuple[Any, ...]:
    random = np.random.default_rng(0)
    width, heads = sizes.width, (sizes.heads, sizes.head_width)

    def weight(shape: tuple[int, ...], *axes: str | None) -> Any:
        values = (random.standard_normal(shape, np.float32) * width**-0.5).astype(jnp.bfloat16)
        return jax.device_put(values, NamedSharding(mesh, PartitionSpec(*axes)))

    layers = [
        [
            *(weight((width, *heads), None, "tp") for _ in "qkv"),
            weight((*heads, width), "tp"),
            weight((width, 4 * width), None, "tp"),
            weight((4 * width, width), "tp"),
        ]
        for _ in range(sizes.layers)
    ]
    tokens = random.integers(sizes.vocabulary, size=(2, sizes.batch, sizes.tokens), dtype=np.int32)
    batch = jax.device_put(list(tokens), NamedSharding(mesh, PartitionSpec("dp")))
    return (weight((sizes.vocabulary, width), "tp"), layers), *batch


def _distance(got: Any, wanted: Any) -> float:
    got, wanted = np.asarray(got, np.float32), np.asarray(wanted, np.float32)
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def main(platform: str, count: int) -> None:
    jax.config.update("jax_num_cpu_devices", count)
    try:
        devices = jax.devices(platform)[:count]
    except RuntimeError as error:
        print_row("skipped", f"JAX finds no {platform} device: {error}")
        return
    mesh = Mesh(np.array(devices).reshape(mesh_shape(count)), ("dp", "tp"))
    arguments = _arguments(SIZES[platform], mesh)
    placed = NamedSharding(mesh, PartitionSpec()), jax.tree.map(lambda x: x.sharding, arguments[0])

    def run(jit: Any) -> tuple[list[Any], float]:
        step = jit(jax.value_and_grad(_loss), out_shardings=placed)
        results = jax.tree.leaves(step(*arguments))
        return results, median_seconds(lambda: jax.block_until_ready(step(*arguments)))

    (got, seconds), (wanted, theirs) = run(shardc.jit), run(jax.jit)
    worst = float(np.max(list(map(_distance, got, wanted))))  # NumPy's max keeps a NaN
    print_comparison(f"{count} {platform}", worst, seconds, "jax.jit", theirs)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
