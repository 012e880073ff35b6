"""Compile times on the Llama 8B training step, beside Shardy's and XLA's and at tenfold depth.

usage: python -m bench.corpus.timing BIN_FOLDER
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import jax
from jax.interpreters import mlir
from jaxlib.mlir import ir, passmanager

from .export import MOST_DEVICES, lower, module_text
from .programs import LLAMA_8B, llama_train

SHARDY = (
    "builtin.module(sdy-propagation-pipeline,"
    "func.func(sdy-insert-explicit-reshards{enable-full-version=true},sdy-reshard-to-collectives))"
)
REPEATS = 5
DEEPER, MOST_GROWTH = 10, 12

# A child's peak memory starts from its parent's, so a small process has to start the command.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def whole_process(command: list[str | Path], repeats: int) -> tuple[float, ...]:
    """The shortest time, with that run's peak memory in bytes."""
    runs = (
        subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *command])
        for _ in range(repeats)
    )
    return min(tuple(map(float, run.split())) for run in runs)


def shardy_seconds(text: str) -> float:
    """Parsing and passes only: the process and its dialects are loaded already."""
    with mlir.make_ir_context():
        passes = passmanager.PassManager.parse(SHARDY)
        return seconds(lambda: passes.run(ir.Module.parse(text).operation))


def main(tools: Path, folder: Path) -> None:
    jax.config.update("jax_num_cpu_devices", MOST_DEVICES)
    program = llama_train(LLAMA_8B)
    text = module_text(program)
    shallow, deep = folder / "shallow.mlir", folder / "deep.mlir"
    shallow.write_text(text)
    deep.write_text(module_text(llama_train(replace(LLAMA_8B, layers=DEEPER * LLAMA_8B.layers))))
    rows: list[tuple[str, list[str | Path], str, float, int]] = [
        ("explain", [], "Shardy's passes", min(shardy_seconds(text) for _ in range(REPEATS)), 2),
        ("compile", ["-o", folder / "model.so"], "XLA", seconds(lower(program).compile), 5),
    ]
    for verb, options, peer, theirs, target in rows:
        ours, memory = whole_process([tools / "shardc", verb, shallow, *options], REPEATS)
        slower, larger = whole_process([tools / "shardc", verb, deep, *options], 2)
        print(
            f"shardc {verb}: {ours:.3f} s and {memory / 1e6:.0f} MB;",
            f"{peer}: {theirs:.3f} s, {theirs / ours:.2f}x (target {target}x)",
        )
        print(
            f"  {DEEPER} times the layers: {slower / ours:.1f}x the time and",
            f"{larger / memory:.1f}x the memory (at most {MOST_GROWTH}x)",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
