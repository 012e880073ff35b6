"""A gloo world whose ranks are threads of this process, which spares each the import of PyTorch."""

import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.testing._internal.distributed.multi_threaded_pg import _install_threaded_pg

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["TORCH_FR_BUFFER_SIZE"] = "0"  # The flight recorder expects one rank per process.
torch._C._distributed_c10d._set_thread_isolation_mode(True)
_install_threaded_pg()  # Each thread then has process groups of its own.


class World:
    def __init__(self, size):
        self.threads = [ThreadPoolExecutor(1) for _ in range(size)]
        options = {"store": dist.HashStore(), "world_size": size, "timeout": timedelta(seconds=30)}
        self.run(lambda rank: dist.init_process_group("gloo", rank=rank, **options))
        # Gloo's threads abort the process if they outlive the interpreter. A plain atexit would
        # come too late, when the executors take no more work.
        threading._register_atexit(self.run, lambda _: dist.destroy_process_group())

    def run(self, function):
        """Calls `function(rank)` on every rank at once, and lists the results."""
        calls = [thread.submit(function, rank) for rank, thread in enumerate(self.threads)]
        return [call.result() for call in calls]


@functools.cache
def world(size):
    return World(size)


@functools.cache
def meshes(*shape):
    """The world of that many ranks, and each rank's DeviceMesh."""
    ranks = world(torch.Size(shape).numel())
    return ranks, ranks.run(lambda _: init_device_mesh("cpu", shape))
