# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import torch
from parallel_checks import agree, gradients, make_mesh, on_ranks, twins


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(4, 8, bias=False), torch.nn.Linear(8, 4, bias=False)
        self.register_buffer("turns", torch.polar(torch.ones(6, 4), torch.randn(6, 4)))

    def forward(self, x):
        turned = torch.view_as_complex(self.up(x).view(6, 4, 2)) * self.turns
        h = torch.view_as_real(turned).flatten(1)
        y = torch.cond(x.sum() > 0, lambda: self.down(h.sin()), lambda: self.down(h * h.detach()))
        return y.square().mean()


def main():
    x = torch.rand(6, 4)
    shardings = {"up.weight": ("tp", None), "down.weight": (None, "tp")}
    ours, plain = twins(Net(), (x,), mesh=make_mesh(tp=2), shardings=shardings)
    for title, given in (("true", x), ("false", -x)):
        losses = [model(given) for model in (ours, plain)]
        for loss in losses:
            loss.backward()
        got, wanted = (
            {"loss": y} | gradients(m) for y, m in zip(losses, (ours, plain), strict=True)
        )
        agree(title, got, wanted)
    for model in (ours, plain):
        model(x).backward()
        torch.optim.Muon(model.parameters(), lr=0.1).step()
    agree("Muon", dict(ours.named_parameters()), dict(plain.named_parameters()), tolerance=1e-2)


on_ranks(2, main)
# CHECK: true: ok
# CHECK-NEXT: false: ok
# CHECK-NEXT: Muon: ok
