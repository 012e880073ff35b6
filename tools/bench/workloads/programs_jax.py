"""The corpus's programs on two ranks: their export, and JAX as a contender."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec

from ..corpus import export, neighbours, programs
from ..step import Step
from . import folder as prepared
from .ours import compile_model

RANKS = 2


def _program(kind: str, **sizes: Any) -> programs.Program:
    if "model" in sizes:
        sizes["model"] = programs.Decoder(*sizes["model"])
    if "cache_dim" in sizes:
        sizes["cache_spec"] = PartitionSpec(*[None] * sizes.pop("cache_dim"), "tp")
    if "mesh" not in sizes:
        sizes["ranks"] = RANKS
    return getattr(neighbours if kind == "stencil" else programs, kind)(**sizes)


def prepare(folder: Path, **description: Any) -> dict[str, float]:
    jax.config.update("jax_num_cpu_devices", RANKS)
    program = _program(**description)
    leaves, tree = jax.tree.flatten(program.args)
    prepared.save(
        folder,
        jax.tree.leaves(export.sample(program)),
        description=description,
        tree=tree.unflatten(range(len(leaves))),
        specs=[list(leaf.spec) for leaf in leaves],
    )
    (folder / "model.mlir").write_text(export.module_text(program))
    work = compile_model(folder / "model.mlir", program.mesh)
    if description["kind"] == "decode":  # It reads all arguments, and returns the caches anew.
        caches = jax.tree.leaves(program.args[1])
        work["bytes"] = sum(4 * math.prod(leaf.shape) for leaf in [*leaves, *caches])
    if description["kind"] == "stencil":  # Each step reads the grid and writes it.
        return {"bytes": 8 * math.prod(leaves[0].shape) * description["steps"]}
    return work if work["flops"] else {}


def call(folder: Path, devices: int, donates: bool = False) -> Step:
    """If it `donates`, each call takes the last one's result, and may write over it."""
    jax.config.update("jax_num_cpu_devices", devices)
    program = _program(**prepared.facts(folder)["description"])
    args = jax.tree.unflatten(jax.tree.structure(program.args), prepared.inputs(folder))
    jit = partial(jax.jit, donate_argnums=[0] * donates)
    lowered = export.lower(program, jit=jit) if devices > 1 else jit(program.fn).lower(*args)
    compiled = lowered.compile()
    args = jax.device_put(args, compiled.input_shardings[0])

    def run() -> Any:
        nonlocal args
        results = jax.block_until_ready(compiled(*args))
        args = (results, *args[1:]) if donates else args
        return results

    return Step(run, list(map(np.array, jax.tree.leaves(run()))))
