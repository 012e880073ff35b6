"""One process of a job."""

import gc
import importlib
import json
import os
import re
import resource
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from .step import OUTPUTS_FILE, Step

FEWEST_RUNS = 3


def seconds_of(step: Step) -> float:
    start = time.perf_counter()
    step.run()
    return time.perf_counter() - start


def peak_bytes(step: Step) -> int:
    if step.in_child:
        return 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def timed(step: Step, folder: Path, seconds: float) -> dict[str, Any]:
    if os.environ["RANK"] == "0":
        np.savez(folder / OUTPUTS_FILE, *step.outputs)
    step.outputs.clear()
    gc.collect()
    runs = step.agree(max(FEWEST_RUNS, int(seconds / seconds_of(step))))
    # Resets the peak, so that loading and compiling do not count.
    Path("/proc/self/clear_refs").write_text("5")
    median = statistics.median(
        step.run() if step.times_itself else seconds_of(step) for _ in range(runs)
    )
    return {"seconds": median / step.repeats, "peak_bytes": peak_bytes(step)}


def call(function: str, /, *args: Any, **options: Any) -> Any:
    module, name = function.split(".")
    return getattr(importlib.import_module(f"bench.workloads.{module}"), name)(*args, **options)


def main(function: str, options: dict[str, Any], folder: str, seconds: float, report: str) -> None:
    result = call(function, Path(folder), **options)
    if isinstance(result, Step):
        result = timed(result, Path(folder), seconds)
    Path(report).write_text(json.dumps(result))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
