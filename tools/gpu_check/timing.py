"""Runs the benchmarks in processes of their own, so that a crash or a hang loses little."""

import json
import re
import sys
import time
from pathlib import Path

from .bundle import Contents
from .processes import run_together
from .report import Row


def run_all(folder: Path, contents: Contents, only: re.Pattern[str], deadline: float) -> list[Row]:
    rows: list[Row] = []
    left = list(filter(only.search, contents.workloads))
    while left:
        command = [sys.executable, "-m", "gpu_check.measure", str(folder), *left]
        outcome = run_together(folder, command, [{}], deadline)
        done = [Row(**json.loads(line)) for line in re.findall(r"(?m)^row: (.*)", outcome.output)]
        rows += done
        del left[: len(done)]
        lost = left if time.monotonic() >= deadline else left[:1]
        rows += [
            Row(name, False, outcome.failure, outcome.output * (name == left[0])) for name in lost
        ]
        left = left[len(lost) :]
    return rows
