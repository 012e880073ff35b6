# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import shardc
import torch
import torch.nn.functional as F
from parallel_checks import agree, make_mesh, on_ranks, twins
from pytorch_checks import compare, load, refused, scratch


class Counts(torch.nn.Module):
    def __init__(self, minlength=5):
        super().__init__()
        self.minlength = minlength

    def forward(self, ids, weights):
        return {
            "counts": torch.bincount(ids, minlength=self.minlength),
            "sums": ids.to(torch.uint8).bincount(weights, self.minlength),
        }


class Experts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.router = torch.nn.Linear(256, 8)
        self.weights = torch.nn.Parameter(torch.randn(8, 256, 256))

    def forward(self, x):
        chosen = self.router(x).argmax(1)
        order, ends = chosen.argsort(), chosen.bincount(minlength=8).cumsum(0).int()
        return {"y": F.grouped_mm(x[order], self.weights, offs=ends)[order.argsort()]}


def main():
    ours, _ = twins(Counts(), (ids, weights), mesh=make_mesh(x=1), shardings={})
    agree("parallelized", ours(ids, weights), Counts()(ids, weights))
    refused("too large on PyTorch", ours, ids + 2, weights)


ids, weights = torch.tensor([3, 0, 3, 1, 3, 0, 1]), torch.randn(7)
on_ranks(1, main)
# CHECK: parallelized: ok
# CHECK: too large on PyTorch: {{.*}}the element 5 is not below minlength

options = {"mesh": {"x": 3}, "shardings": {"ids": ("x",)}}
with load(shardc.export(Counts(), (ids, weights), scratch("counts"), **options)) as model:
    compare("native", model(ids, weights), Counts()(ids, weights))
    refused("too large", model, ids + 2, weights)
refused("no minlength", shardc.export, Counts(0), (ids, weights), scratch("none"))
# CHECK: native: ok
# CHECK: too large: {{.*}}index
# CHECK: no minlength: {{.*}}give it a minlength
# CHECK-NEXT: at {{.*}}bincount-has-minlength-bins.py

# The counts are known to be those of the sort's keys, so only their table is gathered.
layer, x = Experts(), torch.randn(1024, 256)
shardings = dict.fromkeys(["x", "y", "weights"], ("x", ...))
path = shardc.export(layer, (x,), scratch("experts"), mesh={"x": 4}, shardings=shardings)
with load(path) as model:
    compare("experts", model(x), layer(x))
print(*(collective["kind"] for collective in shardc.explain(path)["collectives"]))
# CHECK: experts: ok
# CHECK-NEXT: {{^}}all_gather ragged_all_to_all ragged_all_to_all ragged_all_to_all{{$}}
