"""What a call costs before any work is done: a tiny function of a tree, on two devices."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import shardc
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..step import Step

CALLS = 200
LEAVES = 16


def prepare(_folder: Path) -> dict[str, float]:
    return {}


def call(_folder: Path, ours: bool) -> Step:
    jax.config.update("jax_num_cpu_devices", 2)
    rows = NamedSharding(Mesh(jax.devices(), ("x",)), PartitionSpec("x"))
    tree = jax.device_put([np.arange(8, dtype=np.float32) + i for i in range(LEAVES)], rows)
    jit: Any = shardc.jit if ours else jax.jit
    total = jit(sum_of, in_shardings=rows, out_shardings=rows)

    def run() -> None:
        for _ in range(CALLS):
            total(tree).block_until_ready()

    return Step(run, [np.asarray(total(tree))], repeats=CALLS)


def sum_of(tree: list[jax.Array]) -> Any:
    return sum(tree)
