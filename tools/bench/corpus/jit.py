"""Runs the corpus through `shardc.jit` on CPU devices, and compares with JAX on one device.

usage: python -m bench.corpus.jit [NAME ...]

Without names it runs all programs but the large ones, which are only lowered.
"""

import math
import sys
from typing import Any

import jax
import numpy as np
import shardc
from jax.sharding import Mesh, NamedSharding

from .export import EVERYTHING, MOST_DEVICES, sample
from .programs import LARGE, Program, specs
from .score import compare
from .sizes import LARGE_SIZES


def jitted(program: Program) -> Any:
    devices = np.array(jax.devices()[: math.prod(program.mesh.values())])
    mesh = Mesh(devices.reshape(*program.mesh.values()), tuple(program.mesh))
    inputs, results = jax.tree.map(
        lambda spec: NamedSharding(mesh, spec), (specs(program.args), program.results)
    )
    return shardc.jit(program.fn, in_shardings=inputs, out_shardings=results)


def by_name(results: Any) -> dict[str, np.ndarray]:
    return {f"result{i}": np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(results))}


def check(name: str) -> None:
    program = EVERYTHING[name]
    if name in LARGE | LARGE_SIZES:
        shapes = jax.tree.map(
            lambda arg: jax.ShapeDtypeStruct(arg.shape, np.int32 if arg.below else np.float32),
            program.args,
        )
        jitted(program).lower(*shapes)
    else:
        inputs = sample(program)
        compare(by_name(jitted(program)(*inputs)), by_name(jax.jit(program.fn)(*inputs)))


def main(*names: str) -> bool:
    jax.config.update("jax_num_cpu_devices", MOST_DEVICES)
    chosen, passed = names or [*EVERYTHING], 0
    for name in chosen:
        try:
            check(name)
            passed += 1
        except (shardc.Error, ValueError, jax.errors.JaxRuntimeError) as fault:
            print(f"{name}: {fault}", flush=True)
        jax.clear_caches()
    print(f"{passed} of {len(chosen)} programs pass through shardc.jit")
    return passed == len(chosen)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
