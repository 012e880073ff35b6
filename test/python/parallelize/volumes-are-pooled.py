# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import torch
from parallel_checks import agree, gradients, make_mesh, on_ranks, twins
from torch import nn


class Pools(nn.Module):
    def __init__(self):
        super().__init__()
        self.pools = [nn.MaxPool3d(2), nn.MaxPool3d(3, 2, 1), nn.MaxPool3d(2, ceil_mode=True)]
        self.pools += [nn.AvgPool3d(2), nn.AvgPool3d(3, 2, 1), nn.AdaptiveAvgPool3d(2)]
        self.layers = nn.ModuleList(nn.Conv3d(1, 2, 1) for _ in self.pools)

    def forward(self, x):
        pairs = zip(self.pools, self.layers, strict=True)
        return sum(pool(layer(x)).sin().mean() for pool, layer in pairs)


network, x = Pools(), torch.randn(2, 1, 26, 7, 6)


def main():
    for title, sharding in {"samples": ("x", ...), "slices": (None, None, "x", ...)}.items():
        model, plain = twins(network, (x,), mesh=make_mesh(x=2), shardings={"x": sharding})
        got, wanted = model(x), plain(x)
        got.backward()
        wanted.backward()
        agree(title, gradients(model) | {"loss": got}, gradients(plain) | {"loss": wanted})


on_ranks(2, main)
# CHECK: samples: ok
# CHECK-NEXT: slices: ok
