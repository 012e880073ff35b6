"""shardc without Python: shardc-run and the C API, each in a process that times its own calls."""

import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import shardc
from safetensors.numpy import load_file, save_file
from shardc import toolchain

from ..step import Step
from . import folder as prepared

INCLUDE = Path(__file__).resolve().parents[3] / "include"
SECONDS_A_PROCESS = 0.3
FEWEST_CALLS, MOST_CALLS = 3, 10_000


def link(source: Path, program: Path) -> None:
    libraries = toolchain.prefix() / "lib"
    flags = ["-O2", f"-I{INCLUDE}", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    files: list[Any] = [source, "-lshardc-runtime", "-o", program]
    subprocess.run([os.environ.get("CC", "cc"), *flags, *files], check=True)


def _step(folder: Path, time_calls: Callable[[Path, Path, Path, str], float]) -> Step:
    library = folder / "model.so"
    inputs, outputs = folder / "inputs.safetensors", folder / "outputs.safetensors"
    with shardc.load(library) as model:
        function = model[None]
    save_file(dict(zip(function.inputs, prepared.inputs(folder), strict=True)), inputs)
    seconds = time_calls(library, inputs, outputs, str(FEWEST_CALLS))
    calls = min(max(FEWEST_CALLS, int(SECONDS_A_PROCESS / seconds)), MOST_CALLS)
    results = list(map(load_file(outputs).get, function.outputs))
    return Step(
        lambda: time_calls(library, inputs, outputs, str(calls)),
        results,
        in_child=True,
        times_itself=True,
    )


def shardc_run(folder: Path) -> Step:
    tool, stats = toolchain.prefix() / "bin" / "shardc-run", folder / "stats.json"

    def time_calls(library: Path, inputs: Path, outputs: Path, calls: str) -> float:
        files: list[Any] = ["--inputs", inputs, "--outputs", outputs, "--stats", stats]
        subprocess.run([tool, library, *files, "--repeat", calls], check=True)
        return float(json.loads(stats.read_text())["median_seconds"])

    return _step(folder, time_calls)


def c_api(folder: Path) -> Step:
    program = folder / "time_calls"
    link(Path(__file__).with_name("time_calls.c"), program)
    return _step(folder, lambda *arguments: float(subprocess.check_output([program, *arguments])))
