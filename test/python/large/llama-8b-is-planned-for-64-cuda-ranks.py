# Llama-3-8B starts from the meta device on a fake process group of 64 CUDA ranks. Its plan sends less
# than FSDP2 with Megatron's plan, and the time to make it is printed.
# REQUIRES: transformers
# RUN: %python %s

import os

import shardc
import torch
import torch.distributed as dist
import transformers
from shardc.pytorch.parallel import module
from torch.distributed.device_mesh import DeviceMesh
from torch.testing._internal.distributed.fake_pg import FakeStore

DP, TP, LENGTH = 8, 8, 4096
dist.init_process_group("fake", rank=0, world_size=DP * TP, store=FakeStore())
mesh = DeviceMesh("cuda", torch.arange(DP * TP).view(DP, TP), mesh_dim_names=("dp", "tp"))
config = transformers.LlamaConfig(vocab_size=128256, intermediate_size=14336, num_key_value_heads=8)
with torch.device("meta"):
    model = transformers.LlamaForCausalLM(config).bfloat16()
    ids = torch.zeros(DP, LENGTH, dtype=torch.long)

trace, traced_at = module.TracedCall, []


def cpu_seconds():
    return sum(os.times()[:4])  # the compiler's process included


def timed_trace(*args, **kwargs):
    traced = trace(*args, **kwargs)
    traced_at.append(cpu_seconds())
    return traced


module.TracedCall = timed_trace
shardc.parallelize(
    model, (ids,), {"labels": ids}, mesh=mesh, shardings=shardc.tp_plan(model), fsdp="dp"
)
seconds = cpu_seconds() - traced_at[0]
plan = model.explain().summary()
print(f"ready {seconds:.2f} CPU seconds after tracing")
print(f"{plan['bytes_sent'] / 1e9:.2f} GB in {len(plan['collectives'])} launches")

# By hand: the weights move three times, and each layer all-reduces its activations four times.
weights = sum(x.numel() for x in model.parameters()) * 2 / TP * (DP - 1) / DP
activations = LENGTH * config.hidden_size * 2 * 2 * (TP - 1) / TP
assert plan["bytes_sent"] < 3 * weights + 4 * config.num_hidden_layers * activations
