"""Runs the bundle's models and test programs, and compares their results with the CPU's."""

import functools
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors

from .bundle import CALLS, PROGRAMS, Case, Contents
from .processes import Command, run_together
from .report import Row

MOST_SECONDS = 90  # of one check
SANITIZER_TOOLS = ("memcheck", "racecheck")


def _read(path: Path) -> dict[str, np.ndarray]:
    tensors = {}
    for name, tensor in safetensors.deserialize(path.read_bytes()):
        kind, data = tensor["dtype"], tensor["data"]
        if kind == "BF16":
            values = (np.frombuffer(data, "u2").astype("u4") << 16).view("f4")
        else:
            code = "?" if kind == "BOOL" else f"{kind[0].lower()}{int(kind[1:]) // 8}"
            values = np.frombuffer(data, code)
        tensors[name] = values.reshape(tensor["shape"])
    return tensors


def _distance(got: np.ndarray | None, want: np.ndarray) -> float:
    """Relative to the norm. Integers and infinities must be equal, and NaN is never right."""
    if got is None or got.shape != want.shape:
        return np.inf
    exact = ~np.isfinite(want) if want.dtype.kind == "f" else np.ones(want.shape, bool)
    if not np.array_equal(got[exact], want[exact]) or not np.isfinite(got[~exact]).all():
        return np.inf
    got, want = got[~exact].astype("f8"), want[~exact].astype("f8")
    return float(np.linalg.norm(got - want) / max(float(np.linalg.norm(want)), 1e-30))


@functools.cache
def _gpu_count() -> int:
    if not shutil.which("nvidia-smi"):
        return 0
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout.count(b"UUID: GPU")


def _rank_variables(ranks: int) -> list[dict[str, str]]:
    """What torchrun would set, and what makes NCCL accept several ranks on one GPU."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = {"WORLD_SIZE": str(ranks), "NCCL_COMM_ID": address}
    shared |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    return [
        shared
        | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
        | ({"NCCL_HOSTID": f"rank-{rank}"} if ranks > _gpu_count() else {})
        for rank in range(ranks)
    ]


def _run(name: str, folder: Path, command: Command, ranks: int, deadline: float) -> Row:
    deadline = min(deadline, time.monotonic() + MOST_SECONDS)
    outcome = run_together(folder, command, _rank_variables(ranks), deadline)
    return Row(name, not outcome.failure, outcome.failure, outcome.output)


def _run_case(
    name: str, folder: Path, case: Case, ranks: int, wrapper: Command, deadline: float
) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        outputs = Path(scratch, "outputs.safetensors")
        command = [*wrapper, *case.command(folder, case.library(folder, ranks), outputs)]
        row = _run(name, folder, command, ranks, deadline)
        if not row.passed:
            return row
        got, want = _read(outputs), _read(case.expected(folder))
    distance, worst = max((_distance(got.get(key), want[key]), key) for key in want)
    detail = f"{worst} is {distance:.1e} from the CPU's after {CALLS} calls"
    return Row(name, distance <= case.tolerance, detail)


def run_all(folder: Path, contents: Contents, only: re.Pattern[str], deadline: float) -> list[Row]:
    jobs: dict[str, Callable[[str], Row]] = {}

    def add_case(title: str, case: Case, ranks: int, wrapper: Command = ()) -> None:
        jobs[f"{case.name} {title}"] = lambda name: _run_case(
            name, folder, case, ranks, wrapper, deadline
        )

    def add_program(program: str) -> None:
        ranks, command = PROGRAMS[program]
        jobs[program] = lambda name: _run(name, folder, command.split(), ranks, deadline)

    for program in contents.programs:
        add_program(program)
    for case in contents.cases:
        for ranks in sorted({1, case.ranks}):
            add_case(f"on {ranks}", case, ranks)
    for tool in SANITIZER_TOOLS:
        for case in contents.cases:
            add_case(tool, case, 1, ["compute-sanitizer", "--error-exitcode=1", f"--tool={tool}"])
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda name: jobs[name](name), filter(only.search, jobs)))
