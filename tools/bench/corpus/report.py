"""The corpus's part of `./dev bench`."""

import hashlib
import importlib.metadata
import shutil
import subprocess
import sys
from pathlib import Path

from . import score
from .architectures import ARCHITECTURES
from .neighbours import NEIGHBOURS
from .programs import LARGE, PROGRAMS
from .sizes import LARGE_SIZES, SIZES

PACKAGE = Path(__file__).parent


def run_module(name: str, *arguments: Path, log: Path) -> bool:
    """In a new process, since JAX fixes its device count once. XLA's warnings go to `log`."""
    with log.open("w") as errors:
        command = [sys.executable, "-m", f"{__package__}.{name}", *map(str, arguments)]
        failed = subprocess.run(command, stderr=errors, check=False).returncode
    if failed:
        print(f"{name} failed: see {log}")
    return not failed


def export(folder: Path) -> bool:
    """Keeps an earlier export of the same programs by the same JAX."""
    digest = hashlib.sha256(importlib.metadata.version("jax").encode())
    for source in sorted(PACKAGE.glob("*.py")):
        digest.update(source.read_bytes())
    stamp = folder / "exported"
    if stamp.exists() and stamp.read_text() == digest.hexdigest():
        return True
    print("\nExporting the corpus, which takes some minutes", flush=True)
    for model in folder.glob("*/model.mlir"):
        shutil.rmtree(model.parent)
    folder.mkdir(parents=True, exist_ok=True)
    for module in ("export", "xla_gpu"):
        if not run_module(module, folder, log=folder / f"{module}.log"):
            return False
    stamp.write_text(digest.hexdigest())
    return True


def run(tools: Path, folder: Path) -> bool:
    """Whether all values match JAX's and all plans hold. A missed compile time is only printed."""
    if not export(folder):
        return False
    print("\nValues", flush=True)
    held = score.values(tools, folder)
    held &= run_module("jit", log=folder / "jit.log")
    print("\nPlans, against XLA's GPU pipeline", flush=True)
    held &= score.plans(tools, folder, target=1, pipeline="xla_gpu.json")
    print("\nPlans, against its CPU pipeline", flush=True)
    held &= score.plans(tools, folder, [*PROGRAMS, *LARGE])
    print("\nPlans for further architectures and sizes", flush=True)
    held &= score.plans(tools, folder, [*ARCHITECTURES, *SIZES, *LARGE_SIZES], target=1)
    print("\nPlans that read neighbours along a sharded dimension", flush=True)
    held &= score.plans(tools, folder, [*NEIGHBOURS], target=1)
    print("\nshardc.jit against jax.jit, compiled for H100s", flush=True)
    held &= run_module("jit_on_h100s", folder, log=folder / "jit_on_h100s.log")
    print("\nCompile times", flush=True)
    return run_module("timing", tools, log=folder / "timing.log") and held
