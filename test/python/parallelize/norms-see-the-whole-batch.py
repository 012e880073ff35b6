# Each rank holds some samples, or some rows. Statistics, gradients and pooling are the whole batch's.
# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import torch
from parallel_checks import Traffic, agree, gradients, make_mesh, on_ranks, twins
from pytorch_checks import randomized
from torch import nn


class Network(nn.Sequential):
    def forward(self, x):
        return super().forward(x).sin().mean()


layers = [nn.BatchNorm2d(4, momentum=None), nn.MaxPool2d(3, 2, 1), nn.GroupNorm(2, 4)]
network = randomized(Network(*layers, nn.AvgPool2d(3, 2, 1, count_include_pad=False))).train()
batches = torch.randn(2, 4, 4, 250, 64) + 10


def main():
    for title, sharding in {"samples": ("x", ...), "rows": (None, None, "x", None)}.items():
        model, plain = twins(network, (batches[0],), mesh=make_mesh(x=3), shardings={"x": sharding})
        for batch in batches:
            with Traffic() as traffic:
                model(batch).backward()
            plain(batch).backward()
        agree(title, gradients(model), gradients(plain), tolerance=2e-3)
        agree("statistics", dict(model.named_buffers()), dict(plain.named_buffers()))
        print("sends under 2% of the batch:", traffic.bytes < batches[0].nbytes / 50, flush=True)


on_ranks(3, main)
# CHECK: samples: ok
# CHECK-NEXT: statistics: ok
# CHECK-NEXT: sends under 2% of the batch: True
# CHECK-NEXT: rows: ok
# CHECK-NEXT: statistics: ok
# CHECK-NEXT: sends under 2% of the batch: True
