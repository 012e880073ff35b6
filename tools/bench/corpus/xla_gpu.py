"""Adds what XLA's GPU pipeline sends to a folder that export.py wrote. It needs no GPU.

usage: python -m bench.corpus.xla_gpu FOLDER [NAME ...]

FOLDER/NAME/xla_gpu.json    bytes sent per rank, without and with hints, and launches

XLA compiles for a description of H100s, eight to a host. That takes JAX's CUDA plugin and a CUDA
toolkit. Without names it writes the programs of programs.py.
"""

import hashlib
import json
import math
import sys
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

from . import export, xla
from .programs import LARGE, PROGRAMS, Program

CACHE = "compiled"  # a folder beside the programs'
# The kernels never run, and how well they are optimised changes none of the counts.
QUICK_KERNELS = {"xla_backend_optimization_level": 0, "xla_gpu_disable_gpuasm_optimizations": True}
GPUS_PER_HOST = 8
# An xla.GpuTargetConfigProto.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 84929347584 memory_bandwidth: 3352320000000
}
"""


def h100s(count: int) -> list[Any]:
    per_host = count if count <= GPUS_PER_HOST else math.gcd(count, GPUS_PER_HOST)
    shape = f"{count // per_host}x1x{per_host}"
    return topologies.get_topology_desc(platform="cuda", target_config=H100, topology=shape).devices


def measure(lowered: Any, cache: Path) -> dict[str, int]:
    """XLA's counts for one rank and call. `cache` keeps them, since compiling takes seconds."""
    digest = hashlib.sha256((jax.__version__ + lowered.as_text()).encode())
    digest.update(Path(xla.__file__).read_bytes())
    kept = cache / f"{digest.hexdigest()}.json"
    if not kept.exists():
        compiled = lowered.compile(QUICK_KERNELS)
        hlo = compiled.as_text()
        launches = xla.executed(hlo, xla.gpu_collectives)
        found = {
            "collectives": sum(trips for trips, _ in launches),
            "bytes_sent": round(sum(trips * sent for trips, (_, sent) in launches)),
            "temporary_bytes": compiled.memory_analysis().temp_size_in_bytes,
            "flops": sum(trips * flops for trips, flops in xla.executed(hlo, xla.products)),
        }
        cache.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(found))
    return json.loads(kept.read_text())


def lower(program: Program, **options: Any) -> Any:
    return export.lower(program, devices=h100s(math.prod(program.mesh.values())), **options)


def facts(program: Program, cache: Path) -> dict[str, int]:
    plain, hinted = measure(lower(program), cache), lower(program, hints=True)
    with_hints = measure(hinted, cache) if export.has_hints(hinted) else plain
    return {
        "collectives": plain["collectives"],
        "bytes_sent": plain["bytes_sent"],
        "hinted_bytes_sent": with_hints["bytes_sent"],
    }


def main(root: str, *names: str) -> None:
    jax.config.update("jax_platforms", "cpu")
    for name in names or PROGRAMS | LARGE:
        found = facts(export.EVERYTHING[name], Path(root, CACHE))
        Path(root, name, "xla_gpu.json").write_text(json.dumps(found, indent=2) + "\n")
        print(name, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
