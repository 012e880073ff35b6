"""Compares a loss and its gradients under shardc.parallelize with PyTorch's own: see steps.py.

One process runs for each device. Its rank is in RANK, and STORE names a file where they meet.
"""

import copy
import os
import sys

import shardc
import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional

from .steps import SIZES, Sizes, median_seconds, mesh_shape, print_comparison, print_row

SHARDINGS: dict[str, tuple[str | None, ...]] = {
    **{f"*{name}.weight": ("tp", None) for name in ("table", "q", "k", "v", "up")},
    **{f"*{name}.weight": (None, "tp") for name in ("out", "down")},
}


def _norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], eps=1e-5)


class Layer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, self.heads = sizes.width, sizes.heads
        self.q, self.k, self.v, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        normal = _norm(x)
        q, k, v = (
            each(normal).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for each in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(functional.silu(self.up(_norm(x))))


class Decoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.table = nn.Embedding(sizes.vocabulary, sizes.width)
        nn.init.normal_(self.table.weight, std=sizes.width**-0.5)
        self.layers = nn.Sequential(*(Layer(sizes) for _ in range(sizes.layers)))

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        logits = _norm(self.layers(self.table(ids))) @ self.table.weight.T
        return functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten())


def _step(model: nn.Module, *batch: Tensor) -> Tensor:
    model.zero_grad()
    loss = model(*batch)
    loss.backward()
    if loss.is_cuda:
        torch.cuda.synchronize()
    return loss.detach()


def main(platform: str, count: int) -> None:
    if platform == "cuda" and not torch.cuda.is_available():
        print_row("skipped", "PyTorch finds no cuda device")
        return
    rank, sizes = int(os.environ["RANK"]), SIZES[platform]
    if platform == "cuda":
        torch.cuda.set_device(rank)
    backend, store = "nccl" if platform == "cuda" else "gloo", f"file://{os.environ['STORE']}"
    distributed.init_process_group(backend, store, rank=rank, world_size=count)
    mesh = init_device_mesh(platform, mesh_shape(count), mesh_dim_names=("dp", "tp"))
    torch.manual_seed(0)
    peer = Decoder(sizes).to(platform, torch.bfloat16)
    batch = tuple(torch.randint(sizes.vocabulary, (2, sizes.batch, sizes.tokens)).to(platform))
    model = shardc.parallelize(
        copy.deepcopy(peer), batch, mesh=mesh, shardings=SHARDINGS, data_parallel="dp"
    )

    got = [_step(model, *batch), *(each.grad.full_tensor() for each in model.parameters())]
    wanted = [_step(peer, *batch), *(each.grad for each in peer.parameters())]
    errors = [
        (ours.float() - theirs.float()).norm() / theirs.float().norm()
        for ours, theirs in zip(got, wanted, strict=True)
    ]
    worst = torch.stack(errors).nan_to_num(torch.inf).max()
    distributed.all_reduce(worst, distributed.ReduceOp.MAX)

    if count > 1:
        everyone = init_device_mesh(platform, (count,))
        for part in (*peer.layers, peer):
            fully_shard(part, mesh=everyone)
    share = [each.chunk(count)[rank] for each in batch]
    seconds = median_seconds(lambda: _step(model, *batch))
    theirs = median_seconds(lambda: _step(peer, *share))
    if rank == 0:
        name = "FSDP2" if count > 1 else "eager"
        print_comparison(f"{count} {platform}", float(worst), seconds, name, theirs)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
