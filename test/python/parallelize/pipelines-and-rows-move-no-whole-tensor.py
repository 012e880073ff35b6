# A pipeline, scans, and lookups and updates of rows along a sharded dimension, with their gradients.
# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s --implicit-check-not=off
import shardc
import torch
from parallel_checks import agree, gradients, make_mesh, on_ranks, twins
from pytorch_checks import scratch

STAGES, TICKS, ROWS, WIDTH = 3, 4, 128, 256


class Pipeline(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(STAGES, WIDTH, WIDTH) / WIDTH**0.5)

    def forward(self, xs):
        held, loss = xs.new_zeros(STAGES, ROWS, WIDTH), 0
        for x in xs:
            held = held.roll(1, 0)
            held[0] = x
            held = torch.bmm(held, self.weight).tanh()
            loss = loss + held[-1].square().mean()
        return loss


class Rows(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4001, 64))

    def forward(self, at):
        x = self.weight.clone()
        x[3] = x[4000]
        x = x.index_copy(0, at, x.select(0, 2000).expand(2, -1))
        x = x.slice_scatter(x[2:] - x[:-2], 0, 1, -1)
        return (x.cumsum(0) / 100).square().mean() + x.index_select(0, at).square().sum()


CASES = {
    "pipeline": (Pipeline(), torch.randn(TICKS, ROWS, WIDTH), 2 * TICKS * ROWS * WIDTH * 4),
    "rows": (Rows(), torch.tensor([7, 3000]), 40 * 64 * 4),
}


def by_rows(model):
    return {"weight": ("pp", *[None] * (model.weight.ndim - 1))}


def main():
    for name, (model, x, _) in CASES.items():
        ours, theirs = twins(model, (x,), mesh=make_mesh(pp=STAGES), shardings=by_rows(model))
        got, wanted = ours(x), theirs(x)
        got.backward(), wanted.backward()
        agree(name, gradients(ours) | {"loss": got}, gradients(theirs) | {"loss": wanted})


on_ranks(STAGES, main)
for name, (model, x, most_bytes) in CASES.items():
    optimizer = torch.optim.AdamW(model.parameters())
    options = {"mesh": {"pp": STAGES}, "shardings": by_rows(model), "optimizer": optimizer}
    plan = shardc.explain(shardc.export(model, (x,), scratch(name), **options))
    assert plan["bytes_sent"] <= most_bytes, plan
# CHECK: pipeline: ok
# CHECK: rows: ok
