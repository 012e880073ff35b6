"""Compile times of small and large programs beside Shardy's and XLA's, and at tenfold depth.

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
from .programs import LLAMA_8B, PROGRAMS, Program, llama_train

SHARDY = (
    "builtin.module(sdy-propagation-pipeline,"
    "func.func(sdy-insert-explicit-reshards{enable-full-version=true},sdy-reshard-to-collectives))"
)
# What Shardy's passes do: from annotated StableHLO to explicit collectives.
PASSES = [
    "import-stablehlo",
    "simplify",
    "recognize",
    "simplify",
    "propagate",
    "insert-collectives",
]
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


def time_commands(tools: Path, model: Path, repeats: int) -> dict[str, tuple[float, ...]]:
    commands: dict[str, list[str | Path]] = {
        "shardc-opt": [tools / "shardc-opt", *(f"--spmd-{name}" for name in PASSES)],
        "shardc explain": [tools / "shardc", "explain"],
        "shardc compile": [tools / "shardc", "compile", "-o", model.with_suffix(".so")],
    }
    return {name: whole_process([*command, model], repeats) for name, command in commands.items()}


def compare(tools: Path, model: Path, program: Program) -> dict[str, tuple[float, ...]]:
    text = module_text(program)
    model.write_text(text)
    shardy = "Shardy's passes", min(shardy_seconds(text) for _ in range(REPEATS))
    xla = "XLA", seconds(lower(program).compile)
    measured = time_commands(tools, model, REPEATS)
    for name, (ours, memory) in measured.items():
        peer, theirs = xla if name == "shardc compile" else shardy
        print(
            f"{model.stem}, {name}: {ours:.3f} s and {memory / 1e6:.0f} MB;",
            f"{peer}: {theirs:.3f} s, {theirs / ours:.2f}x",
        )
    return measured


def main(tools: Path, folder: Path) -> None:
    jax.config.update("jax_num_cpu_devices", MOST_DEVICES)
    for name in ("softmax", "train_dp_tp"):
        compare(tools, folder / f"{name}.mlir", PROGRAMS[name])
    shallow = compare(tools, folder / "llama_8b_train.mlir", llama_train(LLAMA_8B))
    deep = folder / "deep.mlir"
    deep.write_text(module_text(llama_train(replace(LLAMA_8B, layers=DEEPER * LLAMA_8B.layers))))
    for name, (slower, larger) in time_commands(tools, deep, 2).items():
        print(
            f"{DEEPER} times the layers, {name}: {slower / shallow[name][0]:.1f}x the time and",
            f"{larger / shallow[name][1]:.1f}x the memory (at most {MOST_GROWTH}x)",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
