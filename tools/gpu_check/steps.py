"""What jax_step.py and torch_step.py share. Each takes `cpu` or `cuda`, and a number of devices.

Their model is a decoder in bf16 whose head is tied to its embedding. Its mesh has two devices on
"tp", if there are several, and the rest on "dp".
"""

import json
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

TOLERANCE = 5e-2
WARM_UP_CALLS, TIMED_CALLS = 3, 10


class Sizes(NamedTuple):
    batch: int
    tokens: int
    vocabulary: int
    heads: int
    head_width: int
    layers: int

    @property
    def width(self) -> int:
        return self.heads * self.head_width


SIZES = {"cpu": Sizes(2, 16, 256, 2, 16, 1), "cuda": Sizes(8, 1024, 32768, 16, 128, 2)}


def mesh_shape(devices: int) -> tuple[int, int]:
    return (devices // 2, 2) if devices > 1 else (1, 1)


def median_seconds(step: Callable[[], object]) -> float:
    """`step` waits for its device. All processes make the same number of calls, as they must."""
    times = []
    for _ in range(WARM_UP_CALLS + TIMED_CALLS):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UP_CALLS:])


def print_row(verdict: str, detail: str) -> None:
    print(f"\nrow: {json.dumps([verdict, detail])}", flush=True)


def print_comparison(where: str, error: float, seconds: float, peer: str, theirs: float) -> None:
    detail = f"error {error:.0e}, {seconds * 1e3:.3f} ms on {where}, {theirs / seconds:.2f}x {peer}"
    print_row("ok" if error <= TOLERANCE else "FAILED", detail)
