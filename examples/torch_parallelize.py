"""Trains an MLP that shardc.parallelize has sharded, and shows the plan.

torchrun --standalone --nproc-per-node 2 torch_parallelize.py
"""

import os

import shardc
import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh

ranks = int(os.environ["WORLD_SIZE"])
device = "cuda" if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]) else "cpu"
distributed.init_process_group("nccl" if device == "cuda" else "gloo")
mesh = init_device_mesh(device, (ranks,), mesh_dim_names=("tp",))

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)).to(device)
x, y = torch.randn(2, 64, 256).to(device)

# The one new line. The first layer is sharded by its outputs, and the second by its inputs.
shardings = {"0.weight": ("tp", None), "2.weight": (None, "tp")}
model = shardc.parallelize(model, (x,), mesh=mesh, shardings=shardings)

report = [model.explain(x)]
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(3):
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    report.append(f"loss {loss:.3f}")

if distributed.get_rank() == 0:
    print(*report, sep="\n")
# PyTorch can abort if Python exits while a thread of gloo still holds the last tensor.
distributed.barrier()
distributed.destroy_process_group()
