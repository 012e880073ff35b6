"""The same Llama in JAX, with Megatron's shardings and a cache that is updated in place."""

from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from safetensors.numpy import load_file

from ..corpus.programs import attend, rms_norm
from ..step import Step
from . import folder as prepared


def _forward(config: Any, weights: Any, caches: Any, ids: Any, position: Any) -> tuple[Any, Any]:
    size, places = config["head_dim"], position + jnp.arange(ids.shape[1])
    rates = config["rope_parameters"]["rope_theta"] ** (-jnp.arange(0, size, 2) / size)
    angles = (places[:, None] * rates)[:, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)

    def rotated(x: Any) -> Any:
        low, high = jnp.split(x, 2, -1)
        return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)

    x, updated = weights["model.embed_tokens"][ids], []
    for index in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{index}."
        w = {name.rpartition(".")[2]: v for name, v in weights.items() if name.startswith(prefix)}
        h = rms_norm(x, w["input_layernorm"])
        q, k, v = ((h @ w[f"{name}_proj"]).reshape(*ids.shape, -1, size) for name in "qkv")
        q, k = rotated(q), rotated(k)
        if caches:
            write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=position, axis=1)
            k, v = map(write, caches[index], (k, v))
            updated.append((k, v))
        x += attend(q, k, v, jnp.arange(k.shape[1]) <= places[:, None]) @ w["o_proj"]
        h = rms_norm(x, w["post_attention_layernorm"])
        x += (jax.nn.silu(h @ w["gate_proj"]) * (h @ w["up_proj"])) @ w["down_proj"]
    head = weights.get("lm_head", weights["model.embed_tokens"])
    return rms_norm(x, weights["model.norm"]) @ head.T, updated


def _start(folder: Path, devices: int) -> tuple[Any, Any, Any, Any]:
    jax.config.update("jax_num_cpu_devices", devices)
    mesh, weights = Mesh(np.array(jax.devices()), ("tp",)), {}
    for key, x in load_file(folder / "checkpoint" / "model.safetensors").items():
        name, spec = key.removesuffix(".weight"), P("tp") if x.ndim == 2 else P()
        if name.endswith("_proj"):
            x, spec = (
                x.T.copy(),
                P("tp") if name.endswith(("o_proj", "down_proj")) else P(None, "tp"),
            )
        weights[name] = jax.device_put(x, NamedSharding(mesh, spec))
    ids = jax.device_put(prepared.inputs(folder)[0], NamedSharding(mesh, P()))
    return prepared.facts(folder)["config"], weights, ids, mesh


def prefill(folder: Path, devices: int) -> Step:
    config, weights, ids, _ = _start(folder, devices)
    forward = jax.jit(partial(_forward, config, caches=None, position=0))

    def run() -> Any:
        return forward(weights, ids=ids)[0].block_until_ready()

    return Step(run, [np.asarray(run())])


def decode(folder: Path, devices: int) -> Step:
    config, weights, ids, mesh = _start(folder, devices)
    forward = jax.jit(partial(_forward, config), donate_argnums=1)
    shape = (*ids.shape, config["num_key_value_heads"], config["head_dim"])
    empty = partial(jnp.zeros, shape, device=NamedSharding(mesh, P(None, None, "tp")))
    caches = [(empty(), empty()) for _ in range(config["num_hidden_layers"])]
    caches, token = forward(weights, caches, ids[:, :-1], 0)[1], ids[:, -1:]

    def run() -> Any:
        nonlocal caches
        logits, caches = jax.block_until_ready(forward(weights, caches, token, ids.shape[1] - 1))
        return logits

    return Step(run, [np.asarray(run())[:, -1]])
