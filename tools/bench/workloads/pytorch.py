"""What the PyTorch contenders share. Their mode is "eager", "compile" or "dtensor"."""

import atexit
import functools
import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, init_device_mesh

from ..step import Step


@functools.cache
def mesh() -> Any:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", os.environ["RENDEZVOUS"], rank=rank, world_size=size)
    atexit.register(_leave)
    return init_device_mesh("cpu", (size,))


def _leave() -> None:
    """gloo's threads abort a process that ends while its group lives."""
    dist.barrier()
    dist.destroy_process_group()
    time.sleep(0.1)  # They need the GIL to free their last work.


def largest(number: int) -> int:
    shared = torch.tensor(number)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return int(shared)


def _wait(x: Any) -> None:
    local = x.to_local() if isinstance(x, DTensor) else x
    if hasattr(local, "wait"):
        local.wait()


def step(run: Callable[[], list[Any]], repeats: int = 1) -> Step:
    def finished() -> None:
        for x in run():
            _wait(x)

    whole = (x.full_tensor() if isinstance(x, DTensor) else x for x in run())
    outputs = [x.detach().float().clone().numpy() for x in whole]
    return Step(finished, outputs, repeats, largest if dist.is_initialized() else int)
