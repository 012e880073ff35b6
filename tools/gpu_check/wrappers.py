"""Runs a training step through shardc.jit and shardc.parallelize, each in new processes."""

import importlib.util
import json
import os
import re
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from .bundle import COMPILER_ARCHIVE, WRAPPERS, Contents
from .checks import list_gpus
from .processes import run_together
from .report import Report, Row

ROW_SECONDS = 60


def _run(name: str, folder: Path, rehearsal: bool, compiler: str, deadline: float) -> Row:
    framework, is_sharded = WRAPPERS[name]
    available = 2 if rehearsal else len(list_gpus())
    if not importlib.util.find_spec(framework):
        return Row(name, "skipped", f"{framework} is not installed")
    if available < 1 + is_sharded:
        return Row(name, "skipped", f"nvidia-smi lists {'one' if available else 'no'} GPU")
    devices = max(n for n in (2, 4, 8) if n <= available) if is_sharded else 1
    platform = "cpu" if rehearsal else "cuda"
    command = [sys.executable, "-m", f"gpu_check.{framework}_step", platform, str(devices)]
    with tempfile.TemporaryDirectory() as scratch:
        shared = {"PATH": os.pathsep.join([f"{compiler}/bin", os.environ["PATH"]])}
        shared["STORE"] = f"{scratch}/store"  # where PyTorch's processes meet
        processes = devices if framework == "torch" else 1
        variables = [shared | {"RANK": str(rank)} for rank in range(processes)]
        deadline = min(deadline, time.monotonic() + ROW_SECONDS)
        outcome = run_together(folder, command, variables, deadline)
    printed = re.search(r"(?m)^row: (.*)$", outcome.output)
    if outcome.failure or not printed:
        return Row(name, "FAILED", outcome.failure or "it printed no row", outcome.output)
    verdict, detail = json.loads(printed[1])
    return Row(name, verdict, detail, outcome.output)


def run_all(
    folder: Path, contents: Contents, only: re.Pattern[str], report: Report, deadline: float
) -> None:
    names = list(filter(only.search, contents.wrappers))
    if not names:
        return
    with tempfile.TemporaryDirectory() as compiler:
        with tarfile.open(folder / COMPILER_ARCHIVE) as archive:
            archive.extractall(compiler, filter="data")
        for name in names:
            report.add_benchmark(_run(name, folder, contents.rehearsal, compiler, deadline))
