"""What the tests of `shardc.parallelize` share."""

import copy
import math
import os
import sys
import uuid

import shardc
import torch
import torch.distributed as dist
from pytorch_checks import compare, scratch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils._python_dispatch import TorchDispatchMode


def on_ranks(count, main):
    """Runs `main` in forked processes, which need not import PyTorch again. The first one prints."""
    import shardc.pytorch.parallel.module

    # So do the modules that PyTorch imports only when it first traces.
    shardc.export(torch.nn.Linear(1, 1), (torch.ones(1),), scratch("warm"))
    store = (scratch() / str(uuid.uuid4())).as_uri()

    def start(rank):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)  # Or two threads may both renew the pool that the fork broke.
        if rank:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        dist.init_process_group("gloo", store, rank=rank, world_size=count)
        main()
        dist.barrier()
        dist.destroy_process_group()

    sys.stdout.flush()
    torch.multiprocessing.start_processes(start, nprocs=count, start_method="fork")


def make_mesh(**sizes):
    return init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))


def twins(model, *args, **options):
    """A parallelized copy of the model, and a plain one."""
    return shardc.parallelize(copy.deepcopy(model), *args, **options), copy.deepcopy(model)


def whole(x):
    return x.full_tensor() if isinstance(x, DTensor) else x


def agree(title, got, wanted, **options):
    """Compares dictionaries of tensors or DTensors. All ranks must have the same values."""
    got = {name: whole(x).detach() for name, x in got.items() if x is not None}
    compare(title, got, wanted, **options)
    copies = [None] * dist.get_world_size()
    dist.all_gather_object(
        copies, {name: x.double().nan_to_num().sum().item() for name, x in got.items()}
    )
    assert all(
        math.isclose(other[n], x, rel_tol=1e-6, abs_tol=1e-6)
        for other in copies
        for n, x in copies[0].items()
    ), title


def gradients(model):
    """Takes the parameters' gradients away."""
    found = {name: x.grad for name, x in model.named_parameters()}
    model.zero_grad()
    return found


def train(model, optimizer, batches):
    losses = []
    for ids in batches:
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def by_hand(llama, mesh):
    """FSDP2 on the usual tensor-parallel plan. Attention stays whole if its heads do not divide."""
    plan = {
        "mlp.gate_proj": ColwiseParallel(),
        "mlp.up_proj": ColwiseParallel(),
        "mlp.down_proj": RowwiseParallel(),
    }
    if llama.config.num_key_value_heads % mesh["tp"].size() == 0:
        plan |= {f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"}
        plan["self_attn.o_proj"] = RowwiseParallel()
    for layer in llama.model.layers:
        fully_shard(parallelize_module(layer, mesh["tp"], plan), mesh=mesh["dp"])
    is_tied = llama.lm_head.weight is llama.model.embed_tokens.weight
    ends = {
        "model.embed_tokens": RowwiseParallel(input_layouts=Replicate()),
        "lm_head": ColwiseParallel(output_layouts=Replicate()),
    }
    parallelize_module(llama, mesh["tp"], ends)
    if is_tied:
        llama.lm_head.weight = llama.model.embed_tokens.weight
    return fully_shard(llama, mesh=mesh["dp"])


class Traffic(TorchDispatchMode):
    """Counts the bytes that this rank hands to process groups, as a ring would send them."""

    def __init__(self):
        super().__init__()
        self.bytes = self.launches = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented  # DTensor goes first, and its collectives come back here.
        name = func._schema.name
        if "c10d" in name and "wait" not in name and "wrap" not in name:
            given = dict(zip((x.name for x in func._schema.arguments), args, strict=False))
            self.bytes += _bytes_sent(name.replace("_", ""), given)
            self.launches += 1
        return func(*args, **kwargs or {})


def _bytes_sent(name, given):
    if "process_group" in given:
        group = dist.ProcessGroup.unbox(given["process_group"])
    else:
        group = given["group_name"]
        group = (
            dist.distributed_c10d._resolve_process_group(group) if isinstance(group, str) else group
        )
    data = next(
        given[key]
        for key in ("input", "inputs", "input_tensor", "input_tensors", "tensors")
        if key in given
    )
    size, ranks = sum(x.nbytes for x in torch.utils._pytree.tree_leaves(data)), group.size()
    if "alltoall" in name and (splits := given["input_split_sizes"]):
        return size - size * splits[group.rank()] // max(sum(splits), 1)
    shares = {"allgather": ranks, "allreduce": 2, "reducescatter": 1, "alltoall": 1, "broadcast": 1}
    return (
        size * next(share for kind, share in shares.items() if kind in name) * (ranks - 1) // ranks
    )
