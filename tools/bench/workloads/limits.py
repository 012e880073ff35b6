"""The machine's physical limits: oneDNN's f32 matmul rate, and the rate at which memory is read."""

import ctypes
import ctypes.util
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


def rates(_folder: Path, seconds: float, cores: int) -> dict[str, float]:
    return {"bytes": _read_rate(seconds, cores), "flops": _matmul_rate(seconds)}
