# REQUIRES: torch
# RUN: rm -rf %t && env GLOO_SOCKET_IFNAME=lo %python %s %t | FileCheck %s

import copy

import shardc
import torch
import torch.distributed as dist
from pytorch_checks import compare, load, scratch
from torch import nn
from torch.distributed.tensor import DTensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

model, x = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 6)), torch.randn(3, 6)


class Loss(nn.Sequential):
    def forward(self, x):
        return super().forward(x).square().mean()


def descent(net):
    by_id, by_object = {id(net[0].weight)}, {net[2].weight}

    class Descent(torch.optim.SGD):
        """It must find the parameters in its tables, and see whole tensors."""

        def step(self):
            for p in self.param_groups[0]["params"]:
                assert not isinstance(p, DTensor)
                p.grad.mul_(1 + (id(p) in by_id) + (p in by_object))
            super().step()

    return Descent(net.parameters(), 0.5, momentum=0.9)


def export(rank):
    dist.init_process_group("gloo", (scratch() / "store").as_uri(), rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    sharded = parallelize_module(copy.deepcopy(model), mesh, plan)
    shardc.export(sharded, (x,), scratch())
    shardc.export(Loss(*sharded), (x,), scratch("step"), optimizer=descent(sharded))
    assert all(isinstance(p, DTensor) for p in sharded.parameters())
    dist.destroy_process_group()


torch.multiprocessing.start_processes(export, nprocs=2, start_method="fork")
compiled = load(scratch() / "model.mlir")
print(compiled.mesh, compiled.shard_shape("0.weight", 1), compiled.shard_shape("2.weight", 1))
compare("values", compiled(x), {"result0": model(x)})
# CHECK: {'tp': 2} (4, 6) (6, 4)
# CHECK-NEXT: values: ok

trainer, optimizer = load(scratch("step") / "model.mlir"), descent(model)
for _ in range(2):
    trainer(x)
    optimizer.zero_grad()
    Loss(*model)(x).backward()
    optimizer.step()
compare("trained", {name: trainer.state(name) for name in model.state_dict()}, model.state_dict())
print(trainer.shard_shape("2.weight.momentum_buffer", 1))
# CHECK-NEXT: trained: ok
# CHECK-NEXT: (6, 4)
