# REQUIRES: torch
# RUN: rm -rf %t && env GLOO_SOCKET_IFNAME=lo %python %s %t | FileCheck %s

import copy

import shardc
import torch
import torch.distributed as dist
from pytorch_checks import compare, load, scratch
from torch import nn
from torch.distributed.tensor import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

model, x = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 6)), torch.randn(3, 6)


def export(rank):
    dist.init_process_group("gloo", (scratch() / "store").as_uri(), rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    shardc.export(parallelize_module(copy.deepcopy(model), mesh, plan), (x,), scratch())
    dist.destroy_process_group()


torch.multiprocessing.start_processes(export, nprocs=2, start_method="fork")
compiled = load(scratch() / "model.mlir")
print(compiled.mesh, compiled.shard_shape("0.weight", 1), compiled.shard_shape("2.weight", 1))
compare("values", compiled(x), {"result0": model(x)})
# CHECK: {'tp': 2} (4, 6) (6, 4)
# CHECK-NEXT: values: ok
