"""The machine's limits: the rates of bare multiply-adds, of oneDNN, and of reading memory."""

import ctypes
import ctypes.util
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

SIDE = 1536
STREAM_BYTES = 1 << 30  # far more than any cache


def _best_seconds(work: Callable[[], Any], seconds: float) -> float:
    deadline, times = time.perf_counter() + seconds, list[float]()
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def _matmul_rate(seconds: float) -> float:
    sgemm = ctypes.CDLL(ctypes.util.find_library("dnnl")).dnnl_sgemm
    a, b, c = (np.ones((SIDE, SIDE), np.float32) for _ in range(3))
    side, plain = ctypes.c_int64(SIDE), ctypes.c_char(b"N")
    arguments = [plain, plain, side, side, side, ctypes.c_float(1), a.ctypes, side, b.ctypes, side]
    best = _best_seconds(lambda: sgemm(*arguments, ctypes.c_float(0), c.ctypes, side), seconds)
    assert c[-1, -1] == SIDE
    return 2 * SIDE**3 / best


def _read_rate(seconds: float, cores: int) -> float:
    pieces = np.array_split(np.ones(STREAM_BYTES // 4, np.int32), cores)
    with ThreadPoolExecutor(cores) as pool:
        return STREAM_BYTES / _best_seconds(lambda: list(pool.map(np.max, pieces)), seconds)


def _arithmetic_rate(folder: Path, seconds: float, cores: int) -> float:
    folder.mkdir(parents=True, exist_ok=True)
    source, library = Path(__file__).with_name("multiply_add.c"), folder / "multiply_add.so"
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    loop = ctypes.CDLL(str(library)).multiply_add
    loop.restype = ctypes.c_double
    with ThreadPoolExecutor(cores) as pool:
        best = _best_seconds(lambda: list(pool.map(lambda _: loop(), range(cores))), seconds)
    return cores * float(loop()) / best


def rates(folder: Path, kinds: list[str], seconds: float, cores: int) -> dict[str, float]:
    measures: dict[str, Callable[[], float]] = {
        "bytes": lambda: _read_rate(seconds, cores),
        "flops": lambda: _arithmetic_rate(folder, seconds, cores),
        "onednn": lambda: _matmul_rate(seconds),
    }
    return {kind: measures[kind]() for kind in kinds}
